"""Cluster files, and the launch scripts under cluster/."""

import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask
import kubernetes_validate
import pytest
import yaml
from distributed import LocalCluster

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, OptionError
from dist_lp.execution.choice import open_runtime
from dist_lp.execution.recipe import read_recipe
from tests.services import daemon, free_port, listening_hosts, require

CLUSTER = Path(__file__).parents[2] / "cluster"


def written(tmp_path, text):
    (tmp_path / "cluster.toml").write_text(text)
    return tmp_path / "cluster.toml"


def test_the_local_file_starts_workers_on_loopback_and_flags_override_it():
    resources = Resources(cluster=str(CLUSTER / "local.toml"), workers=1, memory="900MB")
    with open_runtime(resources) as runtime:
        assert runtime.map(lambda _: os.getpid(), [0]) != [os.getpid()]
        (worker,) = runtime.client.scheduler_info(n_workers=-1)["workers"].values()
        assert (worker["nthreads"], worker["memory_limit"]) == (1, 900_000_000)
        assert listening_hosts(os.getpid()) == {"127.0.0.1"}
    with open_runtime(Resources()) as runtime:
        assert runtime.is_local


def test_a_class_is_started_by_name(tmp_path):
    text = 'type = "distributed.LocalCluster"\n[options]\nn_workers = 3\nprocesses = false'
    with open_runtime(Resources(cluster=str(written(tmp_path, text)))) as runtime:
        assert len(runtime.workers()) == 3
        assert listening_hosts(os.getpid()) == {"127.0.0.1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("wokers = 2", "Unknown key 'wokers'. Did you mean 'workers'"),
        ('type = "slrum"', "Did you mean 'slurm'"),
        ('type = "slurm"\n[options]\nwaltime = "1"', "Did you mean 'walltime'"),
        ("[options]\nlocal_dir = 'x'", "Did you mean 'local_directory'"),
        ('type = "slurm"', "must ask for memory"),
        ('type = "absent.Cluster"', "Cannot import absent.Cluster"),
        ('type = "pathlib.Path"', "not a Dask cluster class"),
        ('type = "distributed.SpecCluster"\nthreads = 2', "its own keywords"),
        ("workers = 0", ": workers must be a whole number"),
        ('[options]\nn_workers = "two"', "n_workers must be a whole number"),
        ("[options]\nn_workers = -1", "n_workers must be a whole number"),
        ('type = "slurm"\n[options]\nprocesses = 0', "processes must be a whole number"),
        ('type = "slurm"\n[options]\nscheduler_options = 3', "scheduler_options must be a table"),
        ('type = "slurm"\n[options]\njob_script_prologue = "module load x"', "must be a list"),
        ('timeout = "soon"', "timeout must be a time"),
        ("options = 3", "must be a table"),
        ("workers = ", "not TOML"),
    ],
)
def test_a_wrong_file_is_refused(tmp_path, text, message):
    with pytest.raises(OptionError, match=rf"cluster\.toml.*{message}"):
        read_recipe(written(tmp_path, text), Resources())


def test_a_queue_has_the_settings_of_its_config_name(tmp_path):
    path = written(tmp_path, 'type = "slurm"\n[options]\nconfig_name = "large"')
    with dask.config.set({"jobqueue.large": {"memory": "9GB", "cores": 3}}):
        keywords = read_recipe(path, Resources()).keywords
    assert (keywords["memory"], keywords["cores"]) == ("9GB", 3)


def test_queued_workers_leave_loopback_only_if_the_file_says_so(tmp_path):
    keywords = read_recipe(CLUSTER / "slurm.toml", Resources()).keywords
    assert keywords["scheduler_options"]["host"] == keywords["worker_extra_args"][-1] == "127.0.0.1"
    text = (CLUSTER / "slurm.toml").read_text().replace("# interface", "interface")
    keywords = read_recipe(written(tmp_path, text), Resources()).keywords
    assert keywords["scheduler_options"] == {"dashboard_address": "127.0.0.1:0"}
    assert keywords["worker_extra_args"] == ["--dashboard-address", "127.0.0.1:0"]


class KubeCluster:
    """The keywords of dask-kubernetes' class, which cannot start without a Kubernetes."""

    scheduler_address = None

    def __init__(self, *, custom_cluster_spec):
        self.spec = custom_cluster_spec["spec"]


@pytest.fixture
def operator_spec(monkeypatch):
    for module in ("dask_kubernetes", "dask_kubernetes.operator"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(KubeCluster=KubeCluster))
    recipe = read_recipe(CLUSTER / "kubernetes.toml", Resources())
    return recipe.cls(**recipe.keywords).spec


