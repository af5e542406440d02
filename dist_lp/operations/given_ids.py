"""Giving ids back in the form in which the user gave them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.ids import as_integers
from dist_lp.methods.base import RecordBatch
from dist_lp.model.nodes import ids_at
from dist_lp.model.version import Version
from dist_lp.readers import sides


def as_given(version: Version) -> Callable[[RecordBatch], RecordBatch]:
    """Return the function that finishes a table whose first column holds the version's ids.

    In a two-sided graph, it moves each id's side to a last column.
    """
    if not version.reading.bipartite:
        return _unchanged
    return partial(_with_sides, with_ids_checked(version).integer_slots >= 0)


def with_ids_checked(version: Version, run: Callable[..., Iterable[bool]] = map) -> Version:
    """Record whether a two-sided graph's ids are all integers, reading only those that are new."""
    if version.integer_slots < 0:
        return version
    firsts = range(version.integer_slots, version.slots, version.block_rows)
    are_integers = all(run(partial(_are_integers, version), firsts))
    return replace(version, integer_slots=version.slots if are_integers else -1)


def _are_integers(version: Version, first: int) -> bool:
    slots = np.arange(first, min(first + version.block_rows, version.slots))
    return as_integers(sides.split(ids_at(version, slots))[0]) is not None


def _unchanged(table: RecordBatch) -> RecordBatch:
    return table


def _with_sides(integers: bool, table: RecordBatch) -> RecordBatch:
    ids, side = sides.split(table["id"])
    return table.set_column(0, "id", as_integers(ids) if integers else ids).append_column(
        "side", side
    )
