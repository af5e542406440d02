"""Weighted k-means on rows of length 1, beside some centres that are there already and stay.

The new centres thus go where much weight lies far from the old ones. They start as in greedy
k-means++ (Arthur and Vassilvitskii 2007).
"""

import numpy as np
from scipy.sparse import csr_array

from dist_lp.kernels.arrays import Array
from dist_lp.solvers.linear import unit_rows

_TRIALS = 8  # for each first centre
_STEPS = 8
_BATCH_VALUES = 2**20


def cluster(
    rows: Array, weights: Array, old: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Return each row's new centre, or -1 if an old one is nearer; and its distance from that."""
    from_old = _nearest(rows, old)[1] if len(old) else np.full(len(rows), 2, np.float32)
    centres = _first_centres(rows, weights, from_old, count, random)
    for _ in range(_STEPS):
        members, distances = _nearest(rows, centres)
        cells = weights * (distances < from_old), (members, np.arange(len(rows)))
        centres = unit_rows(csr_array(cells, shape=(count, len(rows))) @ rows)
    members, distances = _nearest(rows, centres)
    return np.where(distances < from_old, members, -1), distances


def _first_centres(
    rows: Array, weights: Array, distances: Array, count: int, random: np.random.Generator
) -> Array:
    chosen = []
    for _ in range(count):
        shares = np.cumsum(weights * distances.clip(1e-9), dtype=float)
        tried = np.searchsorted(shares, random.random(_TRIALS) * shares[-1])
        after = np.minimum(1 - rows[tried] @ rows.T, distances)
        best = np.argmin(after @ weights)
        chosen.append(tried[best])
        distances = after[best]
    return rows[chosen]


def _nearest(rows: Array, centres: Array) -> tuple[Array, Array]:
    """Return each row's nearest centre, and 1 less their cosine."""
    batches = np.array_split(rows, 1 + len(rows) * len(centres) // _BATCH_VALUES)
    nearest = np.concatenate([(batch @ centres.T).argmax(axis=1) for batch in batches])
    return nearest, 1 - np.einsum("ij,ij->i", rows, centres[nearest])
