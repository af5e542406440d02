"""What a row's score rests on: the known positives near it, and the features that decided."""

from typing import Any

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.of_edges import edge_feature_names
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import NEARBY_WIDTH, embed, is_projected
from dist_lp.methods.explanation import deciding_columns, effects_of
from dist_lp.methods.pu.forest import StoredForest
from dist_lp.methods.pu.predict import predict
from dist_lp.methods.pu.walks import page_rank_parts
from dist_lp.model.fields import Field
from dist_lp.model.slots import by_block
from dist_lp.model.version import Version
from dist_lp.solvers.pu.shard import distances

_NEAREST = 10  # known positives that are listed, unless a count is given
_OTHER_ROWS = 200
_AROUND, _OWN = "features of the nodes around it", "its own features"


def sources(
    work: Work, version: Version, known: Array, slot: int, count: int | None
) -> tuple[Array, list[dict[str, float]]]:
    """List places in `known`: by their share of a node's PageRank, or else by their distance."""
    if version.source == "edges":
        shares = page_rank_parts(work, version, known, slot)
        listed = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)][:count]
        return listed, [{"share": share} for share in shares[listed].tolist()]
    points, gaps = version.column(Field.POINTS), np.empty(len(known))
    row = points.rows(np.array([slot])).astype(float)
    for _, places, _ in by_block(known, version.block_rows):
        gaps[places] = distances(row, points.rows(known[places]).astype(float))[0]
    listed = np.argsort(gaps, kind="stable")[: count or _NEAREST]
    return listed, [{"distance": gap} for gap in gaps[listed].tolist()]


def columns(work: Work, version: Version, slot: int) -> list[dict[str, Any]]:
    """The effects are on a row's score or, in a graph that was given, on the forest's vote."""
    if version.source == "features":
        return deciding_columns(work, version, slot, lambda rows: predict(work, version, rows)[1])
    if version.summary.get("walk_weight", 1) == 1:
        return []
    forest, names = StoredForest.load(version), edge_feature_names(version.edge_schema)
    others = np.flatnonzero(
        np.isin(
            version.column(Field.RANK).whole(), version.array("forest_unlabelled")[:_OTHER_ROWS]
        )
    )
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
