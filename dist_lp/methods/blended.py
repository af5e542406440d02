"""One class for each node, by the blend of propagation and models that `--method auto` chose."""

from functools import cached_property

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.suspects import Doubts, doubts_of_classes
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.blend import Blend
from dist_lp.learning.candidates import try_stored_blend
from dist_lp.learning.inputs import StoredInputs
from dist_lp.methods.base import Answers, Facts, Verdict
from dist_lp.methods.classes import Classes
from dist_lp.methods.labelled import confident
from dist_lp.model.selection import Selection
from dist_lp.propagation.readout import ranked
from dist_lp.propagation.state import LabelState
from dist_lp.solvers.blending import probabilities


class Blended(Classes):
    """The scores are probabilities."""

    @cached_property
    def blend(self) -> Blend:
        return Blend(self.version, self.given)

    def verdict(self, rows: Selection) -> Verdict:
        return self.with_given(rows, _verdict(*self.blend.estimates(rows)))

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        chances, sure = self.blend.estimates(rows)
        return self._answers(self.with_given(rows, _verdict(chances, sure)), chances, options)

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        chances, sure = self.blend.predict(work, features)
        return self._answers(_verdict(chances, sure), chances, options)

    def trial(self, held: HoldOut) -> Trial:
        return try_stored_blend(held)

    def doubts(self, held: HoldOut) -> Doubts:
        chances = probabilities(np.asarray(self.trial(held).outputs))
        ends = np.cumsum([len(fold) for fold in held.folds])
        return doubts_of_classes(held, np.split(chances, ends[:-1]))

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """List each member's own class, and what it adds to the log-odds of the best class.

        The contributions are those of the labels to propagation's scores.
        """
        row, classes = (
            Selection(self.version, np.array([slot])),
            LabelState.of(self.version).classes,
        )
        [chances], _ = self.blend.estimates(row)
        order = np.argsort(-chances, kind="stable")
        best, rival = order[0], order[:2][-1]
        parts = self.blend.parts(StoredInputs(row)) if chances.any() else {}
        return super().explain(work, slot, count) | {
            "probabilities": [
                {"label": classes[c], "probability": float(chances[c])} for c in order if chances[c]
            ],
            "members": [
                {
                    "name": name,
                    "label": classes[logits.argmax()] if logits.any() else None,
                    "lead": float(logits[best] - logits[rival]),
                }
                for name, [logits] in parts.items()
            ],
        }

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


def _verdict(chances: Array, confidences: Array) -> Verdict:
    return Verdict.of(chances.argmax(axis=1), confidences)
