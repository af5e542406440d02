"""Errors and warnings. A message names the cause, with the values seen, and then the fix."""

import re
import warnings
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


# Set while a task runs on a worker, which hands the messages to its client.
held_warnings: ContextVar[list[str] | None] = ContextVar("held_warnings", default=None)


def printable(text: str) -> str:
    """Spell out what would drive a terminal or reorder its text. The newline stays."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def warn(message: str) -> None:
    if (held := held_warnings.get()) is not None:
        held.append(message)
        return
    warnings.warn(message, DistLPWarning, stacklevel=2)
