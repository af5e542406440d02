"""Where a text table starts, and whether its first row is a header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, warn
from dist_lp.ids import quote
from dist_lp.readers import names
from dist_lp.readers.formats.dialects import (
    ATTRIBUTES,
    COMMENT_MARKS,
    Dialect,
    dialect_of_texts,
    find_delimiter,
    has_decimal_commas,
    is_remark,
    with_attribute,
)
from dist_lp.readers.formats.lines import Lines
from dist_lp.readers.formats.table import SAMPLE_ROWS
from dist_lp.readers.limits import TABLE_COLUMNS, check_limit
from dist_lp.readers.names import Expected, is_missing, is_number, key

_TITLE_ROWS = 20
_RULE = re.compile(r":?-{3,}:?")  # under a header, in Markdown and the output of SQL shells


@dataclass(frozen=True)
class Layout:
    """Rows have `width` cells. They start after `skip` lines, of which `skipped` are no header."""

    dialect: Dialect
    header: list[str] | None = None
    width: int = 0
    skip: int = 0
    skipped: int = 0
    decimal_comma: bool = False
    multiline: bool = False  # whether a cell in the sample holds a line break


class Row(NamedTuple):
    start: int  # lines before it
    stop: int
    cells: list[str]


def first_lines(text: Lines) -> list[str]:
    lines: list[str] = []
    rows = size = 0
    with text.open() as stream:
        while rows < SAMPLE_ROWS and (size < 2**18 or rows < 5):
            if not (line := text.read_line(stream)):
                break
            lines.append(line if line.endswith("\n") else line + "\n")
            rows, size = rows + (not line.isspace() and not is_remark(line)), size + len(line)
    if 4 * sum(line.count("\0") for line in lines) > size:
        raise InputError(
            f"{text.file.name} is not {text.encoding} text: it is full of zero bytes. "
            "If it is text, name its encoding, such as --encoding utf-16-le."
        )
    return lines


def find_layout(
    name: str, lines: list[str], expected: Expected, options: ReadOptions
) -> tuple[Layout, list[list[str]]]:
    """Return the layout that a file's first lines show, and the rows of data among them."""
    if expected.kind == "features" and (vectors := _word_vectors(lines, options)):
        return vectors
    if expected.kind == "edges" and (edges := _networkx_edges(lines, expected, options)):
        return edges
    dialect = _find_dialect(lines, expected, options.delimiter)
    rows = _rows(lines, dialect)
    if not rows:
        return Layout(dialect), []
    width = Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]
    check_limit(name, width, TABLE_COLUMNS, "columns", "Save wide data as .npy or .npz.")
    row_names = _has_row_names(rows, lines, expected)
    start = 0 if row_names else _table_start(rows, width, expected)
    if start:
        warn(
            f"{name}: the table is taken to start at line {rows[start].start + 1}. "
            f"What is above it, from {quote(lines[rows[0].start].strip())} on, is skipped."
        )
    first, body = rows[start], [row.cells for row in rows[start + 1 :]]
    header: list[str] | None = None
    if not row_names and not _is_certain_header(first.cells, body, expected):
        header = _commented_header(lines[: first.start], dialect, width, expected)
    if row_names or (not header and _is_header(name, first.cells, body, expected, options.header)):
        header, skip, skipped = [""] * row_names + first.cells, first.stop, first.start
        if width > 1 and body and all(_RULE.fullmatch(cell) for cell in body[0] if cell):
            body, skip = body[1:], rows[start + 1].stop
            skipped += skip - first.stop
    else:
        body, skip, skipped = [first.cells, *body], first.start, first.start - (header is not None)
    if header and not any(cell for row in body for cell in row[len(header) :]):
        header = header + [""] * (width - len(header))  # the rows may end in a delimiter
    comma = options.decimal == "comma" or (options.decimal == "auto" and has_decimal_commas(body))
    layout = Layout(dialect, header, len(header) if header else width, skip, skipped, comma)
    return replace(layout, multiline=any(row.stop - row.start > 1 for row in rows)), body


