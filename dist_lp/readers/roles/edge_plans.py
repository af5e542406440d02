"""The read plan of edges, whatever holds them: a table, an adjacency matrix or a network."""

import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, note
from dist_lp.ids import (
    TEXT,
    Ids,
    concat_ids,
    find,
    from_numbers,
    from_texts,
    row_ids,
    take_ids,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.cells import (
    Cells,
    IdColumn,
    Known,
    NotANumberError,
    given_ids,
    integer_ids,
    is_marked,
    numbers,
    weights_of,
)
from dist_lp.readers.formats.frames import column_table, matrix_table
from dist_lp.readers.formats.matrices import MatrixPlan, sliced
from dist_lp.readers.formats.networks import open_network
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.names import Expected, name_of
from dist_lp.readers.roles.edge_columns import EdgeColumns, edge_columns, read_amounts
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Table, Tally

_NAME = "the edges"
_LEAST_WEIGHT = 1e-30  # so that a far node keeps its edges
_WEIGHT_FIX = "Mend it, or ignore the weights with --weight-column none."
_SAMPLE_NODES = 30


class EdgeValues(NamedTuple):
    weights: Array | None
    kinds: Ids | None = None
    amounts: Array | None = None  # a row for each edge


EdgeCells = tuple[Cells, Cells, EdgeValues]  # sources, targets, and the rest


@dataclass(frozen=True)
class EdgePlan:
    """`graph` says how distances become weights. Without it, the values are the weights."""

    rows: Table | MatrixPlan
    options: ReadOptions
    chunk_bytes: int
    columns: EdgeColumns = field(default_factory=EdgeColumns)
    first: int = 0  # the id of a matrix's first row and column
    nodes: Ids | None = None  # those that the source lists, with an edge or without
    graph: GraphOptions | None = None
    asked: GraphOptions | None = None  # `graph` before its gamma was found

    @property
    def name(self) -> str:
        return self.rows.name

    @property
    def weighted(self) -> bool:
        return self.columns.schema.weighted

    @property
    def two_kinds(self) -> bool:
        """Whether the headers suggest a two-sided graph that is not read as one."""
        table = self.rows
        settled = self.options.bipartite or self.options.same_nodes
        if settled or not isinstance(table, Table) or table.nameless:
            return False
        return names.two_kinds([table.heading(end) for end in self.columns.ends])

    def has_column(self, name: str) -> bool:
        return isinstance(self.rows, Table) and self.rows.locate(name) is not None

    def split(self, size: int) -> list["EdgePlan"]:
        """Return a plan for each partition of about `size` bytes."""
        return [replace(self, rows=part, nodes=None) for part in self.rows.split(size)]

    def read(self, tally: Tally, known: Known = ()) -> Iterator[EdgeCells]:
        """Yield the edges as they are listed, with self-loops, repeats and weights of zero."""
        for sources, targets, values in self.listed(tally):
            if self.options.bipartite:
                ends = sides.edge_ends(_ids(sources, known), _ids(targets, known))
                sources, targets = map(_with_ids, (sources, targets), ends)
            if self.graph is not None and values.weights is not None:
                values = values._replace(weights=_weights(values.weights, self.graph))
            yield sources, targets, values

    def has_node(self, ids: Ids) -> bool:
        """Tell whether an end of an edge is one of these texts. Edges of numbers have none."""
        with closing(self.listed(Tally())) as chunks:
            for number, ends in enumerate(chunk[:2] for chunk in chunks):
                if not number and all(integer_ids(cells) is not None for cells in ends):
                    return False
                if any((find(ids, given_ids(cells)) >= 0).any() for cells in ends):
                    return True
        return False

    def listed(self, tally: Tally) -> Generator[EdgeCells, None, None]:
        """Yield the ends and the values as the source has them."""
        if isinstance(self.rows, MatrixPlan):
            yield from self._entries(self.rows)
            return
        columns = self.columns
        optional = [column for column in (columns.weight, columns.kind) if column is not None]
        for chunk in self.rows.chunks([*columns.ends, *optional, *columns.amounts], tally):
            if (mark := self.options.missing_node) is not None:
                kept = np.flatnonzero(~(is_marked(chunk[0], [mark]) | is_marked(chunk[1], [mark])))
                tally.skipped += len(chunk[0]) - len(kept)
                chunk = [cells.take(kept) for cells in chunk]
            if len(chunk[0]):
                yield chunk[0], chunk[1], self._values(chunk[2:])

    def _values(self, cells: list[Cells]) -> EdgeValues:
        weights = None
        if self.weighted:
            read = _distances if self.options.distances else partial(weights_of, fix=_WEIGHT_FIX)
            weights = read(cells.pop(0))
        kinds = None if self.columns.kind is None else _kinds(cells.pop(0))
        amounts = list(map(read_amounts, cells, self.columns.readings))
        return EdgeValues(weights, kinds, np.column_stack(amounts) if amounts else None)

    def _entries(self, matrix: MatrixPlan) -> Iterator[EdgeCells]:
        others = matrix.shape[1] + self.options.bipartite
        nearest = None if self.graph is None else self.graph.neighbours(others)
        found = _matrix_entries(matrix, self.chunk_bytes, nearest, self.options)
        for rows, columns, values in found:
            rows, columns = rows + self.first, columns + self.first
            wrong = ~((values >= 0) & (values < np.inf))
            if self.weighted and wrong.any():
                at = wrong.argmax()
                raise InputError(
                    f"{self.name}, row {rows[at]}, column {columns[at]} holds {values[at]}, "
                    f"but a weight must be finite and not negative. {_WEIGHT_FIX}"
                )
            named = matrix.ids
            ends = [
                from_numbers(e) if named is None else take_ids(named, e) for e in (rows, columns)
            ]
            sources, targets = (Cells(end, "", self.name, rows) for end in ends)
            yield sources, targets, EdgeValues(values if self.weighted else None)


def _distances(cells: Cells) -> Array:
    """An infinite distance is no edge, as in a matrix."""
    with suppress(NotANumberError):
        if ((distances := numbers(cells).astype(np.float64)) >= 0).all():
            return distances
    return weights_of(cells, _WEIGHT_FIX, "distance")


def _kinds(cells: Cells) -> Ids:
    """An empty cell is a kind of its own."""
    return cells.values.cast(TEXT).fill_null("")


def _ids(cells: Cells, known: Known) -> Ids:
    whole = integer_ids(cells, known)
    return given_ids(cells) if whole is None else whole


def _with_ids(cells: Cells, ids: Ids) -> Cells:
    return replace(cells, values=ids, written=False)


def _weights(distances: Array, graph: GraphOptions) -> Array:
    weights: Array = np.ones(len(distances))
    if graph.weights == "cosine":
        weights = np.maximum(1 - distances, 0)
    elif graph.weights != "binary":
        with np.errstate(over="ignore"):
            weights = np.maximum(np.exp(-(graph.gamma or 1) * distances**2), _LEAST_WEIGHT)
    return np.where(distances < np.inf, weights, 0)


def plan_edges(
    source: Any,
    workspace: Workspace,
    graph: GraphOptions | None = None,
    stored: EdgeSchema | None = None,
) -> EdgePlan:
    """Look at a sample of the source. Distances take one whole pass, unless `graph` has gamma.

    `stored` is the schema of the store that the edges are for.
    """
    rows, nodes = _open(source, workspace)
    options = workspace.options
    if isinstance(rows, Table) and any(re.match(r"%\s*bip\b", line) for line in rows.comments):
        options = replace(options, bipartite=True)  # as KONECT marks a two-sided graph
    if stored is not None:
        if options.directed and not stored.directed:
            raise InputError("The store keeps no directions. To have them, fit again.")
        options = replace(options, directed=stored.directed, same_nodes=True)
    plan = EdgePlan(rows, options, workspace.chunk_bytes, nodes=nodes)
    if isinstance(rows, MatrixPlan):
        plan = _of_matrix(plan, rows, workspace)
    elif rows.width:
        columns = edge_columns(rows, options, stored)
        is_added = stored is not None and graph is not None
        if is_added and columns.distances and not options.distances:
            raise InputError(
                f"{rows.name} holds distances, and the store's edges did not. Give weights, or "
                "pass --weight-column none."
            )
        options = replace(options, distances=options.distances or columns.distances)
        if columns.weight is None and rows.headed(["value"]) is not None:  # nor in later files
            options = replace(options, weight_column="none")
        plan = replace(plan, columns=columns, options=options)
    else:
        return replace(plan, rows=replace(rows, partitions=()))
    if options.bipartite and nodes is not None:
        plan = replace(plan, nodes=None)  # a network does not say on which side a lone node is
    if not options.distances or (graph is None and not plan.weighted):  # edges to be removed
        return plan
    return _of_distances(plan, graph or GraphOptions())


def _open(source: Any, workspace: Workspace) -> tuple[Table | MatrixPlan, Ids | None]:
    if network := open_network(source, _NAME, workspace):
        nodes = IdColumn()
        for (cells,) in network.nodes.chunks([0]):
            nodes.add(cells)
        return network.edges, nodes.finish()
    if _is_columns(source):
        columns = [part.to_numpy() if hasattr(part, "iloc") else part for part in source]
        return column_table(_NAME, None, columns, workspace.chunk_bytes), None
    if matrix := open_matrix(source, _NAME, workspace):
        return _as_edge_list(matrix, workspace) or matrix, None
    options = workspace.options
    named = options.source_column, options.target_column, options.weight_column, options.kind_column
    expected = Expected("edges", (*names.SOURCE, *names.TARGET, "weight", "distance"), named)
    table = open_table(source, expected, workspace)
    return _as_adjacency(table, workspace) or table, None


def _of_matrix(plan: EdgePlan, matrix: MatrixPlan, workspace: Workspace) -> EdgePlan:
    shape, options = matrix.shape, plan.options
    if (
        len(shape) != 2
        or matrix.dtype.kind not in "biuf"
        or not (options.bipartite or shape[0] == shape[1])
    ):
        raise InputError(
            f"Edges are a square matrix of real weights, or rows of (source, target[, weight]), "
            f"but {matrix.name} is an array of {matrix.dtype} with the shape {shape}. If each "
            "column is an edge, transpose it. If rows and columns are two sets of nodes, pass "
            "--bipartite."
        )
    workspace.require(16 * max(shape), f"The {max(shape):,} nodes of {matrix.name}")
    if not (options.distances or options.weight_column or options.bipartite):
        _refuse_distances(matrix)
    weighted = names.name_of(options.weight_column or "") != "none"
    plan = replace(plan, columns=EdgeColumns(schema=EdgeSchema(options.directed, weighted)))
    return _counted_from(plan, matrix, 1 if matrix.symmetry else 0)


def _counted_from(plan: EdgePlan, matrix: MatrixPlan, first: int) -> EdgePlan:
    ends = [row_ids(first, first + n) if matrix.ids is None else matrix.ids for n in matrix.shape]
    if plan.options.bipartite:
        ends[0] = concat_ids(list(map(sides.on_side, ends, sides.SIDES)))
    return replace(plan, first=first, nodes=ends[0])


def matched_to(plan: EdgePlan, is_listed: Callable[[Ids], Array]) -> EdgePlan:
    """Matrix Market counts from 1. Labels for a node 0 can only be counting as SciPy does."""
    if not plan.first or not isinstance(plan.rows, MatrixPlan):
        return plan
    ends = from_numbers(np.array([0, plan.rows.shape[0]]))
    zero, last = is_listed(sides.named(ends, plan.options))
    if not zero or last:
        return plan
    note(f"The nodes of {plan.name} are counted from 0, as the other inputs count them.")
    return _counted_from(plan, plan.rows, 0)


def without_node(plan: EdgePlan, mark: str) -> EdgePlan:
    """Leave out the rows that have this id, and their distances."""
    plan = replace(plan, options=replace(plan.options, missing_node=mark))
    return plan if plan.asked is None else _of_distances(plan, plan.asked)


def _of_distances(plan: EdgePlan, graph: GraphOptions) -> EdgePlan:
    """Unless gamma is given, it is 1 over the mean of the squared distances."""
    if not plan.weighted:
        listing = plan.rows.listing() if isinstance(plan.rows, Table) else ""
        raise InputError(
            f"--distances needs a column of distances, and {plan.name} has none. {listing} "
            "Name it with --weight-column."
        )
    plan = replace(plan, graph=graph, asked=graph)
    if graph.gamma is not None or graph.weights in ("binary", "cosine"):
        return plan
    count, total = 0, 0.0
    for *_, values in plan.listed(Tally()):
        if (distances := values.weights) is not None:
            distances = distances[distances < np.inf]
            count, total = count + len(distances), total + float(distances @ distances)
    return replace(plan, graph=replace(graph, gamma=count / total if 0 < total < np.inf else 1.0))


def _is_columns(source: Any) -> bool:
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


def _as_edge_list(matrix: MatrixPlan, workspace: Workspace) -> Table | None:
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


def _as_adjacency(table: Table, workspace: Workspace) -> MatrixPlan | None:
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


def _matrix_entries(
    matrix: MatrixPlan, chunk_bytes: int, nearest: int | None, options: ReadOptions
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


def _refuse_distances(matrix: MatrixPlan) -> None:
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
