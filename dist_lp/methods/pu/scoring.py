"""A score and a label for every row, by each method. docs/pu-methods.md describes them.

Each step writes a column, block by block. A method then comes down to a formula, which makes a
row's score of those columns. The client sees only the known rows and a sample of the others.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.errors import InputError, OptionError, note
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Fitted
from dist_lp.methods.given import stored_added_ids
from dist_lp.methods.pu import forest, walks
from dist_lp.methods.pu.ranking import Ranking, is_ahead
from dist_lp.methods.pu.shards import transport
from dist_lp.methods.pu.split import EXTERNAL, UNLABELLED, PUState, Split, marks_at
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.gather import values_at
from dist_lp.model.nodes import slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.pu.forest import posterior
from dist_lp.solvers.pu.prior import Prior, estimate_prior
from dist_lp.solvers.pu.ranking import beats_chance, blend, choose_weight, percentiles, walk_hurts
from dist_lp.storage.draft import Draft

# Gives some rows their scores, and the values that break ties among them.
Formula: TypeAlias = Callable[[Selection], tuple[Array, Array]]

UNKNOWN_PRIOR = (
    "The data do not tell how many positives there are, so the rows are ranked and none is "
    "labelled. Give --prior if you know their share, or `export --top N` to label the N best."
)
_LEAST_HIDDEN, _MOST_HIDDEN = 10, 1_000
_ENOUGH_TO_WALK = 1_000  # known positives, whose walks then reach nearly all the others
_ENOUGH_SHOWN = 600  # known positives: no shard of `auto` takes so many
_LEAST_PICKED, _PICKED_ERRORS = 5, 3  # positives, and standard errors by which they must stand out
_EXPECTED_WEIGHT = 0.1  # in a walk, of a positive that was picked from the top of a ranking
_ODD = 0x9E3779B9  # a product with it shuffles the numbers below 2³²


def label_rows(
    work: Work, version: Version, given: GivenLabels, base: Version | None = None
) -> Fitted:
    """The last step of `pu`, `recompute` and an `update` of `base`. Also return its facts."""
    options, external = PUState.of(version).options, version.array(EXTERNAL)
    given = replace(given, columns=np.array(given.classes, np.int8)[given.columns], classes=[0, 1])
    if not given.columns.any() and external is None:
        raise InputError("There would be no known positives. Keep one, or add one.")
    if len(given.slots) == version.nodes:
        raise InputError(
            f"All {version.nodes:,} rows would be known, so none is left to label. List only the "
            "ids that are known to be positive, or to be negative."
        )
    known = {"known_slots": given.slots.astype(np.int32), "known_marks": given.columns}
    stale = dict.fromkeys(("positives", "score_sample", "positive_weights"))
    version = version.with_arrays(work.draft, **known, **stale)
    has_features = version.column(Field.FEATURES) or not version.edge_schema.is_plain
    if version.source == "edges" and has_features and not version.column(Field.POINTS):
        version, base = forest.with_points(work, version), None
    split = Split.of(work, version, given)
    scorer = Scorer(work, version, split, options, base)
    ranking, prior = scorer.ranking(), scorer.prior
    version, cut, sample = ranking.version, np.zeros(3), None
    if prior.known:
        cut = cut_at(work, ranking, prior.value)
    else:  # the scores rest on the guess too, so only their order is kept
        scores = values_at(work, "rank", version, ranking.keys_of, split.sample["slot"])[:, 0]
        sample = np.sort(np.append(scores, _extremes(work, ranking, -np.inf)))
        version = version.with_arrays(work.draft, score_sample=sample)
        note(UNKNOWN_PRIOR)
    write = partial(_write_block, work.draft, ranking, cut, sample, scorer.walk_columns)
    written, found = zip(*work.map("rank", write, version.blocks), strict=True)
    facts = {
        "method": options.method,
        **({"edges": entry_count(version) // 2} if version.source == "edges" else {}),
        "positives": len(split.known) if external is None else external.shape[0],
        **({"negatives": len(split.negatives)} if len(split.negatives) else {}),
        "unlabelled": split.unlabelled,
        "prior": prior.value if prior.known else None,
        "prior_interval": [prior.low, prior.high] if options.prior is None else None,
        "found": sum(found) if prior.known else None,
        "threshold": max(float(cut[0]), 0.0) if prior.known else None,
        "recall": version.search.recall,
        **scorer.facts,
    }
    version = version.with_blocks(written).without_columns(Field.WALK)
    return PUState.put(version, cut=cut[:2].tolist(), working_prior=prior.value), facts


def cut_at(work: Work, ranking: Ranking, prior: float) -> Array:
    """Return the keys of the best row that is labelled 0."""
    version = ranking.version
    rows = version.nodes - len(ranking.given.slots)
    count = round(prior * rows)
    cut = ranking.cut(work, count) if count < rows else np.array([-1.0, 0, 0])
    if version.source == "edges" and cut[0] <= 0:  # no prior makes an unreached node positive
        cut = np.array([0, np.finfo(float).max, 0])
    return cut


def _extremes(work: Work, ranking: Ranking, floor: float) -> tuple[float, float]:
    """Return the lowest and the highest of the scores above `floor`."""

    def of_block(keys: Array) -> tuple[float, float]:
        scores = keys[keys[:, 0] > floor, 0]
        return scores.min(initial=np.inf), scores.max(initial=-np.inf)

    lows, highs = zip(*ranking.map(work, of_block), strict=True)
    return min(lows), max(highs)


def _write_block(
    draft: Draft, ranking: Ranking, cut: Array, sample: Array | None, columns: int, block: int
) -> tuple[Written, int]:
    """With a `sample` of the scores, rows get their percentiles and no label."""
    rows = Selection.of_block(ranking.version, block)
    keys, marks = ranking.keys_of(rows), marks_at(ranking.given, rows)
    scores, labels = keys[:, 0], is_ahead(keys, cut)
    if sample is not None:
        scores, labels = percentiles(sample, scores), np.full(len(rows), UNLABELLED)
    values = {
        Field.SCORE: np.where(marks == UNLABELLED, scores, marks == 1).astype(np.float32),
        Field.LABEL: np.where(marks == UNLABELLED, labels, marks == 1).astype(np.int8),
    }
    if columns:
        values[Field.SPREAD] = walks.spread_at(columns, rows)
    found = int(np.count_nonzero(labels[marks == UNLABELLED]))
    return {name: draft.put(name, own) for name, own in values.items()}, found


@dataclass
class Scorer:
    """Scores one split. `version` gains the columns and arrays that the steps store."""

    work: Work
    version: Version
    split: Split
    options: PUOptions  # settled
    base: Version | None = None  # the version that is being updated
    trial_of: Mapping[str, Any] | None = None  # a summary, whose run's choices are to be repeated
    walk_columns: int = 0  # of the column `walk`, that the formula reads
    _has_voted: bool = False
    facts: dict[str, Any] = field(
        default_factory=lambda: {"objective": None, "gap": None, "converged": True}
    )

    def ranking(self) -> Ranking:
        split, prior = self.split, self.prior
        if self.version.source == "edges":
            formula = self._on_edges()
        elif self.options.method == "auto":
            formula = self._auto()
        elif self.options.method == "knn":
            self._walk_from_known(by_degree=False)
            ratio = split.unlabelled / len(split.known)
            formula = partial(_by_walk, self.walk_columns, prior.value, ratio)
        else:
            self._transport(split, prior.value)
            is_guess = not prior.known if self.trial_of is None else self.trial_of["prior"] is None
            formula = partial(_by_transport, is_guess)
        return self._ranked_by(formula)

    @cached_property
    def prior(self) -> Prior:
        """The prior as it is given, or else as held-out scores estimate it.

        Where the forest's scores leave it open, a walk's may settle it, if the two agree.
        """
        if (given := self.options.prior) is not None:
            return Prior(given, given, given)
        prior = self._estimated(self._held_out)
        may_walk = self._has_forest and self.version.column(Field.GRAPH)
        if not prior.known and may_walk and len(self.split.known) >= _ENOUGH_TO_WALK:
            walked = self._estimated(self._by_kind(self._held_out_walk))
            if walked.known and prior.low <= walked.value <= prior.high:
                prior = walked
        if (self.options.noise or 0) > 1 - prior.value:
            raise OptionError(
                f"--noise must be at most 1 - the prior, and the prior is estimated at "
                f"{prior.value:.3g}, so {self.options.noise:g} is too much. Lower --noise, or give "
                "--prior."
            )
        return prior

    def _estimated(self, held_out: list[Array]) -> Prior:
        """Known negatives and `picked` positives were taken out of the unlabelled rows by choice.

        The estimate is made with them put back, and they are then subtracted.
        """
        picked, (positives, others, negatives) = self.picked, held_out
        sampled = len(others) / self.split.unlabelled
        reviewed = [
            scores[: round(sampled * len(scores))] for scores in (positives[picked], negatives)
        ]
        pool = np.concatenate([others, *reviewed])
        prior = estimate_prior(positives[~picked], pool, len(reviewed[0]) / len(pool))
        value, low, high = (share * (len(pool) / len(others)) for share in prior[:3])
        value = min(value, 1 - 0.5 / (len(others) + 1))
        return Prior(value, min(low, value), min(high, 1.0), prior.known)

    @cached_property
    def picked(self) -> Array:
        """Mark the known positives that are no random sample of all the positives.

        They are those from `update`, if these rank clearly above or below the others, as rows from
        the top of an earlier ranking do.
        """
        added = np.zeros(len(self.split.known), bool)
        if (ids := stored_added_ids(self.version)) is not None and len(ids) >= _LEAST_PICKED:
            added = np.isin(self.split.known["slot"], slots_of(self.version, ids))
        if added.sum() >= _LEAST_PICKED and not added.all():
            new, old = self._held_out[0][added], self._held_out[0][~added]
            if beats_chance(new, old, _PICKED_ERRORS) or beats_chance(old, new, _PICKED_ERRORS):
                return added
        return np.zeros_like(added)

    def _auto(self) -> Formula:
        """Blend the forest with the transport's shares, spread over the graph.

        The transport is not shown some known positives, which then test whether it helps. It does
        not where distances mean little, as in tables with many irrelevant columns.
        """
        split, prior, weight = self.split, self.prior.value, self._chosen_weight
        self._vote()
        if weight == 0:
            return partial(_by_blend, None, prior, 0)
        n, m = split.unlabelled, len(split.known)
        count = min(max(m // 5, m - _ENOUGH_SHOWN), n // 5, _MOST_HIDDEN)
        hidden = split.known["slot"][: count if count >= _LEAST_HIDDEN and not weight else 0]
        self._transport(split.hiding(hidden), (prior * n + len(hidden)) / (n + len(hidden)))
        start = partial(_start, split.given, np.sort(hidden), prior)
        self.version, self.walk_columns = walks.from_all(self.work, self.version, start), 1
        weight = 0.5
        if len(hidden):
            slots = np.append(hidden, split.sample["slot"])
            walked, votes = self._at(slots, _test_walk_and_votes).T
            if walk_hurts(walked, forest.chances(self.version, prior, votes), len(hidden)):
                weight = 0
        self.facts["walk_weight"] = weight
        return partial(_by_blend, _up_to_one, prior, weight)

    def _on_edges(self) -> Formula:
        """Rank by PageRank, blended with the forest if the nodes or the edges have features.

        PageRank is divided by degree, or else hubs would rank high whatever their class.
        """
        split, prior, weight = self.split, self.prior.value, self._chosen_weight
        self._walk_from_known(by_degree=True)
        ranking = self._ranked_by(partial(_by_page_rank, self.walk_columns, None))
        half = ranking.cut(self.work, min(round(prior * split.unlabelled), split.unlabelled - 1))[0]
        half = half or min(_extremes(self.work, ranking, 0)[0], 1.0)  # if few nodes are reached
        by_page_rank = partial(_by_page_rank, self.walk_columns, half)
        if not self._has_forest:
            return by_page_rank
        self._vote()
        if weight is None:
            tested = np.r_[~self.picked, np.ones(len(split.sample), bool)]
            walked = self._held_out_walk[: len(tested)][tested]
            chances = forest.chances(self.version, prior, np.hstack(self._held_out[:2])[tested])
            positives = len(walked) - len(split.sample)
            weight = choose_weight(walked / (walked + half), chances, positives, prior)
        self.facts["walk_weight"] = weight
        return partial(_by_blend, by_page_rank, prior, weight)

    @property
    def _chosen_weight(self) -> float | None:
        return None if self.trial_of is None else self.trial_of.get("walk_weight")

    @property
    def _has_forest(self) -> bool:
        return bool(self.version.column(Field.POINTS))

    @cached_property
    def _held_out(self) -> list[Array]:
        """The scores of the positives, the sample and the negatives, as if all were unlabelled."""
        split = self.split
        if self._has_forest:
            self._vote()
            slots = np.concatenate([split.known, split.sample, split.negatives])["slot"]
            scores = self._at(slots, forest.votes_of)
        else:
            scores = self._held_out_walk
        return self._by_kind(scores)

    def _by_kind(self, scores: Array) -> list[Array]:
        return np.split(scores, np.cumsum([len(self.split.known), len(self.split.sample)]))

    @cached_property
    def _held_out_walk(self) -> Array:
        known, others = self.split.known, np.append(self.split.sample, self.split.negatives)
        return walks.held_out_page_rank(self.work, self.version, known["slot"], others["slot"])

    def _vote(self) -> None:
        if not self._has_voted:
            prior = None if self.trial_of is None else self.options.prior
            self.version = forest.vote(self.work, self.version, self.split, self.base, prior)
            self._has_voted = True

    def _walk_from_known(self, *, by_degree: bool) -> None:
        """Positives that were picked for their high scores say little that is new. At full weight,
        they would draw the walk to where it has been already."""
        split, picked, weights = self.split, self.picked, np.ones(len(self.split.known))
        if picked.any():
            scores = self._held_out[0]
            weights[picked & (scores > np.median(scores[~picked]))] = _EXPECTED_WEIGHT
        weights = weights[np.argsort(split.known["slot"])]
        version = self.version.with_arrays(self.work.draft, positive_weights=weights)
        self.version = walks.from_known(self.work, version, split.given, weights, by_degree)
        self.walk_columns = 2 if len(split.negatives) else 1

    def _transport(self, split: Split, prior: float) -> None:
        options = with_prior(self.options, prior)
        self.version, facts = transport(self.work, self.version, split, options, self.base)
        self.facts |= facts

    def _at(self, slots: Array, read: Callable[[Selection], Array]) -> Array:
        return values_at(self.work, "sample", self.version, read, slots)

    def _ranked_by(self, formula: Formula) -> Ranking:
        return Ranking(self.version, self.split.given, partial(_keys, formula))


def with_prior(options: PUOptions, prior: float) -> PUOptions:
    """Return the options with this prior, and with no more noise than it leaves room for."""
    return replace(options, prior=prior, noise=min(options.noise or 0, 1 - prior))


def walk_posterior(walked: Array, prior: float, ratio: float) -> Array:
    """The chance that a walk ends on a known positive is a vote like the forest's."""
    return posterior(walked.clip(0, 1), prior, ratio).astype(np.float32)


