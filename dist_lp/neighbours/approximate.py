"""Approximate neighbours of all nodes: each row probes its own cell and a few cells near it.

A comparison improves the lists of both rows, so a pair is found if either probes the other's cell.
Rows that probe cells of other partitions are shuffled there as queries, and the results come back.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, batched
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct, from_arrays, to_arrays
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer_all
from dist_lp.model.version import Version
from dist_lp.neighbours.cells import Centroids
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.partitions import equal_ranges, least_partitions, write_partitions
from dist_lp.neighbours.points import Points, Side
from dist_lp.neighbours.probes import (
    RECALL,
    Probing,
    Sketches,
    calibrate,
    judged_places,
    measure_recall,
)
from dist_lp.neighbours.search import batch_rows, scan, search_slots

_AIM = 0.97  # misses lie along the cells' borders, where they cost more accuracy than random ones
_SAMPLE = 512
_PROBE_BYTES = 16  # for each cell that a row may search
_SLICE_ROWS = 8192  # sketched at a time
_COPIED_SHARE = 1 / 12  # of a partition's rows; a receiver reads more from the blocks itself


R = TypeVar("R")


class _Task(NamedTuple):
    partition: int
    held: Handle  # the partition's lists
    inbox: Inbox


@dataclass(frozen=True)
class _Search:
    index: NeighbourIndex
    scratch: Scratch
    shuffle: Shuffle
    cells: Centroids
    probing: Probing
    partitions: list[range]
    cells_of: list[Array]  # the cells that have rows in each partition
    cached: bool  # whether all tasks find all points in memory


def approximate_lists(
    work: Work, index: NeighbourIndex, cells: Centroids, seed: int
) -> Version | None:
    """Return the version with lists, or None if the recall would take nearly an exact search."""
    sample, true = _true_sample(work, index, seed)
    probing = _calibrate(work, index, cells, sample, true) if len(sample) else None
    if probing is None:
        return None
    version, short = _search(work, index, cells, probing)
    index = NeighbourIndex(version, index.space)
    version, _ = index.rewrite(work, short, search_slots(work, index, short, exact=True))
    index = NeighbourIndex(version, index.space)
    found = Neighbours.join(index.fetch(work, NeighbourIndex.lists_at, sample))
    recall = measure_recall(found.distances, true.distances)
    if recall < RECALL:
        return None
    search = replace(
        version.search, method="approx", recall=recall, probes=probing.mean, cells=len(cells)
    )
    return replace(version, search=search)


def _true_sample(work: Work, index: NeighbourIndex, seed: int) -> tuple[Array, Neighbours]:
    """Return random slots whose exact lists are full, and those lists."""
    slots, k = index.version.slots, index.width
    # The rows of the sample must fit in memory together with their neighbours.
    held = work.plan.threads * batch_rows(work, index, k) // len(judged_places(k))
    count = min(_SAMPLE, slots, max(64, held))
    sample = np.sort(np.random.default_rng([seed, 1]).choice(slots, count, replace=False))
    queries = Points.join(index.fetch(work, NeighbourIndex.points_at, sample))
    lists = scan(work, index, queries, k).lists
    full = lists.counts == k
    return sample[full], Neighbours.of(lists, index.space.to_stored).take(full)


def _calibrate(
    work: Work, index: NeighbourIndex, cells: Centroids, sample: Array, true: Neighbours
) -> Probing | None:
    """Return the probing that finds enough of the sample's neighbours, if one is worth it."""
    wanted = true.slots[:, judged_places(index.width)]
    slots = distinct(np.append(sample, wanted))
    pieces = index.fetch(work, partial(_sketches_at, cells), slots)
    sketch, own = map(np.concatenate, zip(*pieces, strict=True))
    rows, others = np.searchsorted(slots, sample), np.searchsorted(slots, wanted.ravel())
    sampled, neighbours = (Sketches(sketch[side], own[side]) for side in (rows, others))
    probing_for = partial(calibrate, cells, sampled, own[others].reshape(wanted.shape), neighbours)
    with work.phase("neighbours"):
        return probing_for(_AIM) or probing_for(RECALL)


def _sketches_at(cells: Centroids, index: NeighbourIndex, slots: Array) -> Sketches:
    return Sketches(cells.sketch(index.space, index.points_at(slots)), index.cells_at(slots))


