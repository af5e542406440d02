"""An order of a graph's nodes that keeps clusters together, so that most edges stay in a block.

1. Tasks sample a few neighbours of each node.
2. Clusters form by majority votes among those samples.
3. The clusters are the nodes of a smaller graph, which one task walks breadth first. If it is still
   large, it is put in order by these same steps.
4. A node's slot is where its cluster starts, plus its place in the cluster.

A node's weight is the number of slots that it stands for: 1, unless it is a cluster itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dist_lp.execution import node_table
from dist_lp.execution.node_table import (
    Found,
    NodeTable,
    Requests,
    holds_whole,
    in_key_order,
    looking_up,
    to_ranges,
)
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, ranges
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import batches_of, joined_pairs, routed
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.clustering import (
    cluster_links,
    count_members,
    join_clusters,
    sample_neighbours,
    vote,
    walk_clusters,
)
from dist_lp.kernels.vectors import lanes
from dist_lp.model.slots import groups
from dist_lp.storage.rows import offsets_of

_PHASE = "order"
_WORTH_ORDERING = 50_000  # nodes: the scores of fewer fit the processor's cache in any order
_LEAST_PIECE = 2**16  # nodes whose neighbours one task samples
_WIDTH = 8  # neighbours in a sample
_LINKS = 2  # of them, which link the clusters
_CLUSTER_SIZES = [2 ** min(10 + number, 15) for number in range(8)]  # the most, in each vote
_LONE_NODES = 256  # in one cluster
_SETTLED_SHARE = 0.1
_LEAST_VOTERS = 1_000_000  # nodes of one worker: fewer vote sooner than a round's tasks start
_MOST_WALKED = 2**14  # clusters: more are better put in clusters of their own
_NODE_BYTES = 192  # that a task needs for each of its nodes, at most


class _Graph(NamedTuple):
    weights: NodeTable
    edges: int
    pairs: Callable[[int], EdgeArrays]  # reads one of the `parts` of the edges
    parts: int


@dataclass(frozen=True)
class _Samples:
    """The nodes in pieces, each with a table of neighbours and how many each node has shown.

    A task takes a run of the pieces. What it finds out of its nodes is kept in the same pieces.
    """

    scratch: Scratch
    starts: Sequence[int]
    handles: Sequence[Handle]

    @property
    def nodes(self) -> int:
        return self.starts[-1]

    def span(self, run: range) -> tuple[int, int]:
        return self.starts[run.start], self.starts[run.stop]

    def read(self, run: range, width: int = _WIDTH) -> tuple[Array, Array]:
        tables, seen = zip(*(self.scratch.get(self.handles[n]) for n in run), strict=True)
        return np.concatenate([table[:, :width] for table in tables]), np.concatenate(seen)

    def keys(self, runs: Sequence[range], width: int, part: int) -> Array:
        return self.read(runs[part], width)[0].ravel()

    def put(self, run: range, *arrays: Array) -> list[Handle]:
        cuts = np.array(self.starts[run.start + 1 : run.stop], int) - self.starts[run.start]
        pieces = zip(*(np.split(array, cuts) for array in arrays), strict=True)
        return [self.scratch.put(*piece) for piece in pieces]


@contextmanager
def locality_order(
    work: Work, nodes: int, edges: int, pairs: Callable[[int], EdgeArrays], parts: int
) -> Iterator[NodeTable]:
    """Yield the slot of each node. `pairs` reads one of the `parts` of the edges."""
    starts = _pieces(work, nodes)
    if nodes < min(_WORTH_ORDERING, 3 * work.plan.block_rows):
        yield NodeTable(partial(_in_turn, starts), starts)
        return
    scratch = work.scratch((4 * _WIDTH + 13) * nodes)
    graph = _Graph(NodeTable(partial(_ones, starts), starts), edges, pairs, parts)
    handles = _place_nodes(work, scratch, graph)
    yield NodeTable.kept(scratch, handles, starts)
    scratch.clear(handles)


def _pieces(work: Work, nodes: int) -> list[int]:
    return [*range(0, nodes, max(work.plan.block_rows, _LEAST_PIECE)), nodes]


def _in_turn(starts: Sequence[int], piece: int) -> Array:
    return np.arange(starts[piece], starts[piece + 1], dtype=np.int32)


def _ones(starts: Sequence[int], piece: int) -> Array:
    return np.ones(starts[piece + 1] - starts[piece], np.int32)


def _runs(work: Work, samples: _Samples) -> list[range]:
    """Share out the pieces among as few tasks as keep all threads busy, and fit their room."""
    most = min(2 * node_table.RANGE_NODES, work.plan.task_room // _NODE_BYTES)
    waves = -(-samples.nodes // (most * work.runtime.slots))
    return groups(len(samples.handles), waves * work.runtime.slots)


def _place_nodes(work: Work, scratch: Scratch, graph: _Graph) -> list[Handle]:
    """Return, piece by piece, the weight that comes before each node."""
    samples = _sample(work, scratch, graph)
    runs = _runs(work, samples)
    voted = _find_clusters(work, samples)
    clusters = NodeTable.kept(scratch, voted, samples.starts)
    members, totals, counts = _number_clusters(work, samples, runs, clusters, graph.weights)
    scratch.clear(voted)
    numbers = NodeTable.kept(scratch, members, samples.starts)
    links = _link_clusters(work, samples, runs, numbers)
    scratch.clear(samples.handles)

    weights = NodeTable.kept(scratch, totals, offsets_of(counts).tolist())
    edges = sum(handle.nbytes for handle in links) // 8
    smaller = _Graph(weights, edges, partial(_read_pairs, scratch, links), len(links))
    placed = _place_clusters(work, scratch, smaller, samples.nodes)
    cluster_starts = NodeTable.kept(scratch, placed, _pieces(work, weights.nodes))
    keys = partial(_of_run, samples, runs, numbers)
    with looking_up(work, _PHASE, cluster_starts, keys, len(runs)) as found:
        slots = work.map(_PHASE, partial(_add_places, samples, members, found), enumerate(runs))
    scratch.clear([*members, *totals, *links, *placed])
    return [handle for run in slots for handle in run]


def _sample(work: Work, scratch: Scratch, graph: _Graph) -> _Samples:
    starts = _pieces(work, graph.weights.nodes)
    count = len(starts) - 1
    send, keep = partial(_send_pairs, graph.pairs, starts), partial(_keep_sample, scratch, starts)
    batches = batches_of(work, graph.parts, graph.edges, count)
    return _Samples(
        scratch, starts, work.exchange(_PHASE, send, batches, keep, count, 16 * graph.edges)
    )


def _send_pairs(
    pairs: Callable[[int], EdgeArrays], starts: Sequence[int], batch: range
) -> Iterator[Message]:
    sources, targets, _ = joined_pairs(pairs, batch)
    entries, _, firsts = routed((sources, targets, None), starts[1], len(starts) - 1)
    return ranges(firsts, entries)


def _keep_sample(
    scratch: Scratch, starts: Sequence[int], piece: int, messages: Iterator[list[Array]]
) -> Handle:
    """Nodes without neighbours are made to follow each other, so that clusters are few."""
    first, count = starts[piece], starts[piece + 1] - starts[piece]
    table, seen = np.full((count, _WIDTH), first, np.int32), np.zeros(count, np.uint8)
    for (entries,) in messages:
        sample_neighbours(entries, first, table, seen)
    lone = np.flatnonzero(seen == 0)
    table[lone, 0], seen[lone] = first + np.repeat(lone[::_LONE_NODES], _LONE_NODES)[: len(lone)], 1
    return scratch.put(table, seen)


def _find_clusters(work: Work, samples: _Samples) -> list[Handle]:
    """Return each node's cluster, which is named after some node.

    A lone task votes to the end. Several see each other's votes only after a round, so they take
    twice the rounds, and each gets its part of a cluster's size.
    """
    nodes, scratch, whole = samples.nodes, samples.scratch, holds_whole(work, samples.nodes)
    voters = min(work.runtime.processes, 1 + nodes // _LEAST_VOTERS)
    runs = groups(len(samples.handles), voters) if whole else _runs(work, samples)
    schedule = [[1 + most // len(runs)] for most in sorted(2 * _CLUSTER_SIZES)]
    clusters = NodeTable(partial(_in_turn, samples.starts), samples.starts)
    handles: list[Handle] = []
    keys, room = partial(samples.keys, runs, _WIDTH), work.plan.room
    with ExitStack() as stack:
        if not whole:
            requests = stack.enter_context(Requests.sent(work, _PHASE, nodes, keys, len(runs)))
        for limits in [_CLUSTER_SIZES] if whole and len(runs) == 1 else schedule:
            if whole:
                cast = partial(_vote_among_all, samples, clusters, limits, room)
                voted = work.map(_PHASE, cast, runs)
            else:
                with requests.answered(work, _PHASE, clusters) as found:
                    cast = partial(_vote_among_found, samples, clusters, limits, found)
                    voted = work.map(_PHASE, cast, enumerate(runs))
            scratch.clear(handles)
            handles = [handle for own, _ in voted for handle in own]
            clusters = NodeTable.kept(scratch, handles, samples.starts)
            if sum(moved for _, moved in voted) < _SETTLED_SHARE * nodes:
                break
    return handles


def _vote_among_all(
    samples: _Samples, clusters: NodeTable, limits: list[int], room: int, run: range
) -> tuple[list[Handle], int]:
    """Return a run's clusters, and how many of its nodes moved in the last round.

    Each round has a limit on the nodes that this run may give to one cluster.
    """
    handles, scratch = [samples.handles[piece] for piece in run], samples.scratch
    if len(limits) > 1 and sum(handle.nbytes for handle in handles) < room // 2:  # read them once
        handles = [Handle(handle.nbytes, scratch.get(handle)) for handle in handles]
    labels, own = clusters.between(0, samples.nodes), slice(*samples.span(run))
    sizes, mask = _sizes(labels[own], samples.nodes)
    for most in limits:
        moved = 0
        for piece, handle in zip(run, handles, strict=True):
            table, seen = scratch.get(handle)
            first = samples.starts[piece]
            moved += vote(table, seen, first, labels, sizes, mask, most, lanes(_WIDTH))
        if moved < _SETTLED_SHARE * samples.nodes:
            break
    return samples.put(run, labels[own]), moved


def _vote_among_found(
    samples: _Samples, clusters: NodeTable, limits: list[int], found: Found, task: tuple[int, range]
) -> tuple[list[Handle], int]:
    """As `_vote_among_all`, for one round, with only the run's and its neighbours' clusters."""
    (part, run), (most,) = task, limits
    (first, stop), (table, seen) = samples.span(run), samples.read(run)
    count = stop - first
    labels = np.concatenate([clusters.between(first, stop), found(part, table.ravel())])
    places = np.arange(count, len(labels), dtype=np.int32).reshape(table.shape)
    np.subtract(table, first, out=places, where=(first <= table) & (table < stop))
    sizes, mask = _sizes(labels[:count], samples.nodes)
    moved = vote(places, seen, 0, labels, sizes, mask, most, lanes(_WIDTH))
    return samples.put(run, labels[:count]), moved


def _sizes(own: Array, nodes: int) -> tuple[Array, int]:
    """Count the `own` nodes of each cluster, by as many of its last bits as rarely clash."""
    mask = (1 << (2 * len(own)).bit_length()) - 1
    sizes = np.zeros(min(mask + 1, nodes), np.uint16)
    count_members(own, sizes, mask)
    return sizes, mask


@dataclass(frozen=True)
class _Census:
    """Each cluster's nodes go to one task, which tells them its number and their places in it."""

    samples: _Samples
    clusters: NodeTable
    weights: NodeTable
    out: Shuffle
    back: Shuffle

    @property
    def size(self) -> int:
        return -(-self.samples.nodes // self.out.receivers)

    def keys(self, run: range) -> Array:
        """Deal the clusters out in turn, since the votes favour low names."""
        turns, tasks = np.divmod(self.clusters.between(*self.samples.span(run)), self.out.receivers)
        keys: Array = tasks * self.size + turns
        return keys

    def send(self, run: range) -> Outbox:
        weights = self.weights.between(*self.samples.span(run))
        return self.out.send(to_ranges(self.size, self.keys(run), weights))

    def answer(self, inbox: Inbox) -> tuple[Outbox, Handle, int]:
        numbers, totals, count = np.full(self.size, -1, np.int32), np.zeros(self.size, np.int32), 0

        def replies() -> Iterator[Message]:
            nonlocal count
            for run, (keys, weights) in self.out.receive(inbox):
                members, count = join_clusters(keys, weights, numbers, totals, count)
                yield run, [members]

        outbox = self.back.send(replies())
        return outbox, self.samples.scratch.put(totals[:count].copy()), count

    def collect(self, firsts: Array, task: tuple[range, Inbox]) -> list[Handle]:
        run, inbox = task
        shifts = np.column_stack([firsts, np.zeros_like(firsts)]).astype(np.int32)
        replies = (own + shifts[n] for n, (own,) in self.back.receive(inbox))
        members = in_key_order(self.size, self.keys(run), replies)
        return self.samples.put(run, *np.ascontiguousarray(members.T))


def _number_clusters(
    work: Work, samples: _Samples, runs: list[range], clusters: NodeTable, weights: NodeTable
) -> tuple[list[Handle], list[Handle], Array]:
    """Number the clusters from 0.

    Returns each node's number and its place in the cluster, and the clusters' weights in pieces,
    with the length of each piece.
    """
    scratch = work.scratch(16 * samples.nodes)
    out = work.shuffle(-(-samples.nodes // node_table.RANGE_NODES), scratch)
    census = _Census(samples, clusters, weights, out, replace(out, receivers=len(runs)))
    requests = out.deliver(work.map(_PHASE, census.send, runs))
    outboxes, totals, counts = zip(*work.map(_PHASE, census.answer, requests), strict=True)
    replies = census.back.deliver(outboxes)
    collect = partial(census.collect, offsets_of(np.array(counts)))
    members = work.map(_PHASE, collect, zip(runs, replies, strict=True))
    out.clear([*requests, *replies])
    return [handle for run in members for handle in run], list(totals), np.array(counts)


def _link_clusters(
    work: Work, samples: _Samples, runs: list[range], numbers: NodeTable
) -> list[Handle]:
    keys, most = partial(samples.keys, runs, _LINKS), _LINKS + _WIDTH // len(runs)
    with looking_up(work, _PHASE, numbers, keys, len(runs)) as found:
        return work.map(_PHASE, partial(_links, samples, numbers, found, most), enumerate(runs))


def _links(
    samples: _Samples, numbers: NodeTable, found: Found, most: int, task: tuple[int, range]
) -> Handle:
    part, run = task
    table, seen = samples.read(run, _LINKS)
    others = found(part, table.ravel()).reshape(table.shape)
    pairs = cluster_links(numbers.between(*samples.span(run)), others, seen, most)
    return samples.scratch.put(*(side.copy() for side in pairs))


def _read_pairs(scratch: Scratch, links: Sequence[Handle], part: int) -> EdgeArrays:
    sources, targets = scratch.get(links[part])
    return sources, targets, None


def _place_clusters(work: Work, scratch: Scratch, graph: _Graph, members: int) -> list[Handle]:
    """As `_place_nodes`, for the clusters of so many `members`."""
    count = graph.weights.nodes
    if count <= _MOST_WALKED:
        samples = _sample(work, scratch, graph)
        placed = work.map(_PHASE, _walk, [(samples, graph.weights)])[0]
        scratch.clear(samples.handles)
        return placed
    if count <= 0.75 * members:
        return _place_nodes(work, scratch, graph)
    starts = _pieces(work, count)  # votes did not help, so they stay as they are numbered
    spans = list(pairwise(starts))
    firsts = offsets_of(np.array(work.map(_PHASE, partial(_total, graph.weights), spans)))
    line_up = partial(_line_up, scratch, graph.weights)
    return work.map(_PHASE, line_up, zip(spans, firsts[:-1], strict=True))


def _walk(task: tuple[_Samples, NodeTable]) -> list[Handle]:
    samples, weights = task
    run, starts = range(len(samples.handles)), np.empty(samples.nodes, np.int32)
    order = walk_clusters(*samples.read(run))
    starts[order] = offsets_of(weights.between(0, samples.nodes)[order])[:-1]
    return samples.put(run, starts)


def _total(weights: NodeTable, span: tuple[int, int]) -> int:
    return int(weights.between(*span).sum())


def _line_up(scratch: Scratch, weights: NodeTable, task: tuple[tuple[int, int], int]) -> Handle:
    span, first = task
    return scratch.put((first + offsets_of(weights.between(*span))[:-1]).astype(np.int32))


def _of_run(samples: _Samples, runs: Sequence[range], table: NodeTable, part: int) -> Array:
    return table.between(*samples.span(runs[part]))


def _add_places(
    samples: _Samples, members: Sequence[Handle], found: Found, task: tuple[int, range]
) -> list[Handle]:
    part, run = task
    pieces = (samples.scratch.get(members[piece]) for piece in run)
    numbers, places = map(np.concatenate, zip(*pieces, strict=True))
    return samples.put(run, found(part, numbers) + places)
