"""How the methods that propagate given labels fit a graph, and take a change."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO
from dist_lp.errors import note
from dist_lp.evaluation.accuracy import (
    accuracy_facts,
    note_weak_labels,
    propagation_accuracy,
    r2_facts,
)
from dist_lp.evaluation.confidence import confidences
from dist_lp.evaluation.holdout import STORED, can_hold_out
from dist_lp.evaluation.kinds import kind_facts, weighed
from dist_lp.execution.plan import LEARNING_RESERVE
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.graph.links import edge_count
from dist_lp.ids import as_ids, find
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.methods.base import SEEN_BY_MODELS, Method
from dist_lp.methods.given import carry_columns
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.local import Change
from dist_lp.propagation.model_solve import solve_model
from dist_lp.propagation.reach import find_components, update_components
from dist_lp.propagation.readout import ReadOut
from dist_lp.propagation.region import ChangedRows, most_entries
from dist_lp.propagation.state import FEW_LABELS, Calibration, LabelState, Learned, Solution
from dist_lp.results import Status, status_counts

# The share of the labels and the graph that updates may change before each is due.
_MEASURE_AGAIN, _CHOOSE_AGAIN = 0.05, 0.2
_CONFIDENCE_SAMPLE = 2000


def solve(
    work: Work, method: Method, given: GivenLabels, change: Change | None = None
) -> tuple[Version, dict[str, Any]]:
    """Store the labels and their scores. Returns the facts that every summary has."""
    version = given.write(work.draft, method.version.without_arrays(STORED))
    if change is None:
        version = weighed(work, version, given)
    if not version.column(Field.COMPONENT):
        version = find_components(work, version)
    options, is_fit = version.asked, change is None
    is_due = options.method == AUTO and (is_fit or not _choice_holds(version, change))
    if is_due or options.numeric or Learned.of(version).weights or version.array_names("model_"):
        version, change = _with_choice(work, version, given, change)
        version, facts = _solve_and_blend(work, version, given, change)
    else:
        version, facts = solve_model(work, version, given, version.solve, change)
    if is_fit and version.column(Field.DESCRIBED) and (options.method != AUTO or options.keep_top):
        note("Beside edges, the features count only under --method auto, without --keep-top.")
    if not options.numeric:
        if not Learned.of(version).weights and (change is None or _is_stale(version)):
            found = propagation_accuracy(work, version, given, is_probed=change is None)
            version = found.on(version)
        if Calibration.of(version).random_labels:
            mean = _mean_confidence(work, version, given)
            found = replace(Calibration.of(version), mean_confidence=mean)
            version = found.on(version)
        note_weak_labels(version, given)
    figures = r2_facts(version) if options.numeric else accuracy_facts(version)
    facts |= kind_facts(work, version, given)
    return version, figures | facts | _choice_facts(version, next(iter(figures.values())))


def _mean_confidence(work: Work, version: Version, given: GivenLabels) -> float | None:
    """Return the mean confidence of some unlabelled nodes."""
    slots = np.arange(0, version.slots, 1 + version.slots // _CONFIDENCE_SAMPLE)
    slots = slots[~np.isin(slots, given.slots) & (version.column(Field.RANK).rows(slots) >= 0)]
    if not len(slots):
        return None
    return float(work.runtime.call(_confidences, Selection(version, slots), given).mean())


def _confidences(rows: Selection, given: GivenLabels) -> Array:
    version = rows.version
    if Learned.of(version).weights:
        from dist_lp.learning.blend import Blend

        return Blend(version, given).estimates(rows)[1]
    readout = ReadOut.of(version)
    judgement = readout.judge(rows)
    found = confidences(Calibration.of(version), judgement.margins, readout.purities(rows), None)
    return np.where(judgement.statuses == Status.PREDICTED, found, 0)


def _is_stale(version: Version) -> bool:
    """Tell whether the version's figures need measuring: they are old, or were dropped."""
    found = Calibration.of(version)
    is_lacking = not (found.curve or Learned.of(version).weights)
    return is_lacking or LabelState.of(version).changed - found.measured_at >= _MEASURE_AGAIN


def _choice_holds(version: Version, change: Change | None) -> bool:
    if change is None:
        return bool(version.column(Field.SCORES))  # it resumes, with a choice that was just made
    return LabelState.of(version).changed - Learned.of(version).made_at < _CHOOSE_AGAIN


def _with_choice(
    work: Work, version: Version, given: GivenLabels, change: Change | None
) -> tuple[Version, Change | None]:
    """Choose a candidate unless the last choice holds. A new propagation is solved from zero."""
    from dist_lp.learning import blend, choice

    work.reserve(LEARNING_RESERVE, "Work with learned models")
    if change is None:
        version = blend.without_models(version)
    if version.asked.method != AUTO and not version.solve.numeric:
        return version, change
    learned, before = Learned.of(version), version.solve
    if not _choice_holds(version, change):
        version = choice.chosen(work, blend.without_models(version), given)
        if change is None or version.solve != before:
            version = version.without_columns(*owned_by(Owner.PROPAGATION))
            return Solution().on(version), None
    elif learned.weights and _is_stale(version) and can_hold_out(given):
        version = choice.measured_again(work, blend.without_models(version), given)
    return version, change


