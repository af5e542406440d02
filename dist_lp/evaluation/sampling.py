"""Whether the labels are a random sample: they may be from sheets, one a class, or repeated.

`suggest` picks rows that are hard or new, so held-out labels do worse than the other nodes. Each
sheet also holds some random rows: the first unlabelled ones in a fixed shuffle of the nodes. A run
of labels at the start of that shuffle is thus a fair sample, and nothing need be stored.
"""

import numpy as np

from dist_lp.errors import note
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import among
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.system import System

_FILLED = 0.9  # of the random rows, as a person may pass over some
_LEAST_EVIDENCE = 10.0  # the log of the odds that a run is from sheets, and not from chance
_LEAST_TO_TELL = 20  # labels
_FOLDS, _SAMPLE = 8, 2000
_ALPHA, _TOLERANCE = 0.97, 0.01
_CLEARLY = 3.0  # standard errors: in doubt, low confidences do less harm than high ones
_LEAST_NEAR = 0.1  # of the nodes, that must be near enough to a label for a comparison
_SAME = 1e-6  # a stored distance, whose unit is about the spread of the rows
_TWIN_SAMPLE = 1000
_LEAST_EXCESS = 0.1  # of the labels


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


def lacks_classes(work: Work, version: Version, given: GivenLabels) -> bool:
    """Tell whether most labels are alone in their class because many classes have none. Say so.

    They may also have been picked so, one for each class. A hidden label then lies further from
    the other labels than most nodes do, while one of a random sample is a node like any other.
    """
    from dist_lp.propagation.columns import solve_at

    count, alone = len(given.slots), np.count_nonzero(given.counts() == 1)
    if count < _LEAST_TO_TELL or alone <= count / 2:
        return False
    folds = np.argsort(np.argsort(work.runtime.call(keys_at, version, given.slots))) % _FOLDS
    entries, columns = np.nonzero(folds[:, None] != np.arange(_FOLDS))
    ones = np.ones(len(entries))
    system = System(_ALPHA, -0.5, given.slots[entries], columns, ones, mixes_folds=True)
    others = np.setdiff1d(np.arange(0, version.slots, 1 + version.slots // _SAMPLE), given.slots)
    slots = np.union1d(others, given.slots)
    nearness = solve_at(work, version, system, _FOLDS, slots, _TOLERANCE).clip(0)
    of_others = nearness[np.searchsorted(slots, others)]
    if np.count_nonzero(of_others) <= _LEAST_NEAR * of_others.size:
        return False
    own = nearness[np.searchsorted(slots, given.slots), folds]
    ranks = [np.mean(np.sign(value - of_others[:, f])) for value, f in zip(own, folds, strict=True)]
    if np.mean(ranks) <= -_CLEARLY * np.std(ranks) / np.sqrt(count):
        return False
    note(
        f"{alone:,} of the {count:,} labels are the only one of their class, so many classes have "
        "no label yet. `dist-lp suggest` finds rows of those."
    )
    return True


def repeat_too_often(version: Version, labelled: Array) -> bool:
    """Tell whether far more labelled rows than others have a labelled twin. Slots rise.

    Such a row is found again by its twin, so a hold-out that parts them flatters every candidate.
    That is no flaw where unlabelled rows have labelled twins as often, as in a table of categories.
    """
    if not version.column(Field.NEIGHBOURS):
        return False
    own = labelled[:: 1 + len(labelled) // _TWIN_SAMPLE]
    if (share := _twins(version, own, labelled)[1].any(axis=1).mean()) <= _LEAST_EXCESS:
        return False
    others = np.setdiff1d(np.arange(0, version.slots, 1 + version.slots // _TWIN_SAMPLE), labelled)
    among_others = _twins(version, others, labelled)[1].any(axis=1).sum() / max(len(others), 1)
    return bool(share > 2 * among_others + _LEAST_EXCESS)


def group_ranks(version: Version, labelled: Array) -> Array:
    """Return each label's place in input order. Twins that repeat too often share the first's."""
    rank = version.column(Field.RANK)
    if not repeat_too_often(version, labelled):
        return np.asarray(rank.rows(labelled))
    neighbours, is_twin = _twins(version, labelled, labelled)
    group = np.column_stack([labelled, np.where(is_twin, neighbours, labelled[:, None])])
    return np.asarray(rank.rows(group.ravel()).reshape(group.shape).min(axis=1))


def _twins(version: Version, slots: Array, labelled: Array) -> tuple[Array, Array]:
    """Return the neighbours of some rows, and which of them are labelled and equal to the row."""
    neighbours, distances = (
        version.column(n).rows(slots) for n in (Field.NEIGHBOURS, Field.DISTANCES)
    )
    is_labelled = among(neighbours.ravel(), labelled).reshape(neighbours.shape)
    return neighbours, is_labelled & (distances <= _SAME)
