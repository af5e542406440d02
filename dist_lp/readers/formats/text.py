"""Delimited text. Arrow parses every block of lines, some after they are mended.

Every line is accounted for: it is a row with its line number, or is counted as skipped.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.ids import TEXT, from_texts, is_blank, quote, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells
from dist_lp.readers.files import File, Lines
from dist_lp.readers.formats.dialects import COMMENT_MARKS, MARKED, REMARK, Dialect, Strict
from dist_lp.readers.formats.layout import TOTAL, Layout, find_layout, shares_a_cell
from dist_lp.readers.limits import LINE_CHARACTERS
from dist_lp.readers.names import Expected, is_number
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import SAMPLE_ROWS, Batch, CutCellError, Partition, Table, Tally


def text_table(file: File, expected: Expected, options: ReadOptions, workspace: Workspace) -> Table:
    text = Lines(file, options.encoding)
    lines = _first_lines(text)
    occurs = partial(_occurs, text, expected.kind == "edges", workspace)
    layout, sample = find_layout(file.name, lines, expected, options, occurs)
    spaced = layout.dialect.delimiter in (" ", "\t")
    rows = TextRows(
        file.name,
        max(workspace.chunk_bytes, min(layout.width * 1024, 2**24)),
        text,
        layout,
        least_cells=_least_cells(layout, expected) if spaced else layout.width,
        head_bytes=sum(len(line.encode()) + 5 for line in lines[: layout.skip]),
        portable=file.portable,
    )
    return Table(
        file.name,
        layout.header,
        layout.width,
        [rows],
        index=0 if spaced and not layout.dialect.quotes else None,  # the words of word vectors
        sample=sample,
        comments=tuple(filter(MARKED.match, lines[: layout.skip])),
    )


def _least_cells(layout: Layout, expected: Expected) -> int:
    """Editors strip trailing white space, and with it the cell of an absent label."""
    last = (layout.header or [])[-1:]
    ends_in_label = expected.texts or expected.known_count(last) or expected.is_named(last)
    if expected.kind == "labels":
        return 1
    return layout.width - 1 if ends_in_label and expected.kind != "edges" else layout.width


def _first_lines(text: Lines) -> list[str]:
    """Return the lines of the first rows, which may have line breaks in quoted cells."""
    lines: list[str] = []
    rows = size = quotes = 0
    with text.open() as stream:
        while line := text.read_line(stream):
            lines.append(line.removesuffix("\n"))
            size += len(line)
            if quotes % 2 or not (line.isspace() or REMARK.match(line)):
                quotes += line.count('"')
                rows += 1 - quotes % 2
            enough_rows = SAMPLE_ROWS if size < 2**18 else 5
            if (rows >= enough_rows and quotes % 2 == 0) or (size > 2**20 and quotes % 2):
                break
    if 4 * sum(line.count("\0") for line in lines) > size:
        raise InputError(
            f"{text.file.name} is not {text.encoding} text: it is full of zero bytes. "
            "If it is text, name its encoding, such as --encoding utf-16-le."
        )
    return lines


def _occurs(
    text: Lines, is_edge: bool, workspace: Workspace, dialect: Dialect, first: list[str]
) -> bool:
    """Whether a first row names a node of another input, or shares a cell with a later row."""
    if workspace.has_node(from_texts(first[: 2 if is_edge else 1])):
        return True
    words = list(filter(None, first))
    with text.open() as stream:
        for block in text.blocks(stream, 2**20):
            lines = block.split("\n") if any(word in block for word in words) else []
            rows = dialect.rows("".join(f"{x}\n" for x in lines if any(w in x for w in words)))
            if any(shares_a_cell(first, row.cells, is_edge) for row in rows):
                return True
    return False


class _Parsed(NamedTuple):
    text: str  # as the parser got it
    arrays: list[pa.Array]
    starts: range | Array  # the line at which each row starts, and then the next line


@dataclass(frozen=True)
class TextRows(Partition):
    """The rows in a byte range."""

    text: Lines
    layout: Layout
    least_cells: int  # a row with as many is filled up with empty ones
    head_bytes: int  # what is above the first row takes no more than this

    def split(self, size: int) -> list[Self]:
        ranges = [self.text] if self.layout.multiline else self.text.split(size, self.head_bytes)
        return [replace(self, text=text) for text in ranges]

    def cells(self, values: pa.Array, title: str, places: range | Array) -> Cells:
        comma, offset = self.layout.decimal_comma, self.text.count_before
        return Cells(values, title, self.name, places, "line", True, comma, offset)

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        layout, line = self.layout, 1
        with self.text.open() as stream:
            if not self.text.start:
                for _ in range(layout.skip):
                    self.text.read_line(stream)
                line += layout.skip
                tally.skipped += layout.skip - layout.has_header_line
            for block in self.text.blocks(stream, self.chunk_bytes):
                block = self._completed(layout.dialect.cleaned(block), line, stream)
                if (parsed := self._as_it_is(block, line, columns)) is None:
                    block, strict = self._strict(block, line, stream)
                    parsed = self._with_mending(strict, line, columns)
                arrays, places, line = parsed.arrays, parsed.starts[:-1], int(parsed.starts[-1])
                if (empty := self._empty_rows(block, parsed)).any():
                    arrays = [take_ids(array, ~empty) for array in arrays]
                    places = np.asarray(places)[~empty]
                    tally.skipped += int(empty.sum())
                    if layout.dialect.repeated_headers(block):
                        note(f"{self.name} repeats its header, which is skipped.")
                yield arrays, places

    def _read_on(self, stream: TextIO, is_enough: Callable[[str], object]) -> tuple[str, bool]:
        """Return further lines, up to one that is enough, and whether there is such a one."""
        lines, size = [], 0
        while size < LINE_CHARACTERS and (line := self.text.read_line(stream)):
            lines.append(line.removesuffix("\n") + "\n")
            if is_enough(lines[-1][:-1]):
                return self.layout.dialect.cleaned("".join(lines)), True
            size += len(line)
        return self.layout.dialect.cleaned("".join(lines)), False

    def _completed(self, block: str, line: int, stream: TextIO) -> str:
        """Read on to a row, so that only the file's last block ends in a total or in empty rows."""
        dialect = self.layout.dialect

        def is_row(text: str) -> bool:
            return not (dialect.is_empty(text) or dialect.comment.match(text) or TOTAL.match(text))

        last = block[block.rfind("\n", 0, -1) + 1 : -1]
        more, has_row = ("", True) if is_row(last) else self._read_on(stream, is_row)
        block += more
        if self.layout.multiline and block.count('"') % 2:
            more, is_closed = self._read_on(stream, _has_odd_quotes)
            block, has_row = block + more, has_row or is_closed
        if has_row:
            return block
        if self.text.stop is None:
            return self._without_total(block, line)
        if self.numbered or dialect.is_lines:
            raise CutCellError(f"A partition of {self.name} ends in an empty row.")
        return block

    def _as_it_is(self, block: str, line: int, columns: Sequence[int]) -> _Parsed | None:
        """Parse a block at once. Return None unless each line is a row of the right width."""
        layout, dialect = self.layout, self.layout.dialect
        if layout.multiline or dialect.may_misquote(text := dialect.without_comments(block)):
            return None
        if layout.spare:
            text = text.replace(dialect.separator * layout.spare + "\n", "\n")
        try:
            arrays = self._read_csv(data := _encoded(text), columns)
        except pa.ArrowInvalid:
            return None
        if (
            '"' in text
            and len(arrays[0]) != np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")) - 1
        ):
            return None
        spaces = (space for space in " \t\0" if space != dialect.delimiter or '"' in text)
        if any(space in text for space in spaces) or not text.isascii():
            arrays = list(map(self._trimmed, arrays))
        return _Parsed(text, arrays, range(line, line + len(arrays[0]) + 1))

    def _strict(self, block: str, line: int, stream: TextIO) -> tuple[str, Strict]:
        """Return the block with the lines that its last cell needs, and that as strict CSV."""
        strict, is_closed = self.layout.dialect.strict(block), True
        while strict.runs_on and is_closed:
            more, is_closed = self._read_on(stream, _has_odd_quotes)
            strict = self.layout.dialect.strict(block := block + more)
        if strict.runs_on and self.text.stop is not None:
            raise CutCellError(f"A partition of {self.name} ends in a quoted cell.")
        if strict.unclosed is not None:
            raise InputError(
                f'{self._where(line + strict.unclosed)}: a cell starts with a quote (") that is '
                'not closed. Close it, or quote the cell with each quote in it doubled ("").'
            )
        return block, strict

    def _with_mending(self, strict: Strict, line: int, columns: Sequence[int]) -> _Parsed:
        """Parse strict CSV, and once more if some rows had another width."""
        text, starts, misfits = strict.text, strict.starts, list[Any]()

        def set_aside(row: Any) -> str:
            misfits.append(row)
            return "skip"

        arrays = self._read_csv(_encoded(text), columns, set_aside)
        if misfits:
            lines, firsts = text.split("\n"), starts.tolist()
            for row in misfits:
                first, stop = firsts[row.number - 1 : row.number + 1]
                mended = self._mended(row.text, row.actual_columns, line + first)
                lines[first:stop] = mended.split("\n")
            arrays = self._read_csv(_encoded(text := "\n".join(lines)), columns)
        return _Parsed(text, list(map(self._trimmed, arrays)), line + starts)

    def _mended(self, row: str, cells: int, line: int) -> str:
        """Give a row the table's width, or empty it if it is a comment. Refuse any other."""
        width, dialect = self.layout.width, self.layout.dialect
        is_comment = cells < width and row.lstrip(' "').startswith(COMMENT_MARKS)
        if dialect.is_empty(row) or (is_comment and "\n" not in row):
            return ""
        if self.least_cells <= cells < width:
            return row + dialect.separator * (width - cells)
        kept, *surplus = row.rsplit(dialect.separator, max(cells - width, 0))
        if surplus and all(cell.strip() in ("", '""') for cell in surplus):
            return kept
        raise InputError(
            f"{self._where(line)} has {cells} cells where the table has {width}: "
            f"{quote(row.strip())}. Mend or remove the line, and quote any cell that holds the "
            f"delimiter. If that is not {dialect.delimiter!r}, name it with --delimiter."
        )

    def _read_csv(
        self, data: bytes, columns: Sequence[int], on_misfit: Callable[[Any], str] | None = None
    ) -> list[pa.Array]:
        dialect, names = self.layout.dialect, list(map(str, range(self.layout.width)))
        wanted = [names[column] for column in columns]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=dialect.quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_misfit,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, TEXT), include_columns=wanted, check_utf8=False
            ),
        )
        return [
            (c.chunk(0) if c.num_chunks == 1 else c.combine_chunks())[:-1] for c in table.columns
        ]

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        """Fixed-width exports pad with zero bytes. A word of word vectors may be an odd space."""
        if not self.layout.dialect.quotes and self.layout.dialect.delimiter:
            return cells
        return pc.utf8_trim_whitespace(pc.ascii_rtrim(cells, "\0"))

    def _empty_rows(self, block: str, parsed: _Parsed) -> Array:
        """Mark the rows to skip. Without ids, skipping one between others would renumber those.

        So it stays a row where it can well be one: as an empty text, with a label's cell or none.
        """
        starts, empty = parsed.starts, np.ones(len(parsed.starts) - 1, bool)
        for array in parsed.arrays:
            if not (empty := empty & is_blank(array)).any():
                return empty
        dialect, width = self.layout.dialect, self.layout.width
        rows = np.flatnonzero(empty)
        places = np.asarray(starts)[rows] - starts[0]
        lines = parsed.text.split("\n")
        empty[rows] = [dialect.is_empty(lines[at]) for at in places.tolist()]
        if not (self.numbered or dialect.is_lines):
            return empty
        lines, last = block.split("\n"), np.flatnonzero(~empty).max(initial=-1)
        for row, at in zip(rows.tolist(), places.tolist(), strict=True):
            has_cells = width == 1 or dialect.separator in lines[at]
            if row < last and has_cells and dialect.is_empty(lines[at]):
                if width != 2 and not dialect.is_lines:
                    raise InputError(
                        f"{self._where(starts[row])} is an empty row, and the rows have no ids, so "
                        "it may or may not count. Remove it, write NA in it, or add an id column."
                    )
                empty[row] = False
        return empty

    def _without_total(self, block: str, line: int) -> str:
        """Empty the file's last row if it is a total. Refuse one that may or may not be."""
        dialect = self.layout.dialect
        above, end, last = block.rstrip(f'\n "{dialect.separator}').rpartition("\n")
        if not dialect.quotes or not TOTAL.match(last) or not (rows := dialect.rows(block)):
            return block
        total = rows.pop()
        if total.stop - total.start > 1 or not (rows or self.text.start):
            return block
        columns = zip(total.cells, *(row.cells for row in rows), strict=False)
        if len(total.cells) < self.layout.width or any(map(_sums_up, columns)):
            note(f"The last row of {self.name} is a total, and is skipped.")
            return f"{above}{end}\n"
        if self.layout.width == 1:
            return block
        raise InputError(
            f"{self._where(line + total.start)}, {quote(last)}, may be a total and no row. "
            "Remove it, or move it up if it is a row."
        )

    def _where(self, line: int) -> str:
        return f"{self.name}, line {self.text.count_before() + line}"


def _encoded(text: str) -> bytes:
    """Add an empty row, which a cell that is left open swallows. `_read_csv` drops it."""
    return text.encode() + b"\n"


def _has_odd_quotes(line: str) -> bool:
    return line.count('"') % 2 == 1


def _sums_up(column: Sequence[str]) -> bool:
    """Whether the first of these cells is the others' sum, or is of a kind that none of them is."""
    last, *cells = (cell.strip().replace(",", ".") for cell in column)
    if all((bool(cell), is_number(cell)) != (bool(last), is_number(last)) for cell in cells):
        return True
    with suppress(ValueError):
        total = sum(float(cell) for cell in cells if cell)
        return len(cells) > 1 and math.isclose(float(last), total, rel_tol=1e-3)
    return False
