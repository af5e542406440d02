"""The forest over stored rows: growing it on a bounded sample, and its vote on every row.

A version keeps the trees in the arrays `forest_*`, and the votes in the column `vote`.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.features.of_edges import edge_features
from dist_lp.features.transform import (
    SLICE_VALUES,
    Transform,
    commonest_columns,
    extremes,
    take_columns,
)
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.digest import row_digests
from dist_lp.kernels.matrices import is_dense
from dist_lp.methods.pu.split import PUState, Split
from dist_lp.model.column import Column, Written
from dist_lp.model.fields import Field
from dist_lp.model.gather import Gathered, gather_rows
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.solvers.pu.forest import Draws, GrownTrees, grow, mean_votes, merge, posterior
from dist_lp.solvers.trees import Trees
from dist_lp.storage.draft import Draft

_SAMPLE_ROWS = 24_000  # of each kind
_LEAST_SAMPLE = 200
_SPARSE_COLUMNS = 1_000  # that trees see: those that are most often filled
_TREES = 200
_MANY_ROWS = 100_000  # above which half as many trees vote
_FIRST_TREES, _LOW_VOTE = 25, 0.25  # as a share of the mean vote on the rows that a tree drew
_TRIAL_TREES, _LOW_CHANCE = 8, 0.1  # a trial needs less of the order of the rows that rank low
_LEAST_TASK_TREES = 12
_MOST_CHANGED = 0.01  # of any kind of sampled row: up to here, an update keeps the forest
_VIEW = Transform(dtype="float32").with_arrays(limit=np.full(1, 2.0))  # as trees see rows


@dataclass(frozen=True)
class StoredForest:
    """A forest, with all that turns stored rows into its votes."""

    view: Transform
    forest: Trees

    def votes(self, rows: Matrix, first: int | None = None, floor: float = 0.0) -> Array:
        """`first` and `floor` are as for `mean_votes`."""
        step = max(1, SLICE_VALUES // len(self.view.arrays["kept"]))
        spans = [slice(start, start + step) for start in range(0, rows.shape[0], step)]
        seen = (self.view.apply(rows[span]) for span in spans)
        return np.hstack([mean_votes(self.forest, own, first, floor) for own in seen], dtype="f4")

    @classmethod
    def load(cls, version: Version) -> Self:
        view = _VIEW.load_steps(version, "forest_")
        forest = Trees(*(np.array(version.array(f"forest_{name}")) for name in Trees._fields))
        return cls(view, forest)


def with_points(work: Work, version: Version) -> Version:
    """Store what the forest sees of a graph's node."""
    from dist_lp.learning.inputs import with_inputs, without_inputs

    version = with_inputs(work, version, nearby=True)
    written = work.map("features", partial(_points_of, work.draft, version), version.blocks)
    return without_inputs(version.with_blocks(written))


def _points_of(draft: Draft, version: Version, block: int) -> Written:
    """`explain.columns` relies on the order of the parts."""
    from dist_lp.learning.inputs import NEARBY_WIDTH, StoredInputs, is_projected

    rows = Selection.of_block(version, block)
    parts = [edge_features(rows)]
    if version.column(Field.FEATURES):
        inputs = StoredInputs(rows)
        own = inputs.own[:, :NEARBY_WIDTH] if is_projected(version) else inputs.own
        parts += [inputs.diffused, own, inputs.nearby]
    return {Field.POINTS: draft.put(Field.POINTS, np.hstack(parts, dtype=np.float32))}


def row_bytes(column: Column) -> int:
    """Return the mean size of a column's rows."""
    return column.nbytes // column.slots + 1


