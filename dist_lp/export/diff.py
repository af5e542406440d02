"""`diff`: comparing two versions by what they would export."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.predictions import Predictions
from dist_lp.export.tables import Partitions, write_table
from dist_lp.ids import TEXT, Ids, concat_ids, find, from_numbers, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts, RecordBatch, as_table
from dist_lp.methods.choice import method_of
from dist_lp.model.id_index import count_removed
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
    (old_ids, was), (new_ids, now) = _answers(work, old), _answers(work, new)
    before = find(old_ids, new_ids)
    shared = np.flatnonzero(before >= 0)
    was, now = take_ids(was, before[shared]), take_ids(now, shared)
    changed = _differ(old, was, now)
    removed = len(old_ids) - len(shared)
    if len(old_ids) < old.nodes or len(new_ids) < new.nodes:  # as known positives are left out
        removed = count_removed(work, old, new)
    counts = {
        "compared": len(shared),
        "changed": int(np.count_nonzero(changed)),
        "added": new.nodes - old.nodes + removed,
        "removed": removed,
    }
    labels = {"old": _plain(take_ids(was, changed)), "new": _plain(take_ids(now, changed))}
    table = as_table({"id": take_ids(new_ids, shared[changed]), **labels})
    if text_parts(new):
        table = table.append_column("text", texts_of(new, table["id"]))
    table = as_given(new)(table)
    if out is not None:
        write_table(Partitions.of([table]), replace(output, spreadsheet=spreadsheet))
    return counts, table


def _answers(work: Work, version: Version) -> tuple[Ids, Any]:
    """Return the ids, and each node's number or its best label, which is dictionary-encoded."""
    name, options = (method := method_of(version)).compared
    ids, answers = [], []
    with Predictions(method, options).partitions(work) as tables:
        for table in tables:
            ids.append(table["id"])
            answers.append(
                table[name] if method.least_change() else table[name].dictionary_encode()
            )
    return concat_ids(ids), pa.chunked_array(answers).combine_chunks()


def _differ(old: Version, was: Any, now: Any) -> Array:
    coded = [pa.types.is_dictionary(answers.type) for answers in (was, now)]
    if all(coded):
        none = from_numbers(np.array([-1]))[0]
        same_as = find(was.dictionary.cast(TEXT), now.dictionary.cast(TEXT))
        before, after = (to_numbers(answers.indices.fill_null(none)) for answers in (was, now))
        return np.asarray(before != np.append(np.where(same_as < 0, -2, same_as), -1)[after])
    if any(coded):
        return np.ones(len(was), bool)
    least = method_of(old).least_change() or 0
    before, after = (answers.to_numpy(zero_copy_only=False) for answers in (was, now))
    return np.asarray(~np.isclose(before, after, rtol=0, atol=least, equal_nan=True))


def _plain(answers: Any) -> Any:
    return answers.dictionary_decode() if pa.types.is_dictionary(answers.type) else answers


def commonest_changes(changes: RecordBatch, count: int) -> list[Facts]:
    """Group a table of `diff` by `old` and `new`. Give each group's `nodes`, and its first row."""
    others = [name for name in changes.column_names if name not in ("old", "new")]
    groups = pa.Table.from_batches([changes]).group_by(["old", "new"], use_threads=False)
    found = groups.aggregate([("id", "count"), *((name, "first") for name in others)])
    found = found.sort_by([("id_count", "descending")])[:count]
    names = {"id_count": "nodes"} | {f"{name}_first": name for name in others}
    return list(found.rename_columns(names).to_pylist())
