"""How the columns of a table have drifted between two readings of it."""

from typing import NamedTuple

from dist_lp.config.reading import ReadOptions
from dist_lp.config.schema import NUMERIC, FeatureSchema, Reading

_MOSTLY = 0.5
_SPREAD_RATIO = 3


class Drift(NamedTuple):
    what: str
    is_loss: bool = False  # whether the column says less than it did


def drifted(
    old: FeatureSchema, new: FeatureSchema, options: ReadOptions | None = None
) -> dict[str, Drift]:
    """Return the columns that differ, by title. What `options` ask for is no loss."""
    if not old.readings or not new.readings:
        return {}
    before, after = (
        dict(own.titled) | dict.fromkeys(own.text_columns, Reading("text")) for own in (old, new)
    )
    found = {title: _drift(before.get(title), after.get(title)) for title in before | after}
    options = options or ReadOptions()
    roles = (name for name in (options.id_column, options.label_column) if isinstance(name, str))
    asked = {*options.categorical, *options.drop_columns, *roles}
    if asked - {*before, *old.ignored}:  # some are named by their numbers, or in another case
        asked |= set(new.ignored)
    return {
        title: Drift(drift.what) if asked & {title, "all"} else drift
        for title, drift in found.items()
        if drift
    }


def _drift(old: Reading | None, new: Reading | None) -> Drift | None:
    if old is None:
        return Drift("is new")
    was_feature = old.is_feature
    if new is None:
        return Drift("is gone", was_feature)
    if new.type == "empty" != old.type or new.missing > old.missing + _MOSTLY:
        return Drift("is mostly missing", was_feature)
    if (old.type in NUMERIC) != (new.type in NUMERIC) or (old.width and old.type != new.type):
        return Drift(
            f"changed from {old.type} to {new.type}", old.type in NUMERIC and new.type != "id"
        )
    if old.width and old.width != new.width:
        return Drift(f"has {new.width} numbers, not {old.width}")
    unseen = len(set(new.categories) - set(old.categories))
    if unseen > _MOSTLY * len(new.categories) or (unseen and not old.hashed):
        return Drift("has new categories")
    if old.spread and new.spread:
        ratio = max(old.spread, new.spread) / min(old.spread, new.spread)
        if ratio > _SPREAD_RATIO or abs(new.centre - old.centre) > old.spread:
            return Drift("has values of another size")
    return None


def keeps_reading(old: FeatureSchema, new: FeatureSchema) -> bool:
    """Whether a table that was read as `new` can be encoded and scaled as `old` says."""
    layouts = [
        (own.names, own.text_columns, own.flagged, own.numbers, own.one_unit) for own in (old, new)
    ]
    encoded = [[bool(reading.encoded_width) for reading in own.readings] for own in (old, new)]
    return layouts[0] == layouts[1] and encoded[0] == encoded[1] and not drifted(old, new)
