"""Looking after a store: its history, the check of its files, and the removal of garbage."""

from typing import Any

from dist_lp.errors import DamagedStoreError
from dist_lp.storage.garbage import DEFAULT_GRACE, Collection, collect
from dist_lp.storage.store import Store, version_path
from dist_lp.storage.verification import Fault, Verification, verify

__all__ = ["DEFAULT_GRACE", "Collection", "Fault", "Verification", "collect", "history", "verify"]


def history(store: Store) -> list[dict[str, Any]]:
    """Describe every version, oldest first. A damaged manifest has the summary `damaged`."""
    return [describe(store, version) for version in store.version_range()]


def describe(store: Store, version: int) -> dict[str, Any]:
    try:
        document = store.document(version_path(version))
    except (FileNotFoundError, DamagedStoreError):
        return {"version": version, "created": "", "summary": {"damaged": True}, "kept": False}
    return {
        "version": version,
        "created": document["created"],
        "summary": document["summary"],
        "kept": not document.get("collected"),
    }
