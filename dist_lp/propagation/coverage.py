"""Choosing nodes to label, by greedy coverage.

A random walk starts at each node, weighted by the doubt about its label, and ends when it meets
a label. The node that these walks visit most would cover the most doubt. Once picked, it ends
walks too, which sends the next picks elsewhere. One column gives the visits of all nodes.
"""

from collections.abc import Sequence

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.engine import solve
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.sinks import Sink
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import Goal

_SURVIVAL = 0.99  # of a walk, at each step
_TOL = 0.02
_ROUNDS = 25
_SHORTLIST = 50  # candidates in a round, for each pick
_NODE_BYTES = 80  # the seeds of a walk from every node, as a partition sorts them
_LEAST_WEIGHT = 1e-4


def cover(
    work: Work,
    version: Version,
    doubt: Array,
    labelled: Array,
    count: int,
    calibrated: bool = False,
) -> Array:
    """Return up to `count` slots, best first. `doubt` is NaN in those that may not be picked.

    A `calibrated` doubt tells which nodes lie on a border, so a pick's own doubt counts too.
    """
    work.plan.require_in_all(_NODE_BYTES * version.slots, "Suggesting nodes")
    starts = np.flatnonzero(~np.isnan(doubt)).astype(np.int32)
    weights = _weights(doubt, starts)
    count, picks = min(count, len(starts)), starts[:0]
    step = -(-count // _ROUNDS)
    while len(picks) < count:
        starts = starts[~np.isin(starts, picks)]
        ends = np.concatenate([labelled, picks])
        system = System(
            _SURVIVAL, -0.5, starts, np.zeros_like(starts), weights[starts], clamped=ends
        )
        visits = _visits(work, version, system)[starts] * (weights[starts] if calibrated else 1)
        wanted = min(step, count - len(picks))
        last = min(len(starts), _SHORTLIST * wanted) - 1
        best = np.argpartition(-visits, last)[: last + 1]
        shortlist = starts[best[np.argsort(-visits[best], kind="stable")]]
        picks = np.append(picks, _well_spaced(work, version, shortlist, wanted))
    return picks


def _weights(doubt: Array, starts: Array) -> Array:
    """Return each node's rank by doubt, from 0 to 1, squared. With few labels only ranks hold."""
    _, places, sizes = np.unique(doubt[starts], return_inverse=True, return_counts=True)
    ranks = (np.cumsum(sizes) - sizes) / max(1, len(starts))
    weights = np.zeros(len(doubt), np.float32)
    weights[starts] = np.maximum(ranks**2, _LEAST_WEIGHT)[places]
    return weights


def _visits(work: Work, version: Version, system: System) -> Array:
    operator, goal = Operator.of(version, system, _TOL), Goal.relative(_SURVIVAL, _TOL, 1)
    [by_partition] = solve(work, operator, system, goal, _Visits(), phase="suggest").outputs
    return np.concatenate(by_partition)


class _Visits(Sink):
    @property
    def row_bytes(self) -> int:
        return _NODE_BYTES // 2

    def take(self, partition: Partition, columns: Sequence[int]) -> Array:
        return np.asarray(partition.x[: partition.rows, 0] * partition.degree)


def _well_spaced(work: Work, version: Version, shortlist: Array, count: int) -> Array:
    """Take the first `count` slots that are more than two edges apart, or else the next best."""
    taken: list[int] = []
    near: set[int] = set()
    for place, slot in enumerate(shortlist.tolist()):
        around = {slot, *edges_at(version, np.array([slot]))[1].tolist()}
        if near.isdisjoint(around):
            taken.append(place)
            near |= around
        if len(taken) == count:
            break
    return np.append(shortlist[taken], np.delete(shortlist, taken))[:count]
