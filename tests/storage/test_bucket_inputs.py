"""Inputs in a bucket, on a real MinIO, are read by ranges and never copied whole."""

import numpy as np
import pandas as pd
import pytest
import zarr

from dist_lp.errors import InputError
from dist_lp.readers.table import Tally
from dist_lp.storage import user_files
from tests.readers.reading import edges, features, reader

PAIRS = np.arange(100_000).reshape(-1, 2)
FRAME = pd.DataFrame(PAIRS, columns=["source", "target"])


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("edges.csv", FRAME.to_csv),
        ("edges.csv.gz", FRAME.to_csv),
        ("edges.parquet", lambda path: FRAME.to_parquet(path, row_group_size=9000)),
        ("edges.npy", lambda path: np.save(path, PAIRS)),
        ("edges.npz", lambda path: np.savez_compressed(path, PAIRS)),
    ],
)
def test_partitions_are_read_from_the_bucket(bucket, tmp_path, name, save):
    save(tmp_path / name)
    user_files.upload(tmp_path / name, url := f"{bucket}/{name}")
    with reader() as opened:
        plan = opened.edge_plan(url)
        chunks = [chunk for part in plan.split(200_000) for chunk in part.read(Tally())]
    assert plan.rows.portable
    assert [int(n) for chunk in chunks for n in chunk[1].values.to_pylist()] == list(PAIRS[:, 1])


def test_a_file_that_changes_while_it_is_read_is_refused(bucket, tmp_path):
    (tmp_path / "old").write_text("1,2\n")
    (tmp_path / "new").write_text("3,4\n")
    user_files.upload(tmp_path / "old", url := f"{bucket}/edges")
    with reader() as opened:
        opened.edge_plan(url)
        user_files.upload(tmp_path / "new", url)
        with pytest.raises(InputError, match="changed while it was read"):
            opened.edges(url)
    assert edges(url) == [(3, 4)]


def test_zarr_is_told_by_content(bucket):
    zarr.create_array(user_files.zarr_store(f"{bucket}/rows", read_only=False), data=np.eye(3))
    assert features(f"{bucket}/rows")[1].tolist() == np.eye(3).tolist()
