"""A local update: a push that reads and writes only the rows near a change.

A row's residual depends on its own entries and on the scores of its neighbours. So it changes only
in the changed rows, in the pushed rows and beside those. There it is measured from the stored
scores, and followed in float64. Everywhere else the last proof still holds, so rounding
does not add up from one update to the next.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count, graph_rows
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.kernels.push import add_residual, flag_rows, move_rows, push_rows
from dist_lp.kernels.tables import places_in
from dist_lp.kernels.vectors import lanes
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.partition import WIDTHS, panel_width
from dist_lp.propagation.region import Region, most_entries
from dist_lp.propagation.state import Change, Solution
from dist_lp.propagation.system import System, fits_single, row_scales
from dist_lp.solvers.chebyshev import Goal, Residual
from dist_lp.storage.rows import ranges

_MEASURED = 8  # entries, for each one that a region may hold
_LIMIT = 0.99  # of the largest residual allowed: the rest is for rounding
_FALL = 8  # rows above this many limits are pushed first, which keeps a region small
_FINER = 3  # what divides a limit that is too coarse for the 2-norm
_ATTEMPTS = 3
_TRIAL = 0.03  # of the largest region
_MOST_VISITS = 50  # of each entry that a region may hold, on average


class Pushed(NamedTuple):
    version: Version  # with the new rows of F, and their `solution`
    slots: Array  # rising: those of the change, and those with new scores
    sweeps: float  # the work, in sweeps' worth of entries


def push_locally(
    work: Work, version: Version, system: System, change: Change, tol: float
) -> Pushed | None:
    """Restore the tolerance and the bounds, or return None if that is not a local task."""
    solution, slots, most = Solution.of(version), change.slots, most_entries(version, work.plan)
    if slots is None or not most or system.dense is not None or not solution.sizes:
        return None
    if not np.isin(change.base.array("reached"), version.array("reached")).all():
        return None  # all the scores of a component must become zero
    checked = version.column(Field.DEGREE).rows(slots), system.values
    if solution.precision == "float32" and not all(map(fits_single, checked)):
        return None
    bounds, errors = np.array(solution.bounds, float), np.array(solution.errors, float)
    norms, sizes = np.array(solution.residuals, float), np.array(solution.sizes, float)
    if not (sizes[change.columns] > 0).all():  # a new class, or one whose norms were never stored
        return None
    panels, visited = [], 0
    with work.phase("solve"):
        for first in range(0, len(change.columns), WIDTHS[-1]):
            columns = list(change.columns[first : first + WIDTHS[-1]])
            goal = Goal(
                system.alpha, np.full(len(columns), tol), bounds[columns].clip(solution.target)
            )
            before = Residual(norms[columns], sizes[columns], goal.bounds * (1 - goal.alpha))
            push = _RegionPush(Region(version, slots, most), change.base, system, columns)
            if (pushed := push.run(goal, before)) is None:
                return None
            after, rows, scores = pushed
            norms[columns], sizes[columns], errors[columns] = *after[:2], goal.errors(after)
            bounds[columns] = bounds[columns].clip(after.largest / _LIMIT / (1 - goal.alpha))
            panels.append((rows, scores, columns))
            visited += push.visited
        for rows, scores, columns in panels:
            version = version.with_rows(work.draft, Field.SCORES, rows, scores, columns)
    solution = replace(solution, errors=errors.tolist(), bounds=bounds.tolist())
    solution = replace(solution, residuals=norms.tolist(), sizes=sizes.tolist())
    touched = distinct(np.concatenate([slots, *(rows for rows, _, _ in panels)]))
    work_done = visited / (entry_count(version) + version.slots)
    return Pushed(solution.on(version), touched, work_done)


def _distinct_places(slots: Array) -> tuple[Array, Array]:
    """Return what `np.unique` would with `return_inverse`, by a quicker sort."""
    keys = np.sort(slots.astype(np.int64) << 32 | np.arange(len(slots)))
    rising, places = keys >> 32, np.empty(len(slots), np.int32)
    is_new = np.diff(rising, prepend=-1) > 0
    places[keys & 0xFFFFFFFF] = np.cumsum(is_new, dtype=np.int32) - 1
    return rising[is_new], places


class _RegionPush:
    """A push of one panel, in the variables of `kernels.sweep`.

    Arrays have a row for each node of the region. `moves` is what has been added to u. A node's
    `residual` holds the effect of the moves, and once it is measured, its old residual too.
    """

    def __init__(self, region: Region, base: Version, system: System, columns: list[int]) -> None:
        self.region, self.base, self.system, self.columns = region, base, system, columns
        self.dtype = np.dtype(Solution.of(region.version).precision)
        self.changed = np.arange(len(region.slots))  # the first nodes are those of the change
        self.visited = self.measured = self.measured_entries = 0
        self.degree = self.gain = np.empty(0)
        shape = len(self.changed) + region.most, panel_width(len(columns))
        self.moves, self.residual = np.zeros(shape), np.zeros(shape)  # only used pages take memory
        self.old_squares = np.zeros(len(columns))  # Σ d r² in the unchanged rows that were measured

    def run(self, goal: Goal, before: Residual) -> tuple[Residual, Array, Array] | None:
        """Return the whole graph's norms, some slots and their new rows of F; or give up."""
        limit = np.full(self.moves.shape[1], np.inf)
        limit[: len(self.columns)] = _LIMIT * before.largest
        if not (self._read(self.changed) and self._measure()):
            return None
        self._solve_known_rows()
        spare = goal.allowed_norm(before.size) ** 2 - before.norm**2
        for _ in range(_ATTEMPTS):
            if not self._reduce(limit, spare):
                return None
            slots, scores, grown = self._round()
            after = self._norms(before, grown)
            if goal.is_met(after):
                return after, slots, scores
            limit[self._overflows(limit, spare)] /= _FINER
        return None

    def _reduce(self, limit: Array, spare: Array) -> bool:
        """Get the true residual below `limit`, which may fall. Measuring is dear, so it is last."""
        flags = self._flags(limit, 0)
        while self.visited <= _MOST_VISITS * self.region.most:
            if len(waiting := np.flatnonzero(flags & ~self.region.is_read)):
                is_growing = len(waiting) > _TRIAL * len(flags)
                if is_growing and len(too_coarse := self._overflows(limit, spare)):
                    if len(self.region.columns) > _TRIAL * self.region.most:
                        return False  # a finer limit would make it several times as large
                    limit[too_coarse] /= _FINER
                    flags = self._flags(limit, 0)
                if self._must_spread_far(waiting, limit) or not self._read(waiting):
                    return False
                flags = np.append(flags, np.zeros(len(self.degree) - len(flags), np.uint8))
                if (np.abs(self.residual[waiting]) > _FALL * limit).any():
                    self._push(_FALL * limit, self._flags(_FALL * limit, 0))
                    flags = self._flags(limit, 0)
            elif not flags.any():
                if (first := self.measured) == len(self.degree):
                    return True
                if not self._measure():
                    return False
                flags[first:] = self._flags(limit, first)
            self._push(limit, flags)
        return False

    def _flags(self, limit: Array, first: int) -> Array:
        """Flag the nodes, from `first` on, whose residual passes `limit`."""
        flags = np.empty(len(self.degree) - first, np.uint8)
        flag_rows(self.residual[first:], self.degree[first:], limit, flags, lanes(len(limit)))
        return flags

    def _push(self, limit: Array, flags: Array) -> None:
        """Push until only rows that have not been read are flagged."""
        state = self.gain, self.moves, self.residual, limit, flags
        while len(rows := np.flatnonzero(flags & self.region.is_read)):
            self.visited += push_rows(*self.region.graph, 0, rows, *state, 1.0, lanes(len(limit)))
            if self.visited > _MOST_VISITS * self.region.most:
                return

    def _read(self, nodes: Array) -> bool:
        """Read some nodes' rows of W, and the degrees of the neighbours that these bring in."""
        if not self.region.read(nodes):
            return False
        slots = self.region.slots[len(self.degree) :]
        stored = self.region.version.column(Field.DEGREE).rows(slots)
        degree, gain = row_scales(self.system.alpha, stored)
        gain[places_in(self.system.clamped, slots) < len(self.system.clamped)] = 0
        self.degree, self.gain = np.append(self.degree, degree), np.append(self.gain, gain)
        return True

    def _measure(self) -> bool:
        """Add the residual that the old u has in the new system, for the nodes that lack it."""
        nodes = np.arange(self.measured, len(self.degree))
        nodes = nodes[np.argsort(self.region.slots[nodes])]
        slots = self.region.slots[nodes]
        graph = graph_rows(self.region.version, slots)
        self.measured_entries += len(graph.indices)
        if self.measured_entries > _MEASURED * self.region.most:
            return False
        near, places = _distinct_places(np.concatenate([graph.indices, slots]))
        residual = self._seeds(nodes)
        terms = graph.indptr, places, graph.weights.astype(float), self.gain[nodes]
        add_residual(*terms, *self._old_scores(near), residual)
        self.residual[nodes, : len(self.columns)] += residual
        self.old_squares += (self.degree[nodes] * (nodes >= len(self.changed))) @ residual**2
        self.measured = len(self.degree)
        return True

    def _old_scores(self, slots: Array) -> tuple[Array, Array]:
        """Return the stored F, and the old d that turns it into u. A new degree leaves u alone."""
        scores = self.region.version.column(Field.SCORES).panel_rows(
            slots, self.columns, self.dtype
        )
        return scores, row_scales(1.0, self.base.column(Field.DEGREE).rows(slots))[0]

    def _seeds(self, nodes: Array) -> Array:
        """Return b at some nodes."""
        system, seeds = self.system, np.zeros((len(nodes), len(self.columns)))
        slots = self.region.slots[nodes]
        first, stop = (np.searchsorted(system.slots, slots, side) for side in ("left", "right"))
        rows, entries = np.repeat(np.arange(len(nodes)), stop - first), ranges(first, stop)[1]
        values = system.values[entries, None] * system.scale(system.alpha, self.degree[nodes[rows]])
        np.add.at(seeds, rows, values * (system.columns[entries, None] == self.columns))
        return seeds

    def _move(self, nodes: Array, moves: Array) -> None:
        move_rows(*self.region.graph, nodes, moves, self.gain, self.moves, self.residual)

    def _solve_known_rows(self) -> None:
        """Set u = b in the changed rows that are clamped, have no edges, or are not reached."""
        slots = self.region.slots[self.changed]
        components = self.region.version.column(Field.COMPONENT).rows(slots)
        is_known = (self.gain[self.changed] == 0) | ~np.isin(
            components, self.region.version.array("reached")
        )
        scores, degree = self._old_scores(slots[is_known])
        known = self.changed[is_known]
        self._move(known, self._seeds(known) - scores / np.sqrt(degree)[:, None])

    def _overflows(self, limit: Array, spare: Array) -> Array:
        """Return the lanes in which what is left below `limit` would add over `spare` to ‖r‖₂²."""
        left = np.minimum(np.abs(self.residual[: len(self.degree)]), limit)
        return np.flatnonzero((self.degree @ left**2)[: len(spare)] - self.old_squares > spare)

    def _must_spread_far(self, waiting: Array, limit: Array) -> bool:
        """Foresee that the region will get too large, once that would waste real time.

        Pushes lower Σ d |r| slowly, so it tells over how many entries r must be spread.
        """
        region = self.region
        if len(region.columns) < _TRIAL * region.most:
            return False
        mass = self.degree[waiting] @ np.abs(self.residual[waiting])
        return bool((mass / limit).max() > region.weights.mean() * region.most)

    def _round(self) -> tuple[Array, Array, Array]:
        """Round the new rows of F as they will be stored. Returns them, and the growth of ‖F‖²."""
        nodes = np.flatnonzero(self.region.is_read)
        nodes = nodes[np.argsort(self.region.slots[nodes])]
        slots, root = self.region.slots[nodes], np.sqrt(self.degree[nodes])[:, None]
        old, old_degree = self._old_scores(slots)
        u = old / np.sqrt(old_degree)[:, None] + self.moves[nodes, : len(self.columns)]
        new = (u * root).astype(self.dtype)
        self._move(nodes, new / root - u)
        grown = np.square(new, dtype=float).sum(axis=0) - np.square(old, dtype=float).sum(axis=0)
        differs = (new != old).any(axis=1)
        return slots[differs], new[differs], grown

    def _norms(self, before: Residual, grown: Array) -> Residual:
        """Return bounds on the norms of the whole graph, and the largest residual of the region.

        The changed rows' old residual is not subtracted, and the 2-norm is never lowered. So no
        difference of large sums is mistaken for a small norm.
        """
        residual = self.residual[: len(self.degree), : len(self.columns)]
        gained = self.degree @ residual**2 - self.old_squares
        return Residual(
            np.sqrt(before.norm**2 + gained.clip(0)),
            np.sqrt((before.size**2 + grown).clip(0)),
            np.abs(residual).max(axis=0, initial=0),
        )
