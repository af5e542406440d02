import pickle
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import minmax_scale, scale

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.execution.plan import RESERVE, Shape, plan_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work, open_runtime
from dist_lp.features.scaling import fit_transform
from dist_lp.features.transform import Transform
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store
from tests.workloads import noted

ORACLES = {
    "standard": scale,
    "minmax": minmax_scale,
    "rank": lambda X: (stats.rankdata(X, axis=0) - 0.5) / len(X),
    "tfidf": lambda X: TfidfTransformer().fit_transform(X).toarray(),
}
FORMS = pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])


def make_work(folder, runtime=None, budget=2 * 10**9):
    plan = plan_memory(Shape(1000, 100), budget, 2, None)
    return Work(Store(folder), runtime or Runtime(plan.threads, budget), plan)


@pytest.fixture
def work(tmp_path):
    return make_work(tmp_path / "store")


def fit(work, X, scale="none", pca=None, rows=70):
    parts = [X[:0], *(X[start : start + rows] for start in range(0, X.shape[0], rows))]
    chunks = [part.copy for part in parts]
    return fit_transform(work, chunks, X.shape[1], sparse.issparse(X), scale, pca, 0)


def dense(X):
    return X.toarray() if sparse.issparse(X) else X


def pixels():
    rng = np.random.default_rng(0)
    X = (rng.integers(0, 256, (200, 8)) * (rng.random((200, 8)) < 0.5)).astype(np.uint8)
    X[:, 2], X[:, 5], X[:, 6] = 0, 201, rng.integers(250, 256, 200)
    return X


def low_rank(rows, columns):
    rng = np.random.default_rng(1)
    signal = rng.normal(size=(rows, 4)) * [9, 7, 5, 3] @ rng.normal(size=(4, columns))
    return signal + rng.normal(size=(rows, columns))


def test_the_identity_reads_nothing(work):
    transform = fit_transform(work, [lambda: 1 / 0], 8, False, "none", None, 0)
    X = pixels()
    assert transform.is_identity
    assert transform.apply(X) is X


@FORMS
@pytest.mark.parametrize("name", ORACLES)
def test_scalings_equal_their_oracles(work, name, form):
    X = form(pixels())
    transform = fit(work, X, name)
    result, expected = transform.apply(X), ORACLES[name](pixels().astype(float))
    assert type(result) is type(X)
    assert result.dtype == np.float32
    if form is np.asarray or name == "tfidf":
        assert_allclose(dense(result), expected, atol=1e-6)
    else:
        assert result.nnz <= X.nnz
        assert_allclose(pdist(dense(result)), pdist(expected), atol=1e-4)
    assert_array_equal(dense(X), pixels())
    assert transform.apply(X[:0]).shape == (0, 8)
    for other in (pixels(), sparse.csr_array(pixels())):
        assert_array_equal(dense(transform.apply(other)), dense(result))


@FORMS
@pytest.mark.parametrize(("offset", "factor"), [(1e6, 1), (0, 1e20), (0, 1e-20)])
@pytest.mark.parametrize("name", ["none", "standard", "minmax", "rank"])
def test_offsets_and_units_change_no_distance(work, name, offset, factor, form):
    plain = low_rank(150, 6)
    plain[:, 3] = 0.1
    X = form(plain * factor + offset)
    result = dense(fit(work, X, name, pca=3 if name == "none" else None).apply(X))
    if name == "none":
        expected = PCA(3).fit_transform(plain) * factor
        assert np.isfinite(result**2).all() and (result**2).max() > 1e-44
    else:
        expected = ORACLES[name](plain)
    assert_allclose(pdist(result), pdist(expected), rtol=1e-4)


@FORMS
def test_ranks_of_a_sample_keep_both_sides_of_a_tie(work, form):
    rng = np.random.default_rng(2)
    X = rng.lognormal(size=(60_000, 2)) * (rng.random((60_000, 2)) < [0.2, 2])
    result = dense(fit(work, form(X), "rank", rows=7000).apply(form(X)))
    error = result - ORACLES["rank"](X)
    assert np.quantile(np.abs(error - np.median(error, axis=0)), 0.999) < 0.015
    assert_array_equal(dense(fit(work, form(X), "rank", rows=25_000).apply(form(X))), result)


