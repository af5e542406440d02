"""Features that describe the nodes of a graph that is given as edges. They are matched by id."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.errors import InputError, warn
from dist_lp.execution.work import Work
from dist_lp.ids import show
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_at
from dist_lp.model.version import Version
from dist_lp.readers.reader import Features


def with_node_features(work: Work, version: Version, features: Features, slots: Array) -> Version:
    """Store each row of `features` with the node in its slot."""
    from dist_lp.learning.features import place_features

    work.runtime.call(_check_match, version, features.ids is None, slots)
    next_id = features.rows if features.ids is None else None
    version = replace(version, schema=features.schema, next_id=next_id)
    return place_features(work, version, features, slots)


def _check_match(version: Version, numbered: bool, slots: Array) -> None:
    bare = version.column("degree").whole() > 0
    linked = bare[slots]
    bare[slots] = False
    if not bare.any():
        return

    def shown(some: Any) -> str:
        return show(ids_at(version, some[:5]), among=len(some))

    hint = "They have no ids, so their rows are numbered from 0. " if numbered else ""
    if not linked.any():
        raise InputError(
            f"No id of --features occurs in the edges. Their ids: {shown(slots)}. The edges' ids: "
            f"{shown(np.flatnonzero(bare))}. {hint}Write the ids alike in both, or name their "
            "column with --id-column."
        )
    if numbered and not linked[0]:
        hint += "But no edge has the node 0. If the edges count from 1, add an id column."
    warn(
        f"{np.count_nonzero(bare):,} nodes of the edges have no row in the features: "
        f"{shown(np.flatnonzero(bare))}. {hint}".strip()
    )
