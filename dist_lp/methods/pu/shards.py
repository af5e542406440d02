"""Partial transport, shard by shard.

Each shard assumes the prior, so it must be a random sample of the unlabelled rows. A plain one of
1,000 rows misses the prior by about 0.012, and so mislabels that share. The samples are therefore
stratified, by a rough guess at how positive each row is.

A version keeps each row's shard and result, and a digest of what each shard was solved on. An
update puts each new row in a random shard, and solves the shards whose digests have changed.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from dist_lp.config.pu import PUOptions
from dist_lp.errors import note
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.scratch import Handle
from dist_lp.execution.shuffle import Inbox, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import from_arrays, stack, take, to_arrays
from dist_lp.methods.pu.split import Split, hashed, row_bytes, sample_of
from dist_lp.model.column import Column
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block, groups
from dist_lp.model.version import Version
from dist_lp.solvers.pu.shard import Shares, distances, solve_shard

_ROWS = 1_000
_LEAST_ROWS = 200  # below this, a shard's own share of positives strays too far from the prior
_POSITIVES = 400  # that a shard may always take; with several shards, all that `auto` takes
_ALONE = 2_000  # rows, and positives, that are still solved as one problem
_MANY_ROWS = 50_000
_MOST_AUTO_ROWS = 100_000  # on more rows, `auto` transports a sample of this size
_MOST_GROWTH = 1.15  # of a shard by updates. Beyond it, or as far below, the rows are dealt anew.
_CELL_BYTES = 120  # for each pair of a row and a positive: the solver's arcs and the dense matrices
_PAIR_BYTES = 48  # for each pair of rows, or of positives, under gw
_RUN_BYTES = 64_000_000
_RUNS_PER_SLOT = 8
_RECORD = ("digest", "prior", "objective", "gap", "converged", "steps")  # of the array `shards`


@dataclass(frozen=True)
class Sharding:
    """There are `count` shards of at most `rows` rows, each with a sample of `positives`."""

    count: int
    rows: int
    positives: int

    @classmethod
    def plan(
        cls, memory: MemoryPlan, options: PUOptions, shape: tuple[int, int], row_bytes: int
    ) -> Self:
        """Halve the default size until a shard fits. `shape` counts the rows and the positives."""
        n, m = shape
        n = min(n, _MOST_AUTO_ROWS) if options.method == "auto" else n
        # On many rows, the walk of `auto` averages away what smaller, cheaper shards lose.
        divisor = 2 if options.method == "auto" and n > _MANY_ROWS else 1
        wanted = options.shard_rows or (n if n <= _ALONE else _ROWS // divisor)
        while True:
            count = -(-n // wanted)
            most = _POSITIVES // divisor if options.method == "auto" else max(_POSITIVES, wanted)
            most = max(_ALONE, n) if count == 1 else most
            sharding = cls(count, -(-n // count), min(m, most))
            size = sharding.task_bytes(options, row_bytes)
            if size <= memory.task_room or options.shard_rows or wanted < 2 * _LEAST_ROWS:
                what = f"A shard of {sharding.rows:,} rows (--shard-rows)"
                memory.require(size, f"{what} and {sharding.positives:,} positives")
                return sharding
            wanted = -(-wanted // 2)

    def deal(self, guesses: Array, seed: int) -> Array:
        """Return each row's shard. Each `count` rows in the order of `guesses` go one to each."""
        strata = np.tile(np.arange(self.count, dtype=np.int32), (self.rows, 1))
        dealt = np.random.default_rng([seed, 4]).permuted(strata, axis=1).ravel()
        shards = np.empty(len(guesses), np.int32)
        shards[np.argsort(guesses, kind="stable")] = dealt[: len(guesses)]
        return shards

    def task_bytes(self, options: PUOptions, row_bytes: int) -> int:
        """A shard may use three quarters of a task's room. The rest holds the rows of its run."""
        size = _CELL_BYTES * self.rows * self.positives
        size += 6 * row_bytes * (self.rows + self.positives)
        if options.method == "gw":
            size += _PAIR_BYTES * (self.rows**2 + self.positives**2)
        return 4 * size // 3


