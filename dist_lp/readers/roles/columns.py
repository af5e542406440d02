"""Which column has which role, in each kind of table.

`resolve` tries a kind's rules in turn: options, then headers, then guesses from the first cells.
Its checks then refuse what is still unclear. The kinds are at the end of this file.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypeAlias

from dist_lp.config.fields import flag
from dist_lp.config.reading import ColumnChoice, ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, listing_problems, refuse
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.names import Expected, key, name_of
from dist_lp.readers.roles.meaning import is_mark
from dist_lp.readers.sides import side_column
from dist_lp.readers.table import Table

Role: TypeAlias = Literal["id", "label", "side", "source", "target", "weight", "kind"]


@dataclass
class Columns:
    """The roles that have been found. The columns in `spared` are to get none."""

    table: Table
    options: ReadOptions
    spared: Sequence[int | None] = ()
    found: dict[Role, int] = field(default_factory=dict)

    def __getitem__(self, role: Role) -> int | None:
        return self.found.get(role)

    @property
    def taken(self) -> list[int | None]:
        return [*self.found.values(), *self.spared]

    @property
    def free(self) -> list[int]:
        """The columns without a role, such as features, or the further columns of edges."""
        return self.table.others(*self.taken)

    @property
    def free_data(self) -> list[int]:
        """Those of them that are not the table's index."""
        return self.table.others(*self.taken, self.table.index)


Finder: TypeAlias = Callable[[Columns], int | None]
Rule: TypeAlias = tuple[Role, Finder]
Check: TypeAlias = Callable[[Columns], str | None]  # gives what is wrong, if anything is


def resolve(columns: Columns, rules: Iterable[Rule], checks: Iterable[Check] = ()) -> Columns:
    """Give each role to the first column that a rule finds. A refusal lists every problem."""
    problems: list[str] = []
    for role, find in rules:
        with listing_problems(problems):
            if role not in columns.found and (column := find(columns)) is not None:
                columns.found[role] = column
    refuse(problems)
    refuse(check(columns) for check in checks)
    return columns


def option(name: str) -> Finder:
    return lambda columns: columns.table.named(getattr(columns.options, name), flag(name))


def headed(headers: Sequence[str]) -> Finder:
    return lambda columns: columns.table.headed(headers, columns.taken)


def _headed_as_labels(headers: Sequence[str], columns: Columns) -> int | None:
    """A `y` beside an `x` is a coordinate."""
    table = columns.table
    coordinate = None if table.headed(["x"]) is None else table.headed(["y"])
    return table.headed(headers, [*columns.taken, coordinate])


def _headed_as_named_ids(columns: Columns) -> int | None:
    """The options may be meant for another file, so they count only where they name a header."""
    options = columns.options
    return headed(_keys([options.id_column, options.label_id_column]))(columns)


def _side(columns: Columns) -> int | None:
    return side_column(columns.table, columns.options)


def _keys(choices: Iterable[ColumnChoice | None]) -> list[str]:
    named = (name_of(choice) for choice in choices if choice)
    return [key(name) for name in named if not name.isdecimal()]


def _index(columns: Columns) -> int | None:
    index = columns.table.row_names
    return None if index in (*columns.spared, *columns.table.spared) else index


def _only(columns: list[int]) -> int | None:
    return columns[0] if len(columns) == 1 else None


def _only_listed(columns: Columns) -> int | None:
    return _only(columns.free if columns.table.header else columns.free[:1])


def _only_key(columns: Columns) -> int | None:
    """The only other column holds the ids, unless it holds the nodes' texts."""
    texts = [columns.table.headed([name]) for name in ("text", *_keys(columns.options.text_column))]
    return None if _only(columns.free_data) in texts else _only(columns.free_data)


def _first_of_two(columns: Columns) -> int | None:
    free = columns.free_data
    if len(free) != 2 or columns["label"] is not None:
        return None
    first, second = (len(set(columns.table.head(column))) for column in free)
    return free[1] if second > first and _like_an_id(columns) == free[1] else free[0]


def _like_an_id(columns: Columns) -> int | None:
    """A class may be called `verify_id`, but then its column holds fractions."""
    table = columns.table
    alike = (c for c in columns.free if names.is_like_an_id(table.heading(c)))
    return next((c for c in alike if not any("." in cell for cell in table.head(c))), None)


