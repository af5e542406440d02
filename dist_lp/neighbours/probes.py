"""How many cells each row must probe: found from a sample whose true neighbours are known.

A row probes its own cell, and those whose centre is nearly as close as the closest. So a row
on a border probes many cells, and one in the middle of its cell few.
"""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.neighbours.cells import Centroids

RECALL = 0.95
_STANDARD_ERRORS = 2.5  # by which a sample must exceed it
_LARGEST_SHARE = 0.25  # of the cells; beyond it, exact search costs little more
_LEAST, _MOST = 8, 1024


class Sketches(NamedTuple):
    """Rows' sketches, and their cells."""

    sketch: Array
    cells: Array


class Probing(NamedTuple):
    """Probe at most `most` cells, within `max_ratio` as `Centroids.nearby` measures it."""

    most: int
    max_ratio: float
    mean: float  # cells that a row of the sample probes
    mutual: bool  # whether all nodes probe, so that a pair can be found from either end

    def probes(self, cells: Centroids, rows: Sketches, active: Array) -> tuple[Array, Array]:
        """Return the cell and the row of each probe by an active row, its own cell included."""
        near = cells.nearby(
            rows.sketch, rows.cells if self.mutual else None, self.most, self.max_ratio
        )[0]
        places = np.flatnonzero((near >= 0) & (near != rows.cells[:, None]) & active[:, None])
        own = np.flatnonzero(active)
        numbers = np.concatenate([own, places // self.most]).astype(np.int32)
        return np.concatenate([rows.cells[own], near.ravel()[places]]), numbers


def calibrate(
    cells: Centroids, sample: Sketches, wanted: Array, others: Sketches | None, recall: float
) -> Probing | None:
    """Return the cheapest probing that finds `recall` of the true neighbours, if one is worth it.

    Row i of `wanted` holds the cells of the neighbours of row i of the sample. If they probe
    too, they are `others`, in the same order, and a pair is found from either end.
    """
    mutual = others is not None
    best, most = None, _LEAST if mutual else 4 * _LEAST
    rows = np.repeat(np.arange(len(wanted)), wanted.shape[1])
    while most <= _MOST:
        count = min(most, len(cells))
        near, ratios = cells.nearby(sample.sketch, sample.cells if mutual else None, count, np.inf)
        needs = _ratio_of(near[rows], ratios[rows], wanted.ravel())
        if others is not None:
            back = cells.nearby(*others, count, np.inf)
            needs = np.minimum(needs, _ratio_of(*back, sample.cells[rows]))
        needs[wanted.ravel() == sample.cells[rows]] = 0
        max_ratio = _least_ratio(needs.reshape(wanted.shape), recall)
        if max_ratio is not None:
            found = Probing(
                count, max_ratio, float((ratios <= max_ratio).sum(axis=1).mean()), mutual
            )
            if best is not None and found.mean > 0.9 * best.mean:
                break
            best = found
        if count == len(cells) or (best is not None and best.mean < most / 2):
            break
        most *= 2
    return best if best is not None and best.mean <= _LARGEST_SHARE * len(cells) else None


def _ratio_of(near: Array, ratios: Array, wanted: Array) -> Array:
    """Return the ratio at which each row would probe the cell that it wants, or inf."""
    least: Array = np.where(near == wanted[:, None], ratios, np.inf).min(axis=1)
    return least


def _least_ratio(needs: Array, recall: float) -> float | None:
    """Return the least ratio that meets a share `recall` of the needs, and safely `RECALL`."""
    ordered = np.sort(needs, axis=None)
    for share in np.linspace(recall, 1, 51):
        max_ratio = ordered[min(int(share * len(ordered)), len(ordered) - 1)]
        found = (needs <= max_ratio).mean(axis=1)
        error = found.std() / np.sqrt(len(found))
        if np.isfinite(max_ratio) and found.mean() - _STANDARD_ERRORS * error >= RECALL:
            return max(float(max_ratio), 1.0) * (1 + 1e-5)
    return None


def judged_places(k: int) -> Array:
    """Return the places in a list by which a sample is judged: all, unless there are many."""
    return np.linspace(0, k - 1, min(k, 12)).round().astype(int)


def measure_recall(found: Array, true: Array) -> float:
    """Return the share of neighbours that are no further than the true last one, by distances."""
    known = np.isfinite(true)
    radii = np.where(known, true, -1).max(axis=1, keepdims=True)
    return float((found <= radii).sum() / known.sum()) if known.any() else 1.0
