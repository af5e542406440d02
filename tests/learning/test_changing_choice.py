"""When the choice of `auto` is made again, and what it must leave as it was given."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import dist_lp
from tests.workloads import fit_poisson, planted

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

NODES = 900


@pytest.fixture
def opposites():
    """Edges that only join the two classes, on which trees beat propagation; and 200 labels."""
    rng = np.random.default_rng(0)
    sources = np.tile(np.arange(NODES), 6)
    targets = (sources + 2 * rng.integers(NODES // 2, size=len(sources)) + 1) % NODES
    return np.column_stack([sources, targets]), {node: f"c{node % 2}" for node in range(200)}


@pytest.mark.parametrize(
    ("added", "removed"),
    [
        ({node: f"new{node % 5}" for node in range(200, 250)}, []),
        ({node: f"new{node}" for node in range(200, 520)}, []),
        ({}, list(range(1, 200, 2))),
        (dict.fromkeys(range(1, 200, 2), "c0"), []),
    ],
    ids=["5 new classes", "320 new classes", "a class is removed", "a class is relabelled"],
)
def test_a_blend_that_no_longer_suits_is_chosen_anew(tmp_path, opposites, added, removed):
    edges, labels = opposites
    model = dist_lp.fit(tmp_path / "updated", edges=edges, labels=labels, method="auto", alpha=0.8)
    assert model.info().chosen == "blend"
    updated = model.update(add_labels=added or None, remove_labels=removed or None)
    labels = {node: label for node, label in (labels | added).items() if node not in removed}
    fresh = dist_lp.fit(tmp_path / "fresh", edges=edges, labels=labels, method="auto", alpha=0.8)
    for name in ("chosen", "estimated_accuracy"):
        assert updated[name] == fresh.info()[name]
    assert model.predictions().compute().equals(fresh.predictions().compute())


def test_a_propagation_that_few_labels_chose_gives_way_when_they_are_many(tmp_path, opposites):
    edges, labels = opposites
    model = dist_lp.fit(tmp_path, edges=edges, labels={node: labels[node] for node in range(20)})
    assert model.info().chosen != "blend"
    summary = model.add_labels({node: f"c{node % 2}" for node in range(400)})
    assert summary.chosen == "blend" and summary.estimated_accuracy > 0.95
    assert model.evaluate({node: f"c{node % 2}" for node in range(NODES)}).accuracy > 0.95


@pytest.mark.parametrize("method", ["auto", "poisson"])
def test_the_accuracy_is_measured_again_after_bad_labels(tmp_path, method):
    x, y = make_blobs(900, 4, centers=4, random_state=0)
    model = dist_lp.fit(tmp_path, features=x, labels=dict(enumerate(y[:100])), method=method)
    assert model.info().estimated_accuracy > 0.97
    assert model.add_labels({100: y[100]}).held_out == 100  # too small a change to matter
    summary = model.add_labels({row: (y[row] + 1) % 4 for row in range(101, 115)})
    assert summary.held_out == 115 and summary.estimated_accuracy < 0.9


def test_the_accuracy_is_measured_again_after_bad_edges(tmp_path):
    edges, labels = planted(600)
    model = fit_poisson(tmp_path, edges=edges, labels=labels)
    assert model.info().estimated_accuracy > 0.8
    noise = np.random.default_rng(0).integers(600, size=(30_000, 2))
    assert model.add_edges(noise).estimated_accuracy < 0.6


@pytest.mark.parametrize("numeric", [False, True])
def test_labels_removed_down_to_one_kind_give_what_a_fresh_fit_gives(network, tmp_path, numeric):
    labels = network.truth(numeric)[:90]
    left = labels[labels == labels.iloc[0]]
    model = network.fit(numeric)
    summary = model.remove_labels(list(labels.drop(left.index).index))
    assert summary["estimated_r2" if numeric else "estimated_accuracy"] is None
    updated, network.store = model.predictions().compute(), tmp_path / "fresh"
    fresh = network.fit(numeric, labels=left.to_dict()).predictions().compute()
    pd.testing.assert_frame_equal(*(rows.set_index("id").sort_index() for rows in (updated, fresh)))


def test_a_blend_of_edges_alone_labels_a_new_node(tmp_path, opposites, monkeypatch):
    monkeypatch.setattr("dist_lp.propagation.region.LOCAL_SHARE", 1e4)
    edges, labels = opposites
    model = dist_lp.fit(tmp_path, edges=edges, labels=labels, method="auto", alpha=0.8)
    assert model.add_edges([(NODES, node) for node in (1, 3, 5, 7)]).chosen == "blend"
    assert model.get([NODES])["label"].tolist() == ["c0"]


def test_a_blend_of_features_outlives_a_class(network):
    model = network.fit()
    assert model.remove_labels(list(network.classes[2:90:3].index)).chosen == "blend"
    found = model.predictions().compute().set_index("id")["label"]
    others = network.classes[network.classes != "cow"]
    assert set(found) == {"ant", "bee"}
    assert np.mean(found[others.index].tolist() == others.to_numpy()) > 0.8


def alphas(facts):
    return {entry["name"].split("=")[1] for entry in facts["candidates"] if "=" in entry["name"]}


def test_a_given_alpha_is_obeyed_though_it_is_the_default(network):
    few = network.classes[:6].to_dict()
    model = network.fit(features=None, labels=few, method="auto", alpha=0.99)
    assert model.info().chosen == "balanced alpha=0.99"
    assert alphas(model.add_labels(network.classes[:60].to_dict())) == {"0.99"}  # chooses anew
    assert alphas(model.recompute()) == {"0.99"}
    model.recompute(method="zhou")
    assert alphas(model.recompute(method="auto")) == {"0.99"}


def test_an_alpha_that_was_never_given_is_searched(network):
    model = network.fit(features=None, method="zhou")
    assert len(alphas(model.recompute(method="auto"))) == 4
    assert model.info().options["alpha"] is None
    assert alphas(model.recompute(alpha=0.99)) == {"0.99"}


def test_a_job_tells_a_given_alpha_from_the_default(network, run, tmp_path):
    network.save(tmp_path)
    job = 'store = "store"\n[inputs]\nedges = "edges.csv"\nlabels = "labels.csv"\n'
    steps = [("", "fit", 4), ("alpha = 0.99", "recompute", 1), ("alpha = 0.99", "none", 1)]
    for line, action, count in [*steps, ("", "recompute", 4), ("", "none", 4)]:
        (tmp_path / "job.toml").write_text(f'{job}[options]\nmethod = "auto"\n{line}\n')
        assert run("run job.toml --json")["action"] == action
        assert len(alphas(dist_lp.open(network.store).info())) == count


def test_models_that_have_no_room_for_the_classes_are_left_out(tmp_path):
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=(700, 4)), (3, 1)) + 0.01 * rng.normal(size=(2100, 4))
    labels = {row: row % 700 for row in range(1400)}
    options = {"method": "auto", "alpha": 0.5, "k": 2, "memory": "440MB"}
    model = dist_lp.fit(tmp_path, features=x, labels=labels, **options)
    assert all("alpha" in entry["name"] for entry in model.info().candidates)
    assert (model.predictions().compute()["label"][1400:] == np.arange(700)).mean() > 0.95
