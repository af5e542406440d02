"""How a text table is written, and how it is rewritten as plain CSV, line for line."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from dist_lp.kernels.arrays import Array

COMMENT_MARKS = ("#", "%")
ATTRIBUTES = re.compile(r"(?m)(?<=[ \t,;|])\{(['\"].*)?\}[ \t]*$")
_REMARK = r'[#%]([ #%-].*|[^\S\n]*)|"?sep=."?'  # the second is for Excel
_AFTER_QUOTE = r'(?:[^"]++|"")*+("?)'  # the rest of a quoted cell, which may never be closed
_DELIMITERS = ("\t", ";", ",", "|")
_QUOTED = re.compile(r'"[^"]*"')
_SEPARATING_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_COMMA_NUMBER = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class Dialect:
    """A space as `delimiter` means any run of spaces and tabs; None means one cell a line.

    With `marked_ids`, a line such as `#python,#java` is data and only `# text` is a comment.
    `literal` text, such as word vectors, has neither quotes nor comments. Without `comments`,
    a line that starts with # is a row, whatever follows. `attribute` is the one to keep of the
    `{'weight': 9}` that networkx writes after each edge.
    """

    delimiter: str | None
    marked_ids: bool = False
    literal: bool = False
    comments: bool = True
    attribute: str | None = None

    @property
    def separator(self) -> str:
        """The one character between the cells of plain CSV."""
        return self.delimiter or "\x1f"

    @property
    def _comment(self) -> str:
        if self.literal or not self.comments:
            return "(?!)"
        return rf"^ *(?:{_REMARK})$" if self.marked_ids else rf"^ *(?:[#%].*|{_REMARK})$"

    def is_comment(self, line: str) -> bool:
        return re.match(self._comment, line) is not None

    def plain(self, text: str) -> tuple[str, tuple[int, str] | None]:
        """Return whole lines with comments emptied and padding removed.

        Return also the first comment that may be a row, such as `#REF!,7`: its line, from 0, and
        its text.
        """
        text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")  # of joined files
        if self.literal:
            return text.replace(" \n", "\n"), None
        if self.attribute:
            text = with_attribute(text, self.attribute)
        if self.delimiter == " ":
            text = text.replace("\t", " ")
        if self._is_plain(text):
            return text, None
        doubtful: list[tuple[int, str]] = []

        def kept(found: re.Match[str]) -> str:
            if (comment := found["comment"]) and not doubtful and not is_remark(comment):
                doubtful.append((text.count("\n", 0, found.start()), comment.strip()))
            return found["cell"] or ""

        if self.delimiter == " ":
            cell_start, padding = "(?:^ *|(?<= ))", "|^ +| +$| +(?= )"
        else:
            cell_start, padding = rf"(?:^|(?<={re.escape(self.separator)})) *", ""
        pattern = f'(?m)(?P<comment>{self._comment})|{cell_start}(?P<cell>"{_AFTER_QUOTE}){padding}'
        return re.sub(pattern, kept, text), next(iter(doubtful), None)

    def _is_plain(self, text: str) -> bool:
        """Tell quickly that there is nothing to remove, as in nearly all of a large file."""
        signs = [f"{before}{mark}" for mark in COMMENT_MARKS if mark in text for before in "\n "]
        if self.delimiter == " ":
            signs += ["  ", " \n", "\n "]
        elif '"' in text and " " in text:
            signs += [f'{self.separator} "', '\n "', '  "']
        if text.startswith((*COMMENT_MARKS, " ", "sep=", '"sep=')):
            return False
        return not any(sign in text for sign in signs)

    def row_starts(self, plain: str) -> Array:
        """Return the line at which each whole row starts, and then the line after those rows.

        A quoted cell may hold line breaks. If it is not closed at a cell's end, its row is not
        whole, and nor is any below: a stray quote must not swallow rows.
        """
        continues = np.zeros(plain.count("\n") + 1, bool)
        quoted = rf'"(?<![^{re.escape(self.separator)}\n]"){_AFTER_QUOTE}'
        line = offset = 0
        for cell in () if self.literal else re.finditer(quoted, plain):
            if breaks := cell[0].count("\n"):
                line, offset = line + plain.count("\n", offset, cell.start()), cell.start()
                if not cell[1] or plain[cell.end()] not in (self.separator, "\n"):
                    continues[line + 1 :] = True
                    break
                continues[line + 1 : line + 1 + breaks] = True
        return np.flatnonzero(~continues)


def is_remark(line: str) -> bool:
    """Whether a line can only be a comment, and not a row whose id starts with # or %."""
    return re.match(rf" *(?:{_REMARK})$", line) is not None


def dialect_of_texts(header: str, texts: tuple[str, ...]) -> Dialect | None:
    """Return the dialect in which a line names a column of free text, if there is one.

    Such rows say nothing of their delimiter, and one whose text comes first may start with #.
    """
    wanted = {name.casefold() for name in texts}
    for mark in (None, *_DELIMITERS):
        cells = [cell.strip(' "\n').casefold() for cell in header.split(mark or "\n")]
        if wanted.intersection(filter(None, cells)):
            return Dialect(mark, marked_ids=True, comments=cells[0] not in wanted)
    return None


def find_delimiter(lines: list[str]) -> str | None:
    """Return the mark that cuts most of these lines into equally many cells, if there is one."""
    bare = [line for line in _QUOTED.sub("x", "".join(lines)).split("\n") if line.strip()]
    marks = [m for m in _DELIMITERS if 2 * sum(m in line for line in bare) >= len(bare) > 0]
    spaced = all(" " in line.strip() for line in bare)
    if "," in marks and (len(marks) > 1 or spaced) and not any(map(_SEPARATING_COMMA.search, bare)):
        marks.remove(",")  # decimal commas

    def agreeing(mark: str | None) -> int:
        return max(Counter(len(line.split(mark)) for line in bare).values())

    if marks == ["\t"] and agreeing("\t") < agreeing(None) == len(bare):
        return " "  # tabs and spaces mixed

    def merit(mark: str) -> tuple[int, bool, int]:
        filled = sum(bool(cell.strip()) for cell in bare[-1].split(mark))
        return agreeing(mark), mark == "\t" and filled > 1, filled

    return max(marks, key=merit, default=None)


def has_decimal_commas(rows: list[list[str]]) -> bool:
    """Whether some cell is a number such as 0,5. A cell such as 1,250 proves nothing."""
    cells = (cell for row in rows for cell in row if "," in cell)
    return any(_COMMA_NUMBER.fullmatch(cell) and not _THOUSANDS.fullmatch(cell) for cell in cells)


def with_attribute(text: str, name: str) -> str:
    """Replace the `{'weight': 9}` that networkx writes after each edge by one value, or by 1."""
    value = re.compile(rf"['\"]{re.escape(name)}['\"]: ?(?:np\.\w+\()?'?([^,)}}']+)")
    return ATTRIBUTES.sub(lambda found: (value.findall(found[0]) or ["1"])[0], text)
