import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dist_lp
from dist_lp.config.propagation import WEIGHTS, GraphOptions
from dist_lp.errors import MemoryBudgetError, OptionError
from dist_lp.execution.plan import MemoryPlan
from dist_lp.features.source import stored_features
from dist_lp.features.transform import Transform
from dist_lp.ids import from_texts
from dist_lp.model.nodes import ordered_ids
from dist_lp.model.version import Version
from dist_lp.neighbours.build import build_lists, find_lists
from dist_lp.neighbours.query import weighted_query
from dist_lp.neighbours.weights import build_graph
from tests.neighbours.oracle import (
    all_distances,
    curved,
    dense,
    fit,
    graph_of,
    lists_of,
    rows_of_slots,
    source_of,
    true_graph,
    true_lists,
)
from tests.workloads import noted

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=(300, 21))
FORMS = [np.asarray, sparse.csr_array]
HARD = {
    "plain": NORMAL,
    "float32": NORMAL.astype(np.float32),
    "offset": NORMAL + 1e6,
    "tiny": NORMAL * 1e-20,
    "huge": NORMAL * 1e20,
    "outlier": np.vstack([NORMAL, NORMAL[:1] * 1e6, NORMAL[1:2] * 1e10]),
    "far clusters": NORMAL + 1e7 * RNG.integers(3, size=(300, 1)),
    "sizes apart": NORMAL * 10.0 ** RNG.choice([-7, 0, 20], size=(300, 1), p=[0.2, 0.7, 0.1]),
    "identical": np.ones((50, 4)),
    "lattice": RNG.integers(3, size=(300, 4)),
    "pixels": RNG.choice(np.array([0, 255], np.uint8), size=(300, 40)),
    "wide": RNG.normal(size=(200, 530)).astype(np.float32),
    "wide signs": np.repeat(RNG.choice([-1, 1], size=(200, 6)), 100, axis=1),  # the largest sums
    "wide spikes": RNG.standard_cauchy(size=(200, 300)),
    "mostly identical": np.where(RNG.random((2500, 1)) < 0.9, 0, RNG.normal(size=(2500, 3))),
    "one column": RNG.integers(1000, size=(300, 1)).astype(np.int16),
}


def check_lists(work, version, matrix, k, metric="euclidean"):
    found, distances = lists_of(work, version)
    nearest, true = true_lists(matrix, k, metric)
    assert_allclose(distances, true, rtol=2e-7, atol=1e-15 * (metric == "cosine"))
    assert_array_equal(found, nearest)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", HARD)
def test_lists_equal_brute_force(make_work, name, form):
    work, matrix = make_work(), HARD[name]
    version = build_lists(work, source_of(form(matrix)), GraphOptions(k=7))
    check_lists(work, version, matrix, 7)


@pytest.mark.parametrize("factor", [1e-200, 1e200])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", FORMS)
def test_squares_beyond_float64_change_nothing(make_work, factor, metric, form):
    work = make_work()
    version = fit(work, form(NORMAL * factor), GraphOptions(metric=metric))
    expected = true_graph(NORMAL, 10, "gaussian", metric)
    assert_allclose(graph_of(work, version).toarray(), expected, rtol=1e-5)


@settings(max_examples=40)
@given(
    rows=st.integers(1, 150),
    columns=st.integers(1, 40),
    k=st.integers(1, 60),
    block_rows=st.sampled_from([7, 32, 1000]),
    form=st.sampled_from(FORMS),
)
@pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")
def test_any_shape(make_work, rows, columns, k, block_rows, form):
    matrix = np.random.default_rng(rows).integers(-2, 3, (rows, columns)).astype(np.int8)
    work = make_work(block_rows)
    check_lists(work, fit(work, form(matrix), GraphOptions(k=k)), matrix, k)


@pytest.mark.parametrize("form", FORMS)
def test_many_parts_under_a_small_budget(make_work, executor, form):
    work, matrix = make_work(128, free=1_000_000), curved(1100)
    check_lists(work, build_lists(work, source_of(form(matrix)), GraphOptions()), matrix, 10)


def test_sparse_rows_with_a_billion_columns(make_work):
    narrow = sparse.random_array((200, 30), density=0.3, rng=0, format="csr")
    wide = sparse.csr_array((narrow.data, narrow.indices * 2**25, narrow.indptr), (200, 2**30))
    work = make_work()
    check_lists(work, build_lists(work, source_of(wide), GraphOptions()), narrow, 10)