def sample_size(work: Work, column: Column) -> int:
    """Return how many rows of each kind may be held at once."""
    seen = min(column.width, _SPARSE_COLUMNS) if column.sparse else column.width
    size = 6 * max(row_bytes(column), 4 * seen)
    work.plan.require(min(_LEAST_SAMPLE, column.slots) * size, "A sample of the rows")
    return min(_SAMPLE_ROWS, work.plan.task_room // size)


def votes_of(rows: Selection) -> Array:
    return np.asarray(rows.read(Field.VOTE))


def chances(version: Version, prior: float, votes: Array) -> Array:
    """Return the chance that a row with each of these votes is positive."""
    return posterior(votes, prior, PUState.of(version).forest_ratio)


def vote(
    work: Work, version: Version, split: Split, base: Version | None, trial_prior: float | None
) -> Version:
    """Store the vote on each slot, by trees that were not grown on its row.

    `base` is the version that is being updated. Its forest is kept if its sample still holds.
    On many rows, a few trees decide on those that are clearly not positive.
    """
    size = sample_size(work, version.column(Field.POINTS))
    sample = {
        "forest_known": split.known[:size],
        "forest_unlabelled": split.sample[:size],
        "forest_negatives": split.negatives[: size // 2],
    }
    slots, votes = np.empty(0, np.int32), np.empty(0)
    if base is None or not all(_still_holds(base.array(n), sample[n]["rank"]) for n in sample):
        version, slots, votes = _grow(work, version.without_columns(Field.VOTE), sample)
    ratio, column = PUState.of(version).forest_ratio, version.column(Field.VOTE)
    first, floor = _FIRST_TREES, _LOW_VOTE / (1 + ratio)
    if trial_prior is not None:
        first, floor = _TRIAL_TREES, 1 / (1 + ratio * max(1, trial_prior / _LOW_CHANCE))
    shortcut = (first, floor) if version.nodes > _MANY_ROWS else (None, 0.0)
    blocks = [block for block in version.blocks if column.length(block) < version.rows(block)]
    task = partial(_vote_block, work.draft, version, slots, votes, shortcut)
    return version.with_blocks(dict(zip(blocks, work.map("forest", task, blocks), strict=True)))


def _still_holds(old: Array | None, new: Array) -> bool:
    changed = new if old is None else np.setxor1d(old, new)
    return len(changed) <= _MOST_CHANGED * len(new)


def _vote_block(
    draft: Draft,
    version: Version,
    slots: Array,
    held_out: Array,
    shortcut: tuple[int | None, float],
    block: int,
) -> Written:
    """The rising `slots` have their `held_out` votes, and rows that have a vote keep it."""
    rows = Selection.of_block(version, block)
    votes = version.column(Field.VOTE).padded(block, np.full(len(rows), np.nan, np.float32))
    places, own = rows.find(slots)
    votes[own] = held_out[places]
    if len(rest := np.flatnonzero(np.isnan(votes))):
        points = version.column(Field.POINTS).rows(rows.slots[rest])
        votes[rest] = StoredForest.load(version).votes(points, *shortcut)
    return {Field.VOTE: draft.put(Field.VOTE, votes)}


def _grow(work: Work, version: Version, sample: dict[str, Array]) -> tuple[Version, Array, Array]:
    """Store a new forest. Also return the sample's slots, rising, and their out-of-bag votes."""
    known, others, negatives = map(len, sample.values())
    slots, scratch = np.concatenate(list(sample.values()))["slot"], work.scratch()
    gathered = gather_rows(work, "sample", version.column(Field.POINTS), slots)
    view, handle, places = work.runtime.call(_as_trees_see, scratch, gathered, known)
    del gathered
    positives = int(places.max()) + 1 - others - negatives
    count = _TREES // 2 if version.nodes > _MANY_ROWS else _TREES
    seeds = np.random.default_rng([PUState.of(version).options.seed, 3]).integers(2**32, size=count)
    shares = np.array_split(seeds, min(2 * work.runtime.slots, count // _LEAST_TASK_TREES))
    task = partial(_grow_some, scratch, handle, positives, negatives)
    grown = work.map("forest", task, shares)
    scratch.clear([handle])
    ranks = {name: rows["rank"].copy() for name, rows in sample.items()}
    version, votes = work.runtime.call(_stored, work.draft, version, view, ranks, scratch, grown)
    ratio, order = Draws.for_sample(positives, others).ratio, np.argsort(slots)
    return PUState.put(version, forest_ratio=ratio), slots[order], votes[places[order]]


def _as_trees_see(
    scratch: Scratch, gathered: Gathered, known: int
) -> tuple[Transform, Handle, Array]:
    sample = gathered()
    view = _view_of(sample)
    rows = view.apply(sample)
    distinct, places = _without_repeats(rows, known)
    return view, scratch.put(rows[distinct]), places


def _stored(
    draft: Draft,
    version: Version,
    view: Transform,
    ranks: dict[str, Array],
    scratch: Scratch,
    grown: list[Handle],
) -> tuple[Version, Array]:
    parts = [
        GrownTrees(Trees(*trees), sums, counts) for sums, counts, *trees in map(scratch.get, grown)
    ]
    forest, votes = merge(parts)
    arrays = ranks | {f"forest_{name}": array for name, array in forest._asdict().items()}
    return view.save_steps(draft, version.with_arrays(draft, **arrays), "forest_"), votes


def _view_of(sample: Matrix) -> Transform:
    """Move the columns that trees see into [0, 2], so that float32 keeps their gaps.

    The bounds are round numbers, so that the store keeps no value of a row that may be removed.
    """
    if is_dense(sample):
        kept = np.arange(sample.shape[1])
    else:
        kept, _ = commonest_columns(sample, _SPARSE_COLUMNS)
    low, high = (own.astype(float) for own in extremes(take_columns(sample, kept)))
    unit = 2 ** np.ceil(np.log2(np.where(high > low, high - low, 1)))
    return _VIEW.with_arrays(kept=kept, shift=np.floor(low / unit) * unit, factor=1 / unit)


def _without_repeats(rows: Array, positives: int) -> tuple[Array, Array]:
    """Return the rows to grow trees on, and the place among those of each row or its twin.

    A tree that has seen a known positive would know its twin, whose vote would not be held out.
    Rows that the unlabelled ones share are common, not repeated, and all stay.
    """
    digests, leaders = row_digests(rows), np.arange(len(rows))
    own = np.flatnonzero(~np.isin(digests[:positives], digests[positives:]))
    _, first, group = np.unique(digests[own], return_index=True, return_inverse=True)
    leaders[own] = own[first][group]
    return np.unique(leaders, return_inverse=True)


def _grow_some(
    scratch: Scratch, handle: Handle, positives: int, negatives: int, seeds: Array
) -> Handle:
    rows = np.require(scratch.get(handle)[0], requirements="W")
    trees, sums, counts = grow(rows, positives, seeds.tolist(), negatives)
    return scratch.put(sums, counts, *trees)
