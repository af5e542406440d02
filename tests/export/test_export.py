"""Exports of many blocks and ranges: to files, to folders, and as matrices."""

import os
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import dist_lp
from dist_lp.config.export import ExportOptions
from dist_lp.errors import OptionError, StorageError, StoreError
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.export import tables
from dist_lp.methods.choice import method_of
from dist_lp.model import ordered
from dist_lp.model.nodes import input_order
from dist_lp.model.version import Version
from dist_lp.storage.files import open_files
from dist_lp.storage.store import Store
from tests.workloads import blobs, fit_poisson, noted, planted

NODES = 900


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(ordered, "_MOST_RANGE_NODES", 250)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """Removed nodes leave gaps in the ranks, and a new id is text among integers."""
    edges, labels = planted(NODES)
    path = tmp_path_factory.mktemp("export") / "store"
    model = fit_poisson(path, edges=edges, labels=labels, block_rows=256, tol=1e-6)
    joined = pd.DataFrame({"source": ["new"], "target": ["7"]})
    model.update(remove_nodes=[1, 2, 401, 402, 403], add_edges=joined)
    return path


def read_zarr(path):
    group = zarr.open_group(path, mode="r")
    names = group.attrs["dist-lp-export"]
    return pd.DataFrame({column: group[name][:].tolist() for name, column in names.items()})


def assert_same_rows(found, model):
    assert list(found["id"].astype(str)) == list(model.ids())
    version = Version.open(Store(model.info().store))
    expected = method_of(version).table_at(input_order(version), ExportOptions()).to_pandas()
    assert list(found["label"]) == list(expected["label"])
    assert_allclose(found["confidence"], expected["confidence"], rtol=1e-6)


def test_every_kind_of_export_has_the_rows_in_input_order(store, tmp_path, executor):
    model = dist_lp.open(store)
    for name in ("one.csv", "parts/", "parts.csv/", "out.zarr") * 2:
        assert model.export(f"{tmp_path}/{name}").rows == NODES - 4
    parts = sorted(tmp_path.glob("parts.csv/part-*.csv"))
    assert len(parts) == 4
    assert_same_rows(pd.concat(pd.read_csv(part, dtype={"id": str}) for part in parts), model)
    assert_same_rows(pd.read_csv(tmp_path / "one.csv"), model)
    assert_same_rows(pd.read_parquet(tmp_path / "parts"), model)
    assert_same_rows(read_zarr(tmp_path / "out.zarr"), model)
    assert_same_rows(model.predictions().compute(), model)
    assert sorted(os.listdir(tmp_path)) == ["one.csv", "out.zarr", "parts", "parts.csv"]


def test_the_matrices_satisfy_the_system(store, tmp_path, executor):
    model, out = dist_lp.open(store), tmp_path / "out.zarr"
    for _ in range(2):
        model.export(out, matrices=True)
    F, Y = (da.from_zarr(out, name) for name in ("scores", "labels"))
    assert F.numblocks == (4, 1)
    F, Y = F.compute(), Y.compute()
    W = sparse.csr_array(
        tuple(zarr.open(out)[f"graph/{a}"][:] for a in ("data", "indices", "indptr"))
    )
    assert W.has_sorted_indices
    assert (model.graph() != W).nnz == 0
    assert_array_equal(F, model.scores().compute())
    root = np.sqrt(W.sum(axis=1))[:, None]
    assert_allclose(F, 0.99 * (W @ (F / root)) / root + 0.01 * Y, atol=1e-7)
    assert_same_rows(read_zarr(out), model)
    with pytest.raises(OptionError, match=r"\.zarr"):
        model.export(tmp_path / "out.csv", matrices=True)


def test_the_matrices_of_a_multi_label_store_are_in_the_order_of_its_ids(tmp_path):
    given = {"edges": (["a", "b", "c"], ["b", "c", "d"]), "labels": {"a": "x", "d": "y"}}
    model, out = fit_poisson(tmp_path / "store", **given, multi_label=True), tmp_path / "out.zarr"
    model.export(out, matrices=True)
    assert zarr.open(out)["id"][:].tolist() == list("abcd")
    assert_array_equal(zarr.open(out)["labels"][:] > 0, [[1, 0], [0, 0], [0, 0], [0, 1]])
    with pytest.raises(OptionError, match="Leave out --top"):
        model.export(out, matrices=True, top=2)


