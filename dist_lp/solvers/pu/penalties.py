"""The terms that Kageyama et al. add to the transport cost."""

from dataclasses import dataclass

import numpy as np

from dist_lp.kernels.arrays import Array, Sparse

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
