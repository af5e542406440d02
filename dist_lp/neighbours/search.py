"""Finding the neighbours of some rows among the stored nodes, in one pass over the blocks.

An exact search reads every block. An approximate one reads only the cells that its rows visit.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.shuffle import batched
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer_all
from dist_lp.model.fields import Field
from dist_lp.neighbours.cells import Centroids
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.points import SLOT_BITS, Points, Side
from dist_lp.neighbours.visits import (
    Sketches,
    VisitRule,
    calibrate,
    judged_places,
    measure_recall,
)

_SAMPLE = 128
_FEW = 3 * _SAMPLE  # query rows that are not worth the exact search of a sample
_SMALL_STORE = 20_000  # slots, among which a few query rows are searched for exactly
_VISIT_MARGIN = 4  # a fit found each pair from either end, and these rows search from one
_LEAST_VISITS = 16
_RECALL = 0.975  # above the promise, as the lists that these rows should enter are not sampled
_SMALL_JOB = 2**27  # bytes of candidates times queries, which one task does sooner than several

Entries = tuple[Array, Array, Array]  # rows or slots, keys, tags


class Found(NamedTuple):
    lists: Lists
    offers: Entries  # query rows that may enter stored nodes' lists
    recall: float | None = None  # None unless it was measured


def batch_rows(work: Work, index: NeighbourIndex, k: int) -> int:
    """Return how many rows may be searched for at once."""
    row_bytes = 4 * index.point_bytes + 64 * k * (2 + work.runtime.slots) + 4096
    return max(1, work.plan.task_room // 2 // row_bytes)


def search(
    work: Work, index: NeighbourIndex, queries: Points, k: int, open_slots: int = 0
) -> Found:
    """Find each query row's k nearest nodes: exactly, or approximately if the fit did so.

    The nodes in slots below `open_slots` are also offered the query rows as neighbours.
    """
    active = np.flatnonzero(queries.tags >= 0)
    cells = Centroids.load(index.version)
    few, fitted = len(active) <= _FEW, index.version.search
    small = few and index.version.slots <= _SMALL_STORE
    if cells is None or fitted.method == "exact" or small:
        return scan(work, index, queries, k, open_slots)
    sketch = cells.sketch(index.space, queries)
    sketches = Sketches(sketch, cells.assign(sketch))
    if few:
        count = _VISIT_MARGIN * (fitted.probes or len(cells)) * max(1, k / index.width)
        count = min(max(math.ceil(count), _LEAST_VISITS), len(cells))
        rule: VisitRule | None = VisitRule(len(cells), count, np.inf, count)
    else:
        sample = np.random.default_rng(len(active)).choice(active, _SAMPLE, replace=False)
        true = scan(work, index, queries.take(sample), k).lists
        rule = _rule_for(work, index, cells, Sketches(*(a[sample] for a in sketches)), true)
    if rule is None:
        return scan(work, index, queries, k, open_slots)
    visited, rows = rule.visits_by(cells, sketches, queries.tags >= 0)
    visitors = Groups.by(visited, len(cells), rows)
    lists, offers, _ = _search_in_tasks(work, index, queries, k, open_slots, [visitors], cells)
    short = active[lists.counts[active] < k]
    if len(short):
        rows, keys, tags = scan(work, index, queries.take(short), k).lists.entries()
        offer_all(lists, short[rows], keys, tags)
    return Found(lists, offers, None if few else measure_recall(lists.keys[sample], true.keys))


def _rule_for(
    work: Work, index: NeighbourIndex, cells: Centroids, sample: Sketches, true: Lists
) -> VisitRule | None:
    """Return the rule that finds enough of a sample's true neighbours, if one is worth it."""
    k = true.keys.shape[1]
    if true.counts.min() < k:
        return None
    wanted = true.tags[:, judged_places(k)] & SLOT_BITS
    slots = distinct(wanted)
    own = np.concatenate(index.fetch(work, NeighbourIndex.cells_at, slots))
    return calibrate(cells, sample, own[np.searchsorted(slots, wanted)], _RECALL)


