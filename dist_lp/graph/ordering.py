"""An order of a graph's nodes that keeps clusters together, so that most edges stay in a block.

Tasks sample a few neighbours of each node. One task then finds clusters by majority votes among
those samples, and lines the clusters up. The result does not depend on the number of workers.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dist_lp.execution.scratch import Broadcast, Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle, ranges
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import routed
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.clustering import (
    cluster_links,
    number_clusters,
    place_nodes,
    sample_neighbours,
    vote,
    walk_clusters,
)
from dist_lp.kernels.vectors import lanes

_WORTH_ORDERING = 50_000  # nodes: the scores of fewer fit the processor's cache in any order
_LEAST_RANGE = 2**16  # nodes whose neighbours one task samples
_WIDTH = 8  # neighbours in a sample
_CLUSTER_SIZES = [2 ** min(10 + number, 15) for number in range(8)]  # the most, in each vote
_SETTLED_SHARE = 0.1
_WALK_BYTES = 10  # for each cluster, besides its sample of other clusters


def locality_order(
    work: Work, nodes: int, edges: int, pairs: Callable[[int], EdgeArrays], parts: int
) -> Broadcast:
    """Return the slot of each node. `pairs` reads one of the `parts` of the edges."""
    scratch = work.scratch((4 * _WIDTH + 5) * nodes)
    if nodes < min(_WORTH_ORDERING, 3 * work.plan.block_rows):
        return Broadcast(scratch, scratch.put(np.arange(nodes, dtype=np.int32)))
    size = max(work.plan.block_rows, _LEAST_RANGE)
    spans = [range(start, min(start + size, nodes)) for start in range(0, nodes, size)]
    shuffle = work.shuffle(len(spans), work.scratch(16 * edges))
    inboxes = shuffle.deliver(work.map("order", partial(_send, shuffle, size, pairs), range(parts)))
    samples = work.map(
        "order", partial(_sample, shuffle, scratch), zip(spans, inboxes, strict=True)
    )
    shuffle.clear(inboxes)
    (slots,) = work.map("order", partial(_order, scratch, nodes, work.plan.room), [samples])
    scratch.clear(samples)
    return Broadcast(scratch, slots)


def _send(shuffle: Shuffle, size: int, pairs: Callable[[int], EdgeArrays], part: int) -> Outbox:
    entries, _, starts = routed((*pairs(part)[:2], None), size, shuffle.receivers)
    return shuffle.send(ranges(starts, entries))


def _sample(shuffle: Shuffle, scratch: Scratch, task: tuple[range, Inbox]) -> Handle:
    span, inbox = task
    table, seen = np.zeros((len(span), _WIDTH), np.int32), np.zeros(len(span), np.uint8)
    for _, (entries,) in shuffle.receive(inbox):
        sample_neighbours(entries, span.start, table, seen)
    return scratch.put(table, seen)


def _order(scratch: Scratch, nodes: int, room: int, samples: list[Handle]) -> Handle:
    if sum(sample.nbytes for sample in samples) < room // 2:  # read them once, not in each vote
        samples = [Handle(sample.nbytes, scratch.get(sample)) for sample in samples]

    def scan() -> Iterator[tuple[Array, Array, int]]:
        first = 0
        for table, seen in map(scratch.get, samples):
            yield table, seen, first
            first += len(seen)

    clusters, sizes = np.arange(nodes, dtype=np.int32), np.ones(nodes, np.uint16)
    for most in _CLUSTER_SIZES:
        moved = sum(vote(*own, clusters, sizes, most, lanes(_WIDTH)) for own in scan())
        if moved < _SETTLED_SHARE * nodes:
            break
    del sizes
    count = number_clusters(clusters)
    order = np.empty(0, np.int32)  # as they are numbered, if there is no room to walk them
    if (width := min(_WIDTH, (room // 2 // count - _WALK_BYTES) // 4)) > 0:
        table, seen = np.zeros((count, width), np.int32), np.zeros(count, np.uint8)
        for own in scan():
            sample_neighbours(cluster_links(*own, clusters), 0, table, seen)
        order = walk_clusters(table, seen)
    place_nodes(clusters, count, order)
    return scratch.put(clusters)
