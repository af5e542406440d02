"""Partial transport, shard by shard.

Each shard assumes the prior, so it must be a random sample of the unlabelled rows. A plain one of
1,000 rows misses the prior by about 0.012, and so mislabels that share. The samples are therefore
stratified, by a rough guess at how positive each row is.

A version keeps each row's `shard` and `share`, and a digest of what each shard was solved on. An
update puts each new row in a random shard, and solves the shards whose digests have changed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from dist_lp.config.pu import PUOptions
from dist_lp.errors import OptionError, note
from dist_lp.execution.plan import MemoryPlan
from dist_lp.execution.shuffle import Inbox, Message, Outbox, Shuffle
from dist_lp.execution.work import Work
from dist_lp.features.scaling import fit_transform
from dist_lp.features.survey import ReadChunk
from dist_lp.kernels.arrays import Array, Matrix, equal_runs
from dist_lp.kernels.matrices import from_arrays, is_dense, stack, take, to_arrays
from dist_lp.methods.pu.forest import row_bytes, sample_size, votes_of
from dist_lp.methods.pu.split import EXTERNAL, PUState, Split, hashed, is_drawn
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.gather import gather_rows, values_at
from dist_lp.model.ordered import Values, place_rows
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.solvers.pu.shard import distances, solve_shard
from dist_lp.storage.draft import Draft

ByRow = Callable[[Selection], Array]

_ROWS = 1_000
_LEAST_ROWS = 200  # below this, a shard's own share of positives strays too far from the prior
_POSITIVES = 400  # that a shard may always take; with several shards, all that `auto` takes
_ALONE = 2_000  # rows, and positives, that are still solved as one problem
_MANY_ROWS = 50_000
_MOST_AUTO_ROWS = 100_000  # on more rows, `auto` transports a sample of nearly this size
_ANCHORS = 200  # known positives that stand for all in a rough guess
_MOST_GROWTH = 1.15  # of a shard by updates. Beyond it, or as far below, the rows are dealt anew.
_CELL_BYTES = 120  # for each pair of a row and a positive: the solver's arcs and the dense matrices
_PAIR_BYTES = 48  # for each pair of rows, or of positives, under gw
_SORTED_ROWS = 2**18  # that one task deals
_RUN_BYTES = 64_000_000
_RUNS_PER_SLOT = 4
_RECORD = ("digest", "prior", "objective", "gap", "converged", "steps")  # of the array `shards`


@dataclass(frozen=True)
class Sharding:
    """There are `count` shards of at most `rows` rows, each with a sample of `positives`."""

    count: int
    rows: int
    positives: int
    share: float  # of the unlabelled rows, that are in a shard

    @classmethod
    def plan(
        cls, memory: MemoryPlan, options: PUOptions, shape: tuple[int, int], row_bytes: int
    ) -> Self:
        """Halve the default size until a shard fits. `shape` counts the rows and the positives."""
        (n, m), share = shape, 1.0
        if options.method == "auto" and n > _MOST_AUTO_ROWS:
            n, share = _MOST_AUTO_ROWS, 0.985 * _MOST_AUTO_ROWS / n  # chance may add a few rows
        # On many rows, the walk of `auto` averages away what smaller, cheaper shards lose.
        divisor = 2 if options.method == "auto" and n > _MANY_ROWS else 1
        wanted = options.shard_rows or (n if n <= _ALONE else _ROWS // divisor)
        while True:
            count = -(-n // wanted)
            most = _POSITIVES // divisor if options.method == "auto" else max(_POSITIVES, wanted)
            most = max(_ALONE, n) if count == 1 else most
            sharding = cls(count, -(-n // count), min(m, most), share)
            size = sharding.task_bytes(options, row_bytes)
            if size <= memory.task_room or options.shard_rows or wanted < 2 * _LEAST_ROWS:
                what = f"A shard of {sharding.rows:,} rows (--shard-rows)"
                memory.require(size, f"{what} and {sharding.positives:,} positives")
                return sharding
            wanted = -(-wanted // 2)

    def task_bytes(self, options: PUOptions, row_bytes: int) -> int:
        """A shard may use three quarters of a task's room. The rest holds the rows of its run."""
        size = _CELL_BYTES * self.rows * self.positives
        size += 6 * row_bytes * (self.rows + self.positives)
        if options.method == "gw":
            size += _PAIR_BYTES * (self.rows**2 + self.positives**2)
        return 4 * size // 3


