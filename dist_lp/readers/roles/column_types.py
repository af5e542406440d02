"""The type of a column that holds more than plain numbers, and its values as numbers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.schema import DATE_PARTS, HASHED_COLUMNS, NUMERIC, FeatureSchema, Reading
from dist_lp.errors import InputError, OptionError, note
from dist_lp.ids import (
    Ids,
    concat_ids,
    find,
    from_texts,
    is_blank,
    quote,
    take_ids,
    text_buffers,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, is_absent, is_in, matches, spelled
from dist_lp.readers.names import is_missing
from dist_lp.readers.roles.notations import (
    DATE_ORDERS,
    DECIMAL_MARKS,
    amounts,
    days,
)
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Table

_SAMPLED_VALUES = 5000
_SAMPLED_CHARACTERS = 400
_FEW = 20  # distinct values: so few can be categories, whatever they look like
_MOST = 0.9
_MOST_MARKS = 8
_LEAST_FORMS, _CODE_SHARE = 3, 0.02  # of the values that are no numbers, in a column of codes
_ALL_CATEGORIES = 100  # up to so many each get a column
_MOST_COLUMNS = 150  # for the common words and categories of a column that has more
_LEAST_SHARE = 0.001  # of the rows, for a category that is common
_WORDS = {"category": 100, "text": 300}
_TEXT_WORDS = 3  # in a cell, on average
_NAME_WORDS = 5  # the same, under a header that announces names
_NAMES = re.compile(r"name|address", re.I)
_BESIDE_TEXTS = 4  # so many categories or dates, or half as many numbers, leave the texts to lead
_SYMBOL = re.compile(r"[A-Z]{3}|.*\W")  # a unit that may be left out, unlike the k of 1.2k
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # scripts without spaces between words


@dataclass(frozen=True)
class FeatureColumns:
    id: int | None
    readings: dict[int, Reading]  # of the features, in the order of the matrix
    texts: list[int]
    counted: frozenset[int] = frozenset()  # the features that hold more than plain numbers


@dataclass(frozen=True)
class Values:
    """A column's distinct values, with their counts.

    Of many values, those with the least hashes are kept: a fair sample with exact counts, and the
    same however the rows are partitioned.
    """

    texts: Ids
    counts: Array

    @classmethod
    def of(cls, texts: Ids) -> "Values":
        texts = pc.utf8_slice_codeunits(texts, 0, _SAMPLED_CHARACTERS)
        return cls.merged([cls(texts, np.ones(len(texts)))])

    @classmethod
    def merged(cls, parts: Sequence["Values"]) -> "Values":
        coded = concat_ids([part.texts for part in parts]).dictionary_encode()
        counts = np.bincount(to_numbers(coded.indices), np.concatenate([p.counts for p in parts]))
        kept = np.arange(len(counts))
        if len(kept) > _SAMPLED_VALUES:
            order = np.where(is_absent(coded.dictionary), 0, hashes_of(coded.dictionary))
            kept = np.sort(np.argsort(order)[:_SAMPLED_VALUES])
        return cls(take_ids(coded.dictionary, kept), counts[kept])

    @cached_property
    def filled(self) -> "Values":
        kept = ~is_absent(self.texts)
        return Values(take_ids(self.texts, kept), self.counts[kept])

    def share(self, chosen: Array) -> float:
        return float(self.counts[chosen].sum() / max(self.counts.sum(), 1))

    @property
    def distinct_share(self) -> float:
        return len(self.counts) / max(float(self.counts.sum()), 1)

    @cached_property
    def mean_words(self) -> float:
        words = pc.count_substring_regex(self.texts, rf"[{UNSPACED}]{{1,2}}|[^\s{UNSPACED}]+")
        return float(to_numbers(words) @ self.counts / max(self.counts.sum(), 1))

    @cached_property
    def parsed(self) -> dict[str, Array]:
        """The values as numbers and as dates, in each notation."""
        numbers = {mark: amounts(self.texts, mark)[0] for mark in DECIMAL_MARKS}
        return numbers | {order: days(self.texts, order) for order in DATE_ORDERS}

    def best(self, notations: tuple[str, ...]) -> list[str]:
        """Return the notations that read the most cells."""
        shares = [self.share(~np.isnan(self.parsed[notation])) for notation in notations]
        return [own for own, share in zip(notations, shares, strict=True) if share == max(shares)]


def is_word(texts: Ids) -> Array:
    """Mark what, among numbers or dates, can only mean that there is none: `unknown`, `-`."""
    is_no_date = matches(texts, r"^0000-00-00")  # as MySQL writes it
    return is_no_date | ~matches(texts, r"(?i)^[^#]*\p{Nd}|^[-+]?inf(inity)?$")


def parsed_type(values: Values) -> str | None:
    """Return number or date, if nearly all values are that, besides a few words for none."""
    filled = values.filled
    words = is_word(filled.texts)
    if words.all():
        return None
    for name, notations in (("date", DATE_ORDERS), ("number", DECIMAL_MARKS)):
        read = np.any([~np.isnan(filled.parsed[notation]) for notation in notations], axis=0)
        many = read.sum() > min(_FEW, filled.counts[read].sum() / 2) and words.sum() < read.sum()
        explained = read | words if words.sum() <= _MOST_MARKS else read
        if (read.all() and (name == "date" or _have_one_unit(filled))) or (
            many and filled.share(explained) >= _MOST
        ):
            return None if name == "number" and _are_codes(filled, read | words) else name
    return None


def _are_codes(filled: Values, read: Array) -> bool:
    """Postcodes, house numbers and tickets have no fractions, and too many forms for typos."""
    if matches(filled.texts, r"\d[.,]\d|\p{Sc}").any():
        return False
    numbers, units = amounts(filled.texts, DECIMAL_MARKS[0])
    others = ~read | matches(filled.texts, r"^\d+[a-f]$")
    if np.count_nonzero(others) >= _LEAST_FORMS and filled.share(others) >= _CODE_SHARE:
        return True
    return len(set(units[~np.isnan(numbers)])) > _MOST_MARKS


def _have_one_unit(filled: Values) -> bool:
    """`1st` and `2nd` do not, nor do `1` and `2a`."""
    units = set(amounts(filled.texts, DECIMAL_MARKS[0])[1])
    return len(units) == 1 or all(_SYMBOL.fullmatch(unit) for unit in units - {""})


def proved_notations(columns: list[Values]) -> set[str]:
    """Return the notations that some column of a file can only be in."""
    proved = set()
    for values in columns:
        filled, kind = values.filled, parsed_type(values)
        best = filled.best(DATE_ORDERS if kind == "date" else DECIMAL_MARKS) if kind else []
        # Whoever writes 1.250 with its zero, but 950 without decimals, means thousands.
        zero, bare = matches(filled.texts, r"\.\d\d0\b"), matches(filled.texts, r"^\D*[1-9]\d*\D*$")
        if len(best) == 1:
            proved.add(best[0])
        elif kind == "number" and zero.any() and bare.any():
            proved.add("comma")
    return proved


def number_reading(values: Values, stated: str, preferred: list[str]) -> Reading:
    """`preferred` are the notations that hold, in turn, if the values allow several."""
    filled = values.filled
    best = filled.best(DECIMAL_MARKS) if stated == "auto" else [stated]
    mark = next(own for own in (*preferred, *best) if own in best)
    numbers, units = amounts(filled.texts, mark)
    read = ~np.isnan(numbers)
    shares = {unit: filled.share(read & (units == unit)) for unit in sorted(set(units) - {""})}
    unit = max(shares, key=shares.__getitem__, default="")
    if unit and not _SYMBOL.fullmatch(unit) and shares[unit] < _MOST * filled.share(read):
        unit = ""
    return Reading("number", 1, mark, str(unit), _marks(filled))


def date_reading(title: str, values: Values, stated: str, preferred: list[str]) -> Reading:
    filled = values.filled
    best = filled.best(DATE_ORDERS) if stated == "auto" else [stated]
    reading = Reading("date", len(DATE_PARTS), marks=_marks(filled))
    first, second = (filled.parsed[order] for order in DATE_ORDERS)
    if stated == "auto" and np.array_equal(first, second, equal_nan=True):
        return reading
    if matches(filled.texts, r"^\d+\.\d+\.").any():
        preferred = [*preferred, "day-first"]
    for order in DATE_ORDERS:  # the first of each month, rather than twelve days of each January
        dates = filled.parsed[order][~np.isnan(filled.parsed[order])].astype("datetime64[D]")
        if len(dates) > 2 and (dates == dates.astype("datetime64[M]")).all():
            preferred = [*preferred, order]
    if not (orders := best if len(best) == 1 else [own for own in preferred if own in best]):
        raise InputError(
            f"no date in the column {quote(title)} shows whether the day or the month comes "
            "first. Pass --date-order day-first, or month-first."
        )
    return replace(reading, notation=orders[0])


def _marks(filled: Values) -> list[str]:
    return sorted(take_ids(filled.texts, is_word(filled.texts)).to_pylist())[:_MOST_MARKS]


def word_type(title: str, values: Values) -> str:
    """Tell categories, which recur, from texts and ids, which do not."""
    filled = values.filled
    if not len(filled.counts):
        return "empty"
    least_words = _NAME_WORDS if _NAMES.search(title) else _TEXT_WORDS
    if filled.mean_words >= least_words and filled.distinct_share > 0.5:
        return "text"
    is_key = len(filled.counts) > _FEW and filled.distinct_share >= _MOST
    return "id" if is_key else "category"


def word_reading(kind: str, values: Values) -> Reading:
    """Few categories get a column each. Many are read by their words too, as texts are."""
    if kind not in _WORDS:
        return Reading(kind)
    texts, rows, spellings = values.texts.to_pylist(), Counter[str](), dict[str, str]()
    for count, text in sorted(zip(-values.counts, texts, strict=True)):
        rows[spellings.setdefault(category_key(text), text)] -= count
    missing = values.share(is_blank(values.texts)) if len(texts) < _SAMPLED_VALUES else 0.0
    if kind == "category" and len(rows) <= _ALL_CATEGORIES:
        return Reading(kind, categories=sorted(rows), missing=missing)
    owners, codes, words = split_words(values.texts)
    holders = np.bincount(codes, minlength=len(words))
    weights = np.bincount(codes, values.counts[owners], len(words))
    ranked = sorted(zip(-weights, words.to_pylist(), holders, strict=True))
    shared = [word for _, word, count in ranked if count > 1][: _WORDS[kind]]
    common = rows.most_common(_MOST_COLUMNS - len(shared) if kind == "category" else 0)
    categories = sorted(
        text for text, count in common if count > max(1, _LEAST_SHARE * rows.total())
    )
    return Reading(kind, categories=categories, words=sorted(shared), hashed=True, missing=missing)


def typed_columns(
    table: Table,
    columns: FeatureColumns,
    counts: dict[int, Values],
    workspace: Workspace,
    schema: FeatureSchema | None,
    decimal_comma: bool,
) -> tuple[FeatureColumns, dict[int, str]]:
    """Give the counted columns their readings. Also return the problem of each that can have none.

    With a `schema`, the types are settled, but each file has its own notation.
    """
    options, readings, problems = workspace.options, dict(columns.readings), {}
    earlier = dict(workspace.stored.titled) if workspace.stored else {}
    free = {c: values for c, values in counts.items() if readings[c].type in NUMERIC}
    proved = proved_notations(list(free.values())) | ({"comma"} if decimal_comma else set())
    for pair in (DECIMAL_MARKS, DATE_ORDERS):
        proved -= set(pair) if proved.issuperset(pair) else set()
    for column, values in counts.items():
        title, given = table.header[column] if table.header else str(column + 1), readings[column]
        stored = given if schema else earlier.get(title, Reading())
        kind = parsed_type(values) if column in free else given.type
        if schema is not None and kind != given.type:
            kind = given.type
            words = (
                is_word(values.texts) & ~is_absent(values.texts) & ~is_in(values.texts, given.marks)
            )
            if values.share(words) > 0.5:
                problems[column] = (
                    f"Column {table.title(column)} of {table.name} holds words, but the store has "
                    f"a {kind} there. Correct it, or fit the store again."
                )
        preferred = [*sorted(proved), stored.notation]
        try:
            if kind == "date":
                readings[column] = date_reading(title, values, options.date_order, preferred)
            elif kind in NUMERIC:
                own = number_reading(values, options.decimal, preferred)
                readings[column] = replace(own, unit=stored.unit or own.unit) if schema else own
            elif schema is None:
                readings[column] = word_reading(kind or word_type(title, values), values)
            elif not given.hashed:
                unseen = values.counts[category_places(values.texts, given.categories) < 0].sum()
                if unseen:
                    note(f"{unseen:,.0f} rows have a new category in {table.title(column)}.")
        except InputError as error:
            readings[column], problems[column] = Reading("id"), f"{table.name}: {error}"
    columns = replace(columns, readings=readings, counted=frozenset(counts))
    if schema is None and not columns.texts and not problems:
        columns = _with_texts(columns, counts, bool(options.embedder))
    return columns, problems


def _with_texts(columns: FeatureColumns, counts: dict[int, Values], asked: bool) -> FeatureColumns:
    """Give the embedder the texts of a table that has little else, or if one is `asked` for."""
    types = {column: own.type for column, own in columns.readings.items() if own.type != "empty"}
    texts = [column for column, kind in types.items() if kind == "text"]
    others = [kind for kind in types.values() if kind not in ("text", "id")]
    if not texts and others in ([], ["category"]):  # short texts, or repeated ones
        texts = [c for c in types if _may_be_texts(columns.readings[c], counts[c], bool(others))]
    if asked and not texts:
        raise OptionError("--embedder is for texts. Name their column with --text-column.")
    if not asked and (len(others) + others.count("number") > _BESIDE_TEXTS or "vector" in others):
        return columns
    readings = {column: own for column, own in columns.readings.items() if column not in texts}
    return replace(columns, readings=readings, texts=texts)


def _may_be_texts(reading: Reading, values: Values, beside_category: bool) -> bool:
    if reading.type == "id" and beside_category:
        return False
    if values.distinct_share > 0.5:
        return values.mean_words >= _TEXT_WORDS / 2
    return reading.hashed and values.mean_words >= _TEXT_WORDS


def read_written(cells: Cells, reading: Reading, flags: str) -> Array:
    """Return the amounts in a column, or its dates as days since 1970."""
    coded = spelled(cells).dictionary_encode()
    texts, codes = coded.dictionary, to_numbers(coded.indices)
    if reading.type == "date":
        values = days(texts, reading.notation or DATE_ORDERS[0])
    else:
        values, units = amounts(texts, reading.notation)
        values = np.where((units == "") | (units == reading.unit), values, np.nan)
    stray = np.isnan(values) & ~is_word(texts)
    if stray.any():
        row, like = stray[codes].argmax(), f" in {reading.unit}" if reading.unit else ""
        raise InputError(
            f"{cells.where(row)} holds {cells.shown(row)}, which is not a {reading.type}{like} as "
            f"the others are. Correct it, or name the column in {flags}."
        )
    return np.asarray(values[codes])


def category_key(text: str) -> str:
    """`Yes` and `YES` are one category, as are `1` and `1.0`, but the codes `a` and `A` are two."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def category_places(texts: Ids, categories: list[str]) -> Array:
    """Return each text's place among `categories`, or -1.

    Libraries turn `NA` into an empty cell, so one mark for a missing value can stand for another.
    """
    places = find(from_texts(categories), texts)
    if len(others := np.flatnonzero(places < 0)) and categories:
        keys = {category_key(name): place for place, name in enumerate(categories)}
        missing = next((place for place, name in enumerate(categories) if is_missing(name)), -1)
        for row, text in zip(others, take_ids(texts, others).to_pylist(), strict=True):
            places[row] = keys.get(category_key(text), missing if is_missing(text) else -1)
    return places


