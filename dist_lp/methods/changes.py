"""What an update has changed for the methods that propagate labels."""

import numpy as np

from dist_lp.evaluation.holdout import can_hold_out
from dist_lp.evaluation.kinds import weighed
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.graph.links import edge_count
from dist_lp.ids import as_ids, find
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import distinct
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.reach import find_components, update_components
from dist_lp.propagation.region import ChangedRows, most_entries
from dist_lp.propagation.state import FEW_LABELS, Change, LabelState, Solution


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
    version = LabelState.put(version, changed=LabelState.of(base).changed + share)
    version, stale = _carry_columns(version, old, given)
    clamps_moved = base.solve.method == "harmonic" and not same_slots
    if graph_changed or clamps_moved or LabelState.of(base).prior:
        stale = list(range(len(given.classes)))
    return version, Change(base, stale, slots, same_reach, named)


def _share_of_labels(old: GivenLabels, new: GivenLabels) -> float:
    """Any change counts as a whole one among a few labels, or to or from a single class."""
    count, fewer = changed_labels(old, new), min(len(old.slots), len(new.slots))
    if count and (fewer < FEW_LABELS or can_hold_out(old) != can_hold_out(new)):
        return 1.0
    return count / max(fewer, 1)


def changed_labels(old: GivenLabels, new: GivenLabels) -> int:
    """Count the labels that are new, gone or different."""
    if not len(old.slots):
        return len(new.slots)
    places = np.searchsorted(old.slots, new.slots).clip(max=len(old.slots) - 1)
    is_kept = old.slots[places] == new.slots
    columns = find(as_ids(old.classes), as_ids(new.classes))[new.columns]
    if old.nodes < len(old.slots) or new.nodes < len(new.slots):  # some have several labels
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


def _carry_columns(
    version: Version, old: GivenLabels, new: GivenLabels
) -> tuple[Version, list[int]]:
    """Renumber the stored scores for the classes of `new`. Also list Y's changed columns."""
    before = find(as_ids(old.classes), as_ids(new.classes))  # by new column: the old one, or -1
    renumbering = {int(was): column for column, was in enumerate(before) if was >= 0}
    if list(renumbering.items()) != [(column, column) for column in range(len(old.classes))]:
        version = version.with_blocks(version.column(Field.SCORES).renumbered(renumbering))
    sums = [len(old.classes)] if version.solve.keep_top else []  # the column after the classes
    solution = Solution.of(version).renumbered([*before.tolist(), *sums])

    count = len(old.classes) + 1
    old_keys = old.slots.astype(np.int64) * count + old.columns + 1  # rising, as the entries are
    new_keys = new.slots.astype(np.int64) * count + before[new.columns] + 1
    places = np.searchsorted(old_keys, new_keys).clip(max=len(old_keys) - 1)
    same = (old_keys[places] == new_keys) & (old.weights[places] == new.weights)
    unchanged = np.bincount(new.columns[same], minlength=len(new.classes))
    stale = (unchanged != new.counts()) | (unchanged != old.counts()[before])
    return solution.on(version), np.flatnonzero(stale).tolist()
