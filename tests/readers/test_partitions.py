"""A read plan is a plain value, and its partitions together are the whole source."""

import gzip
import pickle

import numpy as np
import pandas as pd
import pytest
import zarr

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.execution.runtime import Runtime
from dist_lp.readers.roles.edge_plans import plan_edges
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import CutCellError, Tally

PAIRS = np.random.default_rng(0).integers(1000, size=(500, 2))
FRAME = pd.DataFrame(PAIRS, columns=["source", "target"])


def partitions(path, size):
    plan = plan_edges(path, Workspace(ReadOptions(), 2**28, Runtime(1, 2**28), None))
    assert plan.rows.portable
    return pickle.loads(pickle.dumps(plan.split(size)))


def rows(parts, tally=None):
    chunks = [chunk for part in parts for chunk in part.read(tally or Tally())]
    ends = ([cells.values.to_pylist() for cells in chunk[:2]] for chunk in chunks)
    return [[int(a), int(b)] for pair in ends for a, b in zip(*pair, strict=True)]


def save_array(path):
    with open(path, "wb") as file:
        np.save(file, PAIRS)


def save_folder(path):
    path.mkdir()
    FRAME[:200].to_csv(path / "a.csv", index=False)
    FRAME[200:][["target", "source"]].to_parquet(path / "b.parquet", index=False)


@pytest.mark.parametrize(
    "save",
    [
        lambda path: FRAME.to_csv(path, lineterminator="\r\n", encoding="utf-8-sig"),
        lambda path: FRAME.to_json(path, orient="records", lines=True),
        lambda path: FRAME.to_parquet(path, row_group_size=50),
        lambda path: zarr.create_array(path, data=PAIRS, chunks=(64, 2)),
        save_array,
        save_folder,
    ],
    ids=["text", "json", "parquet", "zarr", "npy", "folder"],
)
def test_partitions_hold_every_row_once(tmp_path, save):
    save(tmp_path / "edges")
    parts = partitions(tmp_path / "edges", 500)
    assert len(parts) > 3
    assert rows(parts) == PAIRS.tolist()


@pytest.mark.parametrize("size", range(1, 12))
def test_any_byte_may_start_a_partition(write, size):
    tally = Tally()
    parts = partitions(write("# é\nsource,target\n1,2\n\n30,40\n# note\n5,6"), size)
    assert (rows(parts, tally), tally.skipped) == ([[1, 2], [30, 40], [5, 6]], 3)


def test_a_compressed_file_is_one_partition(write):
    assert len(partitions(write(gzip.compress(FRAME.to_csv().encode())), 100)) == 1


def test_an_error_in_a_later_partition_names_its_line(write, tmp_path):
    with pytest.raises(InputError, match=r"table\.csv, line 402, column 'weight'"):
        rows(partitions(write("source,target,weight\n" + "1,2,3\n" * 400 + "1,2,-3\n"), 100))
    weighted = FRAME.assign(weight=np.where(np.arange(500) == 321, -1, 1))
    weighted.to_parquet(tmp_path / "edges", row_group_size=50)
    with pytest.raises(InputError, match="row 322,"):
        rows(partitions(tmp_path / "edges", 100))


def test_a_cell_across_two_partitions_is_noticed(write):
    text = "source,target,note\n" + "1,2,a\n" * 300 + '3,4,"' + "5,6,b\n" * 50 + '"\n'
    with pytest.raises(CutCellError):
        rows(partitions(write(text), 100))
