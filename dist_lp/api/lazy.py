"""A version's contents as Dask collections, which read the store when they are computed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.export.predictions import Predictions, empty_table
from dist_lp.graph.from_edges import StoredEdges
from dist_lp.ids import from_numbers, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method, as_table
from dist_lp.methods.choice import method_of
from dist_lp.model.nodes import input_order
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


def frame(
    load: Callable[[], Any], table: Callable[[Any, Any], Any], parts: Sequence[Any], empty: Any
) -> Any:
    """Return a DataFrame with a partition of the batches `table(load(), part)` for each part."""
    import dask.dataframe as dd

    loaded = delayed(load)()
    partitions = [delayed(partial(_partition, table, part))(loaded) for part in parts]
    return dd.from_delayed(partitions, meta=to_pandas(empty), verify_meta=False)


def _partition(table: Callable[[Any, Any], Any], part: Any, loaded: Any) -> Any:
    converted = to_pandas(*table(loaded, part))
    converted.index += part.start if isinstance(part, slice) else 0
    return converted


def predictions(version: Version, options: ExportOptions, room: int) -> Any:
    rows, finish = Predictions(method_of(version), options), as_given(version)
    table, empty = partial(_finished, finish, rows), finish(empty_table(rows.method, options))
    return frame(rows.order, table, rows.stretches(room), empty)


def _finished(finish: Callable[[Any], Any], rows: Predictions, order: Array, stretch: slice) -> Any:
    return [finish(rows.table_at(order[stretch]))]


def edges(version: Version) -> Any:
    no_ids = empty_table(method_of(version), ExportOptions())["id"]
    empty = as_table({"source": no_ids, "target": no_ids, "weight": from_numbers(np.empty(0))})
    return frame(partial(StoredEdges.of, version), _edge_table, version.blocks, empty)


def _edge_table(stored: StoredEdges, block: int) -> Any:
    sources, targets, weights = stored.of_block(block)
    ends = {"source": take_ids(stored.ids, sources), "target": take_ids(stored.ids, targets)}
    return [as_table({**ends, "weight": from_numbers(weights.astype(float))})]


def scores(version: Version, room: int) -> Any:
    import dask.array as da

    method = method_of(version)
    if not method.has_scores:
        method.refuse("scores")
    nodes, classes = version.nodes, len(method.classes)
    dtype = method.scores(Selection(version, np.empty(0, int))).dtype
    rows = max(1, min(room // 2, 2**28) // (classes * dtype.itemsize))
    order = delayed(partial(input_order, version))()
    chunks = []
    for start in range(0, nodes, rows):
        read = partial(_score_rows, method, slice(start, start + rows))
        chunks.append(
            da.from_delayed(delayed(read)(order), (min(rows, nodes - start), classes), dtype)
        )
    return da.concatenate(chunks)


def _score_rows(method: Method, stretch: slice, order: Array) -> Array:
    return method.scores(Selection(method.version, order[stretch]))
