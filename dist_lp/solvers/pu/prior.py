"""The share of positives among the unlabelled rows, from held-out scores of both kinds of row.

Above any score, the unlabelled rows' share is q_u = π q_p + (1 - π) q_n, where q_p is the known
positives' share and q_n the negatives'. Data alone bound π only from above, so two estimators with
different assumptions are averaged, and the interval covers both.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers.intervals import wilson
from dist_lp.solvers.pu.ranking import beats_chance, depths

_BINS = 20
_SLACK = 1.01 * np.sqrt(np.log(4 / 0.1) / 2)  # Garg et al.'s constant, with δ = 0.1 and γ = 0.01
_IMPURITY = 0.003  # no bin is taken to be purer, so a few odd rows cannot rule a fit out
_MOST_MISSED = 0.2  # of held-out positives. Beyond it, estimates were up to twice the truth.
_MOST_EXCESS = 3  # of an estimate over the low end of its interval
_STRAY_ROWS = 3  # by which a count of positives may be off, however small it is


class Prior(NamedTuple):
    """Unless it is `known`, the value is a guess that only steers the ranking."""

    value: float
    low: float
    high: float
    known: bool = True


def estimate_prior(positives: Array, unlabelled: Array, taken: float = 0.0) -> Prior:
    """Estimate π, and judge whether the scores pin it down.

    They do if the best π of the rows hold nearly all the positives, and the interval is not open
    towards 0. Where the classes overlap more, a few positives that are hard to tell look just like
    many that are easy. `taken` is the share of the rows that has since been confirmed as positive.
    """
    whole, stray = _joint_estimate(positives, unlabelled), _STRAY_ROWS / len(unlabelled)
    missed = np.mean(depths(positives, unlabelled) > whole.value + stray)
    allowed = min(_MOST_MISSED, (1 - whole.value) ** 0.5 / 4)  # a wide cut misses few by chance
    edge = 0.5 / (len(unlabelled) + 1)
    value = float(np.clip(whole.value - taken, edge, 1 - edge))
    low, high = max(whole.low - taken, 0.0), max(whole.high - taken, value)
    bounded = value <= _MOST_EXCESS * low + stray
    return Prior(value, low, high, bool(whole.known and bounded and missed <= allowed))


def _joint_estimate(positives: Array, unlabelled: Array) -> Prior:
    """Return the mean of the two estimates of π, with an interval that joins theirs.

    The best-bin estimate is too high by the share of negatives among the top scores, which no data
    can show. The overlap can be seen: the share of known positives that score too low to be found
    under any plausible prior. Classes that mix at one end tend to mix at the other, so the estimate
    is lowered in step with the overlap, and the interval allows for a top twice as impure as that.
    If the scores do not tell the two kinds of row apart, any prior is possible.
    """
    bound, binormal = _best_bin(positives, unlabelled), _binormal(positives, unlabelled)
    high = min(max(bound.high, binormal.high), 1.0)
    overlap = float(np.mean(positives < np.quantile(unlabelled, 1 - high)))
    edge = 0.5 / (len(unlabelled) + 1)
    lowered = bound.value * (1 - overlap * (1 - bound.value))
    value = float(np.clip((lowered + binormal.value) / 2, edge, 1 - edge))
    if not beats_chance(positives, unlabelled):
        return Prior(value, 0.0, 1.0, known=False)
    most_overlap = wilson(overlap * len(positives), len(positives))[1]
    low = min(max(bound.low, 0.0) * max(1 - 2 * most_overlap, 0.0), binormal.low)
    return Prior(value, min(low, value), max(high, value))


def _best_bin(positives: Array, unlabelled: Array) -> Prior:
    """Return q_u / q_p at the cut where its upper confidence bound is least (Garg et al. 2021).

    An error in q_p moves the ratio in proportion to the ratio itself. So a second pass scales that
    part of the bound by the first pass's answer, and can then cut nearer to the top.
    """
    m, n = len(positives), len(unlabelled)
    cuts = np.unique(positives)
    known = 1 - np.searchsorted(np.sort(positives), cuts) / m
    others = 1 - np.searchsorted(np.sort(unlabelled), cuts) / n
    ratio = 1.0
    for _ in range(2):
        best = np.argmin((others + _SLACK * (ratio * m**-0.5 + n**-0.5)) / known)
        q_p, q_u = known[best], others[best]
        ratio = float(min(q_u / q_p, 1))
    variance = (q_u * (1 - q_u) + 1 / n) / n + ratio**2 * (q_p * (1 - q_p) + 1 / m) / m
    margin = float(1.96 * np.sqrt(variance) / q_p)
    return Prior(ratio, ratio - margin, ratio + margin)


def _binormal(positives: Array, unlabelled: Array) -> Prior:
    """Return the posterior of π if, on some scale, the classes' scores are equally wide normals.

    The likelihood is that of which rows are the known ones, in bins of equal size. The model
    extrapolates to scores that no negative reaches, so it allows for classes that overlap.
    """
    from scipy.special import ndtr

    pooled = np.concatenate([positives, unlabelled])
    edges = np.unique(np.quantile(pooled, np.arange(1, _BINS) / _BINS))
    known, others = (
        np.bincount(np.searchsorted(edges, scores), minlength=len(edges) + 1)[::-1]
        for scores in (positives, unlabelled)
    )
    above = np.append(0, np.cumsum(known + others)) / len(pooled)
    widths, share = np.diff(above).clip(1e-12), len(positives) / len(pooled)
    grid = (1 - np.cos(np.linspace(0, np.pi, 202))) / 2  # finest near 0 and 1
    priors, cuts = (grid[1:] + grid[:-1]) / 2, np.linspace(-6, 14, 300)
    q_p = ndtr(cuts)
    likelihoods = []
    for separation in np.geomspace(0.3, 8, 25):
        q_u = priors[:, None] * q_p + (1 - priors[:, None]) * ndtr(cuts - separation)
        reached = [np.interp(above, row, q_p) for row in share * q_p + (1 - share) * q_u]
        chance = np.clip(
            share * np.diff(reached) / widths, _IMPURITY * share, 1 - _IMPURITY * (1 - share)
        )
        likelihoods.append(np.log(chance) @ known + np.log(1 - chance) @ others)
    mass = np.exp(np.array(likelihoods) - np.max(likelihoods)).sum(axis=0) * np.diff(grid)
    below = np.append(0, np.cumsum(mass)) / mass.sum()
    median, low, high = np.interp([0.5, 0.025, 0.975], below, grid).tolist()
    return Prior(median, low, high)
