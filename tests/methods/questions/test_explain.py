"""`explain`: a label's share is the score that it would give if it were the only source."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dist_lp
from tests.oracle import METHODS, exact_scores
from tests.workloads import fit_poisson


def exact_shares(w, labels, method, alpha=0.99, weights=None):
    """Return nodes by labels: each label as a class of its own."""
    return exact_scores(w, {row: row for row in labels}, method, alpha, weights)


def shares_of(found, labels):
    assert all(labels[part["id"]] == part["label"] for part in found.contributions)
    shares = {part["id"]: part["share"] for part in found.contributions}
    assert list(shares.values()) == sorted(shares.values(), reverse=True)
    return np.array([shares.get(row, 0) for row in sorted(labels)])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("source", ["features", "edges"])
def test_shares_are_exact_and_add_up(blobs, method, source):
    weights = {row: 1 + row % 4 for row in blobs.labels}
    table = pd.DataFrame({"label": blobs.labels, "weight": weights}).rename_axis("id").reset_index()
    model = blobs.fit(source, labels=table, method=method)
    exact = exact_shares(blobs.w, blobs.labels, method, weights=weights)
    stored, exported = model.scores().compute(), model.predictions().compute()
    for node in (3, 70, 149):
        found = model.explain(node)
        shares = shares_of(found, blobs.labels)
        np.testing.assert_allclose(shares, exact[node], atol=1e-4 * exact[node].sum())
        sums = np.bincount(np.arange(24) % 3, shares)
        np.testing.assert_allclose(sums, stored[node], atol=2e-3 * sums.sum())
        assert [found.label, found.status] == exported.loc[node, ["label", "status"]].tolist()
        assert model.explain(node, count=2).contributions == found.contributions[:2]


def test_shares_do_not_need_the_scores_that_keep_top_drops(blobs, executor):
    found = blobs.fit(keep_top=2).explain(70)
    exact = exact_shares(blobs.w, blobs.labels, "poisson")[70]
    np.testing.assert_allclose(shares_of(found, blobs.labels), exact, rtol=1e-3)
    assert len(found.scores) == 2


def test_prior_scores_make_up_the_rest(blobs):
    model = blobs.fit(prior_scores=blobs.prior(), method="zhou", alpha=0.8)
    found, exact = model.explain(70), exact_shares(blobs.w, blobs.labels, "zhou", 0.8)[70]
    np.testing.assert_allclose(shares_of(found, blobs.labels), exact, atol=1e-4 * exact.sum())
    rest = model.scores().compute()[70] - np.bincount(np.arange(24) % 3, exact)
    from_prior = {score["label"]: score["from_prior"] for score in found.scores}
    assert from_prior == pytest.approx(dict(zip(model.classes, rest, strict=True)), rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_far_isolated_and_unreached_nodes(tmp_path, method):
    w = np.zeros((104, 104))
    w[np.r_[:99, 100], np.r_[1:100, 101]] = 1  # a path of 100, a pair, and two nodes alone
    w += w.T
    labels = {0: "a", 99: "b", 103: "a"}
    model = dist_lp.fit(tmp_path / "store", edges=sp.csr_array(w), labels=labels, method=method)
    exact = exact_shares(w, labels, method)
    for node in (45, 100, 102, 103):
        np.testing.assert_allclose(shares_of(model.explain(node), labels), exact[node], rtol=1e-3)


def test_shares_in_a_large_graph_are_close(tmp_path):
    random = np.random.default_rng(0)
    pairs = random.integers(20_000, size=(2, 200_000))
    pairs[1] = (pairs[0] + pairs[1] % 400 + 1) % 20_000
    labels = {int(row): int(row) // 5000 for row in random.choice(20_000, 200, replace=False)}
    edges = sp.coo_array((np.ones(200_000), tuple(pairs)), shape=(20_000,) * 2)
    model = fit_poisson(tmp_path / "store", edges=edges, labels=labels, block_rows=2048)
    for node in (5000, 12_345):
        shares = shares_of(model.explain(node), labels)
        sums = np.bincount(np.array(sorted(labels)) // 5000, shares)
        assert np.abs(sums - model.scores()[node].compute()).sum() < 5e-3 * sums.sum()


@pytest.mark.parametrize("method", METHODS)
def test_sweeps_that_stop_early_are_still_close(blobs, method, monkeypatch):
    monkeypatch.setattr("dist_lp.propagation.influence.SMALL_WORK", 100)
    shares = shares_of(blobs.fit(method=method).explain(70), blobs.labels)
    exact = exact_shares(blobs.w, blobs.labels, method)[70]
    assert np.abs(shares - exact).sum() < 0.01 * exact.sum()


def test_a_node_too_far_for_the_first_sweeps_is_still_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("dist_lp.propagation.influence.SMALL_WORK", 100)
    w, labels = np.eye(140, k=1) + np.eye(140, k=-1), {0: "a", 139: "b"}
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, tol=1e-3)
    exact = exact_shares(w, labels, "poisson")[60]
    assert np.abs(shares_of(model.explain(60), labels) - exact).sum() < 0.01 * exact.sum()


@pytest.mark.parametrize("kind", ["classes", "numbers", "propagation"])
def test_a_table_is_explained_by_its_own_columns(tmp_path, kind):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": random.normal(40, 5, 200).round(1),
            "plan": ["plus", "basic", "free", "basic"] * 50,
            "joined": "2020-03-" + pd.Series(random.integers(10, 29, 200)).astype(str),
            "calls": [None, *random.integers(9, size=199)],
        }
    )
    values = 100.0 * (table["plan"] == "plus") + table["age"]
    labels = values if kind == "numbers" else (values > 100).map({True: "stays", False: "goes"})
    options = {"numeric": kind == "numbers", "method": "poisson" if kind == "propagation" else None}
    model = dist_lp.fit(tmp_path, features=table, labels=labels[100:].to_dict(), **options)
    first, *others = model.explain(0).columns
    assert (first["column"], first["value"]) == ("plan", "plus")
    assert first["effect"] > 3 * abs(others[0]["effect"])
    if kind == "numbers":
        assert first["effect"] == pytest.approx(75, abs=15)
    cells = {"age": table["age"][0], "joined": table["joined"][0], "calls": None}
    assert {column["column"]: column["value"] for column in others} == cells
