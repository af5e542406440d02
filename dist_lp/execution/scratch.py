"""Scratch space, which owns every temporary file of a run: arrays, copies of inputs and spills."""

import json
import math
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeAlias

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
    file: int = 0
    start: int = 0

    @property
    def in_memory(self) -> bool:
        return not self.file


class Parcel(NamedTuple):
    """Names groups of arrays, which have numbers from `first` up to `stop`."""

    name: int
    first: int
    stop: int


class Scratch:
    """Keeps arrays in memory up to `quota` bytes, and in files beyond that.

    It can be sent to a worker, where it has no quota, so that every worker can read what it puts.
    """

    def __init__(self, folder: ScratchFolder | Place, quota: int = 0, name: str = "") -> None:
        self._folder, self._quota = folder, quota
        self._name = name or os.urandom(4).hex()
        self._lock = threading.Lock()
        self._held: dict[int, dict[int, Handle]] = {}  # the parcels in memory, by name

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, (self.place(), 0, self._name)

    def place(self) -> Place:
        return self._folder.open() if isinstance(self._folder, ScratchFolder) else self._folder

    def put(self, *arrays: Array) -> Handle:
        size = _size(arrays)
        if self._hold(size):
            return Handle(size, arrays)
        parts = _encode(arrays)
        return Handle(sum(map(len, parts)), (), self._write(parts))

    def put_parcel(self, groups: Mapping[int, Sequence[Array]]) -> Parcel:
        """Put numbered groups of arrays in one file, which starts with an index of them."""
        first, stop = min(groups), max(groups) + 1
        if self._hold(sum(map(_size, groups.values()))):
            name = _new_name()
            self._held[name] = {n: Handle(_size(own), own) for n, own in groups.items()}
            return Parcel(name, first, stop)
        index, content = np.zeros(stop - first + 1, np.int64), []
        for number in sorted(groups):
            content += (parts := _encode(groups[number]))
            index[number - first + 1] = sum(map(len, parts))
        starts = np.cumsum(index) + index.nbytes
        return Parcel(self._write([starts.view(np.uint8).data, *content]), first, stop)

    def find(self, parcel: Parcel, number: int) -> Handle | None:
        """Return the handle of a parcel's group, if it has one of that number."""
        if parcel.name in self._held:
            return self._held[parcel.name].get(number)
        start, stop = self._read(parcel.name, 8 * (number - parcel.first), 16).view(np.int64)
        return Handle(int(stop - start), (), parcel.name, int(start)) if start < stop else None

    def get(self, handle: Handle) -> list[Array]:
        if handle.in_memory:
            return list(handle.arrays)
        return _decode(self._read(handle.file, handle.start, handle.nbytes))

    def pop(self, handle: Handle) -> list[Array]:
        """As `get`, for the last reader, which may write to the arrays.

        It frees memory but leaves files, because a task on a cluster may run again.
        """
        arrays = self.get(handle)
        self._free(handle)
        return arrays

    def clear(self, handles: Iterable[Handle]) -> None:
        """Free the memory and delete the files. Call it on the client, after the last read."""
        names = set()
        for handle in handles:
            self._free(handle)
            names.add(handle.file)
        if names := names - {0}:
            self.place()[0].delete([self._path(name) for name in names])

    def clear_parcels(self, parcels: Iterable[Parcel]) -> None:
        for parcel in parcels:
            held = self._held.pop(parcel.name, None)
            self.clear(held.values() if held else [Handle(0, (), parcel.name)])

    def drop(self) -> None:
        """Delete every file that was put here, by any process."""
        if isinstance(self._folder, ScratchFolder) and self._folder.is_open:
            files, folder = self.place()
            files.delete([file.path for file in files.walk(f"{folder}/{self._name}")])

    def _hold(self, size: int) -> bool:
        """Take `size` bytes from the quota, if it has them."""
        with self._lock:
            if size >= self._quota:
                return False
            self._quota -= size
            return True

    def _path(self, name: int) -> str:
        return f"{self.place()[1]}/{self._name}/{name:x}"

    def _write(self, parts: Sequence[Any]) -> int:
        name = _new_name()
        self.place()[0].write(self._path(name), parts)
        return name

    def _read(self, name: int, start: int, size: int) -> Array:
        files, path = self.place()[0], self._path(name)
        with suppress(FileNotFoundError):
            (content,) = files.read_spans(path, [(start, size)])
            if len(content) == size:
                return content
        raise StorageError(
            f"The scratch file {files.location}/{path} was removed or cut while this run "
            "needed it. Nothing was committed. Run it again."
        )

    def _free(self, handle: Handle) -> None:
        with self._lock:
            if handle.arrays:
                self._quota += handle.nbytes
                handle.arrays = ()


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


def _new_name() -> int:
    return 1 + (int.from_bytes(os.urandom(8)) >> 2)


def _size(arrays: Sequence[Array]) -> int:
    return sum(array.nbytes for array in arrays)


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
