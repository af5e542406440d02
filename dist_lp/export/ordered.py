"""Values for each node, moved from the order of the slots into input order by one shuffle."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from dist_lp.execution.scratch import Scratch
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.ids import take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.rows import Ragged, Rows, as_rows, as_value, offsets_of, stack, take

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

    @property
    def ranges(self) -> range:
        return range(len(self.inboxes))

    def read(self, number: int) -> Values:
        messages = list(map(self.scratch.get, self.inboxes[number].values()))
        parts = [_unflattened(arrays[1:], self.empty) for arrays in messages]
        places = np.concatenate([arrays[0] for arrays in messages])
        source = np.full(places.max() + 1, -1)
        source[places] = np.arange(len(places))
        source = source[source >= 0]
        return {name: _take(stack([part[name] for part in parts]), source) for name in self.empty}


@contextmanager
def in_input_order(
    work: Work, version: Version, read: ReadValues, row_bytes: float
) -> Iterator[Ordered]:
    """Call `read` on every block. A node's values take about `row_bytes`."""
    size = int(min(_MOST_RANGE_NODES, 1 + work.plan.task_room // (_COPIES * (row_bytes + 4))))
    scratch = work.scratch(int(version.nodes * (row_bytes + 4)))
    shuffle = work.shuffle(-(-version.next_rank // size), scratch)
    sent = work.map("export", partial(_send, shuffle, version, read, size), version.blocks)
    inboxes = [inbox for inbox in shuffle.deliver(outbox for outbox, _ in sent) if inbox]
    yield Ordered(scratch, inboxes, sent[0][1])
    shuffle.clear(inboxes)


def _some(values: Values, rows: Array) -> Values:
    return {name: _take(column, rows) for name, column in values.items()}


def _take(rows: Rows, places: Array) -> Rows:
    """Arrow takes texts without an index for every byte."""
    is_text = isinstance(rows, Ragged) and rows.form == "text"
    return as_rows(take_ids(as_value(rows), places)) if is_text else take(rows, places)


def _send(
    shuffle: Shuffle, version: Version, read: ReadValues, size: int, block: int
) -> tuple[Outbox, Values]:
    rows = Selection.of_block(version, block)
    values, ranks = read(rows), rows.read("rank")
    nodes = np.flatnonzero(ranks >= 0)
    outbox = shuffle.send(
        (number, [places, *_flattened(_some(values, nodes[own]))])
        for number, own, places in by_block(ranks[nodes], size)
    )
    return outbox, _some(values, nodes[:0])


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
