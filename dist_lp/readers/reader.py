"""The one way in: every command and the Python API read their inputs through a Reader."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import note
from dist_lp.execution.runtime import Runtime
from dist_lp.ids import Ids, concat_ids, find, from_texts, is_text, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.cells import like_floats
from dist_lp.readers.formats.frames import matrix_table
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.names import ID
from dist_lp.readers.roles.edge_plans import EdgePlan, plan_edges, without_node
from dist_lp.readers.roles.edges import Edges, PaddingError, read_edges
from dist_lp.readers.roles.features import Features, read_features
from dist_lp.readers.roles.ids import read_ids
from dist_lp.readers.roles.joined import JoinedTable
from dist_lp.readers.roles.label_sources import Listing, list_labels, list_marks
from dist_lp.readers.roles.labels import Labels, settle
from dist_lp.readers.roles.matching import matched
from dist_lp.readers.roles.nodes import EdgeOrder, Nodes, any_nodes
from dist_lp.readers.roles.not_features import copies_of_labels, holds_any, with_roles
from dist_lp.readers.roles.scores import Scores, read_scores
from dist_lp.readers.sources import Workspace, location_of, same_source
from dist_lp.readers.table import RowAccount, Table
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
        self.store, self.runtime = store, runtime
        self._workspace = Workspace(options, memory, runtime, store)
        self._feature_sources: list[Any] = []
        self._opened: Stored | Table | None = None  # the last features
        self._listings: dict[int, tuple[Any, Listing]] = {}  # by id() of the source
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
        self._listings.clear()
        self._opened = None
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
        self,
        source: Any,
        *,
        labels: Any = None,
        schema: FeatureSchema | None = None,
        kind: SolveOptions | None = _CLASSES,
        spared: Sequence[int] = (),
    ) -> Features:
        """If `labels` is the same source, its label column is no feature.

        `schema` is that of the stored features, which these rows must match. Without it, labels
        of this `kind` from elsewhere show which column holds the ids. `spared` columns are no
        features.
        """

        def prepare(found: Stored | Table) -> Stored | Table:
            self._keep_own_drops(found)
            if spared and isinstance(found, Stored):
                found = matrix_table(found, self._workspace.chunk_bytes)
            if isinstance(found, Table):
                found, listing = replace(found, spared=tuple(spared)), None
                if labels is not None and not has_labels and schema is None:
                    self._spare_label_column(found)
                    self._workspace.known.append(partial(holds_any, found))
                    listing = self._listing(labels, kind)
                    self._workspace.known.pop()
                linked = (
                    self._some_linked() if schema is None and found.headed(ID) is None else None
                )
                found = with_roles(
                    found, self.options, listing, is_first=schema is None, linked=linked
                )
            self._opened = found
            return found

        self._feature_sources.append(source)
        has_labels = labels is not None and same_source(source, labels)
        features = self._counted(
            source, *read_features(source, self._workspace, has_labels, schema, prepare)
        )
        self._remember(features.ids)
        return features

    def _keep_own_drops(self, features: Stored | Table) -> None:
        """Of --drop-columns, forget the names that only the edges have."""
        plans = [plan for _, plan, _ in self._edges.values()]
        own = [
            name
            for name in self.options.drop_columns
            if name.isdecimal()
            or (isinstance(features, Table) and features.locate(name) is not None)
            or not any(plan.has_column(name) for plan in plans)
        ]
        self._workspace.options = replace(self.options, drop_columns=tuple(own))

    def _spare_label_column(self, features: Table) -> None:
        """If --label-column heads a column of the features, the labels' file need not have it."""
        name = self.options.label_column
        if isinstance(name, str) and not name.isdecimal() and features.locate(name) is not None:
            self._workspace.options = replace(self.options, label_column={"if_present": name})

    def _some_linked(self) -> Ids | None:
        """Return some ids of the edges, if any have been looked at."""
        return next((order.some_ids() for _, _, order in self._edges.values()), None)

    def copies_of(self, labels: Ids, rows: Array, features: Features) -> list[int]:
        """Return the columns of the last `features` read that repeat the labels of these rows."""
        table = self._opened
        if isinstance(table, Stored) and table.entries is None and table.ids is None:
            table = matrix_table(table, self._workspace.chunk_bytes)
        if not isinstance(table, Table):
            return []
        columns = table.others() if features.schema.positions is None else features.schema.positions
        if len(columns) < 2 and features.texts is None:
            return []
        look = partial(copies_of_labels, table, columns, features.rows, rows, labels)
        return self._workspace.call(features.portable, look)

    def edges(
        self,
        source: Any,
        *,
        extra_ids: Ids | None = None,
        graph: GraphOptions | None = None,
        stored: EdgeSchema | None = None,
        find_nodes: Callable[[Ids], Array] | None = None,
    ) -> Edges:
        """The graph's nodes are those of its edges, and `extra_ids`.

        `graph` says how distances become weights. Edges that change a store come with its schema,
        `stored`, and with `find_nodes`, as `refer_to` takes it.
        """
        plan = self.edge_plan(source, graph, stored)
        others = [] if extra_ids is None else [extra_ids]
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

    def edge_order(self, source: Any, graph: GraphOptions | None = None) -> EdgeOrder:
        """Return the order of the nodes of these edges, for the inputs that are read first."""
        plan = self.edge_plan(source, graph)
        self._in_edges = plan.has_node
        self._workspace.known.append(self._in_edges)
        return self._edges[id(source)][2]

    def listed_ids(self, labels: Any, kind: SolveOptions | None) -> Ids | None:
        """Return the ids that a source of labels has, before they are joined to any nodes."""
        return None if labels is None else self._listing(labels, kind).rows.ids

    def _listing(self, source: Any, kind: SolveOptions | None) -> Listing:
        """Read the cells of labels of this kind, or of marks, once."""
        if id(source) not in self._listings:
            shared = any(same_source(source, other) for other in self._feature_sources)
            if kind is None:
                listing = list_marks(source, self._workspace, in_features=shared)
            else:
                listing = list_labels(source, self._workspace, kind, in_features=shared)
            self._listings[id(source)] = source, listing
        return self._listings[id(source)][1]

    def labels(
        self,
        source: Any,
        *,
        kind: SolveOptions | None = _CLASSES,
        row_ids: Nodes | None = None,
        stored: Ids | None = None,
    ) -> Labels:
        """Join labels to the nodes `row_ids`. Read features first if they share a table.

        `kind` says whether they are numbers, and whether a node may have several. None is for
        marks. `stored` are the classes or the numbers that the store has.
        """
        listing, nodes = self._listing(source, kind), row_ids or any_nodes()
        return self._counted(source, *settle(listing, nodes, kind, self.options, stored))

    def marks(self, source: Any, *, row_ids: Nodes | None = None) -> Labels:
        """Return 1 for the ids that are listed or marked as positive, and 0 for other marks."""
        return self.labels(source, kind=None, row_ids=row_ids)

    def positives(self, source: Any, *, row_ids: Nodes | None = None) -> Ids:
        marks, counted = self.marks(source, row_ids=row_ids), self.accounts.pop()
        ids = take_ids(marks.ids, to_numbers(marks.labels) == 1)
        skipped = counted.skipped + counted.used - len(ids)
        self.accounts.append(replace(counted, kind="positive ids", used=len(ids), skipped=skipped))
        return ids

    def ids(self, source: Any, nodes: Nodes | None = None) -> Ids:
        """Return the distinct ids of a table, a list or a single integer. A string is a path."""
        self._remember(ids := self._counted(source, *read_ids(source, self._workspace)))
        if nodes is None:
            return ids
        return take_ids(*matched(self.accounts[-1].source, ids, nodes))

    def scores(self, source: Any, *, row_ids: Nodes | None = None) -> Scores:
        return self._counted(source, *read_scores(source, self._workspace, row_ids or any_nodes()))

    def joined(self, source: Any, nodes: Nodes) -> JoinedTable:
        return JoinedTable(source, self._workspace, nodes)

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
