"""Rows sorted into numbered groups."""

from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.neighbours.simd import bare_kernel


class Groups(NamedTuple):
    """Group g holds rows[starts[g] : starts[g + 1]]."""

    rows: Array
    starts: Array

    @classmethod
    def single(cls, rows: Array) -> "Groups":
        return cls(np.array(rows, np.int32), np.array([0, len(rows)]))

    @classmethod
    def by(cls, labels: Array, count: int, rows: Array | None = None) -> "Groups":
        """Group `rows`, or else 0, 1, 2..., keeping their order. Label -1 is left out."""
        rows = np.arange(len(labels), dtype=np.int32) if rows is None else rows
        grouped, starts = np.empty(len(labels), np.int32), np.zeros(count + 2, np.int64)
        labels, rows = (np.require(array, np.int32, ["C", "W"]) for array in (labels, rows))
        _sort(labels, rows, grouped, starts)
        return cls(grouped[: starts[count]], starts[:-1])

    def members(self, group: int) -> Array:
        return self.rows[self.starts[group] : self.starts[group + 1]]

    def cut(self, most: int) -> "Groups":
        """Return groups of the same rows, none of them larger than `most`."""
        cuts = [
            np.arange(self.starts[g], self.starts[g + 1], most)
            for g in np.flatnonzero(self.sizes > most)
        ]
        return Groups(self.rows, np.unique(np.concatenate([self.starts, *cuts])))

    def pairs(self, groups: Array) -> tuple[Array, Array]:
        """Return the group and the row of each member of these groups."""
        starts = self.starts[groups]
        sizes = self.starts[groups + 1] - starts
        places = np.arange(sizes.sum()) + np.repeat(starts - np.cumsum(sizes) + sizes, sizes)
        return np.repeat(groups, sizes), self.rows[places]

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)


@bare_kernel
def _sort(labels: Array, rows: Array, grouped: Array, starts: Array) -> None:
    for label in labels:
        starts[label + 2] += label >= 0
    for group in range(2, len(starts)):
        starts[group] += starts[group - 1]
    for e in range(len(labels)):
        if labels[e] >= 0:
            grouped[starts[labels[e] + 1]] = rows[e]
            starts[labels[e] + 1] += 1
