"""The client's watch over a cluster. Every wait for the scheduler or for workers goes through it.

Dask waits without end for a frozen process, and lets any worker join. Here a worker counts only
while it sends heartbeats, and only once it has shown the client's Python and dist-lp.
"""

import asyncio
import concurrent.futures
import pkgutil
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import dask
from distributed import Client
from distributed.comm.core import CommClosedError
from distributed.scheduler import heartbeat_interval

from dist_lp.about import __version__
from dist_lp.errors import ClusterError, OptionError
from dist_lp.execution.recipe import TIMEOUT_KEY, duration
from dist_lp.execution.runtime import WorkerLostError

_TIMEOUT_VARIABLE = "DASK_DIST_LP__WORKER_TIMEOUT"
_LONGER = f"To wait longer, set the cluster file's timeout or {_TIMEOUT_VARIABLE}."
_TICK = 0.2  # seconds between looks at the tasks and the workers
_MISSED_HEARTBEATS = 4  # that are allowed, however short the timeout
_PYTHON, _PACKAGE = "sys:version_info.minor", "dist_lp.about:__version__"


def worker_timeout() -> float:
    """Return the seconds for which a run waits for a first worker, or for any sign of life."""
    value = dask.config.get(TIMEOUT_KEY, "2m")
    try:
        return duration(value)
    except ValueError as wanted:
        raise OptionError(f"{_TIMEOUT_VARIABLE} must be {wanted}, not {value!r}.") from None


