"""What updates cost and keep. That they equal a fresh fit is in test_update_sequences.py."""

import numpy as np
import pytest
import scipy.sparse as sp

import dist_lp
from dist_lp.operations import update
from dist_lp.storage.store import Store
from tests.oracle import assert_solves
from tests.workloads import fit_poisson


def blobs(rows, seed=0):
    rng = np.random.default_rng(seed)
    classes = np.arange(rows) % 4
    return rng.normal(size=(rows, 4)) + 3 * np.eye(4)[classes], classes


def assert_fresh(model, labels):
    rows = {node: row for row, node in enumerate(model.ids().tolist())}
    assert_solves(
        model, model.graph().toarray(), {rows[n]: c for n, c in labels.items()}, "poisson"
    )


def test_one_label_touches_one_column_and_few_blocks(tmp_path):
    ring = np.column_stack([np.arange(20_000), np.roll(np.arange(20_000), 1)])
    labels = {node: node // 25 % 3 for node in range(0, 20_000, 25)}
    model = fit_poisson(tmp_path, edges=ring, labels=labels, block_rows=1000)
    before = model.scores().compute()
    summary = model.add_labels({10_010: 2})
    after = model.scores().compute()
    np.testing.assert_array_equal(after[:, :2], before[:, :2])
    assert after[10_010, 2] > before[10_010, 2] + 0.01
    assert 1 <= summary.blocks_written <= 2
    assert summary.sweeps == 2  # one to find the residual, one to prove the result
    assert 0 < summary.pushed_sweeps < 1


def test_updates_run_on_any_executor(tmp_path, executor):
    x, y = blobs(330)
    labels = {row: int(y[row]) for row in range(12)}
    model = fit_poisson(tmp_path, features=x[:300], labels=labels, block_rows=64)
    model.update(add_nodes=x[300:], add_labels={301: 9}, remove_nodes=[0, 50])
    del labels[0]
    assert_fresh(model, labels | {301: 9})


def test_errors_do_not_add_up_and_the_store_does_not_age(tmp_path, monkeypatch):
    monkeypatch.setattr(update, "_LEAST_CHURN", 50)
    x, y = blobs(300)
    labels = {row: int(y[row]) for row in range(8)}
    model = fit_poisson(tmp_path, features=x[:200], labels=labels, block_rows=64, scale="standard")
    rebalanced = 0
    for row in range(200, 300):
        labels[row] = int(y[row])
        changes = {"add_labels": {row: y[row]}, "remove_nodes": [row - 150]}
        rebalanced += model.update(add_nodes=x[row : row + 1], **changes).rebalanced
    assert_fresh(model, labels)
    manifest = Store(tmp_path).manifest()
    assert rebalanced == 1
    assert len(manifest.blocks) == 4
    assert all(len(block["scores"].arrays) <= 4 for block in manifest.blocks)
    # The scaling is still that of the fit.
    points = (x[model.ids()] - x[:200].mean(0)) / x[:200].std(0)
    fresh = fit_poisson(tmp_path.with_name("fresh"), features=points, labels={0: 0})
    np.testing.assert_allclose(model.graph().toarray(), fresh.graph().toarray(), atol=1e-4)


def test_an_edge_reaches_a_region_and_a_removal_cuts_it_off(tmp_path):
    model = fit_poisson(tmp_path, edges=[(0, 1), (2, 3)], labels={0: "x"})
    assert model.add_edges([(1, 2)]).statuses["unreached"] == 0
    assert model.remove_edges([(2, 1)]).statuses["unreached"] == 2
    assert not model.scores().compute()[2:].any()


def test_an_old_model_applies_its_change_to_the_newest_version(tmp_path):
    first = fit_poisson(tmp_path, edges=[(0, 1), (1, 2), (2, 3)], labels={0: "x"})
    dist_lp.open(tmp_path).add_labels({3: "y"})
    assert first.add_labels({1: "z"}).version == 3
    assert first.classes == ["x", "y", "z"]
    assert dist_lp.open(tmp_path, at=1).classes == ["x"]


def test_text_may_join_integer_ids_and_classes(tmp_path):
    model = fit_poisson(tmp_path, edges=[(0, 1), (1, 2)], labels={0: 10, 2: 9})
    model.add_labels({"1": "9"})
    assert model.classes == [9, 10]
    model.update(add_edges=[("2", "cat")], add_labels={"cat": "pet"})
    assert model.predictions().compute().set_index("id")["label"].to_dict() == {
        "0": "10",
        "1": "9",
        "2": "9",
        "cat": "pet",
    }


def test_sparse_rows_can_be_added(tmp_path):
    x = sp.random_array((120, 50), density=0.3, format="csr", rng=0)
    model = fit_poisson(tmp_path / "a", features=x[:100], labels={0: 0, 1: 1}, metric="cosine")
    model.add_nodes(x[100:])
    fresh = fit_poisson(tmp_path / "b", features=x, labels={0: 0, 1: 1}, metric="cosine")
    np.testing.assert_allclose(model.graph().toarray(), fresh.graph().toarray(), atol=1e-5)
    assert_fresh(model, {0: 0, 1: 1})


def test_edges_of_a_feature_store_cannot_be_changed(tmp_path):
    model = fit_poisson(tmp_path, features=blobs(30)[0], labels={0: 0})
    with pytest.raises(dist_lp.DistLPError, match="follow from its features"):
        model.add_edges([(0, 1)])
