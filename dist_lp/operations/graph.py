"""The graph step: from a fit's inputs, or from a version's own, to the nodes and W."""

from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.config.propagation import GraphOptions
from dist_lp.errors import InputError, note
from dist_lp.execution.work import Work
from dist_lp.features.beside_edges import place_features
from dist_lp.features.source import stored_features
from dist_lp.features.transform import Transform
from dist_lp.graph.blocks import block_entries
from dist_lp.graph.from_edges import build_edge_graph, rebuild_edge_graph
from dist_lp.ids import Ids, concat_ids, show
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts
from dist_lp.methods.choice import method_of
from dist_lp.methods.given import ADDED_IDS
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.nodes import carry, ids_at, moved_slots, slots_in_order
from dist_lp.model.text_parts import with_texts_of
from dist_lp.model.version import Version
from dist_lp.operations.features import store_features
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.inputs import Read
from dist_lp.readers.reader import Edges, Features
from dist_lp.readers.roles.matching import MOST, no_match
from dist_lp.readers.roles.nodes import count_stored


def store_graph(
    work: Work, blank: Version, read: Read, begun: Version | None
) -> tuple[Version, Facts]:
    """Give `blank`, which has only options, the graph and its nodes' features and texts.

    `begun` is the checkpoint of an interrupted run of the same fit.
    """
    source = read.source
    if isinstance(source, Features):
        place = partial(_with_feature_graph, work, blank, begun)
        return store_features(work, source, blank.reading, place)
    if begun is None or not begun.built_slots:
        begun = _finished(work, _edge_graph(work, read, source, blank.graph))
    version = blank.with_graph_of(begun)
    if read.described is None:
        return version, {}
    features, ids = read.described
    place = partial(place_features, work, version, ids)
    return store_features(work, features, blank.reading, place)


def _with_feature_graph(
    work: Work, blank: Version, begun: Version | None, source: Features
) -> Version:
    if begun is None or not begun.built_slots:
        begun = _finished(work, _feature_graph(work, blank, source, begun))
    return blank.with_graph_of(begun)


def rebuild(
    work: Work,
    old: Version,
    given: GivenLabels,
    begun: Version | None = None,
    *,
    keep_scaling: bool = False,
    scale: str | None = None,
) -> tuple[Version, GivenLabels]:
    """Make the graph anew from the inputs that `old` holds, and move the labels with it.

    `scale` is the method's `better_scale`, if the caller has already found it.
    """
    if begun is not None and begun.built_slots:
        graph = begun
    elif old.source == "edges":
        graph = _finished(work, rebuild_edge_graph(work, old))
    else:
        transform = Transform.load(old) if keep_scaling else None
        source = stored_features(work, old)
        if scale is None and not keep_scaling:
            scale = method_of(old).better_scale(work, given)
        scaled = replace(old, graph=replace(old.graph, scale=scale or old.graph.scale))
        graph = _finished(work, _feature_graph(work, scaled, source, begun, transform))
    version = with_texts_of(old, old.with_graph_of(graph))
    for name in (ADDED_IDS, *method_of(old).input_arrays):
        version = version.with_arrays_of(old, name)
    moved = [field for field in owned_by(Owner.INPUTS) if not version.column(field)]
    version = carry(work, old, version, moved)
    given = replace(given, slots=moved_slots(work, old, version, given.slots))
    return version, given.take(np.lexsort((given.columns, given.slots)))


def rescaled(work: Work, version: Version, given: GivenLabels) -> tuple[Version, GivenLabels]:
    """Make a fit's graph once more, if the labels show that its features need scaling."""
    if version.scaling.scale != "none":
        return version, given
    if not (scale := method_of(version).better_scale(work, given)):
        return version, given
    version, given = rebuild(work, version, given, scale=scale)
    note(f"The features got --scale {version.scaling.scale}, which brings like labels closer.")
    return version, given