@pytest.mark.parametrize("k", [5, "all"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("form", FORMS)
def test_weights(make_work, weights, metric, k, form):
    work, matrix = make_work(), NORMAL[:150]
    version = fit(work, form(matrix), GraphOptions(k=k, weights=weights, metric=metric))
    expected = true_graph(matrix, 150 if k == "all" else k, weights, metric)
    assert_allclose(graph_of(work, version).toarray(), expected, rtol=1e-5, atol=1e-7)


def test_a_far_node_keeps_its_rbf_edges(make_work):
    work = make_work()
    version = fit(work, HARD["outlier"], GraphOptions(weights="rbf", gamma=2))
    expected = true_graph(HARD["outlier"], 10, "rbf", gamma=2)
    assert_allclose(graph_of(work, version).toarray(), expected, rtol=1e-4)


def test_a_graph_can_be_made_again_from_the_same_lists(make_work):
    work = make_work()
    version = fit(work, NORMAL, GraphOptions(k=12))
    for weights in ("binary", "gaussian"):
        version = build_graph(work, version, GraphOptions(k=4, weights=weights))
        assert_allclose(graph_of(work, version).toarray(), true_graph(NORMAL, 4, weights), 1e-5)
    with pytest.raises(OptionError, match="too few for --k 13"):
        build_graph(work, version, GraphOptions(k=13))


@pytest.mark.parametrize("form", FORMS)
def test_rows_of_zeros_are_isolated_under_cosine(make_work, form):
    work, matrix = make_work(), NORMAL[:12].copy()
    matrix[[2, 5, 6]] = 0
    with noted("3 of the rows are all zeros"):
        version = fit(work, form(matrix), GraphOptions(metric="cosine"))
    check_lists(work, version, matrix, 10, "cosine")
    expected = true_graph(matrix, 10, "gaussian", "cosine")
    assert_allclose(graph_of(work, version).toarray(), expected, rtol=1e-5)


def test_k_shrinks_with_a_warning(make_work):
    with noted("With 4 rows, k is 3 and not 10"):
        version = fit(make_work(), NORMAL[:4], GraphOptions())
    assert version.search.k == 3


def test_complete_graphs_that_are_too_large_are_refused(make_work):
    with pytest.raises(OptionError, match="at most 20,000 rows"):
        build_lists(make_work(), source_of(np.zeros((20_001, 1))), GraphOptions(k="all"))
    with pytest.raises(MemoryBudgetError, match="--k all on 9,000 rows"):
        build_lists(make_work(4096), source_of(np.zeros((9000, 1))), GraphOptions(k="all"))


@pytest.mark.parametrize("form", FORMS)
def test_features_come_back_as_given_and_are_stored_once(make_work, form):
    work, matrix = make_work(), (curved(900) * 100).astype(np.int16)
    ids = from_texts(f"row {i}" for i in range(900))
    version = fit(work, form(matrix), GraphOptions(search="approx"), ids)
    assert all(fields["points"] == fields["features"] for fields in version.to_manifest().blocks)
    source = stored_features(work, version)
    rebuilt = build_lists(work, stored_features(work, version), GraphOptions())
    assert ordered_ids(rebuilt).equals(ids) and source.dtype == np.int16
    assert_array_equal(np.vstack([dense(batch) for batch in source.batches(250)]), matrix)


@pytest.mark.parametrize("form", FORMS)
def test_scaled_rows_are_searched(make_work, form):
    work, matrix = make_work(), form(NORMAL * np.arange(1, 22))
    version = fit(work, matrix, GraphOptions(scale="rank", pca=5))
    points = Transform.load(version).apply(matrix)
    assert points.shape == (300, 5)
    check_lists(work, version, points, 10)


def test_the_search_resumes_from_its_checkpoint(make_work):
    work = make_work()
    work.resume_key = "job"
    build_lists(work, source_of(NORMAL), GraphOptions())
    resumed = Version.parse(work.store, work.draft.resume("job"))
    assert not resumed.column("neighbours")
    check_lists(work, find_lists(work, resumed, GraphOptions()), NORMAL, 10)


@pytest.mark.parametrize("stored_form", FORMS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("weights", ["gaussian", "cosine"])
def test_query(make_work, stored_form, form, weights):
    work, options = make_work(), GraphOptions(weights=weights)
    matrix, rows = NORMAL[:200].astype(np.float32), np.vstack([NORMAL[200:], NORMAL[:1]])
    version = fit(work, stored_form(matrix), options)
    work.writing = None
    slots, distances, found = weighted_query(work, version, options.changed({"k": 6}), form(rows))
    nearest = np.argsort(all_distances(rows, matrix), axis=1)[:, :6]
    true = np.take_along_axis(all_distances(rows, matrix), nearest, axis=1)
    assert_array_equal(rows_of_slots(work, version)[1][slots], nearest)
    assert_allclose(distances, true)
    cosines = np.take_along_axis(1 - all_distances(rows, matrix, "cosine"), nearest, axis=1)
    expected = cosines.clip(0) if weights == "cosine" else np.exp(-4 * (true / true[:, -1:]) ** 2)
    assert_allclose(found, expected, rtol=1e-5)


def test_knn_gives_the_same_when_only_some_arrays_stay_in_memory(monkeypatch):
    rows = np.random.default_rng(0).normal(size=(3000, 40))
    expected = [array.compute() for array in dist_lp.knn(rows, block_rows=256)]
    monkeypatch.setattr(MemoryPlan, "cache", rows.nbytes // 2)
    for found, wanted in zip(dist_lp.knn(rows, block_rows=256), expected, strict=True):
        np.testing.assert_array_equal(found.compute(), wanted)
