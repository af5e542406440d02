"""From a source of rows to blocks of features, with near rows in near slots.

This is a counting sort by cell. Each task finds the cells of some chunks and counts them. From the
counts, each then knows its rows' slots, and shuffles the rows to the tasks that write the blocks.
So the client holds numbers for each cell, but none for each row.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.execution.scratch import Handle
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, to_receivers
from dist_lp.execution.work import Work
from dist_lp.features.scaling import fit_transform
from dist_lp.features.source import Chunk, StoredFeatures, stage
from dist_lp.features.transform import Transform
from dist_lp.ids import Ids, concat_ids, from_numbers, pack_ids, take_ids, unpack_ids
from dist_lp.kernels.arrays import Array, Matrix, equal_runs
from dist_lp.kernels.matrices import from_arrays, is_dense, stack, take, to_arrays
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.nodes import carry
from dist_lp.model.version import Search, Version
from dist_lp.neighbours.cells import SKETCH_COLUMNS, Centroids, cell_rows
from dist_lp.neighbours.points import Space
from dist_lp.neighbours.training import fitted_cells
from dist_lp.readers.reader import Features
from dist_lp.readers.row_values import RowIds
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Fields

_SLICE_BYTES = 8_000_000  # of rows that are sketched at a time
_UNIT_ROWS = 64


class _Share(NamedTuple):
    """Consecutive chunks that one task sends to their blocks."""

    chunks: list[Chunk]
    labels: list[Handle]  # the cells of each chunk's rows; empty if there are no cells
    firsts: Array  # the slot of its first row of each cell
    ids: RowIds | None = None


@dataclass(frozen=True)
class _Writer:
    """What the tasks that write the blocks have in common."""

    draft: Draft
    shuffle: Shuffle
    chunks: list[Chunk]
    transform: Transform
    version: Version
    cell_starts: Array | None
    numbered: bool  # whether the rows' numbers are their ids
    id_arrays: int  # that a message has of its rows' ids, as they are packed


def lay_out(
    work: Work,
    source: Features,
    options: GraphOptions,
    k: int,
    with_cells: bool,
    transform: Transform | None = None,
) -> Version:
    """Return a version whose blocks hold the rows, ordered by cell if `with_cells`."""
    row_bytes = _row_bytes(source, options)
    wanted = source.rows // cell_rows(source.rows, k) if with_cells else 0
    sampled = max(2, min(max(_UNIT_ROWS, wanted), work.plan.room // 16 // row_bytes))
    chunks, sample = stage(work, source, row_bytes, sampled, options.seed)
    transform = transform or fit_transform(
        work,
        chunks,
        source.columns,
        source.sparse,
        options.scale,
        options.pca,
        options.seed,
        source.schema,
    )
    space = work.runtime.call(_fit_space, partial(_some, transform, sample, _UNIT_ROWS), options)
    version = Version(work.store, work.plan.block_rows).with_slots(source.rows)
    scratch, starts = chunks[0].scratch, None
    shares = [_Share([chunk], [], np.array([chunk.span.start])) for chunk in chunks]
    if with_cells:
        seeds = partial(_some, transform, sample, max(wanted, 1))
        with fitted_cells(work, space, transform, chunks, seeds) as (cells, count):
            assign = partial(_assign, transform, space, cells, max(1, _SLICE_BYTES // row_bytes))
            shares, sizes = _count_cells(work, assign, chunks, count)
            items, starts = work.runtime.call(_save_cells, work.draft, version, cells, sizes)
        version = version.with_array_items(items)
    scratch.clear(sample.handles)
    runs = equal_runs(len(version.blocks), len(chunks))
    shuffle = work.shuffle(len(runs), scratch)
    numbered = source.ids is None and not isinstance(source, StoredFeatures)
    id_arrays = 0
    if (ids := source.ids) is not None:
        id_arrays = 2 if ids.text else 1
        spans = [(own.chunks[0].span.start, own.chunks[-1].span.stop) for own in shares]
        shares = [own._replace(ids=ids.between(*s)) for own, s in zip(shares, spans, strict=True)]
    writer = _Writer(work.draft, shuffle, chunks, transform, version, starts, numbered, id_arrays)
    version = _write_blocks(work, writer, shares, runs)
    lone_texts = bool(source.schema.text_columns) and not source.schema.columns
    search = Search(options.metric, space.unit, lone_texts=lone_texts or None)
    version = replace(version, nodes=source.rows, next_rank=source.rows, search=search)
    if isinstance(source, StoredFeatures):
        version = carry(work, source.origin, version, [Field.IDS])
    return transform.save(work.draft, version)


def _some(transform: Transform, sample: Callable[[], Matrix], count: int) -> Matrix:
    """Return about `count` transformed rows, from all over the sample."""
    rows = transform.apply(sample())
    return rows[:: max(1, rows.shape[0] // count)]


def _fit_space(rows: Callable[[], Matrix], options: GraphOptions) -> Space:
    return Space.fit(rows(), options.metric)


def _save_cells(
    draft: Draft, version: Version, read: Callable[[], Centroids], sizes: Array
) -> tuple[Fields, Array | None]:
    cells = read().with_sizes(sizes)
    return cells.save(draft, version).array_items(), cells.starts


def _row_bytes(source: Features, options: GraphOptions) -> int:
    """Return the largest size that a row takes on its way: as given, transformed, or sketched."""
    given = source.nbytes // source.rows
    if source.sparse:
        return max(3 * given, 4 * SKETCH_COLUMNS, 8 * min(options.pca or 0, source.columns))
    stays_narrow = options.scale in ("auto", "none") and not options.pca
    return max(given, source.columns * (4 if stays_narrow else 8))


def _count_cells(
    work: Work,
    assign: Callable[[list[Chunk]], tuple[list[Handle], Array]],
    chunks: list[Chunk],
    cells: int,
) -> tuple[list[_Share], Array]:
    """Have tasks find the rows' cells. Return their shares, and the size of each cell."""
    tasks = max(1, min(work.runtime.slots, work.plan.room // 8 // (24 * cells)))
    shared = [chunks[run.start : run.stop] for run in equal_runs(len(chunks), tasks)]
    labels, counts = zip(*work.map("cells", assign, shared), strict=True)
    sizes = np.sum(counts, axis=0)
    firsts = np.cumsum(sizes) - sizes + np.cumsum(counts, axis=0) - counts
    return list(map(_Share, shared, labels, firsts)), sizes


def _assign(
    transform: Transform,
    space: Space,
    read: Callable[[], Centroids],
    step: int,
    chunks: list[Chunk],
) -> tuple[list[Handle], Array]:
    cells = read()
    held, counts = [], np.zeros(len(cells), np.int64)
    for chunk in chunks:
        matrix = chunk()
        slices = (transform.apply(matrix[s : s + step]) for s in range(0, matrix.shape[0], step))
        labels = stack([cells.assign(cells.sketch(space, space.points(own))) for own in slices])
        held.append(chunk.scratch.put(labels))
        counts += np.bincount(labels, minlength=len(cells))
    return held, counts


def _write_blocks(work: Work, writer: _Writer, shares: list[_Share], runs: list[range]) -> Version:
    version, shuffle, scratch = writer.version, writer.shuffle, writer.shuffle.scratch
    cuts = np.array([*(run.start * version.block_rows for run in runs), version.slots])
    sent = work.map("layout", partial(_send, shuffle, cuts), shares)
    scratch.clear(handle for share in shares for handle in share.labels)
    scratch.clear(chunk.handle for chunk in writer.chunks if not chunk.handle.in_memory)
    delivered = shuffle.deliver(outbox for own in sent for outbox in own)
    written = work.map("layout", partial(_write_run, writer), zip(runs, delivered, strict=True))
    shuffle.clear(delivered)
    scratch.clear(chunk.handle for chunk in writer.chunks if chunk.handle.in_memory)
    return version.with_blocks([block for run in written for block in run])


def _send(shuffle: Shuffle, cuts: Array, share: _Share) -> list[Outbox]:
    """Send each run of blocks its rows' slots, their places in the chunk, and any ids.

    The rows of a chunk on disk go along, so that it is read only once.
    """
    firsts, sent, start = share.firsts, [], share.chunks[0].span.start
    for number, chunk in enumerate(share.chunks):
        matrix = chunk()
        members = Groups.single(np.arange(matrix.shape[0]))
        if share.labels:
            members = Groups.by(shuffle.scratch.get(share.labels[number])[0], len(firsts))
        slots = np.repeat(firsts - members.starts[:-1], members.sizes) + np.arange(matrix.shape[0])
        firsts = firsts + members.sizes
        messages: Iterable[Message]
        messages = to_receivers(np.searchsorted(slots, cuts), slots.astype(np.int32), members.rows)
        if share.ids is not None:
            ids = share.ids.between(chunk.span.start - start, chunk.span.stop - start).read()
            messages = [(to, [*own, *pack_ids(take_ids(ids, own[1]))]) for to, own in messages]
        if not chunk.handle.in_memory:
            messages = ((to, [*own, *to_arrays(take(matrix, own[1]))]) for to, own in messages)
        sent.append(shuffle.send(messages))
    return sent


def _write_run(writer: _Writer, task: tuple[range, Inbox]) -> list[Written]:
    (run, inbox), draft = task, writer.draft
    pieces = []  # slots, ranks, a matrix, and the rows of it
    ids = []
    for sender, (slots, rows, *more) in writer.shuffle.receive(inbox):
        chunk, copied = writer.chunks[sender], more[writer.id_arrays :]
        if writer.id_arrays:
            ids.append((slots, unpack_ids(more[: writer.id_arrays])))
        matrix, places = (from_arrays(copied), np.arange(len(rows))) if copied else (chunk(), rows)
        pieces.append((slots, rows + chunk.span.start, matrix, places))
    written: list[Written] = []
    for span in map(writer.version.span, run):
        ranks, features = _gather(pieces, span)
        block: Written = {Field.RANK: draft.put(Field.RANK, ranks)}
        block[Field.FEATURES] = block[Field.POINTS] = draft.put(Field.FEATURES, features)
        if not writer.transform.is_identity:
            block[Field.POINTS] = draft.put(Field.POINTS, writer.transform.apply(features))
        if writer.numbered:
            block[Field.IDS] = draft.put(Field.IDS, from_numbers(ranks.astype(np.int64)))
        if ids:
            block[Field.IDS] = draft.put(Field.IDS, _gather_ids(ids, span))
        if writer.cell_starts is not None:
            cells = np.searchsorted(writer.cell_starts[1:], np.r_[span], "right")
            block[Field.CELL] = draft.put(Field.CELL, cells.astype(np.int32))
        written.append(block)
    return written


def _gather(pieces: list[tuple[Array, Array, Matrix, Array]], span: slice) -> tuple[Array, Matrix]:
    """Return the ranks and the features of the slots of one block."""
    ranks, parts = np.empty(span.stop - span.start, np.int32), []
    for slots, own_ranks, matrix, rows in pieces:
        inside = slice(*np.searchsorted(slots, [span.start, span.stop]))
        ranks[slots[inside] - span.start] = own_ranks[inside]
        parts.append((slots[inside] - span.start, matrix, rows[inside]))
    if not is_dense(matrix):
        order = np.argsort(np.concatenate([places for places, _, _ in parts]))
        return ranks, take(stack([take(own, rows) for _, own, rows in parts]), order)
    features = np.empty((len(ranks), matrix.shape[1]), matrix.dtype)
    for places, own, rows in parts:
        features[places] = take(own, rows)
    return ranks, features


def _gather_ids(pieces: list[tuple[Array, Ids]], span: slice) -> Ids:
    cuts = [slice(*np.searchsorted(slots, [span.start, span.stop])) for slots, _ in pieces]
    slots, ids = zip(
        *((s[cut], own[cut]) for (s, own), cut in zip(pieces, cuts, strict=True)), strict=True
    )
    return take_ids(concat_ids(ids), np.argsort(np.concatenate(slots), kind="stable"))
