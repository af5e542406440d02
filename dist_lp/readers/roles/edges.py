"""Edges as pairs of positions in the sorted ids. They are parsed once, and lie in scratch space."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from dist_lp.config.edges import MOST_KINDS, EdgeSchema
from dist_lp.errors import DistLPError, InputError
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.ids import (
    TEXT,
    Ids,
    concat_ids,
    from_numbers,
    from_texts,
    integer_rows,
    is_text,
    row_ids,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array, EdgeArrays
from dist_lp.model.dictionary import Dictionary, IdPart, Positions, number_ids
from dist_lp.readers.cells import Cells, Known, given_ids, integer_ids
from dist_lp.readers.limits import NODES, check_limit
from dist_lp.readers.roles.edge_plans import EdgePlan, EdgeValues, matched_to
from dist_lp.readers.roles.ids import distinct
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace, read_partitions
from dist_lp.readers.table import RowAccount, Table, Tally

_FEW_EDGES = 10
_NO_NODE = (
    "-1",
    "-999",
    "target:-1",
    "NULL",
    "target:NULL",
    *(str(2**n - 1) for n in (31, 32, 64)),
)


class EdgePart(NamedTuple):
    """Consecutive edges. `ends` holds the ids of all their sources, then of all their targets."""

    ends: IdPart
    values: Handle  # their weights, kinds and amounts, each of which may be empty
    kinds: dict[str, int]  # the edges of each kind. `values` has places in this.


class _TextIdError(DistLPError):
    """An id is no integer, so all are read as text."""


def _parse_edges(
    plan: EdgePlan, workspace: Workspace, scratch: Scratch, *, text: bool, on_workers: bool
) -> tuple[list[EdgePart], bool, int]:
    """Parse the ids as integers, unless `text` is given or one of them is no integer.

    Return the parts, whether their ids are text, and the number of skipped lines.
    """
    parse = partial(_parse, scratch, workspace.part_bytes, text, workspace.known)
    try:
        found, skipped = read_partitions(parse, plan, workspace, in_tasks=on_workers)
    except _TextIdError:  # nearly always in the first rows
        return _parse_edges(plan, workspace, scratch, text=True, on_workers=on_workers)
    return [part for parts in found for part in parts], text, skipped


def _parse(
    scratch: Scratch, part_bytes: int, text: bool, known: Known, plan: EdgePlan, tally: Tally
) -> list[EdgePart]:
    parts, read = [], _texts if text else partial(_integers, known)
    chunks = ((read(one), read(other), values) for one, other, values in plan.read(tally, known))
    for batch in batched(chunks, _chunk_bytes, part_bytes):
        sources, targets, values = zip(*batch, strict=True)
        weights, kinds, amounts = zip(*values, strict=True)
        numbers, counts = np.empty(0, np.int32), {}
        if kinds[0] is not None:
            encoded = concat_ids(list(kinds)).dictionary_encode()
            numbers = to_numbers(encoded.indices)
            listed = encoded.dictionary[: MOST_KINDS + 1].to_pylist()  # enough to be refused
            counts = dict(zip(listed, np.bincount(numbers).tolist(), strict=False))
        held = scratch.put(_joined(weights), numbers, _joined(amounts))
        parts.append(EdgePart(IdPart.put(scratch, [*sources, *targets]), held, counts))
    return parts


def _joined(parts: Sequence[Array | None]) -> Array:
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else np.empty(0)


def _chunk_bytes(chunk: tuple[Ids, Ids, EdgeValues]) -> int:
    sources, targets, (_, kinds, amounts) = chunk
    return sum(part.nbytes for part in (sources, targets, kinds, amounts) if part is not None)


def _texts(cells: Cells) -> Ids:
    return given_ids(cells).cast(TEXT)


def _integers(known: Known, cells: Cells) -> Ids:
    if (ids := integer_ids(cells, known)) is None:
        raise _TextIdError
    return ids


class PaddingError(DistLPError):
    """The id that is the message stands for no node, so the edges are read again without it."""


@dataclass(frozen=True)
class Edges:
    """`count` edges among `nodes` nodes, repeats included, without self-loops and weights of zero.

    Tasks can read the edges part by part, and the ids range by range.
    """

    scratch: Scratch
    count: int
    schema: EdgeSchema
    dictionary: Dictionary[Positions]  # of the nodes' ids. Their positions are the input order.
    text: bool  # whether the ids are read as text, which they are if words follow integers
    id_bytes: int
    _parts: Sequence[Handle]
    _renumbering: Array | None = None  # from the kinds as they were read, to those of `schema`

    @property
    def weighted(self) -> bool:
        return self.schema.weighted

    @property
    def id_starts(self) -> Sequence[int]:
        return [0, *(own.stop for own in self.dictionary.ranges)]

    @property
    def ids_rise(self) -> bool:
        return self.text == is_text(self.dictionary.firsts)

    @property
    def nodes(self) -> int:
        return self.id_starts[-1]

    @property
    def parts(self) -> int:
        return len(self._parts)

    def pairs(self, part: int) -> EdgeArrays:
        """Return int32 sources and targets, and float64 weights or None. Do not write to them."""
        sources, targets, weights, *_ = self.scratch.get(self._parts[part])
        return sources, targets, weights if self.weighted else None

    def details(self, part: int) -> tuple[Array, Array]:
        """Return the code and the amounts of each edge, as `graph.links` has them."""
        sources, _, _, kinds, amounts = self.scratch.get(self._parts[part])
        if not len(kinds):
            kinds = np.zeros(len(sources), np.int16)
        elif self._renumbering is not None:
            kinds = self._renumbering[kinds]
        return 2 * kinds, amounts.reshape(len(sources), len(self.schema.amounts))

    def with_kinds_of(self, stored: EdgeSchema) -> "Edges":
        """Number the kinds as a store does. Those that it lacks come last."""
        kinds = list(dict.fromkeys([*stored.kinds, *self.schema.kinds]))
        numbers = np.array([kinds.index(kind) for kind in self.schema.kinds], np.int16)
        return replace(self, schema=replace(self.schema, kinds=kinds), _renumbering=numbers)

    def id_range(self, number: int) -> Ids:
        ids = self.dictionary.ranges[number].read()
        return ids.cast(TEXT) if self.text else ids

    def positions(self, ids: Ids, runtime: Runtime) -> Array:
        """Return the position of each id, or -1. Tasks look them up."""
        return self.dictionary.find(ids, runtime.map)

    @cached_property
    def ids(self) -> Ids:
        """The ids of all nodes."""
        return concat_ids([self.id_range(number) for number in range(len(self.id_starts) - 1)])

    def batches(self, rows: int) -> Iterator[EdgeArrays]:
        """Yield all the edges, at most `rows` at a time."""
        for sources, targets, weights in map(self.pairs, range(self.parts)):
            for start in range(0, len(sources), rows):
                part = slice(start, start + rows)
                yield sources[part], targets[part], None if weights is None else weights[part]


def read_edges(
    plan: EdgePlan, workspace: Workspace, other_ids: Sequence[RowIds], *, on_workers: bool
) -> tuple[Edges, RowAccount]:
    """`other_ids` are nodes too, whether or not they have an edge."""
    is_listed = partial(_is_listed, other_ids)
    plan, scratch, runtime = matched_to(plan, is_listed), workspace.scratch(), workspace.runtime
    listed = row_ids(0, 0) if plan.nodes is None else plan.nodes
    text = len(_split_words(listed)[1]) > 0
    parsed, text, skipped = _parse_edges(plan, workspace, scratch, text=text, on_workers=on_workers)
    put = partial(_put_others, scratch, text)
    others = [own for ids in [*other_ids, RowIds.of(listed)] for own in ids.scan(put, runtime)]
    parts = [*(part.ends for part in parsed), *(part for part, _ in others if part is not None)]
    words = concat_ids([own for _, own in others])
    numbering = number_ids(parts, runtime, scratch, workspace.part_bytes)
    if len(words):  # among the other ids of a graph of integers: they come last, in the order given
        numbering = numbering.with_words(scratch, distinct(words))
    check_limit("The graph", numbering.size, NODES, "nodes", "Split it among several stores.")

    rows = sum(part.ends.sample.total for part in parsed) // 2
    schema = _with_kinds(plan, parsed)
    kept = workspace.scratch(8 * rows * (1 + plan.weighted + len(schema.amounts)))
    finish = partial(_finish, scratch, kept, numbering.positions, schema.kinds)
    finished = runtime.map(finish, enumerate(parsed))
    handles = [handle for handle, _, _ in finished]
    used, loops = sum(own[1] for own in finished), sum(own[2] for own in finished)
    scratch.clear(part.handle for part in parts)

    text |= len(words) > 0
    edges = Edges(kept, used, schema, numbering.dictionary, text, numbering.id_bytes, handles)
    skipped += rows - used - loops
    counted = RowAccount(plan.name, "edges", used, self_loops=loops, skipped=skipped)
    if rows:
        table = plan.rows if isinstance(plan.rows, Table) else None
        headless = table is not None and table.header is None and table.sample is not None
        runtime.call(_check, counted, _unknown_marks(plan, is_listed), headless, edges)
    if plan.two_kinds and (loops or _sides_overlap(edges, workspace)):
        raise InputError(
            f"The headers of {plan.name} name two kinds of thing, and some ids are in both "
            "columns. If those are different nodes, pass --bipartite, and --label-side target if "
            "the labels are of the second column. If they are the same nodes, pass --same-nodes."
        )
    return edges, counted


def _is_listed(lists: Sequence[RowIds], ids: Ids) -> Array:
    listed = np.zeros(len(ids), bool)
    for own in lists:
        listed |= own.find(ids) >= 0
    return listed


def _put_others(scratch: Scratch, text: bool, ids: Ids) -> tuple[IdPart | None, Ids]:
    """Keep the ids that are of the edges' type, and return the others."""
    ids, words = (ids.cast(TEXT), from_texts([])) if text else _split_words(ids)
    return IdPart.put(scratch, [ids]) if len(ids) else None, words


