"""Fitting the scaling of features, and then their PCA, a chunk at a time."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import note
from dist_lp.execution.shuffle import Message
from dist_lp.execution.work import Work
from dist_lp.features.survey import ReadChunk, Survey, survey
from dist_lp.features.transform import SLICE_VALUES, Transform, project, row_lengths
from dist_lp.kernels.arrays import Array, Matrix, equal_runs
from dist_lp.kernels.matrices import distinct, from_arrays, narrowed, stack, to_arrays
from dist_lp.kernels.ranks import RankTable, rank_table
from dist_lp.solvers.linear import or_one

_RANK_VALUES = 2_000_000
_RANK_TASK_VALUES = 100_000
_RANK_ROWS = (500, 20_000)
_WIDE = 2**16  # sparse columns, beyond which only those that hold a value are described
_SVD_WORK = 2**32  # rows · columns², above which summing C is much the faster
_SVD_COPIES = 8
_WHOLE_SCATTER = 2048  # columns
_SCATTER_COPIES = 5
_PASSES = 8


def fit_transform(
    work: Work,
    chunks: Sequence[ReadChunk],
    columns: int,
    sparse: bool,
    scale: str,
    pca: int | None,
    seed: int,
    schema: FeatureSchema | None = None,
) -> Transform:
    """Fit `scale` and then `pca` to the rows that the chunks return, which must be finite.

    `auto` scales a table as its `schema` says, and leaves anything else as it is.
    """
    known = scaling_by_type(schema) if scale == "auto" and schema else Transform()
    scale = known.scale if scale == "auto" else scale
    if scale == known.scale and pca is None:
        return known
    used = None
    if sparse and columns > _WIDE:
        used = _used_columns(work, chunks)
        chunks, columns = [partial(_narrow, used, chunk) for chunk in chunks], len(used) + 1
    data = survey(work, chunks, columns, sparse)
    transform = Transform(scale, sparse, arrays=known.arrays or _fit_scale(data, scale, seed))
    if pca is not None:
        transform = _with_pca(data, transform, pca, seed)
    probe = data.sample(int(np.clip(SLICE_VALUES // _values_per_row(data), 8, 64)), seed)
    probed = transform.apply(stack(work.map("scale", operator.call, probe)))
    transform = replace(transform, dtype=_narrowest(probed))
    return transform if used is None else transform.with_arrays(used=used)


def scaling_by_type(schema: FeatureSchema) -> Transform:
    """Give a table's numbers a spread of about 1. Categories, words and flags stay as they are."""
    scales = np.array(list(schema.scaling())).reshape(-1, 2)
    if not schema.is_table or len(scales) != schema.numbers:  # as before format 3
        return Transform()
    shift, spread = np.zeros(schema.columns), np.ones(schema.columns)
    shift[: len(scales)], spread[: len(scales)] = scales.T
    steps = {"shift": shift, "factor": 1 / or_one(spread)}
    return Transform("standard", dtype="float32", arrays=steps)


def _used_columns(work: Work, chunks: Sequence[ReadChunk]) -> Array:
    used = np.zeros(1, np.int64)  # so that there is one even if all rows are empty
    for found in work.runtime.stream(_columns_of, chunks):
        used = distinct(np.concatenate([used, found]))
    return used


def _columns_of(chunk: ReadChunk) -> Array:
    return distinct(chunk().indices)


def _narrow(used: Array, chunk: ReadChunk) -> Matrix:
    return narrowed(chunk(), used)


def _fit_scale(data: Survey, scale: str, seed: int) -> dict[str, Array]:
    moments = data.moments
    if scale == "none":
        return {}
    if scale == "tfidf":
        return {"factor": np.log((1 + data.rows) / (1 + moments.nonzero)) + 1}
    if scale == "rank":
        return _fit_ranks(data, seed)
    if scale == "standard":
        shift, spread = moments.mean, np.sqrt(moments.variance)
    else:
        shift, spread = moments.low, moments.high - moments.low
    factor = 1 / or_one(spread)
    if not data.sparse:
        return {"shift": shift, "factor": factor}
    factor[(spread == 0) & (shift != 0)] = 0  # a constant column becomes zero, as by a shift
    return {"factor": factor}


def _fit_ranks(data: Survey, seed: int) -> dict[str, Array]:
    """A shuffle brings each task some columns of a sample."""
    work, per_row = data.work, _values_per_row(data)
    count = min(data.rows, int(np.clip(_RANK_VALUES // per_row, *_RANK_ROWS)))
    work.plan.require(40 * count * per_row / work.plan.threads, "--scale rank")
    tasks = min(work.runtime.slots, data.width, 1 + count * per_row // _RANK_TASK_VALUES)
    spans = [slice(run.start, run.stop) for run in equal_runs(data.width, tasks)]
    tabulate = partial(_tabulate, spans, data.moments.low, data.moments.high, data.sparse)
    send = partial(_columns_by_span, spans)
    tables = work.exchange("scale", send, data.sample(count, seed), tabulate, tasks)
    sizes, knots, ranks = map(np.concatenate, zip(*tables, strict=True))
    return RankTable(np.append(0, np.cumsum(sizes)), knots, ranks)._asdict()


def _columns_by_span(spans: list[slice], read: ReadChunk) -> Iterator[Message]:
    rows = read()
    return ((number, to_arrays(rows[:, span])) for number, span in enumerate(spans))


def _tabulate(
    spans: list[slice], low: Array, high: Array, sparse: bool, number: int, parts: Iterator[Any]
) -> tuple[Array, Array, Array]:
    from scipy.sparse import csc_array

    sample, span = csc_array(stack(list(map(from_arrays, parts)))), spans[number]
    offsets, knots, ranks = rank_table(sample, low[span], high[span], keep_zeros=sparse)
    return np.diff(offsets), knots, ranks


def _values_per_row(data: Survey) -> int:
    return int(data.moments.nonzero.sum() // data.rows) + 1 if data.sparse else data.width


def _narrowest(rows: Matrix) -> str:
    """Choose float32 if the gaps between these rows, and their squares, survive in it."""
    gaps = row_lengths(rows[1:] - rows[:-1])
    if not gaps.any():
        return "float64" if np.max(row_lengths(rows)) > 1e3 else "float32"
    gap, length = np.median(gaps[gaps > 0]), np.median(row_lengths(rows))
    return "float32" if 1e-12 < gap < 1e12 and length < 1e3 * gap else "float64"


def _with_pca(data: Survey, scaling: Transform, count: int, seed: int) -> Transform:
    """Return `scaling`, followed by the projection on `count` principal components.

    They are the leading eigenvectors of the scatter C = (X - mean)ᵀ (X - mean). dask-ml's SVD holds
    several copies of all the rows, and cannot take sparse ones. Beyond it, C is summed chunk by
    chunk or, if it is too large itself, applied to a few vectors in each pass (subspace iteration:
    Halko, Martinsson and Tropp 2011).
    """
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
