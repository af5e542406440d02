"""The solve for a kernel that weighs every pair of rows, by the engine's own iteration.

A store would hold such a dense W as a sparse one, which is ten times slower, and its weights span
more orders of magnitude than a store's proofs can take.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dist_lp.estimators.graphs import weights_of
from dist_lp.estimators.settings import Settings
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.results import Ending
from dist_lp.solvers import chebyshev
from dist_lp.solvers.chebyshev import Goal, Residual, Step


class Spread(NamedTuple):
    distributions: Array  # a row sums to 1, or to 0 if no path leads to a label
    sweeps: int
    converged: bool


def spread(settings: Settings, rows: Matrix, codes: Array) -> Spread:
    """Solve F = α S F + (1 - α) Y. `codes` has each row's column of Y, or -1."""
    weights, classes = weights_of(settings, rows), codes.max() + 1
    system = _System(weights, np.arange(classes)[:, None] == codes, settings)
    tol = settings.relative_tol(codes)
    goal = Goal(settings.alpha, np.full(classes, tol), np.full(classes, np.inf))
    outcome = chebyshev.solve(
        system.sweeps, goal, limit=settings.max_iter, batch=1, roundoff=2**-53
    )
    distributions = as_shares(system.solution.T)
    _fill_far_rows(weights, distributions)
    return Spread(distributions, len(outcome.errors), outcome.ending != Ending.SWEEP_LIMIT)


def as_shares(scores: Array) -> Array:
    scores = np.maximum(scores, 0, order="C", dtype=float)
    totals = scores.sum(axis=1, keepdims=True)
    shares: Array = scores / np.where(totals > 0, totals, 1)
    return shares


class _System:
    """Scores are held as classes by rows, the quicker way round for a dense product."""

    def __init__(self, weights: Any, labels: Array, settings: Settings) -> None:
        degree = weights @ np.ones(weights.shape[0])
        self.weights = weights
        self.scale = 1 / np.sqrt(np.where(degree > 0, degree, 1))
        self.gain, self.seeds = settings.alpha * self.scale, (1 - settings.alpha) * labels
        if settings.clamped:
            self.gain, self.seeds = self.gain * ~labels.any(axis=0), labels / self.scale
        self.solution, self.following = np.zeros(labels.shape), self.seeds

    def sweeps(self, steps: Sequence[Step]) -> list[Residual]:
        return [self._sweep(step) for step in steps]

    def _sweep(self, step: Step) -> Residual:
        before, now = self.solution, self.following
        residual = (now * self.scale) @ self.weights * self.gain + self.seeds - now
        self.solution = now
        self.following = step.keep * before + step.move * now + step.step * residual
        norm, size = (np.sqrt(np.einsum("ij,ij->i", rows, rows)) for rows in (residual, now))
        return Residual(norm, size, np.zeros(len(now)))


def _fill_far_rows(weights: Any, distributions: Array) -> None:
    """A sweep carries scores one hop. Rows beyond the last take their neighbours' mean, in turn."""
    empty = np.flatnonzero(~distributions.any(axis=1))
    while len(empty):
        distributions[empty] = as_shares(weights[empty] @ distributions)
        filled = distributions[empty].any(axis=1)
        if not filled.any():
            return
        empty = empty[~filled]
