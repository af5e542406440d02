"""Every column that a version may have, with its owner and its type. See storage/format.md."""

from enum import Enum, StrEnum, auto
from typing import Self


class Owner(Enum):
    """The step that writes a column. What a rebuild or a new fit does with it follows."""

    NODES = auto()  # laid out anew by a rebuild
    INPUTS = auto()  # given by the user: a rebuild moves the rows with their nodes
    GRAPH = auto()  # made anew by a rebuild, and kept by `recompute --keep-graph`
    PROPAGATION = auto()
    MODEL_INPUTS = auto()  # depend on the graph and the features, but on no label
    BLEND = auto()
    PU = auto()
    SCRATCH = auto()  # dropped before the commit


class Field(StrEnum):
    """A column's name. `kinds` are NumPy's for its values, with U for text."""

    owner: Owner
    kinds: str

    def __new__(cls, name: str, owner: Owner, kinds: str) -> Self:
        field = str.__new__(cls, name)
        field._value_, field.owner, field.kinds = name, owner, kinds
        return field

    IDS = "ids", Owner.NODES, "iU"
    RANK = "rank", Owner.NODES, "i"

    FEATURES = "features", Owner.INPUTS, "biuf"
    DESCRIBED = "described", Owner.INPUTS, "i"
    PRIOR = "prior", Owner.INPUTS, "f"

    POINTS = "points", Owner.GRAPH, "biuf"
    CELL = "cell", Owner.GRAPH, "i"
    NEIGHBOURS = "neighbours", Owner.GRAPH, "i"
    DISTANCES = "distances", Owner.GRAPH, "f"
    GRAPH = "graph", Owner.GRAPH, "if"
    LINKS = "links", Owner.GRAPH, "if"
    LINK_CODES = "link_codes", Owner.GRAPH, "i"
    LINK_AMOUNTS = "link_amounts", Owner.GRAPH, "f"
    DEGREE = "degree", Owner.GRAPH, "f"
    COMPONENT = "component", Owner.GRAPH, "i"

    SCORES = "scores", Owner.PROPAGATION, "f"
    TOP_VALUES = "top_values", Owner.PROPAGATION, "f"
    TOP_CLASSES = "top_classes", Owner.PROPAGATION, "i"
    TOP_TOTAL = "top_total", Owner.PROPAGATION, "f"

    EMBEDDING = "embedding", Owner.MODEL_INPUTS, "f"
    DIFFUSED = "diffused", Owner.MODEL_INPUTS, "f"
    NEARBY = "nearby", Owner.MODEL_INPUTS, "f"
    PARTNERS = "partners", Owner.MODEL_INPUTS, "f"
    SPECTRUM = "spectrum", Owner.MODEL_INPUTS, "f"

    ESTIMATES = "estimates", Owner.BLEND, "f"
    CONFIDENCE = "confidence", Owner.BLEND, "f"
    SPREAD_VALUES = "spread_values", Owner.BLEND, "f"
    SPREAD_ERRORS = "spread_errors", Owner.BLEND, "f"

    SCORE = "score", Owner.PU, "f"
    LABEL = "label", Owner.PU, "i"
    SPREAD = "spread", Owner.PU, "f"
    VOTE = "vote", Owner.PU, "f"
    SHARD = "shard", Owner.PU, "i"
    SHARE = "share", Owner.PU, "f"

    START = "start", Owner.SCRATCH, "f"
    WALK = "walk", Owner.SCRATCH, "f"


def owned_by(owner: Owner) -> list[Field]:
    return [field for field in Field if field.owner is owner]
