"""Which column has which role, in each kind of table: by option, by header, or else by a guess."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from dist_lp.config.fields import flag
from dist_lp.config.reading import ColumnChoice, ReadOptions
from dist_lp.errors import InputError, listing_problems, refuse
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.names import key, name_of
from dist_lp.readers.roles.meaning import is_mark
from dist_lp.readers.sides import side_column
from dist_lp.readers.table import Table

Role: TypeAlias = Literal["id", "label", "side", "source", "target", "weight", "kind"]

# In a table of features, `y` or `group` may well be a feature.
_LABEL_AMONG_FEATURES = (*names.LABEL[: names.LABEL.index("y")], "target", "y")


@dataclass
class Columns:
    """A role goes to the first column that is found for it. Those in `spared` are to get none."""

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

    def give(self, role: Role, column: int | None) -> None:
        if column is not None:
            self.found.setdefault(role, column)

    def by_options(self, *pairs: tuple[Role, str]) -> None:
        """A refusal lists every option that names no column."""
        problems: list[str] = []
        for role, name in pairs:
            with listing_problems(problems):
                if role not in self.found:
                    self.give(role, self.table.named(getattr(self.options, name), flag(name)))
        refuse(problems)

    def by_header(self, role: Role, headers: Sequence[str]) -> None:
        """A `y` beside an `x` is a coordinate."""
        if role not in self.found:
            coordinate = None
            if role == "label" and self.table.headed(["x"]) is not None:
                coordinate = self.table.headed(["y"])
            self.give(role, self.table.headed(headers, [*self.taken, coordinate]))

    def by_guess(self, role: Role, *guesses: Callable[["Columns"], int | None]) -> None:
        for guess in guesses:
            if role not in self.found:
                self.give(role, guess(self))

    def lacks(self, role: Literal["id", "label"]) -> str | None:
        if role in self.found:
            return None
        return (
            f"It is not clear which column of {self.table.name} holds the {role}s. "
            f"{self.table.listing()} Name it with --{role}-column."
        )


def feature_columns(
    table: Table,
    options: ReadOptions,
    *,
    has_labels: bool,
    stored_id: str | None = None,
    is_first: bool = False,
) -> Columns:
    """The free columns are the features. `stored_id` headed the ids of a store's first rows."""
    columns = Columns(table, options, list(map(table.locate, options.drop_columns)))
    if stored_id and options.id_column is None:
        columns.by_header("id", [key(stored_id)])
    if has_labels:
        columns.by_options(
            ("id", "id_column"), ("id", "label_id_column"), ("label", "label_column")
        )
        columns.by_header("label", _LABEL_AMONG_FEATURES)
    else:
        columns.by_options(("id", "id_column"))
    columns.give("id", table.key)
    columns.by_header("id", names.ID)
    columns.by_guess("id", _index)
    problems = [columns.lacks("label") if has_labels else None]
    if is_first:
        problems.append(_absent_columns(table, options))
        if not columns.free and not options.text_column:
            problems.append(f"{table.name} has no column of features. {table.listing()}")
    refuse(problems)
    return columns


def label_columns(table: Table, options: ReadOptions) -> Columns:
    """The join may find the ids in another column, by their values."""
    columns = Columns(table, options, _remarks(table) if table.width > 2 else ())
    if table.header is None and table.width == 1 and not isinstance(options.label_id_column, str):
        columns.by_options(("label", "label_column"))
        columns.give("label", 0)
        return columns
    columns.by_options(("id", "label_id_column"), ("label", "label_column"))
    if table.header is None:
        rows = [] if columns.found else table.sample or []
        columns.by_guess("id", _first_of_few)
        columns.by_guess("label", _first_of_few)
        columns.by_guess("weight", _third_of_three)
        refuse(
            [_indicators(table.name, rows), _communities(table.name, rows), columns.lacks("label")]
        )
        return columns
    columns.by_header("label", names.LABEL)
    columns.by_header("id", [*_keys([options.id_column]), *names.LOOSE_ID])
    columns.give("side", side_column(table, options))
    columns.by_header("weight", names.LABEL_WEIGHT)
    columns.by_guess("id", _first_of_two)
    columns.give("label", _only(columns.free_data))
    columns.by_guess("id", _index, _only_key)
    refuse([columns.lacks("label")])
    return columns


