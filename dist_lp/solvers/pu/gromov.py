"""Partial Gromov-Wasserstein with the Laplacian term, for rows and positives in different spaces.

With A the distances among the rows and B those among the positives, it minimises

    Σ (u A[i, k] - B[j, l])² T[i, j] T[k, l] + η Tr(Pᵀ Tᵀ L T P) + π Σ c[i] T[i, j],

and so looks for the part of the rows that has the positives' shape. u converts between the units
of the two spaces, and c is each row's closeness to a known negative, from 0 to 1. The problem is
not convex: Frank-Wolfe runs from several starts.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.solvers.pu.frank_wolfe import Smoothness
from dist_lp.solvers.pu.transport import Marginals, Transport, cheapest_plan

_STARTS = 8
_TRIAL_STEPS = 6
_TRIAL_MASS = 0.9  # of the prior: else a few rows too many, from far away, spoil the right start
_PROFILE = np.linspace(0.02, 0.98, 25)


@dataclass(frozen=True)
class _Matching:
    """The objective for one choice of units. `among_rows` is u A."""

    among_rows: Array
    among_positives: Array
    marginals: Marginals
    smoothness: Smoothness | None
    closeness: Array

    def gradient(self, plan: Sparse) -> Array:
        """Of the quadratic terms, which are half the inner product of this with the plan."""
        rows, positives = self._spreads(plan)
        gradient: Array = 2 * (rows[:, None] + positives) - 4 * self._agreement(plan)
        return gradient + self.smoothness.gradient(plan) if self.smoothness else gradient

    def misfit(self, plan: Sparse, unit: float) -> float:
        """Return 1 - cos² of the matched distances, up to fourfold if they need other units.

        Of two parts with the same shape, the one that also has the positives' size then wins.
        """
        rows, positives = self._spreads(plan)
        ours, theirs = rows @ plan.sum(axis=1), positives @ plan.sum(axis=0)
        if not (ours and theirs):
            return 2.0
        mismatch = min(abs(np.log(unit * np.sqrt(theirs / ours))), 1)
        cosine = _inner(self._agreement(plan), plan) / np.sqrt(ours * theirs)
        closeness = self.closeness @ plan.sum(axis=1) / self.marginals.prior
        return float((1 - cosine**2) * (1 + 3 * mismatch) + closeness)

    def _spreads(self, plan: Sparse) -> tuple[Array, Array]:
        return self.among_rows**2 @ plan.sum(axis=1), self.among_positives**2 @ plan.sum(axis=0)

    def _agreement(self, plan: Sparse) -> Array:
        used = np.flatnonzero(np.diff(plan.indptr))
        agreement: Array = self.among_rows[used].T @ (plan[used] @ self.among_positives)
        return agreement

    def descend(self, plan: Sparse, tol: float, max_steps: int) -> Transport:
        """Frank-Wolfe with an exact line search, until the gap is `tol` times the objective."""
        gradient, vertex, steps = self.gradient(plan), None, 0
        marginals, linear = self.marginals, self.marginals.prior * self.closeness
        while True:
            cost = gradient + linear[:, None]
            vertex, steps = cheapest_plan(cost, marginals, vertex), steps + 1
            quadratic, paid = max(_inner(gradient, plan) / 2, 0.0), float(linear @ plan.sum(axis=1))
            objective, gap = quadratic + paid, max(2 * quadratic + paid - vertex.cost(cost), 0.0)
            converged = gap <= tol * objective + 1e-12
            if converged or steps >= max_steps:
                return Transport(marginals, plan, vertex.margins, objective, gap, converged, steps)
            move = vertex.plan(plan.shape) - plan
            change = self.gradient(vertex.plan(plan.shape)) - gradient
            step = gap / max(_inner(change, move), gap)
            plan = plan + step * move if step < 1 else vertex.plan(plan.shape)
            gradient += step * change


def solve_gromov(
    among_rows: Array,
    among_positives: Array,
    marginals: Marginals,
    smoothness: Smoothness | None,
    tol: float,
    max_steps: int,
    closeness: Array,
) -> Transport:
    """Take a few steps from each start, and finish the one whose distances agree best."""
    best, spread = None, _spread(among_positives)
    trial = replace(marginals, prior=_TRIAL_MASS * marginals.prior)
    for number, members in enumerate(_candidates(among_rows, among_positives, trial.prior)):
        unit = 1.0 if number == 0 else spread / _spread(among_rows[np.ix_(members, members)])
        matching = _Matching(unit * among_rows, among_positives, trial, smoothness, closeness)
        start = _profile_plan(matching, members)
        plan = matching.descend(start, tol, min(_TRIAL_STEPS, max_steps)).plan
        misfit = matching.misfit(plan, unit)
        if best is None or misfit < best[0]:
            best = misfit, matching, plan, unit
    assert best is not None
    _, matching, plan, unit = best
    start = cheapest_plan(matching.gradient(plan), marginals).plan(plan.shape)
    found = replace(matching, marginals=marginals).descend(start, tol, max_steps)
    return replace(found, unit=unit)


def _candidates(among_rows: Array, among_positives: Array, prior: float) -> Iterator[Array]:
    """Yield sets of rows that might be the positive ones.

    First come the rows whose nearest π n neighbours are as far away as the positives are from each
    other. Then come the balls of π n rows around centres that cover the data.
    """
    size = min(len(among_rows), max(2, round(prior * len(among_rows))))
    nearest = np.argsort(among_rows, axis=1)[:, :size]
    local = np.take_along_axis(among_rows, nearest, axis=1)
    yield np.argsort(_profile_costs(local, among_positives).min(axis=1))[:size]
    covered = np.zeros(len(among_rows))
    radii = local.mean(axis=1)
    for _ in range(_STARTS - 1):
        centre = np.lexsort((radii, covered[nearest].sum(axis=1) // (size / 4)))[0]
        covered[nearest[centre]] += 1
        yield nearest[centre]


def _profile_plan(matching: _Matching, members: Array) -> Sparse:
    """Match rows to positives that see the rest of their set at similar distances."""
    cost = _profile_costs(matching.among_rows[:, members], matching.among_positives)
    cost[members] -= np.ptp(cost)
    return cheapest_plan(cost, matching.marginals).plan(cost.shape)


def _profile_costs(from_rows: Array, from_positives: Array) -> Array:
    from scipy.spatial.distance import cdist

    profiles = (np.quantile(side, _PROFILE, axis=1).T for side in (from_rows, from_positives))
    costs: Array = cdist(*profiles, "sqeuclidean")
    return costs


def _spread(distances: Array) -> float:
    return float(np.sqrt(np.mean(distances**2))) or 1.0


def _inner(matrix: Array, plan: Sparse) -> float:
    return float(plan.multiply(matrix).sum())
