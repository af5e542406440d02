"""Delimited text. Arrow parses a block of plain lines, and any other block is cut row by row.

Every line is accounted for: it is a row with its line number, or is counted as skipped.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.ids import TEXT, from_texts, is_blank, quote, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.files import File, Lines
from dist_lp.readers.formats.dialects import COMMENT_MARKS, MARKED, REMARK, Dialect, Row
from dist_lp.readers.formats.layout import TOTAL, Layout, find_layout, shares_a_cell
from dist_lp.readers.names import Expected, is_number
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import SAMPLE_ROWS, Batch, CutCellError, Origin, Partition, Table, Tally


def text_table(file: File, expected: Expected, options: ReadOptions, workspace: Workspace) -> Table:
    text = Lines(file, options.encoding)
    lines = _first_lines(text)
    occurs = partial(_occurs, text, expected.kind == "edges", workspace)
    layout, sample = find_layout(file.name, lines, expected, options, occurs)
    spaced = layout.dialect.delimiter in (" ", "\t")
    scan = TextScan(
        text,
        layout,
        least_cells=_least_cells(layout, expected) if spaced else layout.width,
        head_bytes=sum(len(line.encode()) + 5 for line in lines[: layout.skip]),
        chunk_bytes=max(workspace.chunk_bytes, min(layout.width * 1024, 2**24)),
    )
    return Table(
        file.name,
        layout.header,
        layout.width,
        [Partition(scan, file.portable)],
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
        for block in map(dialect.cleaned, text.blocks(stream, 2**20)):
            lines = block.split("\n") if any(word in block for word in words) else []
            for row in dialect.rows([x for x in lines if any(w in x for w in words)], iter(())):
                if shares_a_cell(first, [cell.strip() for cell in row.cells], is_edge):
                    return True
    return False


@dataclass(frozen=True)
class TextScan:
    """The rows in a byte range."""

    text: Lines
    layout: Layout
    least_cells: int  # a row with as many is filled up with empty ones
    head_bytes: int  # what is above the first row takes no more than this
    chunk_bytes: int

    @property
    def origin(self) -> Origin:
        text = self.text
        return Origin(text.file.name, "line", True, self.layout.decimal_comma, text.count_before)

    def split(self, size: int) -> list["TextScan"]:
        ranges = [self.text] if self.layout.multiline else self.text.split(size, self.head_bytes)
        return [replace(self, text=text) for text in ranges]

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        layout, line = self.layout, 1
        with self.text.open() as stream:
            if not self.text.start:
                for _ in range(layout.skip):
                    self.text.read_line(stream)
                line += layout.skip
                tally.skipped += layout.skip - (layout.header_line is not None)
            for block in self.text.blocks(stream, self.chunk_bytes):
                if layout.dialect.is_lines and len(block) < self.chunk_bytes and not self.text.stop:
                    block = block.rstrip() + "\n"
                if layout.multiline and block.count('"') % 2:
                    block += _rest_of_cell(self.text, stream)
                block = self._without_total(layout.dialect.cleaned(block), line, stream)
                batch, lines, skipped = self._parsed(block, line, columns) or self._cut(
                    block, line, columns, stream
                )
                line, tally.skipped = line + lines, tally.skipped + skipped
                yield batch

    def _parsed(
        self, block: str, line: int, columns: Sequence[int]
    ) -> tuple[Batch, int, int] | None:
        """Return the rows, and the counts of all and of skipped lines, if the block is plain."""
        layout, dialect = self.layout, self.layout.dialect
        if layout.header_line and f"\n{layout.header_line}\n" in f"\n{block}":
            return None
        plain = dialect.without_comments(block)
        if layout.spare:
            plain = plain.replace(dialect.separator * layout.spare + "\n", "\n")
        data = plain.encode() + b"\n"  # an empty line more, which a cell left open swallows
        if (arrays := _read_csv(data, layout, columns)) is None:
            return None
        count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1
        starts: range | Array = range(line, line + count)
        spans_lines = len(arrays[0]) != count
        if spans_lines or dialect.may_misquote(plain):
            found = dialect.row_starts(data)
            if found is None or (spans_lines and len(plain) != len(block)):
                return None
            starts = line + found[:-1]
        spaces = (s in plain for s in " \t\0" if s != dialect.delimiter or '"' in plain)
        if spans_lines or any(spaces) or not plain.isascii():
            arrays = list(map(self._trimmed, arrays))
        empty = np.ones(len(starts), bool)
        for array in arrays:
            if not (empty := empty & is_blank(array)).any():
                return Batch(arrays, starts), count, 0
        starts = np.asarray(starts)
        if len(columns) < layout.width or '"' in plain or dialect.is_lines:
            lines = plain.split("\n")
            empty[empty] = [dialect.is_empty(lines[at - line]) for at in starts[empty].tolist()]
        kept = np.flatnonzero(~empty)
        return Batch([take_ids(a, kept) for a in arrays], starts[kept]), count, int(empty.sum())

    def _cut(
        self, block: str, line: int, columns: Sequence[int], stream: TextIO
    ) -> tuple[Batch, int, int]:
        """Return the same for any block, and for the lines that its last row needs."""
        lines, rows = block.split("\n")[:-1], []
        for row in self.layout.dialect.rows(lines, self._further_lines(stream)):
            if lines[row.start] == self.layout.header_line and not is_number(row.cells[-1]):
                note(f"{self.text.file.name} repeats its header, which is skipped.")
            elif len(row.cells) == self.layout.width and row.closed:
                rows.append(row)
            elif self._fits(row, lines[row.start], line):
                rows.append(row._replace(cells=row.cells + [""] * self.layout.width))
        arrays = [self._trimmed(from_texts(row.cells[c] for row in rows)) for c in columns]
        places = line + np.array([row.start for row in rows], np.int64)
        return Batch(arrays, places), len(lines), len(lines) - sum(r.stop - r.start for r in rows)

    def _further_lines(self, stream: TextIO) -> Iterator[str]:
        while line := self.text.read_line(stream):
            yield line.removesuffix("\n")
        if self.text.stop is not None:
            raise CutCellError(f"A partition of {self.text.file.name} ends in a quoted cell.")

    def _fits(self, row: Row, text: str, line: int) -> bool:
        """Say whether a row of another width is one, or is a comment. Refuse any other."""
        width = self.layout.width
        if not row.closed:
            raise InputError(
                f'{self._where(line + row.start)}: a cell starts with a quote (") that is not '
                'closed. Close it, or write the cell in quotes with each quote in it doubled ("").'
            )
        if len(row.cells) < width and text.lstrip().startswith(COMMENT_MARKS):
            return False
        if not "".join(row.cells[width:]).strip() and len(row.cells) >= self.least_cells:
            return True
        raise InputError(
            f"{self._where(line + row.start)} has {len(row.cells)} cells where the table has "
            f"{width}: {quote(text.strip())}. Mend or remove the line, and quote any cell that "
            f"holds the delimiter. If that is not {self.layout.dialect.delimiter!r}, name it with "
            "--delimiter."
        )

    def _trimmed(self, cells: pa.Array) -> pa.Array:
        """Fixed-width exports pad with zero bytes. A word of word vectors may be an odd space."""
        if not self.layout.dialect.quotes and self.layout.dialect.delimiter:
            return cells
        return pc.utf8_trim_whitespace(pc.ascii_rtrim(cells, "\0"))

    def _without_total(self, block: str, line: int, stream: TextIO) -> str:
        """Empty the file's last row if it is a total. Refuse one that may or may not be."""
        dialect = self.layout.dialect
        above, _, last = block.rstrip(f'\n "{dialect.separator}').rpartition("\n")
        if not dialect.quotes or self.text.stop is not None or not TOTAL.match(last):
            return block
        if (rest := next(self.text.blocks(stream, 4096), "")).strip(f'\n "{dialect.separator}'):
            return self._without_total(block + dialect.cleaned(rest), line, stream)
        *rows, total = dialect.rows(block.split("\n"), iter(()))
        if total.stop - total.start > 1 or not (rows or self.text.start):
            return block
        columns = zip(total.cells, *(row.cells for row in rows), strict=False)
        if len(total.cells) < self.layout.width or any(map(_sums_up, columns)):
            note(f"The last row of {self.text.file.name} is a total, and is skipped.")
            return above + "\n\n"
        if self.layout.width == 1:
            return block
        raise InputError(
            f"{self._where(line + total.start)}, {quote(last)}, may be a total and no row. "
            "Remove it, or move it up if it is a row."
        )

    def _where(self, line: int) -> str:
        return f"{self.text.file.name}, line {self.text.count_before() + line}"


