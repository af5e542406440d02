"""Writing a table, as it streams by, to a file or a folder that appears whole or not at all."""

import gzip
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import OptionError, StorageError
from dist_lp.export.csv_text import CsvText, for_terminal, warn_of_formula
from dist_lp.ids import quote
from dist_lp.storage import zarr_table
from dist_lp.storage.exports import check_writable, is_folder, is_replaceable, staged, staged_folder
from dist_lp.storage.files import open_files

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".jsonl", ".jsonl.gz", ".parquet", ".zarr")
_PIECE_CELLS = 2**19
_LEAST_PIECE_ROWS = 2048


def suffix_of(out: str) -> str:
    """Return the suffix that names the format. A folder without one holds Parquet files."""
    for suffix in SUFFIXES:
        if out.lower().rstrip("/").endswith(suffix):
            return suffix
    if out == "-" or out.endswith("/"):
        return ".csv" if out == "-" else ".parquet"
    raise OptionError(
        f"Cannot tell the format of {quote(out.rpartition('/')[2])}. End the name with one of "
        f"{', '.join(SUFFIXES)}, or with / for a folder of parts, or give - for CSV on stdout."
    )


def is_parted(out: str) -> bool:
    """Say whether `out` names a folder of part files."""
    return out.endswith("/") and suffix_of(out) != ".zarr"


def check_destination(out: str) -> None:
    """Refuse an unknown suffix, a path that cannot be written, and a folder of other data."""
    if out == "-":
        return
    folder = suffix_of(out) == ".zarr" or is_parted(out)
    check_writable(out)
    if not (is_replaceable(out) if folder else not is_folder(out)):
        raise OptionError(
            f"{out} exists and is not an export of this kind, so it is not replaced. Name another "
            "path, or remove it first."
        )


def write_table(
    batches: Iterable[pa.RecordBatch | pa.Table], out: str, *, spreadsheet: bool = False
) -> int:
    """Write batches of one schema, in the format that `out`'s suffix names. Return the rows.

    "-" is CSV on stdout. `spreadsheet` escapes the CSV text that a spreadsheet would run.
    """
    check_destination(out)
    suffix, lengths = suffix_of(out), list[int]()
    tables, formula = _even_pieces(batches, lengths), None
    if out == "-":
        _print((csv := CsvText(",", spreadsheet=spreadsheet)).pieces(tables))
        formula = csv.formula
    elif suffix == ".zarr":
        with staged_folder(out, zarr=True) as folder:
            zarr_table.write_tables(folder, tables)
    elif is_parted(out):
        with staged_folder(out, zarr=False) as folder:
            for number, table in enumerate(tables):
                found = write_part(table, folder, number, suffix, spreadsheet=spreadsheet)
                formula = formula or found
    else:
        with staged(out) as path, path.open("wb") as file:
            formula = _write_file(tables, file, suffix, spreadsheet)
    warn_of_formula(formula)
    return sum(lengths)


def write_part(
    table: pa.RecordBatch | pa.Table, folder: str, number: int, suffix: str, *, spreadsheet: bool
) -> str | None:
    """Write one file of a folder. Returns a text that a spreadsheet would run, if it has one."""
    content = io.BytesIO()
    formula = _write_file(_even_pieces([table], []), content, suffix, spreadsheet)
    open_files(folder).publish(f"part-{number:05}{suffix}", content.getvalue(), replace=True)
    return formula


def _write_file(
    tables: Iterator[pa.Table], file: BinaryIO, suffix: str, spreadsheet: bool
) -> str | None:
    if suffix == ".parquet":
        _write_parquet(tables, file)
        return None
    csv = CsvText("\t" if suffix.startswith(".tsv") else ",", spreadsheet=spreadsheet)
    packed = suffix.endswith(".gz")
    with gzip.GzipFile("", "wb", 2, file, mtime=0) if packed else nullcontext(file) as stream:
        stream.writelines(_json_lines(tables) if ".jsonl" in suffix else csv.pieces(tables))
    return csv.formula


def _even_pieces(
    batches: Iterable[pa.RecordBatch | pa.Table], lengths: list[int]
) -> Iterator[pa.Table]:
    """Regroup the rows into tables of one length, and a last one that may be shorter."""
    held = None
    for batch in batches:
        lengths.append(len(batch))
        table = batch if isinstance(batch, pa.Table) else pa.Table.from_batches([batch])
        held = table if held is None else pa.concat_tables([held, table])
        step = max(_LEAST_PIECE_ROWS, _PIECE_CELLS // held.num_columns)
        while len(held) > step:
            yield held.slice(0, step)
            held = held.slice(step)
    if held is not None:
        yield held


def _json_lines(tables: Iterable[pa.Table]) -> Iterator[memoryview]:
    spell = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    for table in tables:
        yield memoryview("".join(f"{spell(row)}\n" for row in json_rows(table)).encode())


def json_rows(table: pa.RecordBatch | pa.Table) -> list[dict[str, Any]]:
    return list(pa.table(list(map(_for_json, table.columns)), table.column_names).to_pylist())


def _for_json(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Give floats the digits that they have in CSV. JSON has no NaN, so that becomes null."""
    if not pa.types.is_floating(column.type):
        return column
    return pc.if_else(pc.is_finite(column), column, None).cast(pa.string()).cast(pa.float64())


def _write_parquet(tables: Iterator[pa.Table], file: BinaryIO) -> None:
    import pyarrow.parquet as pq

    first = next(tables, pa.Table.from_arrays([], names=[]))
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)][1:]
    # Without Arrow's schema in the file, dictionary columns read back as plain text.
    with pq.ParquetWriter(file, first.schema, use_dictionary=coded, store_schema=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _print(pieces: Iterable[memoryview]) -> None:
    try:
        sys.stdout.flush()
        sys.stdout.buffer.writelines(map(for_terminal, pieces) if sys.stdout.isatty() else pieces)
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes stdout again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise StorageError(f"Cannot write to stdout: {error.strerror}.") from error
