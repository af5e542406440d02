"""What commands print on stdout: JSON, or the same facts for people."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click

from dist_lp.errors import printable
from dist_lp.wording import spelled, summary_rows

_TEXT_WIDTH = 80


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
