"""Time and peak memory of `fit` and `export` under a budget.

`python -m benchmarks.memory [PART ...] [--scale SHARE]`. The part `huge`, of 100 million nodes,
runs only if it is named, and needs 40 GB of disk. `--scale 0.1` takes a tenth of the planted
nodes, and a tenth of each budget beyond the reserve.
"""

import argparse
import json
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks import common
from benchmarks.common import DIST_LP, Dataset, data_folder, mnist_1m, planted, run_process
from benchmarks.datasets import as_csv
from dist_lp.execution.plan import RESERVE

WIDE_COLUMNS = 768
GB = 10**9


def measured(name, data, folder, budget=GB):
    run = common.fit_and_export(data, folder, "--memory", budget, out="out/")
    summary = json.loads(run.stdout)
    accuracy = f"{common.export_accuracy(data, folder / 'out'):.4f}"
    row = [name, summary["nodes"], budget // 10**6, run.seconds, run.peak_bytes / 1e6, accuracy]
    print(*row, summary["seconds"], f"{summary['sweeps']} sweeps", file=sys.stderr)
    shutil.rmtree(folder / "out")
    if data.folder.parent == folder:
        shutil.rmtree(data.folder)
    return row


def scaled(name, millions, budget, folder, scale, *, text=False):
    """Measure a planted graph. Only the one of 10 million nodes is kept in the cache."""
    data = planted(round(millions * 1000 * scale) * 1000, None if millions == 10 else folder)
    data = as_csv(data, folder, text=True) if text else data
    return [measured(name, data, folder, int(RESERVE + scale * (budget - RESERVE)))]


def base(folder, scale):
    return scaled("Planted", 10, GB, folder, scale)


def text(folder, scale):
    return scaled("Planted, CSV with text ids", 10, GB, folder, scale, text=True)


def large(folder, scale):
    return scaled("Planted", 30, GB, folder, scale)


def huge(folder, scale):
    return scaled("Planted", 100, 4 * GB, folder, scale)


def small(folder, _):
    common.fit_and_export(mnist_1m(100_000), folder)
    rows = [measured("Planted", planted(n), folder) for n in (100_000, 1_000_000)]
    return rows + [measured("MNIST", mnist_1m(n), folder) for n in (100_000, 1_000_000)]


def wide(folder, _):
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
    return [measured("MNIST, 768 columns", data, folder)]


def classes(folder, _):
    graph, store = data_folder() / "graphs" / "com_dblp", folder / "dblp"
    inputs = ["--edges", graph / "edges.csv.gz", "--labels", graph / "nodes.csv.gz"]
    fit = run_process(
        [
            DIST_LP,
            "fit",
            store,
            *inputs,
            "--method=poisson",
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
    return [[name, summary["nodes"], 2000, fit.seconds + export.seconds, peak / 1e6, ""]]


def main():
    parts = {part.__name__: part for part in (base, text, large, small, wide, classes, huge)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    given = common.choose_parts(parser, list(parts), len(parts) - 1)
    with common.work_folder() as folder:
        common.fit_and_export(planted(100_000), Path(folder))  # compiles
        found = {name: parts[name](Path(folder), given.scale) for name in given.parts}
    rows = [row for own in found.values() for row in own]
    unit = found["base"][0][3] if "base" in found else float("nan")
    common.print_table(
        ["data", "nodes", "budget, MB", "seconds", "peak, MB", "accuracy", "times base"],
        [[*row, row[3] / unit] for row in rows],
    )
    common.save_figures("memory", rows)


if __name__ == "__main__":
    main()