def _keys(formula: Formula, rows: Selection) -> list[Array]:
    """Rows that are equal in all else come in a random order."""
    return [*formula(rows), rows.read(Field.RANK).astype(np.uint32) * np.uint32(_ODD)]


def _by_transport(is_guess: bool, rows: Selection) -> tuple[Array, Array]:
    """If the prior is only a guess, the margins rank better than the shares."""
    shares, margins = rows.version.column(Field.SHARE).rows(rows.slots).T
    return margins if is_guess else shares, margins


def _by_walk(columns: int, prior: float, ratio: float, rows: Selection) -> tuple[Array, Array]:
    walked = walks.net_walk(walks.spread_at(columns, rows))
    return walk_posterior(walked, prior, ratio), walked


def _by_page_rank(columns: int, half: float | None, rows: Selection) -> tuple[Array, Array]:
    """The score is 0.5 where PageRank is `half`. Without that, it is PageRank itself."""
    walked = walks.net_walk(walks.spread_at(columns, rows))
    return walked if half is None else (walked / (walked + half)).astype(np.float32), walked


def _up_to_one(rows: Selection) -> tuple[Array, Array]:
    return walks.spread_at(1, rows)[:, 0].clip(0, 1), forest.votes_of(rows)


def _by_blend(
    walk: Formula | None, prior: float, weight: float, rows: Selection
) -> tuple[Array, Array]:
    votes = forest.votes_of(rows)
    walked, ties = (np.zeros(len(rows)), votes) if walk is None else walk(rows)
    return blend(walked, forest.chances(rows.version, prior, votes), weight), ties


def _start(given: GivenLabels, hidden: Array, prior: float, rows: Selection) -> Array:
    """Return what `auto` spreads. In a second column, any `hidden` positives are unlabelled."""
    chances = forest.chances(rows.version, prior, forest.votes_of(rows))
    shares = np.where(rows.read(Field.SHARD) >= 0, _by_transport(False, rows)[0], chances)
    marks = marks_at(given, rows)
    start = np.tile(np.where(marks == UNLABELLED, shares, marks == 1), (2 if len(hidden) else 1, 1))
    tested = rows.find(hidden)[1]
    start[-1, tested] = shares[tested]
    return np.ascontiguousarray(start.T, np.float32)


def _test_walk_and_votes(rows: Selection) -> Array:
    return np.column_stack([walks.spread_at(2, rows)[:, 1].clip(0), forest.votes_of(rows)])
