"""The store's format: frozen stores stay readable, and what is written matches storage/."""

import dataclasses
import json
import pickle
import re
import shutil
import subprocess
import sys

import jsonschema
import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.sparse import csr_array

import dist_lp
from dist_lp.ids import as_ids
from dist_lp.model.nodes import all_ids
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import patches_of
from dist_lp.storage.manifest import FORMAT, to_checked_json
from dist_lp.storage.store import Store
from tests.conftest import ROOT
from tests.oracle import assert_solves, exact_scores

STORAGE = ROOT / "storage"
FROZEN = STORAGE / "frozen"
SCHEMA = json.loads((STORAGE / "manifest.schema.json").read_text())
SAMPLES = sorted(str(path.parent.relative_to(FROZEN)) for path in FROZEN.glob("*/*/versions"))
FORMER_STATUSES = ["certain", "uncertain", "estimated"]
each_store = pytest.mark.parametrize("name", SAMPLES)
each_format = pytest.mark.parametrize("folder", ["format-1", "format-2", "format-3"])


@pytest.fixture
def thawed(tmp_path):
    return lambda name: shutil.copytree(FROZEN / name, tmp_path / name)


def exports(name):
    """Return the file that each kept version of a sample exported when it was frozen."""
    return {int(path.suffixes[0][1:]): path for path in sorted(FROZEN.glob(f"{name}.*.csv"))}


def read_export(path):
    return pd.read_csv(path, dtype={"id": str, "label": str})


def documents(store):
    return [json.loads(path.read_text()) for path in sorted(store.glob("versions/*.json"))]


def assert_follows_the_format(store):
    """Every manifest fits the schema, and stock Zarr reads each array as dist-lp does."""
    opened, root = Store(store), zarr.open_group(store, mode="r")
    for document in documents(store):
        jsonschema.Draft202012Validator(SCHEMA).validate(document)
        if "collected" not in document:
            for ref in opened.manifest(document["version"]).refs():
                np.testing.assert_array_equal(root[ref.path][:], opened.get(ref), strict=True)


def given_labels(model):
    rows = model.predictions().compute()
    return rows["label"][rows["status"] == "given"].to_dict()


@each_store
def test_a_frozen_store_is_whole(name, thawed):
    store = thawed(name)
    result = dist_lp.open(store).verify()
    assert (result.ok, list(result.whole)) == (True, list(exports(name)))
    assert_follows_the_format(store)


@each_store
def test_a_frozen_store_exports_what_it_did(name, thawed, tmp_path):
    store = thawed(name)
    for version, path in exports(name).items():
        model, then = dist_lp.open(store, at=version), read_export(path)
        scores = then.columns.str.startswith("score_").any()
        is_former = not name.startswith("format-3")  # whose exports had proofs, and the top 3 tags
        if "status" in then:
            was_proved = then["status"] == "certain"
            then["status"] = then["status"].replace(FORMER_STATUSES, "predicted")
            counted = {name: count for name, count in model.info().statuses.items() if count}
            assert counted == then["status"].value_counts().to_dict()
            if "label" in then and is_former:
                proved = model.predictions(proof=True).compute()["proved"]
                assert proved.tolist() == was_proved.tolist()
        has_tags = is_former and model.info().options.get("multi_label")
        model.export(tmp_path / "out.csv", scores=scores, top=3 if has_tags else None)
        now = read_export(tmp_path / "out.csv").drop(columns=["confidence"] if has_tags else [])
        pd.testing.assert_frame_equal(now, then, rtol=1e-5)
        rows = model.predictions().compute()
        rows = rows[rows["id"] == rows["id"].iloc[0]].reset_index(drop=True)
        pd.testing.assert_frame_equal(model.get(rows["id"][:1]), rows)


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@pytest.mark.parametrize(
    ("name", "node", "change", "expected"),
    [
        ("deltas", 1000, {"add_labels": {1000: 1}}, {"label": 1, "status": "given"}),
        ("tags", 9, {"add_labels": {9: "c"}}, {"label": "c"}),
        ("prior", 50, {"add_edges": [(50, 10)]}, {"label": "a"}),
        ("two-sided", 50, {"add_edges": [(50, 4)]}, {"label": "b", "side": "source"}),
        ("learned", 61, {"add_labels": {60: "a"}}, {"label": "b"}),
        ("numbers", 60, {"add_labels": {60: 0.5}}, {"value": 0.5, "status": "given"}),
        (
            "text",
            50,
            {"add_nodes": pd.DataFrame({"id": [50], "text": "stolen card", "size": 0})},
            {"label": "card"},
        ),
        ("pu-graph", 16, {"add_positives": [12]}, {"label": 1}),
    ],
)
@pytest.mark.parametrize("folder", ["format-2", "format-3"])
def test_each_kind_of_frozen_store_takes_an_update(folder, name, node, change, expected, thawed):
    model = dist_lp.open(store := thawed(f"{folder}/{name}"))
    model.update(**change)
    assert dist_lp.open(store).get(node).iloc[0][list(expected)].to_dict() == expected
    assert_follows_the_format(store)


