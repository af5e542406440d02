"""PU accuracy beyond the paper's tables: the prior, `evaluate`, graphs, and updates.

`python -m benchmarks.pu_accuracy [--draws N] [PART ...]`
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score

import dist_lp
from benchmarks.common import data_folder, print_table, save_figures
from benchmarks.pu_tables import SETS, draw, load

Row = dict[str, object]
GRAPHS = {
    "facebook": "politician",
    "lastfm_asia": 10,
    "cora": 2,
    "amazon_photo": 3,
    "coauthor_cs": 5,
    "minesweeper": 1,
}


def covers(interval: tuple[float, float], truth: float) -> float:
    return float(interval[0] <= truth <= interval[1])


def some(positive: np.ndarray, count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).choice(np.flatnonzero(positive), count, replace=False)


def prior(store: Path, seed: int) -> Iterator[Row]:
    """400 known positives and 800 unlabelled rows, as in `pu_tables`."""
    for name in SETS:
        data = draw(*load(name), seed)
        model = dist_lp.fit_pu(store, positives=data.positives, unlabelled=data.rows, workers=1)
        low, high = model.prior_interval
        yield {
            "": name,
            "true prior": data.prior,
            "known": float(model.prior is not None),
            "error": np.nan if model.prior is None else abs(model.prior - data.prior),
            "interval's width": high - low,
            "covers": covers((low, high), data.prior),
            "accuracy": model.evaluate(data.truth.astype(int)).get("accuracy", np.nan),
        }


def bank(store: Path, seed: int) -> Iterator[Row]:
    """1,000 known positives. Each figure that is estimated without the truth, and with it."""
    table = pd.read_csv(data_folder() / "raw" / "bank-marketing.csv.gz")
    positive = (table.pop("term deposit") == "yes").to_numpy()
    model = dist_lp.fit_pu(store, features=table, positive_ids=some(positive, 1000, seed))
    true = model.evaluate(dict(enumerate(positive)))
    found = {"prior": (true.prior, model.prior, model.prior_interval)}
    best = {row["k"]: row["precision"] for row in true.precision_at_k}
    for row in model.evaluate().get("recall_at_k", [])[-3:]:
        recall = best[row["k"]] * row["k"] / (positive.sum() - 1000)
        found[f"recall in the top {row['k']}"] = recall, row["recall"], row["recall_interval"]
    model.recompute(keep_graph=True, prior=true.prior)
    estimated, true = model.evaluate(), model.evaluate(dict(enumerate(positive)))
    for name in ("precision", "recall", "auc", "average_precision"):
        found[f"{name}, prior given"] = true[name], estimated[name], estimated[f"{name}_interval"]
    for name, (truth, estimate, (low, high)) in found.items():
        figures = {"true": truth, "estimate": estimate or np.nan, "low": low, "high": high}
        yield {"": name, **figures, "covers": covers((low, high), truth)}


def graphs(store: Path, seed: int) -> Iterator[Row]:
    """50 known positives of one class, with the edges alone and with the features too."""
    for name, wanted in GRAPHS.items():
        folder = data_folder() / "graphs" / name
        positive = (pd.read_csv(folder / "nodes.csv.gz")["label"] == wanted).to_numpy()
        variants = {name: {}}
        if (folder / "features.npz").exists():
            variants[f"{name}, features"] = {"features": sparse.load_npz(folder / "features.npz")}
        for title, features in variants.items():
            inputs = {"edges": folder / "edges.csv.gz", "positive_ids": some(positive, 50, seed)}
            model = dist_lp.fit_pu(store, **inputs, **features)
            true = model.evaluate(dict(enumerate(positive)))
            at = {row["k"]: row["precision"] for row in true.precision_at_k}
            yield {
                "": title,
                "true prior": true.prior,
                "known": float(model.prior is not None),
                "estimate": model.prior or np.nan,
                "covers": covers(model.prior_interval, true.prior),
                "AUC": true.auc,
                "top 100": at[100],
                "top 500": at[500],
            }


def payments(store: Path, seed: int) -> Iterator[Row]:
    """100 known frauds in amlsim, beside a random forest on pandas' summaries of the payments."""
    folder = data_folder() / "graphs" / "amlsim"
    fraud = pd.read_csv(folder / "nodes.csv.gz", index_col="id")["label"].sort_index() == 1
    edges, known = pd.read_csv(folder / "edges.csv.gz"), some(fraud.to_numpy(), 100, seed)
    true = dist_lp.fit_pu(store, edges=edges, positive_ids=known).evaluate(fraud.astype(int))
    at = {row["k"]: row["precision"] for row in true.precision_at_k}
    yield {"": "pu", "average precision": true.average_precision, "top 100": at[100]}

    wanted = {"value": ["size", "sum", "mean", "min", "max"], "time": ["min", "max"]}
    ends = ("source", "target"), ("target", "source")
    parts = [edges.groupby(own).agg(wanted | {other: "nunique"}) for own, other in ends]
    features = pd.concat(parts, axis=1).reindex(fraud.index).fillna(0).to_numpy()
    forest = RandomForestClassifier(200, min_samples_leaf=5, oob_score=True, random_state=0)
    is_known = fraud.index.isin(known)
    scores = forest.fit(features, is_known).oob_decision_function_[~is_known, 1]
    truth = fraud.to_numpy()[~is_known]
    precision, top = average_precision_score(truth, scores), truth[np.argsort(-scores)[:100]].mean()
    yield {"": "group-by and a forest", "average precision": precision, "top 100": top}


