"""`explain`: the given labels that make up one node's scores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dist_lp.blocked.insight.guests import stored_scores
from dist_lp.blocked.insight.influence import influence
from dist_lp.blocked.propagate.readout import ReadOut
from dist_lp.blocked.rows import ids_at, ordered_ids, slots_of
from dist_lp.config.fields import check_names
from dist_lp.config.insight import ExplainOptions
from dist_lp.config.propagation import SolveOptions
from dist_lp.errors import InputError
from dist_lp.ids import as_ids, quote, show
from dist_lp.pipelines.insight.common import heading, require_labels_alone
from dist_lp.pipelines.session import Session
from dist_lp.results import STATUS_NAMES
from dist_lp.storage.manifest import Manifest


def explain(
    session: Session, manifest: Manifest, node: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The shares of a class's labels add up to the node's score for it."""
    check_names(options, ExplainOptions)
    count = ExplainOptions.pick(options).count
    require_labels_alone(manifest, "`explain`")
    work, readout = session.reading(manifest), ReadOut.of(session.store, manifest)
    slot, given = _slot_of(session, manifest, node), readout.given
    solve = SolveOptions.pick(manifest.meta["options"])
    shares = influence(work, manifest, given.system(solve, None), slot, solve.tol)
    listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
    ids = ids_at(session.store, manifest, given.slots[listed]).to_pylist()
    entries = zip(ids, given.columns[listed].tolist(), shares[listed].tolist(), strict=True)
    return {
        **heading(manifest),
        **_stored(readout, slot),
        "contributions": [
            {"id": source, "label": given.classes[column], "share": share}
            for source, column, share in entries
        ],
    }


def _slot_of(session: Session, manifest: Manifest, node: Any) -> int:
    [slot] = slots_of(session.store, manifest, as_ids([node]))
    if slot < 0:
        raise InputError(
            f"Version {manifest.version} has no node {quote(node)}. Write the id as the store "
            f"does: {show(ordered_ids(session.store, manifest))}."
        )
    return int(slot)


def _stored(readout: ReadOut, slot: int) -> dict[str, Any]:
    """Describe a node as an export does, with its scores from the best class down."""
    block, row = divmod(slot, readout.manifest.block_rows)
    column, confidence, status = (values[row] for values in readout.verdict(block))
    [found] = stored_scores(readout, block, np.array([row]))
    scores, classes = found[:-1], readout.given.classes
    values = readout.gains * scores - readout.shares * found[-1]
    return {
        "id": ids_at(readout.store, readout.manifest, np.array([slot]))[0].as_py(),
        "label": None if column < 0 else classes[column],
        "confidence": float(confidence),
        "status": STATUS_NAMES[status],
        "scores": [
            {"label": classes[c], "score": float(scores[c]), "read_out": float(values[c])}
            for c in np.argsort(-values, kind="stable")
            if scores[c]
        ],
    }
