"""One score for every unlabelled row, by each method. docs/pu.md describes the methods."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.errors import OptionError
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.pu import forest, walks
from dist_lp.methods.pu.shards import Transported, nearest_distances, transport
from dist_lp.methods.pu.split import Split, sample_of
from dist_lp.methods.pu.state import PUState
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.solvers.pu.forest import posterior
from dist_lp.solvers.pu.prior import Prior, estimate_prior
from dist_lp.solvers.pu.ranking import blend, choose_weight

_TOL = 1e-3
_ANCHORS = 200  # known positives that stand for all in a rough guess
SAMPLE_ROWS = 24_000  # unlabelled rows that held-out positives are compared with
_LEAST_HIDDEN, _MOST_HIDDEN = 10, 1_000
_ENOUGH_SHOWN = 600  # known positives: no shard of `auto` takes so many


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
            start, rows = self.split.by_slot(0, 1, np.float32), self.split.unlabelled
            walked = self._spread(start, walks.FINE_TOL)[rows]
            return walk_posterior(
                walked, self.prior.value, len(rows) / len(self.split.known)
            ), walked
        found = self._transport(self.split, self.prior.value)
        return found.shares.astype(np.float32), found.margins

    @cached_property
    def prior(self) -> Prior:
        """The prior as it is given, or else as held-out scores estimate it."""
        if (given := self.options.prior) is not None:
            return Prior(given, given, given)
        scores = self._votes[self._sample] if self._has_forest else self._held_out_walk
        prior = estimate_prior(*np.split(scores, [len(self.split.known)]))
        if (self.options.noise or 0) > 1 - prior.value:
            raise OptionError(
                f"--noise must be at most 1 - the prior, and the prior is estimated at "
                f"{prior.value:.3g}, so {self.options.noise:g} is too much. Lower --noise, or give "
                "--prior."
            )
        return prior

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
        found = self._transport(split.hiding(self.version, hidden), prior)
        start = chances.copy()  # which stays for the rows that the transport's sample leaves out
        start[found.slots], start[split.known[len(hidden) :]] = found.shares, 1
        weight = 0.5
        if len(hidden):
            rows = np.append(hidden, split.unlabelled[:SAMPLE_ROWS])
            weight = choose_weight(self._spread(start, _TOL)[rows], chances[rows], len(hidden), [0])
        start[hidden], self.facts["walk_weight"] = 1, weight
        scores = blend(self._spread(start, _TOL).clip(0, 1), chances, weight)
        return scores[split.unlabelled], self._votes[split.unlabelled]

    def _on_edges(self) -> tuple[Array, Array]:
        """Rank by PageRank, blended with the forest if the nodes have features."""
        rows, prior = self.split.unlabelled, self.prior.value
        self.version, walked = walks.page_rank(self.work, self.version, self.split.known)
        walked = walked[rows]
        cut = float(np.quantile(walked[walked > 0], _rest(walked, prior))) if walked.any() else 1.0
        scores = walked / (walked + cut)  # which is a half at the cut
        if not self._has_forest:
            return scores.astype(np.float32), walked
        chances, weight = self._chances(), self.walk_weight
        if weight is None:
            held_out = self._held_out_walk / (self._held_out_walk + cut)
            weight = choose_weight(held_out, chances[self._sample], len(self.split.known), [0, 1])
        self.facts["walk_weight"] = weight
        return blend(scores, chances[rows], weight), walked

    @property
    def _has_forest(self) -> bool:
        return bool(self.version.column(Field.POINTS))

    @property
    def _sample(self) -> Array:
        return np.append(self.split.known, self.split.unlabelled[:SAMPLE_ROWS])

    @cached_property
    def _held_out_walk(self) -> Array:
        others = self.split.unlabelled[:SAMPLE_ROWS]
        return walks.held_out_page_rank(self.work, self.version, self.split.known, others)

    @cached_property
    def _votes(self) -> Array:
        column = self.version.column(Field.POINTS)
        self.version, votes = forest.vote(self.work, self.version, column, self.split, self.base)
        return votes

    def _chances(self) -> Array:
        """Return the forest's chance that each slot holds a positive."""
        votes = self._votes
        return posterior(votes, self.prior.value, PUState.of(self.version).forest_ratio)

    def _spread(self, start: Array, tol: float) -> Array:
        self.version, walked = walks.spread(self.work, self.version, start, walks.ALPHA, tol)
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