def sheets(store: Path, seed: int) -> Iterator[Row]:
    """100 known positives, then three sheets of 100. Both lists leave out the sheets' rows."""
    graphs = data_folder() / "graphs"
    for name, wanted in (("amlsim", 1), ("facebook", "politician")):
        labels = pd.read_csv(graphs / name / "nodes.csv.gz", index_col="id")["label"].sort_index()
        truth = (labels == wanted).astype(int)
        inputs = {"edges": graphs / name / "edges.csv.gz", "positive_ids": some(truth, 100, seed)}
        model, asked = dist_lp.fit_pu(store / name, **inputs), []
        first = model.predictions().compute()
        for _ in range(3):
            asked += (ids := model.suggest(100).ids)
            model.update(add_labels=truth[ids].to_dict())
        for title, rows in (("at first", first), ("after", model.predictions().compute())):
            rows = rows[~rows["id"].isin(asked)].sort_values("score", ascending=False)
            ranked = truth[rows["id"]].to_numpy()
            yield {
                "": f"{name}, {title}",
                "average precision": average_precision_score(ranked, rows["score"]),
                "top 100": ranked[:100].mean(),
                "top 1,000": ranked[:1000].mean(),
                "positives in the sheets": truth[asked].sum(),
            }


def updates(store: Path, seed: int) -> Iterator[Row]:
    """Fit 4,000 rows with 400 known positives. Then three times add five rows and a positive."""
    for name in ("spambase", "usps", "connect-4"):
        features, positive, _ = load(name)
        rows = np.random.default_rng(seed).permutation(len(features))[:4015]
        features, positive = features[rows], positive[rows]
        known, truth = some(positive[:4000], 403, seed), dict(enumerate(positive))
        for method in ("auto", "ot"):
            options = {"method": method, "prior": (positive.sum() - 403) / 3612, "shard_rows": 250}
            first = {"features": features[:4000], "positive_ids": known[:400]}
            model = dist_lp.fit_pu(store, **first, **options)
            for new, one in zip(np.split(features[4000:], 3), known[400:], strict=True):
                model.update(add_positives=[one])
                summary = model.update(add_nodes=new)
            updated = model.evaluate(truth).accuracy
            fresh = dist_lp.fit_pu(store, features=features, positive_ids=known, **options)
            yield {
                "": f"{name}, {method}",
                "updated": updated,
                "fresh": fresh.evaluate(truth).accuracy,
                "share of shards solved for five rows": summary.shards_solved / summary.shards,
            }


def main() -> None:
    parts = {part.__name__: part for part in (prior, bank, graphs, payments, sheets, updates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--draws", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.parts:
        rows = []
        for seed in range(arguments.draws):
            with tempfile.TemporaryDirectory() as store:
                rows += parts[name](Path(store), seed)
        means = pd.DataFrame(rows).groupby("", sort=False).mean()
        cells = [[title, *(f"{value:.3f}" for value in row)] for title, row in means.iterrows()]
        print_table([name, *means.columns], cells)
        save_figures(f"pu_{name}", rows)


if __name__ == "__main__":
    main()
