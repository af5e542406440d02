"""Reading a store: its versions and its arrays."""

import functools
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from dist_lp.errors import DamagedStoreError, DistLPError, DroppedVersionError, StoreError
from dist_lp.storage.cache import Cache
from dist_lp.storage.chunks import Ref, damaged
from dist_lp.storage.files import open_files
from dist_lp.storage.items import Item, ItemReader
from dist_lp.storage.lease import LEASE
from dist_lp.storage.manifest import MALFORMED, Manifest, from_checked_json, to_checked_json
from dist_lp.storage.rows import as_value

HINT = "latest"  # the file that holds the newest version's number
_CACHE = 16_000_000  # bytes, until a memory plan sets its size


def version_path(version: int) -> str:
    return f"versions/{version:08d}.json"


def dropped_path(version: int) -> str:
    """Name the empty file that stands for a version's tombstone on a full disk."""
    return f"versions/{version:08d}.dropped"


class Store:
    """A store at a folder or a URL. It pickles as its location, so tasks can carry it."""

    def __init__(self, location: str | os.PathLike[str], cache_bytes: int = _CACHE) -> None:
        self.files = open_files(os.fspath(location))
        self.location = self.files.location
        self.cache = Cache(cache_bytes)
        self.parsed: tuple[bytes, Manifest] | None = None  # the last manifest, and its file's bytes

    @property
    def items(self) -> ItemReader:
        return ItemReader(self.files, self.cache, self._noticing_gc)

    def __reduce__(self) -> tuple[Any, ...]:
        return _store_of_process, (self.location, self.cache.capacity)

    def latest(self, *, listed: bool = False) -> int:
        """Return the newest version's number, or 0 if there is none.

        The hint file saves a listing unless it is stale. It also shows that a manifest was lost.
        """
        hint = 0
        with suppress(FileNotFoundError, DamagedStoreError):
            hint = self.document(HINT).get("version", 0)
        hint = hint if type(hint) is int and 0 < hint < 10**8 else 0
        if hint and not listed and not self.files.exists(version_path(hint + 1)):
            return hint
        return max([hint, *self.versions()])

    def write_hint(self, version: int) -> None:
        """Write the hint. A commit stands without it."""
        with suppress(OSError, DistLPError):
            self.files.publish(HINT, to_checked_json({"version": version}), replace=True)

    def versions(self) -> list[int]:
        names = (name.removesuffix(".json") for name in self.files.names("versions"))
        return sorted(int(name) for name in names if name.isdigit())

    def document(self, path: str) -> dict[str, Any]:
        return self._checked(path, self.files.read(path).tobytes())

    def _checked(self, path: str, content: bytes) -> dict[str, Any]:
        try:
            return from_checked_json(content)
        except ValueError:
            raise damaged(self.files, path, "is cut or altered") from None

    def write_run(self, name: str, document: Mapping[str, Any]) -> None:
        """Write into runs/, where jobs leave plain JSON. No version depends on it."""
        content = json.dumps(document, indent=1) + "\n"
        self.files.publish(f"runs/{name}.json", content.encode(), replace=True)

    def read_run(self, name: str) -> dict[str, Any]:
        """Return a document of runs/, or an empty one if it is absent or unreadable."""
        try:
            document = json.loads(self.files.read(f"runs/{name}.json").tobytes())
        except (FileNotFoundError, ValueError):
            return {}
        return document if isinstance(document, dict) else {}

    def version_range(self) -> range:
        """Return the numbers that have been used, or refuse a location that is no store."""
        return range(1, self._require_latest(listed=True) + 1)

    def _require_latest(self, *, listed: bool) -> int:
        latest = self.latest(listed=listed)
        if latest == 0:
            raise StoreError(f"There is no store at {self.location}. Make one with `dist-lp fit`.")
        return latest

    def manifest(self, at: int | None = None) -> Manifest:
        """Return version `at`, or the newest."""
        latest = self._require_latest(listed=False)
        version = latest if at is None else at
        if not 1 <= version <= latest:
            raise StoreError(f"{self.location} has versions 1 to {latest}, not {at}.")
        if (manifest := self.kept_manifest(version)) is not None:
            return manifest
        if at is None and self.latest() > latest:
            return self.manifest()
        raise StoreError(
            f"Version {version} of {self.location} was removed by `gc`. "
            "`dist-lp history` lists the versions that are kept."
        )

    def kept_manifest(self, version: int) -> Manifest | None:
        """Return a version that was committed, or None if `gc` has dropped it."""
        if self.files.exists(dropped_path(version)):
            return None
        path = version_path(version)
        try:
            content, last = self.files.read(path).tobytes(), self.parsed
            if last is not None and last[0] == content and last[1].version == version:
                return last[1]
            document = self._checked(path, content)
            if document["version"] != version:
                raise damaged(self.files, path, "is another version's manifest")
            if document.get("collected"):
                return None
            self.parsed = content, (manifest := Manifest.from_document(document))
            return manifest
        except FileNotFoundError:
            raise damaged(self.files, path, "is missing") from None
        except MALFORMED:
            raise damaged(self.files, path, "is not a manifest") from None

    def get(self, item: Item, *, keep: bool = True) -> Any:
        """Return a NumPy array, a SciPy CSR array or Arrow strings. Never write to the result.

        It may be shared with the cache, where it then stays unless `keep` is false.
        """
        return as_value(self.items.whole(item, keep))

    @contextmanager
    def _noticing_gc(self, ref: Ref) -> Iterator[None]:
        """Tell an array that went with its version from one that is damaged."""
        try:
            yield
        except DamagedStoreError:
            if not self._was_dropped(ref):
                raise
            raise DroppedVersionError(
                f"The version of {self.location} that is being read was dropped by `gc`. Open "
                "the store again for its newest version, or give `gc` a larger --keep."
            ) from None

    def _was_dropped(self, ref: Ref) -> bool:
        if self.files.exists(f"{os.path.dirname(ref.path)}/{LEASE}"):
            return False
        dropped = False
        for version in reversed(self.versions()):
            with suppress(DamagedStoreError):
                manifest = self.kept_manifest(version)
                if manifest is not None and ref in manifest.refs():
                    return False
                dropped |= manifest is None
        return dropped


@functools.lru_cache(maxsize=1)
def _last_store(location: str) -> Store:
    return Store(location)


def _store_of_process(location: str, cache_bytes: int) -> Store:
    """Tasks on one worker share one store, and so one cache."""
    store = _last_store(location)
    store.cache.resize(cache_bytes)
    return store
