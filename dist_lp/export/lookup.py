"""`get`: the rows of an export for some ids, without reading the others."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.errors import InputError
from dist_lp.ids import Ids, as_ids, show, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import RecordBatch
from dist_lp.methods.choice import method_of
from dist_lp.model.nodes import slots_of
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given
from dist_lp.readers import sides


def look_up(version: Version, ids: Any, options: ExportOptions, skip_unknown: bool) -> RecordBatch:
    """`ids` is one id or several, which may repeat."""
    several = isinstance(ids, Iterable) and not np.isscalar(ids)
    method, wanted = method_of(version), as_ids(ids if several else [ids])
    method.check(options)
    slots = _slots_by_side(version, wanted)
    if (unknown := (slots < 0).all(axis=1)).any() and not skip_unknown:
        raise InputError(
            f"Version {version.number} of {version.store.location} has no node with the id "
            f"{show(take_ids(wanted, unknown).unique())}. Write ids as `export` does."
        )
    return as_given(version)(method.table_at(slots[slots >= 0], options))


def _slots_by_side(version: Version, ids: Ids) -> Array:
    """Return a row of slots for each id, which in a two-sided graph may name two nodes."""
    if not version.reading.bipartite:
        return slots_of(version, ids)[:, None]
    readings = (replace(version.reading, label_side=side) for side in sides.SIDES)
    source, target = (slots_of(version, sides.named(ids, reading)) for reading in readings)
    return np.column_stack([source, np.where(target == source, -1, target)])
