"""Matrices in files: .npy and .npz, which are never unpickled, Matrix Market, and svmlight."""

import io
import math
import shutil
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError
from dist_lp.execution.scratch import writing
from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.readers.files import File, Lines, reading
from dist_lp.readers.formats.matrices import MatrixPlan, checked_sparse, single_value, sliced
from dist_lp.readers.limits import NODES, check_limit
from dist_lp.readers.sources import Workspace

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


def svmlight_files(source: Any, workspace: Workspace) -> list[File]:
    """Return the source's files if they are all in this format."""
    files = workspace.files(source)
    return files if all(file.format == "svmlight" for file in files) else []


def _blocks(files: list[File], workspace: Workspace) -> Iterator[tuple[File, str]]:
    for file in files:
        text = Lines(file, workspace.options.encoding)
        with text.open() as stream:
            yield from ((file, block) for block in text.blocks(stream, workspace.chunk_bytes))


def svmlight_labels(files: list[File], workspace: Workspace) -> list[list[str]]:
    """Return each row's labels as they are written."""
    lines = (line for _, block in _blocks(files, workspace) for line in block.split("\n"))
    firsts = (words[0] for line in lines if (words := line.partition("#")[0].split(maxsplit=1)))
    return [[] if ":" in first else first.split(",") for first in firsts]


def svmlight_matrix(
    name: str, files: list[File], workspace: Workspace, schema: FeatureSchema | None
) -> MatrixPlan:
    """The first column has the index 1, unless an index 0 occurs."""
    from scipy.sparse import csr_array
    from sklearn.datasets import load_svmlight_file

    scratch, parsed = workspace.own_scratch, []
    height, entries, low, high = 0, 0, 1, 0
    for file, block in _blocks(files, workspace):
        with reading(file.name, ValueError, OverflowError):
            part, _ = load_svmlight_file(
                io.BytesIO(block.encode()), zero_based=True, multilabel=True
            )
        parsed.append(scratch.put(part.data, part.indices, part.indptr))
        height, entries = height + part.shape[0], entries + part.nnz
        low, high = int(part.indices.min(initial=low)), int(part.indices.max(initial=high))
    first = low if schema is None or schema.first_index is None else schema.first_index
    width = high + 1 - first if schema is None else schema.columns
    if low < first or high - first >= width:
        raise InputError(
            f"{name} has the feature index {low if low < first else high}, but the stored "
            f"features run from {first} to {first + width - 1}. Give rows with the same features."
        )

    def blocks(_: int) -> Iterator[Sparse]:
        for data, indices, pointers in map(scratch.get, parsed):
            yield csr_array((data, indices - first, pointers), shape=(len(pointers) - 1, width))

    return MatrixPlan(
        name, (height, width), np.dtype(np.float64), blocks, entries, first_index=first
    )


def file_matrix(file: File, workspace: Workspace, member: str) -> MatrixPlan:
    if file.format == "market":
        return _market(file, workspace)
    names = members(file) if file.format == "npz" else []
    if {"format", "shape", "data"} <= set(names):
        return _sparse_archive(file, workspace)
    if len(names) > 1 and member not in names:
        raise InputError(
            f"{file.name} holds the arrays {names[:10]}, and none is called {member!r}. "
            f"Save it with numpy.savez(path, {member}=array)."
        )
    array = open_array(file, member if member in names else next(iter(names), None))
    if not array.shape:
        raise single_value(file.name)
    if array.by_column and (array.member is not None or not isinstance(file.place, Path)):
        array = array.unpacked(workspace)
    portable, step = array.file.portable, int(array.member is None)
    return MatrixPlan(
        file.name, array.shape, array.dtype, array.blocks, portable=portable, step=step
    )


def _check_claim(file: File, rows: int, entries: int, workspace: Workspace) -> None:
    check_limit(file.name, rows, NODES, "rows", "Check the size that its header gives.")
    workspace.require(
        16 * rows + 40 * entries,
        f"{file.name}, with {rows:,} rows and {entries:,} entries by its header,",
        "Raise --memory, or save it in a form that streams: a table, or CSR in a .npz file.",
    )


def _market(file: File, workspace: Workspace) -> MatrixPlan:
    from scipy.io import mminfo, mmread

    with reading(file.name, ValueError, OverflowError):
        with file.open_bytes() as stream:
            rows, columns, entries, _, _, symmetry = mminfo(_market_text(stream.read(2**20)))
        _check_claim(file, rows, entries, workspace)
        if not rows or not columns or (symmetry != "general" and rows != columns):
            raise ValueError(f"a {symmetry} matrix cannot have the shape {rows} by {columns}")
        with file.open_bytes() as stream:
            matrix = mmread(_market_text(stream.read()), spmatrix=False)
    matrix = matrix if isinstance(matrix, np.ndarray) else checked_sparse(matrix, file.name)
    return replace(sliced(matrix, file.name), symmetry=symmetry)


def _market_text(content: bytes) -> io.BytesIO:
    """SciPy's parser crashes the process on a zero byte, or on a last line without its end."""
    if b"\0" in content:
        raise ValueError("it holds a zero byte")
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return io.BytesIO(content if content.endswith(b"\n") else content + b"\n")


def _sparse_archive(file: File, workspace: Workspace) -> MatrixPlan:
    from scipy.sparse import load_npz

    arrays = {name: open_array(file, name) for name in members(file)}
    with reading(file.name, ValueError, KeyError, TypeError, NotImplementedError):
        height, width = map(int, arrays["shape"].load(workspace))
        if arrays["format"].load(workspace).astype(str) != "csr":
            _check_claim(file, height, arrays["data"].nbytes // 4, workspace)
            with file.open_bytes() as stream:
                loaded = load_npz(stream)
            getattr(loaded, "check_format", lambda: None)()
            return sliced(checked_sparse(loaded, file.name), file.name)
        starts, indices, data = arrays["indptr"].load(workspace), arrays["indices"], arrays["data"]
        if len(starts) != height + 1 or starts[0] or (starts[1:] < starts[:-1]).any():
            raise ValueError("its row pointers do not match its shape")
        if not (int(starts[-1]),) <= data.shape == indices.shape:
            raise ValueError("its row pointers do not match its data")
    blocks = partial(_csr_blocks, starts, indices, data, width)
    entries = int(starts[-1])
    return MatrixPlan(
        file.name, (height, width), data.dtype, blocks, entries, portable=file.portable
    )


def _csr_blocks(
    starts: Array, indices: NpyArray, data: NpyArray, width: int, rows: int
) -> Iterator[Sparse]:
    from scipy.sparse import csr_array

    with indices.values() as index_stream, data.values() as data_stream:
        for start in range(0, len(starts) - 1, rows):
            pointers = starts[start : start + rows + 1] - starts[start]
            values = read_array(data_stream, (pointers[-1],), data.dtype)
            columns = read_array(index_stream, (pointers[-1],), indices.dtype)
            block = csr_array((values, columns, pointers), shape=(len(pointers) - 1, width))
            yield checked_sparse(block, data.file.name)
