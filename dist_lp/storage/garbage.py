"""`gc`: dropping old versions, and deleting the files that nothing needs.

It takes no lock. Its order of steps makes it safe beside writers, and safe to kill:

1. List the files. Only these can be deleted, so a writer that starts later loses none of its own.
2. Read the leases, then the checkpoints and manifests. A writer commits before it gives up its
   lease, so one of the two is seen.
3. Check that the versions to keep are undamaged. Replace the other manifests by tombstones, and
   delete the stale checkpoints.
4. Repeat step 2. A writer that begins after this can only find what step 3 left.
5. Delete: lapsed leases first, which tells a stalled writer not to commit.
"""

import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dist_lp.errors import DamagedStoreError, StorageError, StoreError
from dist_lp.storage.chunks import Ref
from dist_lp.storage.folder import FileInfo
from dist_lp.storage.lease import LEASE, LEAST_GRACE, Lease, is_draft_name, read_lease
from dist_lp.storage.manifest import FORMAT, Manifest, to_checked_json
from dist_lp.storage.store import HINT, Store, dropped_path, version_path
from dist_lp.storage.verification import first_damaged

DEFAULT_GRACE = 24 * 3600.0
_CHECKPOINT = re.compile(r"resume/.+\.json")
_PENDING = re.compile(
    rf"(versions/[^/]+|resume/[^/]+|(data/)?zarr\.json|{HINT})\.[0-9a-f]{{32}}\.pending"
)


@dataclass(frozen=True)
class Collection:
    kept: tuple[int, ...]
    dropped: tuple[int, ...]  # by this run
    files: int  # deleted
    freed_bytes: int
    writers: int  # running, or within the grace period. What they may need was spared.

    def followed_by(self, later: "Collection") -> "Collection":
        return replace(
            later,
            dropped=self.dropped + later.dropped,
            files=self.files + later.files,
            freed_bytes=self.freed_bytes + later.freed_bytes,
        )


def collect(
    store: Store,
    keep: int | None = None,
    grace_seconds: float = DEFAULT_GRACE,
    precious: Callable[[range], Iterable[int]] = lambda _: (),
) -> Collection:
    """Drop all but the newest `keep` versions, or none, and delete what nothing needs.

    What a stopped run left, to be resumed, is spared until it is `grace_seconds` old.
    `precious` is given the versions that would be dropped, and names those that must stay.
    """
    store.version_range()  # refuses a folder that is no store, before walking it
    listing = _Listing(store, grace_seconds)

    leases = listing.leases()
    stale = [] if leases else listing.older(_CHECKPOINT, grace_seconds)
    named_before = _checkpointed(store)
    versions = store.version_range()
    first = 1 if keep is None else versions.stop - keep
    first = max(1, min([first, *(lease.base for lease in leases.values())]))
    staying = {*precious(range(1, first)), *range(first, versions.stop)}
    needed, kept = _versioned(store, sorted(staying))
    dropped, shared = _droppable(store, [number for number in versions if number not in staying])
    path = first_damaged(store, needed - shared) if dropped else None
    if path and all(map(store.kept_manifest, kept)):  # or else another `gc` took the file
        raise StoreError(
            f"{store.location}/{path} is damaged, and a version that `gc` would keep needs it. "
            "Nothing was deleted. Restore the file, or run `dist-lp repair`."
        )
    without_tombstone = [version for version in dropped if not drop(store, version)]
    store.files.delete([file.path for file in stale])

    leases |= listing.leases()
    spared = _checkpointed(store) | (named_before if leases else set())
    spared.update(path for lease in leases.values() for path in lease.borrowed)
    needed_since, kept_since = _versioned(store, range(versions.stop, store.latest() + 1))
    kept += kept_since
    spared.update(ref.path for ref in needed | needed_since)

    # A writer began on a version just as it was dropped. Its arrays are not known, so wait.
    unknown_base = any(lease.base and lease.base not in kept for lease in leases.values())
    garbage = [] if unknown_base or not kept else listing.garbage(spared, leases.keys())
    store.files.delete([file.path for file in garbage if file.path.endswith(LEASE)])
    store.files.delete([file.path for file in garbage])
    for version in without_tombstone:  # there may be room now
        drop(store, version)
    sizes = [file.size for file in stale + garbage]
    return Collection(tuple(kept), tuple(dropped), len(sizes), sum(sizes), len(leases))


