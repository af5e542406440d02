"""From a version to its rebuilt one, which has the same nodes in the same order, in other slots."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.nodes import read_slots, slots_in_order
from dist_lp.model.ordered import Ordered, Values, in_input_order, place_rows
from dist_lp.model.selection import Selection
from dist_lp.model.slots import groups
from dist_lp.model.version import Version
from dist_lp.storage.rows import as_rows


def carry(work: Work, old: Version, new: Version, names: Sequence[str]) -> Version:
    """Give each node of `new` the rows that it has in these columns of `old`.

    Columns that `old` lacks are skipped. Matrices in panels are solved anew, and cannot be carried.
    """
    names = [name for name in names if old.column(name)]
    if not names:
        return new
    row_bytes = sum(old.column(name).nbytes for name in names) / old.slots
    with (
        in_input_order(work, old, partial(_read_columns, names), row_bytes, "graph") as values,
        in_input_order(work, new, read_slots, row_bytes, "graph") as slots,
    ):
        return place_rows(work, new, partial(_paired, values, slots), values.ranges, "graph")


def _read_columns(names: Sequence[str], block: Selection) -> Values:
    """Read by slot, which gives zeros for the rows that a block has not stored."""
    return {name: as_rows(block.version.column(name).rows(block.slots)) for name in names}


def _paired(values: Ordered, slots: Ordered, number: int) -> tuple[Array, Values]:
    own = slots.between(values.starts[number], values.starts[number + 1])
    return np.asarray(own["slot"]), values.read(number)


def moved_slots(work: Work, old: Version, new: Version, slots: Array) -> Array:
    """Return the slots in `new` of the nodes at some `slots` of `old`."""
    positions = work.runtime.call(old.column(Field.RANK).rows, slots)
    if old.nodes < old.next_rank:  # the ranks have gaps
        ranks, places = np.unique(positions, return_inverse=True)
        runs = groups(len(old.blocks), work.runtime.slots)
        positions = np.sum(work.runtime.map(partial(_count_below, old, ranks), runs), 0)[places]
    return slots_in_order(work, new, positions)


def _count_below(version: Version, ranks: Array, blocks: range) -> Array:
    """Count, for each of the rising `ranks`, the nodes of these blocks that come before it."""
    counts = np.zeros(len(ranks), np.int64)
    for block in blocks:
        own = version.column(Field.RANK).block(block)
        counts += np.searchsorted(np.sort(own[own >= 0]), ranks)
    return counts
