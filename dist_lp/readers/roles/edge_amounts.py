"""The further columns of edges as numbers: amounts as they are, and dates in seconds since 1970."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from dist_lp.config.schema import Reading
from dist_lp.errors import InputError
from dist_lp.ids import from_texts, is_blank, is_text, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names
from dist_lp.readers.cells import Cells, NotANumberError, numbers, parse_numbers, spelled
from dist_lp.readers.formats.table import Table
from dist_lp.readers.roles.column_types import (
    Values,
    date_reading,
    number_reading,
    parsed_type,
    read_written,
)
from dist_lp.readers.roles.notations import DATE_ORDERS, DECIMAL_MARKS

_NUMBERED_DATE = re.compile(r"\d\d?\W\d\d?\W\d")
_DAY = 86_400


def amount_type(table: Table, column: int) -> str | None:
    """Tell by its first cells whether a column holds plain numbers, other numbers or dates."""
    texts = from_texts(cell for cell in table.head(column) if not names.is_missing(cell))
    if not len(texts):
        return None
    if any(parse_numbers(texts, comma) is not None for comma in (False, True)):
        return "plain"
    return parsed_type(Values.of(texts))


def amount_reading(table: Table, column: int, decimal: str, date_order: str) -> Reading:
    """Where two notations fit the first cells, read on until a cell fits only one."""
    kind, head = amount_type(table, column), table.head(column)
    if kind in (None, "plain"):
        return Reading()
    if kind == "date" and not any(map(_NUMBERED_DATE.match, head)):  # such as 2024-01-31
        return Reading("date")
    values = Values.of(from_texts(head))
    notations, stated = (DATE_ORDERS, date_order) if kind == "date" else (DECIMAL_MARKS, decimal)
    chunks = table.chunks([column])
    while stated == "auto" and values.filled.best(notations)[1:] and (chunk := next(chunks, None)):
        values = Values.merged([values, Values.of(spelled(chunk[0]))])
    if kind == "number":
        return number_reading(values, decimal, [])
    return date_reading(table.heading(column) or str(column + 1), values, date_order, [])


def read_amounts(cells: Cells, reading: Reading) -> Array:
    """An empty cell is NaN."""
    values = cells.values
    if reading.type == "date" and not reading.notation and is_text(values):
        with suppress(pa.ArrowInvalid):  # which is far quicker than `days`
            values = values.cast(pa.timestamp("us"))
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        moments = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        return np.where(is_blank(values), np.nan, to_numbers(moments) / 1e6)
    if reading.type == "date":
        return _DAY * read_written(cells, reading, "--drop-columns")
    try:
        read = (
            read_written(cells, reading, "--drop-columns") if reading.notation else numbers(cells)
        )
    except NotANumberError as error:
        raise InputError(f"{error} Mend it, or name the column in --drop-columns.") from None
    return np.where(np.isfinite(read), read.astype(np.float64), np.nan)
