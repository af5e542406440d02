"""The kernels that weigh every pair of rows: W, the solve, and the weighted sums for new rows.

A store would hold such a dense W as a sparse one, which is ten times slower, and its weights span
more orders of magnitude than a store's proofs can take.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from dist_lp.errors import InputError, MemoryBudgetError
from dist_lp.estimators.settings import Settings
from dist_lp.execution.machine import memory_limit
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.results import Ending
from dist_lp.solvers import chebyshev
from dist_lp.solvers.chebyshev import Goal, Residual, Step
from dist_lp.solvers.linear import or_one

_TILE_CELLS = 2**16  # stay in the cache through several passes
_BATCH_CELLS = 2**23


class Spread(NamedTuple):
    distributions: Array  # a row sums to 1, or to 0 if no path leads to a label
    sweeps: int
    converged: bool


def spread(settings: Settings, rows: Matrix, codes: Array) -> Spread:
    """Solve F = α S F + (1 - α) Y. `codes` has each row's column of Y, or -1."""
    weights, classes = weights_of(settings, rows), codes.max() + 1
    system = _System(weights, np.arange(classes)[:, None] == codes, settings)
    goal = Goal.relative(settings.alpha, settings.relative_tol(codes), classes)
    outcome = chebyshev.solve(
        system.sweeps, goal, limit=settings.max_iter, batch=1, roundoff=2**-53
    )
    distributions = as_shares(system.solution.T)
    _fill_far_rows(weights, distributions)
    return Spread(distributions, len(outcome.errors), outcome.ending != Ending.SWEEP_LIMIT)


def as_shares(scores: Array) -> Array:
    scores = np.maximum(scores, 0, order="C", dtype=float)
    return np.asarray(scores / or_one(scores.sum(axis=1, keepdims=True)))


class _System:
    """Scores are held as classes by rows, the quicker way round for a dense product."""

    def __init__(self, weights: Any, labels: Array, settings: Settings) -> None:
        degree = weights @ np.ones(weights.shape[0])
        self.weights = weights
        self.scale = 1 / np.sqrt(or_one(degree))
        self.gain, self.seeds = settings.alpha * self.scale, (1 - settings.alpha) * labels
        if settings.clamped:
            self.gain, self.seeds = self.gain * ~labels.any(axis=0), labels / self.scale
        self.solution, self.following = np.zeros(labels.shape), self.seeds

    def sweeps(self, steps: Sequence[Step]) -> list[Residual]:
        return [self._sweep(step) for step in steps]

    def _sweep(self, step: Step) -> Residual:
        before, now = self.solution, self.following
        residual = (now * self.scale) @ self.weights * self.gain + self.seeds - now
        self.solution = now
        self.following = step.keep * before + step.move * now + step.step * residual
        norm, size = (np.sqrt(np.einsum("ij,ij->i", rows, rows)) for rows in (residual, now))
        return Residual(norm, size, np.zeros(len(now)))


def _fill_far_rows(weights: Any, distributions: Array) -> None:
    """A sweep carries scores one hop. Rows beyond the last take their neighbours' mean, in turn."""
    empty = np.flatnonzero(~distributions.any(axis=1))
    while len(empty):
        distributions[empty] = as_shares(weights[empty] @ distributions)
        filled = distributions[empty].any(axis=1)
        if not filled.any():
            return
        empty = empty[~filled]


def weights_of(settings: Settings, rows: Matrix) -> Any:
    """Return W, dense or sparse: symmetric, and zero on the diagonal."""
    if settings.kernel == "precomputed":
        return _checked(rows, rows.shape[0])
    if settings.kernel == "rbf":
        return _rbf(rows, settings.gamma)
    return _checked(settings.kernel(rows, rows), rows.shape[0])


def weighted_sums(settings: Settings, train: Matrix, values: Array, rows: Matrix) -> Array:
    """For each new row, sum the training rows' `values` by their weights, up to a factor."""
    if settings.kernel == "precomputed":
        return np.asarray(rows @ values)
    if settings.kernel != "rbf":
        return np.asarray(settings.kernel(train, rows).T @ values)
    sums = np.empty((rows.shape[0], values.shape[1]))
    for batch in gen_batches(rows.shape[0], max(1, _BATCH_CELLS // train.shape[0])):
        squares = euclidean_distances(rows[batch], train, squared=True).astype(float, copy=False)
        squares -= squares.min(axis=1, keepdims=True)  # or a far row's weights would all be 0
        sums[batch] = np.exp(-settings.gamma * squares) @ values
    return sums


def _rbf(rows: Matrix, gamma: float) -> Array:
    count = rows.shape[0]
    if 8 * count**2 > memory_limit():
        raise MemoryBudgetError(
            f"kernel='rbf' links every pair of {count:,} rows, which takes "
            f"{8 * count**2 / 1e9:,.1f} GB. Use kernel='knn'."
        )
    points = rows.astype(float)
    if isinstance(points, np.ndarray):
        points -= points.mean(axis=0)  # or a large offset would swamp the distances
    halves, step = row_norms(points, squared=True) / 2, max(1, _TILE_CELLS // count)
    weights: Array = safe_sparse_dot(points, points.T.copy(), dense_output=True)
    for start in range(0, count, step):
        tile = weights[start : start + step]
        tile -= halves
        tile -= halves[start : start + step, None]
        tile *= 2 * gamma
        np.exp(np.minimum(tile, 0, out=tile), out=tile)
    np.fill_diagonal(weights, 0)
    return weights


def _checked(given: Any, count: int) -> Any:
    is_sparse = sparse.issparse(given)
    weights = sparse.csr_array(given, dtype=float) if is_sparse else np.asarray(given, float)
    if weights.shape != (count, count):
        raise InputError(
            f"The kernel's weights have the shape {weights.shape} for {count:,} rows. There must "
            "be one for each pair of rows."
        )
    least, most = weights.min(), weights.max()
    if not 0 <= least <= most < np.inf:
        raise InputError(
            f"The kernel has weights from {least:g} to {most:g}. They must be finite and "
            "not negative."
        )
    if is_sparse:
        both = sparse.csr_array(weights).maximum(weights.T)
        return both - sparse.diags_array(both.diagonal())
    both = np.maximum(weights, weights.T)
    np.fill_diagonal(both, 0)
    return both
