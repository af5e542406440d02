import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from dist_lp.config.propagation import GraphOptions
from dist_lp.model.column import Column
from dist_lp.neighbours import build
from dist_lp.neighbours.build import build_lists
from dist_lp.neighbours.change import change_nodes
from dist_lp.neighbours.points import Space
from dist_lp.neighbours.query import query
from tests.neighbours.oracle import (
    all_distances,
    curved,
    fit,
    graph_of,
    lists_of,
    recall,
    rows_of_slots,
    source_of,
    true_lists,
)

APPROX = GraphOptions(search="approx")
ROWS = curved(6000)
CHECKED = np.arange(0, 6000, 7)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_recall_is_reached_and_reported(make_work, metric, form):
    work, options = make_work(512), GraphOptions(search="approx", metric=metric)
    version = build_lists(work, source_of(form(ROWS)), options)
    measured, search = recall(work, version, ROWS, CHECKED, metric), version.search
    assert search.method == "approx" and search.recall >= 0.95
    assert measured >= 0.95 and measured == pytest.approx(search.recall, abs=0.015)
    found, distances = (array[CHECKED] for array in lists_of(work, version))
    true = np.take_along_axis(all_distances(ROWS[CHECKED], ROWS, metric), found, axis=1)
    assert_allclose(distances, true, rtol=1e-6)


def test_partitions_on_disk_find_what_one_in_memory_finds(make_work, executor):
    results = []
    for free in (10**9, 4_000_000):
        work = make_work(256, free)
        version = build_lists(work, source_of(ROWS), APPROX)
        assert version.search.method == "approx"
        results.append(recall(work, version, ROWS, CHECKED))
    assert min(results) >= 0.95


