"""From a path, folder, glob or URL to the files that it names."""

import glob
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from dist_lp.errors import InputError
from dist_lp.readers import delta
from dist_lp.readers.files import File
from dist_lp.storage.user_files import ZARR_MARKS, holds_zarr, list_files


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
    tables = delta.tables_of(files, root)
    listed = {}
    for file in delta.outside(tables, files):
        parts = PurePosixPath(os.path.relpath(file.name, root or ".")).parts
        if not any(map(_is_hidden, parts)):
            listed[file.name] = replace(file, folder_values=_folder_values(parts[:-1]))
    for table in tables:
        above = _folder_values(PurePosixPath(os.path.relpath(table, delta.real(root))).parts)
        for file in delta.current_files(table, files, location, root):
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
    matches = [location] if os.path.exists(location) else _matches(location)
    seen: set[str] = set()
    states = {path: os.stat(path) for match in matches for path in _walk(match, seen)}
    return [File(p, Path(p).absolute(), f"{s.st_size} {s.st_mtime_ns}") for p, s in states.items()]


def _matches(pattern: str) -> list[str]:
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
