"""How long work would take on a cluster with a core for each process, and what it would send.

    python -m benchmarks.span [PART ...] [--scale SHARE] [--workers 1 8] [--baseline CHECKOUT]

Each process's CPU clock is read five times a second. Of each interval, the span counts the time of
the busiest process, and the time in which none ran. It is a model: it leaves out the network, and
processes that share a cache slow each other. It needs a quiet machine.

The part `link` takes root. It gives the real time of two workers across a link of 1 Gbit/s.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from benchmarks import common
from benchmarks.datasets import mnist_1m, planted
from benchmarks.workers import LOOPBACK, linked, running

WARMING = 0.1  # of the size: a first run, which imports and compiles


def graph(folder, scale):
    data = planted(round(10_000 * scale) * 1000, folder)
    return "fit", {"edges": data.edges, "labels": data.labels, "method": "poisson"}


def features(folder, scale):
    data = mnist_1m(round(1000 * scale) * 1000)
    return "fit", {"features": data.features, "labels": data.labels}


def texts(folder, scale):
    """Each is two banking77 texts of one class, end to end."""
    table = pd.read_csv(common.data_folder() / "text" / "banking77.csv.gz")
    first = table.sample(round(200_000 * scale), replace=True, random_state=0, ignore_index=True)
    rng, members = np.random.default_rng(0), table.groupby("label").text.agg(list)
    second = [own[rng.integers(len(own))] for own in members[first.label]]
    (first.text + " " + second).rename("text").to_csv(folder / "texts.csv", index=False)
    first.label[::100].rename_axis("id").to_csv(folder / "labels.csv")
    inputs = {"features": folder / "texts.csv", "labels": folder / "labels.csv"}
    return "fit", {**inputs, "text-column": "text", "embedder": "tfidf"}


def pu(folder, scale):
    data = mnist_1m(round(1000 * scale) * 1000)
    np.savetxt(folder / "known.txt", np.flatnonzero(np.load(data.truth) == 1)[:1000], "%d")
    return "pu", {"features": data.features, "positive-ids": folder / "known.txt"}


def both(folder, scale):
    """Features beside edges. They have nothing to do with each other."""
    edges = planted(round(1000 * scale) * 1000, folder).edges
    return "fit", {**features(folder, scale)[1], "edges": edges}


def recompute(folder, scale):
    return "recompute", {**features(folder, scale)[1], "method": "poisson"}


def link(folder, scale):
    return graph(folder, scale)


def _cpu(pid):
    """Return a process's CPU clock, whose id is that of Linux's `clock_getcpuclockid`."""
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        return 0.0


def _sent(pid):
    """Return the bytes that have crossed the link beside a process, or else its loopback."""
    rows = map(str.split, Path(f"/proc/{pid}/net/dev").read_text().splitlines()[2:])
    counters = {name: (int(row[0]), int(row[8])) for name, *row in rows}
    return sum(counters["wire:"]) if "wire:" in counters else counters["lo:"][1]


def _peak(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def measure(command, cluster, env):
    idle = [psutil.Process(pid).memory_info().rss for pid in cluster.workers]
    for pid in cluster.workers:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak
    sent, span, start = _sent(cluster.scheduler), 0.0, time.monotonic()
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, env=env)
        pids = [process.pid, cluster.scheduler, *cluster.workers]
        first = before = np.array([0.0, *map(_cpu, pids[1:])])
        then = start
        while process.poll() is None:
            time.sleep(0.2)
            clocks, now = np.maximum(before, list(map(_cpu, pids))), time.monotonic()
            used = clocks - before
            span += used.max() + max(0, now - then - used.sum())
            before, then = clocks, now
        if process.returncode:
            raise RuntimeError(f"{command} exited with {process.returncode}.")
        output.seek(0)
        summary = json.load(output)
    return {
        "span, s": float(span),
        "real, s": then - start,
        "solve, real s": summary["seconds"].get("solve", 0.0),
        "CPU, s": float((before - first).sum()),
        "client's CPU, s": float(before[0]),
        "sent, MB": (_sent(cluster.scheduler) - sent) / 1e6,
        "client_bytes, MB": summary["client_bytes"] / 1e6,
        "peak above idle, MB": float(max(np.subtract(list(map(_peak, cluster.workers)), idle)))
        / 1e6,
    }


def run(part, hosts, folder, given):
    env = {**os.environ, **({"PYTHONPATH": str(given.baseline)} if given.baseline else {})}
    with running(hosts, given.baseline) as cluster:
        for scale in (max(WARMING * given.scale, 0.005), given.scale):
            verb, options = part(folder, scale)
            flags = [word for name, value in options.items() for word in (f"--{name}", value)]
            if verb == "recompute":
                common.dist_lp("fit", folder / "store", *flags, baseline=given.baseline)
                flags = []
            words = [common.DIST_LP, verb, folder / "store", *flags, "--json", *cluster.flags]
            figures = measure([*hosts[0].enter, *words], cluster, env)
            shutil.rmtree(folder / "store")
    size = sum(path.stat().st_size for path in options.values() if isinstance(path, Path))
    return {"work": part.__name__, "workers": len(hosts), **figures, "input, MB": size / 1e6}


def main():
    parts = {part.__name__: part for part in (graph, features, texts, pu, both, recompute, link)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="the share of the full size")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--baseline", type=Path, help="run this checkout instead")
    given, rows = common.choose_parts(parser, list(parts), len(parts) - 1), []
    for name in given.parts:
        with common.work_folder() as folder:
            if name == "link":
                with linked() as hosts:
                    own = [run(link, hosts, Path(folder), given)]
            else:
                own = [run(parts[name], [LOOPBACK] * n, Path(folder), given) for n in given.workers]
        common.print_table(list(own[0]), [list(row.values()) for row in own])
        rows += own
    common.save_figures("span-baseline" if given.baseline else "span", rows)


if __name__ == "__main__":
    main()
