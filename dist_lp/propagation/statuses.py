"""Counting the nodes that the scores say nothing of, and giving the undecided ones a class."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.selection import Selection
from dist_lp.model.slots import groups
from dist_lp.model.version import Version
from dist_lp.propagation.reach import UNDECIDED, nearest_decided
from dist_lp.propagation.readout import UNDECIDED_CLASSES, UNDECIDED_SLOTS, ReadOut
from dist_lp.results import Status
from dist_lp.storage.draft import Draft

UNDECIDED_ARRAYS = UNDECIDED_SLOTS, UNDECIDED_CLASSES


class Counts(NamedTuple):
    unreached: int  # nodes with no path to a label
    undecided: int  # reached nodes with no score above its error bound


def count_all(work: Work, version: Version) -> Counts:
    count = partial(_count_blocks, ReadOut.of(version))
    runs = work.map("statuses", count, groups(len(version.blocks), work.runtime.slots))
    return Counts(*np.sum(runs, axis=0).tolist())


def recount(base: Version, version: Version, slots: Array) -> Counts | None:
    """Count from `base`'s counts after a local update, if the same components are reached."""
    if base.solution.unreached is None or base.array_names(UNDECIDED_SLOTS):
        return None
    if not np.array_equal(base.array("reached"), version.array("reached")):
        return None
    before = _count(ReadOut.of(base), Selection(base, slots[slots < base.slots]))
    after = _count(ReadOut.of(version), Selection(version, slots))
    return Counts(base.solution.unreached - before.unreached + after.unreached, after.undecided)


def _count_blocks(readout: ReadOut, run: range) -> Array:
    counts = [_count(readout, Selection.of_block(readout.version, block)) for block in run]
    return np.asarray(np.sum(counts, axis=0))


def _count(readout: ReadOut, rows: Selection) -> Counts:
    judgement = readout.judge(rows)
    unreached = judgement.statuses == Status.UNREACHED
    return Counts(int(unreached.sum()), int(judgement.undecided.sum()))


def label_undecided(work: Work, version: Version) -> Version:
    """Record, for each undecided node, the class of its nearest decided node."""
    scratch = work.scratch(4 * version.slots)
    parts = work.map("statuses", partial(_classes, ReadOut.of(version), scratch), version.blocks)
    [decided] = work.map("statuses", partial(_decide, work.draft, version, scratch), [parts])
    scratch.clear(parts)
    return replace(decided, store=version.store)


def _classes(readout: ReadOut, scratch: Scratch, block: int) -> Handle:
    judgement = readout.judge(Selection.of_block(readout.version, block))
    return scratch.put(np.where(judgement.undecided, np.int32(UNDECIDED), judgement.classes))


def _decide(draft: Draft, version: Version, scratch: Scratch, parts: list[Handle]) -> Version:
    classes = np.empty(version.slots, np.int32)
    for block, part in enumerate(parts):
        (classes[version.span(block)],) = scratch.pop(part)
    slots = np.flatnonzero(classes == UNDECIDED).astype(np.int32)
    nearest = nearest_decided(version, classes, slots)
    found = nearest >= 0
    arrays = zip(UNDECIDED_ARRAYS, (slots[found], nearest[found]), strict=True)
    return version.with_arrays(draft, **dict(arrays))
