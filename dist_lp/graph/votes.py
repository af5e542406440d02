"""Clusters of a graph's nodes: again and again, each joins the commonest one in its sample.

Clusters form soonest when each node sees the votes before its own. So nodes vote in waves, which
are small beside the graph. Threads share a wave, and so the clusters do not depend on their number.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import pairwise

import numpy as np

from dist_lp.execution.node_table import Found, KeptTable, NodeTable, Requests, holds_whole
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.runtime import Peers
from dist_lp.execution.scratch import Handle
from dist_lp.execution.work import Work
from dist_lp.graph.samples import PHASE, WIDTH, Samples, in_turn
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.clustering import count_members, move, tally
from dist_lp.kernels.vectors import lanes

_CLUSTER_SIZES = [2 ** min(10 + number, 15) for number in range(10)]  # the most, in each round
_SETTLED_SHARE = 0.1  # of the nodes: when fewer move, the rounds end
_WAVES = 32  # of a round, at least
_TRADES = 4  # of their votes between the workers, in a round
_WORTH_A_THREAD = 8192  # nodes of a wave
_LEAST_VOTERS = 250_000  # nodes of one worker: fewer vote sooner than their votes travel


def find_clusters(work: Work, samples: Samples) -> KeptTable:
    """Return each node's cluster, which is named after some node.

    Where several tasks vote, each gets its part of a cluster's size.
    """
    if not holds_whole(work, samples.nodes):
        return _vote_by_shuffles(work, samples)
    most = min(len(samples.handles), 1 + samples.nodes // _LEAST_VOTERS)
    program = partial(_vote_in_group, samples, work.plan)
    with work.phase(PHASE):
        return samples.table(work.runtime.despite_losses(lambda: program, most))


class _Voter:
    """Moves the nodes `own` of `clusters`, in which it also looks up their neighbours."""

    def __init__(self, clusters: Array, own: slice, nodes: int, threads: int) -> None:
        self._clusters, self._wave, self._threads = clusters, 1 + nodes // _WAVES, threads
        self._pool = ThreadPoolExecutor(threads)
        # The own nodes of each cluster are counted by as many of its last bits as rarely clash.
        self._mask = (1 << (2 * len(clusters[own])).bit_length()) - 1
        self._sizes = np.zeros(min(self._mask + 1, nodes), np.uint16)
        count_members(clusters[own], self._sizes, self._mask)

    def close(self) -> None:
        self._pool.shutdown()

    def vote(self, table: Array, seen: Array, first: int, most: int) -> int:
        """Let the nodes from `first` on vote. Return how many moved."""
        own, moved = self._clusters[first : first + len(table)], 0

        def wanted(rows: slice) -> Array:
            return tally(table[rows], seen[rows], own[rows], self._clusters, lanes(WIDTH))

        for start in range(0, len(table), self._wave):
            stop = min(start + self._wave, len(table))
            count = min(self._threads, 1 + (stop - start) // _WORTH_A_THREAD)
            cuts = np.linspace(start, stop, count + 1).astype(int)
            here, *elsewhere = (slice(*pair) for pair in pairwise(cuts))
            others = self._pool.map(wanted, elsewhere)
            found = np.concatenate([wanted(here), *others])
            moved += move(own[start:stop], found, self._sizes, self._mask, most)
        return moved


def _vote_in_group(samples: Samples, plan: MemoryPlan, peers: Peers) -> list[Handle]:
    """Every task holds all the clusters, and votes for a run of the pieces."""
    starts, scratch = samples.starts, samples.scratch
    run = equal_runs(len(samples.handles), peers.size)[peers.rank]
    handles = {piece: samples.handles[piece] for piece in run}
    if sum(handle.nbytes for handle in handles.values()) < plan.room // 2:  # read them once
        handles = {piece: Handle(0, scratch.get(handle)) for piece, handle in handles.items()}
    clusters = np.arange(samples.nodes, dtype=np.int32)
    own = slice(starts[run.start], starts[run.stop])
    cuts = np.linspace(run.start, run.stop, _TRADES + 1).astype(int).tolist()
    settled = _SETTLED_SHARE * samples.nodes
    if peers.others:  # an edge between two workers costs traffic in every sweep
        settled /= 2
    with closing(_Voter(clusters, own, samples.nodes, plan.threads)) as voter:
        for size in _CLUSTER_SIZES:
            moved, most = 0, -(-size // peers.size)
            for first, stop in pairwise(cuts):
                before = clusters[starts[first] : starts[stop]].copy() if peers.others else None
                for piece in range(first, stop):
                    table, seen = scratch.get(handles[piece])
                    moved += voter.vote(table, seen, starts[piece], most)
                if before is not None:
                    _trade(peers, clusters, starts[first], before)
            if peers.all_gather(np.array([moved])).sum() < settled:
                break
    return [scratch.put(clusters[starts[piece] : starts[piece + 1]]) for piece in run]


def _trade(peers: Peers, clusters: Array, first: int, before: Array) -> None:
    """Tell all the peers which nodes from `first` on have moved, and where to. Take in theirs."""
    after = clusters[first : first + len(before)]
    moved = after != before
    marks, joined = np.packbits(moved), after.take(np.flatnonzero(moved))
    message = np.concatenate([joined.view(np.uint8), marks])
    for other in peers.others:
        peers.send(other, message, (first, joined.nbytes))
    for other in peers.others:
        message, (start, size) = peers.receive(other)
        rows = np.flatnonzero(np.unpackbits(message[size:]).view(bool))
        clusters[start:][rows] = message[:size].view(np.int32)


def _vote_by_shuffles(work: Work, samples: Samples) -> KeptTable:
    """Tasks see each other's votes only after a round, so they take twice the rounds."""
    parts, keys = len(samples.runs), partial(samples.neighbours, WIDTH)
    clusters = KeptTable(partial(in_turn, samples.starts), samples.starts, samples.scratch, [])
    with Requests.sent(work, PHASE, samples.nodes, keys, parts) as requests:
        for size in sorted(2 * _CLUSTER_SIZES):
            with requests.answered(work, PHASE, clusters) as found:
                voted = samples.map(work, _vote_among_found, clusters, -(-size // parts), found)
            clusters.clear()
            clusters = samples.table(handles for handles, _ in voted)
            if sum(moved for _, moved in voted) < _SETTLED_SHARE * samples.nodes:
                break
    return clusters


def _vote_among_found(
    samples: Samples, clusters: NodeTable, most: int, found: Found, part: int
) -> tuple[list[Handle], int]:
    """Return a run's clusters after a round, and how many of its nodes moved."""
    (first, stop), (table, seen) = samples.span(part), samples.read(WIDTH, part)
    known = np.concatenate([samples.own(clusters, part), found(part, table.ravel())])
    places = np.arange(len(table), len(known), dtype=np.int32).reshape(table.shape)
    within = np.flatnonzero((first <= table) & (table < stop))
    places.put(within, table.take(within) - first)
    with closing(_Voter(known, slice(len(table)), samples.nodes, 1)) as voter:
        moved = voter.vote(places, seen, 0, most)
    return samples.put(part, known[: len(table)]), moved
