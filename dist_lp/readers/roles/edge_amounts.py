"""The further columns of edges as numbers: amounts as they are, and dates in seconds since 1970."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import TEXT, Ids, from_texts, is_blank, is_text, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.cells import Cells, NotANumberError, is_absent, numbers, parse_numbers
from dist_lp.readers.formats.table import Table
from dist_lp.readers.roles.notations import DATE_ORDERS, DECIMAL_MARKS, amounts, days

PLAIN = "plain"
_ANY_ORDER = "date"  # such as 2024-01-31 or 31 Jan 2024
_NUMBERED_DATE = re.compile(r"\d\d?\W\d\d?\W\d")
_DAY = 86_400


def notations_of(table: Table, column: int) -> list[str]:
    """Return the notations in which most of a column's first cells are numbers or dates."""
    texts = from_texts(cell for cell in table.head(column) if not names.is_missing(cell))
    if not len(texts):
        return []
    if any(parse_numbers(texts, comma) is not None for comma in (False, True)):
        return [PLAIN]
    shares = {own: np.isfinite(_parsed(texts, own)).mean() for own in DATE_ORDERS + DECIMAL_MARKS}
    return [own for own, share in shares.items() if share == max(shares.values()) > 0.5][:2]


def settled_notation(table: Table, column: int, date_order: str) -> str:
    """Of two notations that differ, read on until a cell fits only one."""
    first, *others = notations_of(table, column) or [PLAIN]
    if not others:
        return first
    if first in DATE_ORDERS and not any(map(_NUMBERED_DATE.match, table.head(column))):
        return _ANY_ORDER
    if first in DATE_ORDERS and date_order in DATE_ORDERS:
        return date_order
    for (cells,) in table.chunks([column]):
        texts = cells.values.cast(TEXT).fill_null("").unique()
        one, other = (np.isnan(_parsed(texts, own)).sum() for own in (first, others[0]))
        if one != other:
            return first if one < other else others[0]
    if first in DATE_ORDERS:
        raise InputError(
            f"{table.name}: no date in the column {table.title(column)} shows whether the day or "
            "the month comes first. Pass --date-order day-first, or month-first."
        )
    return first


def read_amounts(cells: Cells, notation: str) -> Array:
    """An empty cell is NaN."""
    values = cells.values
    if notation == _ANY_ORDER and is_text(values):
        with suppress(pa.ArrowInvalid):  # which is far quicker than `days`
            values = values.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        moments = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return np.where(is_blank(values), np.nan, to_numbers(moments) / 1e6)
    try:
        read = numbers(cells) if notation == PLAIN else _written(cells, notation)
    except NotANumberError as error:
        raise InputError(f"{error} Mend it, or name the column in --drop-columns.") from None
    return np.where(np.isfinite(read), read.astype(np.float64), np.nan)


def _written(cells: Cells, notation: str) -> Array:
    encoded = cells.values.cast(TEXT).fill_null("").dictionary_encode()
    parsed, places = _parsed(encoded.dictionary, notation), to_numbers(encoded.indices)
    if (wrong := (np.isnan(parsed) & ~is_absent(encoded.dictionary))[places]).any():
        row = wrong.argmax()
        raise NotANumberError(f"{cells.where(row)} holds {cells.shown(row)}, unlike other rows.")
    return np.asarray(parsed[places])


def _parsed(texts: Ids, notation: str) -> Array:
    if notation in DECIMAL_MARKS:
        return amounts(texts, notation)[0]
    return _DAY * days(texts, notation if notation in DATE_ORDERS else DATE_ORDERS[0])
