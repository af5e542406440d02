"""The hold-out: folds of the given labels, and how a way to predict does when each is hidden.

`auto`, `tune`, `evaluate` and `suspects` all work on a `HoldOut`, whatever the method.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeVar

import numpy as np

from dist_lp.errors import OptionError
from dist_lp.evaluation.kinds import kind_weights
from dist_lp.evaluation.sampling import group_ranks
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import GRAPH_FIELDS
from dist_lp.graph.links import with_kind_weights
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import LabelState

K = TypeVar("K")

STORED = "held_"  # the arrays with the answers of the version's own hold-out
_FOLDS = 10
_FIT_FOLDS, _FIT_LABELS = 5, 2000  # enough to choose by
JOINT_COLUMNS = 64  # folds with few classes share a solve, to fill its panels
_ENOUGH_HELD = 5000  # labels: an accuracy is then known to ±0.014, and further folds are skipped
_PARTS = 5
_CELL_BYTES = 48  # for each score of a fold, with the copies that reading it out makes


class Trial(NamedTuple):
    """How a way to predict did at each held label. Numbers are in standard units."""

    answers: Array  # the class, or -1 for none; or the number
    losses: Array  # 1 for a wrong class, or the squared error
    outputs: Array | None = None  # a row for each label, if the trial may enter a blend

    @property
    def score(self) -> float:
        """The accuracy, or R²."""
        return 1 - float(self.losses.mean())

    def take(self, labels: Array) -> "Trial":
        return Trial(self.answers[labels], self.losses[labels])

    def gain(self, other: "Trial") -> tuple[float, float]:
        """Return the gain in score over `other`, and its standard error."""
        changes = other.losses - self.losses
        return float(changes.mean()), float(np.linalg.norm(changes) / len(changes))


def best_of(trials: Mapping[K, Trial], default: K, caution: float) -> K:
    """Return the trial with the most gain over the `default` one, less `caution` standard errors.

    The best of many trials looks better than it is, hence the caution. The default wins a tie.
    """

    def credit(key: K) -> float:
        gain, error = trials[key].gain(trials[default])
        return gain - caution * error

    return max([default, *trials], key=credit)


def parts_of(count: int) -> list[Array]:
    """Mark five parts of so many held labels. A choice is made without each, and scored on it."""
    return [np.arange(count) % _PARTS == part for part in range(min(count, _PARTS))]


def optimism(trials: Mapping[K, Trial], pick: Callable[[Mapping[K, Trial]], K]) -> float:
    """Return by how much the picked trial's score exceeds that of picks made on other labels."""
    winner = trials[pick(trials)]
    losses = winner.losses.copy()
    for part in parts_of(len(losses)):
        picked = pick({key: trial.take(~part) for key, trial in trials.items()})
        losses[part] = trials[picked].losses[part]
    return max(0.0, float(losses.mean() - winner.losses.mean()))


def can_hold_out(given: GivenLabels) -> bool:
    """Tell whether the labels are of two nodes or more, and differ."""
    if given.nodes < 2:
        return False
    return bool(np.ptp(given.columns if given.values is None else given.values) > 0)