def hashes_of(texts: Ids) -> Array:
    from dist_lp.kernels.texts import hash_texts

    return hash_texts(*text_buffers(texts))


def split_words(texts: Ids) -> tuple[Array, Array, Ids]:
    """Return the pairs of a text and a word that it holds, as two arrays, and the words."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN\pM]+", " ")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, f"[{UNSPACED}]", r" \0 "))
    kept = ~is_blank(lists.flatten())
    coded = take_ids(lists.flatten(), kept).dictionary_encode()
    owners, count = to_numbers(pc.list_parent_indices(lists))[kept], len(coded.dictionary) + 1
    pairs = np.unique(owners * count + to_numbers(coded.indices))
    return pairs // count, pairs % count, coded.dictionary


def encode(texts: Ids, reading: Reading) -> Array:
    """Return a row for each text: a 1 for its category, and then its words."""
    coded: pa.DictionaryArray = texts.dictionary_encode()
    places = category_places(coded.dictionary, reading.categories)
    rows = places[:, None] == np.arange(len(reading.categories))
    if reading.hashed:
        rows = np.hstack([rows, _word_rows(coded.dictionary, reading.words)])
    return np.asarray(rows[to_numbers(coded.indices)])


def _word_rows(texts: Ids, common: list[str]) -> Array:
    """A common word has its own column. Any other adds the bits of its hash, as signs."""
    from scipy.sparse import csr_array

    owners, codes, words = split_words(texts)
    holds = csr_array((np.ones(len(codes), np.float32), (owners, codes)), (len(texts), len(words)))
    places = find(from_texts(common), words)
    bits = hashes_of(words)[:, None] >> np.arange(64 - HASHED_COLUMNS, 64, dtype=np.uint64) & 1
    signs = np.where(bits, 1, -1) * (places < 0)[:, None] / np.sqrt(HASHED_COLUMNS)
    rows = np.hstack([np.zeros((len(texts), len(common))), holds @ signs], dtype=np.float32)
    known = places[codes] >= 0
    rows[owners[known], places[codes[known]]] = 1
    rows /= np.sqrt(np.maximum(np.bincount(owners, minlength=len(texts)), 1))[:, None]
    return rows
