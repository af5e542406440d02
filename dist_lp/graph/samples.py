"""A few neighbours of each node of a graph, from which its order is found."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dist_lp.execution import node_table
from dist_lp.execution.node_table import KeptTable, NodeTable
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Message, to_receivers
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import batches_of, joined_pairs, routed
from dist_lp.kernels.arrays import Array, EdgeArrays, equal_runs
from dist_lp.kernels.clustering import sample_neighbours

R = TypeVar("R")

PHASE = "order"
WIDTH = 8  # neighbours in a sample
_LEAST_PIECE = 2**16  # nodes whose neighbours one task samples
_LONE_NODES = 256  # in one cluster
_NODE_BYTES = 192  # that a task needs for each of its nodes, at most


class Graph(NamedTuple):
    weights: NodeTable
    edges: int
    pairs: Callable[[int], EdgeArrays]  # reads one of the `parts` of the edges
    parts: int


@dataclass(frozen=True)
class Samples:
    """The nodes in pieces, each with a table of neighbours and how many each node has shown.

    A task takes one of the `runs` of pieces. What it finds of its nodes is kept in the same pieces.
    """

    scratch: Scratch
    starts: Sequence[int]
    handles: Sequence[Handle]
    runs: Sequence[range] = ()

    @property
    def nodes(self) -> int:
        return self.starts[-1]

    def in_runs(self, work: Work, multiple: int) -> Self:
        """Make as few runs as fit a task's room, and are a `multiple`."""
        most = min(2 * node_table.RANGE_NODES, work.plan.task_room // _NODE_BYTES)
        count = -(-self.nodes // (most * multiple)) * multiple
        return replace(self, runs=equal_runs(len(self.handles), count))

    def map(self, work: Work, function: Callable[..., R], *arguments: Any) -> list[R]:
        """Call `function(self, *arguments, part)` for each run's number."""
        return work.map(PHASE, partial(function, self, *arguments), range(len(self.runs)))

    def span(self, part: int) -> tuple[int, int]:
        return self.starts[self.runs[part].start], self.starts[self.runs[part].stop]

    def own(self, table: NodeTable, part: int) -> Array:
        return table.between(*self.span(part))

    def read(self, width: int, part: int) -> tuple[Array, Array]:
        pieces = (self.scratch.get(self.handles[piece]) for piece in self.runs[part])
        tables, seen = zip(*pieces, strict=True)
        return np.concatenate([table[:, :width] for table in tables]), np.concatenate(seen)

    def neighbours(self, width: int, part: int) -> Array:
        return self.read(width, part)[0].ravel()

    def put(self, part: int, values: Array) -> list[Handle]:
        first, *cuts = self.starts[self.runs[part].start : self.runs[part].stop]
        return list(map(self.scratch.put, np.split(values, np.array(cuts, int) - first)))

    def table(self, by_run: Iterable[list[Handle]]) -> KeptTable:
        return KeptTable.of(self.scratch, list(chain(*by_run)), self.starts)


def piece_starts(work: Work, nodes: int) -> list[int]:
    return [*range(0, nodes, max(work.plan.block_rows, _LEAST_PIECE)), nodes]


def in_turn(starts: Sequence[int], piece: int) -> Array:
    return np.arange(starts[piece], starts[piece + 1], dtype=np.int32)


def sample(work: Work, scratch: Scratch, graph: Graph) -> Samples:
    starts = piece_starts(work, graph.weights.nodes)
    send, keep = partial(_send_pairs, graph.pairs, starts), partial(_keep_sample, scratch, starts)
    batches = batches_of(work, graph.parts, graph.edges, len(starts) - 1)
    handles = work.exchange(PHASE, send, batches, keep, len(starts) - 1, 16 * graph.edges)
    return Samples(scratch, starts, handles)


def _send_pairs(
    pairs: Callable[[int], EdgeArrays], starts: Sequence[int], batch: range
) -> Iterator[Message]:
    sources, targets, _ = joined_pairs(pairs, batch)
    entries, _, firsts = routed((sources, targets, None), starts[1], len(starts) - 1)
    return to_receivers(firsts, entries)


def _keep_sample(
    scratch: Scratch, starts: Sequence[int], piece: int, messages: Iterator[list[Array]]
) -> Handle:
    """Nodes without neighbours are made to follow each other, so that clusters are few."""
    first, count = starts[piece], starts[piece + 1] - starts[piece]
    table, seen = np.full((count, WIDTH), first, np.int32), np.zeros(count, np.uint8)
    for (entries,) in messages:
        sample_neighbours(entries, first, table, seen)
    lone = np.flatnonzero(seen == 0)
    table[lone, 0], seen[lone] = first + np.repeat(lone[::_LONE_NODES], _LONE_NODES)[: len(lone)], 1
    return scratch.put(table, seen)
