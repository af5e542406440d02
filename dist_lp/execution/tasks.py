"""What runs on a cluster's workers, on behalf of the client."""

import asyncio
import pickle
import sys
import threading
from functools import cached_property
from typing import Any, NamedTuple

import cloudpickle
from distributed import get_worker

from dist_lp.errors import ClusterError, DistLPError, held_warnings
from dist_lp.execution.machine import reuse_freed_memory
from dist_lp.storage.draft import flushing_aside

_TEXT_LIBRARIES = ("huggingface_hub", "onnxruntime", "tokenizers")
_OTHER_EXTRAS = ("anndata", "deltalake", "networkx")  # each named after its library
_turns: dict[tuple[str, int], threading.Semaphore] = {}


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
