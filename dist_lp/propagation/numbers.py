"""Propagating numbers: solve for the weighted values and for the weights alone, and divide.

The result is a mean of the given values, in which nearer labels weigh more.
"""

from functools import partial

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.propagation.columns import solve_into
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.reach import UNDECIDED, nearest_decided, unreached
from dist_lp.propagation.system import System
from dist_lp.storage.draft import Draft

TOLERANCE = 1e-4  # tighter than for classes: far from the labels, small sums are divided


def system_of(given: GivenLabels, options: SolveOptions, values: Array) -> System:
    """Return the system whose first column has the weights, and whose second has `values`."""
    system = given.system(options, None)
    return system.plus(given.slots, given.columns + 1, system.values * values)


def means(sums: Array, values: Array) -> Array:
    """Divide rows of that system's solution. A row that no label reaches gets the plain mean."""
    found = np.full(len(sums), values.mean())
    np.divide(sums[:, 1], sums[:, 0], out=found, where=sums[:, 0] > 0)
    return np.asarray(found.clip(values.min(), values.max())[:, None])


def spread(work: Work, version: Version, given: GivenLabels, name: str, values: Array) -> Version:
    """Return `version` with the solution of that system in the column `name`."""
    system = system_of(given, version.solve, values)
    version = solve_into(work, version, system, name, 2, min(version.solve.tol, TOLERANCE))
    # A sweep travels one edge, so far nodes get no weight. They copy the nearest row that has one.
    far, nearest = nearest_decided(work, version, partial(_slots_with_weight, version, name))
    if not len(far):
        return version
    copied = work.runtime.call(_copy_rows, work.draft, version, name, nearest, far)
    return version.with_blocks(copied)


def _slots_with_weight(version: Version, name: str, block: int) -> Array:
    silent = version.column(name).panel(block, [0], float)[:, 0] <= 0
    far = silent & ~unreached(version, block, version.array("reached"))
    return np.where(far, UNDECIDED, np.r_[version.span(block)])


def _copy_rows(
    draft: Draft, version: Version, name: str, sources: Array, targets: Array
) -> dict[int, Written]:
    column = version.column(name)
    return column.write_rows(draft, targets, column.panel_rows(sources, (0, 1), float), (0, 1))
