"""What each given label adds to one node's scores.

F[i, c] = Σ_j G[i, j] · Y[j, c] for G = (1 - α)(I - αS)^-1. G is symmetric, so its row i is the
solution of one column that is seeded at i. With clamped rows the same holds among the free nodes,
and a label's part is what its neighbours hold of that solution.

The labels' parts may be tiny beside that column's norm, so no tolerance on the norm would do.
The sweeps go on until the parts themselves have settled.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count, root_degrees
from dist_lp.kernels.arrays import Array
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.engine import run_partitions
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import steps

SMALL_WORK = 20_000_000  # entries that sweeps may visit for the sake of more digits
_SETTLED = 0.01  # of the tolerance: a smaller change of the parts ends the sweeps in any case
_SHORTFALL = 5  # tolerances by which the parts may miss their total


def influence(
    work: Work, version: Version, system: System, slot: int, total: float, tol: float
) -> Array:
    """Return the part of F[slot] that each entry of the system's Y gives to its column.

    `total` is what the parts are expected to add up to. Until they do, far labels are missing.
    """
    root = root_degrees(Selection(version, np.append(system.slots, slot)))
    seeds = system.values * root[:-1] ** (2 * system.power)
    if slot in system.clamped:
        return np.where(system.slots == slot, (1 - system.alpha) * seeds, 0)
    node = np.array([slot])
    source = replace(system, power=-0.5, slots=node, columns=np.array([0]), values=np.ones(1))
    sweep = _SweepToParts(system.slots, root[-1] * root[:-1] * seeds, total, tol)
    with work.phase("explain"):
        _, parts = run_partitions(work, Operator.of(work, version, source, tol), source, sweep, [0])
    return parts[0][0]


@dataclass(frozen=True)
class _SweepToParts:
    slots: Array  # of the labels
    factors: Array  # from the column at a label to that label's part
    total: float
    tol: float

    def __call__(self, partition: Partition, columns: Sequence[int]) -> Array:
        alpha, entries = partition.operator.alpha, entry_count(partition.version)
        rate = math.acosh(1 / alpha)  # at which the error falls with each sweep
        batch = max(2, math.ceil(math.log(2.5 / (_SHORTFALL * self.tol)) / rate))
        underflow = math.ceil(-math.log(np.finfo(partition.dtype).tiny) / rate)
        schedule, parts = steps(-alpha, alpha), np.zeros(len(self.slots))
        partition.load(columns)
        for swept in range(batch, underflow + batch, batch):
            partition.sweep(list(islice(schedule, batch)))
            partition.advance()
            before, parts = parts, self._parts(partition)
            if np.abs(parts - before).sum() < _SETTLED * self.tol * parts.sum():
                break
            if swept * entries > SMALL_WORK and self._add_up(parts):
                break
        return parts

    def _parts(self, partition: Partition) -> Array:
        own = partition.at(self.slots, averaged=len(partition.operator.clamped) > 0)[:, 0]
        return np.asarray(partition.peers.all_gather(own).sum(axis=0).clip(0) * self.factors)

    def _add_up(self, parts: Array) -> bool:
        if not self.total:
            return bool(parts.any())
        return bool(abs(parts.sum() / self.total - 1) <= _SHORTFALL * self.tol)
