"""The inputs of a fit, read together: its nodes, and the labels of some of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
import pyarrow.compute as pc

from dist_lp.config.propagation import GraphOptions
from dist_lp.config.reading import LabelType
from dist_lp.errors import InputError, OptionError, listing_problems
from dist_lp.execution.runtime import Runtime
from dist_lp.ids import (
    TEXT,
    Ids,
    concat_ids,
    find,
    from_texts,
    integer_rows,
    quote,
    row_ids,
    take_ids,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.reader import Edges, Features, Labels, Reader, Scores
from dist_lp.readers.roles.ids import has_repeats, require_distinct
from dist_lp.readers.roles.label_checks import check_count_from_0, check_index
from dist_lp.readers.roles.matching import plain, respelled, share_found
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import location_of, same_source

LabelReader = Callable[[Any, Nodes], Labels]  # joins a source to the nodes


@dataclass(frozen=True)
class Inputs:
    """Each is a path, or anything else that a `Reader` takes."""

    labels: Any = None
    features: Any = None
    edges: Any = None
    nodes: Any = None
    prior_scores: Any = None
    positives: Any = None  # more rows of features, which are all known positives
    negatives: Any = None  # the ids of known negatives
    names_file: Any = None  # the file of --class-names

    def __post_init__(self) -> None:
        if self.features is None and self.edges is None:
            raise OptionError("Give either --features or --edges, or both.")
        if self.nodes is not None and self.edges is None:
            raise OptionError(
                "--nodes goes with --edges. Features name their nodes in an id column."
            )
        if self.labels is None and self.prior_scores is not None:
            raise OptionError("--prior-scores are corrected by labels. Give --labels too.")

    @classmethod
    def of_positives(
        cls,
        positives: Any = None,
        unlabelled: Any = None,
        features: Any = None,
        edges: Any = None,
        nodes: Any = None,
        positive_ids: Any = None,
        negative_ids: Any = None,
    ) -> Self:
        """Take the inputs of `pu`, by its names."""
        tables = [source is not None for source in (positives, unlabelled)]
        has_nodes = features is not None or edges is not None
        if all(tables) and not has_nodes and positive_ids is None:
            return cls(
                features=unlabelled, nodes=nodes, positives=positives, negatives=negative_ids
            )
        if not any(tables) and has_nodes and positive_ids is not None:
            return cls(positive_ids, features, edges, nodes, negatives=negative_ids)
        raise OptionError(
            "Give either --positives and --unlabelled, or --positive-ids with --features, "
            "--edges or both, or --features and their --label-column."
        )


def labelled_table(features: Any, nodes: Any, options: Mapping[str, Any]) -> Any:
    """Return the source of the labels if they have none of their own: the nodes' own table."""
    if options.get("label_column") is None:
        return None
    return nodes if features is None else features


@dataclass(frozen=True)
class Read:
    """The inputs, opened. The labels are those whose nodes exist."""

    source: Features | Edges
    labels: Labels
    positions: Array  # of each label's node, in input order
    prior: Scores | None
    graph: GraphOptions  # with the gamma that was found for distances
    described: tuple[Features, RowIds] | None = None  # features beside edges, and their nodes
    own_table: bool = False  # whether known positives came as a table of their own
    external: Features | None = None  # known positives with columns of their own: not nodes
    lists_nodes: bool = True  # whether the labelled ids are nodes by more than their labels

    @property
    def has_links(self) -> bool:
        """Whether there are edges with directions, kinds or amounts."""
        return isinstance(self.source, Edges) and not self.source.schema.is_plain

    @property
    def features(self) -> Features | None:
        if self.described is not None:
            return self.described[0]
        return self.source if isinstance(self.source, Features) else None


def read_inputs(
    reader: Reader,
    inputs: Inputs,
    graph: GraphOptions,
    kind: LabelType | None,
    read_labels: LabelReader,
) -> Read:
    """`kind` says what the labels are. None is for marks of known positives."""
    if inputs.edges is None and (reader.options.bipartite or reader.options.distances):
        raise OptionError("--bipartite and --distances describe --edges, and none are given.")
    read = _read_features if inputs.edges is None else _read_edges
    return read(reader, inputs, graph, kind, read_labels)


