"""`explain`, `suspects` and `suggest`: questions about some nodes of a version."""

from typing import Any

import numpy as np

from dist_lp.errors import InputError
from dist_lp.export.guard import guarded
from dist_lp.export.sheets import sheet, with_texts, write_sheet
from dist_lp.export.tables import Partitions
from dist_lp.ids import as_ids, quote, show
from dist_lp.methods.base import Facts
from dist_lp.methods.choice import method_of
from dist_lp.model.nodes import first_ids, slots_of
from dist_lp.model.version import Version
from dist_lp.operations.session import Session
from dist_lp.operations.versions import heading
from dist_lp.readers import sides


def explain(session: Session, version: Version, node: Any, count: int | None) -> Facts:
    work, method = session.reading(version), method_of(version)
    [slot] = slots_of(version, sides.named(as_ids([node]), version.reading)).tolist()
    if slot < 0:
        raise InputError(
            f"Version {version.number} has no node {quote(node)}. Write the id as the store "
            f"does: {show(first_ids(version, 5), among=version.nodes)}."
        )
    reasons = method.explain(work, slot, count)
    for name, records in reasons.items():
        if isinstance(records, list) and all(isinstance(r, dict) and "id" in r for r in records):
            reasons[name] = records if version.own_table else with_texts(version, records)
    if columns := method.deciding_columns(work, slot):
        reasons["columns"] = columns[:count]
    return heading(version) | with_texts(version, method.describe(np.array([slot])))[0] | reasons


def suspects(session: Session, version: Version, count: int, folds: int | None) -> Facts:
    with session.holding_out(session.reading(version), version) as work:
        found = method_of(version).suspects(work, count, folds)
    found = found if version.own_table else with_texts(version, found)
    return heading(version) | {"ids": [node["id"] for node in found], "suspects": found}


def suggest(
    session: Session, version: Version, count: int, out: str | None, *, force: bool = False
) -> Facts:
    """With `out`, also write the nodes there as a sheet to fill in."""
    if out is not None:
        output = guarded(version.store, session.runtime, out, sheet=True, force=force)
        output.check()
    method = method_of(version)
    slots = method.suggest(session.reading(version), count)
    found = with_texts(version, method.describe(slots))
    facts = heading(version) | {"ids": [node["id"] for node in found], "suggestions": found}
    if out is None:
        return facts
    write_sheet(Partitions.of([sheet(method, slots)]), output)
    return facts | {"out": out}
