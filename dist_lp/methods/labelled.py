"""The base of the methods of `fit`: it reads labels, and makes exports of a `Verdict`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.config.fields import flag
from dist_lp.config.propagation import AUTO, GraphOptions, SolveOptions
from dist_lp.config.reading import LabelType
from dist_lp.errors import InputError, OptionError, note
from dist_lp.evaluation.figures import class_figures
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS, entry_count
from dist_lp.ids import Ids, as_ids, find, from_numbers, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import (
    SEEN_BY_MODELS,
    Answers,
    Facts,
    Fitted,
    Method,
    RecordBatch,
    Verdict,
    as_table,
    labels_of,
    status_column,
)
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.selection import Selection
from dist_lp.model.slots import take_rows
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import LabelState
from dist_lp.readers.roles.meaning import spelled_like
from dist_lp.results import REMOVED, Status, status_counts

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs, Read
    from dist_lp.readers.reader import Labels, Reader
    from dist_lp.readers.roles.nodes import Nodes

_FOR_DISTANCES = ("k", "weights", "gamma")
_FOR_FEATURES = ("metric", "search", "scale", "pca")


class Labelled(Method):
    """A subclass needs only `fit` and `verdict`. It then gives each node one class."""

    results: ClassVar[tuple[str, ...]] = ()  # the columns that `fit` writes
    graph_free_options = tuple(SolveOptions.names())
    has_one_class = True

    @property
    def label_type(self) -> LabelType:
        """It follows the options, so that a store without labels reads its first ones rightly."""
        if self.version.solve.numeric:
            return LabelType.NUMBER
        return LabelType.TAGS if self.version.solve.multi_label else LabelType.CLASS

    # Learning

    def with_options(self, options: Mapping[str, Any]) -> Version:
        version, merged = self.version, {**self.version.options, **options}
        graph, solve = GraphOptions.pick(merged), SolveOptions.pick(merged)
        if version.source == "edges" and version.nodes:
            _note_unused_options(options, version.reading.distances)
        if version.nodes and solve.numeric != version.solve.numeric:
            raise OptionError("--numeric says how the labels are read. To change it, fit again.")
        if version.nodes and not solve.multi_label and self.given.nodes < len(self.given.slots):
            raise OptionError(
                "Some nodes have several labels, so the store must stay --multi-label."
            )
        if options.get("class_names") and solve.method != AUTO:
            raise OptionError(f"--method {solve.method} cannot use --class-names. Leave one out.")
        if solve.method != version.asked_method:  # it is named now, and no longer tuned
            version = replace(version, tuned=[name for name in version.tuned if name != "method"])
        if "alpha" in options:
            version = replace(
                version, asked_alpha=None if options["alpha"] is None else solve.alpha
            )
        if solve.method != AUTO:
            version = version.without_columns(*owned_by(Owner.MODEL_INPUTS))
            version = version.without_arrays("embedding_")
        return replace(version, graph=graph, solve=solve, asked_method=solve.method)

    def read(self, reader: "Reader", inputs: "Inputs") -> "Read":
        from dist_lp.readers.inputs import read_inputs
        from dist_lp.readers.roles.labels import no_labels, note_unread_labels

        def read_labels(source: Any, order: "Nodes") -> "Labels":
            if source is None:
                return no_labels(numeric=self.label_type is LabelType.NUMBER)
            labels = reader.labels(source, kind=self.label_type, row_ids=order)
            is_own_column = source is inputs.features or source is inputs.nodes
            if not len(labels.ids) and (not is_own_column or inputs.prior_scores is not None):
                raise InputError(
                    f"No labels were given in {reader.accounts[-1].source}. Label at least one "
                    "node, or name the labels' column with --label-column. To start without "
                    "labels, leave out --labels."
                )
            return labels

        read = read_inputs(reader, inputs, self.version.graph, self.label_type, read_labels)
        if inputs.edges is not None:
            _note_unused_options(self.version.graph.to_dict(), reader.options.distances)
        if inputs.labels is None and read.features is not None:
            note_unread_labels(read.features.schema, reader.options)
        return read

    def with_own_inputs(self, work: Work, read: "Read") -> Version:
        return LabelState.put(self.version, unlabelled=not len(read.labels.ids))

    @cached_property
    def given(self) -> GivenLabels:
        return GivenLabels.read(self.version)

    @property
    def awaits_labels(self) -> bool:
        return LabelState.of(self.version).unlabelled

    @property
    def classes(self) -> Sequence[Any]:
        return LabelState.of(self.version).classes

    def read_added(self, reader: "Reader", sources: Mapping[str, Any], order: "Nodes") -> "Labels":
        given = self.given
        stored = as_ids(given.classes) if given.values is None else from_numbers(given.values)
        return reader.labels(
            sources["add_labels"], kind=self.label_type, row_ids=order, stored=stored
        )

    def read_truth(self, reader: "Reader", source: Any, order: "Nodes") -> "Labels":
        return self.read_added(reader, {"add_labels": source}, order)

    def without_results(self) -> Version:
        version = self.version.without_columns(*self.results).without_states()
        return LabelState.of(self.version).on(version)

    def update(self, work: Work, base: Version, given: GivenLabels, named: Array) -> Fitted:
        """Fit again, without the columns that the change has made stale."""
        stale = list(self.results)
        if self.version.changed_blocks(base, GRAPH_FIELDS):
            stale.append(Field.COMPONENT)
        if self.version.changed_blocks(base, SEEN_BY_MODELS):
            stale += owned_by(Owner.MODEL_INPUTS)
        return self.on(self.version.without_columns(*stale)).fit(work, given)

    def facts(self, unreached: int) -> Facts:
        """Return what every summary says of a version."""
        version, labelled = self.version, len(self.given.slots)
        return {
            "edges": entry_count(version) // 2,
            "classes": len(self.classes),
            "labels": labelled,
            "recall": version.search.recall,
            "statuses": status_counts(version.nodes, labelled, unreached),
        }

    def count_unreached(self, work: Work) -> int:
        return sum(work.map("statuses", self._unreached_in, self.version.blocks))

    def _unreached_in(self, block: int) -> int:
        statuses = self.statuses(Selection.of_block(self.version, block))
        return int(np.count_nonzero(statuses == Status.UNREACHED))

    # Reading out

    @property
    def verdict_names(self) -> Sequence[Any]:
        return self.classes

    def statuses(self, rows: Selection) -> Array:
        return self.verdict(rows).statuses

    def with_given(self, rows: Selection, verdict: Verdict) -> Verdict:
        """Put the given labels, and the status of removed nodes, into a verdict."""
        entries, labelled = rows.find(self.given.slots)
        verdict.classes[labelled], verdict.confidences[labelled] = self.given.columns[entries], 1
        verdict.statuses[labelled] = Status.GIVEN
        verdict.statuses[rows.read(Field.RANK) < 0] = REMOVED
        return verdict

    def check(self, options: ExportOptions) -> None:
        if options.scores or options.top or options.proof:
            raise OptionError(
                f"--method {self.version.solve.method} stores no scores. Leave out --scores, --top "
                "and --proof."
            )

    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        return confident(self.verdict(rows), options)

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        return as_table(self.verdict_columns(ids, answers))

    def verdict_columns(self, ids: Ids, answers: Answers) -> dict[str, Any]:
        return {
            "id": ids,
            "label": labels_of(self.classes, answers["classes"]),
            "confidence": from_numbers(answers["confidences"]),
            "status": status_column(answers["statuses"]),
        }

    def against(self, slots: Array, truth: Ids) -> Facts:
        """Nodes with a given label are left out: the store only repeats it."""
        free = ~np.isin(slots, self.given.slots)
        if not free.any():
            raise InputError(
                "Every node of the truth has a given label, so none was predicted. Give the labels "
                "of other nodes, or leave out --truth to hold out the given ones."
            )
        entries = np.flatnonzero(free)[np.argsort(slots[free], kind="stable")]
        classes, columns = _true_columns(self.classes, take_ids(truth, entries))
        figures = self.compared_with(slots[entries], columns, classes)
        return {"basis": "truth", "given": int(np.count_nonzero(~free)), **figures}

    def compared_with(self, slots: Array, columns: Array, classes: Sequence[Any]) -> Facts:
        """Measure the answers at `slots`, which rise, against their places in `classes`."""
        answers = take_rows(self._classes_of, self.version.block_rows, slots)
        return class_figures(columns, answers, classes)

    def _classes_of(self, block: int) -> Array:
        return self.verdict(Selection.of_block(self.version, block)).classes


def confident(verdict: Verdict, options: ExportOptions) -> Answers:
    """Return a verdict as answers, without the labels that are less sure than was asked for."""
    verdict.classes[verdict.confidences < (options.min_confidence or 0)] = -1
    if options.proof:  # only stored scores have a bound on their error
        return verdict._asdict() | {"proved": np.zeros(len(verdict.classes), bool)}
    return verdict._asdict()


def _true_columns(classes: Sequence[Any], labels: Ids) -> tuple[list[Any], Array]:
    """Return the store's classes, then those that only the truth has; and each label's place."""
    labels = spelled_like(labels, as_ids(classes))
    columns = find(as_ids(classes), labels)
    others = take_ids(labels, columns < 0).dictionary_encode()
    if len(others):
        note(f"The truth has {len(others.dictionary):,} classes that the store was never given.")
    columns[columns < 0] = len(classes) + to_numbers(others.indices)
    return [*classes, *others.dictionary.to_pylist()], columns


def _note_unused_options(options: Mapping[str, Any], distances: bool) -> None:
    defaults, given = GraphOptions(), GraphOptions.pick(options)
    names = _FOR_FEATURES if distances else (*_FOR_DISTANCES, *_FOR_FEATURES)
    unused = [flag(name) for name in names if getattr(given, name) != getattr(defaults, name)]
    if unused:
        note(f"The graph is given as edges, so these have no effect: {', '.join(unused)}.")
