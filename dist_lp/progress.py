"""The phases of a run: their progress, and the time each takes."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[], None]


class Display:
    """Shows progress. This one shows nothing; the command line installs one with bars."""

    @contextmanager
    def phase(self, name: str, total: int | None) -> Iterator[Advance]:
        yield lambda: None


display: ContextVar[Display] = ContextVar("display")


class Progress:
    """Times the phases of one run. A phase entered twice adds to its time; phases do not nest."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def phase(self, name: str, total: int | None = None) -> Iterator[Advance]:
        """Yield a function to call after each of the phase's `total` steps."""
        start = time.perf_counter()
        with display.get(Display()).phase(name, total) as advance:
            yield advance
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start
