import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from dist_lp.config.propagation import WEIGHTS, GraphOptions
from dist_lp.features.source import stored_features
from dist_lp.features.transform import Transform
from dist_lp.ids import from_texts
from dist_lp.model.nodes import input_order, ordered_ids
from dist_lp.neighbours.change import change_nodes
from dist_lp.neighbours.weights import build_graph
from tests.neighbours.oracle import curved, dense, fit, graph_of, lists_of, recall, source_of
from tests.workloads import noted

NONE = np.empty(0, np.int64)
FORMS = [np.asarray, sparse.csr_array]
KINDS = {
    "normal": lambda rng, rows: rng.normal(size=(rows, 9)),
    "lattice": lambda rng, rows: rng.integers(-1, 2, (rows, 3)),
    "tied in float32": lambda rng, rows: (
        rng.integers(4, size=(rows, 2)) + rng.random((rows, 2)) / 1e9
    ),
}


def change(work, version, options, matrix, new, gone, form=np.asarray):
    """Change both the store and the rows that it should hold."""
    slots = input_order(version)[gone]
    version = change_nodes(work, version, options, source_of(form(new)), None, slots)
    return version, np.vstack([np.delete(matrix, gone, axis=0), new])


def check_fresh(make_work, work, version, options, matrix):
    other = make_work()
    fresh = fit(other, matrix, options)
    assert version.nodes == matrix.shape[0]
    for found, expected in zip(lists_of(work, version), lists_of(other, fresh), strict=True):
        assert_array_equal(found, expected)
    assert_array_equal(graph_of(work, version).toarray(), graph_of(other, fresh).toarray())


@settings(max_examples=100)
@given(
    kind=st.sampled_from(list(KINDS)),
    rows=st.integers(1, 70),
    options=st.builds(
        GraphOptions,
        k=st.sampled_from([1, 3, 6, "all"]),
        weights=st.sampled_from(WEIGHTS),
        metric=st.sampled_from(["euclidean", "cosine"]),
    ),
    forms=st.tuples(st.sampled_from(FORMS), st.sampled_from(FORMS)),
    steps=st.lists(st.tuples(st.integers(0, 20), st.integers(0, 12)), min_size=1, max_size=3),
)
@pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")
def test_changes_equal_a_fresh_fit(make_work, kind, rows, options, forms, steps):
    rng, work = np.random.default_rng(rows), make_work(32)
    matrix = KINDS[kind](rng, rows)
    version = fit(work, forms[0](matrix), options)
    for added, removed in steps:
        gone = rng.permutation(len(matrix))[: min(removed, len(matrix) - (not added))]
        new = KINDS[kind](rng, added)
        version, matrix = change(work, version, options, matrix, new, gone, forms[1])
    check_fresh(make_work, work, version, options, forms[0](matrix))


@pytest.mark.parametrize("added", [150, 1200])
def test_batches_under_a_small_budget(make_work, executor, added):
    work, options, matrix = make_work(128, free=3_000_000), GraphOptions(), curved(500)
    version = fit(work, matrix, options)
    version, matrix = change(work, version, options, matrix, curved(added, 1), np.arange(40))
    check_fresh(make_work, work, version, options, matrix)


def test_only_changed_blocks_are_written(make_work):
    work, options = make_work(50), GraphOptions(k=3)
    before = fit(work, np.arange(500.0)[:, None], options)
    after = change_nodes(work, before, options, source_of(np.array([[120.4]])), None, [420])
    assert after.changed_blocks(before) == [2, 8, 10]  # the last is the new node's
    assert (after.slots, after.nodes, after.next_rank) == (501, 500, 501)


def test_other_types_of_rows_and_ids(make_work):
    work, options = make_work(32), GraphOptions(k=4)
    old, new = (curved(70) * 100 + 120).astype(np.uint8), curved(40, 1).astype(np.float64) * 300
    ids = from_texts(f"new {i}" for i in range(40))
    version = change_nodes(work, fit(work, old, options), options, source_of(new), ids, [3])
    matrix = np.vstack([np.delete(old, 3, axis=0), new])
    check_fresh(make_work, work, version, options, matrix)
    source = stored_features(work, version)
    assert (
        ordered_ids(version).to_pylist() == [str(i) for i in range(70) if i != 3] + ids.to_pylist()
    )
    assert_array_equal(np.vstack([dense(batch) for batch in source.batches(16)]), matrix)


def test_new_rows_are_scaled_as_the_first_were(make_work):
    work, options = make_work(), GraphOptions(scale="rank")
    version = fit(work, curved(100), options)
    version, matrix = change(work, version, options, curved(100), curved(9, 1) * 2, NONE)
    points = Transform.load(version).apply(matrix)
    check_fresh(make_work, work, version, GraphOptions(), points)


def test_a_graph_made_with_a_smaller_k_stays_so(make_work):
    work, small = make_work(), GraphOptions(k=3)
    version = build_graph(work, fit(work, curved(100), GraphOptions()), small)
    version, matrix = change(work, version, small, curved(100), curved(9, 1), np.arange(5))
    other = make_work()
    assert (graph_of(work, version) != graph_of(other, fit(other, matrix, small))).nnz == 0


def test_a_new_row_of_zeros_is_counted(make_work):
    work, options = make_work(), GraphOptions(metric="cosine")
    version = fit(work, curved(100), options)
    with noted("1 of the rows is all zeros"):
        change_nodes(work, version, options, source_of(np.zeros((1, 24))), None, NONE)


def test_recall_holds_as_the_rows_turn_over_and_drift(make_work):
    work, options, matrix = make_work(2048), GraphOptions(search="approx"), curved(8000)
    version = fit(work, matrix, options)
    for step in range(1, 11):
        new = curved(700, step) + np.float32(0.03 * step)
        version, matrix = change(work, version, options, matrix, new, np.arange(100))
    assert version.search.method == "approx"
    assert recall(work, version, matrix, np.arange(0, 7000, 10)) >= 0.95
    assert recall(work, version, matrix, np.arange(7000, 14000, 10)) >= 0.95
    rebuilt = build_graph(work, version, options)
    assert (graph_of(work, version) != graph_of(work, rebuilt)).nnz == 0


def test_a_large_change_of_an_approximate_store_searches_all_again(make_work):
    work, options, matrix = make_work(512), GraphOptions(search="approx"), curved(4000)
    version = fit(work, matrix, options)
    version, matrix = change(work, version, options, matrix, curved(3000, 1), np.arange(900))
    assert version.search.method == "approx"
    assert recall(work, version, matrix, np.arange(0, len(matrix), 7)) >= 0.95


def test_the_store_does_not_share_memory_with_added_rows(make_work):
    work, options, new = make_work(50), GraphOptions(), curved(5, 1)
    version = change_nodes(
        work, fit(work, curved(50), options), options, source_of(new), None, NONE
    )
    new[:] = 0
    assert_array_equal(next(stored_features(work, version).batches(55))[50:], curved(5, 1))
