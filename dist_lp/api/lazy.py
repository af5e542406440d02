"""A version's contents as Dask collections, which read the store when they are computed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.export.predictions import Predictions, empty_table
from dist_lp.graph.blocks import read_graph
from dist_lp.ids import from_numbers, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method, as_table
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at, ids_of, input_order
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given

delayed: Any = dask.delayed  # type: ignore[attr-defined]


def to_pandas(*tables: Any) -> Any:
    """Join record batches as a DataFrame, whose types do not depend on whether labels are empty."""
    import pandas as pd

    table = pa.concat_batches(list(tables))

    def converted(name: str) -> Any:
        column = table[name]
        if pa.types.is_large_string(column.type) or pa.types.is_dictionary(column.type):
            return pd.array(column.cast(pa.large_string()), pd.StringDtype("pyarrow"))
        if pa.types.is_integer(column.type) and name.endswith(("label", "old", "new")):
            return pd.Int64Dtype().__from_arrow__(column)
        return column.to_numpy(zero_copy_only=False, writable=True)

    return pd.DataFrame({name: converted(name) for name in table.schema.names})


def _frame(partitions: Sequence[Any], empty: Any) -> Any:
    import dask.dataframe as dd

    return dd.from_delayed(partitions, meta=to_pandas(empty), verify_meta=False)


def predictions(version: Version, options: ExportOptions, room: int) -> Any:
    rows, finish = Predictions(method_of(version), options), as_given(version)
    parts, first = [], 0
    for stretch in rows.stretches(room, rows.method.listed(options)):
        parts.append(delayed(partial(_predicted, finish, rows, stretch, first))())
        first += len(stretch)
    return _frame(parts, finish(empty_table(rows.method, options)))


def _predicted(finish: Callable[[Any], Any], rows: Predictions, stretch: Any, first: int) -> Any:
    converted = to_pandas(finish(rows.table_of(stretch)))
    converted.index += first
    return converted


def edges(version: Version) -> Any:
    no_ids = empty_table(method_of(version), ExportOptions())["id"]
    empty = as_table({"source": no_ids, "target": no_ids, "weight": from_numbers(np.empty(0))})
    read = delayed(partial(_edge_table, version))
    return _frame([read(block) for block in version.blocks], empty)


def _edge_table(version: Version, block: int) -> Any:
    """Return the edges whose earlier node is in the block."""
    graph, rows = read_graph(version, block, keep=False), Selection.of_block(version, block)
    sources, (others, targets) = graph.entry_rows, np.unique(graph.indices, return_inverse=True)
    once = rows.read(Field.RANK)[sources] < version.column(Field.RANK).rows(others)[targets]
    columns = {
        "source": take_ids(ids_of(rows), sources[once]),
        "target": take_ids(ids_at(version, others), targets[once]),
        "weight": from_numbers(graph.values[once].astype(float)),
    }
    return to_pandas(as_table(columns))


def scores(version: Version, room: int) -> Any:
    import dask.array as da

    method = method_of(version)
    if not method.has_scores:
        method.refuse("scores")
    nodes, classes = version.nodes, len(method.classes)
    dtype = method.scores(Selection(version, np.empty(0, int))).dtype
    rows = max(1, min(room // 2, 2**28) // (classes * dtype.itemsize))
    chunks = []
    for start in range(0, nodes, rows):
        read = delayed(partial(_score_rows, method, start, start + rows))
        chunks.append(da.from_delayed(read(), (min(rows, nodes - start), classes), dtype))
    return da.concatenate(chunks)


def _score_rows(method: Method, start: int, stop: int) -> Array:
    return method.scores(Selection(method.version, input_order(method.version, start, stop)))
