"""The id dictionary: distinct ids in sorted ranges, with a number for each id.

One task holds one range. An id is found by its range, and then within that. The dictionary of an
edge list lies in scratch space, and its numbers are the ids' positions. That of a store is its
id index, and its numbers are slots. That of a table of features has the numbers of its rows.

To number an edge list, the shuffle takes each id to its range, where a task sorts it and replies
with its position. Integers that lie close together need no shuffle: a bit marks each, and a
position is the count of the bits before it.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pyarrow.compute as pc

from dist_lp.execution.node_table import RANGE_NODES, KeptTable, to_ranges
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.ids import (
    Ids,
    concat_ids,
    find,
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
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import frozen
from dist_lp.model.slots import by_block

Entries: TypeAlias = tuple[Ids, Array]  # ids, and a number or a row of numbers for each

_SAMPLE = 512  # ids of a part
_RANGE_IDS = 2**20  # with repeats: the hash table of so many stays in the processor's cache
_MOST_RANGES = 256  # unless memory asks for more
_MOST_BITS = 16  # for each id with its repeats, and for each byte that a part may have
_FEW_TEXTS = 4096  # which Arrow sorts sooner than a kernel is loaded


class Range(Protocol):
    def find(self, ids: Ids) -> Array:
        """Return the number of each id, or -1."""


R = TypeVar("R", bound=Range)


@dataclass(frozen=True)
class Dictionary(Generic[R]):
    """Range r holds the ids from `firsts[r]` on.

    After integers, one more range may hold words, in any order.
    """

    firsts: Ids
    ranges: Sequence[R]

    def find(self, ids: Ids, run: Callable[..., Iterable[Array]] = map) -> Array:
        """Return the number of each id, or -1. `run` maps the search over the ranges."""
        found = np.full(len(ids), -1, np.int64)
        shares = by_range(self.firsts, len(self.ranges), ids) if self.ranges else {}
        searches = [(self.ranges[number], take_ids(ids, rows)) for number, rows in shares.items()]
        for rows, numbers in zip(shares.values(), run(_search, searches), strict=True):
            found[rows] = numbers
        return found


def _search(task: tuple[Range, Ids]) -> Array:
    own, ids = task
    return own.find(ids)


def by_range(firsts: Ids, count: int, ids: Ids) -> dict[int, Array]:
    """Return, for each of `count` ranges that could hold some of the ids, their places."""
    if count == 1:
        return {0: np.arange(len(ids))} if len(ids) else {}
    if is_text(firsts) or not is_text(ids):
        numbers = range_numbers(firsts, ids.cast(firsts.type))
    else:
        numbers = np.full(len(ids), count - 1)
        rows, integers = integer_rows(ids)
        numbers[rows] = range_numbers(firsts, integers)
    return {number: rows for number, rows, _ in by_block(numbers, 1)}


def range_numbers(firsts: Ids, ids: Ids) -> Array:
    """Return the range of each id. One below all the `firsts` gets the first."""
    if len(firsts) < 2:
        return np.zeros(len(ids), np.int32)
    if is_text(firsts):
        from dist_lp.kernels.texts import search_texts

        return search_texts(*_buffers(firsts[1:]), *_buffers(ids))
    return np.searchsorted(to_numbers(firsts[1:]), to_numbers(ids), "right")


def _buffers(texts: Ids) -> list[Array]:
    return [frozen(array, array.dtype) for array in text_buffers(texts)]


def sort_order(ids: Ids) -> Array:
    """Return the places of the ids in rising order, which for texts is that of their bytes."""
    if not is_text(ids):
        return np.argsort(to_numbers(ids))
    if len(ids) < _FEW_TEXTS:
        return to_numbers(pc.sort_indices(ids)).astype(np.int64)
    from dist_lp.kernels.texts import sort_keys

    # Numbers sort several times as fast as texts, and a few bytes tell most ids apart.
    keys = sort_keys(*_buffers(ids))
    order = np.argsort(keys)
    ties = np.diff(keys[order]) == 0
    is_tied = np.append(ties, False) | np.append(False, ties)
    tied = order[is_tied]
    order[is_tied] = tied[to_numbers(pc.sort_indices(take_ids(ids, tied)))]
    return order


def range_count(ids: int, id_bytes: int, range_bytes: int) -> int:
    """Return how many ranges to make of so many ids, if a task may hold `range_bytes` of them."""
    return max(min(ids // _RANGE_IDS, _MOST_RANGES), (id_bytes + 8 * ids) // range_bytes, 1)


class Sample(NamedTuple):
    """Evenly spaced ids, packed, which stand for `total` ids."""

    packed: list[Array]
    total: int

    @classmethod
    def of(cls, pieces: Sequence[Ids]) -> Self:
        total = sum(map(len, pieces))
        step = total // _SAMPLE + 1
        taken = [take_ids(piece, np.arange(0, len(piece), step)) for piece in pieces]
        return cls(pack_ids(concat_ids(taken)), total)


def even_firsts(samples: Sequence[Sample], count: int) -> Ids:
    """Return the first ids of up to `count` ranges that each hold about as many ids."""
    parts = [(unpack_ids(packed), total) for packed, total in samples if total]
    if not parts:
        return row_ids(0, 1)  # a lone range takes every id
    ids = concat_ids([part for part, _ in parts])
    weights = np.concatenate([np.full(len(part), total / len(part)) for part, total in parts])
    order = sort_order(ids)
    below = np.cumsum(weights[order])
    chosen = order[np.searchsorted(below, np.arange(count) * below[-1] / count)]
    return pc.unique(take_ids(ids, chosen))


class Source(NamedTuple):
    """`size` ids, which take `nbytes`. A task can `read` the entries of each of the `parts`."""

    read: Callable[[Any], Entries]
    parts: Sequence[Any]
    size: int
    nbytes: int


class Listed(NamedTuple):
    """The entries of one range, in any order. Any task can read their `parts`."""

    parts: Callable[[], Iterator[Entries]]

    @classmethod
    def of(cls, read: Callable[[Any], Entries], parts: Sequence[Any]) -> Self:
        return cls(partial(map, read, parts))

    def read(self) -> Entries:
        return concat_entries(self.parts())

    def find(self, ids: Ids) -> Array:
        return numbers_among(*self.read(), ids)


def concat_entries(parts: Iterable[Entries]) -> Entries:
    ids, numbers = zip(*(list(parts) or [(row_ids(0, 0), np.empty(0, np.int32))]), strict=True)
    return concat_ids(ids), np.concatenate(numbers)


def numbers_among(listed: Ids, numbers: Array, ids: Ids) -> Array:
    """Return the number of each id, or -1. The `listed` ids have these `numbers`."""
    return np.append(numbers, -1)[find(listed, ids)]


class Sorter(NamedTuple):
    """Sorts entries into ranges. Sources that are spread over the same ranges can be joined."""

    runtime: Runtime
    scratch: Scratch
    range_bytes: int

    def firsts(self, *sources: Source) -> Ids:
        """Return the first ids of ranges, of which none holds too many of any source."""
        count = max(range_count(own.size, own.nbytes, self.range_bytes) for own in sources)
        samples = []
        for source in sources if count > 1 else ():
            samples += self.runtime.map(partial(_sample, source.read), source.parts)
        return even_firsts(samples, count)

    def spread(self, source: Source, firsts: Ids, count: int | None = None) -> list[Listed]:
        """Shuffle the entries to their ranges, of which there may be one more than `firsts`."""
        shuffle = Shuffle(self.scratch, count or len(firsts), self.range_bytes)
        if shuffle.receivers == 1:
            return [Listed.of(source.read, source.parts)]
        outboxes = self.runtime.map(partial(_spread, shuffle, firsts, source.read), source.parts)
        return [Listed(partial(_received, shuffle, inbox)) for inbox in shuffle.deliver(outboxes)]


@contextmanager
def sorting(work: Work, *sources: Source) -> Iterator[Sorter]:
    """Yield a sorter for about as many ids as the `sources` have. Its ranges are then cleared."""
    scratch = work.scratch(sum(own.nbytes + 4 * own.size for own in sources))
    yield Sorter(work.runtime, scratch, work.plan.task_room // 8)
    scratch.drop()


@contextmanager
def side_by_side(work: Work, phase: str, *sources: Source) -> Iterator[list[tuple[Listed, ...]]]:
    """Yield, for each range of ids, the entries that each of the sources has in it."""
    with sorting(work, *sources) as sorter:
        with work.phase(phase):
            firsts = sorter.firsts(*sources)
            ranges = list(zip(*(sorter.spread(own, firsts) for own in sources), strict=True))
        yield ranges


def _sample(read: Callable[[Any], Entries], part: Any) -> Sample:
    return Sample.of([read(part)[0]])


def _spread(shuffle: Shuffle, firsts: Ids, read: Callable[[Any], Entries], part: Any) -> Outbox:
    ids, numbers = read(part)
    shares = by_range(firsts, shuffle.receivers, ids).items()
    return shuffle.send((n, [numbers[rows], *pack_ids(take_ids(ids, rows))]) for n, rows in shares)


def _received(shuffle: Shuffle, inbox: Inbox) -> Iterator[Entries]:
    return ((unpack_ids(ids), numbers) for _, (numbers, *ids) in shuffle.receive(inbox, keep=True))


def joined(work: Work, phase: str, rows: Source, others: Source) -> tuple[KeptTable, int]:
    """Return the number that `others` have for the id of each row, or -1, and count the -1s.

    The numbers of `rows` count them from 0.
    """
    scratch, starts = work.scratch(), [*range(0, rows.size, RANGE_NODES), rows.size]
    with side_by_side(work, phase, rows, others) as ranges:
        keep = partial(_keep_numbers, scratch, starts)
        kept = work.exchange(phase, _to_rows, ranges, keep, len(starts) - 1)
    table = KeptTable.of(scratch, [handle for handle, _ in kept], starts)
    return table, sum(unmatched for _, unmatched in kept)


def _to_rows(both: tuple[Listed, ...]) -> Iterator[Message]:
    ids, rows = both[0].read()
    return to_ranges(RANGE_NODES, rows, both[1].find(ids))


def _keep_numbers(
    scratch: Scratch, starts: Sequence[int], piece: int, messages: Iterator[list[Array]]
) -> tuple[Handle, int]:
    numbers = np.empty(starts[piece + 1] - starts[piece], np.int32)
    for rows, own in messages:
        numbers[rows] = own
    return scratch.put(numbers), int(np.count_nonzero(numbers < 0))


class IdPart(NamedTuple):
    """Ids in scratch space, with repeats."""

    handle: Handle
    sample: Sample
    bounds: tuple[int, int] | None  # the least and the greatest, of integers

    @classmethod
    def put(cls, scratch: Scratch, pieces: Sequence[Ids]) -> Self:
        """Keep the pieces end to end."""
        if is_text(pieces[0]):
            packed = map(np.concatenate, zip(*map(pack_ids, pieces), strict=True))
            return cls(scratch.put(*packed), Sample.of(pieces), None)
        numbers = [to_numbers(piece) for piece in pieces if len(piece)]
        least, most = int(min(map(np.min, numbers))), int(max(map(np.max, numbers)))
        kind = np.int32 if -(2**31) <= least <= most < 2**31 else np.int64
        joined = np.concatenate(numbers, dtype=kind, casting="same_kind")
        return cls(scratch.put(joined), Sample.of(pieces), (least, most))


class Positions(NamedTuple):
    """A range whose ids have the positions from `start` up to `stop`. Any task can `read` them."""

    start: int
    stop: int
    read: Callable[[], Ids]

    def find(self, ids: Ids) -> Array:
        places = find(self.read(), ids)
        return np.where(places < 0, -1, self.start + places)


class Numbering(NamedTuple):
    dictionary: Dictionary[Positions]
    positions: Callable[[int], Array]  # of a part's ids, as int32. Call it once for each part.
    id_bytes: int

    @property
    def size(self) -> int:
        return self.dictionary.ranges[-1].stop if self.dictionary.ranges else 0

    def with_words(self, scratch: Scratch, words: Ids) -> Self:
        """Add distinct texts that are no integers, after integer ids."""
        read = partial(read_packed, scratch, scratch.put(*pack_ids(words)))
        ranges = [*self.dictionary.ranges, Positions(self.size, self.size + len(words), read)]
        return self._replace(dictionary=replace(self.dictionary, ranges=ranges))


def number_ids(
    parts: Sequence[IdPart], runtime: Runtime, scratch: Scratch, part_bytes: int
) -> Numbering:
    """The parts are all of integers or all of text, and none is empty.

    No task holds more than a few times `part_bytes`.
    """
    if not parts:
        return Numbering(Dictionary(row_ids(0, 0), []), partial(np.empty, dtype=np.int32), 0)
    total = sum(part.sample.total for part in parts)
    if bounds := [part.bounds for part in parts if part.bounds]:
        least, greatest = min(low for low, _ in bounds), max(high for _, high in bounds)
        if greatest - least < _MOST_BITS * min(total, part_bytes):
            return _by_bits(parts, runtime, scratch, range(least, greatest + 1))
    count = range_count(total, sum(part.handle.nbytes for part in parts), 2 * part_bytes)
    firsts = even_firsts([part.sample for part in parts], count)
    out = Shuffle(scratch, len(firsts), 2 * part_bytes)
    back = Shuffle(scratch, len(parts), 2 * part_bytes)
    outboxes, places = zip(*runtime.map(partial(_send, out, firsts), parts), strict=True)
    scratch.clear(part.handle for part in parts)
    inboxes = out.deliver(outboxes)
    held, sizes, replies = zip(*runtime.map(partial(_sort, out, back), inboxes), strict=True)
    out.clear(inboxes)
    ranges = _positions(sizes, [partial(read_packed, scratch, handle) for handle in held])
    positions = _Replies(back, back.deliver(replies), places, [own.start for own in ranges])
    return Numbering(Dictionary(firsts, ranges), positions, sum(own.nbytes for own in held))


def _positions(sizes: Sequence[int], reads: Sequence[Callable[[], Ids]]) -> list[Positions]:
    starts = np.cumsum([0, *sizes]).tolist()
    return list(map(Positions, starts, starts[1:], reads))


def read_packed(scratch: Scratch, handle: Handle) -> Ids:
    return unpack_ids(scratch.get(handle))


def _send(shuffle: Shuffle, firsts: Ids, part: IdPart) -> tuple[Outbox, Handle]:
    """Send each id to its range. Also keep each one's place among the ids in the order sent."""
    packed, repeats = shuffle.scratch.pop(part.handle), None
    sample = unpack_ids(part.sample.packed)
    if len(pc.unique(sample)) < 0.98 * len(sample):  # or a hub would overfill its range
        ids, repeats = _encoded([packed])
    else:
        ids = unpack_ids(packed)
    shares = by_range(firsts, len(firsts), ids)
    places = np.empty(len(ids), np.int32)
    places[np.concatenate(list(shares.values()))] = np.arange(len(ids), dtype=np.int32)
    kept = shuffle.scratch.put(places if repeats is None else places.take(repeats))
    messages = ((number, pack_ids(take_ids(ids, rows))) for number, rows in shares.items())
    return shuffle.send(messages), kept


