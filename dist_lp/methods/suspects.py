"""Finding the given labels that the other labels contradict."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.methods.holdout import folds_of
from dist_lp.model.nodes import ids_at
from dist_lp.model.version import Version
from dist_lp.propagation.folds import Fold, hold_out
from dist_lp.propagation.labels import GivenLabels

# Whatever the store's method: with a larger α, the commonest class outvotes a label's neighbours.
_SOLVE = SolveOptions(method="poisson", alpha=0.9, tol=1e-4)


def suspect_labels(work: Work, version: Version, count: int, folds: int) -> list[dict[str, Any]]:
    """Rank the labelled nodes by the doubt about their most doubtful label.

    Prior scores have no say: a model that was trained on a wrong label would vouch for it.
    """
    given, plain = GivenLabels.read(version), replace(version, prior_classes=())
    doubts, rivals = np.empty(len(given.slots)), np.empty(len(given.slots), int)
    for fold in hold_out(work, plain, given, _SOLVE, folds_of(work, plain, given, folds)):
        doubts[fold.held], rivals[fold.held] = _doubts(given, fold)
    order = np.argsort(-doubts, kind="stable")
    listed = order[np.sort(np.unique(given.slots[order], return_index=True)[1])][:count]
    ids = ids_at(version, given.slots[listed]).to_pylist()
    return [
        {
            "id": node,
            "label": given.classes[given.columns[entry]],
            "rival": None if rivals[entry] < 0 else given.classes[rivals[entry]],
            "doubt": float(doubts[entry]),
        }
        for node, entry in zip(ids, listed, strict=True)
    ]


def _doubts(given: GivenLabels, fold: Fold) -> tuple[Array, Array]:
    """Return the best other class's share of its own and the label's support, and that class."""
    support, columns = fold.scores.clip(0), given.columns[fold.held]
    own = support[fold.rows, columns]
    support[fold.rows, columns] = 0
    rival = support.max(axis=1)[fold.rows]
    doubts = np.divide(rival, own + rival, out=np.zeros_like(own), where=rival > 0)
    return doubts, np.where(rival > 0, support.argmax(axis=1)[fold.rows], -1)
