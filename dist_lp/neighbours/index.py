"""The points and the neighbour lists of one version, read and written by slot."""

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple, TypeVar

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import stack
from dist_lp.kernels.neighbours.lists import Lists
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.neighbours.cells import Centroids
from dist_lp.neighbours.points import SLOT_BITS, Points, Space
from dist_lp.storage.draft import Draft

R = TypeVar("R")

_FEW_SLOTS = 50_000  # in a store that one task reads sooner than several can start
_FEW_ROWS = 5000  # likewise, of rows that are read by slot
_LIST_COLUMNS = (Field.NEIGHBOURS, Field.DISTANCES)


class Neighbours(NamedTuple):
    """Neighbour lists as they are stored. Short ones end in slot -1 at distance inf."""

    slots: Array
    distances: Array

    @classmethod
    def none(cls, rows: int, width: int) -> "Neighbours":
        shape = (rows, width)
        return cls(np.full(shape, -1, np.int32), np.full(shape, np.inf, np.float32))

    @classmethod
    def of(cls, lists: Lists, convert: Callable[[Array], Array]) -> "Neighbours":
        """Return finished lists, with distances that `convert` makes from their keys."""
        slots = (lists.tags & SLOT_BITS).astype(np.int32)
        if lists.counts.min(initial=slots.shape[1]) == slots.shape[1]:
            return cls(slots, convert(lists.keys))
        filled = lists.filled
        distances = convert(np.where(filled, lists.keys, 0))
        return cls(np.where(filled, slots, -1), np.where(filled, distances, np.inf))

    @classmethod
    def join(cls, pieces: Sequence["Neighbours"]) -> "Neighbours":
        return cls(*map(stack, zip(*pieces, strict=True)))

    def take(self, rows: Array | slice) -> "Neighbours":
        return Neighbours(self.slots[rows], self.distances[rows])

    def first(self, k: int) -> "Neighbours":
        return Neighbours(self.slots[:, :k], self.distances[:, :k])

    def write(self, draft: Draft) -> Written:
        # Slots of neighbours hardly compress, and updates rewrite them often.
        return {
            Field.NEIGHBOURS: draft.put(Field.NEIGHBOURS, self.slots, compressed=False),
            Field.DISTANCES: draft.put(Field.DISTANCES, self.distances),
        }


