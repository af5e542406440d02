"""Propagating numbers: solve for the weighted values and for the weights alone, and divide.

The result is a mean of the given values, in which nearer labels weigh more.
"""

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.propagation.columns import solve_into
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.reach import nearest_decided, unreached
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
    return version.with_blocks(work.runtime.call(_fill_far_rows, work.draft, version, name))


def _fill_far_rows(draft: Draft, version: Version, name: str) -> dict[int, Written]:
    """A sweep travels one edge, so far nodes get no weight. Copy the nearest row that has one."""
    column, reached, parts = version.column(name), version.array("reached"), []
    for block in version.blocks:
        silent = column.panel(block, [0], float)[:, 0] <= 0
        rows = np.flatnonzero(silent & ~unreached(version, block, reached))
        parts.append(rows + version.span(block).start)
    if not len(far := np.concatenate(parts)):
        return {}
    nearest = nearest_decided(version, np.arange(version.slots, dtype=np.int32), far)
    sums = column.panel_rows(nearest[nearest >= 0], (0, 1), float)
    return column.write_rows(draft, far[nearest >= 0], sums, (0, 1))
