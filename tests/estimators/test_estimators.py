"""LabelSpreading against scikit-learn's. PUClassifier is in methods/pu/test_insight.py."""

import gc
import pickle

import dask.config
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import semi_supervised
from sklearn.datasets import load_digits, load_iris, make_blobs, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel
from sklearn.neighbors import NearestNeighbors, kneighbors_graph
from sklearn.utils.estimator_checks import parametrize_with_checks

from dist_lp import DistLPError, DistLPWarning, estimators
from dist_lp.estimators import LabelPropagation, LabelSpreading, PUClassifier, in_memory

CLOSELY = {"max_iter": 5000, "tol": 1e-9}


def blobs(rows=300):
    x, truth = make_blobs(rows, n_features=5, centers=4, cluster_std=4, random_state=0)
    return x / 10, np.where(np.arange(rows) % 10, -1, 10 * truth)


def sparse_kernel(a, b):
    weights = laplacian_kernel(a, b)
    return sp.csr_matrix(weights * (weights > 0.5))


def mutual_links(x, _):
    listed = kneighbors_graph(x, 6)
    return listed.maximum(listed.T)


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@parametrize_with_checks([LabelSpreading(), LabelSpreading("knn"), LabelPropagation()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_same_arguments_and_defaults():
    assert LabelSpreading().get_params() == semi_supervised.LabelSpreading().get_params()
    assert LabelPropagation().get_params() == semi_supervised.LabelPropagation().get_params()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix, pd.DataFrame])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gamma": 0},
        {"gamma": 5, "alpha": 0.99},
        {"kernel": laplacian_kernel},
        {"kernel": sparse_kernel},
    ],
)
def test_the_same_results_as_scikit_learn(options, form):
    x, y = blobs(400)
    ours, theirs = (
        kind(**options, **CLOSELY).fit(form(x[:300]), y[:300])
        for kind in (LabelSpreading, semi_supervised.LabelSpreading)
    )
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-6)
    assert_allclose(
        ours.predict_proba(form(x[300:])), theirs.predict_proba(form(x[300:])), atol=1e-6
    )
    if options != {"gamma": 0}:  # which has ties
        assert_array_equal(ours.transduction_, theirs.transduction_)
        assert_array_equal(ours.predict(form(x[300:])), theirs.predict(form(x[300:])))


def test_default_tolerance_on_digits():
    x, truth = load_digits(return_X_y=True)
    y = np.where(np.arange(len(x)) < 100, truth, -1)
    ours = LabelSpreading(gamma=2).fit(x / 16, y)
    exact = semi_supervised.LabelSpreading(gamma=2, **CLOSELY).fit(x / 16, y)
    assert np.mean(ours.transduction_ == exact.transduction_) > 0.999


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_knn_is_scikit_learns_on_the_symmetric_graph(form):
    x, y = blobs(400)
    ours = LabelSpreading("knn", alpha=0.9, **CLOSELY).fit(form(x[:300]), y[:300])
    theirs = semi_supervised.LabelSpreading(mutual_links, alpha=0.9, **CLOSELY).fit(
        x[:300], y[:300]
    )
    assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=1e-5)
    near = NearestNeighbors(n_neighbors=7).fit(x[:300]).kneighbors(x[300:])[1]
    for new in (x[300:], sp.csr_matrix(x[300:])):
        assert_allclose(
            ours.predict_proba(new), theirs.label_distributions_[near].mean(1), atol=1e-5
        )


@pytest.mark.parametrize("kernel", ["rbf", "knn"])
def test_partial_fit_equals_fit(kernel):
    x, y = blobs()
    y[:200][y[:200] == 10] = -1  # this class comes last, and sorts in the middle
    y[100:200] = -1
    whole = LabelSpreading(kernel, alpha=0.9, **CLOSELY).fit(x, y)

    pieces = LabelSpreading(kernel, alpha=0.9, **CLOSELY)
    for rows in np.split(np.arange(300), [100, 200, 299]):
        pieces.partial_fit(x[rows], y[rows])
    assert_array_equal(pieces.classes_, [0, 10, 20, 30])
    assert_allclose(pieces.label_distributions_, whole.label_distributions_, atol=1e-5)
    assert_allclose(pieces.predict_proba(x + 0.01), whole.predict_proba(x + 0.01), atol=1e-5)


def test_declared_classes_get_columns():
    x, y = blobs()
    model = LabelSpreading().partial_fit(x, y, classes=[0, 5, 10, 20, 30])
    assert_array_equal(model.predict_proba(x).any(axis=0), [True, False, True, True, True])


def test_text_labels_beside_minus_one():
    y = np.array(["b", -1, -1, "a"], object)
    model = LabelSpreading().fit([[0], [0.1], [0.9], [1]], y).partial_fit([[0.2]], [-1])
    assert model.transduction_.tolist() == list("bbaab")


@pytest.mark.parametrize("kernel", ["knn", "rbf"])
def test_far_rows_get_labels_and_unreached_ones_those_of_the_nearest(kernel):
    x = np.append(np.arange(200.0), [1000, 1001, 1002])[:, None]
    y = np.full(203, -1)
    y[[0, 199]] = 1, 2
    with pytest.warns(DistLPWarning, match="3 rows have no path"):
        model = LabelSpreading(kernel, n_neighbors=3).fit(x, y)
    assert model.transduction_[[80, 120, 200, 202]].tolist() == [1, 2, 2, 2]
    assert model.predict([[1001.5]]) == [2]
    assert_allclose(model.label_distributions_.sum(axis=1), 1)


