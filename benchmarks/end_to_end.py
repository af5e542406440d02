"""Whole jobs against the script and scikit-learn, and the start-up of the command."""

import json
import sys
from pathlib import Path

import numpy as np

import dist_lp
from benchmarks import common
from benchmarks.common import DIST_LP, mnist_1m, planted, run_process, timed
from benchmarks.datasets import ROOT


def against_script(name, data, warm_up, folder):
    """`warm_up` is a smaller data set of the same kind, on which both sides compile."""

    def script(data):
        graph = data.features if data.features.exists() else data.edges
        words = [sys.executable, "-m", "benchmarks.script", graph, data.labels, folder / "peer.csv"]
        return run_process(words, cwd=ROOT)

    common.fit_and_export(warm_up, folder)
    script(warm_up)
    turns = [(common.fit_and_export(data, folder), script(data)) for _ in range(3)]
    ours, peer = (sorted(runs, key=lambda run: run.seconds)[1] for runs in zip(*turns, strict=True))
    print(name, json.loads(ours.stdout)["seconds"], file=sys.stderr)
    return {
        "work": name,
        "dist-lp, s": ours.seconds,
        "peer, s": peer.seconds,
        "ratio": peer.seconds / ours.seconds,
        "dist-lp, MB": ours.peak_bytes / 1e6,
        "peer, MB": peer.peak_bytes / 1e6,
        "dist-lp accuracy": f"{common.export_accuracy(data, folder / 'out.csv'):.4f}",
        "peer accuracy": f"{common.export_accuracy(data, folder / 'peer.csv'):.4f}",
    }


def small_data(folder):
    """3,000 rows in a warm process. The peer gets the fewest iterations that reach 1e-3."""
    from sklearn.semi_supervised import LabelSpreading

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


def main():
    import warnings

    warnings.filterwarnings("ignore", message="max_iter")
    with common.work_folder() as name:
        folder = Path(name)
        jobs = [
            against_script("MNIST-1M", mnist_1m(), mnist_1m(100_000), folder),
            against_script("Planted-1M", planted(1_000_000), planted(100_000), folder),
        ]
        small = small_data(folder)
        commands = {"--help": ["--help"], "info": ["info", folder / "small"]}
        quick = {
            f"{name}, s": float(
                np.median([run_process([DIST_LP, *words]).seconds for _ in range(5)])
            )
            for name, words in commands.items()
        }
    for rows in (jobs, [small], [quick]):
        common.print_table(list(rows[0]), [list(row.values()) for row in rows])
    common.save_figures("end_to_end", {"jobs": jobs, "small": small, "start": quick})


if __name__ == "__main__":
    main()
