"""After `remove_nodes` and `gc(keep=1)`, nothing of the node is on the disk."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.model.version import Version
from dist_lp.operations import erasure
from dist_lp.storage.store import Store
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

NAME, NUMBER, VALUE, WORD = "secret-person", 7_654_321_987, 0.8125 + 2**-20, "confidential"
ROWS = 120
RING = [(i, (i + 2) % ROWS) for i in range(ROWS)]


def contents(store):
    """Return the bytes of every file, and of every array once it is decoded."""
    opened = Store(store)
    refs = {ref for v in opened.versions() if (m := opened.kept_manifest(v)) for ref in m.refs()}
    assert {str(p.parent.relative_to(store)) for p in store.rglob("c.*")} == {r.path for r in refs}
    files = [path.read_bytes() for path in store.rglob("*") if path.is_file()]
    return b"".join(files + [opened.get(ref).tobytes() for ref in refs])


def traces(store):
    marks = {
        "id": [NAME.encode(), np.int64(NUMBER).tobytes(), str(NUMBER).encode()],
        "value": [np.float32(VALUE).tobytes(), np.float64(VALUE).tobytes()],
        "text": [WORD.encode()],
    }
    found = contents(store)
    return {name for name, forms in marks.items() if any(form in found for form in forms)}


def table(ids):
    points = np.random.default_rng(0).normal(size=(ROWS, 2)) + 3 * (np.arange(ROWS) % 2)[:, None]
    points[50, 0] = VALUE
    return pd.DataFrame({"id": ids, "x": points[:, 0], "y": points[:, 1]})


def fit(store, kind, ids):
    rows, labels = table(ids), {ids[i]: "ab"[i % 2] for i in range(30, 70)}
    edges = pd.DataFrame([(ids[a], ids[b], VALUE if a == 50 else 1.0) for a, b in RING])
    edges.columns = ["source", "target", "weight"]
    if kind == "pu":
        return dist_lp.fit_pu(
            store, features=rows, positive_ids=ids[30:70:2], prior=0.5, scale="none"
        )
    texts = [f"{WORD if i == 50 else 'public'} {'card' if i % 2 else 'rate'}" for i in range(ROWS)]
    towns = [WORD if i == 50 else f"town {i % 2}" for i in range(ROWS)]
    inputs = {
        "categories": {"features": rows.assign(town=towns), "categorical": "town", "k": 4},
        "features": {"features": rows, "k": 4, "block_rows": 32, "method": "poisson"},
        "scaled": {"features": rows, "k": 4, "scale": "standard", "search": "approx"},
        "edges": {"edges": edges, "block_rows": 32, "method": "poisson"},
        "both": {"edges": edges, "features": rows},
        "text": {"features": rows.assign(text=texts), "text_column": "text", "embedder": "tfidf"},
    }
    return fit_poisson(store, labels=labels, **inputs[kind])


@pytest.mark.parametrize("small", [True, False])
@pytest.mark.parametrize(
    "kind", ["features", "scaled", "edges", "both", "text", "pu", "categories"]
)
def test_a_removed_node_is_erased(tmp_path, monkeypatch, kind, small):
    if not small:
        monkeypatch.setattr(erasure, "SMALL_STORE", 0)
    ids = [f"n{i}" if small else i for i in range(ROWS)]
    ids[50] = NAME if small else NUMBER
    model = fit(tmp_path, kind, ids)
    assert traces(tmp_path) >= {"id", "text" if kind in ("text", "categories") else "value"}
    model.update(remove_nodes=[ids[50]])
    before = model.predictions().compute()
    assert model.gc(keep=1).kept == ((2,) if small else (3,))
    assert not traces(tmp_path)
    pd.testing.assert_frame_equal(model.predictions().compute(), before)
    if kind == "categories":
        assert Version.open(Store(tmp_path)).schema.readings[-1].categories[1:] == [
            "town 0",
            "town 1",
        ]
    assert model.gc(keep=1).dropped == ()
    model.update(remove_nodes=[ids[0]])
    assert model.predictions().compute()["id"].tolist() == before["id"].tolist()[1:]


def test_a_node_that_came_in_a_delta_is_erased_once_no_kept_version_has_it(tmp_path, monkeypatch):
    monkeypatch.setattr(erasure, "SMALL_STORE", 0)
    rows = table([NUMBER if i == 50 else i for i in range(ROWS)])
    model = fit_poisson(tmp_path, features=rows.drop([50, 51]), labels={0: "a", 1: "b"}, k=4)
    model.update(add_nodes=rows[50:52])
    model.update(remove_nodes=[NUMBER])
    assert model.gc(keep=2).kept == (2, 3)
    assert len(dist_lp.open(tmp_path, at=2).get([NUMBER])) == 1
    model.update(add_labels={2: "a"})
    assert model.gc(keep=2).kept == (3, 4, 5)
    model.update(add_labels={3: "b"})
    assert model.gc(keep=2).kept == (5, 6)
    assert not traces(tmp_path)


def test_a_forest_keeps_no_value_of_the_lowest_row(tmp_path):
    points = 2 + np.random.default_rng(0).random((300, 2))
    points[50, 0] = VALUE
    model = dist_lp.fit_pu(tmp_path, features=points, positive_ids=range(20), prior=0.3)
    model.update(remove_nodes=[50])
    model.gc(keep=1)
    assert not traces(tmp_path)


@pytest.mark.parametrize("small", [0, erasure.SMALL_STORE])
def test_a_kind_and_a_number_that_one_node_had_are_erased(tmp_path, monkeypatch, small):
    monkeypatch.setattr(erasure, "SMALL_STORE", small)
    edges = pd.DataFrame(RING, columns=["source", "target"])
    edges["kind"] = np.where(edges["source"] == 50, WORD, "public")
    rows = table(range(ROWS)).assign(debt=np.where(np.arange(ROWS) == 50, VALUE, np.nan))
    model = dist_lp.fit(tmp_path, edges=edges, features=rows, labels={0: "a", 1: "b"})
    assert traces(tmp_path) == {"value", "text"}
    model.update(remove_nodes=[50])
    model.gc(keep=1)
    assert not traces(tmp_path)
    model.update(add_edges=edges[50:51].assign(source=48))
    assert model.info()["edge_kinds"][-1]["kind"] == WORD