def test_auto_is_exact_for_small_data_and_orders_large_data(make_work):
    assert build_lists(make_work(4096), source_of(ROWS), GraphOptions()).search.recall == 1
    work = make_work(4096)
    version = fit(work, curved(30_000, inner=3), GraphOptions())
    assert version.search.method == "approx"
    order, _ = rows_of_slots(work, version)
    sources, targets = graph_of(work, version).nonzero()
    assert np.mean(order[sources] // 4096 == order[targets] // 4096) > 0.75


def test_noise_is_searched_exactly(make_work):
    work, noise = make_work(512), np.random.default_rng(0).normal(size=(1500, 100))
    version = build_lists(work, source_of(noise), APPROX)
    assert version.search.method == "exact"
    assert_array_equal(lists_of(work, version)[0], true_lists(noise, 10)[0])


@pytest.mark.parametrize("name", ["offset", "tiny", "outliers", "duplicates", "identical"])
def test_hard_rows(make_work, name):
    matrix = ROWS.astype(np.float64)
    matrix = {
        "offset": matrix + 1e9,
        "tiny": matrix * 1e-30,
        "outliers": matrix * np.where(np.arange(6000) % 350 == 0, 1e6, 1)[:, None],
        "duplicates": matrix * (np.arange(6000) % 2)[:, None],
        "identical": np.ones_like(matrix),
    }[name]
    work = make_work(512)
    version = build_lists(work, source_of(matrix), APPROX)
    assert version.search.method == "approx"
    assert recall(work, version, matrix, CHECKED) >= 0.95


@pytest.mark.parametrize("rows", [2, 11, 60, 300])
def test_few_rows(make_work, rows):
    work, options = make_work(), GraphOptions(k=1, search="approx")
    version = build_lists(work, source_of(ROWS[:rows]), options)
    assert recall(work, version, ROWS[:rows], np.arange(rows)) >= 0.95


def test_many_queries_go_through_the_cells(make_work):
    work, rows = make_work(512), curved(1000, seed=1)
    version = fit(work, ROWS, APPROX)
    _, distances = query(work, version, APPROX, rows, 10)
    radii = np.sort(all_distances(rows, ROWS), axis=1)[:, 9:10]
    assert 0.95 <= np.mean(distances <= radii * (1 + 1e-9)) < 1


def test_reuters(make_work, shared_data):
    work = make_work(2048)
    counts = sparse.csr_array(sparse.load_npz(shared_data / "features" / "reuters21578.npz"))
    version = build_lists(work, source_of(counts), GraphOptions(k=3, metric="cosine"))
    unit = counts.astype(float) / np.sqrt((counts.astype(float) ** 2).sum(axis=1))[:, None]
    true = np.sort(1 - (unit.tocsr()[:200] @ unit.T).toarray(), axis=1)[:, 1:4]
    assert_allclose(lists_of(work, version)[1][:200], true, atol=1e-7)


def test_many_parts_leave_no_scratch_files(make_work):
    work, matrix = make_work(64, free=600_000), curved(3000, columns=64, inner=3)
    version = build_lists(work, source_of(matrix), GraphOptions(k=5, search="approx"))
    assert version.search.method == "approx"
    assert recall(work, version, matrix, np.arange(3000)) >= 0.95
    files, folder = work.scratch().place()
    assert set(files.names(folder)) <= {"lease.json", "heartbeat"}


def test_a_few_queries_in_a_large_store_read_only_their_cells(make_work, monkeypatch):
    work, matrix, rows = make_work(4096), curved(30_000), curved(200, seed=1)
    version = build_lists(work, source_of(matrix), APPROX)
    _, distances = query(work, version, APPROX, rows, 10)
    radii = np.sort(cdist(rows, matrix), axis=1)[:, 9:10]
    assert np.mean(distances <= radii * (1 + 1e-6)) >= 0.97
    read, convert = [], Space.points
    monkeypatch.setattr(Space, "points", lambda *own: read.append(len(own[1])) or convert(*own))
    query(work, version, APPROX, rows[:1], 10)
    assert 10 < sum(read) < len(matrix) / 5


@pytest.mark.parametrize(("noise", "is_projected"), [(0, True), (1, False)])
def test_wide_rows_are_projected_if_that_loses_little(make_work, noise, is_projected):
    work, matrix = make_work(4096), curved(27_000, columns=260)
    clumps = np.random.default_rng(0).normal(size=(900, 260)).repeat(30, axis=0)
    matrix = matrix + 3 * noise * matrix.std() * clumps
    version = build_lists(work, source_of(matrix), APPROX)
    assert version.search.method == "approx"
    assert (version.array("cell_axes") is not None) == is_projected
    radii = np.sort(cdist(matrix[::200], matrix), axis=1)[:, 10:11]
    assert np.mean(lists_of(work, version)[1][::200] <= radii * (1 + 1e-6)) >= 0.95
    found = query(work, version, APPROX, matrix[:400], 1)[1] == 0
    assert found.all() if is_projected else found.mean() >= 0.95


@pytest.mark.parametrize("free", [10**9, 60_000_000])
def test_rows_of_two_topics_meet_as_visitors(make_work, monkeypatch, free):
    rng = np.random.default_rng(0)
    topics = rng.normal(size=(100, 300)).repeat(10, axis=0) + rng.normal(size=(1000, 300))
    matrix = topics[rng.integers(1000, size=(12_000, 2))].sum(axis=1).astype(np.float32)
    plans, search = [], build.all_lists
    monkeypatch.setattr(build, "all_lists", lambda *own: plans.append(own[2]) or search(*own))
    work = make_work(1024, free)
    version = build_lists(work, source_of(matrix), APPROX)
    assert [plan.mingling for plan in plans] == [True]
    assert recall(work, version, matrix, np.arange(0, 12_000, 20)) >= 0.95


def test_a_few_queries_read_only_the_blocks_of_their_cells(make_work, monkeypatch):
    work, matrix = make_work(256), curved(30_000, inner=2)
    version = build_lists(work, source_of(matrix), APPROX)
    cells = version.column("cell").whole()
    assert_array_equal(version.array("cell_starts"), np.searchsorted(cells, range(cells[-1] + 2)))
    read, block = [], Column.block
    monkeypatch.setattr(Column, "block", lambda *own: read.append(own[1]) or block(*own))
    assert query(work, version, APPROX, matrix[:1], 1)[1] == 0
    assert 0 < len(read) < len(version.blocks) / 4


def test_the_few_rows_of_an_update_enter_the_lists_that_they_should(make_work):
    work, matrix = make_work(4096), curved(30_200)
    version = fit(work, matrix[:30_000], APPROX)
    version = change_nodes(work, version, APPROX, source_of(matrix[30_000:]), None, [])
    true = KDTree(matrix).query(matrix, 11)[1][:30_000, 1:]
    rows, places = np.nonzero(true >= 30_000)
    found = lists_of(work, version)[0][rows] == true[rows, places, None]
    assert len(rows) > 1000 and found.any(axis=1).mean() >= 0.95
