"""What a label means: no label, a class however it is spelled, several tags, a number or a mark."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from decimal import Context, Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError, note
from dist_lp.ids import (
    TEXT,
    Ids,
    as_ids,
    as_texts,
    from_numbers,
    from_texts,
    is_text,
    quote,
    show,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import parse_numbers, whole_numbers
from dist_lp.readers.escaping import is_date, is_rewritten
from dist_lp.readers.limits import CLASSES, check_limit
from dist_lp.readers.names import MISSING, key

_NO_LABEL = MISSING | {"\\n", "(blank)", "n.a.", "n.a"}
_PLACEHOLDERS = {
    *("unknown", "unk", "unlabelled", "unlabeled", "nolabel", "unassigned", "unclassified"),
    *("unannotated", "uncategorized", "undefined", "unset", "missing", "tbd", "todo", "pending"),
    *("notlabeled", "notlabelled", "notavailable", "nil"),
}
_YES = {"1", "yes", "y", "t", "x", "✓", "✔", "pos", "positive"}
_NO = {"0", "-1", "no", "n", "f", "neg", "negative"}
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*|,(?!\d{3}$)\d+)?|\.\d+)(e[-+]?\d{1,2})?")
_NINES = re.compile(r"-?9{2,}(\.9+)?")
_SEPARATORS = "|;#, "


@dataclass(frozen=True)
class LabelColumn:
    """The filled cells of a column of labels, and what else bears on their meaning."""

    name: str
    labels: Ids
    owners: Array  # the row of each
    has_blanks: bool  # whether other rows are left empty
    is_whole: bool | None  # whether every node has a row, if that is known
    one_row_each: bool  # whether no id has several rows
    written: bool  # whether the cells come from text
    in_array: bool
    missing_label: str | None
    stored: Ids | None  # the classes or numbers that the store has


def spelling(label: str) -> str:
    """Return the same for `Ship` and `ship`, `TRUE` and `true`, or `1`, `01` and `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    text = {"true": "1", "false": "0"}.get(text, text).removesuffix(".")
    if _NUMBER.fullmatch(text):
        return f"{Decimal(text.replace(',', '.')).normalize(Context(len(text))):f}"
    return text


def spelled_like(labels: Ids, classes: Ids) -> Ids:
    """Write each label as the one of `classes` that it spells, if there is just one."""
    coded, stored = labels.dictionary_encode(), as_texts(classes)
    written = as_texts(coded.dictionary)
    if not (others := set(written) - set(stored)):
        return labels
    groups = _by_spelling(stored)
    alike = {label: groups.get(spelling(label), []) for label in others}
    found = {label: group[0] for label, group in alike.items() if len(group) == 1}
    if not found:
        return labels
    return from_texts(found.get(label, label) for label in written).take(coded.indices)


def _by_spelling(labels: Iterable[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for label in labels:
        groups.setdefault(spelling(label), []).append(label)
    return groups


def _counts(labels: Ids) -> Counter[str]:
    counted = pc.value_counts(labels)
    return Counter(dict(zip(as_texts(counted.field(0)), counted.field(1).to_pylist(), strict=True)))


def _rewritten(labels: Ids, meanings: Mapping[str, list[str]]) -> tuple[Array, Ids]:
    """Put none, one or several labels in place of each. Return their entries, and the labels."""
    if not meanings:
        return np.arange(len(labels)), labels
    coded = labels.dictionary_encode()
    lists = [meanings.get(label, [label]) for label in as_texts(coded.dictionary)]
    values = from_texts(label for own in lists for label in own)
    offsets = from_numbers(np.cumsum([0, *map(len, lists)]))
    values = values if is_text(labels) else values.cast(labels.type)
    rewritten = pa.LargeListArray.from_arrays(offsets, values).take(coded.indices)
    return to_numbers(pc.list_parent_indices(rewritten)), rewritten.flatten()


def as_classes(column: LabelColumn, multi_label: bool) -> tuple[Array, Ids]:
    """Return the entries of `column` that hold a class, once for each, and those classes."""
    if not multi_label and not (column.stored is not None and len(column.stored)):
        _refuse_measurements(column.name, column.labels)
    check_limit(
        column.name, len(column.labels.unique()), CLASSES, "classes", "Check --label-column."
    )
    counts = _counts(column.labels)
    stored = [] if column.stored is None else as_texts(column.stored.unique())
    meanings: dict[str, list[str]] = {mark: [] for mark in _missing_marks(column, counts, stored)}
    if meanings:
        rows = sum(counts.pop(mark) for mark in meanings)
        if not column.in_array:
            note(f"{rows:,} rows of {column.name} hold a mark for no label.")
    if column.missing_label is None:
        has_blanks = column.has_blanks or bool(meanings)
        _refuse_placeholder(replace(column, has_blanks=has_blanks), counts, stored)
    tags = _tags(column.name, counts, stored, multi_label, column.one_row_each)
    entries, labels = _rewritten(column.labels, meanings | tags)
    if (column.written or tags) and is_text(labels):
        whole = whole_numbers(labels)
        labels = labels if whole is None else whole
    if width := _indicator_width(column.owners[entries], labels):
        ones = np.flatnonzero(to_numbers(labels))
        entries, labels = entries[ones], from_numbers(ones % width)
    return entries, _one_spelling(column.name, labels, stored)


def _missing_marks(column: LabelColumn, counts: Counter[str], stored: list[str]) -> list[str]:
    """`--missing-label` replaces the default marks, but for an array's -1."""
    marks = [label for label in counts if label.casefold() in _NO_LABEL or spelling(label) == "-1"]
    others = [label for label in dict.fromkeys([*counts, *stored]) if label not in marks]
    if column.missing_label is not None:
        marks = ["-1"] if column.in_array and column.missing_label and "-1" in counts else []
    classes = set(map(spelling, stored if marks else ()))
    return [
        mark
        for mark in marks
        if spelling(mark) not in classes
        and _is_missing(mark, others, counts[mark] / counts.total(), column)
    ]


def _is_missing(mark: str, others: list[str], share: float, column: LabelColumn) -> bool:
    """A default mark means no label, unless it looks like one of the `others`."""
    spellings = set(map(spelling, others))
    if spelling(mark) == "-1":
        if spellings == {"1"}:
            return column.in_array and column.stored is None and share > 0.8
        if column.in_array:
            return True
        if any(other[:1] == "-" and _NUMBER.fullmatch(other) for other in spellings):
            return False
        if "+1" in others:
            return False
        fits = spellings == {"0", "1"} and column.stored is None
    elif mark == "NA":
        fits = len(others) > 1 and all(re.fullmatch("[A-Z]{2}", other) for other in others)
    else:
        fits = mark.casefold() == "none" and not all(map(_NUMBER.fullmatch, spellings))
    if not fits:
        return True
    if column.has_blanks:
        return False
    if share > 0.5 and mark != "none":
        return True
    if spelling(mark) == "-1" and column.is_whole is not None:
        return column.is_whole
    if share <= 0.5 and (mark == "NA" or (mark.isalpha() and not column.is_whole)):
        return False
    raise _class_or_none(column.name, mark, share)


def _class_or_none(name: str, label: str, share: float) -> InputError:
    return InputError(
        f"In {name}, {share:.0%} of the labels are {quote(label)}, which may mean no label. If it "
        f"does, pass --missing-label {label!r}. If it does not, pass --missing-label ''."
    )


def _refuse_placeholder(column: LabelColumn, counts: Counter[str], stored: list[str]) -> None:
    """The commonest label may be what stands on the unlabelled rows."""
    if not counts:
        return
    ((label, count),), rows = counts.most_common(1), counts.total()
    own = spelling(label)
    if count < 2 or 3 * count <= rows or own in map(spelling, stored):
        return
    others = set(map(spelling, [*counts, *stored])) - {own}
    if not others or (column.has_blanks and key(label) not in _PLACEHOLDERS):
        return
    numbers = [float(other) for other in others if _NUMBER.fullmatch(other)]
    if not _NUMBER.fullmatch(own):
        stands_out = len(numbers) == len(others) > 1 or key(label) in _PLACEHOLDERS
        stands_out |= not any(map(str.isalnum, label)) and all(o[:1].isalnum() for o in others)
    elif len(numbers) == len(others):
        gap = max(min(numbers) - float(own), float(own) - max(numbers))
        stands_out = len(others) > 1 and gap > 5 * np.ptp(numbers) and 2 * count > rows
        stands_out |= bool(_NINES.fullmatch(own)) and gap > np.ptp(numbers)
    else:
        stands_out = len(others) > 1 and not numbers
    is_code = own != "0" and len(numbers) == len(others)
    nearly_all = column.is_whole and not stored and len(others) > 1 and count >= 0.85 * rows
    if stands_out or (nearly_all and not is_code):
        raise _class_or_none(column.name, label, count / rows)


def _refuse_measurements(name: str, labels: Ids) -> None:
    """Codes of classes recur, or are small, or use most of the numbers up to the largest."""
    texts = pc.utf8_trim(labels.unique().cast(TEXT), "%$€£ ")
    texts = pc.replace_substring_regex(texts, r",(\d{3})", r"\1")
    values = parse_numbers(texts, False)
    values = parse_numbers(texts, True) if values is None else values
    if values is None or len(values := values[np.isfinite(values) & (values != -1)]) < 5:
        return
    counted = pc.value_counts(labels)
    count, rows = len(values), int(np.sort(to_numbers(counted.field(1)))[:-1].sum()) + 1
    if np.array_equal(values, values.round()):
        largest = np.abs(values).max()
        are_codes = largest <= 300 or largest < 1.8 * count or np.ptp(values) < count
        is_measured = not are_codes and count >= 15 and (3 * count > rows or count > 500)
    else:
        is_measured = count > 0.7 * rows or count >= 30
    if is_measured:
        raise InputError(
            f"The labels in {name} are {count:,} different numbers: {show(counted.field(0), 3)}. "
            "To estimate numbers, pass --numeric. If they are classes, put a letter before each."
        )


def _tags(
    name: str, counts: Counter[str], stored: list[str], multi_label: bool, one_row_each: bool
) -> dict[str, list[str]]:
    """Return the tags of each cell that lists some: as `['a', 'b']`, or as `a|b`."""
    known = {*counts, *stored}
    cells = sorted(counts.keys() - set(stored))
    if lists := {cell: tags for cell in cells if (tags := _listed(cell)) is not None}:
        return lists
    for separator in _SEPARATORS if one_row_each else "":
        parts = {cell: [tag.strip() for tag in cell.split(separator)] for cell in cells}
        parts = {cell: tags for cell, tags in parts.items() if len(tags) > 1 and all(tags)}
        of_classes = [c for c, tags in parts.items() if known.issuperset(tags)]
        if multi_label and parts and (of_classes or (separator != " " and not stored)):
            return parts
        if of_classes and separator != " " and not all(map(_NUMBER.fullmatch, parts)):
            raise InputError(
                f"In {name}, {quote(of_classes[0])} looks like several labels. Pass --multi-label, "
                f"or write it without {quote(separator)} if it is a class of its own."
            )
    return {}


def _listed(cell: str) -> list[str] | None:
    if cell[:1] not in "[({" or cell[-1:] not in "])}":
        return None
    cell = re.sub(r"(?<=['\d.])\s+(?=['\d])", ", ", cell) if "," not in cell else cell  # NumPy's
    try:
        tags = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None
    if not isinstance(tags, list | tuple | set):
        return None
    tags = sorted(tags, key=str) if isinstance(tags, set) else tags
    return [text for tag in tags if tag is not None and (text := str(tag).strip())]


def _indicator_width(owners: Array, labels: Ids) -> int:
    """Return the number of classes if each row lists a 0 or a 1 for each, or else 0."""
    if is_text(labels) or len(owners) < 2 or owners[0] != owners[1]:
        return 0
    widths = np.unique(np.unique(owners, return_counts=True)[1])
    return int(widths[0]) if len(widths) == 1 and np.isin(to_numbers(labels), (0, 1)).all() else 0


def _one_spelling(name: str, labels: Ids, stored: list[str]) -> Ids:
    """Spell each class as the store does, or else as most rows do.

    Short codes such as `a` and `A`, and numbers such as `1.1` and `1.10`, may be two classes.
    """
    labels = spelled_like(labels, from_texts(stored))
    known = set(stored)
    new = [label for label, _ in _counts(labels).most_common() if label not in known]
    classes, meanings = _by_spelling(stored if new else ()), dict[str, list[str]]()
    for own, group in _by_spelling(new).items():
        if own in classes:
            raise InputError(
                f"In {name}, {quote(group[0])} could be any of the classes "
                f"{show(as_ids(classes[own]))}. Spell it as the one that it is."
            )
        if group[1:] and len(group[0]) > 2 and not _NUMBER.fullmatch(group[0].casefold()):
            meanings |= {other: [group[0]] for other in group[1:]}
    if meanings:
        note(f"In {name}, {len(meanings):,} spellings of a class are read as its commonest.")
    if new and stored:
        _refuse_dates(name, from_texts(new), from_texts(stored))
    return _rewritten(labels, meanings)[1]


def _refuse_dates(name: str, new: Ids, stored: Ids) -> None:
    """A spreadsheet saves the class `1-2` as `02-Jan`."""
    dates = new.filter(is_date(new))
    fragile = stored.filter(pc.and_not(is_rewritten(stored), is_date(stored)))
    if len(dates) and len(fragile):
        raise InputError(
            f"In {name}, a spreadsheet seems to have made dates of labels: {show(dates)}. The "
            f"store has {show(fragile)}. Type an apostrophe before each, or format them as text."
        )


def as_numbers(column: LabelColumn) -> tuple[Array, Ids]:
    """Refuse a number that stands for no label: one far from the rest, or on nearly all rows."""
    given = to_numbers(column.labels)
    stored = np.empty(0) if column.stored is None else to_numbers(column.stored)
    values, counts = np.unique(np.append(given, stored), return_counts=True)
    ends = ((0, values[1:]), (-1, values[:-1]))
    for end, others in ends if column.missing_label is None and len(values) > 3 else ():
        value, count = float(values[end]), int(counts[end])
        text, gap = f"{value:.15g}", np.abs(others - value).min() / np.ptp(others)
        is_code = bool(_NINES.fullmatch(text))
        only_negative = (is_code or value == -1) and value < 0 <= others.min()
        stands_out = (
            (is_code and gap > 1)
            or (only_negative and (is_code or (count > 1 and others.max() > 10)))
            or (count > 1 and gap > 5 and len(others) >= 5)
        )
        fills = column.is_whole and not column.has_blanks and count >= 0.85 * counts.sum()
        if (stands_out or fills) and value not in stored:
            raise _class_or_none(column.name, text, count / len(given))
    return np.arange(len(given)), column.labels


def are_marks(values: Ids) -> bool:
    """Whether a lone column holds a mark for each row, rather than the ids of the positives."""
    kinds = values.unique() if len(values[:100].unique()) <= 4 else None
    if kinds is None or not 0 < len(kinds) <= 4:
        return False
    spellings = set(map(spelling, as_texts(kinds))) - _NO_LABEL
    if spellings <= {"1", "0", "-1", "yes", "no"}:
        return len(values) > 2 or not all(map(str.isdecimal, as_texts(kinds)))
    return len(values) > 2 * len(kinds)


def is_mark(cell: str) -> bool:
    return spelling(cell) in _YES | _NO


def as_marks(name: str, labels: Ids, any_word: bool = False) -> tuple[Array, Ids]:
    """Return the entries that hold a mark, and 1 for each positive and 0 for each other.

    With `any_word`, one such as `fraud` marks the positives if nothing else does.
    """
    coded = labels.dictionary_encode()
    spellings = [spelling(label) for label in as_texts(coded.dictionary[:1000])]
    nothing = _NO_LABEL | _PLACEHOLDERS | ({"-1"} if "0" in spellings else set())
    positive = set(spellings) - nothing - _NO
    is_clear = positive <= _YES or (any_word and len(positive) == 1)
    if not is_clear or len(coded.dictionary) > len(spellings):
        raise InputError(
            f"It is not clear which rows of {name} are positive, as they are marked "
            f"{show(coded.dictionary)}. Mark each positive 1 and each other row 0, or list only "
            "the ids of the positives."
        )
    meanings = [-1 if own in nothing else int(own in positive) for own in spellings]
    marks = np.array(meanings, np.int64)[to_numbers(coded.indices)]
    return np.flatnonzero(marks >= 0), from_numbers(marks[marks >= 0])
