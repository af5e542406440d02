"""Options of `gc`."""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.fields import Options, count, option, real, switch


def hours(value: Any) -> float:
    if not real(value) >= 0:
        raise ValueError("a number of hours from 0 up")
    return real(value)


@dataclass(frozen=True)
class GcOptions(Options):
    keep: int | None = option(None, "Keep only the newest N versions. Default: all.", parse=count)
    grace_hours: float = option(24.0, "Keep interrupted work this long, to resume.", parse=hours)
    force: bool = option(False, "Drop even the only copy of a label.", parse=switch)