def search_slots(
    work: Work, index: NeighbourIndex, slots: Array, *, exact: bool = False
) -> Neighbours:
    """Return new lists for the stored nodes at rising `slots`."""
    pieces, step = [Neighbours.none(0, index.width)], batch_rows(work, index, index.width)
    for start in range(0, len(slots), step):
        queries = Points.join(
            index.fetch(work, NeighbourIndex.points_at, slots[start : start + step])
        )
        found = (scan if exact else search)(work, index, queries, index.width)
        pieces.append(Neighbours.of(found.lists, index.space.to_stored))
    return Neighbours.join(pieces)


def scan(work: Work, index: NeighbourIndex, queries: Points, k: int, open_slots: int = 0) -> Found:
    """As `search`, but always exactly."""
    active = np.flatnonzero(queries.tags >= 0)
    shares = 1
    if _is_large(index, queries):
        shares = max(1, work.runtime.slots // len(index.version.blocks))
    visitors = [Groups.single(share) for share in np.array_split(active, shares)]
    return _search_in_tasks(work, index, queries, k, open_slots, visitors, None)


def _is_large(index: NeighbourIndex, queries: Points) -> bool:
    return (len(queries.tags) + 8) * index.version.slots * index.point_bytes > _SMALL_JOB


def _search_in_tasks(
    work: Work,
    index: NeighbourIndex,
    queries: Points,
    k: int,
    open_slots: int,
    visitors: list[Groups],
    cells: Centroids | None,
) -> Found:
    count = work.runtime.slots if _is_large(index, queries) else 1
    tasks = [(run, own) for run in equal_runs(len(index.version.blocks), count) for own in visitors]
    search_run = partial(_search_blocks, index, queries, k, open_slots, cells)
    results = work.map("neighbours", search_run, tasks)
    lists = results[0].lists
    for result in results[1:]:
        offer_all(lists, *result.lists.entries())
    return Found(lists, _joined([result.offers for result in results]))


def _search_blocks(
    index: NeighbourIndex,
    queries: Points,
    k: int,
    open_slots: int,
    cells: Centroids | None,
    task: tuple[range, Groups],
) -> Found:
    run, visitors = task
    lists, offers = Lists.empty(len(queries.tags), k), []
    if not len(visitors.rows):
        return Found(lists, _joined([]))
    found = _all_rows(index, run) if cells is None else _visited_rows(index, run, cells, visitors)
    for slots, candidates, candidate_groups in found:
        bounds, older = np.full(len(slots), -np.inf), slots[slots < open_slots]
        if len(older):
            radii = index.version.column(Field.DISTANCES).rows(older)[:, -1]
            bounds[: len(older)] = index.space.bounds(radii)
        candidate_lists = Lists.within(bounds, min(k, len(queries.tags)))
        index.space.compare(
            Side(candidates, candidate_lists, candidate_groups), Side(queries, lists, visitors)
        )
        rows, keys, tags = candidate_lists.entries()
        offers.append((slots[rows], keys, tags))
    return Found(lists, _joined(offers))


def _all_rows(index: NeighbourIndex, run: range) -> Iterator[tuple[Array, Points, Groups]]:
    for block in run:
        points = index.block_points(block)
        yield np.r_[index.version.span(block)], points, points.one_group()


def _visited_rows(
    index: NeighbourIndex, run: range, cells: Centroids, visitors: Groups
) -> Iterator[tuple[Array, Points, Groups]]:
    """Yield the slots of the visited cells and their points by cell, a block's worth at a time."""
    visited, version = visitors.sizes > 0, index.version

    def rows_of(block: int) -> tuple[Array, Array]:
        labels = index.column_block(Field.CELL, block)
        rows = np.flatnonzero(visited[labels])
        return rows + version.span(block).start, labels[rows]

    pieces = (rows_of(block) for block in run if cells.may_hold(visited, version.span(block)))
    for batch in batched(pieces, lambda piece: len(piece[0]), version.block_rows):
        slots, labels = map(np.concatenate, zip(*batch, strict=True))
        if len(slots):
            points = index.points_at(slots)
            yield slots, points, points.by_cell(labels, len(cells))


def _joined(pieces: list[Entries]) -> Entries:
    none = (np.empty(0, np.int64), np.empty(0), np.empty(0, np.int64))
    slots, keys, tags = map(np.concatenate, zip(none, *pieces, strict=True))
    return slots, keys, tags
