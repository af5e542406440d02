"""`evaluate`: how often a version's labels are right, by hold-out or against the truth."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import numpy as np

from dist_lp.config.insight import HoldOutOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, warn
from dist_lp.ids import Ids, find, show, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts
from dist_lp.methods.choice import method_of
from dist_lp.model.nodes import ids_at, input_order, ordered_ids
from dist_lp.model.version import Version
from dist_lp.operations.baseline import check_comparable, compare_held_out, compare_on_truth
from dist_lp.operations.session import Session
from dist_lp.operations.versions import heading


def evaluate(session: Session, version: Version, truth: Any, options: Mapping[str, Any]) -> Facts:
    work, target = session.reading(version), method_of(version)
    if truth is not None:
        slots, labels = _read_truth(session, version, truth, version.reading.changed(options))
        return heading(version) | target.against(slots, labels)
    with session.trying(work, version) if target.holds_out_in_store else nullcontext(work) as work:
        return heading(version) | target.held_out(work, HoldOutOptions.pick(options).folds)


def compare(
    session: Session, new: Version, old: Version, truth: Any, options: Mapping[str, Any]
) -> Facts:
    """Measure two versions on the same labels."""
    check_comparable(new, old)
    work = session.reading(new)
    if truth is None:
        return heading(new) | compare_held_out(work, new, old, HoldOutOptions.pick(options).folds)
    slots, labels = _read_truth(session, new, truth, new.reading.changed(options))
    return heading(new) | compare_on_truth(new, old, slots, labels)


def _read_truth(
    session: Session, version: Version, truth: Any, reading: ReadOptions
) -> tuple[Array, Ids]:
    ids, exported = ordered_ids(version), ids_at(version, method_of(version).exported())
    with session.reader(reading, version) as reader:
        read = reader.labels(truth, kind=version.solve, row_ids=exported)
    places = find(ids, read.ids)
    known = places >= 0
    if not known.any():
        raise InputError(
            f"No labelled id of the truth is in the store. Its ids: {show(read.ids)}. The store's "
            f"ids: {show(ids)}. Write the ids alike in both, or give --label-id-column."
        )
    if not known.all():
        warn(
            f"{np.count_nonzero(~known):,} labels of the truth are left out, as their ids are not "
            f"in the store: {show(take_ids(read.ids, ~known))}."
        )
    return input_order(version)[places[known]], take_ids(read.labels, known)
