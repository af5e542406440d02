"""From a source of rows to blocks of features, with near rows in near slots."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.blocked.neighbours.cells import (
    SAMPLE_ROWS,
    SKETCH_COLUMNS,
    Cells,
    cell_rows,
    fit_cells,
)
from dist_lp.blocked.neighbours.matrices import from_arrays, stack, take, to_arrays
from dist_lp.blocked.neighbours.points import Space
from dist_lp.blocked.neighbours.shelf import Bundle, Shelf
from dist_lp.blocked.neighbours.source import FeatureSource
from dist_lp.blocked.rows import groups
from dist_lp.blocked.scaling import fit_transform
from dist_lp.blocked.transform import Transform
from dist_lp.blocked.work import Work
from dist_lp.config.propagation import GraphOptions
from dist_lp.ids import Ids, from_numbers, take_ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.storage.draft import Draft
from dist_lp.storage.manifest import Item, Manifest

_CHUNK_BYTES = 32_000_000
_SLICE_BYTES = 4_000_000
_UNIT_ROWS = 64


@dataclass(frozen=True)
class Chunk:
    """Staged rows: consecutive ones from the source, or else those of them that `rows` names."""

    shelf: Shelf
    bundle: Bundle
    rows: Array | None = None

    def __call__(self) -> Matrix:
        matrix = from_arrays(self.shelf.get(self.bundle))
        return matrix if self.rows is None else take(matrix, self.rows)


class Incoming(NamedTuple):
    """All that a block holds about some nodes before their neighbours are known."""

    ids: Ids
    ranks: Array
    features: Matrix
    points: Matrix | None  # None if they are the features
    cells: Array | None

    def take(self, rows: slice) -> "Incoming":
        return Incoming._make(None if array is None else array[rows] for array in self)

    def write(self, draft: Draft) -> dict[str, Item | None]:
        features = draft.put("features", self.features)
        return {
            "ids": draft.put("ids", self.ids),
            "rank": draft.put("rank", self.ranks),
            "features": features,
            "points": features if self.points is None else draft.put("points", self.points),
            "cell": None if self.cells is None else draft.put("cell", self.cells),
        }


@dataclass(frozen=True)
class _Run:
    """The rows of consecutive blocks, which one task writes."""

    pieces: list[Chunk]
    ranks: Array
    ids: Ids | None
    cells: Array | None


def lay_out(
    work: Work, source: FeatureSource, options: GraphOptions, k: int, with_cells: bool
) -> Manifest:
    """Return a manifest whose blocks hold the rows, ordered by cell if `with_cells`."""
    shelf, size = Shelf(work), cell_rows(source.rows, k)
    row_bytes = _row_bytes(source, options)
    wanted = SAMPLE_ROWS * source.rows // size if with_cells else 0
    sampled = max(_UNIT_ROWS, min(wanted, work.plan.room // 16 // row_bytes))
    chunks, sample = _stage(work, shelf, source, row_bytes, sampled, options.seed)
    transform = fit_transform(
        work, chunks, source.columns, source.sparse, options.scale, options.pca, options.seed
    )
    sample = transform.apply(sample)
    space = Space.fit(sample[:: max(1, sample.shape[0] // _UNIT_ROWS)], options.metric)
    manifest = Manifest("propagation", work.plan.block_rows).with_slots(source.rows)
    labels = None
    if with_cells:
        points = space.points(sample, np.zeros(sample.shape[0], np.int64))
        cells = fit_cells(work, space, points, source.rows // size, options.seed)
        del sample, points
        assign = partial(_assign, transform, space, cells, max(1, _SLICE_BYTES // row_bytes))
        cells, labels = cells.uncrowded(np.concatenate(work.map("cells", assign, chunks)), size)
        manifest = cells.save(work.draft, manifest)
    manifest = _write_blocks(work, manifest, source, transform, chunks, labels, row_bytes)
    search = {"metric": options.metric, "unit": space.unit}
    manifest = manifest.with_meta(nodes=source.rows, next_rank=source.rows, search=search)
    return transform.save(work.draft, manifest)


def _row_bytes(source: FeatureSource, options: GraphOptions) -> int:
    """Return the largest size that a row takes on its way: as given, transformed, or sketched."""
    given = source.nbytes // source.rows
    if source.sparse:
        return max(3 * given, 4 * SKETCH_COLUMNS, 8 * min(options.pca or 0, source.columns))
    return max(given, source.columns * (4 if options.scale == "none" and not options.pca else 8))


def _stage(
    work: Work, shelf: Shelf, source: FeatureSource, row_bytes: int, sampled: int, seed: int
) -> tuple[list[Chunk], Matrix]:
    """Put the rows where tasks can read them. Return them, and a random sample of them."""
    rows = _chunk_rows(work, row_bytes)
    rng = np.random.default_rng(seed)
    chosen = np.sort(rng.choice(source.rows, min(sampled, source.rows), replace=False))
    chunks, sample, start = [], [], 0
    with work.phase("read", -(-source.rows // rows)) as advance:
        for batch in source.batches(rows):
            first, last = np.searchsorted(chosen, [start, start + batch.shape[0]])
            sample.append(take(batch, chosen[first:last] - start))
            chunks.append(Chunk(shelf, shelf.put(*to_arrays(batch))))
            start += batch.shape[0]
            advance()
    return chunks, stack(sample)


def assign_cells(space: Space, cells: Cells, points: Matrix) -> Array:
    tags = np.zeros(points.shape[0], np.int64)
    return cells.assign(cells.sketch(space, space.points(points, tags)))


def _assign(transform: Transform, space: Space, cells: Cells, step: int, chunk: Chunk) -> Array:
    matrix = chunk()
    slices = (matrix[start : start + step] for start in range(0, matrix.shape[0], step))
    return np.concatenate([assign_cells(space, cells, transform.apply(own)) for own in slices])


def _write_blocks(
    work: Work,
    manifest: Manifest,
    source: FeatureSource,
    transform: Transform,
    chunks: list[Chunk],
    labels: Array | None,
    row_bytes: int,
) -> Manifest:
    """Shuffle the chunks' rows into runs of blocks, and write those."""
    order = np.arange(source.rows, dtype=np.int32)
    if labels is not None:
        order = Groups.by(labels, int(labels.max()) + 1).rows
    runs = groups(len(manifest.blocks), len(chunks))
    spans = [slice(run.start * manifest.block_rows, run.stop * manifest.block_rows) for run in runs]
    run_of_row = np.empty(source.rows, np.int32)
    for number, span in enumerate(spans):
        run_of_row[order[span]] = number
    step = _chunk_rows(work, row_bytes)
    tasks = [(chunk, run_of_row[c * step : (c + 1) * step]) for c, chunk in enumerate(chunks)]
    split = work.map("layout", partial(_split, len(runs)), tasks)
    pieces = [[own[number] for own in split if number in own] for number in range(len(runs))]
    shelf, ids = chunks[0].shelf, source.ids
    shelf.clear(chunk.bundle for chunk in chunks if not chunk.bundle.in_memory)
    writes = (
        _Run(
            own,
            order[span],
            None if ids is None else take_ids(ids, order[span]),
            None if labels is None else labels[order[span]],
        )
        for own, span in zip(pieces, spans, strict=True)
    )
    write = partial(_write_run, work.draft, transform, manifest.block_rows)
    with work.phase("layout", len(runs)) as advance:
        written = [own for run in work.runtime.stream(write, writes, advance) for own in run]
    shelf.clear(piece.bundle for own in pieces for piece in own)
    return manifest.with_fields(dict(enumerate(written)))


