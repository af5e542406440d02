"""An order of a graph's nodes that keeps clusters together, so that most edges stay in a block.

1. Tasks sample a few neighbours of each node.
2. Clusters form by majority votes among those samples.
3. The clusters are the nodes of a smaller graph, which one task walks breadth first. If it is still
   large, it is put in order by these same steps.
4. A node's slot is where its cluster starts, plus its place in the cluster.

A node's weight is the number of slots that it stands for: 1, unless it is a cluster itself.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from dist_lp.execution import node_table
from dist_lp.execution.node_table import (
    Found,
    KeptTable,
    NodeTable,
    Requests,
    holds_whole,
    in_key_order,
    looking_up,
    to_ranges,
)
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, to_receivers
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
from dist_lp.model.slots import equal_runs
from dist_lp.storage.rows import offsets_of

R = TypeVar("R")
_Between = Callable[[int, int], Array]  # gives a number for each node of a span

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
_SHRUNK_SHARE = 0.75  # of the nodes: if the clusters are more, further votes will not help
_NODE_BYTES = 192  # that a task needs for each of its nodes, at most


class _Graph(NamedTuple):
    weights: NodeTable
    edges: int
    pairs: Callable[[int], EdgeArrays]  # reads one of the `parts` of the edges
    parts: int


@dataclass(frozen=True)
class _Samples:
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
        return work.map(_PHASE, partial(function, self, *arguments), range(len(self.runs)))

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


@contextmanager
def locality_order(
    work: Work, nodes: int, edges: int, pairs: Callable[[int], EdgeArrays], parts: int
) -> Iterator[NodeTable]:
    """Yield the slot of each node. `pairs` reads one of the `parts` of the edges."""
    starts = _pieces(work, nodes)
    if nodes < min(_WORTH_ORDERING, 3 * work.plan.block_rows):
        yield NodeTable(partial(_in_turn, starts), starts)
        return
    graph = _Graph(NodeTable(partial(_ones, starts), starts), edges, pairs, parts)
    slots = _place_nodes(work, work.scratch((4 * _WIDTH + 13) * nodes), graph)
    yield slots
    slots.clear()


def _pieces(work: Work, nodes: int) -> list[int]:
    return [*range(0, nodes, max(work.plan.block_rows, _LEAST_PIECE)), nodes]


def _in_turn(starts: Sequence[int], piece: int) -> Array:
    return np.arange(starts[piece], starts[piece + 1], dtype=np.int32)


def _ones(starts: Sequence[int], piece: int) -> Array:
    return np.ones(starts[piece + 1] - starts[piece], np.int32)


def _place_nodes(work: Work, scratch: Scratch, graph: _Graph) -> KeptTable:
    """Return the weight that comes before each node."""
    samples = _sample(work, scratch, graph).in_runs(work, work.runtime.slots)
    clusters, parts = _find_clusters(work, samples), len(samples.runs)
    numbers, places, weights = _number_clusters(work, samples, clusters, graph.weights)
    clusters.clear()
    with looking_up(work, _PHASE, numbers, partial(samples.neighbours, _LINKS), parts) as found:
        links = samples.map(work, _link_clusters, numbers, found)
    scratch.clear(samples.handles)

    edges = sum(handle.nbytes for handle in links) // 8
    smaller = _Graph(weights, edges, partial(_read_pairs, scratch, links), parts)
    if _MOST_WALKED < weights.nodes <= _SHRUNK_SHARE * samples.nodes:
        starts = _place_nodes(work, scratch, smaller)
    else:
        starts = _walk_nodes(work, scratch, smaller)
    with looking_up(work, _PHASE, starts, partial(samples.own, numbers), parts) as found:
        slots = samples.table(samples.map(work, _add_places, numbers, places, found))
    scratch.clear([*links, *numbers.handles, *places.handles, *weights.handles, *starts.handles])
    return slots


def _sample(work: Work, scratch: Scratch, graph: _Graph) -> _Samples:
    starts = _pieces(work, graph.weights.nodes)
    send, keep = partial(_send_pairs, graph.pairs, starts), partial(_keep_sample, scratch, starts)
    batches = batches_of(work, graph.parts, graph.edges, len(starts) - 1)
    handles = work.exchange(_PHASE, send, batches, keep, len(starts) - 1, 16 * graph.edges)
    return _Samples(scratch, starts, handles)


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
    table, seen = np.full((count, _WIDTH), first, np.int32), np.zeros(count, np.uint8)
    for (entries,) in messages:
        sample_neighbours(entries, first, table, seen)
    lone = np.flatnonzero(seen == 0)
    table[lone, 0], seen[lone] = first + np.repeat(lone[::_LONE_NODES], _LONE_NODES)[: len(lone)], 1
    return scratch.put(table, seen)


def _find_clusters(work: Work, samples: _Samples) -> KeptTable:
    """Return each node's cluster, which is named after some node.

    A lone task votes to the end. Several see each other's votes only after a round, so they take
    twice the rounds, and each gets its part of a cluster's size.
    """
    if whole := holds_whole(work, samples.nodes):
        voters = min(work.runtime.processes, 1 + samples.nodes // _LEAST_VOTERS)
        samples = replace(samples, runs=equal_runs(len(samples.handles), voters))
    parts, keys = len(samples.runs), partial(samples.neighbours, _WIDTH)
    schedule = [[1 + most // parts] for most in sorted(2 * _CLUSTER_SIZES)]
    clusters = KeptTable(partial(_in_turn, samples.starts), samples.starts, samples.scratch, [])
    with ExitStack() as stack:
        if not whole:
            requests = stack.enter_context(Requests.sent(work, _PHASE, samples.nodes, keys, parts))
        for limits in [_CLUSTER_SIZES] if whole and parts == 1 else schedule:
            if whole:
                voted = samples.map(work, _vote_among_all, clusters, limits, work.plan.room)
            else:
                with requests.answered(work, _PHASE, clusters) as found:
                    voted = samples.map(work, _vote_among_found, clusters, limits[0], found)
            clusters.clear()
            clusters = samples.table(handles for handles, _ in voted)
            if sum(moved for _, moved in voted) < _SETTLED_SHARE * samples.nodes:
                break
    return clusters


def _vote_among_all(
    samples: _Samples, clusters: NodeTable, limits: list[int], room: int, part: int
) -> tuple[list[Handle], int]:
    """Return a run's clusters, and how many of its nodes moved in the last round.

    Each round has a limit on the nodes that this run may give to one cluster.
    """
    handles, scratch = [samples.handles[piece] for piece in samples.runs[part]], samples.scratch
    if len(limits) > 1 and sum(handle.nbytes for handle in handles) < room // 2:  # read them once
        handles = [Handle(handle.nbytes, scratch.get(handle)) for handle in handles]
    labels, own = clusters.between(0, samples.nodes), slice(*samples.span(part))
    sizes, mask = _sizes(labels[own], samples.nodes)
    for most in limits:
        moved = 0
        for piece, handle in zip(samples.runs[part], handles, strict=True):
            (table, seen), first = scratch.get(handle), samples.starts[piece]
            moved += vote(table, seen, first, labels, sizes, mask, most, lanes(_WIDTH))
        if moved < _SETTLED_SHARE * samples.nodes:
            break
    return samples.put(part, labels[own]), moved


def _vote_among_found(
    samples: _Samples, clusters: NodeTable, most: int, found: Found, part: int
) -> tuple[list[Handle], int]:
    """As `_vote_among_all`, for one round, with only the run's and its neighbours' clusters."""
    (first, stop), (table, seen) = samples.span(part), samples.read(_WIDTH, part)
    labels = np.concatenate([samples.own(clusters, part), found(part, table.ravel())])
    places = np.arange(len(table), len(labels), dtype=np.int32).reshape(table.shape)
    within = np.flatnonzero((first <= table) & (table < stop))
    places.put(within, table.take(within) - first)
    sizes, mask = _sizes(labels[: len(table)], samples.nodes)
    moved = vote(places, seen, 0, labels, sizes, mask, most, lanes(_WIDTH))
    return samples.put(part, labels[: len(table)]), moved


def _sizes(own: Array, nodes: int) -> tuple[Array, int]:
    """Count the `own` nodes of each cluster, by as many of its last bits as rarely clash."""
    mask = (1 << (2 * len(own)).bit_length()) - 1
    sizes = np.zeros(min(mask + 1, nodes), np.uint16)
    count_members(own, sizes, mask)
    return sizes, mask


def _number_clusters(
    work: Work, samples: _Samples, clusters: NodeTable, weights: NodeTable
) -> tuple[KeptTable, KeptTable, KeptTable]:
    """Return each node's cluster, numbered from 0, its place in that, and each cluster's weight.

    A cluster's nodes all go to one task, which replies with the first two.
    """
    tasks = -(-samples.nodes // node_table.RANGE_NODES)
    out, size = work.shuffle(tasks, work.scratch(16 * samples.nodes)), -(-samples.nodes // tasks)
    back, keys = replace(out, receivers=len(samples.runs)), partial(_dealt, clusters, tasks, size)
    requests = out.deliver(samples.map(work, _send_members, out, size, keys, weights))
    answered = work.map(_PHASE, partial(_count_members, samples.scratch, out, back, size), requests)
    outboxes, totals, counts = zip(*answered, strict=True)
    replies, firsts = back.deliver(outboxes), offsets_of(np.array(counts)).tolist()
    found = samples.map(work, _keep_members, back, replies, size, keys, firsts)
    out.clear([*requests, *replies])
    numbers, places = map(samples.table, zip(*found, strict=True))
    return numbers, places, KeptTable.of(samples.scratch, totals, firsts)


def _dealt(clusters: NodeTable, tasks: int, size: int, start: int, stop: int) -> Array:
    """Rename clusters so that they fall to the tasks in turn, since the votes favour low names."""
    turns, task = np.divmod(clusters.between(start, stop), tasks)
    return np.asarray(task * size + turns)


def _send_members(
    samples: _Samples, out: Shuffle, size: int, keys: _Between, weights: NodeTable, part: int
) -> Outbox:
    return out.send(to_ranges(size, keys(*samples.span(part)), samples.own(weights, part)))


def _count_members(
    scratch: Scratch, out: Shuffle, back: Shuffle, size: int, inbox: Inbox
) -> tuple[Outbox, Handle, int]:
    numbers, totals, count = np.full(size, -1, np.int32), np.zeros(size, np.int32), 0

    def replies() -> Iterator[Message]:
        nonlocal count
        for part, (keys, weights) in out.receive(inbox):
            members, count = join_clusters(keys, weights, numbers, totals, count)
            yield part, [members]

    outbox = back.send(replies())
    return outbox, scratch.put(totals[:count].copy()), count


def _keep_members(
    samples: _Samples,
    back: Shuffle,
    inboxes: list[Inbox],
    size: int,
    keys: _Between,
    firsts: list[int],
    part: int,
) -> list[list[Handle]]:
    replies = ((task, [own + firsts[task]]) for task, (own,) in back.receive(inboxes[part]))
    members = in_key_order(size, keys(*samples.span(part)), replies)
    return [
        samples.put(part, own.astype(np.int32)) for own in (members & 0xFFFFFFFF, members >> 32)
    ]


def _link_clusters(samples: _Samples, numbers: NodeTable, found: Found, part: int) -> Handle:
    (table, seen), most = samples.read(_LINKS, part), _LINKS + _WIDTH // len(samples.runs)
    others = found(part, table.ravel()).reshape(table.shape)
    return samples.scratch.put(*cluster_links(samples.own(numbers, part), others, seen, most))


def _read_pairs(scratch: Scratch, links: Sequence[Handle], part: int) -> EdgeArrays:
    sources, targets = scratch.get(links[part])
    return sources, targets, None


def _walk_nodes(work: Work, scratch: Scratch, graph: _Graph) -> KeptTable:
    """As `_place_nodes`, breadth first. If they are too many for a task, each run has a walk."""
    samples = _sample(work, scratch, graph).in_runs(work, 1)
    totals = samples.map(work, _total, graph.weights) if len(samples.runs) > 1 else []
    placed = samples.map(work, _walk, graph.weights, offsets_of(np.array(totals, int)))
    scratch.clear(samples.handles)
    return samples.table(placed)


def _total(samples: _Samples, weights: NodeTable, part: int) -> int:
    return int(samples.own(weights, part).sum())


def _walk(samples: _Samples, weights: NodeTable, firsts: Array, part: int) -> list[Handle]:
    table, seen = samples.read(_WIDTH, part)
    order = walk_clusters(table, seen, samples.span(part)[0])
    starts = np.empty_like(order)
    starts[order] = firsts[part] + offsets_of(samples.own(weights, part)[order])[:-1]
    return samples.put(part, starts)


def _add_places(
    samples: _Samples, numbers: NodeTable, places: NodeTable, starts: Found, part: int
) -> list[Handle]:
    return samples.put(part, starts(part, samples.own(numbers, part)) + samples.own(places, part))
