"""What a PU version keeps in its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dist_lp.config.pu import PUOptions
from dist_lp.model.version import State


@dataclass(frozen=True)
class PUState(State):
    options: PUOptions = field(default_factory=PUOptions)  # with the method's defaults filled in
    asked: PUOptions = field(default_factory=PUOptions)  # as they were given
    cut: Sequence[float] = ()  # the score and tie-breaker of the best row labelled 0
    forest_ratio: float = 0.0  # unlabelled rows for each known positive, in a tree's sample