@pytest.mark.parametrize(
    ("name", "change", "node", "label"),
    [
        ("table", {"add_labels": {"C070": "no"}}, "C071", "yes"),
        ("links", {"add_labels": {40: "a"}}, 41, "b"),
        ("unlabelled", {"add_labels": {0: "a", 1: "b"}}, 3, "b"),
        ("names", {"add_labels": {0: "stolen_card"}}, 3, "exchange_rate"),
        ("pu-negatives", {"add_negatives": [30]}, 30, 0),
    ],
)
def test_each_kind_that_format_3_brought_takes_an_update(name, change, node, label, thawed):
    dist_lp.open(store := thawed(f"format-3/{name}")).update(**change)
    assert dist_lp.open(store).get(node)["label"].tolist() == [label]
    assert_follows_the_format(store)


def test_the_frozen_stores_have_every_kind_of_item():
    manifest = Store(FROZEN / "format-2/deltas").manifest()
    patched = {name for name, item in manifest.blocks[0].items() if patches_of(item)}
    assert patched >= {"ids", "rank", "graph", "degree", "scores"}
    assert {ref.compressed for ref in manifest.refs() if ref.chunk_rows} == {False, True}
    assert manifest.arrays.keys() >= {"id_index", "id_index_recent"}
    assert Store(FROZEN / "format-2/learned").manifest().blocks[0].keys() >= {"estimates"}


@each_format
def test_frozen_features_take_an_update(folder, thawed):
    model = dist_lp.open(store := thawed(f"{folder}/features"))
    row = pd.DataFrame({"y": [3.1], "x": [2.9], "id": ["new"]})
    model.update(add_nodes=row, remove_nodes=["n4"], add_labels={"n6": "third"})
    assert model.ids()[[0, 1, -1]].tolist() == ["007", "né", "new"]
    assert sorted(given_labels(model).values()) == ["high", "high", "low", "low", "third"]
    assert_solves(model, model.graph().toarray(), given_labels(model), "poisson")
    assert model.predictions().compute()["label"].iloc[-1] == "high"
    assert_follows_the_format(store)


@each_format
def test_frozen_edges_take_an_update(folder, thawed):
    model = dist_lp.open(store := thawed(f"{folder}/edges"))
    w = model.graph().toarray()
    ends = [model.ids().tolist().index(node) for node in (8, 50)]
    w[ends, ends[::-1]] = 3
    assert model.add_edges([(8, 50, 3.0)]).version == 3
    assert_solves(model, w, given_labels(model), "poisson")
    assert_follows_the_format(store)
    with pytest.raises(dist_lp.DistLPError, match="removed by `gc`"):
        dist_lp.open(store, at=1)


@each_format
def test_frozen_top_scores_take_an_update(folder, thawed):
    model = dist_lp.open(store := thawed(f"{folder}/keep-top"))
    model.update(add_nodes=csr_array([[9.0, 9.0]]), add_labels={4: "a"})
    labels = dict(enumerate("abcda"))
    exact = exact_scores(model.graph().toarray(), labels, "poisson")
    scores = model.scores().compute()
    assert (np.count_nonzero(scores, axis=1) == 2).all()
    np.testing.assert_allclose(scores[scores != 0], exact[scores != 0], atol=1e-4)
    assert model.ids()[-1] == 24
    assert_follows_the_format(store)


@each_format
def test_a_frozen_pu_store_predicts_and_recomputes(folder, thawed):
    model = dist_lp.open(store := thawed(f"{folder}/pu"))
    assert model.predict(np.array([[0.0, 0.0], [3.5, 3.5]]))["label"].tolist() == [1, 0]
    model.recompute(keep_graph=True, prior=0.25)
    rows = model.predictions().compute()
    assert (rows["id"][rows["label"] == 1] % 2).tolist() == [0] * 6
    assert_follows_the_format(store)


def test_frozen_stores_say_nothing_of_their_machine():
    """Arrays hold only the script's own data, so a path could be only in the JSON."""
    for path in FROZEN.rglob("*"):
        assert path.name not in ("runs", "resume", "lease.json", "heartbeat")
        if path.suffix == ".json":
            assert "/" not in re.sub(r"data/\w+/", "", path.read_text())


def test_the_script_makes_stores_like_the_frozen_ones(tmp_path):
    command = [sys.executable, STORAGE / "freeze.py", tmp_path]
    subprocess.run(command, check=True)
    current = max(FROZEN.iterdir())
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in current.iterdir()}
    for versions in tmp_path.glob("*/versions"):
        assert_follows_the_format(versions.parent)
    assert b"--replace" in subprocess.run(command, capture_output=True).stderr


