"""The partition of any table, and how partitions are read in tasks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import from_texts, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells
from dist_lp.readers.workspace import Workspace


class CutCellError(InputError):
    """A partition ends inside a quoted cell. The table can still be read without splitting it."""


@dataclass
class Tally:
    """The lines that one pass over a table has skipped."""

    skipped: int = 0


class Batch(NamedTuple):
    """Some rows as Arrow columns, with the line or row at which each stood."""

    columns: list[pa.Array]
    places: range | Array


class Origin(NamedTuple):
    """Where batches come from. The fields are those of `Cells`."""

    source: str
    unit: str = "row"
    written: bool = False
    decimal_comma: bool = False
    offset: Callable[[], int] = int


class Scan(Protocol):
    """All that a format provides: some consecutive rows of one file or object, as batches."""

    @property
    def origin(self) -> Origin: ...

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]: ...

    def split(self, size: int) -> Sequence[Self]:
        """Cut the rows into scans of about `size` bytes, if the format allows it."""


@dataclass(frozen=True)
class Partition:
    """Consecutive rows of a table, which can be read without the others.

    If it is `portable`, so can any process that sees the same files. In a table of several files,
    `columns` has, for each of the table's columns, the file's own or a constant.
    """

    scan: Scan
    portable: bool = False
    columns: Sequence[int | str] | None = None

    def split(self, size: int) -> list["Partition"]:
        return [replace(self, scan=scan) for scan in self.scan.split(size)]

    def read(
        self, columns: Sequence[int], titles: list[str], tally: Tally
    ) -> Iterator[list[Cells]]:
        wanted = [c if self.columns is None else self.columns[c] for c in columns]
        own = list(dict.fromkeys(c for c in wanted if isinstance(c, int))) or [0]
        origin = self.scan.origin._asdict()
        for arrays, places in self.scan.batches(own, tally):
            found = dict(zip(own, arrays, strict=True))
            cells = partial(Cells, places=places, **origin)
            if len(places):
                yield [
                    cells(values=found[column], column=title)
                    if isinstance(column, int)
                    else cells(values=_repeated(column, len(places)), column=title, written=True)
                    for column, title in zip(wanted, titles, strict=True)
                ]


def _repeated(text: str, rows: int) -> pa.Array:
    return take_ids(from_texts([text]), np.zeros(rows, np.int64))


class ReadPlan(Protocol):
    def split(self, size: int) -> Sequence[Self]: ...


P = TypeVar("P", bound=ReadPlan)
R = TypeVar("R")


class _Outcome(NamedTuple):
    """A task returns its error, so that the one reported is the file's first."""

    result: Any
    skipped: int
    error: InputError | None


def read_partitions(
    read: Callable[[P, Tally], R], plan: P, workspace: Workspace, *, in_tasks: bool
) -> tuple[list[R], int]:
    """Return what `read` makes of each partition, and how many lines were skipped.

    Without `in_tasks`, this process reads the whole plan as one partition.
    """
    run = workspace.runtime.map if in_tasks else map
    partitions = (plan.split(workspace.part_bytes) if in_tasks else []) or [plan]
    outcomes = list(run(partial(_attempt, read), partitions))
    if isinstance(next((o.error for o in outcomes if o.error), None), CutCellError):
        outcomes = list(run(partial(_attempt, read), [plan]))
    if error := next((o.error for o in outcomes if o.error), None):
        raise error
    return [o.result for o in outcomes], sum(o.skipped for o in outcomes)


def _attempt(read: Callable[[P, Tally], Any], partition: P) -> _Outcome:
    try:
        return _Outcome(read(partition, tally := Tally()), tally.skipped, None)
    except InputError as error:
        return _Outcome(None, 0, error)