def transport(
    work: Work, version: Version, split: Split, options: PUOptions, base: Version | None
) -> tuple[Version, dict[str, Any]]:
    """Solve the shards at `options.prior`, but for those that `base`, if given, has solved."""
    points, external = version.column(Field.POINTS), version.array(EXTERNAL)
    known = split.known[: sample_size(work, points)]
    ranks = known["rank"] if external is None else np.arange(external.shape[0])
    plan = Sharding.plan(work.plan, options, (split.unlabelled, len(ranks)), row_bytes(points))
    records = None if base is None else base.array("shards")
    version, records, sizes, digests = _with_shards(work, version, split, plan, records)

    # The positives lie on a ring in random order, and each shard takes an arc of it.
    places = hashed(ranks, split.seed, 2) / 2**64
    ring = np.argsort(places)
    arcs = np.searchsorted(places[ring], np.arange(len(records)) / len(records))
    sums = np.cumsum(np.append(0, np.tile(_digests(ranks[ring], 1), 2)))
    negatives = split.negatives[: max(plan.positives, _POSITIVES)]  # all shards take the same
    digests += sums[arcs + plan.positives] - sums[arcs] + _digests(negatives["rank"], 2).sum()

    prior = options.prior or 0.0
    tolerance = np.sqrt(prior * (1 - prior) / plan.rows) / 2
    stale = np.flatnonzero((records[:, 0] != digests) | (abs(records[:, 1] - prior) > tolerance))
    if len(stale):
        positives: ReadChunk
        if external is None:
            positives = gather_rows(work, "sample", points, known["slot"][ring])
        else:
            positives = partial(take, _scaled(work, external, options), ring)
        cleared = gather_rows(work, "sample", points, negatives["slot"]) if len(negatives) else None
        # A limit on the steps that was asked for is obeyed, and the default tolerance is enough.
        asked = PUState.of(version).asked
        default = replace(asked, tol=None).settled()
        most_gap = np.inf if asked.max_steps else default.tol or 0.0
        options = replace(options, max_steps=default.max_steps)  # earlier releases stored fewer
        solver = _Solver(options, positives, arcs, plan.positives, cleared, most_gap)
        version, records[stale, 2:] = _solve(work, version, solver, stale, sizes[stale].sum())
        records[stale, 0], records[stale, 1] = digests[stale], prior
    facts = _convergence(records) | {"shard_rows": int(sizes.max())}
    facts |= {} if base is None else {"shards_solved": len(stale)}
    return version.with_arrays(work.draft, shards=records), facts


def _scaled(work: Work, external: Matrix, options: PUOptions) -> Matrix:
    sparse, scale, width = not is_dense(external), options.graph().scale, external.shape[1]
    fitted = fit_transform(work, [lambda: external], width, sparse, scale, None, options.seed)
    return fitted.apply(external)


def _digests(ranks: Array, key: int) -> Array:
    """Return numbers whose sum tells one set of rows from another, and is exact."""
    return (hashed(ranks, key) >> np.uint64(36)).astype(np.int64)


def _with_shards(
    work: Work, version: Version, split: Split, plan: Sharding, records: Array | None
) -> tuple[Version, Array, Array, Array]:
    """Keep the shards of `records`, or deal anew. Also return their records, sizes and digests."""
    members = partial(is_drawn, split.given, split.seed, plan.share)

    def tally(dealt: Version, count: int) -> tuple[Version, Array]:
        task = partial(_tally, work.draft, dealt, members, count, split.seed)
        runs = equal_runs(len(dealt.blocks), work.runtime.slots)
        written, totals = zip(*work.map("shuffle", task, runs), strict=True)
        return dealt.with_blocks([own for run in written for own in run]), np.sum(totals, axis=0)

    if records is not None:
        kept, (sizes, digests, new) = tally(version, len(records))
        balanced = plan.rows / _MOST_GROWTH < sizes.min() and sizes.max() < plan.rows * _MOST_GROWTH
        # With three new rows to a shard nearly all shards change, and stratified ones are better.
        if balanced and new.mean() <= 3:
            return kept, np.array(records), sizes, digests
    version = version.without_columns(Field.SHARD, Field.SHARE)
    if plan.count > 1:
        version = _deal(work, version, split, plan, members)
    version, (sizes, digests, _) = tally(version, plan.count)
    return version, np.full((plan.count, len(_RECORD)), np.nan), sizes, digests


