"""Exact neighbours among dense rows.

The lower bounds of `codes` only rule pairs out. The few pairs left get their key from direct
differences in float64, by one function whose result depends on the two rows alone.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.neighbours.codes import (
    ERROR,
    LARGEST,
    LAST_RANK,
    RADIUS,
    RANK,
    SQUARE,
    WINDOW,
    Tile,
    encode,
    move_to_panel,
    multiply,
    shift,
)
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer
from dist_lp.kernels.neighbours.simd import (
    EIGHT,
    STRIP,
    as_index,
    bare_kernel,
    converted,
    count_bits,
    inlined,
    lane,
    lowest_bit,
    minimum,
    zeros,
)
from dist_lp.kernels.vectors import below, fma, lanes, load, maximum, prefetch, splat, total

FARTHEST = 1e300
_INFINITY = np.float32(np.inf)
_LANES = lanes(WINDOW)
_ENOUGH_HITS = 20  # after so many, a list's radius has shrunk enough to be noted again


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
    columns = a.shape[1]
    sums = other = zeros(np.float64, EIGHT)  # they take turns, so that neither waits for itself
    for t in range(0, columns - 7, 8):
        x = converted(load(a, i * columns + t, EIGHT), np.float64)
        sums, other = other, fma(x, converted(load(b, j * columns + t, EIGHT), np.float64), sums)
    dot: float = total(sums + other)
    for t in range(columns & ~7, columns):
        dot += np.float64(a[i, t]) * np.float64(b[j, t])
    return dot


@inlined
def _key(a: DenseRows, i: int, b: DenseRows, j: int) -> float:
    if a.cosine:
        return cosine_key(_dot(a.values, i, b.values, j), a.squares[i] * b.squares[j])
    columns = a.values.shape[1]
    sums = other = zeros(np.float64, EIGHT)
    scale = splat(a.scale, sums)
    for t in range(0, columns - 7, 8):
        x = converted(load(a.values, i * columns + t, EIGHT), np.float64)
        x = (x - converted(load(b.values, j * columns + t, EIGHT), np.float64)) * scale
        sums, other = other, fma(x, x, sums)
    key: float = total(sums + other)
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
def _note_list(lists: Lists, row: int, facts: Array, place: int) -> None:
    """Note the distance and the rank beyond which a row's list takes nothing.

    Only a list that is full at distance 0 has such a rank. It spares identical rows a key for
    each pair of them.
    """
    bound = lists.bounds[row]
    facts[RADIUS, place] = np.sqrt(bound) * (1 + 1e-6) + 1e-6 if bound >= 0 else -1e30
    facts[LAST_RANK, place] = np.inf if bound >= 0 else -np.inf
    if bound == 0 and lists.counts[row] == lists.tags.shape[1]:
        facts[LAST_RANK, place] = lists.tags[row, lists.tags.shape[1] - 1] >> 32


@inlined
def _load_row(rows: DenseRows, lists: Lists, row: int, tile: Tile, place: int) -> None:
    """Code a row for a candidate's place, or for a line of the strip if `place` is beyond them."""
    line = place - tile.squares.shape[1]
    shift(rows.values, row, _gain(rows, row), tile.centre, tile.shifted)
    encode(tile.shifted, LARGEST * (line >= 0), tile.codes, max(line, 0), tile.facts, place)
    tile.facts[RANK, place] = rows.tags[row] >> 32
    _note_list(lists, row, tile.facts, place)


