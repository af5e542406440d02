"""A private MinIO and a private Slurm, each on loopback and gone when its block ends."""

import asyncio
import functools
import multiprocessing
import os
import pkgutil
import re
import secrets
import shutil
import socket
import socketserver
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import forkserver
from pathlib import Path
from threading import Thread
from types import SimpleNamespace
from urllib.parse import urlsplit

import psutil

import dist_lp
from tests.conftest import lacking

LOOPBACK = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


def require(*programs):
    if absent := [program for program in programs if shutil.which(program) is None]:
        lacking(f"not installed: {', '.join(absent)}")


def succeeds(*command, **keywords):
    return subprocess.run(command, capture_output=True, check=False, **keywords).returncode == 0


def eventually(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening_hosts(pid):
    """The addresses on which a process and its descendants listen. Both loopbacks are one."""
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    sockets = [found for process in family for found in process.net_connections()]
    hosts = {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN}
    return {"127.0.0.1" if host == "::1" else host for host in hosts}


@functools.cache
def forking():
    """A context whose processes start at once: they are forks of one that has done the imports."""
    found = pkgutil.walk_packages(dist_lp.__path__, "dist_lp.")
    modules = [module.name for module in found if not module.name.endswith("__main__")]
    libraries = ["pandas", "pyarrow.csv", "pyarrow.parquet", "pytest", "scipy.sparse", "zarr"]
    forkserver.set_forkserver_preload([*modules, *libraries])
    forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


@contextmanager
def replaceable_workers(count, threads=1):
    """Yield a cluster whose workers may be killed. Their nannies replace them quickly."""
    import dask
    from distributed import LocalCluster

    forking()
    settings = {
        "distributed.worker.multiprocessing-method": "forkserver",
        # So long after a death, the cluster closes the nanny if its worker is dead again.
        "distributed.deploy.lost-worker-timeout": "1h",
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=count, threads_per_worker=threads, memory_limit="2GB", **LOOPBACK
        ) as cluster,
    ):
        yield cluster


@contextmanager
def daemon(command, log, env=None):
    with open(log, "wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
    try:
        yield process
    finally:
        process.terminate()
        process.wait(60)


@contextmanager
def running_minio(folder):
    """Yield the environment with which a client reaches the empty bucket `test`."""
    require("minio", "curl")
    address, key, secret = f"127.0.0.1:{free_port()}", secrets.token_hex(8), secrets.token_hex(16)
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "BROWSER": "off", "UPDATE": "off"}
    env = {f"MINIO_{name}": value for name, value in settings.items()} | {"HOME": str(folder)}
    command = [shutil.which("minio"), "server", "--address", address, folder / "data"]
    client = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": secret,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    with daemon(command, folder / "log", env):
        eventually(lambda: signed(client, "PUT", "test"), "MinIO")
        yield client


def signed(environment, method, path):
    """Make a request of MinIO that obstore cannot make, and say whether it succeeded."""
    user = f"{environment['AWS_ACCESS_KEY_ID']}:{environment['AWS_SECRET_ACCESS_KEY']}"
    options = ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", user, "--noproxy", "*"]
    options += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Length: 0"]
    return succeeds("curl", "-fX", method, *options, f"{environment['AWS_ENDPOINT_URL']}/{path}")


@contextmanager
def proxy(endpoint, pause=0.0):
    """Relay a loopback server, with a `pause` for each 64 KB. Yield its `url` and its traffic."""
    traffic = SimpleNamespace(requests=[], received=0)

    def relay(source, sink, upward):
        with suppress(OSError):
            while data := source.recv(2**16):
                if upward:
                    traffic.requests += re.findall(rb"([A-Z]{3,6}) (/\S*) HTTP/1", data)
                else:
                    traffic.received += len(data)
                time.sleep(pause * len(data) / 2**16)
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(endpoint).port)) as server:
                Thread(target=relay, args=(self.request, server, True), daemon=True).start()
                relay(server, self.request, False)

    with serving(Relay) as traffic.url:
        yield traffic


