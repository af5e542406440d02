"""The nodes that rows without ids stand for."""

from collections.abc import Callable
from contextlib import closing
from typing import TypeAlias

import numpy as np

from dist_lp.errors import InputError, warn
from dist_lp.ids import Ids, find, is_text, row_ids, show, take_ids, to_numbers
from dist_lp.readers import sides
from dist_lp.readers.cells import integer_ids
from dist_lp.readers.formats.table import Table
from dist_lp.readers.partitions import Tally
from dist_lp.readers.roles.edge_plans import EdgePlan

# The ids in order; a function that loads them, only if rows need them; the order of a graph's
# edges; or None, to number the rows from 0.
RowIds: TypeAlias = "Ids | Callable[[], Ids] | EdgeOrder | None"
_FIX = "Give a row for each node, in order, or a table with an id column."


def ids_in_row_order(name: str, rows: int, order: RowIds) -> Ids:
    if isinstance(order, EdgeOrder):
        order = order.ids(name, rows)
    ids = row_ids(0, rows) if order is None else order() if callable(order) else order
    if len(ids) != rows:
        raise InputError(
            f"There are {rows:,} rows without ids in {name}, but {len(ids):,} nodes. {_FIX}"
        )
    return ids


class EdgeOrder:
    """Finds the order of an edge list's nodes, which run from 0 or from 1, if rows need it."""

    def __init__(self, plan: EdgePlan) -> None:
        self._plan = plan
        self._asked: tuple[str, Ids] | None = None

    def ids(self, name: str, rows: int) -> Ids:
        if self._plan.nodes is not None:
            return self._listed(name, self._plan.nodes)
        if self._plan.options.bipartite:
            raise InputError(f"{name} has no ids, which a two-sided graph needs. Add an id column.")
        if self._asked is None:
            first = self._first_id(name, rows)
            self._asked = name, row_ids(first, first + rows)
        return self._asked[1]

    def _listed(self, name: str, nodes: Ids) -> Ids:
        options, network = self._plan.options, isinstance(self._plan.rows, Table)
        if options.bipartite:
            return sides.of_side(nodes, options.label_side)
        if network and not is_text(nodes) and (np.diff(to_numbers(nodes)) < 0).any():
            warn(
                f"The rows of {name} are matched to the nodes as the graph lists them: "
                f"{show(nodes)}. To settle it, give ids with them."
            )
        return nodes

    def _first_id(self, name: str, rows: int) -> int:
        """Read the edges until one has the node 0, or the node `rows`, which counts from 1."""
        with closing(self._plan.listed(Tally.quiet())) as chunks:
            for sources, targets, _ in chunks:
                for ids in map(integer_ids, (sources, targets)):
                    if ids is None or to_numbers(ids).min(initial=1) <= 0:
                        return 0
                    if to_numbers(ids).max(initial=0) >= rows:
                        return 1
        if name not in ("the labels", "the scores"):  # Python counts from 0
            warn(
                f"{name} has no ids, and no edge shows whether the nodes count from 0 or from 1. "
                "Its first row is taken to be node 0. To settle it, add an id column."
            )
        return 0

    def check(self, node_ids: Callable[[], Ids]) -> None:
        """Refuse a graph with nodes beyond those that the rows without ids stood for."""
        if self._asked is None:
            return
        (name, order), nodes = self._asked, node_ids()
        beyond = take_ids(nodes, find(order, nodes) < 0)
        if len(beyond):
            rows = len(order)
            raise InputError(
                f"There are {rows:,} rows without ids in {name}, so the nodes must run from 0 to "
                f"{rows - 1} or from 1 to {rows}. But the graph also has {show(beyond)}. {_FIX}"
            )
