"""A chunk of one column, and its reading as ids or as numbers."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.ids import (
    TEXT,
    Ids,
    as_integers,
    concat_ids,
    from_numbers,
    from_texts,
    is_blank,
    is_text,
    normalise,
    quote,
    take_ids,
    text_buffers,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.progress import count_bytes
from dist_lp.readers import escaping
from dist_lp.readers.names import MISSING

_CUT = r"^\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)$"  # as Excel saves 12 digits or more

# Functions that each tell whether one of some ids names a node that a command has met elsewhere.
Known = Sequence[Callable[[Ids], bool]]


@dataclass(frozen=True)
class Cells:
    """`values` stood in `column` of `source`, at the lines or rows `places`.

    `written` values come from text, so their type is still open. Others keep the type they have.
    `offset` counts the lines above their partition, and is called only for a message.
    """

    values: pa.Array
    column: str
    source: str
    places: range | Array
    unit: str = "row"
    written: bool = False
    decimal_comma: bool = False
    offset: Callable[[], int] = int

    def __len__(self) -> int:
        return len(self.values)

    def where(self, row: Any) -> str:
        place = self.offset() + self.places[int(row)]
        return f"{self.source}, {self.unit} {place}, column {self.column}"

    def shown(self, row: Any) -> str:
        return quote(self.values[int(row)].as_py())

    def take(self, rows: Array) -> "Cells":
        """Keep the rows at these increasing positions."""
        if len(rows) == len(self):
            return self
        places = self.places
        kept = places.start + rows if isinstance(places, range) else places[rows]
        return replace(self, values=take_ids(self.values, rows), places=kept)


def tidy(values: pa.Array) -> pa.Array:
    """Decode a dictionary, and bring every kind of text to trimmed large_string."""
    if pa.types.is_dictionary(values.type):
        return tidy(values.dictionary).take(values.indices)
    if values.type == pa.uuid():
        return from_texts("" if value is None else str(value) for value in values.to_pylist())
    if isinstance(values.type, pa.BaseExtensionType) and pa.types.is_nested(values.storage.type):
        return values.storage  # such as a tensor
    if values.type in (TEXT, pa.string(), pa.string_view(), pa.null()):
        return pc.utf8_trim_whitespace(values.cast(TEXT))
    return values


def spelled(cells: Cells) -> Ids:
    """Return cells of any type as text, without nulls. A list of texts is joined."""
    values = cells.values
    try:
        if hasattr(values, "value_lengths"):
            values = pc.binary_join(values.cast(pa.large_list(TEXT)), from_texts([" "])[0])
        elif pa.types.is_struct(values.type) and values.type.names == ["left", "right"]:
            values = values.flatten()[0]  # an interval of pandas
        texts = values.cast(TEXT)
    except pa.ArrowException:
        raise InputError(
            f"Column {cells.column} of {cells.source} holds {values.type}, which is neither "
            "numbers nor text. Name it in --drop-columns."
        ) from None
    if pa.types.is_timestamp(values.type):
        texts = pc.replace_substring_regex(texts, r"\.0+$", "")
    return pc.if_else(values.is_null(nan_is_null=True), from_texts([""])[0], texts)


def unescaped(cells: Cells) -> Cells:
    """Drop the apostrophe with which a sheet keeps a spreadsheet from running a cell."""
    if not cells.written:
        return cells
    return replace(cells, values=escaping.unescaped(cells.values))


def is_in(texts: pa.Array, choices: Sequence[str] | frozenset[str]) -> Array:
    return to_numbers(pc.is_in(texts, value_set=from_texts(choices)))


def is_absent(texts: Ids) -> Array:
    return is_in(pc.utf8_lower(texts), MISSING)


def given_ids(cells: Cells) -> Ids:
    """Return the cells as ids, with written ones as text. An empty cell is refused."""
    blank = is_blank(cells.values)
    if blank.any():
        raise InputError(f"{cells.where(blank.argmax())} is empty. Fill it in, or remove the row.")
    if pa.types.is_nested(cells.values.type):
        raise InputError(
            f"{cells.where(0)} holds {cells.values.type}, not one integer or text. "
            "Write a row for each value."
        )
    if not is_text(cells.values):
        return normalise(cells.values)
    if ord("+") in text_buffers(cells.values)[1] and (cut := matches(cells.values, _CUT)).any():
        raise InputError(
            f"{cells.where(cut.argmax())} holds {cells.shown(cut.argmax())}: a spreadsheet has cut "
            "off its last digits. Take the column from the original, and format it as text."
        )
    return cells.values


def whole_numbers(texts: pa.Array, known: Known = ()) -> Ids | None:
    """Return the texts as int64 if each is an integer, written as `1`, `1.0` or `1e+05`.

    pandas writes the second form, and R and numpy.savetxt the third. Among plain integers,
    `4.000` may be four thousand, so it stays text. So does `1.0` if a node has that very id.
    """
    if len(texts) > 16 and whole_numbers(texts[:16]) is None:
        return None
    if (integers := as_integers(texts)) is not None:
        return integers
    if matches(texts, r"\.000$").any() and not matches(texts, r"\.").all():
        return None
    powers = matches(texts, r"^-?\d(\.\d+)?[eE]\+\d+$")
    plain = as_integers(without_zero_fraction(take_ids(texts, ~powers)))
    large = to_numbers(take_ids(texts, powers).cast(pa.float64()))
    if plain is None or not ((np.abs(large) < 2**53) & (large == np.round(large))).all():
        return None
    if any(has_node(like_floats(texts)) for has_node in known):
        return None
    values = np.empty(len(texts), np.int64)
    values[powers], values[~powers] = large, to_numbers(plain)
    return from_numbers(values)


def like_floats(texts: pa.Array) -> pa.Array:
    """Return the texts that could be a whole number in another spelling, such as `1.0`."""
    return take_ids(texts, matches(texts, r"\d(\.0+|[eE]\+\d+)$"))


def matches(texts: pa.Array, pattern: str) -> Array:
    return to_numbers(pc.match_substring_regex(texts, pattern))


def without_zero_fraction(texts: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(texts, r"^(-?\d+)\.0+$", r"\1")


def is_marked(cells: Cells, marks: Sequence[str]) -> Array:
    """Find the cells that hold one of the marks, such as -1, however the number is written."""
    marked, rows = np.zeros(len(cells), bool), np.flatnonzero(~is_blank(cells.values))
    if marks:
        found = normalise(take_ids(cells.values, rows)).dictionary_encode()
        whole = whole_numbers(found.dictionary) if is_text(found.dictionary) else None
        spellings = without_zero_fraction((found.dictionary if whole is None else whole).cast(TEXT))
        known = is_in(spellings, without_zero_fraction(from_texts(marks)).to_pylist())
        marked[rows] = known[to_numbers(found.indices)]
    return marked


def integer_ids(cells: Cells, known: Known = ()) -> Ids | None:
    ids = given_ids(cells)
    if cells.written:
        return whole_numbers(ids, known)
    return None if is_text(ids) else ids


class IdColumn:
    """Gathers a column of ids or labels. It is of integers only if every chunk of it is."""

    def __init__(self) -> None:
        self._parts: list[Ids] = []
        self._written = True

    def add(self, cells: Cells) -> None:
        if len(cells):
            ids = given_ids(cells)
            exact = as_integers(ids) if cells.written else None
            self._parts.append(ids if exact is None else exact)
            self._written &= cells.written

    def extend(self, later: Self) -> None:
        """Take over what a task has gathered of the rows that follow."""
        count_bytes(sum(part.nbytes for part in later._parts))
        self._parts += later._parts
        self._written &= later._written
        later._parts = []

    def finish(self, known: Known = ()) -> Ids:
        ids, self._parts = concat_ids(self._parts), []
        whole = whole_numbers(ids, known) if self._written and is_text(ids) else None
        return ids if whole is None else whole


class NotANumberError(InputError):
    """A cell holds text. The reader of each kind of table adds its own fix."""


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def numbers(cells: Cells) -> Array:
    """Return the cells as numbers of their own type, or as float64. A missing one is NaN."""
    values = cells.values
    if is_numeric(values.type):
        array = to_numbers(values)
        array = array.view(np.uint8) if array.dtype == bool else array
        return np.where(is_blank(values), np.nan, array) if values.null_count else array
    if pa.types.is_nested(values.type):
        raise NotANumberError(f"{cells.where(0)} holds {values.type}, not numbers.")
    texts = values if is_text(values) else spelled(cells)
    parsed = parse_numbers(texts, cells.decimal_comma)
    if parsed is None:
        raise _not_a_number(cells, _first_failure(texts, cells.decimal_comma))
    return parsed


def parse_numbers(texts: pa.Array, decimal_comma: bool) -> Array | None:
    """Return float64, with NaN for a missing value, or None if some text is no number."""
    if decimal_comma:
        if pc.any(pc.match_substring(texts, ".")).as_py():
            return None
        texts = pc.replace_substring(texts, ",", ".")
    if not texts.null_count and (parsed := _floats(texts)) is not None:
        return parsed
    lower = pc.utf8_lower(texts)
    parsed = np.full(len(texts), np.nan)
    parsed[is_in(lower, ["false"])] = 0
    parsed[is_in(lower, ["true"])] = 1
    rest = np.flatnonzero(~(is_in(lower, MISSING) | is_blank(texts)) & np.isnan(parsed))
    if (others := _floats(take_ids(texts, rest))) is None:
        return None
    parsed[rest] = others
    return parsed


def _floats(texts: pa.Array) -> Array | None:
    try:
        return to_numbers(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _first_failure(texts: pa.Array, decimal_comma: bool) -> int:
    low, high = 0, len(texts)
    while high - low > 1:
        middle = (low + high) // 2
        fine = parse_numbers(texts[low:middle], decimal_comma) is not None
        low, high = (middle, high) if fine else (low, middle)
    return low


def _not_a_number(cells: Cells, row: int) -> InputError:
    cause = f"{cells.where(row)} holds {cells.shown(row)}, which is not a number."
    text = str(cells.values[row].as_py())
    if cells.written and re.fullmatch(r"[-+]?[.,]?[0-9]([0-9.,'\s])*", text):
        mark, other = ("comma", "point") if cells.decimal_comma else ("point", "comma")
        return NotANumberError(
            f"{cause} The decimal mark is taken to be a {mark}: pass --decimal {other} if it is "
            "not, and write numbers without thousands separators."
        )
    return NotANumberError(cause)


def weights_of(cells: Cells, fix: str, what: str = "weight") -> Array:
    """Return the cells as float64 weights, each finite and not negative."""
    try:
        weights = numbers(cells).astype(np.float64, copy=False)
    except NotANumberError as error:
        raise InputError(f"{error} {fix}") from None
    wrong = ~((weights >= 0) & (weights < np.inf))
    if wrong.any():
        row = wrong.argmax()
        raise InputError(
            f"{cells.where(row)} holds {cells.shown(row)}, "
            f"but a {what} must be finite and not negative. {fix}"
        )
    return weights
