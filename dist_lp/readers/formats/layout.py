"""What the first lines of a text file show: its dialect, its header, and where its rows start."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.formats.dialects import ATTRIBUTES, MARKED, NO_COMMENT, REMARK, Dialect, Row
from dist_lp.readers.limits import TABLE_COLUMNS, check_limit
from dist_lp.readers.names import Expected, is_missing, is_number, key

# The word for a total, and then no other word.
TOTAL = re.compile(r"(?i)\W*(grand total|totals?|sum|summe|gesamt)\b[\W\d]*$")
_TITLE_ROWS = 20
_DELIMITERS = ("\t", ";", ",", "|")
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_RULE = re.compile(r":?-{3,}:?")  # under a header, in Markdown and the output of SQL shells
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+([eE][-+]?\d+)?")  # not 1,250
Sample = list[list[str]]
_TEXT_HEADERS = ("text", "sentence", "title", "body", "message", "comment", "review", "question")
_ID = re.compile(r"[A-Za-z]+_(id|ID)|[A-Za-z]*[a-z]I[dD]")
_YEAR = re.compile(r"(19|20)\d\d")
_FORMS = {r"[a-z]+": "a", r"[A-Z]+": "A", r"\d+": "9"}


@dataclass(frozen=True)
class Layout:
    """Rows have `width` cells, and mostly `spare` empty ones more. They follow `skip` lines."""

    dialect: Dialect
    header: list[str] | None = None
    width: int = 0
    spare: int = 0
    skip: int = 0
    decimal_comma: bool = False
    multiline: bool = False  # whether a cell in the sample holds a line break
    has_header_line: bool = False  # which is one of those that are skipped


def find_layout(
    name: str,
    lines: list[str],
    expected: Expected,
    options: ReadOptions,
    occurs: Callable[[Dialect, list[str]], bool],
) -> tuple[Layout, Sample]:
    """Return the layout, and the rows of data among the lines. For `occurs`, see `judge_header`."""
    if expected.kind == "features" and (vectors := _word_vectors(lines, options)):
        return vectors
    dialect = _find_dialect(lines, expected, options)
    if not (rows := _rows(lines, dialect)):
        return Layout(dialect), []
    if dialect.attribute:
        return Layout(dialect, ["source", "target", dialect.attribute], 3), [r.cells for r in rows]
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    check_limit(name, width, TABLE_COLUMNS, "columns", "Save wide data as .npy or .npz.")
    if len(rows) > 2 and TOTAL.match(",".join(rows[-1].cells)):
        rows.pop()
    row_names = _has_row_names(rows, lines, expected)
    if not row_names and (titles := _count_titles(rows, width, expected)):
        rows = rows[titles:]
        note(f"The table of {name} starts at line {rows[0].start + 1}, below a title.")
    first, body = rows[0], [row.cells for row in rows[1:]]
    heading: Row | None = first
    if not row_names and not is_certain_header(first.cells, body, expected):
        heading = _commented_header(lines[: first.start], dialect, width, expected)
        recurs = partial(occurs, dialect)
        if not heading and _is_header(name, first.cells, body, expected, options.header, recurs):
            heading = first
    if not heading and dialect.delimiter is None and _holds_texts(expected):
        title = next((text for text in expected.texts if not text.isdecimal()), "text")
        return Layout(Dialect(None, NO_COMMENT, quotes=False), [title], 1), [first.cells, *body]
    if heading is not first:
        body, skip = [first.cells, *body], first.start
    elif width > 1 and body and all(_RULE.fullmatch(cell) for cell in body[0] if cell):
        body, skip = body[1:], rows[1].stop
    else:
        skip = first.stop
    if heading is first and expected.kind == "features" and _are_units(body):
        raise InputError(
            f"{name}: the row under the header, {quote(', '.join(body[0]))}, may hold units and no "
            "data. Remove it, or move it down if it is a row."
        )
    header = heading and ([""] if row_names else []) + heading.cells
    filled = len(header) if header else width
    least, sample = (1, [header, *body]) if header else (2, body)
    while filled > least and not any(any(row[filled - 1 :]) for row in sample):
        filled -= 1  # some programs end each line in delimiters
    comma = any(_DECIMAL_COMMA.fullmatch(cell) for row in body for cell in row if "," in cell)
    dialect = replace(dialect, comment=_comment(header, body, expected))
    if heading and not is_number(heading.cells[-1]):  # a row of numbers may well come again
        dialect = dialect.with_header(lines[heading.start], heading.cells)
    layout = Layout(
        dialect,
        header and header[:filled],
        filled,
        max(width - filled, 0),
        skip,
        comma if options.decimal == "auto" else options.decimal == "comma",
        any(row.stop - row.start > 1 for row in rows),
        heading is not None,
    )
    return layout, body


def _rows(lines: list[str], dialect: Dialect) -> list[Row]:
    return dialect.rows("\n".join([*lines, ""]))


def _holds_texts(expected: Expected) -> bool:
    return expected.kind in ("features", "joined rows")


def _find_dialect(lines: list[str], expected: Expected, options: ReadOptions) -> Dialect:
    filled = [line for line in lines if line.strip() and not REMARK.match(line)]
    plain = [line for line in filled if not MARKED.match(line)] or filled
    attribute = _edge_attribute(plain, options) if expected.kind == "edges" else None
    if attribute:
        plain = [ATTRIBUTES.sub("1", line) for line in plain]
    mark = options.delimiter or (_delimiter(plain, expected) if plain else None)
    firsts = [row.cells[0] for row in _rows(plain, Dialect(mark))]
    numeric = bool(firsts) and all(map(is_number, firsts[1:-1] or firsts[-1:]))
    return Dialect(mark, MARKED if numeric else REMARK, attribute=attribute)


def _delimiter(lines: list[str], expected: Expected) -> str | None:
    """Rows of free text say little of their delimiter, so a header that names one decides."""
    texts = {"text", *(name.casefold() for name in expected.texts if not name.isdecimal())}
    for mark in (None, *_DELIMITERS):
        if texts & {cell.strip(' "').casefold() for cell in lines[0].split(mark or "\n")}:
            return mark
    bare, words = _without_quoted_cells(lines), lines[0].split()
    mark = _find_delimiter(bare)
    if _holds_texts(expected) and _are_sentences(bare, mark, expected):
        return "\t" if any("\t" in line.strip() for line in bare) else None
    if mark is not None:
        return mark
    if expected.kind == "ids":  # in which `Bag End` is one value
        return (
            " "
            if len(words) > 1 and ("id" in map(key, words) or expected.is_named(words))
            else None
        )
    return (
        None
        if expected.kind == "labels" and len(words) == expected.known_count(words) == 1
        else " "
    )


def _are_sentences(lines: list[str], mark: str | None, expected: Expected) -> bool:
    """Sentences differ in length, are mostly words, and have a space after a comma."""
    if mark is not None:
        tight = sum(mark in line.replace(f"{mark} ", "") for line in lines)
        if mark in "\t " or 2 * tight >= len(lines):
            return False
        if _agreeing_lines(lines, mark) >= 0.9 * len(lines):
            return False
    words = [word.strip(",;|") for line in lines for word in line.split()]
    if 2 * sum(map(is_number, words)) >= len(words):
        return False
    even = _agreeing_lines(lines, None) >= 0.9 * len(lines)
    headed = len(lines[0].split()) > 1 and key(lines[0].split()[0]) == "id"
    return not headed and (not even or len(words) == len(lines) or bool(expected.texts))


def _comment(header: list[str] | None, body: Sample, expected: Expected) -> re.Pattern[str]:
    """Among numbers, # starts a comment. An id may start with it, and a text even with `# `."""
    firsts = [row[0] for row in body if not names.is_missing(row[0])]
    if firsts and all(map(is_number, firsts)):
        return MARKED
    named = header is not None and key(header[0]) in map(key, ("text", *expected.texts))
    return NO_COMMENT if named or 2 * sum(map(is_prose, firsts)) > len(firsts) else REMARK


