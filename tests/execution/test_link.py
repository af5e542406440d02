"""Two workers at the ends of a real link of 1 Gbit/s, which is cut in the middle of a solve."""

import subprocess
import sys
from pathlib import Path

from benchmarks.workers import linked, running
from tests.conftest import ROOT, lacking
from tests.services import require, succeeds
from tests.workloads import assert_same_model, fit_poisson, planted


def fit(store):
    edges, labels = planted(1200)
    fit_poisson(store, edges=edges, labels=labels, block_rows=256)


def set_link(state):
    subprocess.run(["ip", "link", "set", "wire", state], check=True)


def cut_in_next_solve(seconds):
    """On a worker: cut the link in place of a halo, and restore it after `seconds`, if any."""
    import itertools
    import threading

    from dist_lp.propagation.halo import Halo

    send, counter = Halo.send, itertools.count(1)

    def cut_and_send(halo, steps, *rows):
        if steps.dtype == "int8" and next(counter) == 3:
            set_link("down")
            if seconds:
                threading.Timer(seconds, set_link, ["up"]).start()
        send(halo, steps, *rows)

    Halo.send = cut_and_send


def fit_across(address, folder):
    """As the client, beside the first worker. Print how many workers ended each solve."""
    import dask
    from distributed import Client

    from dist_lp.propagation import engine, shares

    def watched(*given, **keywords):
        version, [team] = run(*given, **keywords)
        sizes.append(len(team))
        return version, [team]

    run, engine.run_partitions, shares.SHARE_ENTRIES = engine.run_partitions, watched, 1
    engine.most_teams = lambda columns: 1
    with Client(address, timeout=120) as client:
        client.wait_for_workers(2, timeout=120)
        near = [min(client.nthreads())]
        for store, seconds, patience in (("blip", 0.5, "60s"), ("outage", None, "3s")):
            client.run(cut_in_next_solve, seconds, workers=near)
            sizes = []
            with dask.config.set({"dist-lp.worker-timeout": patience}):
                fit(Path(folder, store))
            print(sizes[0])
        set_link("up")
        sizes = []
        fit(Path(folder, "restored"))
        print(sizes[0])


def test_a_cut_link_costs_time_only(tmp_path):
    require("unshare", "nsenter", "ip", "tc")
    if not succeeds("unshare", "--net", "ip", "link", "add", "type", "veth"):
        lacking("a link needs root, with the right to make network namespaces")
    with linked() as hosts, running(hosts) as cluster:
        fit(tmp_path / "expected")
        client = [sys.executable, "-m", "tests.execution.test_link", cluster.flags[1], tmp_path]
        done = subprocess.run(
            [*hosts[0].enter, *client], cwd=ROOT, capture_output=True, text=True, timeout=280
        )
    assert done.stdout.split() == ["2", "1", "2"], done.stderr
    for store in ("blip", "outage", "restored"):
        assert_same_model(tmp_path / store, tmp_path / "expected")


if __name__ == "__main__":
    fit_across(*sys.argv[1:])
