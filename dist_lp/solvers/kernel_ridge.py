"""Ridge regression with a Gaussian kernel, which finds out how much each column matters.

Each column first has its tails drawn in, by asinh. After one fit, the columns are stretched by the
root of the fit's mean slope along them, and it is fitted again (Radhakrishnan et al. 2024).
The penalty is that with the least leave-one-out error.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import Parameters

_PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
_LEAST_SLOPE = 0.02  # of the mean slope: no column is lost for good
_BATCH = 1024  # rows whose kernel stays in the cache


def fit(rows: Array, targets: Array, weights: Array) -> Parameters:
    """Fit a matrix of targets. The time grows with the cube of the rows."""
    median = np.median(rows, axis=0)
    unit = _or_one(np.abs(rows - median).mean(axis=0))
    points = np.arcsinh((rows - median) / unit)
    factor = rows.std(axis=0) / _or_one(points.std(axis=0))
    offset = np.average(targets, axis=0, weights=weights)

    factor = _to_unit_variance(points, factor)
    kernel, coefficients = _solve(points * factor, targets - offset, weights)
    slopes = _slopes(points * factor, kernel, coefficients)
    factor = factor * np.sqrt(slopes / _or_one(slopes.mean()) + _LEAST_SLOPE)

    factor = _to_unit_variance(points, factor)
    _, coefficients = _solve(points * factor, targets - offset, weights)
    model = {"median": median, "unit": unit, "factor": factor, "centres": points * factor}
    model |= {"coefficients": coefficients, "offset": offset}
    return {name: array.astype(np.float32) for name, array in model.items()}


def apply(model: Parameters, rows: Array) -> Array:
    points = np.arcsinh((rows - model["median"]) / model["unit"]) * model["factor"]
    batches = np.array_split(points.astype(np.float32), 1 + len(points) // _BATCH)
    sums = [_kernel(batch, model["centres"]) @ model["coefficients"] for batch in batches]
    return np.asarray(np.vstack(sums) + model["offset"])


def _kernel(points: Array, centres: Array) -> Array:
    """Return exp(-‖point - centre‖² / 4)."""
    exponents = points @ (centres.T / 2)
    exponents -= (points**2).sum(axis=1, keepdims=True) / 4
    exponents -= (centres**2).sum(axis=1) / 4
    return np.asarray(np.exp(exponents, out=exponents))


def _solve(points: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
    """Return the kernel of the points, and its coefficients."""
    kernel, roots = _kernel(points, points), np.sqrt(weights)[:, None]
    values, vectors = np.linalg.eigh(roots * kernel * roots.T)
    projected, squares = vectors.T @ (roots * targets), vectors**2
    inverses = [1 / (values.clip(0) + penalty)[:, None] for penalty in _PENALTIES]
    solutions = [vectors @ (inverse * projected) for inverse in inverses]
    errors = [
        np.sum((solution / (squares @ inverse)) ** 2)
        for solution, inverse in zip(solutions, inverses, strict=True)
    ]
    return kernel, roots * solutions[np.argmin(errors)]


def _slopes(points: Array, kernel: Array, coefficients: Array) -> Array:
    """Return the root mean square of the fit's slope along each column, up to one factor."""
    squares = np.zeros(points.shape[1])
    for own in coefficients.T[:, :, None]:
        squares += np.mean((kernel @ (own * points) - (kernel @ own) * points) ** 2, axis=0)
    return np.sqrt(squares)


def _to_unit_variance(points: Array, factor: Array) -> Array:
    return np.asarray(factor / _or_one(np.linalg.norm(points.std(axis=0) * factor)))


def _or_one(sizes: Array | np.floating) -> Array:
    return np.where(sizes > 1e-9, sizes, 1)
