"""What a version says of its own accuracy. Its `Calibration` holds the one figure."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.errors import note
from dist_lp.evaluation.confidence import fitted_to_outliers
from dist_lp.evaluation.holdout import HoldOut, Trial, can_hold_out
from dist_lp.evaluation.propagation import try_grid
from dist_lp.evaluation.sampling import fair_labels, lacks_classes, repeat_too_often
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.probes import probe
from dist_lp.propagation.state import Calibration, LabelState, Learned
from dist_lp.solvers.calibration import DEFAULT_CURVE, fit_curve, margins_and_purities
from dist_lp.solvers.intervals import wilson

_ENOUGH_TO_JUDGE = 30  # held-out labels
_FOLDS = 5
_SOUGHT = 4  # a suggested row is about this many times as often of a new class as a random one
# The mean confidence errs about as much as the accuracy on so many random labels does.
_BLEND_WEIGHT, _PROPAGATION_WEIGHT = 150, 40


def held_out_accuracy(held: HoldOut, trial: Trial) -> Calibration:
    """There is none if labels were picked one for each class, and so cannot be found again."""
    found = Calibration(measured_at=LabelState.of(held.version).changed)
    if held.given.values is not None:
        return replace(found, labels=len(held.truth), accuracy=trial.score)
    is_fair = _is_fair(held)
    if is_fair.any():
        found = replace(found, labels=len(held.truth), baseline=held.baseline)
        accuracy = 1 - float(trial.losses[is_fair].mean())
        return replace(found, accuracy=accuracy, random_labels=int(is_fair.sum()))
    if held.alone > 0.5 and not lacks_classes(held.work, held.version, held.given):
        return found
    return replace(found, labels=len(held.truth), accuracy=trial.score, baseline=held.baseline)


def _is_fair(held: HoldOut) -> Array:
    """Mark the held labels that were the random rows of sheets."""
    return np.isin(held.entries, held.work.runtime.call(fair_labels, held.version, held.given))


def known_share(held: HoldOut, found: Calibration) -> float:
    """Estimate the share of the nodes whose class has a label.

    As many lack one as there are labels alone in their class, if those are random (Good 1953).
    """
    if found.random_labels:
        return 1 - held.alone / _SOUGHT
    return 1.0 if found.accuracy is None else 1 - held.alone


def propagation_accuracy(
    work: Work, version: Version, given: GivenLabels, *, is_probed: bool
) -> Calibration:
    """Measure a propagation of classes. `is_probed` says that its solve has just done so."""
    found = Calibration.of(version)
    if LabelState.of(version).prior:  # the other model may have been trained on the labels
        found = replace(found, accuracy=None)
    elif not can_hold_out(given):
        found = Calibration(DEFAULT_CURVE)
    elif (
        version.kind_weights
        or len(work.runtime.call(fair_labels, version, given))
        or work.runtime.call(repeat_too_often, version, given.slots)
    ):
        found = _by_folds(HoldOut.of(work, version, given, _FOLDS))
    elif lacks_classes(work, version, given):
        found = probe(work, version, given, is_sample=True)
    elif not is_probed:
        found = probe(work, version, given)
    found = replace(found, measured_at=LabelState.of(version).changed)
    return work.runtime.call(fitted_to_outliers, found, version)


def _by_folds(held: HoldOut) -> Calibration:
    """A probe hides one label, which its twin or the weights of the kinds would give away.

    Nor does it tell the random rows of sheets from the others.
    """
    options = held.version.solve
    trial = try_grid(held, [options], outputs=True)[options]
    is_fair = _is_fair(held)
    rows = is_fair if is_fair.any() else ~is_fair  # a picked row is harder than its margin shows
    margins, purities = margins_and_purities(np.asarray(trial.outputs)[rows])
    curve = fit_curve(margins, trial.losses[rows] == 0, purities)
    return replace(held_out_accuracy(held, trial), curve=curve)


def accuracy_facts(version: Version) -> dict[str, Any]:
    """Return the one figure of a summary, which owes nothing to the choice among candidates."""
    found = Calibration.of(version)
    if found.accuracy is None:
        return {"estimated_accuracy": None}
    figure = found.accuracy - Learned.of(version).optimism
    count = found.random_labels or found.labels
    if found.mean_confidence is not None:  # the random rows alone are too few
        weight = _BLEND_WEIGHT if Learned.of(version).weights else _PROPAGATION_WEIGHT
        own = count if Learned.of(version).weights else 0  # a propagation's curve is fitted to them
        figure = (own * figure + weight * found.mean_confidence) / (own + weight)
        count += weight
    figure = max(figure, 0.0)
    return {
        "estimated_accuracy": figure,
        "estimated_accuracy_interval": list(wilson(figure * count, count)),
        "baseline_accuracy": found.baseline,
        "held_out": found.labels,
    }


def note_one_class(given: GivenLabels) -> None:
    if len(given.classes) == 1:
        note(
            "All labels name one class, so every node that they reach gets it, and no accuracy can "
            "be measured. To find more like the labelled ones, use `dist-lp pu`."
        )


def note_weak_labels(version: Version, given: GivenLabels) -> None:
    """Say so unless the held-out labels were predicted clearly better than by one fixed class."""
    note_one_class(given)
    found = Calibration.of(version)
    judged = found.random_labels or found.labels
    if found.accuracy is None or found.baseline is None or judged < _ENOUGH_TO_JUDGE:
        return
    error = (found.accuracy * (1 - found.accuracy) / judged) ** 0.5
    if found.accuracy - 2 * error <= found.baseline:
        fix = "Add labels or features" if version.asked_method == AUTO else "Leave out --method"
        note(f"The accuracy is not clearly above that of always naming the commonest class. {fix}.")
