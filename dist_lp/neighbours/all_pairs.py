"""The neighbours of all nodes at once, exactly or approximately.

A task holds one partition: a range of slots, with their points and their growing lists. It first
compares its own rows. Then, step by step, it sends rows to other partitions as queries, answers
the queries that it gets, and takes in the replies to its own. A comparison improves the lists of
both rows, so each pair is compared from one end only.

In an exact search, all rows go to one further partition in each step, half way round the circle.
In an approximate one, each row is sent once, to the partitions with cells that it visits. There it
meets the cell's rows and, if visitors mingle, the other visitors.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle, batched
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.matrices import distinct, from_arrays, to_arrays
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer_all
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.neighbours.cells import cell_count
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.points import Points, Side
from dist_lp.neighbours.visits import Sketches, VisitRule
from dist_lp.storage.draft import Draft

_MOST_ROWS = 80_000  # of a partition: more would only make the cache miss more
_COPIES = 3  # two partitions, and the pieces of one while it is read
_TASK_WORK = 2**29  # pairs times bytes a row; less is not worth a task of its own
_VISIT_BYTES = 16
_BUNCH = 8  # times a cell's mean visitors, which meet each other; identical rows visit one cell
_SLICE_ROWS = 8192  # sketched at a time
_COPIED_SHARE = 1 / 12  # of a partition's rows; a receiver reads more from the blocks itself


class _Visiting(NamedTuple):
    """What makes a search approximate."""

    rule: VisitRule
    cells_of: list[Array]  # the cells that have rows in each partition


class _Task(NamedTuple):
    partition: int
    held: Handle  # its lists
    queries: Inbox
    replies: Inbox


class _Left(NamedTuple):
    """What a step leaves of one partition."""

    held: Handle
    queries: Outbox
    replies: Outbox


@dataclass(frozen=True)
class _Search:
    index: NeighbourIndex
    scratch: Scratch
    shuffle: Shuffle
    partitions: list[range]
    visiting: _Visiting | None
    cached: bool  # whether all tasks find all points in memory

    @property
    def cell_count(self) -> int:
        """To an exact search, all rows lie in one cell."""
        return 1 if self.visiting is None else cell_count(self.index.version)

    @property
    def batch_rows(self) -> int:
        """Visitors meet only those of their batch, so it has room for more than are likely."""
        rows = len(self.partitions[0])
        if self.visiting is None or not self.visiting.rule.mingling:
            return rows // 2
        return int(1.5 * rows * self.visiting.rule.visits)

    @property
    def steps(self) -> range:
        """The steps after the first. The last only takes in replies."""
        mingling = self.visiting is not None and self.visiting.rule.mingling
        if len(self.partitions) == 1 and not mingling:
            return range(0)
        return range(1, 2 + (len(self.partitions) // 2 if self.visiting is None else 1))


def all_lists(
    work: Work, index: NeighbourIndex, rule: VisitRule | None = None
) -> tuple[Version, Array]:
    """Return the version with every node's list, and the slots whose lists are not full."""
    slots, scratch, visiting = index.version.slots, work.scratch(), None
    partitions = equal_runs(slots, _partition_count(work, index, rule))
    if rule is not None:
        cells_of = work.map("neighbours", partial(_cells_of, index), partitions)
        visiting = _Visiting(rule, cells_of)
    cached = work.runtime.is_local and slots * index.point_bytes < work.plan.cache
    shuffle = work.shuffle(len(partitions), scratch if cached else work.scratch(work.plan.room))
    search = _Search(index, scratch, shuffle, partitions, visiting, cached)
    with work.phase("neighbours", len(partitions) * (1 + len(search.steps))) as advance:
        left = work.runtime.map(partial(_begin, search), range(len(partitions)), advance)
        for step in search.steps:
            queries = shuffle.deliver(own.queries for own in left)
            replies = shuffle.deliver(own.replies for own in left)
            tasks = [_Task(p, own.held, queries[p], replies[p]) for p, own in enumerate(left)]
            left = work.runtime.map(partial(_step, search, step), tasks, advance)
            scratch.clear(task.held for task in tasks)
            shuffle.clear([*queries, *replies])
    return _write_lists(work, search, [own.held for own in left])


