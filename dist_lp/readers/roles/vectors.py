"""Columns that hold a whole vector in each cell: lists, tensors, Spark's vectors, or `[1, 2]`."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.ids import from_texts, is_blank, is_text, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, NotANumberError, matches, numbers
from dist_lp.readers.limits import TABLE_COLUMNS, check_limit
from dist_lp.readers.names import is_vector

_SPARK = {"type", "size", "indices", "values"}
_PUNCTUATION = r"np\.\w+|tensor|array|dtype=[\w.]+|[][(){},;|]"
_NUMBER = r"[-+]?\d*\.?\d+(e[-+]?\d+)?"
# Without brackets. A plain comma or space parts numbers only if two have a point: 1,200.5 is one.
_BARE = rf"(?i)^{_NUMBER}((, |; ?|\|){_NUMBER})+$"
_POINTED = rf"(?i)^{_NUMBER}([,;| ]+{_NUMBER})+$"


def column_numbers(cells: Cells, width: int = 1) -> Array:
    """Return a row for each cell: its number, or the entries of its vector.

    An empty cell has NaNs: `width` of them, if no other cell shows how many.
    """
    values, blank = cells.values, is_blank(cells.values)
    if blank.all():
        return np.full((len(cells), width), np.nan)
    if pa.types.is_duration(values.type):
        seconds = np.timedelta64(1, values.type.unit) / np.timedelta64(1, "s")
        return numbers(replace(cells, values=values.cast(pa.int64())))[:, None] * seconds
    first = values[int(blank.argmin())].as_py() if is_text(values) else ""
    bare = matches(from_texts([first]), _POINTED if first.count(".") > 1 else _BARE)[0]
    if not (pa.types.is_nested(values.type) or is_vector(first) or bare):
        return numbers(cells)[:, None]
    present = cells.take(np.flatnonzero(~blank))
    _vectors(present.take(np.arange(1)))  # a text such as `[1] see [2]` is no number
    try:
        found = _vectors(present)
    except InputError as error:  # bare numbers that are no vectors may be codes, as in 3;17
        if bare and "." not in first:
            raise NotANumberError(str(error)) from None
        if is_text(values):
            raise InputError(str(error)) from None
        raise
    if not blank.any():
        return found
    block = np.full((len(cells), found.shape[1]), np.nan, np.result_type(found, np.float32))
    block[~blank] = found
    return block


def _vectors(cells: Cells) -> Array:
    values = cells.values
    if pa.types.is_struct(values.type) and set(values.type.names) == _SPARK:
        return _spark_vectors(cells)
    if is_text(values):
        inside = pc.ascii_trim_whitespace(pc.replace_substring_regex(values, _PUNCTUATION, " "))
        cells = replace(cells, values=pc.ascii_split_whitespace(inside), decimal_comma=False)
    if not hasattr(cells.values, "value_lengths") or pa.types.is_map(values.type):
        return numbers(cells)[:, None]
    lengths = _lengths(cells.values)
    entries = column_numbers(_entries(cells, cells.values, lengths))
    _check_lengths(cells, lengths)
    return entries.reshape(len(cells), -1)


def _lengths(lists: pa.Array) -> Array:
    return np.where(is_blank(lists), 0, to_numbers(pc.list_value_length(lists)))


def _entries(cells: Cells, lists: pa.Array, lengths: Array) -> Cells:
    flat = lists.flatten()
    flat = flat.cast(pa.large_string()) if pa.types.is_string(flat.type) else flat
    return replace(cells, values=flat, places=np.repeat(np.asarray(cells.places), lengths))


def _check_lengths(cells: Cells, lengths: Array) -> None:
    if not lengths.min() == lengths.max() > 0:
        raise InputError(
            f"{cells.where(lengths.argmin())} holds {lengths.min()} numbers, and other rows hold "
            f"{lengths.max()}. Give every row a vector of the same length."
        )


def _spark_vectors(cells: Cells) -> Array:
    """A dense row has only its values. A sparse one has its size and their indices too."""
    fields = dict(zip(cells.values.type.names, cells.values.flatten(), strict=True))
    sizes, indices, values = fields["size"], fields["indices"], fields["values"]
    sparse, counts = ~is_blank(sizes), _lengths(values)
    lengths = np.where(sparse, to_numbers(sizes), counts)
    _check_lengths(cells, lengths)
    check_limit(cells.where(0), lengths[0], TABLE_COLUMNS, "entries", "Save them as sparse .npz.")
    rows = np.arange(len(cells)).repeat(counts)
    columns = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
    listed = to_numbers(take_ids(indices, sparse).flatten())
    if len(listed) != counts[sparse].sum() or ((listed < 0) | (listed >= lengths[0])).any():
        raise InputError(
            f"{cells.source}, column {cells.column} has indices beyond its vectors. Save it again."
        )
    columns[sparse[rows]] = listed
    block = np.zeros((len(cells), lengths[0]))
    block[rows, columns] = numbers(_entries(cells, values, counts))
    return block
