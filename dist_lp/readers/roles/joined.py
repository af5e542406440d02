"""A user's own table, whose columns are added to the rows of an export by id."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.execution.scratch import writing
from dist_lp.ids import take_ids
from dist_lp.readers import sides
from dist_lp.readers.formats.opening import open_table
from dist_lp.readers.roles.columns import expected_features, feature_columns
from dist_lp.readers.roles.feature_columns import without_restarting_index
from dist_lp.readers.roles.ids import KeptIds, column_ids, kept_nodes, require_distinct
from dist_lp.readers.roles.matching import Rows, check_order, may_be_respelled, node_ids, respelled
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace


class JoinedTable:
    """Keeps the ids in scratch space, and the other columns in temporary Arrow files.

    Cells of a text file stay as they were written.
    """

    def __init__(self, source: Any, workspace: Workspace, nodes: Nodes) -> None:
        schema = nodes.schema
        expected = expected_features(workspace.options, True, schema)  # as `fit` finds a header
        table = open_table(source, replace(expected, kind="joined rows"), workspace)
        ids_in = partial(column_ids, workspace, False)
        table = without_restarting_index(table, ids_in)
        stored = schema.id_name if schema else None
        key = feature_columns(table, workspace.options, has_labels=False, stored_id=stored)["id"]
        table = table.numbered() if key is None else table
        keys = sides.NodeColumn(table, key, workspace.options).columns
        sorter = workspace.sorter(in_tasks=True)
        ids = KeptIds(sorter.scratch)
        others = sorted({*table.others(*keys), *table.folder_columns})
        titles = [table.header[c] if table.header else f"column{c + 1}" for c in others]
        self.name, self._paths = table.name, []
        lengths, empties, size = [], [], 0
        for chunk in table.chunks(keys + others) if others else ():
            if keys:
                ids.add(*chunk[: len(keys)])
            cells = pa.table([column.values for column in chunk[len(keys) :]], titles)
            self._paths.append(_stored(cells, workspace))
            lengths.append(len(cells))
            empties.append(cells.schema.empty_table())
            size += cells.nbytes
        if not self._paths:
            raise InputError(f"{table.name} has nothing to join. Give rows of ids and columns.")
        self._empty = pa.concat_tables(empties, promote_options="permissive").combine_chunks()
        self._starts = np.cumsum([0, *lengths])
        rows = int(self._starts[-1])
        if keys:
            self.ids = kept_nodes([ids], sorter, workspace)
            some = self.ids.sample()
            if may_be_respelled(take_ids(some, nodes.find(some) < 0), nodes):
                self.ids = RowIds.of(respelled(self.ids.read(), nodes.ids()))
            require_distinct(self.ids, table.name)
        elif nodes.numbered and nodes.texts_of is None:
            self.ids = RowIds.numbers(0, rows)
            check_order(table, self.ids, nodes)
        else:
            nodes = nodes if nodes.numbered else replace(nodes, count=None, order=_no_order)
            listed = Rows(table.name, rows, table=table, others=others, column_ids=ids_in)
            self.ids = node_ids(listed, nodes)
        self.row_bytes = 1 + size // rows

    def take(self, places: Any) -> pa.Table:
        """Return the rows at `places`, with empty cells for -1."""
        found = np.flatnonzero(places >= 0)
        found = found[np.argsort(places[found], kind="stable")]
        shares = np.split(places[found], np.searchsorted(places[found], self._starts[1:-1]))
        pieces = zip(self._paths, shares, self._starts, strict=False)
        taken = [_rows_of(path, share - start) for path, share, start in pieces if len(share)]
        back = np.zeros(len(places), np.int64)
        back[found] = np.arange(len(found))
        rows = pa.concat_tables([self._empty, *taken], promote_options="permissive")
        return rows.take(pa.array(back, mask=places < 0))


def _no_order(name: str, rows: int) -> RowIds:
    raise InputError(
        f"{name} has no column of ids, and the store's ids are not row numbers. "
        "Name its column of ids with --id-column."
    )


def _stored(rows: pa.Table, workspace: Workspace) -> str:
    with writing(path := workspace.new_path()) as file, pa.ipc.new_file(file, rows.schema) as out:
        out.write_table(rows)
    return str(path)


def _rows_of(path: str, places: Any) -> pa.Table:
    """Mapped pages count as memory in use, so a file is mapped only while rows are copied."""
    with pa.memory_map(path) as mapped:
        return pa.ipc.open_file(mapped).read_all().take(places)
