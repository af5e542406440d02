"""Files on a local or network disk. A `Bucket` has the same methods."""

import errno
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dist_lp.errors import StorageError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.progress import count_bytes

T = TypeVar("T")
R = TypeVar("R")


class FileInfo(NamedTuple):
    path: str
    size: int
    modified: float  # seconds since the epoch


class Folder:
    """Paths are relative, with `/`. Reading an absent file raises FileNotFoundError."""

    def __init__(self, location: str) -> None:
        self.root = Path(location).expanduser().absolute()
        self.location = str(self.root)

    def make(self) -> None:
        with self._reporting("write", ""):
            os.makedirs(self.root, exist_ok=True)

    def read(self, path: str) -> Array:
        with self._reporting("read", path), open(f"{self.location}/{path}", "rb") as file:
            content = np.empty(os.fstat(file.fileno()).st_size, np.uint8)
            count_bytes(len(content))
            return content[: file.readinto(content.data)]

    def read_end(self, path: str, size: int) -> Array:
        with self._reporting("read", path), open(f"{self.location}/{path}", "rb", 0) as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - size))
            count_bytes(size)
            return np.frombuffer(file.read(size), np.uint8)

    def read_spans(self, path: str, spans: Sequence[Sequence[int]]) -> list[Array]:
        """Read pieces of a file, each given by its offset and its size."""
        pieces = []
        with self._reporting("read", path), open(f"{self.location}/{path}", "rb") as file:
            for offset, size in spans:
                piece = np.empty(size, np.uint8)
                count_bytes(size)
                file.seek(offset)
                pieces.append(piece[: file.readinto(piece.data)])
        return pieces

    def exists(self, path: str) -> bool:
        return os.path.exists(f"{self.location}/{path}")

    def write(self, path: str, parts: Sequence[Any]) -> None:
        """Write a file that nobody reads yet. It is durable only after `sync`."""
        target = f"{self.location}/{path}"
        with self._reporting("write", path):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as file:
                file.writelines(parts)
                count_bytes(file.tell())

    def sync(self, paths: Sequence[str]) -> None:
        """Flush these files or folders. A new name is durable once its folder is flushed."""
        for path in paths:
            with self._reporting("write", path):
                descriptor = os.open(f"{self.location}/{path}", os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # it has nothing to flush
                        raise
                finally:
                    os.close(descriptor)

    def publish(self, path: str, content: bytes, *, replace: bool) -> None:
        """Write a file durably, whole or not at all. Without `replace`: or FileExistsError."""
        pending = f"{path}.{uuid.uuid4().hex}.pending"
        try:
            self.write(pending, [content])
            self.sync([pending])
            with self._reporting("write", path):
                # link() fails if the name is taken, atomically, on NFS too.
                (os.replace if replace else os.link)(self.root / pending, self.root / path)
        finally:
            with suppress(OSError):
                os.unlink(self.root / pending)
        self.sync([os.path.dirname(path)])

    def require_create(self, path: str) -> None:
        """Refuse a place where `publish` could replace a file unasked. `path` is a spare file."""
        with self._reporting("write", path):
            try:
                os.link(self.root / path, self.root / f"{path}.link")
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK):
                    raise
                raise StoreError(
                    f"The file system of {self.location} has no hard links, which keep overlapping "
                    "commits apart. Put the store on another disk, or name its bucket with s3://."
                ) from None
            os.unlink(self.root / f"{path}.link")

    def names(self, folder: str) -> Sequence[str]:
        """Return the names of the files and folders in a folder, which may be absent."""
        with self._reporting("list", folder), suppress(FileNotFoundError, NotADirectoryError):
            return os.listdir(self.root / folder)
        return []

    def walk(self, prefix: str) -> Iterator[FileInfo]:
        for folder, _, names in os.walk(self.root / prefix):
            for name in names:
                with suppress(FileNotFoundError):
                    status = os.stat(f"{folder}/{name}")
                    path = f"{folder}/{name}"[len(self.location) + 1 :]
                    yield FileInfo(path, status.st_size, status.st_mtime)

    def delete(self, paths: Sequence[str]) -> None:
        """Delete files, and the folders below the top level that this empties."""
        for path in paths:
            with self._reporting("delete", path):
                (self.root / path).unlink(missing_ok=True)
            with suppress(OSError):
                for folder in Path(path).parents[:-2]:
                    (self.root / folder).rmdir()

    def map(self, read: Callable[[T], R], inputs: Iterable[T]) -> list[R]:
        """Call a function that reads files on each input. A bucket does several at a time."""
        return list(map(read, inputs))

    @contextmanager
    def _reporting(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, FileExistsError):
            raise
        except OSError as error:
            raise StorageError(
                f"Cannot {verb} {self.location}/{path}: {error.strerror}. "
                "Every committed version is unchanged."
            ) from error
