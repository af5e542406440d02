"""Parquet files, read by row groups in chunks that are sized by their decoded bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from dist_lp.readers.cells import Cells, is_numeric, tidy
from dist_lp.readers.files import File, reading
from dist_lp.readers.formats.table import Table, TablePartition, Tally

_VARIABLE_ROWS = 2048  # read at once where a value's size is unknown until it is decoded


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    from pyarrow.parquet import ParquetFile

    buffer = 2**16 if isinstance(file.place, Path) else 2**20  # for each column
    with (
        reading(file.name, KeyError, ValueError),
        file.open_bytes() as stream,
        ParquetFile(stream, buffer_size=buffer, pre_buffer=False) as parquet,
    ):
        yield parquet


def parquet_table(file: File, chunk_bytes: int) -> Table:
    with _opened(file) as parquet:
        schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
    named = len(indexes) == 1 and indexes[0] in schema.names
    return Table(
        file.name,
        [name.strip() for name in schema.names],
        len(schema),
        [RowGroups(file, groups, 1, chunk_bytes)],
        index=schema.names.index(indexes[0]) if named else None,
    )


@dataclass(frozen=True)
class RowGroups(TablePartition):
    file: File
    groups: range
    first_row: int  # counted from 1
    chunk_bytes: int

    @property
    def portable(self) -> bool:
        return self.file.portable

    def split(self, size: int) -> Sequence[TablePartition]:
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

    def read(
        self, columns: Sequence[int], titles: list[str], tally: Tally
    ) -> Iterator[list[Cells]]:
        start = self.first_row
        for pieces in self._decoded(columns):
            arrays = [tidy(p[0] if len(p) == 1 else pa.concat_arrays(p)) for p in pieces]
            places = range(start, start + len(arrays[0]))
            start = places.stop
            yield [Cells(a, t, self.file.name, places) for a, t in zip(arrays, titles, strict=True)]

    def _decoded(self, columns: Sequence[int]) -> Iterator[list[list[pa.Array]]]:
        """Yield each column's pieces, whenever they add up to a chunk."""
        with _opened(self.file) as parquet:
            schema = parquet.schema_arrow
            fields = [schema.field(column) for column in columns]
            rows = max(self.chunk_bytes // (8 * len(columns)), 256)
            rows = rows if all(is_numeric(f.type) for f in fields) else min(rows, _VARIABLE_ROWS)
            names = list({field.name for field in fields})
            pieces: list[list[pa.Array]] = [[] for _ in fields]
            held = 0
            for batch in parquet.iter_batches(rows, list(self.groups), names, use_threads=False):
                batch.validate(full=True)  # Arrow does not check that text is UTF-8
                for field, column in zip(fields, pieces, strict=True):
                    array = batch.column(field.name)
                    coded = pa.types.is_dictionary(array.type)
                    column.append(array.dictionary_decode() if coded else array)
                    held += max(column[-1].get_total_buffer_size(), 8 * len(array))
                if 2 * held >= self.chunk_bytes:
                    yield pieces
                    pieces, held = [[] for _ in fields], 0
            if held:
                yield pieces
