"""The scores of rows that are not in the store: one step of propagation from their neighbours."""

from collections.abc import Callable

import numpy as np
from scipy.sparse import csr_array

from dist_lp.evaluation.confidence import confidences, near_distances
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import root_degrees
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Verdict
from dist_lp.model.selection import Selection
from dist_lp.neighbours.query import weighted_query
from dist_lp.propagation.readout import ReadOut
from dist_lp.propagation.state import Calibration, Solution
from dist_lp.results import Status
from dist_lp.solvers import calibration


def induce(
    work: Work, readout: ReadOut, verdict_of: Callable[[Selection], Verdict], features: Matrix
) -> tuple[Verdict, Array, Array]:
    """Return the verdict on rows of raw features, their values by class, and their rows of F.

    Each row gets α times its neighbours' mean of D^-1/2 F.
    """
    version, count = readout.version, len(readout.gains)
    slots, distances, weights = weighted_query(work, version, version.graph, features)
    degree = weights.sum(axis=1, keepdims=True)
    rows, places = np.nonzero(weights)
    near, columns = np.unique(slots[rows, places], return_inverse=True)
    neighbours = Selection(version, near)
    means = weights[rows, places] / degree[rows, 0] / root_degrees(neighbours)[columns]
    links = csr_array((means, (rows, columns)), shape=(len(slots), len(near)))
    scores = links @ readout.scores(neighbours)
    shares = readout.relative(scores, links @ readout.totals(neighbours))

    margins, purities = calibration.margins_and_purities(shares)
    remoteness = near_distances(distances) / version.search.unit
    sure = confidences(Calibration.of(version), margins, purities, remoteness).astype(np.float32)
    classes = shares.argmax(axis=1).astype(np.int32)
    statuses = np.full(len(shares), Status.PREDICTED, np.int8)

    # A row whose scores are all within their error follows its nearest neighbour that has a class.
    silent = (scores <= np.array(Solution.of(version).bounds[:count])).all(axis=1)
    if silent.any():
        theirs = np.full(slots.shape, -1, np.int32)
        theirs[rows, places] = verdict_of(neighbours).classes[columns]
        nearest = theirs[np.arange(len(slots)), (theirs >= 0).argmax(axis=1)][silent]
        classes[silent], sure[silent] = nearest, (nearest >= 0) / count
        statuses[silent] = np.where(nearest >= 0, Status.PREDICTED, Status.UNREACHED)
    return (
        Verdict(classes, sure, statuses),
        shares,
        version.solve.alpha * np.sqrt(degree) * scores,
    )
