"""Approximate neighbours of all nodes: each row meets its own cell and a few cells near it.

A meeting serves both sides, so a pair is found if either row searches the other's cell. Rows
that search cells in other parts go there as guests, and what they find is sent back.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.blocked.neighbours.cells import Cells
from dist_lp.blocked.neighbours.matrices import distinct, from_arrays, to_arrays
from dist_lp.blocked.neighbours.parts import cut, least_parts, write_parts
from dist_lp.blocked.neighbours.points import Points, Side
from dist_lp.blocked.neighbours.probes import (
    RECALL,
    Placed,
    Probing,
    calibrate,
    measure_recall,
    spread,
)
from dist_lp.blocked.neighbours.shelf import Bundle, Shelf
from dist_lp.blocked.neighbours.stored import Near, Stored
from dist_lp.blocked.neighbours.visit import batch_rows, scan, search_slots
from dist_lp.blocked.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.neighbours.groups import Groups
from dist_lp.kernels.neighbours.lists import Lists, offer_all
from dist_lp.storage.manifest import Manifest

_SAMPLE = 512
_PROBE_BYTES = 16  # for each cell that a row may search
_SLICE_ROWS = 8192  # sketched at a time
_COPIED_SHARE = 1 / 12  # of a part's rows; a host reads more than this from the blocks itself


class _Party(NamedTuple):
    """The rows of one part that search cells of another."""

    home: int  # the number of their part
    size: int
    bundle: Bundle  # slots, bounds, the cell and the row of each search, and perhaps the points


@dataclass(frozen=True)
class _Search:
    stored: Stored
    shelf: Shelf
    cells: Cells
    probing: Probing
    parts: list[range]
    cells_of: list[Array]  # the cells that have rows in each part
    cached: bool  # whether all tasks find all points in memory


def approximate_lists(work: Work, stored: Stored, cells: Cells, seed: int) -> Manifest | None:
    """Return the manifest with lists, or None if the recall would take nearly an exact search."""
    sample, true = _true_sample(work, stored, seed)
    probing = _calibrate(work, stored, cells, sample, true) if len(sample) else None
    if probing is None:
        return None
    manifest, short = _search(work, stored, cells, probing)
    stored = Stored(stored.store, manifest, stored.space)
    manifest, _ = stored.rewrite(work, short, search_slots(work, stored, short, exact=True))
    stored = Stored(stored.store, manifest, stored.space)
    found = Near.join(stored.fetch(work, Stored.lists_at, sample))
    recall = measure_recall(found.distances, true.distances)
    if recall < RECALL:
        return None
    facts = {"method": "approx", "recall": recall, "probes": probing.mean, "cells": len(cells)}
    return manifest.with_meta(search={**manifest.meta["search"], **facts})


def _true_sample(work: Work, stored: Stored, seed: int) -> tuple[Array, Near]:
    """Return random slots whose exact lists are full, and those lists."""
    slots, k = stored.manifest.slots, stored.width
    count = min(_SAMPLE, slots, max(64, batch_rows(work, stored, k) // len(spread(k))))
    sample = np.sort(np.random.default_rng([seed, 1]).choice(slots, count, replace=False))
    guests = Points.join(stored.fetch(work, Stored.points_at, sample))
    lists = scan(work, stored, guests, k).lists
    full = lists.counts == k
    return sample[full], Near.of(lists, stored.space.stored).take(full)


def _calibrate(
    work: Work, stored: Stored, cells: Cells, sample: Array, true: Near
) -> Probing | None:
    wanted = true.slots[:, spread(stored.width)]
    slots = distinct(np.append(sample, wanted))
    pieces = stored.fetch(work, partial(_place, cells), slots)
    sketch, own = map(np.concatenate, zip(*pieces, strict=True))
    rows, others = np.searchsorted(slots, sample), np.searchsorted(slots, wanted.ravel())
    sampled, neighbours = (Placed(sketch[side], own[side]) for side in (rows, others))
    with work.phase("neighbours"):
        return calibrate(cells, sampled, own[others].reshape(wanted.shape), neighbours, RECALL)


def _place(cells: Cells, stored: Stored, slots: Array) -> Placed:
    return Placed(cells.sketch(stored.space, stored.points_at(slots)), stored.cells_at(slots))


def _search(work: Work, stored: Stored, cells: Cells, probing: Probing) -> tuple[Manifest, Array]:
    """Return the manifest with lists, and the slots that met too few others to fill theirs."""
    slots, shelf = stored.manifest.slots, Shelf(work)
    threads = min(work.runtime.slots, slots // _SLICE_ROWS + 1)
    least = least_parts(work, stored, int(_PROBE_BYTES * probing.mean))
    parts = cut(slots, -(-least // threads) * threads)
    cells_of = work.map("neighbours", partial(_cells_of, stored), parts)
    cached = work.runtime.is_local and slots * stored.point_bytes < work.plan.cache
    search = _Search(stored, shelf, cells, probing, parts, cells_of, cached)
    numbers = range(len(parts))
    with work.phase("neighbours", 3 * len(parts)) as advance:
        homes = work.runtime.map(partial(_search_home, search), numbers, advance)
        visits = [(p, homes[p][0], [out[p] for _, out in homes if p in out]) for p in numbers]
        hosted = work.runtime.map(partial(_host, search), visits, advance)
        shelf.clear(held for _, held, _ in visits)
        shelf.clear(party.bundle for _, _, parties in visits for party in parties)
        returns = [(p, hosted[p][0], [out[p] for _, out in hosted if p in out]) for p in numbers]
        merged = work.runtime.map(partial(_merge, shelf, parts), returns, advance)
        shelf.clear(bundle for _, held, replies in returns for bundle in (held, *replies))
    manifest = write_parts(work, stored, shelf, parts, [held for held, _ in merged])
    return manifest, np.concatenate([short for _, short in merged])


def _cells_of(stored: Stored, part: range) -> Array:
    return distinct(stored.cells(part))


def _search_home(search: _Search, p: int) -> tuple[Bundle, dict[int, _Party]]:
    """Search within a part. Return its lists, and the party that it sends to each other part."""
    stored, part, count = search.stored, search.parts[p], len(search.cells)
    points, own = stored.points(part), stored.cells(part)
    lists = Lists.empty(len(part), stored.width)
    lists.bounds[points.tags < 0] = -np.inf
    hosts = Side(points, lists, points.by_cell(own, count))
    stored.space.meet(hosts)
    visits = _visits(search, points, own)
    cells, rows = visits.pairs(search.cells_of[p])
    away = cells != own[rows]
    stored.space.meet(hosts, Side(points, lists, Groups.by(cells[away], count, rows[away])))
    parties = {}
    for q, held in enumerate(search.cells_of):
        cells, rows = visits.pairs(held)
        if q != p and len(rows):
            going = distinct(rows)
            arrays = [going + part.start, lists.bounds[going], cells, np.searchsorted(going, rows)]
            if not search.cached and len(going) < _COPIED_SHARE * len(part):
                copied = points.take(going)
                arrays += [copied.tags, *to_arrays(copied.matrix)]
            parties[q] = _Party(p, len(going), search.shelf.put(*arrays))
    return search.shelf.put(*lists), parties


def _visits(search: _Search, points: Points, own: Array) -> Groups:
    found = []
    for start in range(0, len(own), _SLICE_ROWS):
        rows = slice(start, start + _SLICE_ROWS)
        some = Points(points.matrix[rows], points.tags[rows])
        placed = Placed(search.cells.sketch(search.stored.space, some), own[rows])
        cells, numbers = search.probing.searches(search.cells, placed, some.tags >= 0)
        found.append((cells, numbers + start))
    cells, numbers = map(np.concatenate, zip(*found, strict=True))
    return Groups.by(cells, len(search.cells), numbers)


def _host(
    search: _Search, task: tuple[int, Bundle, list[_Party]]
) -> tuple[Bundle, dict[int, Bundle]]:
    """Let guests search a part. Return its lists, and what the guests of each other part found."""
    p, held, parties = task
    stored, part, count = search.stored, search.parts[p], len(search.cells)
    points, lists = stored.points(part), Lists(*search.shelf.pop(held))
    hosts = Side(points, lists, points.by_cell(stored.cells(part), count))
    replies = {}
    for batch in _batches(parties, len(part) // 2):
        slots, guests = _receive(search, batch)
        stored.space.meet(hosts, guests)
        rows, keys, tags = guests.lists.entries()
        cuts = np.searchsorted(rows, np.cumsum([party.size for party in batch])[:-1])
        pieces = (np.split(array, cuts) for array in (slots[rows], keys, tags))
        for party, *reply in zip(batch, *pieces, strict=True):
            replies[party.home] = search.shelf.put(*reply)
    return search.shelf.put(*lists), replies


def _batches(parties: list[_Party], rows: int) -> Iterator[list[_Party]]:
    batch: list[_Party] = []
    for party in parties:
        if batch and party.size + sum(other.size for other in batch) > rows:
            yield batch
            batch = []
        batch.append(party)
    if batch:
        yield batch


def _receive(search: _Search, parties: list[_Party]) -> tuple[Array, Side]:
    """Return the slots of the parties' rows, and the rows as one side of a meeting."""
    points, columns, first = [], [], 0
    for party in parties:
        slots, bounds, cells, rows, *copied = search.shelf.pop(party.bundle)
        points.append(
            Points(from_arrays(copied[1:]), copied[0]) if copied else search.stored.points_at(slots)
        )
        columns.append((slots, bounds, cells, rows + first))
        first += party.size
    slots, bounds, cells, rows = map(np.concatenate, zip(*columns, strict=True))
    lists = Lists.within(bounds, search.stored.width)
    return slots, Side(Points.join(points), lists, Groups.by(cells, len(search.cells), rows))


def _merge(
    shelf: Shelf, parts: list[range], task: tuple[int, Bundle, list[Bundle]]
) -> tuple[Bundle, Array]:
    p, held, replies = task
    lists = Lists(*shelf.pop(held))
    for reply in replies:
        slots, keys, tags = shelf.pop(reply)
        offer_all(lists, slots.astype(np.int64) - parts[p].start, keys, tags)
    return shelf.put(*lists), np.flatnonzero(lists.bounds == np.inf) + parts[p].start
