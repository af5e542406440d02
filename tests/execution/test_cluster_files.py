"""Cluster files, and the launch scripts under cluster/."""

import os
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import dask
import kubernetes_validate
import pytest
import yaml
from distributed import LocalCluster

from dist_lp.config.resources import Resources
from dist_lp.errors import ClusterError, OptionError
from dist_lp.execution import connect
from dist_lp.execution.recipe import read_recipe
from dist_lp.execution.work import open_runtime
from tests.services import (
    LOOPBACK,
    daemon,
    free_port,
    listening_hosts,
    require,
    running_ssh,
    succeeds,
)
from tests.workloads import fit_poisson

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
        ('type = "distributed.SSHCluster"\n[options]\nhots = []', "Did you mean 'hosts'"),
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

    def __init__(self, *, custom_cluster_spec, port_forward_cluster_ip=False):
        self.metadata, self.spec = custom_cluster_spec["metadata"], custom_cluster_spec["spec"]
        self.forwards = port_forward_cluster_ip


@pytest.fixture
def kube_cluster(monkeypatch):
    for module in ("dask_kubernetes", "dask_kubernetes.operator"):
        monkeypatch.setitem(sys.modules, module, SimpleNamespace(KubeCluster=KubeCluster))

    def new():
        recipe = read_recipe(CLUSTER / "kubernetes.toml", Resources())
        return recipe.cls(**recipe.keywords)

    return new


def manifests(kind):
    documents = yaml.safe_load_all((CLUSTER / "kubernetes.yaml").read_text())
    return [document for document in documents if document["kind"] == kind]


def test_the_kubernetes_file_gives_valid_pods_and_a_service(kube_cluster):
    scheduler, worker = (kube_cluster().spec[role] for role in ("scheduler", "worker"))
    specs = ("Pod", scheduler["spec"]), ("Pod", worker["spec"]), ("Service", scheduler["service"])
    for kind, spec in specs:
        document = {"apiVersion": "v1", "kind": kind, "metadata": {"name": "x"}, "spec": spec}
        assert kubernetes_validate.validate(document, "1.33", strict=True)


def test_two_commands_get_a_kubernetes_cluster_each(kube_cluster):
    first, second = kube_cluster(), kube_cluster()
    assert first.metadata["name"] != second.metadata["name"]
    for cluster in (first, second):
        name = cluster.metadata["name"]
        assert cluster.spec["scheduler"]["service"]["selector"]["dask.org/cluster-name"] == name
        assert f"tls://{name}-scheduler:8786" in str(cluster.spec["worker"])


def test_one_network_policy_covers_the_pods_of_both_kubernetes_files(kube_cluster):
    [policy] = manifests("NetworkPolicy")
    selected = policy["spec"]["podSelector"]
    assert policy["spec"]["ingress"] == [{"from": [{"podSelector": selected}]}]
    pods = [deployment["spec"]["template"]["metadata"] for deployment in manifests("Deployment")]
    for metadata in (*pods, kube_cluster().metadata):
        assert selected["matchLabels"].items() <= metadata["labels"].items()


@pytest.fixture
def tls(tmp_path):
    """A folder from make-tls.sh, and its settings for this process."""
    require("openssl")
    subprocess.run([CLUSTER / "make-tls.sh", tmp_path / "tls"], check=True, capture_output=True)
    settings = yaml.safe_load((tmp_path / "tls/tls.yaml").read_text())
    return tmp_path / "tls", dask.config.merge(dask.config.config, settings)


@pytest.mark.parametrize("file", ["kubernetes.toml", "kubernetes.yaml"])
def test_the_commands_of_the_kubernetes_files_make_a_cluster_with_tls(file, kube_cluster, tls):
    (folder, settings), cluster = tls, kube_cluster()
    mounted = (folder / "pods.yaml").read_text().replace('"/tls/', f'"{folder}/')
    (folder / "pods.yaml").write_text(mounted)
    ports = {port: str(free_port()) for port in ("8785", "8786", "8787")}
    here = {"^/tls": str(folder), "eth0": "lo", r"dist-lp(-\w+)?-scheduler": "127.0.0.1"}

    def moved(text):
        for pattern, replacement in here.items():
            text = re.sub(pattern, replacement, text)
        return re.sub(r"\b878[567]\b", lambda port: ports[port[0]], text)

    pods = [cluster.spec[role]["spec"] for role in ("scheduler", "worker")]
    if file.endswith("yaml"):
        pods = [deployment["spec"]["template"]["spec"] for deployment in manifests("Deployment")]
    with ExitStack() as stack:
        for (container,) in (pod["containers"] for pod in pods):
            words = container.get("command", []) + container.get("args", [])
            assert words[words.index("--dashboard-address") + 1].startswith("127.0.0.1:")
            words += [] if "--interface" in words else ["--host", "127.0.0.1"]
            env = {entry["name"]: moved(entry["value"]) for entry in container["env"]}
            log = folder / container["name"]
            stack.enter_context(daemon(list(map(moved, words)), log, os.environ | env))
        address = moved("tls://127.0.0.1:8786")
        with dask.config.set(settings), open_runtime(Resources(scheduler=address)) as runtime:
            assert (runtime.map(abs, [-1]), runtime.threads) == ([1], 2)
            assert runtime.workers()[0].startswith("tls://")
        if file.endswith("toml"):  # KubeCluster's way in, which needs no certificate
            scheduler = cluster.spec["scheduler"]
            [port] = [p["port"] for p in scheduler["service"]["ports"] if p["name"] == "tcp-comm"]
            assert cluster.forwards
            with open_runtime(Resources(scheduler=moved(f"tcp://127.0.0.1:{port}"))) as runtime:
                assert runtime.run_group(lambda peers: peers.size, 1, print) == [1]
            probe = scheduler["spec"]["containers"][0]["readinessProbe"]["exec"]["command"]
            assert succeeds(*map(moved, probe))


