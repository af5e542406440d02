"""Delimited text, streamed in blocks of whole lines.

Arrow parses a block in which every line is a row. A block with anything else in it (a comment, an
empty line, a short row, a line break in a cell) is taken line by line, so that each is accounted
for and each message has its line number.
"""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import TEXT, from_texts, is_blank, quote
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, is_in
from dist_lp.readers.files import File
from dist_lp.readers.formats.dialects import COMMENT_MARKS, is_remark, with_attribute
from dist_lp.readers.formats.layout import Layout, find_layout, first_lines
from dist_lp.readers.formats.lines import Lines
from dist_lp.readers.formats.table import Table, TablePartition, Tally
from dist_lp.readers.names import Expected, is_number

Parsed = tuple[list[pa.Array], range | Array, int]  # columns, their line numbers, lines taken


class CutCellError(InputError):
    """A partition ends inside a quoted cell. The table can still be read without splitting it."""


def text_table(file: File, expected: Expected, options: ReadOptions, chunk_bytes: int) -> Table:
    text = Lines(file, options.encoding)
    lines = first_lines(text)
    layout, sample = find_layout(file.name, lines, expected, options)
    # Some programs end each line in a delimiter.
    filled = (i + 1 for row in [layout.header or [], *sample] for i, cell in enumerate(row) if cell)
    width = min(layout.width, max(*filled, 0, 1 if layout.header else 2))
    partition = TextPartition(
        text,
        layout,
        width,
        # Editors strip trailing white space, and with it the cell of an absent label.
        pads=expected.kind == "labels" and layout.dialect.delimiter in (" ", "\t"),
        head_bytes=sum(len(line.encode()) + 4 for line in lines[: layout.skip]),
        chunk_bytes=max(chunk_bytes, min(width * 1024, 2**24)),
    )
    return Table(
        file.name,
        layout.header and layout.header[:width],
        width,
        [partition],
        index=0 if layout.dialect.literal else None,
        sample=sample,
        comments=tuple(filter(layout.dialect.is_comment, lines[: layout.skip])),
    )


