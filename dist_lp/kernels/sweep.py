"""One block's share of a sweep.

It works on u = D^-1/2 F, for which the system reads u = α D^-1 W u + b. A row then needs no
degree but its own, and its residual r is the one that the error bound speaks of. `x` holds u for
all the rows that the block reads, a row of lanes each; the block's own rows start at `first`.
`gain` is α / d, or 0 in a clamped row. b is `seeds` in the rows `seed_rows`, which rise.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.steps import decoded, encode
from dist_lp.kernels.vectors import Lanes, fma, lanes, load, maximum, prefetch, splat, store, total

_RUN = 32  # entries summed at a time: rounding grows with a run's length, not with a hub's degree
_AHEAD = 256  # entries by which prefetching leads
STRIP = 64  # rows that are swept together, so that their sums stay in the first-level cache
_TERMS = 4096  # the most entries of such rows that `_column_sums` takes
_SIXTEEN = lanes(16)


@kernel
def _row_sums(
    indptr: Array,
    indices: Array,
    weights: Array,
    x: Array,
    y: Array,
    own: int,
    out: Array,
    lanes: Lanes,
) -> None:
    """Set `out` to W x for the few rows of `indptr`, and fetch rows `own` onwards of x and y.

    Unsigned indices spare a test for negative ones, and `while` keeps short loops from being
    unrolled, which would double the mispredicted branches.
    """
    width, zero = len(lanes), splat(0, load(out, 0, lanes))
    lead = min(indptr[0] + _AHEAD, len(indices) - (indptr[-1] - indptr[0]))
    for row in range(len(indptr) - 1):
        prefetch(x, (own + row + STRIP) * width)
        prefetch(y, (own + row) * width)
        prefetch(indices, lead + 2 * _AHEAD)
        prefetch(weights, lead if len(weights) else 0)
        e, end = indptr[row], indptr[row + 1]
        whole, lost = zero, zero
        while True:
            part, stop = zero, min(e + _RUN, end)
            while e < stop:
                prefetch(x, indices[np.uint64(lead)] * width)
                weight = weights[np.uint64(e)] if len(weights) else np.float32(1)
                part = fma(splat(weight, zero), load(x, indices[np.uint64(e)] * width, lanes), part)
                e, lead = e + 1, lead + 1
            if e == end:
                break
            part = part - lost  # Kahan's summation
            grown = whole + part
            lost, whole = (grown - whole) - part, grown
        store(out, row * width, whole + (part - lost))


@kernel
def _column_sums(
    indptr: Array, indices: Array, weights: Array, x: Array, terms: Array, mask: Array, out: Array
) -> None:
    """As `_row_sums` for one float32 column, whose time would go on mispredicting rows' ends.

    The terms are listed first. A row then adds its last 32 at once, masking those past its end.
    """
    start = np.uint64(indptr[0])
    for later in range(indptr[0] + 4 * _AHEAD, indptr[-1] + 4 * _AHEAD, 16):
        prefetch(indices, later)
        prefetch(weights, later if len(weights) else 0)
    for e in range(np.uint64(indptr[-1] - indptr[0])):
        weight = weights[start + e] if len(weights) else np.float32(1)
        terms[e] = weight * x[np.uint32(indices[start + e]), 0]
    for row in range(np.uint64(len(indptr) - 1)):
        e, end, whole = indptr[row] - indptr[0], indptr[row + np.uint64(1)] - indptr[0], 0.0
        while end - e > 32:
            whole += total(load(terms, e, _SIXTEEN))
            e += 16
        at = 32 - (end - e)
        low = load(terms, e, _SIXTEEN) * load(mask, at, _SIXTEEN)
        high = load(terms, e + 16, _SIXTEEN) * load(mask, at + 16, _SIXTEEN)
        out[row, 0] = whole + total(low + high)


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
    span: tuple[int, int],
    x: Array,
    y: Array,
    rounded: Array,
    coefficients: Array,
    lanes: Lanes,
) -> Array:
    """Set y = keep · y + move · x + step · r in the block's rows from span[0] up to span[1].

    `coefficients` has those three, by lane. If `rounded` has rows, they stand for y, in 8 bits.
    Returns, by lane: Σ d r², Σ d x², and the largest |r| with its rounding error added.
    """
    width, norms = len(lanes), np.zeros((3, len(lanes)))
    products = np.zeros((STRIP, width), x.dtype)
    zero, fetched = load(products, 0, lanes), x if len(rounded) else y
    keep, move = load(coefficients, 0, lanes), load(coefficients, width, lanes)
    step, steps = load(coefficients, 2 * width, lanes), rounded.ravel()
    slacks = np.empty(_RUN + 1, x.dtype)  # by the length of a row
    for length in range(_RUN + 1):
        slacks[length] = (length + 7) * (2.0**-24 if x.itemsize == 4 else 2.0**-53)
    terms, mask = np.zeros(_TERMS + 32, np.float32), np.zeros(64, np.float32)
    for place in range(32):
        mask[place] = 1
    seed, seed_row = 0, seed_rows[0] if len(seed_rows) else -1
    for start in range(span[0], span[1], STRIP):
        while 0 <= seed_row < start:
            seed += 1
            seed_row = seed_rows[seed] if seed < len(seed_rows) else -1
        stop = min(start + STRIP, span[1])
        rows = indptr[start : stop + 1]
        if width == 1 and x.itemsize == 4 and rows[-1] - rows[0] <= _TERMS:
            _column_sums(rows, indices, weights, x, terms, mask, products)
        else:
            _row_sums(rows, indices, weights, x, fetched, first + start, products, lanes)
        squares, size, largest = zero, zero, zero
        for row in range(start, stop):
            i, at = np.uint64(row), (first + row) * width
            averaged = load(products, (row - start) * width, lanes) * splat(gain[i], zero)
            own = load(x, at, lanes)
            residual = averaged - own
            if row == seed_row:
                residual = residual + load(seeds, seed * width, lanes)
                seed += 1
                seed_row = seed_rows[seed] if seed < len(seed_rows) else -1
            new = fma(step, residual, move * own)
            if len(rounded):
                byte = (first + row) * (1 + width)
                encode(fma(keep, decoded(steps, byte, x, lanes), new), steps, byte)
            else:
                store(y, at, fma(keep, load(y, at, lanes), new))
            mass = splat(degree[i], zero)
            squares, size = fma(mass * residual, residual, squares), fma(mass * own, own, size)
            slack = splat(
                slacks[np.uint64(min(indptr[np.uint64(row + 1)] - indptr[i], _RUN))], zero
            )
            largest = maximum(largest, fma(slack, maximum(abs(averaged), abs(own)), abs(residual)))
        store(products, 0, squares)
        store(products, width, size)
        store(products, 2 * width, largest)
        for lane in range(width):
            norms[0, lane] += products[0, lane]
            norms[1, lane] += products[1, lane]
            norms[2, lane] = max(norms[2, lane], products[2, lane])
    return norms


@kernel
def weighted_means(indptr: Array, indices: Array, weights: Array, rows: Array, x: Array) -> Array:
    """Return D^-1 W x in the given rows of a block: what each one's neighbours say."""
    means = np.zeros((len(rows), x.shape[1]))
    for i, row in enumerate(rows):
        degree = 0.0
        for e in range(indptr[row], indptr[row + 1]):
            weight = weights[e] if len(weights) else 1.0
            degree += weight
            for lane in range(x.shape[1]):
                means[i, lane] += weight * x[indices[e], lane]
        for lane in range(x.shape[1] if degree > 0 else 0):
            means[i, lane] /= degree
    return means


@kernel
def scale_rows(source: Array, factor: Array, target: Array) -> None:
    """Set target = diag(factor) · source, in the columns that both have."""
    for row in range(len(factor)):
        for lane in range(min(source.shape[1], target.shape[1])):
            target[row, lane] = source[row, lane] * factor[row]
