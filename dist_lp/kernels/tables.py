"""Reading and filling tables, where NumPy is slow or would first copy the indices to 64 bits."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.neighbours.simd import count_bits

_INTERPOLATED_ROWS = 256  # at once


@kernel
def copy_columns(source: Array, columns: Array, target: Array, places: Array) -> None:
    """Set target[: len(source), places] = source[:, columns]."""
    for start in range(0, len(source), 256):
        for j in range(len(columns)):
            column, place = np.uint64(columns[j]), np.uint64(places[j])
            for row in range(np.uint64(start), np.uint64(min(start + 256, len(source)))):
                target[row, place] = source[row, column]


@kernel
def places_in(known: Array, values: Array) -> Array:
    """Return the place of each value in the rising `known`, or len(known). Runs are quick."""
    places = np.empty(len(values), np.int32)
    place = 0
    for i in range(len(values)):
        if i == 0 or values[i] != values[i - 1]:
            place, stop = 0, len(known)
            while place < stop:
                middle = (place + stop) // 2
                place, stop = (middle + 1, stop) if known[middle] < values[i] else (place, middle)
            place = place if place < len(known) and known[place] == values[i] else len(known)
        places[i] = place
    return places


@kernel
def set_bits(words: Array, keys: Array, least: int) -> None:
    """Set the bit of each key, counted from `least`, in 64-bit words."""
    for key in keys:
        bit = np.uint64(key - least)
        words[bit >> np.uint64(6)] |= np.uint64(1) << (bit & np.uint64(63))


@kernel
def bits_before(words: Array, before: Array, keys: Array, least: int) -> Array:
    """Count the bits that are set before each key's. `before` has that count for each word."""
    counts = np.empty(len(keys), np.int32)
    for i in range(len(keys)):
        bit = np.uint64(keys[i] - least)
        word, lower = bit >> np.uint64(6), (np.uint64(1) << (bit & np.uint64(63))) - np.uint64(1)
        counts[i] = before[word] + count_bits(np.int64(words[word] & lower))
    return counts


@kernel
def look_up(table: Array, keys: Array) -> Array:
    found = np.empty(len(keys), table.dtype)
    for i in range(len(keys)):
        found[i] = table[np.uint32(keys[i])]
    return found


@kernel
def interpolate(rows: Array, offsets: Array, knots: Array, values: Array) -> None:
    """Do `np.interp` in place. Column c has the knots from `offsets[c]` to `offsets[c + 1]`.

    A batch of rows bisects step by step without a branch, so that their loads overlap.
    """
    places, wanted = np.empty(_INTERPOLATED_ROWS, np.uint64), np.empty(_INTERPOLATED_ROWS)
    for start in range(0, len(rows), _INTERPOLATED_ROWS):
        batch = rows[start : start + _INTERPOLATED_ROWS]
        for column in range(rows.shape[1]):
            first, last = offsets[column], offsets[column + 1] - 1
            for i in range(len(batch)):
                places[i], wanted[i] = first, batch[i, column]
            left = last - first + 1
            while left > 1:
                half = np.uint64(left // 2)
                for i in range(len(batch)):
                    places[i] += half * np.uint64(knots[places[i] + half] <= wanted[i])
                left -= left // 2
            for i in range(len(batch)):
                low = np.int64(places[i])
                value, beyond = values[low], wanted[i] - knots[low]
                if low < last and beyond > 0:
                    value += (values[low + 1] - value) / (knots[low + 1] - knots[low]) * beyond
                batch[i, column] = value
