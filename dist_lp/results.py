"""What solves and runs report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any

from dist_lp.wording import records_html, rows_html, summary_rows, with_intervals

_ANSWERS = ("suspects", "suggestions", "trials", "classes", "columns", "contributions")


class Status(IntEnum):
    """Where a node's answer comes from."""

    GIVEN = 0
    PREDICTED = 1
    UNREACHED = 2


REMOVED = len(Status)  # in place of a status, in the slot of a removed node
STATUS_NAMES = tuple(status.name.lower() for status in Status)


def status_counts(nodes: int, given: int, unreached: int) -> dict[str, int]:
    """Return a summary's `statuses`."""
    return {"given": given, "predicted": nodes - given - unreached, "unreached": unreached}


class Ending(StrEnum):
    """Why a solve stopped."""

    CONVERGED = "converged"
    SWEEP_LIMIT = "sweep_limit"
    STALLED = "stalled"  # rounding keeps the residual from falling further


class Records(list[Any]):
    """A list of records with the same keys."""

    def to_frame(self) -> Any:
        """Return a pandas DataFrame with a row for each record."""
        import pandas as pd

        return pd.DataFrame([dict(record) for record in self])

    def _repr_html_(self) -> str:
        return records_html(self)


@dataclass(frozen=True, eq=False)
class Summary(Mapping[str, Any]):
    """What a run did: the object that `--json` prints. Read it by key or by attribute."""

    _facts: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        value = self._facts[name]
        if isinstance(value, list) and all(isinstance(item, Mapping) for item in value):
            return Records(value)
        return value

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._facts:
            raise AttributeError(f"This summary has no {name!r}.")
        return self[name]

    def __repr__(self) -> str:
        return f"Summary({dict(self._facts)})"

    def to_frame(self) -> Any:
        """Return the list of records that answers a question, or else the facts as one row."""
        lists = (self[name] for name in _ANSWERS if isinstance(self.get(name), Records))
        return next(lists, Records([self])).to_frame()

    def _repr_html_(self) -> str:
        if "operation" in self:
            return rows_html(summary_rows(self), [f"Version {self.version}", self.operation])
        lists = {name: value for name, value in self.items() if isinstance(value, Records)}
        others = {name: self[name] for name in self if name not in (*lists, "ids")}
        tables = (f"<h4>{name}</h4>{records_html(value)}" for name, value in lists.items() if value)
        return rows_html(summary_rows(with_intervals(others))) + "".join(tables)
