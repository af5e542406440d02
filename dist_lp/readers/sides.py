"""The ids of a two-sided graph, in which source 7 is not target 7.

A store holds them as the texts `source:7` and `target:7`, so that only reading and exporting
know of sides. A user may write an id that way too.
"""

from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import TEXT, Ids, from_texts, is_text, take_ids, to_numbers
from dist_lp.readers.cells import Cells, IdColumn, Known, is_in
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.table import Table

SIDES = SOURCE, TARGET = ("source", "target")
_PREFIX = len("source:")


def on_side(ids: Ids, side: str) -> Ids:
    return pc.utf8_replace_slice(ids.cast(TEXT), 0, 0, f"{side}:")


def edge_ends(sources: Ids, targets: Ids) -> tuple[Ids, Ids]:
    """Give the ends of edges their sides, but for a row that names one node of each side."""
    sided = on_side(sources, SOURCE), on_side(targets, TARGET)
    if not (is_text(sources) and is_text(targets)):
        return sided
    forward, backward = (
        pc.and_(pc.starts_with(sources, f"{one}:"), pc.starts_with(targets, f"{other}:"))
        for one, other in (SIDES, SIDES[::-1])
    )
    as_given = pc.or_(forward, backward)
    return pc.if_else(as_given, sources, sided[0]), pc.if_else(as_given, targets, sided[1])


def of_side(ids: Ids, side: str) -> Ids:
    return ids.filter(pc.starts_with(ids, side))


def named(ids: Ids, options: ReadOptions) -> Ids:
    """Return the ids that a user gave as the store holds them.

    The side of each is in the id itself, or else it is `--label-side`.
    """
    if not options.bipartite:
        return ids
    texts = ids.cast(TEXT)
    has_side = pc.match_substring_regex(texts, "^(source|target):")
    return pc.if_else(has_side, texts, on_side(texts, options.label_side))


def named_rows(ids: RowIds, options: ReadOptions) -> RowIds:
    return ids.changed(partial(named, options=options), text=True) if options.bipartite else ids


class NodeColumn:
    """Gathers the ids of a table's rows, each with its side if the graph has two."""

    def __init__(self, table: Table, column: int | None, options: ReadOptions) -> None:
        side = side_column(table, options)
        self.columns = [] if column is None else [column] if side is None else [column, side]
        self._ids, self._sides, self._options = IdColumn(), [from_texts([])], options

    def add(self, chunk: list[Cells]) -> list[Cells]:
        """Take `columns` from the start of a chunk, and return its other columns."""
        if self.columns:
            self._ids.add(chunk[0])
        if len(self.columns) == 2:
            self._sides.append(given_sides(chunk[1]))
        return chunk[len(self.columns) :]

    def extend(self, later: Self) -> None:
        self._ids.extend(later._ids)
        self._sides += later._sides

    def finish(self, known: Known) -> Ids | None:
        if len(self.columns) < 2:
            return named(self._ids.finish(known), self._options) if self.columns else None
        return on_sides(self._ids.finish(known), pa.concat_arrays(self._sides))


def given_sides(cells: Cells) -> Ids:
    lower = pc.utf8_lower(cells.values.cast(TEXT))
    if not (known := is_in(lower, SIDES)).all():
        row = known.argmin()
        raise InputError(f"{cells.where(row)} holds {cells.shown(row)}. Write source or target.")
    return lower


def on_sides(ids: Ids, sides: Ids) -> Ids:
    return pc.binary_join_element_wise(sides, ids.cast(TEXT), from_texts([":"])[0])


def side_column(table: Table, options: ReadOptions) -> int | None:
    return table.headed(["side"]) if options.bipartite else None


def split(ids: Ids) -> tuple[Ids, pa.Array]:
    """Return stored ids as the texts that the user gave, and their sides."""
    ids = ids.cast(TEXT)
    targets = to_numbers(pc.starts_with(ids, TARGET)).astype(np.int64)
    return pc.utf8_slice_codeunits(ids, _PREFIX), take_ids(from_texts(SIDES), targets)
