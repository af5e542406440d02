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
def count_members(clusters: Array, sizes: Array, mask: int) -> None:
    for cluster in clusters:
        sizes[np.uint32(cluster & mask)] += 1


@kernel
def tally(table: Array, seen: Array, own: Array, clusters: Array, lanes: Lanes) -> Array:
    """Return the commonest cluster in each node's sample, or its `own` if the sample is empty.

    Ties go to the lowest cluster, which lets clusters form in a few rounds.
    """
    width = len(lanes)
    ballots, wanted = np.empty((_BATCH, width), np.int32), np.empty_like(own)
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
            wanted[node] = 0x7FFFFFFF - (best & 0xFFFFFFFF)
    return wanted


@kernel
def move(own: Array, wanted: Array, sizes: Array, mask: int, most: int) -> int:
    """Move each node to the cluster that it wants. Returns how many moved.

    A cluster that has `most` nodes takes no more, or it would spread over the whole graph. Clusters
    that agree in the bits of `mask` share an entry of `sizes`.
    """
    moved, last = 0, len(own) - 1
    for node in range(len(own)):
        i, later = np.uint64(node), np.uint64(min(node + _BATCH, last))
        prefetch(sizes, wanted[later] & mask)
        prefetch(sizes, own[later] & mask)
        left, joined = np.uint32(own[i] & mask), np.uint32(wanted[i] & mask)
        moves = (wanted[i] != own[i]) & (sizes[joined] < most)  # a branch would mispredict
        own[i] = wanted[i] if moves else own[i]
        moved += moves
        sizes[left] -= moves
        sizes[joined] += moves
    return moved


@kernel
def join_clusters(
    clusters: Array, weights: Array, numbers: Array, totals: Array, count: int
) -> tuple[Array, int]:
    """Add nodes to their clusters, of which `count` have been met so far.

    Clusters get `numbers` as they are met, in place of -1, and `totals` has their weights by
    number. Returns for each node the weight before it in its cluster · 2³² + the cluster's number,
    and then the new count.
    """
    members = np.empty(len(clusters), np.int64)
    for node, cluster in enumerate(clusters):
        if numbers[cluster] < 0:
            numbers[cluster] = count
            count += 1
        number = numbers[cluster]
        members[node] = np.int64(totals[number]) << 32 | number
        totals[number] += weights[node]
    return members, count


@kernel
def cluster_links(own: Array, others: Array, seen: Array, most: int) -> tuple[Array, Array]:
    """Return pairs of clusters that are linked, at most `most` from each.

    A node has its `own` cluster, and a row of `others`: those of its first `seen` neighbours.
    """
    sources, targets = np.empty(others.size, np.int32), np.empty(others.size, np.int32)
    shown, count = np.zeros(4 * len(own), np.uint8), 0
    for node, cluster in enumerate(own):
        entry = np.uint32(cluster) % np.uint32(len(shown))
        for link in range(min(seen[node], others.shape[1])):
            if shown[entry] < most and others[node, link] != cluster:
                sources[count], targets[count] = cluster, others[node, link]
                shown[entry] += 1
                count += 1
    return sources[:count].copy(), targets[:count].copy()


@kernel
def walk_clusters(table: Array, seen: Array, first: int) -> Array:
    """Return the rows of a sample in breadth-first order. Row 0 is that of cluster `first`."""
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
                other = table[cluster, link] - first
                if 0 <= other < len(table) and not done[other]:
                    order[placed], done[other] = other, True
                    placed += 1
    return order
