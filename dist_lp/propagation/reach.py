"""Connected components, which tell the nodes that labels reach, and nearest decided nodes."""

from functools import partial

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.connectivity import join_forests, join_pairs, join_rows, spread_nearest
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.tables import places_in
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.slots import groups
from dist_lp.model.version import Version
from dist_lp.propagation.region import ChangedRows, Region, most_entries
from dist_lp.storage.draft import Draft

UNDECIDED = -2
_MOST_FORESTS = 4


def find_components(work: Work, version: Version) -> Version:
    """Give each block `component`: for each node, one slot that stands for all it is linked to."""
    # One task joins all the forests, and a process holds one for each thread that builds one.
    fitting = 2 + work.plan.room // 2 // (4 * version.slots)
    runs = groups(len(version.blocks), min(work.runtime.slots, fitting, _MOST_FORESTS))
    scratch = work.scratch()
    forests = work.map("components", partial(_forest, scratch, version), runs)
    (changes,) = work.map("components", partial(_join, work.draft, scratch, version), [forests])
    scratch.clear(forests)
    return version.with_blocks(changes)


def _forest(scratch: Scratch, version: Version, run: range) -> Handle:
    parent = np.arange(version.slots, dtype=np.int32)
    for block in run:
        indptr, indices = _pattern(version, block)
        join_rows(parent, indptr, indices, version.span(block).start)
    return scratch.put(parent)


def _join(draft: Draft, scratch: Scratch, version: Version, forests: list[Handle]) -> list[Written]:
    """Write the components of the blocks in which they have changed."""
    (parent,) = scratch.pop(forests[0])
    for forest in forests[1:]:
        join_forests(parent, *scratch.pop(forest))
    join_forests(parent, parent)
    stored, changes = version.column(Field.COMPONENT), list[Written]()
    for block in version.blocks:
        own = parent[version.span(block)]
        same = stored.has(block) and np.array_equal(stored.block(block), own)
        changes.append({} if same else {Field.COMPONENT: draft.put(Field.COMPONENT, own)})
    return changes


def update_components(
    work: Work, version: Version, changed: ChangedRows
) -> tuple[Version, Array] | None:
    """Mend `component` by searching outwards from the changed rows, or return None if that is far.

    Also returns the slots whose component has changed. The search splits its region into connected
    pieces. It ends when the pieces that removed edges used to join lead out into the rest of the
    graph through at most one of them, and into one old component. A piece that leads nowhere is a
    whole component.
    """
    region, column = (
        Region(version, changed.slots, most_entries(version, work.plan)),
        Field.COMPONENT,
    )
    removed = np.searchsorted(changed.slots, changed.removed).astype(np.int32).T.copy()
    nodes, old = np.arange(len(changed.slots)), np.empty(0, np.int64)
    while True:
        if not region.read(nodes):
            return None
        old = np.append(old, version.column(column).rows(region.slots[len(old) :]))
        piece = np.arange(len(old), dtype=np.int32)
        join_pairs(piece, region.rows, region.columns)
        group, border = piece.copy(), np.flatnonzero(~region.is_read)
        join_pairs(group, *removed)
        exits = distinct(piece[border].astype(np.int64) << 32 | old[border])
        nodes = border[np.bincount(group[exits >> 32], minlength=len(old))[group[border]] > 1]
        if not len(nodes):
            break
    of_piece, outer = np.full(len(old), version.slots, np.int32), exits & 0xFFFFFFFF
    np.minimum.at(of_piece, piece, region.slots)
    of_piece[exits >> 32] = outer
    new, is_closed = of_piece[piece], ~np.isin(piece, exits >> 32)
    if (np.isin(region.slots, outer) & (is_closed | (new != region.slots))).any():
        return None  # the slot that stands for a large component has left it
    moved = (new != old) | (region.slots >= changed.first_new)
    slots = region.slots[moved]
    return version.with_rows(work.draft, column, slots, new[moved]), slots


def _pattern(version: Version, block: int) -> tuple[Array, Array]:
    return read_graph(version, block)[:2]


def reached_components(version: Version, labelled: Array) -> Array:
    return np.unique(version.column(Field.COMPONENT).rows(labelled))


def unreached(version: Version, block: int, reached: Array) -> Array:
    """Mark a block's nodes that lie outside the components `reached`."""
    outside: Array = places_in(reached, version.column(Field.COMPONENT).block(block)) == len(
        reached
    )
    return outside


def nearest_decided(version: Version, classes: Array, undecided: Array) -> Array:
    """Return a class for the slots `undecided`, by fewest hops. It overwrites theirs in `classes`.

    -1 where the slot is connected to no decided node.
    """
    hops, stale = np.zeros(len(classes), np.int32), np.zeros(len(version.blocks), bool)
    classes[undecided], hops[undecided] = -1, 2**31 - 2
    stale[undecided // version.block_rows] = True
    backwards = False
    while stale.any():
        for block in range(len(stale))[:: -1 if backwards else 1]:
            if stale[block]:
                stale[block] = False
                indptr, indices = _pattern(version, block)
                first = version.span(block).start
                spread_nearest(indptr, indices, first, hops, classes, stale, version.block_rows)
        backwards = not backwards
    return np.asarray(classes[undecided])
