"""The default method as a classifier and a regressor."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from dist_lp.estimators import SemiSupervisedClassifier, SemiSupervisedRegressor

RANDOM = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "id": RANDOM.integers(5, size=300),
        "plan": RANDOM.choice(["basic", "plus", None], 300),
        "age": np.where(RANDOM.random(300) < 0.05, np.nan, RANDOM.normal(40, 10, 300)),
        7: pd.Timestamp("2020-01-01") + pd.to_timedelta(RANDOM.integers(900, size=300), "D"),
    },
    index=RANDOM.integers(50, size=300),
).rename(columns=str)
VALUES = (20 * (TABLE["plan"] == "plus") + TABLE["age"].fillna(40) - 41).round().to_numpy()
CLASSES = np.where(VALUES > 5, "high", "low")
IS_GIVEN = np.arange(300) < 80


def expected_failures(estimator):
    return {"check_classifiers_classes": "-1 is no label, as in sklearn.semi_supervised"}


# A named method takes the same path through the estimator, and is much quicker.
@parametrize_with_checks(
    [SemiSupervisedClassifier("poisson"), SemiSupervisedRegressor("harmonic", k=3)],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    if "check_estimator_sparse_" in check.func.__name__ and "tag" not in check.func.__name__:
        pytest.skip("it fits nine sparse formats, which all become CSR before the fit")
    check(estimator)


def test_classes_of_a_raw_table():
    y = pd.Series(CLASSES, TABLE.index).where(IS_GIVEN)
    model = pickle.loads(pickle.dumps(SemiSupervisedClassifier().fit(TABLE[:250], y[:250])))
    assert model.classes_.tolist() == ["high", "low"]
    assert (model.transduction_ == CLASSES[:250]).mean() > 0.9
    assert model.score(TABLE[250:], CLASSES[250:]) > 0.85
    assert model.score(TABLE, y) == (model.predict(TABLE[:80]) == CLASSES[:80]).mean()
    np.testing.assert_allclose(model.predict_proba(TABLE[:1]).sum(axis=1), 1)
    assert model.summary_.columns["plan"]["type"] == "category"


@pytest.mark.parametrize("names", [("high", "low"), (3, 7), (True, False)])
@pytest.mark.parametrize("mark", [-1, None, np.nan, pd.NA])
def test_every_mark_of_an_unlabelled_row(mark, names):
    x, y = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2]], [names[0], mark, mark, mark, mark, names[1]]
    model = SemiSupervisedClassifier("poisson", k=2).fit(x, y)
    assert model.transduction_.tolist() == [names[0]] * 3 + [names[1]] * 3


def test_numbers_in_a_pipeline():
    x = pd.get_dummies(TABLE[["plan", "age"]]).to_numpy(float)
    pipeline = make_pipeline(StandardScaler(), SemiSupervisedRegressor())
    pipeline.fit(x[:250], np.where(IS_GIVEN, VALUES, np.nan)[:250])
    assert -1 in VALUES[:80]
    assert (pipeline[-1].transduction_[:80] == VALUES[:80]).all()
    assert pipeline.score(x[250:], VALUES[250:]) > 0.9
    low, high = pipeline[-1].predict_interval(pipeline[0].transform(x[250:])).T
    assert np.mean((low <= VALUES[250:]) & (VALUES[250:] <= high)) > 0.7


def test_a_frame_of_numbers_gives_the_answers_of_its_array():
    frame = pd.DataFrame({"value": VALUES, "age": 100 * TABLE["age"].to_numpy()})
    y = np.where(IS_GIVEN, VALUES > 5, -1)
    one, other = (
        SemiSupervisedClassifier("poisson").fit(rows, y).predict_proba(rows)
        for rows in (frame, frame.to_numpy())
    )
    np.testing.assert_array_equal(one, other)
