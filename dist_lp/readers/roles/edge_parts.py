"""The first step of reading edges: tasks parse the partitions, and leave parts in scratch space."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.errors import DistLPError
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.shuffle import batched
from dist_lp.ids import TEXT, Ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, Known, given_ids, integer_ids
from dist_lp.readers.partitions import Tally, read_partitions
from dist_lp.readers.roles.edge_plans import EdgePlan
from dist_lp.readers.roles.numbering import IdPart
from dist_lp.readers.workspace import Workspace


class EdgePart(NamedTuple):
    """Consecutive edges. `ends` holds the ids of all their sources, then of all their targets."""

    ends: IdPart
    weights: Handle | None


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
    chunks = ((read(one), read(other), weights) for one, other, weights in plan.read(tally, known))
    for batch in batched(chunks, _chunk_bytes, part_bytes):
        sources, targets, weights = zip(*batch, strict=True)
        held = None if weights[0] is None else scratch.put(np.concatenate(weights))
        parts.append(EdgePart(IdPart.put(scratch, [*sources, *targets]), held))
    return parts


def _chunk_bytes(chunk: tuple[Ids, Ids, Array | None]) -> int:
    return int(chunk[0].nbytes + chunk[1].nbytes)


def _texts(cells: Cells) -> Ids:
    return given_ids(cells).cast(TEXT)


def _integers(known: Known, cells: Cells) -> Ids:
    if (ids := integer_ids(cells, known)) is None:
        raise _TextIdError
    return ids
