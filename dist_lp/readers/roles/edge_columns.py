"""Which column of a table of edges has which role. docs/graphs.md gives the rules in words."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import Reading
from dist_lp.errors import InputError, note
from dist_lp.ids import from_texts, is_blank, is_text, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.cells import Cells, NotANumberError, numbers, parse_numbers, spelled
from dist_lp.readers.names import key, name_of
from dist_lp.readers.roles.column_types import (
    Values,
    date_reading,
    number_reading,
    parsed_type,
    read_written,
)
from dist_lp.readers.roles.columns import Columns, Rule, headed, option, resolve
from dist_lp.readers.roles.notations import DATE_ORDERS, DECIMAL_MARKS
from dist_lp.readers.table import Table

KIND = (
    *("kind", "type", "relation", "edgetype", "edgekind", "etype", "relationtype", "relationship"),
    *("reltype", "predicate", "interaction"),
)
_WEIGHT = (*names.WEIGHT, "count", "counts", "frequency", "freq")
_ID = re.compile(r".(\b|_)(?i:id)$|.I[dD]$")
_NO_AMOUNT = re.compile(r"(edge|tx|row)?id|key|index|idx|rank|label|class|(is)?(fraud|laundering)")
_TIME = re.compile(r".*time(stamp)?|(?!candi).*date|ts|step|year|day|since|(crea|upda)ted(at)?")
_MOST_UNNAMED = 4  # columns: source, target, weight and time
_MOST_AMOUNTS = 64
_OF_MATRICES = "An adjacency matrix must name its rows as its columns, or be .npy or .mtx."
_NUMBERED_DATE = re.compile(r"\d\d?\W\d\d?\W\d")
_DAY = 86_400


@dataclass(frozen=True)
class EdgeColumns:
    ends: tuple[int, ...] = ()
    weight: int | None = None
    kind: int | None = None
    amounts: tuple[int, ...] = ()
    readings: tuple[Reading, ...] = ()  # of the amounts
    schema: EdgeSchema = field(default_factory=EdgeSchema)  # without the kinds, which are in rows
    distances: bool = False  # whether the header of `weight` says so


def edge_columns(table: Table, options: ReadOptions, stored: EdgeSchema | None) -> EdgeColumns:
    """Edges for a store are read by its schema, `stored`, as far as they have its columns."""
    kept = {} if stored is None else {name: _stored(table, name) for name in stored.amounts}
    columns = _resolved(table, options, stored, list(kept.values()))
    left_out = list(map(table.locate, options.drop_columns))
    if _is_none(options.kind_column):
        left_out.append(table.headed(KIND))
    numeric = [c for c in columns.free_data if c not in left_out and _holds_amounts(table, c)]
    weight = _weight(columns, numeric, stored)
    amounts = [column for column in numeric if column != weight]
    if stored is not None:
        amounts = [column for column in kept.values() if column is not None]
    if len(amounts) > _MOST_AMOUNTS:
        raise InputError(
            f"{table.name} has {len(amounts):,} further columns of numbers, and edges may have "
            f"{_MOST_AMOUNTS}. Name the others in --drop-columns. {_OF_MATRICES}"
        )
    if unused := [column for column in columns.free_data if column not in (weight, *amounts)]:
        note(f"These columns of {table.name} are left out: {', '.join(map(table.title, unused))}.")
    if amounts and stored is None:
        titles = ", ".join(map(table.title, amounts))
        note(f"These columns of {table.name} describe both ends of an edge, out and in: {titles}.")
    weight = None if _is_none(options.weight_column) else weight
    order = stored.date_order if stored and options.date_order == "auto" else options.date_order
    readings = tuple(amount_reading(table, column, options.decimal, order) for column in amounts)
    schema = EdgeSchema(
        date_order=next((own.notation for own in readings if own.notation in DATE_ORDERS), "auto"),
        directed=options.directed or bool(amounts),
        weighted=weight is not None,
        kind_column="" if columns["kind"] is None else _name(table, columns.found["kind"]),
        amounts=[name for name in kept if kept[name] is not None]
        or [_name(table, column) for column in amounts],
        times=[_name(table, column) for column in amounts if _holds_times(table, column)],
    )
    distances = weight is not None and names.is_distance(_name(table, weight))
    ends = columns.found["source"], columns.found["target"]
    return EdgeColumns(ends, weight, columns["kind"], tuple(amounts), readings, schema, distances)


def _resolved(
    table: Table, options: ReadOptions, stored: EdgeSchema | None, spared: list[int | None]
) -> Columns:
    """Find the ends, the kinds, and the weights if an option names them."""
    chosen = (options.source_column, options.target_column)
    if any(isinstance(end, dict) and table.locate(name_of(end)) is None for end in chosen):
        # What the store remembers holds for both ends or for neither.
        options = replace(options, source_column=None, target_column=None)
    rules: list[Rule] = [
        ("source", option("source_column")),
        ("target", option("target_column")),
        ("weight", option("weight_column")),
        ("kind", option("kind_column")),
        ("source", headed(names.SOURCE)),
        ("target", headed(names.TARGET)),
        ("source", _end),
        ("target", _end),
        ("kind", partial(_kind, stored)),
    ]
    unwanted = {"weight": _is_none(options.weight_column), "kind": _is_none(options.kind_column)}
    rules = [rule for rule in rules if not unwanted.get(rule[0])]
    return resolve(Columns(table, options, spared), rules, [_lacks_ends])


def _lacks_ends(columns: Columns) -> str | None:
    if len({columns["source"], columns["target"]} - {None}) == 2:
        return None
    return (
        f"It is not clear which two columns of {columns.table.name} hold the ends of an edge. "
        f"{columns.table.listing()} Name them with --source-column and --target-column, and check "
        f"--delimiter. {_OF_MATRICES}"
    )


def _is_none(choice: str | dict[str, str] | None) -> bool:
    return name_of(choice or "") == "none"


def _name(table: Table, column: int) -> str:
    return str(column + 1) if table.nameless else table.heading(column)


def _stored(table: Table, name: str) -> int | None:
    return table.locate(name) if name.isdecimal() == table.nameless else None


def _end(columns: Columns) -> int | None:
    """Find the next end: by its place, or as one of two headers that are left, alike or of ids."""
    table, free = columns.table, columns.free
    ends = [end for end in (columns["source"], columns["target"]) if end is not None]
    if len(ends + free) == 2:
        return free[0]
    if table.nameless:
        return _end_by_place(columns, ends)
    header = table.header or []
    unexplained = [column for column in free if not _is_detail(header[column])]
    if len(ends + unexplained) == 2:
        return unexplained[0]
    ids = [column for column in sorted(ends + free) if _ID.search(header[column])]
    pair = list(names.paired_ends(header) or ids)
    rest = [column for column in pair if column not in ends]
    return rest[0] if len(pair) == len(ends + rest) == 2 else None


def _is_detail(header: str) -> bool:
    word = key(header)
    is_listed = word in (*_WEIGHT, *KIND, "amount", "amt", "rating", "price", "quantity", "score")
    return is_listed or names.is_distance(header) or bool(_TIME.fullmatch(word))


def _end_by_place(columns: Columns, ends: list[int]) -> int | None:
    """The ends come first. Where a third column could hold nodes too, they must share some."""
    table, free = columns.table, columns.free
    if not ends or not free:
        return next(iter(free), None)
    if table.holds_numbers(free[1]):
        is_triple = table.holds_numbers(ends[0]) and not table.holds_numbers(free[0])
        if is_triple and _share_cells(table, ends[0], free[1]):
            return free[1]
        return free[0] if columns.options.source_column or len(free) < _MOST_UNNAMED else None
    if table.holds_numbers(ends[0]) or _holds_times(table, free[1]):
        return free[0]
    return next((column for column in free[:2] if _share_cells(table, ends[0], column)), None)


def _share_cells(table: Table, one: int, other: int) -> bool:
    return not set(table.head(one)).isdisjoint(table.head(other))


def _kind(stored: EdgeSchema | None, columns: Columns) -> int | None:
    """Without headers, the kinds are the first column of words, if they repeat."""
    table = columns.table
    if stored is not None and not (stored.kind_column or stored.kinds):
        return None
    if not table.nameless:
        return table.headed(KIND, columns.taken)
    found = next((c for c in columns.free_data if not _holds_amounts(table, c)), None)
    cells = [] if found is None else table.head(found)
    return found if stored is not None or 2 * len(set(cells)) <= len(cells) else None


def _weight(columns: Columns, numeric: list[int], stored: EdgeSchema | None) -> int | None:
    """Find the weights: by their header or, without headers, right after the ends."""
    table, options = columns.table, columns.options
    if columns["weight"] is not None:
        return columns["weight"]
    found = table.headed(_WEIGHT, columns.taken)
    if found is not None and key(_name(table, found)) == "value" and stored is None:
        is_alone = not any(_holds_amounts(table, c) for c in columns.free_data if c != found)
        found = found if is_alone else None  # beside others, it is an amount
    distance = next((c for c in columns.free_data if names.is_distance(_name(table, c))), None)
    if options.distances:
        only = numeric[0] if len(numeric) == 1 else None
        found = next((c for c in (distance, found, only) if c is not None), None)
    elif found is None and distance in numeric:  # beside others, a length may be an amount
        found = table.headed(["distance", "dist"]) if len(numeric) > 1 else distance
    if found is None and table.nameless and numeric and not _holds_times(table, numeric[0]):
        return numeric[0] if numeric[0] > columns.found["target"] else None
    return found


def _holds_amounts(table: Table, column: int) -> bool:
    """An edge's own id describes no node, and its own label would give the answer away."""
    name = _name(table, column)
    if _ID.search(name) or _NO_AMOUNT.fullmatch(key(name)):
        return False
    return amount_type(table, column) is not None


