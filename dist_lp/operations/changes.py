"""An update's changes: read, and checked against the version that they apply to."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.errors import InputError, OptionError
from dist_lp.graph.blocks import edge_weights
from dist_lp.ids import Ids, as_ids, concat_ids, find, quote, row_ids, show, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.given import spelled_like
from dist_lp.model.nodes import ids_at, ordered_ids, slots_of
from dist_lp.model.version import Version
from dist_lp.readers import sides
from dist_lp.readers.reader import Edges, Features, Labels, Reader, Scores
from dist_lp.readers.roles.ids import distinct
from dist_lp.readers.roles.label_checks import warn_of_near_classes

_NO_SLOTS = np.empty(0, np.int64)
_EDGE_BATCH = 2**20


@dataclass(frozen=True)
class Changes:
    """Each is a path, or anything else that a `Reader` takes. Removals come first."""

    add_labels: Any = None
    remove_labels: Any = None
    add_nodes: Any = None
    remove_nodes: Any = None
    add_edges: Any = None
    remove_edges: Any = None
    ids: Any = None  # of the rows of `add_nodes`
    prior_scores: Any = None  # for nodes old or new

    def __post_init__(self) -> None:
        kinds = [field.name for field in fields(self) if field.name != "ids"]
        if all(getattr(self, kind) is None for kind in kinds):
            raise OptionError(f"Nothing to update. Give one of {', '.join(map(flag, kinds))}.")
        if self.ids is not None and self.add_nodes is None:
            raise OptionError("`ids` names the rows of `add_nodes`, which is not given.")


@dataclass(frozen=True)
class Pairs:
    """Distinct undirected pairs of slots, as low << 32 | high, rising."""

    keys: Array
    weights: Array

    @classmethod
    def merged(cls, sources: Array, targets: Array, weights: Array, how: str = "max") -> "Pairs":
        low = np.minimum(sources, targets).astype(np.int64)
        keys, places = np.unique(low << 32 | np.maximum(sources, targets), return_inverse=True)
        merged = np.zeros(len(keys))
        (np.add if how == "sum" else np.maximum).at(merged, places, weights)
        return cls(keys, merged)

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.keys >> 32, self.keys & 0xFFFFFFFF


NO_PAIRS = Pairs(_NO_SLOTS, np.empty(0))


@dataclass(frozen=True)
class Resolved:
    """Changes in terms of slots. The nodes `new_ids` take the slots after the last."""

    removed: Array
    unlabelled: Array
    new_ids: Ids
    features: Features | None
    cut: Pairs
    joined: Pairs
    labels: Labels
    labelled: Array  # the slot of each of `labels`
    prior: tuple[Scores, Array] | None = None  # with the slot of each row
    described: Array | None = None  # in a store of edges, the slot of each row of `features`


def resolve(reader: Reader, base: Version, changes: Changes) -> Resolved:
    """Read the changes, and refuse them all if one does not fit `base`."""
    nodes = _Nodes(base)
    of_edges = base.source == "edges"
    if not of_edges and (changes.add_edges is not None or changes.remove_edges is not None):
        raise InputError(
            "This store's edges follow from its features, so they cannot be changed directly. "
            "Add or remove nodes, or fit a store from --edges."
        )
    removed, unlabelled = (
        _NO_SLOTS if source is None else nodes.require(reader.ids(source), flag(name))
        for name, source in (
            ("remove_nodes", changes.remove_nodes),
            ("remove_labels", changes.remove_labels),
        )
    )
    cut = NO_PAIRS
    if changes.remove_edges is not None:
        cut = _cut(reader.edges(changes.remove_edges), nodes)
    nodes.removed = removed
    features = described = None
    if changes.add_nodes is not None and not base.column("features"):
        nodes.add(reader.ids(changes.add_nodes))
    elif changes.add_nodes is not None:
        schema = base.schema
        features = reader.features(changes.add_nodes, labels=changes.add_labels, schema=schema)
        listed = sides.named(_ids_of_rows(features, changes.ids, base), reader.options)
        nodes.add(take_ids(listed, ~nodes.lack_features(listed)) if of_edges else listed)
        described = nodes.find(listed) if of_edges else None
    in_order = listed if features else nodes.new_ids if len(nodes.new_ids) else None
    joined = NO_PAIRS
    if changes.add_edges is not None:
        edges = reader.edges(changes.add_edges, graph=base.graph)
        nodes.add(take_ids(edges.ids, nodes.find(edges.ids) < 0))
        joined = _pairs(edges, nodes.find(edges.ids), base.graph.duplicates)
    if reader.options.bipartite != base.reading.bipartite:
        raise InputError(
            f"The store was fitted {'with' if base.reading.bipartite else 'without'} --bipartite, "
            "and an update must be read likewise. To change that, fit again."
        )
    labels = Labels(row_ids(0, 0), row_ids(0, 0), np.empty(0), row_ids(0, 0))
    if changes.add_labels is not None:
        in_order = nodes.in_input_order(changes.add_labels) if in_order is None else in_order
        labels = reader.labels(changes.add_labels, kind=base.solve, row_ids=in_order)
        labels = labels if base.solve.numeric else _among_classes(labels, as_ids(base.classes))
    labelled = nodes.require(labels.ids, "--add-labels")
    prior = None
    if changes.prior_scores is not None:
        in_order = nodes.in_input_order(None) if in_order is None else in_order
        scores = reader.scores(changes.prior_scores, row_ids=in_order)
        prior = scores, nodes.require(scores.ids, "--prior-scores")
    return Resolved(
        removed,
        unlabelled,
        nodes.new_ids,
        features,
        cut,
        joined,
        labels,
        labelled,
        prior,
        described,
    )


class _Nodes:
    """Finds the slots of ids, as an update removes some nodes and adds others."""

    def __init__(self, base: Version) -> None:
        self.base = base
        self.removed = _NO_SLOTS
        self.new_ids = row_ids(0, 0)

    def find(self, ids: Ids) -> Array:
        if not len(ids):
            return _NO_SLOTS
        slots = slots_of(self.base, ids)
        slots[np.isin(slots, self.removed)] = -1
        new = find(self.new_ids, ids)
        return np.where(new >= 0, self.base.slots + new, slots)

    def require(self, ids: Ids, where: str) -> Array:
        slots = self.find(ids)
        if (slots < 0).any():
            raise InputError(
                f"{where} has unknown ids, which are not nodes of the store: "
                f"{show(distinct(take_ids(ids, slots < 0)))}. Mend them or leave them out. "
                "Nothing was changed."
            )
        return slots

    def add(self, ids: Ids) -> None:
        present = self.find(ids) >= 0
        if present.any():
            raise InputError(
                "--add-nodes has ids that are already in the store: "
                f"{show(take_ids(ids, present))}. To replace a node, give it to --remove-nodes "
                "in the same update."
            )
        self.new_ids = concat_ids([self.new_ids, ids])

    def lack_features(self, ids: Ids) -> Array:
        """Tell which ids are nodes that only edges or labels have named so far."""
        slots = self.find(ids)
        lacking = slots >= 0
        lacking[lacking] = self.base.column("described").rows(slots[lacking]) == 0
        return lacking

    def in_input_order(self, labels: Any) -> Ids | None:
        """Return the ids that labels in row order would belong to. A mapping needs none."""
        if isinstance(labels, dict):
            return None
        return ordered_ids(self.base)


def _among_classes(labels: Labels, classes: Ids) -> Labels:
    names = spelled_like(labels.labels, classes)
    if len(new := take_ids(names, find(classes, names) < 0).unique()):
        warn_of_near_classes("the store and --add-labels", concat_ids([classes, new]))
    return replace(labels, labels=names)


def _ids_of_rows(features: Features, ids: Any, base: Version) -> Ids:
    if ids is not None:
        ids = as_ids([ids] if np.isscalar(ids) else ids)
        if len(ids) != features.rows or len(distinct(ids)) != len(ids):
            raise InputError(
                f"There are {features.rows:,} new rows, but {len(distinct(ids)):,} distinct ids "
                f"among {len(ids):,}. Give each row an id of its own."
            )
        return ids
    if features.ids is not None:
        return features.ids
    if base.next_id is None:
        raise InputError("The store's rows have ids, so new rows need ids too. Add an id column.")
    return row_ids(base.next_id, base.next_id + features.rows)


def _pairs(edges: Edges, slots: Array, merge: str) -> Pairs:
    parts = [
        (slots[sources], slots[targets], np.ones(len(sources)) if weights is None else weights)
        for sources, targets, weights in edges.batches(_EDGE_BATCH)
    ]
    if not parts:
        return NO_PAIRS
    sources, targets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Pairs.merged(sources, targets, weights, merge)


def _cut(edges: Edges, nodes: _Nodes) -> Pairs:
    pairs = _pairs(edges, nodes.require(edges.ids, "--remove-edges"), "max")
    absent = np.flatnonzero(edge_weights(nodes.base, *pairs.ends) == 0)
    if len(absent):
        ends = np.array([end[absent[0]] for end in pairs.ends])
        one, other = map(quote, ids_at(nodes.base, ends).to_pylist())
        raise InputError(
            f"--remove-edges has {len(absent):,} pairs that are not edges of the store, such as "
            f"{one} and {other}. Mend them or leave them out. Nothing was changed."
        )
    return pairs
