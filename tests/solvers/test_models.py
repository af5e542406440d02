"""The models, against scikit-learn."""

import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.special import softmax
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score

from dist_lp.solvers import blending, boosting, forest, kernel_ridge, linear, network

RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.normal(size=(300, 4)).astype(np.float32), RNG.uniform(0.5, 2, 300)
VALUES = ROWS[:, 0] * ROWS[:, 1] + ROWS[:, 2]


@pytest.fixture
def grown(monkeypatch):
    """The boosters that scikit-learn fits."""
    boosters = []
    for kind in (HistGradientBoostingClassifier, HistGradientBoostingRegressor):

        def fit(self, *arguments, fit=kind.fit):
            boosters.append(self)
            return fit(self, *arguments)

        monkeypatch.setattr(kind, "fit", fit)
    return boosters


@pytest.mark.parametrize("present", [[1, 3], [0, 1, 3]])
def test_trees_as_arrays_give_the_boosters_classes(grown, present):
    truth = np.array(present)[np.digitize(VALUES, [0, 1][: len(present) - 1])]
    logits = boosting.apply(boosting.fit_classes(ROWS, truth, WEIGHTS, 4, 0), ROWS)
    expected = grown[0].predict_proba(ROWS)
    np.testing.assert_allclose(softmax(logits[:, present], axis=1), expected, atol=1e-5)
    assert np.isin(logits.argmax(axis=1), present).all()


def test_trees_as_arrays_give_the_boosters_numbers(grown):
    estimates = boosting.apply(boosting.fit_numbers(ROWS, VALUES, WEIGHTS, 0), ROWS)
    np.testing.assert_allclose(estimates[:, 0], grown[0].predict(ROWS), atol=1e-5)


def test_without_unlabelled_rows_the_classifier_is_a_logistic_regression():
    truth = np.digitize(VALUES, [-0.5, 0.5])
    model = linear.fit_logistic(ROWS, np.eye(3)[truth] * WEIGHTS[:, None], ROWS[:0])
    expected = LogisticRegression(C=10, tol=1e-6).fit(ROWS, truth, WEIGHTS).predict_proba(ROWS)
    np.testing.assert_allclose(softmax(linear.apply(model, ROWS), axis=1), expected, atol=0.01)


def test_the_regressor_is_a_ridge_regression():
    found = linear.apply(linear.fit_ridge(ROWS[:9], VALUES[:9], WEIGHTS[:9]), ROWS)[:, 0]
    expected = Ridge(0.3).fit(ROWS[:9], VALUES[:9], WEIGHTS[:9]).predict(ROWS)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_plain_classifier_is_a_logistic_regression():
    truth = np.digitize(VALUES, [-0.5, 0.5])
    model = linear.fit_plain_logistic(ROWS, np.eye(3)[truth], penalty=20)
    expected = LogisticRegression(C=1 / 20, tol=1e-6).fit(ROWS, truth).predict_proba(ROWS)
    np.testing.assert_allclose(softmax(linear.apply(model, ROWS), axis=1), expected, atol=0.01)


@pytest.mark.parametrize("outputs", [1, 3])
def test_a_forest_as_arrays_gives_scikit_learns_answers(outputs):
    grown = forest.grow(ROWS[:100], VALUES[:100, None] ** range(1, outputs + 1), WEIGHTS[:100], 0)
    expected = np.mean([tree.predict(ROWS) for tree, _ in grown], axis=0).reshape(-1, outputs)
    np.testing.assert_allclose(forest.apply(forest.as_arrays(grown), ROWS), expected, atol=1e-3)


def test_a_forest_is_scikit_learns_but_leaves_the_warning_filters_alone(monkeypatch):
    rows, values = ROWS[:100].astype(np.float32), VALUES[:100]
    theirs = RandomForestRegressor(60, oob_score=True, random_state=3).fit(rows, values)
    monkeypatch.delattr("warnings.resetwarnings")
    grown = forest.grow(rows, values[:, None], np.ones(100), 3)
    np.testing.assert_allclose(forest.out_of_bag(grown, rows), theirs.oob_prediction_)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_network_as_arrays_learns_what_no_line_can(classes):
    truth = (ROWS[:, 0] * ROWS[:, 1] > 0).astype(int)
    model = network.fit_classes(ROWS[:200] / 50, truth[:200], WEIGHTS[:200], classes, 0)
    logits = network.apply(model, ROWS[200:] / 50)
    assert logits.shape[1] == classes and np.mean(logits.argmax(axis=1) == truth[200:]) > 0.85


def test_the_kernel_finds_the_columns_that_matter():
    rows = np.column_stack([ROWS, np.random.default_rng(1).normal(size=(300, 10))])
    model = kernel_ridge.fit(rows[:200], VALUES[:200, None], WEIGHTS[:200])
    assert set(np.argsort(model["factor"])[-3:]) == {0, 1, 2}
    assert r2_score(VALUES[200:], kernel_ridge.apply(model, rows[200:])) > 0.75


def test_few_labels_draw_the_weights_towards_equal_ones():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=20)
    outputs = 0.5 * truth + 0.5 * rng.normal(size=20) + 0.15 * rng.normal(size=(4, 20))
    weights = blending.weigh_numbers(outputs[:, :, None], truth)
    assert weights.min() > 0 and weights.std() < 0.5 * nnls(outputs.T, truth)[0].std()


def test_a_blend_ignores_a_candidate_that_knows_nothing():
    rng = np.random.default_rng(1)
    truth, outputs = rng.integers(3, size=2000), rng.normal(size=(2, 2000, 3))
    outputs[0] += 2 * np.eye(3)[truth]  # so that its log-likelihood ratio is twice its output
    assert blending.weigh_classes(outputs, truth) == pytest.approx([2, 0], abs=0.15)


def test_class_sizes_are_corrected_only_for_labels_that_misstate_them():
    rng = np.random.default_rng(2)
    truth = (rng.random(20_000) < 0.2).astype(int)
    evidence = 3 * (rng.normal(size=(20_000, 2)) + 3 * np.eye(2)[truth])  # log-likelihoods
    offsets = blending.size_offsets(evidence, np.array([100, 100]))
    assert offsets[0] - offsets[1] == pytest.approx(np.log(4), abs=0.1)
    assert not blending.size_offsets(evidence + np.log([79, 21]), np.array([79, 21])).any()


def test_a_class_with_one_label_is_not_raised_to_the_share_that_a_model_guesses():
    rng = np.random.default_rng(3)
    logits = np.column_stack([4 * np.eye(4)[rng.integers(4, size=5000)], np.ones(5000)])
    offsets = blending.size_offsets(logits, np.array([100, 100, 100, 100, 1]))
    assert offsets[4] <= offsets[:4].min() + 0.05
