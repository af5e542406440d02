"""Exact neighbours among sparse rows, by a sparse product in float64."""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.neighbours.dense import FARTHEST, cosine_key
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer
from dist_lp.kernels.neighbours.simd import bare_kernel, inlined

_HOSTS = 2048  # their sums stay in the first-level cache


class SparseRows(NamedTuple):
    """CSR with sorted columns, already divided by the unit of distance."""

    indptr: Array
    indices: Array
    data: Array
    squares: Array  # |row|²
    tags: Array
    cosine: bool


@bare_kernel
def row_squares(indptr: Array, data: Array, squares: Array) -> None:
    for i in range(len(squares)):
        squares[i] = 0
        for e in range(indptr[i], indptr[i + 1]):
            squares[i] += data[e] * data[e]


@bare_kernel
def _merge(a: SparseRows, i: int, b: SparseRows, j: int) -> tuple[float, float]:
    """Return the rows' product and their squared distance, each summed in column order."""
    e, f, dot, square = a.indptr[i], b.indptr[j], 0.0, 0.0
    while e < a.indptr[i + 1] or f < b.indptr[j + 1]:
        left = a.indices[e] if e < a.indptr[i + 1] else 2**62
        right = b.indices[f] if f < b.indptr[j + 1] else 2**62
        x = a.data[e] if left <= right else 0.0
        y = b.data[f] if right <= left else 0.0
        dot += x * y
        square += (x - y) * (x - y)
        e += left <= right
        f += right <= left
    return dot, square


@inlined
def _key(a: SparseRows, i: int, b: SparseRows, j: int, dot: float) -> float:
    """Return the key from the product, or from differences where that would cancel."""
    if a.cosine:
        return cosine_key(dot, a.squares[i] * b.squares[j])
    both = a.squares[i] + b.squares[j]
    key: float = both - 2 * dot
    return min(key if key >= 1e-3 * both else _merge(a, i, b, j)[1], FARTHEST)


@bare_kernel
def pair_keys(a: SparseRows, left: Array, b: SparseRows, right: Array, keys: Array) -> None:
    for e in range(len(keys)):
        keys[e] = _key(a, left[e], b, right[e], _merge(a, left[e], b, right[e])[0])


@kernel
def _invert(hosts: SparseRows, members: Array, spans: Array) -> tuple[Array, Array, Array]:
    """Return the members' columns, and the places and values that `spans` then finds by column."""
    size = 0
    for j in members:
        size += hosts.indptr[j + 1] - hosts.indptr[j]
    columns, used = np.empty(size, np.int64), 0
    for j in members:
        for e in range(hosts.indptr[j], hosts.indptr[j + 1]):
            columns[used] = hosts.indices[e]
            used += spans[hosts.indices[e], 1] == 0
            spans[hosts.indices[e], 1] += 1
    start = 0
    for column in columns[:used]:
        count = spans[column, 1]
        spans[column, 0], spans[column, 1] = start, start
        start += count
    places, values = np.empty(size, np.uint16), np.empty(size)
    for place, j in enumerate(members):
        for e in range(hosts.indptr[j], hosts.indptr[j + 1]):
            entry = spans[hosts.indices[e], 1]
            places[entry], values[entry] = place, hosts.data[e]
            spans[hosts.indices[e], 1] = entry + 1
    return columns[:used], places, values


@bare_kernel
def _visit(
    hosts: SparseRows,
    host_lists: Lists,
    members: Array,
    guests: SparseRows,
    guest_lists: Lists,
    i: int,
    index: tuple[Array, Array, Array],
    dots: Array,
) -> None:
    spans, places, values = index
    for place in range(len(dots)):
        dots[place] = 0
    for e in range(guests.indptr[i], guests.indptr[i + 1]):
        column, x = guests.indices[e], guests.data[e]
        for entry in range(np.uint64(spans[column, 0]), np.uint64(spans[column, 1])):
            dots[places[entry]] += x * values[entry]
    for place in range(len(members)):
        j = members[place]
        key = _key(guests, i, hosts, j, dots[place])
        wanted = key <= max(guest_lists.bounds[i], host_lists.bounds[j])
        if wanted and hosts.tags[j] != guests.tags[i]:
            offer(guest_lists, i, key, hosts.tags[j])
            offer(host_lists, j, key, guests.tags[i])


@kernel
def meet(
    hosts: SparseRows,
    host_lists: Lists,
    homes: Groups,
    guests: SparseRows,
    guest_lists: Lists,
    visits: Groups,
    mutual: bool,
    columns: int,
) -> None:
    """As the dense `meet`."""
    spans, dots = np.zeros((columns, 2), np.int64), np.empty(_HOSTS)
    for group in range(len(homes.starts) - 1):
        for start in range(homes.starts[group], homes.starts[group + 1], _HOSTS):
            members = homes.rows[start : min(start + _HOSTS, homes.starts[group + 1])]
            visitors = visits.rows[
                start if mutual else visits.starts[group] : visits.starts[group + 1]
            ]
            if not len(visitors):
                continue
            used, places, values = _invert(hosts, members, spans)
            index, sums = (spans, places, values), dots[: len(members)]
            for place, i in enumerate(visitors):
                met = members[:place] if mutual else members
                _visit(hosts, host_lists, met, guests, guest_lists, i, index, sums)
            for column in used:
                spans[column, 0], spans[column, 1] = 0, 0
