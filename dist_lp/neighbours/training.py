"""Fitting and ordering the cells, by Lloyd's iteration on a sample that need not fit in memory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.features.source import Chunk
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, Matrix, equal_runs
from dist_lp.kernels.matrices import is_dense, take
from dist_lp.neighbours.cells import (
    SKETCH_COLUMNS,
    Centroids,
    add_rows,
    means,
    nearest_of,
    new_centres,
    sketch_of,
)
from dist_lp.neighbours.points import Space
from dist_lp.solvers.linear import unit_rows

_SAMPLE_ROWS = 48  # for each cell
_ROUNDS = 5
_AXES = 128  # on which dense rows of over twice as many columns are projected, if they keep
_KEPT_SHARE = 0.7  # of the variance
_TIGHT_SHARE = 0.5  # of the rows' variance, that tight cells explain
_JOINED_SHARE = 0.3  # of the clusters, in one round: all at once would join ill-matched ones


@contextmanager
def fitted_cells(
    work: Work, space: Space, transform: Transform, chunks: list[Chunk], seeds: Callable[[], Matrix]
) -> Iterator[tuple[Callable[[], Centroids], int]]:
    """Grow a cell from each of some transformed rows, near cells next to each other.

    Yield how a task reads the cells, and their number.
    """
    scratch = work.scratch()
    cells, width, count = work.runtime.call(_first_cells, scratch, space, seeds)
    share = min(1, _SAMPLE_ROWS * count / chunks[-1].span.stop)
    sample = partial(_sketch_sample, scratch, space, transform, cells, share)
    held = work.map("cells", sample, chunks)
    tasks = max(1, min(work.runtime.slots, work.plan.room // 8 // (4 * count * width)))
    shares = [held[run.start : run.stop] for run in equal_runs(len(held), tasks)]
    with work.phase("cells", _ROUNDS) as advance:
        for number in range(1, _ROUNDS + 1):
            sums = work.runtime.map(partial(_sum_by_cell, scratch, cells), shares)
            used = [cells, *sums]
            cells = work.runtime.call(_moved_cells, scratch, cells, sums, number == _ROUNDS)
            scratch.clear(used)
            advance()
        scratch.clear(held)
    yield partial(Centroids.get, scratch, cells), count
    scratch.clear([cells])


def _first_cells(
    scratch: Scratch, space: Space, random_rows: Callable[[], Matrix]
) -> tuple[Handle, int, int]:
    """Return cells around some rows, the columns of a sketch, and the number of cells."""
    seeds = space.points(random_rows())
    origin, axes = np.zeros(SKETCH_COLUMNS), None
    if is_dense(seeds.matrix):
        few = seeds.take(np.arange(0, len(seeds.tags), len(seeds.tags) // 64 + 1))
        origin = np.median(few.matrix * space.scales(few)[:, None], axis=0)
        if min(len(origin), len(seeds.tags)) > 2 * _AXES:
            axes = _principal_axes(sketch_of(space, seeds, origin, None))
    centres = sketch_of(space, seeds, origin, axes)
    cells = Centroids(origin, centres, _group_centres(centres), axes)
    return cells.put(scratch), centres.shape[1], len(centres)


def _principal_axes(rows: Array) -> Array | None:
    """Return orthonormal columns along which the rows vary most, if those leave out little.

    They are found by subspace iteration, and judged on rows that had no part in it.
    """
    rows = unit_rows(rows)  # so that an outlier counts as one row
    judged, rows = rows[::8], np.delete(rows, np.s_[::8], axis=0)
    axes: Array = np.random.default_rng(0).standard_normal((rows.shape[1], _AXES), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    keeps_enough = np.sum((judged @ axes) ** 2) >= _KEPT_SHARE * np.sum(judged**2)
    return np.ascontiguousarray(axes) if keeps_enough else None


def _moved_cells(scratch: Scratch, held: Handle, totals: list[Handle], is_last: bool) -> Handle:
    cells = Centroids.get(scratch, held)
    sums, squares, found = zip(*map(scratch.get, totals), strict=True)
    nearest = np.concatenate(found)
    counts = np.bincount(nearest[:, 0], minlength=len(cells))
    centres = new_centres(cells.centres, reduce(np.add, sums), counts)
    centres = _among_their_rows(centres, reduce(np.add, squares), counts)
    if is_last:
        centres = centres[_order_cells(nearest, len(centres))]
    return replace(cells, centres=centres, groups=_group_centres(centres)).put(scratch)


def _sketch_sample(
    scratch: Scratch,
    space: Space,
    transform: Transform,
    cells: Handle,
    share: float,
    chunk: Chunk,
) -> Handle:
    """Put the sketches of a random share of a chunk's rows in scratch space."""
    matrix, rng = chunk(), np.random.default_rng(chunk.span.start)
    rows = rng.choice(matrix.shape[0], math.ceil(share * matrix.shape[0]), replace=False)
    points = space.points(transform.apply(take(matrix, np.sort(rows))))
    return scratch.put(Centroids.get(scratch, cells).sketch(space, points))


