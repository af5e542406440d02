"""Tables as lines of CSV or of JSON, spelt a column at a time.

Arrow's own CSV writer quotes either every text or none, and it has no writer of JSON.
"""

import json
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.ids import TEXT, from_texts, text_buffers
from dist_lp.methods.base import RecordBatch
from dist_lp.readers.escaping import escaped

_CELLS = 2**17  # spelt at a time
_EMPTY, _QUOTE, _NEWLINE, _NULL, _FRACTION = from_texts(["", '"', "\n", "null", ".0"])
_json = partial(json.dumps, ensure_ascii=False)


def csv_lines(
    table: RecordBatch, separator: str, *, header: bool, spreadsheet: bool
) -> Iterator[memoryview]:
    """Yield UTF-8, some whole lines at a time. `spreadsheet` escapes text that one would run."""
    between = from_texts([separator])[0]
    names = [[from_texts([name]) for name in table.column_names]] if header else []
    for columns in (*names, *_pieces(table)):
        cells = [_csv_cells(column, separator, spreadsheet) for column in columns]
        cells[-1] = _joined(cells[-1], _NEWLINE)
        yield _content(pc.binary_join_element_wise(*cells, between, null_handling="replace"))


def json_lines(table: RecordBatch) -> Iterator[memoryview]:
    """Yield UTF-8, some whole lines at a time, with an object for each row."""
    first, *others = (f"{_json(name)}: " for name in table.column_names)
    *keys, end = from_texts(["{" + first, *(f", {key}" for key in others), "}\n"])
    for columns in _pieces(table):
        parts = []
        for key, column in zip(keys, columns, strict=True):
            parts += [key, _json_cells(column).fill_null(_NULL)]
        yield _content(_joined(*parts, end))


def _pieces(table: RecordBatch) -> Iterator[list[pa.Array]]:
    step = max(1, _CELLS // table.num_columns)
    for start in range(0, len(table), step):
        yield table.slice(start, step).columns


def _csv_cells(column: pa.Array, separator: str, spreadsheet: bool) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _csv_cells(column.dictionary, separator, spreadsheet).take(column.indices)
    if column.type not in (TEXT, pa.string()):
        return column.cast(TEXT)
    texts = column.cast(TEXT).fill_null(_EMPTY)
    if spreadsheet:
        texts = escaped(texts)
    special, content = f'{separator}"\r\n', _content(texts).tobytes()
    if not any(byte in content for byte in special.encode()):
        return texts
    quoted = _joined(_QUOTE, pc.replace_substring(texts, '"', '""'), _QUOTE)
    return pc.if_else(pc.match_substring_regex(texts, f"[{special}]"), quoted, texts)


def _json_cells(column: pa.Array) -> pa.Array:
    """JSON has no NaN and no infinity, so those become null."""
    if pa.types.is_dictionary(column.type):
        return _json_cells(column.dictionary).take(column.indices)
    texts = column.cast(TEXT)
    if column.type in (TEXT, pa.string()):
        return _json_strings(texts)
    if not pa.types.is_floating(column.type):
        return texts
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    texts = pc.if_else(is_whole, _joined(texts, _FRACTION), texts)
    return pc.if_else(pc.is_finite(column), texts, pa.nulls(len(texts), TEXT))


def _json_strings(texts: pa.Array) -> pa.Array:
    content = _content(texts).tobytes()
    for byte in b'\\"' + bytes(range(32)):  # the backslash first, as the others bring new ones
        if byte in content:
            texts = pc.replace_substring(texts, chr(byte), _json(chr(byte))[1:-1])
    return pc.binary_join_element_wise(_QUOTE, texts, _QUOTE, _EMPTY)


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _EMPTY, null_handling="replace")


def _content(texts: pa.Array) -> memoryview:
    offsets, data = text_buffers(texts)
    return data[offsets[0] : offsets[-1]].data
