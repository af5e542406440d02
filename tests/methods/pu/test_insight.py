"""`predict`, `evaluate` and the estimator."""

import gc
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn import metrics
from sklearn.utils.estimator_checks import parametrize_with_checks

import dist_lp
from dist_lp import DistLPError
from dist_lp.estimators import PUClassifier


def overlapping(count, prior, seed):
    truth = np.arange(count) < prior * count
    return np.random.default_rng(seed).normal(size=(count, 4)) + 1.3 * truth[:, None], truth


def fitted(store, method, rows=600, positives=300, **options):
    unlabelled, truth = overlapping(rows, 0.3, 0)
    known = overlapping(positives, 1, 1)[0]
    options = {"prior": 0.3, "method": method} | options
    return dist_lp.fit_pu(store, positives=known, unlabelled=unlabelled, **options), truth


def files_in(store):
    return sorted(path for path in store.rglob("*"))


@pytest.mark.parametrize("search", ["exact", "approx"])
@pytest.mark.parametrize("method", ["auto", "knn", "ot"])
def test_new_rows_are_labelled_as_well_as_stored_ones(tmp_path, method, search):
    model, truth = fitted(tmp_path, method, 1500, search=search)
    rows, new_truth = overlapping(2000, 0.3, 2)
    before, found = files_in(tmp_path), model.predict(rows)
    assert list(found.columns) == ["id", "label", "score"]
    assert_array_equal(found["id"], np.arange(2000))
    stored = model.evaluate(truth.astype(int)).accuracy
    assert np.mean(found["label"] == new_truth) > stored - 0.02 > 0.8
    assert files_in(tmp_path) == before


def test_predict_keeps_ids_takes_any_form_and_refuses_another_width(tmp_path):
    model, _ = fitted(tmp_path, "auto", 100, 50)
    rows = overlapping(3, 0.5, 2)[0]
    found = model.predict(pd.DataFrame(rows, columns=list("abcd")).assign(id=["x", "007", "z"]))
    assert list(found["id"]) == ["x", "007", "z"]
    assert_array_equal(model.predict(sparse.csr_array(rows))["score"], found["score"])
    assert len(model.predict(rows[:0])) == 0
    with pytest.raises(DistLPError, match="3 feature columns"):
        model.predict(rows[:, :3])


@pytest.mark.parametrize("method", ["auto", "knn", "ot"])
def test_hidden_positives_estimate_the_true_figures_and_leave_the_store_alone(tmp_path, method):
    model, truth = fitted(tmp_path, method)
    before, estimate = files_in(tmp_path), model.evaluate()
    true = model.evaluate(truth.astype(int))
    assert estimate.evaluated == 300
    assert estimate.accuracy == pytest.approx(true.accuracy, abs=0.04)
    assert estimate.accuracy_interval[0] < estimate.accuracy < estimate.accuracy_interval[1]
    assert files_in(tmp_path) == before


def test_figures_against_the_truth_are_scikit_learns(tmp_path):
    model, truth = fitted(tmp_path, "ot", prior=0.4)
    said = model.predictions().compute()["label"].to_numpy(int)
    found = model.evaluate(dict(enumerate(truth[:500])))
    for name in ("accuracy", "precision", "recall", "f1"):
        expected = getattr(metrics, f"{name}_score")(truth[:500], said[:500])
        low, high = found[f"{name}_interval"]
        assert low < found[name] == pytest.approx(expected)
        assert found[name] < high


def test_evaluate_refuses_what_it_cannot_judge(tmp_path):
    model, _ = fitted(tmp_path, "ot", 50, 3)
    for truth, message in (
        (None, "at least 5"),
        ({0: "cat"}, "'cat'"),
        ({51: 1}, "No id in"),
    ):
        with pytest.raises(DistLPError, match=message):
            model.evaluate(truth)


def test_the_estimator_finds_hidden_positives_and_its_copy_outlives_it():
    rows, truth = overlapping(900, 0.5, 0)
    estimator = PUClassifier(prior=0.25).fit(rows, np.where(np.arange(900) < 300, 1, -1))
    assert np.mean((estimator.transduction_ == 1) == truth) > 0.9
    expected, folder = estimator.predict_proba(rows), estimator._folder.path
    copy = pickle.loads(pickle.dumps(estimator))
    del estimator
    gc.collect()
    assert not folder.exists()
    assert_array_equal(copy.predict_proba(rows), expected)


class NamingThePositives(PUClassifier):
    def fit(self, X, y):
        self.pos_label = max(y)
        return super().fit(X, y)


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@parametrize_with_checks([PUClassifier()])
def test_scikit_learns_checks(estimator, check):
    if check.func.__name__ == "check_classifiers_classes":  # its texts need a pos_label
        estimator = NamingThePositives()
    check(estimator)
