"""The whole page, and the parts that every kind of store has."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from dist_lp.about import __version__
from dist_lp.config.fields import flag
from dist_lp.methods.base import Method
from dist_lp.model.version import Version
from dist_lp.report import charts, propagation, pu
from dist_lp.report.comparison import Comparison
from dist_lp.report.counts import ClassCounts
from dist_lp.report.markup import (
    Child,
    facts,
    named,
    percent,
    plain,
    section,
    table,
    tag,
)

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_FEW_CLASSES = 7  # their borders fit half of the page
_OF_FEATURES = ("k", "weights", "gamma", "metric", "search", "scale", "pca")


def render(
    name: str,
    target: Method,
    tally: ClassCounts,
    comparison: Comparison | str,
    doubted: Sequence[Mapping[str, Any]],
) -> str:
    """Return the page of the store called `name`. `doubted` are rows of a sheet, with texts."""
    version = target.version
    kind = pu if version.kind == "pu" else propagation
    made = f"Made by {version.summary['operation']} on {version.created[:16].replace('T', ' at ')}"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{plain(name)}, version {version.number}"),
        tag("style", files("dist_lp.report").joinpath("style.css").read_text("utf-8")),
    )
    wide = len(tally.shown) > _FEW_CLASSES
    shared = (
        _borders(tally, wide),
        _changes(version, comparison, wide),
        _review(doubted),
        _options(version),
    )
    body = tag(
        "body",
        tag("h1", named(name), tag("span", f" version {version.number}")),
        tag("p", f"{made} UTC.", class_="note"),
        facts(kind.headlines(target, tally), "tiles"),
        tag("main", *kind.sections(target, tally), *shared),
        tag("footer", f"dist-lp {__version__}"),
    )
    page = tostring(tag("html", head, body, lang="en"), "unicode", method="html")
    return f"<!DOCTYPE html>\n{page}\n"


def _borders(tally: ClassCounts, wide: bool) -> Element:
    if tally.borders is None:
        return section("borders", "Borders", "This method stores no graph.", wide=wide)
    rows = [tally.names[column] for column in tally.shown]
    shares, columns = tally.borders[:, tally.shown], rows
    if len(hidden := tally.hidden):
        shares = np.column_stack([shares, tally.borders[:, hidden].sum(axis=1)])
        columns = [*rows, f"{len(hidden):,} more"]
    note = (
        "The percentage of each row's edge weight that leads to each column. Strong "
        "colours mark classes that touch."
    )
    return section("borders", "Borders", note, charts.heat_map(shares, rows, columns), wide=wide)


def _changes(version: Version, comparison: Comparison | str, wide: bool) -> Element:
    summary = version.summary
    applied = [f"{_words(name)} ({n:,})" for name, n in summary.get("changes", {}).items() if n]
    story = f" The update: {', '.join(applied)}." if applied else ""
    if "restored" in summary:
        story = f" This version restores version {summary['restored']}."
    if isinstance(comparison, str):
        return section("changes", "Changes", comparison + story, wide=wide)
    counts = comparison.counts
    share = percent(counts["changed"] / max(counts["compared"], 1))
    pairs: list[tuple[str, Child]] = [
        ("Changed label", f"{counts['changed']:,} of {counts['compared']:,} ({share})"),
        ("Nodes added", f"{counts['added']:,}"),
        ("Nodes removed", f"{counts['removed']:,}"),
    ]
    for name, (old, new) in comparison.options.items():
        pairs.append((flag(name), f"{_value(old)} → {_value(new)}"))
    rows = [
        (_label(move["old"]), _label(move["new"]), f"{move['nodes']:,}", _example(move))
        for move in comparison.moves
    ]
    moves = table(("From", "To", "Nodes", "One id"), rows, (2, 3)) if rows else None
    note = f"Since version {version.number - 1}.{story}"
    if sum(move["nodes"] for move in comparison.moves) < counts["changed"]:
        note += " The most frequent changes are listed; dist-lp diff gives them all."
    return section("changes", "Changes", note, facts(pairs), moves, wide=wide)


def _options(version: Version) -> Element:
    options: Mapping[str, Any] = version.options
    unused = _OF_FEATURES if version.source == "edges" else ("duplicates",)
    pairs = [
        (flag(name), _value(value))
        for name, value in options.items()
        if value is not None and value is not False and name not in unused
    ]
    if (recall := version.summary.get("recall")) is not None:
        pairs.append(("Recall of the search", f"{recall:.3f}"))
    return section("options", "Options", "As this version was computed.", facts(pairs))


def _example(move: Mapping[str, Any]) -> Element:
    if "text" not in move:
        return named(move["id"])
    return tag("span", named(move["id"]), " ", _text(move["text"]))


def _review(records: Sequence[Mapping[str, Any]]) -> Element | None:
    if not records:
        return None
    rows = [(named(row["id"]), _text(row["text"]), _label(row["guess1"])) for row in records]
    note = "dist-lp export --review N writes more of them, as a sheet to fill in."
    listed = table(("Id", "Text", "Guess"), rows, ())
    return section("review", "Least confident texts", note, listed)


def _text(text: str) -> Element:
    return tag("bdi", plain(text, 100), title=plain(text))


def _label(label: Any) -> Element:
    return tag("em", "no label") if label is None else named(label)


def _words(name: str) -> str:
    return name.replace("_", " ")


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "not set" if value is None else plain(value, 60)
