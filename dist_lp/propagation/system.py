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
    rounds_steps: bool = False  # to 8 bits: for a solver whose later steps make up for that

    @classmethod
    def of(cls, work: Work, version: Version, system: System, tol: float) -> Self:
        """Return the operator of a system, in float32 if that is enough for the tolerance."""
        runs = equal_runs(len(version.blocks), 1 + version.slots // _WORTH_A_TASK)
        single = (
            tol * (1 - system.alpha) >= _SINGLE_RESIDUAL
            and fits_single(system.values)
            and all(work.runtime.map(partial(_degrees_fit_single, version), runs))
        )
        return cls(version, system.alpha, system.clamped, "float32" if single else "float64")


def _degrees_fit_single(version: Version, blocks: range) -> bool:
    return all(fits_single(version.column(Field.DEGREE).block(block)) for block in blocks)


def row_scales(alpha: float, degree: Array) -> tuple[Array, Array]:
    """Return d and α / d for rows of these degrees. Without edges, they are 1 and 0."""
    linked = degree >= np.finfo(float).tiny
    safe = np.where(linked, degree, 1)
    return safe, linked * (alpha / safe)


def fits_single(values: Array) -> bool:
    """Tell whether a solve with these degrees or values can be done in float32."""
    if not len(values) or _SINGLE_RANGE[0] <= values.min() <= values.max() <= _SINGLE_RANGE[1]:
        return True
    sizes = np.abs(values[values != 0])
    return bool(((sizes >= _SINGLE_RANGE[0]) & (sizes <= _SINGLE_RANGE[1])).all())
