"""`evaluate` and `tune`. With a fold for each label, hold-out is leave-one-out."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score, precision_recall_fscore_support

import dist_lp
from dist_lp.evaluation import propagation
from tests.oracle import METHODS, assert_solves, exact_scores, knn_graph, read_out
from tests.workloads import fit_poisson, noted


def without(labels, row):
    return {other: label for other, label in labels.items() if other != row}


def left_out(w, labels, method, alpha=0.99):
    """Return the class that each labelled row gets from the other labels."""
    classes, answers = sorted(set(labels.values())), []
    for row in labels:
        rest = without(labels, row)
        values = read_out(exact_scores(w, rest, method, alpha), rest, method)
        answers.append(classes[values[row].argmax()])
    return np.array(answers)


def assert_figures(found, truth, answers):
    assert found.evaluated == len(truth)
    assert found.accuracy == pytest.approx(np.mean(truth == answers))
    interval = binomtest(int(np.sum(truth == answers)), len(truth)).proportion_ci(method="wilson")
    assert found.accuracy_interval == pytest.approx(list(interval), abs=1e-4)
    assert found.macro_f1 == pytest.approx(f1_score(truth, answers, average="macro"))
    assert found.macro_f1_interval[0] < found.macro_f1 <= found.macro_f1_interval[1]
    by_class = pd.DataFrame(found.classes)[["precision", "recall", "f1", "support"]]
    expected = precision_recall_fscore_support(truth, answers, zero_division=0)
    np.testing.assert_allclose(by_class.to_numpy().T, expected)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("source", "keep_top"), [("features", None), ("edges", 2)])
def test_hold_out_equals_dense_solves(blobs, method, source, keep_top):
    model = blobs.fit(source, method=method, keep_top=keep_top, tol=1e-5)
    before = blobs.files()
    assert_figures(
        model.evaluate(folds=24), blobs.truth[:24], left_out(blobs.w, blobs.labels, method)
    )
    assert blobs.files() == before


def test_no_label_is_held_out_from_prior_scores(blobs):
    model = blobs.fit(prior_scores=blobs.prior())
    for ask in (model.evaluate, model.tune):
        with pytest.raises(dist_lp.DistLPError, match="evaluate --truth"):
            ask()


@pytest.mark.parametrize("kind", ["plain", "keep_top", "prior_scores"])
def test_truth_judges_the_exported_labels(blobs, kind):
    options = {"plain": {}, "keep_top": {kind: 2}, "prior_scores": {kind: blobs.prior()}}[kind]
    model = blobs.fit(**options)
    found = model.evaluate(dict(enumerate(blobs.truth.tolist())))
    assert_figures(found, blobs.truth[24:], model.predictions().compute()["label"].to_numpy()[24:])
    assert found.given == 24


def test_unknown_ids_and_classes_of_the_truth_are_reported(blobs):
    model, truth = blobs.fit(), dict.fromkeys(range(30, 40), "elk")
    with pytest.raises(dist_lp.DistLPError, match="match no node: 999"):
        model.evaluate({30: "elk", 999: "ant"})
    for pattern in ("left out", "never given"):
        with noted(pattern):
            found = model.evaluate(truth | {999: "ant"})
    assert (found.evaluated, found.accuracy) == (10, 0)


def test_every_trial_of_tune_equals_dense_solves(blobs):
    model = blobs.fit(tol=1e-5)
    before, found = blobs.files(), model.tune(folds=24)
    assert blobs.files() == before
    assert {trial["method"] for trial in found.trials} == {*METHODS, "auto"}
    assert len({(trial["k"], trial["weights"]) for trial in found.trials}) > 4
    for trial in (trial for trial in found.trials if trial["method"] != "auto"):
        w = knn_graph(blobs.x, trial["k"], trial["weights"])
        answers = left_out(w, blobs.labels, trial["method"], trial["alpha"])
        assert trial["accuracy"] == pytest.approx(np.mean(answers == blobs.truth[:24])), trial


def test_tune_mends_a_bad_graph_and_the_store_takes_updates(blobs, executor):
    labels = dict(enumerate(blobs.truth[:60].tolist()))
    model = fit_poisson(blobs.store, features=blobs.x, labels=labels, k=1)
    model.remove_nodes([149])
    found = model.tune(apply=True, folds=3)
    assert (found.changed, found.version, model.version) == (True, 3, 3)
    chosen = found.options
    assert chosen.items() <= model.info().options.items()
    assert chosen["k"] > 1
    for rows in (149, 150):
        w = knn_graph(blobs.x[:rows], chosen["k"], chosen["weights"])
        assert_solves(model, w, labels, chosen["method"], chosen["alpha"])
        model.add_nodes(blobs.x[149:], ids=[rows])
    assert not model.verify().faults


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@pytest.mark.parametrize("kind", ["keep_top", "multi_label"])
def test_tune_applies_what_a_fit_would_store(blobs, kind):
    options = {kind: {"keep_top": 2, "multi_label": True}[kind]}
    model = blobs.fit("edges", alpha=0.01, tol=1e-5, **options)
    chosen = model.tune(apply=True, folds=2).options
    assert set(chosen) == {"method", "alpha"}
    fresh = blobs.fit("edges", tol=1e-5, **options, **chosen)
    np.testing.assert_allclose(model.scores().compute(), fresh.scores().compute(), atol=1e-4)


@pytest.mark.parametrize(("asked", "used"), [(1e-3, 0.01), (1e-5, 1e-5)])
def test_a_large_graph_obeys_a_tighter_tolerance(blobs, monkeypatch, asked, used):
    model, solve, seen = blobs.fit(tol=asked), propagation.solve_at, set()
    monkeypatch.setattr(propagation, "_LARGE_GRAPH", 0)
    monkeypatch.setattr(propagation, "solve_at", lambda *own: seen.add(own[-1]) or solve(*own))
    model.evaluate()
    assert seen == {used}
