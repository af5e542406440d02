"""A small update of a blend trains no model, and no update writes every node's estimates."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import dist_lp
from dist_lp.learning import blend
from dist_lp.learning.models import Examples
from dist_lp.model.version import Version
from dist_lp.propagation import region
from dist_lp.storage.store import Store

both = pytest.mark.parametrize("numeric", [False, True], ids=["classes", "numbers"])


@pytest.fixture(autouse=True)
def as_in_a_large_graph(monkeypatch):
    monkeypatch.setattr(region, "LOCAL_SHARE", 1e4)
    monkeypatch.setattr(blend, "_MOST_CHANGED", 0.05)


def estimates(model):
    """Return the probabilities, or the numbers in units of their spread."""
    if model.info().options["numeric"]:
        return model.predictions().compute()["value"].to_numpy(float) / 13
    return model.scores().compute()


def split(network, ids):
    """Return the features and the edges without some nodes, and then those of these nodes."""
    rows, edges = network.features["id"].isin(ids), network.edges.isin(ids).any(axis=1)
    rest = {"features": network.features[~rows], "edges": network.edges[~edges]}
    return rest, {"add_nodes": network.features[rows], "add_edges": network.edges[edges]}


@both
def test_new_nodes_need_no_training(network, numeric, monkeypatch, tmp_path):
    rest, new = split(network, ["n598", "n599"])
    labels = network.truth(numeric)[:240].to_dict()  # enough for trees
    model = network.fit(numeric, labels=labels, **rest)
    assert model.info().chosen == "blend"
    with monkeypatch.context() as patch:
        patch.setattr(Examples, "train", None)
        model.update(**new)
    assert not Version.open(Store(network.store)).column("estimates")
    quick = estimates(model)
    assert model.get(["n599"]).iloc[0, 1] == pytest.approx(
        model.predictions().compute().set_index("id").loc["n599"].iloc[0]
    )
    assert not model.verify().faults

    monkeypatch.setattr(blend, "_MOST_CHANGED", 0)
    trained = dist_lp.fit(tmp_path / "trained", labels=labels, numeric=numeric, **rest)
    trained.update(**new)
    gaps = np.abs(quick - estimates(trained))
    assert gaps.mean() < 0.02 and gaps[-2:].max() < 0.1


def test_a_label_among_hundreds_needs_no_training(network, monkeypatch):
    model = network.fit(labels=network.classes[:150].to_dict())
    monkeypatch.setattr(Examples, "train", None)
    model.add_labels({"n150": "bee"})
    assert model.get(["n150"])["label"].tolist() == ["bee"]
    with pytest.raises(TypeError):  # one that is taken back must leave the models too
        model.remove_labels(["n0"])


def test_changes_that_add_up_train_the_models_again(network, monkeypatch):
    model, trainings, train = network.fit(), [], Examples.train
    monkeypatch.setattr(Examples, "train", lambda *a: trainings.append(model.version) or train(*a))
    for start in range(100, 160, 20):  # 12 rows at a time, of the 30 that may change
        model.add_edges([(f"n{node}", f"n{node + 300}") for node in range(start, start + 6)])
    assert set(trainings) == {3}


@both
def test_estimates_on_reading_equal_the_stored_ones(network, numeric, executor):
    model = network.fit(numeric, nodes=["alone"])
    stored, first = model.predictions().compute(), network.truth(numeric)[:1].to_dict()
    summary = model.add_labels(first)  # as it was
    assert not Version.open(Store(network.store)).column("estimates")
    assert summary.statuses["unreached"] == 1
    pd.testing.assert_frame_equal(model.predictions().compute(), stored, rtol=1e-6)


def test_new_rows_of_features_need_no_training(tmp_path, monkeypatch):
    x, y, centres = make_blobs(
        1500, 6, centers=2, cluster_std=5, random_state=0, return_centers=True
    )
    labels = dict(enumerate(y[:60].tolist()))
    model = dist_lp.fit(tmp_path, features=x, labels=labels, method="auto")
    assert model.info().chosen == "blend"
    monkeypatch.setattr(blend, "_MOST_CHANGED", 0.5)  # many rows are near a centre
    monkeypatch.setattr(Examples, "train", None)
    model.add_nodes(centres)
    assert model.get([1500, 1501])["label"].tolist() == [0, 1]
