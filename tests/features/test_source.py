"""On a cluster, workers read every source of rows, and the client reads almost none of it."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from tests.text.tickets import stored_rows, tickets
from tests.workloads import fit_poisson

ROWS = 1500
QUICK = {"labels": {0: "a", 1: "b"}, "method": "zhou", "alpha": 0.5}
pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(ROWS, 1000)).astype(np.float32)


def test_recompute_reads_the_stored_rows_on_workers(cluster, tmp_path, rows):
    ids = [f"n{row}" for row in range(ROWS)]
    table = pd.DataFrame(rows).rename(columns="x{}".format).assign(id=ids)
    labels = {"n0": "a", "n1": "b"}
    model = fit_poisson(tmp_path / "s", features=table, labels=labels, block_rows=256)
    model.update(remove_nodes=["n7"])
    with cluster.get_client():
        summary = model.recompute(k=5)
    assert summary["client_bytes"] < 0.02 * rows.nbytes
    assert list(model.ids()) == ids[:7] + ids[8:]
    np.testing.assert_array_equal(stored_rows(tmp_path / "s").loc[ids[8:]], rows[8:])


def growth(cluster, store, fit, sizes):
    """Return what the client reads of each further byte. It also reads a sample of fixed size."""
    with cluster.get_client():
        small, large = (np.array(fit(store / str(size), size)) for size in sizes)
    client_bytes, input_bytes = large - small
    return client_bytes / input_bytes


def test_features_beside_edges_are_placed_by_workers(cluster, tmp_path, rows):
    def fit(store, count):
        np.save(tmp_path / "x.npy", rows[:count])
        ring = np.arange(ROWS + 1)
        edges = pd.DataFrame({"source": ring, "target": np.roll(ring, 2)})
        edges.to_csv(tmp_path / "e.csv", index=False)
        model = dist_lp.fit(store, edges=tmp_path / "e.csv", features=tmp_path / "x.npy", **QUICK)
        return model.info().client_bytes, rows[:count].nbytes

    assert growth(cluster, tmp_path, fit, (300, ROWS)) < 0.02
    stored = stored_rows(tmp_path / str(ROWS))
    np.testing.assert_array_equal(stored.loc[range(ROWS)], rows)
    assert not stored.loc[ROWS].any()


def test_narrow_features_beside_edges_leave_their_numbers_to_workers(cluster, tmp_path):
    def fit(store, count):
        np.save(path := tmp_path / "x.npy", np.ones((count, 8), np.float32))
        pd.DataFrame({"source": [0, 1], "target": [1, 2]}).to_csv(tmp_path / "e.csv", index=False)
        model = dist_lp.fit(store, edges=tmp_path / "e.csv", features=path, **QUICK)
        return model.info().client_bytes, path.stat().st_size

    assert growth(cluster, tmp_path, fit, (2000, 16_000)) < 0.02


@pytest.mark.parametrize("method", ["auto", "ot"])
def test_pu_scores_and_deals_its_rows_on_workers(cluster, tmp_path, method):
    rows = np.random.default_rng(0).normal(size=(6000, 16))
    rows[::4] += 2
    options = {"method": method, "prior": 0.24, "shard_rows": 500, "block_rows": 4096}

    def fit(store, count):
        np.save(path := tmp_path / "x.npy", rows[:count])
        model = dist_lp.fit_pu(
            store, features=path, positive_ids=range(0, 200, 4), scale="none", **options
        )
        fitted = model.info().get("client_bytes", 0)
        return max(
            fitted, model.update(add_positives=[200]).get("client_bytes", 0)
        ), path.stat().st_size

    assert growth(cluster, tmp_path, fit, (1000, 6000)) < 0.02
    fit(tmp_path / "alone", 6000)
    shared, alone = (dist_lp.open(tmp_path / n).predictions().compute() for n in ("6000", "alone"))
    np.testing.assert_allclose(shared["score"], alone["score"], atol=2e-3)


def test_texts_and_their_vectors_stay_on_the_workers(cluster, tmp_path):
    table = tickets(600)[0].drop(columns="id").assign(price=np.arange(600) % 7)
    table["text"] += " " * 5000 + "end"

    def fit(store, count):
        table[:count].to_csv(path := tmp_path / "t.csv", index=False)
        model = dist_lp.fit(store, features=path, text_column="text", embedder="tfidf", **QUICK)
        return model.info().get("client_bytes"), path.stat().st_size

    assert growth(cluster, tmp_path, fit, (200, 600)) < 0.02
    fit(tmp_path / "alone", 600)
    pd.testing.assert_frame_equal(stored_rows(tmp_path / "600"), stored_rows(tmp_path / "alone"))
