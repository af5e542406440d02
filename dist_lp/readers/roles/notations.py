"""Numbers, dates and vectors as people write them. A text that is none becomes NaN."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.ids import Ids, from_texts, is_blank, is_text, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, NotANumberError, matches, numbers
from dist_lp.readers.limits import TABLE_COLUMNS, check_limit
from dist_lp.readers.names import is_vector

DECIMAL_MARKS = ("point", "comma")
DATE_ORDERS = ("day-first", "month-first")

_CODES = "USD|EUR|GBP|JPY|CHF|CAD|AUD|CNY|INR|BRL|SEK|NOK|DKK|PLN|MXN|RMB|Rs\\.?|kr\\.?"
_CURRENCY = rf"[A-Z]{{0,2}}\p{{Sc}}|{_CODES}"
_AMOUNT = (
    rf"^(?P<open>\(?[-+−]?) ?(?P<before>{_CURRENCY}|) ?(?P<sign>\(?[-−]?) ?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?(?:[eE][-+]?\d+)?)\)? ?"
    rf"(?P<after>{_CURRENCY}|%|\b\pL|[kKMm\p{{Han}}]|[\pL°][\pL/²³]+\d?\.?|)(?P<close>\)?-?)$"
)
# Groups have three digits, or two before the last one in India.
_GROUPED = r"^(\d*|[1-9]\d{{0,2}}([{0}'’ ]\d{{2,3}})*[{0}'’ ]\d{{3}})([{1}]\d*)?([eE][-+]?\d+)?$"
_MOMENT = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(?P<date>.*?)"
    r"(?:(?:^|t|,? +|, at )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|[a-z]{3,4})? ?(?:[-+]\d\d:?(?:\d\d)?)?)?$"
)
_NUMBERED_DATES = {"day-first": "%d/%m", "month-first": "%m/%d"}
_PLAIN_DATES = ("%d/%b/%y", "%b/%d/%y", "%d/%b/%Y", "%b/%d/%Y", "%Y/%m/%d", "%Y/%b/%d", "%d%b%Y")
_MONTHS = ("%Y/%m", "%m/%Y", "%b/%y", "%b/%Y")
_EARLIEST, _LATEST = -150_000, 2_940_000  # days from 1970: the years 1559 and 9999
_YEAR = 365.2425
_SPARK = {"type", "size", "indices", "values"}
_PUNCTUATION = r"np\.\w+|tensor|array|dtype=[\w.]+|[][(){},;|]"
_NUMBER = r"[-+]?\d*\.?\d+(e[-+]?\d+)?"
# Without brackets. A plain comma or space parts numbers only if two have a point: 1,200.5 is one.
_BARE = rf"(?i)^{_NUMBER}((, |; ?|\|){_NUMBER})+$"
_POINTED = rf"(?i)^{_NUMBER}([,;| ]+{_NUMBER})+$"


def may_have_thousands(texts: Ids) -> bool:
    """Whether each point in some plain numbers could part thousands, as in `1.013`."""
    pointed = matches(texts, r"\.")
    return bool(pointed.any() and matches(texts, r"^-?[1-9]\d{0,2}\.\d{3}$")[pointed].all())


def amounts(texts: Ids, mark: str) -> tuple[Array, Array]:
    """Return the value of each text, such as `($1,200.50)` or `12 %`, and the unit beside it."""
    parts = _parts(pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKC"), " +", " "), _AMOUNT)
    thousands, decimal = (",", ".") if mark == "point" else (".", ",")
    digits = pc.replace_substring_regex(parts["digits"], f"[{thousands}'’ ]", "")
    valid = matches(parts["digits"], _GROUPED.format(thousands, decimal))
    values = _floats(pc.replace_substring(digits, ",", "."), valid & ~is_blank(digits), np.nan)
    for place in ("open", "sign", "close"):
        values = np.where(matches(parts[place], "[-−(]"), -np.abs(values), values)
    before, after = (np.array(parts[place].to_pylist(), str) for place in ("before", "after"))
    return np.where(after == "%", values / 100, values), np.char.add(before, after)


def days(texts: Ids, order: str) -> Array:
    """Return the days since 1970, by the clock that is written. A time alone is on day 0."""
    parts = _parts(pc.utf8_lower(pc.utf8_normalize(texts, "NFKC")), _MOMENT)
    dates = pc.replace_substring_regex(parts["date"], r"(\d)(st|nd|rd|th)\b|(sep)t\b", r"\1\3")
    dates = pc.utf8_trim(pc.replace_substring_regex(dates, r"[-/.,年月日\s]+", "/"), "/")
    whole = np.where(is_blank(dates) & ~is_blank(parts["hour"]), 0.0, np.nan)
    numbered = _NUMBERED_DATES[order]
    for form in (f"{numbered}/%y", f"{numbered}/%Y", *_PLAIN_DATES, *_MONTHS):
        if np.isnan(whole).any():
            parsed = pc.strptime(dates, form, "s", error_is_null=True)
            found = to_numbers(parsed.cast(pa.int64())) / 86_400
            valid = ~is_blank(parsed) & (found > _EARLIEST) & (found < _LATEST)
            whole = np.where(np.isnan(whole) & valid, found, whole)
    # Neither the number 2020.5 nor the version 1.2.10 is a date.
    whole[matches(texts, r"^(\d+[., ]\d+|\d\.\d+\.\d\d?|\d\d?\W\d+\W\d)$")] = np.nan
    hour, minute, second = (
        _floats(parts[name], ~is_blank(parts[name]), 0) for name in ("hour", "minute", "second")
    )
    hour = np.where(is_blank(parts["half"]), hour, hour % 12 + 12 * matches(parts["half"], "pm"))
    return np.asarray(whole + (hour + (minute + second / 60) / 60) / 24)


def date_parts(moments: Array) -> Array:
    """Return the columns that `DATE_PARTS` names, for days since 1970."""
    season, hour = 2 * np.pi * moments / _YEAR, 2 * np.pi * (moments % 1)
    weekday = (np.floor(moments) + 3) % 7  # from Monday
    parts = moments, np.sin(season), np.cos(season), weekday, weekday // 5
    return np.column_stack([*parts, np.sin(hour), np.cos(hour)])


def _parts(texts: Ids, pattern: str) -> dict[str, Ids]:
    """Return the pattern's groups, which are empty where it does not match."""
    found = pc.extract_regex(texts, pattern)
    return {name: found.field(name) for name in found.type.names}


def _floats(texts: Ids, chosen: Array, otherwise: float) -> Array:
    values = np.full(len(texts), otherwise, np.float64)
    values[chosen] = to_numbers(take_ids(texts, chosen).cast(pa.float64()))
    return values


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
