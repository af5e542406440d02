"""Chebyshev iteration for x = G x + b, where G's eigenvalues are real and within [-α, α].

It needs no inner product, so several sweeps can be queued at a time. The residual often holds
only eigenvalues well below α: in a graph that mixes quickly, or after a small change. So the
iteration starts on a shorter interval, and lengthens it when the residual falls more slowly than
that interval promises (the adaptive procedure of Hageman and Young).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.results import Ending

_FIRST_GUESS = 0.8  # of α, for the largest eigenvalue
_PATIENCE = 6  # sweeps on an interval before it is judged
_AIM = 0.7  # of the tolerance: what a solve iterates down to, to leave updates some room
_ACCEPT = 0.9  # of the tolerance: the rest covers rounding in the residual


class Step(NamedTuple):
    """x[k + 1] = keep · x[k - 1] + move · x[k] + step · r[k]."""

    keep: float
    move: float
    step: float


class Residual(NamedTuple):
    """Norms of an iterate, by column."""

    norm: Array  # ‖r‖₂
    size: Array  # ‖F‖₂
    largest: Array  # max |r| / √d, rounding included


Sweeps = Callable[[Sequence[Step]], list[Residual]]


@dataclass(frozen=True)
class Goal:
    """By column: the relative error in the 2-norm, and the error in F / √d, to get below."""

    alpha: float
    tol: Array
    bounds: Array

    @classmethod
    def relative(cls, alpha: float, tol: float, count: int) -> "Goal":
        """Return the goal of one relative error in each of `count` columns."""
        return cls(alpha, np.full(count, tol), np.full(count, np.inf))

    def take(self, places: slice | Array) -> "Goal":
        return Goal(self.alpha, self.tol[places], self.bounds[places])

    def errors(self, residual: Residual) -> Array:
        """Return the proven bound on ‖F - F*‖₂ / ‖F*‖₂, up to 1."""
        error = residual.norm / (1 - self.alpha)
        floor = np.maximum(residual.size - error, error)
        return np.divide(error, floor, out=np.zeros_like(error), where=error != 0)

    def is_met(self, residual: Residual, share: float = _ACCEPT) -> bool:
        close = self.errors(residual) <= share * self.tol
        return bool((close & (residual.largest <= self.bounds * (1 - self.alpha))).all())

    def allowed_norm(self, size: Array) -> Array:
        """Return the largest ‖r‖₂ that is accepted for scores of this size."""
        tol = _ACCEPT * self.tol
        return size * (1 - self.alpha) * tol / (1 + tol)


@dataclass(frozen=True)
class Convergence:
    """`residual` belongs to the iterate that the last sweep read, which is the solution."""

    ending: Ending
    residual: Residual
    errors: tuple[float, ...]  # after each sweep, the worst column's relative error bound


def steps(low: float, high: float) -> Iterator[Step]:
    """Yield the coefficients for eigenvalues in [low, high]."""
    gamma, sigma = 2 / (2 - high - low), (high - low) / (2 - high - low)
    yield Step(0.0, 1.0, gamma)
    omega = 2.0
    while True:
        omega = 1 / (1 - sigma**2 * omega / 4)
        yield Step(1 - omega, omega, omega * gamma)


def solve(sweeps: Sweeps, goal: Goal, *, limit: int, batch: int, roundoff: float) -> Convergence:
    """Sweep, `batch` at a time, until the goal is met, rounding prevents it, or `limit` is hit."""
    alpha, high = goal.alpha, _FIRST_GUESS * goal.alpha
    schedule, age = steps(-alpha, high), 0
    history: list[Residual] = []
    errors: list[float] = []
    watched = goal.tol == goal.tol.min()
    while True:
        count = min(batch if history else 1, limit - len(history))
        history = history + sweeps(list(islice(schedule, count)))
        errors += [float(goal.errors(r)[watched].max()) for r in history[-count:]]
        age, last = age + count, history[-1]
        ending, share = None, _AIM if len(history) > 1 else _ACCEPT
        if goal.is_met(last, share):
            ending = Ending.CONVERGED
        elif _has_stalled(history, alpha, roundoff):
            ending = Ending.STALLED
        elif len(history) >= limit:
            ending = Ending.SWEEP_LIMIT
        if ending is not None:
            return Convergence(ending, last, tuple(errors))
        if high < alpha and age >= _PATIENCE:
            longer = _longer_interval(history[-3], last, watched, alpha, high)
            if longer > high:
                high, schedule, age = longer, steps(-alpha, longer), 0


def _longer_interval(
    before: Residual, now: Residual, watched: Array, a: float, high: float
) -> float:
    """Return a new upper end if the last two sweeps were slow, from the eigenvalue they reveal."""
    live = watched & (before.norm > 0)
    if not live.any():
        return high
    rate = math.sqrt((now.norm[live] / before.norm[live]).max())
    edge = (2 - high + a) / (high + a)  # where 1 lies when the interval is mapped to [-1, 1]
    promised = 1 / (edge + math.sqrt(edge**2 - 1))
    if rate <= promised**0.75:
        return high
    growth = min(rate, 1.0) / promised
    eigenvalue = ((growth + 1 / growth) / 2 * (high + a) + high - a) / 2
    longer = eigenvalue + (a - eigenvalue) / 3  # the estimate is always low
    return a if a - longer < 4 * (1 - a) else longer


def _has_stalled(history: list[Residual], alpha: float, roundoff: float) -> bool:
    """Tell whether the residual is down to rounding, or has stopped falling."""
    last = history[-1]
    if not np.isfinite(last.norm).all() or (last.norm <= 4 * roundoff * last.size).all():
        return True
    window = int(4 / math.sqrt(1 - alpha)) + 2 * _PATIENCE
    return len(history) > window and bool((last.norm >= 0.5 * history[-window].norm).all())
