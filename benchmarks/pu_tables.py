"""PU accuracy beside the tables of Kageyama et al., and beside two peers.

`python -m benchmarks.pu_tables [--draws N]`. A draw has 400 known positives and 800 unlabelled
rows, ⌊800 π⌋ of them positive. Every method, the peers too, labels its top 800 π rows positive.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

import dist_lp
from benchmarks.common import data_folder, print_table, save_figures

SETS = ("mushrooms", "shuttle", "pageblocks", "usps", "connect-4", "spambase")
PAPER = {
    "gl": (0.952, 0.951, 0.919, 0.983, 0.610, 0.788),
    "lap": (0.985, 0.973, 0.926, 0.990, 0.626, 0.793),
    "gl+lap": (0.991, 0.972, 0.930, 0.990, 0.597, 0.785),
}
PAPER_BIASED = {"gl": (0.998, 0.813), "lap": (1.0, 0.806), "gl+lap": (1.0, 0.804)}


@dataclass(frozen=True)
class Draw:
    positives: np.ndarray
    rows: np.ndarray
    truth: np.ndarray
    prior: float

    def stacked(self) -> tuple[np.ndarray, np.ndarray]:
        """Return all the features, and 1 for each known positive. These come first."""
        features = np.concatenate([self.positives, self.rows])
        return features, (np.arange(len(features)) < len(self.positives)).astype(int)

    def accuracy_of(self, scores: np.ndarray) -> float:
        places = rankdata(-scores, method="ordinal")
        return float(np.mean((places <= round(self.prior * len(scores))) == self.truth))


def draw(features: np.ndarray, positive: np.ndarray, prior: float, seed: int, n: int = 800) -> Draw:
    random, hidden = np.random.default_rng(seed), int(n * prior)
    ones, zeros = (random.permutation(np.flatnonzero(side)) for side in (positive, ~positive))
    rows = random.permutation(np.concatenate([ones[400 : 400 + hidden], zeros[: n - hidden]]))
    return Draw(features[ones[:400]], features[rows], positive[rows], prior)


def load(name: str) -> tuple[np.ndarray, np.ndarray, float]:
    with np.load(data_folder() / "pu" / f"{name}.npz") as file:
        return file["X"], file["positive"], round(float(file["positive"].mean()), 3)


def run(data: Draw, method: str, **options: object) -> float:
    """Return the accuracy on the unlabelled rows."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"prior": data.prior, "method": method, "workers": 1} | options
        model = dist_lp.fit_pu(folder, positives=data.positives, unlabelled=data.rows, **options)
        return float(np.mean(model.predictions().compute()["label"].to_numpy(int) == data.truth))


def peers(data: Draw) -> dict[str, float]:
    from pulearn import BaggingPuClassifier

    features, known = data.stacked()
    learners = {
        "pulearn, bagged trees": BaggingPuClassifier(
            DecisionTreeClassifier(), 100, max_samples=400, random_state=0
        ),
        "random forest, out of bag": RandomForestClassifier(
            min_samples_leaf=5, oob_score=True, random_state=0
        ),
    }
    return {
        name: data.accuracy_of(learner.fit(features, known).oob_decision_function_[400:, 1])
        for name, learner in learners.items()
    }


def unbiased(data: Draw) -> dict[str, float]:
    return {method: run(data, method) for method in ("ot", *PAPER, "knn", "auto")} | peers(data)


def coloured(data: Draw, seed: int) -> Draw:
    """The known positives are all green, and the unlabelled rows nine red to one green."""
    green = (np.random.default_rng(seed).random(len(data.rows)) < 0.1)[:, None]
    positives = np.hstack([0 * data.positives, data.positives])
    return Draw(positives, np.hstack([data.rows * ~green, data.rows * green]), data.truth, 0.1)


def biased(data: Draw) -> dict[str, float]:
    return {method: run(data, method) for method in (*PAPER_BIASED, "auto")}


def sorted_shards(data: Draw) -> dict[str, float]:
    order = np.argsort(data.truth, kind="stable")
    data = Draw(data.positives, data.rows[order], data.truth[order], data.prior)
    return {
        f"{method}, {name}": run(data, method, shard_rows=rows)
        for method in ("ot", "auto")
        for name, rows in (("one shard", len(order)), ("shards of 1,000", 1000))
    }


def measure(figures_of: Callable[[Draw], dict], draws: Iterable[Draw]) -> dict[str, list[float]]:
    found = [figures_of(data) for data in draws]
    return {name: [figures[name] for figures in found] for name in found[0]}


def with_error(values: np.ndarray) -> str:
    error = f" ± {np.std(values, ddof=1) / len(values) ** 0.5:.3f}" if len(values) > 1 else ""
    return f"{np.mean(values):.3f}{error}"


def show(title: str, columns: dict[str, dict], paper: dict, mean: bool = True) -> None:
    """Print each figure's mean and standard error over the draws, under the paper's own."""
    rows = []
    for name in next(iter(columns.values())):
        if name in paper:
            cells = [*paper[name], np.mean(paper[name])][: len(columns) + mean]
            rows.append([f"{name}, paper", *(f"{cell:.3f}" for cell in cells)])
        values = [figures[name] for figures in columns.values()]
        rows.append([name, *map(with_error, values + [np.mean(values, axis=0)] * mean)])
    print_table([title, *columns, *["mean"] * mean], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=10)
    seeds = range(parser.parse_args().draws)
    sets = {name: load(name) for name in SETS}
    first = {n: measure(unbiased, (draw(*data, s) for s in seeds)) for n, data in sets.items()}
    show("Random positives", first, PAPER)

    with np.load(data_folder() / "features" / "mnist.npz") as file:
        small, digits = file["X"].reshape(-1, 14, 2, 14, 2).mean(axis=(2, 4)), file["y"]
    second = {}
    for name, positive in (("even", digits % 2 == 0), ("digit 1", digits == 1)):
        draws = [draw(small.reshape(-1, 196), positive, 0.1, seed) for seed in seeds]
        second[name] = measure(biased, draws)
        second[f"{name}, coloured"] = measure(biased, map(coloured, draws, seeds))
    paper = {method: 2 * figures for method, figures in PAPER_BIASED.items()}
    show("MNIST, π = 0.1: guessing scores 0.820", second, paper, mean=False)

    third = {
        name: measure(sorted_shards, (draw(*data, seed, 3000) for seed in seeds[:2]))
        for name, data in sets.items()
    }
    show("3,000 rows sorted by class", third, {})
    save_figures("pu_tables", {"random": first, "biased": second, "sorted": third})


if __name__ == "__main__":
    main()
