"""The experiment of Nagata et al.: add a label or a node, with k = 3, α = 0.99 and 1% labels."""

from pathlib import Path

import numpy as np
import scipy.sparse as sp

import dist_lp
from benchmarks import common
from benchmarks.common import data_folder, timed
from benchmarks.datasets import ROOT

ALPHA, TOL, REPEATS = 0.99, 1e-3, 7
WAYS = ("dist-lp", "plain iteration", "dense inverse")


def data_sets():
    folder = data_folder() / "features"
    labels = np.loadtxt(folder / "reuters21578_labels.csv", int, delimiter=",", skiprows=1)[:, 1]
    yield "Reuters-21578", sp.load_npz(folder / "reuters21578.npz").tocsr(), labels, "tfidf"
    with np.load(folder / "coil100.npz") as coil:
        yield "COIL-100", coil["X"], coil["y"], "none"


def system(model, labels):
    w = model.graph()
    scale = sp.diags(np.asarray(w.sum(axis=1)).ravel() ** -0.5)
    y = np.zeros((w.shape[0], len(model.classes)))
    y[list(labels), np.searchsorted(model.classes, list(labels.values()))] = 1
    return (scale @ w @ scale).tocsr(), y


def iterate(s, y):
    """F ← α S F + (1 - α) Y from Y, in float32, to the tolerance of dist-lp."""
    s, seeds = (ALPHA * s).astype(np.float32), ((1 - ALPHA) * y).astype(np.float32)
    scores = y.astype(np.float32)
    while True:
        for _ in range(10):
            before, scores = scores, s @ scores + seeds
        if (
            np.linalg.norm(scores - before, axis=0)
            <= (1 - ALPHA) * TOL * np.linalg.norm(scores, axis=0)
        ).all():
            return scores


def compare(model, labels, change, stored_inverse):
    """The paper has the inverse at hand for a new label. A new node needs a new one."""
    runs = [timed(change) for _ in range(REPEATS)]
    seconds, solving = np.median([(whole, done.seconds["solve"]) for whole, done in runs], axis=0)
    s, y = system(model, labels)
    inverting, inverse = timed(lambda: np.linalg.inv(np.eye(len(y)) - ALPHA * s.toarray()))
    product, exact = timed(lambda: inverse @ ((1 - ALPHA) * y), 3)
    plain, iterated = timed(lambda: iterate(s, y), 3)
    errors = [
        np.abs(scores - exact).sum(axis=1).max() for scores in (model.scores().compute(), iterated)
    ]
    dense = product + inverting * (not stored_inverse)
    return [seconds, plain, dense, solving, plain / seconds, plain / solving, *errors]


def experiment(folder, x, truth, scale):
    order = np.random.default_rng(0).permutation(len(truth))
    x, truth, first = x[order], truth[order], len(truth) - REPEATS
    labels = {row: int(truth[row]) for row in range(len(truth) // 100)}
    options = {"method": "zhou", "k": 3, "weights": "binary", "scale": scale}
    model = dist_lp.fit(folder, features=x[:first], labels=labels, **options)

    def add_label():
        row = len(labels)
        labels[row] = int(truth[row])
        return model.add_labels({row: labels[row]})

    new_rows = iter(range(first, len(truth)))

    def add_node():
        row = next(new_rows)
        return model.add_nodes(x[row : row + 1])

    yield "a label", compare(model, labels, add_label, True)
    yield "a node", compare(model, labels, add_node, False)


def plot(rows):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7, 3), layout="constrained")
    for place, way in enumerate(WAYS):
        axes.bar(
            np.arange(len(rows)) + (place - 1) / 4,
            [row[2 + place] for row in rows],
            1 / 4,
            label=way,
        )
    axes.set_xticks(range(len(rows)), [f"{row[0]}\n{row[1]}" for row in rows])
    axes.set(yscale="log", ylabel="seconds")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(ROOT / "docs" / "updates.png", dpi=110, metadata={"Software": None})


def main():
    with common.work_folder() as folder:
        rows = [
            [name, change, *figures]
            for name, *data in data_sets()
            for change, figures in experiment(Path(folder) / name, *data)
        ]
    headers = [
        "data",
        "added",
        *(f"{way}, s" for way in WAYS),
        "our solve, s",
        "plain / ours (target: 5)",
        "plain / our solve",
        "our ∞-error",
        "its ∞-error",
    ]
    common.print_table(headers, rows)
    common.save_figures("online", rows)
    plot(rows)


if __name__ == "__main__":
    main()
