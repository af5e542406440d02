"""The halo of a partition, which owns the slots from `first` up to `stop`, and steps of its rows.

A rounded step is code · 2^-shift · unit. Each entry has a code of 8 bits, each row a shift, and
each column a unit. A row travels as its shift and then its codes.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, converted, greatest, load, prefetch, splat, store

_MOST_SHIFT = 100  # a row that is smaller still takes no step
_AHEAD = 16
_TINY = 2.0**-120
_UP, _DOWN = 2.0 ** np.arange(_MOST_SHIFT + 1), 0.5 ** np.arange(_MOST_SHIFT + 1)


@kernel
def foreign_columns(
    indptr: Array, indices: Array, owners: Array, block_rows: int, rank: int, linked: Array
) -> Array:
    """Return a block's columns in other partitions, with repeats. `owners` has each block's.

    Sets in `linked`, by partition and row of the block, whether the row has an entry there.
    """
    found, count, size = np.empty(len(indices) + 1, np.int32), np.uint64(0), np.uint32(block_rows)
    for row in range(np.uint64(len(indptr) - 1)):
        e, end = np.uint64(indptr[row]), np.uint64(indptr[row + np.uint64(1)])
        while e < end:
            owner = owners[np.uint32(indices[e]) // size]
            linked[owner, row], found[count] = True, indices[e]
            count += np.uint64(owner != rank)  # a branch would mispredict
            e += np.uint64(1)
    return found[:count].copy()


@kernel
def renumber(slots: Array, first: int, stop: int, halo: Array, starts: Array, shift: int) -> Array:
    """Number the partition's own slots from 0, and the rising slots of its `halo` after them.

    `starts[n]` is the place in `halo` of the first slot from n · 2^shift on.
    """
    rows, foreign, count = np.empty_like(slots), np.empty(len(slots) + 1, np.uint32), np.uint64(0)
    for place in range(np.uint64(len(slots))):
        rows[place], foreign[count] = slots[place] - first, place
        count += np.uint64(np.uint64(slots[place] - first) >= np.uint64(stop - first))
    last = int(np.int64(count)) - 1
    for number in range(last + 1):
        prefetch(starts, slots[foreign[min(number + 2 * _AHEAD, last)]] >> shift)
        prefetch(halo, starts[slots[foreign[min(number + _AHEAD, last)]] >> shift])
        slot = slots[foreign[number]]
        low = int(starts[slot >> shift])
        left = starts[(slot >> shift) + 1] - low
        while left > 4:
            low += left // 2 * (halo[low + left // 2] <= slot)
            left -= left // 2
        below = 0
        for step in range(3):
            below += halo[min(low + step, len(halo) - 1)] < slot
        rows[foreign[number]] = stop - first + low + below
    return rows


@kernel
def round_steps(steps: Array, units: Array, codes: Array, shifts: Array, lanes: Lanes) -> None:
    """Round `steps` in place, and fill the other arrays.

    A column's unit is its 1-norm, so that a small column is not lost beside a large one.
    """
    width = len(lanes)
    sums = splat(0, load(units, 0, lanes))
    for row in range(len(steps)):
        sums = sums + abs(load(steps, row * width, lanes))
    store(units, 0, sums)
    for lane in range(width):
        usable = units[lane] > (_TINY if steps.itemsize == 4 else _TINY**8)
        units[lane] = 1 / units[lane] if usable else 0
    inverse = load(units, 0, lanes)
    store(units, 0, sums)
    for row in range(len(steps)):
        shares = load(steps, row * width, lanes) * inverse
        largest = np.float32(greatest(abs(shares)) * 1.01)  # so that no code rounds up to 128
        exponent = (int(largest.view(np.int32)) >> 23) - 127  # of a float's bits, 23 are lower
        shift = min(6 - exponent, _MOST_SHIFT) if exponent <= 6 else 0
        rounded = converted(shares * splat(_UP[shift], sums), codes)
        shifts[row] = shift
        store(codes, row * width, rounded)
        store(steps, row * width, converted(rounded, steps) * splat(_DOWN[shift], sums) * sums)


@kernel
def pack_steps(
    codes: Array, shifts: Array, rows: Array, first: int, size: int, packed: Array, lanes: Lanes
) -> None:
    """Give each of these rows `size` bytes of `packed`, which has room for all lanes of the last.

    Row 0 of `codes` is row `first`.
    """
    for place, row in enumerate(rows):
        packed[np.uint64(place * size)] = shifts[np.uint64(row - first)]
        store(packed, place * size + 1, load(codes, (row - first) * len(lanes), lanes))


@kernel
def add_packed(packed: Array, size: int, units: Array, x: Array, lanes: Lanes) -> None:
    """Add a step to each row of `x`, to the bit as `round_steps` has left it with its owner."""
    unit = load(units, 0, lanes)
    for row in range(len(x)):
        codes = converted(load(packed, row * size + 1, lanes), x)
        step = codes * splat(_DOWN[np.uint8(packed[np.uint64(row * size)])], unit) * unit
        store(x, row * len(lanes), load(x, row * len(lanes), lanes) + step)
