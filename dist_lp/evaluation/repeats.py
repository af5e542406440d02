"""Labelled rows of features that repeat each other, as they do after a join.

Such a row is found again by its twin, so a hold-out that parts them flatters every candidate. That
is no flaw where the unlabelled rows have labelled twins just as often, as in a table of categories.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import among
from dist_lp.model.fields import Field
from dist_lp.model.version import Version

_SAME = 1e-6  # a stored distance, whose unit is about the spread of the rows
_SAMPLE = 1000
_LEAST_EXCESS = 0.1  # of the labels


def repeat_too_often(version: Version, labelled: Array) -> bool:
    """Tell whether far more labelled rows than others have a labelled twin. Slots rise."""
    if not version.column(Field.NEIGHBOURS):
        return False
    own = labelled[:: 1 + len(labelled) // _SAMPLE]
    if (share := _twins(version, own, labelled)[1].any(axis=1).mean()) <= _LEAST_EXCESS:
        return False
    others = np.setdiff1d(np.arange(0, version.slots, 1 + version.slots // _SAMPLE), labelled)
    among_others = _twins(version, others, labelled)[1].any(axis=1).sum() / max(len(others), 1)
    return bool(share > 2 * among_others + _LEAST_EXCESS)


def group_ranks(version: Version, labelled: Array) -> Array:
    """Return each label's place in input order. Twins that repeat too often share the first's."""
    rank = version.column(Field.RANK)
    if not repeat_too_often(version, labelled):
        return np.asarray(rank.rows(labelled))
    neighbours, is_twin = _twins(version, labelled, labelled)
    group = np.column_stack([labelled, np.where(is_twin, neighbours, labelled[:, None])])
    return np.asarray(rank.rows(group.ravel()).reshape(group.shape).min(axis=1))


def _twins(version: Version, slots: Array, labelled: Array) -> tuple[Array, Array]:
    """Return the neighbours of some rows, and which of them are labelled and equal to the row."""
    neighbours, distances = (
        version.column(n).rows(slots) for n in (Field.NEIGHBOURS, Field.DISTANCES)
    )
    is_labelled = among(neighbours.ravel(), labelled).reshape(neighbours.shape)
    return neighbours, is_labelled & (distances <= _SAME)
