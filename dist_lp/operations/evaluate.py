"""`evaluate`: how often a version is right, by hold-out or by the truth, and against another."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.calls import HoldOutOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, OptionError
from dist_lp.evaluation.figures import paired_figures
from dist_lp.evaluation.holdout import HoldOut, refuse_leak
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, as_ids, find, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts
from dist_lp.methods.choice import method_of
from dist_lp.model.nodes import ids_at, input_order, slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.operations.session import Session
from dist_lp.operations.versions import heading
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.roles.meaning import spelled_like
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds


def evaluate(session: Session, version: Version, truth: Any, options: Mapping[str, Any]) -> Facts:
    work, method = session.reading(version), method_of(version)
    if truth is not None:
        slots, labels = _read_truth(session, version, truth, version.reading.changed(options))
        return heading(version) | method.against(slots, labels)
    hold = session.trying if method.holds_out_in_store else session.holding_out
    with hold(work, version) as work:
        return heading(version) | method.held_out(work, HoldOutOptions.pick(options).folds)


def compare(
    session: Session, new: Version, old: Version, truth: Any, options: Mapping[str, Any]
) -> Facts:
    """Measure two versions on the same labels."""
    for version in (new, old):
        if not method_of(version).has_one_class:
            raise OptionError(
                f"--baseline compares versions that give each node one class, and version "
                f"{version.number} does not. Evaluate each with --at and the same --truth."
            )
    work = session.reading(new)
    if truth is None:
        basis, folds = "held-out labels", HoldOutOptions.pick(options).folds
        with session.holding_out(work, old if old.kind_weights else new) as work:
            right = _compare_held_out(work, new, old, folds)
    else:
        basis, reading = "truth", new.reading.changed(options)
        right = _compare_on_truth(new, old, *_read_truth(session, new, truth, reading))
    return heading(new) | {"basis": basis, "baseline": old.number, **paired_figures(*right)}


def _read_truth(
    session: Session, version: Version, truth: Any, reading: ReadOptions
) -> tuple[Array, Ids]:
    left_out = method_of(version).unexported()

    def exported(*_: Any) -> RowIds:
        order = input_order(version)
        return RowIds.of(ids_at(version, order[~np.isin(order, left_out)]))

    nodes = replace(Nodes.of_store(version), count=version.nodes - len(left_out), order=exported)
    with session.reader(reading, version) as reader:
        read = method_of(version).read_truth(reader, truth, nodes)
    if not len(read.ids):
        raise InputError("There are no labels in the truth. Name their column with --label-column.")
    return nodes.find(read.ids), read.labels


def _compare_on_truth(new: Version, old: Version, slots: Array, truth: Ids) -> tuple[Array, Array]:
    """`slots` are those of `new`. A node counts if both versions had to predict its label."""
    old_slots = slots_of(old, ids_at(new, slots))
    fair = (old_slots >= 0) & ~np.isin(old_slots, method_of(old).given.slots)
    fair &= ~np.isin(slots, method_of(new).given.slots)
    if not fair.any():
        raise InputError(
            "No node of the truth is in both versions without a given label. Give the labels of "
            "other nodes, or leave out --truth to hold out the given ones."
        )
    truth = take_ids(truth, fair)
    return _is_right(new, slots[fair], truth), _is_right(old, old_slots[fair], truth)


def _compare_held_out(
    work: Work, new: Version, old: Version, folds: int | None
) -> tuple[Array, Array]:
    """Hold out the labels that both versions have, in the same folds. Each keeps its others."""
    refuse_leak(old)
    given, old_given = method_of(new).given, method_of(old).given
    old_entries = find(ids_at(old, old_given.slots), ids_at(new, given.slots))
    old_columns = find(as_ids(old_given.classes).cast(TEXT), as_ids(given.classes).cast(TEXT))
    shared = np.flatnonzero(old_entries >= 0)
    shared = shared[old_given.columns[old_entries[shared]] == old_columns[given.columns[shared]]]
    if len(shared) < 2:
        raise InputError(
            f"Versions {old.number} and {new.number} share too few labels to hold any out. Give "
            "the labels of other nodes as --truth."
        )
    held = HoldOut.of(work, new, given.take(shared), folds)
    entries = [shared[fold] for fold in held.folds]
    now = _is_found(work, new, given, entries)
    return now, _is_found(work, old, old_given, [old_entries[fold] for fold in entries])


def _is_right(version: Version, slots: Array, truth: Ids) -> Array:
    classes = as_ids(method_of(version).classes)
    columns = find(classes, spelled_like(truth, classes))
    answers = method_of(version).verdict(Selection(version, slots)).classes
    return np.asarray((columns >= 0) & (answers == columns))


def _is_found(work: Work, version: Version, given: GivenLabels, folds: Sequence[Array]) -> Array:
    """Mark the entries of some folds that the version gets right without them."""
    held = HoldOut(work, version, given, [np.sort(fold) for fold in folds])
    right = np.zeros(len(given.slots), bool)
    right[held.entries] = method_of(version).trial(held).losses == 0
    return np.asarray(right[np.concatenate(folds)])
