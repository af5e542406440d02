"""A table as a Zarr group, with one array a column.

Zarr has no nulls: a missing text is empty, a missing integer is -1, and a missing float is NaN.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.ids import decoded, is_blank, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.storage.exports import MARK, OTHERS
from dist_lp.storage.user_files import zarr_store

_LONGEST_NAME = 200


def create_arrays(folder: str, like: Mapping[str, Array], rows: int, chunk: int) -> None:
    """Add arrays of `rows` rows, with the types and the widths of `like`."""
    for name, array in like.items():
        _open(folder).create_array(
            name,
            shape=(rows, *array.shape[1:]),
            chunks=(chunk, *array.shape[1:]),
            dtype=array.dtype,
            dimension_names=None if "/" in name else ["row", "class"][: array.ndim],
        )


def write_rows(folder: str, name: str, start: int, values: Array) -> None:
    """Write one whole chunk. Several processes can write different ones at once."""
    _open(folder, name)[start : start + len(values)] = values


def set_attributes(folder: str, name: str, attributes: Mapping[str, Any]) -> None:
    _open(folder, name).attrs.update(attributes)


def mark(folder: str, columns: Sequence[str], others: Sequence[str] = ()) -> None:
    """Record which array holds which column, and what else the export has written."""
    names = {_array_name(column, number): column for number, column in enumerate(columns)}
    set_attributes(folder, "", {MARK: names} | ({OTHERS: list(others)} if others else {}))


def named_columns(table: pa.Table | pa.RecordBatch) -> dict[str, Any]:
    """Return the columns by the names of their arrays."""
    return {_array_name(name, i): table.column(i) for i, name in enumerate(table.column_names)}


def as_numpy(column: Any) -> Array:
    if isinstance(column, np.ndarray):
        return column
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    column = decoded(column)
    if column.type in (pa.large_string(), pa.string()):
        coded = column.dictionary_encode(null_encoding="encode")
        texts = [text or "" for text in coded.dictionary.to_pylist()]
        return np.asarray(np.array(texts, np.dtypes.StringDType())[to_numbers(coded.indices)])
    missing = np.nan if pa.types.is_floating(column.type) else -1
    values = to_numbers(column)
    return np.where(is_blank(column), missing, values) if column.null_count else values


def _open(folder: str, name: str = "") -> Any:
    import zarr

    return zarr.open(zarr_store(folder, read_only=False), mode="r+", path=name, zarr_format=3)


def _array_name(column: str, number: int) -> str:
    """A column's name holds users' labels, so percent-encode what a path or Zarr would act on."""
    name = re.sub(r'[\x00-\x1f/\\%:*?"<>|]|^\.|^_(?=_)', lambda c: f"%{ord(c[0]):02X}", column)
    usable = 0 < len(name.encode()) <= _LONGEST_NAME and name != "zarr.json"
    return name if usable else f"%column{number}"
