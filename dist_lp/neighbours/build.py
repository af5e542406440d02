"""From a source of features to every node's list of neighbours."""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError, OptionError, note
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, equal_runs
from dist_lp.kernels.neighbours.lists import Lists
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.nodes import input_order
from dist_lp.model.version import Search, Version
from dist_lp.neighbours.all_pairs import all_lists
from dist_lp.neighbours.cells import cell_count
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.layout import lay_out
from dist_lp.neighbours.points import SLOT_BITS, Points
from dist_lp.neighbours.search import batch_rows, scan, search_slots
from dist_lp.neighbours.visits import (
    RECALL,
    Sketches,
    VisitRule,
    calibrate_mutual,
    judged_places,
    measure_recall,
)
from dist_lp.readers.reader import Features
from dist_lp.storage.draft import Draft

EXACT_ROWS = 20_000  # up to here, `auto` is exact
EXACT_SPARSE_ROWS = 50_000
COMPLETE_ROWS = 20_000  # the most for k = "all"
_ENTRY_BYTES = 80  # for each entry of a block's lists, up to the building of its rows of W
_LONG_LIST = 128
_SORTED_KEYS = 2**18
_SAMPLE = 512  # rows whose true neighbours are found
_SLOW_ROWS = 200_000  # for an exact search that was not asked for


def build_lists(
    work: Work, source: Features, options: GraphOptions, transform: Transform | None = None
) -> Version:
    """Return a version whose blocks hold the rows and their neighbours.

    The scaling is fitted, unless a `transform` is given.
    """
    if not source.rows or not source.columns:
        raise InputError(
            f"The features have {source.rows:,} rows and {source.columns:,} columns. "
            "Give at least one of each."
        )
    k = list_length(work, options, source.rows)
    with_cells = source.rows > EXACT_ROWS or options.search == "approx"
    with_cells = with_cells and not _is_long(k, source.rows)
    version = lay_out(work, source, options, k, with_cells, transform)
    work.checkpoint(version.to_manifest())
    return find_lists(work, version, options)


def find_lists(work: Work, version: Version, options: GraphOptions) -> Version:
    """Find the neighbours of all the nodes of a version whose blocks hold their points."""
    nodes, search = version.nodes, version.search
    k = list_length(work, options, nodes)
    if options.k != "all" and k != options.k:
        note(f"With {nodes:,} rows, k is {k:,} and not {options.k:,}.")
    search = Search(search.metric, search.unit, k, "exact", 1.0, lone_texts=search.lone_texts)
    version = replace(version.without_columns(Field.NEIGHBOURS, Field.DISTANCES), search=search)
    index = NeighbourIndex.open(version)
    found = None
    limit = {"auto": EXACT_SPARSE_ROWS if index.sparse else EXACT_ROWS, "approx": 0}
    if _is_long(k, nodes):
        found = _sorted_lists(work, index)
    elif k and nodes > limit.get(options.search, nodes):
        found = _approximate(work, index, options.seed) if cell_count(version) else None
        if found is None and nodes > _SLOW_ROWS:
            note(
                f"The neighbours of these {nodes:,} rows are too scattered for approximate search, "
                "so every pair was compared, which is slow. Fewer columns, as by --pca, may help."
            )
    version = found or all_lists(work, index)[0]
    if index.space.cosine:
        note_zeros(sum(work.map("neighbours", partial(_count_zeros, index), index.runs(work))))
    return version


def list_length(work: Work, options: GraphOptions, nodes: int) -> int:
    """Return the k that is used for this many nodes, or refuse lists that cannot be held."""
    if options.k == "all" and nodes > COMPLETE_ROWS:
        raise OptionError(
            f"--k all takes at most {COMPLETE_ROWS:,} rows, and there are {nodes:,}. "
            "Give a number, such as --k 30."
        )
    k = max(0, nodes - 1 if options.k == "all" else min(int(options.k), nodes - 1))
    entries = min(nodes, work.plan.block_rows) * k
    work.plan.require(entries * _ENTRY_BYTES, f"--k {options.k} on {nodes:,} rows")
    return k


def note_zeros(count: int) -> None:
    if count:
        note(
            f"{count:,} of the rows {'is' if count == 1 else 'are'} all zeros. Under --metric "
            "cosine such a row has no direction, so it is isolated."
        )


