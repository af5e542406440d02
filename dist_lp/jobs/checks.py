"""A job's checks, which a version must pass before it is committed or exported."""

from typing import Any

from dist_lp.errors import DistLPError, OptionError
from dist_lp.execution.work import Work
from dist_lp.export.diff import commonest_changes, diff
from dist_lp.jobs.spec import Checks
from dist_lp.model.version import Version
from dist_lp.operations.evaluate import evaluate
from dist_lp.operations.session import Session

_COMMONEST_FLIPS = 5
_FAILURES = {
    "max_changed": "{value:.2%} of the labels changed",
    "max_removed": "{value:.2%} of the nodes are gone",
    "max_edges_removed": "{value:.2%} of the edges are gone",
    "max_unreached": "{value:.2%} of the nodes are unreached",
    "min_accuracy": "the estimated accuracy is {value:.3f}",
    "max_accuracy_drop": "the estimated accuracy fell by {value:.3f}",
    "converged": "the solve did not converge",
}


class CheckError(DistLPError):
    """A result failed one of its job's checks."""

    exit_status = 1


def changes_between(work: Work, old: Version, new: Version) -> dict[str, Any]:
    """Count the labels, nodes and edges that differ, and list the commonest changes of label."""
    with work.phase("check"):
        counts, table = diff(work, old, new)
    edges = {"edges_before": old.summary.get("edges"), "edges_after": new.summary.get("edges")}
    flips = commonest_changes(table, _COMMONEST_FLIPS)
    commonest = [{name: flip[name] for name in ("old", "new", "nodes")} for flip in flips]
    return {**counts, **(edges if all(edges.values()) else {}), "commonest": commonest}


def measure(
    checks: Checks, session: Session, old: Version | None, new: Version, changes: dict[str, Any]
) -> dict[str, Any]:
    """Return each check that applies, with the value found, its limit, and whether it passed.

    `changes` is the result of `changes_between`, or empty if there is nothing to compare with.
    """
    values: dict[str, float] = {}
    if changes:
        compared, removed = changes["compared"], changes["removed"]
        values["max_changed"] = changes["changed"] / max(1, compared)
        values["max_removed"] = removed / max(1, compared + removed)
    if "edges_before" in changes:
        values["max_edges_removed"] = max(0, 1 - changes["edges_after"] / changes["edges_before"])
    if checks.max_unreached is not None:
        values["max_unreached"] = new.summary["statuses"]["unreached"] / new.nodes
    if checks.min_accuracy is not None or checks.max_accuracy_drop is not None:
        values["min_accuracy"] = _accuracy(session, new)
    if checks.max_accuracy_drop is not None and old is not None:
        values["max_accuracy_drop"] = _accuracy(session, old) - values["min_accuracy"]
    results = {
        name: {"value": value, "limit": limit, "passed": _passes(name, value, limit)}
        for name, value in values.items()
        if (limit := getattr(checks, name)) is not None
    }
    if checks.converged:
        converged = new.summary["converged"]
        results["converged"] = {"value": converged, "limit": True, "passed": converged}
    return results


def enforce(results: dict[str, Any]) -> None:
    """Raise CheckError if any of the results of `measure` has failed."""
    failed = [
        _FAILURES[name].format(**found)
        + ("" if name == "converged" else f", and {name} is {found['limit']:g}")
        for name, found in results.items()
        if not found["passed"]
    ]
    if failed:
        raise CheckError(
            f"A check failed: {'; '.join(failed)}. Nothing was committed or exported. Look at the "
            "inputs. If they are right, run once with --force, or change [checks]."
        )


def _passes(name: str, value: float, limit: float) -> bool:
    return bool(value >= limit if name.startswith("min_") else value <= limit)


def _accuracy(session: Session, version: Version) -> float:
    """Return what `evaluate` estimates: the accuracy, or its like for this kind of answer."""
    figures = evaluate(session, version, None, {})
    for name in ("accuracy", "r2"):
        if figures.get(name) is not None:
            return float(figures[name])
    raise OptionError("This store has no estimate of its accuracy. Take that out of [checks].")
