"""The table of edges that say more than W does: their directions, kinds, amounts and times.

Each edge is listed at both of its ends, as a link, so a block has all that its nodes take part in.
Repeated edges stay apart. W is derived from the links, and a plain graph has none.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, TypeVar

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.execution.shuffle import Message
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GraphBlock, batch_slots, with_graph_rows, write_graph
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.kernels.matrices import among, distinct
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft
from dist_lp.storage.rows import Ragged, offsets_of

T = TypeVar("T")

LINK_FIELDS = (Field.LINKS, Field.LINK_CODES, Field.LINK_AMOUNTS)
_BUILD_COPIES = 4  # of a block's links, as they arrive, are sorted and become W


@dataclass(frozen=True)
class Links:
    """Edges as seen from their ends `rows`, which are slots, or places in a selection of them."""

    rows: Array
    others: Array  # the slot of the other end
    codes: Array  # twice the kind's number, plus 1 if the edge comes from the other end
    weights: Array  # as they were given
    amounts: Array  # a column for each of the schema's

    def __len__(self) -> int:
        return len(self.rows)

    @classmethod
    def none(cls, schema: EdgeSchema) -> Self:
        slots, amounts = np.empty(0, np.int32), np.empty((0, len(schema.amounts)))
        return cls(slots, slots, np.empty(0, np.int16), np.empty(0, np.float32), amounts)

    @classmethod
    def of_edges(cls, pairs: EdgeArrays, codes: Array, amounts: Array) -> Self:
        """List each edge once, at its source."""
        sources, targets, weights = pairs
        weights = np.ones(len(codes), np.float32) if weights is None else weights
        return cls(sources.astype(np.int32), targets.astype(np.int32), codes, weights, amounts)

    @classmethod
    def together(cls, parts: Iterable["Links"]) -> Self:
        return cls(*map(np.concatenate, zip(*(part.arrays for part in parts), strict=True)))

    @property
    def arrays(self) -> list[Array]:
        return [self.rows, self.others, self.codes, self.weights, self.amounts]

    def take(self, places: Array) -> Self:
        places = np.flatnonzero(places) if places.dtype == bool else places
        return type(self)(*(array.take(places, axis=0) for array in self.arrays))

    def at_both_ends(self, directed: bool) -> Self:
        back = replace(self, rows=self.others, others=self.rows, codes=self.codes ^ int(directed))
        return self.together([self, back])

    def once(self) -> Self:
        """Of links at both ends, keep those at the lower."""
        return self.take(self.rows < self.others)

    def in_order(self) -> Self:
        return self.take(np.argsort(self.rows.astype(np.int64) << 32 | self.others))

    def offsets(self, count: int) -> Array:
        """Return where each of `count` rows starts, in links that are in order."""
        return offsets_of(np.bincount(self.rows, minlength=count))

    def digests(self) -> Array:
        from dist_lp.kernels.digest import row_digests

        return row_digests(np.column_stack(self.arrays))

    def without(self, others: "Links") -> Self:
        """Drop one equal link for each of `others`."""
        if not len(others):
            return self
        return self.take(~np.isin(numbered(self.digests()), numbered(others.digests())))


def numbered(digests: Array) -> Array:
    """Tell equal digests apart, by adding to each how many came before it."""
    order, counted = np.argsort(digests), digests.copy()
    rising = digests[order]
    counted[order] += (np.arange(len(order)) - np.searchsorted(rising, rising)).astype(rising.dtype)
    return counted


def link_bytes(schema: EdgeSchema) -> int:
    return 0 if schema.is_plain else 18 + 8 * len(schema.amounts)


def edge_count(version: Version) -> int:
    """Count the edges that are stored: each row of their table, or else each pair in W."""
    return version.column(Field.GRAPH if version.edge_schema.is_plain else Field.LINKS).values // 2


def read_links(rows: Selection) -> Links:
    """Return the links of some nodes, in order. Their `rows` are places in the selection."""
    ends, width = rows.read(Field.LINKS), len(rows.version.edge_schema.amounts)
    count = len(ends.entries)
    return Links(
        np.repeat(np.arange(len(ends), dtype=np.int32), np.diff(ends.offsets)),
        ends.entries,
        rows.read(Field.LINK_CODES).entries,
        ends.weights if len(ends.weights) else np.ones(count, np.float32),
        rows.read(Field.LINK_AMOUNTS).entries.reshape(-1, width) if width else np.empty((count, 0)),
    )


def links_at(rows: Selection) -> Links:
    """As `read_links`, with slots as their `rows`."""
    links = read_links(rows)
    return replace(links, rows=rows.slots[links.rows].astype(np.int32))


def _stored_form(links: Links, count: int) -> dict[str, Ragged]:
    offsets, width = links.offsets(count), links.amounts.shape[1]
    weights = links.weights if (links.weights != 1).any() else np.empty(0, np.float32)
    columns: dict[str, Ragged] = {
        Field.LINKS: Ragged(offsets, links.others, weights),
        Field.LINK_CODES: Ragged(offsets, links.codes),
    }
    if width:
        columns[Field.LINK_AMOUNTS] = Ragged(width * offsets, links.amounts.ravel())
    return columns


def graph_of(version: Version, links: Links, count: int) -> GraphBlock:
    """Return the rows of W for `count` rows of links, which are in order."""
    weights = links.weights
    if version.kind_weights:
        weights = weights * np.array(version.kind_weights, np.float32)[links.codes >> 1]
    is_first = np.ones(len(links), bool)
    is_first[1:] = (links.rows[1:] != links.rows[:-1]) | (links.others[1:] != links.others[:-1])
    firsts = np.flatnonzero(is_first)
    merge = np.add if version.graph.duplicates == "sum" else np.maximum
    indptr = offsets_of(np.bincount(links.rows[firsts], minlength=count))
    return GraphBlock(indptr, links.others[firsts], merge.reduceat(weights, firsts))


def assemble_links(
    work: Work, version: Version, read: Callable[[T], Links], parts: Iterable[T], edges: int
) -> Version:
    """Return `version` with the links and W of so many `edges`, which `read` gives in parts."""
    from dist_lp.graph.assemble import build_blocks

    size = link_bytes(version.edge_schema)
    send, build = partial(_send, version, read), partial(_build, work.draft, version)
    return build_blocks(work, version, send, parts, build, 2 * size * edges, _BUILD_COPIES * size)


def _send(version: Version, read: Callable[[T], Links], part: T) -> Iterator[Message]:
    links = read(part).at_both_ends(version.edge_schema.directed)
    for block, places, _ in by_block(links.rows, version.block_rows):
        yield block, links.take(places).arrays


def _build(draft: Draft, version: Version, block: int, messages: list[list[Array]]) -> Written:
    links = Links.together([Links.none(version.edge_schema), *(Links(*own) for own in messages)])
    messages.clear()
    links = links.in_order()
    links, count = replace(links, rows=links.rows - version.span(block).start), version.rows(block)
    written = {name: draft.put(name, rows) for name, rows in _stored_form(links, count).items()}
    return write_graph(draft, graph_of(version, links, count)) | written


def with_kind_weights(work: Work, version: Version, weights: Sequence[float]) -> Version:
    """Derive W with a factor for each kind, or with none, unless it has those already."""
    if list(weights) == list(version.kind_weights):
        return version
    version = replace(version, kind_weights=tuple(weights))
    derive = partial(_derive_block, work.draft, version)
    return version.with_blocks(work.map("graph", derive, version.blocks))


def _derive_block(draft: Draft, version: Version, block: int) -> Written:
    rows = Selection.of_block(version, block)
    return write_graph(draft, graph_of(version, read_links(rows), len(rows)))


def change_links(
    work: Work, version: Version, first_new: int, removed: Array, cut: Links, joined: Links
) -> Version:
    """Drop the edges `cut` and those of the `removed` nodes, and add the edges `joined`.

    The slots from `first_new` on get their rows too.
    """
    cut, joined = (links.at_both_ends(version.edge_schema.directed) for links in (cut, joined))
    neighbours = version.column(Field.LINKS).rows(removed).entries
    new = np.arange(first_new, version.slots)
    slots = distinct(np.concatenate([cut.rows, joined.rows, removed, neighbours, new]))
    if not len(slots):
        return version
    removed = np.sort(removed)
    with work.phase("graph"):
        for _, places, _ in by_block(slots, batch_slots(version, len(slots))):
            own = slots[places]
            old = links_at(Selection(version, own)).without(cut.take(among(cut.rows, own)))
            stays = ~(among(old.rows, removed) | among(old.others, removed))
            links = Links.together([old.take(stays), joined.take(among(joined.rows, own))])
            links = replace(links, rows=np.searchsorted(own, links.rows)).in_order()
            for name, rows in _stored_form(links, len(own)).items():
                version = version.with_rows(work.draft, name, own, rows)
            version = with_graph_rows(work.draft, version, own, graph_of(version, links, len(own)))
    return version