def _holds_times(table: Table, column: int) -> bool:
    cells = table.head(column)
    is_dated = amount_type(table, column) == "date"
    is_stamped = sum(map(names.is_timestamp, cells)) > 0.9 * len(cells)
    return is_dated or is_stamped or bool(_TIME.fullmatch(key(_name(table, column))))


def amount_type(table: Table, column: int) -> str | None:
    """Tell by its first cells whether a column holds plain numbers, other numbers or dates."""
    texts = from_texts(cell for cell in table.head(column) if not names.is_missing(cell))
    if not len(texts):
        return None
    if any(parse_numbers(texts, comma) is not None for comma in (False, True)):
        return "plain"
    return parsed_type(Values.of(texts))


def amount_reading(table: Table, column: int, decimal: str, date_order: str) -> Reading:
    """Where two notations fit the first cells, read on until a cell fits only one."""
    kind, head = amount_type(table, column), table.head(column)
    if kind in (None, "plain"):
        return Reading()
    if kind == "date" and not any(map(_NUMBERED_DATE.match, head)):  # such as 2024-01-31
        return Reading("date")
    values = Values.of(from_texts(head))
    notations, stated = (DATE_ORDERS, date_order) if kind == "date" else (DECIMAL_MARKS, decimal)
    chunks = table.chunks([column])
    while stated == "auto" and values.filled.best(notations)[1:] and (chunk := next(chunks, None)):
        values = Values.merged([values, Values.of(spelled(chunk[0]))])
    if kind == "number":
        return number_reading(values, decimal, [])
    return date_reading(table.heading(column) or str(column + 1), values, date_order, [])


def read_amounts(cells: Cells, reading: Reading) -> Array:
    """An empty cell is NaN."""
    values = cells.values
    if reading.type == "date" and not reading.notation and is_text(values):
        with suppress(pa.ArrowInvalid):  # which is far quicker than `days`
            values = values.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        moments = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return np.where(is_blank(values), np.nan, to_numbers(moments) / 1e6)
    if reading.type == "date":
        return _DAY * read_written(cells, reading, "--drop-columns")
    try:
        read = (
            read_written(cells, reading, "--drop-columns") if reading.notation else numbers(cells)
        )
    except NotANumberError as error:
        raise InputError(f"{error} Mend it, or name the column in --drop-columns.") from None
    return np.where(np.isfinite(read), read.astype(np.float64), np.nan)
