"""Partial optimal transport with a linear cost, on POT's exact solver."""

from dataclasses import dataclass

import numpy as np

from dist_lp.errors import OptionError
from dist_lp.kernels.arrays import Array, Matrix, Sparse

_OPTIMAL = 1  # POT's result code
_MAX_PIVOTS = 10**8
_SHORTLIST = 4  # routes offered to the solver, per row and column
_SLACK = 1e-11  # of the range of costs: a route that saves less is not worth adding


@dataclass(frozen=True)
class Marginals:
    """The plans T ≥ 0 with T 1 ≤ (1 - a)/n, Tᵀ 1 ≤ (π + a)/m and total mass π.

    n is `rows`, m is `positives`, π is `prior` and a is `noise` (Chapel et al. 2020).
    """

    rows: int
    positives: int
    prior: float
    noise: float = 0.0

    @property
    def row_mass(self) -> float:
        return (1 - self.noise) / self.rows

    @property
    def positive_mass(self) -> float:
        return (self.prior + self.noise) / self.positives


@dataclass(frozen=True)
class Basis:
    """The solver's answer on the cost matrix with its dummies: flat `routes`, flows and prices."""

    routes: Array
    flows: Array
    row_prices: Array
    prices: Array


@dataclass(frozen=True)
class Vertex:
    """A cheapest plan: its non-zero `masses`, at the sorted flat indices `cells` of the matrix.

    `margins[i]` is how much cheaper row i finds the positives than the dummy, at the dual prices.
    """

    cells: Array
    masses: Array
    margins: Array
    basis: Basis

    def cost(self, matrix: Array) -> float:
        return float(matrix.ravel()[self.cells] @ self.masses)

    def plan(self, shape: tuple[int, int]) -> Sparse:
        return sparse_plan(self.cells, self.masses, shape)


@dataclass(frozen=True)
class Transport:
    """A solved problem. For a convex one, `objective - gap` is a lower bound on the optimum."""

    marginals: Marginals
    plan: Sparse
    margins: Array
    objective: float
    gap: float
    converged: bool
    steps: int
    unit: float = 1.0  # what the rows' distances were multiplied by

    @property
    def shares(self) -> Array:
        """The share of each row's mass that reaches a positive."""
        shares = np.round(self.plan.sum(axis=1) / self.marginals.row_mass, 7)
        return np.asarray(shares.clip(0, 1), np.float32)


def sparse_plan(cells: Array, masses: Array, shape: tuple[int, int]) -> Sparse:
    from scipy.sparse import csr_array

    starts = np.searchsorted(cells, np.arange(shape[0] + 1) * shape[1])
    return csr_array((masses, cells % shape[1], starts), shape=shape)


def cheapest_plan(cost: Array, marginals: Marginals, near: Vertex | None = None) -> Vertex:
    """Minimise ⟨cost, T⟩ exactly. `near`, the answer to a similar cost, makes it quicker.

    A dummy column takes the mass that rows keep, and a dummy row fills the positives' spare room.
    The mass that moves is fixed, so mapping the costs onto [0, 1] changes no plan, and it keeps
    them in the range that the solver's absolute tolerances are made for.
    """
    n, m = cost.shape
    low = cost.min()
    unit = float(cost.max() - low) or 1.0
    supply, demand = _extended_masses(marginals)
    extended = np.zeros((len(supply), len(demand)))
    np.subtract(cost, low, out=extended[:n, :m])
    extended /= unit
    extended[n:, m:] = 1.0
    basis = _resolve(supply, demand, extended, near.basis) if near else None
    basis = basis or _network_simplex(supply, demand, extended)
    if basis is None:
        raise OptionError(
            f"No best plan was found for {n:,} rows and {m:,} positives. Lower --shard-rows."
        )
    rows, columns = np.divmod(basis.routes, len(demand))
    real = (rows < n) & (columns < m) & (basis.flows > 1e-12 * marginals.prior / n)
    extended -= basis.prices
    dummy_price = basis.prices[m] if len(demand) > m else -basis.row_prices[:n].max()
    margins = unit * (-dummy_price - extended[:n, :m].min(axis=1))
    return Vertex((rows * m + columns)[real], basis.flows[real], margins, basis)


def _extended_masses(marginals: Marginals) -> tuple[Array, Array]:
    """Return the masses of both sides, each with its dummy last unless that has none."""
    supply = np.append(np.full(marginals.rows, marginals.row_mass), marginals.noise)
    kept = 1 - marginals.noise - marginals.prior
    demand = np.append(np.full(marginals.positives, marginals.positive_mass), kept)
    return supply[: None if marginals.noise else -1], demand[: None if kept > 1e-15 else -1]


def _resolve(supply: Array, demand: Array, cost: Array, last: Basis) -> Basis | None:
    """Solve on a shortlist of routes, and add those that its prices show to be missing.

    The last plan's routes keep the shortlist feasible. Once no route in the whole matrix is cheaper
    than its two prices, the plan is optimal for the whole matrix.
    """
    from scipy.sparse import coo_matrix

    reduced = cost - last.prices
    reduced -= reduced.min(axis=1, keepdims=True)
    sample = reduced.ravel()[::17]
    share = min(1.0, _SHORTLIST * sum(cost.shape) / cost.size)
    offered = reduced <= np.quantile(sample, share)
    offered.ravel()[last.routes] = True
    offered[-1] = offered[:, -1] = True
    while True:
        routes = np.flatnonzero(offered)
        shortlist = coo_matrix((cost.ravel()[routes], np.divmod(routes, len(demand))), cost.shape)
        basis = _network_simplex(supply, demand, shortlist)
        if basis is None:
            return None
        np.subtract(cost, basis.prices, out=reduced)
        missing = (reduced < basis.row_prices[:, None] - _SLACK) & ~offered
        if not missing.any():
            return basis
        offered |= missing


def _network_simplex(supply: Array, demand: Array, cost: Matrix) -> Basis | None:
    """Return nothing if POT stops early: it then hands back a wrong plan with only a warning."""
    import ot

    flows, log = ot.emd(supply, demand, cost, _MAX_PIVOTS, log=True, check_marginals=False)
    if log["result_code"] != _OPTIMAL:
        return None
    if isinstance(flows, np.ndarray):
        routes = np.flatnonzero(flows > 0)
        return Basis(routes, flows.ravel()[routes], log["u"], log["v"])
    routes = np.ravel_multi_index((flows.row, flows.col), cost.shape)
    order = routes.argsort()
    return Basis(routes[order], flows.data[order], log["u"], log["v"])
