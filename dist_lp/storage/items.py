"""What a manifest names, and how it is read: whole, or only some rows. See storage/format.md."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.storage.cache import Cache
from dist_lp.storage.chunks import HeldRef, Ref, read_array, read_chunks, read_tail
from dist_lp.storage.files import Files
from dist_lp.storage.rows import NO_WEIGHTS, Form, Ragged, Rows, overlay, ranges

_WHOLE_SHARE = 0.4  # of an array's chunks: to get more than these, reading it whole is quicker


class RaggedRef(NamedTuple):
    """Stored `Ragged` rows. The `arrays` are their offsets, their entries, and any weights."""

    arrays: tuple[Ref, ...]
    form: Form = "lists"
    columns: int = 0

    def of(self, offsets: Array, entries: Array, weights: Array = NO_WEIGHTS) -> Ragged:
        return Ragged(offsets, entries, weights, self.form, self.columns)


Plain: TypeAlias = Ref | RaggedRef


class Delta(NamedTuple):
    """New rows for rising `slots` of a column. Of two for one slot, the higher `serial` wins."""

    serial: int
    slots: Ref
    rows: Plain


class Patch(NamedTuple):
    """The rows of a delta, from `start` up to `stop`, that belong to the block from slot `first`.

    For a matrix in panels, `columns` says which column each of theirs is, as a panel's does.
    """

    delta: Delta
    first: int
    start: int
    stop: int
    columns: tuple[int, ...] = ()


class Patched(NamedTuple):
    """A block whose rows have changed since its base was written, and its size with the changes."""

    base: Plain
    patches: tuple[Patch, ...]  # oldest first
    rows: int
    entries: int


class Panels(NamedTuple):
    """A matrix kept as groups of columns, so that one column can be replaced alone.

    `columns[p][j]` is the matrix column held by column j of `arrays[p]`, or -1 once replaced.
    Entries that no panel and no patch holds are zero.
    """

    arrays: tuple[Ref, ...] = ()
    columns: tuple[tuple[int, ...], ...] = ()
    patches: tuple[Patch, ...] = ()

    @property
    def held(self) -> set[int]:
        """The columns of the matrix that a panel or a patch holds."""
        return set().union(*self.columns, *(patch.columns for patch in self.patches)) - {-1}

    def renumbered(self, new: Mapping[int, int]) -> "Panels":
        """Give each column its number in `new`, and drop those that have none."""

        def numbers(columns: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(new.get(column, -1) for column in columns)

        columns = list(map(numbers, self.columns))
        kept = [p for p, panel in enumerate(columns) if max(panel) >= 0]
        patches = (patch._replace(columns=numbers(patch.columns)) for patch in self.patches)
        return Panels(
            tuple(self.arrays[p] for p in kept),
            tuple(columns[p] for p in kept),
            tuple(patch for patch in patches if max(patch.columns) >= 0),
        )

    def with_panel(self, array: Ref, columns: tuple[int, ...]) -> "Panels":
        rest = self.renumbered({column: column for column in self.held.difference(columns)})
        return Panels((*rest.arrays, array), (*rest.columns, columns), rest.patches)


Item: TypeAlias = Plain | Patched | Panels
Fields: TypeAlias = Mapping[str, Item]


def patches_of(item: Item | None) -> tuple[Patch, ...]:
    return item.patches if isinstance(item, Patched | Panels) else ()


def base_of(item: Item) -> Plain:
    assert not isinstance(item, Panels), "a matrix in panels is read by its columns"
    return item.base if isinstance(item, Patched) else item


def base_refs(item: Item) -> tuple[Ref, ...]:
    """Return an item's arrays, without those of its deltas."""
    base = item.base if isinstance(item, Patched) else item
    return (base,) if isinstance(base, Ref) else base.arrays


def item_bytes(item: Item) -> int:
    """Return about the size in memory of an item's rows."""
    return sum(ref.nbytes for ref in base_refs(item))


def row_count(item: Item) -> int:
    if isinstance(item, Patched):
        return item.rows
    rows = max((ref.shape[0] for ref in base_refs(item)[:1]), default=0)
    return rows if isinstance(item, Ref | Panels) else rows - 1


def value_count(item: Item) -> int:
    """Return the number of values in all of an item's rows."""
    if isinstance(item, Patched):
        return item.entries
    return sum(math.prod(ref.shape) for ref in base_refs(item)[-1:])


