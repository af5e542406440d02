"""Options of label propagation: how the graph is made, and how it is solved."""

from dataclasses import dataclass
from typing import Any

from dist_lp.config.class_names import class_names
from dist_lp.config.fields import Options, count, fraction, option, positive, switch, whole
from dist_lp.errors import OptionError

SCALES = ("auto", "none", "standard", "minmax", "rank", "tfidf")
METHODS = ("poisson", "balanced", "zhou", "pagerank", "harmonic")
AUTO = "auto"
WEIGHTS = ("gaussian", "binary", "cosine", "rbf")


def neighbour_count(value: Any) -> int | str:
    try:
        return "all" if value == "all" else count(value)
    except ValueError:
        raise ValueError("a whole number from 1 up, or 'all'") from None


def random_seed(value: Any) -> int:
    if not 0 <= whole(value) < 2**32:
        raise ValueError("a whole number from 0 to 4294967295")
    return whole(value)


@dataclass(frozen=True)
class GraphOptions(Options):
    """How features or edges become the weight matrix W."""

    k: int | str = option(10, "Neighbours of each node, or 'all'.", parse=neighbour_count)
    weights: str = option("gaussian", "Weight of an edge between neighbours.", choices=WEIGHTS)
    gamma: float | None = option(
        None, "Width of rbf weights. Default: 1 / the number of columns.", parse=positive
    )
    metric: str = option("euclidean", "Distance between rows.", choices=("euclidean", "cosine"))
    search: str = option(
        "auto",
        "Neighbour search. auto is exact for small data.",
        choices=("auto", "exact", "approx"),
    )
    scale: str = option(
        "auto",
        "Scaling of the features. auto goes by a table's column types.",
        choices=SCALES,
    )
    pca: int | None = option(None, "Project on this many principal components.", parse=count)
    duplicates: str = option(
        "max", "Weight of an edge that is listed twice.", choices=("max", "sum")
    )
    seed: int = option(0, "Seed of every random choice.", parse=random_seed)
    block_rows: int | None = option(
        None, "Nodes in a block. Default: chosen by the memory plan.", parse=count
    )

    def neighbours(self, rows: int) -> int:
        """Return the length of a neighbour list among this many rows."""
        return rows - 1 if self.k == "all" else min(int(self.k), rows - 1)


@dataclass(frozen=True)
class SolveOptions(Options):
    """The system F = α S F + (1 - α) Y, and how closely it is solved."""

    method: str = option(
        AUTO,
        "auto blends the propagation and the models that do best on held-out labels.",
        choices=(AUTO, *METHODS),
    )
    alpha: float = option(
        0.99, "How far labels spread. auto chooses it, unless it is given.", parse=fraction
    )
    tol: float = option(1e-3, "Proven bound on each column's relative error.", parse=fraction)
    max_sweeps: int = option(5000, "Give up on the tolerance after this many.", parse=count)
    multi_label: bool = option(False, "A node may have several labels.", parse=switch)
    numeric: bool = option(False, "The labels are numbers to estimate.", parse=switch)
    keep_top: int | None = option(None, "Store only each node's N best scores.", parse=count)
    class_names: tuple[str, ...] | None = option(
        None,
        "For texts: the classes in words, with commas between them, or a file with one a line.",
        parse=class_names,
    )

    @property
    def title(self) -> str:
        """Its name among the candidates of `auto`."""
        return f"{self.method} alpha={self.alpha:g}"

    @property
    def is_plain(self) -> bool:
        """Whether a node has one answer and all its scores are kept, as proofs and models need."""
        return not self.multi_label and not self.keep_top

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep_top == 1 and not self.multi_label:
            raise OptionError("--keep-top must be 2 or more: a confidence needs the runner-up.")
        if self.class_names and (self.numeric or not self.is_plain):
            raise OptionError(
                "--class-names give each text one class. Leave out --numeric, --multi-label and "
                "--keep-top."
            )
        if self.numeric and (self.multi_label or self.keep_top):
            raise OptionError(
                "--numeric estimates one number for each node. Leave out --multi-label and "
                "--keep-top, which are for classes."
            )
