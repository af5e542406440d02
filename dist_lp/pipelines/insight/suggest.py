"""`suggest`: the unlabelled nodes that are most worth labelling."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dist_lp.blocked.insight.coverage import cover
from dist_lp.blocked.propagate.readout import REMOVED, ReadOut
from dist_lp.blocked.rows import ids_at, take_rows
from dist_lp.config.fields import check_names
from dist_lp.config.insight import ListOptions
from dist_lp.kernels.arrays import Array
from dist_lp.pipelines.insight.common import heading
from dist_lp.pipelines.session import Session, require_kind
from dist_lp.results import STATUS_NAMES, Status
from dist_lp.storage.manifest import Manifest

_LEAST_DOUBT = 1e-3


def suggest(session: Session, manifest: Manifest, options: Mapping[str, Any]) -> dict[str, Any]:
    check_names(options, ListOptions)
    count = ListOptions.pick(options).count
    require_kind(manifest, "propagation", "`suggest`")
    work, readout = session.reading(manifest), ReadOut.of(session.store, manifest)
    blocks = range(len(manifest.blocks))
    doubt = np.concatenate(work.map("statuses", partial(_doubt, readout), blocks))
    slots = cover(work, manifest, doubt, readout.given.slots, count)
    ids = ids_at(session.store, manifest, slots).to_pylist()
    verdicts = (
        take_rows(lambda b: np.column_stack(readout.verdict(b)), manifest, slots) if ids else []
    )
    details = [
        {
            "id": node,
            "label": None if column < 0 else readout.given.classes[int(column)],
            "confidence": float(confidence),
            "status": STATUS_NAMES[int(status)],
        }
        for node, (column, confidence, status) in zip(ids, verdicts, strict=True)
    ]
    return {**heading(manifest), "ids": ids, "suggestions": details}


def _doubt(readout: ReadOut, block: int) -> Array:
    """Return the chance that each label is wrong: 0 only where there is nothing to ask."""
    _, confidences, statuses = readout.verdict(block)
    doubt = np.maximum(1 - confidences, _LEAST_DOUBT).astype(np.float32)
    doubt[(statuses == Status.GIVEN) | (statuses == REMOVED)] = 0
    return doubt
