"""A part of `benchmarks.accuracy`: other libraries, on the same graphs and labels.

Each other library is given its best setting for each data set, chosen by the true labels.
"""

from functools import partial

import graphlearning as gl
import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.semi_supervised import LabelPropagation, LabelSpreading
from sknetwork.classification import DiffusionClassifier, PageRankClassifier

import dist_lp
from benchmarks import common
from benchmarks.datasets import draw_labels

GRAPHS = ("cora", "citeseer", "pubmed", "facebook", "lastfm_asia")
IMAGES = {"usps": ("pu/usps.npz", 0), "mnist_test": ("features/mnist.npz", 60_000)}
METHODS = ("auto", "poisson", "balanced", "pagerank", "zhou", "harmonic")


def load(name, store):
    """Return W and the classes from 0, on the largest component: some methods need it connected."""
    if name in IMAGES:
        path, first = IMAGES[name]
        with np.load(common.data_folder() / path) as file:
            x, truth = file["X"][first:], file["y"][first:]
        w = dist_lp.fit(store, features=x, labels=truth, method="poisson").graph()
    else:
        folder = common.data_folder() / "graphs" / name
        edges, nodes = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("edges", "nodes"))
        truth = pd.factorize(nodes.sort_values("id")["label"], sort=True)[0]
        w = sp.csr_matrix((np.ones(len(edges)), edges.to_numpy().T), shape=(len(nodes),) * 2)
        w = w + w.T
    components = sp.csgraph.connected_components(w)[1]
    kept = components == np.bincount(components).argmax()
    return w[kept][:, kept], truth[kept]


def ours(store, w, y, **options):
    model = dist_lp.fit(store, edges=w, labels=y, **options)
    return model.predictions().compute().sort_values("id")["label"].to_numpy(int)


def scikit_learn(method, w, y, **options):
    model = method(kernel=lambda *_: w.copy(), max_iter=1000, **options)
    return model.fit(np.zeros((len(y), 1)), y).transduction_


def graph_learning(method, w, y, priors=False, **options):
    """`priors` makes the classes as large as their shares of the labels."""
    known = np.flatnonzero(y >= 0)
    shares = np.bincount(y[known]) / len(known) if priors else None
    return method(w, class_priors=shares, **options).fit_predict(known, y[known])


def scikit_network(method, w, y, **options):
    return method(**options).fit_predict(w, y)


def settings(store):
    """Return each column's runs, by the name of their setting."""

    def grid(run, method, *choices):
        words = (" ".join(f"{k}={v}" for k, v in choice.items()) for choice in choices)
        return {
            f"{method.__name__} {said}".strip(): partial(run, method, **choice)
            for said, choice in zip(words, choices, strict=True)
        }

    def either(*choices):
        return [*choices, *({**choice, "priors": True} for choice in choices)]

    alphas = [{"alpha": alpha} for alpha in (0.2, 0.5, 0.8, 0.9, 0.95, 0.99)]
    dampings = [{"damping_factor": factor, "n_iter": 100} for factor in (0.7, 0.85, 0.95, 0.99)]
    steps = [{"n_iter": count} for count in (5, 10, 20, 50, 100)]
    return {
        **{method: {method: partial(ours, store, method=method)} for method in METHODS},
        "scikit-learn": grid(scikit_learn, LabelSpreading, *alphas)
        | grid(scikit_learn, LabelPropagation, {}),
        "GraphLearning": grid(graph_learning, gl.ssl.poisson, *either({}))
        | grid(graph_learning, gl.ssl.laplace, *either({}, {"reweighting": "wnll"}))
        | grid(graph_learning, gl.ssl.randomwalk, *either(*alphas[3:]))
        | grid(graph_learning, gl.ssl.poisson_mbo, {"priors": True}),
        "scikit-network": grid(scikit_network, DiffusionClassifier, *steps)
        | grid(scikit_network, PageRankClassifier, {}, *dampings),
    }


def compare(name, seeds, folder):
    """Return the percentage right among the unlabelled nodes, by column, setting and seed."""
    w, truth = load(name, folder / name)
    draws = [draw_labels(truth, seed) for seed in range(seeds)]

    def accuracy(run, y):
        return 100 * float(np.mean((run(w, y) == truth)[(y < 0) & (truth >= 0)]))

    return {
        column: {setting: [accuracy(run, y) for y in draws] for setting, run in runs.items()}
        for column, runs in settings(folder / name).items()
    }


def best(results):
    return max(results, key=lambda setting: np.mean(results[setting]))


def print_tables(figures):
    def cell(results):
        scores = results[best(results)]
        return f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"

    columns = list(next(iter(figures.values())))
    own, peers = columns[: len(METHODS)], columns[len(METHODS) :]
    for shown in ([*own[:2], *peers], own):
        rows = [[name, *(cell(found[c]) for c in shown)] for name, found in figures.items()]
        means = [np.mean([np.mean(f[c][best(f[c])]) for f in figures.values()]) for c in shown]
        common.print_table(["data", *shown], [*rows, ["mean", *(f"{m:.1f}" for m in means)]])
    rows = [[name, *(best(found[c]) for c in peers)] for name, found in figures.items()]
    common.print_table(["best setting", *peers], rows)


def libraries(folder, names, draws):
    figures = {name: compare(name, draws, folder) for name in names or [*GRAPHS, *IMAGES]}
    print_tables(figures)
    return figures
