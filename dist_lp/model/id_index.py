"""The id index, with which finding a few ids reads a few chunks and not every id.

It is two hash tables: a large one of the first slots, and a small one of the slots that follow.
The newest slots are in neither, and are read. A table is stored as lists, whose entries are
hash << 32 | slot. Consecutive lists make up a range of hashes, which one task sorts and writes.
A hit is only a candidate: hashes collide, and a removed node stays listed.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle, ranges
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, integer_rows, is_text, text_buffers, to_arrow, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block, groups
from dist_lp.model.version import ID_INDEX, Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Item
from dist_lp.storage.rows import Ragged

MOST_UNINDEXED = 4096  # slots
_LARGE, _SMALL = ID_INDEX, f"{ID_INDEX}_recent"
_LIST_LENGTH = 32  # on average
_RANGE_ENTRIES = 2**20
_MOST_RANGES = 128  # which keeps the manifest small
_SMALL_SHARE = 1 / 8  # of the large table: beyond it, both become one
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SLOT_BITS = 2**32 - 1


@dataclass(frozen=True)
class _Table:
    """Where a hash lies in a table of `size` entries, which is stored as `ranges` arrays."""

    name: str
    size: int
    ranges: int

    @classmethod
    def stored(cls, version: Version, name: str) -> Self:
        names = set(version.array_names(name))
        size = count = 0
        while _range_name(name, count) in names:
            size += version.array_values(_range_name(name, count))
            count += 1
        return cls(name, size, count)

    @property
    def lists(self) -> int:
        return self.size // _LIST_LENGTH + 1

    @property
    def range_lists(self) -> int:
        return -(-self.lists // self.ranges)

    def starts(self, keys: Array, lists: Array) -> Array:
        """Return where each of these lists starts among sorted entries, and then their count."""
        least_hashes = -(-(lists << 31) // self.lists)
        return np.append(np.searchsorted(keys >> 32, least_hashes), len(keys))

    def slots(self, version: Version, hashes: Array) -> list[Array]:
        """Return the slots that are listed with these hashes, range by range."""
        found = []
        for number, _, lists in by_block(distinct(hashes * self.lists >> 31), self.range_lists):
            keys = version.array_rows(_range_name(self.name, number), lists).entries
            found.append(keys[np.isin(keys >> 32, hashes)] & _SLOT_BITS)
        return found


def _range_name(table: str, number: int) -> str:
    return f"{table}_{number}" if number else table


def candidates(version: Version, ids: Ids) -> Array | None:
    """Return rising slots that include all with one of these ids, or None if a scan is quicker."""
    tables = [_Table.stored(version, name) for name in (_LARGE, _SMALL)]
    listed = sum(table.size for table in tables)
    if 2 * _LIST_LENGTH * len(ids) > listed or 2 * listed < version.slots:
        return None
    if version.column(Field.IDS).is_text:
        ids = ids.cast(TEXT)
    elif is_text(ids):
        ids = integer_rows(ids)[1]
    hashes, found = _hash_ids(ids), [np.arange(listed, version.slots)]
    for table in tables:
        if table.size:
            found += table.slots(version, hashes)
    return distinct(np.concatenate(found))


def indexed(work: Work, version: Version) -> Version:
    """Return the version with all its slots in the index, unless only a few are missing."""
    large, small = (_Table.stored(version, name).size for name in (_LARGE, _SMALL))
    if version.slots - large - small <= MOST_UNINDEXED:
        return version
    name, first = (_SMALL, large) if version.slots - large <= _SMALL_SHARE * large else (_LARGE, 0)
    size = version.slots - first
    table = _Table(name, size, min(-(-size // _RANGE_ENTRIES), _MOST_RANGES))
    blocks = version.blocks[first // version.block_rows :]
    runs = [blocks[run.start : run.stop] for run in groups(len(blocks), table.ranges)]
    shuffle = work.shuffle(table.ranges, work.scratch(8 * size))
    inboxes = shuffle.deliver(work.map("index", partial(_send, shuffle, version, table), runs))
    items = work.map("index", partial(_write, work.draft, shuffle, table), enumerate(inboxes))
    shuffle.clear(inboxes)
    written = {_range_name(name, number): item for number, item in enumerate(items)}
    return version.without_arrays(name).with_array_items(written)


def _send(shuffle: Shuffle, version: Version, table: _Table, blocks: range) -> Outbox:
    """Send each range its entries of these blocks. The table ends with the version's last slot."""
    keys = np.concatenate([_entries(version, block) for block in blocks])
    keys = keys[max(0, version.slots - table.size - version.span(blocks[0]).start) :]
    keys.sort()
    return shuffle.send(
        ranges(table.starts(keys, np.arange(table.ranges) * table.range_lists), keys)
    )


def _entries(version: Version, block: int) -> Array:
    column, span = version.column(Field.IDS), version.span(block)
    ids = to_arrow(column.block(block, keep=False))
    hashes = _hash_ids(ids.cast(TEXT) if column.is_text else ids)
    entries: Array = hashes << 32 | np.arange(span.start, span.stop)
    return entries


def _write(draft: Draft, shuffle: Shuffle, table: _Table, task: tuple[int, Inbox]) -> Item:
    number, inbox = task
    keys = np.concatenate([np.empty(0, np.int64), *(own for _, (own,) in shuffle.receive(inbox))])
    if len(inbox) > 1:  # each sender's are sorted
        keys.sort()
    first = number * table.range_lists
    lists = np.arange(first, min(first + table.range_lists, table.lists))
    return draft.put(table.name, Ragged(table.starts(keys, lists), keys))


def _hash_ids(ids: Ids) -> Array:
    """Return a hash of 31 bits for each id. storage/format.md fixes it."""
    if is_text(ids):
        from dist_lp.kernels.texts import hash_texts

        numbers = hash_texts(*text_buffers(ids))
    else:
        numbers = to_numbers(ids)
    mixed = numbers.view(np.uint64) * _GOLDEN
    mixed = (mixed ^ mixed >> np.uint64(32)) * _GOLDEN
    hashes: Array = (mixed >> np.uint64(33)).view(np.int64)
    return hashes
