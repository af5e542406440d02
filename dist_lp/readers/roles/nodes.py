"""The nodes that the rows of another input are joined to, and their order."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from typing import Any, Literal, Self

import numpy as np

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import DamagedStoreError, InputError
from dist_lp.ids import Ids, is_text, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.nodes import ordered_ids, slots_of
from dist_lp.model.text_parts import texts_of
from dist_lp.model.version import Version
from dist_lp.readers import sides
from dist_lp.readers.cells import given_ids, integer_ids
from dist_lp.readers.roles.edge_plans import EdgePlan
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.table import Table, Tally
from dist_lp.storage.store import Store

_FIX = "Give a row for each node, in order, or a table with an id column."


@dataclass
class Nodes:
    """`ids` may have to load all their ids, so it is called only if a join needs them.

    `unknown` says what becomes of a row whose id is none of them.
    """

    ids: Callable[[], RowIds]
    count: int | None = None
    unknown: Literal["left out", "refused", "a node"] = "left out"
    search: Callable[[Ids], Array] | None = None  # a quicker way to find some
    order: Callable[[str, int], RowIds] | None = None  # for rows without ids, if it is not `ids`
    integers: bool = False  # whether the ids are known to be integers
    numbered: bool = False  # whether the ids are only the numbers of rows
    schema: FeatureSchema | None = None
    texts_of: Callable[[Ids], Ids] | None = None
    features_of: Callable[[Array], Array] | None = None  # the first nodes, by what `find` gives
    frame: Any = None  # the DataFrame whose rows they are
    store: Store | None = None  # that they are to replace the nodes of
    _last_found: tuple[Ids, Array] | None = field(default=None, init=False)

    @classmethod
    def of(cls, ids: RowIds, **facts: Any) -> Self:
        return cls(lambda: ids, ids.rows, integers=not ids.text, **facts)

    @classmethod
    def of_store(cls, version: Version) -> Self:
        return cls(
            cache(lambda: RowIds.of(ordered_ids(version))),
            version.nodes,
            search=partial(slots_of, version),
            integers=not version.column(Field.IDS).is_text,
            numbered=version.source == "features" and version.schema.id_position is None,
            schema=version.schema,
            texts_of=partial(texts_of, version) if version.schema.text_columns else None,
            features_of=partial(_stored_features, version)
            if version.source == "features"
            else None,
        )

    def find(self, ids: Ids) -> Array:
        """Return the place of each among the nodes, or its slot in a store, or -1."""
        if self._last_found is None or not self._last_found[0].equals(ids):
            found = self.ids().find(ids) if self.search is None else self.search(ids)
            self._last_found = ids, found
        return self._last_found[1]

    def in_order(self, name: str, rows: int) -> RowIds:
        """Return the nodes that rows without ids stand for."""
        ids = self.ids() if self.order is None else self.order(name, rows)
        if ids.rows != rows:
            raise InputError(
                f"There are {rows:,} rows without ids in {name}, but {ids.rows:,} nodes. {_FIX}"
            )
        return ids


def _stored_features(version: Version, slots: Array) -> Array:
    return np.asarray(version.column(Field.FEATURES).rows(slots))


def count_stored(store: Store | None, ids: Ids) -> int:
    """Count the ids of the store's newest version. As nodes that have gone, they are no typos."""
    if store is None or not store.latest():
        return 0
    try:
        return int(np.count_nonzero(slots_of(Version.open(store), ids) >= 0))
    except DamagedStoreError:
        return 0


def any_nodes() -> Nodes:
    """For an input that is read on its own: any id will do, and rows are numbered from 0."""
    numbers = partial(RowIds.numbers, 0)
    return Nodes(partial(numbers, 0), unknown="a node", order=lambda _, rows: numbers(rows))


class EdgeOrder:
    """Finds the order of a graph's nodes, which run from 0 or from 1, if rows need it."""

    def __init__(self, plan: EdgePlan) -> None:
        self._plan = plan
        self._asked: tuple[str, RowIds] | None = None

    def ids(self, name: str, rows: int) -> RowIds:
        nodes, options = self._plan.nodes, self._plan.options
        if nodes is None and options.bipartite:
            raise InputError(f"{name} has no ids, which a two-sided graph needs. Add an id column.")
        if nodes is None:
            first = self.first_id(name, rows)
            self._asked = name, RowIds.numbers(first, first + rows)
            return self._asked[1]
        if options.bipartite:
            return RowIds.of(sides.of_side(nodes, options.label_side))
        is_network = isinstance(self._plan.rows, Table)
        if is_network and not is_text(nodes) and (np.diff(to_numbers(nodes)) < 0).any():
            raise InputError(
                f"The rows of {name} have no ids. They could follow the nodes' numbers, or the "
                f"order in which the graph lists them: {show(nodes)}. Give ids with them."
            )
        return RowIds.of(nodes)

    def some_ids(self) -> Ids | None:
        """Return the ends of the first edges, on the side that has the labels."""
        of_sources = self._plan.options.label_side == sides.SOURCE
        with closing(self._plan.listed(Tally())) as chunks:
            return next((given_ids(own[0] if of_sources else own[1]) for own in chunks), None)

    def first_id(self, name: str, rows: int, others: Ids | None = None) -> int:
        """Tell whether `rows` nodes count from 0 or from 1, by the graph's ids and `others`."""
        highest = 0
        with closing(self._plan.listed(Tally())) as chunks:
            ends = (integer_ids(cells) for chunk in chunks for cells in chunk[:2])
            listed = [ids for ids in (self._plan.nodes, others) if ids is not None and len(ids)]
            for ids in chain(listed, ends):
                if ids is None or is_text(ids) or 0 in to_numbers(ids):
                    return 0
                highest = max(highest, int(to_numbers(ids).max(initial=0)))
        if highest == rows:
            return 1
        if highest < rows and not name.startswith("the "):  # in Python, rows count from 0
            raise InputError(
                f"{name} has no ids, and no edge shows whether its {rows:,} rows count from 0 or "
                "from 1. Add an id column, or list the nodes in order with --nodes."
            )
        return 0

    def check(self, node_ids: Callable[[], Ids]) -> None:
        """Refuse a graph with nodes beyond those that the rows without ids stood for."""
        if self._asked is None:
            return
        (name, order), nodes = self._asked, node_ids()
        beyond = take_ids(nodes, order.find(nodes) < 0)
        if len(beyond):
            rows = order.rows
            raise InputError(
                f"There are {rows:,} rows without ids in {name}, so the nodes must run from 0 to "
                f"{rows - 1} or from 1 to {rows}. But the graph also has {show(beyond)}. {_FIX}"
            )
