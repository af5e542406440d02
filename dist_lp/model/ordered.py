"""Values for each node, moved by one shuffle: from blocks into input order, or into blocks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from dist_lp.execution.node_table import KeptTable, NodeTable, to_ranges
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.rows import Ragged, Rows, offsets_of, overlay, stack, take

T = TypeVar("T")
Values: TypeAlias = Mapping[str, Rows]  # by name; each has a row for every node in question
ReadValues: TypeAlias = Callable[[Selection], Values]

_MOST_RANGE_NODES = 2**18
_COPIES = 12  # of a range's values, from the messages to the text that is written


@dataclass(frozen=True)
class Ordered:
    """The values in ranges of consecutive nodes. Any task can read any range."""

    shuffle: Shuffle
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
        self.shuffle.clear(self.inboxes)

    def read(self, number: int) -> Values:
        messages = self.shuffle.receive(self.inboxes[number], keep=True)
        places, values = _joined([arrays for _, arrays in messages], self.empty)
        source = np.full(places.max() + 1, -1)
        source[places] = np.arange(len(places))
        return _some(values, source[source >= 0])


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
    count = -(-version.next_rank // size)
    shuffle = work.shuffle(count, work.scratch(int(version.nodes * (row_bytes + 4))))
    send = partial(_send, shuffle, size, partial(_by_rank, version, read))
    outboxes, empties = zip(*work.map(phase, send, version.blocks), strict=True)
    if version.nodes == version.next_rank:
        sizes = np.diff([*range(0, version.nodes, size), version.nodes])
    else:
        runs = equal_runs(len(version.blocks), work.runtime.slots)
        sizes = np.sum(work.runtime.map(partial(count_ranks, version, size), runs), axis=0)
    inboxes = [inbox for inbox, own in zip(shuffle.deliver(outboxes), sizes, strict=True) if own]
    return Ordered(shuffle, inboxes, empties[0], offsets_of(sizes[sizes > 0]).tolist())


def count_ranks(version: Version, size: int, blocks: range) -> Array:
    """Count the nodes of these blocks in each range of `size` ranks."""
    counts = np.zeros(-(-version.next_rank // size), np.int64)
    for block in blocks:
        ranks = version.column(Field.RANK).block(block)
        counts += np.bincount(ranks[ranks >= 0] // size, minlength=len(counts))
    return counts


@contextmanager
def slots_of_positions(work: Work, version: Version, phase: str) -> Iterator[NodeTable]:
    """Yield the slot of the node at each place in input order."""
    with in_input_order(work, version, _read_slots, 4, phase) as ordered:
        yield NodeTable(partial(_slots_in_range, ordered), ordered.starts)


def _read_slots(rows: Selection) -> Values:
    return {"slot": rows.slots}


def _slots_in_range(ordered: Ordered, number: int) -> Array:
    return np.asarray(ordered.read(number)["slot"])


@contextmanager
def positions_of_slots(work: Work, version: Version, phase: str) -> Iterator[NodeTable]:
    """Yield the place in input order of the node in each slot, or -1."""
    starts = [*range(0, version.slots, version.block_rows), version.slots]
    if version.nodes == version.next_rank:  # no gaps, so a place is a rank
        yield NodeTable(version.column(Field.RANK).block, starts)
        return
    scratch = work.scratch(4 * version.slots)
    with slots_of_positions(work, version, phase) as slots:
        send, keep = partial(_to_blocks, version, slots), partial(_keep_positions, scratch, version)
        handles = work.exchange(phase, send, range(len(slots.starts) - 1), keep, len(starts) - 1)
    yield KeptTable.of(scratch, handles, starts)
    scratch.clear(handles)


def _to_blocks(version: Version, slots: NodeTable, number: int) -> Iterator[Message]:
    positions = np.arange(*slots.starts[number : number + 2], dtype=np.int32)
    return to_ranges(version.block_rows, slots.read(number), positions)


def _keep_positions(
    scratch: Scratch, version: Version, block: int, messages: Iterator[list[Array]]
) -> Handle:
    positions = np.full(version.rows(block), -1, np.int32)
    for rows, own in messages:
        positions[rows] = own
    return scratch.put(positions)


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
    send = partial(_send, shuffle, version.block_rows, read)
    outboxes, empties = zip(*work.map(phase, send, parts), strict=True)
    inboxes = shuffle.deliver(outboxes)
    written = work.map(
        phase, partial(_write_block, work.draft, version, shuffle, empties[0]), inboxes
    )
    shuffle.clear(inboxes)
    return version.with_blocks(written)


def _some(values: Values, rows: Array) -> Values:
    return {name: take(column, rows) for name, column in values.items()}


def _by_rank(version: Version, read: ReadValues, block: int) -> tuple[Array, Values]:
    rows = Selection.of_block(version, block)
    return rows.read(Field.RANK), read(rows)


def _send(
    shuffle: Shuffle, size: int, read: Callable[[T], tuple[Array, Values]], part: T
) -> tuple[Outbox, Values]:
    """Send each row to the receiver of its key, who has `size` keys. A key of -1 drops its row.

    Also returns the values of no row.
    """
    keys, values = read(part)
    kept = np.flatnonzero(keys >= 0)
    outbox = shuffle.send(
        (receiver, [places, *_flattened(_some(values, kept[own]))])
        for receiver, own, places in by_block(keys[kept], size)
    )
    return outbox, _some(values, kept[:0])


def _joined(messages: Sequence[Sequence[Array]], empty: Values) -> tuple[Array, Values]:
    """Return the places and the values in some messages."""
    parts = [empty, *(_unflattened(arrays[1:], empty) for arrays in messages)]
    places = np.concatenate([np.empty(0, np.int32), *(arrays[0] for arrays in messages)])
    return places, {name: stack([part[name] for part in parts]) for name in empty}


def _write_block(
    draft: Draft, version: Version, shuffle: Shuffle, empty: Values, inbox: Inbox
) -> Written:
    places, values = _joined([arrays for _, arrays in shuffle.receive(inbox)], empty)
    height = version.rows(inbox.receiver)
    if len(places) == height:
        source = np.empty(height, np.int64)
        source[places] = np.arange(height)
        values = _some(values, source)
    else:
        values = {name: overlay(height, [(places, rows)]) for name, rows in values.items()}
    return {name: draft.put(name, rows) for name, rows in values.items()}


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
