"""A number for each node, kept in pieces, and looking many nodes up in it.

A small table is read whole by each process that needs it. So is any table on one machine, whose
plan has room for it. Otherwise the tasks send their keys to tasks that each hold one range of the
table, and get the values back. So what a worker holds does not grow with the graph.
"""

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, to_receivers
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array

Keys: TypeAlias = Callable[[int], Array]  # gives the keys of a part, the same at each call
Found: TypeAlias = Callable[[int, Array], Array]  # gives the values of a part, from its keys

RANGE_NODES = 2**20  # of a table, for which one task answers
MOST_WHOLE = 2**25  # nodes: a worker reads so many sooner than it sends its keys
_WHOLE_BYTES = 16  # of a task's room, for each node of a table that it holds


@dataclass(frozen=True)
class NodeTable:
    """`read(n)` gives the int32 values of the nodes from `starts[n]` up to `starts[n + 1]`."""

    read: Callable[[int], Array]
    starts: Sequence[int]

    @property
    def nodes(self) -> int:
        return self.starts[-1]

    def between(self, start: int, stop: int) -> Array:
        """Return a new array, with the values of these nodes."""
        values = np.empty(stop - start, np.int32)
        for number in range(bisect_right(self.starts, start) - 1, bisect_left(self.starts, stop)):
            first = self.starts[number]
            piece = self.read(number)[max(0, start - first) : stop - first]
            values[max(0, first - start) :][: len(piece)] = piece
        return values

    def at(self, work: Work, keys: Array) -> Array:
        """Return the values at some keys of this process, which reads none of the table."""
        replies = work.runtime.map(partial(_at, self), to_ranges(RANGE_NODES, keys))
        return in_key_order(RANGE_NODES, keys, replies)

    def in_range(self, number: int) -> Array:
        return self.between(number * RANGE_NODES, min((number + 1) * RANGE_NODES, self.nodes))


@dataclass(frozen=True)
class KeptTable(NodeTable):
    """A table whose pieces tasks have put in scratch space."""

    scratch: Scratch
    handles: Sequence[Handle]

    @classmethod
    def of(cls, scratch: Scratch, handles: Sequence[Handle], starts: Sequence[int]) -> Self:
        return cls(partial(_first_array, scratch, handles), starts, scratch, handles)

    def clear(self) -> None:
        self.scratch.clear(self.handles)


def _first_array(scratch: Scratch, handles: Sequence[Handle], number: int) -> Array:
    return scratch.get(handles[number])[0]


def _at(table: NodeTable, request: Message) -> Message:
    number, (keys,) = request
    return number, [table.in_range(number).take(keys)]


def holds_whole(work: Work, nodes: int) -> bool:
    """Tell whether a process may hold a table of so many nodes."""
    return work.runtime.is_local or nodes <= min(MOST_WHOLE, work.plan.task_room // _WHOLE_BYTES)


@contextmanager
def looking_up(work: Work, phase: str, table: NodeTable, keys: Keys, parts: int) -> Iterator[Found]:
    """Yield how a task finds the table's values at the keys of one of the `parts`."""
    if holds_whole(work, table.nodes):
        yield _WholeTable(table)
        return
    with (
        Requests.sent(work, phase, table.nodes, keys, parts) as requests,
        requests.answered(work, phase, table) as found,
    ):
        yield found


class _WholeTable:
    """Each process reads it once, for all its tasks."""

    def __init__(self, table: NodeTable) -> None:
        self._table, self._lock = table, threading.Lock()
        self._values: Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _WholeTable, (self._table,)

    def __call__(self, part: int, keys: Array) -> Array:
        from dist_lp.kernels.tables import look_up

        with self._lock:
            if self._values is None:
                self._values = self._table.between(0, self._table.nodes)
        return look_up(self._values, _plain(keys))


@dataclass(frozen=True)
class Requests:
    """The keys of some parts, sorted by range. They can be looked up in one table after another."""

    shuffle: Shuffle
    inboxes: Sequence[Inbox]
    parts: int

    @classmethod
    @contextmanager
    def sent(cls, work: Work, phase: str, nodes: int, keys: Keys, parts: int) -> Iterator[Self]:
        shuffle = work.shuffle(-(-nodes // RANGE_NODES))
        inboxes = shuffle.deliver(work.map(phase, partial(_request, shuffle, keys), range(parts)))
        yield cls(shuffle, inboxes, parts)
        shuffle.clear(inboxes)

    @contextmanager
    def answered(self, work: Work, phase: str, table: NodeTable) -> Iterator[Found]:
        back = work.shuffle(self.parts)
        inboxes = back.deliver(
            work.map(phase, partial(_answer, self.shuffle, back, table), self.inboxes)
        )
        yield partial(_collect, back, inboxes)
        back.clear(inboxes)


def _request(shuffle: Shuffle, keys: Keys, part: int) -> Outbox:
    return shuffle.send(to_ranges(RANGE_NODES, keys(part)))


def _answer(shuffle: Shuffle, back: Shuffle, table: NodeTable, inbox: Inbox) -> Outbox:
    values, requests = table.in_range(inbox.receiver), shuffle.receive(inbox, keep=True)
    return back.send((part, [values.take(keys)]) for part, (keys,) in requests)


def _collect(back: Shuffle, inboxes: Sequence[Inbox], part: int, keys: Array) -> Array:
    return in_key_order(RANGE_NODES, keys, back.receive(inboxes[part], keep=True))


def to_ranges(size: int, keys: Array, *more: Array) -> Iterator[Message]:
    """Address each key, counted from the start of its range of `size`, to that range."""
    from dist_lp.kernels.edges import group_keys

    places, within, starts = group_keys(_plain(keys), size)
    grouped = [np.empty_like(array) for array in more]
    for array, target in zip(more, grouped, strict=True):
        target[places] = array
    return to_receivers(starts, within, *grouped)


def in_key_order(size: int, keys: Array, replies: Iterable[Message]) -> Array:
    """Join the ranges' replies to the messages of `to_ranges`, so that each key has its own."""
    from dist_lp.kernels.edges import ungroup

    if not (by_range := {number: values for number, (values,) in replies}):
        return np.empty(0, np.int32)
    lengths = np.zeros(max(by_range) + 1, np.int64)
    lengths[list(by_range)] = list(map(len, by_range.values()))
    grouped = np.concatenate(list(by_range.values()))
    return ungroup(grouped, _plain(keys), size, np.cumsum(lengths) - lengths)


def _plain(keys: Array) -> Array:
    """A kernel is compiled anew for each kind of array."""
    return np.require(keys, np.int32, ["C", "W"])