def test_the_kubernetes_file_gives_valid_pods_and_a_service(operator_spec):
    scheduler, worker = operator_spec["scheduler"], operator_spec["worker"]
    specs = ("Pod", scheduler["spec"]), ("Pod", worker["spec"]), ("Service", scheduler["service"])
    for kind, spec in specs:
        document = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}
        assert kubernetes_validate.validate(document, "1.33", strict=True)


@pytest.mark.parametrize("file", ["kubernetes.toml", "kubernetes.yaml"])
def test_the_commands_of_the_kubernetes_files_make_a_cluster(file, operator_spec, tmp_path):
    pods = [operator_spec[role]["spec"] for role in ("scheduler", "worker")]
    if file.endswith("yaml"):
        documents = yaml.safe_load_all((CLUSTER / file).read_text())
        pods = [d["spec"]["template"]["spec"] for d in documents if d["kind"] == "Deployment"]
    port = str(free_port())
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        for (container,) in (pod["containers"] for pod in pods):
            words = container.get("command", []) + container.get("args", [])
            words = [
                w.replace("dist-lp-scheduler", "127.0.0.1").replace("8786", port) for w in words
            ]
            words += ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
            env = {entry["name"]: entry["value"] for entry in container.get("env", [])}
            env |= {**os.environ, "DASK_SCHEDULER_ADDRESS": address}
            stack.enter_context(daemon(words, tmp_path / container["name"], env))
        with open_runtime(Resources(scheduler=address)) as runtime:
            assert (runtime.map(abs, [-1]), runtime.threads) == ([1], 2)


def test_an_adaptive_cluster_is_asked_for_a_worker(tmp_path):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    with LocalCluster(n_workers=0, processes=False, **loopback) as cluster, cluster.get_client():
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        model = dist_lp.fit(tmp_path, edges=[(1, 2), (2, 3), (3, 4)], labels={1: "x", 4: "y"})
    assert list(model.predictions().compute()["label"]) == list("xxyy")


def test_the_kubernetes_manifests_are_valid():
    for document in yaml.safe_load_all((CLUSTER / "kubernetes.yaml").read_text()):
        assert kubernetes_validate.validate(document, "1.33", strict=True)


def test_the_image_copies_what_the_package_is_built_from():
    lines = (CLUSTER / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == {"pyproject.toml", "README.md", "dist_lp"}


def test_an_absent_scheduler_is_reported():
    address = f"tcp://127.0.0.1:{free_port()}"
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(ClusterError, match=f"Cannot connect to a scheduler at {address}"),
        open_runtime(Resources(scheduler=address)),
    ):
        pass


@contextmanager
def launched(address, folder, environments):
    """A scheduler and one worker for each environment, from the launch scripts."""
    with ExitStack() as stack:
        scheduler = [CLUSTER / "start-scheduler.sh", address]
        processes = [stack.enter_context(daemon(scheduler, folder / "scheduler.log"))]
        for number, extra in enumerate(environments):
            command, log = [CLUSTER / "start-workers.sh", address], folder / f"{number}.log"
            processes.append(stack.enter_context(daemon(command, log, os.environ | extra)))
        yield processes


def test_launch_scripts_serve_over_tls(tmp_path, monkeypatch):
    require("openssl")
    subprocess.run([CLUSTER / "make-tls.sh", tmp_path / "tls"], check=True, capture_output=True)
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "tls/tls.yaml"))
    settings = yaml.safe_load((tmp_path / "tls/tls.yaml").read_text())
    address = f"tls://127.0.0.1:{free_port()}"
    with launched(address, tmp_path, [{}]) as processes:
        with (
            dask.config.set(dask.config.merge(dask.config.config, settings)),
            open_runtime(Resources(scheduler=address)) as runtime,
        ):
            assert runtime.map(abs, [-1, -2]) == [1, 2]
            assert runtime.workers()[0].startswith("tls://127.0.0.1:")
            assert [listening_hosts(process.pid) for process in processes] == [{"127.0.0.1"}] * 2
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "0.5s"}),
            pytest.raises(ClusterError, match="TLS settings"),
            open_runtime(Resources(scheduler=address)),
        ):
            pass


def test_a_failed_connection_leaves_dask_usable():
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}),
        pytest.raises(ClusterError, match="Cannot connect"),
        open_runtime(Resources(scheduler=f"tcp://127.0.0.1:{free_port()}")),
    ):
        pass
    assert dask.delayed(abs)(-1).compute() == 1
