"""Rows of features as tasks read them. An input, embedded texts and stored rows are all `Features`.

Where the workers cannot read a source, as when it is an array in the client's memory, the client
reads it once and leaves it in scratch space.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import from_arrays, is_dense, stack, take, to_arrays
from dist_lp.model.dictionary import joined
from dist_lp.model.fields import Field
from dist_lp.model.gather import Gathered
from dist_lp.model.id_index import node_slots
from dist_lp.model.ordered import Ordered, Values, place_rows, sorted_by_rank
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.reader import Features
from dist_lp.readers.row_values import RowIds
from dist_lp.storage.rows import as_rows, as_value

R = TypeVar("R")
RowColumns = Callable[[Matrix, RowIds], Values]  # what is stored of some rows, with these ids

_CHUNK_BYTES = 2_000_000, 32_000_000  # the least that is worth a task, and the most
_CHUNKS = 16  # which keep several workers busy. No result should depend on how many there are.
_STORED_COPIES = 4  # so that stored rows, once in order, leave room for those that are staged


def matrix_of(
    name: str,
    columns: int,
    dtype: Any,
    parts: Sequence[tuple[int, Callable[[], Matrix]]],
    entries: int | None = None,
) -> MatrixPlan:
    """Return a matrix of partitions: each a number of rows, and how a task reads them."""
    partitions, height, dtype = [], 0, np.dtype(dtype)
    for rows, read in parts:
        blocks = partial(_blocks_of, [read])
        partitions.append(
            MatrixPlan(name, (rows, columns), dtype, blocks, entries, first_row=height)
        )
        height += rows
    blocks = partial(_blocks_of, [read for _, read in parts])
    return MatrixPlan(name, (height, columns), dtype, blocks, entries, parts=tuple(partitions))


def _blocks_of(reads: Sequence[Callable[[], Matrix]], _rows: int) -> Iterator[Matrix]:
    return (read() for read in reads)


@dataclass(frozen=True)
class StoredFeatures(Features):
    """The features of the nodes of `origin` as they were given, in input order, without ids."""

    origin: Version = field(kw_only=True)
    ordered: Ordered = field(kw_only=True)


def stored_features(work: Work, version: Version) -> StoredFeatures:
    """Input order cuts across all blocks, so the tasks first shuffle the rows into it."""
    column = version.column(Field.FEATURES)
    row_bytes = _STORED_COPIES * column.nbytes / version.slots
    ordered = sorted_by_rank(work, version, _block_features, row_bytes, "read")
    sizes = np.diff(ordered.starts).tolist()
    parts = [(rows, partial(_range_features, ordered.only(n))) for n, rows in enumerate(sizes)]
    entries = column.values if column.sparse else None
    matrix = matrix_of("the store", column.width, column.dtype, parts, entries)
    return StoredFeatures(
        matrix, None, version.schema, portable=True, origin=version, ordered=ordered
    )


def _block_features(rows: Selection) -> Values:
    assert rows.block is not None
    return {
        Field.FEATURES: as_rows(rows.version.column(Field.FEATURES).block(rows.block, keep=False))
    }


def _range_features(ordered: Ordered) -> Matrix:
    return as_value(ordered.read(0)[Field.FEATURES])


def map_batches(
    work: Work, phase: str, function: Callable[[int, Matrix], R], source: Features, rows: int
) -> list[R]:
    """Call `function` on each batch's first row and its rows: in tasks, if they can read them."""
    each = partial(_each_batch, function, rows)
    if parts := source.partitions(rows):
        return [result for results in work.map(phase, each, parts) for result in results]
    with work.phase(phase):
        return each((0, source))


def _each_batch(
    function: Callable[[int, Matrix], R], rows: int, part: tuple[int, Features]
) -> list[R]:
    first, source = part
    return [function(first + i * rows, batch) for i, batch in enumerate(source.batches(rows))]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a source, in scratch space. Calling it reads them."""

    scratch: Scratch
    handle: Handle
    span: slice

    def __call__(self) -> Matrix:
        return from_arrays(self.scratch.get(self.handle))


def stage(
    work: Work, source: Features, row_bytes: int, sampled: int = 0, seed: int = 0
) -> tuple[list[Chunk], Gathered]:
    """Return the rows in chunks that can be read again and again, and `sampled` random ones."""
    scratch = work.scratch(source.nbytes)
    size = int(np.clip((source.rows // _CHUNKS + 1) * row_bytes, *_CHUNK_BYTES))
    rows = max(1, min(work.plan.task_room // 8, size) // max(row_bytes, 1))
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.choice(source.rows, min(sampled, source.rows), replace=False))
    put = partial(_put, scratch, chosen, source.nbytes if work.runtime.is_local else None)
    staged = map_batches(work, "read", put, source, rows)
    if isinstance(source, StoredFeatures):
        source.ordered.clear()
    chunks = [Chunk(scratch, handle, span) for handle, span, _ in staged]
    return chunks, Gathered(scratch, [own for _, _, own in staged if own is not None])


def _put(
    scratch: Scratch, chosen: Array, whole_bytes: int | None, start: int, batch: Matrix
) -> tuple[Handle, slice, Handle | None]:
    """A view of an array of `whole_bytes`, which is in memory anyway, stays where it is."""
    span = slice(start, start + batch.shape[0])
    first, last = np.searchsorted(chosen, [span.start, span.stop])
    is_view = is_dense(batch) and getattr(batch.base, "nbytes", 0) == whole_bytes
    handle = Handle(0, [batch]) if is_view else scratch.put(*to_arrays(batch))
    if first == last:
        return handle, span, None
    sample = take(batch, chosen[first:last] - start)
    return handle, span, scratch.put(np.arange(first, last), *to_arrays(sample))


def rows_between(chunks: Sequence[Chunk], start: int, stop: int) -> Callable[[], Matrix]:
    """Return how a task reads these rows."""
    own = [chunk for chunk in chunks if chunk.span.start < stop and start < chunk.span.stop]
    return partial(_read_between, own, start, stop)


def _read_between(chunks: Sequence[Chunk], start: int, stop: int) -> Matrix:
    return stack([c()[max(start - c.span.start, 0) : stop - c.span.start] for c in chunks])


def place_by_id(
    work: Work, version: Version, ids: RowIds, source: Features, values: RowColumns
) -> Version:
    """Write whole columns, with the `values` of the rows of `source` at the nodes `ids`.

    Other nodes get zeros, and the rows of other ids are left out.
    """
    chunks, _ = stage(work, source, source.nbytes // source.rows)
    slots, _ = joined(work, "features", ids.source, node_slots(work, version))
    parts = [(chunk, ids.between(chunk.span.start, chunk.span.stop)) for chunk in chunks]
    version = place_rows(work, version, partial(_with_slots, slots, values), parts, "features")
    slots.clear()
    chunks[0].scratch.clear(chunk.handle for chunk in chunks)
    return version


def _with_slots(
    slots: NodeTable, values: RowColumns, part: tuple[Chunk, RowIds]
) -> tuple[Array, Values]:
    chunk, ids = part
    return slots.between(chunk.span.start, chunk.span.stop), values(chunk(), ids)
