"""The options of each public call, for editors and type checkers.

Written by docs/generate.py from config/. Change that, and run it.
"""

# fmt: off
from collections.abc import Sequence
from typing import Any, Literal, TypedDict


class _Resources(TypedDict, total=False):
    memory: int | str | None
    """Memory of the whole process, or of each worker, such as 2GB."""
    workers: int | None
    """Threads here, or workers on a cluster."""
    scheduler: str | None
    """Address of a running Dask scheduler."""
    cluster: str | None
    """Cluster file: start this cluster for the command."""


class _SolveOptions(TypedDict, total=False):
    method: Literal["auto", "poisson", "balanced", "zhou", "pagerank", "harmonic"] | None
    """auto blends the propagation and the models that do best on held-out labels."""
    alpha: float | None
    """How far labels spread. auto chooses it, unless it is given."""
    tol: float | None
    """Proven bound on each column's relative error."""
    max_sweeps: int | None
    """Give up on the tolerance after this many."""
    multi_label: bool | None
    """A node may have several labels."""
    numeric: bool | None
    """The labels are numbers to estimate."""
    keep_top: int | None
    """Store only each node's N best scores."""
    class_names: str | int | Sequence[str | int] | None
    """For texts: the classes in words, with commas between them, or a file with one a line."""


class _GraphOptions(TypedDict, total=False):
    k: int | str | None
    """Neighbours of each node, or 'all'."""
    weights: Literal["gaussian", "binary", "cosine", "rbf"] | None
    """Weight of an edge between neighbours."""
    gamma: float | None
    """Width of rbf weights. Default: 1 / the number of columns."""
    metric: Literal["euclidean", "cosine"] | None
    """Distance between rows."""
    search: Literal["auto", "exact", "approx"] | None
    """Neighbour search. auto is exact for small data."""
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    """Scaling of the features. auto goes by a table's column types."""
    pca: int | None
    """Project on this many principal components."""
    duplicates: Literal["max", "sum"] | None
    """Weight of an edge that is listed twice."""
    seed: int | None
    """Seed of every random choice."""
    block_rows: int | None
    """Nodes in a block. Default: chosen by the memory plan."""


class _ReadOptions(TypedDict, total=False):
    id_column: str | int | None
    """Column of ids in a table of features, nodes or ids."""
    drop_columns: str | int | Sequence[str | int] | None
    """Columns of features or edges to leave out, separated by commas."""
    categorical: str | int | Sequence[str | int] | None
    """Columns that hold categories although they look like numbers or ids, or all."""
    text_column: str | int | Sequence[str | int] | None
    """Columns of the features that hold text, separated by commas."""
    embedder: str | None
    """An ONNX text model's hub name or folder, or tfidf. Default: Xenova/all-MiniLM-L6-v2."""
    missing: Literal["fill", "mean", "refuse"] | None
    """A missing number gets its column's mean and a flag; only the mean; or is refused."""
    label_id_column: str | int | None
    """Column of ids in the labels."""
    label_column: str | int | None
    """Column of labels."""
    missing_label: str | None
    """A label that means no label."""
    source_column: str | int | None
    """Column of an edge's first node."""
    target_column: str | int | None
    """Column of an edge's second node."""
    weight_column: str | int | None
    """Column of edge weights, or none to ignore them."""
    kind_column: str | int | None
    """Column of each edge's kind, or none to ignore it."""
    directed: bool | None
    """Keep each edge's direction, so that models tell sources from targets."""
    missing_node: str | None
    """An id in the edges that means no node, such as -1."""
    distances: bool | None
    """The edges hold distances, which become weights as --weights says."""
    bipartite: bool | None
    """Sources and targets are two sets of nodes: source 7 is not target 7."""
    same_nodes: bool | None
    """Sources and targets are one set of nodes, whatever their headers."""
    label_side: Literal["source", "target"] | None
    """In a two-sided graph, the side of ids that have no side column."""
    encoding: str | None
    """Encoding of text files."""
    delimiter: str | None
    """Between cells: comma, semicolon, tab, space or a character."""
    header: Literal["auto", "yes", "no"] | None
    """Whether a first row that holds no known column name is a header."""
    decimal: Literal["auto", "point", "comma"] | None
    """Decimal mark in text files."""
    date_order: Literal["auto", "day-first", "month-first"] | None
    """How to read a date such as 01/02/2024."""


