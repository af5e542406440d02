"""Erasing removed nodes.

Removing a node only marks its slot. Its rows stay in the arrays that the version shares with older
ones, as does its place in its neighbours' old rows. Erasing writes those blocks again.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import is_dense
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Item, patches_of

SMALL_STORE = 2**21  # bytes: erasing then costs about as much as writing deltas

_ERASED = "erased_slots"
# Columns in which a removed node's row only says where it is, and where zero would mean a node.
_STRUCTURE = ("rank", "neighbours", "distances", "component", "cell", "shard")


def unerased(version: Version) -> int:
    """Count the removed nodes of which the version's arrays may still hold something."""
    return version.slots - version.nodes - version.array_values(_ERASED)


def is_small(version: Version) -> bool:
    return version.slots * version.row_bytes() <= SMALL_STORE


def erased(work: Work, version: Version) -> Version:
    """Return a version with the same nodes and answers, and nothing of any removed node."""
    if version.scaling.scale == "rank":
        version = _without_knots(work, version)
    if any(own.categories or own.words for own in version.schema.readings):
        version = _without_categories(work, version)
    if version.edge_schema.kind_column:
        version = _without_kinds(work, version)
    found = work.map("erase", partial(_erase_block, work.draft, version), version.blocks)
    written, removed = zip(*found, strict=True)
    return version.with_blocks(written).with_arrays(
        work.draft, **{_ERASED: np.concatenate(removed)}
    )


def _erase_block(draft: Draft, version: Version, block: int) -> tuple[Written, Array]:
    """Return the block's new items, and its slots of removed nodes."""
    first = version.span(block).start
    rows = np.flatnonzero(version.column(Field.RANK).block(block) < 0)
    done = version.array(_ERASED)
    holds_some = len(rows) > 0 and (done is None or not np.isin(rows + first, done).all())
    written: Written = {}
    replaced: dict[Item, Item] = {}  # two names for one array stay so
    for name, item in version.block_items(block).items():
        if holds_some or patches_of(item):
            if item not in replaced:
                blank = rows[:0] if name in _STRUCTURE else rows
                replaced[item] = version.column(name).rewritten(draft, block, blank)
            written[name] = replaced[item]
    return written, (rows + first).astype(np.int32)


def _without_knots(work: Work, version: Version) -> Version:
    """A rank scaling holds values of the rows. Drop those that only removed nodes have."""
    from dist_lp.features.transform import Transform

    transform = Transform.load(version)
    offsets, knots, ranks = (transform.arrays[name] for name in ("offsets", "knots", "ranks"))
    private = np.unique(knots[knots != 0])
    found = work.map("erase", partial(_values_held, version, private, True), version.blocks)
    private = np.unique(np.concatenate(found))
    found = work.map("erase", partial(_values_held, version, private, False), version.blocks)
    stays = ~np.isin(knots, np.setdiff1d(private, np.concatenate(found)))
    counts = np.append(0, np.cumsum(stays))
    stays[offsets[:-1][np.diff(counts[offsets]) == 0]] = True  # each column needs a knot
    offsets = np.append(0, np.cumsum(stays))[offsets]
    transform = transform.with_arrays(offsets=offsets, knots=knots[stays], ranks=ranks[stays])
    return transform.save(work.draft, version)


def _values_held(version: Version, values: Array, removed: bool, block: int) -> Array:
    """Return those of the values that a block's removed nodes have, or else its other nodes."""
    rows = _features(version, removed, block)
    return np.intersect1d(values, rows if is_dense(rows) else rows.data)


def _without_categories(work: Work, version: Version) -> Version:
    """Take the names off the categories that only removed nodes have. Their columns stay."""
    removed, others = (
        np.max(work.map("erase", partial(_highest, version, which), version.blocks), axis=0)
        for which in (True, False)
    )
    private = (removed > 0) & (others <= 0)  # beside texts, the columns are centred
    readings, first = [], version.schema.numbers
    for own in version.schema.readings:
        named = enumerate([*own.categories, *own.words], first)
        names = [f"(erased {column})" if private[column] else name for column, name in named]
        count = len(own.categories)
        readings.append(replace(own, categories=names[:count], words=names[count:]))
        first += own.encoded_width
    return replace(version, schema=replace(version.schema, readings=readings))


def _without_kinds(work: Work, version: Version) -> Version:
    """Take the names off the kinds that no edge has any more. Their numbers stay."""
    used = np.concatenate(work.map("erase", partial(_kinds_in, version), version.blocks))
    schema = version.edge_schema
    kinds = [name if kind in used else f"(erased {kind})" for kind, name in enumerate(schema.kinds)]
    return replace(version, edge_schema=replace(schema, kinds=kinds))


def _kinds_in(version: Version, block: int) -> Array:
    return np.unique(Selection.of_block(version, block).read(Field.LINK_CODES).entries >> 1)


def _highest(version: Version, removed: bool, block: int) -> Array:
    """Return each column's highest value among a block's removed nodes, or else its others."""
    rows = _features(version, removed, block)[:, : version.schema.columns]
    if not rows.shape[0]:
        return np.full(rows.shape[1], -np.inf)
    return np.ravel(rows.max(axis=0) if is_dense(rows) else rows.max(axis=0).toarray())


def _features(version: Version, removed: bool, block: int) -> Matrix:
    slots = np.flatnonzero((version.column(Field.RANK).block(block) < 0) == removed)
    return version.column(Field.FEATURES).rows(slots + version.span(block).start)
