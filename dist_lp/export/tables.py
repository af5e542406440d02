"""The one writer of tables: partitions go to a file or a folder, which appears whole or not at all.

Tasks read and encode the partitions. They write a folder's files themselves, and hand the bytes
of a single file to this process, which puts them in order.
"""

import gzip
import io
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, BinaryIO, Self, TypeVar

import numpy as np
import pyarrow as pa

from dist_lp.errors import OptionError, StorageError, printable
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import ScratchFolder, writing
from dist_lp.export.lines import csv_lines, json_lines
from dist_lp.ids import quote
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import RecordBatch
from dist_lp.progress import count_bytes
from dist_lp.storage import zarr_table
from dist_lp.storage.exports import check_writable, is_folder, is_replaceable, staged, staged_folder
from dist_lp.storage.files import open_files

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".jsonl", ".jsonl.gz", ".parquet", ".zarr")

R = TypeVar("R")


@dataclass(frozen=True)
class Output:
    """Where a table goes. The suffix of `location` names the format, and "-" is CSV on stdout."""

    location: str
    spreadsheet: bool = True  # whether to escape the CSV text that a spreadsheet would run
    sources: Sequence[str] = ()  # paths that the output must be no more readable than

    @property
    def suffix(self) -> str:
        """A folder without a suffix holds Parquet files."""
        for suffix in SUFFIXES:
            if self.location.lower().rstrip("/").endswith(suffix):
                return suffix
        if self.location == "-":
            return ".csv"
        if self.location.endswith("/"):
            return ".parquet"
        raise OptionError(
            f"Cannot tell the format of {quote(self.location.rpartition('/')[2])}. End the name "
            f"with one of {', '.join(SUFFIXES)}, or with / for a folder of parts, or give - for "
            "CSV on stdout."
        )

    @property
    def is_folder(self) -> bool:
        return self.suffix == ".zarr" or self.location.endswith("/")

    @property
    def is_delimited(self) -> bool:
        return self.suffix.startswith((".csv", ".tsv"))

    def check(self) -> None:
        """Refuse an unknown suffix, a path that cannot be written, and a folder of other data."""
        if self.location == "-":
            return
        check_writable(self.location)
        if not (is_replaceable(self.location) if self.is_folder else not is_folder(self.location)):
            raise OptionError(
                f"{self.location} exists and is not an export of this kind, so it is not replaced. "
                "Name another path, or remove it first."
            )


@dataclass(frozen=True)
class Partitions:
    """The pieces of one table, in order: `read(key)` for each key. There is at least one."""

    read: Callable[[Any], Any]
    keys: Iterable[Any]
    runtime: Runtime = field(default_factory=partial(Runtime, 1, 0))

    @classmethod
    def of(cls, tables: Iterable[RecordBatch], threads: int = 1) -> Self:
        """Take tables that this process makes, which may be read only once."""
        return cls(lambda table: table, tables, Runtime(threads, 0))

    def then(self, change: Callable[[Any], Any]) -> Self:
        return replace(self, read=partial(_changed, change, self.read))

    def map(self, function: Callable[[int, Any], R]) -> Iterator[R]:
        """Call `function` in tasks, with each partition's number and contents."""
        return self.runtime.stream(partial(_numbered, function, self.read), enumerate(self.keys))

    def gather(self, function: Callable[[int, Any], R]) -> list[R]:
        """As `map`, for small results. If the keys are listed, no task waits for another."""
        if not isinstance(self.keys, Sequence):
            return list(self.map(function))
        return self.runtime.map(partial(_numbered, function, self.read), enumerate(self.keys))

    def __iter__(self) -> Iterator[Any]:
        return self.runtime.stream(self.read, self.keys)

    def writing_to(self, folder: str) -> Self:
        """Leave the tasks to this process if the folder is on a disk that the workers lack."""
        if self.runtime.agrees(partial(_has_files, folder)):
            return self
        return replace(self, runtime=Runtime(1, 0))


def _changed(change: Callable[[Any], R], read: Callable[[Any], Any], key: Any) -> R:
    return change(read(key))


def _numbered(function: Callable[[int, Any], R], read: Callable[[Any], Any], item: Any) -> R:
    number, key = item
    return function(number, read(key))


def _has_files(folder: str) -> bool:
    return bool(open_files(folder).names(""))


def write_table(
    partitions: Partitions, out: Output, add_arrays: Callable[[str], Sequence[str]] | None = None
) -> int:
    """Return the number of rows. `add_arrays` writes more into a Zarr group, and names them."""
    out.check()
    if out.location == "-":
        return _print(partitions, out)
    if not out.is_folder:
        with staged(out.location, out.sources) as path, path.open("wb") as file:
            return _write_file(partitions, out, file)
    with staged_folder(out.location, out.sources, zarr=out.suffix == ".zarr") as folder:
        if out.suffix == ".zarr":
            return _write_zarr(partitions, folder, add_arrays)
        rows = sum(partitions.writing_to(folder).gather(partial(_write_part, out, folder)))
        files = open_files(folder)  # a worker that died may have left half a file
        files.delete([name for name in files.names("") if name.endswith(".pending")])
        return rows


