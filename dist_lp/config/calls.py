"""The options that each public call takes. Its command takes the same ones, as flags.

`python docs/generate.py` writes api/keywords.py from this, for editors and type checkers.
"""

from dataclasses import field, fields, make_dataclass

from dist_lp.config.export import ExportOptions, OutputOptions, ReportOptions, SheetOptions
from dist_lp.config.fields import Options
from dist_lp.config.insight import HoldOutOptions
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.config.pu import PUOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.config.resources import Resources
from dist_lp.config.upkeep import GcOptions

_SearchOptions = make_dataclass(
    "SearchOptions",
    [
        (f.name, f.type, field(default=f.default, metadata=f.metadata))
        for f in fields(GraphOptions)
        if f.name in ("metric", "scale", "pca", "seed", "block_rows")
    ],
    bases=(Options,),
    frozen=True,
)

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
