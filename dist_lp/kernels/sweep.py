"""One block's share of a sweep.

It works on u = D^-1/2 F, for which the system reads u = α D^-1 W u + b. A row then needs no
degree but its own, and its residual r is the one that the error bound speaks of. `x` holds u for
all the rows that the block reads, a row of lanes each; the block's own rows start at `first`.
`gain` is α / d, or 0 in a clamped row. b is `seeds` in the rows `seed_rows`, which rise.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, fma, load, maximum, prefetch, splat, store

_RUN = 32  # entries summed at a time: rounding grows with a run's length, not with a hub's degree
_AHEAD = 24  # entries by which prefetching leads
_FOLD = 256  # rows between moves of the running sums into float64


@kernel
def sweep(
    indptr: Array,
    indices: Array,
    weights: Array,
    gain: Array,
    degree: Array,
    seed_rows: Array,
    seeds: Array,
    first: int,
    x: Array,
    y: Array,
    coefficients: tuple[float, float, float],
    lanes: Lanes,
) -> Array:
    """Set y = keep · y + move · x + step · r in the block's rows, for these three coefficients.

    Returns, by lane: Σ d r², Σ d x², and the largest |r| with its rounding error added.
    """
    width, rows, last = len(lanes), len(gain), len(indices) - 1
    keep, move, step = coefficients
    norms = np.zeros((3, width))
    sums = np.zeros((3, width), x.dtype)
    zero = load(sums, 0, lanes)
    roundoff = np.finfo(x.dtype).eps / 2
    seed = 0
    for start in range(0, rows, _FOLD):
        squares, size, largest = zero, zero, zero
        for row in range(start, min(start + _FOLD, rows)):
            begin, end = indptr[row], indptr[row + 1]
            total, lost = zero, zero
            for run in range(begin, end, _RUN):
                part = zero
                if len(weights):
                    for e in range(np.uint64(run), np.uint64(min(run + _RUN, end))):
                        ahead = np.uint64(min(np.int64(e) + _AHEAD, last))
                        prefetch(x, indices[ahead] * width)
                        part = fma(
                            splat(weights[e], zero), load(x, indices[e] * width, lanes), part
                        )
                else:
                    for e in range(np.uint64(run), np.uint64(min(run + _RUN, end))):
                        ahead = np.uint64(min(np.int64(e) + _AHEAD, last))
                        prefetch(x, indices[ahead] * width)
                        part = part + load(x, indices[e] * width, lanes)
                if run == begin:
                    total = part
                else:  # Kahan's summation
                    part = part - lost
                    grown = total + part
                    lost, total = (grown - total) - part, grown
            heard = total * splat(gain[row], zero)
            at = (first + row) * width
            own = load(x, at, lanes)
            residual = heard - own
            if seed < len(seed_rows) and seed_rows[seed] == row:
                residual = residual + load(seeds, seed * width, lanes)
                seed += 1
            new = fma(splat(step, zero), residual, splat(move, zero) * own)
            store(y, at, fma(splat(keep, zero), load(y, at, lanes), new))
            mass = splat(degree[row], zero)
            squares = fma(mass * residual, residual, squares)
            size = fma(mass * own, own, size)
            slack = splat((min(end - begin, _RUN) + 6) * roundoff, zero)
            largest = maximum(largest, fma(slack, maximum(abs(heard), abs(own)), abs(residual)))
        store(sums, 0, squares)
        store(sums, width, size)
        store(sums, 2 * width, largest)
        for lane in range(width):
            norms[0, lane] += sums[0, lane]
            norms[1, lane] += sums[1, lane]
            norms[2, lane] = max(norms[2, lane], sums[2, lane])
    return norms


@kernel
def weighted_means(indptr: Array, indices: Array, weights: Array, rows: Array, x: Array) -> Array:
    """Return D^-1 W x in the given rows of a block: what each one's neighbours say."""
    means = np.zeros((len(rows), x.shape[1]))
    for i, row in enumerate(rows):
        total = 0.0
        for e in range(indptr[row], indptr[row + 1]):
            weight = weights[e] if len(weights) else 1.0
            total += weight
            for lane in range(x.shape[1]):
                means[i, lane] += weight * x[indices[e], lane]
        for lane in range(x.shape[1] if total > 0 else 0):
            means[i, lane] /= total
    return means


@kernel
def scale_rows(source: Array, factor: Array, target: Array) -> None:
    """Set target = diag(factor) · source, in the columns that both have."""
    for row in range(len(factor)):
        for lane in range(min(source.shape[1], target.shape[1])):
            target[row, lane] = source[row, lane] * factor[row]
