"""`get` and the id index: the rows of an export, for the price of those rows."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dist_lp
from dist_lp.cli import main
from dist_lp.errors import InputError
from dist_lp.model import id_index
from dist_lp.storage import chunks
from dist_lp.storage.store import Store
from tests.workloads import blobs, fit_poisson, planted

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

(EDGES, LABELS), FEATURES = planted(600), blobs(600)[0]
NAMED = FEATURES.assign(id="n" + FEATURES["id"].astype(str))
KINDS = {
    "classes": (fit_poisson, {"edges": EDGES, "labels": LABELS}),
    "text ids": (fit_poisson, {"features": NAMED, "labels": {"n0": 1, "n1": 2}}),
    "keep top": (fit_poisson, {"edges": EDGES, "labels": LABELS, "keep_top": 2}),
    "tags": (fit_poisson, {"edges": EDGES, "labels": LABELS, "multi_label": True}),
    "pu": (dist_lp.fit_pu, {"features": FEATURES, "positive_ids": range(3, 90, 3)}),
    "pu tables": (dist_lp.fit_pu, {"unlabelled": NAMED[:500], "positives": NAMED[501::3]}),
}


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    monkeypatch.setattr(id_index, "MOST_UNINDEXED", 8)


@pytest.mark.parametrize("kind", KINDS)
def test_get_gives_the_rows_of_predictions_to_any_thread(kind, tmp_path):
    fit, inputs = KINDS[kind]
    rows = fit(tmp_path, **inputs, block_rows=256).predictions().compute()
    ids, model = np.asarray(rows["id"].unique()), dist_lp.open(tmp_path)
    asked = [ids[[0]], ids[[400, 7, 400, 0]], ids[::-1], ids[:0], *ids[::60, None]]
    with ThreadPoolExecutor(4) as pool:
        for own, found in zip(asked, pool.map(model.get, asked), strict=True):
            assert_frame_equal(found, rows.set_index("id").loc[own].reset_index())


def test_get_follows_updates_and_names_unknown_ids(tmp_path):
    model = fit_poisson(tmp_path, edges=EDGES, labels=LABELS)
    model.update(remove_nodes=[5, 6], add_edges=[(5, 1), (900, 2)], add_labels={900: "cat"})
    rows = model.predictions(scores=True).compute().set_index("id")
    assert_frame_equal(model.get(["900", "5"], scores=True), rows.loc[[900, 5]].reset_index())
    assert model.get(900)["status"].tolist() == ["given"]
    with pytest.raises(InputError, match="'6', '007'"):
        model.get(["1", "6", "007"])
    assert dist_lp.open(tmp_path, at=1).get(6)["id"].tolist() == [6]


@pytest.mark.parametrize("extra", [[], [("x", 1)]])
def test_an_id_of_a_two_sided_graph_has_a_row_for_each_of_its_sides(extra, tmp_path):
    edges = [(1, 1), (1, 2), (3, 2), *((n, 2) for n in range(10, 700))]
    model = fit_poisson(tmp_path, edges=edges, labels={1: "a", 3: "b"}, bipartite=True)
    model.update(add_edges=[(4, 2), *extra])
    rows = model.predictions().compute()
    rows.index = rows["side"].astype(str) + ":" + rows["id"].astype(str)
    expected = rows.loc[["target:2", "source:1", "target:1", "target:1", "source:4"]]
    assert_frame_equal(model.get(["2", "1", "target:1", "4"]), expected.reset_index(drop=True))
    with pytest.raises(InputError, match="'source:2'"):
        model.get("source:2")


def test_the_command_prints_what_export_does(tmp_path, capfd):
    def run(*arguments):
        with pytest.raises(SystemExit) as caught:
            main(list(map(str, arguments)))
        return caught.value.code, *capfd.readouterr()

    fit_poisson(tmp_path, edges=[("a", "b"), ("b", "-c"), ("d", "e")], labels={"a": "x", "-c": "y"})
    header, *lines = run("export", tmp_path, "-")[1].splitlines()
    c, a, _, d, _ = sorted(lines)
    assert run("get", tmp_path, "--", "d", "-c", "a")[1].splitlines() == [header, d, c, a]
    row = {"id": "d", "label": None, "confidence": 0, "status": "unreached"}
    assert json.loads(run("get", tmp_path, "d", "--json")[1]) == {"rows": [row]}
    status, out, error = run("get", tmp_path, "a", "nobody")
    assert (status, out, "'nobody'" in error) == (2, "", True)


def test_few_new_nodes_leave_the_blocks_as_they_are(tmp_path):
    features = pd.DataFrame(np.random.default_rng(0).normal(size=(6003, 4)))
    model = fit_poisson(tmp_path, features=features[:6000], labels={0: 0, 1: 1}, block_rows=2048)
    old = {ref.path for ref in Store(tmp_path).manifest().refs()}
    model.add_nodes(features[6000:].to_numpy())
    new = [ref for ref in Store(tmp_path).manifest().refs() if ref.path not in old]
    assert sum(ref.nbytes for ref in new if "/scores" not in ref.path) < 60_000


def test_get_escapes_for_a_spreadsheet_and_refuses_no_id(tmp_path, capfd):
    model = fit_poisson(tmp_path / "store", edges=(["=1+1"], ["b"]), labels={"b": "x"})
    with pytest.raises(SystemExit):
        main(["get", str(tmp_path / "store"), "=1+1", "--spreadsheet"])
    assert capfd.readouterr().out.splitlines()[1].strip('"').startswith("'=1+1")
    with pytest.raises(InputError, match="empty"):
        model.get(None)
