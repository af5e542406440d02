"""The time of a default fit, in whole processes: beside `--method poisson`, and on a small graph.

mnist:   MNIST-1M, with the accuracy of scikit-learn's MLPClassifier on the same rows and labels
planted: Planted-10M under --memory 1GB
small:   amazon_photo
tune:    `tune` beside a default fit, on Planted-1M
texts:   20,000 and 200,000 random pairs of banking77 texts, with `tfidf`
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.neural_network import MLPClassifier

import dist_lp
from benchmarks import common, datasets

HEADERS = ["fit", "seconds", "peak MB", "% right", "slowest phases"]


def row(name, store, run, truth):
    """`truth` has each node's class, by id. The labelled nodes do not count."""
    found = dist_lp.open(store).predictions().compute().query("status != 'given'")
    right = found["label"].fillna(-1).to_numpy() == truth[found["id"].to_numpy(int)]
    phases = json.loads(run.stdout)["seconds"]
    slowest = ", ".join(f"{p} {phases[p]:.1f}" for p in sorted(phases, key=phases.get)[:-5:-1])
    return [name, run.seconds, run.peak_bytes / 1e6, 100 * right.mean(), slowest]


def small(folder, size):
    """The first run is not counted: it fills the kernel cache."""
    data, labels = common.data_folder() / "graphs" / "amazon_photo", folder / "labels.csv"
    nodes = pd.read_csv(data / "nodes.csv.gz")
    nodes.groupby("label").sample(20, random_state=0).to_csv(labels, index=False)
    inputs = "--features", data / "features.npz", "--edges", data / "edges.csv.gz"
    for store in (folder / "first", folder / "second"):
        run = common.dist_lp("fit", store, *inputs, "--labels", labels, "--json")
    return [row("amazon_photo, auto", store, run, nodes["label"].to_numpy())]


def both_methods(folder, name, data, *flags):
    rows = []
    for method in ("poisson", "auto"):
        run = common.fit(data, folder / name / method, "--method", method, *flags)
        rows.append(row(f"{name}, {method}", folder / name / method, run, np.load(data.truth)))
    print(f"{name}: auto takes {rows[1][1] / rows[0][1]:.2f} times as long as poisson")
    return rows


def mnist(folder, size):
    """The target is a ratio of at most 1.8."""
    data = datasets.mnist_1m(size or 1_000_000)
    rows = both_methods(folder, "MNIST", data)
    x, labels = np.load(data.features), pd.read_csv(data.labels)
    x = x / x.std()
    network = MLPClassifier((256,), random_state=0).fit(x[labels["id"]], labels["label"])
    found = np.concatenate([network.predict(part) for part in np.array_split(x, 50)])
    right = np.delete(found == np.load(data.truth), labels["id"])
    return [*rows, ["MNIST, MLPClassifier", "", "", 100 * right.mean(), ""]]


def planted(folder, size):
    return both_methods(folder, "Planted", datasets.planted(size or 10_000_000), "--memory", "1GB")


def tune(folder, size):
    data, store = datasets.planted(size or 1_000_000), folder / "tuned"
    runs = common.fit(data, store, "--method", "auto"), common.dist_lp("tune", store)
    named = zip(("Planted, auto", "Planted, tune"), runs, strict=True)
    return [[name, run.seconds, run.peak_bytes / 1e6, "", ""] for name, run in named]


def texts(folder, size):
    """A pair has the class of its first text, and 1% are labelled."""
    table, rows = pd.read_csv(common.data_folder() / "text" / "banking77.csv.gz"), []
    for count in ((size or 200_000) // 10, size or 200_000):
        first, second = np.random.default_rng(0).integers(len(table), size=(2, count))
        pairs = table["text"].to_numpy()[first] + " " + table["text"].to_numpy()[second]
        labels = np.where(np.arange(count) % 100, -1, pd.factorize(table["label"])[0][first])
        pd.DataFrame({"text": pairs, "label": labels}).to_csv(folder / "pairs.csv", index=False)
        inputs = "--features", folder / "pairs.csv", "--label-column", "label"
        store = folder / f"pairs-{count}"
        run = common.dist_lp("fit", store, *inputs, "--embedder", "tfidf", "--json")
        rows.append(row(f"{count:,} pairs", store, run, pd.factorize(table["label"])[0][first]))
    return rows


def main():
    parts = {part.__name__: part for part in (mnist, planted, small, tune, texts)}
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    parser.add_argument("--rows", type=int, help="of MNIST or Planted, for a quick run")
    given = common.choose_parts(parser, list(parts), len(parts))
    with common.work_folder() as folder:
        rows = [row for part in given.parts for row in parts[part](Path(folder), given.rows)]
    common.print_table(HEADERS, rows)
    common.save_figures("auto", [dict(zip(HEADERS, row, strict=True)) for row in rows])


if __name__ == "__main__":
    main()
