"""Partial transport with the terms that Kageyama et al. add, by fully corrective Frank-Wolfe.

Each step solves one exact transport problem for the gradient, starting from the last step's
prices, and then finds the best mixture of all the plans so far. The plain method mixes in only
the newest, and zigzags for hundreds of steps.
"""

from dataclasses import dataclass

import numpy as np

from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.solvers.pu.hull import Hull, Mixture
from dist_lp.solvers.pu.transport import Marginals, Transport, cheapest_plan

_ROOT_FLOOR = 1e-3  # of a row's mass: keeps the slope of the square root finite at 0


@dataclass(frozen=True)
class Smoothness:
    """η Tr(Pᵀ Tᵀ L T P): neighbouring rows should land near each other.

    `laplacian` is L and `points` is P. Mass that goes to the dummy lands at the origin.
    """

    laplacian: Sparse
    points: Array
    eta: float

    def gradient(self, plan: Array | Sparse) -> Array:
        """Return 2 η L T P Pᵀ. The term is half its inner product with T."""
        pull: Array = 2 * self.eta * (self.laplacian @ (plan @ self.points))
        gradient: Array = pull @ self.points.T
        return gradient


@dataclass(frozen=True)
class GroupPenalty:
    """η Σ_i Σ_g Ω(T[i, g]), where row i's two groups are the positives and the dummy.

    Ω is the ℓ2 norm, which is convex, or with `root` the square root of the group's sum, which is
    concave and drives each row to send all of its mass or none.
    """

    eta: float
    root: bool
    row_mass: float

    def value(self, plan: Array) -> float:
        sent = plan.sum(axis=1)
        kept = np.maximum(self.row_mass - sent, 0)
        if self.root:
            return self.eta * float(np.sqrt(sent).sum() + np.sqrt(kept).sum())
        return self.eta * float(np.sqrt(np.einsum("ij,ij->i", plan, plan)).sum() + kept.sum())

    def root_slopes(self, sent: Array) -> Array:
        """Return the derivative of the square-root term by each row's sent mass."""
        floor = _ROOT_FLOOR * self.row_mass
        kept = np.maximum(self.row_mass - sent, 0)
        slopes: Array = self.eta / 2 * ((sent + floor) ** -0.5 - (kept + floor) ** -0.5)
        return slopes


@dataclass(frozen=True)
class Problem:
    """Minimise ⟨cost, T⟩ + smoothness + groups over the plans that `marginals` allows."""

    cost: Array
    marginals: Marginals
    smoothness: Smoothness | None = None
    groups: GroupPenalty | None = None

    @property
    def norm_weight(self) -> float:
        """η of the ℓ2 group norms, or 0 without them."""
        return self.groups.eta if self.groups and not self.groups.root else 0.0


@dataclass(frozen=True)
class _Tangent:
    """An affine function of the plan S, `offset` + ⟨gradient, S⟩, and the objective at T.

    For a convex problem it lies below the objective everywhere, so its minimum bounds the optimum.
    `linear` is the part of the gradient that the next mixture treats as constant.
    """

    objective: float
    offset: float
    gradient: Array
    linear: Array


def solve(problem: Problem, tol: float, max_steps: int) -> Transport:
    """Stop when the Frank-Wolfe gap is at most `tol` times the objective, or after `max_steps`.

    With square-root groups the problem is not convex, and a small gap means a stationary plan.
    """
    marginals, shape = problem.marginals, problem.cost.shape
    vertex = cheapest_plan(problem.cost, marginals)
    if not (problem.smoothness or problem.groups):
        objective = vertex.cost(problem.cost)
        return Transport(marginals, vertex.plan(shape), vertex.margins, objective, 0.0, True, 1)
    hull, steps, gap = Hull(shape), 0, problem.norm_weight * marginals.prior
    linear, rounding = problem.cost, marginals.row_mass
    while True:
        found = vertex.plan(shape)
        hull.add(vertex, problem.smoothness.gradient(found) if problem.smoothness else None)
        if problem.norm_weight:
            # Rounding hides at most 0.3 η ε a row from the bound, so it shrinks with the gap.
            rounding = min(rounding, gap / (problem.norm_weight * marginals.rows))
        costs = hull.masses @ linear.ravel()[hull.cells]
        hull.reweigh(Mixture(hull, costs, problem.norm_weight, rounding).minimise(gap / 100))
        plan = hull.plan()
        tangent = _tangent(problem, plan, rounding)
        vertex = cheapest_plan(tangent.gradient, marginals, vertex)
        linear, objective, steps = tangent.linear, tangent.objective, steps + 1
        gap = max(objective - tangent.offset - vertex.cost(tangent.gradient), 0.0)
        converged = gap <= tol * objective + 1e-13 * float(np.abs(tangent.gradient).max())
        if converged or steps >= max_steps:
            return Transport(marginals, plan, vertex.margins, objective, gap, converged, steps)


def _tangent(problem: Problem, sparse: Sparse, rounding: float) -> _Tangent:
    plan, groups = sparse.toarray(), problem.groups
    linear = problem.cost
    objective, offset = float(np.vdot(linear, plan)), 0.0
    if groups:
        penalty = groups.value(plan)
        objective += penalty
        if groups.root:
            sent = plan.sum(axis=1)
            slopes = groups.root_slopes(sent)
            linear, offset = linear + slopes[:, None], penalty - float(slopes @ sent)
        else:
            offset = groups.eta * (groups.row_mass * len(plan) - problem.marginals.prior)
    gradient = linear
    if problem.smoothness:
        bent = problem.smoothness.gradient(sparse)
        roughness = float(np.vdot(bent, plan)) / 2
        objective, offset, gradient = objective + roughness, offset - roughness, gradient + bent
    if problem.norm_weight:
        # ‖s‖ ≥ ⟨g, s⟩ for any g no longer than 1, such as the slope of the rounded norm.
        norms = np.sqrt(np.einsum("ij,ij->i", plan, plan) + rounding**2)
        gradient = gradient + plan * (problem.norm_weight / norms)[:, None]
    return _Tangent(objective, offset, gradient, linear)
