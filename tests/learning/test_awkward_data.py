"""Tables and labels as they really come, against scikit-learn or the truth."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, make_blobs, make_regression
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import scale

import dist_lp
from dist_lp.solvers import blending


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


def test_repeated_labelled_rows_are_held_out_together(tmp_path):
    x, y = load_diabetes(return_X_y=True)
    rows = np.r_[np.tile(np.arange(100), 3), 100:442]
    model = fit(tmp_path, x[rows], y[rows], 300, numeric=True)
    truth = r2_score(y[100:], answers(model, "value", 300))
    assert truth > 0.35
    assert model.evaluate()["r2"] < truth + 0.1
    assert covered(model, y[rows], 300) > 0.85


@pytest.mark.parametrize("method", ["auto", "poisson"])
def test_twins_do_not_flatter_the_estimate(tmp_path, method):
    x, y = make_blobs(1000, 5, centers=3, cluster_std=8, random_state=0)
    rows = np.r_[0:100, 0:1000]
    model = fit(tmp_path / "joined", x[rows], y[rows], 200, method=method)
    truth = np.mean(answers(model, "label", 200) == y[100:])
    assert model.info()["estimated_accuracy"] == pytest.approx(truth, abs=0.12)
    assert model.evaluate()["accuracy"] == pytest.approx(truth, abs=0.12)
    rows = np.random.default_rng(0).integers(100, size=1000)  # all rows repeat alike
    assert (
        fit(tmp_path / "alike", x[rows], y[rows], 300, method=method).info()["estimated_accuracy"]
        > 0.8
    )


@pytest.mark.parametrize("method", ["auto", "poisson"])
@pytest.mark.parametrize("is_random", [True, False])
def test_confidences_hold_where_most_labels_are_alone_in_their_class(tmp_path, method, is_random):
    x, y = make_blobs(2500, 5, centers=100, random_state=0)
    one_of_each = np.unique(y, return_index=True)[1]
    rows = np.arange(40) if is_random else np.append(one_of_each, range(2000, 2020))
    model = dist_lp.fit(tmp_path, features=x, labels={row: y[row] for row in rows}, method=method)
    found = model.predictions().compute().query("status == 'predicted'")
    accuracy = np.mean(found["label"] == y[found["id"]])
    assert found["confidence"].mean() == pytest.approx(accuracy, abs=0.2)
    assert any("the only one of their class" in note for note in model.info().notes) == is_random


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


def test_a_far_value_is_not_clipped(tmp_path):
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(size=1500), 60)
    y = 100 * x + rng.normal(0, 5, len(x))
    model = fit(tmp_path, x[:, None], y, 200, numeric=True)
    assert answers(model, "value", 1500) == pytest.approx([6000], rel=0.01)
    assert model.predict(np.array([[500.0]]))["value"][0] == pytest.approx(50_000, rel=0.01)


def test_the_intervals_of_prices_follow_their_errors_and_stay_above_zero(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3))
    prices = 1e5 * np.exp(x @ [0.7, 0.4, 0] + 0.25 * rng.normal(size=3000))
    model = fit(tmp_path, x, prices, 300, numeric=True)
    values, low, high = (answers(model, name, 300) for name in ("value", "low", "high"))
    inside = ((low <= prices[300:]) & (prices[300:] <= high))[np.argsort(values)]
    assert min(fifth.mean() for fifth in np.array_split(inside, 5)) > 0.82
    assert inside.mean() < 0.95 and low.min() >= 0
    assert model.info()["estimated_r2"] == pytest.approx(r2_score(prices[300:], values), abs=0.1)


def test_intervals_are_wider_where_a_feature_makes_the_noise_larger(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    is_noisy = x[:, 1] > 0
    y = x[:, 0] + np.where(is_noisy, 1, 0.2) * rng.normal(size=1500)
    model = fit(tmp_path, x, y, 300, numeric=True)
    widths = answers(model, "high", 300) - answers(model, "low", 300)
    assert widths[is_noisy[300:]].mean() > 1.7 * widths[~is_noisy[300:]].mean()


def test_a_table_of_mixed_columns_beats_a_logistic_regression(tmp_path):
    rng = np.random.default_rng(0)
    income, age = rng.lognormal(10, 0.5, 1500), rng.uniform(18, 80, 1500)
    plan, noise = rng.integers(3, size=1500), rng.normal(size=(1500, 4))
    odds = 2 * np.log(income / 22_000) + 2 * (plan == 1) - ((age - 45) / 14) ** 2
    y = (odds + 0.5 * rng.logistic(size=1500) > 0).astype(int)
    table = pd.DataFrame(noise, columns=list("abcd")).assign(income=income, age=age)
    rows = np.column_stack([scale(table), np.eye(3)[plan]])
    model = fit(tmp_path, table.assign(plan=np.array(["basic", "plus", "pro"])[plan]), y, 200)
    script = LogisticRegression().fit(rows[:200], y[:200]).score(rows[200:], y[200:])
    assert np.mean(answers(model, "label", 200) == y[200:]) > script + 0.03


def test_a_matrix_is_scaled_only_where_the_labels_ask_for_it(tmp_path):
    rng = np.random.default_rng(0)
    x, y = make_blobs(900, 2, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)
    swamped = np.column_stack([x, 1000 * rng.normal(size=900)])
    model = fit(tmp_path / "a", swamped, y, 25, keep_top=2)  # which leaves it all to the graph
    assert "--scale standard" in str(model.info().notes)
    for change in (model.info, model.recompute, lambda: model.add_nodes(swamped[:1])):
        change()
        assert np.mean(answers(model, "label", 0)[:900] == y) > 0.85
    assert model.info().options["scale"] == "auto"
    for options in ({"scale": "none", "keep_top": 2}, {"method": "poisson"}):
        assert (
            np.mean(answers(fit(tmp_path / "b", swamped, y, 25, **options), "label", 0) == y) < 0.6
        )
    quiet = np.column_stack([x, 0.01 * rng.normal(size=(900, 8))])
    assert "--scale" not in str(fit(tmp_path / "c", quiet, y, 25, keep_top=2).info().get("notes"))


def test_confidence_allows_for_classes_that_have_no_label(tmp_path):
    x, y = make_blobs(3000, 16, centers=64, cluster_std=3, random_state=0)
    model = fit(tmp_path, x, np.char.add("c", y.astype(str)), 100)
    found = model.predictions().compute()["label"].fillna("").to_numpy(str)[100:]
    truth = np.mean(found == np.char.add("c", y[100:].astype(str)))
    assert truth < 0.87
    assert answers(model, "confidence", 100).mean() == pytest.approx(truth, abs=0.06)


def test_outputs_that_hardly_vary_get_no_huge_weight():
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=200)
    outputs = np.eye(2)[truth] + rng.normal(size=(2, 200, 2))
    assert blending.weigh_classes(outputs * np.array([1, 1e-4])[:, None, None], truth).max() < 100


@pytest.mark.parametrize("numeric", [False, True])
def test_rows_without_their_edges_are_as_often_right_as_is_said(network, numeric):
    truth = network.truth(numeric)
    model = network.fit(numeric, labels=truth[:180].to_dict())
    truth = truth[180:]
    found = model.predict(network.features).set_index("id").loc[truth.index].set_axis(truth.index)
    if numeric:
        assert truth.between(found["low"], found["high"]).mean() == pytest.approx(0.9, abs=0.06)
    else:
        right = np.mean(found["label"] == truth)
        assert found["confidence"].mean() == pytest.approx(right, abs=0.06)
