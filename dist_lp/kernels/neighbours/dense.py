"""Exact neighbours among dense rows.

A float32 product only rules pairs out: it is lowered by more than its worst rounding error, so
it never exceeds the key. The few pairs left get their key from direct differences in float64,
by one function whose result depends on the two rows alone.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer
from dist_lp.kernels.neighbours.simd import (
    EIGHT,
    bare_kernel,
    converted,
    inlined,
    lowest_bit,
    minimum,
    zeros,
)
from dist_lp.kernels.neighbours.tiles import (
    STRIP,
    Tile,
    clear_line,
    guess_cut,
    multiply,
    shift_row,
    transpose_line,
)
from dist_lp.kernels.vectors import Lanes, below, fma, load, maximum, prefetch, splat, total

FARTHEST = 1e300
_SINGLE_LIMIT = 1e36  # of a squared norm whose products fit float32


class DenseRows(NamedTuple):
    values: Array  # float32 or float64
    squares: Array  # |row|², for the cosine metric alone
    tags: Array
    scale: float  # 1 / the unit of distance
    cosine: bool


@inlined
def cosine_key(dot: float, squares: float) -> float:
    """Return the squared distance between the rows' unit vectors: 2 - 2 cos."""
    key: float = 2 - 2 * dot / np.sqrt(squares)
    return key if key > 2e-15 else 0.0


@inlined
def _dot(a: Array, i: int, b: Array, j: int) -> float:
    columns, sums = a.shape[1], zeros(np.float64, EIGHT)
    for t in range(0, columns - 7, 8):
        x = converted(load(a, i * columns + t, EIGHT), np.float64)
        sums = fma(x, converted(load(b, j * columns + t, EIGHT), np.float64), sums)
    dot: float = total(sums)
    for t in range(columns & ~7, columns):
        dot += np.float64(a[i, t]) * np.float64(b[j, t])
    return dot


@inlined
def _key(a: DenseRows, i: int, b: DenseRows, j: int) -> float:
    if a.cosine:
        return cosine_key(_dot(a.values, i, b.values, j), a.squares[i] * b.squares[j])
    columns, sums = a.values.shape[1], zeros(np.float64, EIGHT)
    scale = splat(a.scale, sums)
    for t in range(0, columns - 7, 8):
        x = converted(load(a.values, i * columns + t, EIGHT), np.float64)
        x = (x - converted(load(b.values, j * columns + t, EIGHT), np.float64)) * scale
        sums = fma(x, x, sums)
    key: float = total(sums)
    for t in range(columns & ~7, columns):
        x = (np.float64(a.values[i, t]) - np.float64(b.values[j, t])) * a.scale
        key += x * x
    return min(key, FARTHEST)


@bare_kernel
def row_squares(values: Array, squares: Array) -> None:
    for i in range(len(values)):
        squares[i] = _dot(values, i, values, i)


@bare_kernel
def pair_keys(a: DenseRows, left: Array, b: DenseRows, right: Array, keys: Array) -> None:
    for e in range(len(keys)):
        keys[e] = _key(a, left[e], b, right[e])


@inlined
def _gain(rows: DenseRows, i: int) -> float:
    return 1 / np.sqrt(rows.squares[i]) if rows.cosine else rows.scale


@inlined
def _raised(bound: float) -> np.float32:
    """Return a float32 that is safely above a bound."""
    return np.float32(bound * (1 + 1e-6) + 1e-12)


@inlined
def _load_line(rows: DenseRows, i: int, factor: float, tile: Tile, line: int) -> float:
    """Return the row's norm, lowered by its share of the rounding error of a whole product."""
    norm = shift_row(rows.values, i, _gain(rows, i), factor, tile, line)
    if norm < _SINGLE_LIMIT:
        return norm * (1 - (2 * len(tile.centre) + 32) * 2.0**-24)
    clear_line(tile, line)
    return -np.inf


