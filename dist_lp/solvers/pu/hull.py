"""The best mixture of the plans that Frank-Wolfe has found so far."""

from dataclasses import dataclass

import numpy as np

from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.solvers.pu.transport import Vertex, sparse_plan

_MAX_NEWTON_STEPS = 30


class Hull:
    """Vertices V_k and weights w on the simplex: the plan is T = Σ_k w[k] V_k.

    `masses[k]` is V_k at `cells`, the sorted flat indices where any vertex has mass.
    `curvature[k, l]` is ⟨V_k, H V_l⟩ for the Hessian H of the objective's quadratic term.
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape
        self.cells: Array = np.zeros(0, np.intp)
        self.masses: Array = np.zeros((0, 0))
        self.curvature: Array = np.zeros((0, 0))
        self.weights: Array = np.zeros(0)

    def add(self, vertex: Vertex, bent: Array | None) -> None:
        """Add a vertex V, given H V as `bent`. Only the first vertex starts with any weight."""
        cells = np.union1d(self.cells, vertex.cells)
        masses = np.zeros((len(self.masses) + 1, len(cells)))
        masses[:-1, np.searchsorted(cells, self.cells)] = self.masses
        masses[-1, np.searchsorted(cells, vertex.cells)] = vertex.masses
        self.cells, self.masses = cells, masses
        self.weights = np.append(self.weights, 0.0 if len(self.weights) else 1.0)
        self.curvature = np.pad(self.curvature, (0, 1))
        if bent is not None:
            self.curvature[-1] = self.curvature[:, -1] = masses @ bent.ravel()[cells]

    def reweigh(self, weights: Array) -> None:
        """Move to these weights, and forget the vertices left without any."""
        used = weights > 0
        self.weights = weights[used] / weights.sum()
        self.curvature = self.curvature[np.ix_(used, used)]
        if not used.all():
            occupied = self.masses[used].any(axis=0)
            self.cells, self.masses = self.cells[occupied], self.masses[used][:, occupied]

    def plan(self) -> Sparse:
        return sparse_plan(self.cells, self.weights @ self.masses, self.shape)


@dataclass(frozen=True)
class Mixture:
    """f(w) = ⟨linear, w⟩ + wᵀ Q w / 2 + η Σ_i √(‖T[i]‖² + ε²), over a hull with curvature Q.

    ε, `rounding`, rounds off the corner that the norm has at an empty row.
    """

    hull: Hull
    linear: Array
    eta: float
    rounding: float

    def minimise(self, tolerance: float) -> Array:
        """Return weights whose gap is below `tolerance`, by an active-set Newton method."""
        weights = self.hull.weights
        for _ in range(_MAX_NEWTON_STEPS):
            gradient, hessian = self._derivatives(weights)
            if gradient @ weights - gradient.min() <= tolerance:
                break
            weights = self._descend(weights, gradient, _direction(weights, gradient, hessian))
        return weights

    def _value(self, weights: Array) -> float:
        value = float(weights @ (self.linear + self.hull.curvature @ weights / 2))
        if self.eta:
            value += self.eta * float(self._norms(weights @ self.hull.masses)[0].sum())
        return value

    def _norms(self, plan: Array) -> tuple[Array, Array]:
        """Return the rounded norm of each row that has cells, and where its cells start."""
        starts = np.flatnonzero(np.diff(self.hull.cells // self.hull.shape[1], prepend=-1))
        return np.sqrt(np.add.reduceat(plan**2, starts) + self.rounding**2), starts

    def _derivatives(self, weights: Array) -> tuple[Array, Array]:
        gradient, hessian = self.linear + self.hull.curvature @ weights, self.hull.curvature
        if not self.eta:
            return gradient, hessian
        masses = self.hull.masses
        plan = weights @ masses
        norms, starts = self._norms(plan)
        scaled = masses / np.repeat(norms, np.diff(starts, append=len(plan)))
        slopes = np.add.reduceat(scaled * plan, starts, axis=1)
        bend = scaled @ masses.T - (slopes / norms) @ slopes.T
        return gradient + self.eta * slopes.sum(axis=1), hessian + self.eta * bend

    def _descend(self, weights: Array, gradient: Array, direction: Array) -> Array:
        """Take the longest step, at most 1, that stays on the simplex and lowers f enough."""
        falling = direction < 0
        step = float(np.min(weights[falling] / -direction[falling], initial=1.0))
        value, slope = self._value(weights), gradient @ direction
        for _ in range(40):
            moved: Array = weights + step * direction
            moved[moved < 1e-14] = 0
            if self._value(moved) <= value + 0.1 * step * slope + 1e-14 * abs(value):
                return moved
            step /= 2
        return weights


def _direction(weights: Array, gradient: Array, hessian: Array) -> Array:
    """Return Newton's step among the vertices in use, and the best other one if that would grow."""
    free = weights > 0
    free[gradient.argmin()] = True
    direction = _newton_step(free, gradient, hessian)
    if (direction[weights == 0] < 0).any():
        return _newton_step(weights > 0, gradient, hessian)
    return direction


def _newton_step(free: Array, gradient: Array, hessian: Array) -> Array:
    """Minimise the quadratic model over steps that sum to 0 and move only `free` weights."""
    first, *others = np.flatnonzero(free)
    slope = gradient[others] - gradient[first]
    relative = hessian[others] - hessian[first]
    bend = relative[:, others] - relative[:, [first]]
    ridge = 1e-10 * (np.abs(bend).max(initial=0) + np.ptp(gradient))
    direction = np.zeros(len(free))
    direction[others] = np.linalg.solve(bend + ridge * np.eye(len(others)), -slope)
    direction[first] = -direction.sum()
    return direction