class GatewayCluster:
    """As dask-gateway's: no Cluster of Dask's, with its server's options, and no first worker."""

    started = ()

    def __init__(self, address=None, **server_options):
        self._local = LocalCluster(n_workers=0, processes=False, protocol="tcp", **LOOPBACK)
        self.scheduler_address, self.status = self._local.scheduler_address, "running"
        self.loop, self.scale, self.close = self._local.loop, self._local.scale, self._local.close
        GatewayCluster.started = self._local, server_options

    def __await__(self):
        return self._local.__await__()


def test_a_class_that_is_no_cluster_of_dasks_is_started_and_stopped(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask_gateway", SimpleNamespace(GatewayCluster=GatewayCluster))
    text = 'type = "dask_gateway.GatewayCluster"\nworkers = 2\n[options]\nworker_cores = 4'
    with open_runtime(Resources(cluster=str(written(tmp_path, text)))) as runtime:
        assert (len(runtime.workers()), runtime.map(abs, [-1])) == (2, [1])
    local, options = GatewayCluster.started
    assert (local.status.name, options) == ("closed", {"worker_cores": 4})


def test_a_cluster_that_never_starts_ends_the_wait(tmp_path, monkeypatch):
    release = threading.Event()
    monkeypatch.setitem(sys.modules, "pods", SimpleNamespace(PendingCluster=release.wait))
    monkeypatch.setattr(connect, "_LEAST_START_SECONDS", 0)
    path = written(tmp_path, 'type = "pods.PendingCluster"\ntimeout = "0.2s"')
    ending = pytest.raises(ClusterError, match=r"no answer within the timeout of 0\.2 s")
    with ending, open_runtime(Resources(cluster=str(path))):
        pass
    release.set()


def test_an_ssh_cluster_is_started_with_its_dashboards_on_loopback(tmp_path):
    with running_ssh(tmp_path) as port:
        text = f"""
            type = "distributed.SSHCluster"
            [options]
            hosts = ["127.0.0.1", "127.0.0.1"]
            scheduler_options = {{ host = "127.0.0.1", port = 0 }}
            worker_options = {{ host = "127.0.0.1", nthreads = 3 }}
            worker_class = "distributed.Worker"
            [options.connect_options]
            port = {port}
            client_keys = ["{tmp_path}/key"]
            known_hosts = "{tmp_path}/known_hosts"
            config = []
            agent_path = ""
        """
        with open_runtime(Resources(cluster=str(written(tmp_path, text)))) as runtime:
            assert (runtime.map(abs, [-1]), runtime.threads) == ([1], 3)
            assert listening_hosts(os.getpid()) == {"127.0.0.1"}


def test_an_adaptive_cluster_is_asked_for_a_worker(tmp_path):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    loopback["worker_dashboard_address"] = "127.0.0.1:0"
    with LocalCluster(n_workers=0, processes=False, **loopback) as cluster, cluster.get_client():
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=100)
        model = fit_poisson(tmp_path, edges=[(1, 2), (2, 3), (3, 4)], labels={1: "x", 4: "y"})
    assert list(model.predictions().compute()["label"]) == list("xxyy")


def test_the_kubernetes_manifests_are_valid():
    for document in yaml.safe_load_all((CLUSTER / "kubernetes.yaml").read_text()):
        assert kubernetes_validate.validate(document, "1.33", strict=True)


def test_the_image_copies_what_the_package_is_built_from():
    lines = (CLUSTER / "Dockerfile").read_text().splitlines()
    copied = {name for line in lines if line.startswith("COPY") for name in line.split()[1:-1]}
    assert copied == {"pyproject.toml", "README.md", "dist_lp"}
    assert any("'/source[text]'" in line for line in lines)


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


def test_launch_scripts_serve_over_tls(tls, tmp_path, monkeypatch):
    folder, settings = tls
    monkeypatch.setenv("DASK_CONFIG", str(folder / "tls.yaml"))
    address = f"tls://127.0.0.1:{free_port()}"
    with launched(address, tmp_path, [{}]) as processes:
        with (
            dask.config.set(settings),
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
