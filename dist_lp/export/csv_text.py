"""Tables as CSV. Arrow's own writer quotes either every text or none, so lines are joined here."""

import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import warn
from dist_lp.ids import TEXT, from_texts, quote, text_buffers, to_numbers

_CELLS = 2**17  # formatted by a thread at a time
_THREADS = 4
_FORMULA = r"^(\s*[=+\-@＝＋－＠]|[\t\r])"
_FORMULA_STARTS = np.isin(np.arange(256), list(" \n\f\t\r=+-@＝".encode()[:-2]))
_HARMLESS = r"^[+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?$"
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_EMPTY, _QUOTE, _APOSTROPHE, _NEWLINE = from_texts(["", '"', "'", "\n"])


class CsvText:
    """Spells tables. With `spreadsheet`, an apostrophe goes before text that one would run."""

    def __init__(self, separator: str, *, spreadsheet: bool) -> None:
        self._separator = separator
        self._spreadsheet = spreadsheet
        self.formula: str | None = None  # the first such text that was written as it is

    def pieces(self, tables: Iterable[pa.Table]) -> Iterator[memoryview]:
        """Yield the UTF-8 of the header, then of the rows, some whole lines at a time."""
        with ThreadPoolExecutor(_THREADS) as pool:
            for number, table in enumerate(tables):
                if number == 0:
                    yield self._lines([from_texts([name]) for name in table.column_names])
                batches = table.to_batches(max(1, _CELLS // table.num_columns))
                yield from pool.map(self._lines, (batch.columns for batch in batches))

    def _lines(self, columns: list[pa.Array]) -> memoryview:
        cells = [self._cells(column) for column in columns]
        cells[-1] = _joined(cells[-1], _NEWLINE)
        separator = from_texts([self._separator])[0]
        lines = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
        offsets, data = text_buffers(lines)
        return data[offsets[0] : offsets[-1]].data

    def _cells(self, column: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(column.type):
            return self._cells(column.dictionary).take(column.indices)
        if column.type not in (TEXT, pa.string()):
            return column.cast(TEXT)
        return self._quoted(self._inert(column.cast(TEXT).fill_null(_EMPTY)))

    def _inert(self, texts: pa.Array) -> pa.Array:
        if self.formula is not None:
            return texts
        offsets, data = text_buffers(texts)
        if not _FORMULA_STARTS[data[offsets[:-1][offsets[:-1] < offsets[1:]]]].any():
            return texts
        runs = pc.and_not(*(pc.match_substring_regex(texts, p) for p in (_FORMULA, _HARMLESS)))
        if self._spreadsheet:
            return pc.if_else(runs, _joined(_APOSTROPHE, texts), texts)
        if runs.true_count:
            self.formula = texts[int(to_numbers(runs).argmax())].as_py()
        return texts

    def _quoted(self, texts: pa.Array) -> pa.Array:
        offsets, data = text_buffers(texts)
        special, content = f'{self._separator}"\r\n', data[offsets[0] : offsets[-1]].tobytes()
        if not any(byte in content for byte in special.encode()):
            return texts
        quoted = _joined(_QUOTE, pc.replace_substring(texts, '"', '""'), _QUOTE)
        return pc.if_else(pc.match_substring_regex(texts, f"[{special}]"), quoted, texts)


def warn_of_formula(text: str | None) -> None:
    if text is not None:
        warn(
            f"A spreadsheet would run text such as {quote(text)} as a formula. It was written "
            "exactly as it is. Give --spreadsheet to escape it."
        )


def for_terminal(piece: memoryview) -> bytes:
    """Spell out the control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(piece, "utf-8")).encode()


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _EMPTY, null_handling="replace")
