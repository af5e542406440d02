"""A store's runs/ folder: plain JSON that jobs leave. No version depends on it."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from dist_lp.storage.store import Store


def write_run(store: Store, name: str, document: Mapping[str, Any]) -> None:
    content = json.dumps(document, indent=1) + "\n"
    store.files.publish(f"runs/{name}.json", content.encode(), replace=True)


def read_run(store: Store, name: str) -> dict[str, Any]:
    """Return a document, or an empty one if it is absent or unreadable."""
    try:
        document = json.loads(store.files.read(f"runs/{name}.json").tobytes())
    except (FileNotFoundError, ValueError):
        return {}
    return document if isinstance(document, dict) else {}


def versions_made_by_jobs(store: Store) -> set[int]:
    """Return the versions that jobs' updates made, as far as their records are left."""
    names = [name.removesuffix(".json") for name in store.files.names("runs")]
    records = store.files.map(partial(read_run, store), names)
    return {run["version"] for run in records if run.get("action") == "update"}