class Shard(NamedTuple):
    number: int
    slots: Array
    positives: Array  # places in the matrix of known positives


class Transported(NamedTuple):
    """The share of mass that each of `slots` sends to the positives, and the margins for ties."""

    version: Version
    slots: Array
    shares: Array
    margins: Array
    facts: dict[str, Any]


def transport(
    work: Work,
    version: Version,
    split: Split,
    positives: Matrix,
    options: PUOptions,
    guess: Callable[[Array], Array],
    base: Version | None,
) -> Transported:
    """Solve the shards at `options.prior`, but for those that `base`, if given, has solved.

    `positives` are the first of `split.known`, or else rows with columns of their own.
    """
    prior, count = options.prior or 0.0, positives.shape[0]
    rows = split.unlabelled[: _MOST_AUTO_ROWS if options.method == "auto" else None]
    plan = Sharding.plan(
        work.plan, options, (len(rows), count), row_bytes(version.column(Field.POINTS))
    )
    numbers, results = np.full(version.slots, -1, np.int32), np.zeros((version.slots, 2))
    if base is not None and (kept := _kept_shards(base, split, rows, plan)) is not None:
        numbers[rows], records = kept, np.array(base.array("shards"))
        results[: base.slots] = base.column(Field.SHARE).whole()
    else:
        numbers[rows] = plan.deal(guess(rows), split.seed) if plan.count > 1 else 0
        records = np.full((plan.count, len(_RECORD)), np.nan)
    ranks = split.ranks[split.known[:count]] if len(split.known) else np.arange(count)
    negatives = split.negatives[: max(plan.positives, _POSITIVES)]  # all shards take the same
    shared = _digest(split.ranks[negatives], 2)
    stale, tolerance = [], np.sqrt(prior * (1 - prior) / plan.rows) / 2
    for number, places, _ in by_block(numbers[rows], 1):
        drawn = np.sort(np.argsort(hashed(ranks, split.seed, 2, number))[: plan.positives])
        own = _digest(split.ranks[rows[places]], 0) ^ _digest(ranks[drawn], 1)
        digest = float((own ^ shared) >> 12)
        if records[number, 0] != digest or abs(records[number, 1] - prior) > tolerance:
            records[number, :2] = digest, prior
            stale.append(Shard(number, rows[places], drawn))
    solutions = _solve(work, version, stale, positives, negatives, options)
    for shard, solved in zip(stale, solutions, strict=True):
        results[shard.slots] = np.column_stack([solved.shares, solved.margins])
        records[shard.number, 2:] = astuple(solved.convergence)
    version = version.with_column(work.draft, Field.SHARD, numbers)
    version = version.with_column(work.draft, Field.SHARE, results)
    facts = _convergence(records) | {"shard_rows": int(np.bincount(numbers[rows]).max())}
    facts |= {} if base is None else {"shards_solved": len(stale)}
    version = version.with_arrays(work.draft, shards=records)
    return Transported(version, rows, results[rows, 0], results[rows, 1], facts)