@inlined
def _load_panels(candidates: DenseRows, lists: Lists, members: Array, tile: Tile) -> None:
    """Code the candidates. The centre is the median of three, which one outlier cannot move."""
    a, b, c = members[0], members[len(members) // 2], members[len(members) - 1]
    gain_a, gain_b, gain_c = _gain(candidates, a), _gain(candidates, b), _gain(candidates, c)
    for t in range(len(tile.centre)):
        x, y = candidates.values[a, t] * gain_a, candidates.values[b, t] * gain_b
        tile.centre[t] = max(min(x, y), min(max(x, y), candidates.values[c, t] * gain_c))
    for place in range(len(members)):
        _load_row(candidates, lists, as_index(members[place]), tile, place)
        move_to_panel(tile, place)
    for place in range(len(members), -(-len(members) // WINDOW) * WINDOW):
        tile.facts[SQUARE, place] = np.inf  # so no square of an unused place is below any limit
        for line in range(STRIP):
            tile.squares[line, place] = np.inf


@inlined
def _prefetch_row(rows: DenseRows, lists: Lists, row: int) -> None:
    columns, k = rows.values.shape[1], lists.keys.shape[1]
    for t in range(0, min(columns + 15, 128), 16):
        prefetch(rows.values, row * columns + t)
    prefetch(rows.tags, row)
    prefetch(lists.bounds, row)
    prefetch(lists.counts, row)
    for entry in (row * k, row * k + k - 1):
        prefetch(lists.keys, entry)
        prefetch(lists.tags, entry)


@bare_kernel
def compare(
    candidates: DenseRows,
    candidate_lists: Lists,
    candidate_groups: Groups,
    queries: DenseRows,
    query_lists: Lists,
    query_groups: Groups,
    same: bool,
    tile: Tile,
) -> None:
    """Offer each candidate and each query row of the same group to each other's lists.

    If `same`, the query rows are the candidates themselves, and each meets those before it. While
    lists are empty, it is cheaper for each row to see the whole tile and fill only its own list.
    """
    size, facts = tile.squares.shape[1], tile.facts
    for group in range(len(candidate_groups.starts) - 1):
        end, stop = candidate_groups.starts[group + 1], query_groups.starts[group + 1]
        for start in range(candidate_groups.starts[group], end, size):
            members = candidate_groups.rows[start : min(start + size, end)]
            rows = query_groups.rows[start if same else query_groups.starts[group] : stop]
            if len(rows):
                _load_panels(candidates, candidate_lists, members, tile)
            filling = facts[RADIUS, 0] == np.inf
            for first in range(0, len(rows), STRIP):
                last = min(first + STRIP, len(rows))
                for turn in range(first, last):
                    _prefetch_row(queries, query_lists, rows[min(turn + STRIP, len(rows) - 1)])
                    _load_row(queries, query_lists, as_index(rows[turn]), tile, size + turn - first)
                met = members[:last] if same and not filling else members
                multiply(tile.quads, tile.panels, tile.offsets, facts, tile.squares, len(met))
                for turn in range(first, last):
                    inside = same and turn < len(members)
                    met = members[:turn] if inside and not filling else members
                    query = (queries, query_lists, as_index(rows[turn]), turn - first)
                    _refine(candidates, candidate_lists, met, query, not (inside and filling), tile)
                    if inside:
                        _note_list(query_lists, as_index(rows[turn]), facts, turn)


@inlined
def _refine(
    candidates: DenseRows,
    candidate_lists: Lists,
    members: Array,
    query: tuple[DenseRows, Lists, int, int],
    both: bool,
    tile: Tile,
) -> None:
    """Give a key to each pair that could enter the query row's list or, if `both`, the other's.

    An empty list would take most of the first pairs, only to drop them again. So it is first
    given those below a cut, which are about the nearest.
    """
    queries, lists, i, line = query
    own, start, low, high = tile.squares.shape[1] + line, as_index(0), -_INFINITY, _INFINITY
    if tile.facts[RADIUS, own] == np.inf:
        high = _guess_cut(tile.squares, line, len(members), lists.keys.shape[1] + 1)
    while True:
        found, start = _find_hits(tile, line, start, len(members), both, low, high)
        entry = 0
        while entry < found:
            hits = tile.hits[entry]
            place, hits = (hits >> WINDOW) + lowest_bit(hits), hits & (hits - 1)
            tile.hits[entry] = hits
            entry += hits % 2**WINDOW == 0
            j = as_index(members[place])
            if candidates.tags[j] == queries.tags[i]:
                continue
            key = _key(queries, i, candidates, j)
            offer(lists, i, key, candidates.tags[j])
            if both and key <= candidate_lists.bounds[j]:
                offer(candidate_lists, j, key, queries.tags[i])
                _note_list(candidate_lists, j, tile.facts, place)
        if start >= len(members):
            if high == np.inf:
                return
            start, low, high = 0, high, _INFINITY
        _note_list(lists, i, tile.facts, own)


@inlined
def _find_hits(
    tile: Tile, line: int, start: int, count: int, both: bool, low: np.float32, high: np.float32
) -> tuple[int, int]:
    """Find some candidates that a line cannot rule out, among its squares from `low` to `high`.

    Each window that has any gets an entry of `tile.hits`: its first place · 2³² + a bit for each
    hit. Returns the number of entries, and the place from which to go on.
    """
    facts, size, stride = tile.facts, tile.squares.shape[1], tile.facts.shape[1]
    own, found, pairs, zero = size + line, 0, 0, zeros(np.float32, _LANES)
    radius, error = splat(facts[RADIUS, own], zero), splat(facts[ERROR, own], zero)
    rank, last_rank = facts[RANK, own], facts[LAST_RANK, own]
    while start < count and pairs < _ENOUGH_HITS:
        squares = load(tile.squares, line * size + start, _LANES)
        reach = maximum(radius, load(facts, RADIUS * stride + start, _LANES)) if both else radius
        reach = reach + load(facts, ERROR * stride + start, _LANES) + error
        hits = below(squares, reach * abs(reach)) & (1 << min(count - start, WINDOW)) - 1
        if low > -np.inf or high < np.inf:
            hits &= below(squares, splat(high, zero)) & ~below(squares, splat(low, zero))
        if last_rank < np.inf:
            late = below(splat(last_rank, zero), load(facts, RANK * stride + start, _LANES))
            if both:
                late &= below(load(facts, LAST_RANK * stride + start, _LANES), splat(rank, zero))
            hits &= ~late
        tile.hits[np.uint64(found)] = start << WINDOW | hits
        found, pairs, start = found + (hits != 0), pairs + count_bits(hits), start + WINDOW
    return found, start


@inlined
def _guess_cut(squares: Array, line: int, count: int, wanted: int) -> np.float32:
    """Return a value that `wanted` squares of a line are below, and seldom many more."""
    first = line * squares.shape[1]
    least = load(squares, first, _LANES)
    for panel in range(WINDOW, count, WINDOW):
        least = minimum(least, load(squares, first + panel, _LANES))
    cut = _INFINITY
    for place in range(WINDOW):
        value = lane(least, place)
        enough = count_bits(below(least, splat(value, least))) >= wanted
        cut = min(cut, value if enough else _INFINITY)
    return cut
