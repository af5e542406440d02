"""One class for each node, by label propagation."""

from typing import Any, ClassVar

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.config.propagation import SolveOptions
from dist_lp.evaluation import confidence
from dist_lp.evaluation.accuracy import (
    accuracy_facts,
    note_one_class,
    note_weak_labels,
    propagation_accuracy,
)
from dist_lp.evaluation.figures import class_figures
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.propagation import held_scores, try_grid
from dist_lp.evaluation.suspects import Doubts, doubts_of_classes
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, from_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Answers, Facts, Fitted, RecordBatch, Verdict, as_table, labels_of
from dist_lp.methods.labelled import confident
from dist_lp.methods.propagated import Propagated
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import UNDECIDED_CLASSES, UNDECIDED_SLOTS, break_ties, ranked
from dist_lp.propagation.state import Calibration, Change, Solution
from dist_lp.results import REMOVED, Status
from dist_lp.solvers.linear import or_one

_CONFIDENCE_SAMPLE = 2000
_MOST_REPORTED = 256  # classes, beyond which a hold-out takes far longer than the rest of a report
# Whatever the store's method: with a larger α, the commonest class outvotes a label's neighbours.
_FOR_DOUBTS = SolveOptions(method="poisson", alpha=0.9)


class Classes(Propagated):
    """The answers are a `Verdict`'s fields and, if asked for, `ranked`, `shares` and `scores`."""

    has_scores = True
    report_folds: ClassVar[int | None] = 5

    # Learning

    def learn(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        return self.solve(work, given, change)

    def solve(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        """Learn with the method and the α that the version has."""
        from dist_lp.propagation.model_solve import solve_model

        version, facts = solve_model(work, self.version, given, change)
        found = Calibration.of(version)
        if change is None or not found.curve or found.is_stale(version):
            version = propagation_accuracy(work, version, given, is_probed=change is None).on(
                version
            )
        version, figures = self.on(version).measured(work, given)
        return version, figures | facts

    def measured(self, work: Work, given: GivenLabels) -> Fitted:
        """Return the summary's accuracy. For labels from sheets, the confidences count too."""
        version = self.version
        if Calibration.of(version).random_labels:
            mean = work.runtime.call(self._mean_confidence)
            version = Calibration.put(version, mean_confidence=mean)
        note_weak_labels(version, given)
        return version, accuracy_facts(version)

    def _mean_confidence(self) -> float | None:
        """Return that of some unlabelled nodes."""
        slots = np.arange(0, self.version.slots, 1 + self.version.slots // _CONFIDENCE_SAMPLE)
        _, confidences, statuses = self.verdict(Selection(self.version, slots))
        is_free = (statuses != Status.GIVEN) & (statuses != REMOVED)
        return float(confidences[is_free].mean()) if is_free.any() else None

    # Reading out

    def scores(self, rows: Selection) -> Array:
        return self.readout.scores(rows)

    def seeds(self, rows: Selection) -> Array:
        system = self.given.system(self.version.solve, None)
        entries, places = rows.find(system.slots)
        scale = or_one(rows.read(Field.DEGREE)[places]) ** system.power
        seeds = np.zeros((len(rows), len(self.classes)), Solution.of(self.version).precision)
        seeds[places, system.columns[entries]] = system.values[entries] * scale
        return seeds

    def check(self, options: ExportOptions) -> None:
        """Every option applies."""

    def top(self, options: ExportOptions) -> int:
        """Return how many of each node's best classes an export lists."""
        classes = len(self.classes)
        return min(options.top or 0, classes, self.version.solve.keep_top or classes)

    def verdict(self, rows: Selection) -> Verdict:
        judgement, version = self.readout.judge(rows), self.version
        classes, statuses = judgement.classes, judgement.statuses
        distances = None
        if Calibration.of(version).familiar_distance is not None:
            distances = confidence.near_distances(rows.read(Field.DISTANCES))
        evidence = judgement.margins, self.readout.purities(rows), distances
        confidences = confidence.confidences(Calibration.of(version), *evidence)
        if len(self.classes) == 1:  # no rival speaks for or against it
            confidences[:] = 0.5
        if (tied := judgement.tied & ~judgement.undecided).any():
            classes[tied] = break_ties(self.readout, rows.slots[tied], classes[tied])
            confidences[tied] = confidences[tied].clip(max=0.5)
        places, nearest = self.undecided(rows)
        classes[places], confidences[places] = nearest, 1 / len(self.classes)
        confidences[statuses == Status.GIVEN] = 1
        confidences[statuses >= Status.UNREACHED] = 0
        return Verdict(classes, confidences, statuses)

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        verdict, answers = self.verdict(rows), {}
        if top := self.top(options):
            answers["ranked"], answers["shares"] = self.best(rows, top)
        if options.scores:
            answers["scores"] = self.readout.scores(rows)
        if options.proof:
            answers["proved"] = self.readout.judge(rows).proved
        return confident(verdict, options) | answers

    def best(self, rows: Selection, count: int) -> tuple[Array, Array]:
        """An undecided node whose scores do not lead to its class lists that class alone."""
        best, shares = (np.array(values) for values in self.readout.best(rows, count))
        places, nearest = self.undecided(rows)
        differs = best[places, 0] != nearest
        best[places[differs]], shares[places[differs]] = -1, 0
        best[places, 0] = nearest
        return best, shares

    def undecided(self, rows: Selection) -> tuple[Array, Array]:
        """Return the rows whose scores say nothing, and the class of their nearest decided node."""
        if (slots := self.version.array(UNDECIDED_SLOTS)) is None:
            return np.empty(0, int), np.empty(0, int)
        entries, places = rows.find(slots)
        return places, self.version.array(UNDECIDED_CLASSES)[entries]

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        from dist_lp.methods.induction import induce

        verdict, shares, scores = induce(work, self.readout, self.verdict, features)
        answers = confident(verdict, options)
        if top := self.top(options):
            answers["ranked"], answers["shares"] = ranked(shares, top)
        if options.scores:
            answers["scores"] = scores.astype(Solution.of(self.version).precision)
        return answers

    def support(self, work: Work, slot: int, features: Matrix) -> Array:
        [own] = self.verdict(Selection(self.version, np.array([slot]))).classes
        answers = self.predict(work, features, ExportOptions(top=len(self.classes)))
        return np.asarray((answers["shares"] * (answers["ranked"] == own)).sum(axis=1))

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        names = self.classes
        columns = self.verdict_columns(ids, answers)
        if "proved" in answers:
            columns["proved"] = from_numbers(answers["proved"].view(np.int8)).cast("bool")
        if "ranked" in answers:
            for place, best in enumerate(reached_only(answers).T):
                columns[f"top{place + 1}_label"] = labels_of(names, best)
                columns[f"top{place + 1}_score"] = from_numbers(answers["shares"][:, place])
        if "scores" in answers:
            for name, scores in zip(names, answers["scores"].T, strict=True):
                columns[f"score_{name}"] = from_numbers(scores)
        return as_table(columns)

    def trial(self, held: HoldOut) -> Trial:
        return try_grid(held, [self.version.solve])[self.version.solve]

    def figures(self, held: HoldOut, trial: Trial) -> Facts:
        note_one_class(self.given)
        return class_figures(held.truth, trial.answers, self.given.classes)

    def by_class(self, work: Work) -> list[Facts]:
        if not 1 < len(self.classes) <= _MOST_REPORTED:
            return []
        return list(self.held_out(work, self.report_folds)["classes"])

    def doubts(self, held: HoldOut) -> Doubts:
        return doubts_of_classes(held, held_scores(held, _FOR_DOUBTS))

    def sheet_columns(self, slots: Array, guesses: int) -> dict[str, Any]:
        answers = self.answers(Selection(self.version, slots), ExportOptions(top=guesses))
        first, best = answers["classes"][:, None], reached_only(answers)
        # The exported label leads, as it may have won a tie.
        others = np.take_along_axis(best, np.argsort(best == first, axis=1, kind="stable"), 1)
        columns = {"id": ids_at(self.version, slots)}
        for place, guess in enumerate(np.hstack([first, others[:, :-1]]).T):
            columns[f"guess{place + 1}"] = labels_of(self.classes, guess)
        return columns | {"confidence": from_numbers(answers["confidences"])}


def reached_only(answers: Answers) -> Array:
    """Return each node's best classes, which are -1 for a node that no label reaches."""
    return np.where((answers["statuses"] == Status.UNREACHED)[:, None], -1, answers["ranked"])
