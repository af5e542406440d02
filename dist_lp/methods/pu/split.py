"""What a PU version keeps of its options and its known rows, and random samples of each kind."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.execution.plan import MAX_SLOTS
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, row_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import State, Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.storage.migration import FIRST_STAND_IN

EXTERNAL = "apart"  # the array of known positives that have columns of their own
UNLABELLED, VACANT = -1, -2  # marks, beside 1 for a known positive and 0 for a known negative
SAMPLE_ROWS = 24_000  # unlabelled rows that stand for all
_ROW = np.dtype([("slot", np.int32), ("rank", np.int32)])


@dataclass(frozen=True)
class PUState(State):
    options: PUOptions = field(default_factory=PUOptions)  # with the method's defaults filled in
    asked: PUOptions = field(default_factory=PUOptions)  # as they were given
    cut: Sequence[float] = ()  # the score and tie-breaker of the best row labelled 0
    working_prior: float = 0.0  # that the scores were made with, even if only a guess
    forest_ratio: float = 0.0  # unlabelled rows for each known positive, in a tree's sample


def working_prior(version: Version) -> float:
    """Formats 1 and 2 have it in the summary alone."""
    return float(PUState.of(version).working_prior or version.summary["prior"])


def as_known(slots: Array, marks: Array | int) -> GivenLabels:
    """`slots` rise. A mark is also the column of its class."""
    return GivenLabels(slots, np.full(len(slots), marks, np.int32), np.ones(len(slots)), [0, 1])


def stored_given(version: Version) -> GivenLabels:
    """Formats 1 and 2 have no negatives, and list the positives by rank."""
    if (ranks := version.array("positives")) is None:
        return as_known(version.array("known_slots"), version.array("known_marks"))
    blocks = (Selection.of_block(version, block) for block in version.blocks)
    slots = [own.slots[np.isin(own.read(Field.RANK), ranks)] for own in blocks]
    return as_known(np.concatenate(slots), 1)


def marks_at(given: GivenLabels, rows: Selection) -> Array:
    marks = np.where(rows.read(Field.RANK) < 0, VACANT, UNLABELLED).astype(np.int8)
    entries, known = rows.find(given.slots)
    marks[known] = given.columns[entries]
    return marks


@dataclass(frozen=True)
class Split:
    """The `slot` and `rank` of rows of each kind in random order, so the first few are a sample.

    The order comes from a hash of each row's rank. It does not depend on the layout, and an update
    changes a sample only by the rows that come and go.
    """

    given: GivenLabels
    known: Array  # the known positives
    negatives: Array
    sample: Array  # of the unlabelled rows
    unlabelled: int  # how many there are in all
    seed: int

    @classmethod
    def of(cls, work: Work, version: Version, given: GivenLabels) -> Self:
        seed, unlabelled = PUState.of(version).options.seed, version.nodes - len(given.slots)
        share = 1.1 * SAMPLE_ROWS / max(unlabelled, 1)  # chance never takes off the tenth more
        drawn = work.map("sample", partial(_draw, version, given, seed, share), version.blocks)
        known, negatives, sample = map(np.concatenate, zip(*drawn, strict=True))
        known, negatives = _shuffled(known, seed, 0), _shuffled(negatives, seed, 0)
        sample = _shuffled(sample, seed, 1)[:SAMPLE_ROWS]
        return cls(given, known, negatives, sample, unlabelled, seed)

    def hiding(self, slots: Array) -> Self:
        """Return the split in which the known positives at `slots` count as unlabelled."""
        hidden = np.isin(self.known["slot"], slots)
        sample = _shuffled(np.append(self.sample, self.known[hidden]), self.seed, 1)
        return replace(
            self,
            given=self.given.take(~np.isin(self.given.slots, slots)),
            known=self.known[~hidden],
            sample=sample[:SAMPLE_ROWS],
            unlabelled=self.unlabelled + len(slots),
        )


def is_drawn(given: GivenLabels, seed: int, share: float, rows: Selection) -> Array:
    """Mark the unlabelled rows that are in the first `share` of their random order."""
    early = hashed(rows.read(Field.RANK), seed, 1) / 2**64 <= share
    return np.asarray(early & (marks_at(given, rows) == UNLABELLED))


def _draw(version: Version, given: GivenLabels, seed: int, share: float, block: int) -> list[Array]:
    rows = Selection.of_block(version, block)
    listed, marks = np.empty(len(rows), _ROW), marks_at(given, rows)
    listed["slot"], listed["rank"] = rows.slots, rows.read(Field.RANK)
    return [listed[marks == 1], listed[marks == 0], listed[is_drawn(given, seed, share, rows)]]


def _shuffled(rows: Array, *keys: int) -> Array:
    return rows.take(np.argsort(hashed(rows["rank"], *keys)))


def hashed(ranks: Array, *keys: int) -> Array:
    """Return a random 64-bit number for each rank, by SplitMix64. Other keys give other numbers."""
    mixed: Array = ranks.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.random.SeedSequence(keys).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def stand_in_ids(count: int) -> Ids:
    """Return the ids of the rows of a table of known positives, which are never exported."""
    return row_ids(FIRST_STAND_IN, FIRST_STAND_IN + count)


def stand_in_row(node: int | str) -> int | None:
    """Return the row of that table that an id stands for, if any. Beside texts, it is text too."""
    match = re.fullmatch("-[0-9]{19}", str(node))
    row = int(node) - FIRST_STAND_IN if match else -1
    return row if 0 <= row < MAX_SLOTS else None
