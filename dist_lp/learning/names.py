"""Classes from their names: each class is a direction among the embedded texts.

A direction starts at the mean of the class's name and its labelled texts, so the name counts as
one label. In a few rounds of self-training it then moves towards the texts that it attracts.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import Inputs, QueryInputs, StoredInputs
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Calibration
from dist_lp.solvers.blending import probabilities
from dist_lp.solvers.calibration import confidence
from dist_lp.solvers.linear import unit_rows

_SHARPNESS = 20.0  # turns cosines into logits
_ROUNDS = 4
_UNMEASURED = 0.8  # the most confidence that no held-out label has borne out


def positions(nodes: Inputs) -> Array:
    """A text's neighbours say more about its class than its own words do."""
    return unit_rows(nodes.own + 2 * nodes.diffused)


@dataclass(frozen=True)
class Directions:
    """A row for each class. The `anchors` owe nothing to self-training."""

    anchors: Array
    centres: Array

    @classmethod
    def fit(cls, names: Array, labelled: Array, given: GivenLabels, sample: Array) -> Self:
        """`labelled` and `sample` are positions: of the entries of `given`, and of random nodes."""
        anchors = names.copy()
        if len(given.weights):
            weights = given.weights / float(given.weights.mean())
            np.add.at(anchors, given.columns, labelled * weights[:, None])
        centres = anchors = unit_rows(anchors)
        for _ in range(_ROUNDS):
            shares = probabilities(cls(anchors, centres).logits(sample))
            centres = unit_rows(anchors + unit_rows(shares.T @ sample))
        return cls(anchors, centres)

    def logits(self, rows: Array) -> Array:
        """A class with neither a name nor a label, as a fold may leave one, attracts nothing."""
        return np.where(self.anchors.any(axis=1), _SHARPNESS * rows @ self.centres.T, -_SHARPNESS)

    def support(self, own: Array, classes: Array) -> Array:
        """Return the chance of these classes by a text's own words and the anchors alone.

        Self-training makes every answer look sure, even under names that mean nothing.
        """
        chances = probabilities(_SHARPNESS * own @ self.anchors.T)
        return chances[np.arange(len(own)), classes]


def try_names(held: HoldOut, names: Array, sample: Array) -> tuple[Trial, Array]:
    """Return how the directions do without each fold, and the support of those answers."""
    nodes = StoredInputs(Selection(held.version, held.given.slots))
    labelled, outputs, support = positions(nodes), [], []
    for fold in held.folds:
        found = Directions.fit(names, np.delete(labelled, fold, axis=0), held.kept(fold), sample)
        outputs.append(found.logits(labelled[fold]))
        support.append(found.support(nodes.own[fold], outputs[-1].argmax(axis=1)))
    return held.trial(np.vstack(outputs)), np.concatenate(support)


@dataclass(frozen=True)
class NameModel:
    """The stored directions of a version. It answers as a `Blend` does."""

    version: Version

    @cached_property
    def directions(self) -> Directions:
        return Directions(self.version.array("names_anchors"), self.version.array("names_centres"))

    def estimates(self, rows: Selection) -> tuple[Array, Array]:
        return self.answer(StoredInputs(rows))

    def predict(self, work: Work, features: Matrix) -> tuple[Array, Array]:
        return self.answer(QueryInputs.of(work, self.version, features))

    def answer(self, nodes: Inputs) -> tuple[Array, Array]:
        """Return each node's probabilities and confidence, which are 0 if no text is near it."""
        rows, curve = positions(nodes), Calibration.of(self.version).curve
        chances = probabilities(self.directions.logits(rows))
        support = self.directions.support(nodes.own, chances.argmax(axis=1))
        sure = confidence(support, curve) if curve else _UNMEASURED * support
        is_placed = np.asarray(rows.any(axis=1))
        sure = sure.clip(1e-6, 1) * is_placed
        return (chances * is_placed[:, None]).astype(np.float32), sure.astype(np.float32)
