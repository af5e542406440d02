"""`update` on a PU store: change its nodes as in any store, and score again what has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.errors import InputError, OptionError, warn
from dist_lp.ids import Ids, is_text, row_ids, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.methods.pu.split import known_slots, with_own_ids
from dist_lp.model.nodes import all_ids, ordered_ids, slots_of
from dist_lp.model.version import Version
from dist_lp.operations import model
from dist_lp.operations.changes import Changes, Resolved, resolve
from dist_lp.operations.pu.fit import for_pu, rebuild
from dist_lp.operations.pu.labelling import label
from dist_lp.operations.session import Session, require_kind, stored_shape
from dist_lp.operations.texts import check_embedder, embed_changes, text_bytes
from dist_lp.operations.update import change_graph, has_aged
from dist_lp.readers.accounts import RowAccount


def update_pu(
    session: Session, inputs: Mapping[str, Any], options: Mapping[str, Any], base: Version
) -> Version:
    """`inputs` are `add_positives`, `remove_positives`, and those of `Changes` that are given."""
    require_kind(base, "pu", "This model")
    check_embedder(base, options)
    if not inputs:
        raise OptionError(
            "Nothing to update. Give one of --add-positives, --remove-positives, --add-nodes, "
            "--remove-nodes, --add-edges, --remove-edges."
        )
    if base.next_id is None and not is_text(ids := all_ids(base)):  # as in format 1
        numbers = np.delete(to_numbers(ids), known_slots(base) if base.shares_ids else [])
        base = replace(base, next_id=int(numbers.max()) + 1)
    if base.reading.distances and "add_edges" in inputs:
        raise OptionError(
            "A PU store does not keep the scale by which its --distances became weights, so it "
            "takes no --add-edges. Run `dist-lp pu` again on all the edges."
        )
    of_graph = {name: source for name, source in inputs.items() if "positives" not in name}
    with session.reader(base.reading.changed(options), base) as reader:
        with session.progress.phase("read"):
            change = resolve(reader, base, Changes(**of_graph)) if of_graph else None
            new_ids = change.new_ids if change and len(change.new_ids) else None
            added = dropped = row_ids(0, 0)
            if "add_positives" in inputs:
                order = (lambda: ordered_ids(base)) if new_ids is None else new_ids
                added = reader.positives(inputs["add_positives"], row_ids=order)
            if "remove_positives" in inputs:
                dropped = reader.ids(inputs["remove_positives"])
        dropped_slots = _slots(base, dropped, "--remove-positives")
        return apply_pu_change(session, base, change, added, dropped_slots, reader.accounts)


def apply_pu_change(
    session: Session,
    base: Version,
    change: Resolved | None,
    added: Ids,
    dropped: Array,
    accounts: Sequence[RowAccount],
) -> Version:
    """Commit the version after `base`. `added` ids become known positives, `dropped` slots not."""
    if base.array_names("apart") and len(added) + len(dropped):
        raise OptionError(
            "The store's positives have columns of their own, so no row can join them. To change "
            "them, run `dist-lp pu` again."
        )
    shape = stored_shape(base, len(change.new_ids) if change else 0)
    shape = replace(
        shape, loaded_later=text_bytes(change.features if change else None, base.embedder)
    )
    work, old = session.plan(for_pu(shape), base.block_rows), known_slots(base)
    if idle := len(np.setdiff1d(dropped, old)):
        warn(f"{idle:,} of the ids in --remove-positives are not known positives.")
    with session.writing(work, base.number) as work:
        version = with_own_ids(work.draft, base)
        version = replace(version, built_slots=version.built_slots or version.slots)
        known = np.setdiff1d(old, dropped)
        embedded: dict[str, Any] = {}
        if change is not None:
            version, change, embedded = embed_changes(work, version, change)
            if base.source == "edges":  # these depend on each node's neighbours
                version = version.without_columns("points", "vote")
            version = change_graph(work, version, change)
            known = np.setdiff1d(known, change.removed)
        known = np.union1d(known, _slots(version, added, "--add-positives"))
        if not len(known) and not base.array_names("apart"):
            raise InputError(
                "The update would leave no known positives. Keep one, or add one as well."
            )
        counts = {
            "positives_added": len(np.setdiff1d(known, old)),
            "positives_removed": len(np.setdiff1d(old, known)),
            "nodes_added": version.slots - base.slots,
            "nodes_removed": len(change.removed) if change else 0,
            "edges_added": len(change.joined.keys) if change else 0,
            "edges_removed": len(change.cut.keys) if change else 0,
        }
        if rebalance := has_aged(version):
            version, known = rebuild(work, version, known, base.pu)
        version, facts = label(work, version, known, base.pu_asked, None if rebalance else base)
        facts |= {**embedded, "changes": counts, "rebalanced": rebalance}
        facts["inputs"] = model.account_facts(accounts)
        return session.commit(work, version, {"operation": "update", **facts}, base.number)


def _slots(version: Version, ids: Ids, where: str) -> Array:
    slots = slots_of(version, ids)
    if (slots < 0).any():
        raise InputError(
            f"{where} has unknown ids, which are not nodes of the store: "
            f"{show(take_ids(ids, slots < 0))}. Mend them or leave them out. Nothing was changed."
        )
    return slots
