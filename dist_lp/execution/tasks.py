"""What runs on a cluster's workers: plain tasks, and those of a group, which talk to each other.

A group's messages go through each worker's own server and connection pool, so they use the
cluster's TLS settings and need no other port. Its event loop moves them while the task computes.
"""

import asyncio
import copy
import pickle
import queue
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle
from distributed import get_worker, secede
from distributed.protocol.serialize import to_serialize

from dist_lp.errors import ClusterError, DistLPError, held_warnings
from dist_lp.execution.machine import release_memory, reuse_freed_memory
from dist_lp.execution.runtime import Peers, WorkerLostError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.draft import flushing_aside

_TEXT_LIBRARIES = ("huggingface_hub", "onnxruntime", "tokenizers")
_OTHER_EXTRAS = ("anndata", "deltalake", "networkx")  # each named after its library
_turns: dict[tuple[str, int], threading.Semaphore] = {}
_EXTENSION = "dist_lp_groups"  # also the name of the workers' handler for messages
_TICK = 0.1  # seconds between two checks by a task that waits
_PING_TICKS = 10  # after which it asks whether the peer that it waits for is still there


class Sealed:
    """A value on its way to a worker. Neither Dask nor the scheduler looks inside it."""

    def __init__(self, value: Any) -> None:
        self._pickled, self._python = cloudpickle.dumps(value), sys.version_info.minor

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled, "_python": self._python}

    def __sizeof__(self) -> int:
        return len(self._pickled)

    @cached_property
    def value(self) -> Any:
        if self._python != sys.version_info.minor:  # the client's bytecode would crash it
            raise ClusterError(
                f"The worker at {get_worker().address} has Python 3.{sys.version_info.minor}. "
                f"Give every worker Python 3.{self._python}, as the client has."
            )
        return pickle.loads(self._pickled)


class Done(NamedTuple):
    value: Any
    warnings: list[str]


class Refused(NamedTuple):
    """Returned, not raised: a worker would log a traceback for what the user can mend."""

    error: DistLPError


def share(function: Sealed) -> Sealed:
    """As a task's result, and not scattered data, it is made again if its workers die."""
    return function


def run_item(item: Sealed, function: Sealed, threads: int) -> Done | Refused:
    """Run `function(item)`, as one of at most `threads` such calls on this worker."""
    reuse_freed_memory()
    messages: list[str] = []
    token = held_warnings.set(messages)
    try:
        turn = _turns.setdefault((get_worker().address, threads), threading.Semaphore(threads))
        with flushing_aside(), turn:
            value = function.value(item.value)
        return Done(value, messages)
    except (DistLPError, ImportError) as error:
        return refusal(error)
    finally:
        held_warnings.reset(token)


def refusal(error: DistLPError | ImportError) -> Refused:
    """Hand an error to the client. If a library is missing, say that this worker lacks it."""
    cause = error if isinstance(error, ImportError) else error.__cause__ or error.__context__
    if not isinstance(cause, ImportError):
        return Refused(pickle.loads(pickle.dumps(error)))  # a traceback would keep the arrays
    library = (cause.name or "").partition(".")[0]
    if library in _TEXT_LIBRARIES:
        fix = "Run pip install 'dist-lp[text]' on every worker."
    elif library in _OTHER_EXTRAS:
        fix = f"Run pip install 'dist-lp[{library}]' on every worker."
    else:
        fix = "Install it on every worker."
    address = get_worker().address
    return Refused(ClusterError(f"The worker at {address} lacks a library: {cause}. {fix}"))


async def run_probe(probe: Sealed) -> str | None:
    """Run off the event loop, which must go on sending heartbeats."""
    try:
        fault: str | None = await asyncio.to_thread(lambda: probe.value())
    except DistLPError as error:
        return str(error)
    return fault


@dataclass(frozen=True)
class Group:
    name: str  # also the topic of its reports
    run: str  # the same for all the groups of one run
    workers: Sequence[str]
    timeout: float  # the seconds without an answer after which a peer counts as lost