def _chunk_rows(work: Work, row_bytes: int) -> int:
    return max(1, min(work.plan.task_room // 8, _CHUNK_BYTES) // row_bytes)


def _split(runs: int, task: tuple[Chunk, Array]) -> dict[int, Chunk]:
    """Return a chunk's rows for each run. Those of a chunk on disk are copied, to be read once."""
    chunk, run_of_row = task
    members, matrix, pieces = Groups.by(run_of_row, runs), chunk(), {}
    for run in np.flatnonzero(members.sizes).tolist():
        rows = members.members(run)
        if chunk.bundle.in_memory:
            pieces[run] = Chunk(chunk.shelf, chunk.bundle, rows)
        else:
            pieces[run] = Chunk(chunk.shelf, chunk.shelf.put(*to_arrays(take(matrix, rows))))
    return pieces


def _write_run(
    draft: Draft, transform: Transform, block_rows: int, run: _Run
) -> list[dict[str, Item | None]]:
    matrix = stack([piece() for piece in run.pieces])  # in input order
    places = np.empty(len(run.ranks), np.int64)
    places[np.argsort(run.ranks)] = np.arange(len(places))
    written = []
    for start in range(0, len(places), block_rows):
        rows = slice(start, start + block_rows)
        ranks, features = run.ranks[rows], take(matrix, places[rows])
        block = Incoming(
            from_numbers(ranks.astype(np.int64)) if run.ids is None else run.ids[rows],
            ranks,
            features,
            None if transform.is_identity else transform.apply(features),
            None if run.cells is None else run.cells[rows],
        )
        written.append(block.write(draft))
    return written
