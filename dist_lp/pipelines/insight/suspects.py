"""`suspects`: the given labels that the other labels contradict."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_lp.blocked.insight.folds import Fold, hold_out
from dist_lp.blocked.propagate.labels import Given
from dist_lp.blocked.rows import ids_at
from dist_lp.config.fields import check_names
from dist_lp.config.insight import HoldOutOptions, ListOptions
from dist_lp.config.propagation import SolveOptions
from dist_lp.kernels.arrays import Array
from dist_lp.pipelines.insight.common import folds_of, heading, require_labels_alone
from dist_lp.pipelines.session import Session
from dist_lp.storage.manifest import Manifest


def suspects(session: Session, manifest: Manifest, options: Mapping[str, Any]) -> dict[str, Any]:
    """Rank the labelled nodes by the doubt about their most doubtful label."""
    check_names(options, ListOptions, HoldOutOptions)
    count, folds = ListOptions.pick(options).count, HoldOutOptions.pick(options).folds
    require_labels_alone(manifest, "`suspects`")
    work, given = session.reading(manifest), Given.read(session.store, manifest)
    solve = SolveOptions.pick(manifest.meta["options"])
    doubts, rivals = np.empty(len(given.slots)), np.empty(len(given.slots), int)
    for fold in hold_out(work, manifest, given, solve, folds_of(work, manifest, given, folds)):
        doubts[fold.held], rivals[fold.held] = _doubts(given, fold)
    order = np.argsort(-doubts, kind="stable")
    listed = order[np.sort(np.unique(given.slots[order], return_index=True)[1])][:count]
    ids = ids_at(session.store, manifest, given.slots[listed]).to_pylist()
    details = [
        {
            "id": node,
            "label": given.classes[given.columns[entry]],
            "rival": None if rivals[entry] < 0 else given.classes[rivals[entry]],
            "doubt": float(doubts[entry]),
        }
        for node, entry in zip(ids, listed, strict=True)
    ]
    return {**heading(manifest), "ids": ids, "suspects": details}


def _doubts(given: Given, fold: Fold) -> tuple[Array, Array]:
    """Return the best other class's share of its own and the label's support, and that class."""
    support, columns = fold.scores.clip(0), given.columns[fold.held]
    own = support[fold.rows, columns]
    support[fold.rows, columns] = 0
    rival = support.max(axis=1)[fold.rows]
    doubts = np.divide(rival, own + rival, out=np.zeros_like(own), where=rival > 0)
    return doubts, np.where(rival > 0, support.argmax(axis=1)[fold.rows], -1)
