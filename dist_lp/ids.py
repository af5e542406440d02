"""Ids and labels: Arrow arrays of int64 or large_string.

`pa.array`, `pa.scalar` and `Array.to_numpy` all import pandas, which takes longer than a small
fit. So arrays cross between NumPy and Arrow here, by their buffers.
"""

import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dist_lp.errors import InputError

Ids: TypeAlias = Any  # pa.Array, which ships no types
TEXT = pa.large_string()
INTEGER = pa.int64()
LARGEST_ID = 2**63 - 1
_CANONICAL = r"^(0|-?[1-9][0-9]{0,18})$"


def from_numbers(values: NDArray[Any]) -> pa.Array:
    """Wrap a one-dimensional numeric array, without a copy if it is contiguous."""
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def from_texts(texts: Iterable[str]) -> pa.Array:
    encoded = [text.encode(errors="backslashreplace") for text in texts]
    offsets = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(TEXT, len(encoded), buffers)


def to_numbers(array: pa.Array) -> NDArray[Any]:
    """View a numeric or boolean array. What stands in the place of a null is undefined."""
    if pa.types.is_boolean(array.type):
        return to_numbers(array.cast(pa.uint8())).view(bool)
    signed, real = pa.types.is_signed_integer(array.type), pa.types.is_floating(array.type)
    dtype = np.dtype(f"{'f' if real else 'i' if signed else 'u'}{array.type.byte_width}")
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def text_buffers(texts: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Return (offsets, bytes) of a text array: value i is bytes[offsets[i]:offsets[i+1]]."""
    if not len(texts):
        return np.zeros(1, np.int64), np.empty(0, np.uint8)
    _, offsets, data = texts.buffers()
    return (
        np.frombuffer(offsets, np.int64, len(texts) + 1, texts.offset * 8),
        np.frombuffer(data or b"", np.uint8),
    )


def as_texts(values: Ids) -> list[str]:
    return list(values.cast(TEXT).to_pylist())


def decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def is_text(ids: Ids) -> bool:
    return bool(ids.type == TEXT)


def _spelling(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):  # some programs store text so
        text = value.decode(errors="surrogateescape")
        return text if text.isprintable() else value.hex()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return ""
    return "" if isinstance(value, numbers.Real) and value != value else str(value)


def to_arrow(values: Any) -> pa.Array:
    """Return one column of Python, NumPy, pandas or Arrow values as an Arrow array.

    Objects of mixed kinds become text, in which a missing value is empty.
    """
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    if isinstance(values, pa.Array):
        return values
    if isinstance(values, range):
        return from_numbers(np.arange(values.start, values.stop, values.step))
    if hasattr(values, "dtype") and not isinstance(values.dtype, np.dtype):  # of pandas
        try:
            return to_arrow(pa.array(values))
        except pa.ArrowException:
            return _from_objects(list(values))
    if not hasattr(values, "__array__"):
        return _from_objects(list(values))
    array = np.asarray(values)
    if array.ndim != 1:
        raise InputError(f"Expected one column of values, not an array of shape {array.shape}.")
    if array.dtype.kind == "b":
        return from_numbers(array.view(np.uint8)).cast(pa.bool_())
    if array.dtype.kind in "iuf":
        return from_numbers(array.astype(np.float64) if array.itemsize > 8 else array)
    if array.dtype.kind == "m":
        return from_numbers(array / np.timedelta64(1, "s"))
    return _from_objects(array.astype(str).tolist() if array.dtype.kind == "M" else array.tolist())


def _from_objects(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values))
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in kinds):
        raise InputError("Expected single integers or texts, but found lists of them.")
    whole = all(issubclass(kind, int | np.integer) and kind is not bool for kind in kinds)
    if whole and (not values or -(2**63) <= min(values) <= max(values) <= LARGEST_ID):
        return from_numbers(np.array(values, np.int64))
    texts = from_texts(map(_spelling, values))
    if any(issubclass(kind, str | bytes) for kind in kinds):
        return texts
    present = ~is_blank(texts)
    integers = as_integers(take_ids(texts, np.flatnonzero(present)))
    if integers is None:
        return texts
    return take_or_null(integers, np.where(present, np.cumsum(present) - 1, -1))


def is_blank(array: pa.Array) -> NDArray[np.bool_]:
    """Mark the nulls, the NaNs and the empty texts."""
    blank = np.zeros(len(array), bool)
    if array.null_count or pa.types.is_floating(array.type):
        blank |= to_numbers(array.is_null(nan_is_null=True))
    if is_text(array):
        offsets, _ = text_buffers(array)
        blank |= offsets[1:] == offsets[:-1]
    return blank


def as_integers(texts: pa.Array) -> Ids | None:
    """Return the texts as int64 if that loses nothing: not for `007`, `+1`, `-0` or `0x1F`."""
    try:
        texts[:16].cast(INTEGER)  # a cast that fails is slow, so fail on a few
        integers = texts.cast(INTEGER)
    except pa.ArrowInvalid:
        return None
    offsets, data = text_buffers(texts)
    suspect = np.flatnonzero(data[offsets[:-1]] <= ord("0"))  # a sign or a zero comes first
    if len(suspect) and not take_ids(integers, suspect).cast(TEXT).equals(take_ids(texts, suspect)):
        return None
    return integers


def normalise(array: pa.Array) -> Ids:
    """Return an array without nulls as int64 if it holds whole numbers, else as trimmed text."""
    array = decoded(array)
    kind = array.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        try:
            return array.cast(INTEGER)
        except pa.ArrowException:
            return from_texts(map(_spelling, array.to_pylist()))
    if pa.types.is_nested(kind):
        raise InputError(f"Expected single integers or texts, not values of type {kind}.")
    if pa.types.is_fixed_size_binary(kind):
        return from_texts(value.hex() for value in array.to_pylist())
    if kind in (TEXT, pa.string(), pa.string_view()):
        return pc.utf8_trim_whitespace(array.cast(TEXT))
    return from_texts(map(_spelling, array.to_pylist()))


def as_ids(values: Any) -> Ids:
    """Return a list, array or Series as ids. Text stays text; an empty value is refused."""
    array = to_arrow(values)
    ids = array if is_blank(array).any() else normalise(array)
    blank = is_blank(ids)
    if blank.any():
        raise InputError(f"The id at position {blank.argmax()} is empty. Give every row an id.")
    return ids


def integer_rows(texts: pa.Array) -> tuple[NDArray[np.int64], Ids]:
    """Return the rows whose text is exactly how an int64 is written, and those integers."""
    rows = np.flatnonzero(to_numbers(pc.match_substring_regex(texts, _CANONICAL)))
    values = take_ids(texts, rows).cast(pa.decimal128(20))
    low, high = from_numbers(np.array([-(2**63), LARGEST_ID])).cast(pa.decimal128(20))
    fits = pc.and_(pc.greater_equal(values, low), pc.less_equal(values, high))
    return rows[to_numbers(fits)], values.filter(fits).cast(INTEGER)


def find(haystack: Ids, needles: Ids) -> NDArray[np.int64]:
    """Return each needle's position among the distinct ids of `haystack`, or -1.

    The integer 7 matches the text "7", but not "007".
    """
    if not len(haystack) or not len(needles):
        return np.full(len(needles), -1, np.int64)
    if is_text(needles) and not is_text(haystack):
        found = np.full(len(needles), -1, np.int64)
        rows, integers = integer_rows(needles)
        found[rows] = find(haystack, integers)
        return found
    if not is_text(haystack):
        known, wanted = to_numbers(haystack), to_numbers(needles)
        rises = (known[1:] > known[:-1]).all()
        if rises and int(known[-1]) - int(known[0]) < len(known):  # as the numbers of rows do
            return np.where((known[0] <= wanted) & (wanted <= known[-1]), wanted - known[0], -1)
        if rises and 4 * len(wanted) <= len(known):  # for more, hashing is quicker
            found = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
            return np.where(known[found] == wanted, found, -1)
    needles = needles.cast(haystack.type)
    if len(haystack) <= len(needles):
        return _index_in(needles, haystack)
    distinct = needles.dictionary_encode()
    hits = _index_in(haystack, distinct.dictionary)
    rows = np.flatnonzero(hits >= 0)
    found = np.full(len(distinct.dictionary), -1, np.int64)
    found[hits[rows]] = rows
    return found.take(to_numbers(distinct.indices))


def _index_in(values: Ids, hashed: Ids) -> NDArray[np.int64]:
    absent = from_numbers(np.array([-1], np.int32))[0]
    return to_numbers(pc.index_in(values, value_set=hashed).fill_null(absent)).astype(np.int64)


def concat_ids(parts: Sequence[Ids]) -> Ids:
    """Join the parts: as text, if some are integers and some are text."""
    filled = [part for part in parts if len(part)]
    if len(filled) < 2:
        return filled[0] if filled else parts[0] if parts else row_ids(0, 0)
    kind = TEXT if any(map(is_text, filled)) else INTEGER
    return pa.concat_arrays([part.cast(kind) for part in filled])


def take_ids(ids: Ids, rows: Any) -> Ids:
    """Return the ids at the given positions, or where a boolean mask is true."""
    rows = np.asarray(rows)
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
    return ids.take(from_numbers(rows))


def take_or_null(ids: Ids, rows: NDArray[Any]) -> Ids:
    """As `take_ids`, with a null for each -1."""
    valid = pa.py_buffer(np.packbits(rows >= 0, bitorder="little"))
    places = pa.py_buffer(rows.clip(0).astype(np.int32))
    return ids.take(pa.Array.from_buffers(pa.int32(), len(rows), [valid, places]))


def pack_ids(ids: Ids) -> list[NDArray[Any]]:
    """Return ids as small NumPy arrays: the integers, or the texts' lengths and their bytes."""
    if is_text(ids):
        offsets, data = text_buffers(ids)
        lengths = np.diff(offsets)
        kind = np.min_scalar_type(lengths.max(initial=0))
        return [lengths.astype(kind), data[offsets[0] : offsets[-1]]]
    values = to_numbers(ids)
    small = values.view(np.uint64).max(initial=0) < 2**31
    return [values.astype(np.int32) if small else values]


def unpack_ids(arrays: Sequence[NDArray[Any]]) -> Ids:
    if len(arrays) == 1:
        return from_numbers(arrays[0].astype(np.int64, copy=False))
    offsets = np.zeros(len(arrays[0]) + 1, np.int64)
    offsets[1:] = arrays[0]
    np.cumsum(offsets, out=offsets)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(arrays[1])]
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers)


def row_ids(start: int, stop: int) -> Ids:
    """Return the ids of rows that came without any. Refused if they would pass the largest."""
    if stop <= start:
        return from_numbers(np.empty(0, np.int64))
    if stop - 1 > LARGEST_ID:
        raise InputError(
            f"Rows without ids are numbered on from the highest id, {start - 1}, but no integer id "
            f"can be above {LARGEST_ID}. Give the new rows ids. Nothing was changed."
        )
    return from_numbers(np.arange(stop - start, dtype=np.int64) + start)


def to_numpy(ids: Ids) -> NDArray[Any]:
    """Return int64 values, or str objects."""
    return np.array(ids.to_pylist(), object) if is_text(ids) else to_numbers(ids)


def quote(value: Any) -> str:
    """Spell a user's value for a message: short, and with control characters made inert."""
    return repr(value[:60] + "..." if isinstance(value, str) and len(value) > 60 else value)


def show(ids: Ids, limit: int = 5, *, among: int = 0) -> str:
    """Spell the first few ids for a message. They may be only the first `among` more."""
    shown, more = ", ".join(map(quote, ids[:limit].to_pylist())), max(len(ids), among) - limit
    return f"{shown} and {more:,} more" if more > 0 else shown or "none"
