"""The one way in: every command and the Python API read their inputs through a Reader."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

import numpy as np

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import note
from dist_lp.execution.runtime import Runtime
from dist_lp.ids import Ids, concat_ids, find, from_texts, is_text, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.accounts import RowAccount
from dist_lp.readers.cells import Cells, like_floats
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.locations import location_of, same_source
from dist_lp.readers.roles.edge_plans import EdgePlan, plan_edges, without_node
from dist_lp.readers.roles.edges import Edges, PaddingError, read_edges
from dist_lp.readers.roles.features import Features, read_features
from dist_lp.readers.roles.ids import POSITIVES, read_ids
from dist_lp.readers.roles.joined import JoinedTable
from dist_lp.readers.roles.labels import Labels, read_labels
from dist_lp.readers.roles.marks import marked_rows
from dist_lp.readers.roles.row_order import EdgeOrder, RowIds
from dist_lp.readers.roles.scores import Scores, read_scores
from dist_lp.readers.workspace import Workspace
from dist_lp.storage.files import absolute
from dist_lp.storage.store import Store

__all__ = ["Edges", "FeatureSchema", "Features", "Labels", "Reader", "RowAccount", "Scores"]

T = TypeVar("T")
_CLASSES = SolveOptions()


class Reader:
    """Reads within `memory` bytes. Batches of features and edges last until it is closed."""

    def __init__(
        self, options: ReadOptions, memory: int, runtime: Runtime, store: Store | None = None
    ) -> None:
        self.accounts: list[RowAccount] = []
        self._workspace = Workspace(options, memory, runtime, store)
        self._feature_sources: list[Any] = []
        self._edges: dict[int, tuple[Any, EdgePlan, EdgeOrder]] = {}  # by id() of the source
        self._in_edges: Callable[[Ids], bool] | None = None

    @property
    def options(self) -> ReadOptions:
        """The options given, and what the inputs have added to them."""
        return self._workspace.options

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._edges.clear()
        self._workspace.close()

    def refer_to(self, find_nodes: Callable[[Ids], Array]) -> None:
        """Say which nodes there are, so that an id such as `1.0` names the node of that name.

        `find_nodes` gives -1 for any other id. The nodes of earlier inputs count without this.
        """
        self._workspace.known.append(partial(_finds, find_nodes))

    def compare_with(self, stored: FeatureSchema) -> None:
        """Encode and fill features as a store has, unless their columns have drifted."""
        self._workspace.stored = stored

    def features(
        self, source: Any, *, labels: Any = None, schema: FeatureSchema | None = None
    ) -> Features:
        """If `labels` is the same source, its label column is no feature.

        `schema` is that of the stored features, which these rows must match.
        """
        self._feature_sources.append(source)
        has_labels = labels is not None and same_source(source, labels)
        features = self._counted(
            source, *read_features(source, self._workspace, has_labels, schema)
        )
        self._remember(features.ids)
        return features

    def edges(
        self,
        source: Any,
        *,
        nodes: Any = None,
        extra_ids: Ids | None = None,
        graph: GraphOptions | None = None,
        stored: EdgeSchema | None = None,
        find_nodes: Callable[[Ids], Array] | None = None,
    ) -> Edges:
        """The graph's nodes are those of its edges, of the source `nodes`, and `extra_ids`.

        `graph` says how distances become weights. Edges that change a store come with its schema,
        `stored`, and with `find_nodes`, as `refer_to` takes it.
        """
        plan = self.edge_plan(source, graph, stored)
        others = [] if extra_ids is None else [extra_ids]
        if nodes is not None:
            others.append(self._counted(nodes, *read_ids(nodes, self._workspace, "nodes")))
        known = self._workspace.known
        known[:] = [search for search in known if search is not self._in_edges]
        on_workers = plan.rows.portable and self._workspace.workers_see(source)
        read = partial(read_edges, workspace=self._workspace, on_workers=on_workers)
        try:
            edges, counted = read(plan, other_ids=concat_ids(others))
        except PaddingError as error:
            mark = sides.named(from_texts([str(error)]), replace(self.options, label_side="target"))
            if find_nodes is not None and find_nodes(mark)[0] >= 0:
                others.append(mark)
            else:
                note(f"In {plan.name}, {error} stands for no node, so its rows are left out.")
                self._workspace.options = replace(self.options, missing_node=str(error))
                plan = without_node(plan, str(error))
                self._edges[id(source)] = source, plan, self._edges[id(source)][2]
            edges, counted = read(plan, other_ids=concat_ids(others))
        self._counted(source, edges, counted)
        self._edges[id(source)][2].check(lambda: edges.ids)
        return edges

    def edge_plan(
        self, source: Any, graph: GraphOptions | None = None, stored: EdgeSchema | None = None
    ) -> EdgePlan:
        """Look at the edges, once. If they are two-sided, so are the ids read from now on."""
        if id(source) not in self._edges:
            plan = plan_edges(source, self._workspace, graph, stored)
            self._edges[id(source)] = source, plan, EdgeOrder(plan)
            self._workspace.options = plan.options
        return self._edges[id(source)][1]

    def edge_order(self, source: Any, graph: GraphOptions | None = None) -> RowIds:
        """Return the `row_ids` for labels and scores of the graph of these edges."""
        plan = self.edge_plan(source, graph)
        self._in_edges = plan.has_node  # for the inputs that are read before the edges
        self._workspace.known.append(self._in_edges)
        is_matrix = isinstance(plan.rows, Stored) and not plan.options.bipartite
        return plan.nodes if is_matrix else self._edges[id(source)][2]

    def labels(
        self, source: Any, *, kind: SolveOptions = _CLASSES, row_ids: RowIds = None
    ) -> Labels:
        """Labels without ids take `row_ids`. Read features first if they share a table.

        `kind` says whether they are numbers, and whether a node may have several.
        """
        shared = any(same_source(source, other) for other in self._feature_sources)
        kinds = {"multi_label": kind.multi_label, "numeric": kind.numeric, "in_features": shared}
        return self._counted(source, *read_labels(source, self._workspace, row_ids, **kinds))

    def ids(self, source: Any) -> Ids:
        """Return the distinct ids of a table, a list or a single integer. A string is a path."""
        self._remember(ids := self._counted(source, *read_ids(source, self._workspace, "ids")))
        return ids

    def positives(self, source: Any, *, row_ids: RowIds = None) -> Ids:
        """Return the listed ids, or those marked 1 if there is a 0 or 1 for each id or row."""
        if any(same_source(source, other) for other in self._feature_sources):
            labels = self.labels(source, row_ids=row_ids)
            cells = Cells(labels.labels, "1", "the marks", np.arange(len(labels.ids)))
            return take_ids(labels.ids, marked_rows(cells))
        return self._counted(source, *read_ids(source, self._workspace, POSITIVES, row_ids))

    def scores(self, source: Any, *, row_ids: RowIds = None) -> Scores:
        return self._counted(source, *read_scores(source, self._workspace, row_ids))

    def joined(self, source: Any) -> JoinedTable:
        return JoinedTable(source, self._workspace)

    def _remember(self, nodes: Ids | None) -> None:
        if nodes is not None and is_text(nodes):
            self._workspace.earlier_ids.append(nodes)
        if nodes is not None and is_text(nodes) and len(doubtful := like_floats(nodes)):
            self.refer_to(partial(find, doubtful))

    def _counted(self, source: Any, result: T, counted: RowAccount) -> T:
        if (location := location_of(source)) is not None:
            counted = replace(counted, location=absolute(location))
        self.accounts.append(counted)
        return result


def _finds(find_nodes: Callable[[Ids], Array], ids: Ids) -> bool:
    """The nodes may be those of a two-sided graph."""
    spellings = ids, *(sides.on_side(ids, side) for side in sides.SIDES)
    return any((find_nodes(own) >= 0).any() for own in spellings)
