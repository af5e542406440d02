"""An order of the nodes that keeps neighbours close, from a few sampled neighbours of each."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, prefetch

_AHEAD = 16


@kernel
def sample_neighbours(sources: Array, targets: Array, table: Array, seen: Array) -> None:
    """Keep a reservoir sample of each node's neighbours in its row of `table`."""
    width, last = table.shape[1], len(sources) - 1
    for e in range(len(sources)):
        for later in (sources[min(e + _AHEAD, last)], targets[min(e + _AHEAD, last)]):
            prefetch(table, later * width)
            prefetch(seen, later)
        node, other = sources[e], targets[e]
        for _ in range(2):
            count = seen[node]
            seen[node] = min(count + 1, 255)
            draw = (np.int64(node) * 40503 + np.int64(other)) * 2654435761 >> 8 & 0xFFFF
            place = count if count < width else draw * (count + 1) >> 16
            if place < width:
                table[node, place] = other
            node, other = other, node


@kernel
def vote(table: Array, seen: Array, clusters: Array, lanes: Lanes) -> int:
    """Move each node to the commonest cluster in its sample. Returns how many moved.

    Ties go to the lowest cluster, which lets clusters form in a few rounds.
    """
    width, moved = len(lanes), 0
    heard = np.empty(width, np.int32)
    for node in range(len(table)):
        later = min(node + _AHEAD // 2, len(table) - 1)
        for a in range(width):
            prefetch(clusters, table[later, a])
            heard[a] = clusters[table[node, a]] if a < seen[node] else -1 - a
        best = -1
        for a in range(width):
            votes = 0
            for b in range(width):
                votes += heard[b] == heard[a]
            best = max(best, votes << 32 | 0x7FFFFFFF - heard[a] if heard[a] >= 0 else -1)
        if best >= 0:
            cluster = 0x7FFFFFFF - (best & 0xFFFFFFFF)
            moved += cluster != clusters[node]
            clusters[node] = cluster
    return moved


@kernel
def walk_clusters(table: Array, seen: Array, clusters: Array) -> Array:
    """Return the nodes cluster by cluster, the clusters in breadth-first order."""
    nodes, width = table.shape
    starts, members = np.zeros(nodes + 1, np.int32), np.empty(nodes, np.int32)
    for node in range(nodes):
        starts[clusters[node]] += 1
    for cluster in range(nodes):
        starts[cluster + 1] += starts[cluster]
    for node in range(nodes - 1, -1, -1):
        starts[clusters[node]] -= 1
        members[starts[clusters[node]]] = node
    order, done = np.empty(nodes, np.int32), np.zeros(nodes, np.bool_)
    placed, visited, unplaced = 0, 0, 0
    while placed < nodes:
        if visited + 2 * _AHEAD < placed:
            prefetch(table, order[visited + 2 * _AHEAD] * width)
            for link in range(min(width, 2)):
                prefetch(clusters, table[order[visited + _AHEAD], link])
        afresh = visited == placed  # in another component
        node = unplaced if afresh else order[visited]
        for link in range(1 if afresh else min(seen[node], width, 2)):
            cluster = clusters[node if afresh else table[node, link]]
            if not done[cluster]:
                done[cluster] = True
                for place in range(starts[cluster], starts[cluster + 1]):
                    order[placed] = members[place]
                    placed += 1
        unplaced, visited = unplaced + afresh, visited + (not afresh)
    return order
