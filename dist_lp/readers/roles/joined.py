"""A user's own table, whose columns are added to the rows of an export by id."""

from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import row_ids
from dist_lp.readers import names, sides
from dist_lp.readers.formats.sources import open_table
from dist_lp.readers.roles.ids import require_distinct
from dist_lp.readers.roles.label_columns import shared_id_column
from dist_lp.readers.workspace import Workspace, writing


class JoinedTable:
    """Holds the ids in memory, and the other columns in a temporary Arrow file that is mapped.

    Cells of a text file stay as they were written. Rows without ids are numbered from 0.
    """

    def __init__(self, source: Any, workspace: Workspace) -> None:
        expected = names.Expected("joined rows", names.ID, (workspace.options.id_column,))
        table = open_table(source, expected, workspace)
        key = shared_id_column(table, workspace.options, False)
        ids = sides.NodeColumn(table, key, workspace.options)
        others = sorted({*table.others(*ids.columns), *table.folder_columns})
        titles = [table.header[c] if table.header else f"column{c + 1}" for c in others]
        self.name, self.numbered, self._chunks = table.name, key is None, []
        for chunk in map(ids.add, table.chunks(ids.columns + others)) if others else ():
            self._chunks.append(_mapped(pa.table([c.values for c in chunk], titles), workspace))
        if not self._chunks:
            raise InputError(f"{table.name} has nothing to join. Give rows of ids and columns.")
        self._starts = np.cumsum([0, *map(len, self._chunks)])
        rows = int(self._starts[-1])
        listed = ids.finish(workspace.known)
        self.ids = row_ids(0, rows) if listed is None else require_distinct(listed, table.name)
        self.row_bytes = 1 + sum(chunk.nbytes for chunk in self._chunks) // rows

    def take(self, places: Any) -> pa.Table:
        """Return the rows at `places`, with empty cells for -1."""
        found = np.flatnonzero(places >= 0)
        found = found[np.argsort(places[found], kind="stable")]
        shares = np.split(places[found], np.searchsorted(places[found], self._starts[1:-1]))
        pieces = zip(self._chunks, shares, self._starts, strict=False)
        taken = [chunk.take(share - start) for chunk, share, start in pieces]
        back = np.zeros(len(places), np.int64)
        back[found] = np.arange(len(found))
        rows = pa.concat_tables(taken, promote_options="permissive")
        return rows.take(pa.array(back, mask=places < 0))


def _mapped(rows: pa.Table, workspace: Workspace) -> pa.Table:
    with writing(path := workspace.new_path()) as file, pa.ipc.new_file(file, rows.schema) as out:
        out.write_table(rows)
    with pa.memory_map(str(path)) as mapped:
        return pa.ipc.open_file(mapped).read_all()
