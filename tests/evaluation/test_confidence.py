"""Confidence, ties, and what a fit says of its own accuracy."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dist_lp
from dist_lp.cli import main
from tests.oracle import exact_scores
from tests.workloads import fit_poisson, noted


def rows_of(model):
    return model.predictions().compute().set_index("id")


@pytest.mark.parametrize(("left", "right", "winner"), [(10, 1, "x"), (1, 10, "y")])
@pytest.mark.parametrize("hops", [1, 2])
def test_the_heavier_side_wins_a_tie(tmp_path, left, right, winner, hops):
    edges = [(node, node + 1, left if node < hops else right) for node in range(2 * hops)]
    model = fit_poisson(tmp_path / "s", edges=edges, labels={0: "x", 2 * hops: "y"})
    row = rows_of(model).loc[hops]
    assert (row["label"], row["status"]) == (winner, "predicted")
    assert row["confidence"] <= 0.5
    assert model.explain(hops).label == winner


@pytest.mark.parametrize(("many", "few"), ["xy", "yx"])
def test_a_hub_follows_most_of_its_leaves(tmp_path, many, few):
    labels = {leaf: many if leaf <= 6 else few for leaf in range(1, 9)}
    row = rows_of(fit_poisson(tmp_path / "s", edges=[(0, n) for n in labels], labels=labels)).loc[0]
    assert row["label"] == many and row["confidence"] <= 0.5


@pytest.mark.parametrize("outliers", [1, 3])
def test_a_row_like_no_other_is_doubted(tmp_path, outliers):
    rng = np.random.default_rng(0)
    clusters = 0.1 * rng.normal(size=(60, 2)) + 3 * (np.arange(60) % 2)[:, None]
    far = 300 + 0.1 * rng.normal(size=(outliers, 2))
    labels = {row: row % 2 for row in range(10)}
    model = fit_poisson(tmp_path / "s", features=np.vstack([clusters, far]), labels=labels)
    confidence = rows_of(model)["confidence"]
    assert confidence[:60].min() > 0.9 and confidence[60:].max() < 0.75
    near, new = model.predict(np.array([[3.0, 3.0], [-200.0, 0.0]]))["confidence"]
    assert near > 0.9 and new < 0.75


def random_graph(nodes, seed):
    upper = sparse.triu(sparse.random(nodes, nodes, 10 / nodes, random_state=seed), 1)
    return sparse.csr_array(upper + upper.T)


def test_the_estimate_is_that_of_leaving_each_label_out(tmp_path):
    w, labels = random_graph(120, 0), {node: node % 3 for node in range(24)}
    right = []
    for node, label in labels.items():
        others = {other: c for other, c in labels.items() if other != node}
        [scores] = exact_scores(w.toarray(), others, "poisson")[[node]]
        shares = np.bincount(list(others.values())) / len(others)
        right.append(np.argmax(scores - shares * scores.sum()) == label)
    facts = fit_poisson(tmp_path / "s", edges=w, labels=labels, tol=1e-6).info()
    assert (facts.estimated_accuracy, facts.held_out) == (pytest.approx(np.mean(right)), 24)


@pytest.mark.parametrize("count", [100, 2000])
def test_labels_that_neighbours_do_not_share_are_noted(tmp_path, count):
    labels = dict(enumerate(np.random.default_rng(1).integers(4, size=count)))
    with noted("commonest class"):
        model = fit_poisson(tmp_path / "s", edges=random_graph(3000, 1), labels=labels)
    assert model.info().estimated_accuracy < 0.35
    assert rows_of(model).query("status != 'given'")["confidence"].mean() < 0.45


def test_one_class_points_to_pu(tmp_path):
    with noted("dist-lp pu"):
        model = fit_poisson(tmp_path / "s", edges=[(0, 1), (1, 2)], labels={0: "x", 2: "x"})
    assert rows_of(model).loc[1, "confidence"] == 0.5
    with noted("no accuracy"):
        model.evaluate()


def test_the_summary_leads_with_the_accuracy(tmp_path, capsys):
    pd.DataFrame({"source": range(38), "target": range(2, 40)}).to_csv(
        tmp_path / "e.csv", index=False
    )
    (tmp_path / "l.csv").write_text("id,label\n0,x\n1,y\n20,x\n21,y\n")
    with pytest.raises(SystemExit):
        main(["fit", *(f"{tmp_path}/s --edges {tmp_path}/e.csv --labels {tmp_path}/l.csv".split())])
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].split()[:3] == ["accuracy", "about", "100%"]
    assert "50%" in " ".join(lines[1:3])  # the commonest class's


@pytest.mark.filterwarnings("error")
def test_labels_too_far_apart_to_find_each_other_give_no_estimate(tmp_path):
    ring = np.arange(8000)
    labels = {int(node): int(node // 4000) for node in ring[::200]}
    model = fit_poisson(tmp_path / "s", edges=(ring, np.roll(ring, 1)), labels=labels, alpha=0.9)
    assert model.info().estimated_accuracy is None


def test_the_confidence_of_an_ordinary_row_of_a_table_is_its_probability(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(400, 3)), columns=["a", "b", "c"])
    truth = table["a"] + random.normal(size=400) > 0
    model = dist_lp.fit(tmp_path, features=table, labels=truth[:100].astype(int).to_dict())
    rows = model.predictions(scores=True).compute()[100:]
    gaps = rows.filter(like="score_").max(axis=1) - rows["confidence"]
    assert gaps.min() > -1e-6 and (gaps < 1e-3).mean() > 0.9


def test_confidences_do_not_depend_on_the_order_of_the_slots(tmp_path):
    """Blocks of 256 rows put the nodes in clusters. In one block they stay in input order."""
    rng, nodes = np.random.default_rng(0), np.arange(8000)
    sources = np.repeat(nodes, 4)
    edges = np.column_stack([sources, (sources + 200 * rng.integers(1, 40, len(sources))) % 8000])
    classes = np.where(rng.random(8000) < 0.2, rng.integers(3, size=8000), nodes % 200 % 3)
    labels = {node: classes[node] for node in rng.permutation(nodes)[:4000]}
    one, many = (
        fit_poisson(tmp_path / str(rows), edges=edges, labels=labels, block_rows=rows)
        for rows in (8192, 256)
    )
    assert one.info().estimated_accuracy == pytest.approx(many.info().estimated_accuracy, abs=1e-3)
    found = [model.predictions().compute()["confidence"] for model in (one, many)]
    np.testing.assert_allclose(*found, atol=2e-3)