@FORMS
@pytest.mark.parametrize("shape", [(300, 20), (12, 40), (9000, 60), (150, 2100)])
def test_pca_equals_an_exact_one(tmp_path, shape, form):
    X = low_rank(*shape)
    work = make_work(tmp_path, budget=RESERVE + 70_000_000)
    result = fit(work, form(X), "standard", pca=4, rows=shape[0] // 3).apply(form(X))
    expected = PCA(4, svd_solver="full").fit_transform(scale(X))
    assert_allclose(result, expected, atol=1e-4)


@FORMS
@pytest.mark.parametrize("rows", [1, 5])
def test_pca_of_few_identical_rows(work, rows, form):
    X = form(np.full((rows, 3), 2.0))
    with noted("--pca 9"):
        assert_array_equal(fit(work, X, pca=9).apply(X), np.zeros((rows, min(rows, 3))))


@pytest.mark.parametrize("name", ["standard", "rank"])
def test_memory_stays_within_the_plan(tmp_path, name):
    def chunk(seed):
        return np.random.default_rng(seed).integers(0, 255, (10_000, 100), np.uint8)

    work = make_work(tmp_path, budget=RESERVE + 120_000_000)
    fit(work, pixels(), name, pca=2)  # imports are not counted
    tracemalloc.start()
    fit_transform(work, [partial(chunk, seed) for seed in range(16)], 100, False, name, 4, 0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < work.plan.room < 16 * 10_000 * 100 * 8


def test_every_executor_fits_the_same(tmp_path, executor):
    X = low_rank(200, 6)
    with open_runtime(Resources()) as runtime:
        transform = fit(make_work(tmp_path, runtime), X, "standard", pca=2)
    assert_allclose(transform.apply(X), PCA(2).fit_transform(scale(X)), atol=1e-5)


def test_a_saved_transform_applies_without_dask_ml(work, tmp_path):
    X, draft = pixels(), Draft.begin(work.store)
    version = fit(work, X, "rank").save(draft, Version(work.store, 256))
    assert Transform.load(Transform().save(draft, version)).is_identity
    transform = pickle.loads(pickle.dumps(fit(work, X, "minmax", pca=3)))
    draft.commit(transform.save(draft, version).to_manifest(), 1)
    np.save(tmp_path / "X.npy", X)
    script = """if True:
        import sys, numpy as np
        from dist_lp.features.transform import Transform
        from dist_lp.model.version import Version
        from dist_lp.storage.store import Store
        store = Store("store")
        np.save("out.npy", Transform.load(Version.open(store)).apply(np.load("X.npy")))
        assert not {"dask_ml", "sklearn", "pandas"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "out.npy"), transform.apply(X))


@pytest.mark.parametrize(("name", "pca"), [*((name, None) for name in ORACLES), ("standard", 3)])
def test_empty_columns_change_nothing_and_take_no_memory(work, name, pca):
    def spread_out(X):
        return sparse.csr_array(
            (X.data, X.indices * 2_000_000 + 7, X.indptr), (len(X.indptr) - 1, 2**24)
        )

    X, later = sparse.csr_array(pixels()), pixels()[:20]
    later[:, 2] = 9  # a column that was empty in the fit
    later = sparse.csr_array(later)
    expected = fit(work, X, name, pca).apply(later)
    tracemalloc.start()
    result = fit(work, spread_out(X), name, pca).apply(spread_out(later))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
    if pca:
        assert_allclose(result, expected, atol=1e-5)
    else:
        assert abs(result - spread_out(expected)).max() < 1e-6


@pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")
@pytest.mark.parametrize("method", ["auto", "gl+lap"])
def test_pu_makes_no_array_as_wide_as_sparse_rows(tmp_path, method):
    rng = np.random.default_rng(0)
    columns = np.sort(rng.permuted(np.tile(np.arange(20), (120, 1)), axis=1)[:, :8])
    columns[::2] += 20
    values, starts = rng.random(columns.size), np.arange(121) * 8

    def scores(step):
        X = sparse.csr_array((values, columns.ravel() * step, starts), (120, 40 * step))
        known = list(range(0, 40, 2))
        model = dist_lp.fit_pu(
            tmp_path / str(step), features=X, positive_ids=known, prior=0.4, method=method
        )
        return model.predict(X[:30]).score

    expected = scores(1)  # imports are not counted
    tracemalloc.start()
    found = scores(10**6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * 10**6
    assert_allclose(found, expected, atol=1e-4)
