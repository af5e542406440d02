"""What was added, changed and removed between a job's inputs and a stored version.

The comparison is with the version itself, not with a note of an earlier run, so it also finds
what was changed by hand. The client holds the differences, and a few numbers for each row of
features.

For an edge list, the stored ids go to the ranges of the list's dictionary. The edges are then
assembled into blocks over the version's own slots, in a draft that is dropped. That merges
repeated pairs exactly as a fit does, out of core, and equal blocks have equal arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.execution.work import Work
from dist_lp.features.source import map_batches
from dist_lp.graph.blocks import GraphBlock, read_graph
from dist_lp.graph.from_edges import assemble_edges
from dist_lp.graph.links import edge_count, links_at
from dist_lp.ids import Ids, as_ids, concat_ids, find, is_text, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.digest import row_digests
from dist_lp.methods.choice import method_of
from dist_lp.model.column import Column
from dist_lp.model.fields import Field
from dist_lp.model.id_index import Receive, concat_entries, nodes_by_range
from dist_lp.model.nodes import slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.text_parts import read_field, text_parts
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_ids, added_labels, refuse_orphans, some_labels
from dist_lp.operations.changes import NO_CHANGE, Resolved
from dist_lp.operations.edge_changes import NO_PAIRS, Changed, Pairs
from dist_lp.operations.features import text_digests
from dist_lp.operations.session import Session, stored_shape
from dist_lp.operations.update import pair_bytes
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.inputs import Read
from dist_lp.readers.reader import Edges, Features, FeatureSchema, Labels
from dist_lp.text.weighing import Weighing

SlotsAt: TypeAlias = Callable[[Array], Array]  # from places in input order. New nodes come last.

_MOST_CHANGED = 0.25  # of the nodes or the edges: beyond it, an update saves little over a fit
_TOO_MANY_NODES = f"over {_MOST_CHANGED:.0%} of the nodes changed"
_LEAST_BATCH = 2**16  # stored ids that are looked up at once
_BATCH_BYTES = 2**24


class RefitError(Exception):
    """The inputs are better fitted from zero. The message says why."""


def find_changes(
    session: Session, base: Version, read: Read, same_source: bool, force: bool
) -> Resolved:
    """Return the update that makes `base` hold what was read, or raise RefitError.

    With `same_source`, the features or edges are known to be the stored ones, and are not compared.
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
    if read.features is not None and _columns(read.features.schema) != _columns(base.schema):
        raise RefitError("the columns of the features changed")
    if isinstance(source, Features):
        change, slots_at = _changed_rows(work, base, source, same_source)
        positions = find(source.ids_or_numbers, added.ids)
    else:
        change, slots_at = _changed_graph(session, work, base, source, same_source)
        positions = source.positions(added.ids, work.runtime)
    if not force:
        refuse_orphans(take_ids(added.ids, positions < 0))
    added, positions = some_labels(added, positions >= 0), positions[positions >= 0]
    slots = slots_at(np.append(read.positions, positions)).astype(np.int64)
    change = _with_labels(change, old, _together(read.labels, added), slots)
    change = replace(change, added_ids=added.ids.unique())
    if read.described is None or same_source:
        return change
    features, positions = read.described
    return _with_node_features(work, base, change, features, slots_at(positions))


def is_empty(change: Resolved) -> bool:
    nodes, pairs = (change.removed, change.new_ids), (change.cut, change.joined)
    labels = change.unlabelled, change.labelled
    return change.features is None and not any(map(len, (*nodes, *pairs, *labels)))


def _columns(schema: FeatureSchema) -> tuple[Any, ...]:
    return schema.columns, schema.names, schema.readings, schema.flagged, schema.text_columns


def _together(read: Labels, added: Labels) -> Labels:
    ids = concat_ids([read.ids, added.ids])
    if pa.types.is_floating(read.labels.type):
        labels = pa.concat_arrays([read.labels, added.labels.cast(read.labels.type)])
    else:
        labels = concat_ids([read.labels, added.labels])
    return Labels(ids, labels, np.append(read.weights, added.weights), ids)


