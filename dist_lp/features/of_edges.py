"""Edge features: what a node's own edges say of it. They are computed from its links when read."""

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.graph.links import Links, read_links
from dist_lp.kernels.arrays import Array
from dist_lp.model.selection import Selection

_COUNTED_KINDS = 32  # the commonest
_OF_AMOUNTS = {"sum of": 0, "mean": 1, "least": 2, "largest": 3}  # places in the kernel's result
_OF_TIMES = {"first": 2, "last": 3}


def edge_feature_names(schema: EdgeSchema) -> list[str]:
    """Name the columns of `edge_features`, such as "largest amount in". A plain graph has none."""
    if schema.is_plain:
        return []
    names = ["edges", "distinct partners"]
    names += [f"{word} {name}" for name, summaries in _summarised(schema) for word in summaries]
    names += [f"{kind} edges" for kind in schema.kinds[: _counted_kinds(schema)]]
    return (
        [f"{name} {way}" for way in ("out", "in") for name in names] if schema.directed else names
    )


def edge_features(rows: Selection) -> Array:
    """Return a row of float32 for each node. A summary of no values is 0."""
    schema = rows.version.edge_schema
    if schema.is_plain:
        return np.empty((len(rows), 0), np.float32)
    return summaries(schema, read_links(rows), len(rows))


def summaries(schema: EdgeSchema, links: Links, count: int) -> Array:
    """Return the edge features of `count` rows of links."""
    from dist_lp.kernels.edges import count_links, summarise

    offsets, kinds = links.offsets(count), _counted_kinds(schema)
    counts = count_links(offsets, links.others, links.codes, kinds)
    columns = [*links.amounts.T, *([links.weights] if schema.weighted else [])]
    parts = [
        summarise(offsets, links.codes, np.array(values, float))[:, :, list(wanted.values())]
        for values, (_, wanted) in zip(columns, _summarised(schema), strict=True)
    ]
    by_way = np.concatenate([counts[:, :, :2], *parts, counts[:, :, 2:]], axis=2)
    return np.hstack([by_way[:, 0], by_way[:, 1]]) if schema.directed else by_way[:, 0]


def _summarised(schema: EdgeSchema) -> list[tuple[str, dict[str, int]]]:
    columns = [
        (f"column {name}" if name.isdecimal() else name, name in schema.times)
        for name in schema.amounts
    ]
    if schema.weighted:
        columns.append(("weight", False))
    return [(name, _OF_TIMES if is_time else _OF_AMOUNTS) for name, is_time in columns]


def _counted_kinds(schema: EdgeSchema) -> int:
    return min(len(schema.kinds), _COUNTED_KINDS) if len(schema.kinds) > 1 else 0
