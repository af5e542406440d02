"""Parquet files, read by row groups in batches that are sized by their decoded bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from dist_lp.ids import decoded, to_arrow
from dist_lp.readers.cells import is_numeric, tidy
from dist_lp.readers.files import File, reading
from dist_lp.readers.table import Batch, Partition, Table, Tally

_VARIABLE_ROWS = 2048  # read at once where a value's size is unknown until it is decoded


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile  # pyarrow.dataset would import pandas, for 0.2 s

    buffer = 2**16 if isinstance(file.place, Path) else 2**20  # for each column
    with (
        reading(file.name, KeyError, ValueError, TypeError),
        file.open_bytes() as stream,
        ParquetFile(stream, buffer_size=buffer, pre_buffer=False) as parquet,
    ):
        yield parquet


def parquet_table(file: File, chunk_bytes: int, *, keep_row_numbers: bool = False) -> Table:
    """An index that pandas kept only in the metadata, as a range, becomes a last column.

    A nameless 0, 1, 2, ... is no index, unless `keep_row_numbers` is set.
    """
    with _opened(file) as parquet:
        schema = file.schema or parquet.schema_arrow
        groups, rows = range(parquet.num_row_groups), parquet.metadata.num_rows
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        header, name, numbers = schema.names, indexes[0] if len(indexes) == 1 else None, None
        if isinstance(name, dict):
            stated = range(name["start"], name["stop"], name["step"])
            name = "" if name["name"] is None else str(name["name"])
            chosen = name or stated != range(rows) or keep_row_numbers
            if chosen and len(stated) == rows and name not in header:
                header, numbers = [*header, name], stated
    partition = RowGroups(file.name, chunk_bytes, file, groups, numbers, portable=file.portable)
    index = header.index(name) if name in header else None
    return Table(file.name, [cell.strip() for cell in header], len(header), [partition], index)


@dataclass(frozen=True)
class RowGroups(Partition):
    file: File
    groups: range
    index: range | None  # of the whole file: the column after those that are stored
    first_row: int = 0

    def split(self, size: int) -> list[Self]:
        with _opened(self.file) as parquet:
            groups = [parquet.metadata.row_group(group) for group in self.groups]
        parts, start, first_row, rows, held = [], self.groups.start, self.first_row, 0, 0
        for stop, group in enumerate(groups, start + 1):
            rows += group.num_rows
            held += max(group.total_byte_size, 8 * group.num_rows * group.num_columns)
            if held >= size or stop == self.groups.stop:
                parts.append(replace(self, groups=range(start, stop), first_row=first_row))
                start, first_row, rows, held = stop, first_row + rows, 0, 0
        return parts or [self]

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        pieces: list[list[pa.Array]] = []
        start, held = self.first_row + 1, 0
        for piece in self._decoded(columns):
            pieces.append(piece)
            held += sum(max(array.get_total_buffer_size(), 8 * len(array)) for array in piece)
            if 2 * held >= self.chunk_bytes:
                yield (batch := _joined(pieces, start))
                pieces, start, held = [], start + len(batch[1]), 0
        if pieces:
            yield _joined(pieces, start)

    def _decoded(self, columns: Sequence[int]) -> Iterator[list[pa.Array]]:
        """A column that its Delta table gained after the file was written is empty."""
        with _opened(self.file) as parquet:
            schema, stored = self.file.schema or parquet.schema_arrow, parquet.schema_arrow.names
            fields = {column: schema.field(column) for column in columns if column < len(schema)}
            rows = max(self.chunk_bytes // (8 * len(columns)), 256)
            if not all(is_numeric(field.type) for field in fields.values()):
                rows = min(rows, _VARIABLE_ROWS)
            names = {field.name for field in fields.values()}.intersection(stored)
            groups, start = list(self.groups), self.first_row
            for batch in parquet.iter_batches(rows, groups, list(names), use_threads=False):
                batch.validate(full=True)  # Arrow does not check that text is UTF-8
                found = {
                    column: decoded(batch.column(field.name))
                    if field.name in names
                    else pa.nulls(len(batch), field.type)
                    for column, field in fields.items()
                }
                if self.index is not None and len(fields) < len(columns):
                    found[len(schema)] = to_arrow(self.index[start : start + len(batch)])
                start += len(batch)
                yield [found[column] for column in columns]


def _joined(pieces: list[list[pa.Array]], start: int) -> Batch:
    columns = zip(*pieces, strict=True)
    arrays = [tidy(own[0] if len(own) == 1 else pa.concat_arrays(own)) for own in columns]
    return arrays, range(start, start + len(arrays[0]))
