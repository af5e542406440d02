"""The runtime of a Dask cluster. It goes on when workers die, freeze or are replaced."""

import logging
import pickle
import queue
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any, TypeVar

import dask
from dask.core import flatten
from distributed import Client, Future, KilledWorker
from distributed.client import AllExit

from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, warn
from dist_lp.execution import tasks
from dist_lp.execution.machine import memory_limit
from dist_lp.execution.runtime import Peers, Runtime, WorkerLostError
from dist_lp.execution.scratch import Scratch, ScratchFolder
from dist_lp.execution.watch import Watch, refuse, worker_timeout
from dist_lp.kernels.arrays import equal_runs
from dist_lp.progress import Advance, Usage
from dist_lp.storage.files import Files
from dist_lp.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
Allowed = tuple[str, ...] | None  # the workers that tasks may run on, or None for any

_ATTEMPTS = 4  # at one step, as many as Dask allows one task
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1TB"}
_OUT_OF_MEMORY = "See its log. If it ran out of memory, give a --memory below the workers' limit."


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A `Client.gather` that is cancelled, as by Ctrl-C, leaves tasks that end in `AllExit`."""
    return not (record.exc_info and isinstance(record.exc_info[1], AllExit))


class ClusterRuntime(Runtime):
    """Runs tasks on a client's workers. `threads` and `memory` are those of one worker."""

    is_local = False

    def __init__(self, client: Client, resources: Resources, workers: int = 1) -> None:
        self.client, self.usage, self._watch = client, Usage(), Watch(client)
        addresses = self._watch.workers(workers)
        present = [self._watch.live[address] for address in addresses]
        limits = [worker["memory_limit"] for worker in present if worker["memory_limit"]]
        super().__init__(
            min(worker["nthreads"] for worker in present),
            resources.memory or min(limits, default=memory_limit()),
        )
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        self._name = uuid.uuid4().hex
        self._unreachable: set[str] = set()  # workers that their peers have missed

    @property
    def processes(self) -> int:
        return max(1, len(self._watch.live))

    def workers(self) -> list[str]:
        """Return the workers' addresses. If there is none, wait a limited time for one."""
        return self._watch.workers()

    def summary(self) -> dict[str, int]:
        return asdict(self.usage)

    def scratch(self, store: Store, quota: int) -> Scratch:
        """Nothing stays in memory, where other workers could not read it."""
        if self._scratch is None:
            self._scratch = ScratchFolder(store, shared=True)
            self.check(partial(_sees, *self._scratch.open()))
        return Scratch(self._scratch)

    def agrees(self, question: Callable[[], object]) -> bool:
        own = question()
        return all(answer == own for answer in self._probe(question).values())

    def check(self, probe: Callable[[], str | None]) -> None:
        refuse(
            {f"worker {address}": fault for address, fault in self._probe(probe).items()},
            "Workers read and write the store themselves: put it on a shared disk, at the same "
            "path everywhere, or in a bucket whose credentials are in their environment.",
        )

    def dask_get(self, graph: Any, keys: Any, **_: Any) -> Any:
        def submit(workers: list[str], allowed: Allowed) -> Any:
            return self.client.get(graph, keys, workers=allowed, sync=False)

        return self._gather(submit, lambda futures: None)

    def map(
        self, function: Callable[[T], R], items: Iterable[T], advance: Advance | None = None
    ) -> list[R]:
        listed, sealed = list(items), tasks.Sealed(function)
        if len(listed) <= len(self._watch.live):  # so no worker would use its copy twice
            return self._map(lambda allowed: sealed, listed, advance)
        return self._map(partial(self._share, sealed), listed, advance)

    def _mapper(
        self, function: Callable[[T], R], advance: Advance | None
    ) -> Callable[[list[T]], list[R]]:
        share = cache(partial(self._share, tasks.Sealed(function)))
        return partial(self._map, share, advance=advance)

    def run_group(
        self, program: Callable[[Peers], R], most: int, listen: Callable[[Any], None]
    ) -> list[R]:
        present = self.workers()
        workers = ([w for w in present if w not in self._unreachable] or present)[:most]
        group = tasks.Group(f"dist-lp-{uuid.uuid4().hex}", self._name, workers, worker_timeout())
        reports: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        futures: list[Future[Any]] = []

        def pass_on_reports() -> None:
            while not reports.empty():
                listen(pickle.loads(reports.get()[1]))

        def look() -> None:
            pass_on_reports()
            self._require_all(workers)
            self._raise_refusal(futures)

        self.client.subscribe_topic(group.name, reports.put)
        try:
            self._watch.ask(workers, tasks.open_inbox, group)
            self._watch.require(workers)
            member = partial(self.client.submit, tasks.run_member, tasks.Sealed(program), group)
            with dask.config.set(_LARGE_GRAPHS):
                for rank, worker in enumerate(workers):
                    futures.append(member(rank, key=(group.name, rank), workers=[worker]))
            self.usage.tasks += len(futures)
            outcomes = self._fetch(futures, look)
            pass_on_reports()
            return _values(outcomes)
        except KilledWorker as error:
            raise WorkerLostError(f"The worker at {error.last_worker.address} was lost.") from None
        except WorkerLostError as error:
            self._unreachable.add(error.silent)
            raise
        finally:
            for future in futures:
                future.release()  # which stops the tasks that still run
            if self.client.status == "running":
                self.client.unsubscribe_topic(group.name)

    def _probe(self, question: Callable[[], object]) -> dict[str, Any]:
        """Return the workers' answers, of which there is at least one."""
        for _ in range(_ATTEMPTS):
            if answers := self._watch.ask(self.workers(), tasks.run_probe, tasks.Sealed(question)):
                return answers
        raise ClusterError(f"Each worker died as it looked at the files. {_OUT_OF_MEMORY}")

    def _share(self, function: tasks.Sealed, allowed: Allowed) -> Any:
        self.usage.tasks += 1
        return self.client.submit(tasks.share, function, workers=allowed, pure=False)

    def _map(
        self, share: Callable[[Allowed], Any], items: list[Any], advance: Advance | None
    ) -> list[Any]:
        if not items:
            return []
        shown = 0

        def show(done: int) -> None:
            nonlocal shown
            while advance is not None and shown < done:
                shown += 1
                advance()

        def look(futures: list[Future[Any]]) -> None:
            self._raise_refusal(futures)
            show(sum(future.done() for future in futures))

        values = _values(self._gather(partial(self._deal, share, items), look))
        show(len(items))
        return values

    def _deal(
        self,
        share: Callable[[Allowed], Any],
        items: list[Any],
        workers: list[str],
        allowed: Allowed,
    ) -> list[Future[Any]]:
        """Give each worker a run of the items. If any worker will do, the scheduler may move them.

        So a worker gets about the same blocks in every step, and finds them in its cache.
        Unprompted, the scheduler would put a few large tasks on the worker that holds the function.
        """
        name, shared, futures = uuid.uuid4().hex, share(allowed), []
        for worker, places in zip(workers, equal_runs(len(items), len(workers)), strict=False):
            futures += self.client.map(
                tasks.run_item,
                [tasks.Sealed(items[place]) for place in places],
                [shared] * len(places),
                [self.threads] * len(places),
                key=[(f"dist-lp-{name}", place) for place in places],
                workers=[worker],
                allow_other_workers=allowed is None,
            )
        self.usage.tasks += len(futures)
        return futures

    def _gather(
        self, submit: Callable[[list[str], Allowed], Any], look: Callable[[Any], None]
    ) -> Any:
        """Return the results of the futures from `submit`. Submit again if they cannot end."""
        for _ in range(_ATTEMPTS):
            workers, silent = self.workers(), self._watch.silent
            allowed = tuple(workers) if silent else None  # Dask would go on using a silent one
            with dask.config.set(_LARGE_GRAPHS):
                futures = submit(workers, allowed)
            listed = list(flatten(futures))
            try:
                return self._fetch(futures, partial(self._oversee, listed, allowed, look))
            except WorkerLostError as error:
                loss = error
            except KilledWorker as error:
                raise ClusterError(
                    f"One task was on {error.allowed_failures + 1} workers when they died, the "
                    f"last being {error.last_worker.address}. {_OUT_OF_MEMORY}"
                ) from None
            except Exception as error:
                if not isinstance(error, ClusterError):
                    self.workers()  # a new worker with other versions explains it better
                raise
            finally:
                for future in listed:
                    future.release()
        raise ClusterError(f"One step lost its workers {_ATTEMPTS} times. {loss} {_OUT_OF_MEMORY}")

    def _oversee(
        self, futures: list[Future[Any]], allowed: Allowed, look: Callable[[Any], None]
    ) -> None:
        """Raise WorkerLostError for a loss that Dask does not make good by itself."""
        look(futures)
        self.workers()
        if allowed is not None:
            self._watch.require(allowed)
        elif self._watch.silent:
            raise WorkerLostError(f"The worker at {min(self._watch.silent)} does not answer.")
        # If no worker runs for a moment, a task that prefers one is never given to another.
        client: Any = self.client
        keys = [future.key for future in futures if not future.done()]
        states = self._watch.ask_scheduler(lambda: client.scheduler.get_task_status(keys=keys))
        running = any(worker["status"] == "running" for worker in self._watch.live.values())
        if running and "no-worker" in states.values():
            raise WorkerLostError("The last worker was replaced.")

    def _raise_refusal(self, futures: list[Future[Any]]) -> None:
        """End the wait at the first task that has refused its work."""
        for future in futures:
            if future.done() and future.type is tasks.Refused:
                look = partial(self._require_all, list(self._watch.live))
                raise self._fetch(future, look).error

    def _require_all(self, workers: list[str]) -> None:
        self.workers()
        self._watch.require(workers)

    def _fetch(self, futures: Any, look: Callable[[], None]) -> Any:
        return self._watch.wait(partial(self.client.gather, futures, asynchronous=True), look)


def _sees(files: Files, folder: str) -> str | None:
    return None if files.names(folder) else f"it cannot see the store at {files.location}"


def _values(outcomes: Sequence[tasks.Done | tasks.Refused]) -> list[Any]:
    """Return the results of tasks and give their warnings, or raise the first error."""
    values = []
    for outcome in outcomes:
        if isinstance(outcome, tasks.Refused):
            raise outcome.error
        for message in outcome.warnings:
            warn(message)
        values.append(outcome.value)
    return values
