"""Adding and removing nodes, so that the lists and W are what a fresh search would give."""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.ids import Ids, row_ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import distinct, in_form
from dist_lp.kernels.neighbours.lists import Lists, offer_all
from dist_lp.model.fields import Field
from dist_lp.model.nodes import append_nodes, remove_nodes
from dist_lp.model.version import Version
from dist_lp.neighbours.build import find_lists, list_length, note_zeros
from dist_lp.neighbours.cells import Centroids
from dist_lp.neighbours.index import NeighbourIndex, Neighbours
from dist_lp.neighbours.points import SLOT_BITS
from dist_lp.neighbours.search import Entries, batch_rows, search, search_slots
from dist_lp.neighbours.weights import build_graph, relink
from dist_lp.readers.reader import Features

_SMALL_CHANGE = 1000  # lists, which are always searched one by one
_LARGE_SHARE = 0.25  # of the lists; beyond it, all are searched again
_ENTRY_BYTES = 160  # for each entry of a changed list, up to the change of W


def change_nodes(
    work: Work,
    version: Version,
    options: GraphOptions,
    added: Features | None,
    added_ids: Ids | None,
    removed: Array,
) -> Version:
    """Remove the nodes at the slots `removed`, and then add rows in new slots at the end.

    Without `added_ids`, new nodes take their ranks.
    """
    removed = distinct(np.asarray(removed, np.int64))
    count, k = added.rows if added is not None else 0, version.search.k
    if not count and not len(removed):
        return version
    left = version.nodes - len(removed)
    wanted = list_length(work, options, left + count)
    many = count + k * len(removed) > max(_SMALL_CHANGE, _LARGE_SHARE * (left + count))
    listed = bool(version.column(Field.NEIGHBOURS))  # PU's transport methods keep no lists
    rebuild = many or options.k == "all" or not 0 < wanted <= k < left or not listed
    if len(removed):
        version = remove_nodes(work.draft, version, removed)
        version = version if rebuild else _unlink(work, version, options, removed)
    if added is not None and count:
        rank = version.next_rank
        ids = row_ids(rank, rank + count) if added_ids is None else added_ids
        version = _add(work, version, options, added, ids, link=not rebuild)
    if rebuild and listed:
        return build_graph(work, find_lists(work, version, options), options)
    return version


