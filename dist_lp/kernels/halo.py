"""The halo of a partition, which owns the slots from `first` up to `stop`, and steps of its rows.

The halo is a set of slots, kept as a bitmap in words of 32. `before` counts the bits that are set
before each word, so a slot's place in the set takes two look-ups.

A rounded step is code · 2^-shift · unit. Each entry has a code of 8 bits, each row a shift, and
each column a unit. A row travels as its shift and then its codes.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, converted, greatest, load, splat, store

_MOST_SHIFT = 100  # a row that is smaller still takes no step
_TINY = 2.0**-120
_UP, _DOWN = 2.0 ** np.arange(_MOST_SHIFT + 1), 0.5 ** np.arange(_MOST_SHIFT + 1)


@kernel
def mark_halo(indptr: Array, indices: Array, cuts: Array, rank: int, words: Array) -> Array:
    """Set the bits of a block's columns in other partitions, which start at the slots `cuts`.

    Returns, by partition and row of the block, whether the row has an entry in that partition.
    """
    linked = np.zeros((len(cuts) - 1, len(indptr) - 1), np.bool_)
    first, stop = cuts[rank], cuts[rank + 1]
    for row in range(len(indptr) - 1):
        start, end, owner = indptr[row], indptr[row + 1], 0
        if start == end or (indices[start] >= first and indices[end - 1] < stop):
            continue  # the columns of a row rise
        for column in indices[start:end]:
            if column < first or column >= stop:
                while column >= cuts[owner + 1]:
                    owner += 1
                linked[owner, row] = True
                words[column >> 5] |= 1 << (column & 31)
    return linked


@kernel
def _bit_count(word: int | np.int64) -> int | np.int64:
    word -= (word >> 1) & 0x55555555
    word = (word & 0x33333333) + ((word >> 2) & 0x33333333)
    return ((((word + (word >> 4)) & 0x0F0F0F0F) * 0x01010101) >> 24) & 0xFF


@kernel
def count_before(words: Array) -> Array:
    before, total = np.empty(len(words), np.int32), np.int64(0)
    for place in range(len(words)):
        before[place] = total
        total += _bit_count(np.int64(words[place]))
    return before


@kernel
def renumber(slots: Array, first: int, stop: int, words: Array, before: Array) -> Array:
    """Number the partition's own slots from 0, and those of its halo after them."""
    rows = np.empty(len(slots), np.int32)
    for place, slot in enumerate(slots):
        if first <= slot < stop:
            rows[place] = slot - first
        else:
            lower = np.int64(words[slot >> 5]) & ((1 << (slot & 31)) - 1)
            rows[place] = stop - first + before[slot >> 5] + _bit_count(lower)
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