def _word_vectors(lines: list[str], options: ReadOptions) -> tuple[Layout, list[list[str]]] | None:
    """Recognise lines of a word and its numbers. word2vec writes their counts above them."""
    dialect = Dialect(" ", literal=True)
    rows = [line.rstrip(" \n").split(" ") for line in lines if not line.isspace()]
    counts = rows.pop(0) if rows and re.fullmatch(r"\d+ \d+\s*", lines[0]) else None
    words = [row[0] for row in rows]
    if not rows or not all(len(row) == len(rows[0]) > 2 and is_number(row[-1]) for row in rows):
        return None
    if counts is None:
        chosen = options.categorical or options.label_column or options.header == "yes"
        odd = any(map(is_number, words[:1])) or all(len(w) > 1 and w[0] == '"' for w in words)
        headed = not all(map(is_number, rows[0][1:])) or key(words[0]) in names.ID
        if chosen or odd or headed or len(set(words)) < len(words):
            return None
    elif int(counts[1]) + 1 != len(rows[0]):
        return None
    return Layout(dialect, None, len(rows[0]), int(bool(counts)), int(bool(counts))), rows


def _networkx_edges(
    lines: list[str], expected: Expected, options: ReadOptions
) -> tuple[Layout, list[list[str]]] | None:
    """Recognise `a b {'weight': 9}`, and read it as three columns."""
    filled = [line for line in lines if not line.isspace() and not line.startswith("#")]
    if not filled or not all(map(ATTRIBUTES.search, filled)):
        return None
    usual = ("distance", "length", *names.WEIGHT) if options.distances else names.WEIGHT
    chosen = names.name_of(options.weight_column or "")
    text = "".join(filled).replace('"', "'")
    held = (name for name in (chosen, *usual, "distance") if f"'{name}':" in text)
    attribute = next(held, "weight")
    plain = [with_attribute(line, attribute) for line in filled]
    dialect = replace(_find_dialect(plain, expected, options.delimiter), attribute=attribute)
    layout = Layout(dialect, ["source", "target", attribute], 3)
    return layout, [row.cells for row in _rows(filled, dialect)]


def _has_row_names(rows: list[Row], lines: list[str], expected: Expected) -> bool:
    """Whether the header lacks a cell for a first column of row names, as R writes tables."""
    header, body = rows[0].cells, [row.cells for row in rows[1:]]
    if not body or any(len(row) != len(header) + 1 for row in body):
        return False
    firsts = [row[0] for row in body]
    if len(set(firsts)) < len(firsts) or not any(row[-1] for row in body):
        return False
    if all(lines[row.start].startswith('"') for row in rows) or header[: len(firsts)] == firsts:
        return True
    if len(header) < 2 or any(map(is_number, header)) or rows[0].stop < rows[1].start:
        return False
    if _is_certain_header(body[0], body[1:], expected):  # the first line is a title
        return False
    counted = len(firsts) > 3 and firsts == [str(row + 1) for row in range(len(firsts))]
    if expected.kind == "edges" or key(header[0]) in names.LOOSE_ID:
        return counted and expected.usual_count(header) > 1
    if expected.kind == "labels":
        return expected.usual_count(header) > 0
    return not any(is_number(cell) and not cell.isdecimal() for cell in firsts)


def _find_dialect(lines: list[str], expected: Expected, mark: str | None) -> Dialect:
    filled = [line for line in lines if not line.isspace() and not is_remark(line)]
    plain = [line for line in filled if not line.lstrip(" ").startswith(COMMENT_MARKS)]
    if plain and (named := dialect_of_texts(plain[0], expected.texts)):
        return replace(named, delimiter=mark or named.delimiter)
    mark = mark or find_delimiter(plain or filled)
    if mark is None and filled and _is_spaced(filled, expected):
        mark = " "
    firsts = [row.cells[0] for row in _rows(plain, Dialect(mark))]
    numeric = bool(firsts) and all(map(is_number, firsts[1:] or firsts))
    return Dialect(mark, marked_ids=not numeric)


def _is_spaced(lines: list[str], expected: Expected) -> bool:
    """Spaces separate cells, except in a list of ids or labels, where `Bag End` is one value."""
    words = lines[0].split()
    if expected.kind == "ids":
        return len(words) > 1 and ("id" in map(key, words) or expected.is_named(words))
    return not (expected.kind == "labels" and len(words) == 1 and expected.usual_count(words))


def _rows(lines: list[str], dialect: Dialect) -> list[Row]:
    """Cut the sample into its filled rows, which may differ in width."""
    text, _ = dialect.plain("".join(lines))
    plain, starts = text.split("\n"), dialect.row_starts(text).tolist()
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    spans = list(pairwise(starts))
    cut = csv.reader(("\n".join(plain[a:b]) for a, b in spans), delimiter=dialect.separator)
    rows = [
        Row(*span, [cell.strip() for cell in cells])
        for span, cells in zip(spans, cut, strict=True)
        if any(map(str.strip, cells))
    ]
    if not rows and (unclosed := plain[starts[-1]]):  # reported when the data is read
        return [Row(starts[-1], starts[-1] + 1, unclosed.split(dialect.separator))]
    return rows


