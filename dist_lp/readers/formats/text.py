"""Delimited text. Each block of lines is rewritten as plain CSV, and Arrow parses it.

Every line is accounted for: it is a row with its line number, or is counted as skipped.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import TEXT, is_blank, quote, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import is_in
from dist_lp.readers.files import File
from dist_lp.readers.formats.dialects import COMMENT_MARKS
from dist_lp.readers.formats.layout import Layout, find_layout, first_lines
from dist_lp.readers.formats.lines import Lines
from dist_lp.readers.formats.table import Table
from dist_lp.readers.limits import LINE_CHARACTERS
from dist_lp.readers.names import Expected, is_number
from dist_lp.readers.partitions import Batch, CutCellError, Origin, Partition, Tally

Columns = dict[int, pa.Array]


def text_table(file: File, expected: Expected, options: ReadOptions, chunk_bytes: int) -> Table:
    text = Lines(file, options.encoding)
    lines = first_lines(text)
    layout, sample = find_layout(file.name, lines, expected, options)
    # Some programs end each line in a delimiter.
    filled = (i + 1 for row in [layout.header or [], *sample] for i, cell in enumerate(row) if cell)
    width = min(layout.width, max(*filled, 0, 1 if layout.header else 2))
    scan = TextScan(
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
        [Partition(scan, file.portable)],
        index=0 if layout.dialect.literal else None,
        sample=sample,
        comments=tuple(filter(layout.dialect.is_comment, lines[: layout.skip])),
    )


@dataclass(frozen=True)
class TextScan:
    """The rows in a byte range. Cells beyond `width` must be empty."""

    text: Lines
    layout: Layout
    width: int
    pads: bool  # whether a short row is filled up with empty cells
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
        line, unfinished = 1, ""
        with self.text.open() as stream:
            if not self.text.start:
                for _ in range(self.layout.skip):
                    self.text.read_line(stream)
                line, tally.skipped = line + self.layout.skip, tally.skipped + self.layout.skipped
            for block in self.text.blocks(stream, self.chunk_bytes):
                plain, comment = self.layout.dialect.plain(unfinished + block)
                if comment:
                    self._warn_of_comment(line + comment[0], comment[1], tally)
                batch, line, unfinished = self._batch(plain, line, columns, tally)
                yield batch
                if len(unfinished) > LINE_CHARACTERS:
                    break
        if unfinished:
            raise (InputError if self.text.stop is None else CutCellError)(
                f'{self._where(line)}: a cell starts with a quote (") that is not closed. '
                'Close it, or write the cell in quotes with each quote in it doubled ("").'
            )

    def _batch(
        self, plain: str, line: int, columns: Sequence[int], tally: Tally
    ) -> tuple[Batch, int, str]:
        """Return the whole rows from `line` on, the line after them, and the text after them."""
        beyond = range(self.width, self.layout.width)
        wanted, unfinished = [*columns, *beyond], ""
        cells, ragged, lines = self._parse(plain, wanted)
        starts: range | Array = range(line, line + lines + 1)
        if len(cells[wanted[0]]) + len(ragged) != lines:  # a quoted cell holds a line break
            starts = line + self.layout.dialect.row_starts(plain)
            unfinished = plain.split("\n", starts[-1] - line)[-1]
            plain = plain.removesuffix(unfinished)
            if unfinished:
                cells, ragged, _ = self._parse(plain, wanted)
        if ragged:
            plain = self._mended(plain, starts, ragged)
            cells, _, _ = self._parse(plain, wanted)
        for column in beyond:
            if not (blank := is_blank(cells[column])).all():
                at = starts[blank.argmin()]
                raise self._ragged(at, self.layout.width, plain.split("\n")[at - line])
        batch = Batch([cells[column] for column in columns], starts[:-1])
        return self._without_skipped(batch, cells, plain, tally), int(starts[-1]), unfinished

    def _parse(self, plain: str, columns: Sequence[int]) -> tuple[Columns, list[Any], int]:
        """Return the trimmed columns, the rows of another width, and the number of lines.

        An empty line is added and its row dropped, so that a cell left open costs a row.
        """
        data, dialect, ragged = plain.encode() + b"\n", self.layout.dialect, []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        names = [str(column) for column in range(self.layout.width)]
        types = {names[column]: TEXT for column in columns}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=not dialect.literal and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), check_utf8=False
            ),
        )
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1
        rows = len(table) + len(ragged) - 1
        if ragged and ragged[-1].number > rows:
            ragged.pop()
        else:
            table = table.slice(0, len(table) - 1)
        arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
        if "\0" in plain:  # as padding, which fixed-width exports leave
            arrays = [pc.utf8_rtrim(array, "\0") for array in arrays]
        spaces = (space in plain for space in " \t" if space != dialect.delimiter or '"' in plain)
        if not dialect.literal and (rows != lines or any(spaces) or not plain.isascii()):
            arrays = [pc.utf8_trim_whitespace(array) for array in arrays]
        return dict(zip(map(int, types), arrays, strict=True)), ragged, lines

    def _mended(self, plain: str, starts: range | Array, ragged: list[Any]) -> str:
        """Give each row the table's width, or refuse it. `#note` among wider rows is emptied."""
        lines, separator = plain.split("\n"), self.layout.dialect.separator
        for row in ragged:
            first, last = starts[row.number - 1] - starts[0], starts[row.number] - starts[0] - 1
            extra, short = (
                row.actual_columns - row.expected_columns,
                row.actual_columns < self.width,
            )
            note = short and first == last and row.text.lstrip().startswith(COMMENT_MARKS)
            empty_cell = rf'{re.escape(separator)}(?:"")?[^\S{re.escape(separator)}]*'
            if note or (first == last and not row.text.replace(separator, "").strip(' \t"')):
                lines[first] = ""
            elif extra < 0 and (self.pads or not short):
                lines[last] += separator * -extra
            elif extra > 0 and (end := re.search(f"(?:{empty_cell}){{{extra}}}$", lines[last])):
                lines[last] = lines[last][: end.start()]
            else:
                raise self._ragged(starts[row.number - 1], row.actual_columns, lines[first])
        return "\n".join(lines)

    def _without_skipped(self, batch: Batch, cells: Columns, plain: str, tally: Tally) -> Batch:
        """Drop empty rows, and the header where files joined by `cat` repeat it."""
        empty, repeats = self._no_rows(cells, plain)
        if not (empty.any() or repeats.any()):
            return batch
        if len(cells) < self.layout.width:
            cells, _, _ = self._parse(plain, range(self.layout.width))
            empty, repeats = self._no_rows(cells, plain)
        places = np.asarray(batch.places)
        if self.width == 1:  # a lone "" is a row, as pandas writes it
            lines = plain.split("\n")
            rows = np.flatnonzero(empty)
            empty[rows] = ['"' not in lines[at] for at in places[rows] - places[0]]
        if repeats.any():
            tally.warn_once(
                "header",
                lambda: (
                    f"{self._where(places[repeats.argmax()])} repeats the header, and is skipped, "
                    "as are any like it. If it is a row, rename a column."
                ),
            )
        kept = np.flatnonzero(~(empty | repeats))
        tally.skipped += len(places) - len(kept)
        return Batch([take_ids(array, kept) for array in batch.columns], places[kept])

    def _no_rows(self, cells: Columns, plain: str) -> tuple[Array, Array]:
        """Mark the rows in which these cells are all empty, and those in which they are headers.

        A header of numbers alone could be a row.
        """
        header, rows = self.layout.header or [], len(next(iter(cells.values())))
        may_repeat = not all(map(is_number, header[: self.width])) and max(header, key=len) in plain
        empty, repeats = np.ones(rows, bool), np.full(rows, may_repeat)
        for column, array in cells.items():
            if empty.any():
                empty &= is_blank(array)
            if repeats.any():
                repeats &= is_in(array, [header[column]])
        return empty, repeats

    def _warn_of_comment(self, line: int, comment: str, tally: Tally) -> None:
        tally.warn_once(
            "comment",
            lambda: (
                f"{self._where(line)}, {quote(comment)}, is skipped as a comment, as are any like "
                "it. If it is a row, put its first cell in quotes."
            ),
        )

    def _ragged(self, line: int, cells: int, text: str) -> InputError:
        return InputError(
            f"{self._where(line)} has {cells} cells where the table has {self.width}: "
            f"{quote(text.strip())}. Mend or remove the line, and quote any cell that holds the "
            f"delimiter. If that is not {self.layout.dialect.delimiter!r}, name it with "
            "--delimiter."
        )

    def _where(self, line: int) -> str:
        return f"{self.text.file.name}, line {self.text.count_before() + line}"
