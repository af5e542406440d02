"""The options that each public call takes. Its command takes the same ones, as flags.

`python docs/generate.py` writes api/keywords.py from this, for editors and type checkers.
"""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.export import ExportOptions, OutputOptions, ReportOptions, SheetOptions
from dist_lp.config.fields import Options, count, option, real, shared, switch, whole
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.pu import PUOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.config.resources import Resources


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


def hours(value: Any) -> float:
    if not real(value) >= 0:
        raise ValueError("a number of hours from 0 up")
    return real(value)


@dataclass(frozen=True)
class GcOptions(Options):
    keep: int | None = option(None, "Keep only the newest N versions. Default: all.", parse=count)
    grace_hours: float = option(24.0, "Keep interrupted work this long, to resume.", parse=hours)
    force: bool = option(False, "Drop even the only copy of a label.", parse=switch)


@dataclass(frozen=True)
class _SearchOptions(Options):
    metric: str = shared(GraphOptions, "metric")
    scale: str = shared(GraphOptions, "scale")
    pca: int | None = shared(GraphOptions, "pca")
    seed: int = shared(GraphOptions, "seed")
    block_rows: int | None = shared(GraphOptions, "block_rows")


CALLS: dict[str, tuple[type[Options], ...]] = {
    "Run": (Resources,),
    "Fit": (SolveOptions, GraphOptions, ReadOptions, Resources),
    "FitPU": (PUOptions, ReadOptions, Resources),
    "Knn": (_SearchOptions, ReadOptions, Resources),
    "Update": (ReadOptions, Resources),
    "Recompute": (SolveOptions, GraphOptions, Resources),
    "RecomputePU": (PUOptions, Resources),
    "Predictions": (ExportOptions,),
    "Export": (OutputOptions, ReadOptions, Resources),
    "Suggest": (SheetOptions, Resources),
    "Report": (ReportOptions, Resources),
    "Predict": (ExportOptions, ReadOptions, Resources),
    "Evaluate": (HoldOutOptions, ReadOptions, Resources),
    "HoldOut": (HoldOutOptions, Resources),
    "Gc": (GcOptions,),
}