def _table_start(rows: list[Row], width: int, expected: Expected) -> int:
    """Count the rows of a title. They need a header or an empty line below them to be one."""
    titles_only = True
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        body = [below.cells for below in rows[index + 1 :]]
        fits = len(row.cells) == width
        if fits and _has_known_names(row.cells, expected):
            return index
        if fits and (width == 1 or sum(map(bool, row.cells)) > 1):
            set_apart = index > 0 and rows[index - 1].stop < row.start
            headed = _is_certain_header(row.cells, body, expected) or _heads_numbers(
                row.cells, body
            )
            if titles_only and (set_apart or headed):
                return index
            titles_only = False
        if is_number(row.cells[0]) or (
            not index and expected.usual_count(row.cells) == len(row.cells) > 1
        ):
            break
    return 0


def _commented_header(
    above: list[str], dialect: Dialect, width: int, expected: Expected
) -> list[str] | None:
    """Return the header in a line such as `# source target`, as SNAP and NumPy write it."""
    for line in reversed(above[-_TITLE_ROWS:]):
        if dialect.is_comment(line) and '"' not in line:
            for row in _rows([line.lstrip("#% ")], dialect):
                if len(row.cells) == width and _is_certain_header(row.cells, [], expected):
                    return row.cells
    return None


def _has_known_names(row: list[str], expected: Expected) -> bool:
    starts_with_id = key(row[0]) == "id" and expected.kind != "edges"
    return starts_with_id or expected.usual_count(row) > 1 or expected.is_named(row)


def _is_certain_header(row: list[str], body: list[list[str]], expected: Expected) -> bool:
    if _has_known_names(row, expected) or expected.usual_count(row) == len(row):
        return True
    numbered = [str(number) for number in range(len(row))]  # as pandas heads nameless columns
    if len(row) > 1 and row == ["", *numbered[:-1]]:
        return True
    firsts = {below[0] for below in body}
    if expected.kind == "edges" and len(body) == len(firsts) > 1:  # an adjacency matrix
        if not row[0] and len(row) > 2 and all(row[1:]) and all(firsts):
            return True
        if firsts <= set(row[1:]):
            return len(row) > 3 and not is_number(row[0])
    if expected.kind == "scores" and _heads_scores(row, body, expected):
        return True
    if row == numbered and expected.kind in ("features", "scores"):
        return len(row) > 3 or any("." in cell for below in body for cell in below)
    return False


def _heads_scores(row: list[str], body: list[list[str]], expected: Expected) -> bool:
    """Classes may be numbers. They follow the ids' header, or are too large for probabilities."""
    if len(row) > 1 and (not row[0] or key(row[0]) in expected.usual):
        return True
    classes = len(set(row)) == len(row) and all(map(str.isdecimal, row)) and set(row) - {"0", "1"}
    return bool(classes) and any(below[0].startswith(("0.", "0,", ".")) for below in body)


def _looks_like_data(row: list[str], body: list[list[str]]) -> bool:
    if any(is_number(cell) or names.is_vector(cell) or (cell and is_missing(cell)) for cell in row):
        return True
    return not set(filter(None, row)).isdisjoint(cell for below in body for cell in below)


def _heads_numbers(row: list[str], body: list[list[str]]) -> bool:
    """Whether the row is all words, and one of them stands above a column of numbers."""
    columns = zip(row, *(below for below in body if len(below) == len(row)), strict=True)
    filled = ([cell for cell in cells if not is_missing(cell)] for _, *cells in columns)
    return not _looks_like_data(row, body) and any(
        cells and sum(map(is_number, cells)) >= 0.9 * len(cells) for cells in filled
    )


def _is_header(
    name: str, row: list[str], body: list[list[str]], expected: Expected, choice: str
) -> bool:
    if _is_certain_header(row, body, expected):
        return True
    if choice != "auto":
        return choice == "yes"
    if _looks_like_data(row, body):
        return False
    if _heads_numbers(row, body) or expected.usual_count(row) or (len(row) > 1 and not row[0]):
        return True
    if expected.kind == "edges" and body and (ends := names.paired_ends(row)):
        stem = row[ends[0]][:-1]
        if not any(cell.startswith(stem) for below in body for cell in below):  # as user3 would
            return True
    if expected.kind != "ids":
        warn(
            f"{name}: the first row, {quote(', '.join(row))}, is read as data. "
            "If it is a header, pass --header yes; if not, --header no ends this warning."
        )
    return False
