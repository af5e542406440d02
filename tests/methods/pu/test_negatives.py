"""Known negatives: in a fit, in updates and in a filled sheet."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp import DistLPError


def with_decoys():
    """Rows 0 to 99 are positive. 100 to 159 lie to one side of them, 160 to 219 to the other."""
    rows = np.random.default_rng(0).normal(size=(360, 3))
    rows[100:220] *= 0.3
    rows[100:160, 0] += 2.5
    rows[160:220, 0] -= 2.5
    rows[220:] += 8
    return rows


def fit(store, **inputs):
    inputs = {"features": with_decoys(), "positive_ids": range(30), "prior": 0.3} | inputs
    return dist_lp.fit_pu(store, **inputs)


def decoy_share(model):
    """Return the first side's part of the scores of both sides' decoys."""
    one, other = (model.get(range(first, first + 30))["score"].sum() for first in (130, 190))
    return one / (one + other)


@pytest.mark.parametrize("method", ["auto", "knn", "ot", "lap"])
def test_known_negatives_get_0_and_lower_the_rows_like_them(tmp_path, method):
    model = fit(tmp_path, method=method)
    before = decoy_share(model)
    assert model.update(add_negatives=range(100, 130)).changes["negatives_added"] == 30
    assert decoy_share(model) < 0.8 * before
    assert not model.get(range(100, 130))[["label", "score"]].to_numpy(float).any()
    assert model.recompute().negatives == 30
    model.update(remove_negatives=range(100, 130))
    assert decoy_share(model) == pytest.approx(before, abs=0.03)


def test_gw_turns_from_a_cluster_with_known_negatives_to_its_twin(tmp_path, executor):
    shape = np.random.default_rng(0).normal(size=(50, 2))
    inputs = {"positives": shape, "unlabelled": np.r_[shape, shape + 30], "prior": 0.45}
    for first in (0, 50):
        negatives = range(first, first + 5)
        model = dist_lp.fit_pu(tmp_path, **inputs, negative_ids=negatives, method="gw")
        assert not model.get(range(first, first + 50))["label"].any()


def test_a_cleared_node_lowers_the_nodes_around_it(tmp_path):
    edges = [*nx.path_graph(9).edges]
    model = dist_lp.fit_pu(tmp_path, edges=edges, positive_ids=[4], negative_ids=[0], prior=0.3)
    assert model.get([2, 3])["score"].sum() < model.get([5, 6])["score"].sum() - 0.02


@pytest.mark.parametrize("prior", [0.3, None])
def test_a_filled_sheet_is_taken_in_and_its_rows_are_not_asked_again(tmp_path, prior):
    model, path = fit(tmp_path / "store", prior=prior), tmp_path / "sheet.csv"
    model.suggest(12, out=path)
    sheet = pd.read_csv(path).assign(label=[1, 0] * 5 + [None] * 2).astype({"label": "Int64"})
    sheet.to_csv(path, index=False)
    with pytest.raises(DistLPError, match="labels"):
        model.suggest(12, out=path)
    changes = model.update(add_labels=path).changes
    assert (changes["positives_added"], changes["negatives_added"]) == (5, 5)
    done = set(sheet["id"][:10])
    assert model.get(sheet["id"][:10])["label"].tolist() == [1, 0] * 5
    assert not done & set(model.suggest(100, out=path).ids)
    model.export(tmp_path / "review.csv", review=360)
    assert not done & set(pd.read_csv(tmp_path / "review.csv")["id"])
    assert not done & set(model.predictions(top=360).compute()["id"])
    counts, _ = model._diff(1, 2)
    assert counts["removed"] == counts["added"] == 0


def test_negatives_from_an_update_are_protected_and_contradictions_refused(tmp_path):
    model = fit(tmp_path, method="ot")
    model.update(add_negatives=[100, 101])
    for attempt, message in (
        (lambda: fit(tmp_path), "2 labels from `dist-lp update`"),
        (lambda: fit(tmp_path, negative_ids=[0]), "as positive and as negative"),
        (lambda: model.update(add_positives=[50], add_negatives=[50]), "as positive and as neg"),
        (lambda: model.update(remove_positives=[100]), "--remove-negatives"),
        (lambda: model.update(add_negatives=range(30)), "no known positives"),
        (lambda: model.update(add_negatives={50: 1, 51: 0}), "--add-labels"),
        (lambda: model.update(add_labels={50: "maybe"}), "maybe"),
    ):
        with pytest.raises(DistLPError, match=message):
            attempt()
    changes = model.update(add_positives=[100]).changes
    assert (changes["positives_added"], changes["negatives_removed"]) == (1, 1)
    assert fit(tmp_path, positive_ids=[*range(30), 100], negative_ids=[101]).info().negatives == 1


def test_positives_from_the_top_of_the_list_do_not_bias_the_prior(tmp_path):
    truth = np.arange(1500) < 500
    rows = np.random.default_rng(0).normal(size=(1500, 4)) + 1.8 * truth[:, None]
    model = dist_lp.fit_pu(tmp_path, features=rows, positive_ids=range(100))
    best = model.predictions(top=150).compute()["id"].to_numpy()
    model.update(add_labels=dict(zip(best, truth[best].astype(int), strict=True)))
    assert model.prior == pytest.approx((400 - truth[best].sum()) / 1250, abs=0.04)
