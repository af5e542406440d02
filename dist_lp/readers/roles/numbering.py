"""Number the nodes: give each id in many parts its position among the sorted, distinct ids.

Integers that lie close together are marked in a table. Other ids go through the shuffle, to tasks
that each sort one range of them and send the positions back.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow.compute as pc

from dist_lp.execution.scratch import Broadcast, Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, ranges
from dist_lp.ids import (
    TEXT,
    Ids,
    as_ids,
    concat_ids,
    from_numbers,
    integer_rows,
    is_text,
    pack_ids,
    row_ids,
    take_ids,
    text_buffers,
    to_numbers,
    unpack_ids,
)
from dist_lp.kernels.arrays import Array
from dist_lp.model.slots import by_block, groups
from dist_lp.readers.limits import NODES, check_limit
from dist_lp.readers.sources import Workspace

# Gives the int32 position of each id of a part. A task calls it, once for each part.
Positions = Callable[[int], Array]

_SAMPLE = 512  # ids of a part
_RANGE_IDS = 2**20  # with repeats: the hash table of so many stays in the processor's cache
_MOST_RANGES = 256  # unless memory asks for more


class IdPart(NamedTuple):
    """Ids in scratch space, with repeats."""

    handle: Handle
    length: int
    sample: list[Array]  # packed
    bounds: tuple[int, int] | None  # the least and the greatest, of integers

    @classmethod
    def put(cls, scratch: Scratch, pieces: Sequence[Ids]) -> Self:
        """Keep the pieces end to end."""
        if is_text(pieces[0]):
            packed = [np.concatenate(arrays) for arrays in zip(*map(pack_ids, pieces), strict=True)]
            return cls(scratch.put(*packed), len(packed[0]), _sample(pieces), None)
        numbers = [to_numbers(piece) for piece in pieces if len(piece)]
        least, most = int(min(map(np.min, numbers))), int(max(map(np.max, numbers)))
        kind = np.int32 if -(2**31) <= least <= most < 2**31 else np.int64
        joined = np.concatenate(numbers, dtype=kind, casting="same_kind")
        return cls(scratch.put(joined), len(joined), _sample(pieces), (least, most))


def _sample(pieces: Sequence[Ids]) -> list[Array]:
    """Return evenly spaced ids, packed."""
    ends = np.cumsum(list(map(len, pieces)))
    count = min(ends[-1], _SAMPLE)
    rows = np.arange(count) * ends[-1] // count
    shares = np.split(rows, np.searchsorted(rows, ends[:-1]))
    taken = [
        take_ids(piece, own - (end - len(piece)))
        for piece, own, end in zip(pieces, shares, ends, strict=True)
    ]
    return pack_ids(concat_ids(taken))


@dataclass(frozen=True)
class SortedIds:
    """Distinct ids in scratch space, in sorted ranges. Any task can read any range.

    After integers, a last range may hold words in any order. All are then read as text.
    """

    scratch: Scratch
    handles: list[Handle]  # of each range's ids, packed
    starts: list[int]  # the position of each range's first id, and then the count of ids
    cuts: Ids  # an id lies in the sorted range whose number is the count of cuts not above it
    text: bool

    def stored_range(self, number: int) -> Ids:
        """Return a range's ids: integers as integers, even if words follow."""
        return unpack_ids(self.scratch.get(self.handles[number]))

    def read(self, number: int) -> Ids:
        ids = self.stored_range(number)
        return ids.cast(TEXT) if self.text else ids

    def range_of(self, ids: Ids) -> Array:
        """Return, for each id, the only range that could hold it."""
        if is_text(self.cuts) or not is_text(ids):
            return _ranges_of(ids.cast(self.cuts.type), self.cuts)
        found = np.full(len(ids), len(self.handles) - 1)
        rows, integers = integer_rows(ids)
        found[rows] = _ranges_of(integers, self.cuts)
        return found

    def with_words(self, words: Ids) -> Self:
        """Add distinct texts that are no integers, after integer ids."""
        if not len(words):
            return self
        handles = [*self.handles, self.scratch.put(*pack_ids(words))]
        starts = [*self.starts, self.starts[-1] + len(words)]
        return replace(self, handles=handles, starts=starts, text=True)


