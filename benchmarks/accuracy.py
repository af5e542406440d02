"""Accuracy with default options, as means over draws of the labels.

learning:  features with edges, and numbers, beside a scikit-learn script
features:  `auto` beside `poisson` and a neural network, on matrices, with 1% of the labels
libraries: the graph alone, beside other libraries
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

import dist_lp
from benchmarks import common
from benchmarks.datasets import draw_labels
from benchmarks.tables import script

SPLIT, SAMPLED = ("cora", "citeseer", "minesweeper", "actor"), ("amazon_photo", "coauthor_cs")
TABLES = {
    "usps": ("pu/usps.npz", 0, {}),
    "mnist_test": ("features/mnist.npz", 60_000, {}),
    "coil100": ("features/coil100.npz", 0, {"k": 3, "weights": "binary"}),
    "reuters": ("features/reuters21578.npz", 0, {"k": 3, "weights": "binary", "scale": "tfidf"}),
    "reuters_default": ("features/reuters21578.npz", 0, {}),
}


def read_graph(name):
    folder = common.data_folder() / "graphs" / name
    edges, nodes = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("edges", "nodes"))
    sparse = folder / "features.npz"
    x = sp.load_npz(sparse) if sparse.exists() else pd.read_csv(folder / "features.csv.gz")
    return edges, nodes.set_index("id").dropna(subset="label"), x


def diffused(edges, x):
    """The script's rows: tf-idf, 128 singular vectors, and 12 steps over the graph at α = 0.85."""
    if x.shape[1] > 128:
        x = TruncatedSVD(128, random_state=0).fit_transform(TfidfTransformer().fit_transform(x))
    x = x.toarray() if sp.issparse(x) else x
    rows = own = normalize(x - x.mean(axis=0))
    w = sp.csr_array((np.ones(len(edges)), edges.to_numpy().T), shape=(len(x),) * 2)
    w = w + w.T + sp.eye_array(len(x))
    scale = sp.diags_array(w.sum(axis=1) ** -0.5)
    for _ in range(12):
        rows = 0.85 * (scale @ (w @ (scale @ rows))) + 0.15 * own
    return normalize(rows)


def answers(store, scores=False, **inputs):
    return dist_lp.fit(store, **inputs).predictions(scores=scores).compute().set_index("id")


def classes(store, name, draws):
    """A split's labels are fixed, so there the draws differ only in `seed`."""
    edges, nodes, x = read_graph(name)
    truth, rows = nodes["label"].astype(int), diffused(edges, x)
    for seed in range(draws):
        if name in SPLIT:
            known, test = (truth[nodes["split"] == split] for split in ("train", "test"))
        else:
            known = truth.groupby(truth).sample(20, random_state=seed)
            test = truth.drop(known.index)
        regression = LogisticRegression(C=10, max_iter=1000).fit(rows[known.index], known)
        inputs = {"edges": edges, "labels": known.reset_index(), "seed": seed}
        found = {
            "auto": answers(store, True, features=x, **inputs).reindex(test.index),
            "poisson": answers(store, True, method="poisson", **inputs).reindex(test.index),
        }
        if name == "minesweeper":
            ranks = {key: f["score_1"] / (f["score_0"] + f["score_1"]) for key, f in found.items()}
            ranks["script"] = regression.decision_function(rows[test.index])
            yield {key: 100 * roc_auc_score(test, rank) for key, rank in ranks.items()}
        else:
            right = {key: f["label"].eq(test).fillna(False).mean() for key, f in found.items()}
            right["script"] = regression.score(rows[test.index], test)
            yield {key: 100 * share for key, share in right.items()}


