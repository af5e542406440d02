"""Updates of MNIST-1M against our own fit and solve, and the ageing of a store."""

from pathlib import Path

import numpy as np
import pandas as pd

import dist_lp
from benchmarks import common
from benchmarks.common import DIST_LP, mnist_1m, run_process, timed

REPEATS = 5


def on_a_million(folder):
    """MNIST-1M's recipe gives 1,050,000 rows. Fit the first million, and add from the rest."""
    data, rng, store = mnist_1m(1_050_000), np.random.default_rng(0), folder / "store"
    x, truth = np.load(data.features, mmap_mode="r"), np.load(data.truth)[:1_000_000]
    np.save(folder / "first.npy", x[: len(truth)])
    spare, labels = iter(x[len(truth) :].copy()), pd.read_csv(data.labels)
    labels = labels[labels["id"] < len(truth)]

    def rows(count):
        return np.array([next(spare) for _ in range(count)])

    def label():
        node = int(rng.integers(len(truth)))
        return {node: int(truth[node])}

    dist_lp.fit(folder / "warm", features=mnist_1m(100_000).features, labels={0: 0}).add_nodes(
        rows(10)
    )
    fit, model = timed(lambda: dist_lp.fit(store, features=folder / "first.npy", labels=labels))
    solve = timed(lambda: model.recompute(keep_graph=True), 3)[0]
    changes = [
        ("1 label", "add_labels", label, solve, 9),
        ("10 nodes", "add_nodes", lambda: rows(10), fit, REPEATS),
        ("10,000 nodes", "add_nodes", lambda: rows(10_000), fit, 3),
    ]
    table = []
    for name, kind, make, baseline, repeats in changes:
        batches = iter([make() for _ in range(repeats)])
        seconds, summary = timed(
            lambda m=model, k=kind, b=batches: m.update(**{k: next(b)}), repeats
        )
        process = run_process([DIST_LP, "update", store, *as_flags(kind, make(), folder), "--json"])
        model = dist_lp.open(store)
        model.recompute(keep_graph=True)  # loads the graph and the scores again
        table.append(
            [
                name,
                seconds,
                baseline,
                baseline / seconds,
                summary.bytes_written / 1e6,
                process.seconds,
            ]
        )
    return table


def as_flags(kind, change, folder):
    if kind == "add_nodes":
        np.save(folder / "new.npy", change)
        return "--add-nodes", folder / "new.npy"
    (folder / "new.csv").write_text("id,label\n" + "".join(f"{i},{c}\n" for i, c in change.items()))
    return "--add-labels", folder / "new.csv"


def ageing(folder, updates=1000):
    """Each update adds five of the rows, and every other one also a label."""
    data, first = mnist_1m(100_000), 8000
    x, truth = np.load(data.features), np.load(data.truth)
    labels = {row: int(truth[row]) for row in range(80)}
    model = dist_lp.fit(
        folder / "aged", features=x[:first], labels=labels, search="approx", block_rows=2048
    )

    def state(name):
        nodes = len(model.ids())
        true = dist_lp.knn(x[:nodes], k=10, search="exact")[0].compute()
        recall = (model.graph()[np.arange(nodes).repeat(10), true.ravel()] > 0).mean()
        opening = timed(lambda: dist_lp.open(folder / "aged"), 51)[0]
        return [name, nodes, model.info().blocks, 1e3 * opening, float(recall)]

    rows = [state("after the fit")]
    for step in range(updates):
        start = first + 5 * step
        model.update(
            add_nodes=x[start : start + 5],
            add_labels={start: int(truth[start])} if step % 2 else None,
        )
    return [*rows, state(f"after {updates:,} updates")]


def main():
    with common.work_folder() as name:
        million, aged = on_a_million(Path(name)), ageing(Path(name))
    common.print_table(
        ["change", "open model, s", "baseline, s", "ratio", "written, MB", "process, s"], million
    )
    common.print_table(["store", "nodes", "blocks", "open, ms", "true neighbours linked"], aged)
    common.save_figures("updates", {"million": million, "ageing": aged})


if __name__ == "__main__":
    main()
