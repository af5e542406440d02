"""Fitting the scaling of features, and then their PCA, a chunk at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.pca import with_pca
from dist_lp.features.survey import ReadChunk, Survey, survey
from dist_lp.features.transform import SLICE_VALUES, Transform, row_lengths
from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.kernels.ranks import rank_table

__all__ = ["Transform", "fit_transform"]

_RANK_VALUES = 2_000_000
_RANK_ROWS = (500, 20_000)


def fit_transform(
    work: Work,
    chunks: Sequence[ReadChunk],
    columns: int,
    sparse: bool,
    scale: str,
    pca: int | None,
    seed: int,
) -> Transform:
    """Fit `scale` and then `pca` to the rows that the chunks return, which must be finite."""
    if scale == "none" and pca is None:
        return Transform()
    data = survey(work, chunks, columns, sparse)
    if not data.rows:
        return Transform()
    transform = Transform(scale, sparse, arrays=_fit_scale(data, scale, seed))
    if pca is not None:
        transform = with_pca(data, transform, pca, seed)
    probe = data.sample(int(np.clip(SLICE_VALUES // _values_per_row(data), 8, 64)), seed)
    return replace(transform, dtype=_narrowest(transform.apply(probe)))


def _fit_scale(data: Survey, scale: str, seed: int) -> dict[str, Array]:
    if scale == "none":
        return {}
    if scale == "tfidf":
        return {"factor": np.log((1 + data.rows) / (1 + data.columns.nonzero)) + 1}
    if scale == "rank":
        return _fit_ranks(data, seed)
    return _fit_sparse(data, scale) if data.sparse else _fit_dense(data, scale)


def _fit_dense(data: Survey, scale: str) -> dict[str, Array]:
    from dask_ml.preprocessing import MinMaxScaler, StandardScaler

    # From its lowest value, a constant column is exactly zero and has exactly no variance.
    low = data.columns.low
    with data.as_dask("scale", Transform(arrays={"shift": low})) as rows:
        if scale == "minmax":
            return {"shift": low, "factor": MinMaxScaler().fit(rows).scale_}
        fitted = StandardScaler().fit(rows)
    return {"shift": low + fitted.mean_, "factor": 1 / fitted.scale_}


def _fit_sparse(data: Survey, scale: str) -> dict[str, Array]:
    """Scale as for dense rows, without the shift. dask-ml's scalers cannot take sparse ones."""
    low, high, total, nonzero = data.columns
    spread = high - low
    if scale == "standard":
        mean = total / data.rows
        stored = data.total("scale", partial(_stored_squares, mean), Transform(sparse=True))
        spread = np.sqrt((stored + (data.rows - nonzero) * mean**2) / data.rows)
    # A constant column becomes zero, as it would by a shift.
    return {"factor": np.divide(1, spread, out=(high == 0).astype(float), where=high > low)}


def _stored_squares(mean: Array, part: Sparse) -> Array:
    return np.bincount(part.indices, (part.data - mean[part.indices]) ** 2, len(mean))


def _fit_ranks(data: Survey, seed: int) -> dict[str, Array]:
    from scipy.sparse import csc_array

    per_row = _values_per_row(data)
    count = min(data.rows, int(np.clip(_RANK_VALUES // per_row, *_RANK_ROWS)))
    plan = data.work.plan
    plan.require(40 * count * per_row / plan.threads, "--scale rank")
    sample = csc_array(data.sample(count, seed))
    return rank_table(sample, data.columns.low, data.columns.high, keep_zeros=data.sparse)._asdict()


def _values_per_row(data: Survey) -> int:
    return int(data.columns.nonzero.sum() // data.rows) + 1 if data.sparse else data.width


def _narrowest(rows: Matrix) -> str:
    """Choose float32 if the gaps between these rows, and their squares, survive in it."""
    gaps = row_lengths(rows[1:] - rows[:-1])
    if not gaps.any():
        return "float64" if np.max(row_lengths(rows)) > 1e3 else "float32"
    gap, length = np.median(gaps[gaps > 0]), np.median(row_lengths(rows))
    return "float32" if 1e-12 < gap < 1e12 and length < 1e3 * gap else "float64"
