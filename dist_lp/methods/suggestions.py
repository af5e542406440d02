"""Choosing the nodes to label next.

One pass gathers a pool of nodes, and gives each a position: its features or, without those, random
numbers, smoothed over the graph. k-means then finds the regions that hold much doubt and are far
from the labels, and a typical node of each is picked. Some picks are random: see
`evaluation.sampling`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from dist_lp.evaluation.sampling import keys_at, shuffle_keys
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.graph.blocks import block_entries, edges_at
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.centres import cluster
from dist_lp.solvers.linear import unit_rows

_WHOLE_NODES = 50_000  # up to here all are in the pool. Beyond, near slots hold near nodes.
_POOL_NODES = 20_000
_MOST_LABELS = 2000  # in the pool, as centres
_MOST_CENTRES = 1000  # further picks go by doubt alone
_WIDTH = 128  # of a position
_NODE_BYTES, _ENTRY_BYTES = 24 * _WIDTH, 48
_FEATURE_STEPS, _NOISE_STEPS = 8, 20
_STEP = 0.75  # the neighbours' share in a step of smoothing
_DOUBT_POWER = 8  # of a node's rank by doubt: the most doubtful tenth has 60% of the weight
_LEAST_WEIGHT = 1e-3
_NEAR = 0.02  # rows that are this near to a centre are about equally typical
_RANDOM_EVERY = 10
_LARGEST = 1e15  # of a feature, so that its square fits float32


class Pool(NamedTuple):
    slots: Array
    ranks: Array
    doubts: Array  # NaN for a node that may not be picked
    degrees: Array
    features: Array


def suggest(
    work: Work,
    version: Version,
    given: GivenLabels,
    doubt: Callable[[Selection], Array],
    count: int,
    *,
    random_rows: bool = True,
) -> Array:
    """Return up to `count` slots, best first. `doubt` is as `Method.doubt`."""
    pool = _gather(work, version, given, doubt, count)
    free = np.flatnonzero(~np.isnan(pool.doubts))
    count = min(count, len(free))
    if not count:
        return pool.slots[:0]
    shuffled = free[np.argsort(shuffle_keys(pool.ranks[free]))]
    drawn = shuffled[: count // _RANDOM_EVERY if random_rows else 0]
    free, wanted = shuffled[len(drawn) :], count - len(drawn)

    random = np.random.default_rng(version.graph.seed)
    positions = _positions(version, pool, random)
    weights = _weights(version, given, pool.slots[free], pool.doubts[free], count)
    old = positions[np.append(np.flatnonzero(np.isin(pool.slots, given.slots)), drawn)]
    members, distances = cluster(positions[free], weights, old, min(wanted, _MOST_CENTRES), random)
    merits = weights * pool.degrees[free] / (distances + _NEAR)
    picks = free[_one_of_each(members, weights, merits)[:wanted]]
    places = (_RANDOM_EVERY - 1) * np.arange(1, len(drawn) + 1)
    return pool.slots[np.insert(picks, places, drawn)]


def _one_of_each(members: Array, weights: Array, merits: Array) -> Array:
    """Order the rows: the best of each cluster, the heaviest first, and then the rest by weight."""
    order = np.lexsort((-merits, members))
    clusters, firsts = np.unique(members[order], return_index=True)
    totals = np.bincount(members + 1, weights)[clusters + 1]
    best = order[firsts][np.argsort(-totals, kind="stable")]
    best = best[members[best] >= 0]
    rest = np.argsort(-weights, kind="stable")
    return np.append(best, rest[~np.isin(rest, best)])


def _weights(
    version: Version, given: GivenLabels, slots: Array, doubts: Array, count: int
) -> Array:
    """Weigh nodes by doubt. But a class that has no label raises none, so all nodes count alike
    as long as many labels are the only one of their class."""
    is_wasted = np.zeros(len(slots), bool)
    if version.column(Field.COMPONENT):  # an island may be far smaller than a label's share
        components = version.column(Field.COMPONENT).rows(slots)
        _, places, sizes = np.unique(components, return_inverse=True, return_counts=True)
        served = len(slots) / (len(given.slots) + count)
        is_wasted = (doubts == np.inf) & (sizes[places] < served / 4)
    doubts = np.where(is_wasted, -np.inf, doubts)
    ranks = np.searchsorted(np.sort(doubts), doubts) / len(doubts)
    alone = np.count_nonzero(given.counts() == 1) / len(given.slots) if len(given.slots) else 1
    weights = ranks**_DOUBT_POWER
    weights = weights / (weights.mean() or 1) * max(0, 1 - 2 * alone) + 2 * alone + _LEAST_WEIGHT
    return np.where(is_wasted, _LEAST_WEIGHT**2, weights).astype(np.float32)


def _gather(
    work: Work,
    version: Version,
    given: GivenLabels,
    doubt: Callable[[Selection], Array],
    count: int,
) -> Pool:
    """Return the start of the nodes' shuffle and some labelled nodes, in input order."""
    entries = sum(block_entries(version, block) for block in version.blocks)
    node_bytes = _NODE_BYTES + _ENTRY_BYTES * entries // version.slots
    size = min(_WHOLE_NODES, work.plan.room // node_bytes)
    if size < version.nodes:
        size = max(min(size, _POOL_NODES), 2 * count + _RANDOM_EVERY)
    work.plan.require_in_all(min(size, version.nodes) * node_bytes, f"Suggesting {count:,} nodes")
    labelled = np.unique(given.slots)
    share = size / max(1, version.nodes - len(labelled))
    if share < 1:
        keys = keys_at(version, labelled)
        centres = labelled[np.sort(np.argsort(keys)[: min(_MOST_LABELS, size // 4)])]
    else:
        centres = labelled[:: 1 + len(labelled) // size]
    draw = _Draw(version, doubt, share, labelled, centres)
    parts = [part for part in work.map("suggest", draw, version.blocks) if part is not None]
    pool = Pool(*map(np.concatenate, zip(*parts, strict=True)))
    return Pool(*(values[np.argsort(pool.ranks)] for values in pool))


@dataclass(frozen=True)
class _Draw:
    version: Version
    doubt: Callable[[Selection], Array]
    share: float
    labelled: Array
    centres: Array  # the labelled slots that are drawn

    def __call__(self, block: int) -> Pool | None:
        whole = Selection.of_block(self.version, block)
        ranks = whole.read(Field.RANK)
        drawn = (ranks >= 0) & (shuffle_keys(ranks) < self.share)
        drawn[whole.find(self.labelled)[1]] = False
        drawn[whole.find(self.centres)[1]] = True
        if not drawn.any():
            return None
        rows = Selection(self.version, whole.slots[drawn])
        degrees, features = rows.read(Field.DEGREE), _features(rows)
        return Pool(rows.slots, ranks[drawn], self.doubt(rows), degrees, features)


def _features(rows: Selection) -> Array:
    """Return dense features, scaled as for the graph, or a random projection of many."""
    column = rows.version.column(Field.FEATURES)
    if not column or column.sparse:
        return np.empty((len(rows), 0), np.float32)
    features = in_form(Transform.load(rows.version).apply(rows.read(Field.FEATURES)), False)
    if rows.version.graph.metric == "cosine":
        features = unit_rows(features)
    if features.shape[1] > _WIDTH:
        random = np.random.default_rng(rows.version.graph.seed)
        features = features @ random.standard_normal((features.shape[1], _WIDTH), np.float32)
    return np.asarray((features / rows.version.search.unit).clip(-_LARGEST, _LARGEST), np.float32)


def _positions(version: Version, pool: Pool, random: np.random.Generator) -> Array:
    """Features that the graph was made from say all that it does. Else both have a say."""
    has_features = pool.features.shape[1] > 0
    if has_features and version.source == "features":
        features = pool.features
        if len(features) == version.nodes:
            features = _smoothed(_links(version, pool), features, _FEATURE_STEPS)
        return _on_sphere(features)
    links = _links(version, pool)
    noise = random.standard_normal((len(pool.slots), _WIDTH), np.float32)
    noise = _smoothed(links, noise, _NOISE_STEPS)
    positions = unit_rows(noise - noise.mean(axis=0))
    if has_features:
        features = _on_sphere(_smoothed(links, pool.features, _FEATURE_STEPS))
        positions = unit_rows(np.hstack([positions, features]))
    return positions


def _links(version: Version, pool: Pool) -> Matrix:
    """Return D^-1 W in the pool. A neighbour outside it counts as the pool's next slot."""
    rows, neighbours, weights = edges_at(version, pool.slots)
    order = np.argsort(pool.slots)
    columns = order[np.searchsorted(pool.slots[order], neighbours).clip(max=len(order) - 1)]
    shares = (weights / pool.degrees[rows]).astype(np.float32)
    return csr_array((shares, (rows, columns)), shape=(len(order), len(order)))


def _smoothed(links: Matrix, rows: Array, steps: int) -> Array:
    is_linked = (np.diff(links.indptr) > 0)[:, None]
    for _ in range(steps):
        rows = rows + is_linked * np.float32(_STEP) * (links @ rows - rows)
    return rows


def _on_sphere(rows: Array) -> Array:
    """Near rows stay near, and an outlier lands no further off than the sphere is wide."""
    centred = rows - np.median(rows, axis=0)
    height = np.median(np.linalg.norm(centred, axis=1)) or 1
    return unit_rows(np.column_stack([centred, np.full(len(rows), height / 2, np.float32)]))