def _search(
    work: Work, index: NeighbourIndex, cells: Centroids, probing: Probing
) -> tuple[Version, Array]:
    """Return the version with lists, and the slots whose lists are not yet full."""
    slots, scratch = index.version.slots, work.scratch()
    threads = min(work.runtime.slots, slots // _SLICE_ROWS + 1)
    least = least_partitions(work, index, int(_PROBE_BYTES * probing.mean))
    partitions = equal_ranges(slots, -(-least // threads) * threads)
    cells_of = work.map("neighbours", partial(_cells_of, index), partitions)
    cached = work.runtime.is_local and slots * index.point_bytes < work.plan.cache
    shuffle = work.shuffle(len(partitions), scratch if cached else work.scratch(work.plan.room))
    search = _Search(index, scratch, shuffle, cells, probing, partitions, cells_of, cached)
    results = work.map("neighbours", partial(_search_within, search), range(len(partitions)))
    results = _run_step(work, search, partial(_answer_all, search), results)
    merged = _run_step(work, search, partial(_merge, search), results)
    version = write_partitions(work, index, scratch, partitions, [held for held, _ in merged])
    return version, np.concatenate([short for _, short in merged])


def _run_step(
    work: Work,
    search: _Search,
    step: Callable[[_Task], R],
    last: list[tuple[Handle, Outbox]],
) -> list[R]:
    """Run a step on each partition, with the lists and the messages that the last step left."""
    delivered = search.shuffle.deliver(sent for _, sent in last)
    tasks = [_Task(p, held, delivered[p]) for p, (held, _) in enumerate(last)]
    results = work.map("neighbours", step, tasks)
    search.scratch.clear(task.held for task in tasks)
    search.shuffle.clear(delivered)
    return results


def _cells_of(index: NeighbourIndex, partition: range) -> Array:
    return distinct(index.cells(partition))


def _search_within(search: _Search, p: int) -> tuple[Handle, Outbox]:
    """Search within a partition. Return its lists, and the queries for other partitions."""
    index, partition, count = search.index, search.partitions[p], len(search.cells)
    points, own = index.points(partition), index.cells(partition)
    lists = Lists.empty(len(partition), index.width)
    lists.bounds[points.tags < 0] = -np.inf
    candidates = Side(points, lists, points.by_cell(own, count))
    index.space.compare(candidates)
    probes = _probes(search, points, own)
    cells, rows = probes.pairs(search.cells_of[p])
    elsewhere = cells != own[rows]
    index.space.compare(
        candidates, Side(points, lists, Groups.by(cells[elsewhere], count, rows[elsewhere]))
    )
    return search.scratch.put(*lists), search.shuffle.send(
        _queries_for_others(search, p, candidates, probes)
    )


def _queries_for_others(search: _Search, p: int, own: Side, probes: Groups) -> Iterator[Message]:
    """Yield the queries' slots and bounds, the cell and the row of each probe, and any points."""
    partition = search.partitions[p]
    for q, held in enumerate(search.cells_of):
        cells, rows = probes.pairs(held)
        if q != p and len(rows):
            sent = distinct(rows)
            searches = cells, np.searchsorted(sent, rows).astype(np.int32)
            arrays = [sent + partition.start, own.lists.bounds[sent], *searches]
            if not search.cached and len(sent) < _COPIED_SHARE * len(partition):
                copied = own.points.take(sent)
                arrays += [copied.tags, *to_arrays(copied.matrix)]
            yield q, arrays


def _probes(search: _Search, points: Points, own: Array) -> Groups:
    """Return the rows that probe each cell. `own` has each row's own cell."""
    found = []
    for start in range(0, len(own), _SLICE_ROWS):
        rows = slice(start, start + _SLICE_ROWS)
        some = Points(points.matrix[rows], points.tags[rows])
        sketches = Sketches(search.cells.sketch(search.index.space, some), own[rows])
        cells, numbers = search.probing.probes(search.cells, sketches, some.tags >= 0)
        found.append((cells, numbers + start))
    cells, numbers = map(np.concatenate, zip(*found, strict=True))
    return Groups.by(cells, len(search.cells), numbers)


def _answer_all(search: _Search, task: _Task) -> tuple[Handle, Outbox]:
    """Answer the queries that were sent to a partition. Return its lists, and the replies."""
    index, partition, count = search.index, search.partitions[task.partition], len(search.cells)
    points, lists = index.points(partition), Lists(*search.scratch.pop(task.held))
    candidates = Side(points, lists, points.by_cell(index.cells(partition), count))
    messages = search.shuffle.receive(task.inbox)
    batches = batched(messages, lambda message: len(message[1][0]), len(partition) // 2)
    replies = (reply for batch in batches for reply in _answer(search, candidates, batch))
    sent = search.shuffle.send(replies)
    return search.scratch.put(*lists), sent


def _answer(search: _Search, candidates: Side, batch: Sequence[Message]) -> Iterator[Message]:
    """Search for the queries of some messages. Yield the slots, keys and tags that they found."""
    firsts = np.cumsum([0, *(len(arrays[0]) for _, arrays in batch)])
    columns = [(*own[:3], own[3] + firsts[i]) for i, (_, own) in enumerate(batch)]
    slots, bounds, cells, rows = map(np.concatenate, zip(*columns, strict=True))
    points = Points.join([_query_points(search.index, arrays) for _, arrays in batch])
    lists = Lists.within(bounds, search.index.width)
    search.index.space.compare(
        candidates, Side(points, lists, Groups.by(cells, len(search.cells), rows))
    )
    rows, keys, tags = lists.entries()
    cuts = np.searchsorted(rows, firsts[1:-1])
    pieces = (np.split(array, cuts) for array in (slots[rows], keys, tags))
    for (sender, _), *reply in zip(batch, *pieces, strict=True):
        yield sender, reply


def _query_points(index: NeighbourIndex, arrays: Sequence[Array]) -> Points:
    slots, copied = arrays[0], arrays[4:]
    return Points(from_arrays(copied[1:]), copied[0]) if copied else index.points_at(slots)


def _merge(search: _Search, task: _Task) -> tuple[Handle, Array]:
    """Add the replies to a partition's lists. Return them, and the slots of those not full."""
    lists, first = Lists(*search.scratch.pop(task.held)), search.partitions[task.partition].start
    for _, (slots, keys, tags) in search.shuffle.receive(task.inbox):
        offer_all(lists, slots.astype(np.int64) - first, keys, tags)
    return search.scratch.put(*lists), np.flatnonzero(lists.bounds == np.inf) + first