class _Listing:
    """The store's files at one moment."""

    def __init__(self, store: Store, grace: float) -> None:
        self._files, self._grace, self._now = store.files, grace, time.time()
        self._drafts: dict[str, list[FileInfo]] = {}
        self._others: list[FileInfo] = []
        for file in self._files.walk(""):
            parts = file.path.split("/")
            if len(parts) > 2 and parts[0] == "data" and is_draft_name(parts[1]):
                self._drafts.setdefault(f"data/{parts[1]}", []).append(file)
            else:
                self._others.append(file)

    def leases(self) -> dict[str, Lease]:
        """Read afresh the leases that hold, by their draft's folder."""
        folders = [f"data/{name}" for name in self._files.names("data") if is_draft_name(name)]
        with ThreadPoolExecutor(8) as pool:
            found = zip(folders, pool.map(partial(read_lease, self._files), folders), strict=True)
        return {
            folder: lease
            for folder, lease in found
            if lease is not None and lease.holds(self._age(folder), self._grace)
        }

    def garbage(self, arrays: set[str], leased: Iterable[str]) -> list[FileInfo]:
        """Return the files that belong neither to these arrays nor to these drafts."""
        groups = {f"{path.rpartition('/')[0]}/zarr.json" for path in arrays}
        return self.older(_PENDING, max(self._grace, LEAST_GRACE)) + [
            file
            for folder in sorted(self._drafts.keys() - leased)
            for file in self._drafts[folder]
            if file.path.rpartition("/")[0] not in arrays and file.path not in groups
        ]

    def _age(self, folder: str) -> float:
        return min((self._now - file.modified for file in self._drafts.get(folder, ())), default=0)

    def older(self, pattern: re.Pattern[str], age: float) -> list[FileInfo]:
        matching = (file for file in self._others if pattern.fullmatch(file.path))
        return [file for file in matching if self._now - file.modified >= age]


def _checkpointed(store: Store) -> set[str]:
    """Return the arrays that checkpoints name. No run can take up a damaged one."""
    paths: set[str] = set()
    for path in filter(_CHECKPOINT.fullmatch, (f"resume/{n}" for n in store.files.names("resume"))):
        with suppress(FileNotFoundError, DamagedStoreError):
            paths.update(ref.path for ref in Manifest.from_document(store.document(path)).refs())
    return paths


def _versioned(store: Store, versions: Iterable[int]) -> tuple[set[Ref], list[int]]:
    """Return the arrays that these versions name, and which versions are kept."""
    refs: set[Ref] = set()
    kept = []
    for version in versions:
        try:
            manifest = store.kept_manifest(version)
        except DamagedStoreError:
            raise StoreError(
                f"{store.location}/{version_path(version)} is missing or damaged, so `gc` cannot "
                "tell which arrays it needs, and deleted none. Restore the file, or run "
                "`dist-lp repair`."
            ) from None
        if manifest is not None:
            refs.update(manifest.refs())
            kept.append(version)
    return refs, kept


def _droppable(store: Store, versions: Iterable[int]) -> tuple[list[int], set[Ref]]:
    """Return those of the versions that are not yet dropped, and the arrays that all of them name.

    Damage to such an array harms them too, so it is no reason to keep them.
    """
    found, shared = [], None
    for version in versions:
        with suppress(DamagedStoreError):
            if (manifest := store.kept_manifest(version)) is None:
                continue
            shared = set(manifest.refs()) if shared is None else shared & set(manifest.refs())
        found.append(version)
    return found, shared or set()


def drop(store: Store, version: int) -> bool:
    """Put a tombstone in the place of a manifest, so that its number is not used again.

    On a full disk, leave an empty file beside the manifest instead, and return False.
    """
    record: dict[str, Any] = {"created": "", "summary": {"damaged": True}}
    with suppress(FileNotFoundError, DamagedStoreError):
        document = store.document(version_path(version))
        if document.get("version") == version:
            record = {name: document.get(name, record[name]) for name in record}
    if isinstance(record["summary"], dict):
        record["summary"].pop("edge_kinds", None)  # a kind's name may be a removed node's alone
    tombstone = to_checked_json({"format": FORMAT, "version": version, **record, "collected": True})
    try:
        store.files.publish(version_path(version), tombstone, replace=True)
    except StorageError:
        store.files.write(dropped_path(version), [])
        store.files.sync(["versions"])
        return False
    store.files.delete([dropped_path(version)])
    return True
