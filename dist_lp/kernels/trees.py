"""Walking rows down decision trees that are kept as plain arrays."""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.jit import kernel

_BATCH = 128


@kernel
def leaf_sums(rows: Array, roots: Array, columns: Array, cuts: Array, rights: Array) -> Array:
    """Return, for each row, the sum over the trees of the value of the leaf that it reaches.

    At node v a row goes on to v + 1 if rows[i, columns[v]] ≤ cuts[v], and else to v + rights[v].
    A leaf has rights[v] = 0 and its value in cuts[v]. A batch of rows descends level by level
    without a branch, so that the loads of different rows overlap.
    """
    sums = np.zeros(len(rows))
    nodes = np.empty(_BATCH, np.uint32)
    walking = np.empty(_BATCH, np.uint32)
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        for root in roots:
            for i in range(len(batch)):
                nodes[i] = root
                walking[i] = i
            count = len(batch) if rights[root] else 0
            while count:
                left = np.uint32(0)
                for place in range(count):
                    row = walking[place]
                    node = nodes[row]
                    beyond = np.uint32(batch[row, columns[node]] > cuts[node])
                    node = np.uint32(node + np.uint32(1) + beyond * (rights[node] - np.uint32(1)))
                    nodes[row] = node
                    walking[left] = row
                    left = np.uint32(left + np.uint32(rights[node] != 0))
                count = int(left)
            for i in range(len(batch)):
                sums[start + i] += cuts[nodes[i]]
    return sums
