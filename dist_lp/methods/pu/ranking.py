"""The unlabelled rows in order of their keys. No process ever holds or sorts them all."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.methods.pu.split import UNLABELLED, marks_at
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels

R = TypeVar("R")
# Gives some rows their scores, and then the values that break ties. The last is distinct.
Keys: TypeAlias = Callable[[Selection], Sequence[Array]]

_MOST_SORTED = 2**16  # rows around the cut


@dataclass(frozen=True)
class Ranking:
    """Higher keys come first."""

    version: Version
    given: GivenLabels
    keys: Keys

    def keys_of(self, rows: Selection) -> Array:
        return np.stack(self.keys(rows), axis=1, dtype=float)

    def map(self, work: Work, measure: Callable[[Array], R]) -> list[R]:
        """Measure the keys of each block's unlabelled rows, in a task."""
        return work.map("rank", partial(self._measure, measure), self.version.blocks)

    def cut(self, work: Work, count: int) -> Array:
        """Return the keys of the row that comes after the first `count`.

        Each histogram tells the next digit of those keys, until few rows have all these digits.
        """
        digits: list[int] = []
        left = self.version.nodes - len(self.given.slots)
        while left > _MOST_SORTED:
            seen, counts = np.hstack(self.map(work, partial(_next_digits, digits)))
            counts = np.bincount(seen, counts).astype(np.int64)
            ahead = counts.sum() - np.cumsum(counts)
            digit = int(np.argmax(ahead <= count))
            digits, count, left = [*digits, digit], count - ahead[digit], counts[digit]
        keys = np.vstack(self.map(work, partial(_starting_with, digits)))
        return np.asarray(keys[_order(keys)[count]])

    def count_ahead(self, work: Work, keys: Array) -> int:
        return int(sum(self.map(work, lambda own: is_ahead(own, keys).sum())))

    def first(self, count: int, work: Work | None = None) -> Array:
        """Return the slots of the best rows. Without `work`, this process reads the blocks."""
        best = partial(self._first_of, count)
        parts: Iterable[tuple[Array, Array]] = map(best, self.version.blocks)
        if work is not None:
            parts = work.map("rank", best, self.version.blocks)
        slots, keys = map(np.concatenate, zip(*parts, strict=True))
        return np.asarray(slots[_order(keys)[:count]])

    def _unlabelled(self, block: int) -> tuple[Array, Array]:
        rows = Selection.of_block(self.version, block)
        is_open = marks_at(self.given, rows) == UNLABELLED
        return rows.slots[is_open], self.keys_of(rows).compress(is_open, axis=0)

    def _measure(self, measure: Callable[[Array], R], block: int) -> R:
        return measure(self._unlabelled(block)[1])

    def _first_of(self, count: int, block: int) -> tuple[Array, Array]:
        slots, keys = self._unlabelled(block)
        if len(keys) > count:
            high = keys[:, 0] >= np.partition(keys[:, 0], -count)[-count]
            slots, keys = slots[high], keys[high]
        best = _order(keys)[:count]
        return slots[best], keys[best]


def is_ahead(keys: Array, others: Array) -> Array:
    """Mark the rows of `keys` that come before one row with `others`."""
    ahead = np.zeros(len(keys), bool)
    for own, other in zip(keys.T[::-1], others[::-1], strict=True):
        ahead = (own > other) | ((own == other) & ahead)
    return ahead


def _order(keys: Array) -> Array:
    return np.lexsort(-keys.T[::-1])


def _digit(keys: Array, place: int) -> Array:
    """Return one of the 16-bit digits, four to a key, that sort as the rows of keys do."""
    bits = (keys[:, place // 4] + 0.0).view(np.uint64)  # the sum turns -0 into 0
    digits = (bits >> np.uint64(48 - 16 * (place % 4))).astype(np.uint16)
    if place % 4 == 0:
        return np.where(digits >> 15, ~digits, digits | 2**15)
    return np.where(keys[:, place // 4] < 0, ~digits, digits)


def _starting_with(digits: Sequence[int], keys: Array) -> Array:
    for place, digit in enumerate(digits):
        keys = keys[_digit(keys, place) == digit]
    return keys


def _next_digits(digits: Sequence[int], keys: Array) -> Array:
    """Return the digits that follow `digits` in some keys, and how often each does."""
    counts = np.bincount(_digit(_starting_with(digits, keys), len(digits)))
    return np.array([np.flatnonzero(counts), counts[counts > 0]], np.int32)
