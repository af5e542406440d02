"""Exports to a folder, which tasks write side by side: part files, or Zarr arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.export.csv_text import warn_of_formula
from dist_lp.export.tables import write_part
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import RecordBatch
from dist_lp.storage import zarr_table
from dist_lp.storage.files import open_files

# Reads one range of the rows of some arrays, by name. They are all of one length.
ReadArrays: TypeAlias = Callable[[int], Mapping[str, Any]]


def write_parts(
    work: Work,
    folder: str,
    suffix: str,
    read: Callable[[int], RecordBatch],
    ranges: range,
    *,
    spreadsheet: bool,
) -> int:
    """Write a file for each range, and return the number of rows."""
    write = partial(_write_part, folder, suffix, spreadsheet, read)
    rows, formulas = zip(*_map_writers(work, folder, write, ranges), strict=True)
    files = open_files(folder)  # a worker that died may have left half a file
    files.delete([name for name in files.names("") if name.endswith(".pending")])
    warn_of_formula(next(filter(None, formulas), None))
    return sum(rows)


def write_arrays(work: Work, folder: str, read: ReadArrays, ranges: range) -> Array:
    """Write Zarr arrays, a chunk in each task. Returns the first row of each range, and the end."""
    lengths, empties = zip(*work.map("export", partial(_measure, read), ranges), strict=True)
    starts, chunk = np.cumsum([0, *lengths]), max(1, *lengths)
    zarr_table.create_arrays(folder, empties[0], int(starts[-1]), chunk)
    chunks = [range(at, min(at + chunk, starts[-1])) for at in range(0, starts[-1], chunk)]
    _map_writers(work, folder, partial(_write_chunk, folder, read, starts), chunks)
    return starts


def _map_writers(
    work: Work, folder: str, write: Callable[[Any], Any], items: Sequence[Any]
) -> list[Any]:
    """Write in tasks, or in this process if the folder is on a disk that the workers lack."""
    if work.runtime.agrees(partial(_has_files, folder)):
        return work.map("export", write, items)
    return list(map(write, items))


def _has_files(folder: str) -> bool:
    return bool(open_files(folder).names(""))


def _write_part(
    folder: str, suffix: str, spreadsheet: bool, read: Callable[[int], RecordBatch], number: int
) -> tuple[int, str | None]:
    table = read(number)
    return len(table), write_part(table, folder, number, suffix, spreadsheet=spreadsheet)


def _measure(read: ReadArrays, number: int) -> tuple[int, dict[str, Array]]:
    arrays = read(number)
    empty = {name: zarr_table.as_numpy(values[:0]).copy() for name, values in arrays.items()}
    return len(next(iter(arrays.values()))), empty


def _write_chunk(folder: str, read: ReadArrays, starts: Array, rows: range) -> None:
    first, last = np.searchsorted(starts, [rows.start, rows.stop - 1], "right") - 1
    pieces: dict[str, list[Array]] = {}
    for number in range(first, last + 1):
        share = slice(max(0, rows.start - starts[number]), rows.stop - starts[number])
        for name, values in read(number).items():
            pieces.setdefault(name, []).append(zarr_table.as_numpy(values[share]))
    for name, parts in pieces.items():
        zarr_table.write_rows(folder, name, rows.start, np.concatenate(parts))
