"""A region: the rows of W that an update has read, as a small graph of their own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dist_lp.execution.plan import MemoryPlan
from dist_lp.graph.blocks import entry_count, graph_rows
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.push import number_slots
from dist_lp.model.fields import Field
from dist_lp.model.version import Version

LOCAL_SHARE = 0.025  # of W's entries: more are read sooner by whole blocks
_LEAST_ENTRIES = 10_000  # a graph that allows fewer is swept in a few milliseconds
_ENTRY_BYTES = 1000  # if each entry brings a new node, whose neighbours' scores are read


def most_entries(version: Version, plan: MemoryPlan) -> int:
    """Return how many entries of W a region may read."""
    most = int(min(LOCAL_SHARE * entry_count(version), plan.room / _ENTRY_BYTES))
    return most if most >= _LEAST_ENTRIES else 0


class Region:
    """Its nodes are numbered as they are met, and the given `slots` come first.

    A node whose row has not been read is on the border, and has no entries.
    """

    def __init__(self, version: Version, slots: Array, most: int) -> None:
        self.version, self.slots, self.most = version, slots.astype(np.int32), most
        self.is_read = np.zeros(len(slots), bool)
        self.starts, self.ends = np.zeros((2, len(slots)), np.int64)  # of each node's entries
        self.rows, self.columns, self.weights = self.slots[:0], self.slots[:0], np.empty(0)
        self._table = np.empty(0, np.int64)

    @property
    def graph(self) -> tuple[Array, Array, Array, Array]:
        """The rows as `kernels.push` takes them."""
        return self.starts, self.ends, self.columns, self.weights

    def read(self, nodes: Array) -> bool:
        """Read the rows of some nodes on the border, unless the region would be too large."""
        version, before = self.version, len(self.columns)
        if before + len(nodes) * entry_count(version) / version.slots > self.most:
            return False
        nodes = nodes[np.argsort(self.slots[nodes])].astype(np.int32)
        rows = graph_rows(version, self.slots[nodes])
        if before + len(rows.indices) > self.most:
            return False
        if len(self._table) <= 1.5 * (most_nodes := len(self.slots) + len(rows.indices)):
            self._table = np.full(2 << most_nodes.bit_length(), -1)
            number_slots(self._table, 0, self.slots)
        columns, new = number_slots(self._table, len(self.slots), rows.indices)
        self.slots = np.append(self.slots, new)
        self.starts, self.ends, self.is_read = (
            np.append(old, np.zeros(len(new), old.dtype))
            for old in (self.starts, self.ends, self.is_read)
        )
        self.starts[nodes], self.ends[nodes] = before + rows.indptr[:-1], before + rows.indptr[1:]
        self.is_read[nodes] = True
        self.rows = np.append(self.rows, nodes[rows.entry_rows])
        self.columns = np.append(self.columns, columns)
        self.weights = np.append(self.weights, rows.values)
        return True


@dataclass(frozen=True)
class ChangedRows:
    """How W differs between two versions."""

    slots: Array  # rising: the rows that differ or are new
    removed: Array  # the two slots of each edge that is gone
    first_new: int  # the slots from this one on are new

    @classmethod
    def between(cls, base: Version, version: Version, most: int) -> Self | None:
        """Return None if there may be more than `most` such rows."""
        written = version.column(Field.GRAPH).changed_slots(base.column(Field.GRAPH))
        if len(written) > most:
            return None
        before = graph_rows(base, written[written < base.slots])
        after = graph_rows(version, written)
        old, new = (written[own.entry_rows] << 32 | own.indices for own in (before, after))
        places = np.searchsorted(new, old)
        kept = np.append(new, -1)[places] == old
        same = np.zeros(len(new), bool)
        same[places[kept]] = after.values[places[kept]] == before.values[kept]
        gone, added = old[~kept], np.arange(base.slots, version.slots)
        slots = distinct(np.concatenate([gone >> 32, new[~same] >> 32, added]))
        return cls(slots, np.column_stack([gone >> 32, gone & 0xFFFFFFFF]), base.slots)
