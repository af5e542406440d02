"""The linear system F = α S F + (1 - α) Y.

Solves work on u = D^-1/2 F, for which it reads u = α D^-1 W u + b.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.model.fields import Field
from dist_lp.model.version import Version

_SINGLE_RANGE = (1e-6, 1e9)  # of degrees and label weights: squared residuals then fit float32
_SINGLE_RESIDUAL = 5e-6  # the least tol · (1 - α) that float32 can be relied on to reach
_ROUNDED_RANGE = (1e-20, 1e20)  # of degrees: every step that matters then has an 8-bit exponent
_MOST_ROUNDED_ALPHA = 0.999  # beyond it, a residual is lost in the rounding of the step before
_WORTH_A_TASK = 2**22  # degrees


def _no_slots() -> Array:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class System:
    """Y[slots[e], columns[e]] = values[e] · d^power, where d is 1 for a node without edges."""

    alpha: float
    power: float
    slots: Array = field(default_factory=_no_slots)
    columns: Array = field(default_factory=_no_slots)
    values: Array = field(default_factory=lambda: np.empty(0))
    dense: str | None = None  # a block field with more values: one row a slot, from column 0
    clamped: Array = field(default_factory=_no_slots)  # the rows of S that are set to zero
    reached: Array | None = None  # the components outside which F is zero, rising; None if unknown
    mixes_folds: bool = False  # whether some columns have the labels that others hold out

    def plus(self, slots: Array, columns: Array, values: Array) -> Self:
        return replace(
            self,
            slots=np.concatenate([self.slots, slots]),
            columns=np.concatenate([self.columns, columns]),
            values=np.concatenate([self.values, values]),
        )

    def sparse_rows(self, columns: Sequence[int], first: int, stop: int) -> tuple[Array, Array]:
        """Return the slots from `first` up to `stop` with values in `columns`, and those rows."""
        place_of = np.full(max(*columns, self.columns.max(initial=0)) + 1, -1)
        place_of[list(columns)] = np.arange(len(columns))
        places = place_of[self.columns]
        inside = (places >= 0) & (self.slots >= first) & (self.slots < stop)
        slots, rows = np.unique(self.slots[inside].astype(np.int64), return_inverse=True)
        values = np.zeros((len(slots), len(columns)))
        np.add.at(values, (rows, places[inside]), self.values[inside])
        return slots, values

    def scale(self, alpha: float, degree: Array) -> Array:
        """Return, as a column, the factors that turn the values of some rows into b."""
        factors: Array = (1 - alpha) * degree.astype(float) ** (self.power - 0.5)
        return factors[:, None]


@dataclass(frozen=True)
class Operator:
    """α S for the graph of a version, with the rows `clamped` set to zero."""

    version: Version
    alpha: float
    clamped: Array
    dtype: str  # the precision in which it is applied
    added_degree: float = 0.0  # to every node's d, which lets weight leak away
    rounds_steps: bool = False  # to 8 bits: if later steps make up for that

    @classmethod
    def of(cls, work: Work, version: Version, system: System, tol: float) -> Self:
        """Return the operator of a system, in as few bits as are enough for the tolerance."""
        alpha = system.alpha
        single = (
            tol * (1 - alpha) >= _SINGLE_RESIDUAL
            and fits_single(system.values)
            and _has_degrees_within(work, version, *_SINGLE_RANGE)
        )
        rounds = (
            alpha <= _MOST_ROUNDED_ALPHA
            and not system.mixes_folds  # a held node's steps would be lost beside its label's
            and (single or _has_degrees_within(work, version, *_ROUNDED_RANGE))
        )
        dtype = "float32" if single else "float64"
        return cls(version, alpha, system.clamped, dtype, rounds_steps=rounds)


def _has_degrees_within(work: Work, version: Version, low: float, high: float) -> bool:
    runs = equal_runs(len(version.blocks), 1 + version.slots // _WORTH_A_TASK)
    return all(work.runtime.map(partial(_blocks_within, version, low, high), runs))


def _blocks_within(version: Version, low: float, high: float, blocks: range) -> bool:
    return all(_within(version.column(Field.DEGREE).block(block), low, high) for block in blocks)


def row_scales(alpha: float, degree: Array) -> tuple[Array, Array]:
    """Return d and α / d for rows of these degrees. Without edges, they are 1 and 0."""
    linked = degree >= np.finfo(float).tiny
    safe = np.where(linked, degree, 1)
    return safe, linked * (alpha / safe)


def fits_single(values: Array) -> bool:
    """Tell whether a solve with these degrees or values can be done in float32."""
    return _within(values, *_SINGLE_RANGE)


def _within(values: Array, low: float, high: float) -> bool:
    """Tell whether each value is zero, or of a size in this range."""
    if not len(values) or low <= values.min() <= values.max() <= high:
        return True
    sizes = np.abs(values[values != 0])
    return bool(((sizes >= low) & (sizes <= high)).all())