def _approximate(work: Work, index: NeighbourIndex, seed: int) -> Version | None:
    """Return the version with lists, or None if the recall would take nearly an exact search."""
    slots, k = index.version.slots, index.width
    # The rows of the sample must fit in memory together with their neighbours.
    held = work.plan.threads * batch_rows(work, index, k) // len(judged_places(k))
    count = min(_SAMPLE, slots, max(64, held))
    sample = np.sort(np.random.default_rng([seed, 1]).choice(slots, count, replace=False))
    queries = Points.join(index.fetch(work, NeighbourIndex.points_at, sample))
    true = scan(work, index, queries, k).lists
    if not len(full := np.flatnonzero(true.counts == k)):
        return None
    sample, true = sample[full], Lists(*(array[full] for array in true))
    asked = np.append(sample, true.tags[:, judged_places(k)] & SLOT_BITS)
    scratch, (rising, places) = work.scratch(), np.unique(asked, return_inverse=True)
    sketches = index.fetch(work, partial(_put_sketches, scratch), rising)
    with work.phase("neighbours"):
        shares = np.split(places, [len(sample)])
        rule = work.runtime.call(_calibrate, index, scratch, sketches, shares)
    scratch.clear(sketches)
    if rule is None:
        return None
    version, short = all_lists(work, index, rule)
    index = NeighbourIndex.open(version)
    version, _ = index.rewrite(work, short, search_slots(work, index, short, exact=True))
    found = Neighbours.join(
        NeighbourIndex.open(version).fetch(work, NeighbourIndex.lists_at, sample)
    )
    recall = measure_recall(found.distances, index.space.to_stored(true.keys))
    if recall < RECALL:
        return None
    search = replace(
        version.search,
        method="approx",
        recall=recall,
        probes=rule.cells_met,
        cells=cell_count(version),
    )
    return replace(version, search=search)


def _put_sketches(scratch: Scratch, index: NeighbourIndex, slots: Array) -> Handle:
    sketch = index.centroids.sketch(index.space, index.points_at(slots))
    return scratch.put(sketch, index.cells_at(slots))


def _calibrate(
    index: NeighbourIndex, scratch: Scratch, sketches: list[Handle], shares: list[Array]
) -> VisitRule | None:
    """The `shares` are the places, among the sketches, of a sample and of its true neighbours."""
    sketch, own_cells = map(np.concatenate, zip(*map(scratch.get, sketches), strict=True))
    own, theirs = (Sketches(sketch[places], own_cells[places]) for places in shares)
    cells = index.centroids
    return calibrate_mutual(cells, own, theirs, index.version.slots / len(cells))


def _sorted_lists(work: Work, index: NeighbourIndex) -> Version:
    """Find exact lists that are so long that sorting all the distances is quicker."""
    version = index.version
    sort = partial(_sort_blocks, work.draft, index, input_order(version))
    written = work.map("neighbours", sort, equal_runs(len(version.blocks), work.runtime.slots))
    return version.with_blocks(dict(enumerate(own for run in written for own in run)))


def _sort_blocks(draft: Draft, index: NeighbourIndex, order: Array, run: range) -> list[Written]:
    written, step = [], max(1, _SORTED_KEYS // index.version.slots)
    for block in run:
        slots = range(index.version.slots)[index.version.span(block)]
        spans = (slots[start : start + step] for start in range(0, len(slots), step))
        written.append(
            Neighbours.join([_sort_rows(index, order, span) for span in spans]).write(draft)
        )
    return written


def _sort_rows(index: NeighbourIndex, order: Array, span: range) -> Neighbours:
    own, keys = index.points(span), np.empty((len(span), index.version.slots))
    for block in index.version.blocks:
        others = index.block_points(block)
        right, left = np.divmod(np.arange(len(others.tags) * len(span)), len(span))
        found = index.space.pair_keys(own, left, others, right)
        a, b = own.tags[left], others.tags[right]
        found[(a < 0) | (b < 0) | (a == b)] = np.inf
        keys[:, index.version.span(block)] = found.reshape(-1, len(span)).T
    nearest = order[np.argsort(keys[:, order], axis=1, kind="stable")[:, : index.width]]
    keys = np.take_along_axis(keys, nearest, axis=1)
    counts = np.isfinite(keys).sum(axis=1)
    lists = Lists(keys, nearest.astype(np.int64), counts, keys[:, -1])
    return Neighbours.of(lists, index.space.to_stored)


def _is_long(k: int, nodes: int) -> bool:
    return k > _LONG_LIST and 8 * k > nodes


def _count_zeros(index: NeighbourIndex, run: range) -> int:
    return sum(
        int(
            np.sum(
                (index.block_points(block).tags < 0) & (index.column_block(Field.RANK, block) >= 0)
            )
        )
        for block in run
    )
