"""Reading a store's items through its cache: whole, or only some rows.

Results may be shared with the cache, so never write to them.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.storage.cache import Cache
from dist_lp.storage.chunks import read_array, read_chunks, read_tail
from dist_lp.storage.interface import Files
from dist_lp.storage.items import (
    HeldRef,
    Item,
    Panels,
    Patch,
    Patched,
    Plain,
    Ref,
    SparseRef,
    TextRef,
    base_of,
    base_refs,
)
from dist_lp.storage.rows import Ragged, Rows, overlay, ranges

_WHOLE_SHARE = 0.4  # of an array's chunks: to get more than these, reading it whole is quicker


@dataclass(frozen=True)
class ItemReader:
    files: Files
    cache: Cache
    reading: Callable[[Ref], AbstractContextManager[None]]  # surrounds each read of a file

    def whole(self, item: Item, keep: bool = True) -> Rows:
        """Return all of an item's rows, which then stay in the cache unless `keep` is false."""
        if not isinstance(item, Patched):
            arrays = [self._array(ref, keep) for ref in base_refs(item)]
            return arrays[0] if isinstance(item, Ref) else _ragged(base_of(item), *arrays)
        key = base_refs(item)[0].path, *(patch.delta.slots.path for patch in item.patches)
        if (rows := self.cache.get(key)) is None:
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
            sources, targets = matching(held, columns)
            if len(sources):
                copy_columns(self._array(ref, True)[:rows], sources, matrix, targets)
        for patch in patches:
            paste(matrix, *self.patch(patch), patch.columns, columns)
        return matrix

    def rows(self, item: Plain, places: Array) -> Rows:
        """Return an item's rows at distinct, rising `places`."""
        if isinstance(item, Ref):
            return self.dense_rows(item, places)
        starts, *arrays = base_refs(item)
        bounds = self.dense_rows(starts, (places[:, None] + np.arange(2)).ravel())
        offsets, entries = ranges(bounds[::2], bounds[1::2])
        return _ragged(item, offsets, *(self.dense_rows(ref, entries) for ref in arrays))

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
        array: Array | None = self.cache.get((ref.path,))
        if array is None:
            with self.reading(ref):
                array = read_array(self.files, ref)
            if keep:
                self.cache.put((ref.path,), array)
        return array


def matching(held: Sequence[int], wanted: Sequence[int]) -> tuple[Array, Array]:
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
        sources, targets = matching(held, wanted)
        matrix[places[:, None], targets] = rows[:, sources]


def _ragged(item: Plain, offsets: Array, entries: Array, weights: Array | None = None) -> Ragged:
    if weights is None:
        return Ragged(offsets, entries, form="text" if isinstance(item, TextRef) else "lists")
    if isinstance(item, SparseRef):
        return Ragged(offsets, entries, weights, "sparse", item.columns)
    return Ragged(offsets, entries, weights)
