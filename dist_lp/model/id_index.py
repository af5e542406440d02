"""The id index: a version's dictionary from ids to slots, of which a few ids read a few chunks.

It has two levels: a large dictionary of the first slots, and a small one of the slots that follow.
The newest slots are in neither, and are read. A node stays listed after it is removed.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.ids import (
    TEXT,
    Ids,
    concat_ids,
    integer_rows,
    is_text,
    take_ids,
    to_arrow,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.dictionary import (
    Dictionary,
    Entries,
    Listed,
    Source,
    concat_entries,
    numbers_among,
    range_count,
    range_numbers,
    side_by_side,
    sort_order,
)
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import balanced_runs
from dist_lp.model.version import ID_INDEX, Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Plain
from dist_lp.storage.rows import as_value

MOST_UNINDEXED = 4096  # slots
PAGE = 256  # ids
_SMALL_SHARE = 1 / 8  # of the large level: beyond it, both become one
_LEAST_SCAN = 2**20  # slots whose ids are searched at once
_FIRSTS = re.compile(rf"{ID_INDEX}_(\d+)_firsts")


def _name(stop: int, *words: object) -> str:
    """Name an array of the level whose slots end at `stop`."""
    return "_".join(map(str, (ID_INDEX, stop, *words)))


def _stops(version: Version) -> list[int]:
    """Return 0, and then the slot at which each level ends."""
    matches = map(_FIRSTS.fullmatch, version.array_names(ID_INDEX))
    return sorted([0, *(int(match[1]) for match in matches if match)])


class _StoredRange(NamedTuple):
    version: Version
    stop: int
    number: int
    first: Ids  # its first id, alone

    def find(self, ids: Ids) -> Array:
        if is_text(ids) and not is_text(self.first):
            (rows, integers), found = integer_rows(ids), np.full(len(ids), -1)
            found[rows] = self.find(integers)
            return found
        names = [_name(self.stop, what, self.number) for what in ("pages", "ids", "slots")]
        pages, size = self.version.array(names[0]), self.version.array_values(names[2])
        if pages is None:  # its ids are consecutive integers
            numbers, first = to_numbers(ids), to_numbers(self.first)[0]
            places = distinct(numbers[(first <= numbers) & (numbers <= first + (size - 1))]) - first
            listed = places + first
        elif len(ids) > len(pages) // 8:  # they would be on too many pages
            listed, slots = map(self.version.array, names[1:])
            return numbers_among(to_arrow(listed), slots, ids)
        else:
            wanted = distinct(range_numbers(to_arrow(pages), ids.cast(self.first.type)))
            places = (PAGE * wanted[:, None].astype(np.int64) + np.arange(PAGE)).ravel()
            places = places[places < size]
            listed = as_value(self.version.array_rows(names[1], places))
        return numbers_among(to_arrow(listed), self.version.array_rows(names[2], places), ids)


def listed_slots(version: Version, ids: Ids, run: Callable[..., Iterable[Array]] = map) -> Array:
    """Return the last slot that each id has had, or -1. Its node may have been removed since."""
    found, stops = np.full(len(ids), -1, np.int64), _stops(version)
    if not len(ids):
        return found
    for stop in stops[1:]:
        firsts = to_arrow(version.array(_name(stop, "firsts")))
        ranges = [_StoredRange(version, stop, n, firsts[n : n + 1]) for n in range(len(firsts))]
        np.maximum(found, Dictionary(firsts, ranges).find(ids, run), out=found)
    step = max(_LEAST_SCAN, 4 * len(ids))  # longer than `ids`, so that the time stays linear
    for start in range(stops[-1], version.slots, step):
        stored, slots = _entries(version, range(start, min(start + step, version.slots)))
        np.maximum(found, numbers_among(stored, slots, ids), out=found)
    return found


def _entries(version: Version, span: range) -> Entries:
    """Return the nodes in these slots, without those that were removed."""
    parts = []
    for block in range(span.start // version.block_rows, (span.stop - 1) // version.block_rows + 1):
        rows = Selection.of_block(version, block)
        if not (inside := (span.start <= rows.slots) & (rows.slots < span.stop)).all():
            rows = Selection(version, rows.slots[inside])
        ids, slots = to_arrow(rows.read(Field.IDS)), rows.slots
        if version.nodes < version.slots:
            present = rows.read(Field.RANK) >= 0
            ids, slots = take_ids(ids, present), slots[present]
        parts.append((ids, slots))
    ids, slots = concat_entries(parts)
    return ids.cast(TEXT) if version.column(Field.IDS).is_text else ids, slots


def indexed(work: Work, version: Version) -> Version:
    """Return the version with all its slots in the index, unless only a few are missing."""
    stops = _stops(version)
    if version.slots - stops[-1] <= MOST_UNINDEXED:
        return version
    if len(stops) > 1 and version.slots - stops[1] <= _SMALL_SHARE * stops[1]:
        first = stops[1]
        for stop in stops[2:]:
            version = version.without_arrays(_name(stop, ""))
    else:
        first, version = 0, version.without_arrays(ID_INDEX)
    with side_by_side(work, "index", node_slots(work, version, first)) as ranges:
        return _with_level(work, version, [partial(_sorted, *own) for own in ranges])


def with_sorted_ids(
    work: Work, version: Version, read: Callable[[int], Entries], starts: Sequence[int]
) -> Version:
    """Index all nodes, which `read` gives by range and with rising ids. Nothing is shuffled.

    `starts` are the counts of the nodes before each range, and then of all.
    """
    if version.slots <= MOST_UNINDEXED:
        return version
    runs = balanced_runs(np.diff(starts).tolist(), len(_spans(work, version, 0)))
    return _with_level(work, version, [partial(_read_run, read, run) for run in runs])


def count_removed(work: Work, old: Version, new: Version) -> int:
    """Count the nodes of `old` whose ids `new` lacks."""
    with side_by_side(work, "index", node_slots(work, old), node_slots(work, new)) as ranges:
        return sum(work.map("index", _count_absent, ranges))


def _count_absent(both: tuple[Listed, ...]) -> int:
    return int(np.count_nonzero(both[1].find(both[0].read()[0]) < 0))


def node_slots(work: Work, version: Version, first: int = 0) -> Source:
    """Return the ids and the slots of the nodes, from slot `first` on."""
    size = version.slots - first
    id_bytes = version.column(Field.IDS).nbytes * size // version.slots
    return Source(partial(_entries, version), _spans(work, version, first), size, id_bytes)


def _spans(work: Work, version: Version, first: int) -> list[range]:
    """Divide the slots from `first` on into as many spans as they should have ranges."""
    slots = range(first, version.slots)
    id_bytes = version.column(Field.IDS).nbytes * len(slots) // version.slots
    count = min(range_count(len(slots), id_bytes, work.plan.task_room // 8), len(slots))
    return [slots[len(slots) * n // count : len(slots) * (n + 1) // count] for n in range(count)]


def _read_run(read: Callable[[int], Entries], run: range) -> Entries:
    return concat_entries(map(read, run))


def _sorted(listed: Listed) -> Entries:
    ids, slots = listed.read()
    order = sort_order(ids)
    return take_ids(ids, order), slots[order]


def _with_level(work: Work, version: Version, ranges: Sequence[Callable[[], Entries]]) -> Version:
    """Write the level that ends with the version's last slot."""
    written = work.map("index", partial(_write_range, work.draft), ranges)
    firsts = concat_ids([first for first, _ in written])
    arrays = {_name(version.slots, "firsts"): work.draft.put(ID_INDEX, firsts)}
    for number, items in enumerate(items for _, items in written if items):
        arrays |= {_name(version.slots, what, number): item for what, item in items.items()}
    return version.with_array_items(arrays)


def _write_range(draft: Draft, read: Callable[[], Entries]) -> tuple[Ids, dict[str, Plain]]:
    """Return a range's first id, and its arrays."""
    ids, slots = read()
    if not len(ids):
        return ids, {}
    items = {"slots": draft.put(ID_INDEX, slots.astype(np.int32, copy=False), compressed=False)}
    if is_text(ids) or ids[-1].as_py() - ids[0].as_py() >= len(ids):
        items["pages"] = draft.put(ID_INDEX, take_ids(ids, np.arange(0, len(ids), PAGE)))
        items["ids"] = draft.put(ID_INDEX, ids)
    return take_ids(ids, [0]), items
