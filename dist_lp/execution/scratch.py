"""Scratch space, which owns every temporary file of a run: arrays, copies of inputs and spills."""

import json
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from dist_lp.errors import StorageError
from dist_lp.kernels.arrays import Array
from dist_lp.storage.draft import check_vacant
from dist_lp.storage.files import Files
from dist_lp.storage.folder import Folder
from dist_lp.storage.lease import LeasedFolder
from dist_lp.storage.store import Store

Place: TypeAlias = tuple[Files, str]  # a folder among these files

MOST_HELD = 600_000_000  # more scratch than this goes to the page cache, which is nearly as fast
_PIECE_BYTES = 2**22


class ScratchFolder:
    """The folder for one run's scratch files. It is made when it is first needed.

    It lies in the store, where workers can reach it and where `gc` removes what a killed run
    has left. A run on one machine uses TMPDIR if the store is in a bucket or is read-only.
    Without a store, the folder is in TMPDIR, and is this process's own.
    """

    def __init__(self, store: Store | None = None, *, shared: bool = False) -> None:
        self._store, self._shared = store, shared
        self._place: Place | None = None
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self.close = weakref.finalize(self, self._cleanup.close)

    @property
    def is_open(self) -> bool:
        return self._place is not None and self.close.alive

    def open(self) -> Place:
        with self._lock:
            self._place = self._place or self._make()
        return self._place

    def new_path(self) -> Path:
        """Return an unused path for a local file, in a folder that is this process's own."""
        files, _ = self.open()
        assert isinstance(files, Folder)
        return files.root / os.urandom(8).hex()

    def _make(self) -> Place:
        if self._store is None or not (self._shared or _is_writable(self._store.files)):
            root = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="dist-lp-"))
            return Folder(root), "scratch"
        check_vacant(self._store)
        folder = LeasedFolder(self._store.files, self._store.latest())
        self._cleanup.callback(folder.abandon)
        return self._store.files, folder.path


def _is_writable(files: Files) -> bool:
    return isinstance(files, Folder) and os.access(files.root, os.W_OK)


@contextmanager
def writing(path: Path | None = None) -> Iterator[BinaryIO]:
    """Append to a file from `new_path`, or write to a nameless one, which even a kill removes."""
    try:
        with open(path, "ab") if path else tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        raise StorageError(
            f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from None


@dataclass(slots=True)
class Handle:
    """Names some arrays in scratch space: it holds them, or says where they lie in a file."""

    nbytes: int
    arrays: Sequence[Array] = ()
    path: str = ""
    start: int = 0

    @property
    def in_memory(self) -> bool:
        return not self.path


class Scratch:
    """Keeps arrays in memory up to `quota` bytes, and in files beyond that.

    It can be sent to a worker, where it has no quota, so that every worker can read what it puts.
    """

    def __init__(self, folder: ScratchFolder | Place, quota: int = 0, name: str = "") -> None:
        self._folder, self._quota = folder, quota
        self._name = name or os.urandom(4).hex()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self.place(), 0, self._name)

    def place(self) -> Place:
        return self._folder.open() if isinstance(self._folder, ScratchFolder) else self._folder

    def put(self, *arrays: Array) -> Handle:
        return self.put_together([arrays])[0]

    def put_together(self, groups: Sequence[Sequence[Array]]) -> list[Handle]:
        """Put several groups of arrays in one file. Each can be read alone, by its handle."""
        sizes = [sum(array.nbytes for array in arrays) for arrays in groups]
        with self._lock:
            if sum(sizes) < self._quota:
                self._quota -= sum(sizes)
                return list(map(Handle, sizes, groups))
        files, folder = self.place()
        path = f"{folder}/{self._name}/{os.urandom(8).hex()}"
        handles, content, start = [], [], 0
        for parts in map(_encode, groups):
            handles.append(Handle(sum(map(len, parts)), (), path, start))
            content += parts
            start += handles[-1].nbytes
        files.write(path, content)
        return handles

    def get(self, handle: Handle) -> list[Array]:
        if handle.in_memory:
            return list(handle.arrays)
        files, _ = self.place()
        with suppress(FileNotFoundError):
            (content,) = files.read_spans(handle.path, [(handle.start, handle.nbytes)])
            if len(content) == handle.nbytes:
                return _decode(content)
        raise StorageError(
            f"The scratch file {files.location}/{handle.path} was removed or cut while this run "
            "needed it. Nothing was committed. Run it again."
        )

    def pop(self, handle: Handle) -> list[Array]:
        """As `get`, for the last reader, which may write to the arrays.

        It frees memory but leaves files, because a task on a cluster may run again.
        """
        arrays = self.get(handle)
        self._free(handle)
        return arrays

    def clear(self, handles: Iterable[Handle]) -> None:
        """Free the memory and delete the files. Call it on the client, after the last read."""
        paths = set()
        for handle in handles:
            self._free(handle)
            paths.add(handle.path)
        if paths := paths - {""}:
            self.place()[0].delete(sorted(paths))

    def drop(self) -> None:
        """Delete every file that was put here, by any process."""
        if isinstance(self._folder, ScratchFolder) and self._folder.is_open:
            files, folder = self.place()
            files.delete([file.path for file in files.walk(f"{folder}/{self._name}")])

    def _free(self, handle: Handle) -> None:
        with self._lock:
            if handle.arrays:
                self._quota += handle.nbytes
                handle.arrays = ()


