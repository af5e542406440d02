"""What the methods of `fit` keep in a manifest (see storage/format.md), and a `Change` to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dist_lp.kernels.arrays import Array
from dist_lp.model.version import State, Version

FEW_LABELS = 10  # fewer cannot tell one way to predict from another
_MEASURE_AGAIN = 0.05  # of the labels and the graph, that updates may change before it is due


@dataclass(frozen=True)
class Solution(State):
    """What is proved of the stored scores. Errors, bounds and norms go by column."""

    key = "solution"

    precision: str = "float32"
    errors: Sequence[float] = ()  # relative, in the 2-norm
    bounds: Sequence[float] = ()  # F[i, c] is within √d[i] · bounds[c] of exact
    residuals: Sequence[float] = ()  # at least ‖r‖₂
    sizes: Sequence[float] = ()  # ‖F‖₂
    target: float = 0.0  # up to which an update may raise a bound
    unreached: int | None = None  # nodes, if they were counted

    def renumbered(self, sources: Sequence[int]) -> "Solution":
        """Give each column the entries of its source, or those of zero scores if that is -1."""

        def moved(values: Sequence[float], new: float = 0.0) -> list[float]:
            return [values[was] if was >= 0 else new for was in sources] if values else []

        return replace(
            self,
            errors=moved(self.errors, 1.0),
            bounds=moved(self.bounds),
            residuals=moved(self.residuals),
            sizes=moved(self.sizes),
        )


@dataclass(frozen=True)
class Calibration(State):
    """The model of `evaluation.confidence`, and how the labels that it was fitted on did."""

    key = "calibration"

    curve: Sequence[float] = ()
    labels: int = 0
    accuracy: float | None = None  # on those labels; for numbers, R²
    baseline: float | None = None  # the accuracy of always naming their commonest class
    familiar_distance: float | None = None  # beyond which a row's confidence is lowered
    distance_scale: float = 1.0  # over which its familiarity falls by the factor e
    floor: float = 0.0  # below which distance lowers no confidence
    random_labels: int = 0  # if the labels came from sheets: those that `accuracy` is of
    mean_confidence: float | None = None  # of the unlabelled nodes, for labels from sheets
    measured_at: float = 0.0  # `LabelState.changed` at that time

    def is_stale(self, version: Version) -> bool:
        return LabelState.of(version).changed - self.measured_at >= _MEASURE_AGAIN


@dataclass(frozen=True)
class Learned(State):
    """What a hold-out chose. Without `weights`, the answers are propagation's own."""

    key = "learned"

    chosen: str = ""
    weights: Mapping[str, float] = field(default_factory=dict)  # of the blend's members
    candidates: Sequence[Mapping[str, Any]] = ()  # each one's name and score
    labels: int = 0  # that were held out
    half_width: float | None = None  # of a typical number's interval
    optimism: float = 0.0  # what the winner's score owes to having been chosen by it
    made_at: float = 0.0  # `LabelState.changed` at that time
    changed_rows: int = 0  # by updates, since the models' inputs were solved as a whole


@dataclass(frozen=True)
class LabelState(State):
    """What the version was given."""

    classes: Sequence[Any] = ()  # sorted: the names of the columns of F
    unlabelled: bool = False  # no label has been given yet
    prior: Sequence[Any] = ()  # the classes of the columns of the prior scores
    changed: float = 0.0  # the sum of each update's share of the labels and the graph


@dataclass(frozen=True)
class Change:
    """What an update has done to the system of the version `base`."""

    base: Version
    columns: Sequence[int]  # of F, whose system has changed
    slots: Array | None  # rising: with another row of W, label or component. None if many.
    same_reach: bool  # the labels reach the components that they reached before
    named: Array  # the slots that the update labels, unlabels or removes