def test_an_unreached_row_of_a_precomputed_kernel_takes_the_commonest_class():
    with pytest.warns(DistLPWarning, match="commonest class"):
        model = LabelSpreading("precomputed").fit(np.eye(4), [1, 2, 2, -1])
    assert model.transduction_.tolist() == [1, 2, 2, 2]


def test_too_few_sweeps_warn():
    with pytest.warns(ConvergenceWarning):
        model = LabelSpreading("knn", alpha=0.99, max_iter=3).fit(*blobs())
    assert model.n_iter_ == 3


def test_a_pickle_outlives_the_folder_and_none_is_left(tmp_path):
    x, y = blobs(300)
    with dask.config.set({"temporary-directory": str(tmp_path)}):
        model = LabelSpreading("knn").fit(x, y).fit(x, y)
        assert len(list(tmp_path.iterdir())) == 1
        expected, saved = model.predict_proba(x[:50]), pickle.dumps(model)
        del model
        gc.collect()
        assert not list(tmp_path.iterdir())
        copy = pickle.loads(saved)
    assert_array_equal(copy.predict_proba(x[:50]), expected)
    assert len(copy.partial_fit(x[:5] + 0.1, y[:5]).transduction_) == len(x) + 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "linear"}, "kernel must be"),
        ({"alpha": 1}, "alpha must be"),
        ({"gamma": -1}, "gamma must be"),
        ({"kernel": "knn", "n_neighbors": 1}, "links nothing"),
        ({"kernel": lambda a, b: a}, "shape"),
        ({"kernel": lambda a, b: a @ b.T}, "not negative"),
        ({"kernel": lambda a, b: sp.csr_array(a @ b.T * np.nan)}, "finite"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(DistLPError, match=message):
        LabelSpreading(**options).fit(*blobs())


def test_no_labels():
    with pytest.raises(DistLPError, match="Every label is -1"):
        LabelSpreading().fit([[0], [1]], [-1, -1])


def test_a_complete_graph_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(in_memory, "memory_limit", lambda: 100_000)
    with pytest.raises(DistLPError, match="kernel='knn'"):
        LabelSpreading().fit(*blobs())


def documented_examples():
    """The data and the arguments of scikit-learn's docstrings and gallery."""
    x, y = load_iris(return_X_y=True)
    hidden = np.random.RandomState(42).rand(len(y)) < 0.3
    for name in ("LabelPropagation", "LabelSpreading"):
        yield name, {}, x, np.where(hidden, -1, y)
    yield "LabelSpreading", {}, x[:, :2], np.where(hidden, -1, y)
    circles = np.r_[0, np.full(198, -1), 1]
    yield (
        "LabelSpreading",
        {"kernel": "knn", "alpha": 0.8},
        make_circles(200, shuffle=False)[0],
        circles,
    )
    x, y = load_digits(return_X_y=True)
    rows = np.random.RandomState(2).permutation(len(y))[:340]
    yield (
        "LabelSpreading",
        {"gamma": 0.25, "max_iter": 20},
        x[rows],
        np.where(np.arange(340) < 40, y[rows], -1),
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "options", "x", "y"), list(documented_examples()))
def test_the_same_answers_on_scikit_learns_examples(name, options, x, y):
    ours = getattr(estimators, name)(**options).fit(x, y)
    theirs = getattr(semi_supervised, name)(**options).fit(x, y)
    assert_array_equal(ours.transduction_, theirs.transduction_)
    assert_array_equal(ours.predict(x), theirs.predict(x))


@pytest.mark.parametrize("kernel", ["rbf", "knn"])
def test_label_propagation_holds_labels_fixed(kernel):
    x, y = blobs()
    ours = LabelPropagation(kernel, gamma=5).fit(x, y)
    same = mutual_links if kernel == "knn" else kernel
    theirs = semi_supervised.LabelPropagation(same, gamma=5, **CLOSELY).fit(x, y)
    assert_allclose(ours.label_distributions_, theirs.label_distributions_, atol=0.01)
    assert_array_equal(ours.transduction_[y >= 0], y[y >= 0])


@pytest.mark.parametrize("kind", [LabelSpreading, LabelPropagation])
@pytest.mark.parametrize("kernel", [laplacian_kernel, sparse_kernel])
def test_a_precomputed_kernel_equals_its_function(kind, kernel):
    x, y = blobs()
    given, called = kind("precomputed").fit(kernel(x, x), y), kind(kernel).fit(x, y)
    assert_allclose(given.predict_proba(kernel(x[:9] + 0.1, x)), called.predict_proba(x[:9] + 0.1))
    with pytest.raises(DistLPError, match="shape"):
        kind("precomputed").fit(abs(x), y)


def test_minus_one_in_a_list_of_texts_is_no_label():
    model = LabelSpreading().fit([[0], [1], [0.1], [0.9]], ["x", "y", -1, -1])
    assert (model.classes_.tolist(), model.transduction_.tolist()) == (["x", "y"], list("xyxy"))


def test_pos_label_names_the_known_positives():
    x, truth = make_blobs(200, centers=[[0, 0], [9, 9]], random_state=0)
    y = np.where((truth == 0) & (np.arange(200) < 80), "fraud", "unknown")
    for options, given in (({}, y), ({"pos_label": "Fraud"}, y), ({}, np.where(truth, "a", "b"))):
        with pytest.raises(DistLPError, match="pos_label"):
            PUClassifier(**options).fit(x, given)
    model = PUClassifier(prior=np.mean(truth[y == "unknown"] == 0), pos_label="fraud").fit(x, y)
    assert_array_equal(model.transduction_ == "fraud", truth == 0)
    assert model.predict([[0, 0], [9, 9]]).tolist() == ["fraud", "unknown"]
