"""What the questions share: which versions they take, and their folds."""

from typing import Any

import numpy as np

from dist_lp.blocked.insight.folds import deal
from dist_lp.blocked.propagate.labels import Given
from dist_lp.blocked.rows import gather
from dist_lp.blocked.work import Work
from dist_lp.errors import OptionError, StoreError
from dist_lp.kernels.arrays import Array
from dist_lp.pipelines.session import require_kind
from dist_lp.storage.manifest import Manifest

_ENOUGH_HELD = 5000  # labels: an accuracy is then known to ±0.014, and further folds are skipped


def require_labels_alone(manifest: Manifest, what: str) -> None:
    """Refuse a version whose scores do not come from propagating its given labels alone."""
    require_kind(manifest, "propagation", what)
    if manifest.meta.get("prior"):
        raise StoreError(
            f"{what} needs scores that come from the given labels alone, and version "
            f"{manifest.version} starts from --prior-scores. Fit without them; or measure this "
            "version with `dist-lp evaluate --truth FILE`."
        )


def heading(manifest: Manifest) -> dict[str, Any]:
    return {"version": manifest.version, "nodes": manifest.meta["nodes"]}


def folds_of(work: Work, manifest: Manifest, given: Given, count: int) -> list[Array]:
    if given.slots[0] == given.slots[-1]:
        raise OptionError(
            "Only one node is labelled, so none can be held out. Add labels, or measure the "
            "store with `dist-lp evaluate --truth FILE`."
        )
    ranks = gather(work.store, manifest, "rank", given.slots)
    return deal(work, given, ranks, count, manifest.meta["options"]["seed"])


def enough(folds: list[Array]) -> list[Array]:
    """Return the first folds that hold enough labels to measure an accuracy."""
    return folds[: 1 + np.searchsorted(np.cumsum([len(fold) for fold in folds]), _ENOUGH_HELD)]