@contextmanager
def serving(handler):
    """Yield the URL of a loopback server that has this handler."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def running_ssh(folder):
    """Yield the port of a loopback SSH server. `key` and `known_hosts` in the folder suit it."""
    import asyncssh
    from distributed.utils import LoopRunner

    key, host_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    key.write_private_key(folder / "key")
    key.write_public_key(folder / "authorized_keys")
    children = []

    async def run(session):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        children.append(child := subprocess.Popen(f"exec {session.command}", shell=True, **pipes))
        await session.redirect(stdout=child.stdout, stderr=child.stderr, send_eof=False)
        while child.poll() is None:
            await asyncio.sleep(0.05)
        session.exit(child.returncode)

    runner = LoopRunner()
    runner.start()
    settings = {"server_host_keys": [host_key], "process_factory": run}
    settings["authorized_client_keys"] = str(folder / "authorized_keys")
    server = runner.run_sync(asyncssh.listen, "127.0.0.1", 0, **settings)
    known = f"[127.0.0.1]:{server.get_port()} {host_key.export_public_key().decode()}"
    (folder / "known_hosts").write_text(known)
    try:
        yield server.get_port()
    finally:
        for child in children:
            child.kill()
            child.wait()
        runner.loop.add_callback(server.close)
        runner.stop()


def _slurm_conf(folder):
    settings = {
        "ClusterName": "tests",
        "SlurmctldHost": "localhost(127.0.0.1)",
        "CommunicationParameters": "NoInAddrAny,NoCtldInAddrAny",
        "SlurmUser": "root",
        "AuthInfo": f"socket={folder}/socket",
        "StateSaveLocation": folder,
        "SlurmdSpoolDir": folder,
        "SlurmctldPidFile": folder / "controller.pid",
        "SlurmdPidFile": folder / "node.pid",
        "ProctrackType": "proctrack/linuxproc",
        "MailProg": "/bin/true",
        "KillWait": 2,
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU",
        "SchedulerParameters": "batch_sched_delay=0,sched_interval=1",
        "SlurmdParameters": "config_overrides",  # the node may claim more than the machine has
        "NodeName": "localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000",
        "PartitionName": "all Nodes=ALL Default=YES",
    }
    return "".join(f"{name}={value}\n" for name, value in settings.items())


@contextmanager
def running_slurm():
    """Yield the words that run a command beside a one-node Slurm.

    It lives in a network namespace that has only loopback, so its fixed ports clash with none.
    """
    require("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "nsenter")
    if not succeeds("unshare", "--net", "--uts", "true"):
        lacking("the private Slurm needs root, with the right to make a network namespace")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        folder.chmod(0o755)  # or munged refuses it
        (folder / "slurm.conf").write_text(_slurm_conf(folder))
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(64))
        # Slurm's resolver finds nothing on a machine whose only address is 127.0.0.1.
        network = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && hostname localhost"
        munge = ["munged", "-F", f"--socket={folder}/socket", f"--key-file={folder}/key"]
        munge += [f"--pid-file={folder}/munge.pid", f"--seed-file={folder}/seed"]
        first = ["unshare", "--net", "--uts", "sh", "-c", f'{network} && exec "$@"', "sh", *munge]
        holder = stack.enter_context(daemon(first, folder / "munge.log"))
        eventually((folder / "socket").exists, "munged")
        inside = ["nsenter", f"--target={holder.pid}", "--net", "--uts"]
        inside += ["env", f"SLURM_CONF={folder}/slurm.conf"]
        stack.enter_context(daemon([*inside, "slurmctld", "-D"], folder / "controller.log"))
        stack.enter_context(daemon([*inside, "slurmd", "-D"], folder / "node.log"))

        def listed(*command):
            return subprocess.run([*inside, *command], capture_output=True, check=False).stdout

        eventually(lambda: listed("sinfo", "-h", "-t", "idle", "-o", "%N").strip(), "Slurm")
        try:
            yield inside
        finally:
            listed("scancel", "--partition=all")
            eventually(lambda: not listed("squeue", "-h"), "Slurm's jobs to end")