def _ranges_of(ids: Ids, cuts: Ids) -> Array:
    if not len(cuts):
        return np.zeros(len(ids), np.int32)
    if is_text(cuts):
        from dist_lp.kernels.texts import search_texts

        return search_texts(*text_buffers(cuts), *text_buffers(ids))
    return np.searchsorted(to_numbers(cuts), to_numbers(ids), "right")


class Numbering(NamedTuple):
    ids: SortedIds
    positions: Positions


def number_ids(parts: Sequence[IdPart], workspace: Workspace, scratch: Scratch) -> Numbering:
    """The parts are all of integers or all of text, and none is empty."""
    if not parts:
        return Numbering(SortedIds(scratch, [], [0], row_ids(0, 0), text=False), _no_positions)
    if bounds := [part.bounds for part in parts if part.bounds]:
        least, greatest = min(low for low, _ in bounds), max(high for _, high in bounds)
        longest_table = min(workspace.memory // 16, 16 * sum(part.length for part in parts))
        if greatest - least < longest_table:
            return _by_table(parts, workspace, scratch, range(least, greatest + 1))
    return _by_shuffle(parts, workspace, scratch)


def _no_positions(part: int) -> Array:
    return np.empty(0, np.int32)


def _by_table(
    parts: Sequence[IdPart], workspace: Workspace, scratch: Scratch, span: range
) -> Numbering:
    handles, runtime = [part.handle for part in parts], workspace.runtime
    runs = [handles[run.start : run.stop] for run in groups(len(handles), runtime.slots)]
    marks = runtime.map(partial(_mark, scratch, span), runs)
    held, starts, firsts, table = runtime.call(_tabulate, scratch, span, marks)
    ids = SortedIds(scratch, held, starts, as_ids(firsts[1:]), text=False)
    return Numbering(ids, partial(_look_up, handles, Broadcast(scratch, table), span.start))


def _mark(scratch: Scratch, span: range, handles: list[Handle]) -> Handle:
    from dist_lp.kernels.tables import mark

    seen = np.zeros(len(span), bool)
    for handle in handles:
        mark(seen, scratch.get(handle)[0], span.start)
    return scratch.put(np.packbits(seen))


def _tabulate(
    scratch: Scratch, span: range, marks: list[Handle]
) -> tuple[list[Handle], list[int], list[int], Handle]:
    """Return the marked ids in ranges, and each range's first position and first id.

    Last comes a table with the position of each integer of `span`.
    """
    bits = np.zeros(-(-len(span) // 8), np.uint8)
    for handle in marks:
        bits |= scratch.pop(handle)[0]
    table, ids, starts, firsts = np.empty(len(span), np.int32), [], [0], []
    for start in range(0, len(span), _RANGE_IDS):
        found = np.flatnonzero(np.unpackbits(bits[start // 8 : (start + _RANGE_IDS) // 8])) + start
        if len(found):
            starts.append(_checked(starts[-1] + len(found)))
            table[found] = np.arange(starts[-2], starts[-1])
            ids.append(scratch.put(*pack_ids(from_numbers(found + span.start))))
            firsts.append(span[found[0]])
    return ids, starts, firsts, scratch.put(table)


def _look_up(handles: list[Handle], table: Broadcast, least: int, part: int) -> Array:
    return table.take(table.scratch.pop(handles[part])[0], least)


def _by_shuffle(parts: Sequence[IdPart], workspace: Workspace, scratch: Scratch) -> Numbering:
    runtime, cuts = workspace.runtime, _cuts(parts, workspace.part_bytes)
    out = Shuffle(scratch, len(cuts) + 1, 2 * workspace.part_bytes)
    back = Shuffle(scratch, len(parts), 2 * workspace.part_bytes)
    outboxes, places = zip(*runtime.map(partial(_send, out, cuts), parts), strict=True)
    scratch.clear(part.handle for part in parts)
    inboxes = out.deliver(outboxes)
    ids, sizes, replies = zip(*runtime.map(partial(_sort_range, back), inboxes), strict=True)
    out.clear(inboxes)
    _checked(sum(sizes))
    starts = np.cumsum([0, *sizes]).tolist()
    positions = _Replies(back, back.deliver(replies), places, starts)
    return Numbering(SortedIds(scratch, list(ids), starts, cuts, is_text(cuts)), positions)


def _cuts(parts: Sequence[IdPart], part_bytes: int) -> Ids:
    """Return the first id of each range but the first. Each range holds about as many ids."""
    total = sum(part.length for part in parts)
    size = sum(part.handle.nbytes for part in parts) + 8 * total
    count = max(min(total // _RANGE_IDS, _MOST_RANGES), size // (2 * part_bytes), 1)
    samples = [unpack_ids(part.sample) for part in parts]
    shares = [np.full(len(s), p.length / len(s)) for p, s in zip(parts, samples, strict=True)]
    sample = concat_ids(samples)
    order = to_numbers(pc.sort_indices(sample))
    below = np.cumsum(np.concatenate(shares)[order])
    chosen = order[np.searchsorted(below, np.arange(count) * total / count)]
    return pc.unique(take_ids(sample, chosen))[1:]


def _send(shuffle: Shuffle, cuts: Ids, part: IdPart) -> tuple[Outbox, Handle]:
    """Send each id to its range. Also keep each one's place among the ids in the order sent."""
    packed, repeats = shuffle.scratch.pop(part.handle), None
    sample = unpack_ids(part.sample)
    if len(pc.unique(sample)) < 0.98 * len(sample):  # or a hub would overfill its range
        distinct, repeats = _encoded([packed])
        packed = pack_ids(distinct)
    messages, places = _by_range(packed, cuts)
    kept = shuffle.scratch.put(places if repeats is None else places.take(repeats))
    return shuffle.send(messages), kept


def _by_range(packed: list[Array], cuts: Ids) -> tuple[Iterable[Message], Array]:
    """Return the messages of some packed ids, and each id's place among all that they hold."""
    from dist_lp.kernels.numbering import group_texts

    places = np.arange(len(packed[0]), dtype=np.int32)
    if not len(cuts):
        return [(0, packed)], places
    receivers = _ranges_of(unpack_ids(packed), cuts)
    if not is_text(cuts):
        shares = [(receiver, rows) for receiver, rows, _ in by_block(receivers, 1)]
        places[np.concatenate([rows for _, rows in shares])] = places.copy()
        return ((receiver, [packed[0].take(rows)]) for receiver, rows in shares), places
    lengths, data = (np.require(array, requirements="W") for array in packed)
    lengths, data, starts, places = group_texts(lengths, data, receivers, len(cuts) + 1)
    texts = np.split(data, starts[1:-1, 1])
    return ((r, [own, texts[r]]) for r, (own,) in ranges(starts[:, 0], lengths)), places


def _encoded(pieces: list[list[Array]]) -> tuple[Ids, Array]:
    """Return the distinct ids of some packed pieces, and each id's place among those."""
    from dist_lp.kernels.numbering import distinct_texts

    if len(pieces[0]) == 1:
        coded = unpack_ids([np.concatenate([own for (own,) in pieces])]).dictionary_encode()
        return coded.dictionary, to_numbers(coded.indices)
    lengths, texts = zip(*pieces, strict=True)
    padded = np.concatenate([*texts, np.zeros(8, np.uint8)])
    ids = unpack_ids([np.concatenate(lengths), padded])
    codes, firsts = distinct_texts(text_buffers(ids)[0], padded)
    return take_ids(ids, firsts), codes


def _sort_range(back: Shuffle, inbox: Inbox) -> tuple[Handle, int, Outbox]:
    """Keep a range's distinct ids, and tell each sender the positions of its own among them."""
    received = [arrays for _, arrays in back.receive(inbox)]
    distinct, codes = _encoded(received)
    order = to_numbers(pc.sort_indices(distinct))
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    ends = np.cumsum([len(arrays[0]) for arrays in received])
    replies = ([positions.take(own)] for own in np.split(codes, ends[:-1]))
    outbox = back.send(zip(inbox, replies, strict=True))
    return back.scratch.put(*pack_ids(take_ids(distinct, order))), len(order), outbox


@dataclass(frozen=True)
class _Replies:
    shuffle: Shuffle
    inboxes: list[Inbox]
    places: Sequence[Handle]
    firsts: list[int]  # the position of each range's first id

    def __call__(self, part: int) -> Array:
        replies = self.shuffle.receive(self.inboxes[part])
        positions: Array = np.concatenate([own + self.firsts[r] for r, (own,) in replies])
        return positions.take(self.shuffle.scratch.pop(self.places[part])[0])


def _checked(nodes: int) -> int:
    check_limit("The graph", nodes, NODES, "nodes", "Split it among several stores.")
    return nodes
