"""Delta tables. The log, and not the folder, says which files and columns a table has."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.readers.files import File, import_extra, reading
from dist_lp.storage.user_files import holds_delta_log, matches


def real(name: str) -> str:
    """Return the one spelling of a path or URL."""
    return name.rstrip("/") if "://" in name else os.path.realpath(name)


def tables_of(files: list[File], root: str) -> list[str]:
    """Find the tables among the files that were listed under `root`, and any that `root` is in."""
    logs = (file.name.rpartition("_delta_log/") for file in files)
    tables = {real(folder) for folder, log, _ in logs if log and folder[-1:] in ("", "/")}
    if [file.name for file in files] != [root] and any(".parquet" in file.name for file in files):
        folder = real(root)
        while folder and not folder.endswith("/") and folder not in tables:
            if holds_delta_log(folder) if "://" in root else os.path.isdir(f"{folder}/_delta_log"):
                tables.add(folder)
            folder = folder.rpartition("/")[0]
    return sorted(tables)


def outside(tables: list[str], files: list[File]) -> list[File]:
    folders = tuple(f"{table}/" for table in tables)
    return [file for file in files if not (folders and real(file.name).startswith(folders))]


def current_files(table: str, listed: list[File], location: str, root: str) -> Iterator[File]:
    """Yield the table's files that `location` names, which is `root` or a glob below it."""
    found = {real(file.name): file for file in listed}
    pattern = PurePosixPath(os.path.relpath(location, root or ".")).parts
    prefix = real(root).rstrip("/") + "/"
    for path, values, schema in _log_entries(table):
        name = real(os.path.join(table, path))
        if name in found:
            yield replace(found[name], folder_values=values, schema=schema)
        elif (
            os.path.isabs(path)
            or "://" in path
            or (
                name.startswith(prefix)
                and matches(name.removeprefix(prefix).split("/"), list(pattern))
            )
        ):
            raise InputError(
                f"The Delta table {table} lacks its file {path}. Restore it from a copy."
            )


def _log_entries(table: str) -> Iterator[tuple[str, tuple[tuple[str, str], ...], pa.Schema]]:
    """Yield each file's path in the table, its partition's values, and the other columns."""
    deltalake = import_extra("deltalake", f"{table} is a Delta table")
    from pyarrow.dataset import get_partition_keys
    from pyarrow.fs import LocalFileSystem

    with reading(table, deltalake.exceptions.DeltaError):
        opened = deltalake.DeltaTable(table)
        try:  # the dataset opens no file here, so any file system will do
            dataset = opened.to_pyarrow_dataset(filesystem=LocalFileSystem())
        except deltalake.exceptions.DeltaProtocolError:
            feature = ", ".join(opened.protocol().reader_features or ["columnMapping"])
            raise InputError(
                f"{table} is a Delta table with {feature}, so its files alone are not its rows. "
                "Export it as plain Parquet."
            ) from None
        keys = opened.metadata().partition_columns
    schema = pa.schema([field for field in dataset.schema if field.name not in keys])
    for fragment in dataset.get_fragments():
        values = get_partition_keys(fragment.partition_expression)
        yield fragment.path, tuple((key, _spelled(values.get(key))) for key in keys), schema


def _spelled(value: object) -> str:
    """Spell a partition's value as its folder would."""
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