@dataclass(frozen=True)
class HoldOut:
    """Folds of the labels. Nothing may see the labels of the fold that it is scored on."""

    work: Work
    version: Version
    given: GivenLabels
    folds: Sequence[Array]  # entries of `given`, rising
    outputs: Array | None = None  # of the version's blend at the held labels, if it stores them
    _derived: dict[tuple[float, ...], Version] = field(default_factory=dict)  # W, by kind weights

    @classmethod
    def of(
        cls,
        work: Work,
        version: Version,
        given: GivenLabels,
        folds: int | None,
        enough: int = _ENOUGH_HELD,
        *,
        whole: bool = False,
    ) -> Self:
        """Deal the labels into `folds`. Unless `whole`, keep as few as hold `enough` labels."""
        refuse_leak(version)
        if not len(given.slots):
            raise OptionError(
                "The store has no labels yet, so none can be held out. `dist-lp suggest` lists "
                "rows to label."
            )
        if given.nodes == 1:
            raise OptionError(
                "Only one node is labelled, so none can be held out. Add labels, or measure the "
                "store with `dist-lp evaluate --truth FILE`."
            )
        ranks = work.runtime.call(group_ranks, version, given.slots)
        dealt = _deal(given, ranks, folds or _FOLDS, most_held(work, given), version.graph.seed)
        if not whole:
            dealt = dealt[: 1 + np.searchsorted(np.cumsum(list(map(len, dealt))), enough)]
        return cls(work, version, given, dealt)

    @classmethod
    def of_fit(
        cls, work: Work, version: Version, given: GivenLabels, *, whole: bool = False
    ) -> Self:
        """Return the folds on which a fit chooses and measures."""
        return cls.of(work, version, given, _FIT_FOLDS, _FIT_LABELS, whole=whole)

    def stored_with(self, trial: Trial) -> Version:
        """Return the version with the outputs of its blend's trial, for later questions."""
        order = np.argsort(self.entries)
        arrays = {"entries": self.entries[order], "outputs": np.asarray(trial.outputs)[order]}
        return self.version.with_arrays(self.work.draft, **{STORED + n: arrays[n] for n in arrays})

    @cached_property
    def entries(self) -> Array:
        """The held labels, fold after fold. The rows of a `Trial` are in this order."""
        return np.concatenate(self.folds)

    @cached_property
    def truth(self) -> Array:
        """The class of each held label, or its number in standard units."""
        labels = self.given.columns if self.given.values is None else self.given.standardised()
        return np.asarray(labels[self.entries])

    @property
    def baseline(self) -> float:
        """The accuracy of always naming the commonest class."""
        return float(np.bincount(self.truth).max() / len(self.truth))

    @property
    def alone(self) -> float:
        """The share of the held labels that are their class's only one, and cannot be found."""
        return float(np.mean(self.given.counts()[self.truth] == 1))

    def kept(self, fold: Array) -> GivenLabels:
        """Return the labels that may be seen while `fold` is hidden."""
        return self.given.take(np.delete(np.arange(len(self.given.slots)), fold))

    @cached_property
    def graphs(self) -> list[Version]:
        """The version for each fold. Its kinds of edges are weighed without that fold's labels."""
        if len(self.version.edge_schema.kinds) < 2:
            return [self.version] * len(self.folds)
        return [self._weighed(self.kept(fold)) for fold in self.folds]

    def _weighed(self, given: GivenLabels) -> Version:
        weights = kind_weights(self.work, self.version, given)
        if weights == tuple(self.version.kind_weights):
            return self.version
        if weights not in self._derived:
            self._derived[weights] = with_kind_weights(self.work, self.version, weights)
        version = self.version.with_columns_of(self._derived[weights], *GRAPH_FIELDS)
        return replace(version, kind_weights=weights)

    def on(self, version: Version) -> Self:
        """Return the same folds, for another graph or other inputs of the same nodes."""
        return replace(self, version=version)

    def trial(self, outputs: Array) -> Trial:
        """Score logits, or a column of estimates, with a row for each held label."""
        if self.given.values is not None:
            return Trial(outputs[:, 0], (outputs[:, 0] - self.truth) ** 2, outputs)
        return self.trial_of_classes(outputs.argmax(axis=1), outputs)

    def trial_of_classes(self, answers: Array, outputs: Array | None = None) -> Trial:
        return Trial(answers, (answers != self.truth).astype(float), outputs)


def refuse_leak(version: Version) -> None:
    if LabelState.of(version).prior:
        raise OptionError(
            "The model behind --prior-scores may have been trained on the given labels, so none "
            "can be held out from it, and any figure would flatter it. "
            "Measure the store on other labels with `dist-lp evaluate --truth FILE`."
        )


def most_held(work: Work, given: GivenLabels) -> int:
    """Return for how many nodes the scores of all classes fit in memory."""
    return max(1, work.plan.room // 2 // (_CELL_BYTES * max(len(given.classes), JOINT_COLUMNS)))


def _deal(given: GivenLabels, ranks: Array, folds: int, most: int, seed: int) -> list[Array]:
    """Split the entries into folds of whole nodes, with each class spread evenly over them.

    `ranks` has each entry's place in input order, so the folds do not depend on the layout.
    There are more folds than asked for if one would have over `most` nodes.
    """
    _, first, node_of = np.unique(ranks, return_index=True, return_inverse=True)
    nodes = len(first)
    folds = min(nodes, max(folds, -(-nodes // most)))
    order = np.lexsort((np.random.default_rng(seed).random(nodes), given.columns[first]))
    fold_of = (np.argsort(order) % folds)[node_of]
    return [np.flatnonzero(fold_of == fold) for fold in range(folds)]
