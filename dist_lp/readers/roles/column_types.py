"""The type of a column that holds more than plain numbers, from the counts of its values."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import Reading
from dist_lp.errors import InputError
from dist_lp.ids import Ids, concat_ids, quote, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import is_in
from dist_lp.readers.names import MISSING
from dist_lp.readers.roles.categories import UNSPACED, category_key, hashes_of, split_words
from dist_lp.readers.roles.notations import DATE_ORDERS, DECIMAL_MARKS, amounts, days, matches

_SAMPLED_VALUES = 5000
_SAMPLED_CHARACTERS = 400
_FEW = 20  # distinct values: so few can be categories, whatever they look like
_MOST = 0.9
_MOST_MARKS = 8
_ALL_CATEGORIES = 100  # up to so many each get a column
_COMMONEST_CATEGORIES = 50  # and so many of more
_WORDS = {"category": 100, "text": 300}
_TEXT_WORDS = 3  # in a cell, on average
_NAME_WORDS = 5  # the same, under a header that announces names
_NAMES = re.compile(r"name|address", re.I)
_SYMBOL = re.compile(r"[A-Z]{3}|.*\W")  # a unit that may be left out, unlike the k of 1.2k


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
    def merged(cls, parts: list["Values"]) -> "Values":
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


def is_absent(texts: Ids) -> Array:
    return is_in(pc.utf8_lower(texts), MISSING)


def is_word(texts: Ids) -> Array:
    """Mark what, among numbers or dates, can only mean that there is none: `unknown`, `-`."""
    return ~matches(texts, r"(?i)[1-9]|0$|^[^#]*0|^[-+]?inf(inity)?$")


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
        if read.all() or (many and filled.share(explained) >= _MOST):
            return name
    return None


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


def number_reading(values: Values, preferred: list[str]) -> Reading:
    """`preferred` are the notations that hold, in turn, if the values allow several."""
    filled = values.filled
    best = filled.best(DECIMAL_MARKS)
    mark = next(own for own in (*preferred, *best) if own in best)
    numbers, units = amounts(filled.texts, mark)
    read = ~np.isnan(numbers)
    shares = {unit: filled.share(read & (units == unit)) for unit in sorted(set(units) - {""})}
    unit = max(shares, key=shares.__getitem__, default="")
    if unit and not _SYMBOL.fullmatch(unit) and shares[unit] < _MOST * filled.share(read):
        unit = ""
    return Reading("number", 1, mark, str(unit), _marks(filled))


def date_reading(title: str, values: Values, preferred: list[str]) -> Reading:
    filled = values.filled
    best, reading = filled.best(DATE_ORDERS), Reading("date", marks=_marks(filled))
    first, second = (filled.parsed[order] for order in DATE_ORDERS)
    if np.array_equal(first, second, equal_nan=True):
        return reading
    if matches(filled.texts, r"^\d+\.\d+\.").any():
        preferred = [*preferred, "day-first"]
    for order in DATE_ORDERS:  # the first of each month, rather than twelve days of each January
        dates = filled.parsed[order][~np.isnan(filled.parsed[order])].astype("datetime64[D]")
        if len(dates) > 2 and (dates == dates.astype("datetime64[M]")).all():
            preferred = [*preferred, order]
    if not (orders := best if len(best) == 1 else [own for own in preferred if own in best]):
        raise InputError(
            f"Column {title} holds dates such as {quote(filled.texts[0].as_py())}, and none shows "
            "whether the day or the month comes first. Pass --date-order day-first or month-first."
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
    if kind == "category" and len(rows) <= _ALL_CATEGORIES:
        return Reading(kind, categories=sorted(rows))
    common = [text for text, count in rows.most_common(_COMMONEST_CATEGORIES) if count > 1]
    owners, codes, words = split_words(values.texts)
    holders = np.bincount(codes, minlength=len(words))
    weights = np.bincount(codes, values.counts[owners], len(words))
    ranked = sorted(zip(-weights, words.to_pylist(), holders, strict=True))
    shared = [word for _, word, count in ranked if count > 1][: _WORDS[kind]]
    categories = sorted(common) if kind == "category" else []
    return Reading(kind, categories=categories, words=sorted(shared), hashed=True)


def preferences(options: ReadOptions, proved: set[str], stored: Reading | None) -> list[str]:
    """Return the notations that settle an ambiguous column, the weightiest first."""
    agreed = [own for pair in (DECIMAL_MARKS, DATE_ORDERS) for own in pair if not proved >= {*pair}]
    shown = [own for own in agreed if own in proved]
    return [options.decimal, options.date_order, *shown, stored.notation if stored else ""]
