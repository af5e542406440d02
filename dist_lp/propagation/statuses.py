"""Counting a version's statuses, and giving a class to its undecided nodes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.readout import judge
from dist_lp.model.selection import Selection
from dist_lp.model.slots import groups
from dist_lp.model.version import Version
from dist_lp.propagation.partition import Partition
from dist_lp.propagation.reach import UNDECIDED, nearest_decided
from dist_lp.propagation.readout import UNDECIDED_CLASSES, UNDECIDED_SLOTS, ReadOut
from dist_lp.results import STATUS_NAMES, Status
from dist_lp.solvers.chebyshev import Goal, Residual
from dist_lp.storage.draft import Draft

UNDECIDED_ARRAYS = UNDECIDED_SLOTS, UNDECIDED_CLASSES
UNPROVED_SHARE = 0.02  # of the reachable nodes: above it, a solve goes on while that helps
_SAMPLE = 20_000  # slots
_HALVINGS = 10  # the most that one round tightens the error bound by


@dataclass(frozen=True)
class StatusCounts:
    statuses: Array  # nodes of each status
    halvings: Array  # [h]: uncertain nodes that h + 1 halvings of the bound would prove, or more
    undecided: int  # uncertain nodes with no score above its error bound

    @property
    def reachable(self) -> int:
        return int(self.statuses[: Status.UNREACHED].sum())

    @property
    def unproved(self) -> float:
        """The share of the reachable nodes that is uncertain."""
        return float(self.statuses[Status.UNCERTAIN]) / max(1, self.reachable)

    def tightening(self, share: float) -> float:
        """Return the factor on the error bound that should leave at most `share` unproved."""
        left = self.statuses[Status.UNCERTAIN] - np.cumsum(self.halvings)
        return 0.5 ** min(_HALVINGS, 1 + int(np.argmax(left <= share * self.reachable)))

    def counts(self) -> dict[str, int]:
        return {name: int(self.statuses[status]) for status, name in enumerate(STATUS_NAMES)}


def goal_to_prove(
    gains: Array, shares: Array, partition: Partition, goal: Goal, residual: Residual
) -> Goal:
    """Return a goal that should prove enough labels, judging by a sample of a solved panel.

    That spares writing the scores, counting the statuses, and taking the solve up again.
    """
    slots, classes = partition.version.slots, len(gains)
    sample = partition.at(np.arange(0, slots, 1 + slots // _SAMPLE))[:, :classes]
    sample = partition.peers.all_gather(sample).sum(axis=0).astype(partition.dtype)
    sample, bounds = sample[sample.any(axis=1)], residual.largest[:classes] / (1 - goal.alpha)
    proofs = judge(sample, np.ones(len(sample)), bounds, gains, shares)[2]
    allowed = UNPROVED_SHARE * len(proofs) * (1 if slots < _SAMPLE else 0.8)
    if np.count_nonzero(proofs <= 1) <= allowed:
        return goal
    factor = 0.9 * np.sort(proofs)[int(allowed)]
    if factor < 0.5**_HALVINGS:  # ties, or scores that have yet to spread
        return goal
    targets = factor * np.maximum(bounds, bounds.mean())
    return replace(goal, bounds=np.append(targets, goal.bounds[classes:]))


def count_statuses(work: Work, version: Version) -> StatusCounts:
    count = partial(_count, ReadOut.of(version))
    runs = work.map("statuses", count, groups(len(version.blocks), work.runtime.slots))
    statuses, halvings, undecided = (np.sum(values, axis=0) for values in zip(*runs, strict=True))
    return StatusCounts(statuses, halvings, int(undecided))


def recount_statuses(base: Version, version: Version, slots: Array) -> StatusCounts | None:
    """Count from `base`'s counts, if no node outside `slots` can have another status than there."""
    old, new = ReadOut.of(base), ReadOut.of(version)
    if not base.solution.statuses or base.array_names(UNDECIDED_SLOTS):
        return None
    if not all(map(np.array_equal, _common_terms(old), _common_terms(new))):
        return None
    before, _, _ = _count_rows(old, Selection(base, slots[slots < base.slots]))
    after, halvings, undecided = _count_rows(new, Selection(version, slots))
    return StatusCounts(base.solution.statuses + after - before, halvings, undecided)


def _common_terms(readout: ReadOut) -> tuple[Any, ...]:
    version = readout.version
    return readout.gains, readout.shares, version.solution.bounds, version.array("reached")


def _count(readout: ReadOut, run: range) -> tuple[Array, Array, int]:
    counts = [_count_rows(readout, Selection.of_block(readout.version, block)) for block in run]
    statuses, halvings, undecided = (np.sum(values, axis=0) for values in zip(*counts, strict=True))
    return statuses, halvings, undecided


def _count_rows(readout: ReadOut, rows: Selection) -> tuple[Array, Array, int]:
    judgement = readout.judge(rows)
    proofs = judgement.proofs[judgement.statuses == Status.UNCERTAIN]
    needed = -np.log2(proofs.clip(0.5**_HALVINGS, 1))
    return (
        np.bincount(judgement.statuses, minlength=len(Status) + 1),
        np.bincount(needed.astype(int), minlength=_HALVINGS + 1),
        int(np.count_nonzero(proofs < 0)),
    )


def label_undecided(work: Work, version: Version) -> Version:
    """Record, for each undecided node, the class of its nearest decided node."""
    scratch = work.scratch(4 * version.slots)
    parts = work.map("statuses", partial(_classes, ReadOut.of(version), scratch), version.blocks)
    [decided] = work.map("statuses", partial(_decide, work.draft, version, scratch), [parts])
    scratch.clear(parts)
    return replace(decided, store=version.store)


def _classes(readout: ReadOut, scratch: Scratch, block: int) -> Handle:
    classes, _, proofs, statuses = readout.judge(Selection.of_block(readout.version, block))
    classes[(proofs < 0) & (statuses == Status.UNCERTAIN)] = UNDECIDED
    return scratch.put(classes)


def _decide(draft: Draft, version: Version, scratch: Scratch, parts: list[Handle]) -> Version:
    classes = np.empty(version.slots, np.int32)
    for block, part in enumerate(parts):
        (classes[version.span(block)],) = scratch.pop(part)
    slots = np.flatnonzero(classes == UNDECIDED).astype(np.int32)
    nearest = nearest_decided(version, classes, slots)
    found = nearest >= 0
    arrays = zip(UNDECIDED_ARRAYS, (slots[found], nearest[found]), strict=True)
    return version.with_arrays(draft, **dict(arrays))
