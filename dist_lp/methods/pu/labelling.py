"""The last step of `pu`, `recompute` and `update`: storing a score and a label for every row."""

from typing import Any

import numpy as np

from dist_lp.config.pu import PUOptions
from dist_lp.errors import InputError, note
from dist_lp.execution.work import Work
from dist_lp.features.scaling import fit_transform
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Matrix
from dist_lp.methods.pu.forest import with_points
from dist_lp.methods.pu.scoring import SAMPLE_ROWS, Scorer
from dist_lp.methods.pu.split import EXTERNAL, KNOWN, UNLABELLED, Split
from dist_lp.methods.pu.state import PUState
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.pu.ranking import percentiles, top

UNKNOWN_PRIOR = (
    "The data do not tell how many positives there are, so the rows are ranked and none is "
    "labelled. Give --prior if you know their share, or `export --top N` to label the N best."
)


def label(
    work: Work, version: Version, given: GivenLabels, base: Version | None = None
) -> tuple[Version, dict[str, Any]]:
    """Return the version with its scores and labels, and the facts of its summary.

    `base` is the version that is being updated.
    """
    options, draft, external = PUState.of(version).options, work.draft, version.array(EXTERNAL)
    marks = np.array(given.classes, int)[given.columns]
    ranks = version.column(Field.RANK).rows(given.slots).astype(np.int64)
    known = {name: np.sort(ranks[marks == mark]) for mark, name in enumerate(KNOWN)}
    version = version.with_arrays(draft, **known, score_sample=None, positive_weights=None)
    split = Split.of(version)
    if not len(split.known) and external is None:
        raise InputError("There would be no known positives. Keep one, or add one.")
    if not len(split.unlabelled):
        raise InputError(
            f"All {version.nodes:,} rows would be known, so none is left to label. List only the "
            "ids that are known to be positive, or to be negative."
        )
    has_features = version.column(Field.FEATURES) or not version.edge_schema.is_plain
    if version.source == "edges" and has_features and not version.column(Field.POINTS):
        version, base = with_points(work, version), None
    scorer = Scorer(work, version, split, options, _scaled(work, external, options), base)
    (scores, ties), prior = scorer.scores(), scorer.prior
    count = round(prior.value * len(scores))
    if version.source == "edges":  # a node that no walk reaches is not positive, whatever the prior
        count = min(count, int(np.count_nonzero(scores)))
    chosen, cut = top(scores, ties, count)
    version, labels = scorer.version, split.by_slot(chosen, 1, np.int8)
    if not prior.known:  # the scores rest on the guess too, so only their order is kept
        ranked = scores if options.propagates else ties
        sample = np.sort(np.append(ranked[:SAMPLE_ROWS], [ranked.min(), ranked.max()]))
        version = version.with_arrays(draft, score_sample=sample)
        scores, labels[split.unlabelled] = percentiles(sample, ranked), UNLABELLED
        note(UNKNOWN_PRIOR)
    version = version.with_column(draft, Field.SCORE, split.by_slot(scores, 1, np.float32))
    version = version.with_column(draft, Field.LABEL, labels)
    facts = {
        "method": options.method,
        **({"edges": entry_count(version) // 2} if version.source == "edges" else {}),
        "positives": len(split.known) if external is None else external.shape[0],
        **({"negatives": len(split.negatives)} if len(split.negatives) else {}),
        "unlabelled": len(scores),
        "prior": prior.value if prior.known else None,
        "prior_interval": [prior.low, prior.high] if options.prior is None else None,
        "found": count if prior.known else None,
        "threshold": max(cut[0], 0.0) if prior.known else None,
        "recall": version.search.recall,
        **scorer.facts,
    }
    return PUState.put(version, cut=cut, working_prior=prior.value), facts


def _scaled(work: Work, external: Matrix | None, options: PUOptions) -> Matrix | None:
    if external is None:
        return None
    sparse, scale = not isinstance(external, np.ndarray), options.graph().scale
    fitted = fit_transform(
        work, [lambda: external], external.shape[1], sparse, scale, None, options.seed
    )
    return fitted.apply(external)
