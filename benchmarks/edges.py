"""Edges with directions, kinds, amounts and times: what `fit` gains from them, and `pu`'s speed.

python -m benchmarks.edges [kinds noise speed] [--draws N] [--nodes N]

`benchmarks.pu_accuracy` has the accuracy of `pu` on payments.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score

import dist_lp
from benchmarks import common

Row = tuple[str, float, float]  # the work, and a figure from plain edges and from the whole table
ENDS = ["source", "target"]
SCRIPT = """
import sys
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

edges, known = pd.read_csv(sys.argv[1]), pd.read_csv(sys.argv[2])["id"]
wanted = {"amount": ["size", "sum", "mean", "min", "max"], "time": ["min", "max"]}
ends = ("source", "target"), ("target", "source")
parts = [edges.groupby(own).agg(wanted | {other: "nunique"}) for own, other in ends]
features = pd.concat(parts, axis=1).fillna(0)
sample = pd.concat([features.loc[known], features.sample(min(len(features), 20_000))])
forest = RandomForestClassifier(min_samples_leaf=5, n_jobs=-1, random_state=0)
forest.fit(sample.to_numpy(), sample.index.isin(known))
scores = forest.predict_proba(features.to_numpy())[:, 1]
pd.DataFrame({"id": features.index, "score": scores}).to_csv(sys.argv[3], index=False)
"""


def load(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    folder = common.data_folder() / "graphs" / name
    nodes = pd.read_csv(folder / "nodes.csv.gz", index_col="id").dropna(subset="label")
    return pd.read_csv(folder / "edges.csv.gz"), nodes


def accuracy(store: Path, given: pd.Series, truth: pd.Series, **inputs: Any) -> float:
    model = dist_lp.fit(store, labels=given, force=True, **inputs)
    labels = model.predictions().compute().set_index("id")["label"].reindex(truth.index)
    return 100 * float((labels == truth).fillna(False).mean())


def precision(store: Path, given: pd.Series, truth: pd.Series, edges: pd.DataFrame) -> float:
    model = dist_lp.fit(store, labels=given, edges=edges, force=True)
    rows = model.predictions(scores=True).compute().set_index("id").loc[truth.index]
    scores = rows.filter(like="fraud").iloc[:, 0] - rows.filter(like="fair").iloc[:, 0]
    return float(average_precision_score(truth == "fraud", scores.fillna(0)))


def split(labels: pd.Series, share: float, seed: int) -> tuple[pd.Series, pd.Series]:
    given = labels.sample(frac=share, random_state=seed)
    return given, labels.drop(given.index)


def kinds(store: Path, seed: int) -> Iterator[Row]:
    edges, nodes = load("wordnet")
    labels = split(nodes["label"], 0.05, seed)
    plain, whole = (accuracy(store, *labels, edges=own) for own in (edges[ENDS], edges))
    yield "wordnet, 5% labelled: accuracy", plain, whole

    edges, nodes = load("squirrel")
    labels = tuple(nodes["label"][nodes["split"] == name] for name in ("train", "test"))
    features = common.data_folder() / "graphs" / "squirrel" / "features.npz"
    inputs = {"edges": edges, "features": features, "seed": seed}
    plain, whole = (accuracy(store, *labels, **inputs, directed=own) for own in (False, True))
    yield "squirrel, `--directed`, the training split: accuracy", plain, whole

    edges, nodes = load("bitcoin_otc")
    labels = split(nodes["label"], 0.5, seed)
    plain, whole = (precision(store, *labels, own) for own in (edges[ENDS], edges))
    yield "bitcoin_otc, half labelled: average precision", plain, whole


def noise(store: Path, seed: int) -> Iterator[Row]:
    """Each graph alone, and with three times as many random edges of another kind."""
    for name, share in (("cora", 0.05), ("pubmed", 0.01), ("lastfm_asia", 0.02)):
        edges, nodes = load(name)
        labels = split(nodes["label"], share, seed)
        ends = np.random.default_rng(seed).choice(nodes.index, (3 * len(edges), 2))
        random = pd.DataFrame(ends, columns=ENDS).assign(kind="random")
        mixed = pd.concat([edges.assign(kind="real"), random])
        alone, whole = (accuracy(store, *labels, edges=own) for own in (edges, mixed))
        yield f"{name}, {share:.0%} labelled: alone, and with random edges", alone, whole


def speed(folder: Path, nodes: int) -> list[tuple[str, float, float]]:
    """A planted graph, in which one class pays larger amounts. 1% of that class is known."""
    data, random = common.planted(nodes), np.random.default_rng(0)
    edges, truth = pd.read_parquet(data.edges), np.load(data.truth) == 0
    edges["amount"] = random.lognormal(4 + truth[edges["source"]], 1).round(2)
    edges["time"] = 1_700_000_000 + random.integers(30_000_000, size=len(edges))
    edges.to_csv(table := folder / "payments.csv", index=False)
    pd.read_csv(data.labels).query("label == 0")["id"].to_csv(
        known := folder / "known.csv", index=False
    )
    store, out = folder / "pu", folder / "out.csv"

    def found() -> float:
        rows = pd.read_csv(out)
        rows = rows[~rows["id"].isin(pd.read_csv(known)["id"])]
        return float(average_precision_score(truth[rows["id"]], rows["score"]))

    fitted = common.dist_lp("pu", store, "--edges", table, "--positive-ids", known)
    ours = (
        "`pu` and `export`",
        fitted.seconds + common.dist_lp("export", store, out).seconds,
        found(),
    )
    script = common.run_process([sys.executable, "-c", SCRIPT, table, known, out])
    return [ours, ("pandas' group-by and a forest", script.seconds, found())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--nodes", type=int, default=1_000_000, help="of the graph that is timed")
    given, figures = common.choose_parts(parser, ["kinds", "noise", "speed"], 3), {}
    for part in given.parts:
        with common.work_folder() as folder:
            if part == "speed":
                headers = ["", "Seconds", "Average precision"]
                figures[part] = speed(Path(folder), given.nodes)
            else:
                run, headers = {"kinds": kinds, "noise": noise}[part], ["", "Plain", "Whole table"]
                rows = [row for seed in range(given.draws) for row in run(Path(folder, "s"), seed)]
                means = pd.DataFrame(rows).groupby(0, sort=False).mean()
                figures[part] = list(means.itertuples(name=None))
        common.print_table(headers, figures[part])
    common.save_figures("edges", figures)


if __name__ == "__main__":
    main()