def _with_labels(change: Resolved, old: GivenLabels, new: Labels, slots: Array) -> Resolved:
    """Add the slots that lose their labels, and all the labels of those whose labels differ."""
    if not len(old.slots):
        return replace(change, labels=new, labelled=slots)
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
    lost = np.setdiff1d(touched, np.append(slots, change.removed))
    return replace(change, unlabelled=lost, labels=some_labels(new, sent), labelled=slots[sent])


def _changed_rows(
    work: Work, base: Version, features: Features, same_source: bool
) -> tuple[Resolved, SlotsAt]:
    """A row of features that has changed is removed, and added again under its id."""
    ids = features.ids_or_numbers
    slots = slots_of(base, ids)
    if not same_source:
        stored, read = _row_digests(work, base, features)
        slots[stored[slots] != read] = -1
    new, gone = slots < 0, base.column(Field.RANK).whole() >= 0
    gone[slots[~new]] = False
    added, removed = int(np.count_nonzero(new)), np.flatnonzero(gone)
    if max(added, len(removed)) > _MOST_CHANGED * base.nodes:
        raise RefitError(_TOO_MANY_NODES)
    slots[new] = np.arange(base.slots, base.slots + added)
    rows = _some_rows(features, new) if added else None
    change = replace(NO_CHANGE, removed=removed, new_ids=take_ids(ids, new), features=rows)
    return change, slots.take


def _with_node_features(
    work: Work, base: Version, change: Resolved, features: Features, slots: Array
) -> Resolved:
    """Beside edges, a changed row of features replaces the stored one, and the node stays."""
    described = np.flatnonzero(base.column(Field.DESCRIBED).whole())
    is_present = base.column(Field.RANK).rows(described) >= 0  # a removed node keeps its row
    if len(np.setdiff1d(described[is_present], np.append(slots, change.removed))):
        raise RefitError("some nodes lost their features")
    stored, read = _row_digests(work, base, features)
    changed = ~np.isin(slots, described) | (stored.take(slots, mode="clip") != read)
    if not changed.any():
        return change
    if features.texts:
        raise RefitError("the features changed")  # a fit embeds only the new texts, too
    if changed.mean() > _MOST_CHANGED:
        raise RefitError(_TOO_MANY_NODES)
    return replace(change, features=_some_rows(features, changed), described=slots[changed])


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


def _changed_graph(
    session: Session, work: Work, base: Version, edges: Edges, same_source: bool
) -> tuple[Resolved, SlotsAt]:
    if not (edges.schema.is_plain and base.edge_schema.is_plain):
        edges = edges.with_kinds_of(base.edge_schema)
        if edges.schema != base.edge_schema:
            raise RefitError("the directions, kinds or columns of the edges changed")
    change, slot_of = match_nodes(work, base, edges)
    if not same_source:
        with session.writing(work, base.number) as trial:
            change = _with_edges(trial, base, change, edges, slot_of)
            trial.draft.abandon()
    return change, partial(slot_of.at, work)


def match_nodes(work: Work, base: Version, edges: Edges) -> tuple[Resolved, NodeTable]:
    """Return the nodes that came and went, and the slot of each node of `edges`."""
    scratch, dictionary, found = work.scratch(), edges.dictionary, []
    added = removed = 0
    with nodes_by_range(work, base, dictionary.firsts, len(dictionary.ranges)) as stored:
        match = partial(_match, scratch, edges)
        for piece, new, gone in work.runtime.stream(match, enumerate(stored)):
            found.append((piece, base.slots + added, new, gone))
            added, removed = added + len(new), removed + len(gone)
            if max(added, removed) > _MOST_CHANGED * base.nodes:
                raise RefitError(_TOO_MANY_NODES)
    pieces, first_slots, new_ids, slots = zip(*found, strict=True)
    change = replace(NO_CHANGE, removed=np.sort(np.concatenate(slots)), new_ids=concat_ids(new_ids))
    return change, NodeTable(partial(_range_slots, scratch, pieces, first_slots), edges.id_starts)


