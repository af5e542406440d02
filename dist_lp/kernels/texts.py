"""Kernels for texts in Arrow's layout: text i is `data[offsets[i] : offsets[i + 1]]`."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel


@kernel
def _shared(one: Array, start: int, other: Array, other_start: int, most: int) -> int:
    """Count the bytes, up to `most`, with which two texts begin alike."""
    count = 0
    while count < most and one[start + count] == other[other_start + count]:
        count += 1
    return count


@kernel
def _key(data: Array, start: int, stop: int) -> int:
    """Return a text's first 7 bytes as a number, which sorts as they do."""
    key = 0
    for at in range(start, start + 7):
        key = key << 8 | (np.int64(data[at]) if at < stop else 0)  # type: ignore[assignment]
    return key


@kernel
def search_texts(cut_offsets: Array, cuts: Array, offsets: Array, data: Array) -> Array:
    """Count, for each text, the sorted `cuts` (at least one) that are not above it, bytewise.

    The few bytes that follow the cuts' common prefix settle most searches without a branch.
    """
    count, first = len(cut_offsets) - 1, cut_offsets[0]
    shortest = min(cut_offsets[1] - first, cut_offsets[count] - cut_offsets[count - 1])
    prefix = _shared(cuts, first, cuts, cut_offsets[count - 1], shortest)
    keys, found = np.empty(count, np.int64), np.empty(len(offsets) - 1, np.int32)
    for cut in range(count):
        keys[cut] = _key(cuts, cut_offsets[cut] + prefix, cut_offsets[cut + 1])
    for row in range(len(found)):
        start, size, low, high = offsets[row], offsets[row + 1] - offsets[row], 0, count
        if _shared(data, start, cuts, first, min(prefix, size)) == prefix:
            key, left = _key(data, start + prefix, start + size), count
            while left > 1:
                low += left // 2 * (keys[low + left // 2] < key)  # a branch would mispredict
                left -= left // 2
            low = high = low + (keys[low] < key)
            while high < count and keys[high] == key:
                high += 1
        while low < high:
            middle = (low + high) // 2
            cut, length = cut_offsets[middle], cut_offsets[middle + 1] - cut_offsets[middle]
            same = _shared(data, start, cuts, cut, min(size, length))
            if same == length or (same < size and data[start + same] > cuts[cut + same]):
                low = middle + 1
            else:
                high = middle
        found[row] = low
    return found


@kernel
def hash_texts(offsets: Array, data: Array) -> Array:
    """Return the 64-bit hashes from which the id index starts. storage/format.md fixes them."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(0)
        for at in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(data[at])) * np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(29)
        hashes[row] = state
    return hashes
