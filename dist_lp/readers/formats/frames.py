"""Tables in memory: DataFrames, Arrow and Polars tables, columns, lists of rows and arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import to_arrow
from dist_lp.readers.cells import tidy
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.table import Batch, Origin, Partition, Table, Tally


@dataclass(frozen=True)
class Slices:
    """`pieces(columns, rows)` yields those columns, about `rows` rows at a time.

    Rows are counted from 0, as Python counts them.
    """

    origin: Origin
    pieces: Callable[[Sequence[int], int], Iterator[Sequence[Any]]]
    chunk_bytes: int
    matrix: Stored | None = None  # which the pieces are of, if they are of one

    def split(self, size: int) -> list["Slices"]:
        if self.matrix is None:
            return [self]
        return [_matrix_slices(part, self.chunk_bytes) for part in self.matrix.split(size)]

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        start = 0 if self.matrix is None else self.matrix.first_row
        for piece in self.pieces(columns, max(self.chunk_bytes // (8 * len(columns)), 256)):
            arrays = [tidy(to_arrow(values)) for values in piece]
            yield Batch(arrays, range(start, start + len(arrays[0])))
            start += len(arrays[0])


def matrix_table(matrix: Stored, chunk_bytes: int) -> Table:
    partition = Partition(_matrix_slices(matrix, chunk_bytes), matrix.portable)
    return Table(matrix.name, None, matrix.shape[1], [partition])


def _matrix_slices(matrix: Stored, chunk_bytes: int) -> Slices:
    return Slices(Origin(matrix.name), partial(_matrix_pieces, matrix), chunk_bytes, matrix)


def _matrix_pieces(matrix: Stored, columns: Sequence[int], rows: int) -> Iterator[Sequence[Any]]:
    for block in matrix.blocks(max(rows * len(columns) // matrix.shape[1], 256)):
        yield [block[:, column] for column in columns]


def memory_table(source: Any, name: str, chunk_bytes: int) -> Table:
    if is_arrow_table(source):
        table = pa.table(source.collect() if hasattr(source, "collect") else source)
        return column_table(name, table.column_names, table.columns, chunk_bytes)
    if hasattr(source, "columns") and hasattr(source, "index"):
        return _frame_table(name, source, chunk_bytes)
    if isinstance(source, Mapping) and all(isinstance(key, tuple) for key in source):
        source = [(*key, v) if isinstance(v, Real) else key for key, v in source.items()]  # edges
    if isinstance(source, Mapping) and all(map(_is_column, source.values())):
        return column_table(name, list(map(str, source)), list(source.values()), chunk_bytes)
    rows = list(source) if hasattr(source, "__iter__") else [source]
    for number, row in enumerate(rows):
        if not isinstance(row, list | tuple | np.ndarray) or len(row) != len(rows[0]):
            raise InputError(
                f"Row {number} of {name} is a {type(row).__name__} that is not a row as long as "
                "the first. Pass a path, a DataFrame, an array, or a list of equal rows."
            )
    return column_table(name, None, list(zip(*rows, strict=True)), chunk_bytes)


def _is_column(values: Any) -> bool:
    return hasattr(values, "__len__") and not isinstance(values, Mapping)


def is_series(source: Any) -> bool:
    return hasattr(source, "to_frame") and hasattr(source, "index")


def is_arrow_table(source: Any) -> bool:
    """Whether it is a table of Arrow, Polars or another library that hands out Arrow data."""
    kind = type(source)
    streams = hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "index")
    named = any(hasattr(kind, name) for name in ("columns", "read_all"))
    return hasattr(kind, "collect_schema") or (streams and named)


def column_table(
    name: str, header: list[str] | None, columns: list[Any], chunk_bytes: int
) -> Table:
    if len({len(column) for column in columns}) > 1:
        raise InputError(f"The columns of {name} differ in length. Make them equal.")
    slices = Slices(Origin(name), partial(_column_pieces, columns), chunk_bytes)
    return Table(name, header, len(columns), [Partition(slices)])


def _column_pieces(held: list[Any], columns: Sequence[int], rows: int) -> Iterator[Sequence[Any]]:
    for start in range(0, len(held[columns[0]]), rows):
        yield [held[column][start : start + rows] for column in columns]


def _frame_table(name: str, frame: Any, chunk_bytes: int) -> Table:
    """Open a pandas or Dask DataFrame. An index that is no row number becomes a last column."""
    header, levels = [str(column).strip() for column in frame.columns], _index_levels(frame)
    nameless = list(frame.columns) == list(range(len(header))) and not levels
    return Table(
        name,
        None if nameless else header + levels,
        len(header) + len(levels),
        [Partition(Slices(Origin(name), partial(_frame_pieces, frame), chunk_bytes))],
        index=len(header) if len(levels) == 1 else None,
        categorical=tuple(c for c, dtype in enumerate(frame.dtypes) if _holds_codes(dtype)),
    )


def _holds_codes(dtype: Any) -> bool:
    return dtype.name == "category" and dtype.categories.dtype.kind in "iu" and not dtype.ordered


def _index_levels(frame: Any) -> list[str]:
    lazy = hasattr(frame, "npartitions")
    index = frame._meta.index if lazy else frame.index
    if index.nlevels > 1 or index.name is not None:
        return ["" if name is None else str(name) for name in index.names]
    if lazy:  # without divisions, each partition may count from 0 again
        return [""] if frame.known_divisions or index.dtype.kind not in "iu" else []
    return [""] if index.is_unique and not counts_rows(index) else []


def _frame_pieces(frame: Any, columns: Sequence[int], rows: int) -> Iterator[Sequence[Any]]:
    lazy = hasattr(frame, "npartitions")
    for part in (part.compute() for part in frame.to_delayed()) if lazy else [frame]:
        whole = [_frame_column(part, column) for column in columns]
        yield from _column_pieces(whole, range(len(whole)), rows)


def _frame_column(frame: Any, column: int) -> Any:
    level = column - frame.shape[1]
    series = frame.iloc[:, column] if level < 0 else frame.index.get_level_values(level)
    if not isinstance(series.dtype, np.dtype):
        return series.array
    values = series.to_numpy()
    if values.dtype == object and len(values) and isinstance(values[0], list | np.ndarray):
        return pa.array(values)
    return values


def counts_rows(index: Any) -> bool:
    """Whether a pandas index is the nameless 0, 1, 2, ... that nobody chose."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return np.array_equal(index, np.arange(len(index)))