def _word_vectors(lines: list[str], options: ReadOptions) -> tuple[Layout, Sample] | None:
    """Recognise lines of a word and its numbers. word2vec writes their counts above them."""
    rows = [line.rstrip(" ").split(" ") for line in lines if line.strip()]
    counts = rows.pop(0) if rows and re.fullmatch(r"\d+ \d+\s*", lines[0]) else None
    words = [row[0] for row in rows]
    if not rows or not all(len(row) == len(rows[0]) > 2 and is_number(row[-1]) for row in rows):
        return None
    if counts is None:
        chosen = options.categorical or options.label_column or options.header == "yes"
        odd = is_number(words[0]) or all(len(w) > 1 and w[0] == '"' for w in words)
        headed = not all(map(is_number, rows[0][1:])) or key(words[0]) in names.ID
        if chosen or odd or headed or len(set(words)) < len(words):
            return None
    elif int(counts[1]) + 1 != len(rows[0]):
        return None
    dialect = Dialect(" ", NO_COMMENT, quotes=False)
    return Layout(dialect, None, len(rows[0]), skip=int(counts is not None)), rows


def _edge_attribute(lines: list[str], options: ReadOptions) -> str | None:
    """Recognise `a b {'weight': 9}`, as networkx writes edges, and name its third column."""
    if not lines or not all(map(ATTRIBUTES.search, lines)):
        return None
    known = ("distance", "length", *names.WEIGHT) if options.distances else names.WEIGHT
    chosen, text = names.name_of(options.weight_column or ""), "".join(lines).replace('"', "'")
    return next((name for name in (chosen, *known, "distance") if f"'{name}':" in text), "weight")


