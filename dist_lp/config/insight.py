"""Options of the commands that question a model."""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.fields import Options, count, option, whole


def fold_count(value: Any) -> int:
    if whole(value) < 2:
        raise ValueError("a whole number from 2 up")
    return whole(value)


@dataclass(frozen=True)
class HoldOutOptions(Options):
    folds: int | None = option(
        None,
        "Hold out the labels in this many parts: by default 10, or 5 for a blend or tune. PU: 5.",
        parse=fold_count,
    )


@dataclass(frozen=True)
class ListOptions(Options):
    count: int = option(20, "List this many nodes.", parse=count)


@dataclass(frozen=True)
class ExplainOptions(Options):
    count: int | None = option(
        None, "List this many given labels. Default: 10, or all in JSON.", parse=count
    )
