"""What runs on a cluster's workers, on behalf of the client."""

import asyncio
import pickle
import threading
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker

from dist_lp.errors import DistLPError, held_warnings
from dist_lp.execution.machine import reuse_freed_memory
from dist_lp.storage.flushing import flushing_aside

_turns: dict[tuple[str, int], threading.Semaphore] = {}


class Sealed:
    """A value on its way to a worker. Neither Dask nor the scheduler looks inside it."""

    def __init__(self, value: Any) -> None:
        self._pickled = cloudpickle.dumps(value)

    def __getstate__(self) -> dict[str, Any]:
        return {"_pickled": self._pickled}

    def __sizeof__(self) -> int:
        return len(self._pickled)

    @cached_property
    def value(self) -> Any:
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
    except DistLPError as error:
        return Refused(error)
    finally:
        held_warnings.reset(token)


async def run_probe(probe: Sealed) -> str | None:
    """Run off the event loop, which must go on sending heartbeats."""
    try:
        fault: str | None = await asyncio.to_thread(lambda: probe.value())
    except DistLPError as error:
        return str(error)
    return fault
