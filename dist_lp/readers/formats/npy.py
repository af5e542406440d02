"""Arrays in .npy files and .npz archives, read a few rows at a time and never unpickled."""

import math
import shutil
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dist_lp.errors import InputError
from dist_lp.execution.scratch import writing
from dist_lp.kernels.arrays import Array
from dist_lp.readers.files import File, reading
from dist_lp.readers.workspace import Workspace

_BEST_DEFLATE_RATIO = 1040


def read_array(stream: Any, shape: tuple[int, ...], dtype: Any) -> Array:
    array = np.empty(shape, dtype)
    room = array.reshape(-1).view(np.uint8)
    for start in range(0, len(room), 2**22):  # a decompressor copies all that it is asked for
        part = room[start : start + 2**22]
        if stream.readinto(part.data) != len(part):
            raise EOFError("it ends before its data does")
    return array


def members(file: File) -> list[str]:
    with file.open_bytes() as stream, zipfile.ZipFile(stream) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


@contextmanager
def _opened(file: File, member: str | None) -> Iterator[tuple[Any, int]]:
    """Yield the stream of an array, and the most bytes that it can hold."""
    with (
        reading(file.name, ValueError, KeyError, RuntimeError, SyntaxError, tokenize.TokenError),
        file.open_bytes() as stream,
    ):
        if member is None:
            yield stream, file.size
            return
        with zipfile.ZipFile(stream) as archive, archive.open(member + ".npy") as inner:
            size = archive.getinfo(member + ".npy").file_size
            yield inner, min(size, _BEST_DEFLATE_RATIO * file.size)


def open_array(file: File, member: str | None = None) -> "NpyArray":
    """Read the header of a .npy file, or of the array `member` of a .npz file."""
    with _opened(file, member) as (stream, size):
        formats = np.lib.format
        first = formats.read_magic(stream) == (1, 0)
        read = formats.read_array_header_1_0 if first else formats.read_array_header_2_0
        array = NpyArray(file, member, *read(stream), stream.tell())
    if array.dtype.hasobject or array.dtype.names or not array.dtype.itemsize:
        raise InputError(
            f"{file.name} holds Python objects or records, and nothing is unpickled here. "
            "Save a plain array, such as array.astype(float) or array.astype(str)."
        )
    if min(array.shape, default=0) < 0 or array.offset + array.nbytes > size:
        raise InputError(
            f"{file.name} claims an array of shape {array.shape}, but has only {size:,} bytes. "
            "The file is cut short: copy or save it again."
        )
    return array


@dataclass(frozen=True)
class NpyArray:
    file: File
    member: str | None
    shape: tuple[int, ...]
    by_column: bool
    dtype: np.dtype[Any]
    offset: int  # of the first value

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @contextmanager
    def values(self) -> Iterator[Any]:
        """Yield a stream that stands at the first value."""
        with _opened(self.file, self.member) as (stream, _):
            stream.read(self.offset)
            yield stream

    def load(self, workspace: Workspace) -> Array:
        workspace.require(self.nbytes, f"An array of {self.file.name}")
        with self.values() as stream:
            flat = read_array(stream, (math.prod(self.shape),), self.dtype)
        return flat.reshape(self.shape, order="F" if self.by_column else "C")

    def blocks(self, rows: int, span: range | None = None) -> Iterator[Array]:
        span = range(self.shape[0]) if span is None else span
        with self.values() as stream:
            if span.start:
                stream.seek(self.offset + span.start * (self.nbytes // self.shape[0]))
            for start in span[::rows]:
                count = min(rows, span.stop - start)
                if self.by_column and len(self.shape) == 2:
                    yield self._gather(stream, start, count)
                else:
                    yield read_array(stream, (count, *self.shape[1:]), self.dtype)

    def _gather(self, stream: Any, start: int, count: int) -> Array:
        block = np.empty((self.shape[1], count), self.dtype)
        for column in range(len(block)):
            stream.seek(self.offset + (column * self.shape[0] + start) * self.dtype.itemsize)
            block[column] = read_array(stream, (count,), self.dtype)
        return block.T

    def unpacked(self, workspace: Workspace) -> "NpyArray":
        """Copy the array to a local file of its own, in which seeking is cheap."""
        path = workspace.new_path()
        with _opened(self.file, self.member) as (stream, _), writing(path) as copy:
            shutil.copyfileobj(stream, copy)
        return replace(self, file=File(self.file.name, path), member=None)
