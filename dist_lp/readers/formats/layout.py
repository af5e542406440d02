"""What the first lines of a text file show: its dialect, its header, and where its rows start."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.formats import dialects
from dist_lp.readers.formats.dialects import MARKED, NO_COMMENT, REMARK, Dialect, Row
from dist_lp.readers.formats.headers import (
    Rows,
    has_known_names,
    is_certain_header,
    is_prose,
    judge_header,
)
from dist_lp.readers.limits import TABLE_COLUMNS, check_limit
from dist_lp.readers.names import Expected, is_number, key

# The word for a total, and then no other word.
TOTAL = re.compile(r"(?i)\W*(grand total|totals?|sum|summe|gesamt)\b[\W\d]*$")
_TITLE_ROWS = 20
_RULE = re.compile(r":?-{3,}:?")  # under a header, in Markdown and the output of SQL shells
_DECIMAL_COMMA = re.compile(r"(?![-+]?[1-9]\d{0,2},\d{3}$)[-+]?\d*,\d+([eE][-+]?\d+)?")  # not 1,250


@dataclass(frozen=True)
class Layout:
    """Rows have `width` cells, and mostly `spare` empty ones more. They follow `skip` lines."""

    dialect: Dialect
    header: list[str] | None = None
    width: int = 0
    spare: int = 0
    skip: int = 0
    header_line: str | None = None  # which is one of those lines
    decimal_comma: bool = False
    multiline: bool = False  # whether a cell in the sample holds a line break


def find_layout(
    name: str,
    lines: list[str],
    expected: Expected,
    options: ReadOptions,
    occurs: Callable[[Dialect, list[str]], bool],
) -> tuple[Layout, Rows]:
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
    header = heading and ([""] if row_names else []) + heading.cells
    filled = len(header) if header else width
    least, sample = (1, [header, *body]) if header else (2, body)
    while filled > least and not any(any(row[filled - 1 :]) for row in sample):
        filled -= 1  # some programs end each line in delimiters
    comma = any(_DECIMAL_COMMA.fullmatch(cell) for row in body for cell in row if "," in cell)
    layout = Layout(
        replace(dialect, comment=_comment(header, body, expected)),
        header and header[:filled],
        filled,
        max(width - filled, 0),
        skip,
        heading and dialect.cleaned(lines[heading.start] + "\n")[:-1],
        comma if options.decimal == "auto" else options.decimal == "comma",
        any(row.stop - row.start > 1 for row in rows),
    )
    return layout, body


def _rows(lines: list[str], dialect: Dialect) -> list[Row]:
    rows = dialect.rows(dialect.cleaned("\n".join([*lines, ""])).split("\n"), iter(()))
    filled = []
    for row in rows:
        if any(cells := [cell.strip() for cell in row.cells]):
            filled.append(row._replace(cells=cells))
        if not row.closed:
            break
    return filled


def _holds_texts(expected: Expected) -> bool:
    return expected.kind in ("features", "joined rows")


def _find_dialect(lines: list[str], expected: Expected, options: ReadOptions) -> Dialect:
    filled = [line for line in lines if line.strip() and not REMARK.match(line)]
    plain = [line for line in filled if not MARKED.match(line)] or filled
    attribute = _edge_attribute(plain, options) if expected.kind == "edges" else None
    if attribute:
        plain = [dialects.ATTRIBUTES.sub("1", line) for line in plain]
    mark = options.delimiter or (_delimiter(plain, expected) if plain else None)
    firsts = [row.cells[0] for row in _rows(plain, Dialect(mark))]
    numeric = bool(firsts) and all(map(is_number, firsts[1:-1] or firsts[-1:]))
    return Dialect(mark, MARKED if numeric else REMARK, attribute=attribute)


def _delimiter(lines: list[str], expected: Expected) -> str | None:
    """Rows of free text say little of their delimiter, so a header that names one decides."""
    texts = {"text", *(name.casefold() for name in expected.texts if not name.isdecimal())}
    for mark in (None, *dialects.DELIMITERS):
        if texts & {cell.strip(' "').casefold() for cell in lines[0].split(mark or "\n")}:
            return mark
    bare, words = dialects.without_quoted_cells(lines), lines[0].split()
    mark = dialects.find_delimiter(bare)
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
        if expected.kind == "labels" and len(words) == expected.usual_count(words) == 1
        else " "
    )


def _are_sentences(lines: list[str], mark: str | None, expected: Expected) -> bool:
    """Sentences differ in length, are mostly words, and have a space after a comma."""
    if mark is not None:
        tight = sum(mark in line.replace(f"{mark} ", "") for line in lines)
        if mark in "\t " or 2 * tight >= len(lines):
            return False
        if dialects.agreeing_lines(lines, mark) >= 0.9 * len(lines):
            return False
    words = [word.strip(",;|") for line in lines for word in line.split()]
    if 2 * sum(map(is_number, words)) >= len(words):
        return False
    even = dialects.agreeing_lines(lines, None) >= 0.9 * len(lines)
    headed = len(lines[0].split()) > 1 and key(lines[0].split()[0]) == "id"
    return not headed and (not even or len(words) == len(lines) or bool(expected.texts))


def _comment(header: list[str] | None, body: Rows, expected: Expected) -> re.Pattern[str]:
    """Among numbers, # starts a comment. An id may start with it, and a text even with `# `."""
    firsts = [row[0] for row in body if not names.is_missing(row[0])]
    if firsts and all(map(is_number, firsts)):
        return MARKED
    named = header is not None and key(header[0]) in map(key, ("text", *expected.texts))
    return NO_COMMENT if named or 2 * sum(map(is_prose, firsts)) > len(firsts) else REMARK


def _word_vectors(lines: list[str], options: ReadOptions) -> tuple[Layout, Rows] | None:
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
    if not lines or not all(map(dialects.ATTRIBUTES.search, lines)):
        return None
    usual = ("distance", "length", *names.WEIGHT) if options.distances else names.WEIGHT
    chosen, text = names.name_of(options.weight_column or ""), "".join(lines).replace('"', "'")
    return next((name for name in (chosen, *usual, "distance") if f"'{name}':" in text), "weight")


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
        return counted and expected.usual_count(header) > 1
    if expected.kind == "labels":
        return expected.usual_count(header) > 0
    return not any(is_number(cell) and not cell.isdecimal() for cell in firsts)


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
    body: Rows,
    expected: Expected,
    choice: str,
    occurs: Callable[[list[str]], bool],
) -> bool:
    if choice != "auto":
        return choice == "yes"
    if (verdict := judge_header(row, body, expected, occurs)) is None:
        usual = {"edges": "source,target", "labels": "id,label"}.get(expected.kind)
        raise InputError(
            f"{name}: the first row, {quote(', '.join(row))}, may be a header or data. Pass "
            "--header yes or --header no, which holds for each input without known column names"
            + (f", or give the file a header such as {usual}." if usual else ".")
        )
    return verdict
