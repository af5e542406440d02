"""A runtime runs Dask tasks: on this process's threads, or on the workers of a cluster."""

import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dist_lp.errors import ClusterError, run_notes
from dist_lp.execution.scratch import MOST_HELD, Scratch, ScratchFolder
from dist_lp.kernels.arrays import Array
from dist_lp.progress import Advance
from dist_lp.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")

_MOST_LOSSES = 10  # workers lost with no progress in between


class WorkerLostError(ClusterError):
    """A worker of a group has gone. The group's work can start again on the others."""

    silent = ""  # its address, if it was a peer that missed it


class Peers:
    """One task's view of its group, whose tasks run at once and one to a worker.

    This class is a group of one, in the client's process.
    Tasks are numbered by `rank`, from 0 to `size` - 1. The arrays that one task sends to another
    arrive in order. `report` passes a value to the client while the task goes on.
    """

    def __init__(self, report: Callable[[Any], None], rank: int = 0, size: int = 1) -> None:
        self.report, self.rank, self.size = report, rank, size
        self.others = [other for other in range(size) if other != rank]

    def send(self, rank: int, array: Array, tag: Any = None) -> None:
        """Start sending an array to another task. Nothing may write to it until it arrives."""
        raise ValueError(f"A group of one has no task {rank}.")

    def receive(self, rank: int) -> tuple[Array, Any]:
        """Wait for the next array from another task, and its tag."""
        raise ValueError(f"A group of one has no task {rank}.")

    def all_gather(self, array: Array) -> Array:
        """Return the arrays that all tasks give to this call, stacked in order of rank.

        What a task holds doubles with each message, so it sends only log₂ `size` of them.
        """
        held = array[None]  # of this task and those after it
        while len(held) < self.size:
            self.send((self.rank - len(held)) % self.size, held[: self.size - len(held)])
            held = np.concatenate([held, self.receive((self.rank + len(held)) % self.size)[0]])
        return np.roll(held, self.rank, axis=0)

    def team(self, size: int) -> "Peers":
        """Return the view of this task's team, if each `size` ranks in a row are one."""
        return _Team(self, size)


class _Team(Peers):
    def __init__(self, group: Peers, size: int) -> None:
        super().__init__(group.report, group.rank % size, size)
        self._group, self._first = group, group.rank - self.rank

    def send(self, rank: int, array: Array, tag: Any = None) -> None:
        self._group.send(self._first + rank, array, tag)

    def receive(self, rank: int) -> tuple[Array, Any]:
        return self._group.receive(self._first + rank)


class Runtime:
    """Runs tasks on threads of this process, and opens no port."""

    is_local = True

    def __init__(self, threads: int, memory: int) -> None:
        self.threads = threads  # tasks that run at once in one process
        self.memory = memory  # bytes that one process may use
        self._scratch: ScratchFolder | None = None

    @property
    def processes(self) -> int:
        """Those that run tasks."""
        return 1

    @property
    def slots(self) -> int:
        """Tasks that run at once in all."""
        return self.threads * self.processes

    def scratch(self, store: Store, quota: int) -> Scratch:
        """Return scratch space for this run's tasks, of which `quota` bytes may stay in memory."""
        self._scratch = self._scratch or ScratchFolder(store)
        return Scratch(self._scratch, min(quota, MOST_HELD))

    def agrees(self, question: Callable[[], object]) -> bool:
        """Say whether every worker gets the answer that this process gets."""
        return True

    def summary(self) -> dict[str, int]:
        """Return what the run's summary says of its runtime."""
        return {}

    def close(self) -> None:
        if self._scratch is not None:
            self._scratch.close()

    def check(self, probe: Callable[[], str | None]) -> None:
        """Refuse workers that cannot do the work. Threads see all that this process sees."""

    def map(
        self, function: Callable[[T], R], items: Iterable[T], advance: Advance | None = None
    ) -> list[R]:
        """Run one task per item, and return the results in order.

        A task may run twice, and on a cluster `function`, the items and the results are
        pickled. Bind what all tasks share into `function`, which is sent once.
        """

        def run(item: T) -> R:
            result = function(item)
            if advance is not None:
                advance()
            return result

        calls = [partial(run, item) for item in items]
        if len(calls) <= 1 or self.threads == 1:
            return [call() for call in calls]
        return _run_on_threads(calls, self.threads)

    def call(self, function: Callable[..., R], *arguments: Any) -> R:
        """Run one task, so that a cluster's client neither reads nor holds what it needs."""
        return self.map(operator.call, [partial(function, *arguments)])[0]

    def run_group(
        self, program: Callable[[Peers], R], most: int, listen: Callable[[Any], None]
    ) -> list[R]:
        """Run `program` at once in up to `most` processes, and return the results by rank.

        `listen` gets what they report meanwhile. Raises WorkerLostError if one of them dies.
        """
        return [program(Peers(listen))]

    def despite_losses(
        self,
        program: Callable[[], Callable[[Peers], R]],
        most: int,
        listen: Callable[[Any], bool] = lambda report: False,
    ) -> list[R]:
        """Run a group. When a worker is lost, those that there are then run `program()` again.

        `listen` gets the reports, and tells whether one has saved some progress.
        """
        losses = 0

        def count(report: Any) -> None:
            nonlocal losses
            if listen(report):
                losses = 0

        while losses < _MOST_LOSSES:
            with suppress(WorkerLostError):
                return self.run_group(program(), most, count)
            losses += 1
        raise ClusterError(
            f"One step lost a worker {_MOST_LOSSES} times in a row. Look in the workers' logs; "
            "if they ran out of memory, give a lower --memory."
        )

    def stream(
        self, function: Callable[[T], R], items: Iterable[T], advance: Advance | None = None
    ) -> Iterator[R]:
        """As `map`, but with only `slots` items and results in memory at a time."""
        run, rest = self._mapper(function, advance), iter(items)
        while wave := list(itertools.islice(rest, self.slots)):
            yield from run(wave)

    def _mapper(
        self, function: Callable[[T], R], advance: Advance | None
    ) -> Callable[[list[T]], list[R]]:
        """Return `map` with its function bound, for use on many lists of items."""
        return partial(self.map, function, advance=advance)

    def dask_get(self, graph: Any, keys: Any, **_: Any) -> Any:
        """Compute a small Dask collection, which has this as its `scheduler`."""
        from dask.local import get_sync

        return get_sync(graph, keys)


def _run_on_threads(calls: Sequence[Callable[[], R]], threads: int) -> list[R]:
    """Run calls as Dask tasks. After a failure, none is still running when the error is raised."""
    from concurrent.futures import ThreadPoolExecutor

    from dask.threaded import get

    tasks: dict[Any, Any] = {("task", i): (call,) for i, call in enumerate(calls)}
    with ThreadPoolExecutor(threads, initializer=partial(run_notes.set, run_notes.get())) as pool:
        return list(get(tasks, list(tasks), pool=pool))
