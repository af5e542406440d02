"""Updates of PU stores, against fresh fits."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import chisquare

import dist_lp
from dist_lp import DistLPError
from dist_lp.model.nodes import input_order
from tests.workloads import noted

FROZEN = Path(__file__).parents[3] / "storage" / "frozen" / "format-1" / "pu"


def rows(count, seed=0, prior=0.3):
    random = np.random.default_rng(seed)
    truth = random.permutation(count) < prior * count
    return random.normal(size=(count, 4)) + 2.0 * truth[:, None], truth


def labels(model):
    return model.predictions().compute().set_index("id")["label"]


def accuracy(model, truth):
    found = labels(model)
    return np.mean(found.to_numpy(int) == truth[found.index])


def shards(model):
    version = model._version
    return version.column("shard").whole()[input_order(version)]


@pytest.mark.parametrize("method", ["auto", "ot", "knn"])
def test_a_mix_of_changes_is_as_accurate_as_a_fresh_fit(tmp_path, method):
    features, truth = rows(3300)
    ones, options = np.flatnonzero(truth), {"method": method, "prior": 0.23}
    model = dist_lp.fit_pu(
        tmp_path / "a", features=features[:3200], positive_ids=ones[:300], **options
    )
    gone = np.arange(3000, 3050)
    model.update(add_nodes=features[3200:], add_positives=ones[-10:], remove_nodes=gone)
    model.update(add_positives=ones[300:320], remove_positives=ones[:20])
    table = pd.DataFrame(features, columns=list("abcd")).rename_axis("id").drop(gone).reset_index()
    known = [*ones[20:320], *ones[-10:]]
    fresh = dist_lp.fit_pu(tmp_path / "b", features=table, positive_ids=known, **options)
    assert_array_equal(labels(model).index, labels(fresh).index)
    assert accuracy(model, truth) > accuracy(fresh, truth) - 0.005 > 0.9
    assert not model.verify().faults


def test_only_the_shards_that_change_are_solved(tmp_path, executor):
    features, truth = rows(2103)
    known = np.flatnonzero(truth)[:100]
    options = {"method": "ot", "prior": 0.26, "shard_rows": 200}
    model = dist_lp.fit_pu(tmp_path, features=features[:2100], positive_ids=known, **options)
    before, old = shards(model), model.predictions().compute()
    summary = model.update(add_nodes=features[2100:])
    touched = np.unique(shards(model)[2100:])
    assert (summary.shards, summary.shards_solved) == (10, len(touched))
    assert_array_equal(shards(model)[:2100], before)
    same = model.predictions().compute()["score"].to_numpy()[:2000] == old["score"].to_numpy()
    assert same[~np.isin(before[old["id"]], touched)].all()


def test_shards_stay_random_samples_as_rows_of_one_class_arrive(tmp_path):
    features, truth = rows(1100)
    options = {"method": "ot", "prior": 0.3, "shard_rows": 110}
    known = np.flatnonzero(truth)[:50]
    model = dist_lp.fit_pu(tmp_path, features=features, positive_ids=known, **options)
    for seed in range(1, 5):
        model.update(add_nodes=rows(20, seed, prior=1)[0])
    assert chisquare(np.bincount(shards(model)[1100:], minlength=10)).pvalue > 0.01


def test_positives_from_a_table_of_their_own_stay_out_of_the_export(tmp_path):
    features, truth = rows(220)
    known = rows(50, 1, prior=1)[0]
    model = dist_lp.fit_pu(tmp_path, positives=known, unlabelled=features[:200], prior=0.3)
    first = int(np.argmax(truth))
    assert model.update(add_nodes=features[200:], add_positives=[first]).positives == 51
    assert list(labels(model).index) == [row for row in range(220) if row != first]
    assert accuracy(model, truth) > 0.9


def test_a_store_of_the_first_format_takes_updates(tmp_path):
    model = dist_lp.open(shutil.copytree(FROZEN, tmp_path / "store"))
    before = labels(model)
    model.update(add_nodes=np.array([[0.0, 0.0], [3.5, 3.5]]), add_positives=[0])
    new = 24 + 12  # the rows of both tables were numbered
    assert list(labels(model).index) == [*before.index[1:], new, new + 1]
    assert list(labels(model)[[new, new + 1]]) == [1, 0]
    assert labels(dist_lp.open(tmp_path / "store", at=1)).equals(before)
    assert not model.verify().faults


def test_wrong_changes_are_refused_and_leave_the_store_as_it_was(tmp_path):
    features, truth = rows(60)
    known = np.flatnonzero(truth)[:5]
    model = dist_lp.fit_pu(tmp_path, features=features, positive_ids=known, prior=0.3)
    for change, message in (
        ({}, "Nothing to update"),
        ({"add_positives": [99]}, "unknown ids"),
        ({"remove_positives": [99]}, "unknown ids"),
        ({"remove_nodes": known}, "no known positives"),
        ({"add_positives": range(60)}, "none is left"),
        ({"add_edges": [(2, 3)]}, "follow from its features"),
    ):
        with pytest.raises(DistLPError, match=message):
            model.update(**change)
    assert len(model.history()) == 1
    with noted("have no label"):
        model.update(remove_positives=[int(np.argmin(truth))])


def test_marks_of_0_and_1_name_the_same_positives_as_a_list(tmp_path):
    features, truth = rows(80)
    marks = (truth & (np.arange(80) < 40)).astype(int)
    pd.DataFrame({"id": range(80), "label": marks})[::-1].to_csv(tmp_path / "m.csv", index=False)
    for given in (marks, marks.astype(bool), tmp_path / "m.csv"):
        options = {"positive_ids": given, "prior": 0.2, "method": "ot"}
        model = dist_lp.fit_pu(tmp_path / "store", features=features, **options)
        assert_array_equal(labels(model).index, np.flatnonzero(marks == 0))


def test_suspects_tells_the_rows_of_a_table_of_positives_from_ids(tmp_path):
    rows = np.random.default_rng(0).normal(size=(330, 4)) + 3 * (np.arange(330) % 3 == 0)[:, None]
    model = dist_lp.fit_pu(tmp_path / "s", positives=rows[270::3], unlabelled=rows[:270], prior=0.3)
    assert sorted(model.suspects(99).ids) == list(range(20))
    model.update(add_positives=[3])
    assert set(model.suspects(99).ids) == {"3", *(f"positives:{row}" for row in range(20))}
