"""What was added, changed and removed between a job's inputs and a stored version.

The comparison is with the version itself, not with a note of an earlier run, so it also finds
what was changed by hand. The client holds the differences, and a few numbers for each row of
features.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.work import Work
from dist_lp.features.source import map_batches
from dist_lp.ids import Ids, as_ids, concat_ids, find, is_text, show, take_ids, to_numbers
from dist_lp.jobs.graph_delta import (
    MOST_CHANGED,
    Matched,
    RefitError,
    as_stored,
    changed_pairs,
    limit_changes,
    match_nodes,
)
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.digest import row_digests
from dist_lp.methods.choice import method_of
from dist_lp.model.column import Column
from dist_lp.model.fields import Field
from dist_lp.model.nodes import slots_of
from dist_lp.model.text_parts import read_field, text_parts
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_ids, added_labels, refuse_orphans, some_labels
from dist_lp.operations.changes import Resolved
from dist_lp.operations.edge_changes import NO_PAIRS, Changed
from dist_lp.operations.features import text_digests
from dist_lp.operations.session import Session, stored_shape
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.inputs import Read
from dist_lp.readers.reader import Features, FeatureSchema, Labels
from dist_lp.text.weighing import Weighing

_BATCH_BYTES = 2**24


def find_changes(
    session: Session, base: Version, read: Read, same_source: bool, force: bool
) -> Resolved:
    """Return the update that makes `base` hold what was read, or raise RefitError.

    A row of features that has changed is removed, and added again under its id. With
    `same_source`, the features or edges are known to be the stored ones, and are not compared.
    Labels from `update` stay, unless the inputs label their ids, or `force` lets their nodes go.
    """
    source, old, added = read.source, method_of(base).given, added_labels(base)
    added = some_labels(added, find(read.labels.ids.unique(), added.ids) < 0)
    if isinstance(source, Features):
        nodes, text = source.rows, source.ids is not None and is_text(source.ids)
    else:
        nodes, text = source.nodes, source.text
    work = session.plan(stored_shape(base, max(0, nodes - base.slots)), base.block_rows)
    if text != base.column(Field.IDS).is_text:
        raise RefitError("the ids changed between integers and text")
    has_text = any(len(own.ids) and is_text(own.labels) for own in (read.labels, added))
    are_classes = old.values is None and len(old.slots) > 0
    if are_classes and has_text != is_text(as_ids(old.classes)):
        raise RefitError("the labels changed between integers and text")
    rows = None
    cut: Changed = NO_PAIRS
    joined: Changed = NO_PAIRS
    if isinstance(source, Features):
        (slot_of, new_ids, removed), rows = _match_rows(work, base, source, same_source)
    else:
        source = as_stored(source, base.edge_schema)
        slot_of, new_ids, removed = match_nodes(work, base, source)
        if not same_source:
            assert isinstance(slot_of, NodeTable)
            cut, joined = changed_pairs(session, work, base, source, slot_of, len(new_ids))
    added_slots = _slots_after(base, added.ids, new_ids, removed)
    if not force:
        refuse_orphans(take_ids(added.ids, added_slots < 0))
    added, added_slots = some_labels(added, added_slots >= 0), added_slots[added_slots >= 0]
    slots = np.append(_slots(work, slot_of, read.positions), added_slots)
    unlabelled, labels, labelled = _changed_labels(old, _together(read.labels, added), slots)
    unlabelled = np.setdiff1d(unlabelled, removed)
    change = Resolved(removed, unlabelled, new_ids, rows, cut, joined, labels, labelled)
    change = replace(change, added_ids=added.ids.unique())
    if read.described is None or same_source:
        return change
    features, positions = read.described
    return _with_node_features(work, base, change, features, _slots(work, slot_of, positions))


def _slots_after(base: Version, ids: Ids, new_ids: Ids, removed: Array) -> Array:
    """Return the slots that stored nodes have after a change, or -1. A changed row has moved."""
    slots, places = slots_of(base, ids), find(new_ids, ids)
    moved = np.where(places < 0, -1, base.slots + places)
    return np.where(np.isin(slots, removed), moved, slots)


def _together(read: Labels, added: Labels) -> Labels:
    ids = concat_ids([read.ids, added.ids])
    if pa.types.is_floating(read.labels.type):
        labels = pa.concat_arrays([read.labels, added.labels.cast(read.labels.type)])
    else:
        labels = concat_ids([read.labels, added.labels])
    return Labels(ids, labels, np.append(read.weights, added.weights), ids)


def _slots(work: Work, slot_of: Array | NodeTable, positions: Array) -> Array:
    slots = slot_of.at(work, positions) if isinstance(slot_of, NodeTable) else slot_of[positions]
    return slots.astype(np.int64)


def _match_rows(
    work: Work, base: Version, features: Features, same_source: bool
) -> tuple[Matched, Features | None]:
    """Match rows of features to the stored nodes. Also return those that are new or changed."""
    _check_columns(features.schema, base.schema)
    ids = features.ids_or_numbers
    slots = slots_of(base, ids)
    if not same_source:
        stored, read = _row_digests(work, base, features)
        slots[stored[slots] != read] = -1
    new, gone = slots < 0, base.column(Field.RANK).whole() >= 0
    gone[slots[~new]] = False
    added, removed = int(np.count_nonzero(new)), np.flatnonzero(gone)
    limit_changes(base, added, len(removed))
    slots[new] = np.arange(base.slots, base.slots + added)
    return Matched(slots, take_ids(ids, new), removed), _some_rows(features, new) if added else None


def _with_node_features(
    work: Work, base: Version, change: Resolved, features: Features, slots: Array
) -> Resolved:
    """Beside edges, a changed row of features replaces the stored one, and the node stays."""
    _check_columns(features.schema, base.schema)
    described = np.flatnonzero(base.column(Field.DESCRIBED).whole())
    described = described[
        base.column(Field.RANK).rows(described) >= 0
    ]  # a removed node keeps its row
    if len(np.setdiff1d(described, np.append(slots, change.removed))):
        raise RefitError("some nodes lost their features")
    stored, read = _row_digests(work, base, features)
    changed = ~np.isin(slots, described) | (stored.take(slots, mode="clip") != read)
    if not changed.any():
        return change
    if features.texts:
        raise RefitError("the features changed")  # a fit embeds only the new texts, too
    if changed.mean() > MOST_CHANGED:
        raise RefitError(f"over {MOST_CHANGED:.0%} of the nodes changed")
    return replace(change, features=_some_rows(features, changed), described=slots[changed])


def is_empty(change: Resolved) -> bool:
    nodes, pairs = (change.removed, change.new_ids), (change.cut, change.joined)
    labels = change.unlabelled, change.labelled
    return change.features is None and not any(map(len, (*nodes, *pairs, *labels)))


def _check_columns(read: FeatureSchema, stored: FeatureSchema) -> None:
    names = ("columns", "names", "readings", "flagged", "text_columns")
    if any(getattr(read, name) != getattr(stored, name) for name in names):
        raise RefitError("the columns of the features changed")


def _batch_rows(features: Features) -> int:
    return max(1, _BATCH_BYTES * features.rows // max(1, 4 * features.nbytes))


def _row_digests(work: Work, base: Version, features: Features) -> tuple[Array, Array]:
    """Return a digest of each slot's stored features and text, and one of each row's."""
    stored, read = np.zeros(base.slots, np.uint64), np.zeros(features.rows, np.uint64)
    if features.columns:
        digest = partial(_stored_digests, base.column(Field.FEATURES), features.columns)
        stored ^= np.concatenate(work.map("compare", digest, base.blocks))
        of_batch = partial(_digests, Weighing.load(base) if features.texts else None)
        batches = map_batches(work, "compare", of_batch, features, _batch_rows(features))
        read ^= np.concatenate(batches)
    if features.texts:
        ids = concat_ids([read_field(base, part, "ids") for part in text_parts(base)])
        digests = np.concatenate([read_field(base, part, "digests") for part in text_parts(base)])
        slots = slots_of(base, ids)
        stored[slots[slots >= 0]] ^= digests[slots >= 0].view(np.uint64)
        read ^= text_digests(work, features.texts).view(np.uint64)
    return stored, read


def refuse_moved_rows(session: Session, base: Version, features: Features) -> None:
    """Rows without ids go by number. If they move, a label from `update` lands on another row."""
    ids = added_ids(base)
    rows = find(features.ids_or_numbers, ids)
    ids, rows = take_ids(ids, rows >= 0), rows[rows >= 0]
    stored, read = _row_digests(session.reading(base), base, features)
    was, now = stored[slots_of(base, ids)], read[rows]
    moved = (was != now) & (np.isin(was, read) | np.isin(now, stored))
    if moved.any():
        raise InputError(
            "The features have no ids, and their rows have moved. So labels from `dist-lp update` "
            f"would land on other rows: {show(take_ids(ids, moved))}. Restore the order, and add "
            "new rows at the end. Or put those labels in the inputs, and give their old numbers "
            "to `dist-lp update --remove-labels`."
        )


def _digests(weighing: Weighing | None, _: int, batch: Matrix) -> Array:
    return row_digests(weighing.others.apply(batch) if weighing else batch)


def _stored_digests(features: Column, columns: int, block: int) -> Array:
    return row_digests(features.block(block, keep=False)[:, :columns])


def _some_rows(features: Features, chosen: Array) -> Features:
    """Return the chosen rows, as a source that streams like the whole."""
    step, count = _batch_rows(features), int(np.count_nonzero(chosen))

    def blocks(_: int) -> Iterator[Matrix]:
        for number, batch in enumerate(features.batches(step)):
            if len(rows := np.flatnonzero(chosen[number * step : (number + 1) * step])):
                yield batch[rows]

    entries = sum(block.nnz for block in blocks(0)) if features.sparse else None
    matrix = replace(
        features.matrix, shape=(count, features.columns), blocks=blocks, entries=entries
    )
    return Features(matrix, None, features.schema, features.texts and features.texts.where(chosen))


def _changed_labels(old: GivenLabels, new: Labels, slots: Array) -> tuple[Array, Labels, Array]:
    """Return the slots that lose their labels, the labels of those that differ, and their slots."""
    if not len(old.slots):
        return old.slots, new, slots
    width = len(old.classes) + 1
    old_keys = old.slots.astype(np.int64) * width + old.columns + 1  # rising, as the entries are
    columns = find(as_ids(old.classes), new.labels) if old.values is None else 0
    new_keys = slots * width + columns + 1
    places = np.searchsorted(old_keys, new_keys).clip(max=len(old_keys) - 1)
    same = (old_keys[places] == new_keys) & (old.weights[places] == new.weights)
    if old.values is not None:
        same &= old.values[places] == to_numbers(new.labels)
    touched = np.union1d(slots[~same], np.delete(old.slots, places[same]))
    sent = np.isin(slots, touched)
    return np.setdiff1d(touched, slots), some_labels(new, sent), slots[sent]