def _read_features(
    reader: Reader,
    inputs: Inputs,
    graph: GraphOptions,
    kind: LabelType | None,
    read_labels: LabelReader,
) -> Read:
    features, listed = _features(reader, inputs, kind), _labelled_ids(reader, inputs, kind)
    if features.ids is None and listed is not None and _are_1_to(features.rows, listed):
        features = replace(features, ids=RowIds.numbers(1, features.rows + 1))
    nodes = _nodes_of(reader, features, features.ids_or_numbers, inputs.features)
    nodes.store = reader.store
    labels = read_labels(inputs.labels, nodes)
    positions = nodes.find(labels.ids)
    is_table = location_of(inputs.labels) or hasattr(type(inputs.labels), "columns")
    if features.ids is None and listed is not None and is_table:  # in Python, rows count from 0
        check_count_from_0(features, labels.labels, positions)
    features = _checked(reader, inputs, features, kind, labels.labels, positions)
    return Read(features, labels, positions, _prior(reader, inputs, nodes), graph)


def _features(reader: Reader, inputs: Inputs, kind: LabelType | None) -> Features:
    """A table that is refused for its features is also told what is wrong with its labels."""
    try:
        return reader.features(inputs.features, labels=inputs.labels, kind=kind)
    except InputError as error:
        problems = [str(error)]
        if same_source(inputs.features, inputs.labels) and reader.has_opened(inputs.features):
            with listing_problems(problems):
                reader.labels(inputs.labels, kind=kind)
        error.args = ("\n".join(dict.fromkeys("\n".join(problems).split("\n"))),)
        raise


def _labelled_ids(reader: Reader, inputs: Inputs, kind: LabelType | None) -> Ids | None:
    return None if inputs.labels is None else reader.listing(inputs.labels, kind).rows.ids


def _are_1_to(count: int, ids: Ids) -> bool:
    return len(ids) == count and bool((find(ids, row_ids(1, count + 1)) >= 0).all())


def _nodes_of(reader: Reader, features: Features, ids: RowIds, source: Any) -> Nodes:
    def texts_of(wanted: Ids) -> Ids:
        assert features.texts is not None
        known = (rows := ids.find(wanted)) >= 0
        texts = concat_ids([from_texts([""]), features.texts.fetch(rows[known], reader.runtime)])
        return take_ids(texts, np.where(known, np.cumsum(known), 0))

    return Nodes.of(
        ids,
        numbered=features.ids is None,
        schema=features.schema,
        texts_of=texts_of if features.texts else None,
        features_of=lambda rows: next(features.batches(len(rows))),
        frame=source if hasattr(type(source), "iloc") else None,
    )


def _checked(
    reader: Reader,
    inputs: Inputs,
    features: Features,
    kind: LabelType | None,
    labels: Ids,
    rows: Array,
) -> Features:
    """Compare the labels with the features of their `rows`, which are -1 where there are none."""
    labels, rows = take_ids(labels, rows >= 0), rows[rows >= 0]
    if not len(rows):
        return features
    frame, listed = inputs.features, reader.listing(inputs.labels, kind).rows
    if listed.ids is None and all(hasattr(type(own), "iat") for own in (frame, listed.indexed)):
        check_index(features, labels, rows, frame, listed.indexed)
    return reader.without_copies(frame, features, inputs.labels, labels, rows)


