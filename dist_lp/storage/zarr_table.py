"""A table as a Zarr group, with one array a column.

Zarr has no nulls: a missing text is empty, a missing integer is -1, and a missing float is NaN.
"""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.ids import is_blank, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.storage.exports import MARK, UPLOADING, is_file
from dist_lp.storage.files import open_files

_LONGEST_NAME = 200


def write_zarr(tables: Iterable[pa.Table], path: Path, rows: int) -> None:
    """Write `rows` rows. Every table but the last must be as long as the first, a chunk."""
    import zarr

    group = zarr.open_group(path, mode="w-", zarr_format=3)
    arrays: dict[str, Any] = {}
    columns, start = {}, 0
    for table in tables:
        for number, (column, values) in enumerate(zip(table.column_names, table, strict=True)):
            name, part = _array_name(column, number), _values(values.combine_chunks())
            if name not in arrays:
                columns[name] = column
                arrays[name] = group.create_array(
                    name,
                    shape=(rows,),
                    chunks=(max(1, len(part)),),
                    dtype=part.dtype,
                    dimension_names=["row"],
                )
            arrays[name][start : start + len(part)] = part
        start += len(table)
    if start != rows:
        raise ValueError(f"Expected {rows:,} rows, but got {start:,}.")
    group.attrs[MARK] = columns


def is_replaceable(location: str) -> bool:
    """Say whether nothing is there but an empty folder, or what `write_zarr` wrote."""
    files = open_files(location)
    names = set(files.names(""))
    if not names:
        return not is_file(location)
    if UPLOADING in names:
        return True
    try:
        ours = json.loads(files.read("zarr.json").tobytes())["attributes"][MARK]
        return names <= {"zarr.json", ".DS_Store", *ours}
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        return False


def _array_name(column: str, number: int) -> str:
    """A column's name holds users' labels, so percent-encode what a path or Zarr would act on."""
    name = re.sub(r'[\x00-\x1f/\\%:*?"<>|]|^\.|^_(?=_)', lambda c: f"%{ord(c[0]):02X}", column)
    usable = 0 < len(name.encode()) <= _LONGEST_NAME and name != "zarr.json"
    return name if usable else f"%column{number}"


def _values(column: pa.Array) -> Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.type in (pa.large_string(), pa.string()):
        return np.array([text or "" for text in column.to_pylist()], np.dtypes.StringDType())
    missing = np.nan if pa.types.is_floating(column.type) else -1
    values = to_numbers(column)
    return np.where(is_blank(column), missing, values) if column.null_count else values
