"""Labels that count rows from 1, where nothing but the features can show it."""

import numpy as np

from dist_lp.errors import InputError
from dist_lp.ids import Ids, is_text, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.roles.features import Features

_BATCH_VALUES, _BATCHES = 2**18, 8  # which are read at most, from the first row on
_LEAST_LABELS, _MOST_LABELS = 12, 200
_DEVIATIONS = 3.5  # of a sign test


def refuse_shifted(features: Features, rows: Array, labels: Ids) -> None:
    """Refuse labels that agree far better among neighbours if each is moved up by a row."""
    step = _BATCH_VALUES // max(features.columns, 1)
    chosen = np.flatnonzero(rows < step * _BATCHES)
    chosen = chosen[np.unique(rows[chosen], return_index=True)[1]][:_MOST_LABELS]
    if len(chosen) < _LEAST_LABELS or not features.columns or rows.min() < 1:
        return
    rows, values = rows[chosen], labels.dictionary_encode()
    codes = to_numbers(values.indices if is_text(labels) else labels)[chosen]
    wanted, taken = np.union1d(rows - 1, rows), []
    for start, batch in zip(range(0, rows[-1] + 1, step), features.batches(step), strict=False):
        own = batch[wanted[wanted // step == start // step] - start]
        taken.append(own.toarray() if features.sparse else own)
    points = np.concatenate(taken, dtype=np.float64)
    points /= np.maximum(points.std(axis=0), 1e-12)
    errors = [_errors(points[np.searchsorted(wanted, own)], codes) for own in (rows, rows - 1)]
    better = np.sign(errors[0] - errors[1])
    if better.sum() > _DEVIATIONS * np.sqrt(np.count_nonzero(better)):
        raise InputError(
            f"The rows of {features.matrix.name} are numbered from 0, but the labels fit them as "
            "if their ids counted from 1. Subtract 1 from each id, or give the rows an id column."
        )


def _errors(points: Array, labels: Array) -> Array:
    """Return how far each label is from that of its nearest other point."""
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    np.fill_diagonal(distances, np.inf)
    errors: Array = np.abs(labels - labels[distances.argmin(axis=1)])
    return errors if labels.dtype.kind == "f" else np.sign(errors)