def _first_of_few(columns: Columns) -> int | None:
    """Of a wide table without a header, only a label in column 2 shows where the ids are."""
    return _only(columns.free[:1]) if columns.table.width <= 3 or columns["label"] == 1 else None


def _third_of_three(columns: Columns) -> int | None:
    in_order = columns.table.width == 3 and (columns["id"], columns["label"]) == (0, 1)
    return 2 if in_order and columns.table.holds_numbers(2) else None


def _first_of_words(columns: Columns) -> int | None:
    table, first = columns.table, _only(columns.free[:1])
    return None if first is None or table.width == 1 or table.holds_numbers(first) else first


def _named_id(columns: Columns) -> int | None:
    """The options may be meant for another file, so a number yields to a known header."""
    table, choice = columns.table, columns.options.id_column or columns.options.label_id_column
    if choice is None or (name_of(choice).isdecimal() and table.headed(names.LOOSE_ID) is not None):
        return None
    return table.locate(name_of(choice))


def _marks(columns: Columns) -> int | None:
    """Beside the ids, a column has marks if it is headed so, holds them, or is alone and plain."""
    table = columns.table
    ids = next(c for c in (columns["id"], table.index, table.unnamed_index, 0) if c is not None)
    free = table.others(ids, *columns.taken)
    if (found := table.headed(names.MARK, [ids])) is not None:
        return found
    kinds = {c: {"" if names.is_missing(x) else x for x in table.head(c)} for c in free[:30]}
    if len(free) == 1 and (1 < len(kinds[free[0]]) <= 3 or any(map(is_mark, kinds[free[0]]))):
        return free[0] if len(kinds[free[0]]) <= 5 else None
    marked = [c for c, own in kinds.items() if len(own) > 1 and all(map(is_mark, own - {""}))]
    if marked:
        raise InputError(
            f"In {table.name}, the column {table.title(marked[0])} may mark the positives. If it "
            "does, name it with --label-column. If all are positive, list only their ids."
        )
    return None


def _lacks(role: Role, columns: Columns) -> str | None:
    if role in columns.found:
        return None
    return (
        f"It is not clear which column of {columns.table.name} holds the {role}s. "
        f"{columns.table.listing()} Name it with --{role}-column."
    )


def _lacks_features(columns: Columns) -> str | None:
    if columns.free or columns.options.text_column:
        return None
    return f"{columns.table.name} has no column of features. {columns.table.listing()}"


def _lacks_scores(columns: Columns) -> str | None:
    if columns.free:
        return None
    return f"There are no scores in {columns.table.name}. Give a column for each class."


def _lacks_named_columns(columns: Columns) -> str | None:
    table, options = columns.table, columns.options
    lists = {"--drop-columns": options.drop_columns, "--text-column": options.text_column}
    if options.categorical not in (("all",), ("auto",)):
        lists["--categorical"] = options.categorical
    named = ((name, flag) for flag, listed in lists.items() for name in listed)
    absent = [f"{quote(name)} for {flag}" for name, flag in named if table.locate(name) is None]
    if not absent:
        return None
    return f"{table.name} has no column {', nor '.join(absent)}. {table.listing()}"


def _unexplained_rows(columns: Columns) -> list[list[str]]:
    """Return the first rows of a text file of labels, unless an option names one of its columns."""
    table, named = columns.table, (columns.options.label_id_column, columns.options.label_column)
    is_explained = any(table.locate(name_of(choice)) is not None for choice in named if choice)
    return [] if is_explained else table.sample or []


def _has_indicators(columns: Columns) -> str | None:
    """As ids and labels, rows of zeros and ones would name two nodes at most."""
    rows = _unexplained_rows(columns)
    cells = {cell for row in rows for cell in row}
    if len(rows) <= 2 or not all(re.fullmatch(r"[01](\.0*(e\+00)?)?", cell) for cell in cells):
        return None
    return (
        f"{columns.table.name} looks like a column of zeros and ones for each class. Save it as "
        ".npy, or write it as rows of id,label. If it has ids, name the --label-column."
    )


def _has_communities(columns: Columns) -> str | None:
    """Each line seems to list the members of one community."""
    rows = [[cell for cell in row if cell] for row in _unexplained_rows(columns)]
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


def _has_cells_beside_ids(columns: Columns) -> str | None:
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


