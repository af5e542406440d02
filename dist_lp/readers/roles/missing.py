"""Missing features: filled in with their column's mean, or refused."""

from typing import Any, Self

import numpy as np

from dist_lp.errors import InputError
from dist_lp.kernels.arrays import Array, Matrix


class ColumnMeans:
    """Means over blocks of rows, without the NaNs. That of a column with no value is 0."""

    def __init__(self) -> None:
        self._sums: Any = 0.0
        self._counts: Any = 0
        self._rows = 0

    def add(self, block: Matrix) -> None:
        self._rows += block.shape[0]
        if isinstance(block, np.ndarray):
            known = np.isfinite(block)
            self._sums += block.sum(axis=0, where=known.all() or known, dtype=np.float64)
            self._counts += known.sum(axis=0)
            return
        known, (rows, columns) = np.isfinite(block.data), block.shape
        self._sums += np.bincount(block.indices[known], block.data[known], columns)
        self._counts += rows - np.bincount(block.indices[~known], minlength=columns)

    def extend(self, other: Self) -> None:
        self._sums += other._sums
        self._counts += other._counts
        self._rows += other._rows

    def missing(self) -> Array:
        """Return each column's share of rows without a value."""
        return np.atleast_1d(1 - self._counts / self._rows)

    def result(self) -> Array:
        return np.atleast_1d(self._sums / np.maximum(self._counts, 1))


def filled(block: Matrix, means: Array) -> Matrix:
    """A single mean stands for all columns."""
    block = block.copy()
    if isinstance(block, np.ndarray):
        np.copyto(block, means, where=np.isnan(block), casting="unsafe")
    else:
        holes = np.isnan(block.data)
        block.data[holes] = means.take(block.indices[holes], mode="clip")
    return block


def refuse_value(where: str, shown: str, value: float) -> InputError:
    if np.isinf(value):
        return InputError(f"{where} holds {shown}, which is infinite. Give it a finite value.")
    return InputError(
        f"{where} has no value: it holds {shown}. "
        "Pass --missing mean to fill such cells with the mean of their column."
    )


def not_finite(batch: Matrix, name: str, first_row: int) -> InputError:
    if isinstance(batch, np.ndarray):
        row, column = divmod(int(np.isfinite(batch).argmin()), batch.shape[1])
    else:
        entry = np.isfinite(batch.data).argmin()
        row, column = int(np.searchsorted(batch.indptr, entry, "right")) - 1, batch.indices[entry]
    value = float(batch[row, column])
    where = f"{name}, row {first_row + row}, column {column} (both counted from 0)"
    return refuse_value(where, "NaN" if np.isnan(value) else str(value), value)
