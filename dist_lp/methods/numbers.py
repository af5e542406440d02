"""A number for each node, with an interval: --numeric."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.errors import InputError, OptionError
from dist_lp.evaluation.figures import number_figures
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.suspects import Doubts, doubts_of_numbers
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, as_ids, to_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import StoredInputs
from dist_lp.learning.intervals import COVERAGE
from dist_lp.methods.base import (
    Answers,
    Facts,
    Fitted,
    RecordBatch,
    Verdict,
    as_table,
    status_column,
)
from dist_lp.methods.modelled import Modelled, choice_facts, with_choice
from dist_lp.model.fields import Field
from dist_lp.model.nodes import slots_of
from dist_lp.model.selection import Selection
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Calibration, Change, Learned
from dist_lp.results import REMOVED, Status

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Read
    from dist_lp.readers.reader import Labels, Reader, Scores
    from dist_lp.readers.roles.nodes import Nodes

_BOUNDS = "value", "low", "high"
_LEAST_CHANGE = 0.1  # standard deviations of the labels


class Numbers(Modelled):
    """The answers are `value`, `low`, `high` and `statuses`. Reports count nodes in ranges."""

    label_kind = "numbers"
    compared = "value", ExportOptions()
    score_name = "R²"
    has_one_class = has_confidence = False
    classes_in_order = True
    uses_models = True

    def score_columns(self, read: "Read") -> int:
        return 1

    def read_truth(self, reader: "Reader", source: Any, order: "Nodes") -> "Labels":
        return reader.labels(source, kind=self.label_type, row_ids=order)

    def with_prior(self, work: Work, given: GivenLabels, scores: "Scores") -> NoReturn:
        raise InputError("--prior-scores are probabilities of classes. Leave out --numeric.")

    def with_prior_rows(self, work: Work, scores: "Scores", slots: Array) -> NoReturn:
        self.refuse("--prior-scores")

    def learn(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        version, change = with_choice(work, self.version, given, change)
        version, facts = self.on(version).train(work, given, change)
        found = Calibration.of(version)
        figures: Facts = {"estimated_r2": None}
        if found.accuracy is not None:
            r2 = found.accuracy - Learned.of(version).optimism
            figures = {"estimated_r2": r2, "held_out": found.labels}
        return version, figures | facts | choice_facts(version, figures["estimated_r2"])

    def check(self, options: ExportOptions) -> None:
        if options.scores or options.top or options.min_confidence or options.proof:
            raise OptionError(
                "A numeric export has id,value,low,high,status. Leave out --scores, --top, "
                "--proof and --min-confidence."
            )

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        answers = self._estimated(*self.blend.estimates(rows))
        entries, labelled = rows.find(self.given.slots)
        for name in _BOUNDS:
            answers[name][labelled] = self._values[entries]
        answers["statuses"][labelled] = Status.GIVEN
        answers["statuses"][rows.read(Field.RANK) < 0] = REMOVED
        return answers

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        return self._estimated(*self.blend.predict(work, features))

    def support(self, work: Work, slot: int, features: Matrix) -> Array:
        return self.predict(work, features, ExportOptions())["value"]

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        statuses = answers["statuses"]
        unreached = statuses == Status.UNREACHED
        columns = {n: pa.array(answers[n], mask=unreached | np.isnan(answers[n])) for n in _BOUNDS}
        return as_table({"id": ids, **columns, "status": status_column(statuses)})

    @property
    def verdict_names(self) -> Sequence[str]:
        cuts = [f"{cut:.12g}" for cut in self._cuts]
        between = [f"{low} to {high}" for low, high in pairwise(cuts)]
        return [f"under {cuts[0]}", *between, f"{cuts[-1]} or more"]

    def verdict(self, rows: Selection) -> Verdict:
        values, _, _, statuses = self.answers(rows, ExportOptions()).values()
        ranges = np.where(statuses < Status.UNREACHED, np.digitize(values, self._cuts), -1)
        sure = np.select([statuses == Status.GIVEN, ranges >= 0], [1, COVERAGE])
        return Verdict(ranges.astype(np.int32), sure.astype(np.float32), statuses)

    def least_change(self) -> float:
        return _LEAST_CHANGE * self.given.scale()[1]

    def headline(self) -> tuple[str, str]:
        width = Learned.of(self.version).half_width
        return f"Typical {COVERAGE:.0%} interval", "–" if width is None else f"±{width:.3g}"

    def figures(self, held: HoldOut, trial: Trial) -> Facts:
        return number_figures(self._values[held.entries], self._unscaled(trial))

    def doubts(self, held: HoldOut) -> Doubts:
        return doubts_of_numbers(self._values[held.entries], self._unscaled(self.trial(held)))

    def against(self, slots: Array, truth: Ids) -> Facts:
        """Given and unreached nodes are left out, and counted."""
        *bounds, statuses = self.answers(Selection(self.version, slots), ExportOptions()).values()
        scored, width = statuses == Status.PREDICTED, Learned.of(self.version).half_width
        if not scored.any():
            raise InputError(
                "No node of the truth has an estimate: each is given or unreached. Give the "
                "numbers of other nodes, or leave out --truth to hold out the given ones."
            )
        real, values, low, high = (column[scored] for column in (to_numbers(truth), *bounds))
        return {
            "basis": "truth",
            "given": int(np.count_nonzero(statuses == Status.GIVEN)),
            "unreached": int(np.count_nonzero(statuses == Status.UNREACHED)),
            **number_figures(real, values),
            "coverage": None if width is None else float(np.mean((low <= real) & (real <= high))),
        }

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """The estimate is the labels' `mean`, plus what each member `adds`.

        A contribution's share is its label's weight in propagation's mean.
        """
        found, given = super().explain(work, slot, count), self.given
        listed, (mean, spread) = found["contributions"], given.scale()
        for entry in listed:
            [place] = np.searchsorted(given.slots, slots_of(self.version, as_ids([entry["id"]])))
            share = entry["share"] / found["scores"][0]["score"] if found["scores"] else 0.0
            entry |= {"label": float(self._values[place]), "share": share}
        row = Selection(self.version, np.array([slot]))
        parts = self.blend.parts(StoredInputs(row)) if self.blend.estimates(row)[1] else {}
        members = [{"name": name, "adds": spread * part.item()} for name, part in parts.items()]
        return {"mean": mean, "members": members, "contributions": listed}

    def _estimated(self, estimates: Array, confidences: Array) -> Answers:
        """`estimates` has the scales of the intervals in a second column, since format 3."""
        values, width = estimates[:, 0], Learned.of(self.version).half_width
        scales = estimates[:, 1] if estimates.shape[1] > 1 else 1
        widths = scales * (np.nan if width is None else width)
        least = 0 if self._values.min() >= 0 else -np.inf
        values = np.maximum(values, least)
        bounds = values, np.maximum(values - widths, least), values + widths
        statuses = np.where(confidences > 0, Status.PREDICTED, Status.UNREACHED).astype(np.int8)
        return dict(zip(_BOUNDS, bounds, strict=True)) | {"statuses": statuses}

    def _unscaled(self, trial: Trial) -> Array:
        mean, spread = self.given.scale()
        return np.asarray(mean + spread * trial.answers.astype(float))

    @property
    def _values(self) -> Array:
        return np.asarray(self.given.values)

    @cached_property
    def _cuts(self) -> Array:
        """Round numbers that cut the given values into at most about ten ranges."""
        low, high = np.quantile(self._values, [0.01, 0.99])
        least = (high - low or 1) / 10
        steps = 10 ** np.floor(np.log10(least)) * np.array([1, 2, 5, 10])
        step = steps[steps >= least][0]
        return np.asarray(step * np.arange(np.floor(low / step), np.floor(high / step) + 1))
