"""One score for every unlabelled row, by each method. docs/pu-methods.md describes them."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.given import stored_added_ids
from dist_lp.methods.pu import forest, walks
from dist_lp.methods.pu.shards import Transported, nearest_distances, transport
from dist_lp.methods.pu.split import Split, sample_of
from dist_lp.methods.pu.state import PUState
from dist_lp.model.fields import Field
from dist_lp.model.nodes import slots_of
from dist_lp.model.version import Version
from dist_lp.solvers.pu.forest import posterior
from dist_lp.solvers.pu.prior import Prior, estimate_prior
from dist_lp.solvers.pu.ranking import beats_chance, blend, choose_weight, walk_hurts

_TOL = 1e-3
_ANCHORS = 200  # known positives that stand for all in a rough guess
SAMPLE_ROWS = 24_000  # unlabelled rows that held-out positives are compared with
_LEAST_HIDDEN, _MOST_HIDDEN = 10, 1_000
_ENOUGH_SHOWN = 600  # known positives: no shard of `auto` takes so many
_LEAST_PICKED, _PICKED_ERRORS = 5, 3  # positives, and standard errors by which they must stand out
_EXPECTED_WEIGHT = 0.1  # in a walk, of a positive that was picked from the top of a ranking


@dataclass
class Scorer:
    """Scores one split. `version` gains the columns and arrays that the steps store."""

    work: Work
    version: Version
    split: Split
    options: PUOptions  # settled
    external: Matrix | None = None  # the known positives, if they have columns of their own
    base: Version | None = None  # the version that is being updated
    walk_weight: float | None = None  # in the blend with the forest. None means to choose it.
    facts: dict[str, Any] = field(
        default_factory=lambda: {"objective": None, "gap": None, "converged": True}
    )

    def scores(self) -> tuple[Array, Array]:
        """Return the scores of `split.unlabelled`, and the values that break ties among them."""
        if self.version.source == "edges":
            return self._on_edges()
        if self.options.method == "auto":
            return self._auto()
        if self.options.method == "knn":
            split, walked = self.split, self._walk_from_known(np.float32(1), walks.ALPHA)
            walked, ratio = walked[split.unlabelled], len(split.unlabelled) / len(split.known)
            return walk_posterior(walked, self.prior.value, ratio), walked
        found = self._transport(self.split, self.prior.value)
        return found.shares.astype(np.float32), found.margins

    @cached_property
    def prior(self) -> Prior:
        """The prior as it is given, or else as held-out scores estimate it.

        Known negatives and `picked` positives were taken out of the unlabelled rows by someone's
        choice. The estimate is made with them put back, and they are then subtracted.
        """
        if (given := self.options.prior) is not None:
            return Prior(given, given, given)
        split, picked = self.split, self.picked
        positives, others, negatives = self._held_out
        sampled = len(others) / len(split.unlabelled)
        reviewed = [
            scores[: round(sampled * len(scores))] for scores in (positives[picked], negatives)
        ]
        pool = np.concatenate([others, *reviewed])
        prior = estimate_prior(positives[~picked], pool, len(reviewed[0]) / len(pool))
        value, low, high = (share * (len(pool) / len(others)) for share in prior[:3])
        value = min(value, 1 - 0.5 / (len(others) + 1))
        prior = Prior(value, min(low, value), min(high, 1.0), prior.known)
        if (self.options.noise or 0) > 1 - prior.value:
            raise OptionError(
                f"--noise must be at most 1 - the prior, and the prior is estimated at "
                f"{prior.value:.3g}, so {self.options.noise:g} is too much. Lower --noise, or give "
                "--prior."
            )
        return prior

    @cached_property
    def picked(self) -> Array:
        """Mark the known positives that are no random sample of all the positives.

        They are those from `update`, if these rank clearly above or below the others, as rows from
        the top of an earlier ranking do.
        """
        added = np.zeros(len(self.split.known), bool)
        if (ids := stored_added_ids(self.version)) is not None and len(ids):
            added = np.isin(self.split.known, slots_of(self.version, ids))
        if added.sum() >= _LEAST_PICKED and not added.all():
            new, old = self._held_out[0][added], self._held_out[0][~added]
            if beats_chance(new, old, _PICKED_ERRORS) or beats_chance(old, new, _PICKED_ERRORS):
                return added
        return np.zeros_like(added)

    def _auto(self) -> tuple[Array, Array]:
        """Blend the forest with the transport's shares, spread over the graph.

        The transport is not shown some known positives, which then test whether it helps. It does
        not where distances mean little, as in tables with many irrelevant columns.
        """
        split, chances = self.split, self._chances()
        if self.walk_weight == 0:
            return chances[split.unlabelled].astype(np.float32), self._votes[split.unlabelled]
        n, m = len(split.unlabelled), len(split.known)
        count = min(max(m // 5, m - _ENOUGH_SHOWN), n // 5, _MOST_HIDDEN)
        hidden = split.known[: count if count >= _LEAST_HIDDEN and not self.walk_weight else 0]
        prior = (self.prior.value * n + len(hidden)) / (n + len(hidden))
        found = self._transport(Split.of(self.version, hidden), prior)
        start = chances.copy()  # which stays for the rows that the transport's sample leaves out
        start[found.slots], start[split.known[len(hidden) :]] = found.shares, 1
        start[split.negatives] = 0
        weight = 0.5
        if len(hidden):
            rows = np.append(hidden, split.unlabelled[:SAMPLE_ROWS])
            if walk_hurts(self._spread(start)[rows], chances[rows], len(hidden)):
                weight = 0
        start[hidden], self.facts["walk_weight"] = 1, weight
        scores = blend(self._spread(start).clip(0, 1), chances, weight)
        return scores[split.unlabelled], self._votes[split.unlabelled]

    def _on_edges(self) -> tuple[Array, Array]:
        """Rank by PageRank, blended with the forest if the nodes or the edges have features.

        PageRank is divided by degree, or else hubs would rank high whatever their class.
        """
        rows, prior = self.split.unlabelled, self.prior.value
        degree = self.version.column(Field.DEGREE).whole().astype(float)
        walked = self._walk_from_known(np.where(degree > 0, degree, 1), walks.EDGE_ALPHA)[rows]
        cut = float(np.quantile(walked[walked > 0], _rest(walked, prior))) if walked.any() else 1.0
        scores = walked / (walked + cut)  # which is a half at the cut
        if not self._has_forest:
            return scores.astype(np.float32), walked
        chances, weight = self._chances(), self.walk_weight
        if weight is None:
            others = np.arange(len(self._sample) - len(self.split.negatives))[len(self.picked) :]
            tested = np.append(np.flatnonzero(~self.picked), others)
            held_out = self._held_out_walk[tested] / (self._held_out_walk[tested] + cut)
            positives = len(tested) - len(others)
            weight = choose_weight(held_out, chances[self._sample[tested]], positives, prior)
        self.facts["walk_weight"] = weight
        return blend(scores, chances[rows], weight), walked

    @property
    def _has_forest(self) -> bool:
        return bool(self.version.column(Field.POINTS))

    @property
    def _sample(self) -> Array:
        split = self.split
        return np.concatenate([split.known, split.unlabelled[:SAMPLE_ROWS], split.negatives])

    @property
    def _held_out(self) -> list[Array]:
        """The scores of the three parts of `_sample`, each as if its row were unlabelled."""
        scores = self._votes[self._sample] if self._has_forest else self._held_out_walk
        return np.split(scores, [len(self.split.known), len(scores) - len(self.split.negatives)])

    @cached_property
    def _held_out_walk(self) -> Array:
        known = self.split.known
        return walks.held_out_page_rank(self.work, self.version, known, self._sample[len(known) :])

    @cached_property
    def _votes(self) -> Array:
        column = self.version.column(Field.POINTS)
        self.version, votes = forest.vote(self.work, self.version, column, self.split, self.base)
        return votes

    def _chances(self) -> Array:
        """Return the forest's chance that each slot holds a positive."""
        votes = self._votes
        return posterior(votes, self.prior.value, PUState.of(self.version).forest_ratio)

    def _walk_from_known(self, divisors: Any, alpha: float) -> Array:
        """Spread the known positives, and in a second column any known negatives.

        Positives that were picked for their high scores say little that is new. At full weight,
        they would draw the walk to where it has been already.
        """
        split, picked, weights = self.split, self.picked, np.ones(len(self.split.known))
        if picked.any():
            scores = self._held_out[0]
            weights[picked & (scores > np.median(scores[~picked]))] = _EXPECTED_WEIGHT
        in_order = weights[np.argsort(split.ranks[split.known])]
        self.version = self.version.with_arrays(self.work.draft, positive_weights=in_order)
        columns = [split.by_slot(0, weights, np.float32)]
        if len(split.negatives):
            columns.append(np.zeros_like(columns[0]))
            columns[1][split.negatives] = 1
        return self._spread(
            np.column_stack([own / divisors for own in columns]), alpha, walks.FINE_TOL
        )

    def _spread(self, start: Array, alpha: float = walks.ALPHA, tol: float = _TOL) -> Array:
        self.version, walked = walks.spread(self.work, self.version, start, alpha, tol)
        return walked

    def _transport(self, split: Split, prior: float) -> Transported:
        work, points, positives = self.work, self.version.column(Field.POINTS), self.external
        if positives is None:
            positives = sample_of(work, points, split.known[: forest.sample_size(work, points)])
        # Positives with other columns say nothing of the rows, but any row tells clusters apart.
        anchors = (
            positives[:_ANCHORS] if self.external is None else points.rows(split.unlabelled[:1])
        )
        auto = self.options.method == "auto"
        guess = self._votes.take if auto else partial(nearest_distances, work, points, anchors)
        options = with_prior(self.options, prior)
        found = transport(work, self.version, split, positives, options, guess, self.base)
        self.version = found.version
        self.facts |= found.facts
        return found


def with_prior(options: PUOptions, prior: float) -> PUOptions:
    """Return the options with this prior, and with no more noise than it leaves room for."""
    return replace(options, prior=prior, noise=min(options.noise or 0, 1 - prior))


def walk_posterior(walked: Array, prior: float, ratio: float) -> Array:
    """The chance that a walk ends on a known positive is a vote like the forest's."""
    return posterior(walked.clip(0, 1), prior, ratio).astype(np.float32)


def _rest(walked: Array, prior: float) -> float:
    """Return the share of the reached rows that is not positive."""
    return max(0.0, 1 - prior * len(walked) / np.count_nonzero(walked))
