"""Answers from learned models: when they are chosen, measured and trained again.

`learning` is slow to import, so an update that keeps a chosen propagation does without it.
"""

from functools import cached_property
from typing import TYPE_CHECKING

from dist_lp.config.propagation import AUTO
from dist_lp.evaluation.holdout import STORED, HoldOut, Trial, can_hold_out
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.methods.base import SEEN_BY_MODELS, Facts, Fitted
from dist_lp.methods.propagated import Propagated
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Calibration, Change, LabelState, Learned, Solution
from dist_lp.results import status_counts

if TYPE_CHECKING:
    from dist_lp.learning.blend import Blend

_CHOOSE_AGAIN = 0.2  # of the labels and the graph, that updates may change before it is due


class Modelled(Propagated):
    """A method whose answers come from a `Blend`, even if propagation is its only member."""

    @cached_property
    def blend(self) -> "Blend":
        from dist_lp.learning.blend import Blend

        return Blend(self.version, self.given)

    def train(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        """Solve, and train the models that the version lacks."""
        from dist_lp.learning import blend
        from dist_lp.propagation.model_solve import solve_model

        version = self.version
        version, facts = solve_model(work, version, given, change, calibrate=False)
        version = blend.with_models(work, version, given)
        if change is None:
            version = blend.with_estimates(work, version, given)
        unreached = blend.count_silent(work, version) if facts["statuses"]["unreached"] else 0
        statuses = status_counts(version.nodes, len(given.slots), unreached)
        return version, facts | {"statuses": statuses, "weights": dict(Learned.of(version).weights)}

    def hold_out(self, work: Work, folds: int | None, *, whole: bool) -> HoldOut:
        """Unless `folds` are given, take those of the fit, with the answers that it stored."""
        version, given = self.version, self.given
        if folds:
            return super().hold_out(work, folds, whole=whole)
        entries = version.array(STORED + "entries")
        if entries is not None and (len(entries) == len(given.slots) or not whole):
            return HoldOut(work, version, given, [entries], version.array(STORED + "outputs"))
        return HoldOut.of_fit(work, version, given, whole=whole)

    def trial(self, held: HoldOut) -> Trial:
        from dist_lp.learning.candidates import try_stored_blend

        return try_stored_blend(held)


def with_choice(
    work: Work, version: Version, given: GivenLabels, change: Change | None
) -> tuple[Version, Change | None]:
    """Choose a candidate unless the last choice holds. Another propagation is solved from zero."""
    learned = Learned.of(version)
    if change is None:
        holds = bool(version.column(Field.SCORES))  # a fit resumes, with the choice that it made
    else:
        holds = LabelState.of(version).changed - learned.made_at < _CHOOSE_AGAIN
        if holds and not learned.weights:
            return version, change
    from dist_lp.learning import blend, choice, inputs

    work.reserve(LEARNING_RESERVE, "Work with learned models")
    before = version.solve
    if change is not None and learned.weights:
        version = _with_lasting_models(work, version, given, change)
    if not holds:
        version = choice.chosen(work, blend.without_models(version), given)
        if change is None or version.solve != before:
            version = Solution().on(version.without_columns(*owned_by(Owner.PROPAGATION)))
            change = None
    elif Calibration.of(version).is_stale(version) and can_hold_out(given):
        version = choice.measured_again(work, blend.without_models(version), given)
    return version if Learned.of(version).weights else inputs.without_embedding(version), change


def _with_lasting_models(
    work: Work, version: Version, given: GivenLabels, change: Change
) -> Version:
    """Keep the models, and mend their inputs, if the change is small."""
    from dist_lp.learning import blend
    from dist_lp.methods.changes import changed_labels

    if version.changed_blocks(change.base, SEEN_BY_MODELS):
        version = blend.after_change(work, change.base, version, change.slots)
    old = GivenLabels.read(change.base)
    count = changed_labels(old, given)
    if count and not blend.outlasts(version, old, given, count):
        return blend.without_models(version)
    return version


def choice_facts(version: Version, figure: float | None) -> Facts:
    """List what `auto` tried. The winner's score is the summary's one `figure`."""
    if version.asked_method != AUTO:
        return {}
    learned = Learned.of(version)
    candidates = [
        {**entry, "score": figure} if entry["name"] == learned.chosen and figure else entry
        for entry in learned.candidates
    ]
    return {"chosen": learned.chosen, "candidates": candidates}
