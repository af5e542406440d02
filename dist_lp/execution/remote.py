"""The runtime of a Dask cluster. No wait in it is without end, whatever becomes of the workers."""

import asyncio
import concurrent.futures
import itertools
import logging
import pickle
import pkgutil
import queue
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, TypeAlias, TypeVar

import dask
from distributed import Client, Future, KilledWorker
from distributed.client import AllExit

from dist_lp.about import __version__
from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, warn
from dist_lp.execution import tasks
from dist_lp.execution.connect import (
    await_workers,
    list_workers,
    reaching_scheduler,
    scheduler_lost,
    worker_timeout,
)
from dist_lp.execution.machine import memory_limit
from dist_lp.execution.runtime import Peers, Runtime, WorkerLostError
from dist_lp.execution.scratch import Scratch, ScratchFolder
from dist_lp.execution.worker_group import Group, open_inbox, run_member
from dist_lp.progress import Advance, Usage
from dist_lp.storage.interface import Files
from dist_lp.storage.store import Store

T = TypeVar("T")
R = TypeVar("R")
Shared: TypeAlias = "tasks.Sealed | Future[Any]"  # the function that all tasks of a map call

_TICK = 0.2  # seconds between looks at the tasks and the workers
_VERSION = "dist_lp.about:__version__"
_LARGE_GRAPHS = {"distributed.admin.large-graph-warning-threshold": "1TB"}


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """A `Client.gather` that is cancelled, as by Ctrl-C, leaves tasks that end in `AllExit`."""
    return not (record.exc_info and isinstance(record.exc_info[1], AllExit))


