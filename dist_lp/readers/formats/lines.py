"""The decoded lines of a text file, whole or in byte ranges."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TextIO

from dist_lp.errors import InputError
from dist_lp.readers.files import File
from dist_lp.readers.limits import LINE_CHARACTERS


@dataclass(frozen=True)
class Lines:
    """The lines of a text file that start at a byte from `start` up to `stop`, or to its end."""

    file: File
    encoding: str
    start: int = 0
    stop: int | None = None

    @property
    def _is_utf8(self) -> bool:
        return self.encoding.lower().replace("-", "") == "utf8"

    def split(self, size: int, first: int = 0) -> list["Lines"]:
        """Cut a whole file into byte ranges, the first of at least `first`, and none tiny."""
        head = self.file.head()
        if self.file.compression or not self._is_utf8 or (b"\r" in head and b"\n" not in head):
            return [self]
        starts = [0, *range(max(size, first), self.file.size - size // 2, size)]
        stops = [*starts[1:], None]
        return [replace(self, start=a, stop=b) for a, b in zip(starts, stops, strict=True)]

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Decode, with every kind of line end as a line feed and without a byte-order mark."""
        try:
            with self.file.open_bytes() as stream:
                if self.start or self.stop is not None:
                    stop = _next_line(stream, self.file.size if self.stop is None else self.stop)
                    stream = io.BytesIO(stream.read(stop - _next_line(stream, self.start)))
                yield io.TextIOWrapper(stream, "utf-8-sig" if self._is_utf8 else self.encoding)
        except UnicodeError as error:
            raise InputError(
                f"{self.file.name} is not {self.encoding} text ({self._cause(error)}). Name its "
                "encoding, such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
            ) from None

    def _cause(self, error: UnicodeError) -> str:
        """Name the line, as the decoder knows only a position in its own buffer."""
        with suppress(UnicodeError), self.file.open_bytes() as stream:
            for number, line in enumerate(
                io.TextIOWrapper(stream, self.encoding, "surrogateescape"), 1
            ):
                if re.search("[\udc80-\udcff]", line):
                    return f"line {number} cannot be decoded"
        return str(error)

    def read_line(self, stream: TextIO) -> str:
        line = stream.readline(LINE_CHARACTERS + 1)
        if len(line) > LINE_CHARACTERS:
            raise InputError(
                f"{self.file.name} has a line of over {LINE_CHARACTERS:,} characters, which is "
                "the limit. Check that it is a table with one row a line."
            )
        return line

    def blocks(self, stream: TextIO, size: int) -> Iterator[str]:
        """Yield whole lines, about `size` characters at a time."""
        while block := stream.read(size) + self.read_line(stream):
            yield block if block.endswith("\n") else block + "\n"

    def count_before(self) -> int:
        """Count the file's lines above these. It reads them all, so only a message asks for it."""
        if not self.start:
            return 0
        with self.file.open_bytes() as stream:
            sizes = (min(2**22, self.start - 1 - at) for at in range(0, self.start - 1, 2**22))
            return 1 + sum(int(stream.read(size).count(b"\n")) for size in sizes)


def _next_line(stream: Any, offset: int) -> int:
    """Move to the first line that starts at or after `offset`, and return its offset."""
    stream.seek(max(offset - 1, 0))
    if offset:
        stream.readline(4 * LINE_CHARACTERS + 8)
    return int(stream.tell())
