"""Blocks of the weight matrix W: reading them, writing them, and changing some edges."""

from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.errors import InputError
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.solvers.linear import or_one
from dist_lp.storage.draft import Draft
from dist_lp.storage.rows import Ragged

GRAPH_FIELDS = (Field.GRAPH, Field.DEGREE)
_SINGLE_RANGE = (1e-30, 1e30)
_FEW_ROWS = 1 / 16  # of W, which the client changes itself. More are left to a task a block.
_ROW_COPIES = 8


class GraphBlock(NamedTuple):
    """Some rows of W, often a block's, as CSR. Columns are slots, in rising order within a row."""

    indptr: Array
    indices: Array
    weights: Array  # empty when every weight is 1

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self)

    @property
    def values(self) -> Array:
        """The weight of each entry."""
        return self.weights if len(self.weights) else np.ones(len(self.indices), np.float32)

    @property
    def entry_rows(self) -> Array:
        """The row of each entry, counted from the block's first."""
        return np.repeat(np.arange(len(self.indptr) - 1, dtype=np.int32), np.diff(self.indptr))


def read_graph(version: Version, block: int, *, keep: bool = True) -> GraphBlock:
    """Return a block's rows of W. A block that is new has none yet."""
    if not version.column(Field.GRAPH).has(block):
        return GraphBlock(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    rows = version.column(Field.GRAPH).block(block, keep=keep)
    return GraphBlock(rows.offsets, rows.entries, rows.weights)


def graph_rows(version: Version, slots: Array) -> GraphBlock:
    """Return the rows of W at `slots`, reading little else. A slot that is new has no entries."""
    rows = version.column(Field.GRAPH).rows(slots)
    return GraphBlock(rows.offsets, rows.entries, rows.weights)


def write_graph(draft: Draft, block: GraphBlock) -> Written:
    rows, degree = _stored_form(block)
    return {
        Field.GRAPH: draft.put(Field.GRAPH, rows),
        Field.DEGREE: draft.put(Field.DEGREE, degree, compressed=not len(rows.weights)),
    }


def with_graph_rows(draft: Draft, version: Version, slots: Array, rows: GraphBlock) -> Version:
    lists, sums = _stored_form(rows)
    version = version.with_rows(draft, Field.GRAPH, slots, lists)
    return version.with_rows(draft, Field.DEGREE, slots, sums)


def _stored_form(block: GraphBlock) -> tuple[Ragged, Array]:
    """Return the rows as they are stored, and their sums."""
    from dist_lp.kernels.edges import row_sums

    weights = _narrowed(block.weights)
    if not (weights != 1).any():
        return Ragged(block.indptr, block.indices), np.diff(block.indptr).astype(float)
    degree = row_sums(block.indptr, weights)
    if not np.isfinite(degree).all():
        raise InputError("A node's weights add up to more than 1e308. Scale the weights down.")
    return Ragged(block.indptr, block.indices, weights), degree


def _narrowed(weights: Array) -> Array:
    """Halve the weights' size where that loses nothing."""
    if weights.dtype == np.float32 or not len(weights):
        return weights
    if not _SINGLE_RANGE[0] < weights.min() <= weights.max() < _SINGLE_RANGE[1]:
        return weights
    single = weights.astype(np.float32)
    return single if np.array_equal(single, weights) else weights


def root_degrees(rows: Selection) -> Array:
    """Return the diagonal of D^1/2 at some nodes. It is 1 for a node without edges."""
    return np.asarray(np.sqrt(or_one(rows.read(Field.DEGREE))))


def block_entries(version: Version, block: int) -> int:
    return version.column(Field.GRAPH).block_values(block)


def entry_count(version: Version) -> int:
    """Return the stored entries of W: twice the edges."""
    return version.column(Field.GRAPH).values


def set_edges(
    work: Work, version: Version, sources: Array, targets: Array, weights: Array
) -> Version:
    """Give these undirected pairs, each listed once, their weights. Weight 0 deletes an edge.

    Slots that the version has gained get their rows too.
    """
    degree = version.column(Field.DEGREE)
    spans = ((version.span(block), degree.length(block)) for block in version.blocks)
    new = np.concatenate([np.arange(span.start + stored, span.stop) for span, stored in spans])
    most = work.plan.room / (_ROW_COPIES * version.row_bytes())
    few = len(distinct(np.concatenate([sources, targets]))) <= min(most, _FEW_ROWS * version.slots)
    if few:
        changed = edge_weights(version, sources, targets) != weights
        sources, targets, weights = sources[changed], targets[changed], weights[changed]
    rows, columns = np.concatenate([sources, targets]), np.concatenate([targets, sources])
    values = np.concatenate([weights, weights])
    if few:
        with work.phase("graph"):
            slots = distinct(np.concatenate([rows, new]))
            old, places = graph_rows(version, slots), np.searchsorted(slots, rows)
            graph = _overwritten(old, places, columns, values)
            return with_graph_rows(work.draft, version, slots, graph)
    changes = {
        int(b): (rows[:0], columns[:0], values[:0]) for b in distinct(new // version.block_rows)
    }
    for block, places, local in by_block(rows, version.block_rows):
        changes[block] = local, columns[places], values[places]
    tasks = [(block, *change) for block, change in changes.items()]
    written = work.map("graph", partial(_set_block_edges, work.draft, version), tasks)
    return version.with_blocks(dict(zip(changes, written, strict=True)))


def _set_block_edges(
    draft: Draft, version: Version, task: tuple[int, Array, Array, Array]
) -> Written:
    block, *changes = task
    old = read_graph(version, block)
    indptr = np.pad(old.indptr, (0, version.rows(block) + 1 - len(old.indptr)), "edge")
    new = _overwritten(old._replace(indptr=indptr), *changes)
    same = all(map(np.array_equal, new, (old.indptr, old.indices, old.values)))
    return {} if same else write_graph(draft, new)


def _overwritten(old: GraphBlock, rows: Array, columns: Array, values: Array) -> GraphBlock:
    from dist_lp.kernels.edges import overwrite

    order, dtype = np.lexsort((columns, rows)), np.result_type(old.weights, values)
    places = rows[order].astype(np.int32), columns[order].astype(np.int32)
    weights = old.values.astype(dtype, copy=False)
    return GraphBlock(
        *overwrite(old.indptr, old.indices, weights, *places, values[order].astype(dtype))
    )


def edge_weights(version: Version, sources: Array, targets: Array) -> Array:
    """Return W at these pairs of slots: 0 where there is no edge."""
    found = np.zeros(len(sources))
    for _, places, _ in by_block(sources, batch_slots(version, len(sources))):
        slots, rows = np.unique(sources[places], return_inverse=True)
        graph = graph_rows(version, slots)
        if len(graph.indices):
            keys = graph.entry_rows.astype(np.int64) << 32 | graph.indices
            wanted = rows << 32 | targets[places]
            entries = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            found[places] = np.where(keys[entries] == wanted, graph.values[entries], 0)
    return found


def batch_slots(version: Version, count: int) -> int:
    """Return over how many slots `count` rows may be read at once, to hold at most a block's."""
    return version.block_rows if count > version.block_rows else version.slots


def edges_at(version: Version, slots: Array) -> tuple[Array, Array, Array]:
    """Return the entries of W in these rows: the row's place in `slots`, the column, the weight."""
    graph = graph_rows(version, slots)
    return graph.entry_rows.astype(np.int64), graph.indices, graph.values.astype(float)
