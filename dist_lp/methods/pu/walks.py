"""Random walks over the stored graph, which spread what is known of some rows to the rest."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at, root_degrees
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.columns import solve_at, solve_into
from dist_lp.propagation.influence import influence
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.system import System
from dist_lp.solvers.linear import or_one
from dist_lp.storage.draft import Draft

ALPHA = 0.85  # the chance that a walk goes on, on a graph of nearest neighbours
EDGE_ALPHA = 0.95  # and on given edges, where the walk is all that carries the positives
_TOL = 1e-3
_FINE_TOL = 1e-7  # for values that fall with every hop
_FOLDS = 5
_PART_TOL = 1e-4


def from_all(work: Work, version: Version, start: Callable[[Selection], Array]) -> Version:
    """Solve the column `walk`, for the mean of `start` where the walks from each slot end."""

    def write(draft: Draft, block: int) -> Written:
        values = start(Selection.of_block(version, block))
        return {Field.START: draft.put(Field.START, values), Field.WALK: None}

    begun = version.with_blocks(work.map("solve", partial(write, work.draft), version.blocks))
    system, count = System(ALPHA, 0.5, dense=Field.START), begun.column(Field.START).width
    return solve_into(work, begun, system, Field.WALK, count, _TOL).without_columns(Field.START)


def from_known(
    work: Work, version: Version, given: GivenLabels, weights: Array, by_degree: bool
) -> Version:
    """As `from_all`, for the `weights` of the positives, and a second column for any negatives."""
    columns, values = 1 - given.columns.astype(int), np.ones(len(given.slots))
    values[columns == 0] = weights
    alpha, power = (EDGE_ALPHA, -0.5) if by_degree else (ALPHA, 0.5)
    system = System(alpha, power, given.slots, columns, values)
    version = version.without_columns(Field.WALK)
    return solve_into(work, version, system, Field.WALK, columns.max() + 1, _FINE_TOL)


def spread_at(columns: int, rows: Selection) -> Array:
    """Return the means that the first columns of `walk` stand for."""
    dtype = rows.version.column(Field.WALK).dtype
    roots = root_degrees(rows).astype(dtype)
    return np.asarray(rows.panel(Field.WALK, range(columns), dtype) / roots[:, None])


def net_walk(spread_rows: Array) -> Array:
    """Return what comes from the positives, times its share of what comes from all known rows."""
    parts = spread_rows.clip(0)
    return np.asarray(parts[:, 0] * (parts[:, 0] / or_one(parts.sum(axis=1))))


def held_out_page_rank(work: Work, version: Version, known: Array, others: Array) -> Array:
    """Return PageRank at `known` and then `others`, each from all but one fold of `known`.

    A known positive's own fold is the one left out, so it scores as an unknown one would.
    """
    folds, slots = min(_FOLDS, len(known)), np.append(known, others)
    parts = solve_at(work, version, _system(known, folds), folds, slots, _FINE_TOL).clip(0)
    parts[np.arange(len(slots)), np.arange(len(slots)) % folds] = 0
    held_out: Array = parts.sum(axis=1) * folds / max(folds - 1, 1)
    return held_out


def page_rank_parts(work: Work, version: Version, known: Array, slot: int) -> Array:
    """Return the share of a slot's stored PageRank that comes from each known positive."""
    value = float(version.column(Field.SPREAD).rows(np.array([slot]))[0, 0])
    total = value * float(version.column(Field.DEGREE).rows(np.array([slot]))[0]) ** 0.5
    if total <= 0:
        return np.zeros(len(known))
    parts = influence(work, version, _system(known, 1), slot, total, _PART_TOL)
    if (weights := version.array("positive_weights")) is not None:
        parts = parts * weights
    shares: Array = parts / (parts.sum() or 1)
    return shares


def shortest_path(version: Version, source: int, target: int) -> list[int]:
    """Return the slots on a path with the fewest edges, or none if there is no path.

    A breadth-first search goes out from each end, so that they meet long before either has
    crossed the graph.
    """
    sides = [[np.array([source])], [np.array([target])]]
    while not len(met := np.intersect1d(sides[0][-1], sides[1][-1])):
        levels = min(sides, key=lambda own: len(own[-1]))
        if not len(last := levels[-1]):
            return []
        parts = np.array_split(last, -(-len(last) // version.block_rows))
        ends = np.concatenate([distinct(edges_at(version, part)[1]) for part in parts])
        levels.append(np.setdiff1d(ends, np.concatenate(levels[-2:])))
    path = [int(met[0])]
    for levels in sides:
        for level in levels[-2::-1]:
            path.append(int(np.intersect1d(edges_at(version, np.array(path[-1:]))[1], level)[0]))
        path.reverse()
    return path[::-1]


def _system(known: Array, folds: int) -> System:
    """Return the system of PageRank, with each fold of the known positives in a column."""
    columns, ones = np.arange(len(known)) % folds, np.ones(len(known))
    return System(EDGE_ALPHA, -0.5, known, columns, ones, mixes_folds=True)
