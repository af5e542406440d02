"""What all the methods that propagate given labels have in common."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.config.propagation import AUTO, GraphOptions, SolveOptions
from dist_lp.errors import InputError, OptionError, note
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.propagation import try_grid
from dist_lp.evaluation.suspects import Doubts, most_doubtful
from dist_lp.execution.plan import LEARNING_RESERVE, Shape
from dist_lp.execution.work import Work
from dist_lp.ids import as_ids, from_numbers
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Facts, Method, model_input_bytes
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.records import Learned, Solution
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.readout import ReadOut

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs, Read
    from dist_lp.readers.reader import Labels, Reader
    from dist_lp.readers.roles.nodes import Nodes

_FOR_DISTANCES = ("k", "weights", "gamma")
_FOR_FEATURES = ("metric", "search", "scale", "pca")


class Propagated(Method):
    other_changes = ("prior_scores",)

    def with_options(self, options: Mapping[str, Any]) -> Version:
        version, merged = self.version, {**self.version.options, **options}
        graph, solve = GraphOptions.pick(merged), SolveOptions.pick(merged)
        if version.source == "edges" and version.nodes:
            _note_unused_options(options, version.reading.distances)
        if version.nodes and solve.numeric != version.solve.numeric:
            raise OptionError("--numeric says how the labels are read. To change it, fit again.")
        if version.nodes and not solve.multi_label and (np.diff(self.given.slots) == 0).any():
            raise OptionError(
                "Some nodes have several labels, so the store must stay --multi-label."
            )
        if options.get("class_names") and solve.method != AUTO:
            raise OptionError(f"--method {solve.method} cannot use --class-names. Leave one out.")
        if solve.method != version.asked.method:  # it is named now, and no longer tuned
            version = replace(version, tuned=[name for name in version.tuned if name != "method"])
        if "alpha" in options:
            version = replace(version, alpha_given=options["alpha"] is not None)
        return replace(version, graph=graph, solve=solve, learned=Learned())

    def read(self, reader: "Reader", inputs: "Inputs") -> "Read":
        from dist_lp.readers.inputs import read_inputs
        from dist_lp.readers.roles.labels import no_labels, note_unread_labels

        solve = self.version.solve

        def read_labels(source: Any, order: "Nodes") -> "Labels":
            if source is None:
                return no_labels(numeric=solve.numeric)
            labels = reader.labels(source, kind=solve, row_ids=order)
            is_own_column = source is inputs.features or source is inputs.nodes
            if not len(labels.ids) and (not is_own_column or inputs.prior_scores is not None):
                raise InputError(
                    f"No labels were given in {reader.accounts[-1].source}. Label at least one "
                    "node, or name the labels' column with --label-column. To start without "
                    "labels, leave out --labels."
                )
            return labels

        read = read_inputs(reader, inputs, self.version.graph, solve, read_labels)
        if inputs.edges is not None:
            _note_unused_options(self.version.graph.to_dict(), reader.options.distances)
        if inputs.labels is None and read.features is not None:
            note_unread_labels(read.features.schema, reader.options)
        return read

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
        version = self.version.without_columns(*owned_by(Owner.PROPAGATION))
        return replace(version, solve=version.asked, solution=Solution(), learned=Learned())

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
        return replace(
            version, solve=begun.solve, learned=begun.learned, calibration=begun.calibration
        )

    def fit(self, work: Work, given: GivenLabels) -> tuple[Version, Facts]:
        from dist_lp.methods.fitting import solve

        return solve(work, self, given)

    @cached_property
    def given(self) -> GivenLabels:
        return GivenLabels.read(self.version)

    def read_added(self, reader: "Reader", sources: Mapping[str, Any], order: "Nodes") -> "Labels":
        solve, given = self.version.solve, self.given
        stored = as_ids(given.classes) if given.values is None else from_numbers(given.values)
        return reader.labels(sources["add_labels"], kind=solve, row_ids=order, stored=stored)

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
        return {key.method: trial for key, trial in try_grid(held, [self.version.solve]).items()}

    def held_out(self, work: Work, folds: int) -> Facts:
        held = HoldOut.of(work, self.version, self.given, folds)
        return {"basis": "held-out labels", **self.figures(held, self.trial(held))}

    def suspects(self, work: Work, count: int, folds: int) -> list[Facts]:
        """Prior scores have no say: a model trained on a wrong label would vouch for it."""
        held = HoldOut.of(
            work, replace(self.version, prior_classes=()), self.given, folds, math.inf
        )
        return most_doubtful(held, self.doubts(held), count)

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        from dist_lp.methods.explanation import explain_scores

        return explain_scores(work, self.readout, slot, count)

    def deciding_columns(self, work: Work, slot: int) -> list[Facts]:
        from dist_lp.methods.deciding import deciding_columns

        if self.version.source == "edges" and not self.version.column(Field.EMBEDDING):
            return []  # no model sees the features
        return deciding_columns(work, self.version, slot, partial(self.support, work, slot))

    @abstractmethod
    def support(self, work: Work, slot: int, features: Matrix) -> Array:
        """Return how far a node's answer holds for rows of raw features, or their numbers."""

    def suggest(self, work: Work, count: int) -> Array:
        from dist_lp.methods.suggestions import suggest

        return suggest(work, self.version, self.given, self._doubt, count)

    def _doubt(self, rows: Selection) -> Array:
        return self.doubt(rows)


def _note_unused_options(options: Mapping[str, Any], distances: bool) -> None:
    defaults, given = GraphOptions(), GraphOptions.pick(options)
    names = _FOR_FEATURES if distances else (*_FOR_DISTANCES, *_FOR_FEATURES)
    unused = [flag(name) for name in names if getattr(given, name) != getattr(defaults, name)]
    if unused:
        note(f"The graph is given as edges, so these have no effect: {', '.join(unused)}.")
