"""What lowers a confidence beyond its curve, and what a fit says of its own accuracy."""

from dataclasses import replace

import numpy as np

from dist_lp.errors import warn
from dist_lp.graph.blocks import edges_at
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import Judgement, ReadOut
from dist_lp.results import Status
from dist_lp.solvers.intervals import wilson

_TIE = 1e-3  # the margin below which a lead that is not proved counts as a tie
_RADIUS_SAMPLE = 2000
_FAR = 3.0  # radii, beyond which a row is unlike the others
_ENOUGH_TO_JUDGE = 30  # held-out labels
_GOOD_ACCURACY = 0.9  # above it, `auto` has little to gain


def ties(judgement: Judgement) -> Array:
    """Mark the nodes whose best classes cannot be told apart."""
    return np.asarray((judgement.statuses == Status.UNCERTAIN) & (judgement.margins < _TIE))


def break_ties(readout: ReadOut, slots: Array, classes: Array) -> Array:
    """Return `classes`, with each tie at `slots` given to the class whose neighbours weigh most.

    Only neighbours in the node's own block and those with a given label vote, so that reading a
    block does not read all the others.
    """
    version = readout.version
    rows, others, weights = edges_at(version, slots)
    given, voted = readout.given, np.full(len(others), -1)
    near = others // version.block_rows == slots[rows] // version.block_rows
    voters, places = np.unique(others[near], return_inverse=True)
    theirs = readout.judge(Selection(version, voters))
    voted[near] = np.where(ties(theirs), -1, theirs.classes)[places]
    entries, labelled = Selection(version, others).find(given.slots)
    voted[labelled] = given.columns[entries]
    tied = Selection(version, slots)
    values = readout.relative(readout.scores(tied), readout.totals(tied))
    votes = np.zeros(values.shape)
    np.add.at(votes, (rows, voted), weights * (voted >= 0))
    votes[values < values.max(axis=1, keepdims=True) - _TIE] = 0
    return np.where(votes.any(axis=1), votes.argmax(axis=1), classes)


def near_distances(distances: Array) -> Array:
    """Return how far each row's near neighbours are: a few outliers do not vouch for each other."""
    return distances[:, distances.shape[1] // 3]


def discount_outliers(version: Version, confidences: Array, distances: Array) -> Array:
    """Move confidences towards chance for rows whose neighbours, at `distances`, are far."""
    chance, radius = 1 / len(version.classes), version.calibration.radius
    if radius is None:
        return confidences
    trust = _FAR * radius / np.maximum(near_distances(distances), _FAR * radius)
    lowered = np.minimum(confidences, chance + (confidences - chance) * trust)
    return np.where(trust < 1, lowered, confidences).astype(confidences.dtype)


def measured(version: Version) -> Version:
    """Complete the calibration after a hold-out, and warn if it is poor."""
    if version.solve.numeric or version.solve.multi_label:
        return version
    found, learned = version.calibration, version.learned
    if version.prior_classes:  # the other model may have been trained on the held-out labels
        found = replace(found, accuracy=None)
    elif learned.weights and found.labels:  # a blend has its own hold-out
        [score] = [
            entry["score"] for entry in learned.candidates if entry["name"] == learned.chosen
        ]
        found = replace(found, accuracy=score, labels=learned.labels)
    version = replace(version, calibration=found)
    _warn_of_weak_labels(version)
    return version if learned.weights else _with_radius(version)


def _with_radius(version: Version) -> Version:
    """Record the distance within which nine in ten rows have their near neighbours."""
    if version.source != "features":
        return version
    sample = np.arange(0, version.slots, -(-version.slots // _RADIUS_SAMPLE))
    distances = near_distances(version.column("distances").rows(sample))
    distances = distances[np.isfinite(distances) & (distances > 0)]
    radius = float(np.quantile(distances, 0.9, method="lower")) if len(distances) else None
    return replace(version, calibration=replace(version.calibration, radius=radius))


def accuracy_facts(version: Version) -> Facts:
    """Return the accuracy that the last fit measured on held-out labels, for a summary."""
    accuracy, labels = version.calibration.accuracy, version.calibration.labels
    if accuracy is None:
        return {} if version.solve.numeric else {"estimated_accuracy": None}
    interval = list(wilson(round(accuracy * labels), labels))
    return {
        "estimated_accuracy": accuracy,
        "estimated_accuracy_interval": interval,
        "held_out": labels,
    }


def advice(version: Version) -> Facts:
    """Point to `auto` if the default method gets many held-out labels wrong."""
    found, usual = version.calibration, version.asked.method == "poisson" and not version.tuned
    if not usual or found.accuracy is None or found.labels < _ENOUGH_TO_JUDGE:
        return {}
    if found.accuracy >= _GOOD_ACCURACY:
        return {}
    return {"advice": "Other methods and models may get more right: try --method auto."}


def warn_of_one_class(version: Version) -> None:
    if len(version.classes) == 1 and not (version.solve.multi_label or version.solve.numeric):
        warn(
            "All labels name one class, so every node that they reach gets it, and no accuracy can "
            "be measured. To find more like the labelled ones, use `dist-lp pu`."
        )


def _warn_of_weak_labels(version: Version) -> None:
    """Warn unless the held-out labels were predicted clearly better than by one fixed class."""
    warn_of_one_class(version)
    found, counts = version.calibration, GivenLabels.read(version).counts()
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
