"""What solves and runs report."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Any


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


@dataclass(frozen=True, eq=False)
class Summary(Mapping[str, Any]):
    """What a run did: the object that `--json` prints. Read it by key or by attribute."""

    _facts: Mapping[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self._facts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._facts)

    def __len__(self) -> int:
        return len(self._facts)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._facts:
            raise AttributeError(f"This summary has no {name!r}.")
        return self._facts[name]

    def __repr__(self) -> str:
        return f"Summary({dict(self._facts)})"
