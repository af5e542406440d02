"""The models, against scikit-learn."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge

from dist_lp.solvers import blending, boosting, linear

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
    found = linear.apply(linear.fit_ridge(ROWS, VALUES, WEIGHTS), ROWS)[:, 0]
    expected = Ridge(0.3).fit(ROWS, VALUES, WEIGHTS).predict(ROWS)
    np.testing.assert_allclose(found, expected, atol=1e-4)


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
