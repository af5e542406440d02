"""A forest of decision trees that tells known positives from unlabelled rows.

Where the known positives are a random sample of all positives, the odds that a row is a known one
are proportional to the chance that it is positive (Elkan and Noto 2008).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers.trees import Trees

_LEAF_ROWS = 5  # the target is noisy by construction, so a leaf must average several rows
_MOST_POSITIVE_DRAWS = 4_000
_MOST_DRAWS = 12_000
_FEW_ROWS = 5_000
_DRAWS_PER_POSITIVE = 4


def mean_votes(forest: Trees, rows: Array, first: int | None = None, floor: float = 0.0) -> Array:
    """Return the trees' mean estimate that each row is a known positive.

    A row whose vote by the `first` trees is below `floor` keeps that vote.
    """
    count = len(forest.roots)
    first = first or count
    votes: Array = forest.sums(rows, slice(first)) / first
    if first < count:
        high = np.flatnonzero(votes >= floor)
        votes[high] = (votes[high] * first + forest.sums(rows[high], slice(first, None))) / count
    return votes


class GrownTrees(NamedTuple):
    """Some trees, and for each sampled row the sum and number of votes by those not grown on it."""

    forest: Trees
    sums: Array
    counts: Array


@dataclass(frozen=True)
class Draws:
    """How many rows of each kind a tree draws, with replacement."""

    positives: int
    unlabelled: int

    @classmethod
    def for_sample(cls, positives: int, unlabelled: int) -> "Draws":
        """Bound a tree's cost, and keep the known positives from being swamped."""
        most = min(max(_DRAWS_PER_POSITIVE * positives, 200), _MOST_DRAWS)
        return cls(min(positives, _MOST_POSITIVE_DRAWS), min(unlabelled, most))

    @property
    def ratio(self) -> float:
        return self.unlabelled / self.positives


def grow(rows: Array, positives: int, seeds: Sequence[int], negatives: int = 0) -> GrownTrees:
    """Grow one tree for each seed. The first `positives` of the float32 `rows` are the known.

    The last `negatives` are known negatives. They have draws of their own, so that a few of them
    count as much as a few positives do, and are not lost among the unlabelled rows.

    The trees are extremely randomised, which makes their votes smooth. Where there are rows enough
    to place a threshold well, half of them take the best split instead, as in a random forest.
    """
    from sklearn.tree import DecisionTreeRegressor, ExtraTreeRegressor

    first_negative = len(rows) - negatives
    draws = Draws.for_sample(positives, first_negative - positives)
    width = rows.shape[1]
    kinds = (
        (DecisionTreeRegressor, round(width**0.5)),
        (ExtraTreeRegressor, round(max(width**0.5, min(0.3 * width, 64)))),
    )
    trees, sums, counts = [], np.zeros(len(rows)), np.zeros(len(rows))
    for seed in seeds:
        random = np.random.default_rng(seed)
        known = random.integers(positives, size=draws.positives)
        others = random.integers(positives, first_negative, size=draws.unlabelled)
        cleared = first_negative + random.choice(negatives, min(negatives, draws.unlabelled))
        drawn, times = np.unique(np.concatenate([known, others, cleared]), return_counts=True)
        leaf = int(np.clip(len(np.unique(known)) // 2, 1, _LEAF_ROWS))
        kind, tried = kinds[seed % 2 if len(rows) > _FEW_ROWS else 1]
        learner = kind(min_samples_leaf=leaf, max_features=tried, random_state=seed)
        target = (drawn < positives).astype(float)
        learner.fit(rows[drawn], target, sample_weight=times, check_input=False)
        nodes = learner.tree_
        rights, values = nodes.children_right, nodes.value[:, 0, 0]
        tree = Trees.single(rights < 0, nodes.feature, nodes.threshold, rights, values)
        unseen = np.ones(len(rows))
        unseen[drawn] = 0
        sums += unseen * tree.sums(rows)
        counts += unseen
        trees.append(tree)
    return GrownTrees(Trees.joined(trees), sums, counts)


def merge(parts: Sequence[GrownTrees]) -> tuple[Trees, Array]:
    """Return the whole forest, and each row's vote by the trees that did not see it, or NaN."""
    forests, sums, counts = zip(*parts, strict=True)
    voters = np.sum(counts, axis=0)
    return Trees.joined(forests), np.sum(sums, axis=0) / np.where(voters, voters, np.nan)


def posterior(votes: Array, prior: float, ratio: float) -> Array:
    """Return P(positive | row) = min(1, π · ratio · o / (1 - o)) for the vote o.

    `ratio` is the number of unlabelled rows per known positive among those that voted. The cap
    rises a little with the vote, so that the rows which reach it stay in order.
    """
    odds = votes / np.maximum(1 - votes, 1e-9)
    chances: Array = np.minimum(0.99 + 0.01 * votes, prior * ratio * odds)
    return chances
