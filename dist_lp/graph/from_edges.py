"""The blocks of a graph that is given as edges: their nodes, and their rows of W."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from dist_lp.execution.scratch import Broadcast
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import assemble
from dist_lp.graph.blocks import entry_count, read_graph
from dist_lp.graph.ordering import locality_order
from dist_lp.ids import Ids, concat_ids, pack_ids, take_ids, unpack_ids
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.model.column import Written
from dist_lp.model.nodes import all_ids, input_order
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft


class EdgeSource(Protocol):
    """A graph whose nodes are numbered in input order. Tasks can read it piece by piece."""

    @property
    def count(self) -> int:
        """The edges, repeats included."""

    @property
    def parts(self) -> int: ...

    @property
    def id_starts(self) -> Sequence[int]:
        """The number of the first node of each range of ids, and then the count of nodes."""

    def pairs(self, part: int) -> EdgeArrays: ...

    def id_range(self, number: int) -> Ids: ...


def build_edge_graph(work: Work, source: EdgeSource, merge: str) -> Version:
    """Return a version with the nodes' ids and ranks, and the blocks of W."""
    nodes = source.id_starts[-1]
    version = Version(work.store, work.plan.block_rows).with_slots(nodes)
    slot_of = locality_order(work, nodes, source.count, source.pairs, source.parts)
    shuffle = work.shuffle(len(version.blocks))
    send = partial(_send_nodes, shuffle, source, slot_of, version.block_rows)
    inboxes = shuffle.deliver(work.map("order", send, range(len(source.id_starts) - 1)))
    written = work.map("order", partial(_write_nodes, work.draft, shuffle), inboxes)
    shuffle.clear(inboxes)
    version = replace(version.with_blocks(written), nodes=nodes, next_rank=nodes)
    return assemble_edges(work, version, source, slot_of, merge)


def assemble_edges(
    work: Work, version: Version, source: EdgeSource, slot_of: Array | Broadcast, merge: str
) -> Version:
    """Return `version` with the blocks of W. `slot_of` gives the slot of each node of `source`."""
    pairs = partial(_as_slots, source, slot_of)
    return assemble(work, version, pairs, range(source.parts), source.count, merge)


def _as_slots(source: EdgeSource, slot_of: Array | Broadcast, part: int) -> EdgeArrays:
    sources, targets, weights = source.pairs(part)
    return slot_of.take(sources), slot_of.take(targets), weights


def _send_nodes(
    shuffle: Shuffle, source: EdgeSource, slot_of: Broadcast, block_rows: int, number: int
) -> Outbox:
    """Send each block the rows, the ranks and the ids of its nodes in one range of ids."""
    ranks = np.arange(source.id_starts[number], source.id_starts[number + 1], dtype=np.int32)
    ids = source.id_range(number)
    return shuffle.send(
        (block, [rows, ranks[places], *pack_ids(take_ids(ids, places))])
        for block, places, rows in by_block(slot_of.take(ranks), block_rows)
    )


def _write_nodes(draft: Draft, shuffle: Shuffle, inbox: Inbox) -> Written:
    messages = [arrays for _, arrays in shuffle.receive(inbox)]
    rows, ranks = (np.concatenate([arrays[column] for arrays in messages]) for column in (0, 1))
    order = np.empty(len(rows), np.int64)
    order[rows] = np.arange(len(rows))
    ids = take_ids(concat_ids([unpack_ids(arrays[2:]) for arrays in messages]), order)
    return {"ids": draft.put("ids", ids), "rank": draft.put("rank", ranks[order])}


@dataclass(frozen=True)
class StoredEdges:
    """A version's edges, each once, over its nodes in input order."""

    version: Version
    ids: Ids
    positions: Array  # by slot: the node's place in `ids`

    @classmethod
    def of(cls, version: Version) -> "StoredEdges":
        order = input_order(version)
        positions = np.full(version.slots, -1, np.int32)
        positions[order] = np.arange(len(order), dtype=np.int32)
        return cls(version, take_ids(all_ids(version), order), positions)

    @property
    def count(self) -> int:
        return entry_count(self.version) // 2

    def of_block(self, block: int) -> tuple[Array, Array, Array]:
        """Return the edges whose earlier node is in the block: positions of both, and weights."""
        graph = read_graph(self.version, block, keep=False)
        sources = self.positions[self.version.span(block)][graph.entry_rows]
        targets = self.positions[graph.indices]
        once = sources < targets
        return sources[once], targets[once], graph.values[once]

    @property
    def parts(self) -> int:
        return len(self.version.blocks)

    @property
    def id_starts(self) -> Sequence[int]:
        return [*range(0, len(self.ids), self.version.block_rows), len(self.ids)]

    def pairs(self, part: int) -> EdgeArrays:
        sources, targets, weights = self.of_block(part)
        return sources, targets, weights if self.version.column("graph").weighted else None

    def id_range(self, number: int) -> Ids:
        start = number * self.version.block_rows
        return self.ids[start : start + self.version.block_rows]
