"""Bringing a model's scores in line with its graph and its labels.

One rule serves a fit and every update: take the true residual of whatever scores are stored, and
reduce it until the tolerance holds. Errors never add up.
A small update does so near its change only (`local.py`); any other sweeps the whole graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.errors import OptionError, warn
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count
from dist_lp.ids import as_ids, find
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.engine import Solved, solve
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import push_locally
from dist_lp.propagation.prior import correct
from dist_lp.propagation.probes import Probes
from dist_lp.propagation.reach import reached_components
from dist_lp.propagation.readout import UNDECIDED_SLOTS
from dist_lp.propagation.sinks import RowsAt, Sink, WriteColumn
from dist_lp.propagation.state import Calibration, Change, LabelState, Solution
from dist_lp.propagation.statuses import (
    UNDECIDED_ARRAYS,
    Counts,
    count_all,
    label_undecided,
    recount,
)
from dist_lp.propagation.system import Operator, System
from dist_lp.propagation.top import SPARE, KeepTop, MergeTop
from dist_lp.results import Ending, status_counts
from dist_lp.solvers.calibration import DEFAULT_CURVE
from dist_lp.solvers.chebyshev import Goal

UNDECIDED_SHARE = 0.02  # of the nodes: above it, the scores are spread further while that helps
_LEEWAY = 4  # by which updates may raise a fit's bounds: without room, a push spreads everywhere
_FURTHER = 32  # what divides the bounds in each such round
_MOST_LOOSER = 32  # the most by which a --keep-top class's bound may pass that of the row sum


@dataclass
class _ModelSolve:
    """The state of one call of `solve_model`. Arrays have an entry for each class."""

    work: Work
    version: Version
    given: GivenLabels
    options: SolveOptions
    system: System
    dtype: str  # never lowered
    errors: Array  # proven relative error in the 2-norm
    bounds: Array  # proven error in F / √d
    norms: Array  # ‖r‖₂
    sizes: Array  # ‖F‖₂
    targets: Array  # the bounds to get below
    ending: Ending = Ending.CONVERGED
    has_spread: bool = False  # past the tolerance
    sweeps: int = 0
    pushed: float = 0.0
    curve: list[float] = field(default_factory=list)  # the error, sweep by sweep

    def solve(
        self,
        columns: Sequence[int],
        *,
        nearly_solved: bool = False,
        calibrate: bool = False,
        sink: Sink | None = None,
    ) -> Solved:
        """Bring `columns` within the tolerance and their targets."""
        classes, options = len(self.given.classes), self.options
        system, probes, real = self.system, None, list(columns)
        if options.keep_top:  # one more column, numbered after the classes, is their sum
            system = system.plus(system.slots, np.full(len(system.slots), classes), system.values)
            real = [classes, *columns]
        extra = range(0)
        if calibrate:
            probes = Probes.choose(self.work, self.version, self.given, len(real))
            system = probes.added_to(system, len(real))
            extra = range(len(real), len(real) + probes.count)
        tol = np.full(len(real) + len(extra), options.tol)
        goal = Goal(options.alpha, tol, np.append(self.targets[real], [np.inf] * len(extra)))
        operator = Operator.of(self.work, self.version, system, options.tol)
        self.dtype = max(self.dtype, operator.dtype)
        sampled = self.given.slots[probes.entries if probes else slice(0)]
        solved = solve(
            self.work,
            replace(operator, dtype=self.dtype),
            system,
            goal,
            sink or self._sink(RowsAt(sampled, averaged=True)),
            columns=[*real, *extra],
            max_sweeps=options.max_sweeps,
            nearly_solved=nearly_solved,
        )
        self._record(solved, real, goal)
        if probes:
            averages = solved.rows()[:, 1:] if options.keep_top else solved.rows()
            fitted = probes.calibrate(self.given, options, averages)
            self.version = fitted.on(self.version)
        return solved

    def resume(self, change: Change) -> Counts:
        """Bring the stored scores up to date, in the cheapest way that the change allows."""
        work, tol = self.work, self.options.tol
        if self.options.keep_top:
            old_classes = LabelState.of(change.base).classes
            lost_class = len(self.given.classes) < len(old_classes)  # renumbers the rest
            if (change.columns or lost_class) and not self._merge_top(change):
                self.solve(range(len(self.given.classes)))
        elif local := push_locally(work, self.version, self.system, change, tol):
            self.version, self.pushed = local.version, local.sweeps
            self.errors, self.bounds, self.norms, self.sizes = _by_column(self.version, self.given)
            return recount(change.base, self.version, local.slots) or self.count()
        elif change.columns:
            self.solve(change.columns, nearly_solved=True)
        return self.count()

    def count(self) -> Counts:
        self.version = self._solution().on(self.version)
        return count_all(self.work, self.version)

    def spread_further(self, counts: Counts, allowed: float) -> Counts:
        """Lower the bounds while more than `allowed` nodes are undecided, and their number falls.

        The tolerance is on a norm, which the scores beside the labels dominate. With few labels
        or a low α, it can be met before the scores have reached most nodes.
        """
        while counts.undecided > allowed and self.ending is Ending.CONVERGED:
            self.targets = np.full(len(self.bounds), self.bounds.mean() / _FURTHER)
            self.solve(range(len(self.bounds)))
            self.has_spread, before, counts = True, counts, self.count()
            if counts.undecided > 0.9 * before.undecided:
                break
        return counts

    def _merge_top(self, change: Change) -> bool:
        """Solve the changed classes of a --keep-top store. Tell whether that gave right lists."""
        options, given, old = self.options, self.given, GivenLabels.read(change.base)
        numbers, shown = find(as_ids(given.classes), as_ids(old.classes)), options.keep_top or 0
        if self.version.column(Field.TOP_VALUES).width != shown + SPARE or (numbers < 0).any():
            return False
        if 2 * len(change.columns) > len(given.classes):
            return False
        gains, shares = given.read_out(options.method)
        lists = self.work.draft, shown + SPARE, change.columns[-1], gains, shares
        before = numbers, *old.read_out(options.method)
        sink = MergeTop(*lists, RowsAt(numbers[:0]), change.columns, shown, *before)
        self.bounds *= 1 + (1 - options.alpha) / 4  # for rounding the other classes once more
        passed = max(self.solve(change.columns, sink=sink).outputs[-1])
        is_tight = self.bounds[:-1].max() <= _MOST_LOOSER * self.bounds[-1]
        return bool(is_tight and passed <= 2 * (gains * self.bounds[:-1]).max())

    def _sink(self, then: Sink) -> Sink:
        draft, classes = self.work.draft, len(self.given.classes)
        if not self.options.keep_top:
            return WriteColumn(draft, Field.SCORES, classes, then)
        read_out = self.given.read_out(self.options.method)
        count = min(self.options.keep_top + SPARE, classes)
        return KeepTop(draft, count, classes - 1, *read_out, then)

    def _record(self, solved: Solved, columns: Sequence[int], goal: Goal) -> None:
        self.version = solved.version
        self.sweeps, self.pushed = self.sweeps + solved.sweeps, self.pushed + solved.pushed
        self.errors[columns] = goal.errors(solved.residual)[: len(columns)]
        self.bounds[columns] = solved.residual.largest[: len(columns)] / (1 - goal.alpha)
        self.norms[columns] = solved.residual.norm[: len(columns)]
        self.sizes[columns] = solved.residual.size[: len(columns)]
        first = 0
        for panel in solved.panels:
            if first < len(columns) and panel.ending is not Ending.CONVERGED:
                self.ending = panel.ending
            first += len(panel.residual.norm)
        self.curve += solved.panels[0].errors

    def _solution(self) -> Solution:
        by_column = self.errors, self.bounds, self.norms, self.sizes
        errors, bounds, norms, sizes = (values.tolist() for values in by_column)
        return Solution(self.dtype, errors, bounds, norms, sizes, Solution.of(self.version).target)


def solve_model(
    work: Work,
    version: Version,
    given: GivenLabels,
    change: Change | None,
    *,
    calibrate: bool = True,
) -> tuple[Version, dict[str, Any]]:
    """Return `version` with scores that are right for `given`, and the facts for its summary.

    After a `change`, the `Solution` has an entry for every class: a bound of 0 for a new one.
    Without one, `calibrate` says whether to fit the `Calibration` to the scores.
    """
    options = version.solve
    if change is not None and change.same_reach and not LabelState.of(version).prior:
        reached = version.array("reached")
    else:
        reached = work.runtime.call(reached_components, version, given.slots)
    system = given.system(options, reached)
    if LabelState.of(version).prior:
        version, system = correct(work, version, given, system)
    if system.reached is not version.array("reached"):
        version = version.with_arrays(work.draft, reached=system.reached)
    undecided, classes = version.array(UNDECIDED_SLOTS), len(given.classes)
    version = version.with_arrays(work.draft, **dict.fromkeys(UNDECIDED_ARRAYS))
    if change is None:
        if calibrate:
            version = Calibration(DEFAULT_CURVE).on(version)
        state = _begin(work, Solution().on(version), given, system)
        has_rivals = classes > 1 and not options.multi_label
        state.solve(range(classes), calibrate=calibrate and has_rivals)
        counts = state.count()
    else:
        state = _begin(work, version, given, system)
        counts = state.resume(change)
    if not options.keep_top:
        left = 0 if change is None or undecided is None else len(undecided)  # by earlier rounds
        counts = state.spread_further(counts, max(UNDECIDED_SHARE * version.nodes, 1.1 * left))
    solution = replace(Solution.of(state.version), unreached=counts.unreached)
    if state.has_spread or not solution.target:
        leeway = 1.25 if counts.undecided else _LEEWAY  # looser bounds would leave more undecided
        solution = replace(solution, target=leeway * max(solution.bounds))
    version = solution.on(state.version)
    if system.dense is not None:
        version = version.without_columns(system.dense)
    if counts.undecided:
        version = label_undecided(work, version)
    return version, _facts(state, counts)


def _begin(work: Work, version: Version, given: GivenLabels, system: System) -> _ModelSolve:
    solution, (errors, bounds, norms, sizes) = Solution.of(version), _by_column(version, given)
    targets = np.full(len(bounds), np.inf)
    if bounds.any() and not version.solve.keep_top:
        targets[:] = solution.target or 1.25 * bounds.max()
    by_column = errors, bounds, norms, sizes, targets
    return _ModelSolve(work, version, given, version.solve, system, solution.precision, *by_column)


def _by_column(version: Version, given: GivenLabels) -> list[Array]:
    """Return the stored errors, bounds, norms and sizes, with zeros for those that it lacks."""
    solution, count = Solution.of(version), len(given.classes)
    if version.solve.keep_top:  # their sum has a column too
        count += 1
    stored = solution.errors, solution.bounds, solution.residuals, solution.sizes
    return [np.append(values, np.zeros(count - len(values))) for values in stored]


def _facts(state: _ModelSolve, counts: Counts) -> dict[str, Any]:
    error, tol = float(state.errors.max()), state.options.tol
    if error > tol:
        fix = "Raise --max-sweeps" if state.ending is Ending.SWEEP_LIMIT else "Raise --tol"
        message = (
            f"The solve stopped at a proven error of {error:.2g}, above the tolerance of {tol:g}. "
            f"{fix}, or lower --alpha."
        )
        # A limit that was asked for is obeyed, and within the default tolerance labels are sound.
        if state.options.max_sweeps == SolveOptions.max_sweeps and error > SolveOptions.tol:
            raise OptionError(message)
        warn(message)
    given = len(distinct(state.given.slots))
    stride = 1 + len(state.curve) // 200
    return {
        "edges": entry_count(state.version) // 2,
        "classes": len(state.given.classes),
        "labels": len(state.given.slots),
        "recall": state.version.search.recall,
        "converged": error <= tol,
        "error": error,
        "sweeps": state.sweeps,
        "pushed_sweeps": round(state.pushed, 3),
        "statuses": status_counts(state.version.nodes, given, counts.unreached),
        "errors_by_sweep": [float(f"{value:.3g}") for value in state.curve[::stride]],
    }
