"""How a text table is written, and how its lines are cut into rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from dist_lp.readers.limits import LINE_CHARACTERS

COMMENT_MARKS = ("#", "%")
REMARK = re.compile(r' *([#%]([ #%-].*|\s*)|"?sep=."?)$')  # the second is for Excel
MARKED = re.compile(r" *[#%](?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's error, as #REF!
NO_COMMENT = re.compile("(?!)")
ATTRIBUTES = re.compile(r"(?m)(?<=[ \t,;|])\{(['\"].*)?\}[ \t]*$")
DELIMITERS = ("\t", ";", ",", "|")
_STRAY_QUOTE = re.compile(r'"(?<![^\t\n]")(?!(?:[^"\n]++|"")*+"[\t\n])')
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
            return text
        text = text.replace("\t", " ")
        if "  " in text and not (self.quotes and '"' in text):
            text = re.sub("  +", " ", text)
        return text.lstrip(" ").replace("\n ", "\n").replace(" \n", "\n")

    def is_plain(self, text: str) -> bool:
        """Tell quickly that any CSV parser cuts these lines rightly, as nearly all are."""
        signs = [f"{before}{mark}" for mark in COMMENT_MARKS if mark in text for before in "\n "]
        if self.quotes and '"' in text:
            if self._allows_stray_quotes and _STRAY_QUOTE.search(text):
                return False
            signs += ["  " if self.delimiter == " " else f'{self.separator} "', '\n "', '  "']
        return not text.startswith((*COMMENT_MARKS, " ")) and not any(s in text for s in signs)

    def is_empty(self, line: str) -> bool:
        """With one cell a line, pandas writes an empty one as "". Plain texts keep their lines."""
        if self.is_lines:
            return False
        return not line.strip(f' \t"{self.delimiter}' if self.delimiter else " \t")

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