def _with_kinds(plan: EdgePlan, parts: Sequence[EdgePart]) -> EdgeSchema:
    counts = sum((Counter(part.kinds) for part in parts), Counter[str]())
    kinds = sorted(counts, key=lambda kind: (-counts[kind], kind))
    return replace(plan.columns.schema, kinds=kinds)


def _split_words(ids: Ids) -> tuple[Ids, Ids]:
    """Return the ids that are integers, as integers, and then the others."""
    if not is_text(ids):
        return ids, row_ids(0, 0)
    rows, integers = integer_rows(ids)
    return integers, take_ids(ids, np.delete(np.arange(len(ids)), rows))


def _finish(
    scratch: Scratch,
    kept: Scratch,
    positions: Callable[[int], Array],
    all_kinds: Sequence[str],
    task: tuple[int, EdgePart],
) -> tuple[Handle, int, int]:
    """Keep a part's edges as positions. Count the edges kept, and the self-loops."""
    from dist_lp.kernels.edges import drop_void_edges

    number, part = task
    sources, targets = np.split(positions(number), 2)
    weights, kinds, amounts = scratch.pop(part.values)
    kinds = np.array([all_kinds.index(kind) for kind in part.kinds], np.int16)[kinds]
    if len(kinds) or len(amounts):
        stays = (sources != targets) & (weights > 0 if len(weights) else True)
        kinds, amounts = (own[stays] if len(own) else own for own in (kinds, amounts))
    count, loops = drop_void_edges(sources, targets, weights)
    return kept.put(sources[:count], targets[:count], weights[:count], kinds, amounts), count, loops


