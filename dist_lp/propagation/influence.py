"""What each given label adds to one node's scores.

F[i, c] = Σ_j G[i, j] · Y[j, c] for G = (1 - α)(I - αS)^-1. G is symmetric, so its row i is the
solution of one column that is seeded at i. With clamped rows the same holds among the free nodes,
and a label's part is what its neighbours hold of that solution.

That column is found by a push, which reads only the blocks that it reaches. It pushes the
residuals above a limit, and lowers the limit until the labels' parts stop changing. In a large
graph, a push that spreads far is slower than whole sweeps, which then take over.
"""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.engine import run_partitions
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.push import SMALL_WORK, flag_large, push_flagged, relaxation
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import steps

_FIRST_LIMIT = 1e-3  # of the seed
_FALL = 4.0  # from one limit to the next
_FINE = 1e-3  # of the tolerance: a change below it ends the push in any case
_SHORTFALL = 10  # tolerances by which the parts may miss their total


def influence(
    work: Work, version: Version, system: System, slot: int, total: float, tol: float
) -> Array:
    """Return the part of F[slot] that each entry of the system's Y gives to its column.

    `total` is what the parts are expected to add up to. Until they do, far labels are missing.
    """
    degree = version.column("degree").rows(np.append(system.slots, slot))
    root = np.sqrt(np.where(degree > 0, degree, 1))
    seeds = system.values * root[:-1] ** (2 * system.power)
    if slot in system.clamped:
        return np.where(system.slots == slot, (1 - system.alpha) * seeds, 0)
    node = np.array([slot])
    source = replace(system, power=-0.5, slots=node, columns=np.array([0]), values=np.ones(1))
    push = _Push(system.slots, root[-1] * root[:-1] * seeds, total, tol)
    operator = Operator.of(version, source, tol)
    with work.phase("explain"):  # a push needs the whole graph in one place, and a flag a row
        _, [parts] = run_partitions(work, operator, source, push, row_bytes=1, alone=True)
    return parts


@dataclass(frozen=True)
class _Push:
    slots: Array  # of the labels
    factors: Array  # from the column at a label to that label's part
    total: float
    tol: float

    def __call__(self, partition: Partition) -> Array:
        large = entry_count(partition.version) > SMALL_WORK
        parts = self._pushed(partition, SMALL_WORK if large else math.inf)
        parts = self._swept(partition) if parts is None else parts
        parts = self._pushed(partition, math.inf) if parts is None else parts
        assert parts is not None
        return parts

    def _pushed(self, partition: Partition, most: float) -> Array | None:
        """Return the parts, or None once the push has visited `most` entries."""
        partition.load([0])
        partition.y.fill(0)
        partition.add_seeds(partition.y)  # the residual of a column of zeros
        limit = np.full(partition.y.shape[1], _FIRST_LIMIT * partition.y.max(), partition.dtype)
        flags, parts, visited = np.empty(partition.rows, np.uint8), np.zeros(len(self.slots)), 0
        while limit[0] > np.finfo(partition.dtype).tiny ** 0.9:
            flag_large(partition, limit, flags)
            for work in push_flagged(partition, limit, flags, relaxation(partition.operator.alpha)):
                if (visited := visited + work) > most:
                    return None
            before, parts = parts, self._parts(partition)
            if self._is_done(np.abs(parts - before).sum(), parts.sum(), visited):
                break
            limit /= _FALL
        return parts

    def _swept(self, partition: Partition) -> Array | None:
        """Sweep on from the push. Return None if the parts do not add up, as far from labels."""
        alpha = partition.operator.alpha
        count = math.ceil(math.log(2.5 / (_SHORTFALL * self.tol)) / math.acosh(1 / alpha))
        partition.sweep(list(islice(steps(-alpha, alpha), max(count, 1))), 1)
        parts = self._parts(partition)
        missed = abs(parts.sum() / self.total - 1) if self.total else 0
        return parts if missed <= _SHORTFALL * self.tol else None

    def _parts(self, partition: Partition) -> Array:
        found = partition.at(self.slots, averaged=len(partition.operator.clamped) > 0)[:, 0]
        parts: Array = found.clip(0) * self.factors
        return parts

    def _is_done(self, change: float, found: float, visited: int) -> bool:
        if change < _FINE * self.tol * found:
            return True
        complete = found >= (1 - _SHORTFALL * self.tol) * self.total
        return complete and visited > SMALL_WORK and change < _FALL * self.tol * found
