"""`diff`: comparing two versions by what they would export.

Tasks shuffle both versions' answers to ranges of ids, and each compares one range.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.predictions import Predictions
from dist_lp.export.tables import Partitions, write_table
from dist_lp.ids import TEXT, Ids, decoded, find, from_numbers, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts, RecordBatch, as_table
from dist_lp.methods.choice import method_of
from dist_lp.model.dictionary import by_range, sorting
from dist_lp.model.id_index import count_removed, node_slots
from dist_lp.model.text_parts import text_parts, texts_of
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given


def diff(
    work: Work, old: Version, new: Version, out: str | None = None, *, spreadsheet: bool = True
) -> tuple[dict[str, int], Any]:
    """Return counts, and a table id,old,new of the nodes in both versions whose label differs.

    Where the store keeps texts, they are the table's last column.
    """
    if out is not None:
        output = guarded(work.store, work.runtime, out)
        output.check()
    nodes = node_slots(work, old), node_slots(work, new)
    with sorting(work, *nodes) as sorter:
        firsts = sorter.firsts(*nodes)
        shuffle = work.shuffle(len(firsts), sorter.scratch)
        ranges = zip(*(_sent(work, own, shuffle, firsts) for own in (old, new)), strict=True)
        compare = partial(_compare, shuffle, method_of(old).least_change() or 0)
        sizes, changes = zip(*work.map("export", compare, ranges), strict=True)
    before, after, shared = np.sum(sizes, axis=0).tolist()
    removed = before - shared
    if before < old.nodes or after < new.nodes:  # as known positives are left out
        removed = count_removed(work, old, new)
    table = pa.concat_batches(changes)
    table = table.take(pc.sort_indices(table["place"])).drop_columns(["place"])
    counts = {
        "compared": shared,
        "changed": len(table),
        "added": new.nodes - old.nodes + removed,
        "removed": removed,
    }
    if text_parts(new):
        table = table.append_column("text", texts_of(new, table["id"], work.runtime.map))
    table = as_given(new)(table)
    if out is not None:
        write_table(Partitions.of([table]), replace(output, spreadsheet=spreadsheet))
    return counts, table


def _sent(work: Work, version: Version, shuffle: Shuffle, firsts: Ids) -> list[Inbox]:
    name, options = (method := method_of(version)).compared
    with Predictions(method, options).partitions(work) as tables:
        send = partial(_send, shuffle, firsts, name, not method.least_change())
        return shuffle.deliver(tables.gather(send))


def _send(
    shuffle: Shuffle, firsts: Ids, name: str, is_label: bool, number: int, table: RecordBatch
) -> Outbox:
    """Send each node's id, its place in the export, and its number or its best label."""
    answers = table[name].dictionary_encode() if is_label else table[name]
    places = from_numbers((number << 32) + np.arange(len(table)))
    table = as_table({"id": table["id"], "place": places, "answer": answers})
    shares = by_range(firsts, len(firsts), table["id"])
    if not number:  # so that even an empty range learns the types
        shares = dict.fromkeys(range(len(firsts)), np.empty(0, int)) | shares
    return shuffle.send((to, [_packed(take_ids(table, rows))]) for to, rows in shares.items())


def _packed(table: RecordBatch) -> Array:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_batch(table)
    return np.frombuffer(sink.getvalue(), np.uint8)


def _received(shuffle: Shuffle, inbox: Inbox) -> dict[str, Any]:
    messages = (pa.ipc.open_stream(pa.py_buffer(own)) for _, (own,) in shuffle.receive(inbox))
    table = pa.concat_tables(message.read_all() for message in messages)
    return {name: table[name].combine_chunks() for name in table.column_names}


def _compare(
    shuffle: Shuffle, least: float, inboxes: tuple[Inbox, ...]
) -> tuple[list[int], RecordBatch]:
    """Count a range's nodes before, after and in both, and list those that have changed."""
    old, new = (_received(shuffle, inbox) for inbox in inboxes)
    before = find(old["id"], new["id"])
    shared = np.flatnonzero(before >= 0)
    was, now = take_ids(old["answer"], before[shared]), take_ids(new["answer"], shared)
    changed = _differ(was, now, least)
    columns = {name: take_ids(new[name], shared[changed]) for name in ("id", "place")}
    columns |= {"old": decoded(take_ids(was, changed)), "new": decoded(take_ids(now, changed))}
    return [len(old["id"]), len(new["id"]), len(shared)], as_table(columns)


def _differ(was: Any, now: Any, least: float) -> Array:
    coded = [pa.types.is_dictionary(answers.type) for answers in (was, now)]
    if all(coded):
        none = from_numbers(np.array([-1]))[0]
        same_as = find(was.dictionary.cast(TEXT), now.dictionary.cast(TEXT))
        before, after = (to_numbers(answers.indices.fill_null(none)) for answers in (was, now))
        return np.asarray(before != np.append(np.where(same_as < 0, -2, same_as), -1)[after])
    if any(coded):
        return np.ones(len(was), bool)
    before, after = (answers.to_numpy(zero_copy_only=False) for answers in (was, now))
    return np.asarray(~np.isclose(before, after, rtol=0, atol=least, equal_nan=True))


def commonest_changes(changes: RecordBatch, count: int) -> list[Facts]:
    """Group a table of `diff` by `old` and `new`. Give each group's `nodes`, and its first row."""
    others = [name for name in changes.column_names if name not in ("old", "new")]
    groups = pa.Table.from_batches([changes]).group_by(["old", "new"], use_threads=False)
    found = groups.aggregate([("id", "count"), *((name, "first") for name in others)])
    found = found.sort_by([("id_count", "descending")])[:count]
    names = {"id_count": "nodes"} | {f"{name}_first": name for name in others}
    return list(found.rename_columns(names).to_pylist())