def _check(counted: RowAccount, marks: list[str], headless: bool, edges: Edges) -> None:
    """Raise for the first of the `marks` for no node that is among the ids."""
    for mark, place in zip(marks, edges.dictionary.find(from_texts(marks)), strict=True):
        if place >= 0 and not (mark[0] == "-" and _is_signed(edges)):
            raise PaddingError(mark.removeprefix("target:"))
    if headless and not edges.text:
        _refuse_counts(edges, counted.rows, counted.source)


def _is_signed(edges: Edges) -> bool:
    """Whether several ids are negative, so that -1 is just one more."""
    lowest = concat_ids([own.read()[:2] for own in edges.dictionary.ranges[:2]])[:2]
    return [text[:1] for text in lowest.cast(TEXT).to_pylist()] == ["-", "-"]


def _sides_overlap(edges: Edges, workspace: Workspace) -> bool:
    """Whether a dictionary of the sources and one of the targets have a node in common."""
    runtime, scratch, sides = workspace.runtime, workspace.scratch(), []
    for side in (0, 1):
        found = runtime.map(partial(_put_side, scratch, edges, side), range(edges.parts))
        parts = [part for part in found if part is not None]
        sides.append(number_ids(parts, runtime, scratch, workspace.part_bytes).dictionary)
        scratch.clear(part.handle for part in parts)
    return any(runtime.map(partial(_holds_any, sides[0]), sides[1].ranges))


def _put_side(scratch: Scratch, edges: Edges, side: int, part: int) -> IdPart | None:
    ends = edges.pairs(part)[:2][side]
    return IdPart.put(scratch, [from_numbers(ends.astype(np.int64))]) if len(ends) else None


def _holds_any(dictionary: Dictionary[Positions], others: Positions) -> bool:
    return bool((dictionary.find(others.read()) >= 0).any())


def _unknown_marks(plan: EdgePlan, is_listed: Callable[[Ids], Array]) -> list[str]:
    """Neighbour searches fill up short lists with -1, and databases write NULL for no node.

    An id that has a label or features is a node, whatever it looks like.
    """
    if plan.nodes is not None or plan.options.missing_node is not None:
        return []
    marks = from_texts(_NO_NODE)
    return list(take_ids(marks, ~is_listed(marks)).to_pylist())


def _refuse_counts(edges: Edges, rows: int, name: str) -> None:
    """Some edge lists open with their numbers of nodes and edges, which look like an edge."""
    if edges.count < _FEW_EDGES:
        return
    ends = [side[0] for side in next(edges.batches(1))[:2] if side is not None]
    numbers = np.searchsorted(edges.id_starts, ends, "right") - 1
    nodes, count = (
        to_numbers(edges.id_range(number))[end - edges.id_starts[number]]
        for number, end in zip(numbers, ends, strict=True)
    )
    if count == rows - 1 and nodes >= edges.nodes - 2:
        raise InputError(
            f"The first row of {name}, {nodes} {count}, seems to count its nodes and edges. If "
            "it does, put # before it. If it is an edge, put a header above it: source and target."
        )
