"""Random walks over the stored graph, which spread what is known of some rows to the rest."""

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.columns import smooth, solve_at
from dist_lp.propagation.influence import influence
from dist_lp.propagation.system import System

ALPHA = 0.85  # the chance that a walk goes on, on a graph of nearest neighbours
EDGE_ALPHA = 0.95  # and on given edges, where the walk is all that carries the positives
FINE_TOL = 1e-7  # for values that fall with every hop
_FOLDS = 5
_PART_TOL = 1e-4


def spread(
    work: Work, version: Version, start: Array, alpha: float, tol: float
) -> tuple[Version, Array]:
    """Store and return the column `spread`: the mean of `start` where walks from a slot end."""
    version = version.with_column(work.draft, Field.START, start)
    version = smooth(work, version, Field.START, Field.SPREAD, alpha, tol).without_columns(
        Field.START
    )
    return version, net_walk(version.column(Field.SPREAD).whole())


def net_walk(spread_rows: Array) -> Array:
    """Return what comes from the positives, times its share of what comes from all known rows."""
    parts = spread_rows.clip(0)
    totals = parts.sum(axis=1)
    return np.asarray(parts[:, 0] * (parts[:, 0] / np.where(totals > 0, totals, 1)))


def held_out_page_rank(work: Work, version: Version, known: Array, others: Array) -> Array:
    """Return PageRank at `known` and then `others`, each from all but one fold of `known`.

    A known positive's own fold is the one left out, so it scores as an unknown one would.
    """
    folds, slots = min(_FOLDS, len(known)), np.append(known, others)
    parts = solve_at(work, version, _system(known, folds), folds, slots, FINE_TOL).clip(0)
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
    """Return the slots on a path with the fewest edges, by breadth-first search; [] if none."""
    before = np.full(version.slots, -1, np.int32)
    before[target], frontier = target, np.array([target])
    while before[source] < 0 and len(frontier):
        reached = []
        for part in np.array_split(frontier, -(-len(frontier) // version.block_rows)):
            rows, ends, _ = edges_at(version, part)
            new = before[ends] < 0
            before[ends[new]] = part[rows[new]]
            reached.append(np.unique(ends[new]))
        frontier = np.sort(np.concatenate(reached))
    path = [source] if before[source] >= 0 else []
    while path and path[-1] != target:
        path.append(int(before[path[-1]]))
    return path


def _system(known: Array, folds: int) -> System:
    """Return the system of PageRank, with each fold of the known positives in a column."""
    return System(EDGE_ALPHA, -0.5, known, np.arange(len(known)) % folds, np.ones(len(known)))