@inlined
def _pack(hosts: DenseRows, lists: Lists, members: Array, tile: Tile, width: Lanes) -> None:
    """Fill the panels. The centre is the median of three rows, which one outlier cannot move."""
    a, b, c = members[0], members[len(members) // 2], members[len(members) - 1]
    gain_a, gain_b, gain_c = _gain(hosts, a), _gain(hosts, b), _gain(hosts, c)
    for t in range(len(tile.centre)):
        x, y = hosts.values[a, t] * gain_a, hosts.values[b, t] * gain_b
        tile.centre[t] = max(min(x, y), min(max(x, y), hosts.values[c, t] * gain_c))
    for place in range(len(members)):
        tile.norms[place] = _load_line(hosts, members[place], 1.0, tile, 0)
        tile.bounds[place] = _raised(lists.bounds[members[place]])
        transpose_line(tile, place, width)
    for place in range(len(members), -(-len(members) // len(width)) * len(width)):
        tile.norms[place] = np.inf  # so no square of an unused place is below any limit


@inlined
def _load_strip(guests: DenseRows, lists: Lists, visitors: Array, first: int, tile: Tile) -> None:
    columns, k = len(tile.centre), lists.keys.shape[1]
    for line in range(STRIP):
        if first + line + STRIP < len(visitors):
            i = visitors[first + line + STRIP]
            for t in range(0, min(columns + 15, 128), 16):
                prefetch(guests.values, i * columns + t)
            prefetch(guests.tags, i)
            prefetch(lists.bounds, i)
            prefetch(lists.counts, i)
            for e in (i * k, i * k + k - 1):
                prefetch(lists.keys, e)
                prefetch(lists.tags, e)
        tile.strip_norms[line] = np.inf
        if first + line < len(visitors):
            tile.strip_norms[line] = _load_line(guests, visitors[first + line], -2.0, tile, line)


@bare_kernel
def meet(
    hosts: DenseRows,
    host_lists: Lists,
    homes: Groups,
    guests: DenseRows,
    guest_lists: Lists,
    visits: Groups,
    mutual: bool,
    tile: Tile,
    width: Lanes,
) -> None:
    """Offer each host of a group and each guest of that group to each other.

    If `mutual`, the guests are the hosts themselves.
    """
    size = len(tile.norms)
    for group in range(len(homes.starts) - 1):
        for start in range(homes.starts[group], homes.starts[group + 1], size):
            members = homes.rows[start : min(start + size, homes.starts[group + 1])]
            visitors = visits.rows[
                start if mutual else visits.starts[group] : visits.starts[group + 1]
            ]
            if len(visitors):
                _pack(hosts, host_lists, members, tile, width)
            for first in range(0, len(visitors), STRIP):
                _load_strip(guests, guest_lists, visitors, first, tile)
                for place in range(0, len(members), len(width)):
                    multiply(tile, place, width)
                for turn in range(first, min(first + STRIP, len(visitors))):
                    i, at_home = visitors[turn], mutual and turn < len(members)
                    guest = (guests, guest_lists, i, turn - first)
                    _sift(hosts, host_lists, members, guest, not at_home, tile, width)
                    if at_home:
                        tile.bounds[turn] = _raised(guest_lists.bounds[i])


@inlined
def _sift(
    hosts: DenseRows,
    host_lists: Lists,
    members: Array,
    guest: tuple[DenseRows, Lists, int, int],
    both: bool,
    tile: Tile,
    width: Lanes,
) -> None:
    """Give a key to each pair of a guest that could enter its list or, if `both`, a host's.

    An empty list would take most of the first pairs, only to drop them again. So it is first
    given those below a cut, which are about the nearest.
    """
    guests, lists, i, line = guest
    bound, first = _raised(lists.bounds[i]), line * len(tile.norms)
    done, cut = np.float32(-np.inf), np.float32(np.inf)
    if bound == np.inf:
        cut = guess_cut(tile, line, len(members), lists.keys.shape[1] + 1, width)
    while True:
        for panel in range(0, len(members), len(width)):
            squares = load(tile.squares, first + panel, width)
            limits = splat(bound, squares)
            if both:
                limits = maximum(limits, load(tile.bounds, panel, width))
            hits = below(squares, minimum(limits, splat(cut, squares)))
            hits &= ~below(squares, splat(done, squares))
            while hits:
                place = panel + lowest_bit(hits)
                hits &= hits - 1
                j = members[place]
                if hosts.tags[j] == guests.tags[i]:
                    continue
                key = _key(guests, i, hosts, j)
                offer(lists, i, key, hosts.tags[j])
                bound = _raised(lists.bounds[i])
                if both:
                    offer(host_lists, j, key, guests.tags[i])
                    tile.bounds[place] = _raised(host_lists.bounds[j])
        if cut == np.inf:
            return
        done, cut = cut, np.float32(np.inf)
