"""Sheets for a person to fill in: `suggest --out` and `export --review`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.config.reading import LabelType, ReadOptions
from dist_lp.errors import OptionError
from dist_lp.execution.plan import reading_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.export.tables import Output, Partitions, write_table
from dist_lp.ids import TEXT, Ids, as_ids, from_texts
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts, Method, RecordBatch, as_table
from dist_lp.methods.choice import method_of
from dist_lp.methods.given import label_names
from dist_lp.model.fields import Field
from dist_lp.model.nodes import slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.text_parts import text_parts, texts_of
from dist_lp.model.version import Version
from dist_lp.readers.escaping import escaped, escaped_ids, escaped_labels
from dist_lp.readers.roles.meaning import spelling
from dist_lp.storage.store import Store

_GUESSES = 3


def with_texts(version: Version, records: list[Facts]) -> list[Facts]:
    """Add each record's text, by its id, if the version keeps texts."""
    if not records or not text_parts(version):
        return records
    texts = texts_of(version, as_ids([record["id"] for record in records])).to_pylist()
    return [record | {"text": text} for record, text in zip(records, texts, strict=True)]


def sheet(method: Method, slots: Array, top: int | None = None) -> RecordBatch:
    """Return each node's id, text, empty label and guesses, which `--add-labels` reads back."""
    guesses = method.sheet_columns(slots, top or _GUESSES)
    columns: Facts = {name: guesses.pop(name) for name in ("id", "side") if name in guesses}
    if text_parts(method.version):
        columns["text"] = texts_of(method.version, columns["id"])
    columns["label"] = pa.nulls(len(slots), TEXT)
    columns["guess1"] = columns["label"]  # this column marks a sheet, even one without guesses
    return as_table(columns | guesses)


def write_sheet(rows: Partitions, out: Output) -> int:
    """Write a sheet whose ids come back as they are, even if a spreadsheet saves it."""
    if out.is_delimited:
        rows = rows.then(_escaped)
    return write_table(rows, replace(out, spreadsheet=False))


def _escaped(table: RecordBatch) -> RecordBatch:
    columns = [escaped_ids(table["id"].cast(TEXT))]
    for name, column in zip(table.column_names[1:], table.columns[1:], strict=True):
        escape = escaped if name == "text" else escaped_labels
        columns.append(column if pa.types.is_primitive(column.type) else escape(column.cast(TEXT)))
    names = escaped(from_texts(table.column_names)).to_pylist()
    return pa.RecordBatch.from_arrays(columns, names)


def labels_not_stored(store: Store, runtime: Runtime, location: str) -> int:
    """Count a table's labels that the newest version lacks."""
    from dist_lp.readers.reader import Reader
    from dist_lp.readers.roles.nodes import any_nodes

    open_reader = partial(
        Reader, memory=reading_memory(runtime.memory), runtime=Runtime(1, runtime.memory)
    )
    if not store.latest():
        with open_reader(_as_written(ReadOptions())) as reader:
            return len(reader.labels(location, kind=LabelType.TAGS).ids)
    version = Version.open(store)
    method = method_of(version)
    with open_reader(_as_written(version.reading)) as reader:
        reader.refer_to(partial(slots_of, version))
        written = method.read_added(reader, {"add_labels": location}, any_nodes())
    slots = slots_of(version, written.ids)
    missing = _pairs(slots, written.labels) - _pairs(method.given.slots, label_names(method.given))
    return sum(slot >= 0 for slot, _ in missing) + int(np.count_nonzero(slots < 0))


def _as_written(reading: ReadOptions) -> ReadOptions:
    """With a mark for no label, no other is looked for, so every doubtful cell counts."""
    return replace(reading, missing_label=reading.missing_label or "NA")


def _pairs(slots: Array, labels: Ids) -> set[tuple[int, object]]:
    return set(zip(slots.tolist(), map(spelling, map(str, labels.to_pylist())), strict=True))


def review_queue(work: Work, method: Method, count: int, options: ExportOptions) -> RecordBatch:
    """Return a sheet of the `count` answers that are most in doubt, the worst first."""
    if options.scores or options.min_confidence:
        raise OptionError("--review writes guesses. Leave out --scores and --min-confidence.")
    if not method.has_confidence:
        raise OptionError(
            "--review goes by confidence, and a number has an interval instead. For the nodes "
            "that are most worth measuring, use `dist-lp suggest --out`."
        )
    found = work.map("statuses", partial(_most_doubted, method, count), method.version.blocks)
    slots, doubts, ranks = map(np.concatenate, zip(*found, strict=True))
    return sheet(method, slots[np.lexsort((ranks, -doubts))[:count]], options.top)


def _most_doubted(method: Method, count: int, block: int) -> tuple[Array, Array, Array]:
    rows = Selection.of_block(method.version, block)
    doubts, ranks = method.doubt(rows), rows.read(Field.RANK)
    worst = np.lexsort((ranks, -doubts))[:count]
    worst = worst[~np.isnan(doubts[worst])]
    return method.version.span(block).start + worst, doubts[worst], ranks[worst]
