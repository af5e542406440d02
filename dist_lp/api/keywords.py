"""The options of each public call, for editors and type checkers.

Written by docs/generate.py from config/. Change that, and run it.
"""

# fmt: off
from collections.abc import Sequence
from typing import Any, Literal, TypedDict


class _Resources(TypedDict, total=False):
    memory: int | str | None
    workers: int | None
    scheduler: str | None
    cluster: str | None


class _SolveOptions(TypedDict, total=False):
    method: Literal["auto", "poisson", "balanced", "zhou", "pagerank", "harmonic"] | None
    alpha: float | None
    tol: float | None
    max_sweeps: int | None
    multi_label: bool | None
    numeric: bool | None
    keep_top: int | None
    class_names: str | int | Sequence[str | int] | None


class _GraphOptions(TypedDict, total=False):
    k: int | str | None
    weights: Literal["gaussian", "binary", "cosine", "rbf"] | None
    gamma: float | None
    metric: Literal["euclidean", "cosine"] | None
    search: Literal["auto", "exact", "approx"] | None
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    pca: int | None
    duplicates: Literal["max", "sum"] | None
    seed: int | None
    block_rows: int | None


class _ReadOptions(TypedDict, total=False):
    id_column: str | int | None
    drop_columns: str | int | Sequence[str | int] | None
    categorical: str | int | Sequence[str | int] | None
    text_column: str | int | Sequence[str | int] | None
    embedder: str | None
    missing: Literal["fill", "mean", "refuse"] | None
    label_id_column: str | int | None
    label_column: str | int | None
    missing_label: str | None
    source_column: str | int | None
    target_column: str | int | None
    weight_column: str | int | None
    kind_column: str | int | None
    directed: bool | None
    missing_node: str | None
    distances: bool | None
    bipartite: bool | None
    same_nodes: bool | None
    label_side: Literal["source", "target"] | None
    encoding: str | None
    delimiter: str | None
    header: Literal["auto", "yes", "no"] | None
    decimal: Literal["auto", "point", "comma"] | None
    date_order: Literal["auto", "day-first", "month-first"] | None


class _PUOptions(TypedDict, total=False):
    prior: float | None
    noise: float | None
    eta_lap: float | None
    eta_gl: float | None
    group_norm: Literal["l2", "sqrt"] | None
    shard_rows: int | None
    max_steps: int | None
    method: Literal["auto", "ot", "gl", "lap", "gl+lap", "knn", "gw"] | None
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    k: int | None
    tol: float | None
    search: Literal["auto", "exact", "approx"] | None
    seed: int | None
    block_rows: int | None


class __SearchOptions(TypedDict, total=False):
    metric: Literal["euclidean", "cosine"] | None
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    pca: int | None
    seed: int | None
    block_rows: int | None


class _ExportOptions(TypedDict, total=False):
    scores: bool | None
    top: int | None
    min_confidence: float | None
    proof: bool | None
    spreadsheet: bool | None


class _OutputOptions(TypedDict, total=False):
    scores: bool | None
    top: int | None
    min_confidence: float | None
    proof: bool | None
    spreadsheet: bool | None
    join: Any | None
    review: int | None
    matrices: bool | None
    force: bool | None


class _SheetOptions(TypedDict, total=False):
    force: bool | None


class _ReportOptions(TypedDict, total=False):
    texts: bool | None


class _HoldOutOptions(TypedDict, total=False):
    folds: int | None


class _GcOptions(TypedDict, total=False):
    keep: int | None
    grace_hours: float | None
    force: bool | None


class Run(_Resources): ...
class Fit(_SolveOptions, _GraphOptions, _ReadOptions, _Resources): ...
class FitPU(_PUOptions, _ReadOptions, _Resources): ...
class Knn(__SearchOptions, _ReadOptions, _Resources): ...
class Update(_ReadOptions, _Resources): ...
class Recompute(_SolveOptions, _GraphOptions, _Resources): ...
class RecomputePU(_PUOptions, _Resources): ...
class Predictions(_ExportOptions): ...
class Export(_OutputOptions, _ReadOptions, _Resources): ...
class Suggest(_SheetOptions, _Resources): ...
class Report(_ReportOptions, _Resources): ...
class Predict(_ExportOptions, _ReadOptions, _Resources): ...
class Evaluate(_HoldOutOptions, _ReadOptions, _Resources): ...
class HoldOut(_HoldOutOptions, _Resources): ...
class Gc(_GcOptions): ...
