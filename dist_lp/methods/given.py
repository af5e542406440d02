"""From labels as users give them to the columns of Y, and from one version's to the next's."""

import numpy as np
import pyarrow as pa

from dist_lp.ids import (
    Ids,
    as_ids,
    concat_ids,
    find,
    from_numbers,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels

ADDED_IDS = "added_ids"  # the array of the ids whose labels came from `update`


def stored_added_ids(version: Version) -> Ids | None:
    stored = version.array(ADDED_IDS)
    return from_numbers(stored) if isinstance(stored, np.ndarray) else stored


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
