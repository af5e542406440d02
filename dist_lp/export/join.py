"""`export --join`: the user's own columns beside the predictions."""

import json
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.execution.plan import reading_memory
from dist_lp.execution.work import Work
from dist_lp.export.tables import Output, Partitions
from dist_lp.ids import TEXT, concat_ids, find, show
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import RecordBatch
from dist_lp.model.nodes import slots_of
from dist_lp.model.version import Version
from dist_lp.readers.reader import Reader
from dist_lp.readers.roles.joined import JoinedTable
from dist_lp.readers.roles.nodes import Nodes

_CLASH = "_joined"  # follows the name of a column that the export has too
_COPIES = 6  # of the rows that are gathered in one pass over the joined table
_WRITTEN_BYTES = 2**23  # of joined cells in a partition, at most


def join(
    work: Work, version: Version, rows: Partitions, source: Any, reading: ReadOptions, out: Output
) -> Partitions:
    """Add the source's columns last, in types that `out` can hold. This process does the work."""

    def tables() -> Iterator[RecordBatch]:
        with Reader(reading, reading_memory(work.runtime.memory), work.runtime) as reader:
            reader.refer_to(partial(slots_of, version))
            other = JoinedTable(source, reader, Nodes.of_store(version))
            share = work.plan.room // (4 * _COPIES * work.plan.threads)
            step = max(1, min(share, _WRITTEN_BYTES) // other.row_bytes)
            for table in _joined(rows, other, work.plan.room, plain=out.suffix != ".parquet"):
                for start in range(0, max(len(table), 1), step):
                    yield table.slice(start, step)

    return Partitions.of(tables(), work.plan.threads)


def _joined(rows: Partitions, other: JoinedTable, room: int, plain: bool) -> Iterator[RecordBatch]:
    step, places, first = max(1, room // _COPIES // other.row_bytes), _places(rows, other), 0
    for table in rows:
        for start in range(0, max(len(table), 1), step):
            joined = table.slice(start, step)
            more = other.take(places[first : first + len(joined)])
            first += len(joined)
            for name, column in zip(more.column_names, more.columns, strict=True):
                while name in joined.column_names:
                    name += _CLASH
                values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
                joined = joined.append_column(name, _plain(values) if plain else values)
            yield joined


def _places(rows: Partitions, other: JoinedTable) -> Array:
    """Find all the rows in the other table at once, since each search reads all of its ids."""
    ids = concat_ids(list(rows.then(itemgetter("id"))))
    places = find(other.ids, ids)
    unmatched = np.count_nonzero(places < 0)
    if len(ids) and unmatched == len(ids):
        raise InputError(
            f"No id of the store is in {other.name}. The store's ids: {show(ids)}. Its ids: "
            f"{show(other.ids)}. Write the ids alike in both, or give --id-column."
        )
    if unmatched:
        note(f"{unmatched:,} rows are not in {other.name}, so their joined cells are empty.")
    return places


def _plain(values: pa.Array) -> pa.Array:
    """Return numbers as they are, and anything else as text."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        return values
    if kind == TEXT or pa.types.is_temporal(kind) or pa.types.is_decimal(kind):
        return values.cast(TEXT)
    spell = (lambda cell: json.dumps(cell, default=str)) if pa.types.is_nested(kind) else str
    return pa.array([None if cell is None else spell(cell) for cell in values.to_pylist()], TEXT)
