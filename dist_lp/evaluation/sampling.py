"""Labels that came from sheets, and so are no random sample of the nodes.

`suggest` picks rows that are hard or new, so held-out labels do worse than the other nodes. Each
sheet also holds some random rows: the first unlabelled ones in a fixed shuffle of the nodes. A run
of labels at the start of that shuffle is thus a fair sample, and nothing need be stored.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels

_FILLED = 0.9  # of the random rows, as a person may pass over some
_LEAST_EVIDENCE = 10.0  # the log of the odds that a run is from sheets, and not from chance


def shuffle_keys(ranks: Array) -> Array:
    """Return a number from 0 to 1 for each node, to draw samples that no layout changes."""
    return np.asarray(ranks * 0.6180339887498949 % 1)


def keys_at(version: Version, slots: Array) -> Array:
    return shuffle_keys(version.column(Field.RANK).rows(slots))


def fair_labels(version: Version, given: GivenLabels) -> Array:
    """Return the entries that were the random rows of sheets. Other labels have none."""
    share = len(given.slots) / version.nodes
    if not 0 < share < _FILLED:
        return np.empty(0, int)
    keys = keys_at(version, given.slots)
    order, hits = np.argsort(keys), np.arange(1, len(keys) + 1)
    misses = (keys[order] * version.nodes - hits).clip(0)
    evidence = hits * np.log(_FILLED / share) + misses * np.log((1 - _FILLED) / (1 - share))
    return order[: evidence.argmax() + 1 if evidence.max() >= _LEAST_EVIDENCE else 0]
