"""Labels that came from `update`. The store may hold their only copy, so no fit loses them.

The array `added_ids` has the ids of their nodes. It goes by id, so a rebuild leaves it as it is.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from dist_lp.errors import DamagedStoreError, InputError, StoreError
from dist_lp.ids import (
    Ids,
    as_ids,
    as_texts,
    concat_ids,
    find,
    is_text,
    row_ids,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.methods.choice import method_of
from dist_lp.methods.given import (
    ADDED_IDS,
    changed_given,
    label_names,
    stored_added_ids,
)
from dist_lp.model.nodes import ids_at, slots_of
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.reader import Labels
from dist_lp.readers.roles.meaning import spelled_like
from dist_lp.storage import upkeep
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store
from dist_lp.storage.upkeep import versions_made_by_jobs

# "keep" refuses to lose the node of such a label. "keep_present" lets the label go with its node.
OnRefit = Literal["refuse", "keep", "keep_present", "drop"]

_ADDING = ("labels_added", "labels_replaced", "positives_added")  # counts of an update's summary


class OrphanError(InputError):
    """The inputs lack the node of a label that came from `update`."""


def added_ids(version: Version) -> Ids:
    """Return the ids of the nodes whose labels came from `update`."""
    if (stored := stored_added_ids(version)) is not None:
        return stored
    if _was_given_labels(version):  # formats 1 and 2 do not record which
        return ids_at(version, np.unique(method_of(version).given.slots))
    return row_ids(0, 0)


def with_added_ids(draft: Draft, version: Version, ids: Ids) -> Version:
    return version.with_arrays(draft, **{ADDED_IDS: ids if is_text(ids) else to_numbers(ids)})


def added_labels(version: Version) -> Labels:
    """Return the labels that came from `update`."""
    given = method_of(version).given
    added = np.isin(given.slots, slots_of(version, added_ids(version)))
    return _as_labels(version, given.take(added))


def _as_labels(version: Version, given: GivenLabels) -> Labels:
    ids = ids_at(version, given.slots)
    return Labels(ids, label_names(given), given.weights)


@dataclass(frozen=True)
class AddedLabels:
    """Those that a new fit takes over from the version `origin`, as its inputs lack them."""

    labels: Labels | None = None
    origin: int = 0
    on_refit: OnRefit = "keep"

    @classmethod
    def lacking(cls, store: Store, blank: Version, read: Labels, on_refit: OnRefit) -> Self:
        """Compare the store's newest version with the labels that a fit has `read`."""
        newest = _readable(store)
        if on_refit == "drop" or newest is None or not len(added_ids(newest)):
            return cls()
        added = added_labels(newest)
        alike = method_of(newest).label_kind == method_of(blank).label_kind
        if on_refit != "refuse" and alike:
            kept = some_labels(added, find(read.ids.unique(), added.ids) < 0)
            return cls(kept, newest.number, on_refit) if len(kept.ids) else cls()
        lost = take_ids(added.ids, _lacked_by(read, added))
        if len(lost) and on_refit != "keep_present":
            raise InputError(
                f"The store has {len(lost):,} labels from `dist-lp update` that these inputs lack "
                f"or contradict, for the ids {show(lost.unique())}. Add them to the inputs, "
                "or give --force to drop them. `dist-lp recompute` keeps them."
            )
        return cls()

    def of_nodes(self, version: Version) -> Self:
        """Return the labels of the nodes that the new version has."""
        if self.labels is None:
            return self
        present = slots_of(version, self.labels.ids) >= 0
        if self.on_refit == "keep":
            refuse_orphans(take_ids(self.labels.ids, ~present))
        return replace(self, labels=some_labels(self.labels, present) if present.any() else None)

    def beside(self, version: Version, given: GivenLabels) -> GivenLabels:
        """Return `given` and these labels together."""
        if self.labels is None:
            return given
        slots = slots_of(version, self.labels.ids)
        names = self.labels.labels
        if given.values is None:
            names = spelled_like(names, as_ids(given.classes))
        return changed_given(given, slots[:0], slots, names, self.labels.weights, None)

    def recorded(self, draft: Draft, version: Version) -> Version:
        ids = row_ids(0, 0) if self.labels is None else self.labels.ids.unique()
        return with_added_ids(draft, version, ids)


def some_labels(labels: Labels, chosen: Array) -> Labels:
    ids = take_ids(labels.ids, chosen)
    return Labels(ids, take_ids(labels.labels, chosen), labels.weights[chosen])


def only_copies(store: Store, versions: range) -> dict[int, int]:
    """Return those of the versions that alone hold some labels from `update`, and how many.

    Only a rollback leaves such labels behind. Any other run keeps them, or was told to change them.
    """
    found = {}
    for number in versions:
        if upkeep.describe(store, number + 1)["summary"].get("operation") != "rollback":
            continue
        if (version := _readable(store, number)) is None:
            continue
        with suppress(DamagedStoreError):
            alone = added_labels(version)
            for later in range(number + 1, store.latest() + 1):
                if len(alone.ids) and (copy := _readable(store, later)) is not None:
                    held = _as_labels(copy, method_of(copy).given)
                    alone = some_labels(alone, _lacked_by(held, alone))
            if len(alone.ids):
                found[number] = len(alone.ids)
    return found


def refuse_orphans(ids: Ids) -> None:
    """Refuse to drop nodes whose labels came from `update`."""
    if len(ids):
        raise OrphanError(
            f"{len(ids.unique()):,} nodes have labels from `dist-lp update`, and are not in the "
            f"inputs: {show(ids.unique())}. Put them in the inputs, or give their ids to "
            "`dist-lp update --remove-nodes`. `dist-lp run --force` drops them too."
        )


def added_after(base: Version, cleared: Array, labelled: Ids) -> Ids:
    """Return `added_ids` once an update has cleared the labels of some slots, and given others."""
    ids = added_ids(base)
    if len(ids) and len(cleared):
        ids = take_ids(ids, find(ids_at(base, np.unique(cleared)), ids) < 0)
    return concat_ids([ids, labelled]).unique() if len(labelled) else ids


def _readable(store: Store, number: int | None = None) -> Version | None:
    with suppress(StoreError, DamagedStoreError):
        return Version.open(store, number)
    return None


def _lacked_by(read: Labels, added: Labels) -> Array:
    """Tell for each of `added` whether `read` fails to give its id the same label."""
    near = find(added.ids.unique(), read.ids) >= 0
    names = spelled_like(take_ids(read.labels, near), added.labels.unique())
    held = set(zip(as_texts(take_ids(read.ids, near)), as_texts(names), strict=True))
    pairs = zip(as_texts(added.ids), as_texts(added.labels), strict=True)
    return np.array([pair not in held for pair in pairs], bool)


def _was_given_labels(version: Version) -> bool:
    """Tell whether an update has added labels since the last fit, or since a job's last version."""
    by_jobs = versions_made_by_jobs(version.store)
    for entry in reversed(upkeep.history(version.store)[: version.number]):
        summary = entry["summary"]
        if summary.get("operation") in ("fit", "pu") or entry["version"] in by_jobs:
            return False
        changes = summary.get("changes", {})
        if summary.get("operation") == "rollback" or any(map(changes.get, _ADDING)):
            return True
    return False
