"""The blocks of a graph that is given as edges: their nodes, and their rows of W."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions
from dist_lp.execution.scratch import Broadcast, Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import assemble
from dist_lp.graph.blocks import entry_count, read_graph
from dist_lp.graph.links import Links, assemble_links, edge_count, links_at
from dist_lp.graph.ordering import locality_order
from dist_lp.ids import Ids, to_arrow
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.model.fields import Field
from dist_lp.model.id_index import with_sorted_ids
from dist_lp.model.nodes import ids_of, input_order, ordered_ids
from dist_lp.model.ordered import Ordered, Values, in_input_order, place_rows
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.storage.rows import as_rows, as_value


class EdgeSource(Protocol):
    """A graph whose nodes are numbered in input order. Tasks can read it piece by piece."""

    @property
    def count(self) -> int:
        """The edges, repeats included."""

    @property
    def parts(self) -> int: ...

    @property
    def id_starts(self) -> Sequence[int]:
        """The number of the first node of each range of ids, and then the count of nodes."""

    @property
    def ids_rise(self) -> bool:
        """Whether input order is the order of the ids."""

    @property
    def schema(self) -> EdgeSchema: ...

    def pairs(self, part: int) -> EdgeArrays: ...

    def details(self, part: int) -> tuple[Array, Array]:
        """The code and the amounts of each pair, unless the schema is plain."""

    def id_range(self, number: int) -> Ids: ...


def build_edge_graph(work: Work, source: EdgeSource, merge: str) -> Version:
    """Return a version with the nodes' ids and ranks, and the blocks of W."""
    nodes = source.id_starts[-1]
    version = Version(work.store, work.plan.block_rows).with_slots(nodes)
    slot_of = locality_order(work, nodes, source.count, source.pairs, source.parts)
    ranges = range(len(source.id_starts) - 1)
    version = place_rows(work, version, partial(_read_nodes, source, slot_of), ranges, "order")
    version = replace(version, nodes=nodes, next_rank=nodes)
    if source.ids_rise:
        version = with_sorted_ids(
            work, version, partial(_entries, source, slot_of), source.id_starts
        )
    return assemble_edges(work, version, source, slot_of, merge)


def rebuild_edge_graph(work: Work, old: Version) -> Version:
    """Return a version with the nodes and edges of `old`, laid out anew."""
    scratch = work.scratch(4 * old.slots)
    positions = Broadcast(scratch, work.runtime.call(_put_positions, scratch, old))
    with in_input_order(
        work, old, _read_ids, old.column(Field.IDS).nbytes / old.slots, "order"
    ) as ids:
        version = build_edge_graph(work, _StoredGraph(old, ids, positions), old.graph.duplicates)
    scratch.clear([positions.handle])
    return version


def assemble_edges(
    work: Work, version: Version, source: EdgeSource, slot_of: Array | Broadcast, merge: str
) -> Version:
    """Return `version` with the blocks of W. `slot_of` gives the slot of each node of `source`."""
    version = replace(version, edge_schema=source.schema, graph=GraphOptions(duplicates=merge))
    if not source.schema.is_plain:
        links = partial(links_of, source, slot_of)
        return assemble_links(work, version, links, range(source.parts), source.count)
    pairs = partial(_as_slots, source, slot_of)
    return assemble(work, version, pairs, range(source.parts), source.count, merge)


def links_of(source: EdgeSource, slot_of: Array | Broadcast, part: int) -> Links:
    """Return each edge of a part once."""
    sources, targets, weights = _as_slots(source, slot_of, part)
    codes, amounts = source.details(part)
    weights = np.ones(len(codes), np.float32) if weights is None else weights
    return Links(sources.astype(np.int32), targets.astype(np.int32), codes, weights, amounts)


def _as_slots(source: EdgeSource, slot_of: Array | Broadcast, part: int) -> EdgeArrays:
    sources, targets, weights = source.pairs(part)
    return slot_of.take(sources), slot_of.take(targets), weights


def _read_nodes(source: EdgeSource, slot_of: Broadcast, number: int) -> tuple[Array, Values]:
    ranks = np.arange(source.id_starts[number], source.id_starts[number + 1], dtype=np.int32)
    return slot_of.take(ranks), {Field.IDS: as_rows(source.id_range(number)), Field.RANK: ranks}


def _entries(source: EdgeSource, slot_of: Broadcast, number: int) -> tuple[Ids, Array]:
    ranks = np.arange(source.id_starts[number], source.id_starts[number + 1], dtype=np.int32)
    return source.id_range(number), slot_of.take(ranks)


def _read_ids(rows: Selection) -> Values:
    return {Field.IDS: as_rows(ids_of(rows))}


def _positions(version: Version) -> Array:
    """Return the place in input order of the node in each slot."""
    positions = np.full(version.slots, -1, np.int32)
    positions[input_order(version)] = np.arange(version.nodes, dtype=np.int32)
    return positions


def _put_positions(scratch: Scratch, version: Version) -> Handle:
    return scratch.put(_positions(version))


def _edges_once(
    version: Version, positions: Array | Broadcast, block: int
) -> tuple[Array, Array, Array]:
    """Return the edges whose earlier node is in the block: positions of both, and weights."""
    graph = read_graph(version, block, keep=False)
    sources = positions.take(graph.entry_rows + version.span(block).start)
    targets = positions.take(graph.indices)
    once = sources < targets
    return sources[once], targets[once], graph.values[once]


@dataclass(frozen=True)
class _StoredGraph:
    """A version as an `EdgeSource`."""

    version: Version
    ids: Ordered
    positions: Broadcast
    ids_rise = False  # updates append nodes

    @property
    def count(self) -> int:
        return edge_count(self.version)

    @property
    def schema(self) -> EdgeSchema:
        return self.version.edge_schema

    @property
    def parts(self) -> int:
        return len(self.version.blocks)

    @property
    def id_starts(self) -> Sequence[int]:
        return self.ids.starts

    def pairs(self, part: int) -> EdgeArrays:
        if not self.schema.is_plain:
            links = links_at(Selection.of_block(self.version, part)).once()
            return self.positions.take(links.rows), self.positions.take(links.others), links.weights
        sources, targets, weights = _edges_once(self.version, self.positions, part)
        return sources, targets, weights if self.version.column(Field.GRAPH).weighted else None

    def details(self, part: int) -> tuple[Array, Array]:
        links = links_at(Selection.of_block(self.version, part)).once()
        return links.codes, links.amounts

    def id_range(self, number: int) -> Ids:
        return to_arrow(as_value(self.ids.read(number)[Field.IDS]))


@dataclass(frozen=True)
class StoredEdges:
    """A version's edges, each once, for a caller who wants them all with the ids in memory."""

    version: Version
    ids: Ids  # in input order
    positions: Array  # by slot: the node's place in `ids`

    @classmethod
    def of(cls, version: Version) -> "StoredEdges":
        return cls(version, ordered_ids(version), _positions(version))

    @property
    def count(self) -> int:
        return entry_count(self.version) // 2

    def of_block(self, block: int) -> tuple[Array, Array, Array]:
        return _edges_once(self.version, self.positions, block)
