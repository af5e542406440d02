"""From a path, folder, glob or URL to the files that it names.

Of a Delta table, the log and not the folder says which files and columns it has.
"""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.readers.files import File, import_extra, reading
from dist_lp.storage.user_files import ZARR_MARKS, holds_delta_log, holds_zarr, list_files, matches


def location_of(source: Any) -> str | None:
    """Return the path or URL that `source` is, or None if it is data in memory."""
    if not isinstance(source, str | os.PathLike):
        return None
    location: str = os.path.expanduser(source)
    if not location.startswith("file://"):
        return location
    path = re.sub("^file://(localhost(?=/))?", "", location)
    return path if os.path.exists(path) else unquote(path)


def is_remote(location: str) -> bool:
    return "://" in location


def is_stream(location: str) -> bool:
    return location == "-" or (os.path.exists(location) and Path(location).is_fifo())


def same_source(first: Any, second: Any) -> bool:
    one, other = location_of(first), location_of(second)
    if one is None or other is None:
        return first is second
    return os.path.realpath(one) == os.path.realpath(other)


def is_zarr(location: str) -> bool:
    if is_remote(location):
        return holds_zarr(location)
    return any(os.path.isfile(os.path.join(location, mark)) for mark in ZARR_MARKS)


def expand(location: str) -> list[File]:
    """List the data files, in order of name, without markers such as `_SUCCESS` and `.crc`."""
    location = location_of(location) or location
    try:
        files = _remote_files(location) if is_remote(location) else _local_files(location)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or location}: {error.strerror}. "
            "Make it readable, or move it out of the input."
        ) from None
    root = location if os.path.exists(location) else _before_wildcards(location)
    if any("/.hoodie/" in file.name for file in files):
        raise InputError(f"{root} is a Hudi table, and is not read. Export it as plain Parquet.")
    tables = _delta_tables(files, root)
    listed = {}
    for file in _outside(tables, files):
        parts = PurePosixPath(os.path.relpath(file.name, root or ".")).parts
        if not any(map(_is_hidden, parts)):
            listed[file.name] = replace(file, folder_values=_folder_values(parts[:-1]))
    for table in tables:
        above = _folder_values(PurePosixPath(os.path.relpath(table, _real(root))).parts)
        for file in _current_files(table, files, location, root):
            listed[file.name] = replace(file, folder_values=above + file.folder_values)
    if not listed:
        raise InputError(f"There is no file at {location}. Check the path.")
    return [listed[name] for name in sorted(listed, key=_natural)]


def _is_hidden(name: str) -> bool:
    return name.startswith(("_", ".")) and "=" not in name


def _before_wildcards(location: str) -> str:
    while glob.has_magic(location):
        location = os.path.dirname(location)
    return location


def _folder_values(folders: Sequence[str]) -> tuple[tuple[str, str], ...]:
    pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
    return tuple((k, "" if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v)) for k, v in pairs)


def _local_files(location: str) -> list[File]:
    found = [location] if os.path.exists(location) else _globbed(location)
    seen: set[str] = set()
    states = {path: os.stat(path) for match in found for path in _walk(match, seen)}
    return [File(p, Path(p).absolute(), f"{s.st_size} {s.st_mtime_ns}") for p, s in states.items()]


def _globbed(pattern: str) -> list[str]:
    """Expand a glob. `glob` itself passes over a folder that it cannot list."""
    folders = pattern
    while glob.has_magic(folders := os.path.dirname(folders)):
        for folder in glob.glob(f"{folders}/", recursive=True):
            os.scandir(folder).close()
    return sorted(glob.glob(pattern, recursive=True))


def _walk(path: str, seen: set[str]) -> Iterator[str]:
    """Yield the files at or below a path. Links are followed, but no folder is entered twice."""
    if not os.path.isdir(path):
        yield path
    elif (real := os.path.realpath(path)) not in seen:
        seen.add(real)
        for name in sorted(os.listdir(path)):
            if not _is_hidden(name) or name in ("_delta_log", ".hoodie"):
                yield from _walk(os.path.join(path, name), seen)


def _remote_files(url: str) -> list[File]:
    return [File(file.url, file, f"{file.size} {file.etag}") for file in list_files(url)]


def _natural(name: str) -> tuple[str, str]:
    """Sort part.2 before part.10, as their writer numbered them: rows without ids need it."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


def fingerprint(source: Any) -> str | None:
    """Digest the names, sizes and times of the files. None for data in memory or in a pipe."""
    location = location_of(source)
    if location is None or is_stream(location):
        return None
    files = [(file.name, file.stamp) for file in expand(location)]
    return hashlib.sha256(ascii(files).encode()).hexdigest()


def _real(name: str) -> str:
    """Return the one spelling of a path or URL."""
    return name.rstrip("/") if "://" in name else os.path.realpath(name)


def _delta_tables(files: list[File], root: str) -> list[str]:
    """Find the tables among the files that were listed under `root`, and any that `root` is in."""
    logs = (file.name.rpartition("_delta_log/") for file in files)
    tables = {_real(folder) for folder, log, _ in logs if log and folder[-1:] in ("", "/")}
    if [file.name for file in files] != [root] and any(".parquet" in file.name for file in files):
        folder = _real(root)
        while folder and not folder.endswith("/") and folder not in tables:
            if holds_delta_log(folder) if "://" in root else os.path.isdir(f"{folder}/_delta_log"):
                tables.add(folder)
            folder = folder.rpartition("/")[0]
    return sorted(tables)


def _outside(tables: list[str], files: list[File]) -> list[File]:
    folders = tuple(f"{table}/" for table in tables)
    return [file for file in files if not (folders and _real(file.name).startswith(folders))]


def _current_files(table: str, listed: list[File], location: str, root: str) -> Iterator[File]:
    """Yield the table's files that `location` names, which is `root` or a glob below it."""
    found = {_real(file.name): file for file in listed}
    pattern = PurePosixPath(os.path.relpath(location, root or ".")).parts
    prefix = _real(root).rstrip("/") + "/"
    for path, values, schema in _log_entries(table):
        name = _real(os.path.join(table, path))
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
