"""Values for each node, moved by one shuffle: from blocks into input order, or into blocks."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from dist_lp.execution.scratch import Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.ids import take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.rows import Ragged, Rows, as_rows, as_value, offsets_of, overlay, stack, take

T = TypeVar("T")
Values: TypeAlias = Mapping[str, Rows]  # by name; each has a row for every node in question
ReadValues: TypeAlias = Callable[[Selection], Values]

_MOST_RANGE_NODES = 2**18
_COPIES = 12  # of a range's values, from the messages to the text that is written


@dataclass(frozen=True)
class Ordered:
    """The values in ranges of consecutive nodes. Any task can read any range."""

    scratch: Scratch
    inboxes: Sequence[Inbox]
    empty: Values  # the values of no node
    starts: Sequence[int]  # the position of each range's first node, and then the count of nodes

    @property
    def ranges(self) -> range:
        return range(len(self.inboxes))

    def only(self, number: int) -> "Ordered":
        """Return one range, which is less to send to its task."""
        starts = self.starts[number : number + 2]
        return replace(self, inboxes=[self.inboxes[number]], starts=starts)

    def clear(self) -> None:
        self.scratch.clear(handle for inbox in self.inboxes for handle in inbox.values())

    def read(self, number: int) -> Values:
        messages = list(map(self.scratch.get, self.inboxes[number].values()))
        parts = [_unflattened(arrays[1:], self.empty) for arrays in messages]
        places = np.concatenate([arrays[0] for arrays in messages])
        source = np.full(places.max() + 1, -1)
        source[places] = np.arange(len(places))
        source = source[source >= 0]
        return {name: _take(stack([part[name] for part in parts]), source) for name in self.empty}

    def between(self, start: int, stop: int) -> Values:
        """Return the values of the nodes at these positions in input order."""
        first, last = bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)
        parts = [self.read(number) for number in range(first, last)]
        rows = np.arange(start, stop) - self.starts[first]
        return {name: _take(stack([part[name] for part in parts]), rows) for name in self.empty}


@contextmanager
def in_input_order(
    work: Work, version: Version, read: ReadValues, row_bytes: float, phase: str = "export"
) -> Iterator[Ordered]:
    """As `sorted_by_rank`, and the values are cleared afterwards."""
    ordered = sorted_by_rank(work, version, read, row_bytes, phase)
    yield ordered
    ordered.clear()


def sorted_by_rank(
    work: Work, version: Version, read: ReadValues, row_bytes: float, phase: str
) -> Ordered:
    """Call `read` on every block. A node's values take about `row_bytes`."""
    size = int(min(_MOST_RANGE_NODES, 1 + work.plan.task_room // (_COPIES * (row_bytes + 4))))
    scratch = work.scratch(int(version.nodes * (row_bytes + 4)))
    shuffle = work.shuffle(-(-version.next_rank // size), scratch)
    sent = work.map(phase, partial(_send_by_rank, shuffle, version, read, size), version.blocks)
    inboxes = [inbox for inbox in shuffle.deliver(own.outbox for own in sent) if inbox]
    counts = np.sum([own.counts for own in sent], axis=0)
    return Ordered(scratch, inboxes, sent[0].empty, offsets_of(counts[counts > 0]).tolist())


def place_rows(
    work: Work,
    version: Version,
    read: Callable[[T], tuple[Array, Values]],
    parts: Iterable[T],
    phase: str,
) -> Version:
    """Write whole columns from parts, each of which `read` gives as slots and their values.

    There is at least one part. A slot that no part names gets zeros, or an empty row.
    """
    shuffle = work.shuffle(len(version.blocks))
    sent = work.map(phase, partial(_send_by_slot, shuffle, version.block_rows, read), parts)
    inboxes = shuffle.deliver(own.outbox for own in sent)
    write = partial(_write_block, work.draft, shuffle, sent[0].empty)
    written = work.map(phase, write, zip(map(version.rows, version.blocks), inboxes, strict=True))
    shuffle.clear(inboxes)
    return version.with_blocks(written)


class _Sent(NamedTuple):
    outbox: Outbox
    counts: Array  # of the rows for each receiver
    empty: Values


def _some(values: Values, rows: Array) -> Values:
    return {name: _take(column, rows) for name, column in values.items()}


def _take(rows: Rows, places: Array) -> Rows:
    """Arrow takes texts without an index for every byte."""
    is_text = isinstance(rows, Ragged) and rows.form == "text"
    return as_rows(take_ids(as_value(rows), places)) if is_text else take(rows, places)


def _send_by_rank(
    shuffle: Shuffle, version: Version, read: ReadValues, size: int, block: int
) -> _Sent:
    rows = Selection.of_block(version, block)
    return _send(shuffle, size, rows.read(Field.RANK), read(rows))


def _send_by_slot(
    shuffle: Shuffle, block_rows: int, read: Callable[[T], tuple[Array, Values]], part: T
) -> _Sent:
    return _send(shuffle, block_rows, *read(part))


def _send(shuffle: Shuffle, size: int, keys: Array, values: Values) -> _Sent:
    """Send each row to the receiver of its key, who has `size` keys. A key of -1 drops its row."""
    kept, counts = np.flatnonzero(keys >= 0), np.zeros(shuffle.receivers, np.int64)

    def messages() -> Iterator[Message]:
        for receiver, own, places in by_block(keys[kept], size):
            counts[receiver] = len(own)
            yield receiver, [places, *_flattened(_some(values, kept[own]))]

    return _Sent(shuffle.send(messages()), counts, _some(values, kept[:0]))


def _write_block(draft: Draft, shuffle: Shuffle, empty: Values, task: tuple[int, Inbox]) -> Written:
    height, inbox = task
    messages = [arrays for _, arrays in shuffle.receive(inbox)]
    parts = [empty, *(_unflattened(arrays[1:], empty) for arrays in messages)]
    places = np.concatenate([np.empty(0, np.int32), *(arrays[0] for arrays in messages)])
    source = np.empty(height, np.int64)
    source[places] = np.arange(len(places))
    written: Written = {}
    for name in empty:
        rows = stack([part[name] for part in parts])
        rows = _take(rows, source) if len(places) == height else overlay(height, [(places, rows)])
        written[name] = draft.put(name, rows)
    return written


def _flattened(values: Values) -> Iterator[Array]:
    for rows in values.values():
        if isinstance(rows, Ragged):
            yield from (np.diff(rows.offsets).astype(np.int32), rows.entries, rows.weights)
        else:
            yield rows


def _unflattened(arrays: Iterable[Array], empty: Values) -> Values:
    rest = iter(arrays)
    return {
        name: replace(like, offsets=offsets_of(next(rest)), entries=next(rest), weights=next(rest))
        if isinstance(like, Ragged)
        else next(rest)
        for name, like in empty.items()
    }
