"""K-means cells. They order the nodes, and say where a row's neighbours may be."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct, frozen, is_dense
from dist_lp.kernels.neighbours import cells as kernels
from dist_lp.kernels.neighbours.codes import Tile
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists
from dist_lp.model.version import Version
from dist_lp.neighbours.points import Points, Side, Space
from dist_lp.storage.draft import Draft

SKETCH_COLUMNS = 256  # for sparse rows
_GROUPS_SEARCHED = 4
_WIDE = 256  # columns, beyond which 8-bit products find the nearest centres sooner
_CROWDED = 8  # times the mean size of a cell
_FIELDS = ("origin", "centres", "groups", "axes", "starts")


def cell_rows(nodes: int, k: int) -> int:
    """Return the size of a cell: larger ones cost more to search, and less to choose among."""
    return max(int(np.clip(math.sqrt(nodes) / 1.6, 48, 512)), 4 * k)


def cell_count(version: Version) -> int:
    return version.array_values("cell_groups")


@dataclass(frozen=True, eq=False)
class Centroids:
    """The centres of the cells, among sketches of the rows.

    Centres are clustered into groups, so that a row finds its cell without trying every centre.
    """

    origin: Array  # subtracted from every row, so that float32 is enough for what is left
    centres: Array
    groups: Array  # each cell's group
    axes: Array | None = None  # the directions on which wide dense rows may be projected
    starts: Array | None = None  # each cell's first slot, and then the first that an update added

    @classmethod
    def load(cls, version: Version) -> "Centroids | None":
        if not version.array_names("cell_centres"):
            return None
        return cls(*(version.array(f"cell_{name}") for name in _FIELDS))

    def save(self, draft: Draft, version: Version) -> Version:
        arrays = {f"cell_{name}": getattr(self, name) for name in _FIELDS}
        return version.with_arrays(draft, **{n: a for n, a in arrays.items() if a is not None})

    @classmethod
    def get(cls, scratch: Scratch, handle: Handle) -> "Centroids":
        return cls(*scratch.get(handle))

    def put(self, scratch: Scratch) -> Handle:
        """Leave cells that have no slots yet for other tasks. They are too many for a client."""
        arrays = self.origin, self.centres, self.groups, self.axes
        return scratch.put(*(array for array in arrays if array is not None))

    def __len__(self) -> int:
        return len(self.centres)

    def sketch(self, space: Space, points: Points) -> Array:
        return sketch_of(space, points, self.origin, self.axes)

    def assign(self, sketch: Array) -> Array:
        """Return the cell of each row."""
        return self.nearest(sketch, 1).ravel()

    def nearest(self, sketch: Array, count: int) -> Array:
        """Return each row's nearest cells among those of its few nearest groups."""
        centre_groups, group_centres = self._grouped
        near = nearest_of(group_centres, sketch, min(_GROUPS_SEARCHED, len(group_centres)))
        rows = np.repeat(np.arange(len(sketch), dtype=np.int32), near.shape[1])
        row_groups = Groups.by(near.ravel(), len(group_centres), rows)
        return _choose(self.centres, centre_groups, sketch, row_groups, count)[0]

    def nearby(
        self, sketch: Array, own: Array, tried: int, most: int, max_ratio: float
    ) -> tuple[Array, Array]:
        """Return each row's `most` nearest cells, and a ratio for each.

        The ratio is the squared distance to the centre, over that to the nearest centre. Centroids
        above `max_ratio` are given as -1. A row chooses among the `tried` nearest to its `own`.
        """
        centre_groups, row_groups = _one_group(len(self)), _one_group(len(sketch))
        if tried < len(self):
            used = distinct(own)
            near = nearest_of(self.centres, self.centres[used], tried)
            centre_groups = Groups(near.ravel(), np.arange(len(used) + 1) * tried)
            row_groups = Groups.by(np.searchsorted(used, own), len(used))
        cells, squares = _choose(self.centres, centre_groups, sketch, row_groups, most, max_ratio)
        with np.errstate(all="ignore"):
            ratios = np.where(squares == squares[:, :1], 1, squares / squares[:, :1])
        return np.where(ratios <= max_ratio, cells, -1), ratios

    def with_sizes(self, sizes: Array) -> "Centroids":
        """Return the cells that hold this many rows each, in consecutive slots.

        Empty cells are dropped. Crowded ones are cut into copies: k-means cannot split equal rows.
        """
        mean = -(-sizes.sum() // len(self))
        copies = np.where(sizes > _CROWDED * mean, sizes // mean, np.minimum(sizes, 1))
        kept = np.repeat(np.arange(len(self)), copies)
        number = np.arange(len(kept)) - (np.cumsum(copies) - copies)[kept]
        starts = (np.cumsum(sizes) - sizes)[kept] + number * sizes[kept] // copies[kept]
        groups = np.searchsorted(distinct(self.groups[kept]), self.groups[kept]).astype(np.int32)
        starts = np.append(starts, sizes.sum())
        return Centroids(self.origin, self.centres[kept], groups, self.axes, starts)

    def may_hold(self, wanted: Array, span: slice) -> bool:
        """Say whether a row in these slots may be in one of the cells that `wanted` marks."""
        if self.starts is None or span.stop > self.starts[-1]:
            return True
        first, last = np.searchsorted(self.starts[1:], [span.start, span.stop - 1], "right")
        return bool(wanted[first : last + 1].any())

    @cached_property
    def _grouped(self) -> tuple[Groups, Array]:
        count = int(self.groups.max()) + 1
        blank = np.zeros((count, self.centres.shape[1]), np.float32)
        return Groups.by(self.groups, count), means(self.centres, self.groups, blank)


def means(sketch: Array, labels: Array, old: Array) -> Array:
    """Return the mean row of each label, or its old one where no row has it."""
    sums = np.zeros(old.shape)
    add_rows(sums, sketch, labels)
    return new_centres(old, sums, np.bincount(labels, minlength=len(old)))


def add_rows(sums: Array, sketch: Array, labels: Array) -> None:
    kernels.add_rows(frozen(sketch, np.float32), frozen(labels, np.int32), sums)


def new_centres(old: Array, sums: Array, counts: Array) -> Array:
    centres: Array = (sums / np.maximum(counts, 1)[:, None]).astype(np.float32)
    centres[counts == 0] = old[counts == 0]
    return centres


def sketch_of(space: Space, points: Points, origin: Array, axes: Array | None) -> Array:
    """Return the dense float32 rows that stand in for the points when cells are chosen."""
    matrix, scales = points.matrix, space.scales(points)
    sketch = np.zeros((len(scales), len(origin) if axes is None else axes.shape[1]), np.float32)
    if axes is not None:
        values, tile = frozen(matrix, matrix.dtype), Tile.of(*axes.shape)
        tile.centre[:] = origin
        kernels.project(values, scales, frozen(axes, np.float32), tile, sketch)
    elif is_dense(matrix):
        values = frozen(matrix, matrix.dtype)
        kernels.sketch_dense(values, scales, frozen(origin, np.float64), sketch)
    else:
        indptr, indices = frozen(matrix.indptr, np.int64), frozen(matrix.indices, np.int64)
        kernels.sketch_sparse(indptr, indices, frozen(matrix.data, np.float64), scales, sketch)
    return sketch


def _one_group(count: int) -> Groups:
    return Groups.single(np.arange(count))


def nearest_of(centres: Array, sketch: Array, count: int) -> Array:
    """Return each row's `count` nearest centres, trying all of them."""
    return _choose(centres, _one_group(len(centres)), sketch, _one_group(len(sketch)), count)[0]


def _choose(
    centres: Array,
    centre_groups: Groups,
    sketch: Array,
    row_groups: Groups,
    count: int,
    max_ratio: float = np.inf,
) -> tuple[Array, Array]:
    """Return the nearest centres among each row's groups, and their squared distances."""
    if centres.shape[1] > _WIDE:
        lists = Lists.empty(len(sketch), count)
        closed = Lists.within(np.full(len(centres), -np.inf), 1)
        space = Space(cosine=False)
        space.compare(
            Side(Points(centres, np.arange(len(centres))), closed, centre_groups),
            Side(space.points(sketch), lists, row_groups),
        )
        nearest = np.where(lists.filled, lists.tags, -1).astype(np.int32)
        return nearest, np.where(lists.filled, lists.keys, np.inf)
    chosen = np.full((len(sketch), count), kernels.NO_CHOICE)
    tile = kernels.CentreTile.of(centres.shape[1], int(centre_groups.sizes.max()))
    centres, sketch = frozen(centres, np.float32), frozen(sketch, np.float32)
    kernels.choose(centres, centre_groups, sketch, row_groups, float(max_ratio), chosen, tile)
    return chosen.astype(np.int32), (chosen >> 32).astype(np.int32).view(np.float32)
