"""A local push: over-relaxed Gauss-Seidel on just the rows whose residual is large.

The variables are those of `kernels.sweep`. `residual` is kept true as `x` changes.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel, reordering_kernel
from dist_lp.kernels.vectors import Lanes, fma, load, splat, store


@reordering_kernel
def flag_rows(residual: Array, degree: Array, limit: Array, flags: Array, lanes: Lanes) -> Array:
    """Flag the rows whose residual passes `limit` in some lane, and return Σ d r² by lane."""
    squares = np.zeros(len(lanes))
    for row in range(len(flags)):
        large = False
        for lane in range(len(lanes)):
            value = residual[row, lane]
            large |= abs(value) > limit[lane]
            squares[lane] += degree[row] * value * value
        flags[row] = large
    return squares


@kernel
def push_block(
    indptr: Array,
    indices: Array,
    weights: Array,
    first: int,
    gain: Array,
    x: Array,
    residual: Array,
    limit: Array,
    flags: Array,
    omega: float,
    lanes: Lanes,
) -> int:
    """Push each flagged row of a block once. Returns the work: rows and entries visited.

    W is symmetric, so a row lists those whose residuals its change moves. `gain` and `flags`
    cover all nodes.
    """
    width, work = len(lanes), 0
    for row in range(len(indptr) - 1):
        node = first + row
        if not flags[node]:
            continue
        large = False
        for lane in range(width):
            large |= abs(residual[node, lane]) > limit[lane]
        flags[node] = large
        if not large:
            continue
        own = load(residual, node * width, lanes)
        change = own * splat(omega if gain[node] > 0 else 1.0, own)
        store(x, node * width, load(x, node * width, lanes) + change)
        store(residual, node * width, own - change)
        for e in range(indptr[row], indptr[row + 1]):
            other = indices[e]
            share = gain[other] * weights[e] if len(weights) else gain[other]
            old = load(residual, other * width, lanes)
            store(residual, other * width, fma(splat(share, own), change, old))
            flags[other] = True
        work += 1 + indptr[row + 1] - indptr[row]
    return work
