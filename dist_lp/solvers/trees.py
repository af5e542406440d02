"""Decision trees as plain arrays, for boosting and for the PU forest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array


class Trees(NamedTuple):
    """Trees in the layout of `kernels.trees.leaf_sums`. `roots` has each one's first node."""

    roots: Array
    columns: Array
    cuts: Array
    rights: Array

    @classmethod
    def single(
        cls, is_leaf: Array, columns: Array, thresholds: Array, rights: Array, values: Array
    ) -> "Trees":
        """Take one tree whose nodes are listed depth first, as scikit-learn lists them.

        Thresholds are rounded down, so that a float32 row falls on the same side of them.
        """
        cuts = thresholds.astype(np.float32)
        cuts = np.where(cuts > thresholds, np.nextafter(cuts, np.float32(-np.inf)), cuts)
        return cls(
            np.zeros(1, np.uint32),
            np.where(is_leaf, 0, columns).astype(np.uint32),
            np.where(is_leaf, values, cuts).astype(np.float32),
            np.where(is_leaf, 0, rights - np.arange(len(is_leaf))).astype(np.uint32),
        )

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> "Trees":
        starts = np.cumsum([0] + [len(part.cuts) for part in parts[:-1]])
        moved = [
            part._replace(roots=(part.roots + start).astype(np.uint32))
            for part, start in zip(parts, starts, strict=True)
        ]
        return cls(*map(np.concatenate, zip(*moved, strict=True)))

    def sums(self, rows: Array, which: int | slice = slice(None)) -> Array:
        """Return the sum of the leaves that each row reaches, in the trees `roots[which]`."""
        from dist_lp.kernels.trees import leaf_sums

        rows = np.ascontiguousarray(rows, np.float32)
        return leaf_sums(rows, self.roots[which], self.columns, self.cuts, self.rights)
