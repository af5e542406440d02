"""Rank scaling: a value becomes the share of its column below it, plus half the share equal to it.

NumPy orders complex numbers by real part, then imaginary. So the key column + i · value lets one
sort serve all columns, of which sparse features can have millions.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array, Sparse

_LEVELS = 512  # ranks are right to 1 / this, among the sample
_GROUP_VALUES = 100_000


class RankTable(NamedTuple):
    """Column c maps `knots` to `ranks`, from `offsets[c]` to `offsets[c + 1]`, and interpolates."""

    offsets: Array
    knots: Array
    ranks: Array

    def of_dense(self, rows: Array) -> Array:
        """Rank float64 rows, in place if they are contiguous."""
        from dist_lp.kernels.tables import interpolate

        rows = np.ascontiguousarray(rows)
        interpolate(rows, *self)
        return rows

    def of_entries(self, columns: Array, values: Array) -> Array:
        """Rank the stored values of sparse rows. The table must map zero to zero."""
        low, high = self.offsets[columns], self.offsets[columns + 1] - 1
        values = np.clip(values, self.knots[low], self.knots[high])
        while (high - low > 1).any():
            middle = (low + high) // 2
            above = values >= self.knots[middle]
            low, high = np.where(above, middle, low), np.where(above, high, middle)
        gap = np.where(high > low, self.knots[high] - self.knots[low], 1)
        share = (values - self.knots[low]) / gap
        return np.asarray((1 - share) * self.ranks[low] + share * self.ranks[high])


def rank_table(sample: Sparse, low: Array, high: Array, *, keep_zeros: bool) -> RankTable:
    """Tabulate a sample, in CSC form, of columns that run from `low` to `high`.

    With `keep_zeros`, each column's ranks are shifted so that zero maps to zero.
    """
    load = sample.indptr[:-1] + 3 * np.arange(sample.shape[1])
    starts = np.unique(load // _GROUP_VALUES, return_index=True)[1]
    groups = map(slice, starts, [*starts[1:], None])
    tables = [_tabulate(sample[:, group], low[group], high[group], keep_zeros) for group in groups]
    sizes, knots, ranks = map(np.concatenate, zip(*tables, strict=True))
    return RankTable(np.concatenate([[0], np.cumsum(sizes)]), knots, ranks)


def _tabulate(sample: Sparse, low: Array, high: Array, keep_zeros: bool) -> tuple[Array, ...]:
    """Return each column's number of knots, the knots, and their ranks."""
    rows, width = sample.shape
    stored, columns = np.diff(sample.indptr), np.arange(width)
    # The extremes are knots of no weight, which keep values that the sample missed apart.
    keys = [np.repeat(columns, stored) + 1j * sample.data, columns, columns + 1j * low]
    distinct, inverse = np.unique(np.concatenate([*keys, columns + 1j * high]), return_inverse=True)
    weights = np.concatenate([np.ones(sample.nnz), rows - stored, np.zeros(2 * width)])
    counts = np.bincount(inverse, weights)
    column, knots = distinct.real.astype(np.int64), distinct.imag
    ranks = (np.cumsum(counts) - counts / 2 - column * rows) / rows
    # Keeping the first and last knot of each level keeps both sides of a large tie.
    changes = np.diff(column * (_LEVELS + 1) + (ranks * _LEVELS).astype(np.int64)) != 0
    kept = np.append(changes, True) | np.append(True, changes) | (knots == 0)
    if keep_zeros:
        ranks -= ranks[knots == 0][column]
    return np.bincount(column[kept], minlength=width), knots[kept], ranks[kept]