def _write_part(out: Output, folder: str, number: int, table: RecordBatch) -> int:
    content = io.BytesIO()
    _write_file(Partitions.of([table]), out, content)
    open_files(folder).publish(f"part-{number:05}{out.suffix}", content.getvalue(), replace=True)
    return len(table)


def _write_file(partitions: Partitions, out: Output, file: BinaryIO) -> int:
    if out.suffix == ".parquet":
        return _write_parquet(iter(partitions), file)
    return _write_lines(partitions, out, file)


def _write_lines(
    partitions: Partitions, out: Output, file: BinaryIO, *, terminal: bool = False
) -> int:
    total = 0
    for rows, content in partitions.map(partial(_encoded, out)):
        file.write(printable(content.decode()).encode() if terminal else content)
        count_bytes(len(content))
        total += rows
    return total


def _encoded(out: Output, number: int, table: RecordBatch) -> tuple[int, bytes]:
    """A gzip file may be a series of members, so each partition is compressed on its own."""
    if out.is_delimited:
        separator = "\t" if out.suffix.startswith(".tsv") else ","
        lines = csv_lines(table, separator, header=number == 0, spreadsheet=out.spreadsheet)
    else:
        lines = json_lines(table)
    content = b"".join(lines)
    if out.suffix.endswith(".gz"):
        content = gzip.compress(content, 2, mtime=0)
    return len(table), content


def _write_parquet(tables: Iterator[RecordBatch], file: BinaryIO) -> int:
    import pyarrow.parquet as pq

    first, rows = next(tables), 0
    coded = [field.name for field in first.schema if not pa.types.is_floating(field.type)][1:]
    # Without Arrow's schema in the file, dictionary columns read back as plain text.
    with pq.ParquetWriter(file, first.schema, use_dictionary=coded, store_schema=False) as writer:
        for table in chain([first], tables):
            writer.write_batch(table)
            count_bytes(table.nbytes)
            rows += len(table)
    return rows


def _print(partitions: Partitions, out: Output) -> int:
    rows = 0
    try:
        sys.stdout.flush()
        rows = _write_lines(partitions, out, sys.stdout.buffer, terminal=sys.stdout.isatty())
        sys.stdout.buffer.flush()
    except OSError as error:
        # Python flushes stdout again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):
            raise StorageError(f"Cannot write to stdout: {error.strerror}.") from error
    return rows


def _write_zarr(
    partitions: Partitions, folder: str, add_arrays: Callable[[str], Sequence[str]] | None
) -> int:
    with _readable_twice(partitions) as partitions:
        starts = write_arrays(partitions.then(zarr_table.named_columns), folder)
        names = partitions.then(attrgetter("column_names"))
        columns = names.runtime.call(names.read, next(iter(names.keys)))
    zarr_table.mark(folder, columns, add_arrays(folder) if add_arrays else ())
    return int(starts[-1])


@contextmanager
def _readable_twice(partitions: Partitions) -> Iterator[Partitions]:
    """Keep a stream of tables in temporary files."""
    if isinstance(partitions.keys, Sequence):
        yield partitions
        return
    with closing(ScratchFolder()) as folder:
        yield Partitions(_kept, partitions.gather(partial(_keep, folder)), partitions.runtime)


def _keep(folder: ScratchFolder, _: int, table: RecordBatch) -> str:
    with writing(path := folder.new_path()) as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_batch(table)
    return str(path)


def _kept(path: str) -> RecordBatch:
    with pa.OSFile(path) as file:
        return pa.ipc.open_file(file).get_batch(0)


def write_arrays(partitions: Partitions, folder: str) -> Array:
    """Write Zarr arrays, a chunk in each task. A partition holds rows of each array, by name.

    Returns the first row of each partition, and the end.
    """
    partitions = partitions.writing_to(folder)
    lengths, empties = zip(*partitions.gather(_measure), strict=True)
    starts, chunk = np.cumsum([0, *lengths]), max(1, *lengths)
    zarr_table.create_arrays(folder, empties[0], int(starts[-1]), chunk)
    chunks = [range(at, min(at + chunk, starts[-1])) for at in range(0, starts[-1], chunk)]
    write = partial(_write_chunk, folder, partitions.read, list(partitions.keys), starts)
    partitions.runtime.map(write, chunks)
    return starts


def _measure(_: int, arrays: Mapping[str, Any]) -> tuple[int, dict[str, Array]]:
    empty = {name: zarr_table.as_numpy(values[:0]).copy() for name, values in arrays.items()}
    return len(next(iter(arrays.values()))), empty


def _write_chunk(
    folder: str, read: Callable[[Any], Any], keys: Sequence[Any], starts: Array, rows: range
) -> None:
    first, last = np.searchsorted(starts, [rows.start, rows.stop - 1], "right") - 1
    pieces: dict[str, list[Array]] = {}
    for number in range(first, last + 1):
        share = slice(max(0, rows.start - starts[number]), rows.stop - starts[number])
        for name, values in read(keys[number]).items():
            pieces.setdefault(name, []).append(zarr_table.as_numpy(values[share]))
    for name, parts in pieces.items():
        zarr_table.write_rows(folder, name, rows.start, np.concatenate(parts))
