"""Which stored rows are known to be positive or negative, and random samples of each kind."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.ids import Ids, row_ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import stack, take
from dist_lp.methods.pu.state import PUState
from dist_lp.model.column import Column
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.migration import FIRST_STAND_IN

EXTERNAL = "apart"  # the array of known positives that have columns of their own
KNOWN = ("negatives", "positives")  # the arrays of the ranks that have the marks 0 and 1
UNLABELLED = -1


@dataclass(frozen=True)
class Split:
    """The slots of each kind in random order, so that the first few are a random sample.

    The order comes from a hash of each row's rank. It does not depend on the layout, and an update
    changes a sample only by the rows that come and go.
    """

    known: Array  # the known positives
    negatives: Array
    unlabelled: Array
    ranks: Array  # of every slot
    seed: int

    @classmethod
    def of(cls, version: Version, hidden: Array | None = None) -> Self:
        """The known positives at the slots `hidden` count as unlabelled."""
        ranks, seed = version.column(Field.RANK).whole(), PUState.of(version).options.seed
        marks = marks_of(version, ranks)
        if hidden is not None:
            marks[hidden] = UNLABELLED

        def shuffled(mark: int, key: int) -> Array:
            slots = np.flatnonzero((marks == mark) & (ranks >= 0)).astype(np.int32)
            return slots.take(np.argsort(hashed(ranks[slots], seed, key)))

        return cls(shuffled(1, 0), shuffled(0, 0), shuffled(UNLABELLED, 1), ranks, seed)

    def by_slot(self, unlabelled: Array | float, known: Array | float, dtype: type) -> Array:
        """Lay out values that follow `unlabelled` and `known`. Any other row gets 0."""
        values: Array = np.zeros(len(self.ranks), dtype)
        values[self.unlabelled], values[self.known] = unlabelled, known
        return values


def marks_of(version: Version, ranks: Array) -> Array:
    """Return 1 for the rank of a known positive, 0 for a known negative's, and else UNLABELLED."""
    marks = np.full(len(ranks), UNLABELLED, np.int8)
    for mark, name in enumerate(KNOWN):
        if (known := version.array(name)) is not None:
            marks[np.isin(ranks, known)] = mark
    return marks


def hashed(ranks: Array, *keys: int) -> Array:
    """Return a random 64-bit number for each rank, by SplitMix64. Other keys give other numbers."""
    mixed: Array = ranks.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed += np.random.SeedSequence(keys).generate_state(1, np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def known_slots(version: Version) -> Array:
    """Return the slots of a stored version's known positives, in input order."""
    ranks = version.column(Field.RANK).whole()
    slots = np.flatnonzero(np.isin(ranks, version.array("positives")))
    return slots.take(np.argsort(ranks[slots]))


def row_bytes(column: Column) -> int:
    """Return the mean size of a column's rows."""
    return column.nbytes // column.slots + 1


def sample_of(work: Work, column: Column, slots: Array) -> Matrix:
    """Return the rows at `slots`, in that order. Tasks read the blocks."""
    parts = list(by_block(slots, column.block_rows))
    pieces = work.map("sample", column.rows, [slots[places] for _, places, _ in parts])
    return take(stack(pieces), np.argsort(np.concatenate([places for _, places, _ in parts])))


def stand_in_ids(count: int) -> Ids:
    """Return the ids of the rows of a table of known positives, which are never exported."""
    return row_ids(FIRST_STAND_IN, FIRST_STAND_IN + count)
