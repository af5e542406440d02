"""A group's task on a worker, which sends arrays straight to the other workers.

Messages go through each worker's own server and connection pool, so they use the cluster's TLS
settings and need no other port. The worker's event loop moves them while the task computes.
"""

import asyncio
import copy
import pickle
import queue
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from distributed import get_worker, secede
from distributed.protocol.serialize import to_serialize

from dist_lp.errors import DistLPError
from dist_lp.execution.machine import release_memory, reuse_freed_memory
from dist_lp.execution.runtime import Peers, WorkerLostError
from dist_lp.execution.tasks import Done, Refused, Sealed, refusal
from dist_lp.kernels.arrays import Array
from dist_lp.storage.draft import flushing_aside

_EXTENSION = "dist_lp_groups"  # also the name of the workers' handler for messages
_TICK = 0.1  # seconds between two checks by a task that waits
_PING_TICKS = 10  # after which it asks whether the peer that it waits for is still there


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
