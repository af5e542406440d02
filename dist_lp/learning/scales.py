"""`--scale auto` on a matrix: the scaling under which labelled rows lie nearest to their like.

It needs no graph. Each of some labels is predicted from its nearest others, under each scaling.
"""

import numpy as np

from dist_lp.evaluation.holdout import Trial, best_of, can_hold_out
from dist_lp.evaluation.sampling import keys_at
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform, commonest_columns, row_lengths, take_columns
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form, is_dense
from dist_lp.learning.inputs import sample_slots
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.linear import or_one

_LEAST_LABELS, _MOST_LABELS = 20, 1000
_MOST_COLUMNS = 50_000  # of sparse rows
_NEIGHBOURS = 3
_CAUTION = 2.0  # standard errors


def best_scale(work: Work, version: Version, given: GivenLabels) -> str:
    """Return `standard` or `tfidf` if that is clearly better, and else `none`."""
    row_bytes = 64 * version.column(Field.FEATURES).values // version.slots + 1
    count = min(_MOST_LABELS, work.plan.task_room // (row_bytes + 32 * _MOST_LABELS))
    keys = keys_at(version, given.slots)
    labels = given.take(np.sort(np.argsort(keys)[:count]))
    if len(labels.slots) < _LEAST_LABELS or not can_hold_out(labels):
        return "none"
    return work.runtime.call(_best, version, labels, sample_slots(work, version, count))


def _best(version: Version, labels: GivenLabels, others: Array) -> str:
    rows = version.column(Field.FEATURES).rows(np.append(labels.slots, others)).astype(float)
    is_sparse = not is_dense(rows)
    if is_sparse:
        rows = take_columns(rows, commonest_columns(rows, _MOST_COLUMNS)[0])
    values, factors = rows.data if is_sparse else rows, {}
    if not is_sparse:
        factors["standard"] = 1 / or_one(rows.std(axis=0))
    if (values >= 0).all() and (values % 1 == 0).all():
        factors["tfidf"] = 1 + np.log((1 + rows.shape[0]) / (1 + (rows != 0).sum(axis=0)))
    rows = rows[: len(labels.slots)]
    scaled = {"none": rows} | {
        scale: Transform(scale, is_sparse, arrays={"factor": factor}).apply(rows)
        for scale, factor in factors.items()
    }
    trials = {name: _nearest(some, labels, version.graph.metric) for name, some in scaled.items()}
    return best_of(trials, "none", _CAUTION)


def _nearest(rows: Matrix, labels: GivenLabels, metric: str) -> Trial:
    """The loss is the share of a label's neighbours that differ, or their mean's squared error."""
    if is_dense(rows) and metric != "cosine":
        rows = rows - rows.mean(axis=0)
    products, lengths = in_form(rows @ rows.T, False), row_lengths(rows).clip(1e-150)
    distances = -products / lengths if metric == "cosine" else lengths**2 - 2 * products
    distances[labels.slots[:, None] == labels.slots] = np.inf
    nearest = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    if labels.values is None:
        theirs = labels.columns[nearest]
        return Trial(theirs[:, 0], np.mean(theirs != labels.columns[:, None], axis=1))
    estimates = labels.values[nearest].mean(axis=1)
    return Trial(estimates, (estimates - labels.values) ** 2)
