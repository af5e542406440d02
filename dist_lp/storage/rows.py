"""Rows in memory, in the two forms that a store keeps: a dense array, or rows of unequal length."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array

Form: TypeAlias = Literal["lists", "text", "sparse"]
NO_WEIGHTS = np.empty(0, np.float32)  # every entry weighs 1


@dataclass(frozen=True)
class Ragged:
    """Row i has the entries from `offsets[i]` up to `offsets[i + 1]`.

    An entry is a number in a list, a byte of a text, or a column of a sparse matrix.
    """

    offsets: Array
    entries: Array
    weights: Array = field(default_factory=lambda: NO_WEIGHTS)
    form: Form = "lists"
    columns: int = 0  # of a sparse matrix

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.entries.nbytes + self.weights.nbytes


Rows: TypeAlias = Array | Ragged


def as_rows(value: Any) -> Rows:
    """View a NumPy array, a SciPy CSR array, or Arrow integers or strings, as rows."""
    if isinstance(value, np.ndarray | Ragged):
        return value
    if hasattr(value, "indptr"):
        return Ragged(value.indptr, value.indices, value.data, "sparse", int(value.shape[1]))
    start, stop = value.offset, value.offset + len(value)
    if str(value.type) == "int64":
        return np.frombuffer(value.buffers()[1] or b"", np.int64, stop)[start:].copy()
    offsets = np.frombuffer(value.buffers()[1], np.int64, stop + 1)[start:]
    utf8 = np.frombuffer(value.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    return Ragged(offsets - offsets[0], utf8.copy(), form="text")


def as_value(rows: Rows) -> Any:
    """Return texts as Arrow strings, a sparse matrix as SciPy's, and other rows as they are."""
    if isinstance(rows, np.ndarray) or rows.form == "lists":
        return rows
    if rows.form == "sparse":
        from scipy.sparse import csr_array

        offsets = rows.offsets  # SciPy would widen the entries to match them
        offsets = offsets.astype(rows.entries.dtype, copy=False) if offsets[-1] < 2**31 else offsets
        return csr_array((rows.weights, rows.entries, offsets), (len(rows), rows.columns))
    import pyarrow as pa

    buffers = [None, pa.py_buffer(rows.offsets), pa.py_buffer(rows.entries)]
    return pa.Array.from_buffers(pa.large_string(), len(rows), buffers)


def offsets_of(lengths: Array) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Return the numbers in these ranges end to end, after the offset of each range among them."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    numbers = np.repeat(starts - offsets[:-1], lengths)
    numbers += np.arange(len(numbers))
    return offsets, numbers


def take(rows: Rows, places: Array) -> Rows:
    if isinstance(rows, np.ndarray):
        return rows.take(places, axis=0)
    offsets = offsets_of(rows.offsets[places + 1] - rows.offsets[places])
    entries, weights = (_taken(rows.offsets, own, places) for own in (rows.entries, rows.weights))
    return replace(rows, offsets=offsets, entries=entries, weights=weights)


def _taken(offsets: Array, values: Array, places: Array) -> Array:
    """Arrow copies each row as one string of bytes, where NumPy would index every entry."""
    import pyarrow as pa

    from dist_lp.ids import take_ids

    if not len(values):
        return values
    starts, values = offsets * np.int64(values.itemsize), np.ascontiguousarray(values)
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(values)]
    taken = take_ids(pa.Array.from_buffers(pa.large_binary(), len(starts) - 1, buffers), places)
    return np.frombuffer(taken.buffers()[2] or b"", values.dtype)


def stack(parts: Sequence[Rows]) -> Rows:
    """Join rows end to end. Integers among texts become texts, as ids do."""
    dense = [part for part in parts if isinstance(part, np.ndarray)]
    if len(dense) == len(parts):
        return np.concatenate(dense)
    ragged = [part if isinstance(part, Ragged) else _spelled(part) for part in parts]
    weights = [part.weights for part in ragged]
    if any(map(len, weights)):
        weights = [
            own if len(own) else np.ones(len(part.entries), own.dtype)
            for part, own in zip(ragged, weights, strict=True)
        ]
    return replace(
        ragged[0],
        offsets=offsets_of(np.concatenate([np.diff(part.offsets) for part in ragged])),
        entries=np.concatenate([part.entries for part in ragged]),
        weights=np.concatenate(weights),
    )


def overlay(height: int, layers: Sequence[tuple[Array | slice, Rows]]) -> Rows:
    """Return `height` rows, from layers of (places, rows) in which a later one wins.

    A row that no layer has is zero, or empty.
    """
    dense = [rows for _, rows in layers if isinstance(rows, np.ndarray)]
    if len(dense) == len(layers):
        result = np.zeros((height, *dense[0].shape[1:]), np.result_type(*{a.dtype for a in dense}))
        for (places, _), array in zip(layers, dense, strict=True):
            result[places] = array
        return result
    joined = stack([rows for _, rows in layers])
    assert isinstance(joined, Ragged)
    source, start = np.full(height, len(joined)), 0
    for places, rows in layers:
        source[places] = np.arange(start, start + len(rows))
        start += len(rows)
    return take(replace(joined, offsets=np.append(joined.offsets, joined.offsets[-1])), source)


def _spelled(numbers: Array) -> Ragged:
    from dist_lp.ids import TEXT, from_numbers

    texts = as_rows(from_numbers(numbers).cast(TEXT))
    assert isinstance(texts, Ragged)
    return texts
