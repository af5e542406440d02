"""The one way in: every command and the Python API read their inputs through a Reader."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from dist_lp.config.edges import EdgeSchema
from dist_lp.config.propagation import GraphOptions
from dist_lp.config.reading import LabelType, ReadOptions
from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import note
from dist_lp.execution.runtime import Runtime
from dist_lp.ids import Ids, concat_ids, find, from_texts, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.cells import like_floats
from dist_lp.readers.formats.frames import matrix_table
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.limits import NODES, check_limit
from dist_lp.readers.names import ID
from dist_lp.readers.roles.edge_plans import EdgePlan, plan_edges, without_node
from dist_lp.readers.roles.edges import Edges, PaddingError, read_edges
from dist_lp.readers.roles.feature_columns import (
    holds_any,
    table_columns,
    with_roles,
    without_restarting_index,
)
from dist_lp.readers.roles.feature_tables import table_features
from dist_lp.readers.roles.features import Features, matrix_features, open_features
from dist_lp.readers.roles.ids import ColumnIds, column_ids, read_ids
from dist_lp.readers.roles.label_checks import copies_of_labels
from dist_lp.readers.roles.labels import Labels, Listing, list_labels, list_marks, settle
from dist_lp.readers.roles.matching import matched
from dist_lp.readers.roles.nodes import EdgeOrder, Nodes, any_nodes
from dist_lp.readers.roles.scores import Scores, read_scores
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import Workspace, location_of, same_source
from dist_lp.readers.table import RowAccount, Table
from dist_lp.storage.files import absolute
from dist_lp.storage.store import Store

__all__ = ["Edges", "FeatureSchema", "Features", "Labels", "Reader", "Scores"]

T = TypeVar("T")


@dataclass
class _Input:
    """What is known of one source, which is opened once however often it is asked about."""

    source: Any
    features: MatrixPlan | Table | None = None
    listing: Listing | None = None
    edges: EdgePlan | None = None
    order: EdgeOrder | None = None


class Reader(Workspace):
    """Reads within `memory` bytes. Batches of features and edges last until it is closed."""

    def __init__(
        self, options: ReadOptions, memory: int, runtime: Runtime, store: Store | None = None
    ) -> None:
        super().__init__(options, memory, runtime, store)
        self.accounts: list[RowAccount] = []
        self._accounted: dict[int, _Input] = {}  # by place among `accounts`
        self._inputs: list[_Input] = []
        self._in_edges: Callable[[Ids], bool] | None = None
        self.opened.callback(self._inputs.clear)
        self.opened.callback(self._accounted.clear)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def refer_to(self, find_nodes: Callable[[Ids], Array]) -> None:
        """Say which nodes there are, so that an id such as `1.0` names the node of that name.

        `find_nodes` gives -1 for any other id. The nodes of earlier inputs count without this.
        """
        self.known.append(partial(_finds, find_nodes))

    def features(
        self,
        source: Any,
        *,
        labels: Any = None,
        schema: FeatureSchema | None = None,
        kind: LabelType | None = LabelType.CLASS,
    ) -> Features:
        """If `labels` is the same source, its label column is no feature.

        `schema` is that of the stored features, which these rows must match. Without it, labels
        of this `kind` from elsewhere show which column holds the ids.
        """
        has_labels = labels is not None and same_source(source, labels)
        found = open_features(source, self, has_labels, schema)
        self._keep_own_drops(found)
        portable = found.portable and self.workers_see(source)
        if isinstance(found, Table):
            ids_in = partial(column_ids, self, portable and schema is None)
            found = without_restarting_index(found, ids_in)
            if schema is None:
                found = self._with_roles(found, None if has_labels else labels, kind, ids_in)
        return self._features(source, found, has_labels, schema, portable)

    def _features(
        self,
        source: Any,
        found: MatrixPlan | Table,
        has_labels: bool,
        schema: FeatureSchema | None,
        portable: bool,
    ) -> Features:
        own = self._input(source)
        own.features, skipped = found, 0
        if isinstance(found, MatrixPlan):
            features = matrix_features(found, self, schema, portable=portable)
        else:
            columns = table_columns(found, self.options, has_labels, schema)
            own.features = found = found.numbered() if columns.id is None else found
            features, skipped = table_features(found, columns, self, schema, portable=portable)
        name = found.name
        check_limit(name, features.rows, NODES, "rows", "Split the data among several stores.")
        self._remember(features.ids)
        return self._counted(
            source, features, RowAccount(name, "features", features.rows, skipped=skipped)
        )

    def has_opened(self, features: Any) -> bool:
        return self._input(features).features is not None

    def _keep_own_drops(self, features: MatrixPlan | Table) -> None:
        """Of --drop-columns, forget the names that only the edges have."""
        own = [
            name
            for name in self.options.drop_columns
            if name.isdecimal()
            or (isinstance(features, Table) and features.locate(name) is not None)
            or not any(other.edges and other.edges.has_column(name) for other in self._inputs)
        ]
        self.options = replace(self.options, drop_columns=tuple(own))

    def _with_roles(
        self, table: Table, labels: Any, kind: LabelType | None, ids_in: ColumnIds
    ) -> Table:
        """The labels, and any edges that have been looked at, show where the ids are."""
        listing, linked, name = None, None, self.options.label_column
        if labels is not None:
            if isinstance(name, str) and not name.isdecimal() and table.locate(name) is not None:
                # It heads a column of the features, so the labels' file need not have it.
                self.options = replace(self.options, label_column={"if_present": name})
            self.known.append(partial(holds_any, table, ids_in))
            listing = self.listing(labels, kind)
            self.known.pop()
        if table.headed(ID) is None:
            linked = next((own.order.some_ids() for own in self._inputs if own.order), None)
        return with_roles(table, self.options, listing, linked, ids_in)

    def without_copies(
        self, source: Any, features: Features, labels_source: Any, labels: Ids, rows: Array
    ) -> Features:
        """Return the features without the columns that turn out to repeat the labels of `rows`."""
        table = self._input(source).features
        if isinstance(table, MatrixPlan) and table.entries is None and table.ids is None:
            table = matrix_table(table, self.chunk_bytes)
        if not isinstance(table, Table):
            return features
        columns = table.others() if features.schema.positions is None else features.schema.positions
        if len(columns) < 2 and features.texts is None:
            return features
        listing = self._input(labels_source).listing
        look = partial(copies_of_labels, table, columns, features.rows, rows, labels)
        if not (copies := self.call(features.portable, look, listing and listing.header)):
            return features
        numbers = ", ".join(str(column + 1) for column in copies)
        note(
            f"Column {numbers} of {table.name} repeats the labels or marks their rows, "
            "and is no feature."
        )
        table = replace(table, spared=(*table.spared, *copies))
        again = self._features(
            source,
            table,
            same_source(source, labels_source),
            None,
            features.portable and table.portable,
        )
        return replace(again, ids=features.ids)

    def edges(
        self,
        source: Any,
        *,
        extra_ids: Sequence[RowIds] = (),
        graph: GraphOptions | None = None,
        stored: EdgeSchema | None = None,
        find_nodes: Callable[[Ids], Array] | None = None,
    ) -> Edges:
        """The graph's nodes are those of its edges, and `extra_ids`.

        `graph` says how distances become weights. Edges that change a store come with its schema,
        `stored`, and with `find_nodes`, as `refer_to` takes it.
        """
        plan, own = self.edge_plan(source, graph, stored), self._input(source)
        others = list(extra_ids)
        self.known = [search for search in self.known if search is not self._in_edges]
        on_workers = plan.rows.portable and self.workers_see(source)
        read = partial(read_edges, workspace=self, on_workers=on_workers)
        try:
            edges, counted = read(plan, other_ids=others)
        except PaddingError as error:
            mark = sides.named(from_texts([str(error)]), replace(self.options, label_side="target"))
            if find_nodes is not None and find_nodes(mark)[0] >= 0:
                others.append(RowIds.of(mark))
            else:
                note(f"In {plan.name}, {error} stands for no node, so its rows are left out.")
                self.options = replace(self.options, missing_node=str(error))
                own.edges = plan = without_node(plan, str(error))
            edges, counted = read(plan, other_ids=others)
        if own.order is not None:
            own.order.check(lambda: edges.ids)
        return self._counted(source, edges, counted)

    def edge_plan(
        self, source: Any, graph: GraphOptions | None = None, stored: EdgeSchema | None = None
    ) -> EdgePlan:
        """Look at the edges, once. If they are two-sided, so are the ids read from now on."""
        if (own := self._input(source)).edges is None:
            own.edges = plan_edges(source, self, graph, stored)
            self.options = own.edges.options
        return own.edges

    def edge_order(self, source: Any, graph: GraphOptions | None = None) -> EdgeOrder:
        """Return the order of the nodes of these edges, for the inputs that are read first."""
        plan = self.edge_plan(source, graph)
        self._in_edges = plan.has_node
        self.known.append(self._in_edges)
        order = self._input(source).order = EdgeOrder(plan)
        return order

    def listing(self, source: Any, kind: LabelType | None) -> Listing:
        """Read the cells of labels of this kind, or of marks, once. They are not yet joined."""
        if (own := self._input(source)).listing is None:
            alike = (other for other in self._inputs if same_source(source, other.source))
            features = next((other.features for other in alike if other.features), None)
            if kind is None and features is None:
                own.listing = list_marks(source, self)
            else:
                own.listing = list_labels(source, self, kind or LabelType.CLASS, features)
        return own.listing

    def labels(
        self,
        source: Any,
        *,
        kind: LabelType | None = LabelType.CLASS,
        row_ids: Nodes | None = None,
        stored: Ids | None = None,
    ) -> Labels:
        """Join labels to the nodes `row_ids`. Read features first if they share a table.

        `kind` says whether they are numbers, and whether a node may have several. None is for
        marks. `stored` are the classes or the numbers that the store has.
        """
        listing, nodes = self.listing(source, kind), row_ids or any_nodes()
        return self._counted(source, *settle(listing, nodes, kind, self.options, stored))

    def marks(self, source: Any, *, row_ids: Nodes | None = None) -> Labels:
        """Return 1 for the ids that are listed or marked as positive, and 0 for other marks."""
        return self.labels(source, kind=None, row_ids=row_ids)

    def positives(self, source: Any, *, row_ids: Nodes | None = None) -> Ids:
        marks, counted = settle(
            self.listing(source, None), row_ids or any_nodes(), None, self.options, None
        )
        ids = take_ids(marks.ids, to_numbers(marks.labels) == 1)
        skipped = counted.skipped + counted.used - len(ids)
        return self._counted(
            source, ids, replace(counted, kind="positive ids", used=len(ids), skipped=skipped)
        )

    def ids(self, source: Any, nodes: Nodes | None = None) -> Ids:
        """Return the distinct ids of a table, a list or a single integer. A string is a path."""
        listed, counted = read_ids(source, self, in_tasks=False)
        self._remember(RowIds.of(ids := self._counted(source, listed.read(), counted)))
        return ids if nodes is None else take_ids(*matched(counted.source, ids, nodes))

    def nodes(self, source: Any) -> RowIds:
        """As `ids`, for a list of all the nodes, which tasks read."""
        ids = self._counted(source, *read_ids(source, self, in_tasks=True))
        self._remember(ids)
        return ids

    def scores(self, source: Any, *, row_ids: Nodes | None = None) -> Scores:
        return self._counted(source, *read_scores(source, self, row_ids or any_nodes()))

    def _input(self, source: Any) -> _Input:
        own = next((own for own in self._inputs if own.source is source), None)
        if own is None:
            self._inputs.append(own := _Input(source))
        return own

    def _remember(self, nodes: RowIds | None) -> None:
        if nodes is not None and nodes.text:
            self.earlier_ids.append(nodes)
            if len(doubtful := concat_ids(nodes.scan(like_floats))):
                self.refer_to(partial(find, doubtful))

    def _counted(self, source: Any, result: T, counted: RowAccount) -> T:
        """An input that is read again in the same role keeps one account, its last."""
        if (location := location_of(source)) is not None:
            counted = replace(counted, location=absolute(location))
        own = self._input(source)
        for place, other in self._accounted.items():
            if other is own and self.accounts[place].kind == counted.kind:
                self.accounts[place] = counted
                return result
        self._accounted[len(self.accounts)] = own
        self.accounts.append(counted)
        return result


def _finds(find_nodes: Callable[[Ids], Array], ids: Ids) -> bool:
    """The nodes may be those of a two-sided graph."""
    spellings = ids, *(sides.on_side(ids, side) for side in sides.SIDES)
    return any((find_nodes(own) >= 0).any() for own in spellings)
