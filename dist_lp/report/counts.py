"""The counts that a report shows. They are taken a block at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method, Verdict
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.results import REMOVED, STATUS_NAMES, Status
from dist_lp.solvers.linear import or_one

BINS = 20  # of equal width, from 0 to 1
SHOWN_CLASSES = 20


@dataclass(frozen=True)
class ClassCounts:
    """A node counts under one class."""

    names: Sequence[str]
    statuses: Array  # classes x statuses, and a last row for the nodes without a class
    histogram: Array  # of the predicted nodes' confidence: classes x bins
    confidence: Array  # the sum over each class's predicted nodes
    shown: Array  # the classes that the page names
    borders: Array | None  # shown x classes: see `_border_shares`. None if there is no graph.

    @property
    def sizes(self) -> Array:
        sizes: Array = self.statuses[:-1].sum(axis=1)
        return sizes

    @property
    def hidden(self) -> Array:
        return np.setdiff1d(np.arange(len(self.names)), self.shown)

    @property
    def median_size(self) -> int:
        return round(float(np.median(self.sizes)))

    def by_status(self, classes: Array | slice = slice(None)) -> dict[str, int]:
        return dict(zip(STATUS_NAMES, self.statuses[classes].sum(axis=0).tolist(), strict=True))

    def mean_confidence(self, classes: Array | slice = slice(None)) -> float | None:
        predicted = self.histogram[classes].sum()
        return self.confidence[classes].sum() / predicted if predicted else None

    def closest(self, place: int) -> str | None:
        """Name the class that the shown one at `place` borders most on."""
        if self.borders is None:
            return None
        shares = self.borders[place].copy()
        shares[self.shown[place]] = 0
        return self.names[shares.argmax()] if shares.any() else None

    def border_map(self) -> tuple[Array, list[str], list[str]]:
        """Return the shown classes' shares, and the names of their rows and of their columns."""
        assert self.borders is not None
        shares, rows = self.borders[:, self.shown], [self.names[column] for column in self.shown]
        if not len(self.hidden):
            return shares, rows, rows
        others = self.borders[:, self.hidden].sum(axis=1)
        return np.column_stack([shares, others]), rows, [*rows, f"{len(self.hidden):,} more"]


def count_classes(work: Work, method: Method) -> ClassCounts:
    version = method.version
    names, read = [str(name) for name in method.verdict_names], partial(_verdict, method)
    with work.phase("count", len(version.blocks)) as advance:
        verdicts = work.runtime.stream(read, version.blocks, advance)
        codes, statuses, histogram, confidence = _count(method, verdicts, len(names))
    shown = np.argsort(-statuses[:-1].sum(axis=1), kind="stable")[:SHOWN_CLASSES]
    if method.classes_in_order:
        shown.sort()
    borders = None
    if version.column(Field.GRAPH):
        borders = _border_shares(work, version, codes, shown, len(names))
    return ClassCounts(names, statuses, histogram, confidence, shown, borders)


def _count(
    method: Method, verdicts: Iterable[Verdict], count: int
) -> tuple[Array, Array, Array, Array]:
    version = method.version
    codes = np.empty(version.slots, np.int32)
    table, histogram = np.zeros((count + 1, len(Status)), int), np.zeros((count, BINS), int)
    confidence = np.zeros(count)
    for block, (classes, confidences, statuses) in enumerate(verdicts):
        alive = statuses != REMOVED
        codes[version.span(block)] = np.where(alive, classes, -1)
        np.add.at(table, (classes[alive], statuses[alive]), 1)
        predicted = (statuses == Status.PREDICTED) & (classes >= 0)
        classes, confidences = classes[predicted], confidences[predicted].astype(float)
        np.add.at(histogram, (classes, (confidences * BINS).astype(int).clip(0, BINS - 1)), 1)
        confidence += np.bincount(classes, confidences, count)
    return codes, table, histogram, confidence


def _verdict(method: Method, block: int) -> Verdict:
    return method.verdict(Selection.of_block(method.version, block))


def _border_shares(work: Work, version: Version, codes: Array, chosen: Array, count: int) -> Array:
    """Return, for each `chosen` class, the share of its nodes' edge weight that ends in each class.

    `codes` has each slot's class, below `count`, or -1. A class without edges gets a row of zeros.
    """
    rows = np.full(count + 1, -1, np.int32)
    rows[chosen] = np.arange(len(chosen))
    unit = max(version.column(Field.DEGREE).block(block).max() for block in version.blocks) or 1.0
    weigh = partial(_block_weights, version, codes, rows, unit)
    weights = np.zeros((len(chosen), count))
    with work.phase("borders", len(version.blocks)) as advance:
        for part in work.runtime.stream(weigh, version.blocks, advance):
            weights += part
    totals = weights.sum(axis=1, keepdims=True)
    shares: Array = weights / or_one(totals)
    return shares


def _block_weights(version: Version, codes: Array, rows: Array, unit: float, block: int) -> Array:
    """Weights are counted in `unit`s, so that their sums stay finite."""
    graph = read_graph(version, block, keep=False)
    sources = np.repeat(rows[codes[version.span(block)]], np.diff(graph.indptr))
    targets = codes[graph.indices]
    kept = (sources >= 0) & (targets >= 0)
    height, width = int(rows.max()) + 1, len(rows) - 1
    cells = sources[kept].astype(np.int64) * width + targets[kept]
    weights = graph.values[kept].astype(float) / unit
    return np.bincount(cells, weights, height * width).reshape(height, width)
