"""What goes to stderr while a command runs: progress bars and warnings."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from dist_lp.errors import DistLPWarning, noting, printable, take_notes
from dist_lp.progress import Advance, Display, display

_WORTH_A_LINE = 1.0  # seconds: in a log, shorter phases are left to the summary


class Bars(Display):
    """A bar for the phase under way."""

    @contextmanager
    def phase(self, name: str, total: int | None) -> Iterator[Advance]:
        from rich import progress
        from rich.console import Console

        columns = (
            progress.SpinnerColumn(),
            progress.TextColumn("{task.description:<11}"),
            progress.BarColumn(),
            progress.MofNCompleteColumn() if total else progress.TextColumn("{task.completed}"),
            progress.TimeElapsedColumn(),
        )
        console = Console(stderr=True)
        with progress.Progress(
            *columns, console=console, transient=True, redirect_stdout=False
        ) as bars:
            task = bars.add_task(name, total=total)
            yield lambda: bars.advance(task)


class LogLines(Display):
    """A line for each long phase, for logs."""

    @contextmanager
    def phase(self, name: str, total: int | None) -> Iterator[Advance]:
        start = time.perf_counter()
        yield lambda: None
        if (seconds := time.perf_counter() - start) >= _WORTH_A_LINE:
            click.echo(f"{name}: {seconds:.1f} s", err=True)


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show phases as bars or as lines, unless the caller has a display of its own."""
    token = display.set(display.get(Bars() if sys.stderr.isatty() else LogLines()))
    try:
        yield
    finally:
        display.reset(token)


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each warning once, without a source line, and last the notes that no summary took."""
    seen = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if str(message) not in seen:
            seen.add(str(message))
            print(f"Warning: {printable(str(message))}", file=sys.stderr)

    with warnings.catch_warnings(), noting():
        warnings.simplefilter("always", DistLPWarning)
        warnings.showwarning = show
        try:
            yield
        except SystemExit as end:  # click ends every command so
            if not end.code:
                for text in take_notes():
                    print(f"Note: {printable(text)}", file=sys.stderr)
            raise
