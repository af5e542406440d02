"""AnnData, in memory, in an .h5ad file or as Zarr. Only `X` and `obs` are opened."""

import importlib
from typing import Any, NamedTuple

from dist_lp.readers.files import File, import_extra, reading
from dist_lp.readers.locations import location_of
from dist_lp.readers.names import key
from dist_lp.readers.workspace import Workspace
from dist_lp.storage.user_files import RemoteFile, download, open_zarr_node

_MALFORMED = (ValueError, KeyError, TypeError)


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
