"""Running the candidates on held-out labels, for `--method auto`, `tune` and `evaluate`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.learning.models import Examples, map_training
from dist_lp.learning.numbers import held_out_means
from dist_lp.model.version import Version
from dist_lp.propagation.folds import hold_out
from dist_lp.propagation.labels import GivenLabels, class_values
from dist_lp.solvers import blending

K = TypeVar("K")

ALPHAS = (0.99, 0.97, 0.9, 0.8)
SAME_SYSTEM = ("balanced", "poisson", "pagerank")  # they differ only in the read-out
PROPAGATION = "propagation"
CORRECTED = "linear_corrected"  # for numbers: the linear model, plus the mean of its errors nearby
UNCORRECTED = "linear_diffused"


class Trial(NamedTuple):
    """How a candidate did at each held-out label."""

    outputs: Array  # a row for each label, where the candidate can be blended
    losses: Array  # 1 for a wrong class, or the squared error over the labels' variance

    @property
    def score(self) -> float:
        """The accuracy, or R²."""
        return 1 - float(self.losses.mean())

    def gain(self, other: "Trial") -> tuple[float, float]:
        """Return the gain in score over `other`, and its standard error."""
        changes = other.losses - self.losses
        return float(changes.mean()), float(np.linalg.norm(changes) / len(changes))


def best_of(trials: Mapping[K, Trial], usual: K, caution: float) -> K:
    """Return the trial with the most gain over the `usual` one, less `caution` standard errors.

    The best of many trials looks better than it is, hence the caution. The usual one wins a tie.
    """

    def credit(key: K) -> float:
        gain, error = trials[key].gain(trials[usual])
        return gain - caution * error

    return max([usual, *trials], key=credit)


def relative(scores: Array, given: GivenLabels, method: str) -> Array:
    """Return propagation's output for a blend: the read-out, as a share of each row's scores."""
    scores, (gains, shares) = scores.clip(0), given.read_out(method)
    sizes = scores @ gains
    return class_values(scores, gains, shares) / np.where(sizes > 0, sizes, 1)[:, None]


@dataclass(frozen=True)
class HoldOut:
    """Folds of the labels. No candidate sees the labels of the fold that it is scored on."""

    work: Work
    version: Version
    given: GivenLabels
    folds: Sequence[Array]

    @cached_property
    def held(self) -> Array:
        """The entries of the given labels that are held out, fold after fold."""
        return np.concatenate(self.folds)

    def propagate(self, options: SolveOptions) -> dict[str, Trial]:
        """Try `options`, and the methods that need no other solve."""
        work, version, given = self.work, self.version, self.given
        if options.numeric:
            values = [given.standardised()] * len(self.folds)
            found = held_out_means(work, version, given, options, self.folds, values)
            return {options.method: self.trial(found)}
        methods = SAME_SYSTEM if options.method in SAME_SYSTEM else (options.method,)
        parts: dict[str, list[Trial]] = {method: [] for method in methods}
        for fold in hold_out(work, version, given, options, self.folds):
            scores = fold.scores[: None if options.is_plain else 0]
            for method in methods:
                wrong = fold.answers(given, method) != given.columns[fold.held]
                outputs = relative(scores, fold.kept, method).astype(np.float32)
                parts[method].append(Trial(outputs, wrong.astype(float)))
        return {m: Trial(*map(np.concatenate, zip(*parts[m], strict=True))) for m in methods}

    def learn(self, names: Sequence[str], options: SolveOptions) -> dict[str, Trial]:
        """Try some models. The corrected one spreads its errors as `options` say."""
        examples, slots = Examples.of(self.work, self.version, self.given), self.given.slots
        tasks = [(name, slots[held]) for name in names for held in self.folds if name != CORRECTED]
        found = iter(map_training(self.work, partial(_held_outputs, examples), tasks))
        outputs = {n: np.vstack([next(found) for _ in self.folds]) for n in names if n != CORRECTED}
        if CORRECTED in names:
            outputs[CORRECTED] = self._corrected(examples, options)
        return {name: self.trial(rows) for name, rows in outputs.items()}

    def weigh(self, trials: Mapping[str, Trial]) -> dict[str, float]:
        """Return the weights of the blend, without those that are 0."""
        weights = self._weigh(np.array([trial.outputs for trial in trials.values()]), self._truth)
        return {name: float(w) for name, w in zip(trials, weights, strict=True) if w > 0}

    def blend(self, trials: Mapping[str, Trial]) -> Trial:
        """Try the blend. Its weights too are fitted without the labels that it is scored on."""
        outputs = np.array([trial.outputs for trial in trials.values()])
        return self.trial(blending.cross_fitted(self._weigh, outputs, self._truth))

    def trial(self, outputs: Array) -> Trial:
        if self.given.values is not None:
            return Trial(outputs, (outputs[:, 0] - self._truth) ** 2)
        wrong = outputs.argmax(axis=1) != self.given.columns[self.held]
        return Trial(outputs, wrong.astype(float))

    def on(self, version: Version) -> "HoldOut":
        return replace(self, version=version)

    def _weigh(self, outputs: Array, truth: Array) -> Array:
        numeric = self.given.values is not None
        return (blending.weigh_numbers if numeric else blending.weigh_classes)(outputs, truth)

    @cached_property
    def _truth(self) -> Array:
        """The held labels. One that is alone in its class is -1: nothing could have found it."""
        if self.given.values is not None:
            return np.asarray(self.given.standardised()[self.held])
        columns = self.given.columns[self.held]
        return np.where(self.given.counts()[columns] > 1, columns, -1)

    def _corrected(self, examples: Examples, options: SolveOptions) -> Array:
        slots, values = self.given.slots, self.given.standardised()
        errors, estimates = [], []
        for held in self.folds:
            model = examples.without(slots[held]).train(UNCORRECTED)
            fitted = examples.outputs_at(UNCORRECTED, model, slots)
            errors.append(values - fitted[:, 0])
            estimates.append(fitted[held])
        spread = held_out_means(self.work, self.version, self.given, options, self.folds, errors)
        return np.asarray(np.vstack(estimates) + spread)


def _held_outputs(examples: Examples, task: tuple[str, Array]) -> Array:
    name, slots = task
    others = examples.without(slots)
    return others.outputs_at(name, others.train(name), slots).astype(np.float32)
