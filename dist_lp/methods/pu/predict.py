"""Scoring rows as if they were unlabelled: new rows, and known positives that may be wrong."""

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.methods.pu.forest import StoredForest
from dist_lp.methods.pu.scoring import SAMPLE_ROWS, walk_posterior
from dist_lp.methods.pu.split import UNLABELLED, Split
from dist_lp.methods.pu.state import PUState, working_prior
from dist_lp.methods.pu.walks import ALPHA, held_out_page_rank, net_walk
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.neighbours.query import query, query_weights
from dist_lp.solvers.pu.forest import posterior
from dist_lp.solvers.pu.ranking import blend, depths, percentiles

_NEIGHBOURS = 20


def predict(work: Work, version: Version, rows: Matrix) -> tuple[Array, Array]:
    """Return the labels and the scores of rows of raw features.

    A new row takes the weighted mean of what its neighbours hold. For `auto` and `knn` that is one
    more step of the walk, which then meets the stored cut. For the transport methods it is a vote
    of the neighbours' labels, which must pass one half.
    """
    options, facts = PUState.of(version).options, version.summary
    slots, distances = query(work, version, version.graph, rows)
    weights = query_weights(work, version, version.graph, rows, slots, distances)
    prior, ranks_only = working_prior(version), facts["prior"] is None
    no_labels = np.full(len(slots), UNLABELLED)
    if options.propagates:
        held = net_walk(version.column(Field.SPREAD).whole())
    else:
        held = version.column(Field.SCORE if ranks_only else Field.LABEL).whole()
    mean = (weights * held[slots]).sum(axis=1) / weights.sum(axis=1)
    if not options.propagates:
        return no_labels if ranks_only else mean > 0.5, mean
    if options.method == "knn":
        ties = ALPHA * mean
        scores = walk_posterior(ties, prior, facts["unlabelled"] / facts["positives"])
    else:
        forest, points = StoredForest.load(version), Transform.load(version).apply(rows)
        ties = forest.votes(in_form(points, version.column(Field.POINTS).sparse))
        chances = posterior(ties, prior, forest.ratio)
        scores = blend(mean.clip(0, 1), chances, facts.get("walk_weight", 0.5))
    if ranks_only:
        return no_labels, percentiles(version.array("score_sample"), scores)
    score_cut, tie_cut = PUState.of(version).cut
    return (scores > score_cut) | ((scores == score_cut) & (ties > tie_cut)), scores


def doubts_of(work: Work, version: Version, slots: Array) -> Array:
    """Return how little each of the known positives at `slots` looks like one, from 0 to 1.

    That is one minus the mean score of the rows nearest to it. In a graph that was given, it is the
    share of the unlabelled nodes that would rank above it if it were not known.
    """
    if version.source == "edges":
        others = Split.of(version).unlabelled[:SAMPLE_ROWS]
        if version.summary.get("walk_weight", 1) < 0.5:
            held_out = version.column(Field.VOTE).rows(np.append(slots, others))
        else:
            held_out = held_out_page_rank(work, version, slots, others)
        return depths(held_out[: len(slots)], held_out[len(slots) :])
    scores, means = version.column(Field.SCORE).whole(), np.empty(len(slots))
    for _, places, _ in by_block(slots, version.block_rows):
        rows = version.column(Field.FEATURES).rows(slots[places])
        near, _ = query(work, version, version.graph, rows, _NEIGHBOURS + 1)
        others = (near >= 0) & (near != slots[places, None])
        means[places] = (scores[near] * others).sum(axis=1) / others.sum(axis=1).clip(1)
    return 1 - means
