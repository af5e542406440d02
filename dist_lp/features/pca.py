"""Principal components: the leading eigenvectors of the scatter C = (X - mean)ᵀ (X - mean).

dask-ml's SVD holds several copies of all the rows, and cannot take sparse ones. Beyond it, C is
summed chunk by chunk or, if it is too large itself, applied to a few vectors in each pass
(subspace iteration: Halko, Martinsson and Tropp 2011).
"""

from functools import partial

import numpy as np

from dist_lp.errors import note
from dist_lp.features.survey import ReadChunk, Survey
from dist_lp.features.transform import Transform, project
from dist_lp.kernels.arrays import Array, Matrix

_SVD_WORK = 2**32  # rows · columns², above which summing C is much the faster
_SVD_COPIES = 8
_WHOLE_SCATTER = 2048  # columns
_SCATTER_COPIES = 5
_PASSES = 8


def with_pca(data: Survey, scaling: Transform, count: int, seed: int) -> Transform:
    """Return `scaling`, followed by the projection on `count` principal components."""
    if count > min(data.rows, data.width):
        note(
            f"--pca {count} is more than {data.rows:,} rows of {data.width:,} columns have. "
            f"Using {min(data.rows, data.width)}."
        )
        count = min(data.rows, data.width)
    values = data.rows * data.width
    small = (
        values * data.width <= _SVD_WORK and 8 * _SVD_COPIES * values <= data.work.plan.task_room
    )
    if small and not data.sparse and data.rows > 1:
        mean, components = _by_svd(data, scaling, count)
    else:
        mean = data.total(_column_sums, scaling) / data.rows
        components = _by_scatter(data, scaling, mean, count, seed)
    signs = np.sign(components[np.abs(components).argmax(axis=0), np.arange(count)])
    return scaling.with_arrays(mean=mean, components=np.ascontiguousarray(components * signs))


def _by_svd(data: Survey, scaling: Transform, count: int) -> tuple[Array, Array]:
    import dask
    import dask.array as da
    from dask.delayed import delayed
    from dask_ml.decomposition import PCA

    read = delayed(partial(_all_rows, scaling, data.chunks))
    rows = da.from_delayed(read(), (data.rows, data.width), float)
    scheduler = dask.config.set(scheduler=data.work.runtime.dask_get)
    # Identical rows make the share of variance explained 0 / 0, and it is not used.
    with scheduler, data.work.phase("pca"), np.errstate(invalid="ignore"):
        fitted = PCA(count, svd_solver="full").fit(rows)
        return np.asarray(fitted.mean_), fitted.components_.T


def _all_rows(scaling: Transform, chunks: list[ReadChunk]) -> Array:
    return np.concatenate([part for chunk in chunks for part in scaling.scaled(chunk())])


def _by_scatter(data: Survey, scaling: Transform, mean: Array, count: int, seed: int) -> Array:
    plan, width = data.work.plan, data.width
    vector_bytes = 8 * _SCATTER_COPIES * width
    if width <= _WHOLE_SCATTER and vector_bytes * width <= plan.task_room:
        scatter = data.total(partial(_scatter, mean), scaling, width)
        return _leading(scatter, count)
    vectors = min(width, count + max(10, count // 2))
    plan.require(vector_bytes * vectors, f"--pca {count} of {width:,} columns")
    product = np.random.default_rng(seed).standard_normal((width, vectors))
    for _ in range(_PASSES):
        basis = np.ascontiguousarray(np.linalg.qr(product).Q)
        product = data.total(partial(_scatter_times, mean, basis), scaling, vectors)
    return np.asarray(basis @ _leading(basis.T @ product, count))


def _leading(symmetric: Array, count: int) -> Array:
    return np.linalg.eigh(symmetric).eigenvectors[:, ::-1][:, :count]


def _column_sums(part: Matrix) -> Array:
    return np.asarray(part.sum(axis=0))


def _scatter(mean: Array, part: Matrix) -> Array:
    centred: Array = part - mean
    return centred.T @ centred


def _scatter_times(mean: Array, basis: Array, part: Matrix) -> Array:
    projected = project(part, mean, basis)
    return np.asarray(part.T @ projected - np.outer(mean, projected.sum(axis=0)))
