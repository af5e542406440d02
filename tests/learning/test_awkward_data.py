"""Tables and labels as they really come, against scikit-learn or the truth."""

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, make_blobs, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score

import dist_lp
from dist_lp.solvers import blending

pytestmark = pytest.mark.filterwarnings("ignore:.*commonest class")


def fit(folder, x, y, count, **options):
    """Label the first `count` rows."""
    return dist_lp.fit(folder, features=x, labels=dict(enumerate(y[:count].tolist())), **options)


def answers(model, column, first):
    return model.predictions().compute()[column].to_numpy()[first:]


def covered(model, y, first):
    return np.mean(
        (answers(model, "low", first) <= y[first:]) & (y[first:] <= answers(model, "high", first))
    )


def test_a_blend_is_weighed_again_as_the_labels_grow(tmp_path):
    x, y = make_regression(2000, 10, noise=10, random_state=0)
    order = np.random.default_rng(12).permutation(2000)
    x, y = x[order], y[order]
    model = fit(tmp_path, x, y, 12, numeric=True)
    assert model.add_labels(dict(enumerate(y[:300])))["chosen"] == "blend"
    truth = r2_score(y[300:], answers(model, "value", 300))
    assert truth > 0.99
    assert model.evaluate()["r2"] == pytest.approx(truth, abs=0.01)
    assert 0.85 < covered(model, y, 300) < 0.95


def test_an_update_says_when_a_chosen_propagation_rests_on_few_labels(tmp_path):
    path, labels = (range(199), range(1, 200)), {node: node // 100 for node in range(200)}
    few = {node: labels[node] for node in range(5, 200, 16)}
    model = dist_lp.fit(tmp_path, edges=path, labels=few, method="auto")
    with pytest.warns(dist_lp.DistLPWarning, match="on 13 labels, and there are now 200"):
        assert model.add_labels(labels)["chosen"] != "blend"


def test_repeated_labelled_rows_are_held_out_together(tmp_path):
    x, y = load_diabetes(return_X_y=True)
    rows = np.r_[np.tile(np.arange(100), 3), 100:442]
    model = fit(tmp_path, x[rows], y[rows], 300, numeric=True)
    truth = r2_score(y[100:], answers(model, "value", 300))
    assert truth > 0.35
    assert model.evaluate()["r2"] < truth + 0.1
    assert covered(model, y[rows], 300) > 0.85


def test_a_fit_gives_no_estimate_that_twins_have_flattered(tmp_path):
    x, y = make_blobs(1000, 5, centers=3, cluster_std=8, random_state=0)
    rows = np.r_[0:100, 0:1000]
    with pytest.warns(dist_lp.DistLPWarning, match="same features as another labelled row"):
        model = fit(tmp_path / "joined", x[rows], y[rows], 200)
    assert model.info()["estimated_accuracy"] is None
    truth = np.mean(answers(model, "label", 200) == y[100:])
    assert model.evaluate()["accuracy"] == pytest.approx(truth, abs=0.12)
    rows = np.random.default_rng(0).integers(100, size=1000)  # all rows repeat alike
    assert fit(tmp_path / "alike", x[rows], y[rows], 300).info()["estimated_accuracy"] > 0.8


def test_labels_that_are_mostly_alone_in_their_class_give_no_estimate(tmp_path):
    x, y = make_blobs(2000, 5, centers=100, random_state=0)
    with pytest.warns(dist_lp.DistLPWarning, match="the only one of their class"):
        assert fit(tmp_path, x, y, 40).info()["estimated_accuracy"] is None


def test_repeated_positives_leave_the_prior_as_it_was(tmp_path):
    positive = np.arange(1100) % 3 == 0
    x = np.random.default_rng(0).normal(size=(1100, 8)) + 1.2 * positive[:, None]
    known, others = x[:300][positive[:300]], x[300:]
    once = dist_lp.fit_pu(tmp_path / "once", positives=known, unlabelled=others).prior
    twice = dist_lp.fit_pu(tmp_path / "two", positives=np.tile(known, (2, 1)), unlabelled=others)
    assert twice.prior == pytest.approx(once, abs=0.05)


def test_trees_see_the_last_columns_of_a_table(tmp_path):
    x = np.random.default_rng(0).normal(size=(1200, 80))
    y = (np.abs(x[:, 75]) > 0.7).astype(int)
    assert np.mean(answers(fit(tmp_path, x, y, 400, method="auto"), "label", 400) == y[400:]) > 0.9


@pytest.mark.parametrize("numeric", [False, True])
def test_many_unrelated_columns_are_all_kept(tmp_path, numeric):
    x = np.random.default_rng(0).normal(size=(1500, 200))
    y = x[:, :10].sum(axis=1)
    y, script = (y, Ridge()) if numeric else ((y > 0).astype(int), LogisticRegression())
    model = fit(tmp_path, x, y, 700, method="auto", numeric=numeric)
    found = answers(model, "value" if numeric else "label", 700)
    ours = r2_score(y[700:], found) if numeric else np.mean(found == y[700:])
    assert ours > script.fit(x[:700], y[:700]).score(x[700:], y[700:]) - 0.04


def test_a_trend_and_a_few_sentinels_do_not_spoil_a_regression(tmp_path):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(2000), rng.normal(size=2000)])
    y = x @ [0.1, 3] + rng.normal(size=2000)
    x[-10:, 1] = -9999
    found = answers(fit(tmp_path, x, y, 100, numeric=True), "value", 100)
    assert r2_score(y[100:-10], found[:-10]) > 0.98


def test_outputs_that_hardly_vary_get_no_huge_weight():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    outputs = np.eye(2)[truth] + rng.normal(size=(2, 200, 2))
    assert blending.weigh_classes(outputs * np.array([1, 1e-4])[:, None, None], truth).max() < 100


def test_predict_warns_that_new_rows_have_no_edges(network):
    with pytest.warns(dist_lp.DistLPWarning, match="these rows have none"):
        network.fit().predict(network.features[:5])
