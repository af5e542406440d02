"""The solver: it takes an operator, a right-hand side, a goal and a sink.

The blocks are shared among partitions: one in this process, or one on each worker of a cluster.
Each runs the whole solve in one task, a panel of columns at a time. They all see the same norms,
so they all take the same steps without being told.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dist_lp.errors import ClusterError, InputError
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.runtime import Peers, WorkerLostError
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.version import Version
from dist_lp.progress import Advance
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.push import push
from dist_lp.propagation.sinks import Sink
from dist_lp.propagation.system import Operator, System
from dist_lp.results import Ending
from dist_lp.solvers import chebyshev
from dist_lp.solvers.chebyshev import Convergence, Goal, Residual, Step

R = TypeVar("R")

CHECKPOINT_SECONDS = 60.0
_CHECKPOINT_SHARE = 0.01  # of the time, beyond which checkpoints get rarer
PARTITION_ENTRIES = 1_000_000  # fewer take less time to sweep than a halo takes to travel
_BATCH = 3  # sweeps between two exchanges of the norms
_MOST_LOSSES = 10  # workers lost with no checkpoint in between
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
    with work.phase(phase) as advance:
        version, outcomes = run_partitions(
            work, operator, rhs, task, sink.row_bytes, alone=alone, advance=advance
        )
    panels, _, sweeps, pushed = outcomes[0]
    outputs = list(zip(*(outcome.outputs for outcome in outcomes), strict=True))
    return Solved(version, panels, outputs, sweeps, pushed)


def run_partitions(
    work: Work,
    operator: Operator,
    rhs: System,
    function: Callable[[Partition], R],
    row_bytes: int,
    *,
    alone: bool = False,
    advance: Advance = lambda: None,
) -> tuple[Version, list[R]]:
    """Call `function` on all partitions at once, or on one that has the whole graph if `alone`.

    Returns the version with what they wrote, and their results. When a worker is lost, the workers
    that there are then start again from the last checkpoint.
    """
    version, losses, sizes = operator.version, 0, operator.block_sizes()

    def listen(report: int | dict[int, Written]) -> None:
        """A partition reports a number of sweeps, or the blocks of a checkpoint."""
        nonlocal version, losses
        if isinstance(report, int):
            for _ in range(report):
                advance()
        else:
            version, losses = version.with_blocks(report), 0
            work.checkpoint(version.to_manifest())

    most = 1 if alone else min(len(sizes), 1 + sum(sizes) // PARTITION_ENTRIES)
    while losses < _MOST_LOSSES:
        resumed = replace(operator, version=version)
        program = partial(_in_partition, function, resumed, rhs, work.plan, row_bytes)
        try:
            done = work.runtime.run_group(program, most, listen)
        except WorkerLostError:
            losses += 1
            continue
        for written, _ in done:
            version = version.with_blocks(written)
        return version, [result for _, result in done]
    raise ClusterError(
        f"The solve lost a worker {_MOST_LOSSES} times in a row. Look in the workers' logs; "
        "if they ran out of memory, give a lower --memory."
    )


def _in_partition(
    function: Callable[[Partition], R],
    operator: Operator,
    rhs: System,
    plan: MemoryPlan,
    row_bytes: int,
    peers: Peers,
) -> tuple[dict[int, Written], R]:
    try:
        with closing(Partition(operator, rhs, plan, peers, row_bytes)) as partition:
            result = function(partition)
            return partition.written, result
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

    def __call__(self, partition: Partition) -> _Outcome:
        self._saved_at = time.monotonic()
        panels, outputs = [], []
        for first in range(0, len(self.columns), partition.width):
            places = slice(first, first + partition.width)
            panels.append(self._solve(partition, self.columns[places], self.goal.take(places)))
            if places.stop >= len(self.columns):
                partition.finish()
            outputs.append(self.sink.take(partition, self.columns[places]))
        return _Outcome(panels, outputs, self._sweeps, self._pushed)

    def _solve(self, partition: Partition, columns: Sequence[int], goal: Goal) -> Convergence:
        """Leave the solution of a panel in the partition's `x`."""
        alone = not partition.peers.others
        if not partition.load(columns, self.sink.start):
            partition.start_from_means()
        elif self.nearly_solved and alone and not partition.spilled:
            residual, pushed = push(goal, partition)
            self._sweeps, self._pushed = self._sweeps + 1, self._pushed + pushed
            if residual is not None:
                error = float(goal.errors(residual).max())
                return Convergence(Ending.CONVERGED, residual, (error,))
        record = chebyshev.solve(
            partial(self._sweep, partition, columns),
            goal,
            limit=self.max_sweeps,
            batch=1 if alone else _BATCH,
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
        residuals = partition.sweep(steps, rounded=True)
        self._sweeps += len(steps)
        if partition.peers.rank == 0:
            partition.peers.report(len(steps))
        return residuals
