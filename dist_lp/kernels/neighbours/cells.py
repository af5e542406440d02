"""Kernels of k-means. They work on sketches: float32 rows that stand in for the points.

Squared distances |a|² + |b|² - 2 a·b are worked out between a strip of six rows and a panel of
transposed centres at a time, so that each product is a broadcast and a multiply-add.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array, aligned_zeros
from dist_lp.kernels.neighbours import codes
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.simd import (
    EIGHT,
    PANEL,
    STRIP,
    as_index,
    bare_kernel,
    inlined,
    minimum_above,
    numbered,
    smallest,
    zeros,
)
from dist_lp.kernels.vectors import fma, lanes, load, prefetch, splat, store, total

# A choice is a squared distance's float32 bits · 2³² + a centre, so choices sort by distance.
NO_CHOICE = 0x7F800000_FFFFFFFF  # infinitely far, and centre -1
_LIMIT = 1e14  # of a sketch's entries, so that no square overflows
_NEAR, _FAR = 1e-30, 3e38  # the first keeps squares from being subnormal
_LANES = lanes(PANEL)
_PLACES = 1024  # the most centres in a tile: a square's last 10 bits hold its centre's place


class CentreTile(NamedTuple):
    """The working memory of `choose`."""

    origin: Array  # taken from rows and centres, so that their products lose less to rounding
    strip: Array
    strip_norms: Array
    panels: Array
    norms: Array  # of the centres in the panels
    squares: Array  # for each line of the strip, and each centre

    @classmethod
    def of(cls, columns: int, centres: int) -> "CentreTile":
        size = max(1, -(-min(centres, _PLACES) // PANEL)) * PANEL
        shapes = (STRIP, columns), (1, STRIP), (1, size * columns), (1, size), (STRIP, size)
        return cls(
            np.zeros(columns, np.float32), *(aligned_zeros(shape, np.float32) for shape in shapes)
        )


@bare_kernel
def sketch_dense(values: Array, gains: Array, origin: Array, sketch: Array) -> None:
    for i in range(len(values)):
        for t in range(values.shape[1]):
            sketch[i, t] = min(max(values[i, t] * gains[i] - origin[t], -_LIMIT), _LIMIT)


@bare_kernel
def project(values: Array, gains: Array, axes: Array, tile: codes.Tile, sketch: Array) -> None:
    """Set the sketches to the rows' products with the axes, from the 8-bit codes of both.

    The tile's centre is the origin. With lengths of 0, its squares are -2 times the products.
    """
    size, facts = tile.squares.shape[1], tile.facts
    for axis in range(axes.shape[1]):
        for t in range(len(axes)):
            tile.shifted[t] = axes[t, axis]
        codes.encode(tile.shifted, as_index(0), tile.codes, as_index(0), facts, axis)
        codes.move_to_panel(tile, axis)
        facts[codes.SQUARE, axis] = 0
    for first in range(0, len(values), STRIP):
        lines = min(STRIP, len(values) - first)
        for line in range(lines):
            codes.shift(values, first + line, gains[first + line], tile.centre, tile.shifted)
            codes.encode(
                tile.shifted, as_index(codes.LARGEST), tile.codes, line, facts, size + line
            )
            facts[codes.SQUARE, size + line] = 0
        codes.multiply(tile.quads, tile.panels, tile.offsets, facts, tile.squares, axes.shape[1])
        for line in range(lines):
            for axis in range(axes.shape[1]):
                sketch[first + line, axis] = min(
                    max(tile.squares[line, axis] / -2, -_LIMIT), _LIMIT
                )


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
    centre_groups: Groups,
    sketch: Array,
    row_groups: Groups,
    reach: float,
    chosen: Array,
    tile: CentreTile,
) -> None:
    """Improve each row's sorted choices with the centres of the groups that the row is in.

    A centre is passed over if its squared distance is above `reach` times the best one's.
    """
    size, columns = tile.squares.shape[1], sketch.shape[1]
    for group in range(len(centre_groups.starts) - 1):
        rows = row_groups.rows[row_groups.starts[group] : row_groups.starts[group + 1]]
        if not len(rows):
            continue
        a, b, c = sketch[rows[0]], sketch[rows[len(rows) // 2]], sketch[rows[len(rows) - 1]]
        for t in range(columns):  # the median of three, which one outlier cannot move
            tile.origin[t] = max(min(a[t], b[t]), min(max(a[t], b[t]), c[t]))
        end = centre_groups.starts[group + 1]
        for start in range(centre_groups.starts[group], end, size):
            members = centre_groups.rows[start : min(start + size, end)]
            for place in range(len(members)):
                tile.norms[0, place] = _shift(centres, members[place], tile, 0)
                first = place // PANEL * PANEL * columns + place % PANEL
                for t in range(columns):
                    tile.panels[0, np.uint64(first + t * PANEL)] = -2 * tile.strip[0, t]
            for place in range(len(members), -(-len(members) // PANEL) * PANEL):
                tile.norms[0, place] = _FAR
            for first in range(0, len(rows), STRIP):
                lines = min(STRIP, len(rows) - first)
                for line in range(lines):
                    later = rows[min(first + line + STRIP, len(rows) - 1)]
                    for t in range(0, columns + 15, 16):
                        prefetch(sketch, later * columns + t)
                    prefetch(chosen, later * chosen.shape[1])
                    row = rows[first + line]
                    tile.strip_norms[0, line] = _shift(sketch, row, tile, line)
                for place in range(0, len(members), PANEL):
                    _multiply(tile, place)
                for line in range(lines):
                    _take_best(tile.squares, line, members, chosen, rows[first + line], reach)


@inlined
def _shift(rows: Array, i: int, tile: CentreTile, line: int) -> float:
    """Put row i less the origin in a line of the strip, and return its squared norm."""
    columns, sums = rows.shape[1], zeros(np.float32, EIGHT)
    for t in range(0, columns - 7, 8):
        x = load(rows, i * columns + t, EIGHT) - load(tile.origin, t, EIGHT)
        sums = fma(x, x, sums)
        store(tile.strip, line * columns + t, x)
    norm: float = total(sums)
    for t in range(columns & ~7, columns):
        tile.strip[line, t] = rows[i, t] - tile.origin[t]
        norm += tile.strip[line, t] * tile.strip[line, t]
    return norm


@inlined
def _multiply(tile: CentreTile, place: int) -> None:
    """Set the squares of each line of the strip against the panel that starts at `place`."""
    strip, columns = tile.strip, tile.strip.shape[1]
    s0 = s1 = s2 = s3 = s4 = s5 = load(tile.norms, place, _LANES)
    for t in range(columns):
        b = load(tile.panels, place * columns + t * PANEL, _LANES)
        s0, s1 = fma(splat(strip[0, t], b), b, s0), fma(splat(strip[1, t], b), b, s1)
        s2, s3 = fma(splat(strip[2, t], b), b, s2), fma(splat(strip[3, t], b), b, s3)
        s4, s5 = fma(splat(strip[4, t], b), b, s4), fma(splat(strip[5, t], b), b, s5)
    for line, sums in enumerate((s0, s1, s2, s3, s4, s5)):
        squares = abs(sums + splat(tile.strip_norms[0, line], sums)) + splat(_NEAR, sums)
        store(tile.squares, line * tile.squares.shape[1] + place, numbered(squares, place, _PLACES))


@inlined
def _take_best(
    squares: Array, line: int, members: Array, chosen: Array, row: int, reach: float
) -> None:
    """Add a line's squares to the row's choices, least first, until one is not good enough."""
    first, count, place = line * squares.shape[1], chosen.shape[1], 0
    far, taken = splat(_FAR, zeros(np.float32, _LANES)), np.float32(-1)
    for _ in range(min(count, len(members))):
        least, floor = far, splat(taken, far)
        for panel in range(0, len(members), PANEL):
            least = minimum_above(least, load(squares, first + panel, _LANES), floor)
        taken = smallest(least)
        bits = np.float32(taken).view(np.int32)
        choice = np.int64(bits & -_PLACES) << 32 | members[bits & (_PLACES - 1)]
        if choice >= chosen[row, count - 1] or _square(choice) > reach * _square(chosen[row, 0]):
            return
        while place > 0 and chosen[row, place - 1] > choice:  # a tie goes to the lower centre
            place -= 1
        while chosen[row, place] < choice:
            place += 1
        for later in range(place, count):
            chosen[row, later], choice = choice, chosen[row, later]
            if choice == NO_CHOICE:
                break


@inlined
def _square(choice: int) -> np.float32:
    return np.int32(choice >> 32).view(np.float32)
