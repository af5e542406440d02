"""Finding the cluster to work on: a running one, one that a file describes, or the current one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
from distributed import Client, SpecCluster, Status

from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, OptionError, warn
from dist_lp.execution.recipe import TIMEOUT_KEY, WORKER_CONFIG, Recipe, read_recipe
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.execution.watch import worker_timeout
from dist_lp.progress import usage

_LEAST_START_SECONDS = 30  # that a cluster has to start or to stop, however short the timeout


@contextmanager
def open_cluster(resources: Resources) -> Iterator[ClusterRuntime | None]:
    """Yield a runtime whose workers are up, or None if there is no cluster to use.

    A client made here is the current one until the block ends.
    """
    with ExitStack() as stack:
        if resources.cluster:
            client, workers = _start(read_recipe(Path(resources.cluster), resources), stack)
        elif resources.scheduler:
            client, workers = _connect(resources.scheduler, stack), resources.workers or 1
        else:
            client, workers = _current(), 1
        if client is None:
            yield None
            return
        runtime = ClusterRuntime(client, resources, workers)
        stack.callback(runtime.close)
        stack.callback(usage.set, usage.get())
        usage.set(runtime.usage)
        yield runtime


def _current() -> Any:
    try:
        return Client.current()
    except ValueError:
        return None


def _connect(address: str, stack: ExitStack) -> Any:
    try:
        return _open_client(address, stack)
    except (OSError, RuntimeError, TypeError) as error:
        raise ClusterError(
            f"Cannot connect to a scheduler at {address}: {error}. Check that it is running, "
            "and that the address and the TLS settings are its own."
        ) from None
    except ValueError as error:
        raise OptionError(
            f"--scheduler must be an address such as tcp://host:8786, not {address!r}: {error}."
        ) from None


def _open_client(scheduler: Any, stack: ExitStack) -> Any:
    """Dask's own timeout does not cover the handshake with a frozen scheduler."""
    client = _in_time(partial(Client, scheduler, set_as_default=False), worker_timeout())
    stack.callback(_disconnect, client)
    stack.enter_context(client.as_current())
    return client


def _disconnect(client: Client) -> None:
    with suppress(TimeoutError):
        client.close(worker_timeout())


def _start(recipe: Recipe, stack: ExitStack) -> tuple[Any, int]:
    """Return a client of the new cluster, and the number of workers that it is to have."""
    timeout = {TIMEOUT_KEY: recipe.timeout} if recipe.timeout else {}
    stack.enter_context(dask.config.set(WORKER_CONFIG | timeout))
    limit = max(worker_timeout(), _LEAST_START_SECONDS)
    try:
        cluster = _in_time(partial(recipe.cls, **recipe.keywords), limit)
        stack.callback(_stop, cluster.close, limit)
        workers = recipe.workers or 1
        if recipe.jobs:
            _in_time(partial(cluster.sync, _submit, cluster, recipe.jobs), limit)
        elif isinstance(cluster, SpecCluster) and not cluster.new_spec:  # its hosts are fixed
            workers = recipe.workers or len(cluster.worker_spec)
        elif recipe.workers and recipe.workers != recipe.keywords.get("n_workers"):
            _in_time(partial(cluster.scale, recipe.workers), limit)
        return _open_client(cluster, stack), workers
    except Exception as error:  # a class named by the user may raise anything
        raise ClusterError(
            f"Cannot start {recipe.cls.__name__}: {str(error).strip()}\nCheck the cluster file."
        ) from error


def _stop(close: Callable[[], object], timeout: float) -> None:
    try:
        _in_time(close, timeout)
    except TimeoutError as error:
        warn(f"The cluster may still be running, as {error}. Stop it by hand.")


def _in_time(call: Callable[[], Any], timeout: float) -> Any:
    """Return `call()`. Cluster classes wait without end, as for a pod that never starts."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except Exception as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)  # an executor's is awaited at exit
    thread.start()
    thread.join(timeout)
    if not outcome.done():
        raise TimeoutError(f"it gave no answer within the timeout of {timeout:g} s")
    return outcome.result()


async def _submit(cluster: Any, jobs: int) -> None:
    """Submit one job after another. `scale` would only log the queue's refusal, and wait on."""
    try:
        for _ in range(jobs):
            cluster.worker_spec.update(cluster.new_worker_spec())
            await cluster
    finally:
        for job in cluster.workers.values():
            if job.status == Status.created:  # or closing the cluster would fail an assertion
                job.status = Status.failed
