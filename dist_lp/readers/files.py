"""One file: its format, told by its first bytes, its bytes, decompressed, and its lines."""

import importlib
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from dist_lp.errors import DistLPError, InputError
from dist_lp.progress import count_bytes
from dist_lp.readers.limits import LINE_CHARACTERS
from dist_lp.storage.user_files import RemoteFile, RemoteStream

_HEAD_BYTES = 4096
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)

# The first bytes of each format, as regular expressions. The first that matches counts.
_COMPRESSIONS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d1AY": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"\xfd7zXZ": "xz",
}
_SVMLIGHT = (
    rb"(?>(\s*+(#.*|[-+.,\d]+\s*?)\n)*)"  # comments, and rows that are all zeros
    rb"[-+.,\w]*( +qid:\d+)?([ \t]+\d+:[-+.\deE]+)+[ \t]*([#\r\n]|$)"
)
# Groups are atomic and not possessive, which Python matches wrongly before 3.11.5.
_COMMENTS = rb"(?i)(?>(\s*+[%#].*\n)*)\s*"
_READABLE = {
    rb"PAR1[\x15\x19]": "parquet",
    rb"\x93NUMPY": "npy",
    rb"PK\x03\x04": "zip",
    rb"\xd0\xcf\x11\xe0": "sheet",
    rb"\x89HDF": "h5ad",
    rb"(?i)%%?MatrixMarket": "market",
    rb'\s*\{\s*"': "jsonl",
    rb'\s*\[\s*\{\s*"': "json",
    rb"(?s)\s*<.*\bgraphml\b": "graphml",
    rb"(?s)\s*<.*\bgexf\b": "gexf",
    _COMMENTS + rb"((creator|version) .*\s*)*graph\s*\[": "gml",
    _COMMENTS + rb"\*(vertices|network)\b": "pajek",
    _SVMLIGHT: "svmlight",
}
_UNREADABLE = {
    rb"\x80[\x02-\x05]": "a pickle, which could run code",
    rb'\s*\[\s*(\[|"[^"\n]*"\s*[],])': "a JSON array whose items are no objects",
    rb'(?>(\s*+(```|//|#).*\n)+)\s*\[?\s*\{\s*"': "JSON under a comment or a Markdown fence",
    rb"(?s)(.*\n)?(__label__[^\s,;]+ |[^\n]*\w __label__\S+\r?\n)": "in fastText's format",
    rb"version https://git-lfs": "a Git LFS pointer, not the data itself",
    rb"(?i)dl[ ,\r\n]+n\s*=": "a UCINET DL file",
    rb"nodedef>": "a GDF file",
    rb"(?>(c.*\n)*)p (sp|edge|col) \d+ \d+\s": "a DIMACS graph",
    rb"\d+ \d+\n\S+ [^\n]*[\x00-\x08]": "binary word2vec",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"\x04\x22\x4d\x18|\xff\x06\0\0sNaPpY": "compressed with LZ4 or Snappy",
    rb"\s*<(\?xml|!DOCTYPE|html)": "XML or HTML",
    _COMMENTS + rb"@relation\s": "an ARFF file",
    rb"\s*(strict )?(di)?graph [^,;\n]*\{\s": "a Graphviz DOT file",
    rb"MATLAB \d": "a MATLAB .mat file",
    rb"RD[XA]\d\n|X\n\0\0": "an R data file",
    rb"ARROW1|FEA1": "an Arrow IPC (Feather) file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\x00-\x08\n\x11]": "an ORC file",
    rb"SQLite format": "an SQLite database",
    rb"(?s).{8}DUCK[\x00-\x7f]\0": "a DuckDB database",
    rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\0": "a Stata file",
    rb"\$FL[23]": "an SPSS file",
    rb"\0{12}\xc2\xea|HEADER RECORD\*": "a SAS file",
    rb"CDF[\x01\x02\x05]": "a netCDF file",
    rb'(?s).{4}\0{4}\{"': "a safetensors file",
    rb"%PDF": "a PDF",
    rb"(?s).{257}ustar|7z\xbc\xaf|Rar!\x1a": "a tar, 7z or RAR archive",
}