def with_neighbours(edges, rows, known):
    """The script's table: the features, and their means and the labels' one and two edges away."""
    ends = rows.index.get_indexer(edges.to_numpy().ravel()).reshape(-1, 2).T
    w = sp.csr_array((np.ones(len(edges)), ends), shape=(len(rows),) * 2)
    near = w + w.T
    further = near @ near
    further.setdiag(0)  # a node's own label must not come back to it
    values, parts = rows.assign(label=known), [rows]
    for hops, links in enumerate((near, further), 1):
        counts = pd.DataFrame(links @ values.notna().to_numpy(float), rows.index, values.columns)
        parts.append((links @ values.fillna(0).to_numpy() / counts).add_suffix(f" at {hops}"))
    return pd.concat(parts, axis=1)


def numbers(store, draws):
    edges, nodes, x = read_graph("us_counties")
    truth, rows = nodes["label"], x.set_index("id")
    for seed in range(draws):
        known = truth.sample(frac=0.2, random_state=seed)
        test = truth.drop(known.index)
        table = with_neighbours(edges, rows, known)
        theirs = script(table.reset_index(drop=True), known.rename(rows.index.get_loc), True)
        figures = {"script": 100 * r2_score(test, theirs[rows.index.get_indexer(test.index)])}
        inputs = {"edges": edges, "nodes": x[["id"]], "labels": known.reset_index()}
        for key, features in {"auto": x, "edges alone": None}.items():
            found = answers(store, features=features, numeric=True, **inputs).loc[test.index]
            figures[key] = 100 * r2_score(test, found["value"].fillna(known.mean()))
            figures[f"{key}, covered"] = 100 * test.between(found["low"], found["high"]).mean()
        yield figures


def tables(store, name, draws):
    path, first, options = TABLES[name]
    path = common.data_folder() / path
    if name.startswith("reuters"):
        x = sp.load_npz(path)
        truth = pd.read_csv(path.with_name("reuters21578_labels.csv"))["label"]
    else:
        with np.load(path) as file:
            x, truth = file["X"][first:], pd.Series(file["y"][first:])
    for seed in range(draws):
        known = truth[draw_labels(truth.to_numpy(), seed) >= 0]
        figures, inputs = {}, {"features": x, "labels": known.to_dict(), **options}
        for method in ("poisson", "auto"):
            model = dist_lp.fit(store, **inputs, method=method)
            found = model.predictions().compute().set_index("id")["label"]
            figures[method] = 100 * found.eq(truth).drop(known.index).fillna(False).mean()
        rows = TfidfTransformer().fit_transform(x) if sp.issparse(x) else x / np.abs(x).max()
        network = MLPClassifier(random_state=seed).fit(rows[known.index], known)
        figures["MLPClassifier"] = 100 * truth.eq(network.predict(rows)).drop(known.index).mean()
        yield figures


def summarised(name, draws):
    figures = pd.DataFrame(draws)
    cells = [f"{column.mean():.1f} ± {column.std():.1f}" for _, column in figures.items()]
    common.print_table(["data", *figures], [[name, *cells]])
    return figures.to_dict("list")


def learning(folder, names, draws):
    def run(name):
        store = folder / name
        return numbers(store, draws) if name == "us_counties" else classes(store, name, draws)

    return {n: summarised(n, run(n)) for n in names or (*SPLIT, *SAMPLED, "us_counties")}


def features(folder, names, draws):
    return {name: summarised(name, tables(folder / name, name, draws)) for name in names or TABLES}


def libraries(folder, names, draws):
    from benchmarks.libraries import libraries  # which needs those libraries

    return libraries(folder, names, draws)


def main():
    parts = {part.__name__: part for part in (learning, features, libraries)}
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("--seeds", type=int, default=5, help="draws of the labels")
    parser.add_argument("--data", nargs="+", help="some data sets of one part")
    given = common.choose_parts(parser, list(parts), len(parts))
    warnings.simplefilter("ignore")
    with common.work_folder() as folder:
        figures = {part: parts[part](Path(folder), given.data, given.seeds) for part in given.parts}
    common.save_figures("accuracy", figures)


if __name__ == "__main__":
    main()
