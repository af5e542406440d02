"""Judging a ranking by where held-out positives fall among the unlabelled rows."""

import numpy as np

from dist_lp.kernels.arrays import Array

_CLEAR = 1.64  # standard errors: a one-sided test at 5%
_LEAST_GAIN = 0.003
_WEIGHTS = (0.5, 0.25, 0.75, 0.1, 0.0, 1.0)  # of the walk. The first wins a tie.


def depths(positives: Array, unlabelled: Array) -> Array:
    """Return the share of the unlabelled rows that score above each positive. A tie counts half."""
    ordered = np.sort(unlabelled)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return np.asarray(1 - below / (2 * len(ordered)))


def beats_chance(positives: Array, unlabelled: Array, errors: float = _CLEAR) -> bool:
    """Tell whether the positives clearly score higher, by the test of Mann and Whitney."""
    error = np.sqrt((1 / len(positives) + 1 / len(unlabelled)) / 12)
    return bool(0.5 - depths(positives, unlabelled).mean() > errors * error)


def percentiles(sample: Array, scores: Array) -> Array:
    """Return the share of a sorted sample below each score. Interpolation keeps their order."""
    levels, below = np.unique(sample, return_index=True)
    return np.interp(scores, levels, below / len(sample)).astype(np.float32)


def blend(walk: Array, forest: Array, walk_weight: float) -> Array:
    return (walk_weight * walk + (1 - walk_weight) * forest).astype(np.float32)


def walk_hurts(walk: Array, forest: Array, positives: int) -> bool:
    """Tell whether the forest alone is clearly better than its mean with the walk.

    Both arrays score the same rows, of which the first `positives` are held-out positives.
    """
    gains = _depths_in(walk, forest, 0.5, positives) - _depths_in(walk, forest, 0, positives)
    return bool(gains.mean() > max(_CLEAR * gains.std() / positives**0.5, _LEAST_GAIN))


def choose_weight(walk: Array, forest: Array, positives: int, prior: float) -> float:
    """Return the walk's weight in the blend that ranks best. The arrays are as for `walk_hurts`.

    The logarithm makes the top of the list count most, as it does for whoever reads it. It levels
    off within the share `prior` of the rows, where positives only change places with each other.
    """

    def loss(weight: float) -> float:
        return float(np.log(_depths_in(walk, forest, weight, positives) + prior / 3).mean())

    return min(_WEIGHTS, key=loss)


def _depths_in(walk: Array, forest: Array, weight: float, positives: int) -> Array:
    return depths(*np.split(blend(walk, forest, weight), [positives]))
