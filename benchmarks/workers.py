"""Clusters of one-thread worker processes: on loopback, or at the two ends of a slow link."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from dist_lp.execution.recipe import WORKER_CONFIG

MEMORY = "4GB"  # of each worker


class Host(NamedTuple):
    address: str
    enter: tuple[str, ...] = ()  # the words that run a command there


class Cluster(NamedTuple):
    flags: tuple[object, ...]  # for a command that is to use it
    scheduler: int  # process ids
    workers: list[int]


LOOPBACK = Host("127.0.0.1")


@contextmanager
def _process(command, **keywords):
    with subprocess.Popen(list(map(str, command)), **keywords) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def running(hosts, baseline=None):
    """Start a scheduler on the first host and a worker on each, of this checkout or `baseline`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"tcp://{hosts[0].address}:{port}"
    env = {f"DASK_{key.upper().replace('.', '__')}": str(v) for key, v in WORKER_CONFIG.items()}
    env |= {"DASK_LOGGING__DISTRIBUTED": "error", "OMP_NUM_THREADS": "1"}
    env |= {"PYTHONPATH": str(baseline)} if baseline else {}
    with ExitStack() as stack:

        def start(host, role, *words):
            python = [*host.enter, sys.executable, "-P", "-m", f"distributed.cli.dask_{role}"]
            places = "--host", host.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
            command = [*python, *words, *places]
            return stack.enter_context(_process(command, env={**os.environ, **env})).pid

        scheduler = start(hosts[0], "scheduler", "--port", port)
        size = "--nthreads", 1, "--memory-limit", MEMORY, "--no-nanny"
        workers = [start(host, "worker", address, *size) for host in hosts]
        yield Cluster(("--scheduler", address, "--workers", len(hosts)), scheduler, workers)


@contextmanager
def linked(rate="1gbit"):
    """Yield two hosts: new network namespaces, whose only link is a veth pair named `wire`.

    It takes root. The namespaces have no name, and end with their processes.
    """
    with ExitStack() as stack:
        hosts, holders = [], []
        for number in (1, 2):
            holder = stack.enter_context(
                _process(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
            )
            while os.readlink(f"/proc/{holder.pid}/ns/net") == os.readlink("/proc/self/ns/net"):
                time.sleep(0.01)
            hosts.append(Host(f"192.0.2.{number}", ("nsenter", f"--target={holder.pid}", "--net")))
            holders.append(holder.pid)
        run_on(hosts[0], f"ip link add wire type veth peer name wire netns {holders[1]}")
        for host in hosts:
            run_on(host, f"ip address add {host.address}/30 dev wire")
            run_on(host, f"tc qdisc add dev wire root tbf rate {rate} burst 256kb latency 50ms")
            run_on(host, "ip link set wire up")
            run_on(host, "ip link set lo up")
        yield hosts


def run_on(host, command):
    subprocess.run([*host.enter, *command.split()], check=True)
