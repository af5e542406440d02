"""What an earlier format lacks, made up in memory when a manifest is opened. Nothing is written."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.storage.chunks import HeldRef, Ref
from dist_lp.storage.items import Item, RaggedRef
from dist_lp.storage.manifest import Manifest
from dist_lp.storage.rows import Ragged, Rows, overlay
from dist_lp.storage.store import Store

FIRST_STAND_IN = -(2**62)  # the id of the first row of a table of known positives
_OLD_ALPHA = 0.99  # the default


def migrated(store: Store, manifest: Manifest) -> Manifest:
    if "categories" in manifest.meta.get("schema", {}):
        manifest = _with_readings(manifest)
    meta = manifest.meta
    if manifest.kind != "pu" and "asked_method" not in meta:  # a rollback copies `meta` as it is
        meta = {**meta, **_options(manifest), "calibration": _calibration(meta)}
        return replace(manifest, meta=meta)
    if manifest.kind != "pu" or "positives" not in manifest.arrays:  # a checkpoint has none
        return manifest
    if "next_id" not in meta and meta["source"] == "features":
        manifest = _with_next_id(store, manifest)
    if meta.get("own_table") and not meta.get("built_slots"):
        manifest = _with_stand_in_ids(store, manifest)
    return manifest


def _with_readings(manifest: Manifest) -> Manifest:
    """Of each column, a schema had only its categories, or null for a number."""
    schema = {**manifest.meta["schema"]}
    schema["readings"] = [
        {} if names is None else {"type": "category", "categories": names}
        for names in schema.pop("categories") or ()
    ]
    return replace(manifest, meta={**manifest.meta, "schema": schema})


def _options(manifest: Manifest) -> dict[str, Any]:
    """`learned` had what was asked for, and a given α was told only by its value."""
    options, learned = manifest.meta["options"], manifest.meta.get("learned", {})
    asked = {"method": "auto", "alpha": learned["alpha"]} if learned.get("auto") else options
    members = {"asked_method": asked["method"], "tuned": _kept_by_jobs(manifest)}
    if manifest.meta["source"] == "edges":  # it meant nothing there, and a job would see a change
        members["options"] = options | {"scale": "auto"}
    return members if asked["alpha"] == _OLD_ALPHA else members | {"asked_alpha": asked["alpha"]}


def _calibration(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Propagation had a `radius`, and a blend had its own curve in `learned`."""
    calibration, learned = {**meta.get("calibration", {})}, meta.get("learned", {})
    if (radius := calibration.pop("radius", None)) is not None:
        floor, far = 1 / len(meta["classes"]), 3 * radius
        calibration |= {"familiar_distance": far, "distance_scale": far, "floor": floor}
    if "curve" in learned and learned["weights"]:
        calibration["curve"], distances = learned["curve"], learned.get("distances", ())
        calibration |= zip(("familiar_distance", "distance_scale"), distances, strict=False)
    return calibration


def _kept_by_jobs(manifest: Manifest) -> list[str]:
    """Return the options that `tune` set, and those that were defaults then and are not now."""
    meta, options = manifest.meta, manifest.meta["options"]
    names = set(meta.get("tuned", ()))
    if manifest.summary.get("operation") == "tune" and not names:  # format 1 does not list them
        names = {"method", "alpha", "k", "weights"}
    if meta["source"] == "features" and options["scale"] == "none":
        names.add("scale")
    if not meta.get("learned", {}).get("auto"):
        if options["method"] == "poisson":
            names.add("method")
        elif meta.get("prior") and (options["method"], options["alpha"]) == ("zhou", 0.8):
            names |= {"method", "alpha"}
    return sorted(names)


def _with_next_id(store: Store, manifest: Manifest) -> Manifest:
    """A PU store did not record the id of its next row."""
    items = [fields["ids"] for fields in manifest.blocks]
    if not all(isinstance(item, Ref) for item in items):  # they are text, which needs none
        return manifest
    highest = max(int(store.get(item).max()) for item in items)
    return replace(manifest, meta={**manifest.meta, "next_id": highest + 1})


def _with_stand_in_ids(store: Store, manifest: Manifest) -> Manifest:
    """A table of known positives had the first row's id throughout. Give each row its own."""
    positives, blocks = np.sort(store.get(manifest.arrays["positives"])), []
    for number, fields in enumerate(manifest.blocks):
        ids, ranks = store.items.whole(fields["ids"]), store.get(fields["rank"])
        rows = np.flatnonzero(np.isin(ranks, positives))
        stand_ins = FIRST_STAND_IN + np.searchsorted(positives, ranks[rows])
        ids = overlay(len(ids), [(slice(len(ids)), ids), (rows, stand_ins)])
        blocks.append({**fields, "ids": _held(f"ids_{manifest.version}_{number}", ids)})
    arrays = {n: item for n, item in manifest.arrays.items() if not n.startswith("id_index")}
    meta = {**manifest.meta, "built_slots": manifest.slots}
    return replace(manifest, blocks=tuple(blocks), arrays=arrays, meta=meta)


def _held(name: str, ids: Rows) -> Item:
    if isinstance(ids, Ragged):
        return RaggedRef((_ref(f"{name}_offsets", ids.offsets), _ref(name, ids.entries)), "text")
    return _ref(name, ids)


def _ref(name: str, array: Array) -> HeldRef:
    ref = HeldRef(f"data/held/{name}", array.shape, array.dtype.name, False, 0)
    ref.array = array
    return ref
