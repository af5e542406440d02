"""From a source of features to every node's list of neighbours."""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError, OptionError, warn
from dist_lp.execution.work import Work
from dist_lp.features.transform import Transform
from dist_lp.model.records import Search
from dist_lp.model.version import Version
from dist_lp.neighbours.approximate import approximate_lists
from dist_lp.neighbours.cells import Centroids
from dist_lp.neighbours.exact import exact_lists, sorted_lists
from dist_lp.neighbours.index import NeighbourIndex
from dist_lp.neighbours.layout import lay_out
from dist_lp.readers.reader import Features

EXACT_ROWS = 20_000  # up to here, `auto` is exact
EXACT_SPARSE_ROWS = 50_000
COMPLETE_ROWS = 20_000  # the most for k = "all"
_ENTRY_BYTES = 80  # for each entry of a block's lists, up to the building of its rows of W
_LONG_LIST = 128
_SLOW_ROWS = 200_000  # for an exact search that was not asked for


def build_lists(
    work: Work, source: Features, options: GraphOptions, transform: Transform | None = None
) -> Version:
    """Return a version whose blocks hold the rows and their neighbours.

    The scaling is fitted, unless a `transform` is given.
    """
    if not source.rows or not source.columns:
        raise InputError(
            f"The features have {source.rows:,} rows and {source.columns:,} columns. "
            "Give at least one of each."
        )
    k = list_length(work, options, source.rows)
    with_cells = source.rows > EXACT_ROWS or options.search == "approx"
    with_cells = with_cells and not _is_long(k, source.rows)
    version = lay_out(work, source, options, k, with_cells, transform)
    work.checkpoint(version.to_manifest())
    return find_lists(work, version, options)


def find_lists(work: Work, version: Version, options: GraphOptions) -> Version:
    """Find the neighbours of all the nodes of a version whose blocks hold their points."""
    nodes, search = version.nodes, version.search
    k = list_length(work, options, nodes)
    if options.k != "all" and k != options.k:
        warn(f"With {nodes:,} rows, k is {k:,} and not {options.k:,}.")
    search = Search(search.metric, search.unit, k, "exact", 1.0)
    version = replace(version.without_columns("neighbours", "distances"), search=search)
    index = NeighbourIndex.open(version)
    found = None
    limit = {"auto": EXACT_SPARSE_ROWS if index.sparse else EXACT_ROWS, "approx": 0}
    if _is_long(k, nodes):
        found = sorted_lists(work, index)
    elif k and nodes > limit.get(options.search, nodes):
        cells = Centroids.load(version)
        found = None if cells is None else approximate_lists(work, index, cells, options.seed)
        if found is None and nodes > _SLOW_ROWS:
            warn(
                f"The neighbours of these {nodes:,} rows are too scattered for approximate search, "
                "so every pair is compared, which is slow. Fewer columns, as by --pca, may help."
            )
    version = found or exact_lists(work, index)
    if index.space.cosine:
        warn_of_zeros(sum(work.map("neighbours", partial(_count_zeros, index), index.runs(work))))
    return version


def list_length(work: Work, options: GraphOptions, nodes: int) -> int:
    """Return the k that is used for this many nodes, or refuse lists that cannot be held."""
    if options.k == "all" and nodes > COMPLETE_ROWS:
        raise OptionError(
            f"--k all takes at most {COMPLETE_ROWS:,} rows, and there are {nodes:,}. "
            "Give a number, such as --k 30."
        )
    k = max(0, nodes - 1 if options.k == "all" else min(int(options.k), nodes - 1))
    entries = min(nodes, work.plan.block_rows) * k
    work.plan.require(entries * _ENTRY_BYTES, f"--k {options.k} on {nodes:,} rows")
    return k


def warn_of_zeros(count: int) -> None:
    if count:
        warn(
            f"{count:,} of the rows {'is' if count == 1 else 'are'} all zeros. Under --metric "
            "cosine such a row has no direction, so it is isolated."
        )


def _is_long(k: int, nodes: int) -> bool:
    return k > _LONG_LIST and 8 * k > nodes


def _count_zeros(index: NeighbourIndex, run: range) -> int:
    return sum(
        int(np.sum((index.block_points(block).tags < 0) & (index.column_block("rank", block) >= 0)))
        for block in run
    )