def _unlink(work: Work, version: Version, options: GraphOptions, removed: Array) -> Version:
    """Empty the lists of removed nodes, and search again for each node that listed one."""
    index = NeighbourIndex.open(version)
    affected = work.map("neighbours", partial(_lists_holding, index, removed), index.runs(work))
    slots = distinct(np.concatenate([removed, *affected]))
    step = max(1, work.plan.room // 2 // (index.width * _ENTRY_BYTES))
    for start in range(0, len(slots), step):
        batch = slots[start : start + step]
        version = relink(work, index, options, batch, search_slots(work, index, batch))
        index = NeighbourIndex.open(version)
    return version


def _lists_holding(index: NeighbourIndex, removed: Array, run: range) -> Array:
    """Return the slots in a run of blocks whose lists hold a removed node."""
    found = []
    for block in run:
        rows = np.flatnonzero(np.isin(index.block_lists(block).slots, removed)) // index.width
        found.append(rows + index.version.span(block).start)
    return np.concatenate(found)


def _add(
    work: Work,
    version: Version,
    options: GraphOptions,
    added: Features,
    ids: Ids,
    link: bool,
) -> Version:
    index, start, zeros = NeighbourIndex.open(version), 0, 0
    sparse = version.column(Field.FEATURES).sparse
    row_bytes = 4 * (added.nbytes // added.rows if sparse else 8 * added.columns)
    row_bytes += link * (index.width + 1) * index.width * _ENTRY_BYTES
    step = min(batch_rows(work, index, index.width), max(1, work.plan.room // 2 // row_bytes))
    for batch in added.batches(step):
        first, rows = version.slots, batch.shape[0]
        features = in_form(batch, sparse).copy()  # the cache keeps it, and the user may change it
        version = _append(work, version, features, ids[start : start + rows])
        start += rows
        if link:
            version, isolated = _link(work, NeighbourIndex.open(version), options, first)
            zeros += isolated
    note_zeros(zeros)
    return version


def _append(work: Work, version: Version, features: Matrix, ids: Ids) -> Version:
    """Put rows in new slots, without lists."""
    transform, cells = Transform.load(version), Centroids.load(version)
    points = transform.apply(features)
    space = NeighbourIndex.open(version).space
    own_cells = None if cells is None else cells.assign(cells.sketch(space, space.points(points)))
    own = None if transform.is_identity else points
    with work.phase("layout"):
        version = append_nodes(
            work.draft, version, ids, features=features, points=own, cell=own_cells
        )
    return version.with_alias(Field.POINTS, Field.FEATURES) if transform.is_identity else version


def _link(
    work: Work, index: NeighbourIndex, options: GraphOptions, first: int
) -> tuple[Version, int]:
    """Give lists to the slots from `first` on, and let those nodes into older lists.

    Also returns how many of them have no direction.
    """
    new = range(first, index.version.slots)
    queries = index.points_at(np.array(new))
    found = search(work, index, queries, index.width, open_slots=first)
    entered, near = _merge_offers(work, index, found.offers)
    slots = np.concatenate([entered, new])
    near = Neighbours.join([near, Neighbours.of(found.lists, index.space.to_stored)])
    version = relink(work, index, options, slots, near)
    if found.recall is not None:
        known = version.search.recall or 0.0
        recall = known + (found.recall - known) * len(new) / version.slots
        version = replace(version, search=replace(version.search, recall=recall))
    return version, int(np.sum(queries.tags < 0))


def _merge_offers(work: Work, index: NeighbourIndex, offers: Entries) -> tuple[Array, Neighbours]:
    """Return the slots whose lists the offers enter, and those lists."""
    order = np.argsort(offers[0], kind="stable")
    shares = [
        [own[order[share]] for own in offers] for share in index.share(work, offers[0][order])
    ]
    if not shares:
        return offers[0], Neighbours.none(0, index.width)
    merged, *others = zip(*work.map("neighbours", partial(_merge, index), shares), strict=True)
    near, (slots, old, tied) = Neighbours.join(merged), map(np.concatenate, others)
    near.slots[tied], near.distances[tied] = search_slots(work, index, slots[tied])
    changed = (near.slots != old).any(axis=1)
    return slots[changed], near.take(changed)


def _merge(index: NeighbourIndex, offers: list[Array]) -> tuple[Neighbours, Array, Array, Array]:
    """Return the merged lists, their slots, their old neighbours, and which need a new search.

    Stored distances are rounded. So in an exact store, only a search can settle a tie among them.
    """
    offered, keys, tags = offers
    slots, k, exact = distinct(offered), index.width, index.version.search.method == "exact"
    old, lists = index.lists_at(slots), Lists.empty(len(slots), 2 * k if exact else k)
    # An old entry's place stands in for its rank, which is lower than any new one.
    lists.keys[:, :k], lists.tags[:, :k] = old.distances, np.arange(k) << 32 | old.slots
    lists.counts[:] = (old.slots >= 0).sum(axis=1)
    distances = index.space.to_stored(keys).astype(np.float64)
    offer_all(lists, np.searchsorted(slots, offered), distances, tags)
    merged = Neighbours.of(lists, lambda held: held.astype(np.float32))
    tied = np.zeros(len(slots), bool)
    if exact:
        later = merged.distances[:, 1:]
        is_new = merged.slots[:, 1:] >= (tags & SLOT_BITS).min()
        matters = is_new & (later > 0) & (later <= merged.distances[:, k - 1 : k])
        tied = (matters & (later == merged.distances[:, :-1])).any(axis=1)
    return merged.first(k), slots, old.slots, tied