class Broadcast:
    """An array in scratch space that all the tasks of a phase need. A process reads it once."""

    def __init__(self, scratch: Scratch, handle: Handle) -> None:
        self.scratch, self.handle = scratch, handle
        self._array: Array | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Broadcast, (self.scratch, self.handle)

    def take(self, keys: Array, least: int = 0) -> Array:
        """Return the entries at `keys`, which count from `least` and are not checked."""
        from dist_lp.kernels.tables import look_up

        with self._lock:
            if self._array is None:
                (self._array,) = self.scratch.get(self.handle)
        return look_up(self._array, np.require(keys, requirements=["C", "W"]), least)


class Spill:
    """Arrays in files. Their pages take memory only from their use until the next `release`."""

    def __init__(self) -> None:
        self._maps: dict[str, mmap.mmap] = {}

    def zeros(self, name: str, shape: tuple[int, ...], dtype: Any) -> Array:
        """Return a new array, in place of any other of this name."""
        self._maps.pop(name, None)
        count = math.prod(shape)
        pieces = count * np.dtype(dtype).itemsize // _PIECE_BYTES + 1
        with writing() as file:
            # Written, not sparse: a full disk is then an error here, and no signal later.
            file.writelines([bytes(_PIECE_BYTES)] * pieces)
            file.flush()
            self._maps[name] = mmap.mmap(file.fileno(), 0)
        return np.frombuffer(self._maps[name], dtype, count).reshape(shape)

    def release(self) -> None:
        for mapped in self._maps.values():
            mapped.madvise(mmap.MADV_DONTNEED)


def _encode(arrays: Sequence[Array]) -> list[Any]:
    """Return a JSON header with its length, then the arrays' bytes, each padded to 8 bytes."""
    header = json.dumps([(array.shape, array.dtype.str) for array in arrays]).encode()
    header += b" " * (-len(header) % 8)
    parts: list[Any] = [len(header).to_bytes(8, "little"), header]
    for array in arrays:
        parts += [np.ravel(array).view(np.uint8).data, bytes(-array.nbytes % 8)]
    return parts


def _decode(content: Array) -> list[Array]:
    start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    arrays = []
    for shape, dtype in json.loads(content[8:start].tobytes()):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        arrays.append(content[start : start + size].view(dtype).reshape(shape))
        start += size + -size % 8
    return arrays
