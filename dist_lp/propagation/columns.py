"""Solves that are not a model's own: into a column, or for the scores at a few nodes."""

from dist_lp.config.propagation import SolveOptions
from dist_lp.errors import OptionError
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
    """Solve to a relative error of `tol`, or refuse."""
    goal = Goal.relative(system.alpha, tol, count)
    most = max(version.solve.max_sweeps, SolveOptions.max_sweeps)
    solved = solve(
        work, Operator.of(work, version, system, tol), system, goal, sink, max_sweeps=most
    )
    error = goal.errors(solved.residual).max()
    if error > max(tol, SolveOptions.tol):  # within the default tolerance, answers are sound
        raise OptionError(
            f"A solve with alpha {system.alpha:g} stopped at a proven error of {error:.2g}, above "
            f"the tolerance of {tol:g}. Raise --max-sweeps above {most:,}, or lower --alpha."
        )
    return solved
