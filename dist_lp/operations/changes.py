"""An update's changes: read, and checked against the version that they apply to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.errors import InputError, OptionError
from dist_lp.ids import Ids, as_ids, concat_ids, find, is_text, row_ids, show, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.nodes import slots_of
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_after
from dist_lp.operations.edge_changes import NO_PAIRS, ChangedEdges, edges_to_cut, edges_to_join
from dist_lp.readers import sides
from dist_lp.readers.reader import Features, Labels, Reader, Scores
from dist_lp.readers.roles.ids import distinct
from dist_lp.readers.roles.matching import matched
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds

_NO_SLOTS = np.empty(0, np.int64)
_OF_THE_GRAPH = ("add_nodes", "remove_nodes", "add_edges", "remove_edges")
_NO_LABELS = Labels(row_ids(0, 0), row_ids(0, 0), np.empty(0))


@dataclass(frozen=True)
class Resolved:
    """Changes in terms of slots. The nodes `new_ids` take the slots after the last."""

    removed: Array
    unlabelled: Array
    new_ids: Ids
    features: Features | None
    cut: ChangedEdges
    joined: ChangedEdges
    labels: Labels
    labelled: Array  # the slot of each of `labels`
    prior: tuple[Scores, Array] | None = None  # with the slot of each row
    described: Array | None = None  # in a store of edges, the slot of each row of `features`
    added_ids: Ids | None = None  # afterwards, of all nodes whose labels came from `update`
    kinds: Sequence[str] = ()  # of edges, that the store does not have yet


NO_CHANGE = Resolved(
    _NO_SLOTS, _NO_SLOTS, row_ids(0, 0), None, NO_PAIRS, NO_PAIRS, _NO_LABELS, _NO_SLOTS
)


def resolve(reader: Reader, base: Version, changes: Mapping[str, Any]) -> Resolved:
    """Read the changes, and refuse them all if one does not fit `base`. Removals come first."""
    method, nodes = method_of(base), _Nodes(base)
    changes = {name: source for name, source in changes.items() if source is not None}
    _check_names(method, changes)
    has_labels = isinstance(reader.options.label_column, str) and "add_nodes" in changes
    if has_labels and not changes.keys() & set(method.adding):
        changes[method.adding[0]] = changes["add_nodes"]

    def slots_in(name: str) -> Array:
        if name not in changes:
            return _NO_SLOTS
        return nodes.require(reader.ids(changes[name]), flag(name))

    removed = slots_in("remove_nodes")
    unlabelled = _NO_SLOTS
    for name in changes.keys() & method.removing:
        method.check_removed(name, slots := slots_in(name))
        unlabelled = np.append(unlabelled, slots)
    read_edges = partial(reader.edges, stored=base.edge_schema, find_nodes=nodes.find)
    cut: ChangedEdges = NO_PAIRS
    if "remove_edges" in changes:
        edges = read_edges(changes["remove_edges"])
        cut = edges_to_cut(base, edges, nodes.require(edges.ids, "--remove-edges"))
    nodes.removed = removed
    features, described, new_rows = _add_nodes(reader, nodes, changes)
    joined: ChangedEdges = NO_PAIRS
    kinds: Sequence[str] = ()
    if "add_edges" in changes:
        edges = read_edges(changes["add_edges"], graph=base.graph)
        nodes.add(take_ids(edges.ids, nodes.find(edges.ids) < 0))
        joined, kinds = edges_to_join(base, edges, nodes.find(edges.ids))
    if reader.options.bipartite != base.reading.bipartite:
        raise InputError(
            f"The store was fitted {'with' if base.reading.bipartite else 'without'} --bipartite, "
            "and an update must be read likewise. To change that, fit again."
        )
    labels, labelled, in_order = _NO_LABELS, _NO_SLOTS, nodes.to_join(new_rows)
    if adding := {name: changes[name] for name in method.adding if name in changes}:
        labels = method.read_added(reader, adding, in_order)
        labelled = in_order.find(labels.ids)
    prior = None
    if "prior_scores" in changes:
        scores = reader.scores(changes["prior_scores"], row_ids=in_order)
        prior = scores, in_order.find(scores.ids.read())
    added = added_after(base, np.concatenate([removed, unlabelled]), labels.ids)
    return Resolved(
        removed=removed,
        unlabelled=unlabelled,
        new_ids=nodes.new_ids,
        features=features,
        cut=cut,
        joined=joined,
        labels=labels,
        labelled=labelled,
        prior=prior,
        described=described,
        added_ids=added,
        kinds=kinds,
    )


def _check_names(method: Method, changes: Mapping[str, Any]) -> None:
    own = [*method.adding, *method.removing]
    known = [*own, *_OF_THE_GRAPH, *method.other_changes]
    if wrong := sorted(changes.keys() - {*known, "ids"}):
        raise OptionError(
            f"This store was made by `dist-lp {method.command}`, so it takes no {flag(wrong[0])}. "
            f"Give {' or '.join(map(flag, own))}."
        )
    if not changes.keys() - {"ids"}:
        raise OptionError(f"Nothing to update. Give one of {', '.join(map(flag, known))}.")
    if "ids" in changes and "add_nodes" not in changes:
        raise OptionError("`ids` names the rows of `add_nodes`, which is not given.")
    if method.version.source == "features" and changes.keys() & {"add_edges", "remove_edges"}:
        raise InputError(
            "This store's edges follow from its features, so they cannot be changed directly. "
            "Add or remove nodes, or fit a store from --edges."
        )
    method.check_changes(changes.keys())


def _add_nodes(
    reader: Reader, nodes: "_Nodes", changes: Mapping[str, Any]
) -> tuple[Features | None, Array | None, Ids | None]:
    """Return the features of `add_nodes`, and their slots in a store of edges.

    Also return the ids that labels in row order belong to, if they are not the stored ones.
    """
    base = nodes.base
    if "add_nodes" not in changes:
        return None, None, None
    if not base.column(Field.FEATURES):
        nodes.add(reader.ids(changes["add_nodes"]))
        return None, None, nodes.new_ids if len(nodes.new_ids) else None
    labels = changes.get(method_of(base).adding[0])
    features = reader.features(changes["add_nodes"], labels=labels, schema=base.schema)
    listed = sides.named(_ids_of_rows(features, changes.get("ids"), base), reader.options)
    if base.source == "features":
        nodes.add(listed)
        return features, None, listed
    nodes.add(take_ids(listed, ~nodes.lack_features(listed)))
    return features, nodes.find(listed), listed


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

    def to_join(self, new_rows: Ids | None) -> Nodes:
        """Return the nodes after the update. Labels without ids are those of any `new_rows`."""
        stored = Nodes.of_store(self.base)
        nodes = replace(stored, unknown="refused", search=self.find)
        if len(self.new_ids):
            nodes.ids = cache(
                lambda: RowIds.of(distinct(concat_ids([stored.ids().read(), self.new_ids])))
            )
            nodes.order = lambda *_: stored.ids()
            nodes.integers &= not is_text(self.new_ids)
        if new_rows is not None:
            nodes.count, nodes.texts_of = len(new_rows), None
            nodes.order = lambda *_: RowIds.of(new_rows)
        return nodes

    def require(self, ids: Ids, where: str) -> Array:
        nodes = self.to_join(None)
        return nodes.find(matched(where, ids, nodes)[0])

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
        lacking[lacking] = self.base.column(Field.DESCRIBED).rows(slots[lacking]) == 0
        return lacking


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
        return features.ids.read()
    if base.next_id is None:
        raise InputError("The store's rows have ids, so new rows need ids too. Add an id column.")
    return row_ids(base.next_id, base.next_id + features.rows)
