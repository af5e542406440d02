"""Kernels of k-means. They work on sketches: float32 rows that stand in for the points."""

from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.simd import bare_kernel, inlined
from dist_lp.kernels.neighbours.tiles import (
    STRIP,
    Tile,
    multiply,
    shift_row,
    transpose_line,
)
from dist_lp.kernels.vectors import Lanes

# A choice is a squared distance's float32 bits · 2³² + a centre, so choices sort by distance.
NO_CHOICE = 0x7F800000_FFFFFFFF  # infinitely far, and centre -1
_LIMIT = 1e14


@bare_kernel
def sketch_dense(values: Array, gains: Array, origin: Array, sketch: Array) -> None:
    for i in range(len(values)):
        for t in range(values.shape[1]):
            sketch[i, t] = min(max(values[i, t] * gains[i] - origin[t], -_LIMIT), _LIMIT)


@bare_kernel
def sketch_sparse(indptr: Array, indices: Array, data: Array, gains: Array, sketch: Array) -> None:
    """Add each column, with a random sign, to a random one of the sketch: a count sketch."""
    for i in range(len(sketch)):
        for e in range(indptr[i], indptr[i + 1]):
            mixed = (indices[e] + 1) * 0x2545F4914F6CDD1D
            mixed = ((mixed ^ (mixed >> 29)) * 0x5851F42D4C957F2D) >> 32
            value = min(max(data[e] * gains[i], -_LIMIT), _LIMIT)
            sketch[i, (mixed >> 1) % sketch.shape[1]] += value if mixed & 1 else -value


@bare_kernel
def add_rows(sketch: Array, labels: Array, sums: Array) -> None:
    for i in range(len(sketch)):
        label = labels[i]
        for t in range(sketch.shape[1]):
            sums[label, t] += sketch[i, t]


@bare_kernel
def choose(
    centres: Array,
    homes: Groups,
    sketch: Array,
    visits: Groups,
    reach: float,
    chosen: Array,
    offers: Array,
    tile: Tile,
    width: Lanes,
) -> None:
    """Improve each row's sorted choices with the centres of the groups that it visits.

    A centre is passed over if its squared distance is above `reach` times the best one's.
    """
    size = len(tile.norms)
    for group in range(len(homes.starts) - 1):
        visitors = visits.rows[visits.starts[group] : visits.starts[group + 1]]
        for start in range(homes.starts[group], homes.starts[group + 1], size):
            if not len(visitors):
                break
            members = homes.rows[start : min(start + size, homes.starts[group + 1])]
            for t in range(len(tile.centre)):
                tile.centre[t] = centres[members[0], t]
            for place in range(len(members)):
                tile.norms[place] = shift_row(centres, members[place], 1.0, 1.0, tile, 0)
                transpose_line(tile, place, width)
            for first in range(0, len(visitors), STRIP):
                lines = min(STRIP, len(visitors) - first)
                for line in range(lines):
                    row = visitors[first + line]
                    tile.strip_norms[line] = shift_row(sketch, row, 1.0, -2.0, tile, line)
                for place in range(0, len(members), len(width)):
                    multiply(tile, place, width)
                for line in range(lines):
                    for place in range(len(members)):
                        square = np.float32(abs(tile.squares[np.uint64(line * size + place)]))
                        offers[place] = np.int64(square.view(np.int32)) << 32 | members[place]
                    _take_best(offers[: len(members)], chosen[visitors[first + line]], reach)


@inlined
def _take_best(offers: Array, choices: Array, reach: float) -> None:
    """Find the least offer above the last one, again and again: each pass is vector code."""
    if len(offers) > 2 * len(choices) > 32:
        offers = offers[: _shortlist(offers, len(choices))]
    floor: Any = 0
    for _ in range(min(len(choices), len(offers))):
        gap = np.uint64(NO_CHOICE)
        for place in range(len(offers)):  # those below the floor wrap round to huge numbers
            gap = min(gap, np.uint64(offers[place] - floor))
        best = floor + np.int64(gap)
        if best >= choices[len(choices) - 1] or _square(best) > reach * _square(choices[0]):
            return
        place = len(choices) - 1
        while place > 0 and choices[place - 1] > best:
            choices[place] = choices[place - 1]
            place -= 1
        choices[place], floor = best, best + 1


@inlined
def _shortlist(offers: Array, wanted: int) -> int:
    """Move the least offers to the front: those wanted and a few more. Return how many."""
    low, high = 0, NO_CHOICE
    for _ in range(16):
        middle, count = low + (high - low) // 2, 0
        for place in range(len(offers)):
            count += offers[place] <= middle
        low, high = (middle, high) if count < wanted else (low, middle)
    kept = 0
    for place in range(len(offers)):
        offers[kept] = offers[place]
        kept += offers[place] <= high
    return kept


@inlined
def _square(choice: int) -> np.float32:
    return np.int32(choice >> 32).view(np.float32)
