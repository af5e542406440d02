"""How the methods that propagate given labels fit a graph, and take a change."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.errors import warn
from dist_lp.evaluation.accuracy import accuracy_facts, probed_accuracy, warn_of_weak_labels
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS, entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.methods.base import SEEN_BY_MODELS, Method
from dist_lp.methods.given import carry_columns
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.records import Solution
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import Change
from dist_lp.propagation.model_solve import solve_model
from dist_lp.propagation.reach import find_components, update_components
from dist_lp.propagation.region import ChangedRows, most_entries
from dist_lp.results import status_counts


def solve(
    work: Work, method: Method, given: GivenLabels, change: Change | None = None
) -> tuple[Version, dict[str, Any]]:
    """Store the labels and their scores. Returns the facts that every summary has."""
    version = given.write(work.draft, method.version)
    if not version.column(Field.COMPONENT):
        version = find_components(work, version)
    before, options = version.calibration, version.asked
    if options.method == AUTO or options.numeric or version.array_names("model_"):
        version, change = _with_choice(work, version, given, change)
        version, facts = _solve_and_blend(work, replace(method, version=version), given, change)
    else:
        version, facts = solve_model(work, version, given, options, change)
    learns = options.method == AUTO and options.is_plain
    if change is None and version.column(Field.DESCRIBED) and not learns:
        warn(
            "Beside edges, the features have no effect unless --method is auto, without "
            "--multi-label and --keep-top. They are stored for a later `dist-lp recompute`."
        )
    is_measured = change is None or version.calibration != before
    if is_measured and not (options.numeric or options.multi_label):
        if not version.learned.weights:
            version = replace(version, calibration=probed_accuracy(work, version, given))
        warn_of_weak_labels(version, given)
    return version, {
        **({} if options.numeric else accuracy_facts(version.calibration)),
        "edges": entry_count(version) // 2,
        "classes": len(given.classes),
        "labels": len(given.slots),
        "recall": version.search.recall,
        **facts,
    }


def _with_choice(
    work: Work, version: Version, given: GivenLabels, change: Change | None
) -> tuple[Version, Change | None]:
    """Choose a candidate unless the last choice holds. A new one is solved from zero."""
    from dist_lp.learning import blend, choice

    work.reserve(LEARNING_RESERVE, "Work with learned models")
    if change is None:
        version = blend.without_models(version)
    if version.asked.method != AUTO and not version.solve.numeric:
        return version, change
    if not choice.choice_holds(version, given):
        version = replace(
            version.without_columns(*owned_by(Owner.PROPAGATION)), solution=Solution()
        )
        return choice.chosen(work, blend.without_models(version), given), None
    is_resumed = change is None and bool(version.column(Field.SCORES))  # with a choice just made
    if is_resumed or blend.has_models(version):
        return version, change
    return choice.revised(work, version, given), change


def _solve_and_blend(
    work: Work, method: Method, given: GivenLabels, change: Change | None
) -> tuple[Version, dict[str, Any]]:
    """Solve, and store the blend if one was chosen."""
    from dist_lp.learning import blend

    version, learned = method.version, method.version.learned
    version, facts = solve_model(
        work, version, given, version.solve, change, calibrate=not learned.weights
    )
    version = blend.with_models(work, version, given)
    if learned.weights and change is None:
        version = blend.with_estimates(work, version, given)
    if learned.weights:
        unreached = blend.count_silent(work, version) if facts["statuses"]["unreached"] else 0
        facts["statuses"] = status_counts(version.nodes, len(given.slots), unreached)
        facts["weights"] = dict(learned.weights)
    if learned.auto:
        facts |= {"chosen": learned.chosen, "candidates": list(learned.candidates)}
    return version, facts


def resume(
    work: Work, base: Version, method: Method, given: GivenLabels, named: Array
) -> tuple[Version, dict[str, Any]]:
    version, change = change_of(work, base, method.version, given, named)
    old, slots = GivenLabels.read(base), change.slots
    if version.learned.weights:
        from dist_lp.learning import blend

        if version.changed_blocks(base, SEEN_BY_MODELS):
            version = blend.after_change(work, base, version, slots)
        if not all(map(np.array_equal, vars(old).values(), vars(given).values())):
            version = blend.without_models(version)
    return solve(work, replace(method, version=version), given, change)


def change_of(
    work: Work, base: Version, version: Version, given: GivenLabels, named: Array
) -> tuple[Version, Change]:
    """`named` are the slots that the update labels, unlabels or removes."""
    old, graph_changed = GivenLabels.read(base), bool(version.changed_blocks(base, GRAPH_FIELDS))
    slots: Array | None = distinct(named)
    same_slots = same_reach = np.array_equal(old.slots, given.slots)
    if graph_changed:
        rows = ChangedRows.between(base, version, most_entries(version, work.plan))
        if rows is not None and (mended := update_components(work, version, rows)):
            version, moved = mended
            slots = distinct(np.concatenate([named, rows.slots, moved]))
            same_reach &= bool((moved >= base.slots).all())
        else:
            version, slots, same_reach = find_components(work, version), None, False
    version, stale = carry_columns(version, old, given)
    clamps_moved = base.solve.method == "harmonic" and not same_slots
    if graph_changed or clamps_moved or base.prior_classes:
        stale = list(range(len(given.classes)))
    return version, Change(base, stale, slots, same_reach)
