"""Checks of the roles that columns were given. Each returns a message if something is amiss."""

import re

from dist_lp.ids import quote
from dist_lp.readers.roles.resolver import Columns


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


def communities(columns: Columns) -> str | None:
    """Each line seems to list the members of one community."""
    rows = [[cell for cell in row if cell] for row in _unnamed_rows(columns)]
    cells, later = [cell for row in rows for cell in row], [c for row in rows for c in row[1:]]
    ragged = len(set(map(len, rows))) > 1
    named = ragged and all(map(str.isdecimal, later))  # a line starts with its own name
    alike = len({cell.isdecimal() for cell in cells}) == 1
    distinct = len(set(later)) >= (0.5 if ragged else 0.9) * len(later)
    if len(rows) < 2 or len(cells) <= 2 * len(rows) or not (alike or named) or not distinct:
        return None
    return (
        f"{columns.table.name} looks like a list of communities, with the members of one on each "
        "line. Write it as rows of id,label, one for each member. If a line is an id and its "
        "label, name the label's column with --label-column."
    )


def cells_beside_ids(columns: Columns) -> str | None:
    table, options = columns.table, columns.options
    numbers = all(map(table.holds_numbers, columns.free[:3]))  # such as scores, beside words
    if len(table.head(0)) > 1 and numbers != table.holds_numbers(0):
        return None
    if table.header or not columns.free or options.id_column or options.label_id_column:
        return None
    return (
        f"{table.name} has {table.width:,} cells in a row, and no header. "
        "Write one id a line, or name the column with --id-column."
    )
