"""Passes over features that are read a chunk at a time, for fitting a transform."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.transform import SLICE_VALUES, Transform
from dist_lp.kernels.arrays import Array, Matrix

ReadChunk = Callable[[], Matrix]


class Columns(NamedTuple):
    """What each column holds."""

    low: Array
    high: Array
    total: Array
    nonzero: Array

    def merged(self, other: "Columns") -> "Columns":
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Columns(low, high, self.total + other.total, self.nonzero + other.nonzero)


@dataclass(frozen=True)
class Survey:
    """The chunks that are not empty, and what a first pass found in them."""

    work: Work
    chunks: list[ReadChunk]
    sizes: list[int]
    columns: Columns
    sparse: bool

    @property
    def rows(self) -> int:
        return sum(self.sizes)

    @property
    def width(self) -> int:
        return len(self.columns.low)

    def total(
        self, phase: str, term: Callable[[Matrix], Array], transform: Transform, width: int = 1
    ) -> Array:
        """Sum `term`, of up to `width` numbers a column, over slices of the scaled rows."""
        held = self.work.plan.room // (16 * self.width * width)  # sums that the client can hold
        tasks = max(1, min(self.work.runtime.slots, len(self.chunks), held))
        groups = [self.chunks[task::tasks] for task in range(tasks)]
        return reduce(np.add, self.work.map(phase, partial(_total, term, transform, width), groups))

    def sample(self, count: int, seed: int) -> Matrix:
        """Return up to `count` random rows as float64: the same, however the rows are chunked."""
        from scipy.sparse import vstack

        chosen = np.random.default_rng(seed).choice(self.rows, min(count, self.rows), replace=False)
        chosen.sort()
        starts = np.cumsum([0, *self.sizes[:-1]])
        shares = np.split(chosen, np.searchsorted(chosen, starts[1:]))
        picks = zip(self.chunks, shares, starts, strict=True)
        wanted = [(chunk, rows - start) for chunk, rows, start in picks if len(rows)]
        parts = self.work.map("scale", partial(_take, Transform(sparse=self.sparse)), wanted)
        slices = [piece for part in parts for piece in part]
        return vstack(slices, format="csr") if self.sparse else np.concatenate(slices)

    @contextmanager
    def as_dask(self, phase: str, transform: Transform) -> Iterator[Any]:
        """Yield dense transformed rows as a Dask array, which computes on the work's runtime."""
        import dask
        import dask.array as da
        from dask.delayed import delayed

        step, parts = max(1, SLICE_VALUES // self.width), []
        for chunk, size in zip(self.chunks, self.sizes, strict=True):
            matrix = delayed(_read)(partial(chunk))
            for start in range(0, size, step):
                part = delayed(partial(_slice, transform, slice(start, start + step)))(matrix)
                parts.append(da.from_delayed(part, (min(step, size - start), self.width), float))
        runtime: Any = self.work.runtime
        scheduler = "threads" if runtime.is_local else runtime.client
        with (
            self.work.phase(phase),
            dask.config.set(scheduler=scheduler, num_workers=runtime.threads),
        ):
            yield da.concatenate(parts)


def survey(work: Work, chunks: Sequence[ReadChunk], width: int, sparse: bool) -> Survey:
    work.plan.require(128 * width, f"Scaling {width:,} columns")
    columns, filled, sizes = _no_rows(width), [], []
    with work.phase("scale", len(chunks)) as advance:
        described = work.runtime.stream(partial(_describe, sparse), chunks, advance)
        for chunk, (size, found) in zip(chunks, described, strict=True):
            if size:
                columns = columns.merged(found)
                filled.append(chunk)
                sizes.append(size)
    return Survey(work, filled, sizes, columns, sparse)


def _no_rows(width: int) -> Columns:
    return Columns(np.full(width, np.inf), np.full(width, -np.inf), *np.zeros((2, width)))


def _describe(sparse: bool, chunk: ReadChunk) -> tuple[int, Columns]:
    matrix = chunk()
    rows, width = matrix.shape
    columns = _no_rows(width)
    for part in Transform(sparse=sparse).scaled(matrix) if rows else ():
        low, high = part.min(axis=0), part.max(axis=0)
        if sparse:
            low, high = low.toarray().ravel(), high.toarray().ravel()
        columns = columns.merged(Columns(low, high, part.sum(axis=0), (part != 0).sum(axis=0)))
    return rows, columns


def _total(
    term: Callable[[Matrix], Array], transform: Transform, width: int, chunks: list[ReadChunk]
) -> Array:
    parts = (part for chunk in chunks for part in transform.scaled(chunk(), width))
    return reduce(np.add, map(term, parts))


def _take(transform: Transform, pick: tuple[ReadChunk, Array]) -> list[Matrix]:
    return list(transform.scaled(pick[0]()[pick[1]]))


def _read(chunk: ReadChunk) -> Matrix:
    return chunk()


def _slice(transform: Transform, rows: slice, matrix: Matrix) -> Array:
    return np.concatenate(list(transform.scaled(matrix[rows])))
