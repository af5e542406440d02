"""The confidence model: how sure an answer is, going by how held-out labels did.

    confidence = curve(margin · familiarity, purity · familiarity)

A method gives each row's margin, its purity if it has one, and its distance from the rows that the
method knows. Scores say nothing of a row that belongs to no class, so beyond a familiar distance
the familiarity falls from 1 towards 0. `solvers.calibration` has the curve.
"""

from dataclasses import replace

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.state import Calibration, LabelState
from dist_lp.solvers.calibration import confidence, fit_curve

_DISTANCE_SAMPLE = 2000
_IDENTITY = (1.0, 1.0, 0.0, 0.0)  # the curve that leaves a probability as it is
_OUTLIER_FACTOR = 3.0  # on the distance within which nine in ten rows have their near neighbours


def confidences(
    model: Calibration, margins: Array, purities: Array | None, distances: Array | None
) -> Array:
    """Return the chance that each class is right. Without a curve, margins are probabilities."""
    if not model.curve:
        return margins
    found = confidence(margins, model.curve, purities)
    if distances is None or model.familiar_distance is None:
        return found
    far = distances > model.familiar_distance
    familiarity = _familiarity(model, distances[far])
    far_purities = None if purities is None else purities[far] * familiarity
    lowered = confidence(margins[far] * familiarity, model.curve, far_purities)
    found[far] = np.maximum(lowered, np.minimum(found[far], model.floor))
    return found


def fitted_to_probabilities(
    model: Calibration,
    chances: Array,
    known: float,
    distances: Array | None,
    others: Array | None,
    *,
    of_texts: bool,
) -> Calibration:
    """Fit the model to held-out rows, whose largest probabilities `chances` are calibrated already.

    That holds for the share `known` of the rows, whose class has a label. A far text is often of no
    class, so the furthest quarter is marked down, and the curve brings the whole back to `known`
    times `chances`. Of other rows, only outliers are marked down.

    `others` are the distances of random nodes, if the rows were picked as hard. If those nodes lie
    further out, distance is no sign of a hard row, and only their outliers are marked down.
    """
    margins = chances
    if distances is not None:
        middle, familiar, far = map(float, np.quantile(distances, [0.5, 0.75, 0.9]))
        if others is not None and np.median(others) > middle:
            familiar = far = float(np.quantile(others, 0.99))
        elif not of_texts:
            familiar = far = float(np.quantile(distances, 0.99))
        if far > middle:
            model = replace(model, familiar_distance=familiar, distance_scale=far - middle)
            margins = chances * _familiarity(model, distances) if of_texts else chances
    if known == 1 and model.familiar_distance is None:
        return model
    if known == 1 and not of_texts:
        return replace(model, curve=_IDENTITY)
    return replace(model, curve=fit_curve(margins, known * chances))


def fitted_to_outliers(model: Calibration, version: Version) -> Calibration:
    """Let the confidence fall towards chance for rows whose neighbours are unusually far."""
    if version.source != "features":
        return model
    sample = np.arange(0, version.slots, -(-version.slots // _DISTANCE_SAMPLE))
    distances = near_distances(version.column(Field.DISTANCES).rows(sample))
    distances = distances[np.isfinite(distances) & (distances > 0)]
    if not len(distances):
        return model
    far = _OUTLIER_FACTOR * float(np.quantile(distances, 0.9, method="lower"))
    return replace(
        model,
        familiar_distance=far,
        distance_scale=far,
        floor=1 / len(LabelState.of(version).classes),
    )


def near_distances(distances: Array) -> Array:
    """Return how far each row's near neighbours are: a few outliers do not vouch for each other."""
    return distances[:, distances.shape[1] // 3]


def _familiarity(model: Calibration, distances: Array) -> Array:
    beyond = (distances - model.familiar_distance).clip(0)
    return np.asarray(np.exp(-beyond / model.distance_scale))
