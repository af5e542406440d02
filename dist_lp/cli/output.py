"""What commands print: JSON or the same facts for people, and progress and warnings on stderr."""

import json
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from dist_lp.errors import DistLPWarning, noting, printable, take_notes
from dist_lp.progress import Advance, Display, display
from dist_lp.wording import spelled, summary_rows

_TEXT_WIDTH = 80
_WORTH_A_LINE = 1.0  # seconds: in a log, shorter phases are left to the summary


def print_json(facts: Mapping[str, Any]) -> None:
    click.echo(json.dumps(dict(facts), allow_nan=False))


def shortened(text: str) -> str:
    """Return the start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= _TEXT_WIDTH else line[: _TEXT_WIDTH - 3] + "..."


def print_rows(rows: Iterable[Sequence[Any]], indent: str = "") -> None:
    """Print aligned columns. Strings stay as they are, so pass an id or a label as one."""
    cells = [[printable(spelled(cell)).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


def print_summary(facts: Mapping[str, Any], as_json: bool) -> None:
    """Print what a run did, or what a version holds."""
    if as_json:
        return print_json(facts)
    if "operation" in facts:
        click.echo(f"Version {facts['version']} ({facts['operation']})")
    return print_rows(summary_rows(facts), "  ")


def print_plan(plan: Mapping[str, Any], as_json: bool) -> None:
    if not as_json:
        click.echo("Memory plan for one process. Nothing was written.")
    print_summary({**plan, "dry_run": True} if as_json else plan, as_json)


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
