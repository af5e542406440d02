"""The features of a graph that was given as edges.

They are kept in the column `features`. The column `described` marks the nodes that have any.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.errors import InputError, note
from dist_lp.execution.work import Work
from dist_lp.features.source import place_by_id
from dist_lp.ids import is_text, show, to_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form, stack, take
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at
from dist_lp.model.ordered import Values
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.readers.reader import Features
from dist_lp.readers.row_values import RowIds
from dist_lp.storage.rows import as_rows

_EXAMPLES = 5


def place_features(work: Work, version: Version, ids: RowIds, source: Features) -> Version:
    """Store the rows of `source` at the nodes `ids`, and zeros elsewhere."""
    version = place_by_id(work, version, ids, source, _described_rows)
    _check_match(work, version, source)
    return version


def _described_rows(rows: Matrix, ids: RowIds) -> Values:
    return {Field.FEATURES: as_rows(rows), Field.DESCRIBED: np.ones(ids.rows, np.int8)}


def _check_match(work: Work, version: Version, source: Features) -> None:
    counts, examples = zip(
        *work.map("features", partial(_unmatched, version), version.blocks), strict=True
    )
    alone, lacking = np.sum(counts, axis=0).tolist()
    if not lacking:
        return
    if alone < source.rows and min(lacking, alone) <= max(source.rows // 4, 2):
        note(f"{lacking:,} nodes of the edges have no row in the features.")
        return
    some_alone, some_lacking = (
        ids_at(version, np.concatenate(own)[:_EXAMPLES]) for own in zip(*examples, strict=True)
    )
    hint = "They have no ids, so their rows are numbered from 0. " if source.ids is None else ""
    raise InputError(
        f"{alone:,} ids of --features do not occur in the edges: {show(some_alone, among=alone)}. "
        f"And {lacking:,} of the edges' ids have no features: {show(some_lacking, among=lacking)}. "
        f"{hint}Write the ids alike in both, or name their column with --id-column."
    )


def _unmatched(version: Version, block: int) -> tuple[list[int], list[Array]]:
    """Count the nodes that have only features, and those that have only edges, and list a few."""
    rows = Selection.of_block(version, block)
    linked, described = rows.read(Field.DEGREE) > 0, rows.read(Field.DESCRIBED) > 0
    kinds = rows.slots[described & ~linked], rows.slots[linked & ~described]
    return [len(own) for own in kinds], [own[:_EXAMPLES] for own in kinds]


def change_features(
    work: Work, version: Version, first_new: int, source: Features | None, slots: Array | None
) -> Version:
    """Give `slots` the rows of `source`. Other slots from `first_new` on get none."""
    slots = np.empty(0, int) if slots is None else slots
    column = version.column(Field.FEATURES)
    bare = np.setdiff1d(range(first_new, version.slots), slots)
    blank = in_form(np.zeros((1, column.width), column.dtype), column.sparse)
    parts = [take(blank, np.zeros(len(bare), int))]
    if source is not None:
        work.plan.require_in_all(3 * source.nbytes, f"An update of {source.rows:,} rows")
        parts += [in_form(batch, column.sparse) for batch in source.batches(source.rows)]
    changed = np.concatenate([bare, slots]).astype(int)
    version = version.with_rows(work.draft, Field.FEATURES, changed, stack(parts))
    described = (np.arange(len(changed)) >= len(bare)).astype(np.int8)
    if version.next_id is not None and len(slots):
        ids = ids_at(version, slots)
        after = None if is_text(ids) else max(version.next_id, int(to_numbers(ids).max()) + 1)
        version = replace(version, next_id=after)
    return version.with_rows(work.draft, Field.DESCRIBED, changed, described)
