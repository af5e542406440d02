"""A store that has no labels yet. It holds the graph, from which `suggest` picks a first sheet."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa

from dist_lp.config.export import ExportOptions
from dist_lp.errors import StoreError, note
from dist_lp.execution.plan import Shape
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.base import Answers, Facts, Fitted, Method, RecordBatch, Verdict, as_table
from dist_lp.methods.classes import Classes
from dist_lp.methods.labelled import Labelled
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import LabelState

FIRST_STEP = (
    "`dist-lp suggest STORE --out sheet.csv` lists rows to label, and `dist-lp update STORE "
    "--add-labels sheet.csv` takes them in."
)


@dataclass(frozen=True)
class Awaiting(Classes):
    """A method that stands in until there are labels enough for its `successor`."""

    successor: Callable[[Version], Method]

    update = Labelled.update

    def hand_over(self, work: Work, given: GivenLabels) -> Fitted:
        return self.successor(LabelState.put(self.version, unlabelled=False)).fit(work, given)

    def with_labels(self, work: Work, given: GivenLabels) -> Version:
        return LabelState.put(super().with_labels(work, given), unlabelled=not len(given.slots))


class Unlabelled(Awaiting):
    """Every node is unreached, whatever kind of label is to come."""

    has_one_class = has_scores = False

    def fit(self, work: Work, given: GivenLabels) -> Fitted:
        if len(given.slots):
            return self.hand_over(work, given)
        given = replace(given, classes=[])
        version = self.with_labels(work, given)
        note(f"There are no labels yet. {FIRST_STEP}")
        return version, self.on(version).facts(unreached=version.nodes)

    @property
    def label_kind(self) -> str:  # type: ignore[override]
        return self.successor(self.version).label_kind

    def with_needs(self, shape: Shape) -> Shape:
        return self.successor(self.version).with_needs(shape)

    def check(self, options: ExportOptions) -> None:
        if options.scores or options.top or options.proof:
            raise StoreError(f"The store has no labels yet, and so no scores. {FIRST_STEP}")

    def verdict(self, rows: Selection) -> Verdict:
        nothing = np.zeros(len(rows), np.float32)
        return self.with_given(rows, Verdict.of(nothing, nothing))

    def table(self, ids: Ids, answers: Answers) -> RecordBatch:
        return as_table(self.verdict_columns(ids, answers) | {"label": pa.nulls(len(ids), TEXT)})

    def sheet_columns(self, slots: Array, guesses: int) -> dict[str, Any]:
        return {"id": self.table_at(slots, ExportOptions())["id"]}

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        self.refuse("explain")

    def predict(self, work: Work, features: Matrix, options: ExportOptions) -> Answers:
        self.refuse("predict")

    def refuse(self, command: str) -> NoReturn:
        raise StoreError(f"The store has no labels yet, which `{command}` needs. {FIRST_STEP}")
