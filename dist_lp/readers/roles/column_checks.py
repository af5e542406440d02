"""Checks of the roles that columns were given. Each returns a message if something is amiss."""

import re

from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.roles.marks import mark_candidates
from dist_lp.readers.roles.resolver import Columns

_LIKE_AN_ID = re.compile(r"(?i:.*[\W_]id|index|idx)|.*[a-z]I[dD]")
_COMMUNITIES = (
    "{} looks like a list of communities, with the members of one on each line. Write it as rows "
    "of id,label, one for each member. If a line is an id and its label, name the label's column "
    "with --label-column."
)


def _unclear(columns: Columns, what: str, fix: str) -> str:
    table = columns.table
    return f"It is not clear which {what.format(table.name)}. {table.listing()} {fix}"


def no_label(columns: Columns) -> str | None:
    if columns["label"] is not None:
        return None
    return _unclear(columns, "column of {} holds the labels", "Name it with --label-column.")


def no_id(columns: Columns) -> str | None:
    if columns["id"] is not None:
        return None
    return _unclear(columns, "column of {} holds the ids", "Name it with --id-column.")


def no_scores(columns: Columns) -> str | None:
    if columns.free:
        return None
    return f"There are no scores in {columns.table.name}. Give a column for each class."


def no_features(columns: Columns) -> str | None:
    if columns.free or columns.options.text_column:
        return None
    return f"{columns.table.name} has no column of features. {columns.table.listing()}"


def absent_columns(columns: Columns) -> str | None:
    table, options = columns.table, columns.options
    lists = {"--drop-columns": options.drop_columns, "--text-column": options.text_column}
    if options.categorical not in (("all",), ("auto",)):
        lists["--categorical"] = options.categorical
    named = ((name, flag) for flag, listed in lists.items() for name in listed)
    absent = [f"{quote(name)} for {flag}" for name, flag in named if table.locate(name) is None]
    if not absent:
        return None
    return f"{table.name} has no column {', nor '.join(absent)}. {table.listing()}"


def _features(columns: Columns) -> list[int]:
    table = columns.table
    return table.others(*columns.taken, *map(table.locate, columns.options.text_column))


def label_as_feature(columns: Columns) -> str | None:
    table, leak = columns.table, columns.table.usual(names.LABEL[:3])
    if columns["label"] is not None or leak is None or leak not in _features(columns):
        return None
    return (
        f"{table.name}: the column {table.title(leak)} is used as a feature. "
        "If it holds the answers, name it in --drop-columns."
    )


def id_as_feature(columns: Columns) -> str | None:
    table, categorical = columns.table, columns.options.categorical
    if columns["id"] is not None or not table.header:
        return None
    headers = (table.header[column] for column in _features(columns))
    if not (likely := [h for h in headers if _LIKE_AN_ID.fullmatch(h) and h not in categorical]):
        return None
    return (
        f"{table.name}: the column {quote(likely[0])} is used as a feature, and the rows are "
        "numbered from 0. If it holds the ids, name it as the --id-column."
    )


def _unnamed_rows(columns: Columns) -> list[list[str]]:
    """Return the first rows, unless an option has said what a column is."""
    return [] if set(columns.found) - columns.guessed else columns.table.sample or []


def indicators(columns: Columns) -> str | None:
    """As ids and labels, rows of zeros and ones would name two nodes at most."""
    rows = _unnamed_rows(columns)
    cells = {cell for row in rows for cell in row}
    if len(rows) <= 2 or not all(re.fullmatch(r"[01](\.0*(e\+00)?)?", cell) for cell in cells):
        return None
    return (
        f"{columns.table.name} looks like a column of zeros and ones for each class. Save it as "
        ".npy, or write it as rows of id,label. If it has ids, name the --label-column."
    )


def _community_sizes(columns: Columns) -> set[int]:
    """Return the lengths of the lines, if each seems to list the members of one community."""
    rows = [[cell for cell in row if cell] for row in _unnamed_rows(columns)]
    cells, later = [cell for row in rows for cell in row], [c for row in rows for c in row[1:]]
    sizes = set(map(len, rows))
    named = len(sizes) > 1 and all(map(str.isdecimal, later))  # a line starts with its own name
    alike = len({cell.isdecimal() for cell in cells}) == 1
    distinct = len(set(later)) >= (0.5 if len(sizes) > 1 else 0.9) * len(later)
    listed = len(rows) > 1 and len(cells) > 2 * len(rows) and (alike or named) and distinct
    return sizes if listed else set()


def communities(columns: Columns) -> str | None:
    return _COMMUNITIES.format(columns.table.name) if _community_sizes(columns) - {3} else None


def three_members(columns: Columns) -> str | None:
    if not _community_sizes(columns):
        return None
    return f"{_COMMUNITIES.format(columns.table.name)} It is read as id, label and weight."


def id_and_label_by_place(columns: Columns) -> str | None:
    if not {"id", "label"} <= columns.guessed or _ids_are_the_index(columns):
        return None
    return (
        f"{columns.table.name}: {columns.title('id')} is taken as the id and "
        f"{columns.title('label')} as the label. To settle it, pass --label-id-column and "
        "--label-column."
    )


def _ids_are_the_index(columns: Columns) -> bool:
    table = columns.table
    return "id" in columns.guessed and columns["id"] in (table.index, table.unnamed_index)


def rows_in_order(columns: Columns) -> str | None:
    """Labels have no column of ids, though there are columns that could be one."""
    if not columns.free_data or not (columns["id"] is None or _ids_are_the_index(columns)):
        return None
    lacks = "header" if columns.table.header is None else "column called id"
    taken = "rows are taken in order" if columns["id"] is None else "index is taken as the id"
    return (
        f"{columns.table.name} has no {lacks}, so its {taken}. "
        "If a column holds the ids, name it with --label-id-column."
    )


def cells_beside_ids(columns: Columns) -> str | None:
    table, options = columns.table, columns.options
    if table.header or not columns.free or options.id_column or options.label_id_column:
        return None
    return (
        f"{table.name} has {table.width:,} cells in a row, and only the first is read as an id. "
        "Write one id a line, or name the column with --id-column."
    )


def unused_marks(columns: Columns) -> str | None:
    if columns["mark"] is not None or not (likely := next(mark_candidates(columns), None)):
        return None
    return (
        f"{columns.table.name}: every listed id is positive, whatever its column "
        f"{columns.table.title(likely.column)} holds. List only the positives, or mark them 1 and "
        "the others 0, and name that column with --label-column."
    )
