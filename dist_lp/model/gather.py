"""Some rows of many blocks, in a given order. Each block is read by a task of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import from_arrays, stack, take, to_arrays
from dist_lp.model.column import Column
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version


def values_at(
    work: Work, phase: str, version: Version, read: Callable[[Selection], Array], slots: Array
) -> Array:
    """Return what `read` gives for `slots`, of which there is at least one."""
    places = [own for _, own, _ in by_block(slots, version.block_rows)]
    parts = work.map(phase, partial(_read_at, version, read), [slots[own] for own in places])
    return np.concatenate(parts)[np.argsort(np.concatenate(places))]


def _read_at(version: Version, read: Callable[[Selection], Array], slots: Array) -> Array:
    return read(Selection(version, slots))


@dataclass(frozen=True)
class Gathered:
    """A sample of rows in scratch space, so that no client sees it. Calling it reads them."""

    scratch: Scratch
    handles: Sequence[Handle]

    def __call__(self) -> Matrix:
        pieces = [self.scratch.get(handle) for handle in self.handles]
        order = np.argsort(np.concatenate([places for places, *_ in pieces]))
        return take(stack([from_arrays(arrays) for _, *arrays in pieces]), order)


def gather_rows(
    work: Work,
    phase: str,
    column: Column,
    slots: Array,
    read: Callable[[Array], Matrix] | None = None,
) -> Gathered:
    """Gather the column's rows at `slots`, or what `read` makes of each block's share of those."""
    scratch = work.scratch()
    parts = [(own, slots[own]) for _, own, _ in by_block(slots, column.block_rows)]
    return Gathered(scratch, work.map(phase, partial(_put, scratch, read or column.rows), parts))


def _put(scratch: Scratch, read: Callable[[Array], Matrix], part: tuple[Array, Array]) -> Handle:
    places, slots = part
    return scratch.put(places, *to_arrays(read(slots)))
