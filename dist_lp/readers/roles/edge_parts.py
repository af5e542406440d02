"""The first step of reading edges: tasks parse the partitions, and leave parts in scratch space."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.config.edges import MOST_KINDS
from dist_lp.errors import DistLPError
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.ids import TEXT, Ids, concat_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, Known, given_ids, integer_ids
from dist_lp.readers.partitions import Tally, read_partitions
from dist_lp.readers.roles.edge_plans import EdgePlan, EdgeValues
from dist_lp.readers.roles.numbering import IdPart
from dist_lp.readers.workspace import Workspace


class EdgePart(NamedTuple):
    """Consecutive edges. `ends` holds the ids of all their sources, then of all their targets."""

    ends: IdPart
    values: Handle  # their weights, kinds and amounts, each of which may be empty
    kinds: dict[str, int]  # the edges of each kind. `values` has places in this.


@dataclass(frozen=True)
class ParsedEdges:
    parts: list[EdgePart]
    text: bool  # whether the ids are text, or else integers
    skipped: int  # lines


class _TextIdError(DistLPError):
    """An id is no integer, so all are read as text."""


def parse_edges(
    plan: EdgePlan, workspace: Workspace, scratch: Scratch, *, text: bool, on_workers: bool
) -> ParsedEdges:
    """Parse the ids as integers, unless `text` is given or one of them is no integer."""
    parse = partial(_parse, scratch, workspace.part_bytes, text, workspace.known)
    try:
        found, skipped = read_partitions(parse, plan, workspace, in_tasks=on_workers)
    except _TextIdError:  # nearly always in the first rows
        return parse_edges(plan, workspace, scratch, text=True, on_workers=on_workers)
    return ParsedEdges([part for parts in found for part in parts], text, skipped)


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