def _encoded(pieces: Sequence[list[Array]]) -> tuple[Ids, Array]:
    """Return the distinct ids of some packed pieces, and each id's place among those."""
    from dist_lp.kernels.texts import distinct_texts

    if len(pieces[0]) == 1:
        coded = unpack_ids([np.concatenate([own for (own,) in pieces])]).dictionary_encode()
        return coded.dictionary, to_numbers(coded.indices)
    lengths, texts = zip(*pieces, strict=True)
    padded = np.concatenate([*texts, np.zeros(8, np.uint8)])
    ids = unpack_ids([np.concatenate(lengths), padded])
    codes, firsts = distinct_texts(text_buffers(ids)[0], padded)
    return take_ids(ids, firsts), codes


def _sort(out: Shuffle, back: Shuffle, inbox: Inbox) -> tuple[Handle, int, Outbox]:
    """Keep a range's distinct ids, and tell each sender the positions of its own among them."""
    senders, received = zip(*out.receive(inbox), strict=True)
    distinct, codes = _encoded(received)
    order = sort_order(distinct)
    positions = np.empty(len(order), np.int32)
    positions[order] = np.arange(len(order), dtype=np.int32)
    ends = np.cumsum([len(arrays[0]) for arrays in received])
    replies = ([positions.take(own)] for own in np.split(codes, ends[:-1]))
    outbox = back.send(zip(senders, replies, strict=True))
    return back.scratch.put(*pack_ids(take_ids(distinct, order))), len(order), outbox


