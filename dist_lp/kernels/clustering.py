"""An order of the nodes that keeps neighbours close, from a few sampled neighbours of each."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel
from dist_lp.kernels.vectors import Lanes, prefetch

_AHEAD = 64
_BATCH = 32  # nodes that vote at once, so that their reads of memory overlap


@kernel
def sample_neighbours(entries: Array, first: int, table: Array, seen: Array) -> None:
    """Keep a reservoir sample of each node's neighbours. Node `first` has row 0 of `table`."""
    width, last = table.shape[1], len(entries) - 1
    for e in range(len(entries)):
        prefetch(table, (entries[min(e + _AHEAD, last), 0] - first) * width)
        node, other = entries[e, 0], entries[e, 1]
        count = seen[node - first]
        seen[node - first] = min(count + 1, 255)
        draw = (np.int64(node) * 40503 + np.int64(other)) * 2654435761 >> 8 & 0xFFFF
        place = count if count < width else draw * (count + 1) >> 16
        if place < width:
            table[node - first, place] = other


@kernel
def count_members(clusters: Array, sizes: Array) -> None:
    for cluster in clusters:
        sizes[np.uint32(cluster)] += 1


@kernel
def vote(
    table: Array, seen: Array, first: int, clusters: Array, sizes: Array, most: int, lanes: Lanes
) -> int:
    """Move each node to the commonest cluster in its sample. Returns how many moved.

    Ties go to the lowest cluster, which lets clusters form in a few rounds. One that has `most`
    nodes takes no more, or it would spread over the whole graph.
    """
    width, moved, own = len(lanes), 0, clusters[first:]
    ballots, wanted = np.empty((_BATCH, width), np.int32), np.empty(_BATCH, np.uint32)
    for start in range(0, len(table), _BATCH):
        nodes = range(np.uint64(start), np.uint64(min(start + _BATCH, len(table))))
        for place, node in enumerate(nodes):
            later = min(start + place + _BATCH, len(table) - 1)
            for a in range(width):
                prefetch(clusters, table[later, a])
                cluster = clusters[np.uint32(table[node, a])]
                ballots[place, a] = cluster if a < seen[node] else -1
        for place, node in enumerate(nodes):
            # The votes and the cluster share one number, whose maximum is the winner.
            best = 0x7FFFFFFF - int(own[node])
            for a in range(width):
                votes, cluster = 0, ballots[place, a]
                for b in range(width):
                    votes += ballots[place, b] == cluster
                best = max(best, votes << 32 | 0x7FFFFFFF - cluster if cluster >= 0 else -1)
            wanted[place] = 0x7FFFFFFF - (best & 0xFFFFFFFF)
            prefetch(sizes, wanted[place])
            prefetch(sizes, own[node])
        for place, node in enumerate(nodes):
            old, new = np.uint32(own[node]), wanted[place]
            moves = (new != old) & (sizes[new] < most)  # a branch would mispredict
            own[node] = new if moves else old
            moved += moves
            sizes[old] -= moves
            sizes[new] += moves
    return moved


@kernel
def number_clusters(clusters: Array) -> int:
    """Number the clusters from 0, in place, and return how many there are."""
    numbers, count = np.zeros(len(clusters), np.int32), 0
    for cluster in clusters:
        numbers[cluster] = 1
    for cluster in range(len(numbers)):
        used = numbers[cluster]
        numbers[cluster] = count
        count += used
    for node in range(len(clusters)):
        clusters[node] = numbers[clusters[node]]
    return count


@kernel
def cluster_links(table: Array, seen: Array, first: int, clusters: Array) -> Array:
    """Return, in both directions, the pairs of clusters that each node's first two links join."""
    links, count = np.empty((4 * len(table), 2), np.int32), 0
    for node in range(len(table)):
        for link in range(min(seen[node], 2)):
            prefetch(clusters, table[min(node + _AHEAD, len(table) - 1), link])
            own, other = clusters[first + node], clusters[table[node, link]]
            links[count, 0] = links[count + 1, 1] = own
            links[count, 1] = links[count + 1, 0] = other
            count += 2 if own != other else 0
    return links[:count]


@kernel
def walk_clusters(table: Array, seen: Array) -> Array:
    """Return the clusters in breadth-first order, from a sample of each one's neighbours."""
    order, done = np.empty(len(table), np.int32), np.zeros(len(table), np.bool_)
    placed = visited = 0
    for root in range(len(table)):
        if not done[root]:
            order[placed], done[root] = root, True
            placed += 1
        while visited < placed:
            cluster = order[visited]
            visited += 1
            for link in range(min(seen[cluster], table.shape[1])):
                other = table[cluster, link]
                if not done[other]:
                    order[placed], done[other] = other, True
                    placed += 1
    return order


@kernel
def place_nodes(clusters: Array, count: int, order: Array) -> None:
    """Replace each node's cluster by its slot. Clusters follow in `order`, or else by number."""
    cursor, placed = np.zeros(count, np.int32), 0
    for cluster in clusters:
        cursor[cluster] += 1
    for place in range(count):
        cluster = order[place] if len(order) else place
        size = cursor[cluster]
        cursor[cluster] = placed
        placed += size
    for node in range(len(clusters)):
        cluster = clusters[node]
        clusters[node] = cursor[cluster]
        cursor[cluster] += 1
