"""The kernels that weigh every pair of rows: W, and the weighted sums for new rows."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms, safe_sparse_dot

from dist_lp.errors import InputError, MemoryBudgetError
from dist_lp.estimators.settings import Settings
from dist_lp.execution.machine import memory_limit
from dist_lp.kernels.arrays import Array, Matrix

_TILE_CELLS = 2**16  # stay in the cache through several passes
_BATCH_CELLS = 2**23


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
