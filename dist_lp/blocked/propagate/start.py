"""Two ways to cut a solve short: a coarse first iterate, and a push on a local residual."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dist_lp.blocked.graph import entry_count
from dist_lp.blocked.propagate.crew import Crew
from dist_lp.blocked.propagate.part import Part
from dist_lp.blocked.propagate.system import System
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.push import flag_rows, push_block
from dist_lp.kernels.vectors import lanes
from dist_lp.solvers.chebyshev import Goal, Residual, Step

_MOST_COMPONENTS = 100_000
_LOCAL_SHARE = 0.02  # of the rows: with a large residual in more, sweeps are cheaper
_PUSH_SWEEPS = 4  # sweeps' worth of entries after which a push hands over to sweeps
_SMALL_WORK = 2_000_000  # entries that a push may always visit: less than sweeps' overhead


def start_level(crew: Crew, system: System) -> None:
    """Start from each component's mean of the solution, which the seeds give exactly.

    That removes the slowest eigenvector of each component from the error.
    """
    if system.reached is None or len(system.clamped) or len(system.reached) > _MOST_COMPONENTS:
        return
    sums = np.sum(crew.call(_component_sums), axis=0)
    levels = sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny) / (1 - system.alpha)
    levels[-1] = 0
    crew.call(partial(_set_levels, levels))


def _components(part: Part, block: int) -> Array:
    """Return each row's place among the reached components, or one past them."""
    reached = part.system.reached
    assert reached is not None
    component = part.store.get(part.manifest.blocks[block]["component"])
    places = np.searchsorted(reached, component)
    outside = (np.append(reached, -1)[places] != component) | (part.gain[part.span(block)] == 0)
    return np.where(outside, len(reached), places)


def _component_sums(part: Part) -> Array:
    """Return Σ d, then Σ d b by lane, for each reached component."""
    assert part.system.reached is not None
    sums = np.zeros((len(part.system.reached) + 1, 1 + part.x.shape[1]))
    for block in part.blocks:
        places, degree = _components(part, block), part.degree[part.span(block)]
        sums[:, 0] += np.bincount(places, degree, len(sums))
        rows, seeds = part.seeds(block)
        np.add.at(sums[:, 1:], places[rows], degree[rows, None] * seeds.astype(float))
    return sums


def _set_levels(levels: Array, part: Part) -> None:
    table = levels.astype(part.dtype)
    part.each(lambda b: len(table.take(_components(part, b), 0, part.x[part.span(b)], "clip")))
    part.changed = set(part.blocks)


def push(goal: Goal, part: Part) -> tuple[Residual | None, float]:
    """Reduce the true residual by pushing, if it is local. The part must hold the whole graph.

    Returns the residual if it met the goal untouched, and the work done, in sweeps.
    """
    count, width = len(goal.tol), part.x.shape[1]
    part.sweep(Step(0.0, 0.0, 1.0))  # the "next iterate" is the residual itself
    part.step_back(moved=False)
    squares, sizes, largest = part.read_norms()[0, :, :count]
    residual = Residual(np.sqrt(squares), np.sqrt(sizes), largest)
    if goal.is_met(residual):
        return residual, 0.0
    entries = entry_count(part.manifest) + part.rows
    budget, work = max(_PUSH_SWEEPS * entries, _SMALL_WORK), 0
    # A new column has no size yet, and its solution is at least as large as its residual.
    allowed = goal.allowed_norm(np.maximum(residual.size, residual.norm))
    spare = np.maximum(allowed**2 - squares, 0) > 0
    limit = np.full(width, np.inf, part.dtype)
    limit[:count] = np.minimum(
        0.8 * goal.bounds * (1 - goal.alpha), np.where(spare, 2, 1e-3) * largest
    )
    flags = np.empty(part.rows, bool)
    for attempt in range(12):
        squares = flag_rows(part.y, part.degree, limit, flags, lanes(width))[:count]
        if attempt:
            over = np.sqrt(squares) / np.maximum(0.97 * allowed, np.finfo(float).tiny)
            if (over <= 1).all():
                break
            limit[:count] /= np.where(over > 1, np.clip(1.5 * over**1.5, 2, 100), 1)
            flag_rows(part.y, part.degree, limit, flags, lanes(width))
        if entries > _SMALL_WORK and np.count_nonzero(flags) > _LOCAL_SHARE * part.rows:
            break
        for visited in _push_rounds(part, limit, flags):
            work += visited
            if work > budget:
                return None, work / entries
    return None, work / entries


def _push_rounds(part: Part, limit: Array, flags: Array) -> Iterator[int]:
    """Push until no row is flagged, and yield the work of each visit to a block."""
    alpha, width = part.system.alpha, lanes(part.x.shape[1])
    omega = 1 + 0.8 * (2 / (1 + (1 - alpha**2) ** 0.5) - 1)  # a little under Young's optimum
    while flags.any():
        for block in part.blocks:
            span = part.span(block)
            if not flags[span].any():
                continue
            indptr, indices, weights = part.graph(block)
            visited = push_block(
                indptr,
                indices,
                weights,
                span.start,
                part.gain,
                part.x,
                part.y,
                limit,
                flags,
                omega,
                width,
            )
            if visited:
                part.changed.add(block)
            yield visited + 1
