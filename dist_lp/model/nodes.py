"""Which node is in which slot.

The column `ids` has each slot's id. The column `rank` has its place in input order, or -1 in the
slot of a removed node. Ranks rise with arrival and may have gaps.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, concat_ids, take_ids, to_arrow
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import among
from dist_lp.model.fields import Field
from dist_lp.model.id_index import listed_slots
from dist_lp.model.ordered import Ordered, Values, in_input_order
from dist_lp.model.selection import Selection
from dist_lp.model.slots import groups
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft

_MANY_SHARE = 1 / 16  # of the nodes: for more, a table over all of them is the quickest way


def input_order(version: Version) -> Array:
    """Return the slots of all nodes, in input order. See `in_input_order` for ranges of them."""
    slot_of_rank = np.full(version.next_rank + 1, -1, np.int32)
    for block in version.blocks:
        span, rank = version.span(block), version.column(Field.RANK).block(block)
        slot_of_rank[rank] = np.arange(span.start, span.stop, dtype=np.int32)
    slot_of_rank = slot_of_rank[:-1]  # removed nodes, of rank -1, went to the spare last place
    return slot_of_rank if slot_of_rank.min(initial=0) >= 0 else slot_of_rank[slot_of_rank >= 0]


def slots_in_order(work: Work, version: Version, positions: Array) -> Array:
    """Return the slots of the nodes at these places in input order.

    Tasks look them up. None holds more than a block, and a few numbers for each place.
    """
    if len(positions) >= _MANY_SHARE * version.nodes:
        return work.runtime.call(_slots_by_table, version, positions)
    wanted, places = np.unique(positions, return_inverse=True)
    if version.nodes == version.next_rank:  # no gaps, so a place is a rank
        runs = groups(len(version.blocks), work.runtime.slots)
        found = work.runtime.map(partial(_find_ranks, version, wanted), runs)
    else:
        with in_input_order(work, version, read_slots, 4, "order") as ordered:
            found = work.runtime.map(partial(_find_positions, ordered, wanted), ordered.ranges)
    slots = np.empty(len(wanted), np.int32)
    for own_places, own_slots in found:
        slots[own_places] = own_slots
    return slots[places]


def read_slots(rows: Selection) -> Values:
    """For `in_input_order`: each node's slot."""
    return {"slot": rows.slots}


def _slots_by_table(version: Version, positions: Array) -> Array:
    return np.asarray(input_order(version)[positions])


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


def _find_positions(ordered: Ordered, positions: Array, number: int) -> tuple[Array, Array]:
    """As `_find_ranks`, in one range of the input order."""
    places = np.arange(*np.searchsorted(positions, ordered.starts[number : number + 2]))
    slots = np.asarray(ordered.read(number)["slot"])
    return places, slots[positions[places] - ordered.starts[number]]


def block_ids(version: Version, block: int) -> Ids:
    return to_arrow(version.column(Field.IDS).block(block))


def all_ids(version: Version) -> Ids:
    """Return the id in each slot. A removed node leaves its id behind."""
    return concat_ids([block_ids(version, block) for block in version.blocks])


def ordered_ids(version: Version) -> Ids:
    """Return the ids of the nodes, in input order."""
    return take_ids(all_ids(version), input_order(version))


def first_ids(version: Version, count: int) -> Ids:
    """Return the ids of the first few nodes in input order."""
    slots, ranks = np.empty(0, np.int64), np.empty(0, np.int32)
    for block in version.blocks:
        own = version.column(Field.RANK).block(block)
        below = ranks[-1] if len(ranks) == count else version.next_rank
        rows = np.flatnonzero((own >= 0) & (own < below))
        slots = np.append(slots, rows + version.span(block).start)
        ranks = np.append(ranks, own[rows])
        first = np.argsort(ranks)[:count]
        slots, ranks = slots[first], ranks[first]
    return ids_at(version, slots)


def ids_at(version: Version, slots: Array) -> Ids:
    return ids_of(Selection(version, slots))


def ids_of(rows: Selection) -> Ids:
    ids = to_arrow(rows.read(Field.IDS))
    return ids.cast(TEXT) if rows.version.column(Field.IDS).is_text else ids


def slots_of(version: Version, ids: Ids) -> Array:
    """Return the slot of each id, or -1 where no node has it."""
    slots = listed_slots(version, ids)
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
