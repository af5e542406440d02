"""Looking up one id as a store grows, and the cost of a store after many small updates.

python -m benchmarks.lookups [get] [updates] [--nodes N] [--updates N]

Targets: `get` within 2 times, reading under 1 MB. After the updates, 1.5 on disk and 1.3 in time.
"""

import argparse
import statistics
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import dist_lp
from benchmarks import common
from benchmarks.common import DIST_LP, planted, run_process, timed


def fitted(store, nodes):
    data = planted(nodes)
    run_process(
        [
            DIST_LP,
            "fit",
            store,
            "--edges",
            data.edges,
            "--labels",
            data.labels,
            "--method",
            "poisson",
        ]
    )
    return store


def side_by_side(calls, repeats):
    """Return each call's median seconds. They take turns, so that noise meets them alike."""
    rounds = [[timed(call)[0] for call in calls] for _ in range(repeats)]
    return list(map(statistics.median, zip(*rounds, strict=True)))


def look_ups(small, large):
    """Open each store anew and get one random id: in this process, and as a command."""
    rng, process = np.random.default_rng(0), psutil.Process()
    sizes = {store: dist_lp.open(store).info().nodes for store in (small, large)}

    def in_python(store):
        before = process.io_counters().read_chars
        dist_lp.open(store).get([int(rng.integers(sizes[store]))])
        return (process.io_counters().read_chars - before) / 1e6

    def as_command(store):
        run_process([DIST_LP, "get", store, rng.integers(sizes[store])])

    in_python(small)  # imports what a look-up needs
    read = [max(in_python(store) for _ in range(20)) for store in sizes]
    python = side_by_side([partial(in_python, store) for store in sizes], 101)
    command = side_by_side([partial(as_command, store) for store in sizes], 5)
    rows = [("open and get, ms", *(1e3 * s for s in python)), ("dist-lp get, s", *command)]
    return [[name, a, b, b / a] for name, a, b in [*rows, ("most read, MB", *read)]]


def small_changes(nodes):
    """Yield in turn ten edges between old nodes, a new node with five edges, and a label."""
    rng, truth, new = np.random.default_rng(0), np.load(planted(nodes).truth), nodes
    while True:
        yield {"add_edges": [tuple(rng.choice(nodes, 2, replace=False)) for _ in range(10)]}
        yield {"add_edges": [(new, old) for old in rng.choice(nodes, 5, replace=False)]}
        node, new = int(rng.integers(nodes)), new + 1
        yield {"add_labels": {node: int(truth[node])}}


def after_updates(folder, nodes, updates):
    """Compare a store that took the updates with a fresh fit of the same edges and labels."""
    data, changes, edges = planted(nodes), small_changes(nodes), []
    labels = dict(pd.read_csv(data.labels).to_numpy().tolist())
    fresh, aged = stores = folder / "fresh", fitted(folder / "aged", nodes)
    model = dist_lp.open(aged)
    for number in range(1, updates + 1):
        model.update(**(change := next(changes)))
        edges += change.get("add_edges", [])
        labels |= change.get("add_labels", {})
        if number % 100 == 0 or number == updates:
            model.gc(keep=1)
    old = pd.read_parquet(data.edges)
    dist_lp.fit(
        fresh,
        edges=pd.concat([old, pd.DataFrame(edges, columns=old.columns)]),
        labels=labels,
        method="poisson",
    )

    def export(store):
        dist_lp.open(store).export(folder / "out.csv")

    figures = {
        "on disk, MB": [disk_bytes(store) / 1e6 for store in stores],
        "export, s": side_by_side([partial(export, store) for store in stores], 7),
        "open, s": side_by_side([partial(dist_lp.open, store) for store in stores], 101),
    }
    models, following = list(map(dist_lp.open, stores)), list(islice(changes, 21))
    seconds = [[timed(partial(own.update, **change))[0] for own in models] for change in following]
    figures["the next update, s"] = np.median(seconds, axis=0).tolist()
    return [[name, a, b, b / a] for name, (a, b) in figures.items()]


def disk_bytes(store):
    return sum(path.stat().st_size for path in store.rglob("*") if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="get, updates or both, which is the default")
    parser.add_argument("--nodes", type=int, default=1_000_000, help="`get` also takes ten times")
    parser.add_argument("--updates", type=int, default=1000)
    asked, figures = parser.parse_args(), {}
    if "get" in (parts := asked.parts or ["get", "updates"]):
        with common.work_folder() as name:
            sizes = asked.nodes, 10 * asked.nodes
            figures["get"] = look_ups(*(fitted(Path(name, str(n)), n) for n in sizes))
        common.print_table(["one id", *(f"{n:,} nodes" for n in sizes), "ratio"], figures["get"])
    if "updates" in parts:
        with common.work_folder() as name:
            figures["updates"] = after_updates(Path(name), asked.nodes, asked.updates)
        headers = [f"{asked.nodes:,} nodes", "fresh", f"after {asked.updates:,} updates", "ratio"]
        common.print_table(headers, figures["updates"])
    common.save_figures("-".join(["lookups", *asked.parts]), figures)


if __name__ == "__main__":
    main()
