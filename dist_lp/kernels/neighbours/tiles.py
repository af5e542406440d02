"""Squared distances |a|² + |b|² - 2 a·b in float32, between six rows and one panel at a time.

A panel is a few rows, transposed, so that each product is a broadcast and a multiply-add.
"""

from typing import Any, NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array, aligned_zeros
from dist_lp.kernels.neighbours.simd import (
    EIGHT,
    PANEL,
    converted,
    count_bits,
    inlined,
    minimum,
    zeros,
)
from dist_lp.kernels.vectors import Lanes, below, fma, load, splat, store, total

STRIP = 6
_CACHE_BYTES = 400_000


class Tile(NamedTuple):
    """Working memory of one call."""

    centre: Array
    strip: Array  # STRIP rows, times -2
    strip_norms: Array
    panels: Array
    norms: Array  # of the panels' rows
    bounds: Array
    squares: Array  # STRIP rows of results
    spare: Array  # one vector

    @classmethod
    def of(cls, columns: int, rows: int) -> "Tile":
        """Return space for `rows` rows in panels, or for as many as stay in the cache."""
        rows = min(rows, max(128, _CACHE_BYTES // (4 * columns)))
        rows = max(1, -(-rows // len(PANEL))) * len(PANEL)
        sizes = (STRIP * columns, STRIP, rows * columns, rows, rows, STRIP * rows, len(PANEL))
        return cls(np.zeros(columns), *(aligned_zeros((1, n), np.float32)[0] for n in sizes))


@inlined
def shift_row(values: Array, row: int, gain: float, factor: float, tile: Tile, line: int) -> float:
    """Put factor · (gain · row - centre) in a line of the strip. Return |gain · row - centre|²."""
    columns = values.shape[1]
    sums = zeros(np.float64, EIGHT)
    gains, factors = splat(gain, sums), splat(factor, sums)
    for t in range(0, columns - 7, 8):
        x = converted(load(values, row * columns + t, EIGHT), np.float64)
        x = x * gains - load(tile.centre, t, EIGHT)
        sums = fma(x, x, sums)
        store(tile.strip, line * columns + t, converted(x * factors, np.float32))
    norm: float = total(sums)
    for t in range(columns & ~7, columns):
        x = values[row, t] * gain - tile.centre[t]
        norm += x * x
        tile.strip[line * columns + t] = x * factor
    return norm


@inlined
def clear_line(tile: Tile, line: int) -> None:
    columns = len(tile.centre)
    for t in range(columns):
        tile.strip[line * columns + t] = 0


@inlined
def transpose_line(tile: Tile, place: int, width: Lanes) -> None:
    """Move the strip's first line to a place in the panels."""
    columns, lanes = len(tile.centre), len(width)
    first = place // lanes * lanes * columns + place % lanes
    for t in range(columns):
        tile.panels[np.uint64(first + t * lanes)] = tile.strip[np.uint64(t)]


@inlined
def multiply(tile: Tile, place: int, width: Lanes) -> None:
    """Set the squares of each line of the strip against the panel that starts at `place`."""
    columns, strip, norms = len(tile.centre), tile.strip, tile.strip_norms
    b = load(tile.norms, place, width)
    s0, s1, s2 = b + splat(norms[0], b), b + splat(norms[1], b), b + splat(norms[2], b)
    s3, s4, s5 = b + splat(norms[3], b), b + splat(norms[4], b), b + splat(norms[5], b)
    for t in range(columns):
        b = load(tile.panels, place * columns + t * len(width), width)
        s0 = fma(splat(strip[np.uint64(t)], b), b, s0)
        s1 = fma(splat(strip[np.uint64(t + columns)], b), b, s1)
        s2 = fma(splat(strip[np.uint64(t + 2 * columns)], b), b, s2)
        s3 = fma(splat(strip[np.uint64(t + 3 * columns)], b), b, s3)
        s4 = fma(splat(strip[np.uint64(t + 4 * columns)], b), b, s4)
        s5 = fma(splat(strip[np.uint64(t + 5 * columns)], b), b, s5)
    size = len(tile.norms)
    store(tile.squares, place, s0)
    store(tile.squares, place + size, s1)
    store(tile.squares, place + 2 * size, s2)
    store(tile.squares, place + 3 * size, s3)
    store(tile.squares, place + 4 * size, s4)
    store(tile.squares, place + 5 * size, s5)


@inlined
def guess_cut(tile: Tile, line: int, rows: int, count: int, width: Lanes) -> Any:
    """Return a value that `count` squares of a line are below, and seldom many more."""
    first = line * len(tile.norms)
    least = load(tile.squares, first, width)
    for panel in range(len(width), rows, len(width)):
        least = minimum(least, load(tile.squares, first + panel, width))
    store(tile.spare, 0, least)
    cut = np.float32(np.inf)
    for lane in range(len(width)):
        enough = count_bits(below(least, splat(tile.spare[lane], least))) >= count
        cut = min(cut, tile.spare[lane] if enough else np.float32(np.inf))
    return cut
