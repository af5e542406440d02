"""The last step of `pu`, `recompute` and `update`: storing a score and a label for every row."""

from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.errors import InputError, warn
from dist_lp.execution.work import Work
from dist_lp.features.scaling import fit_transform
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.methods.pu.scoring import Scorer
from dist_lp.methods.pu.split import EXTERNAL, Split
from dist_lp.methods.pu.state import PUState
from dist_lp.model.column import Written
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.solvers.pu.ranking import top
from dist_lp.storage.draft import Draft

_WIDE_INTERVAL = 0.3


def label(
    work: Work, version: Version, known: Array, base: Version | None = None
) -> tuple[Version, dict[str, Any]]:
    """Return the version with its scores and labels, and the facts of its summary.

    `known` are the slots of the known positives. `base` is the version that is being updated.
    """
    options, draft, external = PUState.of(version).options, work.draft, version.array(EXTERNAL)
    split = Split.of(version, known, options.seed)
    if not len(split.unlabelled):
        raise InputError(
            f"All {version.nodes:,} rows would be known positives, so none is left to label. "
            "List only the ids that are known to be positive."
        )
    if (
        version.source == "edges"
        and version.column(Field.FEATURES)
        and not version.column(Field.POINTS)
    ):
        version, base = _with_points(work, version), None
    scorer = Scorer(work, version, split, options, _scaled(work, external, options), base)
    (scores, ties), prior = scorer.scores(), scorer.prior
    count = round(prior.value * len(scores))
    if version.source == "edges":  # a node that no walk reaches is not positive, whatever the prior
        count = min(count, int(np.count_nonzero(scores)))
    chosen, cut = top(scores, ties, count)
    version = scorer.version.with_column(draft, Field.SCORE, split.by_slot(scores, 1, np.float32))
    version = version.with_column(draft, Field.LABEL, split.by_slot(chosen, 1, np.int8))
    version = version.with_arrays(draft, positives=np.sort(split.ranks[known]).astype(np.int64))
    if prior.high - prior.low > _WIDE_INTERVAL:
        alike = ""
        if prior.high - prior.low == 1:
            alike = "The known positives score no higher than other rows when they are held out. "
        warn(
            f"{alike}The prior is estimated at {prior.value:.2g}, but could be anywhere from "
            f"{prior.low:.2g} to {prior.high:.2g}. Give --prior if you know it, or more positives."
        )
    facts = {
        "method": options.method,
        **({"edges": entry_count(version) // 2} if version.source == "edges" else {}),
        "positives": len(known) if external is None else external.shape[0],
        "unlabelled": len(scores),
        "prior": prior.value,
        "prior_interval": [prior.low, prior.high] if options.prior is None else None,
        "found": count,
        "threshold": max(cut[0], 0.0),
        "recall": version.search.recall,
        **scorer.facts,
    }
    return PUState.put(version, cut=cut), facts


def _with_points(work: Work, version: Version) -> Version:
    """Store what the forest sees of a graph's node: its features, and those around it."""
    from dist_lp.learning.inputs import with_inputs, without_inputs

    version = with_inputs(work, version, nearby=True)
    written = work.map("features", partial(_points_of, work.draft, version), version.blocks)
    return without_inputs(version.with_blocks(written))


def _points_of(draft: Draft, version: Version, block: int) -> Written:
    from dist_lp.learning.inputs import NEARBY_WIDTH, StoredInputs

    inputs = StoredInputs(Selection.of_block(version, block))
    parts = inputs.diffused, inputs.own[:, :NEARBY_WIDTH], inputs.nearby
    return {Field.POINTS: draft.put(Field.POINTS, np.hstack(parts, dtype=np.float32))}


def _scaled(work: Work, external: Matrix | None, options: PUOptions) -> Matrix | None:
    if external is None:
        return None
    sparse, scale = not isinstance(external, np.ndarray), options.graph().scale
    fitted = fit_transform(
        work, [lambda: external], external.shape[1], sparse, scale, None, options.seed
    )
    return fitted.apply(external)
