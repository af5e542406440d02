import numpy as np
import pyarrow as pa
import pytest

from dist_lp.errors import OptionError
from dist_lp.storage import user_files
from dist_lp.storage.draft import Draft
from dist_lp.storage.files import open_files
from dist_lp.storage.garbage import collect
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.store import Store
from dist_lp.storage.verification import Fault, verify
from tests.export.writing import write

TABLE = pa.record_batch({"id": [1, 2], "label": ["a", None], "score": [0.5, 0.25]})


def contents(location):
    files = open_files(location)
    return {file.path: files.read(file.path).tobytes() for file in files.walk("")}


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.zarr"])
def test_an_export_replaces_an_older_one_as_on_a_disk(bucket, tmp_path, name):
    write([TABLE.append_column("extra", pa.array([1, 2]))], f"{bucket}/{name}")
    for folder in (bucket, tmp_path):
        write([TABLE], f"{folder}/{name}")
    assert contents(bucket) == contents(str(tmp_path))


def test_an_interrupted_zarr_upload_can_be_replaced(bucket):
    out = f"{bucket}/out.zarr"
    for path in (".dist-lp-export", "old/c/0"):
        open_files(out).write(path, [b""])
    write([TABLE], out)
    assert list(user_files.open_zarr(f"{out}/id")[:]) == [1, 2]
    assert set(open_files(out).names("")) == {"zarr.json", "id", "label", "score"}


def test_an_export_replaces_no_other_data(bucket):
    for path in ("parts.parquet/0.parquet", "store.zarr/zarr.json", "file.zarr"):
        open_files(bucket).write(path, [b"{}"])
        with pytest.raises(OptionError, match="is not an export"):
            write([TABLE], f"{bucket}/{path.split('/')[0]}")
    assert set(contents(bucket).values()) == {b"{}"}


def test_gc_and_verify(bucket):
    store = Store(bucket)
    for version in (1, 2, 3):
        draft = Draft.begin(store, version - 1)
        manifest = Manifest(
            "propagation", 256, arrays={"own": draft.put("own", np.arange(version))}
        )
        if version == 3:
            result = collect(store, 1, 0)
            assert (result.kept, result.dropped, result.files, result.writers) == ((2,), (1,), 3, 1)
        manifest = draft.commit(manifest, version)
    assert verify(store).whole == (2, 3)
    chunk = manifest.arrays["own"].chunk_path
    store.files.delete([chunk])
    assert verify(store).faults == (Fault(chunk, "missing", (3,)),)
