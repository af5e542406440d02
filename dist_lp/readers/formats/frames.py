"""Tables in memory: DataFrames, Arrow and Polars tables, columns, lists of rows and arrays."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import to_arrow
from dist_lp.readers.cells import tidy
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.table import Batch, Partition, Table, Tally


@dataclass(frozen=True)
class MemoryRows(Partition):
    """`parts(columns)` yields those columns: whole, or a part of a Dask DataFrame at a time.

    Rows are counted from 0, as Python counts them.
    """

    parts: Callable[[Sequence[int]], Iterable[list[Any]]]

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        first, rows = 0, max(self.chunk_bytes // (8 * len(columns)), 256)
        for part in self.parts(columns):
            for start in range(0, len(part[0]), rows):
                arrays = [tidy(to_arrow(values[start : start + rows])) for values in part]
                yield arrays, range(first, first + len(arrays[0]))
                first += len(arrays[0])


@dataclass(frozen=True)
class MatrixRows(Partition):
    matrix: MatrixPlan

    def split(self, size: int) -> list[Self]:
        return [replace(self, matrix=part) for part in self.matrix.split(size)]

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        first = self.matrix.first_row
        for block in self.matrix.blocks(max(self.chunk_bytes // (8 * self.matrix.shape[1]), 256)):
            yield [tidy(to_arrow(block[:, c])) for c in columns], range(first, first + len(block))
            first += len(block)


def matrix_table(matrix: MatrixPlan, chunk_bytes: int) -> Table:
    partition = MatrixRows(matrix.name, chunk_bytes, matrix, portable=matrix.portable)
    return Table(matrix.name, None, matrix.shape[1], [partition])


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
    rows = MemoryRows(name, chunk_bytes, lambda wanted: [[columns[c] for c in wanted]])
    return Table(name, header, len(columns), [rows])


def _frame_table(name: str, frame: Any, chunk_bytes: int) -> Table:
    """Open a pandas or Dask DataFrame. An index that is no row number becomes a last column."""
    header, levels = [str(column).strip() for column in frame.columns], _index_levels(frame)
    nameless = list(frame.columns) == list(range(len(header))) and not levels
    return Table(
        name,
        None if nameless else header + levels,
        len(header) + len(levels),
        [MemoryRows(name, chunk_bytes, partial(_frame_parts, frame))],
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


def _frame_parts(frame: Any, columns: Sequence[int]) -> Iterator[list[Any]]:
    lazy = hasattr(frame, "npartitions")
    for part in (part.compute() for part in frame.to_delayed()) if lazy else [frame]:
        yield [_frame_column(part, column) for column in columns]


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
