"""A summary's facts in words, for a terminal or a notebook."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any

from dist_lp.config.fields import flag
from dist_lp.config.resources import format_size
from dist_lp.errors import printable

_SHOWN_COLUMNS = 5
_SHOWN_RECORDS = 20
_SIZES = ("nodes", "edges", "classes", "labels")
# Shown under another heading, or left to --json.
_UNSHOWN = (
    *("version", "operation", "blocks", "blocks_written", "bytes_written", "rebalanced"),
    *("sweeps", "pushed_sweeps", "errors_by_sweep", "converged", "error", "recall"),
    *("estimated_accuracy", "estimated_accuracy_interval", "baseline_accuracy", "held_out"),
    *("estimated_r2", "estimated_micro_f1", "candidates", "weights"),
    *("prior_interval", "walk_weight", "objective", "gap", "steps", "shards", "shard_rows"),
)


def spelled(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.4g}"
    if isinstance(value, Mapping):
        return ", ".join(
            f"{name.replace('_', ' ')} {spelled(item)}" for name, item in value.items()
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(spelled, value))
    return f"{value:,}" if isinstance(value, int) else "" if value is None else str(value)


def summary_rows(facts: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Describe a run or a version: first how good its answers are."""
    yield from _quality(facts)
    hidden: tuple[str, ...] = _UNSHOWN if "operation" in facts else ("version",)
    if "statuses" in facts:
        hidden += _SIZES
        yield "size", ", ".join(f"{facts[n]:,} {n}" for n in _SIZES if (facts.get(n) or 0) > 1)
    if facts.get("converged") is False and "sweeps" in facts:
        yield "solve", f"ABOVE THE TOLERANCE after {facts['sweeps']:,} sweeps"
    for name, value in facts.items():
        if name not in hidden and value is not None:
            yield from _described(name, value, facts)


def with_intervals(facts: Mapping[str, Any]) -> dict[str, Any]:
    """Spell each figure together with its interval."""
    shown = {name: value for name, value in facts.items() if not name.endswith("_interval")}
    for name, value in shown.items():
        if value is not None and (ends := facts.get(f"{name}_interval")):
            shown[name] = f"{value:.3f} ({ends[0]:.3f} to {ends[1]:.3f})"
    return shown


def rows_html(rows: Iterable[Sequence[Any]], headers: Iterable[str] = ()) -> str:
    """Return a table in which every cell is text."""

    def line(tag: str, cells: Iterable[Any]) -> str:
        texts = (escape(printable(spelled(cell))) for cell in cells)
        opening = f'<{tag} class="tex2jax_ignore mathjax_ignore" style="text-align: left">'
        return "<tr>" + "".join(f"{opening}{text}</{tag}>" for text in texts) + "</tr>"

    return "<table>" + line("th", headers) + "".join(line("td", row) for row in rows) + "</table>"


def records_html(records: Sequence[Mapping[str, Any]]) -> str:
    shown = [with_intervals(record) for record in records[:_SHOWN_RECORDS]]
    names = list(dict.fromkeys(name for record in shown for name in record))
    rows = ([cell(name, record.get(name)) for name in names] for record in shown)
    more = len(records) - len(shown)
    return rows_html(rows, names) + (f"<p>and {more:,} more</p>" if more else "")


def cell(name: str, value: Any) -> Any:
    """Users' own ids and labels are shown as they are, even if they are numbers."""
    return str(value) if name in ("id", "label", "rival") and value is not None else value


def _quality(facts: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    basis = f", on {facts['held_out']:,} held-out labels" if facts.get("held_out") else ""
    if (accuracy := facts.get("estimated_accuracy")) is not None:
        low, high = facts["estimated_accuracy_interval"]
        figure = f"about {accuracy:.0%} ({low:.0%} to {high:.0%})"
        if facts.get("baseline_accuracy") is not None:
            figure += f" against {facts['baseline_accuracy']:.0%} for the commonest class"
        yield "accuracy", figure + basis
    elif "estimated_accuracy" in facts:
        yield "accuracy", "not estimated"
    for name, heading in (("estimated_r2", "R²"), ("estimated_micro_f1", "micro-F1")):
        if facts.get(name) is not None:
            yield heading, f"about {facts[name]:.2f}{basis or ', on held-out labels'}"


def _described(name: str, value: Any, facts: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    if "bytes" in name:
        yield name.replace("bytes", "").replace("_", " ").strip(), format_size(value)
    elif name == "inputs":
        yield from ((f"{account['kind']} read", _account(account)) for account in value)
    elif name == "columns" and isinstance(value, Mapping):
        yield from _columns(value)
    elif name == "edge_kinds":
        yield from _edge_kinds(value)
    elif name == "notes":
        yield from (("note", text) for text in value)
    elif name == "seconds":
        yield "time", f"{sum(value.values()):.1f} s"
    elif name == "chosen" and len(facts.get("weights", ())) > 1:
        yield name, f"{value} of {', '.join(facts['weights'])}"
    elif name == "prior" and (ends := facts.get("prior_interval")):
        yield name, f"about {value:.1%} ({ends[0]:.1%} to {ends[1]:.1%}) of the unlabelled rows"
    elif name == "changes":
        yield name, {change: count for change, count in value.items() if count} or "none"
    elif name == "options":
        yield name, " ".join(_flags(value))
    else:
        yield name.replace("_", " "), cell(name, value)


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


def _edge_kinds(kinds: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """List the commonest kinds. Edges that have only directions are of the kind None."""
    for place, facts in enumerate(kinds[:_SHOWN_RECORDS]):
        worth = spelled({name: facts[name] for name in facts if name.startswith("worth")})
        if facts["kind"] is None:
            yield "directions", worth
        else:
            line = f"{facts['kind']}: weight {facts['weight']:.2g}, {worth}"
            yield "" if place else "kinds of edge", line
    if len(kinds) > _SHOWN_RECORDS:
        yield "", f"and {len(kinds) - _SHOWN_RECORDS:,} more"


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
