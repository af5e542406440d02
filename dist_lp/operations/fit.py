"""`fit`: from features or edges, and labels, to a new version."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.config.propagation import AUTO, GraphOptions, SolveOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, OptionError, warn
from dist_lp.execution.plan import EDGE_NODE_BYTES, NODE_BYTES, Shape
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import block_entries, entry_count
from dist_lp.graph.from_edges import build_edge_graph
from dist_lp.ids import Ids, concat_ids, find, is_text, quote, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.given import make_given
from dist_lp.model.nodes import ids_at, slots_in_order
from dist_lp.model.version import Version
from dist_lp.operations import model
from dist_lp.operations.node_features import node_ids, with_node_features
from dist_lp.operations.prior import begin_prior, with_prior_defaults
from dist_lp.operations.session import Session
from dist_lp.operations.texts import Embedded, embed_all, text_bytes
from dist_lp.readers.locations import fingerprint
from dist_lp.readers.names import key
from dist_lp.readers.reader import Edges, Features, Labels, Reader, Scores
from dist_lp.readers.roles.row_order import RowIds, ids_in_row_order

_FOR_DISTANCES = ("k", "weights", "gamma")
_FOR_FEATURES = ("metric", "search", "scale", "pca")


@dataclass(frozen=True)
class FitInputs:
    """Each is a path, or anything else that a `Reader` takes."""

    labels: Any
    features: Any = None
    edges: Any = None
    nodes: Any = None
    prior_scores: Any = None

    def __post_init__(self) -> None:
        if self.features is None and self.edges is None:
            raise OptionError("Give either --features or --edges, or both.")
        if self.nodes is not None and self.edges is None:
            raise OptionError(
                "--nodes goes with --edges. Features name their nodes in an id column."
            )
        if self.labels is None:
            raise OptionError("Give --labels: a table of id,label for the nodes that have one.")

    def read_labels(self, reader: Reader, solve: SolveOptions, order: RowIds) -> Labels:
        return reader.labels(self.labels, kind=solve, row_ids=order)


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

    @property
    def features(self) -> Features | None:
        if self.described is not None:
            return self.described[0]
        return self.source if isinstance(self.source, Features) else None


def with_defaults(inputs: Collection[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Add the defaults that depend on which inputs are given."""
    options = {name: value for name, value in options.items() if value is not None}
    if "prior_scores" in inputs:
        return with_prior_defaults(options)
    learns = "features" in inputs and "edges" in inputs
    learns |= bool(options.get("text_column")) or SolveOptions.pick(options).numeric
    return {"method": AUTO, **options} if learns else dict(options)


def fit(session: Session, inputs: FitInputs, options: Mapping[str, Any]) -> Version:
    options = with_defaults([k for k, given in vars(inputs).items() if given is not None], options)
    graph, solve = GraphOptions.pick(options), SolveOptions.pick(options)
    reading = ReadOptions.pick(options)

    if inputs.edges is not None:
        warn_of_feature_options(options)
    with session.reader(reading) as reader:
        with session.progress.phase("read"):
            read = read_inputs(reader, inputs, graph, solve)
        graph, reading = read.graph, reader.options

        later = model.library_bytes(solve) + text_bytes(read.features, reading.embedder)
        shape = replace(shape_of(read, graph, solve), loaded_later=later)
        work = session.plan(shape, graph.block_rows)
        with session.writing(
            work, resume=_identity(inputs, graph.to_dict() | solve.to_dict(), reading)
        ) as work:
            version, texts = store_graph(work, read, reading)
            version = replace(version, graph=graph, solve=solve, reading=reading.inherited())
            slots = slots_in_order(work, version, read.positions)
            given = make_given(slots, read.labels.labels, read.labels.weights)
            if read.prior is not None:
                version, given = begin_prior(work, version, given, read.prior)
            accounts = input_facts(reader, read, version)
            del read
            reader.close()  # the solve needs its memory
            version, facts = model.solve(work, version, given)
            facts |= {**texts.facts, "inputs": accounts}
            return session.commit(work, version, {"operation": "fit", **facts})


def input_facts(reader: Reader, read: Read, version: Version) -> list[dict[str, Any]]:
    """Describe the inputs, with the rows that turned out to be repeated or of unknown nodes."""
    repeats = read.source.count - entry_count(version) // 2 if isinstance(read.source, Edges) else 0
    return model.account_facts(
        reader.accounts, labels=("skipped", read.unknown), edges=("repeated", repeats)
    )


def store_graph(work: Work, read: Read, reading: ReadOptions) -> tuple[Version, Embedded]:
    """Return a version with the graph, and with the features and texts of its nodes."""
    source, texts = embed_all(work, read.source, reading)
    version = texts.into(
        with_source(_graph(work, replace(read, source=source), read.graph), source)
    )
    if read.described is not None:
        slots = slots_in_order(work, version, read.described[1])
        rows, texts = embed_all(work, read.described[0], reading)
        version = with_node_features(work, texts.into(version), rows, slots)
    return version, texts


def warn_of_feature_options(options: Mapping[str, Any]) -> None:
    defaults, given = GraphOptions(), GraphOptions.pick(options)
    names = _FOR_FEATURES if options.get("distances") else (*_FOR_DISTANCES, *_FOR_FEATURES)
    unused = [flag(name) for name in names if getattr(given, name) != getattr(defaults, name)]
    if unused:
        warn(f"The graph is given as edges, so these have no effect: {', '.join(unused)}.")


def read_inputs(
    reader: Reader, inputs: FitInputs, graph: GraphOptions, solve: SolveOptions
) -> Read:
    return (_read_features if inputs.edges is None else _read_edges)(reader, inputs, graph, solve)


