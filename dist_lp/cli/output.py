"""What commands print on stdout: JSON, or the same facts for people."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import click

from dist_lp.config.fields import flag
from dist_lp.config.resources import format_size
from dist_lp.errors import printable

_TEXT_WIDTH = 80
_SHOWN_SOLVES = 3
_SHOWN_COLUMNS = 5
# Shown under another heading, or of use only to programs.
_UNSHOWN = (
    "version",
    "operation",
    "errors_by_sweep",
    "converged",
    "error",
    "pushed_sweeps",
    "blocks_written",
    "weights",
    "estimated_accuracy",
    "estimated_accuracy_interval",
    "held_out",
)


def print_json(facts: Mapping[str, Any]) -> None:
    click.echo(json.dumps(dict(facts), allow_nan=False))


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(
            f"{name.replace('_', ' ')} {spelled(item)}" for name, item in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(spelled, value))
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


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
    return print_rows(_summary_rows(facts), "  ")


def print_plan(plan: Mapping[str, Any], as_json: bool) -> None:
    if not as_json:
        click.echo("Memory plan for one process. Nothing was written.")
    print_summary({**plan, "dry_run": True} if as_json else plan, as_json)


def _summary_rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if "estimated_accuracy" in facts:
        yield "accuracy", _accuracy(facts)
    for name, value in facts.items():
        if name in _UNSHOWN or value is None:
            continue
        if "bytes" in name:
            yield name.replace("bytes", "").replace("_", " ").strip(), format_size(value)
        elif name == "inputs":
            yield from ((f"{account['kind']} read", _account(account)) for account in value)
        elif name == "columns":
            yield from _columns(value)
        elif name == "notes":
            yield from (("note", text) for text in value)
        elif name == "seconds":
            yield "time", ", ".join(f"{phase} {seconds:.2f} s" for phase, seconds in value.items())
        elif name == "sweeps" and "error" in facts:
            yield "solve", _solve(facts)
        elif name == "candidates":
            numeric = "estimated_accuracy" not in facts
            yield from _candidates(value, facts.get("weights", {}), numeric)
        elif name == "changes":
            yield name, {change: count for change, count in value.items() if count} or "none"
        elif name == "blocks" and "blocks_written" in facts:
            yield name, f"{facts['blocks_written']:,} of {value:,} changed"
        elif name == "recall":
            yield "neighbour search", f"finds {value:.1%} of the true neighbours"
        elif name == "options":
            yield name, " ".join(_flags(value))
        elif value is not False or name != "rebalanced":
            yield name.replace("_", " "), value


def _columns(columns: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """List the first few columns of each type, and those with gaps."""
    groups: dict[str, list[str]] = {}
    for title, facts in columns.items():
        groups.setdefault(f"{facts['type']} columns", []).append(title)
    gaps = [title for title, facts in columns.items() if facts.get("missing")]
    for heading, titles in (groups | {"columns with gaps": gaps}).items():
        if titles:
            more = len(titles) - _SHOWN_COLUMNS
            shown = ", ".join(titles[:_SHOWN_COLUMNS])
            yield heading, f"{shown} and {more:,} more" if more > 0 else shown


def _candidates(
    candidates: Sequence[Mapping[str, Any]], members: Iterable[str], numeric: bool
) -> Iterator[tuple[str, str]]:
    """List the best few, and every model. Propagations differ in their α."""
    ranked = sorted(candidates, key=lambda candidate: -candidate["score"])
    hidden = [candidate for candidate in ranked if "alpha" in candidate["name"]][_SHOWN_SOLVES:]
    if len(list(members)) > 1:
        yield "blend of", ", ".join(members)
    for place, candidate in enumerate(c for c in ranked if c not in hidden):
        heading = "" if place else f"held-out {'R²' if numeric else 'accuracy'}"
        yield heading, f"{candidate['score']:.3f}  {candidate['name']}"


def _accuracy(facts: Mapping[str, Any]) -> str:
    if facts["estimated_accuracy"] is None:
        return "not estimated"
    low, high = facts["estimated_accuracy_interval"]
    when = " at the last fit" if facts.get("operation") == "update" else ""
    return (
        f"about {facts['estimated_accuracy']:.0%} ({low:.0%} to {high:.0%}), "
        f"on {facts['held_out']:,} held-out labels{when}"
    )


def _solve(facts: Mapping[str, Any]) -> str:
    pushed = facts.get("pushed_sweeps")
    push = f" and a push worth {round(pushed, 3 if pushed < 1 else 1):g}" if pushed else ""
    verdict = "" if facts["converged"] else ", ABOVE THE TOLERANCE"
    return f"{facts['sweeps']:,} sweeps{push}, proven error {facts['error']:.2g}{verdict}"


def _account(account: Mapping[str, Any]) -> str:
    counts = (
        f"{account[n]:,} {n.replace('_', '-')}"
        for n in ("used", "repeated", "self_loops", "skipped")
        if account[n]
    )
    return f"{account['rows']:,} rows of {account['source']}: {', '.join(counts) or 'none used'}"


def _flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if value is not None and value is not False:
            yield flag(name) if value is True else f"{flag(name)} {value}"