def _solve_and_blend(
    work: Work, version: Version, given: GivenLabels, change: Change | None
) -> tuple[Version, dict[str, Any]]:
    """Solve, and store the blend if one was chosen."""
    from dist_lp.learning import blend

    weights = Learned.of(version).weights
    version, facts = solve_model(work, version, given, version.solve, change, calibrate=not weights)
    version = blend.with_models(work, version, given)
    if weights and change is None:
        version = blend.with_estimates(work, version, given)
    if weights:
        unreached = blend.count_silent(work, version) if facts["statuses"]["unreached"] else 0
        facts["statuses"] = status_counts(version.nodes, len(given.slots), unreached)
        facts["weights"] = dict(weights)
    return version, facts


def _choice_facts(version: Version, figure: float | None) -> dict[str, Any]:
    """The winner's score is the summary's one figure."""
    learned = Learned.of(version)
    if version.asked_method != AUTO:
        return {}
    candidates = [
        {**entry, "score": figure} if entry["name"] == learned.chosen and figure else entry
        for entry in learned.candidates
    ]
    return {"chosen": learned.chosen, "candidates": candidates}


def resume(
    work: Work, base: Version, method: Method, given: GivenLabels, named: Array
) -> tuple[Version, dict[str, Any]]:
    """`named` are the slots that the update labels, unlabels or removes."""
    version, change = change_of(work, base, method.version, given, named)
    if Learned.of(version).weights:
        from dist_lp.learning import blend

        old = GivenLabels.read(base)
        if version.changed_blocks(base, SEEN_BY_MODELS):
            version = blend.after_change(work, base, version, change.slots)
        if (count := _changed_labels(old, given)) and not blend.outlasts(
            version, old, given, count
        ):
            version = blend.without_models(version)
    return solve(work, replace(method, version=version), given, change)


def change_of(
    work: Work, base: Version, version: Version, given: GivenLabels, named: Array
) -> tuple[Version, Change]:
    """Bring the components, the order of the scores and `changed` in line with an update."""
    version = weighed(work, version, given)
    old, graph_changed = GivenLabels.read(base), bool(version.changed_blocks(base, GRAPH_FIELDS))
    slots: Array | None = distinct(named)
    same_slots = same_reach = np.array_equal(old.slots, given.slots)
    share = _share_of_labels(old, given)
    if graph_changed:
        rows = ChangedRows.between(base, version, most_entries(version, work.plan))
        share += _share_of_graph(base, version, None if rows is None else rows.slots)
        if rows is not None and (mended := update_components(work, version, rows)):
            version, moved = mended
            slots = distinct(np.concatenate([named, rows.slots, moved]))
            same_reach &= bool((moved >= base.slots).all())
        else:
            version, slots, same_reach = find_components(work, version), None, False
    if version.edge_schema.amounts:  # a repeated edge leaves W as it is, but not the edge features
        share += abs(edge_count(version) - edge_count(base)) / max(1, edge_count(base))
    version, stale = carry_columns(
        LabelState.put(version, changed=LabelState.of(base).changed + share), old, given
    )
    clamps_moved = base.solve.method == "harmonic" and not same_slots
    if graph_changed or clamps_moved or LabelState.of(base).prior:
        stale = list(range(len(given.classes)))
    return version, Change(base, stale, slots, same_reach)


def _share_of_labels(old: GivenLabels, new: GivenLabels) -> float:
    """Any change counts as a whole one among a few labels, or to or from a single class."""
    count, fewer = _changed_labels(old, new), min(len(old.slots), len(new.slots))
    if count and (fewer < FEW_LABELS or can_hold_out(old) != can_hold_out(new)):
        return 1.0
    return count / max(fewer, 1)


def _changed_labels(old: GivenLabels, new: GivenLabels) -> int:
    """Count the labels that are new, gone or different."""
    if not len(old.slots):
        return len(new.slots)
    places = np.searchsorted(old.slots, new.slots).clip(max=len(old.slots) - 1)
    is_kept = old.slots[places] == new.slots
    columns = find(as_ids(old.classes), as_ids(new.classes))[new.columns]
    if (np.diff(old.slots) == 0).any() or (np.diff(new.slots) == 0).any():  # nodes have several
        width = np.int64(len(old.classes) + 1)
        return len(np.setxor1d(width * old.slots + old.columns, width * new.slots + columns))
    same = is_kept & (old.columns[places] == columns) & (old.weights[places] == new.weights)
    if old.values is not None:
        same &= old.values[places] == new.values
    return len(old.slots) + len(new.slots) - int(is_kept.sum()) - int(same.sum())


def _share_of_graph(base: Version, version: Version, slots: Array | None) -> float:
    """Return the nodes' mean relative change of degree. Only `slots` differ, if they are given."""
    blocks, total = version.changed_blocks(base, [Field.DEGREE]), 0.0
    parts = (Selection.of_block(version, block) for block in blocks)
    for rows in parts if slots is None else [Selection(version, slots)]:
        after, before = rows.read(Field.DEGREE), np.zeros(len(rows))
        existed = rows.slots < base.slots
        before[existed] = base.column(Field.DEGREE).rows(rows.slots[existed])
        total += float(np.sum(np.abs(after - before) / np.maximum(after, before).clip(1e-30)))
    return total / max(1, min(base.nodes, version.nodes))
