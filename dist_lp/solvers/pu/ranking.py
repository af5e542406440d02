"""Judging a ranking by where held-out positives fall among the unlabelled rows."""

from collections.abc import Sequence

import numpy as np

from dist_lp.kernels.arrays import Array

_CLEAR = 1.64  # standard errors: a one-sided test at 5%
_LEAST_GAIN = 0.003


def depths(positives: Array, unlabelled: Array) -> Array:
    """Return the share of the unlabelled rows that score above each positive. A tie counts half."""
    ordered = np.sort(unlabelled)
    below = ordered.searchsorted(positives, "left") + ordered.searchsorted(positives, "right")
    return np.asarray(1 - below / (2 * len(ordered)))


def beats_chance(positives: Array, unlabelled: Array) -> bool:
    """Tell whether the positives clearly score higher, by the test of Mann and Whitney."""
    error = np.sqrt((1 / len(positives) + 1 / len(unlabelled)) / 12)
    return bool(0.5 - depths(positives, unlabelled).mean() > _CLEAR * error)


def percentiles(sample: Array, scores: Array) -> Array:
    """Return the share of a sorted sample below each score. Interpolation keeps their order."""
    levels, below = np.unique(sample, return_index=True)
    return np.interp(scores, levels, below / len(sample)).astype(np.float32)


def blend(walk: Array, forest: Array, walk_weight: float) -> Array:
    return (walk_weight * walk + (1 - walk_weight) * forest).astype(np.float32)


def choose_weight(walk: Array, forest: Array, positives: int, rivals: Sequence[float]) -> float:
    """Return the walk's weight in the blend: a half, unless one of `rivals` is clearly better.

    Both arrays score the same rows, of which the first `positives` are held-out positives.
    """

    def depths_at(weight: float) -> Array:
        return depths(*np.split(blend(walk, forest, weight), [positives]))

    best = min(rivals, key=lambda weight: depths_at(weight).mean())
    gains = depths_at(0.5) - depths_at(best)
    return best if gains.mean() > max(_CLEAR * gains.std() / positives**0.5, _LEAST_GAIN) else 0.5


def top(scores: Array, ties: Array, count: int) -> tuple[Array, list[float]]:
    """Mark the `count` best rows. Also returns the cut: the score and tie of the best other row."""
    others = len(scores) - count
    if not others:
        return np.ones(len(scores), bool), [-1.0, 0.0]
    cut = np.partition(scores, others - 1)[others - 1]
    chosen, tied = scores > cut, np.flatnonzero(scores == cut)
    tied = tied[np.argsort(ties[tied], kind="stable")]
    first = others - np.count_nonzero(scores < cut)
    chosen[tied[first:]] = True
    return chosen, [float(cut), float(ties[tied[first - 1]])]
