"""A job's checks, which a version must pass before it is committed or exported."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_lp.config.drift import Drift
from dist_lp.errors import DistLPError, OptionError
from dist_lp.execution.work import Work
from dist_lp.export.diff import commonest_changes, diff
from dist_lp.graph.links import edge_count
from dist_lp.ids import quote
from dist_lp.jobs.spec import Checks
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.id_index import count_removed
from dist_lp.model.version import Version
from dist_lp.operations.evaluate import evaluate
from dist_lp.operations.session import Session

_MOST_REMOVED = 0.5  # by default: a greater loss is more likely an input that was cut short
_COMMONEST_FLIPS = 5
_SHOWN_COLUMNS = 20
_FAILURES = {
    "max_changed": "{value:.2%} of the labels changed",
    "max_removed": "{value:.2%} of the nodes are gone",
    "max_edges_removed": "{value:.2%} of the edges are gone",
    "max_rows_removed": "{value:.2%} of the {of} are gone",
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
    if old.summary.get("edges"):
        counts |= {
            "edges_before": old.summary["edges"],
            "edges_after": new.summary.get("edges") or 0,
        }
    flips = commonest_changes(table, _COMMONEST_FLIPS)
    commonest = [{name: flip[name] for name in ("old", "new", "nodes")} for flip in flips]
    return {**counts, "commonest": commonest}


def measure(
    checks: Checks, session: Session, work: Work, old: Version | None, new: Version
) -> dict[str, Any]:
    """Return each check that applies, with the value found, its limit, and whether it passed."""
    limits = {name: limit for name, limit in vars(checks).items() if limit is not None}
    found: dict[str, dict[str, Any]] = {}
    if old is not None:
        limits = _default_limits(checks, old, new) | limits
        found = _losses(work, old, new)
        if method_of(old).awaits_labels:  # the first labels may change every answer
            old = None
    if old is not None and "max_changed" in limits:
        with work.phase("check"):
            counts, _ = diff(work, old, new)
        found["max_changed"] = {"value": counts["changed"] / max(1, counts["compared"])}
    if "max_unreached" in limits:
        found["max_unreached"] = {"value": new.summary["statuses"]["unreached"] / new.nodes}
    if "min_accuracy" in limits or "max_accuracy_drop" in limits:
        accuracy = _accuracy(session, new)
        found["min_accuracy"] = {"value": accuracy}
        if old is not None and "max_accuracy_drop" in limits:
            found["max_accuracy_drop"] = {"value": _accuracy(session, old) - accuracy}
    if checks.converged:
        found["converged"] = {"value": new.summary.get("converged", True)}
    return {
        name: facts | {"limit": limits[name], "passed": _passes(name, facts["value"], limits[name])}
        for name, facts in found.items()
        if name in limits
    }


def _default_limits(checks: Checks, old: Version, new: Version) -> dict[str, float]:
    limits = {
        "max_removed": _MOST_REMOVED,
        "max_rows_removed": max(_MOST_REMOVED, checks.max_removed or 0),
    }
    # The number of edges that are found between rows follows the options, and no input.
    if old.source == new.source == "edges" and old.graph.k == new.graph.k:
        limits["max_edges_removed"] = _MOST_REMOVED
    return limits


def _losses(work: Work, old: Version, new: Version) -> dict[str, dict[str, Any]]:
    """Measure how much of each input is gone."""
    found: dict[str, dict[str, Any]] = {
        "max_removed": {"value": _removed_nodes(work, old, new) / old.nodes}
    }
    if old.summary.get("edges") and new.summary.get("edges") is not None:
        found["max_edges_removed"] = {"value": _fall(old.summary["edges"], new.summary["edges"])}
    before, after = work.map("check", _row_counts, [old, new])
    falls = {name: _fall(before[name], after[name]) for name in before.keys() & after.keys()}
    worst = max(sorted(falls), key=falls.__getitem__)
    return found | {"max_rows_removed": {"value": falls[worst], "of": worst}}


def _fall(before: int, after: int) -> float:
    return max(0, before - after) / max(1, before)


def _removed_nodes(work: Work, old: Version, new: Version) -> int:
    if new.summary.get("changes", {}).get("nodes_removed") == 0:
        return 0
    return count_removed(work, old, new)


def _row_counts(version: Version) -> dict[str, int]:
    """Count the rows of the inputs that can be cut short while all nodes and edges stay."""
    counts = {"labels": len(method_of(version).given.slots)}
    if not version.edge_schema.is_plain:
        counts["rows of edges"] = edge_count(version)
    for name, what in ((Field.DESCRIBED, "rows of features"), (Field.PRIOR, "prior scores")):
        if column := version.column(name):
            blocks = filter(column.has, version.blocks)
            counts[what] = sum(_filled_rows(version, name, block) for block in blocks)
    return counts


def _filled_rows(version: Version, name: str, block: int) -> int:
    rows = version.column(name).block(block, keep=False)
    present = version.column(Field.RANK).block(block)[: len(rows)] >= 0
    return int(np.count_nonzero(rows.reshape(len(rows), -1).any(axis=1) & present))


def enforce(results: dict[str, Any], drift: Mapping[str, Drift]) -> None:
    """Raise CheckError if any of the results of `measure` has failed, or a column is lost."""
    failed = [
        _FAILURES[name].format(**found) + f", and {name} is {json.dumps(found['limit'])}"
        for name, found in results.items()
        if not found["passed"]
    ]
    if any(own.is_loss for own in drift.values()):
        failed.append("a column of the features says less than it did")
    if failed:
        ranked = sorted(drift.items(), key=lambda item: not item[1].is_loss)[:_SHOWN_COLUMNS]
        listed = "; ".join(f"{quote(title)} {own.what}" for title, own in ranked)
        columns = f" Columns that drifted: {listed}." if drift else ""
        raise CheckError(
            f"A check failed: {'; '.join(failed)}.{columns} Nothing was committed or exported. "
            "Look at the inputs. If they are right, run once with --force, or change [checks]."
        )


def _passes(name: str, value: float, limit: float) -> bool:
    return bool(value <= limit if name.startswith("max_") else value >= limit)


def _accuracy(session: Session, version: Version) -> float:
    """Return what `evaluate` estimates: the accuracy, or its like for this kind of answer."""
    figures = evaluate(session, version, None, {})
    for name in ("accuracy", "r2"):
        if figures.get(name) is not None:
            return float(figures[name])
    raise OptionError("This store has no estimate of its accuracy. Take that out of [checks].")