def _partition_count(work: Work, index: NeighbourIndex, rule: VisitRule | None) -> int:
    """Return enough partitions to fit the memory, and to keep all threads busy if that pays."""
    slots, threads = index.version.slots, work.runtime.slots
    row_bytes = index.point_bytes + 16 * index.width + 24
    if rule is not None:
        row_bytes += int(rule.visits * (row_bytes // 2 if rule.mingling else _VISIT_BYTES))
    rows = max(1, min(work.plan.task_room // 2 // _COPIES // row_bytes, _MOST_ROWS))
    least = -(-slots // rows)
    worthwhile = int(slots * np.sqrt((index.point_bytes + 128) / _TASK_WORK))
    if rule is not None:
        multiple = min(threads, slots // _SLICE_ROWS + 1)
    elif least == 1 and (worthwhile < 4 or threads == 1):
        multiple = 1
    else:  # only half of the partitions have work in the last step of the circle
        multiple = 2 * max(1, min(threads, worthwhile // 2))
    return -(-least // multiple) * multiple


def _cells_of(index: NeighbourIndex, partition: range) -> Array:
    return distinct(index.cells(partition))


def _begin(search: _Search, p: int) -> _Left:
    """Compare the rows of a partition with each other, and send its first queries."""
    index, partition, compare = search.index, search.partitions[p], search.index.space.compare
    points, lists = index.points(partition), Lists.empty(len(partition), index.width)
    lists.bounds[points.tags < 0] = -np.inf
    if index.version.column(Field.CELL):  # near rows first, so that far ones are ruled out at once
        own = index.cells(partition)
        count = max(search.cell_count, int(own.max()) + 1)
        compare(by_cell := Side(points, lists, points.by_cell(own, count)))
    if search.visiting is None:
        compare(Side(points, lists, points.one_group()))
        queries = _next_in_circle(search, p, lists, 1)
    else:
        queries = _visit(search, search.visiting, p, by_cell, own)
    sent = search.shuffle.send(queries)
    return _Left(search.scratch.put(*lists), sent, [])


def _step(search: _Search, step: int, task: _Task) -> _Left:
    """Take in a partition's replies, answer the queries that it was sent, and send any more."""
    index, partition = search.index, search.partitions[task.partition]
    lists, queries, replies = Lists(*search.scratch.pop(task.held)), Outbox(), Outbox()
    for _, (slots, keys, tags) in search.shuffle.receive(task.replies):
        offer_all(lists, slots.astype(np.int64) - partition.start, keys, tags)
    if task.queries:
        points = index.points(partition)
        if search.visiting is None:
            candidates = Side(points, lists, points.one_group())
        else:
            own = index.cells(partition)
            candidates = Side(points, lists, points.by_cell(own, search.cell_count))
        messages = search.shuffle.receive(task.queries)
        batches = batched(messages, lambda message: len(message[1][0]), search.batch_rows)
        answers = (reply for batch in batches for reply in _answer(search, candidates, batch))
        replies = search.shuffle.send(answers)
    if search.visiting is None:
        queries = search.shuffle.send(_next_in_circle(search, task.partition, lists, step + 1))
    return _Left(search.scratch.put(*lists), queries, replies)


def _next_in_circle(search: _Search, p: int, lists: Lists, distance: int) -> Iterator[Message]:
    """Send all rows `distance` partitions on, unless that partition sends its rows here."""
    count, rows = len(search.partitions), np.flatnonzero(lists.bounds >= 0)
    is_turn = 2 * distance < count or (2 * distance == count and p < distance)
    if is_turn and len(rows):
        searches = np.zeros(len(rows), np.int32), np.arange(len(rows), dtype=np.int32)
        slots = rows + search.partitions[p].start
        yield (p + distance) % count, [slots, lists.bounds[rows], *searches]


def _visit(
    search: _Search, visiting: _Visiting, p: int, own: Side, own_cells: Array
) -> Iterator[Message]:
    """Send the rows of a partition to the cells that they visit, or compare them at once.

    A message has the rows' slots and bounds, the cell and the row of each visit, and any points.
    """
    partition = search.partitions[p]
    visited = _visited(visiting, search.index, own.points, own_cells)
    for q in np.roll(np.arange(len(search.partitions)), -p).tolist():
        cells, rows = visited.pairs(visiting.cells_of[q])
        if q == p:
            elsewhere = cells != own_cells[rows]
            cells, rows = cells[elsewhere], rows[elsewhere]
        if q == p and not visiting.rule.mingling:
            visitors = Groups.by(cells, len(own.groups.sizes), rows)
            search.index.space.compare(own, Side(own.points, own.lists, visitors))
        elif len(rows):
            sent = distinct(rows)
            searches = cells, np.searchsorted(sent, rows).astype(np.int32)
            arrays = [sent + partition.start, own.lists.bounds[sent], *searches]
            if not search.cached and len(sent) < _COPIED_SHARE * len(partition):
                copied = own.points.take(sent)
                arrays += [copied.tags, *to_arrays(copied.matrix)]
            yield q, arrays


def _visited(visiting: _Visiting, index: NeighbourIndex, points: Points, own: Array) -> Groups:
    """Return the rows that visit each cell. `own` has each row's own cell."""
    found = []
    for start in range(0, len(own), _SLICE_ROWS):
        rows = slice(start, start + _SLICE_ROWS)
        some = Points(points.matrix[rows], points.tags[rows])
        sketches = Sketches(index.centroids.sketch(index.space, some), own[rows])
        cells, numbers = visiting.rule.visits_by(index.centroids, sketches, some.tags >= 0)
        found.append((cells, numbers + start))
    cells, numbers = map(np.concatenate, zip(*found, strict=True))
    return Groups.by(cells, len(index.centroids), numbers)


def _answer(search: _Search, candidates: Side, batch: Sequence[Message]) -> Iterator[Message]:
    """Search for the queries of some messages. Yield the slots, keys and tags that they found."""
    firsts = np.cumsum([0, *(len(arrays[0]) for _, arrays in batch)])
    columns = [(*own[:3], own[3] + firsts[i]) for i, (_, own) in enumerate(batch)]
    slots, bounds, cells, rows = map(np.concatenate, zip(*columns, strict=True))
    if any(arrays[4:] for _, arrays in batch):
        points = Points.join([_query_points(search.index, arrays) for _, arrays in batch])
    else:
        points = search.index.points_at(slots)
    lists = Lists.within(bounds, search.index.width)
    visitors = Groups.by(cells, search.cell_count, rows)
    search.index.space.compare(candidates, Side(points, lists, visitors))
    if search.visiting is not None and search.visiting.rule.mingling:
        mean = search.visiting.rule.visits * search.index.version.slots / search.cell_count
        search.index.space.compare(Side(points, lists, visitors.cut(int(_BUNCH * mean))))
    rows, keys, tags = lists.entries()
    cuts = np.searchsorted(rows, firsts[1:-1])
    pieces = (np.split(array, cuts) for array in (slots[rows], keys, tags))
    for (sender, _), *reply in zip(batch, *pieces, strict=True):
        yield sender, reply


def _query_points(index: NeighbourIndex, arrays: Sequence[Array]) -> Points:
    slots, copied = arrays[0], arrays[4:]
    return Points(from_arrays(copied[1:]), copied[0]) if copied else index.points_at(slots)


def _write_lists(work: Work, search: _Search, held: list[Handle]) -> tuple[Version, Array]:
    """Store the finished lists in the blocks, and clear them from scratch space."""
    version, tasks = search.index.version, []
    sources = list(zip(search.partitions, held, strict=True))
    for p, partition in enumerate(search.partitions):
        size = version.block_rows
        if blocks := range(-(-partition.start // size), -(-partition.stop // size)):
            tasks.append(
                (blocks, [own for own in sources[p:] if own[0].start < blocks.stop * size])
            )
    write = partial(_write_blocks, work.draft, search.index, search.scratch)
    written, short = zip(*work.map("neighbours", write, tasks), strict=True)
    search.scratch.clear(held)
    return version.with_blocks([own for run in written for own in run]), np.concatenate(short)


def _write_blocks(
    draft: Draft,
    index: NeighbourIndex,
    scratch: Scratch,
    task: tuple[range, list[tuple[range, Handle]]],
) -> tuple[list[Written], Array]:
    """Write the blocks that start in one partition. The last of them ends in later partitions."""
    blocks, sources = task
    pieces: dict[int, list[Neighbours]] = {block: [] for block in blocks}
    short = []
    for partition, handle in sources:
        arrays = scratch.get(handle)
        for block in blocks:
            span = index.version.span(block)
            rows = slice(max(span.start - partition.start, 0), max(span.stop - partition.start, 0))
            lists = Lists(*(array[rows] for array in arrays))
            if len(lists.counts):
                pieces[block].append(Neighbours.of(lists, index.space.to_stored))
                short.append(partition.start + rows.start + np.flatnonzero(lists.bounds == np.inf))
    return [Neighbours.join(own).write(draft) for own in pieces.values()], np.concatenate(short)
