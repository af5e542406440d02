"""Finding the given labels that the other labels contradict."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from dist_lp.evaluation.holdout import HoldOut
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_at


class Doubts(NamedTuple):
    """What speaks against each held label."""

    doubts: Array  # from 0 to 1
    labels: Array
    rivals: Array  # the answer that has most support in its place, or None


def doubts_of_classes(held: HoldOut, supports: Iterable[Array]) -> Doubts:
    """The doubt is the best other class's share of its own and the label's support.

    `supports` has a matrix for each fold: its nodes by the classes.
    """
    doubts, rivals = [], []
    for fold, support in zip(held.folds, supports, strict=True):
        rows = np.unique(held.given.slots[fold], return_inverse=True)[1]
        others, cells = support.clip(0), (rows, held.given.columns[fold])
        own = others[cells]
        others[cells] = 0
        rival = others.max(axis=1)[rows]
        doubts.append(np.divide(rival, own + rival, out=np.zeros_like(own), where=rival > 0))
        rivals.append(np.where(rival > 0, others.argmax(axis=1)[rows], -1))
    names = np.array([*held.given.classes, None], object)
    return Doubts(np.concatenate(doubts), names[held.truth], names[np.concatenate(rivals)])


def doubts_of_numbers(truth: Array, estimates: Array) -> Doubts:
    """The doubt is the share of all labels that lie closer to their held-out estimates."""
    errors = np.abs(truth - estimates)
    return Doubts(np.searchsorted(np.sort(errors), errors) / len(errors), truth, estimates)


def most_doubtful(held: HoldOut, found: Doubts, count: int) -> list[dict[str, Any]]:
    """Rank the labelled nodes by the doubt about their most doubtful label."""
    slots, order = held.given.slots[held.entries], np.lexsort((held.entries, -found.doubts))
    listed = order[np.sort(np.unique(slots[order], return_index=True)[1])][:count]
    ids = ids_at(held.version, slots[listed]).to_pylist()
    doubts, labels, rivals = (values[listed].tolist() for values in found)
    return [
        {"id": node, "label": label, "rival": rival, "doubt": doubt}
        for node, label, rival, doubt in zip(ids, labels, rivals, doubts, strict=True)
    ]
