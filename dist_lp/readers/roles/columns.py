"""Which column has which role, in each kind of table: the rules, in the order they are tried."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from dist_lp.config.reading import ColumnChoice, ReadOptions
from dist_lp.errors import InputError
from dist_lp.readers import names
from dist_lp.readers.formats.table import Table
from dist_lp.readers.names import key, name_of
from dist_lp.readers.roles import column_checks as checks
from dist_lp.readers.roles.meaning import is_mark
from dist_lp.readers.roles.resolver import Columns, Finder, Kind, Rule, resolve

# In a table of features, `y` or `group` may well be a feature.
_LABEL_AMONG_FEATURES = (*names.LABEL[: names.LABEL.index("y")], "target", "y")


def feature_columns(
    table: Table, options: ReadOptions, *, has_labels: bool, stored_id: str | None = None
) -> Columns:
    """The free columns are the features. `stored_id` headed the ids of a store's first rows."""
    kind = _features(has_labels, stored_id if options.id_column is None else None)
    return resolve(table, options, kind, map(table.locate, options.drop_columns))


def first_feature_columns(table: Table, options: ReadOptions, *, has_labels: bool) -> Columns:
    """As `feature_columns`, for the table that settles which features a store has."""
    kind = _features(has_labels, None)
    refusals = [*kind.refusals, checks.absent_columns, checks.no_features]
    kind = replace(kind, refusals=refusals)
    return resolve(table, options, kind, map(table.locate, options.drop_columns))


def _features(has_labels: bool, stored_id: str | None) -> Kind:
    stated: list[Rule] = [("id", _option("id_column"))]
    if stored_id:
        stated.append(("id", _headed([key(stored_id)])))
    if has_labels:
        stated += [("id", _option("label_id_column")), ("label", _option("label_column"))]
        stated.append(("label", _label(_LABEL_AMONG_FEATURES)))
    stated += [("id", lambda columns: columns.table.key), ("id", _headed(names.ID))]
    return Kind(stated, [("id", _index)], [checks.no_label] if has_labels else [])


def label_columns(table: Table, options: ReadOptions) -> Columns:
    """The join may find the ids in another column, by their values."""
    named: list[Rule] = [("id", _option("label_id_column")), ("label", _option("label_column"))]
    if table.header is None and table.width == 1 and not isinstance(options.label_id_column, str):
        kind = Kind(named[1:], [("label", _first_free)])
    elif table.header is None:
        kind = Kind(
            named,
            [("id", _first_of_few), ("label", _first_of_few), ("weight", _third_of_three)],
            [checks.indicators, checks.communities, checks.no_label],
        )
    else:
        ids = _headed([*_keys([options.id_column]), *names.LOOSE_ID])
        headed: list[Rule] = [("label", _label(names.LABEL)), ("id", ids), ("side", _side)]
        kind = Kind(
            [*named, *headed, ("weight", _headed(names.LABEL_WEIGHT))],
            [("id", _first_of_two), ("label", _only_data), ("id", _index), ("id", _only_key)],
            [checks.no_label],
        )
    return resolve(table, options, kind, _remarks(table) if table.width > 2 else ())


def _remarks(table: Table) -> list[int]:
    return [column for column, cell in enumerate(table.header or ()) if key(cell) in names.REMARK]


def id_columns(table: Table, options: ReadOptions, *, marked: bool) -> Columns:
    """If the ids may be `marked`, a column can say which of them are positive."""
    stated: list[Rule] = [("id", _named_id), ("id", _headed(names.LOOSE_ID)), ("side", _side)]
    guesses: list[Rule] = [("id", _only_free), ("id", _first_without_header), ("id", _index)]
    refusals = [checks.no_id, checks.cells_beside_ids]
    if marked:
        stated.insert(0, ("label", _option("label_column")))
        guesses.insert(0, ("label", _marks))
    return resolve(table, options, Kind(stated, guesses, refusals), _remarks(table))


