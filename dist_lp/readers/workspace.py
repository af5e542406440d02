"""What the readers of one command share: options, memory, a runtime and scratch space."""

import os
import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import MemoryBudgetError
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Scratch, ScratchFolder, writing
from dist_lp.ids import Ids, find
from dist_lp.readers.files import File
from dist_lp.readers.locations import (
    expand,
    fingerprint,
    is_remote,
    is_stream,
    is_zarr,
    location_of,
)
from dist_lp.storage.store import Store

R = TypeVar("R")


class Workspace:
    def __init__(
        self, options: ReadOptions, memory: int, runtime: Runtime, store: Store | None
    ) -> None:
        self.options, self.memory, self.runtime, self._store = options, memory, runtime, store
        self.known: list[Callable[[Ids], bool]] = []  # see `cells.Known`
        self.earlier_ids: list[Ids] = []  # of the inputs that have been read
        self.stored: FeatureSchema | None = None  # see `Reader.compare_with`
        self.threads = threads = runtime.threads
        self.chunk_bytes = min(max(memory // (128 * threads), 2**18), 2**22)
        self.part_bytes = min(max(memory // (32 * threads), 2**18), 2**24)  # one task's input
        self._own_folder = ScratchFolder()
        self.own_scratch = Scratch(self._own_folder, memory // 3)  # which no worker reads
        self._shared: list[Scratch] = []
        self.opened = ExitStack()  # files that stay open while they are read
        self._files: dict[str, list[File]] = {}

    def scratch(self, expected: int = 0) -> Scratch:
        """Return scratch space for tasks, as `Work.scratch` does. It lasts until `close`."""
        quota = self.memory // 6 if expected < self.memory // 6 else 0
        if self._store is None:
            return Scratch(self._own_folder, quota)
        self._shared.append(self.runtime.scratch(self._store, quota))
        return self._shared[-1]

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
        in_inputs = any((find(ids, nodes) >= 0).any() for nodes in self.earlier_ids)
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
        self._own_folder.close()
        while self._shared:
            self._shared.pop().drop()
        pa.default_memory_pool().release_unused()
