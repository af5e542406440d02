"""How the methods that propagate given labels fit a graph, and take a change."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.errors import warn
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS, entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.methods.base import SEEN_BY_MODELS
from dist_lp.methods.confidence import accuracy_facts, measured
from dist_lp.methods.given import carry_columns
from dist_lp.model.records import Calibration
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import Change
from dist_lp.propagation.model_solve import solve_model
from dist_lp.propagation.reach import find_components, update_components
from dist_lp.propagation.region import ChangedRows, most_entries
from dist_lp.propagation.repeats import repeat_too_often
from dist_lp.solvers.calibration import DEFAULT_CURVE


def solve(
    work: Work, version: Version, given: GivenLabels, change: Change | None = None
) -> tuple[Version, dict[str, Any]]:
    """Store the labels and their scores. Returns the facts that every summary has."""
    version = given.write(work.draft, version)
    if not version.column("component"):
        version = find_components(work, version)
    options, held_out = version.asked, version.learned.labels
    if options.method == AUTO or options.numeric or version.column("estimates"):
        from dist_lp.methods.learning_steps import solve_and_learn

        version, facts = solve_and_learn(work, version, given, change)
    else:
        version, facts = solve_model(work, version, given, options, change)
    learns = options.method == AUTO and options.is_plain
    if change is None and version.column("described") and not learns:
        warn(
            "Beside edges, the features have no effect unless --method is auto, without "
            "--multi-label and --keep-top. They are stored for a later `dist-lp recompute`."
        )
    if change is None or version.learned.labels != held_out:
        version = measured(_drop_leaked_accuracy(work, version, given))
    return version, {
        **accuracy_facts(version),
        "edges": entry_count(version) // 2,
        "classes": len(given.classes),
        "labels": len(given.slots),
        "recall": version.search.recall,
        **facts,
    }


def _drop_leaked_accuracy(work: Work, version: Version, given: GivenLabels) -> Version:
    """Drop the leave-one-out estimate if twins have answered for the hidden labels."""
    if version.learned.weights or not work.runtime.call(repeat_too_often, version, given.slots):
        return version
    warn(
        "Many labelled rows have the same features as another labelled row, and the other rows "
        "do not. So the fit cannot estimate its accuracy. `dist-lp evaluate` can."
    )
    return replace(version, calibration=Calibration(DEFAULT_CURVE))


def resume(
    work: Work, base: Version, version: Version, given: GivenLabels, named: Array
) -> tuple[Version, dict[str, Any]]:
    """`named` are the slots that the update labels, unlabels or removes."""
    if version.column("embedding") and version.changed_blocks(base, SEEN_BY_MODELS):
        from dist_lp.learning.inputs import without_inputs

        version = without_inputs(version)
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
    return solve(work, version, given, Change(base, stale, slots, same_reach))
