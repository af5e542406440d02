"""Dense and sparse matrices as blocks of rows: in memory, in Zarr, or in AnnData."""

import base64
import importlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_lp.errors import InputError
from dist_lp.ids import Ids
from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.progress import count_bytes
from dist_lp.readers.files import File, import_extra, reading
from dist_lp.readers.names import key
from dist_lp.readers.sources import Workspace, location_of
from dist_lp.storage.user_files import RemoteFile, download, open_zarr_node

_MALFORMED = (ValueError, KeyError, TypeError)


@dataclass(frozen=True)
class MatrixPlan:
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
    parts: tuple["MatrixPlan", ...] = ()  # the files that it is stacked from
    first_row: int = 0  # in the whole matrix, if this is a partition
    first_index: int | None = None  # that an svmlight file gives its first column

    def split(self, size: int) -> list["MatrixPlan"]:
        """Return a plan for each partition of about `size` bytes, in the order of the rows."""
        if self.parts:
            return [partition for part in self.parts for partition in part.split(size)]
        if not self.step:
            return [self]
        row_bytes = max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1)
        rows, every = self.step * max(size // (row_bytes * self.step), 1), range(self.shape[0])
        return [self.between(every[start : start + rows]) for start in every[::rows]]

    def between(self, span: range) -> "MatrixPlan":
        """Return the plan of some rows, which start at a multiple of `step`."""
        shape, first_row = (len(span), *self.shape[1:]), self.first_row + span.start
        blocks = partial(self.blocks, span=span)
        return replace(self, shape=shape, blocks=blocks, step=0, first_row=first_row)

    def load(self, workspace: Workspace) -> Array:
        workspace.require(math.prod(self.shape) * self.dtype.itemsize, self.name)
        blocks = list(self.blocks(max(self.shape[0], 1))) or [np.empty(self.shape, self.dtype)]
        dense = [block if self.entries is None else block.toarray() for block in blocks]
        return dense[0] if len(dense) == 1 else np.concatenate(dense)


def memory_matrix(source: Any, name: str) -> MatrixPlan | None:
    if hasattr(source, "tocsr"):
        return sliced(checked_sparse(source.tocsr(), name), name)
    if hasattr(type(source), "columns") or not hasattr(source, "dtype"):
        return None
    if hasattr(source, "compute_chunk_sizes"):
        return _lazy(source, name)
    if hasattr(source, "chunks"):
        return _chunked(source, name)
    return sliced(source, name) if hasattr(source, "shape") else None


def annotated_matrix(matrix: Any, name: str) -> MatrixPlan:
    """Open the X of AnnData. On disk it is read by rows, unless it is stored by column."""
    if matrix is None:
        raise InputError(f"{name} has no X. Put the features there, or pass them as an array.")
    if hasattr(matrix, "store_path"):
        return zarr_matrix(matrix, name)
    if not hasattr(matrix, "to_memory"):
        return memory_matrix(matrix, name) or sliced(matrix, name)
    if matrix.format != "csr":
        return sliced(checked_sparse(matrix.to_memory().tocsr(), name), name)

    def blocks(rows: int) -> Iterator[Sparse]:
        return (checked_sparse(block, name) for block in _slices(matrix, rows))

    return MatrixPlan(name, matrix.shape, matrix.dtype, blocks, matrix.group["data"].shape[0])


def sliced(matrix: Matrix, name: str) -> MatrixPlan:
    entries = getattr(matrix, "nnz", None)
    if entries is None:
        masked = np.ma.isMaskedArray(matrix) if type(matrix) is not np.ndarray else False
        matrix = matrix.astype(float).filled(np.nan) if masked else matrix
        matrix = np.atleast_1d(np.asarray(matrix))
    return MatrixPlan(name, matrix.shape, matrix.dtype, partial(_slices, matrix), entries)


def _slices(matrix: Any, rows: int) -> Iterator[Matrix]:
    return (matrix[start : start + rows] for start in range(0, matrix.shape[0], rows))


def single_value(name: str) -> InputError:
    return InputError(f"{name} holds a single value. Give an array with a row for each node.")


def _chunked(array: Any, name: str) -> MatrixPlan:
    if not array.shape:
        raise single_value(name)
    dtype, packing = np.dtype(array.dtype), _packing(array)
    blocks = partial(_chunks, array, name, packing)
    return MatrixPlan(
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


def zarr_matrix(array: Any, name: str) -> MatrixPlan:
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


def _lazy(array: Any, name: str) -> MatrixPlan:
    """A Dask array is computed one row of chunks at a time."""
    if np.isnan(array.shape).any():
        array = array.copy().compute_chunk_sizes()

    def blocks(_: int) -> Iterator[Matrix]:
        for row in range(array.numblocks[0]):
            block = array.blocks[row].compute()
            yield checked_sparse(block.tocsr(), name) if hasattr(block, "tocsr") else block

    entries = sum(block.nnz for block in blocks(0)) if hasattr(array._meta, "tocsr") else None
    return MatrixPlan(name, array.shape, array.dtype, blocks, entries)


def stacked(name: str, files: list[MatrixPlan]) -> MatrixPlan:
    first, parts, height = files[0], [], 0
    for part in files:
        if part.shape[1:] != first.shape[1:] or (part.entries is None) != (first.entries is None):
            raise InputError(
                f"{part.name} has the shape {part.shape}, and {first.name} has {first.shape}. "
                "The parts of a matrix must be equally wide, and all dense or all sparse."
            )
        parts.append(replace(part, first_row=height))
        height += part.shape[0]
    return MatrixPlan(
        name,
        (height, *first.shape[1:]),
        np.result_type(*(part.dtype for part in parts)),
        partial(_in_turn, parts),
        None if first.entries is None else sum(part.entries or 0 for part in parts),
        first.symmetry,
        portable=all(part.portable for part in parts),
        parts=tuple(parts),
    )


def _in_turn(parts: list[MatrixPlan], rows: int) -> Iterator[Matrix]:
    return (block for part in parts for block in part.blocks(rows))


def checked_sparse(matrix: Sparse, name: str) -> Sparse:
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


class Annotated(NamedTuple):
    matrix: Any  # the features, which may still be on disk
    obs: Any  # a DataFrame, whose index has the ids


def is_annotated(source: Any, workspace: Workspace) -> bool:
    if (location := location_of(source)) is None:
        return hasattr(type(source), "obs_names")
    if files := workspace.files(source):
        return len(files) == 1 and files[0].format == "h5ad"
    return bool(open_zarr_node(location).attrs.get("encoding-type") == "anndata")


def open_annotated(source: Any, workspace: Workspace) -> Annotated | None:
    if not is_annotated(source, workspace):
        return None
    if (location := location_of(source)) is None:
        return _annotated(source.X, source.obs)
    if files := workspace.files(source):
        return _h5ad(files[0], workspace)
    anndata = import_extra("anndata", f"{location} is AnnData")
    with reading(location, *_MALFORMED):
        return _in_group(anndata, open_zarr_node(location))


def _h5ad(file: File, workspace: Workspace) -> Annotated:
    anndata = import_extra("anndata", f"{file.name} is HDF5, and is read only as AnnData (.h5ad)")
    path = file.place
    if isinstance(path, RemoteFile):
        download(file.name, path := workspace.new_path())
    with reading(file.name, *_MALFORMED):
        group = workspace.opened.enter_context(importlib.import_module("h5py").File(path))
        if not {"X", "obs"} <= set(group):
            raise file.unreadable("HDF5 without the X and obs of AnnData")
        if "encoding-type" in group["obs"].attrs:
            return _in_group(anndata, group)
        data = anndata.read_h5ad(path, backed="r")  # before anndata 0.7, obs needs the rest
    workspace.opened.callback(data.file.close)
    return _annotated(data.X, data.obs)


def _in_group(anndata: Any, group: Any) -> Annotated:
    matrix = group.get("X")
    if hasattr(matrix, "keys"):
        matrix = anndata.io.sparse_dataset(matrix)
    return _annotated(matrix, anndata.io.read_elem(group["obs"]))


def _annotated(matrix: Any, obs: Any) -> Annotated:
    """The ids are `obs_names`, also beside a column that is called `id`."""
    taken = any(key(str(column)) == "id" for column in obs.columns)
    return Annotated(matrix, obs.rename_axis("obs_names" if taken else "id"))
