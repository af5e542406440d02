"""Which node is in which slot.

The column `ids` has each slot's id. The column `rank` has its place in input order, or -1 in the
slot of a removed node. Ranks rise with arrival and may have gaps.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, concat_ids, take_ids, to_arrow
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import among
from dist_lp.model.fields import Field
from dist_lp.model.id_index import listed_slots
from dist_lp.model.ordered import (
    Ordered,
    Values,
    count_ranks,
    in_input_order,
    place_rows,
    positions_of_slots,
    slots_of_positions,
)
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.rows import as_rows, offsets_of

_MANY_SHARE = 1 / 16  # of the nodes: more are found sooner by sorting all of them
_COUNTED_RANKS = 2**16


def input_order(version: Version, start: int = 0, stop: int | None = None) -> Array:
    """Return the slots of the nodes in input order: of all, or of those at some of its places.

    This reads every rank, and needs no tasks. `in_input_order` is for work on all the nodes.
    """
    stop = version.nodes if stop is None else min(stop, version.nodes)
    least, beyond, skipped = start, stop, 0
    if version.nodes < version.next_rank:  # the ranks have gaps
        before = offsets_of(count_ranks(version, _COUNTED_RANKS, version.blocks)).tolist()
        first, last = bisect_right(before, start) - 1, bisect_left(before, stop)
        least, beyond = first * _COUNTED_RANKS, last * _COUNTED_RANKS
        skipped = start - before[first]
    slots = np.full(beyond - least + 2, -1, np.int32)  # other ranks go to its two ends
    for block in version.blocks:
        span, ranks = version.span(block), version.column(Field.RANK).block(block)
        places = ranks.clip(least - 1, beyond) - (least - 1)
        slots[places] = np.arange(span.start, span.stop, dtype=np.int32)
    slots = slots[1:-1]
    return slots if len(slots) == stop - start else slots[slots >= 0][skipped:][: stop - start]


def slots_in_order(work: Work, version: Version, positions: Array) -> Array:
    """Return the slots of the nodes at these places in input order. Tasks look them up."""
    if version.nodes < version.next_rank or len(positions) >= _MANY_SHARE * version.nodes:
        with slots_of_positions(work, version, "order") as table:
            return table.at(work, positions)
    ranks, places = np.unique(positions, return_inverse=True)
    slots, runs = (
        np.empty(len(ranks), np.int32),
        equal_runs(len(version.blocks), work.runtime.slots),
    )
    for own_places, own_slots in work.runtime.map(partial(_find_ranks, version, ranks), runs):
        slots[own_places] = own_slots
    return slots[places]


def _find_ranks(version: Version, ranks: Array, blocks: range) -> tuple[Array, Array]:
    """Return the places among the rising `ranks` of those in these blocks, and their slots."""
    # A table of the ranks' last bits rules out most rows, far sooner than a search would.
    last_bits = np.zeros(1 << (16 * len(ranks)).bit_length(), bool)
    mask, places, slots = len(last_bits) - 1, [], []
    last_bits[ranks & mask] = True
    for block in blocks:
        own = version.column(Field.RANK).block(block)
        rows = np.flatnonzero(last_bits[own & mask])
        rows = rows[among(own[rows], ranks)]
        places.append(np.searchsorted(ranks, own[rows]))
        slots.append(rows + version.span(block).start)
    return np.concatenate(places), np.concatenate(slots)


def all_ids(version: Version) -> Ids:
    """Return the id in each slot. A removed node leaves its id behind."""
    return concat_ids([to_arrow(version.column(Field.IDS).block(b)) for b in version.blocks])


def ordered_ids(version: Version) -> Ids:
    """Return the ids of the nodes, in input order."""
    return take_ids(all_ids(version), input_order(version))


def first_ids(version: Version, count: int) -> Ids:
    """Return the ids of the first few nodes in input order."""
    return ids_at(version, input_order(version, 0, count))


def ids_at(version: Version, slots: Array) -> Ids:
    return ids_of(Selection(version, slots))


def ids_of(rows: Selection) -> Ids:
    ids = to_arrow(rows.read(Field.IDS))
    return ids.cast(TEXT) if rows.version.column(Field.IDS).is_text else ids


def slots_of(version: Version, ids: Ids, run: Callable[..., Iterable[Array]] = map) -> Array:
    """Return the slot of each id, or -1 where no node has it. `run` maps the index's ranges."""
    slots = listed_slots(version, ids, run)
    if version.nodes < version.slots:
        listed = np.flatnonzero(slots >= 0)
        slots[listed[version.column(Field.RANK).rows(slots[listed]) < 0]] = -1
    return slots


def append_nodes(draft: Draft, version: Version, ids: Ids, **columns: Any) -> Version:
    """Give new nodes the slots after the last, with their rows of other columns.

    A column that is given as None is left alone.
    """
    if not len(ids):
        return version
    slots = np.arange(version.slots, version.slots + len(ids))
    ranks = np.arange(version.next_rank, version.next_rank + len(ids), dtype=np.int32)
    if version.column(Field.IDS).is_text:
        ids = ids.cast(TEXT)
    version = version.with_slots(version.slots + len(ids))
    for name, rows in {Field.IDS: ids, Field.RANK: ranks, **columns}.items():
        version = version if rows is None else version.with_rows(draft, name, slots, rows)
    return replace(version, nodes=version.nodes + len(ids), next_rank=version.next_rank + len(ids))


def remove_nodes(draft: Draft, version: Version, slots: Array) -> Version:
    """Mark distinct slots as those of removed nodes."""
    marked = version.with_rows(draft, Field.RANK, slots, np.full(len(slots), -1, np.int32))
    return replace(marked, nodes=version.nodes - len(slots))


def carry(work: Work, old: Version, new: Version, names: Sequence[str]) -> Version:
    """Give each node of `new`, which was rebuilt from `old`, its rows in these columns.

    Columns that `old` lacks are skipped. Matrices in panels are solved anew, and cannot be carried.
    """
    names = [name for name in names if old.column(name)]
    if not names:
        return new
    row_bytes = sum(old.column(name).nbytes for name in names) / old.slots
    with (
        in_input_order(work, old, partial(_read_columns, names), row_bytes, "graph") as values,
        slots_of_positions(work, new, "graph") as slots,
    ):
        return place_rows(work, new, partial(_paired, values, slots), values.ranges, "graph")


def _read_columns(names: Sequence[str], block: Selection) -> Values:
    """Read by slot, which gives zeros for the rows that a block has not stored."""
    return {name: as_rows(block.version.column(name).rows(block.slots)) for name in names}


def _paired(values: Ordered, slots: NodeTable, number: int) -> tuple[Array, Values]:
    return slots.between(*values.starts[number : number + 2]), values.read(number)


def moved_slots(work: Work, old: Version, new: Version, slots: Array) -> Array:
    """Return the slots in `new` of the nodes at some `slots` of `old`."""
    with positions_of_slots(work, old, "order") as positions:
        return slots_in_order(work, new, positions.at(work, slots))