def id_columns(table: Table, options: ReadOptions, *, marked: bool) -> Columns:
    """If the ids may be `marked`, a column can say which of them are positive."""
    columns = Columns(table, options, _remarks(table))
    if marked:
        columns.by_options(("label", "label_column"))
    columns.by_guess("id", _named_id)
    columns.by_header("id", names.LOOSE_ID)
    columns.give("side", side_column(table, options))
    if marked:
        columns.by_guess("label", _marks)
    columns.give("id", _only(columns.free if table.header else columns.free[:1]))
    columns.by_guess("id", _index)
    refuse([columns.lacks("id"), _cells_beside_ids(columns)])
    return columns


def score_columns(table: Table, options: ReadOptions) -> Columns:
    """The free columns are the classes.

    The options may be meant for another file, so they count only where they name a header.
    """
    columns = Columns(table, options, [table.headed([k]) for k in _keys(options.drop_columns)])
    columns.by_header("id", [*names.ID, *_keys([options.id_column, options.label_id_column])])
    columns.give("side", side_column(table, options))
    columns.by_guess("id", _like_an_id, lambda _: table.index, _first_of_words, _index)
    if not columns.free:
        raise InputError(f"There are no scores in {table.name}. Give a column for each class.")
    return columns


def _remarks(table: Table) -> list[int]:
    return [column for column, cell in enumerate(table.header or ()) if key(cell) in names.REMARK]


def _keys(choices: Iterable[ColumnChoice | None]) -> list[str]:
    named = (name_of(choice) for choice in choices if choice)
    return [key(name) for name in named if not name.isdecimal()]


def _index(columns: Columns) -> int | None:
    index = columns.table.row_names
    return None if index in (*columns.spared, *columns.table.spared) else index


def _only(columns: list[int]) -> int | None:
    return columns[0] if len(columns) == 1 else None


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
    headed = (c for c in columns.free if names.is_like_an_id(table.heading(c)))
    return next((c for c in headed if not any("." in cell for cell in table.head(c))), None)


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
    """The options may be meant for another file, so a number yields to a usual header."""
    table, choice = columns.table, columns.options.id_column or columns.options.label_id_column
    if choice is None or (name_of(choice).isdecimal() and table.headed(names.LOOSE_ID) is not None):
        return None
    return table.locate(name_of(choice))


def _marks(columns: Columns) -> int | None:
    """Beside the ids, a column has marks if it is headed so, holds them, or is alone and plain."""
    table = columns.table
    ids = next(c for c in (columns["id"], table.index, table.unnamed_index, 0) if c is not None)
    free = table.others(ids, *columns.taken)
    if (headed := table.headed(names.MARK, [ids])) is not None:
        return headed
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


def _absent_columns(table: Table, options: ReadOptions) -> str | None:
    lists = {"--drop-columns": options.drop_columns, "--text-column": options.text_column}
    if options.categorical not in (("all",), ("auto",)):
        lists["--categorical"] = options.categorical
    named = ((name, flag) for flag, listed in lists.items() for name in listed)
    absent = [f"{quote(name)} for {flag}" for name, flag in named if table.locate(name) is None]
    if not absent:
        return None
    return f"{table.name} has no column {', nor '.join(absent)}. {table.listing()}"


def _indicators(name: str, rows: list[list[str]]) -> str | None:
    """As ids and labels, rows of zeros and ones would name two nodes at most."""
    cells = {cell for row in rows for cell in row}
    if len(rows) <= 2 or not all(re.fullmatch(r"[01](\.0*(e\+00)?)?", cell) for cell in cells):
        return None
    return (
        f"{name} looks like a column of zeros and ones for each class. Save it as "
        ".npy, or write it as rows of id,label. If it has ids, name the --label-column."
    )


def _communities(name: str, rows: list[list[str]]) -> str | None:
    """Each line seems to list the members of one community."""
    rows = [[cell for cell in row if cell] for row in rows]
    cells, later = [cell for row in rows for cell in row], [c for row in rows for c in row[1:]]
    ragged = len(set(map(len, rows))) > 1
    named = ragged and all(map(str.isdecimal, later))  # a line starts with its own name
    alike = len({cell.isdecimal() for cell in cells}) == 1
    distinct = len(set(later)) >= (0.5 if ragged else 0.9) * len(later)
    if len(rows) < 2 or len(cells) <= 2 * len(rows) or not (alike or named) or not distinct:
        return None
    return (
        f"{name} looks like a list of communities, with the members of one on each "
        "line. Write it as rows of id,label, one for each member. If a line is an id and its "
        "label, name the label's column with --label-column."
    )


def _cells_beside_ids(columns: Columns) -> str | None:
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
