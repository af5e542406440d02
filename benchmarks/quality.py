"""How well evaluate, confidence, tune, explain, suspects, suggest and predict do on real data.

`benchmarks.explain` has the time that `explain` takes.
"""

import argparse
import shutil
import warnings
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import load_digits

import dist_lp
from benchmarks import common

FEATURES = ("digits", "usps", "mnist", "reuters")
GRAPHS = ("cora", "pubmed", "facebook", "lastfm_asia")


@dataclass
class Data:
    truth: np.ndarray  # by id
    inputs: dict
    options: dict = field(default_factory=dict)


def load(name):
    folder = common.data_folder()
    if name in GRAPHS:
        nodes = pd.read_csv(folder / "graphs" / name / "nodes.csv.gz").sort_values("id")
        edges = pd.read_csv(folder / "graphs" / name / "edges.csv.gz")
        return Data(pd.factorize(nodes["label"])[0], {"edges": edges, "nodes": nodes[["id"]]})
    if name == "reuters":
        x = sp.load_npz(folder / "features" / "reuters21578.npz")
        y = pd.read_csv(folder / "features" / "reuters21578_labels.csv")["label"].to_numpy()
        return Data(y, {"features": x}, {"scale": "tfidf", "metric": "cosine"})
    if name == "digits":
        x, y = load_digits(return_X_y=True)
    else:
        with np.load(folder / {"usps": "pu", "mnist": "features"}[name] / f"{name}.npz") as file:
            x, y = file["X"][:10_000], file["y"][:10_000]
    return Data(y.astype(int), {"features": x.astype(np.float32)})


@dataclass
class Trial:
    """One data set under one seed. Labelled nodes are drawn uniformly."""

    data: Data
    store: Path
    random: np.random.Generator

    def draw(self, count, among=None):
        ids = self.random.choice(len(self.data.truth) if among is None else among, count, False)
        return self.truth_of(ids)

    def truth_of(self, ids):
        return pd.Series(self.data.truth[ids], index=ids)

    def fit(self, labels, **inputs):
        shutil.rmtree(self.store, ignore_errors=True)
        inputs, options = self.data.inputs | inputs, {"method": "poisson"} | self.data.options
        return dist_lp.fit(self.store, labels=labels, **inputs, **options)

    def predicted(self, model):
        """Return the nodes without a given label, and whether each one's label is right."""
        rows = model.predictions().compute().query("status != 'given'")
        return rows.assign(right=rows["label"].fillna(-1) == self.data.truth[rows["id"]])

    def accuracy(self, model):
        return float(self.predicted(model)["right"].mean())


def estimate_error(trial):
    model = trial.fit(trial.draw(1000))
    return abs(model.evaluate().accuracy - trial.accuracy(model))


def calibration_error(labels, trial):
    """In 10 bins of equal width."""
    rows = trial.predicted(trial.fit(trial.draw(labels)))
    bins = (rows["confidence"] * 10).astype(int).clip(upper=9)
    gaps = rows["confidence"] - rows["right"].astype(float)
    return float(gaps.groupby(bins).sum().abs().sum() / len(rows))


def tuning_gain(labels, trial):
    model = trial.fit(trial.draw(labels))
    before = trial.accuracy(model)
    model.tune(apply=True)
    return trial.accuracy(model) - before


def unexplained(trial):
    """The worst of 20 nodes: how far the shares miss its stored scores, over their sum."""
    model = trial.fit(trial.draw(300))
    ids, scores, gaps = model.ids(), model.scores().compute(), []
    for row in trial.random.choice(np.flatnonzero(scores.any(axis=1)), 20):
        shares = pd.DataFrame(model.explain(ids[row]).contributions)
        sums = shares.groupby("label")["share"].sum().reindex(model.classes, fill_value=0)
        gaps.append(np.abs(sums - scores[row]).sum() / scores[row].sum())
    return float(max(gaps))


def flips_found(trial):
    labels, classes = trial.draw(1000), np.unique(trial.data.truth)
    flipped = labels.index[:50]
    labels[flipped] = [trial.random.choice(classes[classes != c]) for c in labels[flipped]]
    return float(np.isin(flipped, trial.fit(labels).suspects(100).ids).mean())


def suggestion_gain(trial):
    model = trial.fit(trial.draw(100))
    free = trial.predicted(model)["id"].to_numpy()

    def accuracy_with(labels):
        model.add_labels(labels)
        accuracy = trial.accuracy(model)
        model.rollback(1)
        return accuracy

    suggested = accuracy_with(trial.truth_of(model.suggest(100).ids))
    return suggested - np.mean([accuracy_with(trial.draw(100, free)) for _ in range(5)])


def prediction_loss(trial):
    """A fifth of the rows are predicted, and compared with the same rows in a store of all."""
    if "features" not in trial.data.inputs:
        return np.nan
    x, truth = trial.data.inputs["features"], trial.data.truth
    new, kept = np.split(trial.random.permutation(len(truth)), [len(truth) // 5])
    stored = trial.predicted(trial.fit(trial.truth_of(kept[:300]))).set_index("id")["right"]
    model = trial.fit(pd.Series(truth[kept[:300]]), features=x[kept])
    predicted = model.predict(x[new])["label"].fillna(-1) == truth[new]
    return float(stored[new].mean() - predicted.mean())


# Each measure, and what picks the worst of its seeds.
MEASURES = {
    "evaluate": (estimate_error, max),
    "confidence-100": (partial(calibration_error, 100), max),
    "confidence-1000": (partial(calibration_error, 1000), max),
    "tune-100": (partial(tuning_gain, 100), min),
    "tune-1000": (partial(tuning_gain, 1000), min),
    "explain": (unexplained, max),
    "suspects": (flips_found, min),
    "suggest": (suggestion_gain, min),
    "predict": (prediction_loss, max),
}


def measure_all(names, measures, seeds, store):
    figures = {measure: {} for measure in measures}
    for name in names:
        data = load(name)
        for measure in measures:
            trials = (Trial(data, store, np.random.default_rng(seed)) for seed in range(seeds))
            figures[measure][name] = [MEASURES[measure][0](trial) for trial in trials]
    rows = [
        [measure, *(_spelled(values, MEASURES[measure][1]) for values in by_name.values())]
        for measure, by_name in figures.items()
    ]
    common.print_table(["mean (worst seed)", *names], rows)
    common.save_figures("quality", figures)


def _spelled(values, worst):
    return "" if np.isnan(values).any() else f"{np.mean(values):.3f} ({worst(values):.3f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--data", nargs="+", choices=FEATURES + GRAPHS, default=FEATURES + GRAPHS)
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    flags = parser.parse_args()
    warnings.simplefilter("ignore", dist_lp.DistLPWarning)
    with common.work_folder() as folder:
        measure_all(flags.data, flags.only, flags.seeds, Path(folder, "store"))


if __name__ == "__main__":
    main()
