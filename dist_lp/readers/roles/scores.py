"""Class scores from another model, which a fit can start from."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.ids import Ids, from_texts
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.cells import weights_of, whole_numbers
from dist_lp.readers.formats.frames import matrix_table
from dist_lp.readers.formats.matrices import MatrixPlan, stacked
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.names import Expected
from dist_lp.readers.roles.columns import score_columns
from dist_lp.readers.roles.features import Features
from dist_lp.readers.roles.ids import KeptIds, kept_nodes, require_distinct
from dist_lp.readers.roles.matching import Rows, matched, node_ids
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace, read_partitions
from dist_lp.readers.table import RowAccount, Table, Tally

_FIX = "Give an id and a probability for each class, and name other columns in --drop-columns."


@dataclass(frozen=True)
class Scores:
    """A row of float64 `values` for each of `ids`, with a column for each class.

    `classes` is None unless they are named. The row of an id that is no node is to be left out.
    """

    ids: RowIds
    classes: Ids | None
    values: Features


def read_scores(source: Any, workspace: Workspace, nodes: Nodes) -> tuple[Scores, RowAccount]:
    table = _open(source, workspace)
    roles, portable = score_columns(table, workspace.options), table.portable
    portable = portable and workspace.workers_see(source)
    keys = sides.NodeColumn(table, roles["id"], workspace.options).columns
    sorter = workspace.sorter(portable)
    read = partial(_keep_scores, sorter.scratch, keys, roles.free)
    parts, skipped = read_partitions(read, table, workspace, in_tasks=portable)
    if not (pieces := [piece for _, own in parts for piece in own]):
        raise InputError(f"There are no rows in {table.name}. Give the scores of some nodes.")
    values = Features(
        stacked(table.name, pieces), None, FeatureSchema(len(roles.free)), portable=portable
    )
    if roles["id"] is None:
        ids = node_ids(Rows(table.name, values.rows), nodes)
    else:
        ids = kept_nodes([own for own, _ in parts], sorter, workspace)
        require_distinct(ids, table.name)
    used = ids.rows
    if nodes.unknown != "a node" and (nodes.search or not ids.equals(nodes.ids())):
        spelled, are_nodes = matched(table.name, ids.read(), nodes)
        ids, used = RowIds.of(spelled), int(are_nodes.sum())
        require_distinct(ids, table.name)  # `54` and `0054` are one id now
    counted = RowAccount(table.name, "scores", used, skipped=skipped + ids.rows - used)
    return Scores(ids, _classes(table, roles.free), values), counted


def _keep_scores(
    scratch: Scratch, keys: list[int], columns: list[int], table: Table, tally: Tally
) -> tuple[KeptIds, list[MatrixPlan]]:
    ids, pieces = KeptIds(scratch), []
    for chunk in table.chunks(keys + columns, tally):
        if keys:
            ids.add(*chunk[: len(keys)])
        block = np.column_stack([weights_of(cells, _FIX, "score") for cells in chunk[len(keys) :]])
        read = partial(_kept_block, scratch, scratch.put(block))
        pieces.append(MatrixPlan(table.name, block.shape, block.dtype, read))
    return ids, pieces


def _kept_block(scratch: Scratch, handle: Handle, _rows: int) -> Iterator[Array]:
    return iter(scratch.get(handle))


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
