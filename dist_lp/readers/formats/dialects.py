"""How a text table is written, and how its lines are cut into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.readers.limits import LINE_CHARACTERS

COMMENT_MARKS = ("#", "%")
REMARK = re.compile(r' *([#%]([ #%-].*|[^\S\n]*)|"?sep=."?)$')  # the second is for Excel
MARKED = re.compile(r" *[#%](?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, as #REF!
NO_COMMENT = re.compile("(?!)")
ATTRIBUTES = re.compile(r"(?m)(?<=[ \t,;|])\{(['\"].*)?\}[ \t]*$")
DELIMITERS = ("\t", ";", ",", "|")
_PADDED_QUOTE = re.compile(r'" +(?=\t|$)')
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")


class Row(NamedTuple):
    start: int  # lines before it
    stop: int
    cells: list[str]
    closed: bool = True  # False if a cell opens a quote that nothing closes


@dataclass(frozen=True)
class Dialect:
    """A space as `delimiter` means any run of spaces and tabs; None means one cell a line.

    A line that starts with `comment` is one, whatever its width. `attribute` is the one to keep
    of the `{'weight': 9}` that networkx writes after each edge.
    """

    delimiter: str | None
    comment: re.Pattern[str] = REMARK
    quotes: bool = True
    attribute: str | None = None

    @property
    def separator(self) -> str:
        return self.delimiter or "\x1f"

    @property
    def is_lines(self) -> bool:
        """Whether each line is one text, as it stands."""
        return self.delimiter is None and not self.quotes

    @property
    def _allows_stray_quotes(self) -> bool:
        """Between tabs, and with one cell a line, most programs write a text as it is."""
        return self.delimiter in ("\t", None)

    def cleaned(self, text: str) -> str:
        """Remove from whole lines what is no part of a cell."""
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # of joined files
        if self.attribute:
            value = re.compile(
                rf"['\"]{re.escape(self.attribute)}['\"]: ?(?:np\.\w+\()?'?([^,)}}']+)"
            )
            text = ATTRIBUTES.sub(lambda found: (value.findall(found[0]) or ["1"])[0], text)
        if self.delimiter != " ":
            if self.quotes and '"' in text and " " in text and f'{self.separator} "' in text:
                text = re.sub(f'{re.escape(self.separator)} +"(?!")', f'{self.separator}"', text)
            return text
        text = text.replace("\t", " ")
        if "  " in text and self.quotes and '"' in text:
            text = re.sub('("[^"\n]*")|( ) +', r"\1\2", text)
        elif "  " in text:
            text = re.sub("  +", " ", text)
        return text.lstrip(" ").replace("\n ", "\n").replace(" \n", "\n")

    def without_comments(self, text: str) -> str:
        """Empty the lines that are comments, unless they lie in a quoted cell."""
        if not any(mark in text for mark in COMMENT_MARKS):
            return text
        return re.sub(f"(?m)\n(?={self.comment.pattern}).*", "\n", f"\n{text}")[1:]

    def may_misquote(self, text: str) -> bool:
        """Whether a CSV parser could find a row in each line, and still cut one wrongly."""
        if not self.quotes or '"' not in text:
            return False
        padding = f'{self.separator} "', '\n "', '  "'
        padded = " " in text and (text[0] == " " or any(sign in text for sign in padding))
        opens = text[0] == '"' or '\t"' in text or '\n"' in text
        return padded or (self._allows_stray_quotes and opens)

    def row_starts(self, data: bytes) -> Array | None:
        """Return the line at which each row starts, or None if the quotes are not those of CSV."""
        codes = np.frombuffer(data, np.uint8)
        quotes, ends = np.flatnonzero(codes == ord('"')), np.flatnonzero(codes == ord("\n"))
        is_bound = np.isin(np.arange(256), list(f'{self.separator}"\n'.encode()))
        opens, closes = is_bound[codes[quotes[::2] - 1]], is_bound[codes[quotes[1::2] + 1]]
        if len(quotes) % 2 or not opens.all() or not closes.all():
            return None
        in_cell = np.searchsorted(quotes, ends) % 2 == 1
        if in_cell.any() and self.delimiter == "\t":
            tabs = np.flatnonzero(codes == ord("\t"))
            if (np.searchsorted(quotes, tabs) % 2).any():  # see `_quoted_row`
                return None
        return np.append(0, np.flatnonzero(~in_cell)[:-1] + 1)

    def is_empty(self, line: str) -> bool:
        """With one cell a line, pandas writes an empty one as "". Plain texts keep their lines."""
        if self.is_lines or line.strip(f' \t"{self.separator}'):
            return False
        cells = line.replace(" ", "").split(self.separator) if self.delimiter else [line]
        return all(not cell.strip() or (cell == '""' and self.delimiter) for cell in cells)

    def rows(self, lines: list[str], more: Iterator[str]) -> Iterator[Row]:
        """Yield the rows that are filled. `lines` grows by `more` while a quoted cell is open."""
        csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
        start = 0
        while start < len(lines):
            line = lines[start]
            if self.comment.match(line) or self.is_empty(line):
                start += 1
                continue
            if self.quotes and '"' in line:
                row = self._quoted_row(lines, start, more)
            else:
                cells = line.split(self.separator)
                row = Row(start, start + 1, line.split() if self.delimiter == " " else cells)
            yield row
            start = row.stop

    def _quoted_row(self, lines: list[str], start: int, more: Iterator[str]) -> Row:
        def following() -> Iterator[str]:
            at = start
            while at < len(lines) or _extended(lines, more):
                line, at = lines[at], at + 1
                yield (_PADDED_QUOTE.sub('"', line) if self._allows_stray_quotes else line) + "\n"

        first, mark = lines[start], self.separator
        unquoted = Row(start, start + 1, first.split(mark))
        reader = csv.reader(following(), delimiter=mark, skipinitialspace=True, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            if self._allows_stray_quotes:
                return unquoted
            cells = next(csv.reader([first + "\n"], delimiter=mark, skipinitialspace=True))
            return Row(start, start + 1, cells, closed=not cells[-1].endswith("\n"))
        stop = start + reader.line_num
        swallows_rows = mark == "\t" and any("\n" in cell and mark in cell for cell in cells)
        if swallows_rows and first.count(mark) == lines[stop - 1].count(mark):
            return unquoted
        return Row(start, stop, cells)


def _extended(lines: list[str], more: Iterator[str]) -> bool:
    if (line := next(more, None)) is not None:
        lines.append(line)
    return line is not None


def without_quoted_cells(lines: list[str]) -> list[str]:
    bare = re.sub(r'(?m)(?:^|(?<=[\t;,| ]))(?:"[^"]*")+(?=[\t;,| ]|$)', "x", "\n".join(lines))
    return [line for line in bare.split("\n") if line.strip()]


def agreeing_lines(lines: list[str], mark: str | None) -> int:
    """Count the lines that have the commonest number of cells. None cuts at white space."""
    return max(Counter(len(line.split(mark)) for line in lines).values(), default=0)


def find_delimiter(lines: list[str]) -> str | None:
    """Return the mark that cuts most of these lines into equally many cells, if there is one."""
    marks = [m for m in DELIMITERS if 2 * sum(m in line for line in lines) >= len(lines) > 0]
    spaced = all(" " in line.strip() for line in lines)
    if (
        "," in marks
        and (len(marks) > 1 or spaced)
        and not any(map(_SEPARATING_COMMA.search, lines))
    ):
        marks.remove(",")  # decimal commas
    if marks == ["\t"] and agreeing_lines(lines, "\t") < agreeing_lines(lines, None) == len(lines):
        return " "  # tabs and spaces mixed

    def merit(mark: str) -> tuple[int, bool, int]:
        filled = sum(bool(cell.strip()) for cell in lines[-1].split(mark))
        tabbed = mark == "\t" and any(mark in line.strip() for line in lines)
        return agreeing_lines(lines, mark), tabbed, filled

    return max(marks, key=merit, default=None)
