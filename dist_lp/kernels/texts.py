"""Kernels for texts in Arrow's layout: text i is `data[offsets[i] : offsets[i + 1]]`."""

import secrets

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import prefetch

_AHEAD = 16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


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
def sort_keys(offsets: Array, data: Array) -> Array:
    """Return numbers that sort as the texts do, or tie: the bytes after their common prefix."""
    keys, prefix = np.empty(len(offsets) - 1, np.int64), offsets[1] - offsets[0]
    for row in range(len(keys)):
        most = min(prefix, offsets[row + 1] - offsets[row])
        prefix = _shared(data, offsets[0], data, offsets[row], most)
    for row in range(len(keys)):
        keys[row] = _key(data, offsets[row] + prefix, offsets[row + 1])
    return keys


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
    """Return a 64-bit hash of each text. storage/format.md fixes it."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(0)
        for at in range(offsets[row], offsets[row + 1]):
            state = (state ^ np.uint64(data[at])) * _GOLDEN
            state ^= state >> np.uint64(29)
        hashes[row] = state
    return hashes


def distinct_texts(offsets: Array, padded: Array) -> tuple[Array, Array]:
    """Return a code for each text, and the first text with each code. 8 bytes follow the last."""
    words: Array = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    keys = _hashes(offsets, words, np.uint64(secrets.randbits(64)))
    codes, bits = np.empty(len(keys), np.int32), max(4, len(keys).bit_length() - 2)
    firsts = np.empty(len(keys), np.int32)
    while (count := _encode(offsets, words, keys, bits, codes, firsts)) < 0:
        bits += 2
    return codes, firsts[:count]


@kernel
def _word(words: Array, at: int, stop: int) -> np.uint64:
    """Return the 8 bytes from `at` on, with zeros from `stop` on."""
    word: np.uint64 = words[np.uint64(at)]
    return word if stop - at >= 8 else word & np.uint64((1 << 8 * (stop - at)) - 1)


@kernel
def _hashes(offsets: Array, words: Array, salt: np.uint64) -> Array:
    """Hash the texts. Each step can be undone, so texts of one length up to 8 never collide."""
    keys = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(keys)):
        key, at = salt, offsets[row]
        while at < offsets[row + 1]:
            key = (key ^ _word(words, at, offsets[row + 1])) * _GOLDEN
            key = (key ^ key >> np.uint64(32)) * _GOLDEN
            at += 8
        keys[row] = key
    return keys


@kernel
def _encode(
    offsets: Array, words: Array, keys: Array, bits: int, codes: Array, firsts: Array
) -> int:
    """Fill `codes` and `firsts`, and count the codes. -1 if they overfill 2^`bits` places."""
    table = np.zeros((1 << bits, 2), np.int64)  # a key, and then (length + 1) << 32 | code
    count, shift, last = 0, np.uint64(64 - bits), len(keys) - 1
    for row in range(len(keys)):
        prefetch(table, 2 * np.int64(keys[min(row + _AHEAD, last)] >> shift))
        key, place = np.int64(keys[row]), np.int64(keys[row] >> shift)
        start, length = offsets[row], offsets[row + 1] - offsets[row]
        while table[place, 1]:
            if table[place, 0] == key and table[place, 1] >> 32 == length + 1:
                other = start if length <= 8 else offsets[firsts[table[place, 1] & 0xFFFFFFFF]]
                if other == start or _equal(words, start, other, length):
                    break
            place = (place + 1) & (len(table) - 1)
        if not table[place, 1]:
            if 3 * count > 2 * len(table):
                return -1
            table[place, 0], table[place, 1] = key, (length + 1) << 32 | count
            firsts[count] = row
            count += 1
        codes[row] = table[place, 1] & 0xFFFFFFFF
    return count


@kernel
def _equal(words: Array, one: int, other: int, length: int) -> bool:
    for at in range(0, length, 8):
        if _word(words, one + at, one + length) != _word(words, other + at, other + length):
            return False
    return True