_NAMED_LABEL: Rule = "label", option("label_column")
_NAMED_LABEL_ID: Rule = "id", option("label_id_column")
_RULES: dict[str, list[Rule]] = {
    "features": [("id", lambda own: own.table.key), ("id", headed(names.ID)), ("id", _index)],
    "labels among features": [
        _NAMED_LABEL_ID,
        _NAMED_LABEL,
        ("label", partial(_headed_as_labels, names.LABEL_AMONG_FEATURES)),
    ],
    "labels": [
        _NAMED_LABEL_ID,
        _NAMED_LABEL,
        ("label", partial(_headed_as_labels, names.LABEL)),
        ("id", _headed_as_named_ids),
        ("id", headed(names.LOOSE_ID)),
        ("side", _side),
        ("weight", headed(names.LABEL_WEIGHT)),
        ("id", _first_of_two),
        ("label", lambda own: _only(own.free_data)),
        ("id", _index),
        ("id", _only_key),
    ],
    "labels without a header": [
        _NAMED_LABEL_ID,
        _NAMED_LABEL,
        ("id", _first_of_few),
        ("label", _first_of_few),
        ("weight", _third_of_three),
    ],
    "a label a line": [_NAMED_LABEL, ("label", lambda _: 0)],
    "ids": [
        _NAMED_LABEL,
        ("id", _named_id),
        ("id", headed(names.LOOSE_ID)),
        ("side", _side),
        ("label", _marks),
        ("id", _only_listed),
        ("id", _index),
    ],
    "scores": [
        ("id", headed(names.ID)),
        ("id", _headed_as_named_ids),
        ("side", _side),
        ("id", _like_an_id),
        ("id", lambda own: own.table.index),
        ("id", _first_of_words),
        ("id", _index),
    ],
}
_CHECKS: dict[str, list[Check]] = {
    "features": [_lacks_named_columns, _lacks_features],
    "labels": [partial(_lacks, "label")],
    "labels without a header": [_has_indicators, _has_communities, partial(_lacks, "label")],
    "a label a line": [],
    "ids": [partial(_lacks, "id"), _has_cells_beside_ids],
    "scores": [_lacks_scores],
}


def feature_columns(
    table: Table,
    options: ReadOptions,
    *,
    has_labels: bool,
    stored_id: str | None = None,
    is_first: bool = False,
) -> Columns:
    """The free columns are the features. `stored_id` headed the ids of a store's first rows."""
    rules: list[Rule] = [("id", option("id_column"))]
    checks = _CHECKS["features"] if is_first else []
    if stored_id:
        rules.append(("id", headed([key(stored_id)])))
    if has_labels:
        rules, checks = rules + _RULES["labels among features"], _CHECKS["labels"] + checks
    columns = Columns(table, options, list(map(table.locate, options.drop_columns)))
    return resolve(columns, rules + _RULES["features"], checks)


def label_columns(table: Table, options: ReadOptions) -> Columns:
    """The join may find the ids in another column, by their values."""
    kind = "labels without a header" if table.header is None else "labels"
    if table.header is None and table.width == 1 and not isinstance(options.label_id_column, str):
        kind = "a label a line"
    columns = Columns(table, options, _remarks(table) if table.width > 2 else ())
    return resolve(columns, _RULES[kind], _CHECKS[kind])


def id_columns(table: Table, options: ReadOptions, *, marked: bool) -> Columns:
    """If the ids may be `marked`, a column can say which of them are positive."""
    rules = [rule for rule in _RULES["ids"] if marked or rule[0] != "label"]
    return resolve(Columns(table, options, _remarks(table)), rules, _CHECKS["ids"])


def score_columns(table: Table, options: ReadOptions) -> Columns:
    """The free columns are the classes."""
    dropped = [table.headed([name]) for name in _keys(options.drop_columns)]
    return resolve(Columns(table, options, dropped), _RULES["scores"], _CHECKS["scores"])


def _remarks(table: Table) -> list[int]:
    return [column for column, cell in enumerate(table.header or ()) if key(cell) in names.REMARK]


def expected_features(
    options: ReadOptions, has_labels: bool, schema: FeatureSchema | None
) -> Expected:
    texts = options.text_column or tuple(schema.text_columns if schema else ())
    texts = texts or (("text",) if options.embedder else ())
    named = [options.id_column, *options.drop_columns, *options.categorical, *texts]
    named += [options.label_column, options.label_id_column] if has_labels else []
    named += schema.names or [] if schema else []
    return Expected("features", (*names.ID, *names.LABEL), tuple(named), texts)
