"""Whole jobs against the script and scikit-learn, and the start-up of the command.

`python -m benchmarks.end_to_end [PART ...] [--repeats N] [--baseline CHECKOUT]`
"""

import argparse
import json
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import dist_lp
from benchmarks import common
from benchmarks.common import mnist_1m, planted, run_process, timed
from benchmarks.datasets import ROOT


def against_script(name, data, warm_up, folder, given):
    """`warm_up` is a smaller data set of the same kind, on which all sides compile."""

    def script(data):
        graph = data.features if data.features.exists() else data.edges
        words = [sys.executable, "-m", "benchmarks.script", graph, data.labels, folder / "peer.csv"]
        return run_process(words, cwd=ROOT)

    plain = partial(common.fit_and_export, folder=folder)
    sides = [plain, partial(plain, out="default.csv", method="auto"), script]
    if given.baseline:
        sides.append(partial(plain, out="baseline.csv", baseline=given.baseline))
    for side in sides:
        side(warm_up)
    turns = [[side(data) for side in sides] for _ in range(given.repeats)]
    ours, default, peer, *baseline = (
        sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
        for runs in zip(*turns, strict=True)
    )
    print(name, json.loads(ours.stdout)["seconds"], file=sys.stderr)
    return {
        "work": name,
        "dist-lp, s": ours.seconds,
        "peer, s": peer.seconds,
        "ratio": peer.seconds / ours.seconds,
        "default, s": default.seconds,
        "its ratio": peer.seconds / default.seconds,
        "its MB": default.peak_bytes / 1e6,
        "its accuracy": f"{common.export_accuracy(data, folder / 'default.csv'):.4f}",
        "times faster than the baseline": baseline[0].seconds / ours.seconds if baseline else "",
        "dist-lp, MB": ours.peak_bytes / 1e6,
        "peer, MB": peer.peak_bytes / 1e6,
        "dist-lp accuracy": f"{common.export_accuracy(data, folder / 'out.csv'):.4f}",
        "peer accuracy": f"{common.export_accuracy(data, folder / 'peer.csv'):.4f}",
    }


def planted_job(folder, given):
    return against_script("Planted-1M", planted(1_000_000), planted(100_000), folder, given)


def mnist_job(folder, given):
    return against_script("MNIST-1M", mnist_1m(), mnist_1m(100_000), folder, given)


def small_data(folder, _):
    """3,000 rows in a warm process. The peer gets the fewest iterations that reach 1e-3."""
    from sklearn.semi_supervised import LabelSpreading

    warnings.filterwarnings("ignore", message="max_iter")
    data = mnist_1m()
    x, y = (
        np.load(data.features, mmap_mode="r")[:3000].copy(),
        np.load(data.truth)[:3000].astype(int),
    )
    y[30:] = -1

    def peer(iterations):
        return LabelSpreading(
            "knn", n_neighbors=10, alpha=0.99, max_iter=iterations, tol=0, n_jobs=-1
        ).fit(x, y)

    def ours():
        return dist_lp.fit(folder / "small", features=x, labels=y, method="zhou")

    exact = peer(3000).label_distributions_

    def error(iterations):
        return (
            np.linalg.norm(peer(iterations).label_distributions_ - exact, axis=0)
            / np.linalg.norm(exact, axis=0)
        ).max()

    iterations = next(count for count in range(25, 3000, 25) if error(count) <= 1e-3)
    ours()
    mine, theirs = timed(ours, 21)[0], timed(lambda: peer(iterations), 21)[0]
    return {
        "dist-lp, s": mine,
        "peer, s": theirs,
        "ratio": theirs / mine,
        "peer iterations": iterations,
    }


def start_up(folder, _):
    common.fit(planted(100_000), folder / "store")
    commands = {"--help": ["--help"], "info": ["info", folder / "store"]}
    return {
        f"{name}, s": float(np.median([common.dist_lp(*words).seconds for _ in range(5)]))
        for name, words in commands.items()
    }


def main():
    parts = {"mnist": mnist_job, "planted": planted_job, "small": small_data, "start": start_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version")
    given, figures = common.choose_parts(parser, list(parts), len(parts)), {}
    with common.work_folder() as folder:
        for name in given.parts:
            figures[name] = row = parts[name](Path(folder), given)
            common.print_table(list(row), [list(row.values())])
    common.save_figures("end_to_end", figures)


if __name__ == "__main__":
    main()
