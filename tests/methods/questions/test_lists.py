"""`suspects` and `suggest`."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from tests.oracle import METHODS, exact_scores
from tests.workloads import fit_poisson


@pytest.mark.parametrize("kind", [*METHODS, "keep_top", "prior_scores"])
def test_doubts_equal_dense_solves(blobs, kind):
    special = {"keep_top": {kind: 2}, "prior_scores": {kind: blobs.prior()}}
    found = blobs.fit(**special.get(kind, {"method": kind})).suspects(count=99, folds=24)
    assert sorted(found.ids) == list(blobs.labels)
    doubts = [suspect["doubt"] for suspect in found.suspects]
    assert doubts == sorted(doubts, reverse=True)
    for suspect in found.suspects:
        row = suspect["id"]
        rest = {other: label for other, label in blobs.labels.items() if other != row}
        scores = pd.Series(exact_scores(blobs.w, rest, "poisson", 0.9)[row], blobs.truth[:3])
        own, others = scores[blobs.labels[row]], scores.drop(blobs.labels[row])
        assert suspect["rival"] == others.idxmax()
        assert suspect["doubt"] == pytest.approx(others.max() / (own + others.max()), abs=2e-3)


def clouds(count, rows):
    """Clouds that no edge joins, and the cloud of each row."""
    cloud = np.arange(count * rows) % count
    return np.random.default_rng(0).normal(size=(len(cloud), 2)) + 50 * cloud[:, None], cloud


@pytest.mark.parametrize("multi_label", [False, True])
def test_flipped_labels_come_first(tmp_path, executor, multi_label):
    x, cloud = clouds(3, 60)
    labels = dict(enumerate(cloud[:90].tolist())) | {4: 0, 17: 1}
    model = fit_poisson(tmp_path / "store", features=x, labels=labels, multi_label=multi_label)
    found = model.suspects(2)
    assert {node["id"]: node["rival"] for node in found.suspects} == {4: 1, 17: 2}


@pytest.mark.parametrize("method", METHODS)
def test_suggestions_go_to_each_cloud_without_a_label(tmp_path, executor, method):
    x, cloud = clouds(6, 40)
    labels = dict(enumerate(cloud[:30].tolist()))
    labels = {row: label for row, label in labels.items() if label < 2}
    model = dist_lp.fit(tmp_path / "store", features=x, labels=labels, method=method)
    assert sorted(cloud[model.suggest(4).ids]) == [2, 3, 4, 5]


@pytest.mark.parametrize("kind", ["plain", "keep_top", "multi_label", "prior_scores"])
def test_every_unlabelled_node_is_suggested_once(blobs, kind):
    value = {"keep_top": 2, "multi_label": True, "prior_scores": blobs.prior()}.get(kind)
    model = blobs.fit("edges", **({} if value is None else {kind: value}))
    model.remove_nodes([30])
    assert sorted(model.suggest(999).ids) == [row for row in range(24, 150) if row != 30]


def test_nothing_is_left_to_suggest(blobs):
    assert blobs.fit(labels=blobs.truth).suggest().ids == []


@pytest.mark.parametrize("method", ["auto", "knn", "ot"])
def test_a_known_positive_among_negatives_is_suspected(tmp_path, method):
    x, _ = clouds(2, 100)
    known = [*range(0, 60, 2), 7]
    options = {"prior": 0.4, "method": method}
    model = dist_lp.fit_pu(tmp_path / "a", features=x, positive_ids=known, **options)
    assert model.suspects(1).ids == [7]
    rest = pd.DataFrame(x[60:]).assign(id=[f"row {row}" for row in range(60, 200)])
    model = dist_lp.fit_pu(tmp_path / "b", positives=x[known], unlabelled=rest, **options)
    assert model.suspects(1).ids == [30]  # its row among the positives
    if method == "ot":
        with pytest.raises(dist_lp.DistLPError, match="--method auto"):
            model.suggest()
    else:
        assert sorted(model.suggest(999).ids) == sorted(rest["id"])