def _has_row_names(rows: list[Row], lines: list[str], expected: Expected) -> bool:
    """Whether the header lacks a cell for a first column of row names, as R writes tables."""
    header, body = rows[0].cells, [row.cells for row in rows[1:]]
    firsts = [row[0] for row in body if len(row) == len(header) + 1]
    if len(set(firsts)) < len(body) or not any(row[-1] for row in body):
        return False
    if all(lines[row.start].startswith('"') for row in rows) or header[: len(firsts)] == firsts:
        return True
    is_title = rows[0].stop < rows[1].start or is_certain_header(body[0], body[1:], expected)
    if is_title or len(header) < 2 or any(map(is_number, header)):
        return False
    if expected.kind == "edges" or key(header[0]) in names.LOOSE_ID:
        counted = len(firsts) > 3 and firsts == [str(row + 1) for row in range(len(firsts))]
        return counted and expected.known_count(header) > 1
    if expected.kind == "labels":
        return expected.known_count(header) > 0
    return not any(is_number(cell) and not cell.isdecimal() for cell in firsts)


def _are_units(body: Sample) -> bool:
    """Whether the first row has no id and no number, and only words that no other row has."""
    if len(body) < 4 or any(map(is_number, body[0])):
        return False
    columns = [list(column) for column in zip(*body, strict=False)]
    numeric = [own for own in columns if _holds_numbers([c for c in own[1:] if not is_missing(c)])]
    words = [own[0] for own in numeric if not is_missing(own[0])]
    is_unnamed = not body[0][0] or columns[0] in numeric
    recurs = any(not is_missing(own[0]) and own[0] in own[1:] for own in columns)
    if recurs or not is_unnamed:
        return False
    return any(not re.search(r"\d\d|^\W*\d", word) for word in words)


def _count_titles(rows: list[Row], width: int, expected: Expected) -> int:
    """A title is narrower than the table, and stands above a header or an empty line.

    Above known names, so may one full row, such as a heading for each group of columns.
    """
    full_rows = 0
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        set_apart = index > 0 and rows[index - 1].stop < row.start
        if len(row.cells) == width and has_known_names(row.cells, expected):
            return index if full_rows < 2 or set_apart else 0
        if len(row.cells) == width and (width == 1 or sum(map(bool, row.cells)) > 1):
            body = [below.cells for below in rows[index + 1 :]]
            if not full_rows and is_certain_header(row.cells, body, expected):
                return index
            if index and not full_rows:
                narrow = is_number(row.cells[0]) or all(len(r.cells) < width for r in rows[:index])
                if (set_apart and narrow) or judge_header(
                    row.cells, body, expected, lambda _: True
                ):
                    return index
            full_rows += 1
        if is_number(row.cells[0]):
            break
    return 0


