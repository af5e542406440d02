"""What a version says of its own accuracy. Its `Calibration` holds the one figure."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.errors import warn
from dist_lp.evaluation.confidence import fitted_to_outliers
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.repeats import repeat_too_often
from dist_lp.execution.work import Work
from dist_lp.model.records import Calibration
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.calibration import DEFAULT_CURVE
from dist_lp.solvers.intervals import wilson

_ENOUGH_TO_JUDGE = 30  # held-out labels


def held_out_accuracy(held: HoldOut, trial: Trial) -> Calibration:
    """There is none if most labels are the only one of their class, and so cannot be found."""
    if np.mean(held.given.counts()[held.truth] == 1) > 0.5:
        return Calibration()
    baseline = float(np.bincount(held.truth).max() / len(held.truth))
    return Calibration(labels=len(held.truth), accuracy=trial.score, baseline=baseline)


def probed_accuracy(work: Work, version: Version, given: GivenLabels) -> Calibration:
    """Return what the probes of a solve found, unless the hidden labels have leaked to them."""
    found = version.calibration
    if work.runtime.call(repeat_too_often, version, given.slots):
        warn(
            "Many labelled rows have the same features as another labelled row, and the other rows "
            "do not. So the fit cannot estimate its accuracy. `dist-lp evaluate` can."
        )
        found = Calibration(DEFAULT_CURVE)
    if version.prior_classes:  # the other model may have been trained on them
        found = replace(found, accuracy=None)
    return fitted_to_outliers(found, version)


def accuracy_facts(found: Calibration) -> dict[str, Any]:
    """Return the accuracy on held-out labels, for a summary."""
    if found.accuracy is None:
        return {"estimated_accuracy": None}
    interval = wilson(round(found.accuracy * found.labels), found.labels)
    return {
        "estimated_accuracy": found.accuracy,
        "estimated_accuracy_interval": list(interval),
        "held_out": found.labels,
    }


def warn_of_one_class(given: GivenLabels) -> None:
    if len(given.classes) == 1:
        warn(
            "All labels name one class, so every node that they reach gets it, and no accuracy can "
            "be measured. To find more like the labelled ones, use `dist-lp pu`."
        )


def warn_of_weak_labels(version: Version, given: GivenLabels) -> None:
    """Warn unless the held-out labels were predicted clearly better than by one fixed class."""
    warn_of_one_class(given)
    found, counts = version.calibration, given.counts()
    labels, alone = counts.sum(), np.count_nonzero(counts == 1)
    if labels >= _ENOUGH_TO_JUDGE and labels / 2 < alone < labels:
        warn(
            f"{alone:,} of the {labels:,} labels are the only one of their class. If they are a "
            "random sample, many classes have no label yet, and the confidences are too high."
        )
    if found.accuracy is None or found.baseline is None or found.labels < _ENOUGH_TO_JUDGE:
        return
    error = (found.accuracy * (1 - found.accuracy) / found.labels) ** 0.5
    if found.accuracy - 2 * error <= found.baseline:
        fix = "Add labels or features" if version.learned.auto else "Try --method auto"
        warn(
            f"Of {found.labels:,} held-out labels, {found.accuracy:.0%} were predicted rightly. "
            "That is no better, or not clearly, than always naming the commonest class "
            f"({found.baseline:.0%}). Neighbours here may not share labels. {fix}."
        )
