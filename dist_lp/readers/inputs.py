"""The inputs of a fit, read together: its nodes, and the labels of some of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError, OptionError, warn
from dist_lp.ids import Ids, concat_ids, find, quote, show, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers import sides
from dist_lp.readers.names import key
from dist_lp.readers.reader import Edges, Features, Labels, Reader, Scores
from dist_lp.readers.roles.row_order import RowIds, ids_in_row_order

LabelReader = Callable[[Any, RowIds], Labels]  # takes a source, and the ids of rows without any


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

    def __post_init__(self) -> None:
        if self.features is None and self.edges is None:
            raise OptionError("Give either --features or --edges, or both.")
        if self.nodes is not None and self.edges is None:
            raise OptionError(
                "--nodes goes with --edges. Features name their nodes in an id column."
            )
        if self.labels is None and self.positives is None:
            raise OptionError(
                "Give --labels, a table of id,label for the nodes that have one, or name the "
                "--label-column of the features."
            )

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

    @property
    def names(self) -> set[str]:
        """The inputs that are given."""
        return {name for name, source in vars(self).items() if source is not None}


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
    unknown: int  # labels left out
    prior: Scores | None
    graph: GraphOptions  # with the gamma that was found for distances
    described: tuple[Features, Array] | None = None  # features beside edges, and their positions
    own_table: bool = False  # whether known positives came as a table of their own
    external: Features | None = None  # known positives with columns of their own: not nodes

    @property
    def features(self) -> Features | None:
        if self.described is not None:
            return self.described[0]
        return self.source if isinstance(self.source, Features) else None


def read_inputs(
    reader: Reader, inputs: Inputs, graph: GraphOptions, read_labels: LabelReader
) -> Read:
    read = _read_features if inputs.edges is None else _read_edges
    return read(reader, inputs, graph, read_labels)


def _read_features(
    reader: Reader, inputs: Inputs, graph: GraphOptions, read_labels: LabelReader
) -> Read:
    if reader.options.bipartite or reader.options.distances:
        raise OptionError("--bipartite and --distances describe --edges, and none are given.")
    features = reader.features(inputs.features, labels=inputs.labels)
    ids = features.ids_or_numbers
    labels = read_labels(inputs.labels, ids)
    if features.ids is None and labels.id_header is not None:
        _refuse_ids_as_feature(labels.id_header, features)
    positions = find(ids, labels.ids)
    known = positions >= 0
    if not known.any():
        raise no_match(labels.ids, ids)
    if not known.all():
        warn(
            f"{np.count_nonzero(~known):,} of the {len(known):,} labels are left out, as their ids "
            f"have no features: {show(take_ids(labels.ids, ~known))}."
        )
    kept = (take_ids(labels.ids, known), take_ids(labels.labels, known), labels.weights[known])
    unknown = int(np.count_nonzero(~known))
    prior = _prior(reader, inputs, ids)
    return Read(features, Labels(*kept, kept[0]), positions[known], unknown, prior, graph)


def _refuse_ids_as_feature(id_header: str, features: Features) -> None:
    for name in features.schema.names or ():
        if key(name) == key(id_header):
            raise InputError(
                f"The column {quote(name)} holds the ids of the labels, but would be a feature in "
                f"{features.matrix.name}. Name it as the --id-column, or in --drop-columns if the "
                "labels' ids are row numbers."
            )


def _read_edges(
    reader: Reader, inputs: Inputs, graph: GraphOptions, read_labels: LabelReader
) -> Read:
    """An id that has a label, features or prior scores is a node, whether or not it has an edge."""
    order, listed = reader.edge_order(inputs.edges, graph), []
    features, numbered = None, False
    if inputs.features is not None:
        features = reader.features(inputs.features, labels=inputs.labels)
        numbered = features.ids is None
    if inputs.nodes is not None:
        listed.append(order := reader.ids(inputs.nodes))
        if features is not None and numbered:
            ids = ids_in_row_order(features.matrix.name, features.rows, order)
            features = replace(features, ids=ids)
    if features is not None:
        listed.insert(0, order := sides.named(features.ids_or_numbers, reader.options))
    labels = read_labels(inputs.labels, order)
    if features is not None and numbered and labels.id_header is not None:
        _refuse_ids_as_feature(labels.id_header, features)
    prior = _prior(reader, inputs, order)
    listed += [labels.listed] if prior is None else [labels.listed, prior.ids]
    edges = reader.edges(inputs.edges, extra_ids=concat_ids(listed))
    if not len(labels.ids):
        raise no_match(labels.ids, edges.id_range(0) if edges.nodes else labels.ids)
    if not edges.count:
        raise InputError(
            f"There are no edges in {reader.accounts[-1].source}. Give rows of source,target "
            "that join different nodes, with weights above 0."
        )
    if len(edges.schema.kinds) == 1 and reader.options.kind_column is None:  # it says nothing
        edges = replace(edges, schema=replace(edges.schema, kind_column=""))
    graph = reader.edge_plan(inputs.edges).graph or graph
    described = None if features is None else (features, edges.positions(listed[0]))
    return Read(edges, labels, edges.positions(labels.ids), 0, prior, graph, described)


def _prior(reader: Reader, inputs: Inputs, order: RowIds) -> Scores | None:
    scores = inputs.prior_scores
    return None if scores is None else reader.scores(scores, row_ids=order)


def no_match(labelled: Ids, nodes: Ids) -> InputError:
    if not len(labelled):
        return InputError(
            f"No labels were given. The graph's ids are {show(nodes)}. Label at least one of "
            "them, or name the labels' column with --label-column."
        )
    return InputError(
        f"No labelled id occurs in the graph. Labelled ids: {show(labelled)}. The graph's ids: "
        f"{show(nodes)}. Write the ids alike in both, or name their column with "
        "--label-id-column or --id-column."
    )
