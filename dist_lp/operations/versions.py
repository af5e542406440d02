"""Describing versions, making an old one the newest again, and dropping them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from typing import Any

from dist_lp.config.calls import GcOptions
from dist_lp.config.resources import Resources
from dist_lp.errors import note, warn
from dist_lp.model.version import Version
from dist_lp.operations.erasure import unerased
from dist_lp.operations.session import Session, open_session
from dist_lp.results import status_counts
from dist_lp.storage import garbage, upkeep
from dist_lp.storage.store import Store


def heading(version: Version) -> dict[str, Any]:
    """Return the facts with which the summary of every question starts."""
    return {"version": version.number, "nodes": version.nodes}


def summary_of(version: Version) -> dict[str, Any]:
    return {"version": version.number, **_current(version.summary)}


def _current(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Before format 3, a summary had several names for the status `predicted`."""
    if not (counts := summary.get("statuses")):
        return dict(summary)
    statuses = status_counts(sum(counts.values()), counts["given"], counts["unreached"])
    return {**summary, "statuses": statuses}


def info(version: Version) -> dict[str, Any]:
    return summary_of(version) | {
        "store": version.store.location,
        "kind": version.kind,
        "created": version.created,
        "blocks": len(version.blocks),
        "options": version.options,
    }


def rollback(store: Store, version: int) -> Version:
    """Commit a new version that names the same arrays as `version`."""
    restored = Version.parse(store, upkeep.rollback(store, version))
    if store.read_run("latest") and not store.read_run("hold"):
        warn(
            "A job keeps this store: its export is unchanged, and its next run may undo this "
            f"rollback. `dist-lp run JOB.toml --rollback {version}` exports, and holds the job."
        )
    return restored


def history(store: Store) -> list[dict[str, Any]]:
    return [
        {name: entry[name] for name in ("version", "created", "kept")} | _current(entry["summary"])
        for entry in upkeep.history(store)
    ]


def collect(
    store: Store, options: GcOptions, resources: Resources
) -> tuple[dict[str, Any], Version | None]:
    """Run `gc`. Also return the version that it stored, if it had removed nodes to erase."""
    keep, grace = options.keep, 3600 * options.grace_hours
    spared: dict[int, int] = {}

    def precious(versions: range) -> Iterable[int]:
        if versions and not options.force:
            from dist_lp.operations.added_labels import only_copies

            spared.update(only_copies(store, versions))
        return spared

    first = garbage.collect(store, keep, grace, precious)  # first, since the disk may be full
    for number, count in spared.items():
        note(
            f"Version {number} is kept, as a rollback left it with the only copy of {count:,} "
            f"labels from `update`. `dist-lp export --at {number}` lists them, and `dist-lp gc "
            "--force` drops them."
        )
    if keep is None or not all(unerased(Version.open(store, n)) for n in first.kept[-keep:]):
        return asdict(first), None
    with open_session(store, resources) as session:
        session.erases = True
        erased = session.on_latest(partial(_store_again, session))
    if keep > 1:
        note(
            "The older versions that are kept share blocks with removed nodes. Those stay on the "
            f"disk until version {first.kept[-1]} is dropped, as by `dist-lp gc --keep 1`."
        )
    # The new version repeats the one before it, so it must not push an older one out.
    second = garbage.collect(store, 1 if keep == 1 else keep + 1, grace, precious)
    return asdict(first.followed_by(second)), erased


def _store_again(session: Session, base: Version) -> Version:
    with session.writing(session.reading(base), base.number) as work:
        facts = upkeep.lasting_facts(base.summary) | {"operation": "erase"}
        return session.commit(work, base, facts, base.number)
