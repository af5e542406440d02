"""Whether the first row of a text table is its header. Without evidence, the user must say."""

import re
from collections.abc import Callable
from itertools import pairwise

from dist_lp.readers import names
from dist_lp.readers.names import Expected, is_missing, is_number, key

Rows = list[list[str]]
_TEXT_HEADERS = ("text", "sentence", "title", "body", "message", "comment", "review", "question")
_ID = re.compile(r"[A-Za-z]+_(id|ID)|[A-Za-z]*[a-z]I[dD]")
_YEAR = re.compile(r"(19|20)\d\d")
_FORMS = {r"[a-z]+": "a", r"[A-Z]+": "A", r"\d+": "9"}


def is_prose(cell: str) -> bool:
    """Whether it is a few words, or as long in a script that has no spaces."""
    return len(cell.split()) > 2 or len(cell.encode()) - len(cell) > 12


def has_known_names(row: list[str], expected: Expected) -> bool:
    starts_with_id = expected.kind != "edges" and (
        key(row[0]) == "id" or bool(_ID.fullmatch(row[0]))
    )
    return starts_with_id or expected.usual_count(row) > 1 or expected.is_named(row)


def is_certain_header(row: list[str], body: Rows, expected: Expected) -> bool:
    """Whether it has the names that are expected, or those of a matrix's columns."""
    if has_known_names(row, expected) or expected.usual_count(row) == len(row):
        return True
    if len(row) == 1 and key(row[0]) in _TEXT_HEADERS:
        return True
    numbered = [str(number) for number in range(len(row))]  # as pandas heads nameless columns
    firsts = {below[0] for below in body}
    if len(row) > 1 and row == ["", *numbered[:-1]]:
        return True
    if expected.kind == "edges":
        if not len(body) == len(firsts) > 1:
            return False
        has_corner = not row[0] and len(row) > 2 and all(row[1:]) and all(firsts)
        return has_corner or (firsts <= set(row[1:]) and len(row) > 3 and not is_number(row[0]))
    if expected.kind == "scores":  # classes may be numbers, which are no probabilities
        whole = len(set(row)) == len(row) and all(map(str.isdecimal, row)) and set(row) - {"0", "1"}
        if whole and any(first.startswith(("0.", "0,", ".")) for first in firsts):
            return True
        if len(row) > 1 and (not row[0] or key(row[0]) in expected.usual):
            return True
    if expected.kind not in ("features", "scores", "joined rows"):
        return False
    counts = row if is_number(row[0]) else row[1:]  # as in `0,1,2,3` and `city,2019,2020`
    if len(counts) < 2 or not _counts_up(counts):
        return False
    if _YEAR.fullmatch(counts[0]):
        return not any(_YEAR.fullmatch(below[-1]) for below in body)
    has_fractions = any("." in cell for below in body for cell in below)
    return counts[0] == "0" and (len(counts) > 3 or (has_fractions and counts == row))


def _counts_up(cells: list[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    return all(int(b) == int(a) + 1 for a, b in pairwise(cells))


def judge_header(
    row: list[str], body: Rows, expected: Expected, occurs: Callable[[list[str]], bool]
) -> bool | None:
    """Compare the row with those below it. Return None if they do not tell.

    `occurs` says whether one of some words is a node of another input, or comes later in the file.
    """
    body = [below for below in body if len(below) >= len(row) and below != row]
    columns = [[below[i] for below in body if not is_missing(below[i])] for i in range(len(row))]
    pairs = list(zip(row, columns, strict=True))
    is_edge = expected.kind == "edges"
    if any(shares_a_cell(row, below, is_edge) for below in body):
        return False
    values = sum(map(_is_value, row))
    words = (column for cell, column in pairs if not _is_value(cell) and not is_missing(cell))
    words_above_numbers = sum(map(_holds_numbers, words))
    if words_above_numbers > values:
        return True
    if values or any(cell and is_missing(cell) for cell in row):
        return None if words_above_numbers and expected.kind == "features" else False
    if any(column and not cell for cell, column in pairs[1:]):
        return False
    if not row[0] and len(set(columns[0])) < len(body):  # so it is no index without a name
        return False
    if expected.usual_count(row):
        return True
    if is_edge and body and (ends := names.paired_ends(row)):
        stem = row[ends[0]][:-1]
        return not any(cell.startswith(stem) for below in body for cell in below)  # as user3 would
    forms = [(_form(cell), set(map(_form, column))) for cell, column in pairs if cell]
    if any(form in below for form, below in forms if form in ("prose", "letter") or "9" in form):
        return False
    if not row[0]:
        return True
    if not body or (len(row) == 1 and is_prose(row[0])) or occurs(row):
        return False
    if len(row) == 1 and any(map(is_prose, columns[0])):  # a text may be one word too
        return False if " " in row[0] or forms[0][0] in forms[0][1] else None
    if len(body) > 2 and any(len(below) == 1 and form not in below for form, below in forms):
        return True
    if expected.kind == "ids":
        return False
    repeats = sum(2 * len(set(column)) <= len(column) for column in columns)
    return True if expected.kind == "features" and repeats > 1 else None


def shares_a_cell(row: list[str], other: list[str], is_edge: bool) -> bool:
    """Whether another row has one of its words in the same column, or at either end of an edge."""
    pairs = zip(row, other, strict=False)
    shared = set(row).intersection(other) if is_edge else {a for a, b in pairs if a == b}
    return other[: len(row)] != row and any(cell and not is_number(cell) for cell in shared)


def _is_value(cell: str) -> bool:
    return is_number(cell) or names.is_vector(cell)


def _holds_numbers(cells: list[str]) -> bool:
    return bool(cells) and sum(map(_is_value, cells)) >= 0.9 * len(cells)


def _form(cell: str) -> str:
    """Describe how a cell is spelled: `u12` and `ab7` are alike, and unlike `Ann`."""
    if is_prose(cell):
        return "prose"
    if len(cell) == 1 and cell.isascii():
        return "letter"
    for pattern, mark in _FORMS.items():
        cell = re.sub(pattern, mark, cell)
    return cell
