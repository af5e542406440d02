"""Errors, warnings and notes. A message names the cause, with the values seen, and then the fix."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069]")


class DistLPError(Exception):
    """Base class of every error that the user can mend."""

    exit_status = 2


class InputError(DistLPError, ValueError):
    """An input file, table or array cannot be used as it is."""


class OptionError(DistLPError, ValueError):
    """An option is unknown, out of range, or at odds with another."""


class MemoryBudgetError(DistLPError):
    """The work cannot be done within the memory budget."""


class StoreError(DistLPError):
    """The store, or a version of it, is absent or of the wrong kind."""


class StorageError(DistLPError):
    """The disk or the object store failed to read or write."""

    exit_status = 1


class DamagedStoreError(StorageError):
    """A file of the store is missing, cut or altered."""


class DroppedVersionError(DamagedStoreError):
    """The version that is being read has lost its files to `gc`."""

    exit_status = 2


class ClusterError(DistLPError):
    """The cluster cannot be reached or cannot run this work."""

    exit_status = 1


class DistLPWarning(UserWarning):
    """The work went on, but something in it deserves a look."""


class Note(str):
    """A message among the held ones that is a note, and no warning."""


# Set while a task runs on a worker, which hands the messages to its client.
held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)
run_notes: ContextVar[list[str] | None] = ContextVar("run_notes", default=None)


def printable(text: str) -> str:
    """Spell out what would drive a terminal or reorder its text. The newline stays."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(message: str) -> None:
    if (held := held_warnings.get()) is not None:
        held.append(message)
    elif not isinstance(message, Note):
        warnings.warn(message, DistLPWarning, stacklevel=2)
    elif (notes := run_notes.get()) is not None:
        notes.append(str(message))


def note(text: str) -> None:
    """Add a fact about a right result to the run's summary.

    A summary outlives the rows that it is about. So a note may count them, and name files and
    columns, but quotes no cell and no id.
    """
    warn(Note(text))


@contextmanager
def noting() -> Iterator[None]:
    """Collect the notes of a run, unless a caller does."""
    notes = run_notes.get()
    token = run_notes.set([] if notes is None else notes)
    try:
        yield
    finally:
        run_notes.reset(token)


def take_notes() -> list[str]:
    """Return the notes that no summary has taken yet, each once."""
    notes = run_notes.get() or []
    taken = list(dict.fromkeys(notes))
    notes.clear()
    return taken


@contextmanager
def listing_problems(problems: list[str]) -> Iterator[None]:
    """Add a refusal to `problems`, so that one message can list them all."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def refuse(problems: Iterable[str | None]) -> None:
    """Raise one error with a line for each problem, if there is any."""
    if lines := list(dict.fromkeys(filter(None, problems))):
        raise InputError("\n".join(lines))
