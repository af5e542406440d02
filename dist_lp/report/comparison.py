"""What changed between a version and the one before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dist_lp.errors import DamagedStoreError
from dist_lp.execution.work import Work
from dist_lp.export.diff import commonest_changes, diff
from dist_lp.model.version import Version

_SHOWN_MOVES = 10


@dataclass(frozen=True)
class Comparison:
    counts: Mapping[str, int]  # compared, changed, added and removed
    moves: Sequence[Mapping[str, Any]]  # see `commonest_changes`
    options: Mapping[str, tuple[Any, Any]]  # those that differ: the old and the new value


def compare(work: Work, version: Version) -> Comparison | str:
    """Return the comparison with the version before, or a sentence on why there is none."""
    number = version.number - 1
    if not number:
        return "This is the first version."
    removed = f"Version {number} was removed by gc, so the labels cannot be compared."
    if (kept := work.store.kept_manifest(number)) is None:
        return removed
    old = Version.parse(work.store, kept)
    if old.kind != version.kind:
        return f"Version {number} holds another kind of model, so the labels cannot be compared."
    try:
        with work.phase("compare"):
            counts, changes = diff(work, old, version)
    except DamagedStoreError:
        if work.store.kept_manifest(number) is None:  # `gc` took it meanwhile
            return removed
        raise
    before, after = old.options, version.options
    options = {name: (before.get(name), v) for name, v in after.items() if before.get(name) != v}
    return Comparison(counts, commonest_changes(changes, _SHOWN_MOVES), options)
