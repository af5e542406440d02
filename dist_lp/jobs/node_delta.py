"""The nodes that differ between a job's inputs and a stored version.

The stored ids go to tasks that each look them up in one range of an edge list's sorted ids.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.scratch import Broadcast, Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle, batched
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, concat_ids, find, pack_ids, take_ids, unpack_ids
from dist_lp.jobs.edge_delta import MOST_CHANGED, RefitError
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_of
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.readers.roles.numbering import SortedIds

_LEAST_BATCH = 2**16  # stored ids that are looked up at once


class Matched(NamedTuple):
    slot_of: Array | Broadcast  # by place in input order. New nodes follow the stored slots.
    new_ids: Ids
    removed: Array  # rising slots


def limit_changes(base: Version, added: int, removed: int) -> None:
    if max(added, removed) > MOST_CHANGED * base.nodes:
        raise RefitError(f"over {MOST_CHANGED:.0%} of the nodes changed")


def match_nodes(work: Work, base: Version, read: SortedIds) -> Matched:
    """The ids of both sides are integers, or those of both are text."""
    shuffle = work.shuffle(len(read.handles))
    inboxes = shuffle.deliver(work.map("match", partial(_send, shuffle, base, read), base.blocks))
    found = work.map("match", partial(_match, shuffle, read), enumerate(inboxes))
    shuffle.clear(inboxes)
    handles, added, removed = zip(*found, strict=True)
    limit_changes(base, sum(added), sum(removed))
    slots, ids, gone = work.runtime.call(_tabulate, shuffle.scratch, read, base.slots, handles)
    return Matched(Broadcast(shuffle.scratch, slots), ids, gone)


def _send(shuffle: Shuffle, base: Version, read: SortedIds, block: int) -> Outbox:
    rows = Selection.of_block(base, block)
    present = rows.read("rank") >= 0
    slots, ids = rows.slots[present], take_ids(ids_of(rows), present)
    return shuffle.send(
        (number, [slots[own], *pack_ids(take_ids(ids, own))])
        for number, own, _ in by_block(read.range_of(ids), 1)
    )


def _match(shuffle: Shuffle, read: SortedIds, task: tuple[int, Inbox]) -> tuple[Handle, int, int]:
    """Keep a range's slots, the slots that are gone, and the new ids. Count those two."""
    number, inbox = task
    ids, messages = read.read(number), (arrays for _, arrays in shuffle.receive(inbox))
    slot_of, gone = np.full(len(ids), -1, np.int32), [np.empty(0, np.int32)]
    for batch in batched(messages, lambda arrays: len(arrays[0]), max(len(ids), _LEAST_BATCH)):
        slots = np.concatenate([arrays[0] for arrays in batch])
        places = find(ids, concat_ids([unpack_ids(arrays[1:]) for arrays in batch]))
        slot_of[places[places >= 0]] = slots[places >= 0]
        gone.append(slots[places < 0])
    removed, new = np.concatenate(gone), take_ids(ids, slot_of < 0)
    return shuffle.scratch.put(slot_of, removed, *pack_ids(new)), len(new), len(removed)


def _tabulate(
    scratch: Scratch, read: SortedIds, first_new: int, handles: tuple[Handle, ...]
) -> tuple[Handle, Ids, Array]:
    slot_of, removed, added = np.empty(read.starts[-1], np.int32), [], []
    for start, (slots, gone, *new) in zip(read.starts[:-1], map(scratch.pop, handles), strict=True):
        slot_of[start : start + len(slots)] = slots
        removed.append(gone.astype(np.int64))
        added.append(unpack_ids([array.copy() for array in new]))
    ids = concat_ids(added)
    slot_of[slot_of < 0] = np.arange(first_new, first_new + len(ids))
    return scratch.put(slot_of), ids, np.sort(np.concatenate(removed))
