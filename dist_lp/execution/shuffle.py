"""The shuffle: each of many tasks sends arrays to each of many others, through scratch space.

A sender writes its messages end to end in a few parcels, each with an index, and a receiver reads
its own range of each. The client only lists the parcels, so what it holds and sends grows with
the number of tasks, and not with its square. A task that runs twice sends the same messages again,
and only one run's parcels are listed.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from dist_lp.execution.scratch import Handle, Parcel, Scratch
from dist_lp.kernels.arrays import Array

T = TypeVar("T")

Message: TypeAlias = tuple[int, Sequence[Array]]  # the other task's number, and the arrays
Outbox: TypeAlias = list[Parcel]  # of one sender


@dataclass(frozen=True)
class Inbox:
    """One receiver's messages. It is false if there can be none."""

    receiver: int
    listing: Handle  # of all the parcels: a row with the sender, and then the `Parcel`
    is_addressed: bool

    def __bool__(self) -> bool:
        return self.is_addressed


@dataclass(frozen=True)
class Shuffle:
    """Senders call `send`, then the client calls `deliver`, then receivers call `receive`."""

    scratch: Scratch
    receivers: int
    file_bytes: int  # what a sender gathers before it writes a file

    def send(self, messages: Iterable[Message]) -> Outbox:
        """Send at most one message to each receiver."""
        batches = batched(messages, _message_bytes, self.file_bytes)
        return [self.scratch.put_parcel(dict(batch)) for batch in batches]

    def deliver(self, outboxes: Iterable[Outbox]) -> list[Inbox]:
        """Return each receiver's inbox. Senders are numbered in the order of `outboxes`."""
        rows, addressed = [], np.zeros(self.receivers, bool)
        for sender, outbox in enumerate(outboxes):
            for parcel in outbox:
                rows.append((sender, *parcel))
                addressed[parcel.first : parcel.stop] = True
        listing = self.scratch.put(np.array(rows, np.int64).reshape(-1, 4))
        return [Inbox(number, listing, bool(flag)) for number, flag in enumerate(addressed)]

    def receive(self, inbox: Inbox, *, keep: bool = False) -> Iterator[tuple[int, list[Array]]]:
        """Yield each sender's number and arrays, in the order of the senders.

        With `keep` they can be received again, and nothing may write to them.
        """
        (rows,) = self.scratch.get(inbox.listing)
        read = self.scratch.get if keep else self.scratch.pop
        firsts, stops = rows[:, 2], rows[:, 3]
        for sender, *parcel in rows[(firsts <= inbox.receiver) & (inbox.receiver < stops)].tolist():
            if handle := self.scratch.find(Parcel(*parcel), inbox.receiver):
                yield sender, read(handle)

    def clear(self, inboxes: Iterable[Inbox]) -> None:
        """Delete all that was delivered with these inboxes."""
        for listing in {id(inbox.listing): inbox.listing for inbox in inboxes}.values():
            (rows,) = self.scratch.get(listing)
            self.scratch.clear_parcels(Parcel(*parcel) for _, *parcel in rows.tolist())
            self.scratch.clear([listing])


def to_receivers(starts: Array, *arrays: Array) -> Iterator[Message]:
    """Address rows starts[r] to starts[r + 1] of the arrays to receiver r, if there are any."""
    for receiver in np.flatnonzero(np.diff(starts)).tolist():
        yield receiver, [array[starts[receiver] : starts[receiver + 1]] for array in arrays]


def batched(items: Iterable[T], size_of: Callable[[T], int], limit: int) -> Iterator[list[T]]:
    """Yield runs of items whose sizes add up to at most `limit`, or else of one item."""
    batch: list[T] = []
    held = 0
    for item in items:
        if batch and held + size_of(item) > limit:
            yield batch
            batch, held = [], 0
        batch.append(item)
        held += size_of(item)
    if batch:
        yield batch


def _message_bytes(message: Message) -> int:
    return sum(array.nbytes for array in message[1])
