"""Passes over features that are read a chunk at a time. The first finds each column's moments."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform, extremes
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import is_dense, stack

ReadChunk = Callable[[], Matrix]


class Moments(NamedTuple):
    """What each column of some rows holds."""

    rows: int
    low: Array
    high: Array
    nonzero: Array
    mean: Array
    squares: Array  # the sum of the squared gaps from the mean

    @classmethod
    def of(cls, part: Matrix) -> "Moments":
        """Describe float64 rows, of which there is at least one."""
        rows, width = part.shape
        low, high = extremes(part)
        # Clipped, the mean of a constant column is exact, and so it has exactly no variance.
        mean = np.clip(part.sum(axis=0) / rows, low, high)
        if is_dense(part):
            nonzero, gaps = np.count_nonzero(part, axis=0), part - mean
            squares = np.einsum("ij,ij->j", gaps, gaps)
        else:
            nonzero = np.bincount(part.indices, minlength=width)
            gaps = part.data - mean[part.indices]
            squares = np.bincount(part.indices, gaps**2, width) + (rows - nonzero) * mean**2
        return cls(rows, low, high, nonzero, mean, squares)

    @property
    def variance(self) -> Array:
        return self.squares / self.rows

    def merged(self, other: "Moments") -> "Moments":
        """Describe both sets of rows together (Chan, Golub and LeVeque 1979)."""
        rows, gap = self.rows + other.rows, other.mean - self.mean
        return Moments(
            rows,
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            self.nonzero + other.nonzero,
            self.mean + gap * (other.rows / rows),
            self.squares + other.squares + gap**2 * (self.rows * other.rows / rows),
        )


@dataclass(frozen=True)
class Survey:
    """The chunks that are not empty, and what a first pass found in them."""

    work: Work
    chunks: list[ReadChunk]
    sizes: list[int]
    moments: Moments
    sparse: bool

    @property
    def rows(self) -> int:
        return self.moments.rows

    @property
    def width(self) -> int:
        return len(self.moments.low)

    def total(self, term: Callable[[Matrix], Array], transform: Transform, width: int = 1) -> Array:
        """Sum `term`, of up to `width` numbers a column, over slices of the scaled rows."""
        held = self.work.plan.room // (16 * self.width * width)  # sums that the client can hold
        tasks = max(1, min(self.work.runtime.slots, len(self.chunks), held))
        groups = [self.chunks[task::tasks] for task in range(tasks)]
        return reduce(np.add, self.work.map("pca", partial(_total, term, transform, width), groups))

    def sample(self, count: int, seed: int) -> list[ReadChunk]:
        """Return up to `count` random rows as float64: the same, however the rows are chunked."""
        chosen = np.random.default_rng(seed).choice(self.rows, min(count, self.rows), replace=False)
        chosen.sort()
        starts = np.cumsum([0, *self.sizes[:-1]])
        shares = np.split(chosen, np.searchsorted(chosen, starts[1:]))
        picks = zip(self.chunks, shares, starts, strict=True)
        return [partial(_take, self.sparse, own, rows - at) for own, rows, at in picks if len(rows)]


def survey(work: Work, chunks: Sequence[ReadChunk], width: int, sparse: bool) -> Survey:
    """Read all the rows once. There must be at least one."""
    work.plan.require(128 * width, f"Scaling {width:,} columns")
    moments, filled, sizes = None, [], []
    with work.phase("scale", len(chunks)) as advance:
        described = work.runtime.stream(partial(_moments_of, sparse), chunks, advance)
        for chunk, found in zip(chunks, described, strict=True):
            if found is not None:
                moments = found if moments is None else moments.merged(found)
                filled.append(chunk)
                sizes.append(found.rows)
    assert moments is not None
    return Survey(work, filled, sizes, moments, sparse)


def _moments_of(sparse: bool, chunk: ReadChunk) -> Moments | None:
    matrix = chunk()
    if not matrix.shape[0]:
        return None
    return reduce(Moments.merged, map(Moments.of, Transform(sparse=sparse).scaled(matrix)))


def _total(
    term: Callable[[Matrix], Array], transform: Transform, width: int, chunks: list[ReadChunk]
) -> Array:
    parts = (part for chunk in chunks for part in transform.scaled(chunk(), width))
    return reduce(np.add, map(term, parts))


def _take(sparse: bool, chunk: ReadChunk, rows: Array) -> Matrix:
    return stack(list(Transform(sparse=sparse).scaled(chunk()[rows])))
