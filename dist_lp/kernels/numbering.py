"""Grouping and numbering texts that lie end to end in `data`, with the sizes `lengths`."""

import secrets

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import prefetch

_AHEAD = 16
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@kernel
def group_texts(
    lengths: Array, data: Array, groups: Array, count: int
) -> tuple[Array, Array, Array, Array]:
    """Put the texts in the order of their `groups`, of which there are `count`.

    Returns the lengths, the data, each group's first text and first byte, and each text's place.
    """
    starts = np.zeros((count + 1, 2), np.int64)
    for row in range(len(lengths)):
        starts[groups[row] + 1, 0] += 1
        starts[groups[row] + 1, 1] += lengths[row]
    for group in range(count):
        starts[group + 1, 0] += starts[group, 0]
        starts[group + 1, 1] += starts[group, 1]
    cursor, places = starts.copy(), np.empty(len(lengths), np.int32)
    new_lengths, new_data, source = np.empty_like(lengths), np.empty_like(data), np.uint64(0)
    for row in range(len(lengths)):
        own, length = np.uint64(groups[row]), np.int64(lengths[row])
        place, target = cursor[own, 0], cursor[own, 1]
        places[row], new_lengths[np.uint64(place)] = place, length
        stop = target + length
        cursor[own, 0], cursor[own, 1] = place + 1, stop
        while target < stop:
            new_data[np.uint64(target)] = data[source]
            target, source = target + 1, source + np.uint64(1)
    return new_lengths, new_data, starts, places


def distinct_texts(offsets: Array, padded: Array) -> tuple[Array, Array]:
    """Return a code for each text, and the first text with each code. 8 bytes follow the last."""
    words: Array = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    keys = _keys(offsets, words, np.uint64(secrets.randbits(64)))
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
def _keys(offsets: Array, words: Array, salt: np.uint64) -> Array:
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
