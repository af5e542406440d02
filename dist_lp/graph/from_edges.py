"""The blocks of a graph that is given as edges: their nodes, and their rows of W."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions
from dist_lp.execution.node_table import Found, NodeTable, looking_up
from dist_lp.execution.work import Work
from dist_lp.graph.assemble import assemble, batches_of, joined_pairs
from dist_lp.graph.blocks import entry_count, read_graph
from dist_lp.graph.links import Links, assemble_links, edge_count, links_at
from dist_lp.graph.ordering import locality_order
from dist_lp.ids import Ids, take_ids, to_arrow
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.model.fields import Field
from dist_lp.model.id_index import with_sorted_ids
from dist_lp.model.nodes import all_ids, ids_of, input_order
from dist_lp.model.ordered import Ordered, Values, in_input_order, place_rows, positions_of_slots
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.storage.rows import as_rows, as_value

T = TypeVar("T")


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
    nodes, ranges = source.id_starts[-1], range(len(source.id_starts) - 1)
    version = Version(work.store, work.plan.block_rows).with_slots(nodes)
    with locality_order(work, nodes, source.count, source.pairs, source.parts) as slot_of:
        version = place_rows(work, version, partial(_read_nodes, source, slot_of), ranges, "order")
        version = replace(version, nodes=nodes, next_rank=nodes)
        if source.ids_rise:
            entries = partial(_entries, source, slot_of)
            version = with_sorted_ids(work, version, entries, source.id_starts)
        return assemble_edges(work, version, source, slot_of, merge)


def rebuild_edge_graph(work: Work, old: Version) -> Version:
    """Return a version with the nodes and edges of `old`, laid out anew."""
    id_bytes = old.column(Field.IDS).nbytes / old.slots
    with (
        in_input_order(work, old, _read_ids, id_bytes, "order") as ids,
        positions_of_slots(work, old, "order") as positions,
        _renumbered(work, "order", partial(_stored_pairs, old), old.blocks, positions) as pairs,
    ):
        sizes = edge_count(old), old.edge_schema, len(old.blocks), ids.starts
        return build_edge_graph(work, _StoredGraph(old, ids, pairs, *sizes), old.graph.duplicates)


def assemble_edges(
    work: Work, version: Version, source: EdgeSource, slot_of: NodeTable, merge: str
) -> Version:
    """Return `version` with the blocks of W. `slot_of` gives the slot of each node of `source`."""
    version = replace(version, edge_schema=source.schema, graph=GraphOptions(duplicates=merge))
    if not source.schema.is_plain:
        parts = range(source.parts)
        with _renumbered(work, "graph", source.pairs, parts, slot_of) as pairs:
            return assemble_links(
                work, version, partial(_links, source, pairs), parts, source.count
            )
    batches = batches_of(work, source.parts, source.count, len(version.blocks))
    with _renumbered(work, "graph", partial(joined_pairs, source.pairs), batches, slot_of) as pairs:
        return assemble(work, version, pairs, range(len(batches)), source.count, merge)


@contextmanager
def _renumbered(
    work: Work, phase: str, pairs: Callable[[T], EdgeArrays], parts: Sequence[T], table: NodeTable
) -> Iterator[Callable[[int], EdgeArrays]]:
    """Yield how a task reads one of the parts, with the table's values in place of the nodes."""
    with looking_up(work, phase, table, partial(_ends, pairs, parts), len(parts)) as found:
        yield partial(_with_found_ends, pairs, parts, found)


def _ends(pairs: Callable[[T], EdgeArrays], parts: Sequence[T], number: int) -> Array:
    return np.concatenate(pairs(parts[number])[:2])


def _with_found_ends(
    pairs: Callable[[T], EdgeArrays], parts: Sequence[T], found: Found, number: int
) -> EdgeArrays:
    sources, targets, weights = pairs(parts[number])
    ends = found(number, np.concatenate([sources, targets]))
    return ends[: len(sources)], ends[len(sources) :], weights


def _links(source: EdgeSource, pairs: Callable[[int], EdgeArrays], part: int) -> Links:
    return Links.of_edges(pairs(part), *source.details(part))


def _entries(source: EdgeSource, slot_of: NodeTable, number: int) -> tuple[Ids, Array]:
    return source.id_range(number), slot_of.between(*source.id_starts[number : number + 2])


def _read_nodes(source: EdgeSource, slot_of: NodeTable, number: int) -> tuple[Array, Values]:
    ids, slots = _entries(source, slot_of, number)
    ranks = np.arange(*source.id_starts[number : number + 2], dtype=np.int32)
    return slots, {Field.IDS: as_rows(ids), Field.RANK: ranks}


def _read_ids(rows: Selection) -> Values:
    return {Field.IDS: as_rows(ids_of(rows))}


def _stored_pairs(version: Version, block: int) -> EdgeArrays:
    """Return the edges whose lower slot is in the block."""
    if not version.edge_schema.is_plain:
        links = links_at(Selection.of_block(version, block)).once()
        return links.rows, links.others, links.weights
    graph = read_graph(version, block, keep=False)
    rows = graph.entry_rows + version.span(block).start
    once = np.flatnonzero(rows < graph.indices)
    weights = graph.values[once] if version.column(Field.GRAPH).weighted else None
    return rows[once], graph.indices[once], weights


@dataclass(frozen=True)
class _StoredGraph:
    """A version as an `EdgeSource`."""

    version: Version
    ids: Ordered
    read_pairs: Callable[[int], EdgeArrays]
    count: int
    schema: EdgeSchema
    parts: int
    id_starts: Sequence[int]
    ids_rise = False  # updates append nodes

    def pairs(self, part: int) -> EdgeArrays:
        return self.read_pairs(part)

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
        order, positions = input_order(version), np.full(version.slots, -1, np.int32)
        positions[order] = np.arange(version.nodes, dtype=np.int32)
        return cls(version, take_ids(all_ids(version), order), positions)

    @property
    def count(self) -> int:
        return entry_count(self.version) // 2

    def of_block(self, block: int) -> tuple[Array, Array, Array]:
        """Return the edges whose earlier node is in the block: positions of both, and weights."""
        graph = read_graph(self.version, block, keep=False)
        sources = self.positions[graph.entry_rows + self.version.span(block).start]
        targets = self.positions[graph.indices]
        once = sources < targets
        return sources[once], targets[once], graph.values[once]
