"""The nodes and the edges that differ between a job's edge list and a stored version.

The stored ids go to tasks that each look them up in one range of the list's sorted ids. The edges
are then assembled into blocks over the version's own slots, in a draft that is dropped. That merges
repeated pairs exactly as a fit does, out of core, and equal blocks have equal arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GraphBlock, read_graph
from dist_lp.graph.from_edges import EdgeSource, assemble_edges
from dist_lp.graph.links import Links, edge_count, links_at
from dist_lp.ids import Ids, concat_ids, find, pack_ids, take_ids, unpack_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.id_index import Entries, concat_entries, nodes_by_range
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.operations.edge_changes import NO_PAIRS, Changed, Pairs
from dist_lp.operations.session import Session
from dist_lp.operations.update import pair_bytes
from dist_lp.readers.reader import Edges

_LEAST_BATCH = 2**16  # stored ids that are looked up at once
MOST_CHANGED = 0.25  # of the nodes or the edges: beyond it, an update saves little over a fit


class RefitError(Exception):
    """The inputs are better fitted from zero. The message says why."""


class Matched(NamedTuple):
    slot_of: Array | NodeTable  # by place in input order. New nodes follow the stored slots.
    new_ids: Ids
    removed: Array  # rising slots


def limit_changes(base: Version, added: int, removed: int) -> None:
    if max(added, removed) > MOST_CHANGED * base.nodes:
        raise RefitError(f"over {MOST_CHANGED:.0%} of the nodes changed")


def match_nodes(work: Work, base: Version, edges: Edges) -> Matched:
    scratch, dictionary = work.scratch(), edges.dictionary
    with nodes_by_range(work, base, dictionary, "match") as stored:
        found = work.map("match", partial(_match, scratch, edges), enumerate(stored))
    handles, added, removed = zip(*found, strict=True)
    pieces, differences = zip(*handles, strict=True)
    limit_changes(base, sum(added), sum(removed))
    firsts = base.slots + np.cumsum(added) - added
    slot_of = NodeTable(partial(_with_new_slots, scratch, pieces, firsts), edges.id_starts)
    return Matched(slot_of, *work.runtime.call(_joined_differences, scratch, differences))


def _match(
    scratch: Scratch, edges: Edges, task: tuple[int, Callable[[], Iterator[Entries]]]
) -> tuple[tuple[Handle, Handle], int, int]:
    """Keep a range's slots, the slots that are gone, and the new ids. Count those two."""
    number, receive = task
    ids = edges.id_range(number)
    slot_of, gone = np.full(len(ids), -1, np.int32), [np.empty(0, np.int32)]
    for batch in batched(receive(), lambda own: len(own[1]), max(len(ids), _LEAST_BATCH)):
        stored, slots = concat_entries(batch)
        places = find(ids, stored)
        slot_of[places[places >= 0]] = slots[places >= 0]
        gone.append(slots[places < 0])
    removed, new = np.concatenate(gone), take_ids(ids, slot_of < 0)
    return (scratch.put(slot_of), scratch.put(removed, *pack_ids(new))), len(new), len(removed)


def _with_new_slots(
    scratch: Scratch, pieces: Sequence[Handle], firsts: Array, number: int
) -> Array:
    slots = scratch.get(pieces[number])[0].copy()
    slots[slots < 0] = firsts[number] + np.arange(np.count_nonzero(slots < 0))
    return slots


def _joined_differences(scratch: Scratch, handles: Sequence[Handle]) -> tuple[Ids, Array]:
    """Return the new ids, and the slots that are gone."""
    parts = list(map(scratch.pop, handles))
    removed = np.concatenate([gone for gone, *_ in parts], dtype=np.int64)
    return concat_ids([unpack_ids(new) for _, *new in parts]), np.sort(removed)


def as_stored(edges: Edges, stored: EdgeSchema) -> Edges:
    """Return edges that can be compared with those of a store."""
    if edges.schema.is_plain and stored.is_plain:
        return edges
    edges = edges.with_kinds_of(stored)
    if edges.schema != stored:
        raise RefitError("the directions, kinds or columns of the edges changed")
    return edges


def changed_pairs(
    session: Session,
    work: Work,
    base: Version,
    edges: EdgeSource,
    slot_of: NodeTable,
    added: int,
) -> tuple[Changed, Changed]:
    """Return the edges to cut and the edges to join. One whose weight has changed is in both."""
    limit = min(MOST_CHANGED * edge_count(base), work.plan.free // pair_bytes(base) // 2)
    empty = Version(base.store, base.block_rows).with_slots(base.slots + added)
    found, count = [], 0
    with session.writing(work, base.number) as work:
        merge = base.graph.duplicates
        wanted = assemble_edges(work, empty, edges, slot_of, merge)
        differ = _compare if base.edge_schema.is_plain else _compare_links
        compare = partial(differ, base.with_slots(empty.slots), wanted)
        with work.phase("compare", len(wanted.blocks)) as advance:
            for cut, joined in work.runtime.stream(compare, wanted.blocks, advance):
                found.append((cut, joined))
                if (count := count + _count(cut, joined)) > limit:
                    raise RefitError(f"over {int(limit):,} edges changed")
        work.draft.abandon()
    cuts, joins = zip(*found, strict=True)
    return _joined(cuts), _joined(joins)


def _count(cut: Changed, joined: Changed) -> int:
    if isinstance(cut, Pairs) and isinstance(joined, Pairs):
        return len(np.union1d(cut.keys, joined.keys))
    return len(cut) + len(joined)


def _compare_links(stored: Version, wanted: Version, block: int) -> tuple[Changed, Changed]:
    rows = Selection.of_block(wanted, block)
    old, new = links_at(Selection(stored, rows.slots)).once(), links_at(rows).once()
    return old.without(new), new.without(old)


def _compare(stored: Version, wanted: Version, block: int) -> tuple[Changed, Changed]:
    before, after = (read_graph(version, block, keep=False) for version in (stored, wanted))
    if all(map(np.array_equal, before, after)):
        return NO_PAIRS, NO_PAIRS
    old, new = (_pairs(graph, wanted.span(block).start) for graph in (before, after))
    return _without(old, new), _without(new, old)


def _pairs(graph: GraphBlock, first: int) -> Pairs:
    """Return the pairs whose lower slot is in the block."""
    rows = graph.entry_rows + first
    upper = rows < graph.indices
    return Pairs(rows[upper].astype(np.int64) << 32 | graph.indices[upper], graph.values[upper])


def _without(pairs: Pairs, others: Pairs) -> Pairs:
    differs = np.ones(len(pairs.keys), bool)
    if len(others.keys):
        places = np.searchsorted(others.keys, pairs.keys).clip(max=len(others.keys) - 1)
        differs = (others.keys[places] != pairs.keys) | (others.weights[places] != pairs.weights)
    return Pairs(pairs.keys[differs], pairs.weights[differs].astype(np.float64))


def _joined(parts: Sequence[Any]) -> Changed:
    if isinstance(parts[0], Links):
        return Links.together(parts)
    keys = np.concatenate([part.keys for part in parts])
    return Pairs(keys, np.concatenate([part.weights for part in parts]))
