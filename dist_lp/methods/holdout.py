"""Splitting the given labels into folds, to hold each out in turn."""

from typing import TYPE_CHECKING

import numpy as np

from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.folds import deal
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.repeats import group_ranks

if TYPE_CHECKING:
    from dist_lp.learning.candidates import HoldOut

_ENOUGH_HELD = 5000  # labels: an accuracy is then known to ±0.014, and further folds are skipped


def refuse_leak(version: Version) -> None:
    if version.prior_classes:
        raise OptionError(
            "The model behind --prior-scores may have been trained on the given labels, so none "
            "can be held out from it, and any figure would flatter it. Name a --method yourself, "
            "and measure it on other labels with `dist-lp evaluate --truth FILE`."
        )


def folds_of(work: Work, version: Version, given: GivenLabels, count: int) -> list[Array]:
    refuse_leak(version)
    if given.slots[0] == given.slots[-1]:
        raise OptionError(
            "Only one node is labelled, so none can be held out. Add labels, or measure the "
            "store with `dist-lp evaluate --truth FILE`."
        )
    ranks = work.runtime.call(group_ranks, version, given.slots)
    return deal(work, given, ranks, count, version.graph.seed)


def enough(folds: list[Array], labels: float = _ENOUGH_HELD) -> list[Array]:
    """Return the first folds that hold enough labels to measure an accuracy."""
    return folds[: 1 + np.searchsorted(np.cumsum([len(fold) for fold in folds]), labels)]


def held_labels(
    work: Work, version: Version, given: GivenLabels, count: int, labels: float = _ENOUGH_HELD
) -> "HoldOut":
    """Return a hold-out of `count` folds, or of as few of them as hold so many `labels`."""
    from dist_lp.learning.candidates import HoldOut

    return HoldOut(work, version, given, enough(folds_of(work, version, given, count), labels))