class Watch:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.live: dict[str, dict[str, Any]] = {}  # what the scheduler last said of each worker
        self.silent: set[str] = set()  # workers that it lists, but that send no heartbeats
        self._heartbeats: dict[str, tuple[float, float]] = {}  # the last, by its clock and ours
        self._paused_since: dict[str, float] = {}
        self._vetted: set[str] = set()
        found = [self._scheduler_has(name) for name in (_PYTHON, _PACKAGE)]
        _refuse_versions({"the scheduler": _version_fault(*found)})

    def workers(self, wanted: int = 1) -> list[str]:
        """Return the addresses of the workers, once there are at least `wanted`."""
        timeout = worker_timeout()
        deadline, demand = time.monotonic() + timeout, None
        while True:
            self._list()
            self._vet([address for address in self.live if address not in self._vetted])
            if len(workers := [a for a in self.live if a in self._vetted]) >= wanted:
                return workers
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The cluster has {len(workers)} workers after a wait of {timeout:g} s, and "
                    f"this run needs {wanted}. See the workers' logs, and check that they can "
                    f"reach the scheduler. {_LONGER}"
                )
            if demand is None:  # an adaptive cluster starts workers only for tasks that wait
                demand = self.client.submit(int, pure=False)
            time.sleep(0.05)

    def require(self, workers: Collection[str]) -> None:
        """Raise WorkerLostError if one of these was missing at the last look."""
        if lost := set(workers).difference(self.live):
            raise WorkerLostError(f"The worker at {min(lost)} was lost.")

    def wait(self, start: Callable[[], Any], look: Callable[[], object]) -> Any:
        """Await `start()` on the client's event loop, and call `look` at each tick."""

        async def awaited() -> Any:
            if self.client.status != "running":
                raise _scheduler_lost()
            try:
                return await start()
            except (concurrent.futures.CancelledError, CommClosedError) as error:
                raise _scheduler_lost() from error

        loop: Any = self.client.loop
        pending = asyncio.run_coroutine_threadsafe(awaited(), loop.asyncio_loop)
        try:
            while not concurrent.futures.wait([pending], _TICK).done:
                look()
            return pending.result()
        finally:
            pending.cancel()

    def ask_scheduler(self, start: Callable[[], Any]) -> Any:
        """Await what the scheduler answers by itself, and so at once."""
        patience = self._patience()
        deadline = time.monotonic() + patience

        def look() -> None:
            if time.monotonic() > deadline:
                raise ClusterError(
                    f"The scheduler has not answered for {patience:g} s. Every committed version "
                    f"is unchanged. See its log, or restart it. {_LONGER}"
                )

        try:
            return self.wait(start, look)
        except OSError as error:
            raise _scheduler_lost() from error

    def ask(self, workers: list[str], function: Callable[..., Any], value: Any) -> dict[str, Any]:
        """Return each worker's `function(value)`, or its error. One that is lost is left out."""
        answers: dict[str, Any] = {}
        deadline = time.monotonic() + self._patience()

        def look() -> None:
            self._list()
            self.require(workers)

        while workers:
            run = partial(self.client.run, function, value, workers=workers, on_error="return")
            with suppress(WorkerLostError):
                answers |= self.wait(partial(run, asynchronous=True), look)
                workers = [worker for worker in workers if isinstance(answers[worker], OSError)]
            if workers:  # that were not reached: they may be dying or frozen
                time.sleep(_TICK)
                self._list()
                workers = [worker for worker in workers if worker in self.live]
                if time.monotonic() > deadline and answers.keys() >= set(workers):
                    break
        return {worker: answer for worker, answer in answers.items() if worker in self.live}

    def _patience(self) -> float:
        least: float = _MISSED_HEARTBEATS * heartbeat_interval(len(self._heartbeats))
        return max(worker_timeout(), least)

    def _list(self) -> None:
        """`Client.scheduler_info` would hide a lost connection behind its last answer."""
        client: Any = self.client
        listed = self.ask_scheduler(lambda: client.scheduler.identity(n_workers=-1))["workers"]
        now, patience = time.monotonic(), self._patience()
        earlier, self._heartbeats = self._heartbeats, {}
        were_live, self.live, self.silent = set(self.live), {}, set()
        for address, worker in sorted(listed.items()):
            stamp, since = earlier.get(address, (None, now))
            if stamp != worker["last_seen"]:
                since = now
            self._heartbeats[address] = worker["last_seen"], since
            if now - since > patience:
                self.silent.add(address)
            elif worker["status"] in ("running", "paused"):
                self.live[address] = worker
        if were_live and were_live <= self.silent and not self.live:
            raise ClusterError(
                f"The worker at {min(were_live)} has not answered for {patience:g} s, and there is "
                f"no other. See its log, or restart it. {_LONGER}"
            )
        self._check_paused(now)

    def _check_paused(self, now: float) -> None:
        paused = [address for address, worker in self.live.items() if worker["status"] == "paused"]
        self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
        for address, since in self._paused_since.items():
            if now - since > worker_timeout():
                raise ClusterError(
                    f"Dask has kept the worker at {address} paused for {now - since:.0f} s, as "
                    "its memory is nearly full. Give a --memory below 80% of its limit."
                )

    def _vet(self, workers: list[str]) -> None:
        """A function of the standard library is pickled by name, so any Python can run it."""
        pythons = self.ask(workers, pkgutil.resolve_name, _PYTHON)
        packages = self.ask(list(pythons), pkgutil.resolve_name, _PACKAGE)
        _refuse_versions({f"worker {a}": _version_fault(pythons[a], packages[a]) for a in packages})
        self._vetted.update(packages)

    def _scheduler_has(self, name: str) -> Any:
        run = partial(self.client.run_on_scheduler, pkgutil.resolve_name, name, asynchronous=True)
        try:
            return self.ask_scheduler(run)
        except ImportError as error:
            return error


def refuse(faults: dict[str, Any], fix: str) -> None:
    """Raise an error that lists the processes that have a fault, if there are any."""
    lines = [f"  {where}: {fault}" for where, fault in faults.items() if fault]
    if len(lines) > 5:
        lines[5:] = [f"  and {len(lines) - 5} more"]
    if lines:
        raise ClusterError("\n".join(["The cluster cannot do this work.", *lines, fix]))


def _refuse_versions(faults: dict[str, str | None]) -> None:
    wanted = f"Python 3.{sys.version_info.minor} and dist-lp {__version__}"
    refuse(faults, f"Give the scheduler and every worker {wanted}, as this process has.")


def _version_fault(python: Any, package: Any) -> str | None:
    if isinstance(python, Exception):
        return f"the scheduler cannot reach it ({python})"
    if python != sys.version_info.minor:
        return f"it has Python 3.{python}"
    if isinstance(package, Exception):
        return f"it cannot import dist_lp ({package})"
    return None if package == __version__ else f"it has dist-lp {package}"


def _scheduler_lost() -> ClusterError:
    return ClusterError(
        "The connection to the scheduler was lost. Every committed version is unchanged. "
        "Run the command again once the scheduler is up: it goes on from its last checkpoint."
    )