def _first_match(patterns: dict[bytes, str], head: bytes) -> str | None:
    return next((name for pattern, name in patterns.items() if re.match(pattern, head)), None)


@contextmanager
def reading(name: str, *others: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read a file as the user's to mend."""
    try:
        yield
    except DistLPError:
        raise
    except (*_DAMAGE, *others) as error:
        cause = ascii(getattr(error, "strerror", None) or str(error)[:200])[1:-1].rstrip(".")
        raise InputError(
            f"Cannot read {name}: {cause}. Check that the file is whole and readable."
        ) from None


def import_extra(module: str, what: str) -> Any:
    """Import an optional library. The extra that installs it has the same name."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{what}, which needs {module}. Install it: pip install 'dist-lp[{module}]'."
        ) from None


class _CountedFile(io.FileIO):
    def readinto(self, buffer: Any) -> int:
        count_bytes(size := super().readinto(buffer) or 0)
        return size

    def readall(self) -> bytes:
        count_bytes(len(content := super().readall()))
        return content


@dataclass(frozen=True)
class File:
    """`name` is what the user called the file. `place` is it, or a temporary copy of it.

    `stamp` changes when its content does. `folder_values` are the pairs of the key=value folders
    that it lies in. `schema` is that of the Delta table that it belongs to, without those keys.
    """

    name: str
    place: Path | RemoteFile
    stamp: str = ""
    folder_values: tuple[tuple[str, str], ...] = ()
    schema: pa.Schema | None = None

    @property
    def portable(self) -> bool:
        return isinstance(self.place, RemoteFile) or self.place == Path(self.name).absolute()

    @property
    def size(self) -> int:
        return self.place.size if isinstance(self.place, RemoteFile) else self.place.stat().st_size

    def _open(self) -> Any:
        if isinstance(self.place, RemoteFile):
            return io.BufferedReader(RemoteStream(self.place))
        return io.BufferedReader(_CountedFile(self.place))

    @cached_property
    def compression(self) -> str | None:
        with reading(self.name), self._open() as file:
            return _first_match(_COMPRESSIONS, file.read(8))

    @contextmanager
    def open_bytes(self) -> Iterator[Any]:
        with reading(self.name), self._open() as file:
            if self.compression is None:
                yield file
            elif self.compression == "xz":
                with lzma.open(file) as unpacked:
                    yield unpacked
            else:
                yield io.BufferedReader(pa.CompressedInputStream(file, self.compression))

    def head(self) -> bytes:
        with self.open_bytes() as stream:
            return bytes(stream.read(_HEAD_BYTES))

    @cached_property
    def format(self) -> str:
        head = self.head()
        head = head.rpartition(b" ")[0] if len(head) == _HEAD_BYTES and b" " in head else head
        head = head.removeprefix(b"\xef\xbb\xbf")
        found = _first_match(_READABLE, head)
        if found is None and (other := _first_match(_UNREADABLE, head)):
            raise self.unreadable(other)
        if self.compression and found in ("parquet", "npy", "zip", "sheet", "h5ad"):
            raise InputError(f"{self.name} is a compressed {found} file. Unpack it first.")
        if found == "zip":
            return self._zip_format()
        return found or ("sif" if ".sif" in Path(self.name.lower()).suffixes else "text")

    def _zip_format(self) -> str:
        with reading(self.name, RuntimeError, ValueError), self.open_bytes() as stream:
            names = zipfile.ZipFile(stream).namelist()
        if "xl/workbook.xml" in names or "content.xml" in names:
            return "sheet"
        if all(name.endswith(".npy") for name in names):
            return "npz"
        pickled = any(name.endswith("data.pkl") for name in names)
        raise self.unreadable("a PyTorch file" if pickled else "a zip archive")

    def unreadable(self, what: str) -> InputError:
        return InputError(
            f"{self.name} is {what}, and is not read. "
            "Save the data as CSV, Parquet or .npy, or unpack it."
        )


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
