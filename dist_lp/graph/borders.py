"""How much of the graph's weight lies between one class and another."""

from functools import partial

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.graph.blocks import read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version


def border_shares(work: Work, version: Version, codes: Array, chosen: Array, count: int) -> Array:
    """Return, for each `chosen` class, the share of its nodes' edge weight that ends in each class.

    `codes` has each slot's class, below `count`, or -1. A class without edges gets a row of zeros.
    """
    rows = np.full(count + 1, -1, np.int32)
    rows[chosen] = np.arange(len(chosen))
    unit = max(version.column(Field.DEGREE).block(block).max() for block in version.blocks) or 1.0
    weigh = partial(_block_weights, version, codes, rows, unit)
    weights = np.zeros((len(chosen), count))
    with work.phase("borders", len(version.blocks)) as advance:
        for part in work.runtime.stream(weigh, version.blocks, advance):
            weights += part
    totals = weights.sum(axis=1, keepdims=True)
    shares: Array = weights / np.where(totals > 0, totals, 1)
    return shares


def _block_weights(version: Version, codes: Array, rows: Array, unit: float, block: int) -> Array:
    """Weights are counted in `unit`s, so that their sums stay finite."""
    graph = read_graph(version, block, keep=False)
    sources = np.repeat(rows[codes[version.span(block)]], np.diff(graph.indptr))
    targets = codes[graph.indices]
    kept = (sources >= 0) & (targets >= 0)
    height, width = int(rows.max()) + 1, len(rows) - 1
    cells = sources[kept].astype(np.int64) * width + targets[kept]
    weights = graph.values[kept].astype(float) / unit
    return np.bincount(cells, weights, height * width).reshape(height, width)
