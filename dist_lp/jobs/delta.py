"""What was added, changed and removed between a job's inputs and a stored version.

The comparison is with the version itself, not with a note of an earlier run, so it also finds
what was changed by hand. The client holds only the differences.

For an edge list, the stored ids go to the ranges of the list's dictionary. The edges are then
assembled into blocks over the version's own slots, in a draft that is dropped. That merges
repeated pairs exactly as a fit does, out of core, and equal blocks have equal arrays.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GraphBlock, read_graph
from dist_lp.graph.from_edges import assemble_edges
from dist_lp.graph.links import edge_count, links_at
from dist_lp.ids import (
    Ids,
    as_ids,
    concat_ids,
    find,
    is_text,
    take_ids,
    to_numbers,
)
from dist_lp.jobs.rows import differences, some_rows
from dist_lp.kernels.arrays import Array
from dist_lp.methods.choice import method_of
from dist_lp.model.dictionary import Listed, concat_entries, sorting
from dist_lp.model.fields import Field
from dist_lp.model.id_index import node_slots
from dist_lp.model.nodes import slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_labels, refuse_orphans, some_labels
from dist_lp.operations.changes import NO_CHANGE, Resolved
from dist_lp.operations.edge_changes import NO_PAIRS, ChangedEdges, Pairs
from dist_lp.operations.session import Session, stored_shape
from dist_lp.operations.update import pair_bytes
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.inputs import Read
from dist_lp.readers.reader import Edges, Features, FeatureSchema, Labels
from dist_lp.readers.row_values import RowIds

_MOST_CHANGED = 0.25  # of the nodes or the edges: beyond it, an update saves little over a fit
_TOO_MANY_NODES = f"over {_MOST_CHANGED:.0%} of the nodes changed"
_LEAST_BATCH = 2**16  # stored ids that are looked up at once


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
        nodes, text = source.rows, source.ids_or_numbers.text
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
        change = NO_CHANGE if same_source else _changed_rows(work, base, source)
        present = source.ids_or_numbers.find(added.ids) >= 0
    else:
        change = _changed_graph(session, work, base, source, same_source)
        present = source.positions(added.ids, work.runtime) >= 0
    if not force:
        refuse_orphans(take_ids(added.ids, ~present))
    added = some_labels(added, present)
    labels = _together(read.labels, added)
    change = _with_labels(change, old, labels, _slots_after(work, base, change, labels.ids))
    change = replace(change, added_ids=added.ids.unique())
    if read.described is None or same_source:
        return change
    return _with_node_features(work, base, change, *read.described)


def _slots_after(work: Work, base: Version, change: Resolved, ids: Ids) -> Array:
    """Return the slots that some nodes have after the change."""
    new = find(change.new_ids, ids)
    return np.where(new >= 0, base.slots + new, slots_of(base, ids, work.runtime.map))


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
    return Labels(ids, labels, np.append(read.weights, added.weights))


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


def _changed_rows(work: Work, base: Version, features: Features) -> Resolved:
    """A row of features that has changed is removed, and added again under its id."""
    ids = features.ids_or_numbers
    if (found := differences(work, base, features, ids, _MOST_CHANGED * base.nodes)) is None:
        raise RefitError(_TOO_MANY_NODES)
    rows, removed = found
    added = some_rows(work, features, rows) if len(rows) else None
    return replace(NO_CHANGE, removed=removed, new_ids=ids.take(rows), features=added)


def _with_node_features(
    work: Work, base: Version, change: Resolved, features: Features, ids: RowIds
) -> Resolved:
    """Beside edges, a changed row of features replaces the stored one, and the node stays."""
    most = _MOST_CHANGED * features.rows + len(change.removed)
    if (found := differences(work, base, features, ids, most)) is None:
        raise RefitError(_TOO_MANY_NODES)
    rows, stale = found
    slots = _slots_after(work, base, change, ids.take(rows))
    if len(np.setdiff1d(stale, np.append(slots, change.removed))):
        raise RefitError("some nodes lost their features")
    if not len(rows):
        return change
    if features.texts:
        raise RefitError("the features changed")  # a fit embeds only the new texts, too
    if len(rows) > _MOST_CHANGED * features.rows:
        raise RefitError(_TOO_MANY_NODES)
    return replace(change, features=some_rows(work, features, rows), described=slots)


def _changed_graph(
    session: Session, work: Work, base: Version, edges: Edges, same_source: bool
) -> Resolved:
    if not (edges.schema.is_plain and base.edge_schema.is_plain):
        edges = edges.with_kinds_of(base.edge_schema)
        if edges.schema != base.edge_schema:
            raise RefitError("the directions, kinds or columns of the edges changed")
    change, slot_of = match_nodes(work, base, edges)
    if not same_source:
        with session.writing(work, base.number) as trial:
            change = _with_edges(trial, base, change, edges, slot_of)
            trial.draft.abandon()
    return change


def match_nodes(work: Work, base: Version, edges: Edges) -> tuple[Resolved, NodeTable]:
    """Return the nodes that came and went, and the slot of each node of `edges`."""
    scratch, dictionary, found = work.scratch(), edges.dictionary, []
    added = removed = 0
    with sorting(work, nodes := node_slots(work, base)) as sorter:
        stored = sorter.spread(nodes, dictionary.firsts, len(dictionary.ranges))
        match = partial(_match, scratch, edges)
        for piece, new, gone in work.runtime.stream(match, enumerate(stored)):
            found.append((piece, base.slots + added, new, gone))
            added, removed = added + len(new), removed + len(gone)
            if max(added, removed) > _MOST_CHANGED * base.nodes:
                raise RefitError(_TOO_MANY_NODES)
    pieces, first_slots, new_ids, slots = zip(*found, strict=True)
    change = replace(NO_CHANGE, removed=np.sort(np.concatenate(slots)), new_ids=concat_ids(new_ids))
    return change, NodeTable(partial(_range_slots, scratch, pieces, first_slots), edges.id_starts)


def _match(scratch: Scratch, edges: Edges, task: tuple[int, Listed]) -> tuple[Handle, Ids, Array]:
    """Keep the stored slot of each id of a range, or -1. Return the new ids and the slots gone."""
    number, listed = task
    ids = edges.id_range(number)
    slot_of, gone = np.full(len(ids), -1, np.int32), [np.empty(0, np.int64)]
    for batch in batched(listed.parts(), lambda own: len(own[1]), max(len(ids), _LEAST_BATCH)):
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


def _compare_links(
    stored: Version, wanted: Version, block: int
) -> tuple[ChangedEdges, ChangedEdges, int]:
    """Return a block's edges to cut, those to join, and how many edges change."""
    rows = Selection.of_block(wanted, block)
    old, new = links_at(Selection(stored, rows.slots)).once(), links_at(rows).once()
    cut, joined = old.without(new), new.without(old)
    return cut, joined, len(cut) + len(joined)


def _compare_pairs(
    stored: Version, wanted: Version, block: int
) -> tuple[ChangedEdges, ChangedEdges, int]:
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
