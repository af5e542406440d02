"""Looking after a store: its history, rolling back, and making a damaged store whole."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dist_lp.errors import DamagedStoreError, StoreError
from dist_lp.storage.chunks import GROUP, metadata
from dist_lp.storage.draft import ConflictError, Draft
from dist_lp.storage.garbage import drop
from dist_lp.storage.manifest import MALFORMED, Manifest
from dist_lp.storage.store import Store, dropped_path, version_path
from dist_lp.storage.verification import first_damaged, verify

# What a summary says of the run that made the version, and so does not hold for a copy of it.
_OF_THE_RUN = (
    "seconds",
    "inputs",
    "notes",
    "changes",
    "new_classes",
    "sweeps",
    "pushed_sweeps",
    "blocks_written",
    "rebalanced",
    "tasks",
    "client_bytes",
    "embedded",
    "texts",
)


def lasting_facts(summary: Mapping[str, Any]) -> dict[str, Any]:
    return {name: fact for name, fact in summary.items() if name not in _OF_THE_RUN}


def history(store: Store) -> list[dict[str, Any]]:
    """Describe every version, oldest first. A damaged manifest has the summary `damaged`."""
    return [describe(store, version) for version in store.version_range()]


def describe(store: Store, version: int) -> dict[str, Any]:
    with suppress(FileNotFoundError, DamagedStoreError, *MALFORMED):
        document = store.document(version_path(version))
        if document["version"] == version:
            kept = not document.get("collected") and not store.files.exists(dropped_path(version))
            created, summary = str(document["created"]), {**document["summary"]}
            return {"version": version, "created": created, "summary": summary, "kept": kept}
    return {"version": version, "created": "", "summary": {"damaged": True}, "kept": False}


def versions_made_by_jobs(store: Store) -> set[int]:
    """Return the versions that jobs' updates made, as far as their records are left."""
    names = [name.removesuffix(".json") for name in store.files.names("runs")]
    records = store.files.map(store.read_run, names)
    return {run["version"] for run in records if run.get("action") == "update"}


def rollback(store: Store, version: int) -> Manifest:
    """Commit a new version that names the same arrays as `version`, after reading them all."""
    store.manifest(version)
    draft = Draft.begin(store, version)
    try:
        old = store.manifest(version)  # read again, now that the lease keeps `gc` off it
        if path := first_damaged(store, old.refs()):
            raise StoreError(
                f"Version {version} is damaged: {path} is missing, cut or altered. Nothing was "
                "changed. `dist-lp verify` shows which versions are whole."
            )
        facts = lasting_facts(old.summary)
        facts |= {"operation": "rollback", "restored": version, "bytes_written": 0}
        while True:
            with suppress(ConflictError):
                return draft.commit(replace(old, summary=facts), store.latest() + 1)
    except BaseException:
        draft.abandon()
        raise


def repair(store: Store) -> dict[str, Any]:
    """Make `verify` pass: write Zarr's metadata again, and drop the versions that have lost data.

    If the newest is among those, first roll back to the newest whole version.
    """
    found = verify(store)
    rewritten = [fault for fault in found.faults if fault.path.endswith("zarr.json")]
    lost = {version for fault in set(found.faults) - set(rewritten) for version in fault.versions}
    whole = sorted(set(found.versions) - lost)
    if not whole:
        raise StoreError(
            f"No version of {store.location} is whole, so nothing was changed. Restore the files "
            "that `dist-lp verify` lists; or fit again, and then repair."
        )
    arrays = {ref.metadata_path: ref for kept in whole for ref in store.manifest(kept).refs()}
    paths = [fault.path for fault in rewritten if set(fault.versions) - lost]
    for path in paths:
        content = json.dumps(metadata(arrays[path])).encode() if path in arrays else GROUP
        store.files.publish(path, content, replace=True)
    restored = whole[-1] if store.latest(listed=True) in lost else None
    if restored is not None:
        rollback(store, restored)
    for version in sorted(lost):
        drop(store, version)
    store.write_hint(latest := store.latest(listed=True))
    facts = {"restored": restored, "dropped": sorted(lost), "rewritten": paths}
    return {"version": latest, "operation": "repair", **facts}
