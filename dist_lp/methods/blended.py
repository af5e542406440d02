"""One class for each node, by what `--method auto` chose: a propagation, or a blend."""

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.evaluation.holdout import HoldOut
from dist_lp.evaluation.suspects import Doubts, doubts_of_classes
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Answers, Facts, Fitted, Verdict
from dist_lp.methods.classes import Classes
from dist_lp.methods.labelled import confident
from dist_lp.methods.modelled import Modelled, choice_facts, with_choice
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import ranked
from dist_lp.propagation.state import Change, Learned
from dist_lp.solvers.blending import probabilities


class Chosen(Classes):
    """`auto` has chosen a propagation, or has yet to choose."""

    def learn(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        version, change = with_choice(work, self.version, given, change)
        version, facts = chosen_for(version).solve(work, given, change)
        return version, facts | choice_facts(version, facts["estimated_accuracy"])


class Blended(Modelled, Chosen):
    """`auto` has chosen a blend. The scores of an export are probabilities."""

    report_folds = None  # those of the fit

    def solve(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        version, facts = self.train(work, given, change)
        version, figures = self.on(version).measured(work, given)
        return version, figures | facts

    def verdict(self, rows: Selection) -> Verdict:
        return self.with_given(rows, _verdict(*self.blend.estimates(rows)))

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        chances, sure = self.blend.estimates(rows)
        return self._answers(self.with_given(rows, _verdict(chances, sure)), chances, options)

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        chances, sure = self.blend.predict(work, features)
        return self._answers(_verdict(chances, sure), chances, options)

    def doubts(self, held: HoldOut) -> Doubts:
        chances = probabilities(np.asarray(self.trial(held).outputs))
        ends = np.cumsum([len(fold) for fold in held.folds])
        return doubts_of_classes(held, np.split(chances, ends[:-1]))

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """List each member's own class, and what it adds to the log-odds of the best class.

        The contributions are those of the labels to propagation's scores.
        """
        from dist_lp.learning.inputs import StoredInputs

        row, classes = Selection(self.version, np.array([slot])), self.classes
        [chances], _ = self.blend.estimates(row)
        order = np.argsort(-chances, kind="stable")
        best, rival = order[0], order[min(1, len(order) - 1)]
        parts = self.blend.parts(StoredInputs(row)) if chances.any() else {}
        return super().explain(work, slot, count) | {
            "probabilities": self.by_chance(chances),
            "members": [
                {
                    "name": name,
                    "label": classes[logits.argmax()] if logits.any() else None,
                    "lead": float(logits[best] - logits[rival]),
                }
                for name, [logits] in parts.items()
            ],
        }

    def by_chance(self, chances: Array) -> list[Facts]:
        """List the classes that a node may have, the likeliest first."""
        order = np.argsort(-chances, kind="stable")[: np.count_nonzero(chances)]
        return [{"label": self.classes[c], "probability": float(chances[c])} for c in order]

    def worth(self, rows: Selection) -> Array:
        """A label teaches most between two classes, not far from all of them."""
        chances, sure = self.blend.estimates(rows)
        best = np.sort(chances, axis=1)[:, -2:]
        verdict = self.with_given(rows, _verdict(chances, sure))
        return verdict._replace(confidences=best[:, -1] - best[:, 0]).doubts()

    def _answers(self, verdict: Verdict, chances: Array, options: ExportOptions) -> Answers:
        answers = confident(verdict, options)
        if top := self.top(options):
            answers["ranked"], answers["shares"] = ranked(chances, top)
        return answers | ({"scores": chances} if options.scores else {})


def chosen_for(version: Version) -> Chosen:
    return Blended(version) if Learned.of(version).weights else Chosen(version)


def _verdict(chances: Array, confidences: Array) -> Verdict:
    return Verdict.of(chances.argmax(axis=1), confidences)