@dataclass(frozen=True)
class TextPartition(TablePartition):
    """The rows in a byte range. Cells beyond `width` must be empty."""

    text: Lines
    layout: Layout
    width: int
    pads: bool  # whether a short row is filled up with empty cells
    head_bytes: int  # what is above the first row takes no more than this
    chunk_bytes: int

    @property
    def portable(self) -> bool:
        return self.text.file.portable

    def split(self, size: int) -> Sequence[TablePartition]:
        ranges = [self.text] if self.layout.multiline else self.text.split(size, self.head_bytes)
        return [replace(self, text=text) for text in ranges]

    def read(
        self, columns: Sequence[int], titles: list[str], tally: Tally
    ) -> Iterator[list[Cells]]:
        text, layout, number = self.text, self.layout, 1
        with text.open() as stream:
            below = iter(lambda: text.read_line(stream), "")
            if not text.start:
                number += len(list(itertools.islice(below, layout.skip)))
                tally.skipped += layout.skipped
            for block in text.blocks(stream, self.chunk_bytes):
                block = block.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # of joined files
                block = with_attribute(block, layout.attribute) if layout.attribute else block
                block = block.replace(" \n", "\n") if layout.dialect.literal else block
                parsed = self._parse_regular(block, columns, number)
                arrays, places, taken = parsed or self._parse_lines(
                    block, below, columns, number, tally
                )
                number += taken
                origin = (text.file.name, places, "line", True, layout.decimal_comma)
                if len(places):
                    pairs = zip(arrays, titles, strict=True)
                    yield [
                        Cells(array, title, *origin, text.count_before) for array, title in pairs
                    ]

    @property
    def _echo(self) -> list[str] | None:
        """The header that files joined by `cat` repeat. One of numbers alone could be a row."""
        header = (self.layout.header or [])[: self.width]
        return None if all(map(is_number, header)) else header

    def _is_regular(self, block: str) -> bool:
        delimiter, literal = self.layout.dialect.delimiter, self.layout.dialect.literal
        for mark in () if literal else COMMENT_MARKS:
            if mark in block and (block[0] == mark or f"\n{mark}" in block or f" {mark}" in block):
                return False
        if '"' in block and not literal:
            padded = delimiter != " " and (
                block.startswith(' "') or f'{delimiter} "' in block or '\n "' in block
            )
            if padded or block[block.rfind("\n", 0, -1) + 1 :].count('"') % 2:
                return False
        if delimiter == " ":
            return block[0] != " " and not any(run in block for run in ("\t", "  ", " \n", "\n "))
        return True

    def _parse_regular(self, block: str, columns: Sequence[int], number: int) -> Parsed | None:
        if not self.width or not self._is_regular(block):
            return None
        data = block.encode() if block.endswith("\n") else block.encode() + b"\n"
        lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        try:
            arrays = self._arrow_columns(data, [*columns, *range(self.width, self.layout.width)])
        except pa.ArrowInvalid:
            return None
        tabs = "\t" in block and self.layout.dialect.delimiter != "\t"
        if not self.layout.dialect.literal and (tabs or " " in block or not block.isascii()):
            arrays = [pc.utf8_trim_whitespace(array) for array in arrays]
        arrays, beyond = arrays[: len(columns)], arrays[len(columns) :]
        if len(arrays[0]) != lines or not all(is_blank(array).all() for array in beyond):
            return None
        if is_blank(arrays[0]).any() and np.all([is_blank(a) for a in arrays], axis=0).any():
            return None
        if (echo := self._echo) and max(echo, key=len) in block:
            pairs = zip(arrays, columns, strict=True)
            if all(is_in(array, [echo[column]]).any() for array, column in pairs):
                return None
        return arrays, range(number, number + lines), int(lines)

    def _arrow_columns(self, data: bytes, columns: list[int]) -> list[pa.Array]:
        wanted, dialect = dict.fromkeys(map(str, columns), TEXT), self.layout.dialect
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=[str(column) for column in range(self.layout.width)],
                use_threads=False,
                block_size=len(data) + 1,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter or "\x1f", quote_char=not dialect.literal and '"'
            ),
            pyarrow.csv.ConvertOptions(
                column_types=wanted, include_columns=list(wanted), check_utf8=False
            ),
        )
        found = dict(zip(wanted, parsed.columns, strict=True))
        chunked = [found[str(column)] for column in columns]
        return [one.chunk(0) if one.num_chunks == 1 else one.combine_chunks() for one in chunked]

    def _parse_lines(
        self, block: str, below: Iterator[str], columns: Sequence[int], first: int, tally: Tally
    ) -> Parsed:
        lines, echo = io.StringIO(block), self._echo
        more = itertools.chain(lines, below)
        kept: list[list[str]] = [[] for _ in columns]
        places, number = [], first
        for line in lines:
            cells, taken = self._row(line, more, number, echo, tally)
            tally.skipped += not cells
            if cells:
                places.append(number)
                for values, column in zip(kept, columns, strict=True):
                    values.append(cells[column])
            number += taken
        return [from_texts(values) for values in kept], np.array(places), number - first

    def _row(
        self, line: str, more: Iterator[str], number: int, echo: list[str] | None, tally: Tally
    ) -> tuple[list[str], int]:
        """Return a row's cells, or none for a line that is skipped, and its number of lines."""
        if line.isspace() or self.layout.dialect.is_comment(line):
            if not line.isspace() and not is_remark(line.lstrip()):  # such as `#REF!,7`
                tally.warn_once(
                    "comment",
                    lambda: (
                        f"{self._where(number)}, {quote(line.strip())}, is skipped as a "
                        "comment, as are any like it. If it is a row, put its first cell in quotes."
                    ),
                )
            return [], 1
        try:
            cells, taken = self.layout.dialect.cells(line, more)
        except csv.Error:
            raise (InputError if self.text.stop is None else CutCellError)(
                f'{self._where(number)}: a cell starts with a quote (") that is not closed. '
                'Close it, or write the cell in quotes with each quote in it doubled ("").'
            ) from None
        if cells[: self.width] == echo:
            tally.warn_once(
                "header",
                lambda: (
                    f"{self._where(number)} repeats the header, and is skipped, as are any "
                    "like it. If it is a row, rename a column."
                ),
            )
            return [], taken
        # A lone `""` is a row, as pandas writes it. `#note` among wider rows is a comment.
        note = cells[0].startswith(COMMENT_MARKS) and len(cells) < self.width
        if (note or not any(cells)) and not len(cells) == 1 == self.width:
            return [], taken
        if any(cells[self.width :]) or (len(cells) < self.width and not self.pads):
            raise InputError(
                f"{self._where(number)} has {len(cells)} cells where the table has {self.width}: "
                f"{quote(line.strip())}. Mend or remove the line, and quote any cell that holds "
                f"the delimiter. If that is not {self.layout.dialect.delimiter!r}, name it with "
                "--delimiter."
            )
        return cells + [""] * (self.width - len(cells)), taken

    def _where(self, number: int) -> str:
        return f"{self.text.file.name}, line {self.text.count_before() + number}"
