"""Running one-thread workers against threads, on one machine.

`python -m benchmarks.cluster [PART ...] [--scale SHARE]`. The client is a process of its own, and
its start counts. `--scale 0.1` takes a tenth of the rows.
"""

import argparse
import json
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import dask
from distributed import Client, LocalCluster

from benchmarks import common
from benchmarks.datasets import as_csv, mnist_1m, planted
from dist_lp.execution.recipe import WORKER_CONFIG

MEMORY = "4GB"  # of each worker, and of the process with two threads
LOOPBACK = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}


@contextmanager
def running(workers):
    """Yield the flags for a new cluster, which has a current client, or for two threads."""
    if not workers:
        yield "--workers", 2, "--memory", MEMORY
        return
    size = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": MEMORY}
    with (
        dask.config.set(WORKER_CONFIG),
        LocalCluster(**size, **LOOPBACK, silence_logs="ERROR") as cluster,
        Client(cluster),
    ):
        yield "--scheduler", cluster.scheduler_address


def summary_of(run, title):
    summary = json.loads(run.stdout)
    print(f"{title}: {run.seconds:.1f} s", summary["seconds"], file=sys.stderr)
    return summary


def mnist(folder, scale):
    data, whole, solve = mnist_1m(int(1_000_000 * scale)), {}, {}
    for workers in (0, 2):
        with running(workers) as flags:
            common.fit(mnist_1m(100_000), folder / "store", *flags)  # imports and compiles
            run = common.fit(data, folder / "store", *flags)
        shutil.rmtree(folder / "store")
        whole[workers] = run.seconds
        solve[workers] = summary_of(run, f"MNIST on {workers} workers")["seconds"]["solve"]
    return [
        ["MNIST-1M, solve: two workers over two threads", solve[2] / solve[0], "at most 1.4"],
        ["MNIST-1M, fit: two workers over two threads", whole[2] / whole[0], "at most 1.2"],
    ]


def edge_list(name, data, small, folder):
    """`small` has a tenth of the nodes. Each side first runs it, which imports and compiles."""
    runs, before = {}, {}
    for workers in (0, 2, 1):
        with running(workers) as flags:
            before[workers] = common.fit_and_export(small, folder, *flags, out="out/")
            runs[workers] = common.fit_and_export(data, folder, *flags, out="out/")
        summary_of(runs[workers], f"{name} on {workers} workers")
    thread = common.fit_and_export(data, folder, "--workers", 1, "--memory", MEMORY, out="out/")
    size = data.edges.stat().st_size + data.labels.stat().st_size
    threads, one, two = (runs[workers].seconds for workers in range(3))
    moved, peak = json.loads(runs[2].stdout)["client_bytes"], runs[2].peak_bytes
    return [
        [f"{name}, fit and export: two workers over two threads", two / threads, "at most 1.2"],
        [f"{name}: one worker over two", one / two, "at least 1.6"],
        [f"{name}: one thread over two", thread.seconds / threads, ""],
        [f"{name}: client_bytes, % of the input", 100 * moved / size, "under 2"],
        [f"{name}: the client's peak, MB", peak / 1e6, "at most 400"],
        [f"{name}: that over its peak at 1M nodes", peak / before[2].peak_bytes, "at most 1.1"],
    ]


def parquet(folder, scale):
    data, small = (planted(round(nodes * scale) * 1000) for nodes in (10_000, 1000))
    return edge_list("Planted-10M, Parquet", data, small, folder)


def csv(folder, scale):
    graphs = (planted(round(nodes * scale) * 1000) for nodes in (10_000, 1000))
    data, small = (as_csv(graph, folder, text=False) for graph in graphs)
    return edge_list("Planted-10M, CSV", data, small, folder)


def main():
    parts = {part.__name__: part for part in (mnist, parquet, csv)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    given, figures = common.choose_parts(parser, list(parts), len(parts)), {}
    with common.work_folder() as folder:
        for name in given.parts:
            figures[name] = parts[name](Path(folder), given.scale)
            common.print_table(["work", "measured", "target"], figures[name])
    common.save_figures("cluster", figures)


if __name__ == "__main__":
    main()