def _sum_by_cell(scratch: Scratch, held: Handle, share: list[Handle]) -> Handle:
    """Put the sums of each cell's rows and their squares, and each row's two nearest cells."""
    cells = Centroids.get(scratch, held)
    sums, squares, found = np.zeros(cells.centres.shape), np.zeros(len(cells)), []
    for handle in share:
        (sketch,) = scratch.get(handle)
        found.append(cells.nearest(sketch, 2))
        add_rows(sums, sketch, found[-1][:, 0])
        squares += np.bincount(found[-1][:, 0], np.vecdot(sketch, sketch), len(cells))
    return scratch.put(sums, squares, np.concatenate(found))


def _among_their_rows(means: Array, squares: Array, counts: Array) -> Array:
    """Where cells are loose, move each mean as far from the origin as its rows are.

    That is so in many dimensions. The mean of a loose cell lies near the origin, so it would be
    the nearest centre to most rows, and their cell would be crowded. Spherical k-means does this.
    """
    own = np.vecdot(means, means) * counts
    if own.sum() > _TIGHT_SHARE * squares.sum():
        return means
    gains = np.sqrt(np.divide(squares, own, out=np.ones(len(own)), where=own > 0))
    return np.asarray(means * gains[:, None], np.float32)


def _group_centres(centres: Array) -> Array:
    """Cluster n centres into at most √n groups, numbered without gaps."""
    group_centres = centres[:: math.isqrt(len(centres))]
    for _ in range(6):
        labels = nearest_of(group_centres, centres, 1).ravel()
        group_centres = means(centres, labels, group_centres)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def _order_cells(nearest: Array, count: int) -> Array:
    """Put cells that share a border near each other, given each sampled row's two nearest.

    A row links its two cells. Round by round, the clusters with the most links for their sizes
    are joined (average linkage), so that each cluster ends up in one stretch.
    """
    sizes: Array = np.bincount(nearest[:, 0], minlength=count) + 1.0
    a, b = nearest[nearest[:, 1] >= 0].astype(np.int64).T
    weights: Array = np.ones(len(a))
    cluster, order = np.arange(count), np.arange(count)
    while (between := a != b).any():
        keys = (np.minimum(a, b) * count + np.maximum(a, b))[between]
        keys, links = np.unique(keys, return_inverse=True)
        (a, b), weights = np.divmod(keys, count), np.bincount(links, weights[between])
        joined = _join(a, b, weights / (sizes[a] * sizes[b]), count)
        a, b, cluster = joined[a], joined[b], joined[cluster]
        sizes = np.bincount(joined, sizes, count)
        order = order[np.argsort(cluster[order], kind="stable")]
    return order


def _join(a: Array, b: Array, strengths: Array, count: int) -> Array:
    """Return the cluster that each one joins, over those of its strongest links that rank best."""
    ranked = np.argsort(-strengths, kind="stable")
    ends = np.column_stack([a[ranked], b[ranked]]).ravel()
    firsts = np.sort(np.unique(ends, return_index=True)[1])
    firsts = firsts[: max(2, int(_JOINED_SHARE * len(firsts)))]
    joined = np.arange(count)
    joined[ends[firsts]] = ends[firsts ^ 1]
    # Two clusters that chose each other are the root of a tree of choices.
    own = np.arange(count)
    joined = np.where(joined[joined] == own, np.minimum(own, joined), joined)
    while (joined[joined] != joined).any():
        joined = joined[joined]
    return joined
