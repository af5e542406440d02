"""No wait is without end: workers that die, freeze or differ, and a scheduler that does."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Status, get_worker

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError
from dist_lp.execution import tasks
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.execution.work import open_runtime
from dist_lp.progress import Display, display
from tests.conftest import ROOT
from tests.services import daemon, eventually, free_port, replaceable_workers
from tests.workloads import assert_same_model, blobs, fit_poisson

SHORT = {"dist-lp.worker-timeout": "2s"}


@contextmanager
def on_workers(count):
    with replaceable_workers(count) as cluster, Client(cluster) as client:
        yield cluster, ClusterRuntime(client, Resources(), count)


def pids(cluster):
    return {nanny.worker_address: nanny.pid for nanny in cluster.workers.values()}


def kill_all(cluster, killed):
    """A nanny gives up if its worker dies while it starts, so wait for each to be running."""

    def running():
        processes = [nanny.process for nanny in cluster.workers.values()]
        return all(p.status == Status.running and p.pid not in (None, *killed) for p in processes)

    eventually(running, "the workers")
    for pid in pids(cluster).values():
        os.kill(pid, signal.SIGKILL)
        killed.append(pid)


def replace_all(cluster):
    count = len(cluster.workers)
    for workers in (0, count):
        cluster.scale(workers)
        cluster.sync(lambda: cluster)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


@contextmanager
def in_each_phase(harm):
    """Call `harm` once in each phase, when its first tasks are submitted. Yield those phases."""
    fetch, harmed, due = ClusterRuntime._fetch, [], []

    class Phases(Display):
        @contextmanager
        def phase(self, name, total):
            due[:] = [name]
            yield lambda: None
            due.clear()

    def harming(runtime, futures, look):
        if due:
            harmed.append(due.pop())
            harm()
        return fetch(runtime, futures, look)

    token = display.set(Phases())
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(ClusterRuntime, "_fetch", harming)
            yield harmed
    finally:
        display.reset(token)


def write_texts():
    """Texts whose words tell the class, and whose neighbours mostly tell something else."""
    rows = pd.DataFrame({"id": range(240)})
    noise = np.random.default_rng(0).integers(100, 130, (240, 8)).astype(str)
    rows["text"] = [f"{('yes', 'no')[n % 2]} {' '.join(noise[n])}" for n in rows["id"]]
    rows.to_csv("texts.csv", index=False)
    pd.DataFrame({"id": range(80), "label": ["a", "b"] * 40}).to_csv("labels.csv", index=False)


def test_a_run_goes_on_when_its_only_worker_is_killed_in_each_phase(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_texts()
    options = {"features": "texts.csv", "labels": "labels.csv", "text_column": "text"}
    options |= {"embedder": "tfidf", "method": "auto"}
    fit_poisson("expected", **options).export("expected-out/")
    with on_workers(1) as (cluster, _), in_each_phase(partial(kill_all, cluster, [])) as harmed:
        fit_poisson("store", **options).export("out/")
    assert dist_lp.open("store").info().chosen == "blend"
    assert set(harmed) >= {"read", "embed", "neighbours", "graph", "learn", "solve", "export"}
    found, expected = pd.read_parquet("out"), pd.read_parquet("expected-out")
    assert found[["id", "label"]].equals(expected[["id", "label"]])


def test_a_run_goes_on_when_all_workers_are_replaced_in_each_phase(tmp_path):
    features, labels = blobs(300)
    options = {"features": features, "labels": labels, "method": "zhou", "scale": "standard"}
    fit_poisson(tmp_path / "expected", **options)
    with on_workers(2) as (cluster, _), in_each_phase(partial(replace_all, cluster)) as harmed:
        fit_poisson(tmp_path / "store", **options)
    assert set(harmed) >= {"scale", "neighbours", "graph", "solve"}
    assert_same_model(tmp_path / "store", tmp_path / "expected")


def test_a_task_that_kills_every_worker_ends_the_run():
    with on_workers(1) as (_, runtime), pytest.raises(ClusterError, match="out of memory"):
        runtime.map(signal.raise_signal, [signal.SIGKILL])


def test_a_run_ends_if_no_worker_comes_back():
    ending = pytest.raises(ClusterError, match="0 workers after a wait of 2 s")
    with on_workers(1) as (cluster, runtime), dask.config.set(SHORT), ending:
        runtime.map(time.sleep, [0] + [0.3] * 40, lambda: cluster.scale(0))


def address(_):
    return get_worker().address


def summed(runtime):
    with dask.config.set(scheduler=runtime.dask_get):
        return da.arange(100, chunks=5).sum().compute()


@pytest.mark.parametrize(
    ("work", "expected"),
    [
        (lambda runtime: len(set(runtime.map(address, range(9)))), 1),
        (lambda runtime: list(runtime.stream(abs, range(-5, 0))), [5, 4, 3, 2, 1]),
        (lambda runtime: runtime.agrees(int), True),
        (lambda runtime: len(ClusterRuntime(runtime.client, Resources()).workers()), 1),
        (summed, 4950),
    ],
    ids=["map", "stream", "question", "start", "collection"],
)
def test_a_frozen_worker_is_left_out_after_the_timeout(work, expected):
    with (
        on_workers(2) as (cluster, runtime),
        dask.config.set(SHORT),
        frozen(max(pids(cluster).values())),
    ):
        assert work(runtime) == expected


def test_a_run_ends_if_its_only_worker_is_frozen():
    with on_workers(1) as (cluster, runtime), dask.config.set(SHORT):
        [(where, pid)] = pids(cluster).items()
        with frozen(pid), pytest.raises(ClusterError, match=f"{where} has not answered for 2 s"):
            runtime.check(lambda: None)


@contextmanager
def standing(folder, python=sys.executable, env=None):
    """Yield the address and the process of a scheduler that has one worker."""
    where, dask_command = f"tcp://127.0.0.1:{free_port()}", [python, "-m", "dask"]
    worker = [*dask_command, "worker", where, "--no-nanny", "--nthreads", "1"]
    worker += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with (
        daemon([ROOT / "cluster/start-scheduler.sh", where], folder / "scheduler.log") as scheduler,
        daemon(worker, folder / "worker.log", env) as process,
    ):
        try:
            yield where, scheduler
        finally:
            process.kill()  # it would look for its scheduler first


def test_a_frozen_or_dead_scheduler_ends_the_wait(tmp_path):
    with standing(tmp_path) as (where, scheduler):
        resources = Resources(scheduler=where)
        with open_runtime(resources):
            pass  # the daemons are up, so a short timeout will do
        with dask.config.set(SHORT), ExitStack() as thaw:
            with (
                pytest.raises(ClusterError, match="scheduler has not answered for 2 s"),
                open_runtime(resources) as runtime,
            ):
                thaw.enter_context(frozen(scheduler.pid))
                runtime.map(abs, [1, 2])
            with pytest.raises(ClusterError, match="Cannot connect"), open_runtime(resources):
                pass
            thaw.close()
            with (
                pytest.raises(ClusterError, match="connection to the scheduler was lost"),
                open_runtime(resources) as runtime,
            ):
                runtime.map(time.sleep, [0] + [0.3] * 20, scheduler.kill)


OTHER_SOFTWARE = {
    "it has dist-lp 0.0.1": "import dist_lp.about; dist_lp.about.__version__ = '0.0.1'",
    "it cannot import dist_lp": "import sys; sys.modules['dist_lp.about'] = None",
    "it has Python 3.99": (
        "import collections, sys; "
        "fields = collections.namedtuple('Version', 'major minor micro releaselevel serial'); "
        "sys.version_info = fields(3, 99, 0, 'final', 0)"
    ),
}


@pytest.mark.parametrize("fault", OTHER_SOFTWARE)
def test_a_worker_with_other_software_is_refused_whenever_it_joins(fault):
    with on_workers(1) as (cluster, runtime):
        cluster.new_spec["options"] = {
            **cluster.new_spec["options"],
            "preload": [OTHER_SOFTWARE[fault]],
        }
        refused = partial(pytest.raises, ClusterError, match=rf"tcp://\S+ .*{fault[3:]}")
        with refused():
            runtime.map(time.sleep, [0] + [0.1] * 300, lambda: cluster.scale(2))
        with refused():
            ClusterRuntime(runtime.client, Resources())


def test_a_worker_never_loads_the_bytecode_of_another_python():
    function = tasks.Sealed(lambda: "ran")
    function._python += 1
    with on_workers(1) as (_, runtime):
        outcome = runtime.client.submit(tasks.run_item, function, function, 1).result()
    assert f"has Python 3.{sys.version_info.minor}. Give every worker" in str(outcome.error)


def other_python():
    """Dask's own libraries run on another Python as they are installed here."""
    installed = Path(sys.base_prefix).parent.glob("3.*/bin/python")  # as pyenv lays them out
    on_path = (shutil.which(f"python3.{minor}") for minor in range(11, 16))
    env = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    test = f"import sys; assert sys.version_info[1] not in (*range(11), {sys.version_info.minor})"
    for python in [*installed, *filter(None, on_path)]:
        command = [python, "-c", f"{test}; import distributed"]
        if subprocess.run(command, env=env, capture_output=True).returncode == 0:
            return python, env
    pytest.skip("there is no other Python that can run Dask")


@pytest.mark.filterwarnings("ignore:Mismatched versions")
def test_a_worker_of_another_python_is_refused_at_the_start(tmp_path):
    with (
        standing(tmp_path, *other_python()) as (where, _),
        pytest.raises(ClusterError, match=r"worker tcp://\S+ it has Python 3\.\d+"),
    ):
        fit_poisson(tmp_path / "store", edges=[(1, 2)], labels={1: "a"}, scheduler=where)
    assert not (tmp_path / "store").exists()
