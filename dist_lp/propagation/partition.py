"""A partition: the run of blocks that one process sweeps, with one panel of columns in memory.

The iterate `x` holds u = D^-1/2 F. Its rows are the partition's own nodes, and then its halo. The
threads of a process share `x`, so they copy no halo. Only `x` is read at random, so when memory is
short the partition spills its other arrays to files.

A sweep leaves the next iterate in `y`, and the two then change places. With peers, or when memory
is short, it leaves the step to that iterate instead, which is then added to `x`. If the operator
allows it, such steps are rounded to 8 bits and kept in place of `y`.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from dist_lp.execution.machine import release_memory
from dist_lp.execution.plan import MemoryPlan, refusal
from dist_lp.execution.runtime import Peers
from dist_lp.execution.scratch import Spill
from dist_lp.graph.blocks import GRAPH_FIELDS, GraphBlock
from dist_lp.kernels.arrays import Array, aligned_zeros
from dist_lp.kernels.sweep import scale_rows, sweep, weighted_means
from dist_lp.kernels.tables import places_in
from dist_lp.kernels.vectors import lanes
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.halo import RowSteps
from dist_lp.propagation.reach import unreached
from dist_lp.propagation.shares import Share
from dist_lp.propagation.system import Operator, System, row_scales
from dist_lp.solvers.chebyshev import Residual, Step

T = TypeVar("T")
R = TypeVar("R")
WIDTHS = (1, 4, 8, 16)  # of a panel in memory: each is compiled on its own
_FEW_SLOTS = 2_500  # for which a narrow panel saves less time than it takes to compile
_HALO_COPIES = 3  # in x, and at worst in messages both ways
_LEAST_ROUNDED = 3  # columns: fewer save little, and the ratio of two may have to be exact
_FRAGMENTED = 0.1  # of the memory: the gaps that freed arrays leave between the blocks that stay
_MOST_COMPONENTS = 100_000  # for which a first iterate is worked out


def panel_width(columns: int) -> int:
    return min(width for width in WIDTHS if width >= columns)


class _Piece(NamedTuple):
    """The rows of a block from `start` up to `stop`."""

    block: int
    start: int
    stop: int


def _equal_shares(
    version: Version, blocks: range, sizes: Sequence[int], count: int
) -> list[list[_Piece]]:
    """Cut blocks of these sizes into at most `count` shares of equal size."""
    cuts, firsts = np.linspace(0, sum(sizes), count + 1), np.cumsum(sizes) - sizes
    ends = ((cuts[:, None] - firsts) / sizes).clip(0, 1) * list(map(version.rows, blocks))
    shares = (map(_Piece, blocks, *pair) for pair in pairwise(ends.round().astype(int).tolist()))
    return list(filter(None, ([p for p in share if p.start < p.stop] for share in shares)))


class _Memory(NamedTuple):
    """How a partition uses its memory. All partitions agree on all but the last."""

    width: int  # of the widest panel
    swapped: tuple[int, ...]  # the widths at which y holds an iterate, and not steps
    spilled: bool
    graph_room: int  # bytes


class Partition(Share):
    """Every partition of a solve makes the same calls, since most of them talk to the peers."""

    def __init__(
        self, operator: Operator, rhs: System, plan: MemoryPlan, peers: Peers, row_bytes: int
    ) -> None:
        """`row_bytes` is the memory that the caller needs for each row."""
        super().__init__(operator.version, peers, plan.threads)
        self.operator, self.rhs, self.dtype = operator, rhs, np.dtype(operator.dtype)
        self.x = self.y = np.empty((0, 0), self.dtype)
        self._rounded = np.empty((0, 0), np.int8)  # the steps, unless y has them
        self._units = self._next_units = np.empty(0, self.dtype)  # of those, and of the next
        self.changed: set[int] = set()  # blocks whose rows of x differ from those loaded
        self.pushed = np.empty(0, bool)  # after a push: the rows that differ, in other blocks too
        self.written: dict[int, Written] = {}
        self._seeds: dict[int, tuple[Array, Array]] = {}
        self._graphs: dict[int, GraphBlock] = {}
        self._columns = 0  # of the panel, without its padding
        self._has_halo = False  # whether x holds the other partitions' rows
        self._arrivals: list[RowSteps] | None = None  # of the last sweep, until x takes its step
        self._lock = threading.Lock()
        self._spill = Spill()
        memory = self._share_memory(plan, row_bytes)
        self.width, self._swapped, self.spilled, self._graph_room = memory
        self._pieces = _equal_shares(self.version, self.blocks, self.sizes, self.threads)
        self.degree, self.gain = self._zeros("degrees", (2, self.rows), self.dtype)
        self.each(self._read_degrees)
        clamped = operator.clamped - self.first
        self.gain[clamped[(clamped >= 0) & (clamped < self.rows)]] = 0

    @property
    def by_steps(self) -> bool:
        """Whether a sweep of this panel leaves a step, and not the next iterate."""
        return self.x.shape[1] not in self._swapped

    @property
    def _steps(self) -> Array:
        return self._rounded if len(self._rounded) else self.y

    def graph(self, block: int) -> GraphBlock:
        """Return a block of W whose columns are rows of `x`. It stays in memory if it fits."""
        if block in self._graphs:
            return self._graphs[block]
        graph = self.halo.read(block, keep=self._graph_room > 0)
        graph = graph._replace(weights=graph.weights.astype(self.dtype, copy=False))
        with self._lock:
            if block not in self._graphs:  # two threads may share a block
                self._graph_room -= graph.nbytes
                if self._graph_room >= 0:
                    self._graphs[block] = graph
        return graph

    def load(self, columns: Sequence[int], start: str = "") -> bool:
        """Take up a panel, from what the stored column `start` holds of it. Tell if it held any."""
        width = self.width if self.version.slots < _FEW_SLOTS else panel_width(len(columns))
        shape = self.rows + self.halo.rows, width
        if self.x.shape != shape:
            self.finish()
            self.x = np.empty((0, 0), self.dtype)  # free the old panel first
            self.x = aligned_zeros(shape, self.dtype)
        else:
            self.x.fill(0)
        self._make_steps(width, len(columns))
        self.changed, self.pushed = set(), np.empty(0, bool)
        self._seeds = self._sparse_seeds(columns)
        self._columns, self._has_halo, self._arrivals = len(columns), False, None
        self.each(partial(self._load_block, columns, start))
        stored, wanted = self.operator.version.column(start), set(columns)
        panels = (stored.panels(block) for block in self.version.blocks)
        return any(wanted.intersection(panel.held) for panel in panels)

    def start_from_means(self) -> None:
        """Start from each component's mean of the solution, which the seeds give exactly.

        That removes the slowest eigenvector of each component from the error.
        """
        reached = self.rhs.reached
        if reached is None or len(self.operator.clamped) or len(reached) > _MOST_COMPONENTS:
            return

        def components(block: int) -> Array:
            places = places_in(reached, self.version.column(Field.COMPONENT).block(block))
            places[self.gain[self.span(block)] == 0] = len(reached)
            return places

        sums = np.zeros((len(reached) + 1, 1 + self.x.shape[1]))  # Σ d, and then Σ d b

        def add(block: int) -> None:
            places, degree = components(block), self.degree[self.span(block)]
            sums[:, 0] += np.bincount(places, degree, len(sums))
            rows, seeds = self._seeds[block]
            np.add.at(sums[:, 1:], places[rows], degree[rows, None] * seeds.astype(float))

        self._in_turn(add, self.blocks)
        sums = self.peers.all_gather(sums).sum(axis=0)
        means = sums[:, 1:] / np.maximum(sums[:, :1], np.finfo(float).tiny)
        means[-1] = 0
        table = (means / (1 - self.operator.alpha)).astype(self.dtype)
        self.each(lambda b: len(table.take(components(b), 0, self.x[self.span(b)], "clip")))
        if self.peers.others:  # the halo's components are far less to send than its rows
            places = np.concatenate([*self.each(components), np.empty(self.halo.rows, np.int32)])
            self.halo.copy(places)
            table.take(places[self.rows :], 0, self.x[self.rows :], "clip")
        self.changed, self._has_halo = set(self.blocks), True

    def sweep(self, steps: Sequence[Step]) -> list[Residual]:
        """Run sweeps, and return the residual of the iterate that each read.

        `x` stays the last of those until `advance` or the next sweep.
        """
        if self.peers.others and not self._has_halo:  # the halo is zero, so x is its first step
            self._add_to_halo(self._with_halo(self.x, lambda piece: None)[1])
            self._has_halo = True
        own = np.array([self._sweep(step) for step in steps])
        norms = self.peers.all_gather(own)
        roots, largest = np.sqrt(norms[:, :, :2].sum(axis=0)), norms[:, :, 2].max(axis=0)
        if len(self._rounded):  # so that a small column is not lost beside a large one
            self._next_units = np.maximum(roots[-1, 0], largest[-1]).astype(self.dtype)
        norms = np.concatenate([roots, largest[:, None]], axis=1)[..., : self._columns]
        return [Residual(*of_sweep) for of_sweep in norms]

    def advance(self) -> None:
        """Move on to the iterate that the last sweep has worked out."""

        def add(block: int) -> None:
            span = self.span(block)
            RowSteps(span, self._steps[span]).add_to(self.x, self.x.shape[1], self._units)

        if self._arrivals is None:
            return
        if self.by_steps:
            self.each(add)
            self._add_to_halo(self._arrivals)
        else:
            self.x, self.y = self.y, self.x
        self._arrivals = None

    def stay(self) -> None:
        """Keep the iterate that the last sweep read, whose residual is known."""
        self._arrivals = None

    def finish(self) -> None:
        """Free the memory that only sweeps need."""
        self.y, self._rounded = np.empty((0, 0), self.dtype), np.empty((0, 0), np.int8)

    def scores(self, block: int, count: int) -> Array:
        """Return the block's rows of F, in the panel's first `count` columns."""
        scores = np.empty((self.version.rows(block), count), self.dtype)
        scale_rows(self.x[self.span(block)], np.sqrt(self.degree[self.span(block)]), scores)
        return scores

    def at(self, slots: Array, *, averaged: bool = False) -> Array:
        """Return u at `slots`, or α D^-1 W u if `averaged`. Other partitions' rows are zero."""
        found = np.zeros((len(slots), self.x.shape[1]))
        owners = slots // self.version.block_rows
        for block in np.unique(owners[(owners >= self.blocks.start) & (owners < self.blocks.stop)]):
            mine = owners == block
            if averaged:
                rows = slots[mine].astype(np.int64) - self.version.span(block).start
                found[mine] = self.operator.alpha * weighted_means(*self.graph(block), rows, self.x)
            else:
                found[mine] = self.x[slots[mine] - self.first]
        return found

    def record(self, written: dict[int, Written]) -> None:
        """Take in what a sink has written."""
        self.version = self.version.with_blocks(written)
        self.written |= written

    def _share_memory(self, plan: MemoryPlan, row_bytes: int) -> _Memory:
        """Give memory first to a wide panel, then to blocks of the graph, then to the cache.

        Spilling slows a sweep, so it is for when one column or none fits.
        """
        graph = [self.version.column(name) for name in GRAPH_FIELDS]
        sizes = [sum(column.block_bytes(block) for column in graph) for block in self.blocks]
        widths, size, free = np.array(WIDTHS), self.dtype.itemsize, plan.free_in_solve
        copies = self.rows * (1 + (self.rhs.dense is not None)) + _HALO_COPIES * self.halo.rows
        streaming = 3 * plan.threads * (max(sizes) + 64 * self.version.block_rows)
        seeds = len(self.rhs.slots) * (64 + 12 * widths)
        # The bytes at each width: if all but x is spilled, if y is an iterate, and if it is steps.
        least = self.rows * row_bytes + streaming + seeds + widths * copies * size
        with_iterate = with_steps = least + self.rows * (widths + 2) * size
        if self.operator.rounds_steps:  # a narrow panel may have too few columns for that
            with_rounded = least + self.rows * (1 + widths + 2 * size)
            is_wide = widths > panel_width(_LEAST_ROUNDED - 1)
            with_steps = np.where(is_wide, with_rounded, with_iterate)
        needed = self.peers.all_gather(np.array([least, with_iterate, with_steps])).max(axis=0)
        spilling, swapping, whole = np.count_nonzero(needed <= free, axis=1)  # widths that fit
        if not spilling:
            raise refusal(plan.budget, plan.budget - free + int(needed[0, 0]), "The solve")
        spilled = bool(whole <= 1 and spilling > whole)
        choice = (spilling if spilled else whole) - 1
        taken = (least if spilled else with_steps)[choice]
        if spilled or self.peers.others:
            swapping = 0
        elif swapping:
            taken = max(taken, with_iterate[swapping - 1])
        rest = max(0, int((1 - _FRAGMENTED) * free - taken))
        cache = max(0, min(plan.cache, rest - 2 * sum(sizes)))
        if self.peers.others:  # of what was read last, the next solve needs the halo and the graph
            cache = min(cache, sum(sizes) + 16 * (self.rows + self.halo.rows))
        self.version.store.cache.resize(cache)
        if cache < plan.cache:
            release_memory()  # what the cache has dropped
        return _Memory(WIDTHS[choice], WIDTHS[:swapping], spilled, rest - cache)

    def _make_steps(self, width: int, columns: int) -> None:
        rounds = self.by_steps and self.operator.rounds_steps and columns >= _LEAST_ROUNDED
        if rounds and self._rounded.shape != (self.rows, 1 + width):
            self.finish()
            self._rounded = self._zeros("y", (self.rows, 1 + width), np.int8)
        elif not rounds and self.y.shape != (self.rows, width):
            self.finish()
            self.y = self._zeros("y", (self.rows, width), self.dtype)
        self._units = self._next_units = (np.arange(width) < columns).astype(self.dtype)

    def _zeros(self, name: str, shape: tuple[int, int], dtype: DTypeLike) -> Array:
        if self.spilled:
            return self._spill.zeros(name, shape, dtype)
        return aligned_zeros(shape, dtype)

    def _in_turn(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        results = []
        for item in items:
            results.append(function(item))
            self._spill.release()
        return results

    def _read_degrees(self, block: int) -> None:
        span = self.span(block)
        degree = self.version.column(Field.DEGREE).block(block) + self.operator.added_degree
        self.degree[span], self.gain[span] = row_scales(self.operator.alpha, degree)

    def _sparse_seeds(self, columns: Sequence[int]) -> dict[int, tuple[Array, Array]]:
        """Return, for each block, the rows where b is not zero, and b there."""
        slots, values = self.rhs.sparse_rows(columns, self.first, self.first + self.rows)
        rows = slots - self.first

        def seeds(block: int) -> tuple[Array, Array]:
            span = self.span(block)
            own = slice(*np.searchsorted(rows, (span.start, span.stop)))
            padded = np.zeros((len(rows[own]), self.x.shape[1]), self.dtype)
            padded[:, : len(columns)] = values[own] * self._seed_scale(rows[own])
            return rows[own] - span.start, padded

        return dict(zip(self.blocks, self._in_turn(seeds, self.blocks), strict=True))

    def _seed_scale(self, rows: Array | slice) -> Array:
        return self.rhs.scale(self.operator.alpha, self.degree[rows])

    def _load_block(self, columns: Sequence[int], name: str, block: int) -> None:
        start, span = self.version.column(name), self.span(block)
        x = self.x[span]
        if self.rhs.dense is not None:
            self._add_dense_seeds(block, columns, self.version.column(self.rhs.dense).block(block))
        if start.has(block):
            stored = start.panel(block, columns, self.dtype)
            scale_rows(stored, 1 / np.sqrt(self.degree[span]), x)
        if len(self.operator.clamped):  # with their residual at zero, the rest is symmetric
            wanted, held = np.zeros_like(x), self.gain[span] == 0
            wanted[self._seeds[block][0]] = self._seeds[block][1]
            if not np.allclose(x[held], wanted[held], rtol=8 * np.finfo(self.dtype).eps, atol=0):
                self.changed.add(block)
            x[held] = wanted[held]
        if start.has(block) and self.rhs.reached is not None:
            cut_off = unreached(self.version, block, self.rhs.reached)
            if cut_off.any() and x[cut_off].any():
                x[cut_off] = 0
                self.changed.add(block)

    def _add_dense_seeds(self, block: int, columns: Sequence[int], values: Array) -> None:
        values = values.reshape(len(values), -1)
        dense = np.zeros((self.version.rows(block), self.x.shape[1]), self.dtype)
        for place, column in enumerate(columns):
            if column < values.shape[1]:
                dense[: len(values), place] = values[:, column]
        dense *= self._seed_scale(self.span(block))
        rows, sparse = self._seeds[block]
        dense[rows] += sparse
        self._seeds[block] = np.arange(len(dense)), dense

    def _sweep(self, step: Step) -> Array:
        """Work out the next iterate, or the step to it. Return the own norms."""
        self.advance()
        if self.by_steps:  # y holds x[k] - x[k - 1]
            step = Step(-step.keep, 0.0, step.step)
        coefficients = np.outer(step, np.ones(self.x.shape[1]))
        if len(self._rounded):  # the last step is read in its units, and this one kept in the next
            coefficients[0] *= self._units
            self._units = self._next_units
            least = 2**8 * np.finfo(self.dtype).tiny  # a column below it takes no step
            coefficients /= np.where(self._units > least, self._units, np.inf)
        compute = partial(self._sweep_piece, coefficients.astype(self.dtype))
        found, self._arrivals = self._with_halo(self._steps, compute)
        norms = np.array(found)
        return np.array([*norms[:, :2].sum(axis=0), norms[:, 2].max(axis=0)])

    def _sweep_piece(self, coefficients: Array, piece: _Piece) -> Array:
        span, (seeded, seeds) = self.span(piece.block), self._seeds[piece.block]
        rows = self.gain[span], self.degree[span], seeded, seeds, int(span.start)
        iterates = self.x, self.y, self._rounded, coefficients, lanes(self.x.shape[1])
        indptr, indices, weights = self.graph(piece.block)
        return sweep(indptr, indices, weights, *rows, (piece.start, piece.stop), *iterates)

    def _with_halo(
        self, steps: Array, compute: Callable[[_Piece], R]
    ) -> tuple[list[R], list[RowSteps]]:
        """Call `compute` on each piece, and trade the rows that it leaves in `steps`.

        They are sent soon after they are computed, so they travel while the rest are swept.
        """

        def run(share: list[_Piece]) -> list[R]:
            results, unsent = [], self.span(share[0].block).start + share[0].start
            for piece in share:
                results.append(compute(piece))
                stop = self.span(piece.block).start + piece.stop
                is_due = self.spilled or piece is share[-1]
                if self.halo.rows and (is_due or self.halo.is_worth_sending(unsent, stop)):
                    self.halo.send(steps, unsent, stop, self._columns)
                    unsent = stop
                self._spill.release()
            return results

        return self.on_threads(run, self._pieces), self.halo.receive()

    def _add_to_halo(self, arrivals: list[RowSteps]) -> None:
        def add(arrival: RowSteps) -> None:
            arrival.add_to(self.x, self._columns, self._units)

        shares = [arrivals[first :: self.threads] for first in range(self.threads)]
        self.on_threads(partial(self._in_turn, add), shares)