@dataclass(frozen=True)
class NeighbourIndex:
    """A version's points, cells and lists. It holds no arrays, so it is cheap to send to a task."""

    version: Version
    space: Space

    @classmethod
    def open(cls, version: Version) -> "NeighbourIndex":
        search = version.search
        return cls(version, Space(search.metric == "cosine", search.unit))

    @property
    def width(self) -> int:
        """The columns of the stored lists."""
        return max(1, int(self.version.search.k))

    @property
    def sparse(self) -> bool:
        return self.version.column(Field.POINTS).sparse

    @property
    def columns(self) -> int:
        return self.version.column(Field.POINTS).width

    @property
    def point_bytes(self) -> int:
        """A row's size in memory while it is searched, on average."""
        points = self.version.column(Field.POINTS)
        value_bytes = 32 if points.sparse else np.result_type(points.dtype, "f4").itemsize
        return points.values * value_bytes // self.version.slots + 16

    @cached_property
    def centroids(self) -> Centroids:
        """For tasks, in a version that has cells."""
        cells = Centroids.load(self.version)
        assert cells is not None
        return cells

    def column_block(self, name: str, block: int) -> Array:
        array: Array = self.version.column(name).block(block)
        return array

    def block_points(self, block: int, rows: slice = slice(None)) -> Points:
        span = self.version.span(block)
        ranks = self.column_block(Field.RANK, block)[rows].astype(np.int64)
        tags = np.where(ranks < 0, -1, ranks << 32 | np.arange(span.start, span.stop)[rows])
        return self.space.points(self.column_block(Field.POINTS, block)[rows], tags)

    def block_lists(self, block: int) -> Neighbours:
        """Return a block's lists. Slots that it has just gained have empty ones."""
        rows = self.version.rows(block)
        if not self.version.column(Field.NEIGHBOURS).has(block):
            return Neighbours.none(rows, self.width)
        near = Neighbours(
            self.column_block(Field.NEIGHBOURS, block), self.column_block(Field.DISTANCES, block)
        )
        missing = rows - len(near.slots)
        return Neighbours.join([near, Neighbours.none(missing, self.width)]) if missing else near

    def _pieces(self, span: range) -> Iterator[tuple[int, slice]]:
        """Yield each block that holds some of a range of slots, and those rows of it."""
        size = self.version.block_rows
        for block in range(span.start // size, -(-span.stop // size)):
            yield block, slice(max(span.start - block * size, 0), span.stop - block * size)

    def points(self, span: range) -> Points:
        return Points.join([self.block_points(*piece) for piece in self._pieces(span)])

    def cells(self, span: range) -> Array:
        return np.concatenate(
            [self.column_block(Field.CELL, b)[rows] for b, rows in self._pieces(span)]
        )

    def lists(self, span: range) -> Neighbours:
        return Neighbours.join([self.block_lists(b).take(rows) for b, rows in self._pieces(span)])

    def points_at(self, slots: Array) -> Points:
        """Return the points at rising `slots`."""
        ranks = self.version.column(Field.RANK).rows(slots).astype(np.int64)
        tags = np.where(ranks < 0, -1, ranks << 32 | slots)
        return self.space.points(self.version.column(Field.POINTS).rows(slots), tags)

    def cells_at(self, slots: Array) -> Array:
        cells: Array = self.version.column(Field.CELL).rows(slots)
        return cells

    def lists_at(self, slots: Array) -> Neighbours:
        """Return the lists at rising `slots`. Slots that were just added have empty ones."""
        columns = [self.version.column(name) for name in _LIST_COLUMNS]
        listed = np.searchsorted(slots, columns[0].values // self.width)
        near = Neighbours(*(column.rows(slots[:listed]) for column in columns))
        return Neighbours.join([near, Neighbours.none(len(slots) - int(listed), self.width)])

    def runs(self, work: Work) -> list[range]:
        """Share the blocks out among the tasks that can run at once."""
        tasks = 1 if self.version.slots < _FEW_SLOTS else work.runtime.slots
        return equal_runs(len(self.version.blocks), tasks)

    def share(self, work: Work, slots: Array) -> list[slice]:
        """Split rising `slots`, so that no two tasks read one block."""
        runs = self.runs(work)[: 1 if len(slots) < _FEW_ROWS else None]
        firsts = [run.start * self.version.block_rows for run in runs]
        cuts = [*np.searchsorted(slots, firsts).tolist(), len(slots)]
        return [slice(cuts[i], cuts[i + 1]) for i in range(len(firsts)) if cuts[i] < cuts[i + 1]]

    def fetch(
        self, work: Work, read: Callable[["NeighbourIndex", Array], R], slots: Array
    ) -> list[R]:
        """Have tasks read something at rising `slots`, and return its pieces in order."""
        shares = [slots[share] for share in self.share(work, slots)]
        return work.map("neighbours", partial(read, self), shares)

    def rewrite(self, work: Work, slots: Array, near: Neighbours) -> tuple[Version, Neighbours]:
        """Give rising `slots` new lists. Return the version, and the lists that they had."""
        writes = [
            partial(self.version.column(name).write_rows, work.draft, slots, rows)
            for name, rows in zip(_LIST_COLUMNS, near, strict=True)
        ]
        old = [Neighbours.none(0, self.width), *self.fetch(work, NeighbourIndex.lists_at, slots)]
        written = work.map("neighbours", operator.call, writes)
        return reduce(Version.with_blocks, written, self.version), Neighbours.join(old)


def read_lists(version: Version, block: int) -> tuple[Array, Array]:
    """Return a block's neighbours, nearest first, and their distances in the features' own unit.

    A list with too few ends in slot -1 at distance inf.
    """
    index = NeighbourIndex.open(version)
    near = index.block_lists(block).first(version.search.k)
    return near.slots, near.distances.astype(np.float64) * index.space.unit
