"""The one form in which a fitted scaling or projection of features is applied and stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.kernels.matrices import column_places, in_form, is_dense, narrowed, stack
from dist_lp.kernels.ranks import RankTable
from dist_lp.model.version import Scaling, Version
from dist_lp.solvers.linear import or_one
from dist_lp.storage.draft import Draft

SLICE_VALUES = 2**18  # rows are widened to float64 only this many values at a time
_STEPS = ("kept", "used", "shift", "factor", *RankTable._fields, "limit", "mean", "components")
_OF_POINTS = "transform_"


@dataclass(frozen=True, eq=False)
class Transform:
    """Steps that are computed in float64, and returned as `dtype`. Absent arrays are skipped.

    1. Take the columns `kept`.
    2. Scale: to each column's rank, or to (x - shift) · factor within ± limit.
    3. For tfidf, give each row length 1.
    4. Project: (x - mean) · components.

    Sparse rows are never shifted, so zeros stay zeros. If they are very wide, the arrays have an
    entry for each column in `used`, and a last one for all other columns.
    """

    scale: str = "none"
    sparse: bool = False  # the form in which rows are scaled, whatever form they come in
    dtype: str = "float64"
    arrays: Mapping[str, Array] = field(default_factory=dict)

    @property
    def is_identity(self) -> bool:
        return not self.arrays

    def with_arrays(self, **arrays: Array) -> "Transform":
        return replace(self, arrays={**self.arrays, **arrays})

    def apply(self, matrix: Matrix) -> Matrix:
        """Return the transformed rows: sparse if they are scaled so, and not projected."""
        if self.is_identity:
            return matrix
        components = self.arrays.get("components")
        if components is not None:
            width = components.shape[1]
        elif self.sparse:
            return stack([part.astype(self.dtype) for part in self.scaled(matrix)])
        else:
            width = len(self.arrays["kept"]) if "kept" in self.arrays else matrix.shape[1]
        result, start = np.empty((matrix.shape[0], width), self.dtype), 0
        for part in self.scaled(matrix, width):
            if components is not None:
                part = narrowed(part, self.arrays["used"]) if "used" in self.arrays else part
                part = project(part, self.arrays.get("mean"), components)
            result[start : start + len(part)] = part
            start += len(part)
        return result

    def scaled(self, matrix: Matrix, width: int = 1) -> Iterator[Matrix]:
        """Yield fresh float64 slices of the scaled rows, short enough to grow `width` wide."""
        if "kept" in self.arrays:
            matrix = take_columns(matrix, self.arrays["kept"])
        rows = matrix.shape[0]
        stays_sparse = self.sparse and not is_dense(matrix)
        per_row = matrix.nnz // max(rows, 1) if stays_sparse else matrix.shape[1]
        step = max(SLICE_VALUES // max(per_row, width, 1), min(width, 256))
        for start in range(0, max(rows, 1), step):
            part = in_form(matrix[start : start + step].astype(np.float64), self.sparse)
            yield self._scale_sparse(part) if self.sparse else self._scale_dense(part)

    def _scale_dense(self, part: Array) -> Array:
        if self.scale == "rank":
            return self._rank_table().of_dense(part)
        if "shift" in self.arrays:
            part -= self.arrays["shift"]
        if "factor" in self.arrays:
            part *= self.arrays["factor"]
        if "limit" in self.arrays:
            part.clip(-self.arrays["limit"], self.arrays["limit"], out=part)
        if self.scale == "tfidf":
            part /= or_one(row_lengths(part))[:, None]
        return part

    def _scale_sparse(self, part: Sparse) -> Sparse:
        """The result stores no zero, and no entry twice."""
        part.sum_duplicates()
        columns = part.indices
        if "used" in self.arrays:
            columns = column_places(columns, self.arrays["used"])
        if self.scale == "rank":
            part.data = self._rank_table().of_entries(columns, part.data)
        elif "factor" in self.arrays:
            part.data *= self.arrays["factor"][columns]
        part.eliminate_zeros()
        if self.scale == "tfidf":
            part.data /= np.repeat(or_one(row_lengths(part)), np.diff(part.indptr))
        return part

    def _rank_table(self) -> RankTable:
        return RankTable(*(self.arrays[name] for name in RankTable._fields))

    def save_steps(self, draft: Draft, version: Version, prefix: str) -> Version:
        """Store the arrays under names that start with `prefix`, in the place of any others."""
        steps = {prefix + name: self.arrays.get(name) for name in _STEPS}
        return version.with_arrays(draft, **steps)

    def load_steps(self, version: Version, prefix: str) -> "Transform":
        """Add the arrays that `save_steps` stored."""
        stored = {name: version.array(prefix + name) for name in _STEPS}
        return self.with_arrays(**{name: a for name, a in stored.items() if a is not None})

    def save(self, draft: Draft, version: Version) -> Version:
        """Store this as the transform that makes a version's points of its features."""
        scaling = Scaling(self.scale, self.sparse, self.dtype)
        return replace(self.save_steps(draft, version, _OF_POINTS), scaling=scaling)

    @classmethod
    def load(cls, version: Version) -> "Transform":
        """Return the transform that makes a version's points of its features."""
        scaling = version.scaling
        return cls(scaling.scale, scaling.sparse, scaling.dtype).load_steps(version, _OF_POINTS)


def project(part: Matrix, mean: Array | None, basis: Array) -> Array:
    """Return (part - mean) · basis in the precision of the basis. A sparse part stays sparse."""
    part = part.astype(basis.dtype, copy=False)
    if mean is None:
        return np.asarray(part @ basis)
    return np.asarray((part - mean) @ basis if is_dense(part) else part @ basis - mean @ basis)


def row_lengths(part: Matrix) -> Array:
    lengths: Array = np.sqrt((part * part).sum(axis=1))
    return lengths


def extremes(rows: Matrix) -> list[Array]:
    """Return each column's least value, and its largest."""
    return [in_form(own, False).ravel() for own in (rows.min(axis=0), rows.max(axis=0))]


def commonest_columns(rows: Sparse, most: int) -> tuple[Array, Array]:
    """Return up to `most` columns that are most often filled, rising, and how often each is."""
    columns, counts = np.unique(rows.indices, return_counts=True)
    if not len(columns):
        return np.zeros(1, np.int64), np.zeros(1, np.int64)
    chosen = np.sort(np.argsort(-counts, kind="stable")[:most])
    return columns[chosen].astype(np.int64), counts[chosen]


def take_columns(rows: Matrix, columns: Array) -> Matrix:
    """Return some rising columns. SciPy's indexing would make an array as wide as the rows."""
    if len(columns) == rows.shape[1]:
        return rows
    if is_dense(rows) or rows.shape[1] <= max(SLICE_VALUES, rows.nnz):
        return rows[:, columns]
    return narrowed(rows, columns)[:, : len(columns)]
