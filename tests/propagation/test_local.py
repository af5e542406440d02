"""Small updates read and write only near the change, and their proofs stay true."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

import dist_lp
from dist_lp.model.column import Column
from dist_lp.model.version import Version
from dist_lp.propagation import model_solve, region
from dist_lp.propagation.state import Solution
from dist_lp.storage.store import Store
from tests.oracle import METHODS, assert_solves, exact_scores, read_out
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")


def band(nodes):
    """Each node is linked to the next two, round a ring. Every seventh has a label."""
    edges = [(node, (node + step) % nodes) for node in range(nodes) for step in (1, 2)]
    return edges, {node: node // 21 % 3 for node in range(0, nodes, 7)}


def assert_proofs_hold(model, folder, labels, method, alpha):
    rows = {node: row for row, node in enumerate(model.ids().tolist())}
    labels, w = {rows[node]: c for node, c in labels.items()}, model.graph().toarray()
    assert_solves(model, w, labels, method, alpha)
    error = model.scores().compute() - exact_scores(w, labels, method, alpha)
    root = np.sqrt(np.where(w.any(1), w.sum(1), 1))[:, None]
    s = w / root / root.T
    s[list(labels) if method == "harmonic" else []] = 0
    residual, solution = (
        error - alpha * s @ error,
        Solution.of(Version.open(Store(folder))),
    )
    assert (np.abs(residual / root).max(0) <= (1 - alpha) * np.array(solution.bounds)).all()
    assert (np.linalg.norm(residual, axis=0) <= 1.01 * np.array(solution.residuals)).all()
    np.testing.assert_allclose(
        np.linalg.norm(model.scores().compute(), axis=0), solution.sizes, 1e-5
    )


@pytest.mark.parametrize("method", METHODS)
def test_each_kind_of_change_is_proved_without_a_sweep(tmp_path, monkeypatch, method):
    monkeypatch.setattr(region, "LOCAL_SHARE", 1e4)
    edges, labels = band(630)
    options = {"method": method, "alpha": 0.9, "block_rows": 200}
    model = fit_poisson(tmp_path, edges=[*edges, (900, 901)], labels=labels, **options)
    updates = [
        {"add_labels": {100: 2}},
        {"remove_labels": [210]},
        {"add_edges": [(50, 400, 3.0), (700, 51, 1.0)]},
        {"remove_edges": [(300, 301)], "add_labels": {308: 0}},
        {"remove_nodes": [500, 504]},
        {"add_edges": [(900, 150)]},  # joins a component that was not reached
        {"remove_edges": [(900, 150), (700, 51)]},  # and cuts two off
    ]
    for update in updates:
        assert model.update(**update).sweeps == 0
        labels |= update.get("add_labels", {})
        for node in update.get("remove_labels", []) + update.get("remove_nodes", []):
            labels.pop(node, None)
        assert_proofs_hold(model, tmp_path, labels, method, 0.9)


def test_a_small_update_reads_no_whole_block_and_writes_little(tmp_path, monkeypatch):
    # Evenly spaced labels would put the largest residual in every row, and leave a push no room.
    (edges, even), rng = band(210_000), np.random.default_rng(0)
    labels = {node + int(rng.integers(7)): label for node, label in even.items()}
    fit = fit_poisson(tmp_path, edges=np.array(edges), labels=labels, alpha=0.9).info()
    for whole in ("block", "panel"):
        monkeypatch.setattr(Column, whole, None)
    model = dist_lp.open(tmp_path)
    summary = model.update(
        add_edges=[(5_000, 90_001), (300_000, 17_000)], remove_edges=[(400, 401)]
    )
    assert (summary.sweeps, summary.converged) == (0, True)
    assert summary.bytes_written < fit.bytes_written / 300
    monkeypatch.undo()
    counted = model.predictions().compute()["status"].value_counts().to_dict()
    assert {status: n for status, n in summary.statuses.items() if n} == counted


def test_components_follow_random_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(region, "LOCAL_SHARE", 1e4)
    rng = np.random.default_rng(0)
    model = fit_poisson(tmp_path, edges=rng.integers(150, size=(130, 2)), labels={0: 0}, alpha=0.5)
    for _ in range(25):
        ids, pairs = model.ids(), np.array(sp.triu(model.graph()).nonzero()).T
        cut = ids[rng.choice(pairs, 3, replace=False)]
        model.update(remove_edges=cut, add_edges=rng.integers(160, size=(3, 2)))
        version = Version.open(Store(tmp_path))
        stored = version.column("component").whole()[np.argsort(version.column("rank").whole())]
        true = connected_components(model.graph())[1]
        assert ((stored[:, None] == stored) == (true[:, None] == true)).all()


@pytest.mark.parametrize("method", ["poisson", "zhou", "pagerank"])
def test_keep_top_solves_only_the_changed_classes(tmp_path, monkeypatch, method):
    edges, _ = band(420)
    labels = {node: 2 * (node // 7 % 20) for node in range(0, 420, 7)}
    model = dist_lp.fit(tmp_path, edges=edges, labels=labels, method=method, keep_top=2)
    solve, solved = model_solve.solve, []
    monkeypatch.setattr(
        model_solve, "solve", lambda *a, **k: solved.append(len(k["columns"])) or solve(*a, **k)
    )
    for added, removed in [({100: 4}, []), ({200: 7}, []), ({14: 30}, []), ({}, [350])]:
        model.update(add_labels=added or None, remove_labels=removed or None)
        labels = {node: c for node, c in (labels | added).items() if node not in removed}
        values = read_out(exact_scores(model.graph().toarray(), labels, method), labels, method)
        rows = model.predictions(proof=True, top=2).compute()
        shown = np.searchsorted(model.classes, rows[["top1_label", "top2_label"]].to_numpy(int))
        best = -np.sort(-values, axis=1)[:, :2]
        np.testing.assert_allclose(np.take_along_axis(values, shown, 1), best, atol=1e-4)
        proved = rows["proved"].to_numpy(bool)
        assert proved.mean() > 0.7
        assert (shown[proved, 0] == values[proved].argmax(1)).all()
    assert solved == [2, 2, 3, 2]  # with the sum of all classes


def test_keep_top_forgets_a_class_that_loses_its_only_label(tmp_path):
    edges, labels = band(420)[0], {0: "a", 100: "b", 200: "c", 300: "d"}
    model = fit_poisson(tmp_path / "updated", edges=edges, labels=labels, keep_top=2)
    model.remove_labels([0])
    del labels[0]
    fresh = fit_poisson(tmp_path / "fresh", edges=edges, labels=labels, keep_top=2)
    assert list(model.predictions()["label"].compute()) == list(
        fresh.predictions()["label"].compute()
    )
