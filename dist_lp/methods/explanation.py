"""The given labels that make up one node's scores."""

from typing import Any

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ids_at
from dist_lp.model.selection import Selection
from dist_lp.propagation.influence import influence
from dist_lp.propagation.labels import class_values
from dist_lp.propagation.readout import ReadOut


def explain_scores(work: Work, readout: ReadOut, slot: int, count: int | None) -> Facts:
    """The shares of a class's labels add up to the node's score for it, less any `from_prior`."""
    version, given = readout.version, readout.given
    row = Selection(version, np.array([slot]))
    [found], [total] = readout.scores(row).astype(float), readout.totals(row)
    shares, scores = np.zeros(len(given.slots)), _scores(readout, found, total)
    if _is_linked(readout, slot):
        system, expected = given.system(version.solve, None), 0 if version.prior_classes else total
        shares = influence(work, version, system, slot, expected, version.solve.tol)
    if version.prior_classes:
        sums = np.bincount(given.columns, shares, len(given.classes))
        for column, score in scores.items():
            score["from_prior"] = max(0.0, score["score"] - float(sums[column]))
    listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
    ids = ids_at(version, given.slots[listed]).to_pylist()
    entries = zip(ids, given.columns[listed].tolist(), shares[listed].tolist(), strict=True)
    return {
        "scores": list(scores.values()),
        "contributions": [
            {"id": source, "label": given.classes[column], "share": share}
            for source, column, share in entries
        ],
    }


def _is_linked(readout: ReadOut, slot: int) -> bool:
    """Tell whether some path leads from a node to a given label."""
    slots = np.append(readout.given.slots, slot)
    components = readout.version.column(Field.COMPONENT).rows(slots)
    return bool(components[-1] in components[:-1])


def _scores(readout: ReadOut, scores: Array, total: float) -> dict[int, dict[str, Any]]:
    """Describe the scores that are not zero by column, from the best class down."""
    classes = readout.given.classes
    [values] = class_values(scores[None], readout.gains, readout.shares, np.array([total]))
    return {
        c: {"label": classes[c], "score": float(scores[c]), "read_out": float(values[c])}
        for c in np.argsort(-values, kind="stable").tolist()
        if scores[c]
    }