def test_several_rows_for_a_node_fill_whole_chunks(tmp_path):
    edges, labels = planted(NODES)
    model = fit_poisson(tmp_path / "store", edges=edges, labels=labels, multi_label=True)
    for name in ("out.zarr", "out.csv"):
        assert model.export(tmp_path / name, top=2).rows == 2 * NODES
    pd.testing.assert_frame_equal(
        read_zarr(tmp_path / "out.zarr"), pd.read_csv(tmp_path / "out.csv")
    )


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_a_folder_appears_whole_or_not_at_all(store, tmp_path, monkeypatch, request, place):
    root = str(tmp_path) if place == "disk" else request.getfixturevalue("bucket")
    model, files, write_part = dist_lp.open(store), open_files(root), tables._write_part

    def contents():
        return {file.path: files.read(file.path).tobytes() for file in files.walk("")}

    def failing(out, folder, number, table):
        if number == 3:
            raise StorageError("full")
        return write_part(out, folder, number, table)

    model.export(f"{root}/out/")
    before = contents()
    assert len(before) == 5
    monkeypatch.setattr(tables, "_write_part", failing)
    with pytest.raises(StorageError, match="full"):
        model.export(f"{root}/out/", scores=True)
    assert contents() == before


def test_another_programs_parts_are_not_replaced(store, tmp_path):
    (tmp_path / "spark").mkdir()
    for name in ("_SUCCESS", "part-00000.parquet"):
        (tmp_path / "spark" / name).touch()
    with pytest.raises(OptionError, match="is not an export"):
        dist_lp.open(store).export(f"{tmp_path}/spark/")


def test_workers_without_scratch_space_leave_the_export_to_the_client(
    store, tmp_path, cluster, monkeypatch
):
    def refused(*_):
        raise StorageError("Cannot write: Read-only file system.")

    monkeypatch.setattr(ClusterRuntime, "scratch", refused)
    with cluster.get_client(), noted("exports alone"):
        dist_lp.open(store).export(tmp_path / "out.csv")
    assert len(Path(tmp_path, "out.csv").read_text().splitlines()) == NODES - 3


def test_the_matrices_of_a_learned_model_and_of_numbers(tmp_path):
    (edges, labels), features = planted(300), blobs(300)[0]
    model = dist_lp.fit(tmp_path / "learned", edges=edges, features=features, labels=labels)
    model.export(tmp_path / "out.zarr", matrices=True)
    given = zarr.open(tmp_path / "out.zarr")["labels"][:]
    assert_array_equal(np.argwhere(given), np.column_stack([labels["id"], labels["id"] % 3]))
    numbers = dist_lp.fit(
        tmp_path / "numbers",
        edges=edges,
        labels=labels.assign(label=labels["id"] / 7),
        numeric=True,
    )
    assert numbers.export(tmp_path / "out.zarr").rows == 300
    with pytest.raises(StoreError, match="--matrices"):
        numbers.export(tmp_path / "out.zarr", matrices=True)


def test_a_shuffled_table_is_joined_in_many_groups_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr("dist_lp.model.ordered._MOST_RANGE_NODES", 16)
    edges = [f"n{i}" for i in range(59)], [f"n{i + 1}" for i in range(59)]
    model = dist_lp.fit(tmp_path / "store", edges=edges, labels={"n0": "x"}, method="zhou")
    notes = pd.DataFrame({"id": [f"n{i}" for i in range(20, 60)], "note": range(20, 60)})
    (tmp_path / "notes").mkdir()
    for part in range(4):
        rows = notes.sample(frac=1, random_state=0)[part::4]
        rows.to_parquet(tmp_path / f"notes/{part}.parquet", index=False)
    for out in ("out.parquet", "out/"):
        model.export(f"{tmp_path}/{out}", join=tmp_path / "notes")
        joined = pd.read_parquet(tmp_path / out).set_index("id").loc[[f"n{i}" for i in range(60)]]
        assert list(joined["note"].fillna(-1)) == [-1] * 20 + list(range(20, 60))
