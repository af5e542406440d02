"""`update`: apply any mix of changes as one version, resuming from the stored results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.errors import InputError, note
from dist_lp.execution.work import Work
from dist_lp.features.beside_edges import change_features
from dist_lp.graph.links import link_bytes
from dist_lp.ids import as_ids, is_text, to_numbers
from dist_lp.kernels.matrices import among
from dist_lp.methods.base import Method
from dist_lp.methods.choice import method_of
from dist_lp.methods.given import changed_given
from dist_lp.model.fields import Field
from dist_lp.model.nodes import append_nodes, remove_nodes
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import with_added_ids
from dist_lp.operations.changes import Resolved, resolve
from dist_lp.operations.edge_changes import change_edges
from dist_lp.operations.features import check_embedder, embed_changes, text_bytes
from dist_lp.operations.graph import rebuild
from dist_lp.operations.session import Session, stored_shape
from dist_lp.propagation.labels import GivenLabels
from dist_lp.readers.table import RowAccount, account_facts

_CHURN_SHARE = 0.5  # of the nodes: once so many have come or gone, the order is made anew
_LEAST_CHURN = 2000


def pair_bytes(version: Version) -> int:
    """Return the client's memory for each edge of an update."""
    return 160 + 6 * link_bytes(version.edge_schema)


def update(
    session: Session, base: Version, changes: Mapping[str, Any], options: Mapping[str, Any]
) -> Version:
    """`changes` are sources, by the names of their flags. `options` say how to read them."""
    check_embedder(base, options)
    with session.reader(base.reading.changed(options), base) as reader:
        with session.progress.phase("read"):
            change = resolve(reader, base, changes)
        return apply_change(session, base, change, reader.accounts)


def apply_change(
    session: Session, base: Version, change: Resolved, accounts: Sequence[RowAccount]
) -> Version:
    """Commit the version after `base`, or raise ConflictError."""
    method = method_of(base)
    given = _new_labels(method, change)
    counts = _counts(method, change, given)
    later = text_bytes(change.features, base.embedder)
    shape = replace(stored_shape(base, len(change.new_ids)), loaded_later=later)
    work = session.plan(method.with_needs(shape), base.block_rows)
    pairs = len(change.cut) + len(change.joined)
    work.plan.require_in_all(pairs * pair_bytes(base), f"An update of {pairs:,} edges")
    with session.writing(work, base.number) as work:
        version, change, embedded = embed_changes(work, base, change)
        version = _change_graph(work, version, change)
        if change.prior is not None:
            version = method_of(version).with_prior_rows(work, *change.prior)
        if change.added_ids is not None:
            version = with_added_ids(work.draft, version, change.added_ids)
        rebalance = _has_aged(version) or bool(change.kinds)
        if rebalance:
            version, given = rebuild(work, version, given, keep_scaling=True)
            version, facts = method_of(version).fit(work, given)
        else:
            named = np.concatenate([change.labelled, change.unlabelled, change.removed])
            version, facts = method_of(version).update(work, base, given, named)
        facts |= {
            **embedded,
            "changes": counts,
            "rebalanced": rebalance,
            "blocks_written": len(version.changed_blocks(base)),
            "blocks": len(version.blocks),
            "inputs": account_facts(accounts),
        }
        stored = set(map(str, method.classes))
        if new := [name for name in method_of(version).classes if str(name) not in stored]:
            facts["new_classes"] = new
        return session.commit(work, version, {"operation": "update", **facts}, base.number)


def _new_labels(method: Method, change: Resolved) -> GivenLabels:
    old = method.given
    if idle := np.count_nonzero(~among(change.unlabelled, old.slots)):
        note(f"{idle:,} of the ids whose labels are to go have no label.")
    cleared = np.concatenate([change.unlabelled, change.removed])
    if not len(change.labelled) and change.prior is None and not among(cleared, old.slots).any():
        return old
    labels, more = change.labels, as_ids(method.prior_classes) if method.prior_classes else None
    given = changed_given(old, cleared, change.labelled, labels.labels, labels.weights, more)
    if len(old.slots) and not len(given.slots):
        raise InputError(
            f"The update would leave no {method.noun}. Keep one, or add one in the same update."
        )
    return given


def _change_graph(work: Work, base: Version, change: Resolved) -> Version:
    if base.source == "edges":
        version = remove_nodes(work.draft, base, change.removed)
        version = append_nodes(work.draft, version, change.new_ids)
        if base.column(Field.DESCRIBED) and (len(change.new_ids) or change.features is not None):
            version = change_features(work, version, base.slots, change.features, change.described)
        if change.kinds:  # then W is made anew, and so are its weights
            schema = replace(base.edge_schema, kinds=[*base.edge_schema.kinds, *change.kinds])
            version = replace(version, edge_schema=schema, kind_weights=())
        return change_edges(work, base, version, change.removed, change.cut, change.joined)
    if not len(change.new_ids) and not len(change.removed):
        return base
    from dist_lp.neighbours.change import change_nodes

    options = base.graph
    version = change_nodes(work, base, options, change.features, change.new_ids, change.removed)
    if base.next_id is not None and len(change.new_ids) and not is_text(change.new_ids):
        highest = int(to_numbers(change.new_ids).max())
        version = replace(version, next_id=max(base.next_id, highest + 1))
    return version


def _has_aged(version: Version) -> bool:
    """Appended nodes lie far from their neighbours, and removed ones leave holes."""
    built = version.built_slots
    churn = version.slots - built + version.slots - version.nodes
    return bool(churn > max(_CHURN_SHARE * built, _LEAST_CHURN))


def _counts(method: Method, change: Resolved, given: GivenLabels) -> dict[str, int]:
    return {
        **method.label_counts(given, change.labelled),
        "nodes_added": len(change.new_ids),
        "nodes_removed": len(change.removed),
        "edges_added": len(change.joined),
        "edges_removed": len(change.cut),
    }
