"""Questions about single rows: new ones' scores, what a score rests on, and wrong positives."""

from functools import partial
from typing import Any

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.of_edges import edge_feature_names
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.matrices import in_form
from dist_lp.methods.pu.forest import StoredForest, chances, votes_of
from dist_lp.methods.pu.scoring import walk_posterior
from dist_lp.methods.pu.split import UNLABELLED, PUState, Split, stored_given, working_prior
from dist_lp.methods.pu.walks import ALPHA, held_out_page_rank, net_walk, page_rank_parts
from dist_lp.model.fields import Field
from dist_lp.model.gather import values_at
from dist_lp.model.selection import Selection
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.neighbours.query import query, weighted_query
from dist_lp.solvers.pu.ranking import blend, depths, percentiles
from dist_lp.solvers.pu.shard import distances

_NEIGHBOURS = 20  # of a known positive, that may cast doubt on it
_NEAREST = 10  # known positives that are listed, unless a count is given
_OTHER_ROWS = 200
_AROUND, _OWN = "features of the nodes around it", "its own features"


def predict(work: Work, version: Version, rows: Matrix) -> tuple[Array, Array]:
    """Return the labels and the scores of rows of raw features.

    A new row takes the weighted mean of what its neighbours hold. For `auto` and `knn` that is one
    more step of the walk, which then meets the stored cut. For the transport methods it is a vote
    of the neighbours' labels, which must pass one half.
    """
    options, facts = PUState.of(version).options, version.summary
    slots, _, weights = weighted_query(work, version, version.graph, rows)
    prior, ranks_only = working_prior(version), facts["prior"] is None
    no_labels = np.full(len(slots), UNLABELLED)
    near = Selection(version, slots.ravel().clip(0))
    if options.propagates:
        held = net_walk(near.read(Field.SPREAD))
    else:
        held = near.read(Field.SCORE if ranks_only else Field.LABEL)
    mean = (weights * held.reshape(slots.shape)).sum(axis=1) / weights.sum(axis=1)
    if not options.propagates:
        return no_labels if ranks_only else mean > 0.5, mean
    if options.method == "knn":
        ties = ALPHA * mean
        scores = walk_posterior(ties, prior, facts["unlabelled"] / facts["positives"])
    else:
        forest, points = StoredForest.load(version), Transform.load(version).apply(rows)
        ties = forest.votes(in_form(points, version.column(Field.POINTS).sparse))
        weight = facts.get("walk_weight", 0.5)
        scores = blend(mean.clip(0, 1), chances(version, prior, ties), weight)
    if ranks_only:
        return no_labels, percentiles(version.array("score_sample"), scores)
    score_cut, tie_cut = PUState.of(version).cut
    return (scores > score_cut) | ((scores == score_cut) & (ties > tie_cut)), scores


def doubts_of(work: Work, version: Version, split: Split) -> Array:
    """Return how little each of the known positives looks like one, from 0 to 1.

    That is one minus the mean score of the rows nearest to it. In a graph that was given, it is the
    share of the unlabelled nodes that would rank above it if it were not known.
    """
    slots, others = split.known["slot"], split.sample["slot"]
    if version.source == "edges":
        if version.summary.get("walk_weight", 1) < 0.5:
            held_out = values_at(work, "sample", version, votes_of, np.append(slots, others))
        else:
            held_out = held_out_page_rank(work, version, slots, others)
        return depths(held_out[: len(slots)], held_out[len(slots) :])
    means = np.empty(len(slots))
    for _, places, _ in by_block(slots, version.block_rows):
        rows = work.runtime.call(version.column(Field.FEATURES).rows, slots[places])
        near, _ = query(work, version, version.graph, rows, _NEIGHBOURS + 1)
        scores = version.column(Field.SCORE).rows(near.ravel().clip(0)).reshape(near.shape)
        counted = (near >= 0) & (near != slots[places, None])
        means[places] = (scores * counted).sum(axis=1) / counted.sum(axis=1).clip(1)
    return 1 - means


def sources(
    work: Work, version: Version, known: Array, slot: int, count: int | None
) -> tuple[Array, list[dict[str, float]]]:
    """List places in `known`: by their share of a node's PageRank, or else by their distance."""
    if version.source == "edges":
        shares = page_rank_parts(work, version, known, slot)
        listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
        return listed, [{"share": share} for share in shares[listed].tolist()]
    gaps = np.empty(0)
    if len(known):
        row = version.column(Field.POINTS).rows(np.array([slot])).astype(float)
        gaps = values_at(work, "explain", version, partial(_distances_from, row), known)
    listed = np.argsort(gaps, kind="stable")[: count or _NEAREST]
    return listed, [{"distance": gap} for gap in gaps[listed].tolist()]


def _distances_from(row: Matrix, rows: Selection) -> Array:
    return np.asarray(distances(row, rows.read(Field.POINTS).astype(float))[0])


def columns(work: Work, version: Version, slot: int) -> list[dict[str, Any]]:
    """The effects are on a row's score or, in a graph that was given, on the forest's vote."""
    from dist_lp.learning.inputs import NEARBY_WIDTH, embed, is_projected
    from dist_lp.methods.explanation import deciding_columns, effects_of

    if version.source == "features":
        return deciding_columns(work, version, slot, lambda rows: predict(work, version, rows)[1])
    if version.summary.get("walk_weight", 1) == 1:
        return []
    forest, names = StoredForest.load(version), edge_feature_names(version.edge_schema)
    others = Split.of(work, version, stored_given(version)).sample["slot"][:_OTHER_ROWS]
    points = np.asarray(version.column(Field.POINTS).rows(np.append(slot, others)))
    origins = np.array(names + [_AROUND] * (points.shape[1] - len(names)), object)
    found = []
    if features := version.column(Field.FEATURES):
        width = embed(version, features.rows(np.array([slot]))).shape[1]
        own = np.arange(len(names) + width, len(origins) - min(width, NEARBY_WIDTH))
        if version.schema.readings and not is_projected(version):
            titles = version.schema.origins() + ["texts"] * features.width
            around = [f"{titles[column]} around it" for column in version.array("embedding_kept")]
            origins[len(names) :] = around + around[: len(own)] + around[:NEARBY_WIDTH]
        origins[own] = _OWN

        def votes_with(rows: Matrix) -> Array:
            varied = np.repeat(points[:1], rows.shape[0], axis=0)
            varied[:, own] = embed(version, rows)[:, : len(own)]
            return forest.votes(varied)

        found = deciding_columns(work, version, slot, votes_with)
    effects = effects_of(points, origins, forest.votes)
    if found:
        del effects[_OWN]
    values = {name: float(str(cell)) for name, cell in zip(names, points[0], strict=False)}
    found += [{"column": n, "value": values.get(n), "effect": effects[n]} for n in effects]
    return sorted(found, key=lambda column: -abs(column["effect"]))
