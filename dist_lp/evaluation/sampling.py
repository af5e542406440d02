"""From the labels to all nodes, when the labels are no random sample.

`suggest` picks rows that are hard or new, so held-out labels do worse than the other nodes. Each
sheet also holds some random rows: the first unlabelled ones in a fixed shuffle of the nodes. The
labels at the start of that shuffle are thus known to be a fair sample, and nothing is stored.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels

_LEAST_FAIR = 5  # labels: fewer may be at the start of the shuffle by chance
_LEAST_FILLED = 0.5  # of the random rows, as a person may pass over some
_SOUGHT = 3  # a row that was picked as new is about this many times as often of a new class
_PICKED_WEIGHT = 30  # the picked rows together count as this many fair labels


def shuffle_keys(ranks: Array) -> Array:
    """Return a number from 0 to 1 for each node, to draw samples that no layout changes."""
    return np.asarray(ranks * 0.6180339887498949 % 1)


def fair_labels(version: Version, given: GivenLabels) -> Array:
    """Return the entries that were the random rows of sheets."""
    keys = shuffle_keys(version.column(Field.RANK).rows(given.slots))
    order = np.argsort(keys)
    filled = np.arange(1, len(keys) + 1) >= _LEAST_FILLED * keys[order] * version.nodes
    count = np.flatnonzero(filled).max(initial=-1) + 1
    return order[: count if count >= _LEAST_FAIR else 0]


def unseen_share(version: Version, given: GivenLabels) -> float:
    """Estimate the share of the nodes whose class has no label.

    In a random sample, it is the share of the labels that are alone in their class (Good 1953).
    """
    is_alone, fair = given.counts()[given.columns] == 1, fair_labels(version, given)
    if not len(fair):
        return float(is_alone.mean())
    expected = _PICKED_WEIGHT * is_alone.mean() / _SOUGHT
    return float((is_alone[fair].sum() + expected) / (len(fair) + _PICKED_WEIGHT))


def accuracy_of_nodes(correct: Array, held_chances: Array, node_chances: Array) -> float:
    """Return the accuracy that held-out labels imply for other nodes, which may be easier.

    The chances are the confidences of those labels' answers, and of a sample of unlabelled nodes.
    """
    return float(np.clip(correct.mean() + node_chances.mean() - held_chances.mean(), 0, 1))
