"""Solves that are not a model's own: into a column, or for the scores at a few nodes."""

from dist_lp.errors import note
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.engine import Solved, solve
from dist_lp.propagation.sinks import RowsAt, Sink, WriteColumn
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers.chebyshev import Goal


def solve_at(
    work: Work, version: Version, system: System, count: int, slots: Array, tol: float
) -> Array:
    """Return D^-1/2 F at `slots`, for a system of `count` columns. Nothing is written."""
    return _solve_to(work, version, system, count, tol, RowsAt(slots)).rows()


def solve_into(
    work: Work, version: Version, system: System, name: str, count: int, tol: float
) -> Version:
    """Return `version` with F, for a system of `count` columns, in the panels of column `name`."""
    sink = WriteColumn(work.draft, name, count)
    return _solve_to(work, version, system, count, tol, sink).version


def _solve_to(
    work: Work, version: Version, system: System, count: int, tol: float, sink: Sink
) -> Solved:
    """Solve to a relative error of `tol`, and warn if that is missed."""
    goal = Goal.relative(system.alpha, tol, count)
    solved = solve(work, Operator.of(work, version, system, tol), system, goal, sink)
    if (error := goal.errors(solved.residual).max()) > tol:
        note(f"A solve stopped at an error of {error:.2g}, above its tolerance {tol:g}.")
    return solved
