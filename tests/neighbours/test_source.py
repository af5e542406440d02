"""On a cluster, workers read every source of rows, and the client reads almost none of it."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from tests.text.tickets import stored_rows, tickets

ROWS = 1500
LABELS = {0: "a", 1: "b"}
pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


@pytest.fixture
def rows(tmp_path):
    rows = np.random.default_rng(0).normal(size=(ROWS, 1000)).astype(np.float32)
    np.save(tmp_path / "x.npy", rows)
    return rows


def test_recompute_reads_the_stored_rows_on_workers(cluster, tmp_path, rows):
    ids = [f"n{row}" for row in range(ROWS)]
    table = pd.DataFrame(rows).rename(columns="x{}".format).assign(id=ids)
    labels = {"n0": "a", "n1": "b"}
    model = dist_lp.fit(tmp_path / "s", features=table, labels=labels, block_rows=256)
    model.update(remove_nodes=["n7"])
    with cluster.get_client():
        summary = model.recompute(k=5)
    assert summary["client_bytes"] < 0.02 * rows.nbytes
    assert list(model.ids()) == ids[:7] + ids[8:]
    np.testing.assert_array_equal(stored_rows(tmp_path / "s").loc[ids[8:]], rows[8:])


def test_features_beside_edges_are_placed_by_workers(cluster, tmp_path, rows):
    ring = np.arange(ROWS + 1)
    pd.DataFrame({"source": ring, "target": np.roll(ring, 2)}).to_csv(
        tmp_path / "e.csv", index=False
    )
    inputs = {"edges": tmp_path / "e.csv", "features": tmp_path / "x.npy", "labels": LABELS}
    with cluster.get_client():
        model = dist_lp.fit(tmp_path / "s", **inputs, method="zhou", alpha=0.5)
    assert model.info().client_bytes < 0.02 * rows.nbytes
    stored = stored_rows(tmp_path / "s")
    np.testing.assert_array_equal(stored.loc[range(ROWS)], rows)
    assert not stored.loc[ROWS].any()


def test_texts_and_their_vectors_stay_on_the_workers(cluster, tmp_path):
    table = tickets(600)[0].drop(columns="id").assign(price=np.arange(600) % 7)
    table.assign(text=table.text + " " * 20_000 + "end").to_csv(
        path := tmp_path / "t.csv", index=False
    )
    inputs = {"features": path, "labels": LABELS, "text_column": "text", "embedder": "tfidf"}
    dist_lp.fit(tmp_path / "alone", **inputs, method="zhou", alpha=0.5)
    with cluster.get_client():
        model = dist_lp.fit(tmp_path / "s", **inputs, method="zhou", alpha=0.5)
    assert model.info().client_bytes < 0.02 * path.stat().st_size
    pd.testing.assert_frame_equal(stored_rows(tmp_path / "s"), stored_rows(tmp_path / "alone"))
