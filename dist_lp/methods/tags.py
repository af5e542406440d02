"""Several labels for each node, each with the chance that it is right: --multi-label."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.errors import InputError, OptionError
from dist_lp.evaluation.figures import tag_figures
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import root_degrees
from dist_lp.ids import Ids, from_numbers, show, take_ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning import tagging
from dist_lp.learning.inputs import QueryInputs, StoredInputs, means_over
from dist_lp.learning.tagging import Evidence, Tagger, TagState, shares_of
from dist_lp.methods.base import (
    SEEN_BY_MODELS,
    Answers,
    Facts,
    Fitted,
    RecordBatch,
    Verdict,
    as_table,
    labels_of,
)
from dist_lp.methods.classes import Classes
from dist_lp.methods.modelled import choice_facts
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import ranked
from dist_lp.propagation.state import Change
from dist_lp.results import Status, status_counts
from dist_lp.solvers import linear
from dist_lp.storage.rows import ranges

if TYPE_CHECKING:
    from dist_lp.readers.row_values import RowIds

_ROUNDING = 1e-3
_LEAST_LISTED = 16  # tags of a node that an export has room for


class _Rows(NamedTuple):
    """The rows of an export. A tag of -1 is none."""

    nodes: Array
    tags: Array
    scores: Array
    chances: Array


class Tags(Classes):
    """An export has a row for each tag of a node, or one empty row if it has none.

    The answers are a `Verdict`'s fields, for the likeliest tag. `ranked` has the tags to list, or
    -1, with their `shares` and `chances`. In `slots` are the nodes that list their given tags.
    """

    has_one_class = False
    compared = "label", ExportOptions(top=1)
    score_name = "Micro-F1"

    @cached_property
    def tagger(self) -> Tagger:
        return TagState.of(self.version).tagger

    # Learning

    @property
    def sees_features(self) -> bool:
        return self.uses_models

    @staticmethod
    def prior_rows(scores: Array, ids: "RowIds") -> Array:
        """A node may have several tags, so its chances need not add up to 1."""
        if (above := scores.max(axis=1) > 1 + _ROUNDING).any():
            raise InputError(
                f"--prior-scores has scores above 1, for {show(take_ids(ids.read(), above))}. "
                "Give probabilities."
            )
        return np.asarray(scores, np.float32)

    def learn(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        if self.uses_models:
            work.reserve(LEARNING_RESERVE, "Work with learned models")
        if change is None:
            version = tagging.measured(work, self.version, given)
        else:
            moved = self._moved(change)
            version = tagging.updated(work, change.base, self.version, change.named, moved)
            if version.solve != change.base.solve:
                version, change = version.without_columns(*owned_by(Owner.PROPAGATION)), None
        return self.on(version).solve(work, given, change)

    def _moved(self, change: Change) -> Array:
        """Return the slots whose edges or features may have changed."""
        version, base = self.version, change.base
        if not version.changed_blocks(base, SEEN_BY_MODELS):
            return np.empty(0, int)
        described = version.column(Field.FEATURES).changed_slots(base.column(Field.FEATURES))
        linked = np.arange(version.slots) if change.slots is None else change.slots
        return np.union1d(linked, described)

    def solve(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        """Also train the regression, if it was chosen."""
        from dist_lp.propagation.model_solve import solve_model

        version, facts = solve_model(work, self.version, given, change)
        if self.tagger.is_linear:
            version = tagging.trained(work, version, given)
        if version.column(Field.EMBEDDING) and facts["statuses"]["unreached"]:
            unreached = self.on(version).count_unreached(work)
            facts["statuses"] = status_counts(version.nodes, facts["statuses"]["given"], unreached)
        figures = {"estimated_micro_f1": self.tagger.micro_f1, "cut": self.tagger.cut}
        return version, figures | facts | choice_facts(version, None)

    # Reading out

    def check(self, options: ExportOptions) -> None:
        if options.scores or options.proof:
            raise OptionError(
                "A multi-label export has id,label,score,confidence. Leave out --scores and "
                "--proof, and choose its rows with --min-confidence or --top."
            )

    def verdict(self, rows: Selection) -> Verdict:
        answers = self.answers(rows, ExportOptions())
        return Verdict(*(answers[name] for name in Verdict._fields))

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        readout, statuses, estimates = self.readout, self.statuses(rows), None
        totals = readout.totals(rows)
        if self.tagger.is_linear:
            estimates = self._estimates(tagging.view(StoredInputs(rows), self.version, rows.slots))
            tags, values = self._all_tags(len(rows)), None
            shares = shares_of(readout.scores(rows), totals)
        else:
            tags, values = self.best(rows, self._candidates)
            shares = shares_of(readout.scores_of(rows, tags), totals)
            shares[self.undecided(rows)[0]] = np.arange(tags.shape[1]) == 0
        evidence = Evidence.of(self.given, tags, shares, totals / root_degrees(rows), estimates)
        chances = evidence.chances(self.tagger)
        is_given = statuses == Status.GIVEN
        given_pairs = _pairs(self.given.slots, self.given.columns)
        chances[is_given] = np.isin(_pairs(rows.slots[is_given, None], tags[is_given]), given_pairs)
        answers = self._listed(tags, values, chances, statuses, options)
        if not options.top:  # the lists may have no room for all the given tags
            answers["ranked"][is_given], answers["slots"][is_given] = -1, rows.slots[is_given]
        return answers

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        """A row's scores are α times the mean of its neighbours' D^-1/2 F."""
        version, readout = self.version, self.readout
        nodes = QueryInputs.of(work, version, features)
        if version.source == "edges":
            chances, cut = tagging.without_edges(work, version, nodes.own)
            if options.min_confidence is None and not options.top:
                options = replace(options, min_confidence=cut)
            statuses = np.full(len(chances), Status.PREDICTED, np.int8)
            return self._listed(self._all_tags(len(chances)), None, chances, statuses, options)
        near = Selection(version, np.unique(nodes.edges.indices))
        links = version.solve.alpha * means_over(nodes.edges, near.slots)
        scores = links @ (readout.scores(near) / root_degrees(near)[:, None])
        totals = links @ (readout.totals(near) / root_degrees(near))
        is_reached, estimates = totals > 0, None
        if self.tagger.is_linear:
            estimates = self._estimates(tagging.view(nodes, version, near.slots[:0]))
            tags, values = self._all_tags(len(scores)), None
            is_reached |= nodes.own.any(axis=1)
        else:
            tags, values = ranked(readout.relative(scores, totals), self._candidates)
        shares = shares_of(np.take_along_axis(scores, tags, 1), totals)
        chances = Evidence.of(self.given, tags, shares, totals, estimates).chances(self.tagger)
        statuses = np.where(is_reached, Status.PREDICTED, Status.UNREACHED).astype(np.int8)
        return self._listed(tags, values, chances, statuses, options)

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        rows = self._rows(answers)
        return as_table(
            {
                "id": take_ids(ids, rows.nodes),
                "label": labels_of(self.classes, rows.tags),
                "score": from_numbers(rows.scores),
                "confidence": from_numbers(rows.chances),
            }
        )

    def describe(self, slots: Array) -> list[Facts]:
        verdict = self.verdict(Selection(self.version, slots))._asdict()
        return list(super().table(ids_at(self.version, slots), verdict).to_pylist())

    def trials(self, held: HoldOut, options: Mapping[str, Any]) -> dict[str, Trial]:
        held = held.on(self.on(held.version).with_options(options))
        return {options["method"]: tagging.trial(held)}

    def held_out(self, work: Work, folds: int | None) -> Facts:
        version, held = self.version, HoldOut.of(work, self.version, self.given, folds)
        estimates = tagging.held_estimates(held) if self.tagger.is_linear else []
        sees_features, parts = bool(version.column(Field.EMBEDDING)), []
        for fold, evidence in enumerate(
            tagging.held_evidence(held, version.solve, len(self.classes))
        ):
            if estimates:
                evidence = evidence._replace(estimates=estimates[fold])
            tags, chances = ranked(evidence.chances(self.tagger), self._most_listed)
            is_reached = (evidence.totals[:, 0] > 0) | sees_features
            statuses = np.where(is_reached, Status.PREDICTED, Status.UNREACHED)
            parts.append(self._listed(tags, None, chances, statuses, ExportOptions()))
        figures = self._figures(parts, self.given.slots[held.entries], held.truth, self.classes)
        return {"basis": "held-out labels", **figures}

    def compared_with(self, slots: Array, columns: Array, classes: Sequence[Any]) -> Facts:
        nodes = np.unique(slots)
        parts = np.array_split(nodes, 1 + len(nodes) // self.version.block_rows)
        found = [self.answers(Selection(self.version, part), ExportOptions()) for part in parts]
        return self._figures(found, slots, columns, classes)

    def _figures(
        self, parts: list[Answers], slots: Array, truth: Array, classes: Sequence[Any]
    ) -> Facts:
        """Measure the rows of an export against the true tags of `slots`, node after node."""
        answers = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        rows = np.cumsum(np.diff(slots, prepend=slots[0]) != 0)
        listed, tags, _, _ = self._rows(answers)
        hits = truth[np.isin(_pairs(rows, truth), _pairs(listed, tags))]
        right, claimed, real = (
            np.bincount(c, minlength=len(classes)) for c in (hits, tags[tags >= 0], truth)
        )
        unreached = int(np.count_nonzero(answers["statuses"][rows] == Status.UNREACHED))
        return {
            "evaluated": len(truth),
            "unreached": unreached,
            **tag_figures(right, claimed, real, classes),
        }

    def _listed(
        self,
        tags: Array,
        values: Array | None,
        chances: Array,
        statuses: Array,
        options: ExportOptions,
    ) -> Answers:
        """`values` are the read-outs that have ranked `tags`, or None if only the chances count."""
        chances[(tags < 0) | (statuses >= Status.UNREACHED)[:, None]] = -1
        likeliest = np.arange(len(tags)), chances.argmax(axis=1)
        best = np.where(chances[likeliest] >= 0, tags[likeliest], -1).astype(np.int32)
        verdict = Verdict(best, chances[likeliest].clip(0), statuses)

        cut = options.min_confidence
        if cut is None:
            cut = 0 if options.top else self.tagger.cut
        is_listed = chances >= cut
        if options.min_confidence is None and not self.tagger.is_fitted:
            is_listed[:, 0] = chances[:, 0] >= 0  # the default curve may leave out every tag
        shares = chances if values is None else values
        keys = shares if options.top else np.where(is_listed, chances, -1)
        places = np.argsort(-keys, axis=1, kind="stable")[:, : options.top or self._most_listed]
        lists = {"ranked": np.where(is_listed, tags, -1), "shares": shares, "chances": chances}
        lists = {name: np.take_along_axis(array, places, 1) for name, array in lists.items()}
        return verdict._asdict() | lists | {"slots": np.full(len(tags), -1, np.int32)}

    def _rows(self, answers: Answers) -> _Rows:
        is_listed = answers["ranked"] >= 0
        lists = (answers[name][is_listed] for name in ("ranked", "shares", "chances"))
        predicted = _Rows(np.nonzero(is_listed)[0], *lists)

        first = np.searchsorted(self.given.slots, answers["slots"], "left")
        stop = np.searchsorted(self.given.slots, answers["slots"], "right")
        nodes = np.repeat(np.arange(len(first)), stop - first)
        ones = np.ones(len(nodes), np.float32)
        given = _Rows(nodes, self.given.columns[ranges(first, stop)[1]], ones, ones)

        nodes = np.flatnonzero(~is_listed.any(axis=1) & (first == stop))
        zeros = np.zeros(len(nodes), np.float32)
        empty = _Rows(nodes, np.full(len(nodes), -1), zeros, zeros)

        rows = _Rows(*map(np.concatenate, zip(predicted, given, empty, strict=True)))
        order = np.argsort(rows.nodes, kind="stable")
        return _Rows(*(column[order] for column in rows))

    def statuses(self, rows: Selection) -> Array:
        """A node that no label reaches still has an answer if the regression sees its features."""
        statuses = self.readout.statuses(rows)
        if self.version.column(Field.EMBEDDING):
            is_described = StoredInputs(rows).diffused.any(axis=1)
            statuses[(statuses == Status.UNREACHED) & is_described] = Status.PREDICTED
        return statuses

    def _estimates(self, columns: Array) -> Array:
        return linear.apply(self.version.array(tagging.WEIGHTS), columns).astype(np.float32)

    def _all_tags(self, rows: int) -> Array:
        count = len(self.classes)
        return np.broadcast_to(np.arange(count, dtype=np.int32), (rows, count))

    @property
    def _candidates(self) -> int:
        count = len(self.classes)
        return min(count, self.version.solve.keep_top or count)

    @cached_property
    def _most_listed(self) -> int:
        sizes = np.unique(self.given.slots, return_counts=True)[1]
        return max(_LEAST_LISTED, 2 * int(np.quantile(sizes, 0.95)))


def _pairs(nodes: Array, tags: Array) -> Array:
    return np.asarray(nodes.astype(np.int64) << 32 | (tags + 1))
