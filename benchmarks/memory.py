"""Time and peak memory against size, under a budget. Name parts to run only those."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import DIST_LP, Dataset, data_folder, mnist_1m, planted, run_process
from benchmarks.datasets import ROOT

WIDE_COLUMNS = 768


def measured(name, data, folder, budget):
    run = common.fit_and_export(data, folder, "--memory", budget)
    summary = json.loads(run.stdout)
    print(name, summary["seconds"], summary["sweeps"], file=sys.stderr)
    accuracy = f"{common.export_accuracy(data, folder / 'out.csv'):.4f}"
    return [name, summary["nodes"], budget, run.seconds, run.peak_bytes / 1e6, accuracy]


def sizes(folder):
    common.fit_and_export(planted(100_000), folder)
    common.fit_and_export(mnist_1m(100_000), folder)
    rows = [
        measured("Planted", planted(n), folder, "1GB") for n in (100_000, 1_000_000, 10_000_000)
    ]
    rows += [measured("MNIST", mnist_1m(n), folder, "1GB") for n in (100_000, 1_000_000)]
    plot(rows)
    return rows


def wide(folder):
    """MNIST-1M turned into 768 columns: a file of 3.07 GB."""
    data, source = Dataset(folder / "wide"), mnist_1m()
    data.folder.mkdir()
    x = np.load(source.features)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(WIDE_COLUMNS, x.shape[1])))[0].T
    out = np.lib.format.open_memmap(data.features, "w+", np.float32, (len(x), WIDE_COLUMNS))
    np.matmul(x, turn.astype(np.float32), out=out)
    out.flush()
    shutil.copy(source.labels, data.labels)
    shutil.copy(source.truth, data.truth)
    return [measured("MNIST, 768 columns", data, folder, "1GB")]


def classes(folder):
    graph, store = data_folder() / "graphs" / "com_dblp", folder / "dblp"
    inputs = ["--edges", graph / "edges.csv.gz", "--labels", graph / "nodes.csv.gz"]
    fit = run_process(
        [
            DIST_LP,
            "fit",
            store,
            *inputs,
            "--multi-label",
            "--keep-top",
            5,
            "--memory",
            "2GB",
            "--json",
        ]
    )
    export = run_process([DIST_LP, "export", store, folder / "out.csv", "--memory", "2GB"])
    summary, peak = json.loads(fit.stdout), max(fit.peak_bytes, export.peak_bytes)
    name = f"com_dblp, {summary['classes']:,} classes"
    return [[name, summary["nodes"], "2GB", fit.seconds + export.seconds, peak / 1e6, ""]]


def plot(rows):
    import matplotlib.pyplot as plt

    figure, (time, peak) = plt.subplots(1, 2, figsize=(7, 2.8), layout="constrained")
    for name in ("Planted", "MNIST"):
        nodes, seconds, sizes = zip(
            *((r[1], r[3], r[4]) for r in rows if r[0] == name), strict=True
        )
        time.loglog(nodes, seconds, "o-", label=name)
        peak.semilogx(nodes, sizes, "o-")
    peak.axhline(1000, color="grey", linestyle="--")
    time.set(xlabel="nodes", ylabel="fit and export, s")
    peak.set(xlabel="nodes", ylabel="peak MB, --memory 1GB", ylim=(0, None))
    time.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "scaling.png", dpi=110, metadata={"Software": None})


def main(names):
    parts = {part.__name__: part for part in (sizes, wide, classes)}
    with common.work_folder() as folder:
        rows = [row for name in names or parts for row in parts[name](Path(folder))]
    common.print_table(["data", "nodes", "--memory", "seconds", "peak, MB", "accuracy"], rows)
    common.save_figures("memory", rows)


if __name__ == "__main__":
    main(sys.argv[1:])
