"""The share of positives among the unlabelled rows, from held-out scores of both kinds of row.

Above any score, the unlabelled rows' share is q_u = π q_p + (1 - π) q_n, where q_p is the known
positives' share and q_n the negatives'. Data alone bound π only from above, so two estimators with
different assumptions are averaged, and the interval covers both.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array

_BINS = 20
_STRAY = 0.003  # no bin is taken to be purer than this, so a few odd rows cannot rule a fit out


class Prior(NamedTuple):
    value: float
    low: float
    high: float


def estimate_prior(positives: Array, unlabelled: Array) -> Prior:
    """Return π with an interval that joins the 95% intervals of the two estimators."""
    best_bin, binormal = _best_bin(positives, unlabelled), _binormal(positives, unlabelled)
    edge = 0.5 / (len(unlabelled) + 1)
    value = float(np.clip((best_bin.value + binormal.value) / 2, edge, 1 - edge))
    low, high = min(best_bin.low, binormal.low, value), max(best_bin.high, binormal.high, value)
    return Prior(value, max(low, 0.0), min(high, 1.0))


def _best_bin(positives: Array, unlabelled: Array) -> Prior:
    """q_u / q_p at the cut where its upper confidence bound is least (Garg et al. 2021).

    It is right if some top range of scores holds no negatives, and too high otherwise.
    """
    m, n = len(positives), len(unlabelled)
    cuts = np.unique(positives)
    known = 1 - np.searchsorted(np.sort(positives), cuts) / m
    others = 1 - np.searchsorted(np.sort(unlabelled), cuts) / n
    slack = 1.01 * np.sqrt(np.log(4 / 0.1) / 2) * (m**-0.5 + n**-0.5)
    best = np.argmin((others + slack) / known)
    q_p, q_u = known[best], others[best]
    ratio = float(min(q_u / q_p, 1))
    variance = (q_u * (1 - q_u) + 1 / n) / n + ratio**2 * (q_p * (1 - q_p) + 1 / m) / m
    margin = float(1.96 * np.sqrt(variance) / q_p)
    return Prior(ratio, ratio - margin, ratio + margin)


def _binormal(positives: Array, unlabelled: Array) -> Prior:
    """The posterior of π if, on some scale, the classes' scores are normal with equal variance.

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
    priors, depths = (grid[1:] + grid[:-1]) / 2, np.linspace(-6, 14, 300)
    q_p = ndtr(depths)
    likelihoods = []
    for separation in np.geomspace(0.3, 8, 25):
        q_u = priors[:, None] * q_p + (1 - priors[:, None]) * ndtr(depths - separation)
        reached = [np.interp(above, row, q_p) for row in share * q_p + (1 - share) * q_u]
        chance = np.clip(
            share * np.diff(reached) / widths, _STRAY * share, 1 - _STRAY * (1 - share)
        )
        likelihoods.append(np.log(chance) @ known + np.log(1 - chance) @ others)
    mass = np.exp(np.array(likelihoods) - np.max(likelihoods)).sum(axis=0) * np.diff(grid)
    below = np.append(0, np.cumsum(mass)) / mass.sum()
    return Prior(*map(float, np.interp([0.5, 0.025, 0.975], below, grid)))
