"""What reading costs: imports, memory and temporary files."""

import subprocess
import sys
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.readers.reading import reader

BUDGET = 100 * 2**20
SCRIPT = f"""
import re, sys
from dist_lp.config.reading import ReadOptions
from dist_lp.execution.runtime import Runtime
from dist_lp.readers.reader import Reader

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024

with Reader(ReadOptions(), {BUDGET}, Runtime(2, {BUDGET})) as reader:
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")


def run(body, *paths):
    command = [sys.executable, "-c", f"{SCRIPT}    {body}", *map(str, paths)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_an_array_and_a_small_table_import_nothing_heavy(tmp_path, write):
    np.save(tmp_path / "x.npy", np.ones((5, 2)))
    modules = run(
        "list(reader.features(sys.argv[1]).batches(2)); reader.labels(sys.argv[2]); "
        "reader.labels({1: 'a'}); print(*sys.modules)",
        tmp_path / "x.npy",
        write("id,label\n1,cat\n2,\n"),
    )
    assert not {"pandas", "duckdb", "scipy", "dask", "numba"} & set(modules)
    pyarrow.parquet.write_table(pa.table({"source": [1], "target": [2]}), tmp_path / "edges")
    modules = run(  # kernels number the nodes
        "[reader.edges(own) for own in ([(1, 2)], *sys.argv[1:])]; print(*sys.modules)",
        tmp_path / "edges",
        write('source,target\n"a",b\n# note\nb,"c\nd",\n'),
    )
    assert not {"pandas", "duckdb", "dask"} & set(modules)


@on_linux
@pytest.mark.parametrize(("kind", "rows"), [("features", 1_250_000), ("edges", 10_000_000)])
def test_a_file_larger_than_the_budget_streams(tmp_path, kind, rows):
    path = tmp_path / "large"
    if kind == "features":
        np.lib.format.open_memmap(path, "w+", np.float32, (rows, 64))
    else:
        ends = np.random.default_rng(0).integers(10**6, size=(2, rows))
        pyarrow.csv.write_csv(pa.table(list(ends), ["source", "target"]), path)
    body = (
        "reader.edges([(1, 2)]); before = peak(); "  # loading numba is not part of this budget
        f"all(b is not None for b in reader.{kind}(sys.argv[1]).batches(20000)); "
        "print(peak() - before, reader.accounts[-1].rows)"
    )
    run(body, path)  # nor is compiling the kernels
    growth, seen = run(body, path)
    assert path.stat().st_size > BUDGET > int(growth)
    assert int(seen) == rows


def test_temporary_files_go_with_the_reader(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with reader(memory=2**20) as opened:
        opened.edges(np.arange(400_000).reshape(-1, 2) % 999)
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
