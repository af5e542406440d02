"""Accuracy on public data. `pytest -s` prints the figures of docs/accuracy.md."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

PAPER = {"method": "zhou", "k": 3, "weights": "binary"}  # Nagata et al., with 1% labels


def one_percent(truth):
    rows = np.random.default_rng(0).choice(len(truth), len(truth) // 100, replace=False)
    return pd.Series(truth).iloc[rows]


def measure(name, model, truth):
    """Return the percentages right, unreached nodes being wrong, and proved among the predicted."""
    rows = model.predictions(proof=True).compute().set_index("id")
    judged = rows.loc[truth.index].query("status != 'given'")["label"]
    right = 100 * (judged == truth[judged.index]).fillna(False).mean()
    reached = rows["status"][rows["status"] != "unreached"]
    proved = 100 * rows["proved"][rows["status"] == "predicted"].mean()
    share = len(reached) / len(rows)
    print(f"\n{name}: {right:.1f}% right, {share:.1%} reached, {proved:.1f}% proved")
    return right, proved


@pytest.mark.parametrize(("name", "known"), [("cora", 68.7), ("citeseer", 47.8), ("pubmed", 71.0)])
def test_zhou_on_the_planetoid_splits(shared_data, tmp_path, name, known):
    folder = shared_data / "graphs" / name
    nodes = pd.read_csv(folder / "nodes.csv.gz")
    train, test = (nodes[nodes["split"] == s].set_index("id")["label"] for s in ("train", "test"))
    edges = folder / "edges.csv.gz"
    exact = {"method": "zhou", "tol": 1e-6}  # so that no near-tie is left to the neighbours' vote
    model = fit_poisson(tmp_path, edges=edges, nodes=nodes[["id"]], labels=train, **exact)
    assert measure(name, model, test)[0] == pytest.approx(known, abs=0.05)


def test_defaults_on_facebook(shared_data, tmp_path):
    folder = shared_data / "graphs" / "facebook"
    truth = pd.read_csv(folder / "nodes.csv.gz", index_col="id")["label"]
    model = fit_poisson(tmp_path, edges=folder / "edges.csv.gz", labels=one_percent(truth))
    right, proved = measure("facebook", model, truth)
    assert right >= 78 and proved >= 85


def test_defaults_on_mnist(shared_data, tmp_path):
    path = shared_data / "features" / "mnist.npz"
    truth = pd.Series(np.load(path)["y"])
    right, proved = measure(
        "mnist", fit_poisson(tmp_path, features=path, labels=one_percent(truth)), truth
    )
    assert right >= 94.5 and proved >= 98


@pytest.mark.parametrize("name", ["reuters21578", "coil100"])
def test_the_papers_settings_give_the_exact_labels(shared_data, tmp_path, name):
    """The paper reports no accuracy, so the oracle is a direct solve."""
    path = shared_data / "features" / f"{name}.npz"
    if name == "coil100":
        truth, scale = pd.Series(np.load(path)["y"]), "none"
    else:
        truth, scale = pd.read_csv(path.with_name(f"{name}_labels.csv"))["label"], "tfidf"
    given = one_percent(truth)
    model = fit_poisson(tmp_path, features=path, labels=given, scale=scale, **PAPER)
    assert measure(name, model, truth)[1] >= 95

    w, classes = model.graph(), np.array(model.classes)
    root = sp.diags(np.asarray(w.sum(axis=1)).ravel() ** -0.5)
    y = given.reindex(truth.index).to_numpy()[:, None] == classes
    system = sp.csc_matrix(sp.identity(len(y)) - 0.99 * root @ w @ root)
    exact = splu(system, permc_spec="MMD_AT_PLUS_A").solve(y.astype(float))
    rows = model.predictions(proof=True).compute()
    proved = rows["proved"].to_numpy(bool)
    assert (rows["label"][proved] == classes[exact.argmax(axis=1)][proved]).all()
    assert ((rows["status"] == "unreached") == ~exact.any(axis=1)).all()
