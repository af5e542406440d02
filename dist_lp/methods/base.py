"""A method: one way to learn. The pipeline and the commands work through this, and know none."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.config.reading import LabelType
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import StoreError
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.execution.plan import MemoryPlan, Shape
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.graph.links import LINK_FIELDS
from dist_lp.ids import Ids, as_ids, from_numbers, from_texts, take_or_null
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import among
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.results import REMOVED, STATUS_NAMES, Status

if TYPE_CHECKING:
    from dist_lp.readers.inputs import Inputs, Read
    from dist_lp.readers.reader import Labels, Reader, Scores
    from dist_lp.readers.roles.nodes import Nodes

Answers: TypeAlias = dict[str, Array]  # arrays with a row for each node, named by the method
Facts: TypeAlias = dict[str, Any]  # part of a summary
Fitted: TypeAlias = tuple[Version, Facts]  # what was learned, and what the summary says of it
RecordBatch: TypeAlias = Any  # pa.RecordBatch, which ships no types


# The columns from which the inputs of learned models come.
SEEN_BY_MODELS = (*GRAPH_FIELDS, *LINK_FIELDS, Field.FEATURES, Field.RANK)


class Verdict(NamedTuple):
    """Each node's answer as one class, which is how reports and comparisons count nodes."""

    classes: Array  # places in `Method.verdict_names`, or -1 for no answer
    confidences: Array
    statuses: Array

    @classmethod
    def of(cls, classes: Array, confidences: Array) -> "Verdict":
        """Return predicted classes. A node whose confidence is 0 is unreached."""
        is_reached = confidences > 0
        statuses = np.where(is_reached, Status.PREDICTED, Status.UNREACHED).astype(np.int8)
        return cls(np.where(is_reached, classes, -1).astype(np.int32), confidences.copy(), statuses)

    def doubts(self) -> Array:
        doubt: Array = (1 - self.confidences).astype(np.float32)
        doubt[self.statuses == Status.UNREACHED] = np.inf
        doubt[(self.statuses == Status.GIVEN) | (self.statuses == REMOVED)] = np.nan
        return doubt


