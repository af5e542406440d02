"""The solver: it takes an operator, a right-hand side, a goal and a sink.

The blocks are shared among partitions: one in this process, or one on each worker of a cluster.
Each runs the whole solve in one task, a panel of columns at a time. They all see the same norms,
so they all take the same steps without being told.

Panels are independent. So where there are several, the workers form teams that each take some of
the columns, and only the partitions of a team trade halos. A team of one trades none.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dist_lp.errors import InputError
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.runtime import Peers
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.progress import Advance
from dist_lp.propagation.partition import WIDTHS, Partition
from dist_lp.propagation.push import push
from dist_lp.propagation.shares import most_shares
from dist_lp.propagation.sinks import Sink
from dist_lp.propagation.system import Operator, System
from dist_lp.results import Ending
from dist_lp.solvers import chebyshev
from dist_lp.solvers.chebyshev import Convergence, Goal, Residual, Step
from dist_lp.storage.items import Panels

R = TypeVar("R")

CHECKPOINT_SECONDS = 60.0
_CHECKPOINT_SHARE = 0.01  # of the time, beyond which checkpoints get rarer
_REPORT_SECONDS = 0.25  # between two reports of progress, which pass through the scheduler
_BATCH = 3  # sweeps between two exchanges of the norms
_LONG_SWEEP = 250_000  # rows of a partition, from which a needless sweep costs more than those
_PUSH_BYTES = 256  # for each node, if one worker is to hold the whole graph for a push


@dataclass(frozen=True)
class Solved:
    version: Version  # with what the sink wrote
    panels: Sequence[Convergence]
    outputs: Sequence[Sequence[Any]]  # the sink's, by panel and then by partition
    sweeps: int
    pushed: float  # in sweeps' worth of entries

    @property
    def residual(self) -> Residual:
        """The norms of all the columns."""
        return Residual(*np.hstack([np.array(panel.residual) for panel in self.panels]))

    def rows(self) -> Array:
        """Put together what a `RowsAt` has returned."""
        return np.hstack([np.sum(panel, axis=0) for panel in self.outputs])


def solve(
    work: Work,
    operator: Operator,
    rhs: System,
    goal: Goal,
    sink: Sink,
    *,
    columns: Sequence[int] | None = None,
    max_sweeps: int = 5000,
    nearly_solved: bool = False,
    phase: str = "solve",
) -> Solved:
    """Solve `columns` of the system, or its first ones. `goal` has an entry for each.

    `nearly_solved` says that the sink's `start` may be wrong in only a small part of the graph,
    so that a push is worth trying.
    """
    columns = range(len(goal.tol)) if columns is None else columns
    interval = np.inf if work.writing is None else CHECKPOINT_SECONDS
    task = _Solve(columns, goal, sink, max_sweeps, nearly_solved, interval)
    alone = nearly_solved and _PUSH_BYTES * operator.version.slots < work.plan.room
    most = 1 if sink.joins_panels or nearly_solved else most_teams(columns)
    with work.phase(phase) as advance:
        version, teams = run_partitions(
            work, operator, rhs, task, columns, most, sink.row_bytes, alone=alone, advance=advance
        )
    panels = []
    outputs: list[Any] = []
    for team in teams:
        panels += team[0].panels
        outputs += zip(*(outcome.outputs for outcome in team), strict=True)
    sweeps = sum(team[0].sweeps for team in teams)
    return Solved(version, panels, outputs, sweeps, teams[0][0].pushed)


def run_partitions(
    work: Work,
    operator: Operator,
    rhs: System,
    function: Callable[[Partition, Sequence[int]], R],
    columns: Sequence[int],
    teams: int = 1,
    row_bytes: int = 0,
    *,
    alone: bool = False,
    advance: Advance = lambda: None,
) -> tuple[Version, list[list[R]]]:
    """Call `function` on all partitions of up to `teams` teams, each with its team's columns.

    Returns the version with what they wrote, and their results by team. If `alone`, one partition
    has the whole graph. When a worker is lost, the work starts again from the last checkpoint.
    """
    version = start = operator.version
    most = _Teams(teams, 1 if alone else most_shares(version))

    def add(written: dict[int, Written]) -> None:
        nonlocal version
        version = version.with_blocks(written if teams == 1 else _merged(version, start, written))

    def listen(report: int | dict[int, Written]) -> bool:
        """A partition reports a number of sweeps, or the blocks of a checkpoint."""
        if isinstance(report, int):
            for _ in range(report):
                advance()
            return False
        add(report)
        work.checkpoint(version.to_manifest())
        return True

    def program() -> Callable[[Peers], tuple[int, dict[int, Written], R] | None]:
        nonlocal start
        start = version
        resumed = replace(operator, version=version)
        return partial(_in_partition, function, resumed, rhs, work.plan, columns, most, row_bytes)

    results: dict[int, list[R]] = {}
    done = work.runtime.despite_losses(program, most.number * most.size, listen)
    for team, written, result in filter(None, done):
        add(written)
        results.setdefault(team, []).append(result)
    return version, list(results.values())


def _merged(version: Version, start: Version, written: dict[int, Written]) -> dict[int, Written]:
    """Put the panels that one team has written since `start` beside those of the other teams."""
    merged = {block: dict(items) for block, items in written.items()}
    for block, items in written.items():
        for name, item in items.items():
            assert isinstance(item, Panels), "teams write only panels"
            old, panels = (own.column(name).panels(block) for own in (start, version))
            for array, columns in zip(item.arrays, item.columns, strict=True):
                if array not in old.arrays:
                    panels = panels.with_panel(array, columns)
            merged[block][name] = panels
    return merged


def most_teams(columns: Sequence[int]) -> int:
    """Return the number of panels, since a narrower one is hardly quicker to sweep."""
    return -(-len(columns) // WIDTHS[-1])


class _Teams(NamedTuple):
    number: int
    size: int  # the partitions of each


def _teams(operator: Operator, plan: MemoryPlan, workers: int, most: _Teams) -> _Teams:
    """Return the most teams whose partitions hold their share with ease."""
    version = operator.version
    graph = sum(version.column(name).nbytes for name in GRAPH_FIELDS)
    whole = graph + 3 * version.slots * WIDTHS[-1] * np.dtype(operator.dtype).itemsize
    least_size = 1 + 2 * whole // plan.free_in_solve
    teams = max(1, min(most.number, workers // least_size))
    return _Teams(teams, min(workers // teams, most.size))


def _in_partition(
    function: Callable[[Partition, Sequence[int]], R],
    operator: Operator,
    rhs: System,
    plan: MemoryPlan,
    columns: Sequence[int],
    most: _Teams,
    row_bytes: int,
    peers: Peers,
) -> tuple[int, dict[int, Written], R] | None:
    """Return the team's number, what was written and the result, unless no team needs this task."""
    teams, size = _teams(operator, plan, peers.size, most)
    if (team := peers.rank // size) >= teams:
        return None
    first, stop = (len(columns) * number // teams for number in (team, team + 1))
    try:
        with closing(Partition(operator, rhs, plan, peers.team(size), row_bytes)) as partition:
            result = function(partition, columns[first:stop])
            return team, partition.written, result
    finally:
        operator.version.store.cache.resize(plan.cache)


class _Outcome(NamedTuple):
    panels: list[Convergence]
    outputs: list[Array | None]
    sweeps: int
    pushed: float


@dataclass
class _Solve:
    """What each partition runs."""

    columns: Sequence[int]
    goal: Goal
    sink: Sink
    max_sweeps: int
    nearly_solved: bool
    checkpoint_seconds: float
    _sweeps: int = 0
    _pushed: float = 0.0
    _saved_at: float = 0.0
    _reported: int = 0  # of the sweeps
    _reported_at: float = 0.0

    def __call__(self, partition: Partition, columns: Sequence[int]) -> _Outcome:
        self._saved_at = time.monotonic()
        panels, outputs = [], []
        for first in range(0, len(columns), partition.width):
            panel = columns[first : first + partition.width]
            goal = self.goal.take(np.array([self.columns.index(column) for column in panel]))
            panels.append(self._solve(partition, panel, goal))
            if first + partition.width >= len(columns):
                partition.finish()
            outputs.append(self.sink.take(partition, panel))
        self._report(partition)
        return _Outcome(panels, outputs, self._sweeps, self._pushed)

    def _solve(self, partition: Partition, columns: Sequence[int], goal: Goal) -> Convergence:
        """Leave the solution of a panel in the partition's `x`."""
        alone = not partition.peers.others
        if not partition.load(columns, self.sink.start):
            partition.start_from_means()
        elif self.nearly_solved and not partition.by_steps:
            residual, pushed = push(goal, partition)
            self._sweeps, self._pushed = self._sweeps + 1, self._pushed + pushed
            if residual is not None:
                error = float(goal.errors(residual).max())
                return Convergence(Ending.CONVERGED, residual, (error,))
        is_long = partition.version.slots > _LONG_SWEEP * partition.peers.size
        record = chebyshev.solve(
            partial(self._sweep, partition, columns),
            goal,
            limit=self.max_sweeps,
            batch=1 if alone or is_long else _BATCH,
            roundoff=float(np.finfo(partition.dtype).eps),
        )
        if not np.isfinite(record.residual).all():
            raise InputError(
                "The scores overflow: some weights of edges or labels are too extreme. Bring them "
                "within 1e-150 to 1e150."
            )
        partition.stay()
        if len(record.errors) > 1:
            partition.changed = set(partition.blocks)
        return record

    def _sweep(
        self, partition: Partition, columns: Sequence[int], steps: Sequence[Step]
    ) -> list[Residual]:
        if (now := time.monotonic()) - self._saved_at > self.checkpoint_seconds:
            self.sink.checkpoint(partition, columns)
            if partition.written:
                partition.peers.report(partition.written)
            self._saved_at = time.monotonic()
            if self._saved_at - now > _CHECKPOINT_SHARE * self.checkpoint_seconds:
                self.checkpoint_seconds *= 2  # each one stays on the disk until `gc`
        residuals = partition.sweep(steps)
        self._sweeps += len(steps)
        if now - self._reported_at > _REPORT_SECONDS:
            self._report(partition)
        return residuals

    def _report(self, partition: Partition) -> None:
        if partition.peers.rank == 0 and self._sweeps > self._reported:
            partition.peers.report(self._sweeps - self._reported)
        self._reported, self._reported_at = self._sweeps, time.monotonic()