@dataclass(frozen=True)
class _Replies:
    shuffle: Shuffle
    inboxes: Sequence[Inbox]
    places: Sequence[Handle]
    starts: Sequence[int]  # the position of each range's first id

    def __call__(self, part: int) -> Array:
        replies = self.shuffle.receive(self.inboxes[part])
        positions: Array = np.concatenate([own + self.starts[r] for r, (own,) in replies])
        return positions.take(self.shuffle.scratch.pop(self.places[part])[0])


def _by_bits(parts: Sequence[IdPart], runtime: Runtime, scratch: Scratch, span: range) -> Numbering:
    """Bit i of the words stands for the integer `span[i]`."""
    handles = [part.handle for part in parts]
    runs = [handles[run.start : run.stop] for run in equal_runs(len(handles), runtime.slots)]
    marks = runtime.map(partial(_mark, scratch, span), runs)
    whole, ranges = runtime.call(_merge_marks, scratch, marks)
    firsts = [span[first] for first in ranges]
    pieces, sizes = zip(*ranges.values(), strict=True)
    reads = [partial(_read_bits, scratch, *own) for own in zip(pieces, firsts, strict=True)]
    dictionary = Dictionary(from_numbers(np.array(firsts, np.int64)), _positions(sizes, reads))
    with_gaps = whole if sum(sizes) < len(span) else None
    positions = partial(_count_bits, scratch, with_gaps, span.start, handles)
    return Numbering(dictionary, positions, 4 * sum(sizes))


