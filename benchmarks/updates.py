"""Small updates of an open model, commit included, against our own fit and cold solve.

python -m benchmarks.updates [mnist] [planted] [--scale S]
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import dist_lp
from benchmarks import common
from benchmarks.common import DIST_LP, mnist_1m, planted, run_process, timed

HEADERS = ["change", "seconds", "baseline", "its seconds", "ratio", "target", "MB", "process, s"]


def measure(model, kind, make, repeats):
    """Return the median seconds and megabytes of some updates, and the seconds of one process."""
    runs = [timed(partial(model.update, **{kind: make()})) for _ in range(repeats)]
    store, seconds = Path(model.info().store), statistics.median(took for took, _ in runs)
    written = statistics.median(summary.bytes_written for _, summary in runs) / 1e6
    flag = "--" + kind.replace("_", "-")
    process = run_process([DIST_LP, "update", store, flag, saved(kind, make(), store.parent)])
    return seconds, written, process.seconds


def saved(kind, change, folder):
    if kind == "add_nodes":
        np.save(folder / "new.npy", change)
        return folder / "new.npy"
    rows, names = (
        (change.items(), "id label") if kind == "add_labels" else (change, "source target")
    )
    pd.DataFrame(list(rows), columns=names.split()).to_csv(folder / "new.csv", index=False)
    return folder / "new.csv"


def on_mnist(folder, scale):
    """MNIST-1M's recipe gives 1,050,000 rows. Fit the first million, and add from the rest."""
    data, rng = mnist_1m(int(1_050_000 * scale)), np.random.default_rng(0)
    x, truth = np.load(data.features, mmap_mode="r"), np.load(data.truth)[: int(1e6 * scale)]
    np.save(folder / "first.npy", x[: len(truth)])
    spare, labels = iter(x[len(truth) :].copy()), pd.read_csv(data.labels)
    labels = labels[labels["id"] < len(truth)]

    def rows(count):
        return np.array([next(spare) for _ in range(count)])

    def label():
        node = int(rng.integers(len(truth)))
        return {node: int(truth[node])}

    dist_lp.fit(
        folder / "warm", features=x[:100_000], labels=dict(enumerate(truth[:500])), method="poisson"
    ).add_nodes(rows(10))
    inputs = {"features": folder / "first.npy", "labels": labels}
    fit, model = timed(lambda: dist_lp.fit(folder / "mnist", **inputs, method="poisson"))
    solve = timed(lambda: model.recompute(keep_graph=True), 3)[0]
    many = int(10_000 * scale)
    for name, kind, make, repeats, baseline, target in [
        ("1 label", "add_labels", label, 9, ("cold solve", solve), "15"),
        ("10 nodes", "add_nodes", partial(rows, 10), 7, ("fit", fit), "40"),
        (f"{many:,} nodes", "add_nodes", partial(rows, many), 3, ("fit", fit), "4"),
    ]:
        seconds, *costs = measure(model, kind, make, repeats)
        yield [name, seconds, *baseline, baseline[1] / seconds, target, *costs]
        model.recompute(keep_graph=True)


def on_planted(folder, scale):
    rng, times = np.random.default_rng(0), []
    for nodes, target in (int(1e6 * scale), ""), (int(1e7 * scale), "100"):
        data, store = planted(nodes), folder / f"planted-{nodes}"
        fit, model = timed(partial(dist_lp.fit, store, edges=data.edges, labels=data.labels))
        seconds, *costs = measure(model, "add_edges", partial(rng.integers, nodes, size=(10, 2)), 7)
        times.append(seconds)
        yield [f"10 edges in {nodes:,} nodes", seconds, "fit", fit, fit / seconds, target, *costs]
    small, large = times
    yield ["The same", large, "in a tenth of the nodes", small, large / small, "at most 3", "", ""]


def main():
    parts = {"mnist": on_mnist, "planted": on_planted}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--scale", type=float, default=1.0, help="of the sizes, for a trial")
    arguments, rows = parser.parse_args(), []
    for part in arguments.parts:
        with common.work_folder() as folder:
            rows += parts[part](Path(folder), arguments.scale)
    common.print_table(HEADERS, rows)
    common.save_figures("updates", rows)


if __name__ == "__main__":
    main()
