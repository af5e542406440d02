"""`evaluate --baseline`: two versions' answers to the same labels, which neither may see."""

from collections.abc import Sequence

import numpy as np

from dist_lp.errors import InputError, OptionError
from dist_lp.execution.work import Work
from dist_lp.ids import TEXT, Ids, as_ids, find, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.learning.candidates import HoldOut
from dist_lp.methods.base import Facts
from dist_lp.methods.choice import method_of
from dist_lp.methods.classes import Classes
from dist_lp.methods.given import spelled_like
from dist_lp.methods.holdout import enough, folds_of, refuse_leak
from dist_lp.model.nodes import ids_at, slots_of
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.intervals import wilson

_Z = 1.96


def check_comparable(*versions: Version) -> None:
    for version in versions:
        if not method_of(version).has_one_class:
            raise OptionError(
                f"--baseline compares versions that give each node one class, and version "
                f"{version.number} does not. Evaluate each with --at and the same --truth."
            )


def compare_on_truth(new: Version, old: Version, slots: Array, truth: Ids) -> Facts:
    """`slots` are those of `new`. A node counts if both versions had to predict its label."""
    old_slots = slots_of(old, ids_at(new, slots))
    fair = (old_slots >= 0) & ~np.isin(old_slots, GivenLabels.read(old).slots)
    fair &= ~np.isin(slots, GivenLabels.read(new).slots)
    if not fair.any():
        raise InputError(
            "No node of the truth is in both versions without a given label. Give the labels of "
            "other nodes, or leave out --truth to hold out the given ones."
        )
    truth = take_ids(truth, fair)
    right = _is_right(new, slots[fair], truth), _is_right(old, old_slots[fair], truth)
    return _facts("truth", old, *right)


def compare_held_out(work: Work, new: Version, old: Version, folds: int) -> Facts:
    """Hold out the labels that both versions have, in the same folds. Each keeps its others."""
    refuse_leak(old)
    given, old_given = GivenLabels.read(new), GivenLabels.read(old)
    old_entries = find(ids_at(old, old_given.slots), ids_at(new, given.slots))
    old_columns = find(as_ids(old.classes).cast(TEXT), as_ids(new.classes).cast(TEXT))
    same_class = old_given.columns[old_entries] == old_columns[given.columns]
    shared = np.flatnonzero((old_entries >= 0) & same_class)
    if len(shared) < 2:
        raise InputError(
            f"Versions {old.number} and {new.number} share too few labels to hold any out. Give "
            "the labels of other nodes as --truth."
        )
    held = [shared[fold] for fold in enough(folds_of(work, new, given.take(shared), folds))]
    old_held = [old_entries[fold] for fold in held]
    right = _is_found(work, new, given, held), _is_found(work, old, old_given, old_held)
    return _facts("held-out labels", old, *right)


def _is_right(version: Version, slots: Array, truth: Ids) -> Array:
    classes = as_ids(version.classes)
    columns = find(classes, spelled_like(truth, classes))
    answers = method_of(version).verdict(Selection(version, slots)).classes
    return np.asarray((columns >= 0) & (answers == columns))


def _is_found(work: Work, version: Version, given: GivenLabels, folds: Sequence[Array]) -> Array:
    """Mark the entries of the folds that the version gets right without them, fold by fold."""
    held, target = HoldOut(work, version, given, [np.sort(f) for f in folds]), method_of(version)
    assert isinstance(target, Classes)
    right = np.zeros(len(given.slots), bool)
    right[held.held] = target.held_losses(held) == 0
    return np.asarray(right[np.concatenate(folds)])


def _facts(basis: str, baseline: Version, now: Array, before: Array) -> Facts:
    """The gain's interval is Agresti and Min's for paired shares: it adds ½ to each of 4 counts."""
    count, mended, broken = len(now), int(np.sum(now & ~before)), int(np.sum(before & ~now))
    middle = (mended - broken) / (count + 2)
    half = _Z * (mended + broken + 1 - (mended - broken) * middle) ** 0.5 / (count + 2)
    facts: Facts = {"basis": basis, "baseline": baseline.number, "evaluated": count}
    for name, right in (("accuracy", int(now.sum())), ("baseline_accuracy", int(before.sum()))):
        facts |= {name: right / count, f"{name}_interval": list(wilson(right, count))}
    return facts | {
        "gain": (mended - broken) / count,
        "gain_interval": [max(-1.0, middle - half), min(1.0, middle + half)],
        "newly_right": mended,
        "newly_wrong": broken,
    }
