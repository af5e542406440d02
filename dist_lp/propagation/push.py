"""A push: relaxing only the rows whose residual is large, in a partition that has the whole graph.

The partition's `y` holds the residual.
"""

from collections.abc import Iterator

import numpy as np

from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.push import flag_rows, list_flagged, push_rows
from dist_lp.kernels.vectors import lanes
from dist_lp.propagation.partition import Partition
from dist_lp.solvers.chebyshev import Goal, Residual, Step

_SMALL_WORK = 2_000_000  # entries that a push may always visit: less than sweeps' overhead
_RELAXATION = 0.7  # of the way from Gauss-Seidel to Young's optimum for full sweeps
_FLAGGED_SHARE = 0.04  # of the rows: with a large residual in more, sweeps are cheaper
_PUSH_SWEEPS = 2  # sweeps' worth of entries after which a push hands over to sweeps
_MOST_LIMITS = 12
_TAIL = 0.03  # of the busiest round's rows: in a large graph, fewer are not worth a round


def _relaxation(alpha: float, one_sided: float = 1.0) -> float:
    """Return the factor ω by which a push moves a row, in units of its residual.

    `one_sided` is |Σ d r| / Σ d |r|. A new label's residual has one sign and must travel far, which
    over-relaxation speeds up. A changed edge's cancels nearby, and would only be spread wider.
    """
    return float(1 + one_sided * _RELAXATION * (2 / (1 + (1 - alpha**2) ** 0.5) - 1))


def push(goal: Goal, partition: Partition) -> tuple[Residual | None, float]:
    """Reduce the true residual by pushing, while it is local.

    Returns the residual if it met the goal untouched, and the work done, in sweeps.
    """
    [residual] = partition.sweep([Step(0.0, 0.0, 1.0)])  # this step gives r itself
    partition.stay()
    if goal.is_met(residual):
        return residual, 0.0
    entries, work = entry_count(partition.version) + partition.rows, 0
    for visited in _pushes(partition, goal, residual, entries):
        work += visited
        if work > max(_PUSH_SWEEPS * entries, _SMALL_WORK):
            break
    return None, work / entries


def _pushes(partition: Partition, goal: Goal, residual: Residual, entries: int) -> Iterator[int]:
    """Push the rows above a falling limit until the goal is met. Yields the work as it is done."""
    count = len(goal.tol)
    # A new column has no size yet, and its solution is at least as large as its residual.
    allowed = 0.97 * goal.allowed_norm(np.maximum(residual.size, residual.norm))
    limit = np.full(partition.x.shape[1], np.inf, partition.dtype)
    first = np.where(residual.norm > allowed, 1e-3, 2) * residual.largest
    limit[:count] = np.minimum(first, 0.7 * goal.bounds * (1 - goal.alpha))
    flags = np.empty(partition.rows, np.uint8)
    partition.pushed = np.zeros(partition.rows, bool)
    _flag_large(partition, limit, flags)
    omega, tail = _relaxation(goal.alpha), 0.0
    if entries > _SMALL_WORK:
        omega, tail = _relaxation(goal.alpha, _one_sided(partition, flags)), _TAIL
    for _ in range(_MOST_LIMITS):
        if entries > _SMALL_WORK and np.count_nonzero(flags) > _FLAGGED_SHARE * partition.rows:
            return
        yield from _push_flagged(partition, limit, flags, omega, tail)
        norms = _flag_large(partition, limit, flags)[:count]
        over = norms / np.maximum(allowed, np.finfo(float).tiny)
        if (over <= 1).all():
            return
        limit[:count] /= np.where(over > 1, np.clip(1.2 * over**1.3, 1.5, 100), 1)
        _flag_large(partition, limit, flags)


def _one_sided(partition: Partition, flags: Array) -> float:
    rows = np.flatnonzero(flags)[: int(_FLAGGED_SHARE * partition.rows)]
    mass = partition.y[rows] * partition.degree[rows, None].astype(float)
    return float(np.abs(mass.sum(axis=0)).sum() / (np.abs(mass).sum() or 1))


def _flag_large(partition: Partition, limit: Array, flags: Array) -> Array:
    """Flag the rows whose residual passes `limit`, and return its 2-norm by column."""

    def squares(block: int) -> Array:
        span = partition.span(block)
        return flag_rows(
            partition.y[span], partition.degree[span], limit, flags[span], lanes(len(limit))
        )

    norms: Array = np.sqrt(np.sum(partition.each(squares), axis=0))
    return norms


def _push_flagged(
    partition: Partition, limit: Array, flags: Array, omega: float, tail: float
) -> Iterator[int]:
    """Push in rounds, until one has at most `tail` of the busiest round's rows.

    Reads only the blocks that have flags, and yields the entries that it visits in each.
    """
    width = lanes(partition.x.shape[1])
    rows = np.empty(min(partition.version.block_rows, partition.rows) + 1, np.int64)
    spans = [partition.span(block) for block in partition.blocks]
    state = partition.gain, partition.x, partition.y, limit, flags
    pushed = most = 1
    while pushed > tail * most:
        pushed = 0
        for block, span in enumerate(spans):
            if count := list_flagged(flags[span], rows):
                pushed += count
                most = max(most, pushed)
                partition.pushed[span][rows[:count]] = True
                indptr, indices, weights = partition.graph(block)
                graph = indptr[:-1], indptr[1:], indices, weights
                yield push_rows(*graph, span.start, rows[:count], *state, omega, width)