def _rest_of_cell(text: Lines, stream: TextIO) -> str:
    """Read a few lines on, to where an open quote is closed, so that Arrow can parse the block."""
    lines: list[str] = []
    while len(lines) < 100 and (line := text.read_line(stream)):
        lines.append(line.removesuffix("\n") + "\n")
        if line.count('"') % 2:
            break
    return "".join(lines)


def _read_csv(data: bytes, layout: Layout, columns: Sequence[int]) -> list[pa.Array] | None:
    """Return the columns without their last row, or None if a row has another width."""
    names = [str(column) for column in range(layout.width)]
    wanted = [names[column] for column in columns]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.dialect.separator,
                quote_char=layout.dialect.quotes and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(wanted, TEXT), include_columns=wanted, check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None
    return [(c.chunk(0) if c.num_chunks == 1 else c.combine_chunks())[:-1] for c in table.columns]


def _sums_up(column: Sequence[str]) -> bool:
    """Whether the first of these cells is the others' sum, or is of a kind that none of them is."""
    last, *cells = (cell.strip().replace(",", ".") for cell in column)
    if all((bool(cell), is_number(cell)) != (bool(last), is_number(last)) for cell in cells):
        return True
    with suppress(ValueError):
        total = sum(float(cell) for cell in cells if cell)
        return len(cells) > 1 and math.isclose(float(last), total, rel_tol=1e-3)
    return False
