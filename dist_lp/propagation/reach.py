"""Connected components, which tell the nodes that labels reach, and nearest decided nodes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.connectivity import (
    HOP,
    NOWHERE,
    join_forests,
    join_pairs,
    join_rows,
    spread_nearest,
)
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.tables import places_in
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.region import ChangedRows, Region, most_entries
from dist_lp.propagation.shares import Share, on_shares
from dist_lp.storage.draft import Draft

UNDECIDED = -2
_MOST_FORESTS = 4  # of one process, whose threads build one each


def find_components(work: Work, version: Version) -> Version:
    """Give each block `component`: for each node, one slot that stands for all it is linked to."""
    find = partial(_find_components, work.draft, work.plan.room)
    with work.phase("components"):
        shares = on_shares(work, version, find)
    return version.with_blocks([written for share in shares for written in share])


def _find_components(draft: Draft, room: int, share: Share) -> list[Written]:
    """Write the components of the blocks in which they have changed."""
    size = share.rows + share.halo.rows

    def forest(blocks: range) -> list[Array]:
        parent = np.arange(size, dtype=np.int32)
        for block in blocks:
            indptr, indices, _ = share.halo.read(block)
            join_rows(parent, indptr, indices, share.span(block).start)
        return [parent]

    count = min(share.threads, 2 + room // 2 // (4 * size), _MOST_FORESTS)
    roots, *others = share.on_threads(forest, share.runs(count))
    for other in others or [roots]:
        join_forests(roots, other)
    roots += share.first
    if share.peers.others:
        _join_shares(share, roots)
    stored = share.version.column(Field.COMPONENT)

    def write(block: int) -> Written:
        own = roots[share.span(block)]
        same = stored.has(block) and np.array_equal(stored.block(block), own)
        return {} if same else {Field.COMPONENT: draft.put(Field.COMPONENT, own)}

    return share.each(write)


def _join_shares(share: Share, roots: Array) -> None:
    """Lower the own rows' roots to those of the whole graph.

    A node of the halo links its root here to its root with its owner. Only those links are shared.
    """
    here = roots[share.rows :].astype(np.int64)
    share.halo.copy(roots)
    links = here << 32 | roots[share.rows :]
    links = distinct(links[np.diff(links, prepend=-1) != 0])  # most repeat the one before
    longest = share.peers.all_gather(np.array([len(links)])).max()
    links = share.peers.all_gather(np.pad(links, (0, longest - len(links)))).ravel()
    ends = np.stack([links >> 32, links & 0xFFFFFFFF]).astype(np.int32)
    linked = distinct(ends.ravel())
    parent = np.arange(len(linked), dtype=np.int32)
    join_pairs(parent, *np.searchsorted(linked, ends).astype(np.int32))
    own = roots[: share.rows]
    places = places_in(linked, own)
    own[places < len(linked)] = linked[parent[places[places < len(linked)]]]


def update_components(
    work: Work, version: Version, changed: ChangedRows
) -> tuple[Version, Array] | None:
    """Mend `component` by searching outwards from the changed rows, or return None if that is far.

    Also returns the slots whose component has changed. The search splits its region into connected
    pieces. It ends when the pieces that removed edges used to join lead out into the rest of the
    graph through at most one of them, and into one old component. A piece that leads nowhere is a
    whole component.
    """
    region = Region(version, changed.slots, most_entries(version, work.plan))
    removed = np.searchsorted(changed.slots, changed.removed).astype(np.int32).T.copy()
    nodes, old = np.arange(len(changed.slots)), np.empty(0, np.int64)
    while True:
        if not region.read(nodes):
            return None
        old = np.append(old, version.column(Field.COMPONENT).rows(region.slots[len(old) :]))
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
    return version.with_rows(work.draft, Field.COMPONENT, slots, new[moved]), slots


def reached_components(version: Version, labelled: Array) -> Array:
    return np.unique(version.column(Field.COMPONENT).rows(labelled))


def unreached(version: Version, block: int, reached: Array) -> Array:
    """Mark a block's nodes that lie outside the components `reached`."""
    components = version.column(Field.COMPONENT).block(block)
    return np.asarray(places_in(reached, components) == len(reached))


def nearest_decided(
    work: Work, version: Version, values: Callable[[int], Array]
) -> tuple[Array, Array]:
    """Return the undecided slots that have a path to a decided one, and the nearest one's value.

    `values` gives those of a block, or UNDECIDED. Among paths of equally few hops, the heavier
    edges count, and then the least value. So the result does not depend on the shares.
    """
    slots, found = zip(*on_shares(work, version, partial(_nearest_decided, values)), strict=True)
    return np.concatenate(slots), np.concatenate(found)


def _nearest_decided(values: Callable[[int], Array], share: Share) -> tuple[Array, Array]:
    nearest = np.full(share.rows + share.halo.rows, NOWHERE)

    def load(block: int) -> Array:
        own, span = values(block), share.span(block)
        nearest[span] = np.where(own == UNDECIDED, NOWHERE, own.astype(np.int64) + 1)
        return np.asarray(np.flatnonzero(own == UNDECIDED) + span.start)

    undecided = np.concatenate(share.each(load))
    while True:
        before = nearest[undecided]
        share.halo.copy(nearest)
        _spread_in_share(share, nearest, undecided)
        changed = np.array([(nearest[undecided] != before).any()])
        if not (share.peers.others and share.peers.all_gather(changed).any()):
            break
    found = undecided[nearest[undecided] < NOWHERE]
    return (found + share.first).astype(np.int32), (nearest[found] % HOP - 1).astype(np.int32)


def _spread_in_share(share: Share, nearest: Array, undecided: Array) -> None:
    size, blocks = share.version.block_rows, list(enumerate(share.blocks))
    stale = np.zeros(len(nearest) // size + 1, bool)
    stale[undecided // size] = True
    while stale[: len(blocks)].any():
        for place, block in blocks:
            if stale[place]:
                stale[place] = False
                spread_nearest(*share.halo.read(block), place * size, nearest, stale, size)
        blocks.reverse()
