"""From labels and prior scores as users give them to the columns of Y."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError, note
from dist_lp.execution.work import Work
from dist_lp.ids import (
    Ids,
    as_ids,
    concat_ids,
    find,
    from_numbers,
    row_ids,
    show,
    take_ids,
    to_arrow,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.ordered import Values
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import LabelState
from dist_lp.readers.roles.meaning import spelled_like

ADDED_IDS = "added_ids"  # the array of the ids whose labels came from `update`
if TYPE_CHECKING:
    from dist_lp.readers.reader import Scores
    from dist_lp.readers.row_values import RowIds

AsRows: TypeAlias = Callable[[Array, "RowIds"], Array]  # from some prior scores to what is stored


def stored_added_ids(version: Version) -> Ids | None:
    stored = version.array(ADDED_IDS)
    return None if stored is None else to_arrow(stored)


def make_given(slots: Array, labels: Ids, weights: Array, more: Ids | None = None) -> GivenLabels:
    """`more` are classes that exist even without a label. Floats are numbers to estimate."""
    if pa.types.is_floating(labels.type):
        order, columns = np.argsort(slots), np.zeros(len(slots), np.int32)
        return GivenLabels(
            slots[order], columns, weights[order], ["value"], to_numbers(labels)[order]
        )
    coded = (labels if more is None else concat_ids([labels, more])).dictionary_encode()
    names = coded.dictionary.to_pylist()
    by_name = sorted(range(len(names)), key=names.__getitem__)
    columns = np.argsort(by_name)[to_numbers(coded.indices)[: len(labels)]]
    order = np.lexsort((columns, slots))
    return GivenLabels(slots[order], columns[order], weights[order], sorted(names))


def label_names(given: GivenLabels) -> Ids:
    """Return the label of each entry."""
    if given.values is not None:
        return from_numbers(given.values)
    return take_ids(as_ids(given.classes), given.columns)


def changed_given(
    old: GivenLabels, cleared: Array, slots: Array, labels: Ids, weights: Array, more: Ids | None
) -> GivenLabels:
    """Drop the labels of the slots `cleared`, and give `slots` these labels in place of theirs."""
    kept = old.take(~np.isin(old.slots, np.concatenate([cleared, slots])))
    slots, weights = np.concatenate([kept.slots, slots]), np.concatenate([kept.weights, weights])
    if kept.values is not None:
        return make_given(slots, from_numbers(np.append(kept.values, to_numbers(labels))), weights)
    known = find(as_ids(old.classes), labels)
    if (known >= 0).all():  # "7" for the class 7 must not turn every class into text
        labels = take_ids(as_ids(old.classes), known)
    return make_given(slots, concat_ids([label_names(kept), labels]), weights, more)


def begin_prior(
    work: Work, version: Version, given: GivenLabels, scores: "Scores", as_rows: AsRows
) -> tuple[Version, GivenLabels]:
    """Store the probabilities that `as_rows` makes of `scores`, in place of any others.

    Their classes join those of the labels.
    """
    from dist_lp.features.source import place_by_id

    labelled = as_ids(given.classes).filter(given.counts() > 0)
    classes = _column_names(scores, labelled)
    if (find(classes, labelled) < 0).all():
        raise InputError(
            f"No column of --prior-scores is named after a label. Its columns: {show(classes)}. "
            f"The labels: {show(labelled)}. Head each column with its class."
        )
    unused = take_ids(classes, find(labelled, classes) < 0)
    if len(alone := take_ids(labelled, find(classes, labelled) < 0)):
        if len(unused):
            raise InputError(
                f"--prior-scores has no column for the labels {show(alone)}, and no label names "
                f"its columns {show(unused)}. Spell the classes alike, or add columns of zeros."
            )
        note(f"{len(alone):,} classes have no column in --prior-scores.")
    if len(unused):
        note(f"{len(unused):,} of the classes of --prior-scores have no given label.")
    version = LabelState.put(version, prior=classes.to_pylist())
    read = partial(_prior_values, as_rows)
    version = place_by_id(work, version, scores.ids, scores.values, read)
    return version, make_given(given.slots, label_names(given), given.weights, classes)


def _prior_values(as_rows: AsRows, matrix: Array, ids: "RowIds") -> Values:
    return {Field.PRIOR: as_rows(matrix, ids)}


def change_prior(
    work: Work, version: Version, scores: "Scores", as_rows: AsRows, slots: Array
) -> Version:
    """Give the nodes `slots` the rows of `scores`, whose columns must be the stored ones."""
    stored = as_ids(LabelState.of(version).prior)
    if not len(stored):
        raise InputError(
            "This store was fitted without --prior-scores. Give them to `dist-lp recompute`."
        )
    classes = _column_names(scores, stored)
    columns = find(classes, stored)
    if len(classes) != len(stored) or (columns < 0).any():
        raise InputError(
            f"--prior-scores has the columns {show(classes)}, and the store's has {show(stored)}. "
            "Give the same classes, or give all the scores to `dist-lp recompute`."
        )
    work.plan.require_in_all(3 * scores.values.nbytes, f"An update of {len(slots):,} prior scores")
    rows = as_rows(next(scores.values.batches(len(slots))), scores.ids)
    return version.with_rows(work.draft, Field.PRIOR, slots, rows[:, columns])


def _column_names(scores: "Scores", default: Ids) -> Ids:
    """Columns without names, or with just pandas' numbers, are the classes `default` in order."""
    count, names = scores.values.columns, scores.classes
    numbered = names is not None and names.equals(row_ids(0, count))
    if names is not None and not (
        numbered and count == len(default) and (find(names, default) < 0).any()
    ):
        return spelled_like(names, default)
    if count != len(default):
        raise InputError(
            f"--prior-scores has {count:,} columns without names, for {len(default):,} classes. "
            "Give a column for each class, in sorted order, or head each column with its class."
        )
    return default


def as_shares(matrix: Array) -> Array:
    """Scale each row to add up to 1."""
    totals, scaled = matrix.sum(axis=1, keepdims=True), np.zeros(matrix.shape, np.float32)
    np.divide(matrix, totals, out=scaled, where=totals > 0, casting="unsafe")
    return scaled