@dataclass(frozen=True)
class Method(ABC):
    """One way to learn, bound to one version. It pickles, so tasks can use it.

    The first group of methods is what `fit`, `update` and `recompute` call, in their order.
    In the second, `answers` and `predict` compute arrays, and `table` turns those into the rows of
    an export. A question that a method does not override is refused. `Labelled` has defaults for
    all but `fit` and `verdict`.
    """

    version: Version

    command: ClassVar[str] = "fit"  # that makes its stores
    label_kind: ClassVar[str] = "classes"  # labels pass only between methods of one kind
    noun: ClassVar[str] = "labels"  # for what is given
    adding: ClassVar[tuple[str, ...]] = ("add_labels",)  # the flags of `update` for what is given
    removing: ClassVar[tuple[str, ...]] = ("remove_labels",)
    other_changes: ClassVar[tuple[str, ...]] = ()
    graph_free_options: ClassVar[tuple[str, ...]] = ()  # that a job changes on the stored graph
    input_arrays: ClassVar[tuple[str, ...]] = ()  # that hold inputs, and so survive a rebuild

    has_scores: ClassVar[bool] = False  # whether the stored F has a column for each class
    has_one_class: ClassVar[bool] = False  # whether an answer is one of the given classes
    holds_out_in_store: ClassVar[bool] = False  # whether `held_out` needs a draft

    # What `diff` compares: a column of the export that has one row for each node.
    compared: ClassVar[tuple[str, ExportOptions]] = "label", ExportOptions()

    # How summaries and reports speak of the answers.
    score_name: ClassVar[str] = "Accuracy"  # of what a hold-out measures
    has_confidence: ClassVar[bool] = True  # whether some answers are surer than others
    classes_in_order: ClassVar[bool] = False  # whether they are listed in order, and not by size
    report_template: ClassVar[str] = "labels.html"  # its sections, in report/templates

    def on(self, version: Version) -> Self:
        return replace(self, version=version)

    # Learning

    @abstractmethod
    def with_options(self, options: Mapping[str, Any]) -> Version:
        """Return the version with these options in place of its own, or refuse them."""

    @abstractmethod
    def read(self, reader: "Reader", inputs: "Inputs") -> "Read":
        """Read the inputs of a fit."""

    @property
    def keeps_inputs(self) -> bool:
        """Whether its stores hold all that a job needs to compare them with new inputs."""
        return True

    @property
    def needs_graph(self) -> bool:
        """Whether rows of features need their neighbours and W."""
        return True

    def scale_for(self, schema: FeatureSchema) -> str:
        """Return how rows of features with these columns are scaled."""
        return self.version.graph.scale

    def better_scale(self, work: Work, given: GivenLabels) -> str | None:
        """Return a scaling of the stored features that suits the labels more than `scale_for`'s."""
        return None

    def row_bytes(self, read: "Read") -> int:
        """Return about what a fit will store for each node."""
        return 16

    def with_needs(self, shape: Shape) -> Shape:
        """Add to a job's shape the memory that learning holds."""
        return shape

    def check_plan(self, plan: MemoryPlan, read: "Read") -> None:
        """Refuse a fit that cannot keep to its plan, before any work is done."""
        return

    @abstractmethod
    def without_results(self) -> Version:
        """Return the version with only its inputs and its graph."""

    def resumed_from(self, begun: Version) -> Version:
        """Return the version with only those results of the checkpoint `begun` that are sound."""
        return self.without_results()

    def with_own_inputs(self, work: Work, read: "Read") -> Version:
        """Store any inputs of a fit that only this method has."""
        return self.version

    def with_prior(
        self, work: Work, given: GivenLabels, scores: "Scores"
    ) -> tuple[Version, GivenLabels]:
        """Store another model's probabilities, in place of any others."""
        self.refuse("--prior-scores")

    def with_prior_rows(self, work: Work, scores: "Scores", slots: Array) -> Version:
        """Give some nodes new prior scores."""
        self.refuse("--prior-scores")

    @abstractmethod
    def fit(self, work: Work, given: GivenLabels) -> Fitted:
        """Store `given` and what is learned from it. Also return the facts of the summary."""

    @property
    @abstractmethod
    def given(self) -> GivenLabels:
        """What the version was given."""

    @property
    def awaits_labels(self) -> bool:
        """Whether the version has been given nothing to learn from yet."""
        return False

    @property
    def classes(self) -> Sequence[Any]:
        """The classes that users have named, sorted."""
        return ()

    @property
    def prior_classes(self) -> Sequence[Any]:
        """The classes of the prior scores, which stay even if they have no label."""
        return ()

    def check_changes(self, names: Collection[str]) -> None:
        """Refuse flags of `update` that this version cannot take."""
        return

    def check_removed(self, name: str, slots: Array) -> None:
        """Refuse slots whose labels this flag in `removing` is not meant for."""
        return

    @abstractmethod
    def read_added(self, reader: "Reader", sources: Mapping[str, Any], order: "Nodes") -> "Labels":
        """Read the sources of the flags in `adding`. Rows without ids take those of `order`."""

    def read_truth(self, reader: "Reader", source: Any, order: "Nodes") -> "Labels":
        """Read the labels that `against` takes."""
        return reader.labels(source, kind=LabelType.CLASS, row_ids=order)

    @abstractmethod
    def update(self, work: Work, base: Version, given: GivenLabels, named: Array) -> Fitted:
        """As `fit`, from the results of `base`, which the version is but for its graph.

        `named` are the slots that the update labels, unlabels or removes.
        """

    def label_counts(self, given: GivenLabels, labelled: Array) -> dict[str, int]:
        """Count what an update changes, which labels some slots and so leads to `given`."""
        old, labelled = self.given.slots, np.unique(labelled)
        replaced = int(among(labelled, old).sum())
        removed = len(np.unique(old[~among(old, given.slots)]))
        added = len(labelled) - replaced
        return {"labels_added": added, "labels_replaced": replaced, "labels_removed": removed}

    # Reading out

    @abstractmethod
    def check(self, options: ExportOptions) -> None:
        """Refuse options of an export that mean nothing to this kind."""

    @abstractmethod
    def answers(self, rows: Selection, options: ExportOptions) -> Answers:
        """Read out stored nodes."""

    @abstractmethod
    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        """Return the rows of an export. A node may have none, or several."""

    def listed(self, options: ExportOptions, work: Work | None = None) -> Array | None:
        """Return the slots of an export that is a ranking, and not all nodes in input order."""
        return None

    def table_at(self, slots: Array, options: ExportOptions) -> RecordBatch:
        """Return the rows of an export for some nodes, in the order of `slots`."""
        rows = Selection(self.version, slots)
        return self.table(ids_at(self.version, slots), self.answers(rows, options))

    @property
    @abstractmethod
    def verdict_names(self) -> Sequence[Any]:
        """The names of the classes of `verdict`."""

    @abstractmethod
    def verdict(self, rows: Selection) -> Verdict:
        """Return one class for each node."""

    def unexported(self) -> Array:
        """Return the slots of the nodes that an export leaves out."""
        return np.empty(0, np.int32)

    def scores(self, rows: Selection) -> Array:
        """Return the rows of F, if the method `has_scores`."""
        self.refuse("scores")

    def seeds(self, rows: Selection) -> Array:
        """Return the rows of Y, if the method `has_scores`."""
        self.refuse("scores")

    def least_change(self) -> float | None:
        """Return how far an answer must move to count as changed, if answers are numbers."""
        return None

    def headline(self) -> tuple[str, str] | None:
        """Return a figure that leads a report, in place of the mean confidence."""
        return None

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        """Return the answers for rows of raw features that are not in the store."""
        self.refuse("predict")

    def trial(self, held: HoldOut) -> Trial:
        """Predict the labels of each fold from the others, as the version predicts its nodes."""
        self.refuse("evaluate --baseline")

    def tune(self, work: Work, folds: int | None) -> Facts:
        """Compare other options by hold-out. The facts have the best `options`."""
        self.refuse("tune")

    def held_out(self, work: Work, folds: int | None) -> Facts:
        """Measure the answers by hiding some of what was given."""
        self.refuse("evaluate")

    def by_class(self, work: Work) -> list[Facts]:
        """Return each class's held-out figures for a report, if they are quick to measure."""
        return []

    def against(self, slots: Array, truth: Ids) -> Facts:
        """Measure the answers at `slots` against their true labels."""
        self.refuse("evaluate")

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        """Say what a node's answer rests on."""
        self.refuse("explain")

    def deciding_columns(self, work: Work, slot: int) -> list[Facts]:
        """List the columns of a table by their effect on a node's answer."""
        return []

    def suspects(self, work: Work, count: int, folds: int | None) -> list[Facts]:
        """Describe the given labels that the others contradict most."""
        self.refuse("suspects")

    def suggest(self, work: Work, count: int) -> Array:
        """Return the slots that are most worth labelling, best first."""
        self.refuse("suggest")

    def describe(self, slots: Array) -> list[Facts]:
        """Return one record for each of some nodes, for a summary."""
        return list(self.table_at(slots, ExportOptions()).to_pylist())

    def doubt(self, rows: Selection) -> Array:
        """Return the chance that each answer is wrong: inf for none, NaN for a given one."""
        return self.verdict(rows).doubts()

    def sheet_columns(self, slots: Array, guesses: int) -> dict[str, Any]:
        """Return the ids of some nodes, and what helps a person to label them."""
        table = self.table_at(slots, ExportOptions())
        names = ["id", "guess1", *table.column_names[2:]]
        return dict(zip(names, table.columns, strict=True))

    def refuse(self, command: str) -> NoReturn:
        kind = type(self).__name__.lower()
        raise StoreError(f"`{command}` does not apply to this store, which holds {kind}.")


def model_input_bytes(read: "Read") -> int:
    """Return about what learned models see of each node. Up to 512 columns may all be kept."""
    if read.features is None:
        return 1100 if read.has_links else 0
    columns = read.features.columns
    return max(1100, 8 * columns if columns <= 512 else 0)


def as_table(columns: dict[str, Any]) -> RecordBatch:
    return pa.RecordBatch.from_arrays(list(columns.values()), names=list(columns))


def status_column(statuses: Array) -> Any:
    codes = from_numbers(statuses.astype(np.int8))
    return pa.DictionaryArray.from_arrays(codes, from_texts(STATUS_NAMES))


def labels_of(classes: Any, columns: Array) -> Ids:
    """Return the name of each column, and null for -1."""
    return take_or_null(as_ids(classes), columns)
