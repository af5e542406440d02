"""Connected components, and nearest decided nodes, one block of rows at a time."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import prefetch

HOP = 2**32
NOWHERE = 2**30 * HOP
_AHEAD = 128  # entries by which prefetching leads


@kernel
def _root(parent: Array, node: int | np.int64) -> int | np.int64:
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


@kernel
def join_rows(parent: Array, indptr: Array, indices: Array, first: int) -> None:
    """Union each row with its neighbours. The root of a tree is its lowest node."""
    last = len(indices) - 1
    for row in range(len(indptr) - 1):
        root = _root(parent, first + row)
        for e in range(indptr[row], indptr[row + 1]):
            prefetch(parent, indices[min(e + _AHEAD, last)])
            if parent[np.uint32(indices[e])] != root:
                other = _root(parent, np.int64(indices[e]))
                parent[max(root, other)] = min(root, other)
                root = min(root, other)


@kernel
def join_forests(parent: Array, other: Array) -> None:
    """Add the unions of `other`, and leave each node pointing straight at its root."""
    for node in range(len(parent)):
        if other[node] != node:
            a, b = _root(parent, node), _root(parent, np.int64(other[node]))
            parent[max(a, b)] = min(a, b)
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]


@kernel
def join_pairs(parent: Array, ones: Array, others: Array) -> None:
    """Union these pairs, and leave each node pointing straight at its root."""
    for pair in range(len(ones)):
        a, b = _root(parent, np.int64(ones[pair])), _root(parent, np.int64(others[pair]))
        parent[max(a, b)] = min(a, b)
    for node in range(len(parent)):
        parent[node] = parent[parent[node]]


@kernel
def spread_nearest(
    indptr: Array,
    indices: Array,
    weights: Array,
    first: int,
    nearest: Array,
    stale: Array,
    size: int,
) -> None:
    """Update the block's `nearest` until it settles. An entry is hops · HOP + a value.

    A row copies the neighbour with the fewest hops, then the heaviest edge, then the least value.
    Marks in `stale` the other blocks, of `size` rows each, that border a changed row.
    """
    rows = len(indptr) - 1
    queue, queued = np.empty(rows, np.int64), np.zeros(rows, np.bool_)
    head, waiting = 0, 0
    for row in range(rows):
        if nearest[first + row] >= HOP:
            queue[waiting], queued[row] = row, True
            waiting += 1
    while waiting:
        row = queue[head]
        head = (head + 1) % rows
        waiting -= 1
        queued[row] = False
        node, before = first + row, nearest[first + row]
        best, heaviest = NOWHERE, np.inf
        for e in range(indptr[row], indptr[row + 1]):
            offer, weight = nearest[indices[e]] + HOP, weights[e] if len(weights) else 1.0
            if (offer // HOP, -weight, offer) < (best // HOP, -heaviest, best):
                best, heaviest = offer, weight
        nearest[node] = best
        if nearest[node] == before:
            continue
        for e in range(indptr[row], indptr[row + 1]):
            other = indices[e] - first
            if nearest[indices[e]] // HOP <= best // HOP:
                continue
            if not 0 <= other < rows:
                stale[indices[e] // size] = True
            elif not queued[other]:
                queue[(head + waiting) % rows], queued[other] = other, True
                waiting += 1