def _tally(
    draft: Draft, version: Version, members: ByRow, count: int, seed: int, blocks: range
) -> tuple[list[Written], Array]:
    """Put new members in random shards. Sum each shard's rows, digests and new rows."""
    written: list[Written] = []
    totals = np.zeros((3, count))
    for block in blocks:
        rows, column = Selection.of_block(version, block), version.column(Field.SHARD)
        old, is_member = column.padded(block, np.full(len(rows), -1, np.int32)), members(rows)
        ranks, own = rows.read(Field.RANK)[is_member], old[is_member]
        is_new = own < 0
        own[is_new] = hashed(ranks[is_new], seed, 5) % np.uint64(count)
        totals += [np.bincount(own, each, count) for each in (None, _digests(ranks, 0), is_new)]
        numbers = np.full(len(rows), -1, np.int32)
        numbers[is_member] = own
        same = column.length(block) == len(rows) and np.array_equal(numbers, old)
        written.append({} if same else {Field.SHARD: draft.put(Field.SHARD, numbers)})
    return written, totals


def _deal(work: Work, version: Version, split: Split, plan: Sharding, members: ByRow) -> Version:
    """Sort the members by their guesses, a range in each task, and deal them out in that order."""
    guess: ByRow = votes_of
    if PUState.of(version).options.method != "auto":
        # Positives with other columns say nothing of the rows, but any row tells clusters apart.
        anchors = split.known[:_ANCHORS] if len(split.known) else split.sample[:1]
        points = version.column(Field.POINTS)
        guess = partial(_nearest, gather_rows(work, "sample", points, anchors["slot"]))
    keys, ends = partial(_sort_keys, guess), np.empty(0, np.int64)
    if (count := -(-plan.count * plan.rows // _SORTED_ROWS)) > 1:
        sample = np.sort(values_at(work, "shuffle", version, keys, split.sample["slot"]))
        ends = sample[np.arange(1, count) * len(sample) // count]
    shuffle = work.shuffle(count)
    send = partial(_send_keys, shuffle, version, members, keys, ends)
    with threadpool_limits(1):
        outboxes, sizes = zip(*work.map("shuffle", send, version.blocks), strict=True)
    inboxes, starts = shuffle.deliver(outboxes), np.cumsum([0, *np.sum(sizes, axis=0)])
    tasks = [(int(starts[own]), inboxes[own]) for own in np.flatnonzero(np.diff(starts))]
    deal = partial(_deal_range, shuffle, plan.count, split.seed)
    version = place_rows(work, version, deal, tasks, "shuffle")
    shuffle.clear(inboxes)
    return version


def _nearest(read_anchors: ReadChunk, rows: Selection) -> Array:
    points, anchors = rows.read(Field.POINTS), read_anchors().astype(np.float64)
    tiles = (points[start : start + _ROWS] for start in range(0, len(rows), _ROWS))
    return np.hstack([distances(tile.astype(np.float64), anchors).min(axis=1) for tile in tiles])


def _sort_keys(guess: ByRow, rows: Selection) -> Array:
    """No guess is negative, so their bits sort as they do. The rank breaks ties."""
    bits = guess(rows).astype(np.float32).view(np.int32)
    return np.asarray(bits.astype(np.int64) << 32 | rows.read(Field.RANK))


def _send_keys(
    shuffle: Shuffle, version: Version, members: ByRow, keys: ByRow, ends: Array, block: int
) -> tuple[Outbox, Array]:
    rows = Selection.of_block(version, block)
    is_member = members(rows)
    slots, own = rows.slots[is_member], keys(rows)[is_member]
    ranges = np.searchsorted(ends, own)
    outbox = shuffle.send((to, [own[some], slots[some]]) for to, some, _ in by_block(ranges, 1))
    return outbox, np.bincount(ranges, minlength=len(ends) + 1)


def _deal_range(
    shuffle: Shuffle, count: int, seed: int, task: tuple[int, Inbox]
) -> tuple[Array, Values]:
    """Each `count` rows in order go one to each shard, starting at a random one."""
    first, inbox = task
    keys, slots = map(np.concatenate, zip(*(own for _, own in shuffle.receive(inbox)), strict=True))
    places = first + np.arange(len(keys))
    turns = (hashed(places // count, seed, 4) % np.uint64(count)).astype(np.int64)
    return slots[np.argsort(keys)], {Field.SHARD: ((places + turns) % count).astype(np.int32)}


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


@dataclass(frozen=True)
class _Solver:
    options: PUOptions
    positives: ReadChunk  # the ring
    arcs: Array  # where each shard's positives start on it
    length: int  # of an arc
    negatives: ReadChunk | None
    most_gap: float  # as a share of the objective: a shard that stops above it is refused

    def __call__(
        self, outward: Shuffle, block_rows: int, run: int, messages: Iterator[list[Array]]
    ) -> tuple[Outbox, Array]:
        """Solve a run of shards. Send the blocks their rows' shares, and return the records."""
        pieces = list(messages)
        slots, ranks, numbers = np.hstack([piece[0] for piece in pieces])
        points = stack([from_arrays(piece[1:]) for piece in pieces])
        del pieces
        ring, negatives = self.positives(), self.negatives() if self.negatives else None
        results, records, options = np.empty((len(slots), 2)), [], self.options
        prior = options.prior or 0.0
        for number, rows, _ in by_block(numbers, 1):
            rows = rows[np.argsort(hashed(ranks[rows], options.seed, 1))]
            arc = np.sort((self.arcs[number] + np.arange(self.length)) % ring.shape[0])
            found = solve_shard(take(points, rows), take(ring, arc), prior, options, negatives)
            if not found.converged and found.gap > self.most_gap * found.objective:
                raise OptionError(
                    f"A transport problem did not converge in {found.steps:,} steps: its gap is "
                    f"{found.gap:.2g} on an objective of {found.objective:.4g}. Give --scale "
                    "minmax, lower --eta-lap and --eta-gl, or set your own limit with --max-steps."
                )
            results[rows] = np.column_stack([found.shares, found.margins])
            records.append((found.objective, found.gap, found.converged, found.steps))
        blocks = by_block(slots, block_rows)
        outbox = outward.send((to, [local, results[own]]) for to, own, local in blocks)
        return outbox, np.array(records)


def _solve(
    work: Work, version: Version, solver: _Solver, shards: Array, rows: float
) -> tuple[Version, Array]:
    """Blocks hold rows that are near each other, so a shuffle brings runs of shards their rows."""
    size = rows * row_bytes(version.column(Field.POINTS))
    count = 1 + int(size // min(work.plan.task_room // 8, _RUN_BYTES))
    count = min(max(count, _RUNS_PER_SLOT * work.runtime.slots), len(shards))
    run_of = np.full(len(solver.arcs), -1, np.int32)
    run_of[shards] = np.arange(len(shards)) * count // len(shards)
    outward, send = work.shuffle(len(version.blocks)), partial(_points_by_run, version, run_of)
    solve = partial(solver, outward, version.block_rows)
    with threadpool_limits(1):  # the shards are what runs in parallel
        solved = work.exchange("transport", send, version.blocks, solve, count)
    outboxes, records = zip(*solved, strict=True)
    inboxes = outward.deliver(outboxes)
    write = partial(_write_shares, work.draft, outward, version)
    written = work.map("shuffle", write, inboxes)
    outward.clear(inboxes)
    return version.with_blocks(written), np.vstack(records)


def _points_by_run(version: Version, run_of: Array, block: int) -> Iterator[Message]:
    rows = Selection.of_block(version, block)
    numbers = rows.read(Field.SHARD)
    wanted = np.flatnonzero((numbers >= 0) & (run_of[numbers] >= 0))
    names = np.array([rows.slots, rows.read(Field.RANK), numbers])[:, wanted]
    points = version.column(Field.POINTS).rows(rows.slots[wanted])
    for run, own, _ in by_block(run_of[numbers[wanted]], 1):
        yield run, [names.take(own, axis=1), *to_arrays(take(points, own))]


def _write_shares(draft: Draft, shuffle: Shuffle, version: Version, inbox: Inbox) -> Written:
    block, column = inbox.receiver, version.column(Field.SHARE)
    if not inbox and column.has(block):
        return {}
    results = column.padded(block, np.zeros((version.rows(block), 2)))
    for _, (rows, own) in shuffle.receive(inbox):
        results[rows] = own
    return {Field.SHARE: draft.put(Field.SHARE, results)}