@dataclass(frozen=True)
class ItemReader:
    """Results may be shared with the cache, so never write to them."""

    files: Files
    cache: Cache
    reading: Callable[[Ref], AbstractContextManager[None]]  # surrounds each read of a file

    def whole(self, item: Item, keep: bool = True) -> Rows:
        """Return all of an item's rows, which then stay in the cache unless `keep` is false."""
        if isinstance(item, Ref):
            return self._array(item, keep)
        if isinstance(item, RaggedRef):
            return item.of(*(self._array(ref, keep) for ref in item.arrays))
        assert isinstance(item, Patched), "a matrix in panels is read by its columns"
        key = base_refs(item)[0].path, *(patch.delta.slots.path for patch in item.patches)
        if (rows := self.cache.get(key, keep=keep)) is None:
            base = self.whole(item.base, keep=False)
            rows = overlay(item.rows, [(slice(len(base)), base), *map(self.patch, item.patches)])
            if keep:
                self.cache.put(key, rows)
        found: Rows = rows
        return found

    def patch(self, patch: Patch) -> tuple[Array, Rows]:
        """Return the rows of its block that a patch changes, and what they become."""
        places = np.arange(patch.start, patch.stop)
        slots = self.dense_rows(patch.delta.slots, places)
        return slots - patch.first, self.rows(patch.delta.rows, places)

    def columns(self, item: Panels, rows: int, columns: Sequence[int], dtype: Any) -> Array:
        """Return some columns of a matrix that is kept in panels."""
        from dist_lp.kernels.tables import copy_columns

        patches = [patch for patch in item.patches if not set(patch.columns).isdisjoint(columns)]
        matrix = np.zeros((rows, len(columns)), dtype)
        for ref, held in zip(item.arrays, item.columns, strict=True):
            if ref.shape == matrix.shape and held == tuple(columns):
                matrix = self._array(ref, True).astype(dtype, copy=bool(patches))
                break
            sources, targets = _matching(held, columns)
            if len(sources):
                copy_columns(self._array(ref, True)[:rows], sources, matrix, targets)
        for patch in patches:
            paste(matrix, *self.patch(patch), patch.columns, columns)
        return matrix

    def rows(self, item: Plain, places: Array) -> Rows:
        """Return an item's rows at distinct, rising `places`."""
        if isinstance(item, Ref):
            return self.dense_rows(item, places)
        starts, *arrays = item.arrays
        bounds = self.dense_rows(starts, (places[:, None] + np.arange(2)).ravel())
        offsets, entries = ranges(bounds[::2], bounds[1::2])
        return item.of(offsets, *(self.dense_rows(ref, entries) for ref in arrays))

    def dense_rows(self, ref: Ref, places: Array) -> Array:
        """Return an array's rows at rising `places`, reading only the chunks that hold them."""
        if not len(places):
            return np.empty((0, *ref.shape[1:]), ref.dtype)
        array: Array | None = self.cache.get((ref.path,))
        if array is None and ref.chunk_rows:
            cuts = np.searchsorted(places, np.arange(ref.chunks + 1) * ref.chunk_rows)
            numbers = np.flatnonzero(cuts[1:] > cuts[:-1]).tolist()
            if len(numbers) <= max(1, _WHOLE_SHARE * ref.chunks):
                local, spans = places % ref.chunk_rows, pairwise([*cuts[numbers], len(places)])
                chunks = zip(self._chunks(ref, numbers), spans, strict=True)
                return np.concatenate([chunk.take(local[a:b], 0) for chunk, (a, b) in chunks])
        return (self._array(ref, True) if array is None else array).take(places, 0)

    def _chunks(self, ref: Ref, numbers: list[int]) -> list[Array]:
        chunks = {number: self.cache.get((ref.path, number)) for number in numbers}
        if absent := [number for number in numbers if chunks[number] is None]:
            with self.reading(ref):
                if (tail := self.cache.get((ref.path, -1))) is None:
                    self.cache.put((ref.path, -1), tail := read_tail(self.files, ref))
                chunks.update(zip(absent, read_chunks(self.files, ref, tail, absent), strict=True))
            for number in absent:
                self.cache.put((ref.path, number), chunks[number])
        return list(chunks.values())

    def _array(self, ref: Ref, keep: bool) -> Array:
        if isinstance(ref, HeldRef):
            return ref.array
        array: Array | None = self.cache.get((ref.path,), keep=keep)
        if array is None:
            with self.reading(ref):
                array = read_array(self.files, ref)
            if keep:
                self.cache.put((ref.path,), array)
        return array


def _matching(held: Sequence[int], wanted: Sequence[int]) -> tuple[Array, Array]:
    """Return the places of the columns that both have: among `held`, and among `wanted`."""
    place = {column: j for j, column in enumerate(wanted)}
    pairs = [(j, place[column]) for j, column in enumerate(held) if column in place]
    sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    return sources, targets


def paste(
    matrix: Array, places: Array, rows: Rows, held: Sequence[int], wanted: Sequence[int]
) -> None:
    """Copy rows that have the columns `held` into a matrix that has the columns `wanted`."""
    assert isinstance(rows, np.ndarray)
    if tuple(held) == tuple(wanted):
        matrix[places] = rows
    else:
        sources, targets = _matching(held, wanted)
        matrix[places[:, None], targets] = rows[:, sources]
