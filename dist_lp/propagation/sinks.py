"""Sinks: what a solve does with each panel of its solution."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.propagation.partition import Partition
from dist_lp.storage.draft import Draft


class Sink(ABC):
    """Each partition has its own copy of the sink, and gives it the solved panels in order."""

    @property
    def row_bytes(self) -> int:
        """The memory that the sink needs for each row of a partition."""
        return 0

    @property
    def start(self) -> str:
        """The name of the stored column that the solve starts from, if there is one."""
        return ""

    @property
    def joins_panels(self) -> bool:
        """Whether one copy has to take all the panels of its rows."""
        return True

    @abstractmethod
    def take(self, partition: Partition, columns: Sequence[int]) -> Array | None:
        """Use the partition's `x`, which holds these columns. The result goes to the client."""

    def checkpoint(self, partition: Partition, columns: Sequence[int]) -> None:  # noqa: B027
        """Keep an unfinished panel in `start`, if this sink can."""


@dataclass
class RowsAt(Sink):
    """Returns D^-1/2 F at some slots, or α times the mean over their neighbours if `averaged`."""

    slots: Array
    averaged: bool = False

    @property
    def joins_panels(self) -> bool:
        return False

    def take(self, partition: Partition, columns: Sequence[int]) -> Array:
        return partition.at(self.slots, averaged=self.averaged)[:, : len(columns)]


@dataclass
class WriteColumn(Sink):
    """Writes the first `count` columns of F to the column `name`, and passes all on to `then`."""

    draft: Draft
    name: str
    count: int
    then: Sink | None = None

    @property
    def start(self) -> str:
        return self.name

    @property
    def joins_panels(self) -> bool:
        return self.then is not None and self.then.joins_panels

    def take(self, partition: Partition, columns: Sequence[int]) -> Array | None:
        kept = tuple(column for column in columns if column < self.count)
        stored = partition.version.column(self.name)

        def write(block: int) -> Written:
            if not kept or (stored.has(block) and block not in partition.changed):
                return {}
            array = self.draft.put_array(self.name, partition.scores(block, len(kept)))
            return {self.name: stored.panels(block).with_panel(array, kept)}

        written = zip(partition.blocks, partition.each(write), strict=True)
        partition.record(whole := {block: items for block, items in written if items})
        rows = np.flatnonzero(partition.pushed)
        rows = rows[~np.isin((partition.first + rows) // stored.block_rows, list(whole))]
        if kept and len(rows):
            scores = partition.x[rows, : len(kept)] * np.sqrt(partition.degree[rows, None])
            stored = partition.version.column(self.name)
            partition.record(stored.write_rows(self.draft, partition.first + rows, scores, kept))
        return None if self.then is None else self.then.take(partition, columns)

    def checkpoint(self, partition: Partition, columns: Sequence[int]) -> None:
        partition.changed = set(partition.blocks)
        WriteColumn(self.draft, self.name, self.count).take(partition, columns)
        self.draft.flush()