POINTS = np.random.default_rng(0).normal(size=(1500, 3))
FEW, LABELS = POINTS[:40], {0: "a", 1: "b"}
FRESH = {
    "approximate": (dist_lp.fit, {"features": POINTS, "search": "approx", "k": 3}),
    "pca": (dist_lp.fit, {"features": FEW, "pca": 2, "metric": "cosine", "tol": 1e-9}),
    "faint": (dist_lp.fit, {"edges": [(i, i + 1) for i in range(300)], "alpha": 0.5}),
    "multi-label": (dist_lp.fit, {"features": FEW, "multi_label": True, "block_rows": 16}),
    "ot": (dist_lp.fit_pu, {"features": FEW, "positive_ids": range(12), "method": "ot"}),
    "gw": (
        dist_lp.fit_pu,
        {"positives": FEW[:12, :2], "unlabelled": FEW, "method": "gw", "prior": 0.3},
    ),
}


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@pytest.mark.parametrize("case", FRESH)
def test_a_fresh_store_follows_the_format(case, tmp_path):
    fit, options = FRESH[case]
    model = fit(tmp_path, **options, **({"labels": LABELS} if fit is dist_lp.fit else {}))
    model.rollback(1)
    assert_follows_the_format(tmp_path)


def test_the_specification_describes_every_name_in_the_schema():
    parts = SCHEMA["$defs"]
    names = {*parts["block"]["propertyNames"]["enum"], *parts["meta"]["properties"]}
    names |= {*parts["array_name"]["enum"], *parts["manifest"]["properties"]}
    for member in "solution", "calibration", "learned", "embedder":
        names |= parts["meta"]["properties"][member]["properties"].keys()
    assert not names - set(re.findall(r"`(\w+)`", (STORAGE / "format.md").read_text()))


def test_the_schema_has_every_member_that_a_version_can_record():
    meta = SCHEMA["$defs"]["meta"]["properties"]
    for member in filter(lambda field: field.metadata, dataclasses.fields(Version)):
        described = meta[member.metadata["key"] or member.name]
        if "properties" in described:
            current = {k for k, spec in described["properties"].items() if "deprecated" not in spec}
            assert current == dataclasses.asdict(member.default).keys()


@pytest.mark.parametrize(
    "spoil",
    [
        lambda manifest: manifest.update(extra=1),
        lambda manifest: manifest.update(kind="pu"),
        lambda manifest: manifest.update(collected=True),
        lambda manifest: manifest["meta"].pop("classes"),
        lambda manifest: manifest["blocks"][0]["rank"].pop(),
        lambda manifest: manifest["blocks"][0].update(extra=manifest["blocks"][0]["rank"]),
    ],
)
def test_the_schema_refuses_other_manifests(spoil):
    manifest = documents(FROZEN / "format-1/edges")[-1]
    spoil(manifest)
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(manifest)


def test_a_later_format_is_refused(thawed):
    store = thawed("format-1/edges")
    (store / "versions/00000003.json").write_bytes(
        to_checked_json({"format": FORMAT + 1, "version": 3})
    )
    with pytest.raises(dist_lp.DistLPError, match="Upgrade dist-lp"):
        dist_lp.open(store)


@pytest.mark.parametrize("ids", [list(range(40)), [f"n{row}" for row in range(40)]])
def test_a_format_1_table_of_positives_gets_ids_of_its_own(tmp_path, ids):
    rows = pd.DataFrame(FEW, columns=list("abc"))
    tables = {"positives": rows[:12] + 1, "unlabelled": rows.assign(id=ids)}
    dist_lp.fit_pu(tmp_path, **tables, prior=0.3, method="knn", block_rows=64)
    store = Store(tmp_path)
    manifest, draft = store.manifest(), Draft.begin(store, 1)
    wanted = all_ids(Version.open(store)).to_pylist()
    shared = as_ids([node if node in ids else ids[0] for node in wanted])
    meta = {k: v for k, v in manifest.meta.items() if k not in ("built_slots", "next_id")}
    blocks = ({**manifest.blocks[0], "ids": draft.put("ids", shared)},)
    arrays = {name: item for name, item in manifest.arrays.items() if "known_" not in name}
    arrays["positives"] = draft.put("positives", np.arange(40, 52))
    draft.commit(dataclasses.replace(manifest, meta=meta, blocks=blocks, arrays=arrays), 2)

    files = set(tmp_path.rglob("*"))
    assert all_ids(pickle.loads(pickle.dumps(Version.open(store)))).to_pylist() == wanted
    assert set(tmp_path.rglob("*")) == files
    new = "new" if isinstance(ids[0], str) else 99
    dist_lp.open(tmp_path).update(add_nodes=rows[:1].assign(id=new), add_positives=ids[:1])
    assert all_ids(Version.open(Store(tmp_path))).to_pylist() == [*wanted, new]
    assert dist_lp.open(tmp_path).verify().ok


def test_every_model_and_an_interval_follow_the_format(tmp_path, monkeypatch):
    def equal_weights(held, members):
        return dict.fromkeys(members, 1 / len(members))

    monkeypatch.setattr("dist_lp.learning.choice.blend_weights", equal_weights)
    monkeypatch.setattr("dist_lp.learning.models.NETWORK_LABELS", 100)
    rows = POINTS[:300]
    prices = np.exp(rows[:, 0] + (rows[:, 1] > 0) * POINTS[300:600, 0])
    model = dist_lp.fit(tmp_path, features=rows, labels=dict(enumerate(prices[:150])), numeric=True)
    assert {"forest", "boosted", "kernel_log", "network"} <= model.info().weights.keys()
    model.add_labels({200: 1.0})
    assert_follows_the_format(tmp_path)
