"""The parts of the page that describe PU learning."""

from xml.etree.ElementTree import Element

from dist_lp.methods.base import Method
from dist_lp.model.version import Version
from dist_lp.report import charts
from dist_lp.report.counts import ClassCounts
from dist_lp.report.markup import Child, percent, section, table, tag

_COLOURS = ("known", "found", "negative")


def headlines(target: Method, tally: ClassCounts) -> list[tuple[str, Child]]:
    summary = target.version.summary
    return [
        ("Known positives", f"{summary['positives']:,}"),
        ("Unlabelled rows", f"{summary['unlabelled']:,}"),
        ("Found positive", f"{summary['found']:,}"),
        ("Estimated prior" if summary["prior_interval"] else "Prior", f"{summary['prior']:.3g}"),
    ]


def sections(target: Method, tally: ClassCounts) -> list[Element]:
    version = target.version
    return [_classes(version, tally), _scores(version, tally), _convergence(version)]


def _classes(version: Version, tally: ClassCounts) -> Element:
    sizes = [version.summary["positives"], *tally.sizes[1:].tolist()]
    rows = [
        (
            charts.key(colour, name),
            charts.bar({colour: size}, max(sizes)),
            f"{size:,}",
            percent(size / sum(sizes)),
        )
        for colour, name, size in zip(_COLOURS, tally.names, sizes, strict=True)
    ]
    note = "The prior sets how many of the unlabelled rows are found positive."
    if interval := version.summary["prior_interval"]:
        note += f" It was estimated, and may lie from {interval[0]:.2g} to {interval[1]:.2g}."
    return section("classes", "Classes", note, table(("Class", "", "Rows", "Share"), rows, (2, 3)))


def _scores(version: Version, tally: ClassCounts) -> Element:
    chart = charts.histogram({"negative": tally.histogram[2], "found": tally.histogram[1]}, "score")
    keys = tag("div", *map(charts.key, _COLOURS[1:], tally.names[1:]))
    note = f"Of the unlabelled rows. The cut lies at {version.summary['threshold']:.3g}."
    return section("confidence", "Scores", note, chart, keys, wide=False)


def _convergence(version: Version) -> Element:
    summary = version.summary
    if summary["objective"] is None:
        note = "This method solves no transport problem."
        return section("convergence", "Convergence", note, wide=False)
    outcome = "converged" if summary["converged"] else tag("span", "not converged", class_="alarm")
    rows = [
        ("Outcome", outcome),
        ("Shards", f"{summary['shards']:,}"),
        ("Rows in a shard", f"{summary['shard_rows']:,}"),
        ("Most steps", f"{summary['steps']:,}"),
        ("Mean objective", f"{summary['objective']:.4g}"),
        ("Mean gap", f"{summary['gap']:.2g}"),
    ]
    note = "Of the transport problems, one for each shard."
    return section("convergence", "Convergence", note, table(("", ""), rows, (1,)), wide=False)