def _finished(work: Work, graph: Version) -> Version:
    graph = replace(graph, built_slots=graph.slots)
    work.checkpoint(graph.to_manifest())
    return graph


def _feature_graph(
    work: Work,
    version: Version,
    source: Features,
    begun: Version | None,
    transform: Transform | None = None,
) -> Version:
    """Store rows as the options of `version` say, going on from the checkpoint `begun`."""
    from dist_lp.neighbours.build import EXACT_ROWS, build_lists, find_lists
    from dist_lp.neighbours.layout import lay_out
    from dist_lp.neighbours.weights import build_graph

    options = replace(version.graph, scale=method_of(version).scale_for(source.schema))
    if not method_of(version).needs_graph:  # the rows need only be fit for queries
        cells = {"auto": source.rows > EXACT_ROWS, "exact": False, "approx": True}[options.search]
        k = options.neighbours(source.rows)
        rows = lay_out(work, source, options, k, cells, transform)
        return replace(
            rows, search=replace(rows.search, k=k, method="approx" if cells else "exact")
        )
    if begun is None:
        lists = build_lists(work, source, options, transform)
    else:
        lists = begun if begun.column(Field.NEIGHBOURS) else find_lists(work, begun, options)
    work.checkpoint(lists.to_manifest())
    return build_graph(work, lists, options)


def _edge_graph(work: Work, read: Read, edges: Edges, options: GraphOptions) -> Version:
    version = build_edge_graph(work, edges, options.duplicates)
    slots = slots_in_order(work, version, np.unique(read.positions))
    alone = work.runtime.call(_without_edges, version, slots)
    work.runtime.call(_check_linked, version, alone, len(slots), "the labels", read.lists_nodes)
    if (prior := read.prior) is not None:
        found = work.runtime.map(partial(_isolated, version), version.blocks)
        alone = np.concatenate([slots for slots, _ in found])
        alone = alone[prior.ids.find(concat_ids([ids for _, ids in found])) >= 0]
        check = partial(_check_linked, version, alone, prior.ids.rows, "--prior-scores")
        work.runtime.call(check, read.lists_nodes)
    return version


def _without_edges(version: Version, slots: Array) -> Array:
    return np.asarray(slots[version.column(Field.DEGREE).rows(slots) == 0])


def _isolated(version: Version, block: int) -> tuple[Array, Ids]:
    slots = _without_edges(version, np.r_[version.span(block)])
    return slots, ids_at(version, slots)


def _check_linked(version: Version, alone: Array, count: int, name: str, lists_nodes: bool) -> None:
    """An id without an edge is a node. But many of them mean that the ids are not the edges'.

    Of the `count` ids in an input, those in the slots `alone` have none.
    """
    if not len(alone):
        return
    ids, allowed = ids_at(version, alone), max(1, (1 - MOST) * count)
    if len(alone) == count and lists_nodes:
        raise InputError(
            f"No id in {name} has an edge: {show(ids)}. So nothing can spread from them. "
            f"The edges' ids: {show(_some_linked_ids(version))}. Write the ids alike in both, or "
            "give some that have edges."
        )
    if len(alone) == count:
        raise no_match(name, ids, show(_some_linked_ids(version)))
    in_doubt = len(ids) > allowed and not lists_nodes
    if in_doubt and len(ids) - count_stored(version.store, ids) > allowed:
        raise InputError(
            f"{len(alone):,} of the {count:,} ids in {name} have no edge: "
            f"{show(ids)}. The edges' ids: {show(_some_linked_ids(version))}. "
            "Write the ids alike in both or, if they are nodes without edges, list them in --nodes."
        )
    note(f"{len(alone):,} of the ids in {name} have no edge, and are isolated nodes.")


def _some_linked_ids(version: Version) -> Ids:
    block = next(block for block in version.blocks if block_entries(version, block))
    rows = np.flatnonzero(version.column(Field.DEGREE).block(block))[:5]
    return ids_at(version, version.span(block).start + rows)
