"""Checking every file that a version needs, as it is on the disk and not in the cache."""

import json
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from dist_lp.errors import DamagedStoreError
from dist_lp.storage.chunks import GROUP, Ref, metadata, read_array
from dist_lp.storage.files import Files
from dist_lp.storage.store import Store, version_path

_THREADS = 4


@dataclass(frozen=True)
class Fault:
    path: str
    problem: str  # "missing", or "cut or altered"
    versions: tuple[int, ...]  # that it harms


@dataclass(frozen=True)
class Verification:
    versions: tuple[int, ...]  # that were checked
    arrays: int
    faults: tuple[Fault, ...]

    @property
    def ok(self) -> bool:
        return not self.faults

    @property
    def whole(self) -> tuple[int, ...]:
        """The versions that no fault harms."""
        harmed = {version for fault in self.faults for version in fault.versions}
        return tuple(version for version in self.versions if version not in harmed)

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "whole": self.whole, **asdict(self)}


def verify(store: Store, at: int | None = None) -> Verification:
    """Check version `at`, or every kept version. An array that they share is read once."""
    wanted = store.version_range() if at is None else range(at, at + 1)
    read = store.kept_manifest if at is None else store.manifest
    checked, bad = [], []
    users: dict[Ref, set[int]] = defaultdict(set)
    groups: dict[str, set[int]] = defaultdict(set)
    for version in wanted:
        try:
            if (manifest := read(version)) is None:
                continue
            for ref in manifest.refs():
                users[ref].add(version)
            groups["zarr.json"].add(version)
        except DamagedStoreError:
            bad.append((version_path(version), {version}))
        checked.append(version)
    for ref, versions in users.items():
        for folder in PurePosixPath(ref.path).parents[:-1]:
            groups[f"{folder}/zarr.json"] |= versions

    with ThreadPoolExecutor(_THREADS) as pool:
        for ref, paths in zip(
            users, pool.map(partial(_bad_files, store.files), users), strict=True
        ):
            bad += [(path, users[ref]) for path in paths]
        whole = pool.map(partial(_holds, store.files, json.loads(GROUP)), groups)
        bad += [group for group, ok in zip(groups.items(), whole, strict=True) if not ok]
    return Verification(tuple(checked), len(users), _faults(store, bad))


def first_damaged(store: Store, refs: Iterable[Ref]) -> str | None:
    """Read these arrays, and return the path of one whose values are lost, if there is one."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return next(filter(None, pool.map(partial(_bad_chunk, store.files), set(refs))), None)


def _faults(store: Store, bad: list[tuple[str, set[int]]]) -> tuple[Fault, ...]:
    """Describe the bad files, except those of versions that `gc` dropped during the check."""
    dropped = set()
    for version in set().union(*(versions for _, versions in bad)):
        with suppress(DamagedStoreError):
            if store.kept_manifest(version) is None:
                dropped.add(version)
    return tuple(
        Fault(path, "cut or altered" if store.files.exists(path) else "missing", tuple(harmed))
        for path, versions in sorted(bad)
        if (harmed := sorted(versions - dropped))
    )


def _bad_files(files: Files, ref: Ref) -> list[str]:
    bad = [] if _holds(files, metadata(ref), ref.metadata_path) else [ref.metadata_path]
    return [*bad, *filter(None, [_bad_chunk(files, ref)])]


def _bad_chunk(files: Files, ref: Ref) -> str | None:
    try:
        read_array(files, ref)
    except DamagedStoreError:
        return ref.chunk_path
    return None


def _holds(files: Files, document: dict[str, Any], path: str) -> bool:
    try:
        return bool(json.loads(files.read(path).tobytes()) == document)
    except (FileNotFoundError, ValueError):
        return False
