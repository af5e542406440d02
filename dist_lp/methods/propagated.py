"""What all the methods that propagate given labels have in common."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from dist_lp.config.propagation import AUTO
from dist_lp.evaluation.holdout import STORED, HoldOut, Trial
from dist_lp.evaluation.propagation import TRIAL_TOLERANCE, try_grid
from dist_lp.evaluation.suspects import Doubts, most_doubtful
from dist_lp.execution.plan import LEARNING_RESERVE, Shape
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Facts, model_input_bytes
from dist_lp.methods.labelled import Labelled
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import ReadOut
from dist_lp.propagation.state import Calibration, LabelState, Learned, Solution

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Read


class Propagated(Labelled):
    other_changes = ("prior_scores",)

    def better_scale(self, work: Work, given: GivenLabels) -> str | None:
        version, schema = self.version, self.version.schema
        is_matrix = version.source == "features" and not (schema.is_table or schema.text_columns)
        is_free = version.graph.scale == version.asked.method == AUTO and not version.graph.pca
        if not (is_matrix and is_free):
            return None
        from dist_lp.learning.scales import best_scale

        scale = best_scale(work, version, given)
        return None if scale == "none" else scale

    def row_bytes(self, read: "Read") -> int:
        solve = self.version.solve
        classes = 1 if solve.numeric else len(read.labels.labels.unique())
        size = 4 * classes if solve.keep_top is None else 8 * min(solve.keep_top, classes)
        if solve.method == AUTO:
            size += 4 * classes + model_input_bytes(read)
        return size

    def with_needs(self, shape: Shape) -> Shape:
        asked = self.version.asked
        if asked.method != AUTO and not asked.numeric:
            return shape
        return replace(shape, loaded_later=shape.loaded_later + LEARNING_RESERVE)

    def without_results(self) -> Version:
        version = self.version.without_columns(*owned_by(Owner.PROPAGATION)).without_arrays(STORED)
        return Learned().on(Solution().on(replace(version, solve=version.asked)))

    def resumed_from(self, begun: Version | None) -> Version:
        """Scores are a sound start for the solve, together with the choice that they were for.

        The models' inputs are not, as a checkpoint may hold them half solved.
        """
        version = self.without_results()
        if begun is None:
            return version
        version = version.without_columns(Field.DIFFUSED, Field.NEARBY)
        if not begun.column(Field.SCORES):
            return version
        version = version.with_columns_of(begun, Field.SCORES)
        return Calibration.of(begun).on(Learned.of(begun).on(replace(version, solve=begun.solve)))

    def fit(self, work: Work, given: GivenLabels) -> tuple[Version, Facts]:
        from dist_lp.methods.fitting import solve

        return solve(work, self, given)

    def update(
        self, work: Work, base: Version, given: GivenLabels, named: Array
    ) -> tuple[Version, Facts]:
        from dist_lp.methods.fitting import resume

        return resume(work, base, self, given, named)

    @cached_property
    def readout(self) -> ReadOut:
        return ReadOut.of(self.version)

    @abstractmethod
    def figures(self, held: HoldOut, trial: Trial) -> Facts:
        """Return what `evaluate` says of a trial."""

    @abstractmethod
    def doubts(self, held: HoldOut) -> Doubts:
        """Return what speaks against each held label."""

    def trials(self, held: HoldOut) -> dict[str, Trial]:
        """Try the version's method, and any others that need no other solve."""
        from dist_lp.learning.choice import choose

        if self.version.solve.method == AUTO:
            return {AUTO: choose(held)[1]._replace(outputs=None)}
        options = replace(self.version.solve, tol=min(10 * self.version.solve.tol, TRIAL_TOLERANCE))
        return {key.method: trial for key, trial in try_grid(held, [options]).items()}

    def held_out(self, work: Work, folds: int | None) -> Facts:
        held = HoldOut.as_asked(work, self.version, self.given, folds, whole=False)
        return {"basis": "held-out labels", **self.figures(held, self.trial(held))}

    def suspects(self, work: Work, count: int, folds: int | None) -> list[Facts]:
        """Prior scores have no say: a model trained on a wrong label would vouch for it."""
        version = LabelState.put(self.version, prior=())
        held = HoldOut.as_asked(work, version, self.given, folds, whole=True)
        return most_doubtful(held, self.doubts(held), count)

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        from dist_lp.methods.explanation import explain_scores

        return explain_scores(work, self.readout, slot, count)

    def deciding_columns(self, work: Work, slot: int) -> list[Facts]:
        from dist_lp.methods.explanation import deciding_columns

        if self.version.source == "edges" and not self.version.column(Field.EMBEDDING):
            return []  # no model sees the features
        return deciding_columns(work, self.version, slot, partial(self.support, work, slot))

    @abstractmethod
    def support(self, work: Work, slot: int, features: Matrix) -> Array:
        """Return how far a node's answer holds for rows of raw features, or their numbers."""

    def suggest(self, work: Work, count: int) -> Array:
        from dist_lp.methods.suggestions import suggest

        return suggest(work, self.version, self.given, self.worth, count)

    def worth(self, rows: Selection) -> Array:
        """Return what a label of each node would teach."""
        return self.doubt(rows)