def _match(scratch: Scratch, edges: Edges, task: tuple[int, Receive]) -> tuple[Handle, Ids, Array]:
    """Keep the stored slot of each id of a range, or -1. Return the new ids and the slots gone."""
    number, receive = task
    ids = edges.id_range(number)
    slot_of, gone = np.full(len(ids), -1, np.int32), [np.empty(0, np.int64)]
    for batch in batched(receive(), lambda own: len(own[1]), max(len(ids), _LEAST_BATCH)):
        stored, slots = concat_entries(batch)
        places = find(ids, stored)
        slot_of[places[places >= 0]] = slots[places >= 0]
        gone.append(slots[places < 0])
    return scratch.put(slot_of), take_ids(ids, slot_of < 0), np.concatenate(gone)


def _range_slots(
    scratch: Scratch, pieces: Sequence[Handle], first_slots: Sequence[int], number: int
) -> Array:
    slots = scratch.get(pieces[number])[0].copy()
    slots[slots < 0] = first_slots[number] + np.arange(np.count_nonzero(slots < 0))
    return slots


def _with_edges(
    work: Work, base: Version, change: Resolved, edges: Edges, slot_of: NodeTable
) -> Resolved:
    """Add the edges to cut and the edges to join. One whose weight has changed is in both."""
    limit = min(_MOST_CHANGED * edge_count(base), work.plan.free // pair_bytes(base) // 2)
    empty = Version(base.store, base.block_rows).with_slots(base.slots + len(change.new_ids))
    wanted = assemble_edges(work, empty, edges, slot_of, base.graph.duplicates)
    differ = _compare_pairs if base.edge_schema.is_plain else _compare_links
    compare, found, count = partial(differ, base.with_slots(empty.slots), wanted), [], 0
    with work.phase("compare", len(wanted.blocks)) as advance:
        for cut, joined, changed in work.runtime.stream(compare, wanted.blocks, advance):
            found.append((cut, joined))
            if (count := count + changed) > limit:
                raise RefitError(f"over {int(limit):,} edges changed")
    cut, joined = (type(parts[0]).together(parts) for parts in zip(*found, strict=True))
    return replace(change, cut=cut, joined=joined)


def _compare_links(stored: Version, wanted: Version, block: int) -> tuple[Changed, Changed, int]:
    """Return a block's edges to cut, those to join, and how many edges change."""
    rows = Selection.of_block(wanted, block)
    old, new = links_at(Selection(stored, rows.slots)).once(), links_at(rows).once()
    cut, joined = old.without(new), new.without(old)
    return cut, joined, len(cut) + len(joined)


def _compare_pairs(stored: Version, wanted: Version, block: int) -> tuple[Changed, Changed, int]:
    before, after = (read_graph(version, block, keep=False) for version in (stored, wanted))
    if all(map(np.array_equal, before, after)):
        return NO_PAIRS, NO_PAIRS, 0
    old, new = (_pairs(graph, wanted.span(block).start) for graph in (before, after))
    cut, joined = _without(old, new), _without(new, old)
    return cut, joined, len(np.union1d(cut.keys, joined.keys))


def _pairs(graph: GraphBlock, first: int) -> Pairs:
    """Return the pairs whose lower slot is in the block."""
    rows = graph.entry_rows + first
    upper = rows < graph.indices
    return Pairs(rows[upper].astype(np.int64) << 32 | graph.indices[upper], graph.values[upper])


def _without(pairs: Pairs, others: Pairs) -> Pairs:
    differs = np.ones(len(pairs.keys), bool)
    if len(others.keys):
        places = np.searchsorted(others.keys, pairs.keys).clip(max=len(others.keys) - 1)
        differs = (others.keys[places] != pairs.keys) | (others.weights[places] != pairs.weights)
    return Pairs(pairs.keys[differs], pairs.weights[differs].astype(np.float64))
