"""Reading and writing a few rows of a column, at a cost that does not grow with the column.

A write is one delta, whatever the number of blocks that it touches. It absorbs the column's
smaller deltas, so their number grows with the logarithm of their size. A block whose patches pass
FOLD_SHARE of its rows is folded: it is written whole, and has no patches again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.storage.draft import Draft
from dist_lp.storage.item_reader import ItemReader, paste
from dist_lp.storage.items import (
    Delta,
    Item,
    Panels,
    Patch,
    Patched,
    Plain,
    Ref,
    base_of,
    base_refs,
    entry_count,
    item_bytes,
    patches_of,
    row_count,
)
from dist_lp.storage.rows import Ragged, Rows, overlay, ranges, take

FOLD_SHARE = 1 / 8
SMALL_DELTA = 2**14  # bytes, which every write absorbs


class _PatchGroup(NamedTuple):
    """The patches of one delta that have the same columns, in the order of their blocks."""

    delta: Delta
    columns: tuple[int, ...]
    patches: list[Patch]

    @property
    def nbytes(self) -> float:
        rows = sum(patch.stop - patch.start for patch in self.patches)
        return rows * (4 + item_bytes(self.delta.rows) / self.delta.slots.shape[0])

    def places(self) -> Array:
        starts, stops = np.array([(patch.start, patch.stop) for patch in self.patches]).T
        return ranges(starts, stops)[1]


def _group_key(patch: Patch) -> tuple[str, tuple[int, ...]]:
    return patch.delta.slots.path, patch.columns


@dataclass(frozen=True)
class ColumnItems:
    """The items of one column, by block. Slots are given distinct and rising."""

    reader: ItemReader
    items: Sequence[Item | None]
    block_rows: int

    def rows(self, slots: Array) -> Rows:
        """Return the rows at `slots`. One that was never written is zero, or empty."""
        spans, unread = list(self._spans(slots)), np.ones(len(slots), bool)
        layers = []
        for group in self._groups(block for block, _ in spans):
            found, rows = self._find(group, slots, unread)
            layers.append((found, rows))
            unread[found] = False
        bases = [(base_of(item), span) for b, span in spans if (item := self.items[b]) is not None]
        layers += self._from_bases(bases, slots, unread)
        if not layers:
            layers = [(slots[:0], self.reader.rows(base_of(self._first()), slots[:0]))]
        return overlay(len(slots), layers)

    def panel_rows(self, slots: Array, columns: Sequence[int], dtype: Any) -> Array:
        """Return some columns of the rows at `slots`, of a matrix that is kept in panels."""
        spans, unread = list(self._spans(slots)), np.ones(len(slots), bool)
        wanted, layers = set(columns), []
        for group in self._groups(block for block, _ in spans):
            if not wanted.isdisjoint(group.columns):
                found, rows = self._find(group, slots, unread)
                layers.append((found, rows, group.columns))
                unread[found] = not wanted.issubset(group.columns)
        panels = [
            (ref, span, held)
            for block, span in spans
            for ref, held in zip(*self._panels(block)[:2], strict=True)
            if not wanted.isdisjoint(held)
        ]
        read = self._from_bases([panel[:2] for panel in panels], slots, unread)
        layers += [(*part, held) for part, (_, _, held) in zip(read, panels, strict=True)]
        matrix = np.zeros((len(slots), len(columns)), dtype)
        for found, rows, held in reversed(layers):
            paste(matrix, found, rows, held, columns)
        return matrix

    def write(
        self, draft: Draft, name: str, slots: Array, rows: Rows, columns: tuple[int, ...] = ()
    ) -> dict[int, Item]:
        """Give `slots` new rows, and return the blocks' new items. Panels need `columns`."""
        if not len(slots):
            return {}
        absorbed = self._smaller_groups(rows.nbytes + 4 * len(slots), columns)
        gained = self._entries_gained(slots, rows)
        slots, rows = self._with_absorbed(absorbed, slots, rows, columns)
        absorbed_keys = {_group_key(group.patches[0]) for group in absorbed}
        written, kept, stays = {}, {}, np.ones(len(slots), bool)
        for block, span in self._spans(slots):
            item = self.items[block]
            patches = [p for p in patches_of(item) if _group_key(p) not in absorbed_keys]
            overlapping = [p for p in patches if not columns or set(columns) & set(p.columns)]
            patched = span.stop - span.start + sum(p.stop - p.start for p in overlapping)
            if item is None or patched > FOLD_SHARE * self._base_rows(item):
                own = take(rows, np.arange(span.start, span.stop))
                written[block] = self._folded(draft, name, block, slots[span], own, columns)
                stays[span] = False
            else:
                kept[block] = patches
        if not kept:
            return written
        slots, rows = slots[stays], take(rows, np.flatnonzero(stays))
        delta = self._put_delta(draft, name, slots, rows)
        for block, span in self._spans(slots):
            patch = Patch(delta, block * self.block_rows, span.start, span.stop, columns)
            item, patches = self.items[block], [*kept[block], patch]
            assert item is not None
            if isinstance(item, Panels):
                written[block] = item._replace(patches=tuple(patches))
                continue
            height = max(row_count(item), int(slots[span.stop - 1]) - patch.first + 1)
            width = rows[:1].size if isinstance(rows, np.ndarray) else 0
            entries = entry_count(item) + gained.get(block, 0) + (height - row_count(item)) * width
            written[block] = Patched(base_of(item), tuple(patches), height, entries)
        return written

    def _put_delta(self, draft: Draft, name: str, slots: Array, rows: Rows) -> Delta:
        serial = 1 + max((p.delta.serial for i in self.items for p in patches_of(i)), default=0)
        stored_slots = draft.put_array(f"{name}_slots", slots.astype(np.int32))
        return Delta(serial, stored_slots, draft.put_rows(f"{name}_delta", rows))

    def _folded(
        self, draft: Draft, name: str, block: int, slots: Array, rows: Rows, columns: Sequence[int]
    ) -> Item:
        """Write a block whole, with its patches and with new rows for some of its slots."""
        item, local = self.items[block], slots - block * self.block_rows
        if not columns:
            old = take(rows, local[:0]) if item is None else self.reader.whole(item, keep=False)
            height = max(len(old), int(local[-1]) + 1)
            return draft.put_rows(name, overlay(height, [(slice(len(old)), old), (local, rows)]))
        assert isinstance(rows, np.ndarray)
        panels = self._panels(block)
        lasts = [self.reader.patch(patch)[0][-1] + 1 for patch in panels.patches]
        height = int(max([self._base_rows(panels), local[-1] + 1, *lasts]))
        matrix = self.reader.columns(panels, height, columns, rows.dtype).copy()
        matrix[local] = rows
        return panels.with_panel(draft.put_array(name, matrix), tuple(columns))

    def changed_slots(self, old: "ColumnItems") -> Array:
        """Return the slots of every base and patch that `old` lacks."""
        found = [np.empty(0, np.int64)]
        for block, (now, then) in enumerate(zip_longest(self.items, old.items)):
            if now == then:
                continue
            if now is None or then is None or base_refs(now) != base_refs(then):
                found.append(np.arange(self.block_rows) + block * self.block_rows)
                continue
            for patch in set(patches_of(now)).difference(patches_of(then)):
                places = np.arange(patch.start, patch.stop)
                found.append(self.reader.dense_rows(patch.delta.slots, places))
        return distinct(np.concatenate(found))

    def _smaller_groups(self, size: float, columns: tuple[int, ...]) -> list[_PatchGroup]:
        """Choose the groups that a write of `size` bytes absorbs."""
        absorbed = []
        for group in sorted(self._groups(range(len(self.items))), key=lambda own: own.nbytes):
            if group.nbytes <= max(2 * size, SMALL_DELTA) and set(group.columns) <= {*columns, -1}:
                absorbed.append(group)
                size += group.nbytes
        return absorbed

    def _with_absorbed(
        self, groups: list[_PatchGroup], slots: Array, rows: Rows, columns: tuple[int, ...]
    ) -> tuple[Array, Rows]:
        """Add to a write the present rows of the other slots that these groups have."""
        if not groups:
            return slots, rows
        held = [self.reader.dense_rows(group.delta.slots, group.places()) for group in groups]
        merged = distinct(np.concatenate([slots, *held]))
        new, others = np.searchsorted(merged, slots), np.ones(len(merged), bool)
        others[new] = False
        if columns and isinstance(rows, np.ndarray):
            old: Rows = self.panel_rows(merged[others], columns, rows.dtype)
        else:
            old = self.rows(merged[others])
        return merged, overlay(len(merged), [(others, old), (new, rows)])

    def _entries_gained(self, slots: Array, rows: Rows) -> dict[int, int]:
        """Return by block how many more entries these rows have than those that they replace."""
        if not isinstance(rows, Ragged) or not any(self.items):
            return {}
        old = self.rows(slots)
        gained = np.diff(rows.offsets) - (np.diff(old.offsets) if isinstance(old, Ragged) else 0)
        return {block: int(gained[span].sum()) for block, span in self._spans(slots)}

    def _spans(self, slots: Array) -> Iterator[tuple[int, slice]]:
        """Yield each block that holds some of `slots`, and their span in `slots`."""
        cuts = np.searchsorted(slots, np.arange(len(self.items) + 1) * self.block_rows).tolist()
        return ((block, slice(a, b)) for block, (a, b) in enumerate(pairwise(cuts)) if a < b)

    def _groups(self, blocks: Iterable[int]) -> list[_PatchGroup]:
        """Return the patches of these blocks, newest first."""
        patches = defaultdict(list)
        for block in blocks:
            for patch in patches_of(self.items[block]):
                patches[_group_key(patch)].append(patch)
        groups = [_PatchGroup(own[0].delta, own[0].columns, own) for own in patches.values()]
        return sorted(groups, key=lambda group: -group.delta.serial)

    def _find(self, group: _PatchGroup, slots: Array, unread: Array) -> tuple[Array, Rows]:
        """Return the places of the slots that are `unread` and that a group has, and their rows."""
        places = group.places()
        held = self.reader.dense_rows(group.delta.slots, places)
        nearest = np.searchsorted(held, slots).clip(max=len(held) - 1)
        found = np.flatnonzero(unread & (held[nearest] == slots))
        return found, self.reader.rows(group.delta.rows, places[nearest[found]])

    def _from_bases(
        self, bases: Sequence[tuple[Plain, slice]], slots: Array, unread: Array
    ) -> list[tuple[Array, Rows]]:
        """Do as `_find` does for each base, which comes with its block's span of `slots`."""

        def read(entry: tuple[Plain, slice]) -> tuple[Array, Rows]:
            base, span = entry
            local = slots[span] % self.block_rows
            found = np.flatnonzero(unread[span] & (local < row_count(base)))
            return found + span.start, self.reader.rows(base, local[found])

        return self.reader.files.map(read, bases)

    def _base_rows(self, item: Item) -> int:
        bases: Sequence[Ref | Item] = item.arrays if isinstance(item, Panels) else [base_of(item)]
        return max(map(row_count, bases), default=0)

    def _panels(self, block: int) -> Panels:
        item = self.items[block] or Panels()
        assert isinstance(item, Panels)
        return item

    def _first(self) -> Item:
        return next(item for item in self.items if item is not None)


def rewritten(draft: Draft, name: str, item: Item, height: int, blank: Array) -> Item:
    """Write a block whole, in arrays that hold only its present rows. Those at `blank` are zero."""
    reader = draft.store.items
    if not isinstance(item, Panels):
        old = reader.whole(item, keep=False)
        stays = np.delete(np.arange(len(old)), blank[blank < len(old)])
        return draft.put_rows(name, overlay(len(old), [(stays, take(old, stays))]), keep=False)
    stored = [*zip(item.arrays, item.columns, strict=True)]
    stored += [(base_refs(patch.delta.rows)[0], patch.columns) for patch in item.patches]
    panels = Panels()
    for ref, held in stored:
        done = panels.held | {-1}
        if columns := tuple(column for column in held if column not in done):
            matrix = reader.columns(item, height, columns, ref.dtype).copy()
            matrix[blank] = 0
            panels = panels.with_panel(draft.put_array(name, matrix, keep=False), columns)
    return panels
