"""One PU problem that fits in memory: from features to each row's share of matched mass."""

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.kernels.arrays import Array, Matrix, Sparse
from dist_lp.kernels.matrices import distinct, in_form, is_dense, narrowed
from dist_lp.solvers.pu.frank_wolfe import GroupPenalty, Problem, Smoothness, solve
from dist_lp.solvers.pu.gromov import solve_gromov
from dist_lp.solvers.pu.transport import Marginals, Transport

_PAPER_ROWS = 800  # the weights η mean at every size what they mean at this one
_TILE_ROWS = 256
_NEAREST_NEGATIVE = 0.05  # of the mean distance to a positive: it bounds what a row may pay


def solve_shard(
    rows: Matrix,
    positives: Matrix,
    prior: float,
    options: PUOptions,
    negatives: Matrix | None = None,
) -> Transport:
    """Solve the problem of `options.method`, whose options must be settled.

    A row that is nearer to one of the known `negatives` than to any positive pays the difference
    of those distances, times their ratio, on top of its costs.
    """
    marginals = Marginals(rows.shape[0], positives.shape[0], prior, options.noise or 0.0)
    rows, positives = rows.astype(np.float64), positives.astype(np.float64)
    to_negative = np.full(rows.shape[0], np.inf)
    if negatives is not None:
        to_negative = distances(rows, negatives.astype(np.float64)).min(axis=1)
    if options.method == "gw":
        return _solve_across_spaces(rows, positives, to_negative, marginals, options)
    problem = pose(rows, positives, marginals, options, to_negative)
    return solve(problem, options.tol or 0.0, options.max_steps or 1)


def pose(
    rows: Matrix,
    positives: Matrix,
    marginals: Marginals,
    options: PUOptions,
    to_negative: Array | float = np.inf,
) -> Problem:
    groups = None
    if options.eta_gl:
        root = options.group_norm == "sqrt"  # that term grows as √n against the cost
        eta = options.eta_gl * (np.sqrt(_PAPER_ROWS / marginals.rows) if root else 1)
        groups = GroupPenalty(float(eta), root, marginals.row_mass)
    cost = distances(rows, positives)
    to_positive = cost.min(axis=1)
    if (closer := to_negative < to_positive).any():
        ratio = to_positive / np.maximum(to_negative, _NEAREST_NEGATIVE * to_positive.mean())
        cost[closer] += ((to_positive - to_negative) * ratio)[closer, None]
    return Problem(cost, marginals, _smoothness(rows, positives, options), groups)


def distances(rows: Matrix, others: Matrix) -> Array:
    """Return the Euclidean distances. Dense rows are centred first, lest an offset swamp them."""
    if is_dense(rows):
        centre = others.mean(axis=0)
        rows, others = rows - centre, others - centre
    squares = _products(rows, -2 * others)
    squares += (rows * rows).sum(axis=1)[:, None]
    squares += (others * others).sum(axis=1)
    found: Array = np.sqrt(np.maximum(squares, 0, out=squares), out=squares)
    return found


def laplacian(rows: Matrix, k: int) -> Sparse:
    """Return the Laplacian of (A + Aᵀ) / 2, where A joins each row to its k nearest others.

    The paper's diag(A 1) - A is indefinite, which would make the problem non-convex.
    """
    from scipy.sparse import csr_array, diags_array

    n = rows.shape[0]
    k = min(k, n - 1)
    nearest = np.empty((n, k), np.int32)
    for start in range(0, n, _TILE_ROWS):
        tile = distances(rows[start : start + _TILE_ROWS], rows)
        np.fill_diagonal(tile[:, start:], np.inf)
        nearest[start : start + _TILE_ROWS] = np.argpartition(tile, k, axis=1)[:, :k]
    half = csr_array((np.full(n * k, 0.5), nearest.ravel(), np.arange(n + 1) * k), shape=(n, n))
    weights = half + half.T
    return csr_array(diags_array(weights.sum(axis=1)) - weights)


def _smoothness(rows: Matrix, positives: Matrix, options: PUOptions) -> Smoothness | None:
    if not (options.eta_lap and options.k):
        return None
    if positives.shape[1] > positives.shape[0]:
        # Only P Pᵀ matters, so as many columns as there are positives can stand for P.
        values, vectors = np.linalg.eigh(_products(positives, positives))
        positives = vectors * np.sqrt(values.clip(0))
    eta = options.eta_lap * rows.shape[0] / _PAPER_ROWS  # the term shrinks as 1 / n
    return Smoothness(laplacian(rows, options.k), in_form(positives, False), eta)


def _solve_across_spaces(
    rows: Matrix, positives: Matrix, to_negative: Array, marginals: Marginals, options: PUOptions
) -> Transport:
    """Measure lengths in the positives' own spread, and put the dummy at their centre."""
    among_positives = distances(positives, positives)
    unit = float(np.sqrt(np.mean(among_positives**2))) or 1.0
    among_positives /= unit
    centring = np.eye(len(among_positives)) - 1 / len(among_positives)
    values, vectors = np.linalg.eigh(-centring @ among_positives**2 @ centring / 2)
    axes = values > 1e-9
    # The distortion is a sum over pairs of moved masses, so it has one more factor π than a cost.
    points = vectors[:, axes] * np.sqrt(values[axes] * marginals.prior)
    among_rows = distances(rows, rows)
    reach = float(np.quantile(among_rows[:_TILE_ROWS], marginals.prior)) or 1.0  # of a negative
    among_rows /= unit
    return solve_gromov(
        among_rows,
        among_positives,
        marginals,
        _smoothness(rows, points, options),
        options.tol or 0.0,
        options.max_steps or 1,
        np.maximum(1 - to_negative / reach, 0),
    )


def _products(rows: Matrix, others: Matrix) -> Array:
    """Return rows · othersᵀ, for which SciPy would make arrays as wide as sparse rows."""
    if not is_dense(rows) and rows.shape[1] > rows.nnz + others.nnz:
        used = distinct(np.concatenate([[0], rows.indices, others.indices]))
        rows, others = narrowed(rows, used), narrowed(others, used)
    return np.asarray(in_form(rows @ others.T, False))
