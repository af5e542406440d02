"""The edges that an update cuts and joins: pairs in a plain graph, and links in any other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from dist_lp.errors import InputError
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edge_weights, edges_at, set_edges
from dist_lp.graph.links import Links, change_links, links_at, numbered
from dist_lp.ids import quote
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.readers.reader import Edges

_EDGE_BATCH = 2**20


@dataclass(frozen=True)
class Pairs:
    """Distinct undirected pairs of slots, as low << 32 | high, rising."""

    keys: Array
    weights: Array

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def merged(cls, sources: Array, targets: Array, weights: Array, how: str = "max") -> "Pairs":
        low = np.minimum(sources, targets).astype(np.int64)
        keys, places = np.unique(low << 32 | np.maximum(sources, targets), return_inverse=True)
        merged = np.zeros(len(keys))
        (np.add if how == "sum" else np.maximum).at(merged, places, weights)
        return cls(keys, merged)

    @classmethod
    def together(cls, parts: Sequence["Pairs"]) -> "Pairs":
        """Join parts whose keys rise from one to the next."""
        keys = np.concatenate([part.keys for part in parts])
        return cls(keys, np.concatenate([part.weights for part in parts]))

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.keys >> 32, self.keys & 0xFFFFFFFF


ChangedEdges: TypeAlias = Pairs | Links
NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0))


def edges_to_join(base: Version, edges: Edges, slots: Array) -> tuple[ChangedEdges, Sequence[str]]:
    """`slots` are those of the edges' nodes. Also return the kinds that are new to the store."""
    stored, read = base.edge_schema, edges.schema
    absent = [name for name in stored.amounts if name not in read.amounts]
    if stored.kind_column and not read.kind_column:
        absent.insert(0, stored.kind_column)
    if absent and edges.count:
        raise InputError(
            f"--add-edges lacks columns that the store's edges have: "
            f"{', '.join(map(quote, absent))}. Add them, under those headers."
        )
    kinds = [kind for kind in read.kinds if kind not in stored.kinds]
    if kinds and not stored.kind_column:
        raise InputError(
            f"--add-edges has edges of the kind {quote(kinds[0])}, and the store keeps no kinds. "
            "To tell them apart, fit again on all the edges. If not, pass --kind-column none."
        )
    if stored.is_plain:
        return _pairs(edges, slots, base.graph.duplicates), ()
    return _links(base, edges, slots) if edges.count else NO_PAIRS, kinds


def edges_to_cut(base: Version, edges: Edges, slots: Array) -> ChangedEdges:
    """Find the stored edges that `edges` name, or refuse."""
    if base.edge_schema.is_plain or not edges.count:
        pairs = _pairs(edges, slots, "max")
        absent = edge_weights(base, *pairs.ends) == 0
        _refuse_absent(base, *(end[absent] for end in pairs.ends))
        return pairs
    named = _links(base, edges, slots)
    if not base.edge_schema.directed:  # so that each edge is looked for at one end
        named = named.at_both_ends(directed=False).once()
    blocks = by_block(named.rows, base.block_rows)
    found = [_named_links(base, edges, named.take(places)) for _, places, _ in blocks]
    absent = Links.together(own for _, own in found)
    _refuse_absent(base, absent.rows, absent.others)
    return Links.together(own for own, _ in found)


def _named_links(base: Version, edges: Edges, named: Links) -> tuple[Links, Links]:
    """Return the stored links that agree with the columns that `edges` has, and the rows unmet.

    A row with amounts names one edge. Any other names all the edges that agree with it.
    """
    links = links_at(Selection(base, distinct(named.rows)))
    columns = [base.edge_schema.amounts.index(name) for name in edges.schema.amounts]
    codes = links.codes if edges.schema.kind_column else links.codes & 1
    seen = replace(links, codes=codes, amounts=links.amounts[:, columns])
    stored, wanted = (replace(own, weights=own.rows).digests() for own in (seen, named))
    if columns:
        stored, wanted = numbered(stored), numbered(wanted)
    return links.take(np.isin(stored, wanted)), named.take(~np.isin(wanted, stored))


def _refuse_absent(base: Version, sources: Array, targets: Array) -> None:
    if len(sources):
        one, other = map(quote, ids_at(base, np.array([sources[0], targets[0]])).to_pylist())
        hint = "" if base.edge_schema.is_plain else "A direction, kind or amount must match too. "
        raise InputError(
            f"--remove-edges has {len(sources):,} pairs that are not edges of the store, such as "
            f"{one} and {other}. {hint}Mend them or leave them out. Nothing was changed."
        )


def _pairs(edges: Edges, slots: Array, merge: str) -> Pairs:
    parts = [
        (slots[sources], slots[targets], np.ones(len(sources)) if weights is None else weights)
        for sources, targets, weights in edges.batches(_EDGE_BATCH)
    ]
    if not parts:
        return NO_PAIRS
    sources, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Pairs.merged(sources, targets, weights, merge)


def _links(base: Version, edges: Edges, slots: Array) -> Links:
    edges = edges.with_kinds_of(base.edge_schema)
    links = Links.together(
        Links.of_edges(edges.pairs(n), *edges.details(n)) for n in range(edges.parts)
    )
    ends = slots[links.rows].astype(np.int32), slots[links.others].astype(np.int32)
    return replace(links, rows=ends[0], others=ends[1])


def change_edges(
    work: Work,
    base: Version,
    version: Version,
    removed: Array,
    cut: ChangedEdges,
    joined: ChangedEdges,
) -> Version:
    """Change the edges of `version`, which is `base` with some nodes `removed`, or added."""
    if not base.edge_schema.is_plain:
        none = Links.none(base.edge_schema)
        links = (own if isinstance(own, Links) else none for own in (cut, joined))
        return change_links(work, version, base.slots, removed, *links)
    assert isinstance(cut, Pairs) and isinstance(joined, Pairs)
    pairs = _new_weights(base, removed, cut, joined)
    if not len(pairs) and version.slots == base.slots:
        return version
    return set_edges(work, version, *pairs.ends, pairs.weights)


def _new_weights(base: Version, removed: Array, cut: Pairs, joined: Pairs) -> Pairs:
    """Return each changed pair with its new weight. An added edge merges with one that stays."""
    places, others, _ = edges_at(base, removed)
    of_removed = Pairs.merged(removed[places], others, np.zeros(len(others)))
    low, high = joined.ends
    stays = (high < base.slots) & ~np.isin(joined.keys, cut.keys)
    before = np.zeros(len(low))
    before[stays] = edge_weights(base, low[stays], high[stays])
    merge = np.add if base.graph.duplicates == "sum" else np.maximum
    gone = np.setdiff1d(np.union1d(of_removed.keys, cut.keys), joined.keys)
    weights = np.append(merge(before, joined.weights), np.zeros(len(gone)))
    return Pairs(np.append(joined.keys, gone), weights)
