"""Rows as the search sees them, and the space in which their distances are measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.kernels.matrices import distinct, frozen, is_dense, stack, take
from dist_lp.kernels.neighbours import dense, sparse
from dist_lp.kernels.neighbours.codes import Tile
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists
from dist_lp.solvers.linear import or_one

SLOT_BITS = 2**32 - 1  # of a tag
_MOST_COLUMNS = 2**18  # of sparse rows that are worth indexing, used or not


class Points(NamedTuple):
    """Rows of floats, each with a tag: its rank in the input · 2³² + its slot.

    A tag of -1 marks a row that is left out, because it is removed or has no direction.
    """

    matrix: Matrix
    tags: Array

    @classmethod
    def join(cls, pieces: Sequence["Points"]) -> "Points":
        return cls(
            stack([piece.matrix for piece in pieces]), stack([piece.tags for piece in pieces])
        )

    def take(self, rows: Array) -> "Points":
        return Points(take(self.matrix, rows), self.tags[rows])

    def one_group(self) -> Groups:
        return Groups.single(np.flatnonzero(self.tags >= 0))

    def by_cell(self, cells: Array, count: int) -> Groups:
        return Groups.by(np.where(self.tags >= 0, cells, -1), count)


class Side(NamedTuple):
    """The candidates or the query rows of a comparison, with their lists, in numbered groups."""

    points: Points
    lists: Lists
    groups: Groups


@dataclass(frozen=True)
class Space:
    """A metric. Kernels order neighbours by keys, which rise with the distance.

    A key is (distance / `unit`)² for the Euclidean metric, and 2 · distance for the cosine.
    """

    cosine: bool
    unit: float = 1.0  # a power of two, so dividing by it is exact

    @classmethod
    def fit(cls, sample: Matrix, metric: str) -> "Space":
        """Choose a unit near the typical spread of the rows, whatever the outliers."""
        if metric == "cosine":
            return cls(cosine=True)
        values = (sample if is_dense(sample) else sample.data).astype(np.float64)
        sizes = np.abs(values).ravel()
        if is_dense(sample):
            gaps = np.abs(values[1:] / 2 - values[:-1] / 2).max(axis=1)
            sizes = gaps if gaps.any() else sizes
        sizes = np.sort(sizes[sizes > 0])
        exponent = math.frexp(sizes[len(sizes) // 2])[1] if len(sizes) else 0
        return cls(False, 2.0 ** min(max(exponent, -1000), 1000))

    def points(self, matrix: Matrix, tags: Array | None = None) -> Points:
        """Return rows as floats. Without `tags`, they are those of no node."""
        tags = np.full(matrix.shape[0], SLOT_BITS) if tags is None else tags
        single = is_dense(matrix) and np.can_cast(matrix.dtype, np.float32)
        if is_dense(matrix):
            matrix = np.ascontiguousarray(matrix, np.float32 if single else np.float64)
        else:
            matrix = matrix.astype(np.float64)
            matrix.sum_duplicates()
        if self.cosine:
            matrix = matrix if single else _near_one(matrix)
            tags = np.where(_squares(matrix) > 0, tags, -1)
        return Points(matrix, tags)

    def distances(self, keys: Array) -> Array:
        """Return distances in the unit."""
        distances: Array = keys / 2 if self.cosine else np.sqrt(keys)
        return distances

    def to_stored(self, keys: Array) -> Array:
        """Return distances as they are stored: in the unit, finite, and float32."""
        stored: Array = np.minimum(self.distances(keys), 3e38).astype(np.float32)
        return stored

    def bounds(self, stored: Array) -> Array:
        """Return keys that are no less than those from which these distances were rounded."""
        above = np.where(stored < 2e38, stored.astype(np.float64) * (1 + 2e-7) + 1e-44, np.inf)
        return above * 2 if self.cosine else above**2

    def scales(self, points: Points) -> Array:
        """Return the factors that put each row where keys are squared Euclidean distances."""
        if not self.cosine:
            return np.full(len(points.tags), 1 / self.unit)
        return np.asarray(1 / np.sqrt(or_one(_squares(points.matrix))))

    def compare(self, candidates: Side, queries: Side | None = None) -> None:
        """Offer the candidates and the query rows of each group to each other's lists.

        Without `queries`, the candidates of each group are compared with each other.
        """
        other = queries or candidates
        left, right, columns = self._operands(candidates.points, other.points)
        sides = (
            left,
            candidates.lists,
            candidates.groups,
            right,
            other.lists,
            other.groups,
            queries is None,
        )
        if is_dense(candidates.points.matrix):
            dense.compare(*sides, Tile.of(columns, int(candidates.groups.sizes.max())))
        else:
            sparse.compare(*sides, columns)

    def pair_keys(self, a: Points, left: Array, b: Points, right: Array) -> Array:
        first, second, _ = self._operands(a, b)
        keys = np.empty(len(left))
        kernel = dense.pair_keys if is_dense(a.matrix) else sparse.pair_keys
        kernel(first, frozen(left, np.int32), second, frozen(right, np.int32), keys)
        return keys

    def _operands(self, a: Points, b: Points) -> tuple[Any, Any, int]:
        """Return both as a kernel takes them, and their number of columns."""
        sides, columns = [a] if a is b else [a, b], a.matrix.shape[1]
        rows: list[Any]
        if is_dense(a.matrix):
            dtype = np.result_type(a.matrix, b.matrix)
            rows = [self._dense_rows(frozen(side.matrix, dtype), side.tags) for side in sides]
            return rows[0], rows[-1], columns
        indices = [side.matrix.indices for side in sides]
        if columns > max(_MOST_COLUMNS, sum(map(len, indices))):
            used = distinct(np.concatenate(indices))
            indices, columns = [np.searchsorted(used, own) for own in indices], len(used)
        rows = list(map(self._sparse_rows, sides, indices))
        return rows[0], rows[-1], columns

    def _dense_rows(self, values: Array, tags: Array) -> dense.DenseRows:
        squares = _squares(values) if self.cosine else np.empty(0)
        return dense.DenseRows(values, squares, frozen(tags, np.int64), 1 / self.unit, self.cosine)

    def _sparse_rows(self, points: Points, indices: Array) -> sparse.SparseRows:
        indptr, data = frozen(points.matrix.indptr, np.int64), points.matrix.data / self.unit
        squares, tags = _sparse_squares(indptr, data), frozen(points.tags, np.int64)
        return sparse.SparseRows(
            indptr, frozen(indices, np.int32), data, squares, tags, self.cosine
        )


def _squares(matrix: Matrix) -> Array:
    if not is_dense(matrix):
        return _sparse_squares(matrix.indptr, matrix.data)
    squares = np.empty(len(matrix))
    dense.row_squares(frozen(matrix, matrix.dtype), squares)
    return squares


def _sparse_squares(indptr: Array, data: Array) -> Array:
    squares = np.empty(len(indptr) - 1)
    sparse.row_squares(frozen(indptr, np.int64), frozen(data, np.float64), squares)
    return squares


def _near_one(matrix: Matrix) -> Matrix:
    """Scale each row by a power of two, so that no square overflows or vanishes."""
    squares = _squares(matrix)
    if np.all((squares > 1e-100) & (squares < 1e100)):
        return matrix
    if is_dense(matrix):
        return np.ldexp(matrix, -np.frexp(np.abs(matrix).max(axis=1))[1][:, None])
    own: Sparse = matrix
    exponents = np.frexp(abs(own).max(axis=1).toarray().ravel())[1]
    own.data = np.ldexp(own.data, -np.repeat(exponents, np.diff(own.indptr)))
    return own
