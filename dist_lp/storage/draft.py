"""Writing a store: a draft gathers new arrays in a folder of its own, then commits a manifest.

Nothing in a draft is visible before the commit, and every array has a fresh name, so a task
that runs twice, or a writer that dies, harms nothing.
"""

import json
import os
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np

from dist_lp.errors import DistLPError, StorageError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.chunks import GROUP, HeldRef, Ref, metadata, write_array
from dist_lp.storage.folder import Folder
from dist_lp.storage.items import Fields, Item, Plain, RaggedRef, base_refs
from dist_lp.storage.lease import LeasedFolder, is_draft_name
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.rows import as_rows
from dist_lp.storage.store import HINT, Store, version_path


class ConflictError(Exception):
    """Another writer took the version number first."""


class Flusher:
    """Makes files durable on other threads, while the work that wrote them goes on."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(8)
        self._flushes: dict[str, Future[None]] = {}  # by the folder that each makes durable

    def start(self, folder: str, flush: Callable[[], None]) -> None:
        self._flushes[folder] = self._pool.submit(flush)

    def wait_for(self, folders: list[str]) -> None:
        wait([flush for flush in map(self._flushes.get, folders) if flush is not None])

    def finish(self) -> None:
        """Wait for all that were started, and raise the error of any that failed."""
        for folder in list(self._flushes):
            self._flushes.pop(folder).result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


task_flusher: ContextVar[Flusher | None] = ContextVar("task_flusher", default=None)


@contextmanager
def flushing_aside() -> Iterator[None]:
    """Surround a task on a worker: what it writes is durable when the block ends."""
    token = task_flusher.set(flusher := Flusher())
    try:
        yield
        flusher.finish()
    finally:
        task_flusher.reset(token)
        flusher.close()


class Draft:
    """The arrays that one run writes. A task's pickled copy writes to the same folder."""

    _lease: LeasedFolder  # only the owner has one

    def __init__(self, store: Store, folder: str) -> None:
        self.store, self.folder = store, folder
        # The owner has one, and has flushed when it commits. A worker has when its task returns.
        self._flusher: Flusher | None = None
        self._checkpoints: set[str] = set()
        self._offered: set[str] = set()  # arrays that a checkpoint has named
        self._may_be_committed = False
        self.durable = True  # false for one that will be abandoned, whose arrays need no flush
        self.private = False  # true if no other process reads it either, so memory will do

    def __reduce__(self) -> tuple[Any, ...]:
        return Draft, (self.store, self.folder), {"durable": self.durable}

    @classmethod
    def begin(cls, store: Store, base: int = 0) -> "Draft":
        """Start a draft, whose lease keeps `gc` off its files and the versions from `base` on.

        Read the manifest to build on after this call, when `gc` can no longer drop it.
        """
        check_vacant(store)
        files, lease = store.files, LeasedFolder(store.files, base)
        draft = cls(store, lease.path)
        draft._lease, draft._flusher = lease, Flusher()
        weakref.finalize(draft, draft._lease.stopped.set)
        try:
            files.write(f"{draft.folder}/zarr.json", [GROUP])
            files.require_create(f"{draft.folder}/zarr.json")
        except BaseException:
            draft.abandon()
            raise
        return draft

    def put(
        self, name: str, value: Any, *, compressed: bool | None = None, keep: bool = True
    ) -> Plain:
        """Store a NumPy array, `Ragged` rows, a SciPy CSR array, or Arrow integers or strings.

        Integers are compressed and floats are not, unless `compressed` says otherwise. With `keep`
        the cache may hold `value` itself, so never write to it afterwards.
        """
        rows, put = as_rows(value), partial(self.put_array, keep=keep)
        if isinstance(rows, np.ndarray):
            return put(name, rows, compressed=compressed)
        arrays = [put(f"{name}_offsets", rows.offsets)]
        arrays.append(put(f"{name}_entries", rows.entries, compressed=compressed))
        if rows.form == "sparse" or len(rows.weights):
            arrays.append(put(f"{name}_weights", rows.weights))
        return RaggedRef(tuple(arrays), rows.form, rows.columns)

    def put_array(
        self, name: str, array: Array, *, compressed: bool | None = None, keep: bool = True
    ) -> Ref:
        array = np.ascontiguousarray(array)
        compressed = array.dtype.kind != "f" if compressed is None else compressed
        path = f"{self.folder}/{name}-{os.urandom(6).hex()}"
        # A view would keep the whole of its base alive, unseen by the cache's count.
        if keep and array.base is not None and getattr(array.base, "nbytes", 0) != array.nbytes:
            array = array.copy()
        if keep and self.private and self.store.cache.pin((path,), array):
            return Ref(path, array.shape, array.dtype.name, False, 0)
        ref = write_array(self.store.files, path, array, compressed=compressed)
        if self.durable:
            self._flush(path, partial(self._finish, ref))
        if keep:
            self.store.cache.put((path,), array)
        return ref

    def discard(self, item: Item) -> None:
        """Delete an item that no version will name, without waiting for the commit to do so."""
        paths = [ref.path for ref in base_refs(item) if ref.path.startswith(self.folder)]
        if flusher := self._flusher or task_flusher.get():
            flusher.wait_for(paths)  # one that found its file gone would fail the commit
        self._delete_arrays(paths)

    def flush(self) -> None:
        """Wait until the arrays that this task, or else the owner, has put are durable."""
        if flusher := self._flusher or task_flusher.get():
            flusher.finish()

    def checkpoint(self, key: str, manifest: Manifest) -> None:
        """Record unfinished work, from which a later run with the same `key` can go on."""
        self._make_durable()
        self._checkpoints.add(path := f"resume/{key}.json")
        self._offered.update(ref.path for ref in manifest.refs())
        self.store.files.publish(path, manifest.to_json(), replace=True)

    def resume(self, key: str) -> Manifest | None:
        """Return the checkpoint with this key, if there is one and all its arrays are there."""
        with suppress(FileNotFoundError, StorageError):
            manifest = Manifest.from_document(self.store.document(f"resume/{key}.json"))
            self._lease.borrow(ref.path for ref in manifest.refs())
            self.checkpoint(key, manifest)  # young again, so `gc` spares what it names
            if all(self.store.files.exists(ref.chunk_path) for ref in manifest.refs()):
                return manifest
        return None

    def commit(self, manifest: Manifest, version: int) -> Manifest:
        """Publish `manifest` as `version`, or raise ConflictError if that number is taken."""
        files = self.store.files
        manifest = replace(manifest, blocks=tuple(map(self._with_held_stored, manifest.blocks)))
        try:
            self._make_durable()
        finally:
            self._lease.check()  # its error explains a flush that found no file
        if 0 < manifest.version < version - 1:
            self.store.manifest(manifest.version)  # refuses one that `gc` has dropped meanwhile
        if not files.exists("zarr.json"):
            files.publish("data/zarr.json", GROUP, replace=True)
            files.publish("zarr.json", GROUP, replace=True)
            with suppress(StorageError):  # the parent folder need not be readable
                files.sync([".."])
        created = datetime.now(UTC).isoformat(timespec="microseconds")
        manifest = replace(manifest, version=version, created=created)
        content, path = manifest.to_json(), version_path(version)
        self._may_be_committed = True
        try:
            files.publish(path, content, replace=False)
        except (FileExistsError, StorageError):
            # The write may have landed although its reply was lost.
            if not files.exists(path):
                raise
            if files.read(path).tobytes() != content:
                self._may_be_committed = False
                raise ConflictError from None
        if version == 1:
            files.sync([""])
        self.store.write_hint(version)
        self.store.parsed = content, manifest
        self._tidy(manifest)
        return manifest

    def bytes_written(self, manifest: Manifest) -> int:
        """Return the size on disk of the arrays that this draft adds to `manifest`."""
        named = {ref.chunk_path for ref in manifest.refs()}
        return sum(file.size for file in self.store.files.walk(self.folder) if file.path in named)

    def abandon(self) -> None:
        """Remove what was written, unless a checkpoint or a version may name it."""
        assert self._flusher is not None
        self._flusher.close()
        self._lease.abandon(keep_files=bool(self._checkpoints) or self._may_be_committed)

    def _with_held_stored(self, fields: Fields) -> Fields:
        ids = fields.get("ids")
        if ids is None or not isinstance(base_refs(ids)[0], HeldRef):
            return fields
        return {**fields, "ids": self.put("ids", self.store.items.whole(ids))}

    def _finish(self, ref: Ref) -> None:
        """Write an array's metadata, which only Zarr reads, and make the array durable."""
        self.store.files.write(ref.metadata_path, [json.dumps(metadata(ref)).encode()])
        self.store.files.sync([ref.chunk_path, ref.metadata_path, ref.path])

    def _flush(self, folder: str, flush: Callable[[], None]) -> None:
        if flusher := self._flusher or task_flusher.get():
            flusher.start(folder, flush)
        else:
            flush()

    def _make_durable(self) -> None:
        folders = [f"{self.folder}/zarr.json", self.folder, "data"]
        self._flush(self.folder, partial(self.store.files.sync, folders))
        self.flush()

    def _tidy(self, manifest: Manifest) -> None:
        """Delete unnamed arrays, the checkpoints and the lease. If that fails, `gc` does it."""
        assert self._flusher is not None
        self._flusher.close()
        named = {ref.path for ref in manifest.refs()}
        self.store.cache.keep_only(named)
        files = self.store.files
        with suppress(OSError, DistLPError):
            self._lease.release()
            present = {f"{self.folder}/{name}" for name in files.names(self.folder) if "-" in name}
            # Another run may have taken up the checkpoint, and with it more than `named`.
            self._delete_arrays(sorted(present - named - self._offered))
            done = sorted(self._checkpoints)
            files.delete(done if present & named else [f"{self.folder}/zarr.json", *done])

    def _delete_arrays(self, paths: list[str]) -> None:
        files = self.store.files
        files.delete([f"{path}/{name}" for path in paths for name in files.names(path)])


def check_vacant(store: Store) -> None:
    """Refuse to start a store among other files: `gc` must be free to delete under data/."""
    files = store.files
    if files.exists(version_path(1)):
        return
    if isinstance(files, Folder) and files.root.is_file():
        raise StoreError(f"{store.location} is a file. A store is a folder: name a new one.")
    others = [
        name
        for name in files.names("")
        if not name.startswith((".", "zarr.json", HINT, "lost+found"))
        and name not in ("data", "resume", "versions", "runs")
    ]
    in_data = (name for name in files.names("data") if not name.startswith("zarr.json"))
    others += [f"data/{name}" for name in in_data if not is_draft_name(name)]
    if others:
        raise StoreError(
            f"{store.location} is not a store, and holds other files such as {others[0]!r}. "
            "Name a new or empty folder."
        )
