"""The stored neighbours of rows that are not in the store. Nothing is written."""

from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.model.version import Version
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.points import Points
from dist_lp.neighbours.search import batch_rows, search
from dist_lp.neighbours.weights import Weighting


def query(
    work: Work, version: Version, options: GraphOptions, rows: Matrix, k: int | None = None
) -> tuple[Array, Array]:
    """Return the slots of the k nodes nearest to each row of raw features, and their distances.

    k is `options.k` unless given, and at most the number of nodes. A list with too few, as that
    of a row of zeros under the cosine metric, ends in slot -1 at distance inf.
    """
    index, nodes = NeighbourIndex.open(version), version.nodes
    k = max(1, min(k or (nodes if options.k == "all" else int(options.k)), nodes))
    transform, step = Transform.load(version), batch_rows(work, index, k)
    pieces = [Neighbours.none(0, k)]
    for start in range(0, rows.shape[0], step):
        queries = _points(index, transform, rows[start : start + step])
        pieces.append(Neighbours.of(search(work, index, queries, k).lists, index.space.distances))
    slots, distances = Neighbours.join(pieces)
    return slots, distances.astype(np.float64) * index.space.unit


def weighted_query(
    work: Work, version: Version, options: GraphOptions, rows: Matrix
) -> tuple[Array, Array, Array]:
    """As `query`, and also return the weight that each row would give each of its neighbours."""
    slots, distances = query(work, version, options, rows)
    index = NeighbourIndex.open(version)
    weighting = Weighting.of(index, options)
    weights = weighting.of_lists(Neighbours(slots, distances / index.space.unit)).astype(np.float64)
    if weighting.needs_points and len(slots):
        weigh = partial(_similarities, weighting, Transform.load(version))
        step = batch_rows(work, index, slots.shape[1])
        tasks = ((rows[s : s + step], slots[s : s + step]) for s in range(0, len(slots), step))
        weights[slots >= 0] = np.concatenate(list(work.runtime.stream(weigh, tasks)))
    return slots, distances, weights


def _points(index: NeighbourIndex, transform: Transform, rows: Matrix) -> Points:
    return index.space.points(in_form(transform.apply(rows), index.sparse))


def _similarities(weighting: Weighting, transform: Transform, task: tuple[Matrix, Array]) -> Array:
    rows, slots = task
    points = _points(weighting.index, transform, rows)
    return weighting.similarities(points, np.nonzero(slots >= 0)[0], slots[slots >= 0])
