"""The given labels, and what each method makes of them: its Y, and its read-out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation.state import LabelState
from dist_lp.propagation.system import System
from dist_lp.storage.draft import Draft

_DEGREE_POWER = {"zhou": 0.0, "harmonic": 0.5}  # -0.5 for the other methods


@dataclass(frozen=True)
class GivenLabels:
    """One entry for each labelled (node, class), in order of slot.

    Every class has an entry, or a column of prior scores. Numbers are all of one class, and
    have `values`.
    """

    slots: Array
    columns: Array
    weights: Array
    classes: Sequence[int] | Sequence[str]  # sorted: the names of the columns
    values: Array | None = None

    @classmethod
    def read(cls, version: Version) -> Self:
        slots, columns, weights = (
            version.array(f"label_{name}") for name in ("slots", "columns", "weights")
        )
        return cls(
            slots, columns, weights, LabelState.of(version).classes, version.array("label_values")
        )

    def write(self, draft: Draft, version: Version) -> Version:
        slots, columns = self.slots.astype(np.int32), self.columns.astype(np.int32)
        arrays = {"label_slots": slots, "label_columns": columns, "label_weights": self.weights}
        arrays |= {} if self.values is None else {"label_values": self.values}
        return LabelState.put(version.with_arrays(draft, **arrays), classes=list(self.classes))

    def take(self, entries: Array) -> Self:
        """Return some entries, with the classes as they are."""
        slots, columns, weights = self.slots[entries], self.columns[entries], self.weights[entries]
        values = None if self.values is None else self.values[entries]
        return replace(self, slots=slots, columns=columns, weights=weights, values=values)

    def scale(self) -> tuple[float, float]:
        """Return the mean of the values, and their standard deviation or else 1."""
        assert self.values is not None
        return float(self.values.mean()), float(self.values.std()) or 1.0

    def standardised(self) -> Array:
        mean, spread = self.scale()
        return np.asarray((np.asarray(self.values) - mean) / spread)

    @property
    def nodes(self) -> int:
        """The number of labelled nodes."""
        return int(np.count_nonzero(np.diff(self.slots, prepend=-1)))

    def counts(self) -> Array:
        return np.bincount(self.columns, minlength=len(self.classes))

    def system(self, options: SolveOptions, reached: Array | None) -> System:
        power = _DEGREE_POWER.get(options.method, -0.5)
        system = System(
            options.alpha, power, self.slots, self.columns, self.weights, reached=reached
        )
        if options.method != "harmonic":
            return system
        return replace(system, values=self.weights / (1 - options.alpha), clamped=self.slots)

    def read_out(self, method: str) -> tuple[Array, Array]:
        """Return the gains and the shares of `class_values` for a method."""
        return read_out(self.counts(), method)


def read_out(counts: Array, method: str) -> tuple[Array, Array]:
    """Return the gains and the shares for the classes' numbers of labels, or for rows of such."""
    totals = np.maximum(counts.sum(axis=-1, keepdims=True), 1)
    gains, no_shares = np.ones(counts.shape), np.zeros(counts.shape)
    if method == "pagerank":
        return 1 / np.maximum(counts, 1), no_shares
    if method == "balanced":
        gains = np.sqrt(totals / np.maximum(counts, 1))
    elif method != "poisson":
        return gains, no_shares
    return gains, gains * counts / totals


def class_values(scores: Array, gains: Array, shares: Array, totals: Array | None = None) -> Array:
    """Return what ranks the classes: gains[c] · F[i, c] - shares[c] · Σ_k F[i, k].

    `totals` are those sums, where `scores` lacks some classes.
    """
    totals = scores.sum(axis=1) if totals is None else totals
    return np.asarray(gains * scores - shares * totals[:, None])
