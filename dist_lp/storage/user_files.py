"""Users' own files that lie in an object store, or in Zarr's format."""

import io
import re
from fnmatch import fnmatchcase
from glob import has_magic
from pathlib import Path
from typing import Any, NamedTuple

from dist_lp.errors import InputError, StorageError
from dist_lp.progress import count_bytes
from dist_lp.storage.bucket import connect, refuse_secrets, reporting, writing
from dist_lp.storage.files import is_url, open_files

ZARR_MARKS = ("zarr.json", ".zarray", ".zgroup")
_LEAST_PART = 5 * 2**20  # S3's limits on an upload
_MOST_PARTS = 10_000
_LEAST_READ, _MOST_READ = 2**16, 2**23


class RemoteFile(NamedTuple):
    url: str
    size: int
    etag: str


def _split(url: str, *, writes: bool = False) -> tuple[Any, str, str]:
    """Return the bucket's client, the bucket's URL, and the key within it."""
    refuse_secrets(url)
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return connect(f"{scheme}://{bucket}", writes=writes), f"{scheme}://{bucket}", key.strip("/")


def list_files(url: str) -> list[RemoteFile]:
    """Expand the URL of a file, a folder or a glob, in order of name."""
    client, root, key = _split(url)
    folder = re.split(r"[*?[]", key)[0].rpartition("/")[0] if has_magic(key) else key
    with reporting("list", url):
        # An empty object holds no rows, and most are markers of folders.
        found = [item for page in client.list(folder or None) for item in page if item["size"]]
        if has_magic(key):
            found = [item for item in found if matches(item["path"].split("/"), key.split("/"))]
        elif not found:
            try:
                found = [client.head(key)]
            except FileNotFoundError:
                return []
    return sorted(RemoteFile(f"{root}/{i['path']}", i["size"], i["e_tag"] or "") for i in found)


def holds_zarr(url: str) -> bool:
    """Say whether a URL is the folder of a Zarr array or group."""
    return not has_magic(url) and any(map(open_files(url).exists, ZARR_MARKS))


def holds_delta_log(url: str) -> bool:
    """Say whether a URL is the folder of a Delta table. One that may not be read is not."""
    marks = ("_delta_log/_last_checkpoint", f"_delta_log/{0:020}.json")
    try:
        return any(map(open_files(url).exists, marks))
    except StorageError:
        return False


def matches(parts: list[str], pattern: list[str]) -> bool:
    """Match as on a disk: `**` spans folders, and a matched folder brings all that is in it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return matches(parts, pattern[1:]) or matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and matches(parts[1:], pattern[1:])


class RemoteStream(io.RawIOBase):
    """Reads a listed file by ranges, which grow for as long as the reader does not seek."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, (self._client, _, self._key) = file, _split(file.url)
        self._position = self._start = 0
        self._held = memoryview(b"")  # the bytes from `_start` on

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        offset = self._position - self._start
        if not 0 <= offset < len(self._held):
            ahead = 2 * len(self._held) if offset == len(self._held) else 0
            self._held = self._fetch(min(max(len(buffer), ahead, _LEAST_READ), _MOST_READ))
            self._start, offset = self._position, 0
        count = min(len(buffer), len(self._held) - offset)
        buffer[:count] = self._held[offset : offset + count]
        self._position += count
        return count

    def _fetch(self, count: int) -> memoryview:
        url, size, etag = self._file
        if self._position >= size:
            return memoryview(b"")
        options = {"range": (self._position, min(self._position + count, size))}
        try:
            with reporting("read", url):
                found = self._client.get(self._key, options=options | {"if_match": etag or None})
                count_bytes(min(count, size - self._position))
                return memoryview(found.bytes())
        except (FileNotFoundError, FileExistsError):
            raise InputError(f"{url} changed while it was read. Run the command again.") from None


def download(url: str, local_path: str | Path) -> None:
    client, _, key = _split(url)
    with open(local_path, "wb") as file:
        try:
            with reporting("read", url):
                file.writelines(client.get(key).stream())
        except FileNotFoundError:
            raise InputError(f"There is no file at {url}. Check the path.") from None


def upload(local_path: str | Path, url: str) -> None:
    """Copy a file to `url`, where it appears whole or not at all."""
    client, _, key = _split(url, writes=True)
    part = max(_LEAST_PART, -(-Path(local_path).stat().st_size // _MOST_PARTS))
    with open(local_path, "rb") as file, writing(url):
        client.put(key, file, chunk_size=part, max_concurrency=2)


def zarr_store(location: str, *, read_only: bool) -> Any:
    import zarr.storage

    if not is_url(location):
        return zarr.storage.LocalStore(location, read_only=read_only)
    return zarr.storage.ObjectStore(connect(location, writes=not read_only), read_only=read_only)


def open_zarr_node(location: str | Path) -> Any:
    import zarr

    store = zarr_store(str(location), read_only=True)
    try:
        with reporting("read", str(location)):
            return zarr.open(store, mode="r")
    except (FileNotFoundError, ValueError) as error:
        raise InputError(f"{location} is not a Zarr array: {error}") from None


def open_zarr(location: str | Path, member: str = "X") -> Any:
    """Open a Zarr array, or a group's array `member`, or a group's only array."""
    node = open_zarr_node(location)
    if not hasattr(node, "arrays"):
        return node
    arrays = dict(node.arrays())
    if member in arrays or len(arrays) == 1:
        return arrays[member if member in arrays else next(iter(arrays))]
    raise InputError(
        f"{location} is a Zarr group with the arrays {sorted(arrays)}. Give the path of one."
    )
