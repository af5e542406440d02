"""Reading a table in tasks, a partition each, with the errors and warnings of one pass."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from dist_lp.errors import InputError, held_warnings, warn
from dist_lp.readers.formats.table import Tally
from dist_lp.readers.formats.text import CutCellError
from dist_lp.readers.workspace import Workspace


class ReadPlan(Protocol):
    def split(self, size: int) -> Sequence[Self]: ...


P = TypeVar("P", bound=ReadPlan)
R = TypeVar("R")


class _Outcome(NamedTuple):
    """A task returns its error, so that the one reported is the file's first."""

    result: Any
    tally: Tally
    warnings: list[str]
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
    warned: set[str] = set()
    for outcome in outcomes:
        repeats = [text for kind, text in outcome.tally.warned.items() if kind in warned]
        for message in outcome.warnings:
            if message not in repeats:
                warn(message)
        warned.update(outcome.tally.warned)
        if outcome.error:
            raise outcome.error
    return [o.result for o in outcomes], sum(o.tally.skipped for o in outcomes)


def _attempt(read: Callable[[P, Tally], Any], partition: P) -> _Outcome:
    tally, warnings = Tally(), list[str]()
    token = held_warnings.set(warnings)
    try:
        return _Outcome(read(partition, tally), tally, warnings, None)
    except InputError as error:
        return _Outcome(None, tally, warnings, error)
    finally:
        held_warnings.reset(token)
