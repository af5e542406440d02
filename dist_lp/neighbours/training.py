"""Fitting the cells: Lloyd's iteration on a sample that need not fit in memory."""

import math
from functools import partial, reduce

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import is_dense, take
from dist_lp.model.slots import groups
from dist_lp.neighbours.cells import (
    SKETCH_COLUMNS,
    Centroids,
    add_rows,
    means,
    nearest_of,
    new_centres,
    sketch_of,
)
from dist_lp.neighbours.ordering import order_cells
from dist_lp.neighbours.points import Space
from dist_lp.neighbours.source import Chunk

_SAMPLE_ROWS = 48  # for each cell
_ROUNDS = 5
_AXES = 128  # on which dense rows of over twice as many columns are projected


def fit_cells(
    work: Work, space: Space, transform: Transform, chunks: list[Chunk], random_rows: Matrix
) -> Centroids:
    """Return a cell grown from each of some transformed rows, near cells next to each other."""
    seeds = space.points(random_rows)
    origin, axes = np.zeros(SKETCH_COLUMNS), None
    if is_dense(seeds.matrix):
        few = seeds.take(np.arange(0, len(seeds.tags), len(seeds.tags) // 64 + 1))
        origin = np.median(few.matrix * space.scales(few)[:, None], axis=0)
        if min(len(origin), len(seeds.tags)) > 2 * _AXES:
            axes = _principal_axes(sketch_of(space, seeds, origin, None))
    scratch, centres = work.scratch(), sketch_of(space, seeds, origin, axes)
    share = min(1, _SAMPLE_ROWS * len(centres) / chunks[-1].span.stop)
    sample = partial(_sketch_sample, scratch, space, transform, origin, axes, share)
    held = work.map("cells", sample, chunks)
    tasks = max(1, min(work.runtime.slots, work.plan.room // 8 // centres.nbytes))
    shares = [held[run.start : run.stop] for run in groups(len(held), tasks)]
    with work.phase("cells", _ROUNDS) as advance:
        for _ in range(_ROUNDS):
            cells = Centroids(origin, centres, _group_centres(centres))
            sums, found = zip(
                *work.runtime.map(partial(_sum_by_cell, scratch, cells), shares), strict=True
            )
            nearest = np.concatenate(found)
            centres = new_centres(
                centres, reduce(np.add, sums), np.bincount(nearest[:, 0], minlength=len(centres))
            )
            advance()
        centres = centres[order_cells(nearest, len(centres))]
        scratch.clear(held)
        return Centroids(origin, centres, _group_centres(centres), axes)


def _principal_axes(rows: Array) -> Array:
    """Return orthonormal columns along which the rows vary most, by subspace iteration."""
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    rows = rows / np.where(lengths > 0, lengths, 1)  # so that an outlier counts as one row
    axes: Array = np.random.default_rng(0).standard_normal((rows.shape[1], _AXES), np.float32)
    for _ in range(2):
        axes = np.linalg.qr(rows.T @ (rows @ axes))[0]
    return np.ascontiguousarray(axes)


def _sketch_sample(
    scratch: Scratch,
    space: Space,
    transform: Transform,
    origin: Array,
    axes: Array | None,
    share: float,
    chunk: Chunk,
) -> Handle:
    """Put the sketches of a random share of a chunk's rows in scratch space."""
    matrix, rng = chunk(), np.random.default_rng(chunk.span.start)
    rows = rng.choice(matrix.shape[0], math.ceil(share * matrix.shape[0]), replace=False)
    points = space.points(transform.apply(take(matrix, np.sort(rows))))
    return scratch.put(sketch_of(space, points, origin, axes))


def _sum_by_cell(scratch: Scratch, cells: Centroids, share: list[Handle]) -> tuple[Array, Array]:
    """Return the sum of each cell's rows, and each row's two nearest cells."""
    sums, found = np.zeros(cells.centres.shape), []
    for handle in share:
        (sketch,) = scratch.get(handle)
        found.append(cells.nearest(sketch, 2))
        add_rows(sums, sketch, found[-1][:, 0])
    return sums, np.concatenate(found)


def _group_centres(centres: Array) -> Array:
    """Cluster n centres into at most √n groups, numbered without gaps."""
    group_centres = centres[:: math.isqrt(len(centres))]
    for _ in range(6):
        labels = nearest_of(group_centres, centres, 1).ravel()
        group_centres = means(centres, labels, group_centres)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)
