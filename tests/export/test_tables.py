import csv
import gzip
import json
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dist_lp.errors import OptionError
from dist_lp.export.lines import json_lines
from dist_lp.export.tables import SUFFIXES, Output
from dist_lp.storage.draft import Draft
from dist_lp.storage.files import open_files
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.store import Store
from tests.export.writing import write

SCRIPT = """
import sys, numpy as np, pyarrow as pa
from dist_lp.ids import from_numbers, from_texts, row_ids
from tests.export.writing import write
labels = pa.DictionaryArray.from_arrays(row_ids(0, 2), from_texts(["a,b", "\\x1b[2J\\u202e"]))
columns = [row_ids(0, 2), labels, from_numbers(np.array([0.5, 0.25]))]
table = pa.RecordBatch.from_arrays(columns, ["id", "label", "score"])
write([table] * int(sys.argv[2]), sys.argv[1])
assert "pandas" not in sys.modules
"""


def predictions(rows):
    return pa.record_batch(
        {
            "id": np.arange(rows) + 2**60,
            "label": pa.array([[None, "007", "é,"][i % 3] for i in range(rows)], pa.large_string()),
            "confidence": np.random.default_rng(0).random(rows, np.float32),
            "status": pa.array(["given"] * rows, pa.large_string()).dictionary_encode(),
        }
    )


def read_columns(path):
    if path.suffix == ".zarr":
        group = zarr.open_group(path, mode="r")
        return {column: group[name][:] for name, column in group.attrs["dist-lp-export"].items()}
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if ".jsonl" in path.suffixes:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            rows = list(map(json.loads, file))
        return {name: [row[name] for row in rows] for name in predictions(0).column_names}
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        lines = csv.reader(file, delimiter="\t" if ".tsv" in path.suffixes else ",")
        return {name: values for name, *values in zip(*lines, strict=True)}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("rows", [0, 25_000])
def test_every_format_reads_back_and_replaces_an_export(tmp_path, suffix, rows):
    path, table = tmp_path / "new" / f"out{suffix}", predictions(rows)
    write([predictions(5).append_column("extra", pa.array([1] * 5))], str(path))
    write([table[:0], *(table[at : at + 9999] for at in range(0, rows, 9999))], str(path))
    found = read_columns(path)
    assert list(found) == table.column_names
    assert list(map(int, found["id"])) == table["id"].to_pylist()
    assert [label or None for label in found["label"]] == table["label"].to_pylist()
    assert np.array_equal(np.array(found["confidence"], np.float32), table["confidence"])
    assert list(found["status"]) == ["given"] * rows
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(("suffix", "missing"), [(".csv", ""), (".parquet", None), (".zarr", -1)])
def test_a_missing_integer_label(tmp_path, suffix, missing):
    path = tmp_path / f"out{suffix}"
    write([pa.record_batch({"id": [1, 2], "label": [3, None]})], str(path))
    assert read_columns(path)["label"][1] == missing


@given(st.lists(st.text(',"\r\n\t =a é', max_size=4), min_size=1), st.sampled_from(["csv", "tsv"]))
def test_text_is_exact_and_quoted_only_where_needed(tmp_path_factory, texts, kind):
    path = tmp_path_factory.mktemp("text") / f"out.{kind}"
    table = pa.record_batch({"id": pa.array(["cut", *texts], pa.large_string())[1:], 'a"b': texts})
    write([table], str(path), spreadsheet=False)
    assert read_columns(path) == {"id": texts, 'a"b': texts}
    special = set('"\r\n' + ("," if kind == "csv" else "\t"))
    quotes = sum(2 + 2 * text.count('"') for text in texts if special & set(text))
    assert path.read_bytes().count(b'"') == 4 + 2 * quotes


def test_formulas_are_escaped_unless_that_is_turned_off(tmp_path):
    formulas = ["=1+1", "+a", "-2+3", "@SUM(1)", "\tx", " =1", "＝1", '=A("b",1)', "-1\n=2", "'=x"]
    harmless = ["-1", "+1", "-2.5e-3", "-", "a=b", "", "@alice", "'tis", "0054"]
    table = pa.record_batch({"id": harmless + formulas, "=name": [-1] * 19})
    write([table], tmp_path / "exact.csv", spreadsheet=False)
    assert read_columns(tmp_path / "exact.csv") == {"id": harmless + formulas, "=name": ["-1"] * 19}
    for name in ("safe.csv", "safe.tsv.gz"):
        write([table[:9], table[9:]], tmp_path / name)
        escaped = harmless + [f"'{text}" for text in formulas]
        assert read_columns(tmp_path / name) == {"id": escaped, "'=name": ["-1"] * 19}


