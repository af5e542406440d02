"""The counts that a report shows. They are taken a block at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.borders import border_shares
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import CONFIDENCE, Method, Verdict
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.results import REMOVED, STATUS_NAMES, Status

BINS = 20  # of equal width, from 0 to 1
DECADES = 5  # that the bins span instead for scores that are no chances, and often tiny
SHOWN_CLASSES = 20


@dataclass(frozen=True)
class ClassCounts:
    """A node counts under one class."""

    names: Sequence[str]
    statuses: Array  # classes x statuses, and a last row for the nodes without a class
    histogram: Array  # of the predicted nodes' confidence: classes x bins
    confidence: Array  # the sum over each class's predicted nodes
    decades: int  # that the histogram spans, or 0 if its bins are of equal width
    shown: Array  # the classes that the page names
    borders: Array | None  # shown x classes: see `border_shares`. None if there is no graph.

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


def count_classes(work: Work, target: Method) -> ClassCounts:
    version = target.version
    names, read = [str(name) for name in target.class_names], partial(_verdict, target)
    decades = 0 if target.confidence_name == CONFIDENCE else DECADES
    with work.phase("count", len(version.blocks)) as advance:
        verdicts = work.runtime.stream(read, version.blocks, advance)
        codes, statuses, histogram, confidence = _count(target, verdicts, len(names), decades)
    shown = np.argsort(-statuses[:-1].sum(axis=1), kind="stable")[:SHOWN_CLASSES]
    if target.classes_in_order:
        shown.sort()
    borders = None
    if bool(version.column(Field.GRAPH)):
        borders = border_shares(work, version, codes, shown, len(names))
    return ClassCounts(names, statuses, histogram, confidence, decades, shown, borders)


def _count(
    target: Method, verdicts: Iterable[Verdict], count: int, decades: int
) -> tuple[Array, Array, Array, Array]:
    version = target.version
    codes = np.empty(version.slots, np.int32)
    table, histogram = np.zeros((count + 1, len(Status)), int), np.zeros((count, BINS), int)
    confidence = np.zeros(count)
    for block, (classes, confidences, statuses) in enumerate(verdicts):
        alive = statuses != REMOVED
        codes[version.span(block)] = np.where(alive, classes, -1)
        np.add.at(table, (classes[alive], statuses[alive]), 1)
        predicted = (statuses == Status.PREDICTED) & (classes >= 0)
        classes, confidences = classes[predicted], confidences[predicted].astype(float)
        places = confidences
        if decades:
            places = 1 + np.log10(confidences.clip(10.0**-decades)) / decades
        np.add.at(histogram, (classes, (places * BINS).astype(int).clip(0, BINS - 1)), 1)
        confidence += np.bincount(classes, confidences, count)
    return codes, table, histogram, confidence


def _verdict(target: Method, block: int) -> Verdict:
    return target.verdict(Selection.of_block(target.version, block))
