"""A local push: over-relaxed Gauss-Seidel on just the rows whose residual is large.

The variables are those of `kernels.sweep`. As `x` changes, `residual` is kept true, and so are
the `flags` of the rows where it passes `limit` in some lane.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, below, fma, load, prefetch, splat, store

_AHEAD = 6  # rows by which prefetching leads
_GROUP = 32  # flags that are tested at once
_RUN = 1024  # squares that are summed in the residual's own precision


@kernel
def flag_rows(residual: Array, degree: Array, limit: Array, flags: Array, lanes: Lanes) -> Array:
    """Flag the rows whose residual passes `limit` in some lane, and return Σ d r² by lane."""
    width, most = len(lanes), load(limit, 0, lanes)
    squares, held = np.zeros(width), np.empty_like(limit)
    for start in range(0, len(flags), _RUN):
        run = splat(0, most)
        for row in range(np.uint64(start), np.uint64(min(start + _RUN, len(flags)))):
            value = load(residual, np.int64(row) * width, lanes)
            flags[row] = below(most, abs(value)) != 0
            run = fma(splat(degree[row], most) * value, value, run)
        store(held, 0, run)
        for lane in range(width):
            squares[lane] += held[lane]
    return squares


@kernel
def list_flagged(flags: Array, rows: Array) -> int:
    """List in `rows`, which has a spare place, the flags that are set. Returns how many.

    Each row is written, and kept by a count, since a branch would mispredict.
    """
    count = 0
    for start in range(0, len(flags), _GROUP):
        stop, any_set = min(start + _GROUP, len(flags)), np.uint8(0)
        for row in range(np.uint64(start), np.uint64(stop)):
            any_set |= flags[row]
        for row in range(start, stop if any_set else start):
            rows[np.uint64(count)] = row
            count += flags[np.uint64(row)]
    return count


@kernel
def push_rows(
    indptr: Array,
    indices: Array,
    weights: Array,
    first: int,
    rows: Array,
    gain: Array,
    x: Array,
    residual: Array,
    limit: Array,
    flags: Array,
    omega: float,
    lanes: Lanes,
) -> int:
    """Push these rows of a block, if still flagged. Returns the entries visited.

    W is symmetric, so a row lists those whose residuals its change moves. `gain` and `flags`
    cover all nodes.
    """
    width, work, most = len(lanes), 0, load(limit, 0, lanes)
    for i, row in enumerate(rows):
        prefetch(indptr, rows[min(i + 2 * _AHEAD, len(rows) - 1)])
        later = rows[min(i + _AHEAD, len(rows) - 1)]
        prefetch(x, (first + later) * width)
        prefetch(residual, (first + later) * width)
        for e in (indptr[later], indptr[later + 1] - 1):
            prefetch(indices, e)
            prefetch(weights, e if len(weights) else 0)
        if not flags[first + row]:
            continue
        at, e, end = (first + row) * width, indptr[row], indptr[row + 1]
        own = load(residual, at, lanes)
        change = own * splat(omega if gain[first + row] > 0 else 1.0, own)
        store(x, at, load(x, at, lanes) + change)
        store(residual, at, own - change)
        flags[first + row] = below(most, abs(own - change)) != 0
        work += 1 + end - e
        while e < end:
            other, at = np.uint32(indices[np.uint64(e)]), indices[np.uint64(e)] * width
            share = gain[other] * weights[np.uint64(e)] if len(weights) else gain[other]
            moved = fma(splat(share, own), change, load(residual, at, lanes))
            store(residual, at, moved)
            flags[other] = below(most, abs(moved)) != 0
            e += 1
    return work