def nearest_distances(work: Work, points: Column, anchors: Matrix, slots: Array) -> Array:
    """Return the distance from each of `slots` to the nearest of the anchors."""
    measure = partial(_nearest, points, anchors.astype(np.float64))
    with threadpool_limits(1):
        found = work.map("shuffle", measure, range(-(-points.slots // points.block_rows)))
    return np.concatenate(found).take(slots)


def _nearest(column: Column, anchors: Matrix, block: int) -> Array:
    points = column.block(block)
    tiles = (points[start : start + _ROWS] for start in range(0, points.shape[0], _ROWS))
    nearest = [distances(tile.astype(np.float64), anchors).min(axis=1) for tile in tiles]
    return np.concatenate(nearest, dtype=np.float32)


def _kept_shards(base: Version, split: Split, rows: Array, plan: Sharding) -> Array | None:
    """Return each row's shard after an update, or None if the rows should be dealt anew."""
    if (records := base.array("shards")) is None:
        return None
    stored = base.column(Field.SHARD).whole()
    numbers = np.where(rows < len(stored), stored.take(rows, mode="clip"), -1)
    new = numbers < 0
    numbers[new] = hashed(split.ranks[rows[new]], split.seed, 5) % np.uint64(len(records))
    sizes = np.bincount(numbers, minlength=len(records)) / plan.rows
    balanced = sizes.min() > 1 / _MOST_GROWTH and sizes.max() < _MOST_GROWTH
    # With three new rows to a shard nearly all shards change, and stratified ones are better.
    return numbers if balanced and np.count_nonzero(new) <= 3 * len(records) else None


def _digest(ranks: Array, key: int) -> int:
    return int(np.bitwise_xor.reduce(hashed(ranks, key)))


def _convergence(records: Array) -> dict[str, Any]:
    """Return the shards' mean objective and gap and their most steps."""
    *_, objectives, gaps, converged, steps = records.T
    objective, gap = float(objectives.mean()), float(gaps.mean())
    if not converged.all():
        note(
            f"{np.count_nonzero(converged == 0):,} of {len(records):,} transport problems did not "
            f"converge: the mean gap is {gap:.2g} on an objective of {objective:.4g}. Raise "
            "--max-steps or --tol, scale the features, or lower the weights."
        )
    facts = {"shards": len(records), "objective": objective, "gap": gap, "steps": int(steps.max())}
    return facts | {"converged": bool(converged.all())}


def _solve(
    work: Work,
    version: Version,
    shards: list[Shard],
    positives: Matrix,
    negatives: Array,
    options: PUOptions,
) -> list[Shares]:
    """Blocks hold rows that are near each other, so a shuffle brings runs of shards their rows."""
    if not shards:
        return []
    points, scratch = version.column(Field.POINTS), work.scratch()
    slots = np.concatenate([shard.slots for shard in shards])
    passes = -(-len(slots) * row_bytes(points) // min(work.plan.task_room // 8, _RUN_BYTES))
    count = max(passes, _RUNS_PER_SLOT * work.runtime.slots)
    runs = [shards[run.start : run.stop] for run in groups(len(shards), count)]
    run_of = np.repeat(np.arange(len(runs)), [sum(len(s.slots) for s in run) for run in runs])
    shuffle, order = work.shuffle(len(runs), scratch), np.argsort(slots)
    parts = np.array_split(order, min(max(passes, work.runtime.slots), len(order)))
    sent = work.map(
        "shuffle", partial(_send, points, shuffle), [(slots[p], run_of[p]) for p in parts]
    )
    known = [positives, sample_of(work, points, negatives)] if len(negatives) else [positives]
    inboxes, handles = shuffle.deliver(sent), [scratch.put(*to_arrays(rows)) for rows in known]
    solve = partial(_solve_run, shuffle, handles, options)
    with threadpool_limits(1):  # the shards are what runs in parallel
        solved = work.map("transport", solve, zip(runs, inboxes, strict=True))
    scratch.clear(handles)
    shuffle.clear(inboxes)
    return [shares for run in solved for shares in run]


def _send(points: Column, shuffle: Shuffle, task: tuple[Array, Array]) -> Outbox:
    slots, runs = task
    matrix = points.rows(slots)
    return shuffle.send(
        (run, [slots[rows], *to_arrays(take(matrix, rows))]) for run, rows, _ in by_block(runs, 1)
    )


def _solve_run(
    shuffle: Shuffle, known: list[Handle], options: PUOptions, task: tuple[list[Shard], Inbox]
) -> list[Shares]:
    shards, inbox = task
    pieces = [arrays for _, arrays in shuffle.receive(inbox)]
    slots = np.concatenate([piece[0] for piece in pieces])  # rising, as the senders' are
    matrix = stack([from_arrays(piece[1:]) for piece in pieces])
    del pieces
    positives, *negatives = (from_arrays(shuffle.scratch.get(handle)) for handle in known)
    solve = partial(solve_shard, prior=options.prior or 0.0, options=options)
    return [
        solve(
            take(matrix, slots.searchsorted(shard.slots)),
            take(positives, shard.positives),
            negatives=negatives[0] if negatives else None,
        )
        for shard in shards
    ]
