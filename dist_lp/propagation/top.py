"""Thousands of classes: solve them a panel at a time, and keep only each node's best few.

A node's list has `SPARE` entries more than were asked for, and no class outside it has a higher
value than its last. So a change of labels can solve only their classes, and merge those in.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.readout import keep_best
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.sinks import Sink
from dist_lp.storage.draft import Draft

TOP_FIELDS = (Field.TOP_VALUES, Field.TOP_CLASSES, Field.TOP_TOTAL)
SPARE = 3


@dataclass
class KeepTop(Sink):
    """Writes each node's `count` best classes, and passes all panels on to `then`.

    The first column to be solved must be the sum of the classes, which is numbered after them, and
    the last one `last`. `gains` and `shares` are those of `labels.class_values`.
    """

    draft: Draft
    count: int
    last: int
    gains: Array
    shares: Array
    then: Sink
    _lists: dict[int, tuple[Array, Array, Array]] = field(default_factory=dict, kw_only=True)

    @property
    def row_bytes(self) -> int:
        return 12 * (self.count + 1)

    def take(self, partition: Partition, columns: Sequence[int]) -> Array | None:
        classes = len(self.gains)
        places = np.flatnonzero(np.array(columns) < classes)
        numbers = np.array(columns, np.int32)[places]

        def merge(block: int) -> None:
            scores = partition.scores(block, len(columns))
            if columns[0] == classes:
                total = scores[:, 0].copy()
                self._lists[block] = *self._first_lists(partition, block, total), total
            values, best, total = self._lists[block]
            keep_best(scores.take(places, 1), numbers, total, self.gains, self.shares, values, best)

        def write(block: int) -> Written:
            arrays = zip(TOP_FIELDS, self._lists.pop(block), strict=True)
            return {name: self.draft.put(name, array) for name, array in arrays}

        if len(places) or columns[0] == classes:
            partition.each(merge)
        result = self._result(partition, columns)
        if self.last in columns:
            partition.record(dict(zip(partition.blocks, partition.each(write), strict=True)))
        return result

    def _first_lists(self, partition: Partition, block: int, total: Array) -> tuple[Array, Array]:
        shape = len(total), self.count
        return np.full(shape, -np.inf, total.dtype), np.zeros(shape, np.int32)

    def _result(self, partition: Partition, columns: Sequence[int]) -> Array | None:
        return self.then.take(partition, columns)


@dataclass
class MergeTop(KeepTop):
    """Merges the classes `solved` into the stored lists, of which users see `shown` entries.

    Its result for the last panel is the most, in F / √d, by which a class outside a list may have
    passed one that is shown. A list's last entry then holds the bound on those outside.
    """

    solved: Sequence[int]
    shown: int
    numbers: Array  # of the stored classes, now
    old_gains: Array
    old_shares: Array
    _outside: dict[int, Array] = field(default_factory=dict, kw_only=True)

    @property
    def row_bytes(self) -> int:
        return super().row_bytes + 8

    def _first_lists(self, partition: Partition, block: int, total: Array) -> tuple[Array, Array]:
        """Return the stored lists as they read now, without the classes that are solved anew."""
        values, old, old_total = (partition.version.column(n).block(block) for n in TOP_FIELDS)

        def revalued(values: Array, old: Array) -> Array:
            scores = (values + self.old_shares[old] * old_total[:, None]) / self.old_gains[old]
            new = self.numbers[old]
            return np.asarray(self.gains[new] * scores - self.shares[new] * total[:, None])

        # Among unchanged classes, the new value is linear in the old one and in the share.
        same = np.flatnonzero(~np.isin(self.numbers, self.solved))
        extremes = same[[self.old_shares[same].argmin(), self.old_shares[same].argmax()]]
        self._outside[block] = revalued(values[:, -1:], extremes).max(axis=1)
        values, classes = revalued(values, old), self.numbers[old]
        values[np.isin(classes, self.solved)] = values[:, -1] = -np.inf
        order = np.argsort(-values, axis=1, kind="stable")
        values, classes = (np.take_along_axis(a, order, 1) for a in (values, classes))
        return values.astype(total.dtype), classes.astype(np.int32)

    def _result(self, partition: Partition, columns: Sequence[int]) -> Array | None:
        def passed(block: int) -> float:
            values = self._lists[block][0]
            values[:, -1] = np.maximum(values[:, -1], self._outside.pop(block))
            root = np.sqrt(partition.degree[partition.span(block)])
            return float(((values[:, -1] - values[:, self.shown - 1]) / root).max())

        return np.array(max(partition.each(passed))) if self.last in columns else None
