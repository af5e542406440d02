"""From a path, folder, glob or URL to its files, and what reading them may use.

Of a Delta table, the log and not the folder says which files and columns it has.
"""

import glob
import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import unquote

import pyarrow as pa

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, MemoryBudgetError
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Scratch, ScratchFolder, writing
from dist_lp.ids import Ids
from dist_lp.model.dictionary import Sorter
from dist_lp.readers.files import File, import_extra, reading
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.table import CutCellError, Tally
from dist_lp.storage.store import Store
from dist_lp.storage.user_files import ZARR_MARKS, holds_delta_log, holds_zarr, list_files, matches

R = TypeVar("R")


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


@cache
def _folder_values(folders: tuple[str, ...]) -> tuple[tuple[str, str], ...]:
    """The values stay text, so that `007` keeps its zeros."""
    keys = list(dict.fromkeys(folder.partition("=")[0] for folder in folders if "=" in folder))
    if not keys:
        return ()
    from pyarrow.dataset import HivePartitioning  # which imports pandas

    hive = HivePartitioning(pa.schema([(key, pa.string()) for key in keys]))
    with reading(path := "/".join(folders)):
        return _partition_values(hive.parse(f"{path}/"), keys)


def _partition_values(expression: Any, keys: list[str]) -> tuple[tuple[str, str], ...]:
    """Spell each value as its folder would."""
    from pyarrow.dataset import get_partition_keys

    values = {
        key: value for key, value in get_partition_keys(expression).items() if value is not None
    }
    spelled = {k: str(v).lower() if isinstance(v, bool) else str(v) for k, v in values.items()}
    return tuple((key, spelled.get(key, "")) for key in keys)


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
        yield fragment.path, _partition_values(fragment.partition_expression, keys), schema


class Workspace:
    """The part of a `Reader` that formats and roles see: options, memory, files and scratch."""

    def __init__(
        self, options: ReadOptions, memory: int, runtime: Runtime, store: Store | None = None
    ) -> None:
        self.options = options  # as given, with what the inputs have added to them
        self.memory, self.runtime, self.store = memory, runtime, store
        self.known: list[Callable[[Ids], bool]] = []  # see `cells.Known`
        self.earlier_ids: list[RowIds] = []  # of the inputs that have been read
        self.stored: FeatureSchema | None = None  # which features keep, unless they have drifted
        self.chunk_bytes = min(max(memory // (128 * runtime.threads), 2**18), 2**22)
        self.part_bytes = min(max(memory // (32 * runtime.threads), 2**18), 2**24)  # a task's input
        self.opened = ExitStack()  # what stays open until `close`
        self._own_folder = self.opened.enter_context(closing(ScratchFolder()))
        self.own_scratch = Scratch(self._own_folder, memory // 3)  # which no worker reads
        self._files: dict[str, list[File]] = {}
        self.opened.callback(self.earlier_ids.clear)

    def scratch(self, expected: int = 0) -> Scratch:
        """Return scratch space for tasks, as `Work.scratch` does. It lasts until `close`."""
        quota = self.memory // 6 if expected < self.memory // 6 else 0
        if self.store is None:
            return Scratch(self._own_folder, quota)
        scratch = self.runtime.scratch(self.store, quota)
        self.opened.callback(scratch.drop)
        return scratch

    def sorter(self, in_tasks: bool) -> Sorter:
        """Return where to keep what is parsed of a table: by tasks, or else by this process."""
        if in_tasks and not self.runtime.is_local:
            return Sorter(self.runtime, self.scratch(), 2 * self.part_bytes)
        runtime = self.runtime if self.runtime.is_local else Runtime(1, 0)
        return Sorter(runtime, self.own_scratch, 2 * self.part_bytes)

    def workers_see(self, source: Any) -> bool:
        """Say whether every worker finds the source's files as this process finds them."""
        location = location_of(source)
        if location is not None and not is_remote(location):
            location = os.path.abspath(location)
        return self.runtime.agrees(partial(fingerprint, location))

    def call(self, portable: bool, function: Callable[..., R], *arguments: Any) -> R:
        """Read a little of a source: in a task if it is `portable`, and else in this process."""
        if portable and not self.runtime.is_local:
            return self.runtime.call(function, *arguments)
        return function(*arguments)

    def has_node(self, ids: Ids) -> bool:
        """Say whether the store or an earlier input has a node with one of these ids."""
        in_inputs = any((nodes.find(ids) >= 0).any() for nodes in self.earlier_ids)
        return in_inputs or any(search(ids) for search in self.known)

    def new_path(self) -> Path:
        return self._own_folder.new_path()

    def files(self, source: Any) -> list[File]:
        """Return the source's files that hold anything: none for Zarr, or for data in memory."""
        location = location_of(source)
        if location is None:
            return []
        if location not in self._files:
            self._files[location] = self._find_files(location)
        return self._files[location]

    def _find_files(self, location: str) -> list[File]:
        if is_stream(location):
            return [File(location, self._copy_of_pipe(location))]
        files = [] if is_zarr(location) else expand(location)
        return [file for file in files if file.size] or files[:1]

    def _copy_of_pipe(self, location: str) -> Path:
        pipe = sys.stdin.buffer if location == "-" else open(location, "rb")  # noqa: SIM115
        with pipe, writing(path := self.new_path()) as copy:
            shutil.copyfileobj(pipe, copy)
        return path

    def require(self, size: int, what: str, fix: str = "Raise --memory.") -> None:
        if size > self.memory:
            raise MemoryBudgetError(
                f"{what} would take {size:,} bytes, but reading may use {self.memory:,}. {fix}"
            )

    def close(self) -> None:
        self.opened.close()
        pa.default_memory_pool().release_unused()


def read_partitions(
    read: Callable[[Any, Tally], R], plan: Any, workspace: Workspace, *, in_tasks: bool
) -> tuple[list[R], int]:
    """Return what `read` makes of each partition of a table or of edges, and the skipped lines.

    Without `in_tasks`, this process reads the whole plan as one partition.
    """
    run = workspace.runtime.map if in_tasks else map
    partitions = (plan.split(workspace.part_bytes) if in_tasks else []) or [plan]
    outcomes = list(run(partial(_attempt, read), partitions))
    if isinstance(next((o for o in outcomes if isinstance(o, InputError)), None), CutCellError):
        outcomes = list(run(partial(_attempt, read), [plan]))
    results, skipped = [], 0
    for outcome in outcomes:
        if isinstance(outcome, InputError):
            raise outcome
        results.append(outcome[0])
        skipped += outcome[1]
    return results, skipped


def _attempt(read: Callable[[Any, Tally], R], partition: Any) -> tuple[R, int] | InputError:
    """A task returns its error, so that the one reported is the file's first."""
    try:
        return read(partition, tally := Tally()), tally.skipped
    except InputError as error:
        return error
