"""Dense and sparse matrices, in files or in memory, as blocks of rows."""

import base64
import io
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dist_lp.errors import InputError
from dist_lp.ids import Ids, as_ids
from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.progress import count_bytes
from dist_lp.readers.files import File, reading
from dist_lp.readers.formats.annotated import is_annotated, open_annotated
from dist_lp.readers.formats.npy import NpyArray, members, open_array, read_array
from dist_lp.readers.limits import NODES, check_limit
from dist_lp.readers.locations import location_of
from dist_lp.readers.workspace import Workspace
from dist_lp.storage.user_files import open_zarr


@dataclass(frozen=True)
class Stored:
    """The read plan of a matrix. `blocks(rows)` yields it about `rows` rows at a time."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    blocks: Callable[..., Iterator[Matrix]]
    entries: int | None = None  # the stored values, if it is sparse
    symmetry: str | None = None  # what the banner says, if it is a Matrix Market file
    ids: Ids | None = None  # of the rows, if the source names them
    portable: bool = False  # whether another process that sees the same files can read it
    step: int = 0  # if above 0, `blocks` takes a `span` of rows that starts at a multiple of this
    parts: tuple["Stored", ...] = ()  # the files that it is stacked from
    first_row: int = 0  # in the whole matrix, if this is a partition

    def split(self, size: int) -> list["Stored"]:
        """Return a plan for each partition of about `size` bytes, in the order of the rows."""
        if self.parts:
            return [partition for part in self.parts for partition in part.split(size)]
        if not self.step:
            return [self]
        row_bytes = max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)
        rows, every = self.step * max(size // (row_bytes * self.step), 1), range(self.shape[0])
        return [self._partition(every[start : start + rows]) for start in every[::rows]]

    def _partition(self, span: range) -> "Stored":
        shape, first_row = (len(span), *self.shape[1:]), self.first_row + span.start
        blocks = partial(self.blocks, span=span)
        return replace(self, shape=shape, blocks=blocks, step=0, first_row=first_row)

    def load(self, workspace: Workspace) -> Array:
        workspace.require(math.prod(self.shape) * self.dtype.itemsize, self.name)
        blocks = list(self.blocks(max(self.shape[0], 1))) or [np.empty(self.shape, self.dtype)]
        dense = [block if self.entries is None else block.toarray() for block in blocks]
        return dense[0] if len(dense) == 1 else np.concatenate(dense)


def open_matrix(source: Any, name: str, workspace: Workspace, member: str = "X") -> Stored | None:
    """Return the source as a matrix, or None if it is a table or a list.

    `name` stands for it in messages if it is in memory. `member` is its name in a .npz file or a
    Zarr group.
    """
    location = location_of(source)
    if member != "X" and is_annotated(source, workspace):
        return None
    if (data := open_annotated(source, workspace)) is not None:
        return replace(_annotated(data.matrix, location or name), ids=as_ids(data.obs.index))
    if location is None:
        return _in_memory(source, name)
    if not (files := workspace.files(location)):
        return _zarr(open_zarr(location, member), location)
    if not all(file.format in ("npy", "npz", "market") for file in files):
        return None
    parts = [_in_file(file, workspace, member) for file in files]
    return parts[0] if len(parts) == 1 else stacked(location, parts)


def _in_memory(source: Any, name: str) -> Stored | None:
    if hasattr(source, "tocsr"):
        return sliced(_checked(source.tocsr(), name), name)
    if hasattr(type(source), "columns") or not hasattr(source, "dtype"):
        return None
    if hasattr(source, "compute_chunk_sizes"):
        return _lazy(source, name)
    if hasattr(source, "chunks"):
        return _chunked(source, name)
    return sliced(source, name) if hasattr(source, "shape") else None


def _annotated(matrix: Any, name: str) -> Stored:
    """Open the X of AnnData. On disk it is read by rows, unless it is stored by column."""
    if matrix is None:
        raise InputError(f"{name} has no X. Put the features there, or pass them as an array.")
    if hasattr(matrix, "store_path"):
        return _zarr(matrix, name)
    if not hasattr(matrix, "to_memory"):
        return _in_memory(matrix, name) or sliced(matrix, name)
    if matrix.format != "csr":
        return sliced(_checked(matrix.to_memory().tocsr(), name), name)

    def blocks(rows: int) -> Iterator[Sparse]:
        return (_checked(block, name) for block in _slices(matrix, rows))

    return Stored(name, matrix.shape, matrix.dtype, blocks, matrix.group["data"].shape[0])


def sliced(matrix: Matrix, name: str) -> Stored:
    entries = getattr(matrix, "nnz", None)
    if entries is None:
        masked = np.ma.isMaskedArray(matrix) if type(matrix) is not np.ndarray else False
        matrix = matrix.astype(float).filled(np.nan) if masked else matrix
        matrix = np.atleast_1d(np.asarray(matrix))
    return Stored(name, matrix.shape, matrix.dtype, partial(_slices, matrix), entries)


def _slices(matrix: Any, rows: int) -> Iterator[Matrix]:
    return (matrix[start : start + rows] for start in range(0, matrix.shape[0], rows))


def _single_value(name: str) -> InputError:
    return InputError(f"{name} holds a single value. Give an array with a row for each node.")


def _chunked(array: Any, name: str) -> Stored:
    if not array.shape:
        raise _single_value(name)
    dtype, packing = np.dtype(array.dtype), _packing(array)
    blocks = partial(_chunks, array, name, packing)
    return Stored(
        name, tuple(array.shape), np.result_type(dtype, "f4") if packing else dtype, blocks
    )


def _packing(array: Any) -> dict[str, Any]:
    """Return the attributes by which the CF conventions, and so xarray, pack numbers."""
    attributes = dict(getattr(array, "attrs", {}))
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value is not None:  # as Zarr 2 has it
        attributes.setdefault("_FillValue", array.fill_value)
    if isinstance(fill := attributes.get("_FillValue"), str) and len(fill) == 12:
        attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
    names = ("_FillValue", "missing_value", "scale_factor", "add_offset")
    with reading("The attributes of the array", ValueError, TypeError):
        found = {name: np.asarray(attributes[name], float) for name in names if name in attributes}
    return {name: value for name, value in found.items() if not np.isnan(value).all()}


def _unpacked(block: Array, packing: dict[str, Any]) -> Array:
    values = block * packing.get("scale_factor", 1.0) + packing.get("add_offset", 0.0)
    for name in packing.keys() & {"_FillValue", "missing_value"}:
        values[np.isin(block, packing[name].astype(block.dtype))] = np.nan
    return np.asarray(values, np.result_type(block.dtype, "f4"))


def _zarr(array: Any, name: str) -> Stored:
    return replace(_chunked(array, name), portable=True, step=array.chunks[0])


def _chunks(
    array: Any, name: str, packing: dict[str, Any], rows: int, span: range | None = None
) -> Iterator[Array]:
    """Read a Zarr or HDF5 array in whole chunks, so that none is decoded twice."""
    span = range(array.shape[0]) if span is None else span
    step = array.chunks[0] if array.chunks else 1
    step *= max(rows // step, 1)
    with reading(name, ValueError, RuntimeError):
        for start in span[::step]:
            count_bytes((block := array[start : min(start + step, span.stop)]).nbytes)
            yield _unpacked(block, packing) if packing else block


def _lazy(array: Any, name: str) -> Stored:
    """A Dask array is computed one row of chunks at a time."""
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()

    def blocks(_: int) -> Iterator[Matrix]:
        for row in range(array.numblocks[0]):
            block = array.blocks[row].compute()
            yield _checked(block.tocsr(), name) if hasattr(block, "tocsr") else block

    entries = sum(block.nnz for block in blocks(0)) if hasattr(array._meta, "tocsr") else None
    return Stored(name, array.shape, array.dtype, blocks, entries)


def stacked(name: str, files: list[Stored]) -> Stored:
    first, parts, height = files[0], [], 0
    for part in files:
        if part.shape[1:] != first.shape[1:] or (part.entries is None) != (first.entries is None):
            raise InputError(
                f"{part.name} has the shape {part.shape}, and {first.name} has {first.shape}. "
                "The parts of a matrix must be equally wide, and all dense or all sparse."
            )
        parts.append(replace(part, first_row=height))
        height += part.shape[0]
    return Stored(
        name,
        (height, *first.shape[1:]),
        np.result_type(*(part.dtype for part in parts)),
        partial(_in_turn, parts),
        None if first.entries is None else sum(part.entries or 0 for part in parts),
        first.symmetry,
        portable=all(part.portable for part in parts),
        parts=tuple(parts),
    )


def _in_turn(parts: list[Stored], rows: int) -> Iterator[Matrix]:
    return (block for part in parts for block in part.blocks(rows))


def _in_file(file: File, workspace: Workspace, member: str) -> Stored:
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
        raise _single_value(file.name)
    if array.by_column and (array.member is not None or not isinstance(file.place, Path)):
        array = array.unpacked(workspace)
    portable, step = array.file.portable, int(array.member is None)
    return Stored(file.name, array.shape, array.dtype, array.blocks, portable=portable, step=step)


def _checked(matrix: Sparse, name: str) -> Sparse:
    """Return a canonical CSR array. Compiled loops trust its indices, so all are checked."""
    from scipy.sparse import csr_array

    try:
        matrix = csr_array(matrix)
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name} is not a valid sparse matrix: {error}. Build it again.") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def _check_claim(file: File, rows: int, entries: int, workspace: Workspace) -> None:
    check_limit(file.name, rows, NODES, "rows", "Check the size that its header gives.")
    workspace.require(
        16 * rows + 40 * entries,
        f"{file.name}, with {rows:,} rows and {entries:,} entries by its header,",
        "Raise --memory, or save it in a form that streams: a table, or CSR in a .npz file.",
    )


def _market(file: File, workspace: Workspace) -> Stored:
    from scipy.io import mminfo, mmread

    with reading(file.name, ValueError, OverflowError):
        with file.open_bytes() as stream:
            rows, columns, entries, _, _, symmetry = mminfo(_market_text(stream.read(2**20)))
        _check_claim(file, rows, entries, workspace)
        if not rows or not columns or (symmetry != "general" and rows != columns):
            raise ValueError(f"a {symmetry} matrix cannot have the shape {rows} by {columns}")
        with file.open_bytes() as stream:
            matrix = mmread(_market_text(stream.read()), spmatrix=False)
    matrix = matrix if isinstance(matrix, np.ndarray) else _checked(matrix, file.name)
    return replace(sliced(matrix, file.name), symmetry=symmetry)


def _market_text(content: bytes) -> io.BytesIO:
    """SciPy's parser crashes the process on a zero byte, or on a last line without its end."""
    if b"\0" in content:
        raise ValueError("it holds a zero byte")
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return io.BytesIO(content if content.endswith(b"\n") else content + b"\n")


def _sparse_archive(file: File, workspace: Workspace) -> Stored:
    from scipy.sparse import load_npz

    arrays = {name: open_array(file, name) for name in members(file)}
    with reading(file.name, ValueError, KeyError, TypeError, NotImplementedError):
        height, width = map(int, arrays["shape"].load(workspace))
        if arrays["format"].load(workspace).astype(str) != "csr":
            _check_claim(file, height, arrays["data"].nbytes // 4, workspace)
            with file.open_bytes() as stream:
                loaded = load_npz(stream)
            getattr(loaded, "check_format", lambda: None)()
            return sliced(_checked(loaded, file.name), file.name)
        starts, indices, data = arrays["indptr"].load(workspace), arrays["indices"], arrays["data"]
        if len(starts) != height + 1 or starts[0] or (starts[1:] < starts[:-1]).any():
            raise ValueError("its row pointers do not match its shape")
        if not (int(starts[-1]),) <= data.shape == indices.shape:
            raise ValueError("its row pointers do not match its data")
    blocks = partial(_csr_blocks, starts, indices, data, width)
    entries = int(starts[-1])
    return Stored(file.name, (height, width), data.dtype, blocks, entries, portable=file.portable)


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
            yield _checked(block, data.file.name)
