"""One file: its format, told by its first bytes, and its bytes, decompressed."""

import importlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from dist_lp.errors import DistLPError, InputError
from dist_lp.progress import count_bytes
from dist_lp.readers.signatures import COMPRESSIONS, READABLE, UNREADABLE, first_match
from dist_lp.storage.user_files import RemoteFile, RemoteStream

_HEAD_BYTES = 4096
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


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
            return first_match(COMPRESSIONS, file.read(8))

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
        found = first_match(READABLE, head)
        if found is None and (other := first_match(UNREADABLE, head)):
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