def _commented_header(
    above: list[str], dialect: Dialect, width: int, expected: Expected
) -> Row | None:
    """Return the header in a line such as `# source target`, as SNAP and NumPy write it."""
    for at in reversed(range(len(above))[-_TITLE_ROWS:]):
        for row in _rows([above[at].lstrip("#% ")], dialect):
            if len(row.cells) == width and is_certain_header(row.cells, [], expected):
                return Row(at, at + 1, row.cells)
    return None


def _is_header(
    name: str,
    row: list[str],
    body: Sample,
    expected: Expected,
    choice: str,
    occurs: Callable[[list[str]], bool],
) -> bool:
    if choice != "auto":
        return choice == "yes"
    if (verdict := judge_header(row, body, expected, occurs)) is None:
        example = {"edges": "source,target", "labels": "id,label"}.get(expected.kind)
        raise InputError(
            f"{name}: the first row, {quote(', '.join(row))}, may be a header or data. Pass "
            "--header yes or --header no, which holds for each input without known column names"
            + (f", or give the file a header such as {example}." if example else ".")
        )
    return verdict


def is_prose(cell: str) -> bool:
    """Whether it is a few words, or as long in a script that has no spaces."""
    return len(cell.split()) > 2 or len(cell.encode()) - len(cell) > 12


def has_known_names(row: list[str], expected: Expected) -> bool:
    starts_with_id = expected.kind != "edges" and (
        key(row[0]) == "id" or bool(_ID.fullmatch(row[0]))
    )
    return starts_with_id or expected.known_count(row) > 1 or expected.is_named(row)


def is_certain_header(row: list[str], body: Sample, expected: Expected) -> bool:
    """Whether it has the names that are expected, or those of a matrix's columns."""
    if has_known_names(row, expected) or expected.known_count(row) == len(row):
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
        if len(row) > 1 and (not row[0] or key(row[0]) in expected.headers):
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
    row: list[str], body: Sample, expected: Expected, occurs: Callable[[list[str]], bool]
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
    if expected.known_count(row):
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


def _without_quoted_cells(lines: list[str]) -> list[str]:
    bare = re.sub(r'(?m)(?:^|(?<=[\t;,| ]))(?:"[^"]*")+(?=[\t;,| ]|$)', "x", "\n".join(lines))
    return [line for line in bare.split("\n") if line.strip()]


def _agreeing_lines(lines: list[str], mark: str | None) -> int:
    """Count the lines that have the commonest number of cells. None cuts at white space."""
    return max(Counter(len(line.split(mark)) for line in lines).values(), default=0)


def _find_delimiter(lines: list[str]) -> str | None:
    """Return the mark that cuts most of these lines into equally many cells, if there is one."""
    marks = [m for m in _DELIMITERS if 2 * sum(m in line for line in lines) >= len(lines) > 0]
    spaced = all(" " in line.strip() for line in lines)
    if (
        "," in marks
        and (len(marks) > 1 or spaced)
        and not any(map(_SEPARATING_COMMA.search, lines))
    ):
        marks.remove(",")  # decimal commas
    if marks == ["\t"] and _agreeing_lines(lines, "\t") < _agreeing_lines(lines, None) == len(
        lines
    ):
        return " "  # tabs and spaces mixed

    def merit(mark: str) -> tuple[int, bool, int]:
        filled = sum(bool(cell.strip()) for cell in lines[-1].split(mark))
        tabbed = mark == "\t" and any(mark in line.strip() for line in lines)
        return _agreeing_lines(lines, mark), tabbed, filled

    return max(marks, key=merit, default=None)
