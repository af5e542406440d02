"""A version's predictions as Arrow tables, in input order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dist_lp.config.export import ExportOptions
from dist_lp.execution.work import Work
from dist_lp.export.tables import Partitions
from dist_lp.ids import TEXT, from_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method, RecordBatch
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_of, input_order
from dist_lp.model.ordered import Values, in_input_order
from dist_lp.model.selection import Selection
from dist_lp.storage.rows import Ragged, as_rows, as_value

_SORTING_BYTES = 32  # for each node, while its answers are put in input order


@dataclass(frozen=True)
class Predictions:
    """The rows of an export. It pickles, so tasks can use it."""

    method: Method
    options: ExportOptions

    def __post_init__(self) -> None:
        self.method.check(self.options)

    @contextmanager
    def partitions(self, work: Work) -> Iterator[Partitions]:
        """Yield all the rows, which tasks can read a range at a time."""
        if (listed := self.method.listed(self.options, work)) is not None:
            yield Partitions(
                self.table_of, self.stretches(work.plan.task_room, listed), work.runtime
            )
            return
        with in_input_order(work, self.method.version, self._read, self._row_bytes()) as ordered:
            yield Partitions(ordered.read, ordered.ranges, work.runtime).then(self._table)

    def stretches(self, room: int, listed: Array | None) -> list[Array | range]:
        """Cut the `listed` slots, or else the places in input order, so that the rows fit."""
        rows = max(1, int(min(room // 2, 2**30) // (3 * self._row_bytes() + _SORTING_BYTES)))
        nodes = range(self.method.version.nodes) if listed is None else listed
        return [nodes[start : start + rows] for start in range(0, max(len(nodes), 1), rows)]

    def table_of(self, stretch: Array | range) -> RecordBatch:
        """Return the rows of one stretch, which needs neither tasks nor scratch space."""
        version = self.method.version
        if isinstance(stretch, range):
            stretch = input_order(version, stretch.start, stretch.stop)
        return self._table(self._read(Selection(version, stretch)))

    def _read(self, rows: Selection) -> Values:
        return {**self.method.answers(rows, self.options), "id": as_rows(ids_of(rows))}

    def _table(self, values: Values) -> RecordBatch:
        answers: dict[str, Any] = dict(values)
        ids = answers.pop("id")
        ids = as_value(ids) if isinstance(ids, Ragged) else from_numbers(ids)
        return self.method.table(ids, answers)

    def _row_bytes(self) -> float:
        version = self.method.version
        none = self.method.answers(Selection(version, np.empty(0, np.int32)), self.options)
        answers = sum(a.itemsize * int(np.prod(a.shape[1:])) for a in none.values())
        return answers + version.column(Field.IDS).nbytes / version.slots


def empty_table(method: Method, options: ExportOptions) -> RecordBatch:
    """Return an export's columns, without rows."""
    table = method.table_at(np.empty(0, np.int32), options)
    text = method.version.column(Field.IDS).is_text
    return table.set_column(0, "id", table["id"].cast(TEXT)) if text else table
