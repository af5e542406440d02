"""What a table's numbers show: their means, gaps and scales, running numbers, and a common unit."""

import re
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dist_lp.config.schema import NUMERIC, FeatureSchema, Reading
from dist_lp.errors import InputError
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import means_and_spreads

_KEY = re.compile(r"(?i:(.*[\W_])?(id|no|nr|key|code|row|index)\.?)|.*[a-z](Id|ID|No)")
_MEASURE = re.compile(r"rank|year|month|week|day|time|date|^age$|^[txyz]$", re.I)
_LEAST_KEYS = 20
_REPEATS = 10  # so many repeats would be expected, were distinct whole numbers not made so
_VECTOR_COLUMNS = 16  # a vector has at least so many numbers, and counts as so many columns
_ALIKE = {True: 30, False: 4}  # the ratio of spreads, by whether the headers are numbered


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

    def is_one_value(self, column: int) -> bool:
        """Whether a mean would be one row's own value, and so outlive that row's erasure."""
        return bool(self._counts[column] == 1 < self._rows)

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


def measured(
    schema: FeatureSchema,
    widths: list[int],
    means: ColumnMeans,
    missing: str,
    scratch: Scratch,
    samples: list[Handle],
) -> tuple[FeatureSchema, Array]:
    """Complete a schema. Also mark the sample's columns that are features."""
    sample = np.concatenate([scratch.pop(own)[0] for own in samples], dtype=np.float64)
    gaps, shares = np.isnan(sample), means.missing()
    sample = np.where(gaps, means.result(), sample)
    centres, spreads = means_and_spreads(sample)
    kept, flags = np.ones(sample.shape[1], bool), dict[tuple[float, bytes], int]()
    readings, remaining, first = [], iter(widths), 0
    for title, own in schema.titled:
        if own.type in NUMERIC:
            span = slice(first, first + next(remaining))
            values = np.unique(sample[~gaps[:, first], first])
            own = replace(own, width=span.stop - first, missing=float(shares[first]))
            if own.missing == 1 or means.is_one_value(first):
                own = Reading("empty")
            elif own.type == "number" and own.width > 1:
                own = replace(own, type="vector", spread=_pooled(spreads[span]))
            elif own.width == 1 < len(schema.readings) and _is_key(title, values, len(sample)):
                own = Reading("id")
            else:  # two values are as far apart as two categories
                spread = np.ptp(values) / np.sqrt(2) if len(values) == 2 else spreads[first]
                own = replace(own, centre=float(centres[first]), spread=float(spread))
            if own.missing and missing == "fill":  # columns with the same gaps share a flag
                flags.setdefault((own.missing, gaps[:, first].tobytes()), int(kept[:first].sum()))
            kept[span], first = own.type in NUMERIC, span.stop
        readings.append(own)
    schema = replace(
        schema,
        columns=int(kept.sum()) + sum(own.encoded_width for own in readings) + len(flags),
        readings=readings,
        means=means.result()[kept].tolist(),
        flagged=list(flags.values()),
    )
    if not _have_one_unit(schema, sample[:, kept], spreads[kept]):
        return schema, kept
    schema = replace(schema, one_unit=True)
    spread = _pooled(spreads[kept]) if schema.is_table else 0.0
    readings = [replace(own, centre=0.0, spread=spread) if own.width else own for own in readings]
    return replace(schema, readings=readings), kept


def _pooled(spreads: Array) -> float:
    return float(np.hypot.reduce(spreads) / np.sqrt(min(len(spreads), _VECTOR_COLUMNS)))


def _is_key(title: str, values: Array, rows: int) -> bool:
    """Whether whole numbers are distinct by design, as a running number is."""
    if len(values) < max(rows, _LEAST_KEYS) or (values % 1).any():
        return False
    dense = rows**2 / (2 * np.ptp(values)) > _REPEATS
    return bool(_KEY.fullmatch(title) or (dense and not _MEASURE.search(title)))


def _have_one_unit(schema: FeatureSchema, sample: Array, spreads: Array) -> bool:
    """Whether the numbers are one vector, or many columns of like spread, as pixels and counts.

    A column that mostly holds one value, as at an image's border, may spread less than the others.
    """
    titled = [(title, own.type) for title, own in schema.titled if own.width]
    types = [kind for _, kind in titled]
    if set(types) != {"number"} or len(types) < _VECTOR_COLUMNS:
        return types == ["vector"]
    numbered = len({re.sub(r"\d+", "", title) for title, _ in titled}) == 1
    low, high = np.quantile(sample, [0.25, 0.75], axis=0)
    if not (varied := high > low).any():
        return bool(sample.min() == 0)
    is_sparse = varied.mean() < 0.5 and not sample.min(axis=0).any()
    return bool(spreads.max() <= _ALIKE[bool(numbered or is_sparse)] * spreads[varied].min())
