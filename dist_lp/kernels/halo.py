"""The halo of a partition, which owns the slots from `first` up to `stop`."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import prefetch

_AHEAD = 16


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