class _Inbox:
    """What has arrived for one task."""

    def __init__(self, size: int, turn: threading.Lock) -> None:
        self.arrays = [queue.SimpleQueue[tuple[Array, Any]]() for _ in range(size)]
        self.turn = turn  # held by the task, so that its successor waits until its memory is free


class _Inboxes:
    """A worker's extension: the inbox of each group that it is in."""

    def __init__(self) -> None:
        self.by_group: dict[str, _Inbox] = {}
        self.turns: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()

    def deliver(self, group: str, sender: int, array: Array | None, tag: Any) -> None:
        """Take in a message. One without an array is a ping."""
        if array is not None and group in self.by_group:
            self.by_group[group].arrays[sender].put((array, tag))


def open_inbox(group: Group, dask_worker: Any) -> None:
    """Make a worker ready for messages, before any task of the group starts."""
    inboxes = dask_worker.extensions.setdefault(_EXTENSION, _Inboxes())
    dask_worker.handlers[_EXTENSION] = inboxes.deliver
    turn = inboxes.turns.setdefault(group.run, threading.Lock())
    inboxes.by_group[group.name] = _Inbox(len(group.workers), turn)


def run_member(program: Sealed, group: Group, rank: int) -> Done | Refused:
    """Run `program(peers)` as one task of a group."""
    worker = get_worker()
    inboxes = worker.extensions.get(_EXTENSION, _Inboxes()).by_group
    if group.name not in inboxes:  # the worker has restarted, at the same address
        return Refused(WorkerLostError(f"The worker at {worker.address} was lost."))
    reuse_freed_memory()
    release_memory()  # what earlier tasks have left
    secede()  # two groups that each held a thread which the other needs would wait for ever
    try:
        inbox = inboxes[group.name]
        with closing(_WorkerPeers(worker, group, rank, inbox)) as peers, inbox.turn:
            with flushing_aside():
                value = copy.copy(program).value(peers)  # workers in one process share no state
            peers.flush()
            return Done(value, [])
    except (DistLPError, ImportError) as error:
        return refusal(error)
    finally:
        del inboxes[group.name]


class _WorkerPeers(Peers):
    def __init__(self, worker: Any, group: Group, rank: int, inbox: _Inbox) -> None:
        super().__init__(self._report, rank, len(group.workers))
        self._worker, self._group, self._inbox = worker, group, inbox
        self._task = worker.state.tasks[worker.get_current_task()]
        self._in_order = {other: asyncio.Lock() for other in self.others}
        self._sending: list[Future[None]] = []
        self._start = partial(asyncio.run_coroutine_threadsafe, loop=worker.loop.asyncio_loop)

    def send(self, rank: int, array: Array | None, tag: Any = None) -> None:
        self._check()
        self._sending.append(self._start(self._send(rank, array, tag)))

    def receive(self, rank: int) -> tuple[Array, Any]:
        while True:
            for _ in range(_PING_TICKS):
                with suppress(queue.Empty):
                    return self._inbox.arrays[rank].get(timeout=_TICK)
                self._check()
            self.send(rank, None)

    def flush(self) -> None:
        """Wait until all that was sent has arrived."""
        while wait(self._sending, _TICK).not_done:
            self._check()
        self._check()

    def close(self) -> None:
        for future in self._sending:
            future.cancel()

    def _report(self, value: Any) -> None:
        self._check()
        self._worker.log_event(self._group.name, pickle.dumps(value))

    def _check(self) -> None:
        """Raise the error of a send that failed, and stop if the client has given up the group."""
        if self._task.state == "cancelled":
            raise WorkerLostError("The client has given up this group of workers.")
        for future in [future for future in self._sending if future.done()]:
            self._sending.remove(future)
            future.result()

    async def _send(self, rank: int, array: Array | None, tag: Any) -> None:
        address = self._group.workers[rank]
        deliver = getattr(self._worker.rpc(address), _EXTENSION)
        message = {"group": self._group.name, "sender": self.rank, "tag": tag}
        async with self._in_order[rank]:
            try:
                sent = deliver(array=to_serialize(array), **message)
                await asyncio.wait_for(sent, self._group.timeout)
            except OSError:  # timeouts too
                error = WorkerLostError(f"The worker at {address} does not answer.")
                error.silent = address
                raise error from None
