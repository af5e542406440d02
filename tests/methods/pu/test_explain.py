"""`explain` on each kind of PU store, and amounts on edges as features."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import dist_lp

NODES, POSITIVE, KNOWN = 400, 100, range(40)


def table():
    """Only `age` tells the positives."""
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(NODES, 3)), columns=["x", "age", "y"])
    rows.loc[: POSITIVE - 1, "age"] += 6
    return rows.round(3)


def payments():
    """Anyone pays anyone, and the positives pay more."""
    random = np.random.default_rng(0)
    sources = np.repeat(np.arange(NODES), 5)
    targets = (sources + random.integers(1, NODES, len(sources))) % NODES
    amounts = random.uniform(1, 100, len(sources)) + 200 * (sources < POSITIVE)
    return pd.DataFrame({"source": sources, "target": targets, "amount": amounts.round(2)})


@pytest.mark.parametrize("method", ["auto", "knn", "ot", "gw"])
def test_rows_have_their_deciding_column_and_their_nearest_positives(tmp_path, method):
    rows, options = table(), {"method": method, "prior": 1 / 6, "scale": "none"}
    model = dist_lp.fit_pu(tmp_path, features=rows, positive_ids=KNOWN, **options)
    node = model.predictions(top=1).compute()["id"].item()
    reasons, gaps = model.explain(node), cdist(rows[node : node + 1], rows[:40])[0]
    assert reasons.rank == 1
    assert [own["id"] for own in reasons.contributions] == list(np.argsort(gaps)[:10])
    assert reasons.contributions[0]["distance"] == pytest.approx(gaps.min(), rel=1e-4)
    assert reasons.path[-1:] == ([gaps.argmin()] if method in ("auto", "knn") else [])
    if method != "gw":  # which goes by shape, and may find another part
        assert (reasons.columns[0]["column"], reasons.columns[0]["value"]) == (
            "age",
            rows.age[node],
        )


@pytest.mark.parametrize("method", ["auto", "gw"])
def test_positives_of_another_table_go_by_their_row_numbers(tmp_path, method):
    rows = table()
    inputs = {"positives": rows[:40], "unlabelled": rows[40:].reset_index(drop=True)}
    reasons = dist_lp.fit_pu(tmp_path, **inputs, method=method, prior=1 / 6).explain(3)
    assert len(reasons.columns) == 3
    assert len(reasons.contributions) == (10 if method == "auto" else 0)
    assert all(0 <= own["id"] < 40 for own in reasons.contributions)


def test_amounts_find_the_positives_and_are_named_through_an_update(tmp_path):
    edges = payments()
    model = dist_lp.fit_pu(tmp_path, edges=edges, positive_ids=KNOWN)
    assert model.evaluate({n: int(n < POSITIVE) for n in range(NODES)}).average_precision > 0.98
    model.update(add_edges=edges[edges["source"] == 50].assign(source=NODES))
    reasons = model.explain(NODES)
    assert reasons.rank <= 70
    assert reasons.path[0] == NODES
    assert reasons.columns[0]["column"].endswith("amount out")
    values = {own["column"]: own["value"] for own in reasons.columns}
    assert values["largest amount out"] == edges.loc[edges["source"] == 50, "amount"].max()


def test_a_table_beside_edges_has_its_columns_named(tmp_path):
    rows, edges = table(), payments().assign(amount=np.arange(5 * NODES) % 7 + 1.5)
    reasons = dist_lp.fit_pu(tmp_path, edges=edges, features=rows, positive_ids=KNOWN).explain(50)
    best = {own["column"]: own["value"] for own in reasons.columns[:2]}
    assert best == {"age": rows.age[50], "age around it": None}
    assert {"edges out", "x"} < {own["column"] for own in reasons.columns}


def test_texts_are_found_left_unscaled_and_explained_by_texts(tmp_path):
    random, topics = np.random.default_rng(0), ["refund card money bank", "goal match team coach"]
    texts = [" ".join(random.choice(f"{topics[n >= 40]} my the a".split(), 9)) for n in range(120)]
    inputs = {"features": pd.DataFrame({"text": texts}), "positive_ids": range(20)}
    found = dist_lp.fit_pu(tmp_path / "found", **inputs, embedder="tfidf", prior=0.2)
    named = dist_lp.fit_pu(
        tmp_path / "named", **inputs, embedder="tfidf", prior=0.2, text_column="text", scale="none"
    )
    pd.testing.assert_frame_equal(found.predictions().compute(), named.predictions().compute())
    nearest = found.explain(30).contributions[0]
    assert nearest["text"] == texts[nearest["id"]]
