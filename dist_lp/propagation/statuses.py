"""Counting the nodes that the scores say nothing of, and giving the undecided ones a class."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.reach import UNDECIDED, nearest_decided
from dist_lp.propagation.readout import UNDECIDED_CLASSES, UNDECIDED_SLOTS, ReadOut
from dist_lp.propagation.state import Solution
from dist_lp.results import Status

UNDECIDED_ARRAYS = UNDECIDED_SLOTS, UNDECIDED_CLASSES


class Counts(NamedTuple):
    unreached: int  # nodes with no path to a label
    undecided: int  # reached nodes with no score above its error bound


def count_all(work: Work, version: Version) -> Counts:
    count = partial(_count_blocks, ReadOut.of(version))
    runs = work.map("statuses", count, equal_runs(len(version.blocks), work.runtime.slots))
    return Counts(*np.sum(runs, axis=0).tolist())


def recount(base: Version, version: Version, slots: Array) -> Counts | None:
    """Count from `base`'s counts after a local update, if the same components are reached."""
    unreached = Solution.of(base).unreached
    if unreached is None or base.array_names(UNDECIDED_SLOTS):
        return None
    if not np.array_equal(base.array("reached"), version.array("reached")):
        return None
    before = _count(ReadOut.of(base), Selection(base, slots[slots < base.slots]))
    after = _count(ReadOut.of(version), Selection(version, slots))
    return Counts(unreached - before.unreached + after.unreached, after.undecided)


def _count_blocks(readout: ReadOut, run: range) -> Array:
    counts = [_count(readout, Selection.of_block(readout.version, block)) for block in run]
    return np.asarray(np.sum(counts, axis=0))


def _count(readout: ReadOut, rows: Selection) -> Counts:
    judgement = readout.judge(rows)
    unreached = judgement.statuses == Status.UNREACHED
    return Counts(int(unreached.sum()), int(judgement.undecided.sum()))


def label_undecided(work: Work, version: Version) -> Version:
    """Record, for each undecided node, the class of its nearest decided node."""
    with work.phase("statuses"):
        found = nearest_decided(work, version, partial(_classes, ReadOut.of(version)))
    has_class = found[1] >= 0
    arrays = {name: own[has_class] for name, own in zip(UNDECIDED_ARRAYS, found, strict=True)}
    return version.with_arrays(work.draft, **arrays)


def _classes(readout: ReadOut, block: int) -> Array:
    judgement = readout.judge(Selection.of_block(readout.version, block))
    return np.where(judgement.undecided, np.int32(UNDECIDED), judgement.classes)
