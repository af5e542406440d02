"""`export --join`: the user's own columns beside the predictions."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.plan import reading_memory
from dist_lp.execution.scratch import Scratch
from dist_lp.execution.work import Work
from dist_lp.export.tables import Output, Partitions
from dist_lp.ids import TEXT
from dist_lp.methods.base import RecordBatch
from dist_lp.model.dictionary import joined
from dist_lp.model.nodes import slots_of
from dist_lp.model.version import Version
from dist_lp.readers.reader import Reader
from dist_lp.readers.roles.joined import JoinedTable
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import Chunk, RowIds

_CLASH = "_joined"  # follows the name of a column that the export has too
_COPIES = 6  # of the rows that are gathered in one pass over the joined table
_WRITTEN_BYTES = 2**23  # of joined cells in a partition, at most


def join(
    work: Work, version: Version, rows: Partitions, source: Any, reading: ReadOptions, out: Output
) -> Partitions:
    """Add the source's columns last, in types that `out` can hold. This process adds the cells."""

    def tables() -> Iterator[RecordBatch]:
        memory = reading_memory(work.runtime.memory)
        with Reader(reading, memory, work.runtime, work.store) as reader:
            reader.refer_to(partial(slots_of, version))
            other = JoinedTable(source, reader, Nodes.of_store(version))
            share = work.plan.room // (4 * _COPIES * work.plan.threads)
            step = max(1, min(share, _WRITTEN_BYTES) // other.row_bytes)
            for table in _with_cells(work, rows, other, plain=out.suffix != ".parquet"):
                for start in range(0, max(len(table), 1), step):
                    yield table.slice(start, step)

    return Partitions.of(tables(), work.plan.threads)


def _with_cells(
    work: Work, rows: Partitions, other: JoinedTable, plain: bool
) -> Iterator[RecordBatch]:
    step = max(1, work.plan.room // _COPIES // other.row_bytes)
    places, first = _places(work, rows, other), 0
    for table in rows:
        for start in range(0, max(len(table), 1), step):
            wider = table.slice(start, step)
            more = other.take(places.between(first, first + len(wider)))
            first += len(wider)
            for name, column in zip(more.column_names, more.columns, strict=True):
                while name in wider.column_names:
                    name += _CLASH
                values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                wider = wider.append_column(name, _plain(values) if plain else values)
            yield wider


def _places(work: Work, rows: Partitions, other: JoinedTable) -> NodeTable:
    """Have tasks find each row of the export in the other table."""
    ids = RowIds(rows.gather(partial(_put_ids, work.scratch())), True, text=False)
    places, unmatched = joined(work, "export", ids.source, other.ids.source)
    if ids.rows and unmatched == ids.rows:
        raise InputError(
            f"No id of the store is in {other.name}. The store's ids: {ids.show()}. Its ids: "
            f"{other.ids.show()}. Write the ids alike in both, or give --id-column."
        )
    if unmatched:
        note(f"{unmatched:,} rows are not in {other.name}, so their joined cells are empty.")
    return places


def _put_ids(scratch: Scratch, _: int, table: RecordBatch) -> Chunk:
    return Chunk.put(scratch, table["id"])


def _plain(values: pa.Array) -> pa.Array:
    """Return numbers as they are, and anything else as text."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return values
    if kind == TEXT or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return values.cast(TEXT)
    spell = (lambda cell: json.dumps(cell, default=str)) if pa.types.is_nested(kind) else str
    return pa.array([None if cell is None else spell(cell) for cell in values.to_pylist()], TEXT)
