"""From neighbour lists to the weights of W.

Each entry of a list has a weight. Gaussian ones are exp(-4 dist² / dist_k²), and W is the mean
of both directions. The others are alike in both directions, and W holds a pair if either node
lists the other.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import assemble, batch_pairs
from dist_lp.graph.blocks import set_edges
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import distinct, frozen
from dist_lp.kernels.neighbours.lists import find_places
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.points import SLOT_BITS, Points, Space
from dist_lp.solvers.linear import or_one

_LEAST_RBF = 1e-150  # so that a far node keeps its edges, and a product of two degrees is not 0
_ANGLES = Space(cosine=True)


@dataclass(frozen=True)
class Weighting:
    index: NeighbourIndex
    kind: str
    k: int  # the entries of each list that count
    gamma: float

    @classmethod
    def of(cls, index: NeighbourIndex, options: GraphOptions) -> "Weighting":
        k = index.width if options.k == "all" else min(int(options.k), index.width)
        return cls(index, options.weights, k, options.gamma or 1 / index.columns)

    @property
    def needs_points(self) -> bool:
        """Whether the weights are similarities that the distances do not give."""
        return self.kind == "cosine" and not self.index.space.cosine

    def of_lists(self, near: Neighbours) -> Array:
        """Return each entry's weight, 0 in an empty place. If `needs_points`, it is 1 for now."""
        listed = linked = near.slots >= 0
        if self.index.version.search.lone_texts:
            linked = listed & ~self._of_empty_texts(near)
        if self.kind == "binary" or self.needs_points:
            return linked.astype(np.float32)
        distances = np.where(listed, near.distances, 0)
        if self.kind == "rbf":
            with np.errstate(over="ignore"):
                squares = (distances.astype(np.float64) * self.index.space.unit) ** 2
                weights = np.maximum(np.exp(-self.gamma * squares), _LEAST_RBF)
        elif self.kind == "cosine":
            weights = np.maximum(1 - distances, 0)
        else:
            last = (listed.sum(axis=1) - 1)[:, None]
            radii = np.take_along_axis(distances, last, axis=1)
            weights = np.exp(-4 * np.square(distances / or_one(radii)))
        found: Array = weights * linked
        return found

    def _of_empty_texts(self, near: Neighbours) -> Array:
        """An empty text is like no other. Its row is at a right angle to all but its own kind."""
        space = self.index.space
        right_angle = 1 if space.cosine else np.sqrt(2) / space.unit
        found: Array = np.isclose(near.distances, right_angle, rtol=1e-4)
        if (equal := (near.distances < 1e-3 * right_angle) & (near.slots >= 0)).any():
            slots, places = np.unique(near.slots[equal], return_inverse=True)
            found[equal] = self.index.version.column(Field.FEATURES).rows(slots)[places, -1] > 0
        return found

    def similarities(self, points: Points, rows: Array, slots: Array) -> Array:
        """Return the cosine, or 0 if that is more, between these rows and these stored nodes."""
        angles = NeighbourIndex(self.index.version, _ANGLES)
        own, found = _ANGLES.points(*points), np.empty(len(rows), np.float32)
        for block, places, local in by_block(slots, angles.version.block_rows):
            others, left = angles.block_points(block), rows[places]
            cosines = 1 - _ANGLES.pair_keys(own, left, others, local) / 2
            found[places] = np.where((own.tags[left] < 0) | (others.tags[local] < 0), 0, cosines)
        return np.maximum(found, 0)


