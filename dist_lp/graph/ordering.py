"""An order of a graph's nodes that keeps clusters together, so that most edges stay in a block.

1. Tasks sample a few neighbours of each node.
2. Clusters form by majority votes among those samples.
3. The clusters are the nodes of a smaller graph, which one task walks breadth first. If it is still
   large, it is put in order by these same steps.
4. A node's slot is where its cluster starts, plus its place in the cluster.

A node's weight is the number of slots that it stands for: 1, unless it is a cluster itself.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.execution import node_table
from dist_lp.execution.node_table import (
    Found,
    KeptTable,
    NodeTable,
    in_key_order,
    looking_up,
    to_ranges,
)
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.graph.samples import PHASE, WIDTH, Graph, Samples, in_turn, piece_starts, sample
from dist_lp.graph.votes import find_clusters
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.clustering import cluster_links, join_clusters, walk_clusters
from dist_lp.storage.rows import offsets_of

_Between = Callable[[int, int], Array]  # gives a number for each node of a span

_WORTH_ORDERING = 50_000  # nodes: the scores of fewer fit the processor's cache in any order
_LINKS = 2  # neighbours of a sample, which link the clusters
_MOST_WALKED = 2**14  # clusters: more are better put in clusters of their own
_SHRUNK_SHARE = 0.75  # of the nodes: if the clusters are more, further votes will not help


@contextmanager
def locality_order(
    work: Work, nodes: int, edges: int, pairs: Callable[[int], EdgeArrays], parts: int
) -> Iterator[NodeTable]:
    """Yield the slot of each node. `pairs` reads one of the `parts` of the edges."""
    starts = piece_starts(work, nodes)
    if nodes < min(_WORTH_ORDERING, 3 * work.plan.block_rows):
        yield NodeTable(partial(in_turn, starts), starts)
        return
    graph = Graph(NodeTable(partial(_ones, starts), starts), edges, pairs, parts)
    slots = _place_nodes(work, work.scratch((4 * WIDTH + 13) * nodes), graph)
    yield slots
    slots.clear()


def _ones(starts: Sequence[int], piece: int) -> Array:
    return np.ones(starts[piece + 1] - starts[piece], np.int32)


def _place_nodes(work: Work, scratch: Scratch, graph: Graph) -> KeptTable:
    """Return the weight that comes before each node."""
    samples = sample(work, scratch, graph).in_runs(work, work.runtime.slots)
    clusters, parts = find_clusters(work, samples), len(samples.runs)
    numbers, places, weights = _number_clusters(work, samples, clusters, graph.weights)
    clusters.clear()
    with looking_up(work, PHASE, numbers, partial(samples.neighbours, _LINKS), parts) as found:
        links = samples.map(work, _link_clusters, numbers, found)
    scratch.clear(samples.handles)

    edges = sum(handle.nbytes for handle in links) // 8
    smaller = Graph(weights, edges, partial(_read_pairs, scratch, links), parts)
    if _MOST_WALKED < weights.nodes <= _SHRUNK_SHARE * samples.nodes:
        starts = _place_nodes(work, scratch, smaller)
    else:
        starts = _walk_nodes(work, scratch, smaller)
    with looking_up(work, PHASE, starts, partial(samples.own, numbers), parts) as found:
        slots = samples.table(samples.map(work, _add_places, numbers, places, found))
    scratch.clear([*links, *numbers.handles, *places.handles, *weights.handles, *starts.handles])
    return slots


def _number_clusters(
    work: Work, samples: Samples, clusters: NodeTable, weights: NodeTable
) -> tuple[KeptTable, KeptTable, KeptTable]:
    """Return each node's cluster, numbered from 0, its place in that, and each cluster's weight.

    A cluster's nodes all go to one task, which replies with the first two.
    """
    tasks = -(-samples.nodes // node_table.RANGE_NODES)
    out, size = work.shuffle(tasks, work.scratch(16 * samples.nodes)), -(-samples.nodes // tasks)
    back, keys = replace(out, receivers=len(samples.runs)), partial(_dealt, clusters, tasks, size)
    requests = out.deliver(samples.map(work, _send_members, out, size, keys, weights))
    answered = work.map(PHASE, partial(_count_members, samples.scratch, out, back, size), requests)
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
    samples: Samples, out: Shuffle, size: int, keys: _Between, weights: NodeTable, part: int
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
    samples: Samples,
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


def _link_clusters(samples: Samples, numbers: NodeTable, found: Found, part: int) -> Handle:
    (table, seen), most = samples.read(_LINKS, part), _LINKS + WIDTH // len(samples.runs)
    others = found(part, table.ravel()).reshape(table.shape)
    return samples.scratch.put(*cluster_links(samples.own(numbers, part), others, seen, most))


def _read_pairs(scratch: Scratch, links: Sequence[Handle], part: int) -> EdgeArrays:
    sources, targets = scratch.get(links[part])
    return sources, targets, None


def _walk_nodes(work: Work, scratch: Scratch, graph: Graph) -> KeptTable:
    """As `_place_nodes`, breadth first. If they are too many for a task, each run has a walk."""
    samples = sample(work, scratch, graph).in_runs(work, 1)
    totals = samples.map(work, _total, graph.weights) if len(samples.runs) > 1 else []
    placed = samples.map(work, _walk, graph.weights, offsets_of(np.array(totals, int)))
    scratch.clear(samples.handles)
    return samples.table(placed)


def _total(samples: Samples, weights: NodeTable, part: int) -> int:
    return int(samples.own(weights, part).sum())


def _walk(samples: Samples, weights: NodeTable, firsts: Array, part: int) -> list[Handle]:
    table, seen = samples.read(WIDTH, part)
    order = walk_clusters(table, seen, samples.span(part)[0])
    starts = np.empty_like(order)
    starts[order] = firsts[part] + offsets_of(samples.own(weights, part)[order])[:-1]
    return samples.put(part, starts)


def _add_places(
    samples: Samples, numbers: NodeTable, places: NodeTable, starts: Found, part: int
) -> list[Handle]:
    return samples.put(part, starts(part, samples.own(numbers, part)) + samples.own(places, part))
