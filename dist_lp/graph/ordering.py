"""An order of a graph's nodes that keeps clusters together, so that most edges stay in a block.

Tasks sample a few neighbours of each node. Clusters then form by majority votes among those
samples. Each worker votes for its own nodes, and sees the others' votes after each round. Last, one
task lines the clusters up, from a sample of the links between them.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.scratch import Broadcast, Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle, ranges
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import routed
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.clustering import (
    cluster_links,
    count_members,
    number_clusters,
    place_nodes,
    sample_neighbours,
    vote,
    walk_clusters,
)
from dist_lp.kernels.vectors import lanes
from dist_lp.model.slots import groups

_WORTH_ORDERING = 50_000  # nodes: the scores of fewer fit the processor's cache in any order
_LEAST_RANGE = 2**16  # nodes whose neighbours one task samples
_WIDTH = 8  # neighbours in a sample
_CLUSTER_SIZES = [2 ** min(10 + number, 15) for number in range(8)]  # the most, in each vote
_SETTLED_SHARE = 0.1
_LEAST_VOTERS = 1_000_000  # nodes of one worker: fewer vote sooner than a round's tasks start
_WALK_BYTES = 10  # for each cluster, besides its sample of other clusters


class _Sample(NamedTuple):
    """Of the neighbours of a range of nodes."""

    span: range
    handle: Handle  # the table, and how many neighbours each node has shown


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
    workers = min(work.runtime.slots // work.runtime.threads, 1 + nodes // _LEAST_VOTERS)
    shares = [samples[run.start : run.stop] for run in groups(len(samples), workers)]
    with work.phase("order"):
        clusters = _find_clusters(work, scratch, nodes, shares)
        slots = work.runtime.call(_line_up, scratch, work.plan.room, samples, clusters)
    scratch.clear([*clusters, *(sample.handle for sample in samples)])
    return Broadcast(scratch, slots)


def _send(shuffle: Shuffle, size: int, pairs: Callable[[int], EdgeArrays], part: int) -> Outbox:
    entries, _, starts = routed((*pairs(part)[:2], None), size, shuffle.receivers)
    return shuffle.send(ranges(starts, entries))


def _sample(shuffle: Shuffle, scratch: Scratch, task: tuple[range, Inbox]) -> _Sample:
    span, inbox = task
    table, seen = np.zeros((len(span), _WIDTH), np.int32), np.zeros(len(span), np.uint8)
    for _, (entries,) in shuffle.receive(inbox):
        sample_neighbours(entries, span.start, table, seen)
    return _Sample(span, scratch.put(table, seen))


def _find_clusters(
    work: Work, scratch: Scratch, nodes: int, shares: list[list[_Sample]]
) -> list[Handle]:
    """Return the cluster of each node, share by share.

    A lone share votes to the end in one task. Several see each other's votes late, so they take
    twice the rounds, and each gets its part of a cluster's size.
    """
    schedule = [_CLUSTER_SIZES]
    if len(shares) > 1:
        schedule = [[1 + most // len(shares)] for most in sorted(2 * _CLUSTER_SIZES)]
    clusters: list[Handle] = []
    for rounds in schedule:
        cast = partial(_vote, scratch, nodes, work.plan.room, clusters, rounds)
        voted = work.runtime.map(cast, shares)
        scratch.clear(clusters)
        clusters = [handle for handle, _ in voted]
        if sum(moved for _, moved in voted) < _SETTLED_SHARE * nodes:
            break
    return clusters


def _vote(
    scratch: Scratch,
    nodes: int,
    room: int,
    before: list[Handle],
    limits: list[int],
    share: list[_Sample],
) -> tuple[Handle, int]:
    """Return a share's clusters, and how many of its nodes moved in the last round.

    Each round has a limit on the nodes that this share may give to one cluster.
    """
    own, handles = slice(share[0].span.start, share[-1].span.stop), [s.handle for s in share]
    if len(limits) > 1 and sum(handle.nbytes for handle in handles) < room // 2:  # read them once
        handles = [Handle(handle.nbytes, scratch.get(handle)) for handle in handles]
    clusters = _joined(scratch, before) if before else np.arange(nodes, dtype=np.int32)
    sizes = np.zeros(nodes, np.uint16)
    count_members(clusters[own], sizes)
    for most in limits:
        moved = 0
        for sample, handle in zip(share, handles, strict=True):
            table, seen = scratch.get(handle)
            moved += vote(table, seen, sample.span.start, clusters, sizes, most, lanes(_WIDTH))
        if moved < _SETTLED_SHARE * nodes:
            break
    return scratch.put(clusters[own]), moved


def _joined(scratch: Scratch, handles: Sequence[Handle]) -> Array:
    parts = [scratch.get(handle)[0] for handle in handles]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _line_up(scratch: Scratch, room: int, samples: list[_Sample], voted: list[Handle]) -> Handle:
    clusters = _joined(scratch, voted)
    count = number_clusters(clusters)
    order = np.empty(0, np.int32)  # as they are numbered, if there is no room to walk them
    if (width := min(_WIDTH, (room // 2 // count - _WALK_BYTES) // 4)) > 0:
        table, seen = np.zeros((count, width), np.int32), np.zeros(count, np.uint8)
        for span, handle in samples:
            own, shown = scratch.get(handle)
            sample_neighbours(cluster_links(own, shown, span.start, clusters), 0, table, seen)
        order = walk_clusters(table, seen)
    place_nodes(clusters, count, order)
    return scratch.put(clusters)