def score_columns(table: Table, options: ReadOptions) -> Columns:
    """The free columns are the classes.

    The options may be meant for another file, so they count only where they name a header.
    """
    ids = _headed([*names.ID, *_keys([options.id_column, options.label_id_column])])
    guesses: list[Rule] = [("id", _like_an_id), ("id", lambda _: table.index)]
    guesses += [("id", _first_of_words), ("id", _index)]
    kind = Kind([("id", ids), ("side", _side)], guesses, [checks.no_scores])
    return resolve(table, options, kind, (table.usual([k]) for k in _keys(options.drop_columns)))


def _option(name: str) -> Finder:
    flag = "--" + name.replace("_", "-")
    return lambda columns: columns.table.named(getattr(columns.options, name), flag)


def _headed(headers: Sequence[str]) -> Finder:
    return lambda columns: columns.table.usual(headers, columns.taken)


def _label(headers: Sequence[str]) -> Finder:
    """A `y` beside an `x` is a coordinate."""

    def find(columns: Columns) -> int | None:
        table = columns.table
        coordinate = None if table.usual(["x"]) is None else table.usual(["y"])
        return table.usual(headers, [*columns.taken, coordinate])

    return find


def _keys(choices: Iterable[ColumnChoice | None]) -> list[str]:
    named = (name_of(choice) for choice in choices if choice)
    return [key(name) for name in named if not name.isdecimal()]


def _side(columns: Columns) -> int | None:
    return columns.table.usual(["side"]) if columns.options.bipartite else None


def _index(columns: Columns) -> int | None:
    table = columns.table
    index = table.unnamed_index if table.index is None else table.index
    return None if index in (*columns.spared, *table.spared) else index


def _first_free(columns: Columns) -> int | None:
    return next(iter(columns.free), None)


def _only_free(columns: Columns) -> int | None:
    return columns.free[0] if len(columns.free) == 1 else None


def _only_data(columns: Columns) -> int | None:
    return columns.free_data[0] if len(columns.free_data) == 1 else None


def _only_key(columns: Columns) -> int | None:
    """The only other column holds the ids, unless it holds the nodes' texts."""
    texts = [columns.table.usual([name]) for name in ("text", *_keys(columns.options.text_column))]
    return None if _only_data(columns) in texts else _only_data(columns)


def _first_of_two(columns: Columns) -> int | None:
    free = columns.free_data
    if len(free) != 2 or columns["label"] is not None:
        return None
    first, second = (len(set(columns.table.head(column))) for column in free)
    return free[1] if second > first and _like_an_id(columns) == free[1] else free[0]


def _like_an_id(columns: Columns) -> int | None:
    """A class may be called `verify_id`, but then its column holds fractions."""
    table = columns.table
    headed = (c for c in columns.free if table.header and names.is_like_an_id(table.header[c]))
    return next((c for c in headed if not any("." in cell for cell in table.head(c))), None)


def _first_of_few(columns: Columns) -> int | None:
    """Of a wide table without a header, only a label in column 2 shows where the ids are."""
    return _first_free(columns) if columns.table.width <= 3 or columns["label"] == 1 else None


def _third_of_three(columns: Columns) -> int | None:
    in_order = columns.table.width == 3 and (columns["id"], columns["label"]) == (0, 1)
    return 2 if in_order and columns.table.holds_numbers(2) else None


def _first_without_header(columns: Columns) -> int | None:
    return _first_free(columns) if columns.table.header is None else None


def _first_of_words(columns: Columns) -> int | None:
    table, first = columns.table, _first_free(columns)
    return None if first is None or table.width == 1 or table.holds_numbers(first) else first


def _named_id(columns: Columns) -> int | None:
    """The options may be meant for another file, so a number yields to a usual header."""
    table, choice = columns.table, columns.options.id_column or columns.options.label_id_column
    if choice is None or (name_of(choice).isdecimal() and table.usual(names.LOOSE_ID) is not None):
        return None
    return table.locate(name_of(choice))


def _marks(columns: Columns) -> int | None:
    """Beside the ids, a column has marks if it is headed so, holds them, or is alone and plain."""
    table = columns.table
    ids = next(c for c in (columns["id"], table.index, table.unnamed_index, 0) if c is not None)
    free = table.others(ids, *columns.taken)
    if (headed := table.usual(names.MARK, [ids])) is not None:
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
