"""How a text table is written, and how its lines become the strict CSV that a parser takes."""

import csv
import io
import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.readers.limits import LINE_CHARACTERS

COMMENT_MARKS = ("#", "%", "```")  # the last fences a table that was copied from Markdown
REMARK = re.compile(r' *([#%]([ #%-].*|[^\S\n]*)|```\w*|"?sep=."?)$')  # the last is for Excel
MARKED = re.compile(r" *([#%](?!N/A|[A-Z/0]+[!?])|```)")  # but not a spreadsheet's error, as #REF!
NO_COMMENT = re.compile("(?!)")
ATTRIBUTES = re.compile(r"(?m)(?<=[ \t,;|])\{(['\"].*)?\}[ \t]*$")


class Row(NamedTuple):
    start: int  # lines before it
    stop: int
    cells: list[str]


class Strict(NamedTuple):
    """Lines as RFC 4180 has them, as many as they were. Comments have become empty lines."""

    text: str
    starts: Array  # the lines before each row, and then the count of lines
    unclosed: int | None = None  # the lines before the first cell whose quote nothing closes
    runs_on: bool = False  # whether later lines might close a quote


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
    header_lines: tuple[str, ...] = ()  # which files that were joined have again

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

    def is_empty(self, line: str) -> bool:
        """With one cell a line, pandas writes an empty one as "", which is a row."""
        cells = line.replace(" ", "").split(self.separator) if self.delimiter else [line]
        return all(not cell.strip() or (cell == '""' and self.delimiter) for cell in cells)

    def with_header(self, line: str, cells: list[str]) -> "Dialect":
        """Of files that were joined, one may quote its header and another not."""
        line, quoted = self.cleaned(line + "\n")[:-1], [f'"{cell}"' for cell in cells]
        other = self.separator.join(cells if '"' in line else quoted)
        return replace(self, header_lines=(line, other))

    def repeated_headers(self, text: str) -> list[str]:
        # One character is found far sooner than a line, and most files have no quote.
        likely = (line for line in self.header_lines if line[:1] in text)
        return [line for line in likely if f"\n{line}\n" in f"\n{text}"]

    def _no_rows(self, text: str) -> str:
        """Return a pattern for the lines of the text that are no rows, or "" if it has none."""
        patterns = [f"{re.escape(line)}$" for line in self.repeated_headers(text)]
        if any(mark[0] in text for mark in COMMENT_MARKS) or "sep=" in text[:8]:
            patterns.append(self.comment.pattern)
        return "|".join(patterns)

    def without_comments(self, text: str) -> str:
        """Empty the lines that are no rows, which is right if no cell has a line break."""
        pattern = self._no_rows(text)
        return re.sub(f"(?m)\n(?={pattern}).*", "\n", f"\n{text}")[1:] if pattern else text

    def may_misquote(self, text: str) -> bool:
        """Whether a CSV parser could find a row in each line, and still cut one wrongly."""
        if not self.quotes or '"' not in text:
            return False
        padding = f'{self.separator} "', '\n "', '  "'
        padded = " " in text and (text[0] == " " or any(sign in text for sign in padding))
        opens = text[0] == '"' or '\t"' in text or '\n"' in text
        return padded or (self._allows_stray_quotes and opens)

    def strict(self, text: str) -> Strict:
        """Rewrite the comments, and each cell that has a quote, unless all is in order."""
        plain = self.without_comments(text)
        if not self.quotes or '"' not in text:
            return Strict(plain, np.arange(plain.count("\n") + 1))
        codes = np.frombuffer(text.encode(), np.uint8)
        if plain == text and self._is_strict(codes, quotes := np.flatnonzero(codes == ord('"'))):
            return Strict(text, _row_starts(codes, quotes))
        mark, no_rows = re.escape(self.separator), self._no_rows(text) or NO_COMMENT.pattern
        doubtful = re.compile(
            rf'(?m)^(?={no_rows}).*|(?<![^{mark}\n])(?P<cell>[^{mark}\n"]*+"[^{mark}\n]*)'
        )
        quoted = re.compile(rf' *"((?:[^"]++|"")*+)("?)([^{mark}\n]*)')
        pieces, done, unclosed, runs_on = [], 0, None, False
        while found := doubtful.search(text, done):
            pieces.append(text[done : found.start()])
            cell, done = found["cell"], found.end()
            if cell and (parts := quoted.match(text, found.start())):
                runs_on |= not parts[2]
                if self._is_cell(parts):
                    cell, done = parts[1].replace('""', '"') + parts[3], parts.end()
                elif unclosed is None and not self._allows_stray_quotes:
                    unclosed = text.count("\n", 0, found.start())
            if found["cell"]:
                pieces.append('"' + cell.replace('"', '""') + '"')
        text = "".join(pieces) + text[done:]
        codes = np.frombuffer(text.encode(), np.uint8)
        return Strict(
            text, _row_starts(codes, np.flatnonzero(codes == ord('"'))), unclosed, runs_on
        )

    def _is_strict(self, codes: Array, quotes: Array) -> bool:
        is_bound = np.isin(np.arange(256), list(f'{self.separator}"\n'.encode()))
        opens, closes = is_bound[codes[quotes[::2] - 1]], is_bound[codes[quotes[1::2] + 1]]
        if len(quotes) % 2 or not opens.all() or not closes.all():
            return False
        tabs = np.flatnonzero(codes == ord("\t")) if self.delimiter == "\t" else quotes[:0]
        return not (np.searchsorted(quotes, tabs) % 2).any()  # see `_is_cell`

    def _is_cell(self, parts: re.Match[str]) -> bool:
        """Whether two quotes enclose a cell. Two stray ones between tabs enclose whole rows."""
        text, (inside, closing, rest) = parts.string, parts.groups()
        if not closing or (rest.strip() and (self._allows_stray_quotes or "\n" in inside)):
            return False
        if self.delimiter != "\t" or "\t" not in inside or "\n" not in inside:
            return True
        start, stop = text.rfind("\n", 0, parts.start()) + 1, text.index("\n", parts.end())
        first, *_, last = text[start:stop].split("\n")
        return first.count("\t") != last.count("\t")

    def rows(self, text: str) -> list[Row]:
        """Return the filled rows of a sample, of whatever widths, with their cells trimmed."""
        csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
        strict, rows, start = self.strict(self.cleaned(text)), [], 0
        reader = csv.reader(io.StringIO(strict.text), delimiter=self.separator)
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(start, reader.line_num, cells))
            if strict.unclosed is not None and strict.unclosed < reader.line_num:
                break
            start = reader.line_num
        return rows


def _row_starts(codes: Array, quotes: Array) -> Array:
    """A line ends a row if an even number of quotes comes before its end."""
    ends = np.flatnonzero(codes == ord("\n"))
    return np.append(0, np.flatnonzero(np.searchsorted(quotes, ends) % 2 == 0) + 1)
