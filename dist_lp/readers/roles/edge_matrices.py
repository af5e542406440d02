"""Arrays and square tables as edges: a list of edges, or an adjacency matrix."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import find, from_texts
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import IdColumn, NotANumberError, numbers
from dist_lp.readers.formats.frames import column_table, matrix_table
from dist_lp.readers.formats.matrices import Stored, sliced
from dist_lp.readers.names import name_of
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Table

WEIGHT_FIX = "Mend it, or ignore the weights with --weight-column none."
_SAMPLE_NODES = 30


def is_columns(source: Any) -> bool:
    """Whether it is (sources, targets) or (sources, targets, weights), and not a few edges."""
    if not isinstance(source, tuple | list) or len(source) not in (2, 3):
        return False
    first = source[0]
    if isinstance(first, tuple):  # as zip(*pairs) gives them. Shorter ones may be rows.
        return len(first) > (3 if isinstance(source, tuple) else 4)
    if not all(isinstance(part, list | range) or hasattr(part, "__array__") for part in source):
        return False
    mixed = isinstance(first, list) and len(set(map(type, first[:3]))) > 1
    return len(first) > 3 or not (mixed or (isinstance(source, list) and isinstance(first, list)))


def as_edge_list(matrix: Stored, workspace: Workspace) -> Table | None:
    """Return a dense array as a table if its rows, or its columns, are edges."""
    if matrix.entries is not None or matrix.symmetry or len(matrix.shape) != 2:
        return None
    (height, width), options = matrix.shape, workspace.options
    weight = name_of(options.weight_column or "")
    has_weights = options.distances or weight not in ("", "none")
    if height == 2 and width > 2 and not (width == 3 and has_weights):
        ends = matrix.load(workspace)
        whole = ends.dtype.kind != "f" or np.array_equal(ends, ends.round())
        if whole and (width > 3 or ends.dtype.kind in "iu"):
            if width == 3 and not weight:
                raise InputError(
                    f"{matrix.name} has the shape (2, 3). If its columns are three edges, pass "
                    "--weight-column none. If its rows are two, pass --weight-column 3."
                )
            return column_table(matrix.name, None, list(ends), workspace.chunk_bytes)
    if width not in (2, 3):
        return None
    square = height == width == 3 and matrix.dtype.kind in "biuf"
    if square and not matrix.load(workspace).diagonal().any():  # as edges, the last would weigh 0
        return None
    return matrix_table(matrix, workspace.chunk_bytes)


def as_adjacency(table: Table, workspace: Workspace) -> Stored | None:
    """Return a table as a matrix if its rows are named as its columns.

    A square table without names is a matrix if it is symmetric, or if its diagonal is zero.
    """
    options, nameless = workspace.options, table.nameless
    named_rows = 0 if table.row_names is None and not nameless else table.row_names
    columns = table.others(named_rows)
    count = len(columns)
    if count < 2 + nameless or options.source_column or (nameless and options.weight_column):
        return None
    header = list(map(table.heading, columns))
    firsts = table.head(named_rows or 0)
    if len(firsts) > count or not (nameless or (firsts and set(firsts) <= set(header))):
        return None
    if not all(map(table.holds_numbers, columns[:3])) and nameless:
        return None
    ids, blocks, rows = IdColumn(), [np.empty((0, count))], 0
    for chunk in table.chunks(columns + ([] if named_rows is None else [named_rows])):
        if named_rows is not None:
            ids.add(chunk.pop())
        if (rows := rows + len(chunk[0])) > count:
            return None
        workspace.require(16 * rows * count, table.name, "Save the matrix as .npy.")
        try:
            blocks.append(np.column_stack([numbers(cells) for cells in chunk]))
        except NotANumberError as error:
            if nameless:
                return None
            raise InputError(f"{error} An adjacency matrix holds only names and numbers.") from None
    square = np.concatenate(blocks)
    square[np.isnan(square)] = np.inf if options.distances else 0
    if rows < count:
        return None
    if nameless:
        adjacent = not square.diagonal().any() or (count > 3 and np.allclose(square, square.T))
        return sliced(square, table.name) if adjacent else None
    nodes = ids.finish()
    order = find(from_texts(header), nodes)
    if not np.array_equal(np.sort(order), np.arange(count)):
        raise InputError(
            f"The rows of {table.name} are not named as its columns are. Name them alike."
        )
    return replace(sliced(square[:, order], table.name), ids=nodes)


def entries(
    matrix: Stored, chunk_bytes: int, nearest: int | None, options: ReadOptions
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield rows, columns and values. Of dense distances, each row gives its `nearest` others."""
    from scipy.sparse import coo_array, tril

    (height, width), start = matrix.shape, matrix.first_row
    row_bytes = 16 * (width if matrix.entries is None else matrix.entries // max(height, 1)) + 16
    for block in matrix.blocks(max(chunk_bytes // row_bytes, 1)):
        values = block.astype(np.float64)
        if nearest is not None and matrix.entries is None:
            found = _nearest(values, None if options.bipartite else start, nearest)
        elif matrix.symmetry == "symmetric" and not (options.bipartite or options.directed):
            found = tril(coo_array(values), start)  # count them as the file does
        else:
            found = coo_array(values)
        yield found.row + np.int64(start), found.col.astype(np.int64), found.data
        start += block.shape[0]


def _nearest(distances: Array, start: int | None, count: int) -> Any:
    """An infinite distance is no edge. A NaN is kept, so that it is refused."""
    from scipy.sparse import coo_array

    if start is not None:
        np.fill_diagonal(distances[:, start:], np.inf)
    count = min(count, distances.shape[1])
    columns = np.argpartition(np.nan_to_num(distances, nan=-1), count - 1)[:, :count].ravel()
    rows = np.arange(len(distances)).repeat(count)
    kept = distances[rows, columns] != np.inf
    rows, columns = rows[kept], columns[kept]
    return coo_array((distances[rows, columns], (rows, columns)), distances.shape)


def refuse_distances(matrix: Stored) -> None:
    """Distances are 0 only on the diagonal, and their roots keep the triangle inequality."""
    if matrix.entries is not None or matrix.shape[0] < 3:
        return
    corner = next(matrix.blocks(_SAMPLE_NODES))[:_SAMPLE_NODES].astype(np.float64)
    corner = corner[:, : len(corner)]
    others = corner[~np.eye(len(corner), dtype=bool)]
    if (
        len(corner) < 3
        or not np.allclose(corner.diagonal(), 0, atol=1e-6)
        or not (others >= 0).all()
    ):
        return
    roots = np.sqrt(np.abs(corner))
    metric = (roots[:, None, :] <= roots[:, :, None] + roots[None, :, :] + 1e-3 * roots.max()).all()
    if metric and np.ptp(others[others > 0] if others.any() else others) > 0:
        raise InputError(
            f"{matrix.name} looks like a matrix of distances, and as weights its farthest pair "
            "would weigh most. If it holds distances, pass --distances. If it holds weights, pass "
            "--weight-column weight."
        )