def build_graph(work: Work, version: Version, options: GraphOptions) -> Version:
    """Return `version` with W. `options.k` may be less than the lists were made with."""
    held, others = version.search.k, version.nodes - 1
    if held < (others if options.k == "all" else min(int(options.k), others)):
        raise OptionError(
            f"The store lists {held:,} neighbours of each node, too few for --k {options.k}. "
            "Run `dist-lp recompute` with it, without --keep-graph."
        )
    weighting = Weighting.of(NeighbourIndex.open(version), options)
    row_cost = weighting.index.width + weighting.needs_points * weighting.index.point_bytes // 32
    count = -(-version.slots * row_cost // batch_pairs(work))
    if count > 1:  # so that every thread has as many
        count += -count % work.runtime.slots
    batches = equal_runs(version.slots, count)
    merge = "sum" if weighting.kind == "gaussian" else "max"
    return assemble(
        work, version, partial(_pairs, weighting), batches, version.slots * weighting.k, merge
    )


def _pairs(weighting: Weighting, span: range) -> tuple[Array, Array, Array | None]:
    near = weighting.index.lists(span).first(weighting.k)
    rows = np.repeat(np.arange(len(span), dtype=np.int32), weighting.k)
    targets, weights = near.slots.ravel(), weighting.of_lists(near).ravel()
    if not weights.all():
        rows, targets, weights = (array[weights > 0] for array in (rows, targets, weights))
    if weighting.needs_points:
        weights = weighting.similarities(weighting.index.points(span), rows, targets)
    if weighting.kind == "gaussian":
        weights /= 2
    return rows + span.start, targets, None if weighting.kind == "binary" else weights


def relink(
    work: Work, index: NeighbourIndex, options: GraphOptions, slots: Array, near: Neighbours
) -> Version:
    """Give rising `slots` new lists, and bring W into line with them."""
    version, old = index.rewrite(work, slots, near)
    weighting = Weighting.of(NeighbourIndex(version, index.space), options)
    with work.phase("graph"):
        low, high = _pairs_in(slots, old.first(weighting.k).slots, near.first(weighting.k).slots)
        back = np.sort(high.astype(np.int64) << 32 | np.arange(len(high))) & SLOT_BITS
    forward = _look_up(work, weighting, low, high)
    backward = np.empty_like(forward)
    backward[back] = _look_up(work, weighting, high[back], low[back])
    gaussian = weighting.kind == "gaussian"
    weights = forward / 2 + backward / 2 if gaussian else np.maximum(forward, backward)
    return set_edges(work, version, low, high, weights)


def _pairs_in(slots: Array, old: Array, new: Array) -> tuple[Array, Array]:
    """Return each pair in the slots' old or new lists: the lower slots, rising, and the higher."""
    targets, sources = np.hstack([old, new]), slots.astype(np.int32)[:, None]
    low, high = np.minimum(sources, targets), np.maximum(sources, targets)
    pairs = distinct(low.astype(np.int64) << 32 | high)
    pairs = pairs[np.searchsorted(pairs, 0) :]  # empty places, of slot -1, sort first
    return (pairs >> 32).astype(np.int32), (pairs & SLOT_BITS).astype(np.int32)


def _weights_at(near: Neighbours, weights: Array, rows: Array, targets: Array) -> Array:
    """Return the weight of each target in its row's list, or 0 where it is not listed."""
    places = np.empty(len(rows), np.int32)
    neighbours, rows, targets = (frozen(array, np.int32) for array in (near.slots, rows, targets))
    find_places(neighbours, rows, targets, places)
    return np.where(places >= 0, weights[rows, places], 0)


def _look_up(work: Work, weighting: Weighting, sources: Array, targets: Array) -> Array:
    """Return the weight of each target in the stored list of its source. Sources must rise."""
    tasks = [(sources[share], targets[share]) for share in weighting.index.share(work, sources)]
    found = work.map("graph", partial(_look_up_share, weighting), tasks)
    return np.concatenate([np.empty(0, np.float32), *found])


def _look_up_share(weighting: Weighting, task: tuple[Array, Array]) -> Array:
    sources, targets = task
    first = np.append(True, sources[1:] != sources[:-1])
    slots, rows = sources[first], np.cumsum(first) - 1
    near = weighting.index.lists_at(slots).first(weighting.k)
    weights = _weights_at(near, weighting.of_lists(near), rows, targets)
    if weighting.needs_points:
        weights *= weighting.similarities(weighting.index.points_at(slots), rows, targets)
    return weights