def _read_features(
    reader: Reader, inputs: FitInputs, graph: GraphOptions, solve: SolveOptions
) -> Read:
    if reader.options.bipartite or reader.options.distances:
        raise OptionError("--bipartite and --distances describe --edges, and none are given.")
    features = reader.features(inputs.features, labels=inputs.labels)
    ids = features.ids_or_numbers
    labels = inputs.read_labels(reader, solve, ids)
    if features.ids is None and labels.id_header is not None:
        _refuse_ids_as_feature(labels.id_header, features)
    positions = find(ids, labels.ids)
    known = positions >= 0
    if not known.any():
        raise _no_match(labels.ids, ids)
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
    reader: Reader, inputs: FitInputs, graph: GraphOptions, solve: SolveOptions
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
        listed.insert(0, order := node_ids(features, reader))
    labels = inputs.read_labels(reader, solve, order)
    if features is not None and numbered and labels.id_header is not None:
        _refuse_ids_as_feature(labels.id_header, features)
    prior = _prior(reader, inputs, order)
    listed += [labels.listed] if prior is None else [labels.listed, prior.ids]
    edges = reader.edges(inputs.edges, extra_ids=concat_ids(listed))
    if not len(labels.ids):
        raise _no_match(labels.ids, edges.id_range(0) if edges.nodes else labels.ids)
    if not edges.count:
        raise InputError(
            f"There are no edges in {reader.accounts[-1].source}. Give rows of source,target "
            "that join different nodes, with weights above 0."
        )
    graph = reader.edge_plan(inputs.edges).graph or graph
    described = None if features is None else (features, edges.positions(listed[0]))
    return Read(edges, labels, edges.positions(labels.ids), 0, prior, graph, described)


def _prior(reader: Reader, inputs: FitInputs, order: RowIds) -> Scores | None:
    scores = inputs.prior_scores
    return None if scores is None else reader.scores(scores, row_ids=order)


def _no_match(labelled: Ids, nodes: Ids) -> InputError:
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


def with_source(version: Version, source: Features | Edges) -> Version:
    if isinstance(source, Edges):
        return replace(version, source="edges")
    next_id: int | None = source.rows
    if source.ids is not None:
        next_id = None if is_text(source.ids) else int(to_numbers(source.ids).max()) + 1
    return replace(version, source="features", schema=source.schema, next_id=next_id)


def shape_of(read: Read, graph: GraphOptions, solve: SolveOptions) -> Shape:
    classes = 1 if solve.numeric else len(read.labels.labels.unique())
    score_bytes = 4 * classes if solve.keep_top is None else 8 * min(solve.keep_top, classes)
    source = read.source
    if solve.method == AUTO:
        columns = None if read.features is None else read.features.columns
        score_bytes += model.learned_bytes(classes, columns)
    if isinstance(source, Edges):
        row_bytes = 32 + score_bytes + (24 * source.count + source.id_bytes) / source.nodes
        row_bytes += read.described[0].nbytes / source.nodes if read.described else 0
        node_bytes = NODE_BYTES if read.prior or read.described else EDGE_NODE_BYTES
        return Shape(source.nodes, row_bytes, node_bytes=node_bytes)
    k = graph.neighbours(source.rows)
    return Shape(source.rows, 32 + score_bytes + 32 * k + source.nbytes / source.rows)


def _identity(inputs: FitInputs, options: Mapping[str, Any], reading: ReadOptions) -> Any:
    """Return what tells this job from any other, or None if an input is only in memory."""
    sources = (inputs.labels, inputs.features, inputs.edges, inputs.nodes, inputs.prior_scores)
    digests = ["" if source is None else fingerprint(source) for source in sources]
    return None if None in digests else ["fit", digests, options, reading.to_dict()]


def _graph(work: Work, read: Read, options: GraphOptions) -> Version:
    begun = model.resumed(work)
    if begun is not None and model.has_graph(begun):
        return begun
    if isinstance(read.source, Features):
        return model.finish_graph(work, model.feature_graph(work, read.source, options, begun))
    version = build_edge_graph(work, read.source, options.duplicates)
    labelled = slots_in_order(work, version, np.unique(read.positions))
    work.runtime.call(_check_labelled_edges, version, labelled)
    if read.prior is not None:
        scored = slots_in_order(work, version, read.source.positions(read.prior.ids))
        work.runtime.call(_check_scored_edges, version, scored)
    return model.finish_graph(work, version)


def _check_labelled_edges(version: Version, slots: Array) -> None:
    alone = slots[version.column("degree").rows(slots) == 0]
    if not len(alone):
        return
    ids = ids_at(version, alone)
    if len(alone) == len(slots):
        raise _no_match(ids, _some_linked_ids(version))
    warn(f"{len(alone):,} labelled ids have no edge, and are isolated nodes: {show(ids)}.")


def _check_scored_edges(version: Version, slots: Array) -> None:
    alone = slots[version.column("degree").rows(slots) == 0]
    if not len(alone):
        return
    ids = show(ids_at(version, alone))
    if len(alone) == len(slots):
        raise InputError(
            f"No id of --prior-scores occurs in the edges. Its ids: {ids}. "
            f"The edges' ids: {show(_some_linked_ids(version))}. Write the ids alike in both."
        )
    warn(f"{len(alone):,} ids of --prior-scores have no edge, and are isolated nodes: {ids}.")


def _some_linked_ids(version: Version) -> Ids:
    block = next(block for block in version.blocks if block_entries(version, block))
    rows = np.flatnonzero(version.column("degree").block(block))[:5]
    return ids_at(version, version.span(block).start + rows)