class ClusterRuntime(Runtime):
    """Runs tasks on a client's workers. `threads` and `memory` are those of one worker."""

    is_local = False

    def __init__(self, client: Client, resources: Resources) -> None:
        workers = await_workers(client, 1).values()
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
        super().__init__(
            min(worker["nthreads"] for worker in workers),
            resources.memory or min(limits, default=memory_limit()),
        )
        logging.getLogger("asyncio").addFilter(_is_worth_logging)
        self.client, self.usage = client, Usage()
        self._worker_count = len(workers)
        self._paused_since: dict[str, float] = {}
        self._name = uuid.uuid4().hex
        self._silent: set[str] = set()  # workers that the scheduler lists, but peers cannot reach

    @property
    def slots(self) -> int:
        return self.threads * self._worker_count

    def workers(self) -> list[str]:
        """Return the workers' addresses. If there is none, wait a limited time for one."""
        addresses = list(await_workers(self.client, 1))
        self._worker_count = len(addresses)
        return addresses

    def summary(self) -> dict[str, int]:
        return asdict(self.usage)

    def scratch(self, store: Store, quota: int) -> Scratch:
        """Nothing stays in memory, where other workers could not read it."""
        if self._scratch is None:
            self._scratch = ScratchFolder(store, shared=True)
            self.check(partial(_sees, *self._scratch.open()))
        return Scratch(self._scratch)

    def agrees(self, question: Callable[[], object]) -> bool:
        own, answers = question(), self._ask_workers(tasks.run_probe, tasks.Sealed(question))
        return all(answer == own for answer in answers.values())

    def check(self, probe: Callable[[], str | None]) -> None:
        """Refuse workers that lack this version of the package, or for which `probe` has a text."""
        # The standard library's function reaches a worker that could not unpickle one of ours.
        versions = self._ask_workers(pkgutil.resolve_name, _VERSION)
        try:
            versions["the scheduler"] = self.client.run_on_scheduler(pkgutil.resolve_name, _VERSION)
        except ImportError as error:
            versions["the scheduler"] = error
        _refuse(
            {where: _version_fault(found) for where, found in versions.items()},
            f"Install dist-lp {__version__} on the scheduler and on every worker.",
        )
        _refuse(
            self._ask_workers(tasks.run_probe, tasks.Sealed(probe)),
            "Workers read and write the store themselves: put it on a shared disk, at the same "
            "path everywhere, or in a bucket whose credentials are in their environment.",
        )

    def map(
        self, function: Callable[[T], R], items: Iterable[T], advance: Advance | None = None
    ) -> list[R]:
        listed = list(items)
        if not listed:
            return []
        few = len(listed) <= self._worker_count  # so no worker would use its copy twice
        shared = tasks.Sealed(function) if few else self._share(function)
        return self._map(shared, listed, advance or _unseen)

    def stream(
        self, function: Callable[[T], R], items: Iterable[T], advance: Advance | None = None
    ) -> Iterator[R]:
        shared, rest = self._share(function), iter(items)
        while wave := list(itertools.islice(rest, self.slots)):
            yield from self._map(shared, wave, advance or _unseen)

    def run_group(
        self, program: Callable[[Peers], R], most: int, listen: Callable[[Any], None]
    ) -> list[R]:
        present = self.workers()
        workers = ([worker for worker in present if worker not in self._silent] or present)[:most]
        group = Group(f"dist-lp-{uuid.uuid4().hex}", self._name, workers, worker_timeout())
        reports: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        futures: list[Future[Any]] = []

        def pass_on_reports() -> None:
            while not reports.empty():
                listen(pickle.loads(reports.get()[1]))

        def look() -> None:
            pass_on_reports()
            for lost in set(workers).difference(list_workers(self.client)):
                raise WorkerLostError(f"The worker at {lost} was lost.")
            for future in futures:
                if future.done() and future.type is tasks.Refused:
                    raise self._await(self._fetch([future]), lambda: None)[0].error

        self.client.subscribe_topic(group.name, reports.put)
        try:
            opening = partial(self.client.run, open_inbox, group, workers=workers)
            self._await(partial(opening, on_error="ignore", asynchronous=True), look)
            member = partial(self.client.submit, run_member, tasks.Sealed(program), group)
            with dask.config.set(_LARGE_GRAPHS):
                for rank, worker in enumerate(workers):
                    futures.append(member(rank, key=(group.name, rank), workers=[worker]))
            self.usage.tasks += len(futures)
            outcomes = self._await(self._fetch(futures), look)
            pass_on_reports()
            return _values(outcomes)
        except KilledWorker as error:
            raise WorkerLostError(f"The worker at {error.last_worker.address} was lost.") from None
        except WorkerLostError as error:
            self._silent.add(error.silent)
            raise
        finally:
            for future in futures:
                future.release()  # which stops the tasks that still run
            if self.client.status == "running":
                self.client.unsubscribe_topic(group.name)

    def _share(self, function: Callable[[T], R]) -> Future[Any]:
        with dask.config.set(_LARGE_GRAPHS):
            shared: Future[Any] = self.client.submit(
                tasks.share, tasks.Sealed(function), pure=False
            )
        self.usage.tasks += 1
        return shared

    def _map(self, shared: Shared, items: list[Any], advance: Advance) -> list[Any]:
        futures = self._deal(shared, items)
        unfinished = set(futures)
        self.usage.tasks += len(futures)

        def look() -> None:
            for future in [future for future in unfinished if future.done()]:
                unfinished.remove(future)
                if future.type is tasks.Refused:
                    raise self._await(self._fetch([future]), lambda: None)[0].error
                advance()

        try:
            outcomes = self._await(self._fetch(futures), look)
        except KilledWorker as error:
            raise ClusterError(
                f"One task was on {error.allowed_failures + 1} workers when they died, the last "
                f"being {error.last_worker.address}. See its log. If it ran out of memory, "
                "give a --memory below the workers' limit."
            ) from None
        finally:
            for future in futures:
                future.release()
        values = _values(outcomes)
        for _ in unfinished:
            advance()
        return values

    def _deal(self, shared: Shared, items: list[Any]) -> list[Future[Any]]:
        """Deal the items out in turn, and leave the scheduler free to move them.

        Unprompted, it would put a few large tasks all on the one worker that holds `shared`.
        """
        workers, name = self.workers(), uuid.uuid4().hex
        futures: list[Any] = [None] * len(items)
        with dask.config.set(_LARGE_GRAPHS):
            for first, worker in enumerate(workers[: len(items)]):
                places = range(first, len(items), len(workers))
                futures[first :: len(workers)] = self.client.map(
                    tasks.run_item,
                    [tasks.Sealed(items[place]) for place in places],
                    [shared] * len(places),
                    [self.threads] * len(places),
                    key=[(f"dist-lp-{name}", place) for place in places],
                    workers=[worker],
                    allow_other_workers=True,
                )
        return futures

    def _fetch(self, futures: Sequence[Future[Any]]) -> Callable[[], Any]:
        return lambda: self.client.gather(list(futures), asynchronous=True)

    def _await(self, start: Callable[[], Any], look: Callable[[], None]) -> Any:
        """Await `start()` on the client's event loop, and watch over the cluster meanwhile."""

        async def awaited() -> Any:
            try:
                return await start()
            except concurrent.futures.CancelledError:
                raise scheduler_lost() from None

        loop: Any = self.client.loop
        pending = asyncio.run_coroutine_threadsafe(awaited(), loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([pending], _TICK).done:
                look()
                self._check_alive()
            return pending.result()
        finally:
            pending.cancel()

    def _check_alive(self) -> None:
        now, workers = time.monotonic(), await_workers(self.client, 1)
        paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        for address, since in self._paused_since.items():
            if now - since > worker_timeout():
                raise ClusterError(
                    f"Dask has kept the worker at {address} paused for {now - since:.0f} s, as "
                    "its memory is nearly full. Give a --memory below 80% of its limit."
                )

    def _ask_workers(self, function: Callable[..., Any], argument: Any) -> dict[str, Any]:
        """Return each worker's answer or error. One that died meanwhile is left out."""
        with reaching_scheduler():
            answers = self.client.run(function, argument, on_error="return")
        alive = self.workers()
        return {f"worker {address}": answers[address] for address in alive if address in answers}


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


def _unseen() -> None:
    """The progress of work that nobody watches."""


def _version_fault(found: Any) -> str | None:
    if isinstance(found, Exception):
        return f"it cannot import dist_lp ({found})"
    return None if found == __version__ else f"it has dist-lp {found}"


def _refuse(faults: dict[str, Any], fix: str) -> None:
    lines = [f"  {where}: {fault}" for where, fault in faults.items() if fault]
    if lines:
        more = [f"  and {len(lines) - 5} more"] if len(lines) > 5 else []
        raise ClusterError("\n".join(["The cluster cannot do this work.", *lines[:5], *more, fix]))
