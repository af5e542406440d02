"""The cluster runtime, on real worker processes."""

import importlib
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client

from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, DistLPWarning, InputError, warn
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.execution.runtime import WorkerLostError
from dist_lp.execution.work import open_runtime
from dist_lp.readers.files import import_extra
from tests.services import replaceable_workers


@pytest.fixture(scope="module")
def own_cluster():
    """Workers that these tests may kill: their nannies replace them."""
    with replaceable_workers(2, threads=3) as running:
        yield running


@pytest.fixture
def runtime(own_cluster):
    with Client(own_cluster) as client:
        client.wait_for_workers(2, timeout=60)
        with open_runtime(Resources()) as opened:
            yield opened


def test_the_current_client_is_used_and_sized(runtime):
    assert not runtime.is_local
    assert (runtime.threads, runtime.slots, runtime.memory) == (3, 6, 2 * 10**9)
    assert ClusterRuntime(runtime.client, Resources(memory="1GB")).memory == 10**9


def test_results_come_in_order_with_progress(runtime):
    steps = []
    items = [(len, "abc"), {"a": [1]}, *range(20)]  # the first would be a task to Dask
    assert runtime.map(lambda item: item, items, lambda: steps.append(1)) == items
    assert len(steps) == len(items)
    assert list(runtime.stream(lambda n: n * n, iter(range(15)))) == [n * n for n in range(15)]
    assert runtime.map(abs, []) == []


def test_equal_tasks_all_run_and_are_spread(runtime):
    results = runtime.map(lambda _: (os.getpid(), os.urandom(8), time.sleep(0.1)), [0, 0])
    assert len({pid for pid, _, _ in results}) == 2
    assert len({noise for _, noise, _ in results}) == 2


def test_lowered_threads_limit_the_tasks_that_run_at_once(runtime):
    def span(_):
        start = time.monotonic()
        time.sleep(0.05)
        return os.getpid(), start, time.monotonic()

    runtime.threads = 1
    spans = sorted(runtime.map(span, range(12)))
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in zip(spans, spans[1:], strict=False))  # noqa: RUF007


def test_errors_and_warnings_reach_the_client_as_themselves(runtime):
    def refuse(n):
        if n == 3:
            raise InputError("row 3 is wrong")

    with pytest.raises(InputError, match="row 3 is wrong"):
        runtime.map(refuse, range(5))
    with pytest.raises(ZeroDivisionError):
        runtime.map(lambda n: 1 / n, range(5))
    with pytest.warns(DistLPWarning, match="look at 7"):
        runtime.map(lambda n: warn(f"look at {n}"), [7])


def test_a_killed_worker_costs_time_only(runtime, tmp_path):
    def square(n):
        if n == 4 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n * n

    assert runtime.map(square, range(30)) == [n * n for n in range(30)]
    assert (tmp_path / "killed").exists()


def test_a_group_trades_arrays_in_order_and_reports(runtime):
    def program(peers):
        [other] = peers.others
        for step in range(20):
            peers.send(other, np.full(50_000 * (step % 2) + 1, step))
        peers.report(peers.rank)
        steps = [int(peers.receive(other)[0][0]) for _ in range(20)]
        return steps, peers.all_gather(np.array([peers.rank])).tolist()

    reports = []
    assert runtime.run_group(program, 5, reports.append) == [(list(range(20)), [[0], [1]])] * 2
    assert sorted(reports) == [0, 1]


def waiting_for(harm, peers):
    if peers.rank == 1:
        harm()
    return peers.all_gather(np.zeros(1))


def refuse():
    raise InputError("mend this")


@pytest.mark.parametrize(
    ("harm", "error"),
    [
        (partial(divmod, 1, 0), ZeroDivisionError),
        (refuse, InputError),
        (partial(signal.raise_signal, signal.SIGKILL), WorkerLostError),
    ],
)
def test_a_group_ends_when_one_of_its_tasks_fails(runtime, harm, error):
    with pytest.raises(error):
        runtime.run_group(partial(waiting_for, harm), 2, print)
    assert runtime.run_group(lambda peers: peers.rank, 1, print) == [0]


def test_a_peer_without_a_heartbeat_is_left_out(runtime):
    pids, frozen = runtime.client.run(os.getpid), runtime.workers()[1]
    freeze = partial(signal.raise_signal, signal.SIGSTOP)
    try:
        with dask.config.set({"dist-lp.worker-timeout": "3s"}):
            with pytest.raises(WorkerLostError, match=frozen):
                runtime.run_group(partial(waiting_for, freeze), 2, print)
            assert runtime.run_group(lambda peers: peers.size, 2, print) == [1]
    finally:
        os.kill(pids[frozen], signal.SIGCONT)


def test_check_names_the_worker_that_cannot_see_the_store(runtime, tmp_path):
    runtime.check(lambda: None)
    with pytest.raises(ClusterError, match=r"worker tcp://.*: no such folder"):
        runtime.check(lambda: None if Path(tmp_path, "absent").exists() else "no such folder")


@pytest.mark.parametrize(
    ("library", "fix"),
    [("onnxruntime", "dist-lp[text]"), ("anndata", "dist-lp[anndata]"), ("cvxpy", "Install it")],
)
@pytest.mark.parametrize("explained", [False, True])
def test_a_missing_library_names_the_worker_and_the_extra(runtime, library, fix, explained):
    def use(_):
        with mock.patch.dict(sys.modules, {library: None}):
            return import_extra(library, "It") if explained else importlib.import_module(library)

    with pytest.raises(ClusterError, match=r"worker at tcp://\S+ lacks a library") as caught:
        runtime.map(use, [0])
    assert fix in str(caught.value)
