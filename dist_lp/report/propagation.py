"""The parts of the page that describe label propagation."""

from xml.etree.ElementTree import Element

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import CONFIDENCE, Method
from dist_lp.model.version import Version
from dist_lp.report import charts
from dist_lp.report.counts import BINS, DECADES, ClassCounts
from dist_lp.report.markup import Child, facts, named, percent, section, table, tag
from dist_lp.results import Status

_MEANINGS = {
    "given": "The label came with the input.",
    "certain": "About the arithmetic only: the exact solution gives this label. It may be wrong.",
    "uncertain": "The best guess: the error bound is too wide to prove it.",
    "estimated": "Estimated from the given numbers.",
    "scored": "Ranked from the labels that reach it.",
    "unreached": "No path leads to any given label.",
}
_OF_BLEND = {
    "uncertain": "The blend's best guess. Nothing is proved of a learned model.",
    "unreached": "Neither a given label nor a feature says anything of it.",
}


def headlines(target: Method, tally: ClassCounts) -> list[tuple[str, Child]]:
    version = target.version
    names = ["nodes", "edges", *["classes"] * target.has_scores, "labels"]
    counts, mean = {n: version.summary[n] for n in names}, _mean(tally, np.arange(len(tally.names)))
    last = target.headline() or (f"Mean {target.confidence_name}", mean)
    accuracy = version.calibration.accuracy
    first = [] if accuracy is None else [("Estimated accuracy", f"{accuracy:.0%}")]
    return [*first, *((name.capitalize(), f"{count:,}") for name, count in counts.items()), last]


def sections(target: Method, tally: ClassCounts) -> list[Element]:
    version, measure = target.version, target.confidence_name
    return [
        _statuses(target, tally),
        *([_candidates(version, target.score_name)] if version.learned.candidates else []),
        *([_confidence(version, measure, tally)] if measure else []),
        _convergence(version),
        _classes(target, tally),
    ]


def _candidates(version: Version, score: str) -> Element:
    learned = version.learned
    ranked = sorted(learned.candidates, key=lambda candidate: -candidate["score"])
    rows = [(candidate["name"], f"{candidate['score']:.3f}") for candidate in ranked]
    members = f" of {', '.join(learned.weights)}" if len(learned.weights) > 1 else ""
    note = f"Tried on {learned.labels:,} held-out labels. Chosen: {learned.chosen}{members}."
    return section("candidates", "Candidates", note, table(("Candidate", score), rows, (1,)))


def _mean(tally: ClassCounts, classes: Array) -> str:
    predicted = tally.histogram[classes].sum()
    if not predicted:
        return "–"
    mean = tally.confidence[classes].sum() / predicted
    return f"{mean:.2f}" if mean >= 0.1 else f"{mean:.4f}"


def _statuses(target: Method, tally: ClassCounts) -> Element:
    version = target.version
    parts, nodes = target.by_status(tally.statuses.sum(axis=0)), version.nodes
    meanings = _MEANINGS | (_OF_BLEND if version.learned.chosen == "blend" else {})
    rows = [
        (charts.key(name, name), f"{count:,}", percent(count / nodes), meanings[name])
        for name, count in parts.items()
    ]
    listed = table(("Status", "Nodes", "Share", ""), rows, (1, 2))
    note = "What is known of each node's label."
    return section("statuses", "Statuses", note, charts.bar(parts, nodes, 22), listed)


def _confidence(version: Version, measure: str, tally: ClassCounts) -> Element:
    counts = tally.histogram.sum(axis=0)
    if not counts.any():
        return section("confidence", measure.capitalize(), "No label was predicted.", wide=False)
    if measure != CONFIDENCE:
        note = "Of the scored nodes. A score ranks labels, and is no probability."
        chart = charts.histogram({"scored": counts}, measure, DECADES)
        return section("confidence", measure.capitalize(), note, chart, wide=False)
    note = "Of the predicted labels. No given label was held out to calibrate it."
    calibrated = version.learned if version.learned.weights else version.calibration
    if held_out := calibrated.labels:
        note = f"Of the predicted labels, calibrated on {held_out:,} held-out given ones."
    ranges = {"Under 0.5": counts[: BINS // 2], "0.9 or more": counts[BINS * 9 // 10 :]}
    shares = facts(
        (name, f"{part.sum():,} ({percent(part.sum() / counts.sum())})")
        for name, part in ranges.items()
    )
    chart = charts.histogram({"certain": counts}, measure)
    return section("confidence", measure.capitalize(), note, chart, shares, wide=False)


def _convergence(version: Version) -> Element:
    summary, tolerance = version.summary, version.solve.tol
    errors = [error for error in summary["errors_by_sweep"] if error > 0]
    note, chart = "The run that made this version recorded no sweep.", None
    if errors:
        note = "The proven bound on the scores' relative error."
        if version.solve.keep_top:
            note += " Their sum is solved first, and then the first classes."
        elif len(errors) < 0.9 * summary.get("sweeps", 0):
            note += " Not every sweep is shown."
        each_sweep = len(errors) < 100 or len(errors) >= summary.get("sweeps", 0)
        chart = charts.error_curve(errors, tolerance, "sweep" if each_sweep else "recorded step")
    reached = "reached" if summary["converged"] else tag("span", "missed", class_="alarm")
    outcome = facts(
        [
            (f"Tolerance {tolerance:g}", reached),
            ("Error bound", f"{summary['error']:.2g}"),
            ("Sweeps in all", f"{summary['sweeps']:,}" if "sweeps" in summary else None),
        ]
    )
    return section("convergence", "Convergence", note, chart, outcome, wide=False)


def _classes(target: Method, tally: ClassCounts) -> Element:
    def row(name: Child, classes: Array, drawn: bool = True) -> list[Child]:
        counts = tally.statuses[classes].sum(axis=0)
        picture = charts.bar(target.by_status(counts), tally.sizes.max()) if drawn else None
        sizes = f"{counts.sum():,}", percent(counts.sum() / target.version.nodes)
        return [name, picture, *sizes, f"{counts[Status.GIVEN]:,}", _mean(tally, classes)]

    rows = [
        [*row(named(tally.names[column]), np.array([column])), _closest(tally, place)]
        for place, column in enumerate(tally.shown)
    ]
    note = "Largest first."
    if not target.has_one_class:
        note += " A node counts once, under its best label."
    if len(hidden := tally.hidden):
        rows.append([*row(tag("em", f"{len(hidden):,} more"), hidden, drawn=False), None])
        note += f" The median size is {np.median(tally.sizes):,.0f}."
    mean = (target.confidence_name or "").capitalize()
    headers = ("Class", "", "Nodes", "Share", "Given", mean, "Borders most on")
    if target.classes_in_order:
        listed = table(("Range", *headers[1:5]), [own[:5] for own in rows], (2, 3, 4))
        return section("classes", "Values", "The nodes in each range of values.", listed)
    return section("classes", "Classes", note, table(headers, rows, (2, 3, 4, 5)))


def _closest(tally: ClassCounts, place: int) -> Child:
    assert tally.borders is not None
    shares = tally.borders[place].copy()
    shares[tally.shown[place]] = 0
    return named(tally.names[shares.argmax()]) if shares.any() else "–"