def _read_edges(
    reader: Reader,
    inputs: Inputs,
    graph: GraphOptions,
    kind: LabelType | None,
    read_labels: LabelReader,
) -> Read:
    """An id that has a label, features or prior scores is a node, whether or not it has an edge."""
    order, listed = reader.edge_order(inputs.edges, graph), []
    plan = reader.edge_plan(inputs.edges)
    absent = [name for name in reader.options.drop_columns if not plan.has_column(name)]
    if absent and inputs.features is None and inputs.prior_scores is None:
        raise InputError(f"{plan.name} has no column {quote(absent[0])} for --drop-columns.")
    linked = cache(lambda: RowIds.of(reader.edges(inputs.edges).ids))  # only if a join asks
    nodes, features = Nodes(linked, order=order.ids), None
    if inputs.features is not None:
        features = _features(reader, inputs, kind)
    if inputs.nodes is not None:
        listed.append(reader.nodes(inputs.nodes))
        nodes = Nodes.of(listed[0])
    if features is not None:
        ids, name = features.ids, features.matrix.name
        if ids is None and listed:
            ids = nodes.in_order(name, features.rows)
        elif ids is None and not reader.options.bipartite:
            first = order.first_id(name, features.rows, _labelled_ids(reader, inputs, kind))
            ids = RowIds.numbers(1, features.rows + 1) if first else None
        features = replace(features, ids=ids)
        listed.insert(0, sides.named_rows(features.ids_or_numbers, reader.options))
        nodes = _nodes_of(reader, features, listed[0], inputs.features)
    nodes.unknown = "a node"
    labels, prior = read_labels(inputs.labels, nodes), _prior(reader, inputs, nodes)
    if labels.listed is not None and not any(labels.listed is ids for ids in listed):
        listed.append(labels.listed)
    if prior is not None:
        listed.append(prior.ids)
    edges = reader.edges(inputs.edges, extra_ids=listed)
    if not edges.count:
        raise InputError(
            f"There are no edges in {plan.name}. Give rows of source,target "
            "that join different nodes, with weights above 0."
        )
    if edges.text and _has_twins([*listed, RowIds.of(labels.ids)], edges, reader.runtime):
        listed = [RowIds.of(respelled(ids.read(), linked())) for ids in listed]
        labels = replace(labels, ids=respelled(labels.ids, linked()))
        if prior is not None:
            require_distinct(listed[-1], prior.values.matrix.name)
            prior = replace(prior, ids=listed[-1])
        if features is not None:
            require_distinct(listed[0], features.matrix.name)
            features = replace(features, ids=listed[0])
        edges = reader.edges(inputs.edges, extra_ids=listed)
    if len(edges.schema.kinds) == 1 and reader.options.kind_column is None:  # it says nothing
        edges = replace(edges, schema=replace(edges.schema, kind_column=""))
    described = None
    if features is not None:
        rows = listed[0].find(labels.ids)
        features = _checked(reader, inputs, features, kind, labels.labels, rows)
        described = features, listed[0]
    plan = reader.edge_plan(inputs.edges)
    own = listed[0] if nodes.count is not None else plan.nodes and RowIds.of(plan.nodes)
    lists_nodes = labels.listed is not None and labels.listed.rows == edges.nodes
    lists_nodes |= bool(own and share_found(RowIds.of(labels.ids), own))
    positions, graph = edges.positions(labels.ids, reader.runtime), plan.graph or graph
    return Read(edges, labels, positions, prior, graph, described, lists_nodes=lists_nodes)


def _has_twins(listed: list[RowIds], edges: Edges, runtime: Runtime) -> bool:
    """Whether some listed ids are numbers, and the graph has one in two spellings: 54 and 0054."""
    some = concat_ids([ids.sample() for ids in listed])
    if not len(integer_rows(plain(some.cast(TEXT)))[1]):
        return False
    ranges = range(len(edges.id_starts) - 1)
    numbers = concat_ids(runtime.map(partial(_spelled_otherwise, edges), ranges))
    return has_repeats(numbers) or bool((edges.positions(numbers, runtime) >= 0).any())


def _spelled_otherwise(edges: Edges, number: int) -> Ids:
    """Return the plain spelling of those of a range's ids that have another."""
    spellings = plain(ids := edges.id_range(number))
    return spellings.filter(pc.not_equal(spellings, ids))


def _prior(reader: Reader, inputs: Inputs, nodes: Nodes) -> Scores | None:
    scores = inputs.prior_scores
    return None if scores is None else reader.scores(scores, row_ids=nodes)