def _mark(scratch: Scratch, span: range, handles: list[Handle]) -> Handle:
    from dist_lp.kernels.tables import set_bits

    words = np.zeros(-(-len(span) // 64), np.uint64)
    for handle in handles:
        set_bits(words, scratch.get(handle)[0], span.start)
    return scratch.put(words)


def _merge_marks(
    scratch: Scratch, marks: list[Handle]
) -> tuple[Handle, dict[int, tuple[Handle, int]]]:
    """Keep the words with the count of bits before each. Also keep and count each range's bits."""
    words = scratch.pop(marks[0])[0]
    for handle in marks[1:]:
        words |= scratch.pop(handle)[0]
    counts, ranges, step = np.bitwise_count(words), {}, _RANGE_IDS // 64
    for first in range(0, len(words), step):
        if size := int(counts[first : first + step].sum()):
            ranges[64 * first] = scratch.put(words[first : first + step]), size
    return scratch.put(words, np.cumsum(counts, dtype=np.int32) - counts), ranges


def _read_bits(scratch: Scratch, handle: Handle, first: int) -> Ids:
    bits = np.unpackbits(scratch.get(handle)[0].view(np.uint8), bitorder="little")
    return from_numbers(np.flatnonzero(bits.view(bool)) + first)


def _count_bits(
    scratch: Scratch, with_gaps: Handle | None, least: int, handles: list[Handle], part: int
) -> Array:
    from dist_lp.kernels.tables import bits_before

    (ids,) = scratch.pop(handles[part])
    if with_gaps is None:
        ids = ids.astype(np.int64) if least < -(2**31) else ids
        positions: Array = (ids - least).astype(np.int32, copy=False)
        return positions
    words, before = scratch.get(with_gaps)
    return bits_before(words, before, ids, least)