class _PUOptions(TypedDict, total=False):
    prior: float | None
    """PU: share of positives among the unlabelled. Default: estimated."""
    noise: float | None
    """PU: mass of known positives that may go unmatched. Default: 0."""
    eta_lap: float | None
    """PU: Laplacian weight. Default: 1."""
    eta_gl: float | None
    """PU: group weight. Default: 0.001."""
    group_norm: Literal["l2", "sqrt"] | None
    """PU: group norm. Default: l2."""
    shard_rows: int | None
    """PU: most unlabelled rows in a transport problem. Default: 1,000."""
    max_steps: int | None
    """PU: most Frank-Wolfe steps in a shard. Default: 300; for gw 3,000."""
    method: Literal["auto", "ot", "gl", "lap", "gl+lap", "knn", "gw"] | None
    """How rows are scored."""
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    """Scaling. Default: rank for auto and knn, none for gw, else minmax."""
    k: int | None
    """Neighbours of each row. Default: by method."""
    tol: float | None
    """Frank-Wolfe gap to reach, as a share of the objective."""
    search: Literal["auto", "exact", "approx"] | None
    """Neighbour search. auto is exact for small data."""
    seed: int | None
    """Seed of every random choice."""
    block_rows: int | None
    """Nodes in a block. Default: chosen by the memory plan."""


class __SearchOptions(TypedDict, total=False):
    metric: Literal["euclidean", "cosine"] | None
    """Distance between rows."""
    scale: Literal["auto", "none", "standard", "minmax", "rank", "tfidf"] | None
    """Scaling of the features. auto goes by a table's column types."""
    pca: int | None
    """Project on this many principal components."""
    seed: int | None
    """Seed of every random choice."""
    block_rows: int | None
    """Nodes in a block. Default: chosen by the memory plan."""


class _ExportOptions(TypedDict, total=False):
    scores: bool | None
    """Add a column of F for each class."""
    top: int | None
    """Give each node's N best labels; in a PU export, the N best rows."""
    min_confidence: float | None
    """Leave out labels below this confidence. For tags, it replaces the cut."""
    proof: bool | None
    """Add the column `proved`: more sweeps could not change the label."""
    spreadsheet: bool | None
    """In CSV and TSV, escape text that a spreadsheet would run. On by default."""


class _OutputOptions(TypedDict, total=False):
    scores: bool | None
    """Add a column of F for each class."""
    top: int | None
    """Give each node's N best labels; in a PU export, the N best rows."""
    min_confidence: float | None
    """Leave out labels below this confidence. For tags, it replaces the cut."""
    proof: bool | None
    """Add the column `proved`: more sweeps could not change the label."""
    spreadsheet: bool | None
    """In CSV and TSV, escape text that a spreadsheet would run. On by default."""
    join: Any | None
    """Add this table's other columns, matched by id."""
    review: int | None
    """Write only the N least confident rows, as a sheet to fill in."""
    matrices: bool | None
    """Add F, Y and W as arrays to a .zarr export."""
    force: bool | None
    """Write even over an input, or over a sheet with labels that the store lacks."""


class _SheetOptions(TypedDict, total=False):
    force: bool | None
    """Write even over an input, or over a sheet with labels that the store lacks."""


class _ReportOptions(TypedDict, total=False):
    texts: bool | None
    """Quote some texts, such as the least confident."""


class _HoldOutOptions(TypedDict, total=False):
    folds: int | None
    """Hold out the labels in this many parts: by default 10, or 5 for a blend or tune. PU: 5."""


class _GcOptions(TypedDict, total=False):
    keep: int | None
    """Keep only the newest N versions. Default: all."""
    grace_hours: float | None
    """Keep interrupted work this long, to resume."""
    force: bool | None
    """Drop even the only copy of a label."""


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
