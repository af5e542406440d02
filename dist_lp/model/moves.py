"""From a version to its rebuilt one, which has the same nodes in the same order, in other slots."""

from collections.abc import Sequence
from functools import partial

from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import slots_in_order
from dist_lp.model.ordered import (
    Ordered,
    Values,
    in_input_order,
    place_rows,
    positions_of_slots,
    slots_of_positions,
)
from dist_lp.model.selection import Selection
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
        slots_of_positions(work, new, "graph") as slots,
    ):
        return place_rows(work, new, partial(_paired, values, slots), values.ranges, "graph")


def _read_columns(names: Sequence[str], block: Selection) -> Values:
    """Read by slot, which gives zeros for the rows that a block has not stored."""
    return {name: as_rows(block.version.column(name).rows(block.slots)) for name in names}


def _paired(values: Ordered, slots: NodeTable, number: int) -> tuple[Array, Values]:
    return slots.between(*values.starts[number : number + 2]), values.read(number)


def moved_slots(work: Work, old: Version, new: Version, slots: Array) -> Array:
    """Return the slots in `new` of the nodes at some `slots` of `old`."""
    with positions_of_slots(work, old, "order") as positions:
        return slots_in_order(work, new, positions.at(work, slots))
