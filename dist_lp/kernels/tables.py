"""Two array operations that NumPy is slow at, and that every read of the scores needs."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel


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
