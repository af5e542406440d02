"""`--prior-scores` on the Planetoid splits, against their own model and the graph alone."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

import dist_lp
from benchmarks import common


def accuracies(name, store):
    folder = common.data_folder() / "graphs" / name
    nodes, x = pd.read_csv(folder / "nodes.csv.gz"), sp.load_npz(folder / "features.npz")
    train, test = (nodes[nodes["split"] == split] for split in ("train", "test"))
    regression = LogisticRegression(max_iter=1000).fit(x[train["id"]], train["label"])
    scores = pd.DataFrame(regression.predict_proba(x), index=nodes["id"])

    def accuracy(**options):
        edges, labels = folder / "edges.csv.gz", train[["id", "label"]]
        model = dist_lp.fit(store, edges=edges, nodes=nodes[["id"]], labels=labels, **options)
        found = model.predictions().compute().set_index("id")["label"][test["id"]]
        return 100 * float(np.mean(found.fillna(-1).to_numpy() == test["label"].to_numpy()))

    alone = [accuracy(method=method) for method in ("poisson", "zhou")]
    own = 100 * regression.score(x[test["id"]], test["label"])
    return [name, own, *alone, accuracy(prior_scores=scores)]


def main():
    warnings.simplefilter("ignore", dist_lp.DistLPWarning)
    with common.work_folder() as folder:
        rows = [accuracies(name, Path(folder, name)) for name in ("cora", "citeseer", "actor")]
    common.print_table(["data", "logistic regression", "poisson", "zhou", "--prior-scores"], rows)
    common.save_figures("prior_scores", rows)


if __name__ == "__main__":
    main()
