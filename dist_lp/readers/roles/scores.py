"""Class scores from another model, which a fit can start from."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_lp.errors import InputError
from dist_lp.ids import Ids, from_texts, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.cells import weights_of, whole_numbers
from dist_lp.readers.formats.frames import matrix_table
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.names import Expected
from dist_lp.readers.roles.columns import score_columns
from dist_lp.readers.roles.ids import require_distinct
from dist_lp.readers.roles.matching import Rows, matched, node_ids
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import RowAccount, Table, Tally

_FIX = "Give an id and a probability for each class, and name other columns in --drop-columns."


@dataclass(frozen=True)
class Scores:
    """`matrix[i, c]` is the float64 score of `ids[i]` for `classes[c]`, if they are named."""

    ids: Ids
    classes: Ids | None
    matrix: Array


def read_scores(source: Any, workspace: Workspace, nodes: Nodes) -> tuple[Scores, RowAccount]:
    table = _open(source, workspace)
    options = workspace.options
    roles = score_columns(table, options)
    id_column, columns = roles["id"], roles.free
    listed, tally = sides.NodeColumn(table, id_column, options), Tally()
    blocks, rows = [np.empty((0, len(columns)))], 0
    for chunk in map(listed.add, table.chunks(listed.columns + columns, tally)):
        blocks.append(np.column_stack([weights_of(cells, _FIX, "score") for cells in chunk]))
        rows += len(chunk[0])
        workspace.require(16 * rows * len(columns), f"The scores in {table.name}")
    if not rows:
        raise InputError(f"There are no rows in {table.name}. Give the scores of some nodes.")
    if (ids := listed.finish(workspace.known)) is not None:
        require_distinct(RowIds.of(ids), table.name)
    ids, known = matched(table.name, node_ids(Rows(table.name, rows, ids), nodes).read(), nodes)
    scores = Scores(take_ids(ids, known), _classes(table, columns), np.concatenate(blocks)[known])
    used = len(scores.ids)
    return scores, RowAccount(table.name, "scores", used, skipped=tally.skipped + rows - used)


def _open(source: Any, workspace: Workspace) -> Table:
    matrix = open_matrix(source, "the scores", workspace)
    if matrix is None:
        return open_table(source, Expected("scores", names.ID), workspace)
    if len(matrix.shape) != 2 or matrix.entries is not None:
        raise InputError(f"Give {matrix.name} as a dense array of nodes by classes.")
    return matrix_table(matrix, workspace.chunk_bytes)


def _classes(table: Table, columns: list[int]) -> Ids | None:
    if table.header is None:
        return None
    header = [table.header[column] for column in columns]
    if len(set(header)) < len(header) or not all(header):
        raise InputError(
            f"{table.name} must head each column with its own class. {table.listing()}"
        )
    whole = whole_numbers(from_texts(header))
    return from_texts(header) if whole is None else whole
