"""A column: one value, or one row of values, for each slot. Algorithms read stores through it.

Reading or writing a few rows costs no more in a long column than in a short one. A write is one
delta, whatever the number of blocks that it touches. It absorbs the column's smaller deltas, so
their number grows with the logarithm of their size. A block whose patches pass FOLD_SHARE of its
rows is folded: it is written whole, and has no patches again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import (
    Delta,
    Fields,
    Item,
    Panels,
    Patch,
    Patched,
    Plain,
    RaggedRef,
    base_of,
    base_refs,
    item_bytes,
    paste,
    patches_of,
    row_count,
    value_count,
)
from dist_lp.storage.rows import Ragged, Rows, as_rows, as_value, overlay, ranges, take
from dist_lp.storage.store import Store

# What a task has written of one block: each column's new item, or None to drop it.
Written: TypeAlias = dict[str, Item | None]
Columns: TypeAlias = tuple[int, ...]  # of a matrix in panels. Any other column has none.

FOLD_SHARE = 1 / 8
SMALL_DELTA = 2**14  # bytes, which every write absorbs


class _PatchGroup(NamedTuple):
    """The patches of one delta that have the same columns, in the order of their blocks."""

    delta: Delta
    columns: Columns
    patches: list[Patch]

    @property
    def nbytes(self) -> float:
        rows = sum(patch.stop - patch.start for patch in self.patches)
        return rows * (4 + item_bytes(self.delta.rows) / self.delta.slots.shape[0])

    def places(self) -> Array:
        starts, stops = np.array([(patch.start, patch.stop) for patch in self.patches]).T
        return ranges(starts, stops)[1]


def _group_key(patch: Patch) -> tuple[str, Columns]:
    return patch.delta.slots.path, patch.columns


@dataclass(frozen=True)
class Column:
    """One column of one version. Results may be shared with the cache: never write to them.

    Its rows come as a NumPy array, a SciPy CSR array, Arrow strings, or `Ragged` lists. A row
    that was never written is zero, or empty.
    """

    store: Store
    name: str
    block_rows: int
    slots: int
    _blocks: Sequence[Fields]

    def __bool__(self) -> bool:
        return any(self.name in fields for fields in self._blocks)

    def has(self, block: int) -> bool:
        return self.name in self._blocks[block]

    def item(self, block: int) -> Item | None:
        """Return how a block is stored. Equal items hold equal rows."""
        return self._blocks[block].get(self.name)

    def block(self, block: int, *, keep: bool = True) -> Any:
        """Return a block's rows. Without `keep`, they do not enter the cache."""
        return self.store.get(self._blocks[block][self.name], keep=keep)

    def padded(self, block: int, rows: Array) -> Array:
        """Copy a block's stored rows, if it has any, over the first of `rows`, and return these."""
        if self.has(block):
            rows[: self.length(block)] = self.block(block)
        return rows

    def whole(self) -> Array:
        """Return the rows of all slots."""
        return np.concatenate([self.block(block) for block in range(len(self._blocks))])

    def rows(self, slots: Array) -> Any:
        """Return the rows at `slots`, in that order, reading only the chunks that hold them."""
        rising, back = _rising(slots)
        layers = [(places, rows) for places, rows, _ in self._layers(rising, set())]
        layers = layers or [(rising[:0], self.store.items.rows(self._parts()[0], rising[:0]))]
        rows = overlay(len(rising), layers)
        return as_value(rows if back is None else take(rows, back))

    def panels(self, block: int) -> Panels:
        """Return how a block of a matrix that is stored in panels, such as F, is stored."""
        item = self._blocks[block].get(self.name, Panels())
        assert isinstance(item, Panels)
        return item

    def panel(self, block: int, columns: Sequence[int], dtype: Any) -> Array:
        """Return some columns of a block of a matrix in panels."""
        height = min(self.block_rows, self.slots - block * self.block_rows)
        return self.store.items.columns(self.panels(block), height, columns, dtype)

    def panel_rows(self, slots: Array, columns: Sequence[int], dtype: Any) -> Array:
        """Return some columns of the rows at `slots`, of a matrix in panels."""
        rising, back = _rising(slots)
        matrix = np.zeros((len(rising), len(columns)), dtype)
        for places, rows, held in reversed(self._layers(rising, set(columns))):
            paste(matrix, places, rows, held, columns)
        return matrix if back is None else matrix[back]

    def changed_slots(self, old: "Column") -> Array:
        """Return the slots whose rows differ from `old`'s, and some more, in rising order."""
        found, before = [np.empty(0, np.int64)], old._items()
        for block, now in self._items().items():
            if block not in before or base_refs(now) != base_refs(before[block]):
                first = block * self.block_rows
                found.append(np.arange(first, min(first + self.block_rows, self.slots)))
                continue
            for patch in set(patches_of(now)).difference(patches_of(before[block])):
                places = np.arange(patch.start, patch.stop)
                found.append(self.store.items.dense_rows(patch.delta.slots, places))
        return distinct(np.concatenate(found))

    def length(self, block: int) -> int:
        """The rows that a block has stored. It may have gained slots since."""
        return row_count(self._blocks[block][self.name]) if self.has(block) else 0

    def block_values(self, block: int) -> int:
        """The values that are stored in a block's rows together."""
        return value_count(self._blocks[block][self.name]) if self.has(block) else 0

    def block_bytes(self, block: int) -> int:
        return item_bytes(self._blocks[block][self.name]) if self.has(block) else 0

    @property
    def values(self) -> int:
        return sum(map(value_count, self._items().values()))

    @property
    def nbytes(self) -> int:
        return sum(map(item_bytes, self._items().values()))

    @property
    def sparse(self) -> bool:
        return any(isinstance(part, RaggedRef) and part.form == "sparse" for part in self._parts())

    @property
    def is_text(self) -> bool:
        return any(isinstance(part, RaggedRef) and part.form == "text" for part in self._parts())

    @property
    def weighted(self) -> bool:
        """Whether some entries of a column of lists have a weight other than 1."""
        return any(len(base_refs(part)) > 2 for part in self._parts())

    @property
    def width(self) -> int:
        """The values in a row."""
        part = self._parts()[0]
        return part.columns if isinstance(part, RaggedRef) else (*part.shape, 1)[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*{base_refs(part)[-1].dtype for part in self._parts()})

    def renumbered(self, new: Mapping[int, int]) -> dict[int, Written]:
        """Give the columns of a matrix in panels their `new` numbers, and drop those without."""
        return {block: {self.name: self.panels(block).renumbered(new)} for block in self._items()}

    def discard(self, draft: Draft) -> None:
        """Free the disk of a column that `draft` wrote, and that no version will name."""
        for item in self._items().values():
            draft.discard(item)

    def write_rows(
        self, draft: Draft, slots: Array, values: Any, columns: Sequence[int] = ()
    ) -> dict[int, Written]:
        """Write new rows for `slots`: as a delta, or with their whole block where they are many.

        For a matrix in panels, `columns` says which of its columns the rows have.
        """
        if not len(slots):
            return {}
        (slots, back), rows, columns = _rising(slots), as_rows(values), tuple(map(int, columns))
        if back is not None:
            source = np.empty(len(slots), np.int64)
            source[back] = np.arange(len(back))
            rows = take(rows, source)
        absorbed = self._smaller_groups(rows.nbytes + 4 * len(slots), columns)
        gained = self._entries_gained(slots, rows)
        slots, rows = self._with_absorbed(absorbed, slots, rows, columns)
        replaced = {_group_key(group.patches[0]) for group in absorbed}
        items, kept, stays = self._items(), {}, np.ones(len(slots), bool)
        written: dict[int, Written] = {}
        for block, span in self._spans(slots):
            patches = [p for p in patches_of(items.get(block)) if _group_key(p) not in replaced]
            overlapping = [p for p in patches if not columns or set(columns) & set(p.columns)]
            patched = span.stop - span.start + sum(p.stop - p.start for p in overlapping)
            if patched > FOLD_SHARE * self._base_rows(block):
                own = take(rows, np.arange(span.start, span.stop))
                written[block] = {self.name: self._folded(draft, block, slots[span], own, columns)}
                stays[span] = False
            else:
                kept[block] = patches
        if not kept:
            return written
        slots, rows = slots[stays], take(rows, np.flatnonzero(stays))
        serials = [patch.delta.serial for item in items.values() for patch in patches_of(item)]
        stored_slots = draft.put_array(f"{self.name}_slots", slots.astype(np.int32))
        stored_rows = draft.put(f"{self.name}_delta", rows)
        delta = Delta(max(serials, default=0) + 1, stored_slots, stored_rows)
        for block, span in self._spans(slots):
            patch = Patch(delta, block * self.block_rows, span.start, span.stop, columns)
            item, patches = items[block], [*kept[block], patch]
            if isinstance(item, Panels):
                written[block] = {self.name: item._replace(patches=tuple(patches))}
                continue
            height = max(row_count(item), int(slots[span.stop - 1]) - patch.first + 1)
            width = rows[:1].size if isinstance(rows, np.ndarray) else 0
            entries = value_count(item) + gained.get(block, 0) + (height - row_count(item)) * width
            written[block] = {self.name: Patched(base_of(item), tuple(patches), height, entries)}
        return written

    def rewritten(self, draft: Draft, block: int, blank: Array) -> Item:
        """Write a block whole, in arrays that hold only its present rows. The `blank` are zero."""
        item = self._blocks[block][self.name]
        if not isinstance(item, Panels):
            old = self.store.items.whole(item, keep=False)
            stays = np.delete(np.arange(len(old)), blank[blank < len(old)])
            return draft.put(self.name, overlay(len(old), [(stays, take(old, stays))]), keep=False)
        panels = Panels()
        for part, held in [*_bases(item), *((p.delta.rows, p.columns) for p in item.patches)]:
            done = panels.held | {-1}
            if columns := tuple(column for column in held if column not in done):
                matrix = self.panel(block, columns, base_refs(part)[0].dtype).copy()
                matrix[blank] = 0
                panels = panels.with_panel(draft.put_array(self.name, matrix, keep=False), columns)
        return panels

    def _items(self) -> dict[int, Item]:
        return {b: own[self.name] for b, own in enumerate(self._blocks) if self.name in own}

    def _parts(self) -> list[Plain]:
        """Return the blocks' bases, and then the rows of their deltas."""
        items = self._items().values()
        bases = [base for item in items for base, _ in _bases(item)]
        return [*bases, *(patch.delta.rows for item in items for patch in patches_of(item))]

    def _base_rows(self, block: int) -> int:
        bases = _bases(self._blocks[block].get(self.name))
        return max((row_count(base) for base, _ in bases), default=0)

    def _spans(self, slots: Array) -> Iterator[tuple[int, slice]]:
        """Yield each block that holds some of the rising `slots`, and their span in `slots`."""
        cuts = np.searchsorted(slots, np.arange(len(self._blocks) + 1) * self.block_rows).tolist()
        return ((block, slice(a, b)) for block, (a, b) in enumerate(pairwise(cuts)) if a < b)

    def _groups(self, blocks: Iterable[int]) -> list[_PatchGroup]:
        """Return the patches of these blocks, newest first."""
        patches = defaultdict(list)
        for block in blocks:
            for patch in patches_of(self._blocks[block].get(self.name)):
                patches[_group_key(patch)].append(patch)
        groups = [_PatchGroup(own[0].delta, own[0].columns, own) for own in patches.values()]
        return sorted(groups, key=lambda group: -group.delta.serial)

    def _layers(self, slots: Array, wanted: set[int]) -> list[tuple[Array, Rows, Columns]]:
        """Return what the deltas and then the bases hold of the rising `slots`, newest first.

        A layer is places in `slots`, their rows, and the rows' columns, of which some are `wanted`.
        """
        reader, spans = self.store.items, dict(self._spans(slots))
        layers, unread = [], np.ones(len(slots), bool)
        for group in self._groups(spans):
            if not wanted or not wanted.isdisjoint(group.columns):
                places = group.places()
                held = reader.dense_rows(group.delta.slots, places)
                nearest = np.searchsorted(held, slots).clip(max=len(held) - 1)
                found = np.flatnonzero(unread & (held[nearest] == slots))
                rows = reader.rows(group.delta.rows, places[nearest[found]])
                layers.append((found, rows, group.columns))
                unread[found] = not wanted.issubset(group.columns)

        def read(entry: tuple[slice, Plain, Columns]) -> tuple[Array, Rows, Columns]:
            span, base, columns = entry
            local = slots[span] % self.block_rows
            found = np.flatnonzero(unread[span] & (local < row_count(base)))
            return found + span.start, reader.rows(base, local[found]), columns

        bases = [
            (span, base, columns)
            for block, span in spans.items()
            for base, columns in _bases(self._blocks[block].get(self.name))
            if not wanted or not wanted.isdisjoint(columns)
        ]
        return layers + self.store.files.map(read, bases)

    def _folded(self, draft: Draft, block: int, slots: Array, rows: Rows, columns: Columns) -> Item:
        """Write a block whole, with its patches and with new rows for some of its slots."""
        reader, local = self.store.items, slots - block * self.block_rows
        if not columns:
            item = self._blocks[block].get(self.name)
            old = take(rows, local[:0]) if item is None else reader.whole(item, keep=False)
            height = max(len(old), int(local[-1]) + 1)
            return draft.put(self.name, overlay(height, [(slice(len(old)), old), (local, rows)]))
        assert isinstance(rows, np.ndarray)
        matrix = self.panel(block, columns, rows.dtype).copy()
        matrix[local] = rows
        return self.panels(block).with_panel(draft.put_array(self.name, matrix), columns)

    def _smaller_groups(self, size: float, columns: Columns) -> list[_PatchGroup]:
        """Choose the groups that a write of `size` bytes absorbs."""
        absorbed = []
        for group in sorted(self._groups(range(len(self._blocks))), key=lambda own: own.nbytes):
            if group.nbytes <= max(2 * size, SMALL_DELTA) and set(group.columns) <= {*columns, -1}:
                absorbed.append(group)
                size += group.nbytes
        return absorbed

    def _with_absorbed(
        self, groups: list[_PatchGroup], slots: Array, rows: Rows, columns: Columns
    ) -> tuple[Array, Rows]:
        """Add to a write the present rows of the other slots that these groups have."""
        if not groups:
            return slots, rows
        held = [self.store.items.dense_rows(group.delta.slots, group.places()) for group in groups]
        merged = distinct(np.concatenate([slots, *held]))
        new, others = np.searchsorted(merged, slots), np.ones(len(merged), bool)
        others[new] = False
        if columns and isinstance(rows, np.ndarray):
            old: Rows = self.panel_rows(merged[others], columns, rows.dtype)
        else:
            old = as_rows(self.rows(merged[others]))
        return merged, overlay(len(merged), [(others, old), (new, rows)])

    def _entries_gained(self, slots: Array, rows: Rows) -> dict[int, int]:
        """Return by block how many more entries these rows have than those that they replace."""
        if not isinstance(rows, Ragged) or not self:
            return {}
        old = as_rows(self.rows(slots))
        gained = np.diff(rows.offsets) - (np.diff(old.offsets) if isinstance(old, Ragged) else 0)
        return {block: int(gained[span].sum()) for block, span in self._spans(slots)}


def _bases(item: Item | None) -> list[tuple[Plain, Columns]]:
    if isinstance(item, Panels):
        return list(zip(item.arrays, item.columns, strict=True))
    return [] if item is None else [(base_of(item), ())]


def _rising(slots: Array) -> tuple[Array, Array | None]:
    """Return the distinct slots, rising, and each one's place there unless they came so."""
    slots = np.asarray(slots, np.int64)
    if (slots[1:] > slots[:-1]).all():
        return slots, None
    return np.unique(slots, return_inverse=True)
