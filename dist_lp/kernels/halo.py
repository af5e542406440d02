"""Numbering the halo of a partition, which owns the slots from `first` up to `stop`.

The halo is a set of slots, kept as a bitmap in words of 32. `before` counts the bits that are set
before each word, so a slot's place in the set takes two look-ups.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel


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
def copy_rows(source: Array, rows: Array, target: Array) -> None:
    """Copy these rows of `source`, or else its first ones, in the columns that both have."""
    width = np.uint64(min(source.shape[1], target.shape[1]))
    for place in range(np.uint64(len(target))):
        row, lane = np.uint64(rows[place]) if len(rows) else place, np.uint64(0)
        while lane < width:
            target[place, lane] = source[row, lane]
            lane += np.uint64(1)
