"""What a PU version keeps in its manifest."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from dist_lp.config.pu import PUOptions
from dist_lp.model.version import State, Version


@dataclass(frozen=True)
class PUState(State):
    options: PUOptions = field(default_factory=PUOptions)  # with the method's defaults filled in
    asked: PUOptions = field(default_factory=PUOptions)  # as they were given
    cut: Sequence[float] = ()  # the score and tie-breaker of the best row labelled 0
    working_prior: float = 0.0  # that the scores were made with, even if only a guess
    forest_ratio: float = 0.0  # unlabelled rows for each known positive, in a tree's sample


def working_prior(version: Version) -> float:
    """Formats 1 and 2 have it in the summary alone."""
    return float(PUState.of(version).working_prior or version.summary["prior"])
