"""--multi-label: chances, the cut, and the figures of the exported rows."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

import dist_lp
from dist_lp.operations.session import open_session
from dist_lp.propagation import region, shares, spectrum
from dist_lp.propagation.spectrum import with_spectrum

NODES, TAGS, LABELLED = 900, 6, 200
RANDOM = np.random.default_rng(0)
MARKS = RANDOM.random((NODES, TAGS)) < 0.15
MARKS[np.arange(NODES), RANDOM.integers(TAGS, size=NODES)] = True
TRUTH = pd.DataFrame(np.argwhere(MARKS), columns=["id", "label"])
GIVEN = TRUTH[TRUTH["id"] < LABELLED]
FEATURES = MARKS + 0.4 * RANDOM.normal(size=MARKS.shape)
_CHANCE = 0.01 + 0.04 * (MARKS.astype(int) @ MARKS.T)
EDGES = np.argwhere(np.triu(RANDOM.random(_CHANCE.shape) < _CHANCE, 1))


def fit(store, **options):
    return dist_lp.fit(store, **{"edges": EDGES, "labels": GIVEN} | options, multi_label=True)


def marks_of(rows):
    rows, marks = rows.dropna().query(f"id < {NODES}"), np.zeros_like(MARKS)
    marks[rows["id"], rows["label"].astype(int)] = True
    return marks


def f1_of(model, average="micro"):
    found = marks_of(model.predictions().compute())
    return f1_score(MARKS[LABELLED:], found[LABELLED:], average=average)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("tags"))


def test_an_export_has_the_given_tags_and_those_above_the_cut(model):
    rows, every = (model.predictions(**o).compute() for o in ({}, {"min_confidence": 0}))
    assert list(rows) == ["id", "label", "score", "confidence"]
    assert (marks_of(rows)[:LABELLED] == MARKS[:LABELLED]).all()
    assert len(every) == len(GIVEN) + TAGS * (NODES - LABELLED)
    for cut, listed in (model.info().cut, rows), (0.9, model.get(range(NODES), min_confidence=0.9)):
        assert (marks_of(listed) == marks_of(every[every["confidence"] >= cut])).all()
        assert listed["id"].nunique() == NODES
    assert (model.predictions(top=3).compute().groupby("id").size() == 3).all()


def test_a_confidence_is_how_often_such_a_tag_is_right(model):
    rows = model.predictions(min_confidence=0).compute().query(f"id >= {LABELLED}")
    rows["right"] = MARKS[rows["id"], rows["label"].astype(int)]
    means = rows.groupby(rows["confidence"] // 0.34)[["confidence", "right"]].mean()
    np.testing.assert_allclose(means["confidence"], means["right"], atol=0.1)


def test_the_figures_are_those_of_the_exported_rows(model):
    found = model.evaluate(TRUTH)
    assert found.micro_f1 == pytest.approx(f1_of(model))
    assert found.macro_f1 == pytest.approx(f1_of(model, "macro"))
    for estimate in model.evaluate().micro_f1, model.info().estimated_micro_f1:
        assert estimate == pytest.approx(found.micro_f1, abs=0.06)


def test_tune_compares_the_micro_f1_of_exports(model):
    found = model.tune(folds=5)
    assert (found.changed, found.options["method"]) == (False, "auto")
    assert found.stored_accuracy == pytest.approx(f1_of(model), abs=0.08)


def test_the_spectrum_beats_propagation(model, tmp_path, executor, monkeypatch):
    monkeypatch.setattr(shares, "SHARE_ENTRIES", 1)
    blocked = fit(tmp_path / "blocked", block_rows=256)
    assert blocked.info().chosen == "blend"
    assert f1_of(blocked) == pytest.approx(f1_of(model), abs=0.02)
    assert f1_of(blocked) > f1_of(fit(tmp_path / "plain", method="poisson")) + 0.02


def test_the_spectrum_spans_the_leading_eigenvectors(model, monkeypatch):
    monkeypatch.setattr(spectrum, "unit_rows", lambda rows: rows)
    version = model._version
    with (
        open_session(version.store, model._resources) as session,
        session.trying(session.reading(version), version) as work,
    ):
        rows = with_spectrum(work, version).column("spectrum").whole()
    rows, w = rows[np.argsort(version.column("rank").whole())], model.graph().toarray()
    roots = np.sqrt(w.sum(axis=1) + w.sum(axis=1).mean() / 4)
    leading = np.linalg.eigh(w / np.outer(roots, roots))[1][:, -TAGS:]
    np.testing.assert_allclose(np.linalg.norm(rows.T @ leading, axis=0), 1, atol=0.01)


@pytest.mark.parametrize("options", [{"edges": None}, {"keep_top": 2}])
def test_features_are_learned_from_and_new_rows_are_tagged(tmp_path, options):
    model = fit(tmp_path, features=FEATURES, **options)
    assert f1_of(model) > 0.75
    rows = model.predict(FEATURES + 0.01).dropna()
    assert f1_score(MARKS, marks_of(rows), average="micro") > 0.75
    right = MARKS[rows["id"], rows["label"].astype(int)]
    assert rows["confidence"].mean() == pytest.approx(right.mean(), abs=0.05)


def test_a_small_update_keeps_the_curve_and_a_large_one_measures_again(tmp_path, monkeypatch):
    monkeypatch.setattr(region, "LOCAL_SHARE", 1e4)
    model, node = fit(tmp_path), int(np.flatnonzero(MARKS.sum(axis=1) == 1)[-1])
    first, [tag] = model.info(), np.flatnonzero(MARKS[node])
    friends = np.flatnonzero(MARKS[:, tag])[:15]
    summary = model.update(add_edges=[(5000, f) for f in friends], add_labels=[(node, "new")])
    assert summary.estimated_micro_f1 == first.estimated_micro_f1
    assert str(model.get(5000)["label"][0]) == str(tag)
    assert model.get(node)["label"].tolist() == ["new"]
    noise = pd.DataFrame({"id": range(200, 800), "label": RANDOM.integers(TAGS, size=600)})
    assert model.add_labels(noise).estimated_micro_f1 < first.estimated_micro_f1 - 0.2
    assert model.verify().ok


def test_the_state_of_tags_goes_when_classes_take_over(tmp_path):
    model = fit(tmp_path, labels=GIVEN.drop_duplicates("id"), method="zhou")
    assert "tagger" in model._version.to_manifest().meta
    model.recompute(keep_graph=True, multi_label=False)
    assert "tagger" not in model._version.to_manifest().meta


def test_of_many_tags_a_sample_is_tried(tmp_path):
    nodes = np.arange(1800)
    edges = np.array([(n, n // 6 * 6 + (n + step) % 6) for n in nodes for step in (1, 2)])
    labels = pd.DataFrame({"id": nodes[::2], "label": nodes[::2] // 6})
    model = fit(tmp_path, edges=edges, labels=labels, keep_top=2)
    rows = model.predictions().compute()
    assert (rows["label"] == rows["id"] // 6).all()
    assert model.info().estimated_micro_f1 is None


def test_with_too_few_labels_to_hold_out_each_node_keeps_its_best_tag(tmp_path):
    rows = fit(tmp_path, labels=GIVEN[:20], method="poisson").predictions().compute()
    assert rows["label"].notna().all()
