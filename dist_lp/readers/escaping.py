"""The apostrophe that keeps a spreadsheet from running or rewriting a cell of a CSV file.

`unescaped` undoes `escaped_ids` for every text, as one that looks escaped gets a second apostrophe.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.ids import text_buffers

_FORMULA = r"\s*[=+\-@＝＋－＠]|[\t\r]"
_RUNS_NOTHING = r"^([+-]((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)?|@[\pL\pN_.]*)$"
_FIRST_BYTES = np.isin(np.arange(256), list("' \n\f\t\r=+-@＝".encode()[:-2]))

# What Excel reads as a number, a date or a truth value, and saves in its own spelling.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_VALUE = (
    r"(?i:[-+($€£]?\.?\d[-+\d.,:/ %)]*(e[-+]?\d+)?|true|false"
    rf"|{_MONTH}[- ]?\d{{1,4}}|\d{{1,2}}[- ]?{_MONTH}([- ]?\d+)?)$"
)
_DATE = rf"(?i:\d+[-. ]+{_MONTH}.*|{_MONTH}[-. ]+\d+|\d+[-/.]\d+[-/.]\d+( [\d:]+)?)$"
_SHORT_INTEGER = r"^(0|-?[1-9]\d{0,10})$"  # of 12 digits, Excel saves 1.23457E+11

_ESCAPED = rf"^'('*(?:{_FORMULA}|{_VALUE}))"
_CODES = (("␍", "␍0"), ("\r", "␍1"))  # in a text file, a carriage return is read as a line feed

_matches = pc.match_substring_regex


def escaped(texts: pa.Array) -> pa.Array:
    """Escape the texts that a spreadsheet would run."""
    offsets, data = text_buffers(texts)
    starts = offsets[:-1][offsets[:-1] < offsets[1:]]
    if not _FIRST_BYTES[data[starts]].any():
        return texts
    formulas = pc.and_not(_matches(texts, f"^({_FORMULA})"), _matches(texts, _RUNS_NOTHING))
    return pc.if_else(pc.or_(formulas, _matches(texts, _ESCAPED)), _marked(texts), texts)


def escaped_ids(texts: pa.Array) -> pa.Array:
    """Also escape what a spreadsheet would save in another spelling, and carriage returns."""
    for character, code in _CODES:
        texts = pc.replace_substring(texts, character, code)
    fragile = pc.or_(is_rewritten(texts), pc.starts_with(texts, "@"))
    return pc.if_else(fragile, _marked(texts), escaped(texts))


def escaped_labels(texts: pa.Array) -> pa.Array:
    """As for ids, but `TRUE` is read as the class `true` in any case."""
    fragile = pc.and_not(is_rewritten(texts), _matches(texts, "(?i)^(true|false)$"))
    return pc.if_else(fragile, _marked(texts), escaped(texts))


def is_rewritten(texts: pa.Array) -> pa.Array:
    return pc.and_not(_matches(texts, f"^{_VALUE}"), _matches(texts, _SHORT_INTEGER))


def is_date(texts: pa.Array) -> pa.Array:
    """Mark the texts that are written as a spreadsheet saves a date."""
    return _matches(texts, f"^{_DATE}")


def unescaped(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(texts, _ESCAPED, r"\1", max_replacements=1)
    for character, code in reversed(_CODES):
        texts = pc.replace_substring(texts, code, character)
    return texts


def _marked(texts: pa.Array) -> pa.Array:
    return pc.utf8_replace_slice(texts, 0, 0, "'")
