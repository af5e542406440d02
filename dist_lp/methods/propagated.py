"""What all the methods that propagate given labels have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from dist_lp.config.propagation import AUTO
from dist_lp.errors import note
from dist_lp.evaluation.holdout import STORED, HoldOut, Trial
from dist_lp.evaluation.kinds import kind_facts, weighed
from dist_lp.evaluation.propagation import TRIAL_TOLERANCE, try_grid
from dist_lp.evaluation.suspects import Doubts, most_doubtful
from dist_lp.execution.plan import LEARNING_RESERVE, Shape
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Facts, Fitted, model_input_bytes
from dist_lp.methods.given import as_shares, begin_prior, change_prior
from dist_lp.methods.labelled import Labelled
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.reach import find_components
from dist_lp.propagation.readout import ReadOut
from dist_lp.propagation.state import Calibration, Change, LabelState, Learned

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Read
    from dist_lp.readers.reader import Scores
    from dist_lp.readers.row_values import RowIds


class Propagated(Labelled):
    """A subclass says in `learn` how it chooses, solves and measures."""

    results = (*owned_by(Owner.PROPAGATION), *owned_by(Owner.BLEND))
    other_changes = ("prior_scores",)

    @property
    def uses_models(self) -> bool:
        """Whether learning may load and train models."""
        return self.version.asked_method == AUTO

    @property
    def sees_features(self) -> bool:
        """Whether features beside edges have a say."""
        return self.version.asked_method == AUTO and not self.version.solve.keep_top

    def better_scale(self, work: Work, given: GivenLabels) -> str | None:
        version, schema = self.version, self.version.schema
        is_matrix = version.source == "features" and not (schema.is_table or schema.text_columns)
        is_free = version.graph.scale == version.asked_method == AUTO and not version.graph.pca
        if not (is_matrix and is_free):
            return None
        from dist_lp.learning.scales import best_scale

        scale = best_scale(work, version, given)
        return None if scale == "none" else scale

    def row_bytes(self, read: "Read") -> int:
        solve, columns = self.version.solve, self.score_columns(read)
        size = 4 * columns if solve.keep_top is None else 8 * min(solve.keep_top, columns)
        if solve.method == AUTO:
            size += 4 * columns + model_input_bytes(read)
        return size

    def score_columns(self, read: "Read") -> int:
        return len(read.labels.labels.unique())

    def with_needs(self, shape: Shape) -> Shape:
        if not self.uses_models:
            return shape
        return replace(shape, loaded_later=shape.loaded_later + LEARNING_RESERVE)

    def without_results(self) -> Version:
        """The models' inputs stay, as they depend on no label."""
        version = super().without_results().without_arrays(STORED).without_arrays("model_")
        return replace(version, solve=version.asked)

    def resumed_from(self, begun: Version) -> Version:
        """Scores are a sound start for the solve, together with the choice that they were for.

        The models' inputs are not, as a checkpoint may hold them half solved.
        """
        version = self.without_results().without_columns(Field.DIFFUSED, Field.NEARBY)
        if not begun.column(Field.SCORES):
            return version
        version = replace(version.with_columns_of(begun, Field.SCORES), solve=begun.solve)
        return Calibration.of(begun).on(Learned.of(begun).on(version))

    @property
    def prior_classes(self) -> Sequence[Any]:
        return LabelState.of(self.version).prior

    @property
    def keeps_inputs(self) -> bool:
        return not self.prior_classes

    def with_prior(
        self, work: Work, given: GivenLabels, scores: "Scores"
    ) -> tuple[Version, GivenLabels]:
        return begin_prior(work, self.version, given, scores, self.prior_rows)

    def with_prior_rows(self, work: Work, scores: "Scores", slots: Array) -> Version:
        return change_prior(work, self.version, scores, self.prior_rows, slots)

    @staticmethod
    def prior_rows(scores: Array, ids: "RowIds") -> Array:
        """Return the probabilities to store for these ids."""
        return as_shares(scores)

    def fit(self, work: Work, given: GivenLabels) -> Fitted:
        if self.version.column(Field.DESCRIBED) and not self.sees_features:
            note("Beside edges, the features count only under --method auto, without --keep-top.")
        version = weighed(work, self.with_labels(work, given), given)
        version, facts = self.on(version).learn(work, given, None)
        return version, facts | kind_facts(work, version, given)

    def with_labels(self, work: Work, given: GivenLabels) -> Version:
        """Store the labels, and the components that tell which nodes they reach."""
        version = given.write(work.draft, self.version)
        return version if version.column(Field.COMPONENT) else find_components(work, version)

    def update(self, work: Work, base: Version, given: GivenLabels, named: Array) -> Fitted:
        from dist_lp.methods.changes import change_of

        version, change = change_of(work, base, self.version, given, named)
        version = given.write(work.draft, version.without_arrays(STORED))
        version, facts = self.on(version).learn(work, given, change)
        return version, facts | kind_facts(work, version, given)

    @abstractmethod
    def learn(self, work: Work, given: GivenLabels, change: Change | None) -> Fitted:
        """Make the results right for the stored labels: after a `change`, or else from zero."""

    @cached_property
    def readout(self) -> ReadOut:
        return ReadOut.of(self.version)

    @abstractmethod
    def figures(self, held: HoldOut, trial: Trial) -> Facts:
        """Return what `evaluate` says of a trial."""

    @abstractmethod
    def doubts(self, held: HoldOut) -> Doubts:
        """Return what speaks against each held label."""

    def tune(self, work: Work, folds: int | None) -> Facts:
        from dist_lp.methods.tuning import tune

        return tune(work, self.version, self.given, folds, self.trials)

    def trials(self, held: HoldOut, options: Mapping[str, Any]) -> dict[str, Trial]:
        """Try these options, and any other methods that need no other solve, by their names."""
        from dist_lp.learning.choice import choose

        held = held.on(self.on(held.version).with_options(options))
        solve = held.version.solve
        if solve.method == AUTO:
            return {AUTO: choose(held)[1]._replace(outputs=None)}
        solve = replace(solve, tol=min(10 * solve.tol, TRIAL_TOLERANCE))
        return {key.method: trial for key, trial in try_grid(held, [solve]).items()}

    def hold_out(self, work: Work, folds: int | None, *, whole: bool) -> HoldOut:
        """Deal the labels into folds. Unless `whole`, as few are kept as give a good figure."""
        return HoldOut.of(work, self.version, self.given, folds, whole=whole)

    def held_out(self, work: Work, folds: int | None) -> Facts:
        held = self.hold_out(work, folds, whole=False)
        return {"basis": "held-out labels", **self.figures(held, self.trial(held))}

    def suspects(self, work: Work, count: int, folds: int | None) -> list[Facts]:
        """Prior scores have no say: a model trained on a wrong label would vouch for it."""
        held = self.on(LabelState.put(self.version, prior=())).hold_out(work, folds, whole=True)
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
