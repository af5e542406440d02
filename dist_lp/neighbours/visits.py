"""Which cells each row must visit: found from a sample whose true neighbours are known.

A row visits its own cell, and those whose centre is nearly as close as the closest. So a row
on a border visits many cells, and one in the middle of its cell few.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.neighbours.cells import Centroids

RECALL = 0.95
_GOOD_RECALL = 0.97  # misses lie along borders, where they cost more accuracy than random ones
_CHEAP_VISITS = 6  # for each row; if a good recall takes more, the promised one must do
_STANDARD_ERRORS = 2.5  # by which a sample must exceed it
_LARGEST_SHARE = 0.25  # of all rows that a row may meet; beyond it, exact search costs little more
_LEAST_TRIED = 192
_CODING_COST = 400  # of coding a row for a cell and refining its hits, as a number of pairs
_MUTUAL_MOSTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
_MOSTS = (32, 64, 128, 256, 512, 1024)


class Sketches(NamedTuple):
    """Rows' sketches, and their cells."""

    sketch: Array
    cells: Array


class VisitRule(NamedTuple):
    """Visit at most `most` of the `tried` cells, within `max_ratio`: see `Centroids.nearby`."""

    tried: int
    most: int
    max_ratio: float
    visits: float  # cells that a row of the sample visits
    mingling: bool = False  # whether a cell's visitors meet each other, and not only its own rows

    def visits_by(self, cells: Centroids, rows: Sketches, active: Array) -> tuple[Array, Array]:
        """Return the cell and the row of each visit by an active row, its own cell included."""
        near = cells.nearby(*rows, self.tried, self.most, self.max_ratio)[0]
        places = np.flatnonzero((near >= 0) & (near != rows.cells[:, None]) & active[:, None])
        own = np.flatnonzero(active)
        numbers = np.concatenate([own, places // self.most]).astype(np.int32)
        return np.concatenate([rows.cells[own], near.ravel()[places]]), numbers

    @property
    def cells_met(self) -> float:
        """How many cells' worth of pairs there are for each row, if all rows visit like this."""
        return self.visits**2 / 2 if self.mingling else self.visits


def calibrate(cells: Centroids, sample: Sketches, wanted: Array, recall: float) -> VisitRule | None:
    """Return the least visits by which queries find `recall` of their neighbours, if it pays.

    Row i of `wanted` holds the cells of the neighbours of row i of the sample.
    """
    for most in _MOSTS:
        near, ratios = _visits(cells, sample, len(cells), most)
        needs = np.where(near[:, None] == wanted[:, :, None], ratios[:, None], np.inf).min(axis=2)
        if (max_ratio := _least_ratio(needs, recall)) is not None:
            visits = float((ratios <= max_ratio).sum(axis=1).mean())
            pays = visits <= _LARGEST_SHARE * len(cells)
            return VisitRule(len(cells), most, max_ratio, visits) if pays else None
    return None


def calibrate_mutual(
    cells: Centroids, sample: Sketches, neighbours: Sketches, cell_rows: float
) -> VisitRule | None:
    """Return the cheapest rule that brings enough of the true pairs together in some cell.

    `neighbours` holds equally many for each row of the sample, in order.
    """
    meetings = cache(partial(_Meetings.of, cells, sample, neighbours))
    good = _cheapest(meetings, len(cells), _GOOD_RECALL, cell_rows)
    if good is not None and good.visits <= _CHEAP_VISITS:
        return good
    return _cheapest(meetings, len(cells), RECALL, cell_rows)


class _Meetings(NamedTuple):
    """The cells in which a sample's rows can meet their true neighbours."""

    ratios: Array  # at which each row visits its own cell, and its nearest ones
    needs: dict[tuple[int, bool], Array]  # by `most` and `mingling`: each pair's least ratio

    @classmethod
    def of(cls, cells: Centroids, sample: Sketches, neighbours: Sketches, tried: int) -> Self:
        near, ratios = _visits(cells, sample, tried, _MUTUAL_MOSTS[-1])
        their_near, their_ratios = (
            array.reshape(len(near), -1, near.shape[1])
            for array in _visits(cells, neighbours, tried, _MUTUAL_MOSTS[-1])
        )
        row, neighbour, mine, theirs = np.nonzero(near[:, None, :, None] == their_near[:, :, None])
        shared = np.maximum(ratios[row, mine], their_ratios[row, neighbour, theirs])
        pair, furthest = row * their_near.shape[1] + neighbour, np.maximum(mine, theirs)
        at_home, needs = np.minimum(mine, theirs) == 0, {}
        for most, mingling in product(_MUTUAL_MOSTS, (False, True)):
            met = (furthest <= most) & (at_home | mingling)
            needs[most, mingling] = np.full(their_near.shape[:2], np.inf)
            np.minimum.at(needs[most, mingling].ravel(), pair[met], shared[met])
        return cls(ratios, needs)


def _cheapest(
    meetings: Callable[[int], _Meetings], cells: int, recall: float, cell_rows: float
) -> VisitRule | None:
    best, least_cost = None, np.inf
    for tried in _tried(cells):
        if tried > least_cost / 3:  # a wider choice seldom saves more
            break
        ratios, needs = meetings(tried)
        for most, mingling in needs:
            if (max_ratio := _least_ratio(needs[most, mingling], recall)) is None:
                continue
            visits = float((ratios[:, : most + 1] <= max_ratio).sum(axis=1).mean())
            found = VisitRule(tried, most, max_ratio, visits, mingling)
            codings = 3 * visits if mingling else visits
            cost = tried + codings * _CODING_COST + found.cells_met * cell_rows
            if cost < least_cost and found.cells_met <= _LARGEST_SHARE * cells:
                best, least_cost = found, cost
    return best


def _tried(cells: int) -> Iterator[int]:
    """Yield ever more cells to choose among. Listing over a quarter costs more than trying all."""
    tried = _LEAST_TRIED
    while tried < cells / 4:
        yield tried
        tried *= 4
    yield cells


def _visits(cells: Centroids, rows: Sketches, tried: int, most: int) -> tuple[Array, Array]:
    """Return each row's own cell and its `most` nearest, with the ratio at which it visits each."""
    near, ratios = cells.nearby(*rows, tried, most, np.inf)
    ratios[(near == rows.cells[:, None]) | (near < 0)] = np.inf
    return np.column_stack([rows.cells, near]), np.column_stack([np.zeros(len(near)), ratios])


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