@given(st.lists(st.tuples(st.none() | st.text(), st.none() | st.floats(), st.booleans())))
def test_json_lines_are_what_the_json_module_reads(rows):
    names, types = ['a"\n', "number", "flag"], [pa.large_string(), pa.float64(), pa.bool_()]
    columns = [pa.array([row[i] for row in rows], kind) for i, kind in enumerate(types)]
    lines = b"".join(json_lines(pa.record_batch(columns, names))).splitlines()
    for line, (text, number, flag) in zip(lines, rows, strict=True):
        finite = number if number is not None and np.isfinite(number) else None
        assert repr(json.loads(line)) == repr(dict(zip(names, (text, finite, flag), strict=True)))


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_of_exports_to_one_folder_at_once_one_is_left_whole(tmp_path, request, place):
    root = str(tmp_path) if place == "disk" else request.getfixturevalue("bucket")

    def export(parts):
        write([pa.record_batch({"id": [parts]})] * parts, f"{root}/out.csv/")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(export, [1, 2, 3, 4] * (40 if place == "disk" else 2)))
    files = open_files(root)
    parts = [files.read(f.path).tobytes() for f in files.walk("") if "_SUCCESS" not in f.path]
    assert parts == [b"id\n%d\n" % len(parts)] * len(parts) != []


def test_any_column_name_stays_inside_a_zarr_export(tmp_path):
    names = ["../up", "a/b", "a%2Fb", "..", "__x", "zarr.json", "", "é" * 300]
    write([pa.record_batch([[i] for i in range(8)], names)], str(tmp_path / "out.zarr"))
    assert read_columns(tmp_path / "out.zarr") == {name: [i] for i, name in enumerate(names)}
    assert os.listdir(tmp_path) == ["out.zarr"]


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".zarr"])
def test_a_failure_leaves_the_older_export(tmp_path, suffix):
    def failing():
        yield predictions(10)
        raise KeyboardInterrupt

    out = str(tmp_path / f"out{suffix}")
    write([predictions(3)], out)
    before = contents(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        write(failing(), out)
    assert contents(tmp_path) == before


def test_other_data_and_bad_paths_are_refused(tmp_path):
    Draft.begin(Store(tmp_path / "store.zarr")).commit(Manifest("propagation", 256), 1)
    zarr.save_array(tmp_path / "features.zarr", np.ones(3))
    write([predictions(3)], str(tmp_path / "extended.zarr"))
    zarr.open_group(tmp_path / "extended.zarr")["mine"] = np.ones(3)
    (tmp_path / "parts.parquet").mkdir()
    (tmp_path / "file.zarr").write_text("id,label\n1,a\n")
    before = contents(tmp_path)
    for name in os.listdir(tmp_path):
        with pytest.raises(OptionError, match="is not an export"):
            write([predictions(3)], str(tmp_path / name))
    with pytest.raises(OptionError, match=r"'out\.xlsx'.*\.parquet"):
        Output(str(tmp_path / "out.xlsx")).check()
    with pytest.raises(OptionError, match="is not a folder"):
        Output(str(tmp_path / "file.zarr" / "out.csv")).check()
    assert contents(tmp_path) == before


def test_a_link_and_the_permissions_survive(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    write([predictions(3)], str(tmp_path / "link.csv"))
    assert len(read_columns(tmp_path / "real.csv")["id"]) == 3
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
def test_pandas_is_not_imported(tmp_path, out):
    assert subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / out, "1"]).returncode == 0


def test_a_closed_pipe_is_no_error():
    command = [sys.executable, "-c", SCRIPT, "-", "5000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(27) == b'id,label,score\n0,"a,b",0.5\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_terminal_is_sent_no_escape():
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", SCRIPT, "-", "1"], stdout=terminal, check=True)
    assert rb"1,\x1b[2J\u202e,0.25" in os.read(screen, 1000)
    os.close(screen)
    os.close(terminal)
