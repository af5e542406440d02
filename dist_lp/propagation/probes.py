"""A leave-one-out estimate: each sampled label's scores as if it alone were held out.

The system is linear, so those scores are the mean of the node's neighbours' scores, less what its
own label contributes to those. That is measured in an extra column of the solve, a probe. In a
small graph each label has a probe of its own, which is exact. In a large one a probe carries many
labels with opposite signs, so that what they send each other cancels on average.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.propagation.engine import solve
from dist_lp.propagation.labels import GivenLabels, read_out
from dist_lp.propagation.partition import WIDTHS, panel_width
from dist_lp.propagation.sinks import RowsAt
from dist_lp.propagation.state import Calibration
from dist_lp.propagation.system import Operator, System
from dist_lp.solvers import calibration
from dist_lp.solvers.chebyshev import Goal

_TOLERANCE = 0.01
_MOST_SAMPLES = 3000
_MOST_CELLS = 4_000_000  # samples x classes
_PROBE_SHARE = 1 / 8  # of all labels in one probe, at most: more would blur each one's own part
_MOST_PROBES = 112
_CHEAP_WORK = 25_000_000  # entries x probes that a fit spends without notice


@dataclass(frozen=True)
class Probes:
    entries: Array  # of the given labels
    columns: Array  # the probe that carries each
    signs: Array
    count: int

    @classmethod
    def choose(cls, work: Work, version: Version, given: GivenLabels, columns: int) -> Self:
        """Sample labels to fill the last panel of so many `columns`, and more if that is cheap."""
        last = (columns - 1) % WIDTHS[-1] + 1
        spare = panel_width(last) - last
        labels, classes = len(given.slots), len(given.classes)
        cheap = min(_MOST_PROBES, _CHEAP_WORK // max(1, entry_count(version))) // 16 * 16
        each = max(1, int(labels * _PROBE_SHARE))
        count = min(labels, max(spare + cheap, 4 if spare < 2 else spare))
        if not cheap and spare >= 2 and 2 * each >= _MOST_SAMPLES:
            count = 2 + (spare - 2) % 4  # two will do, which can make the panel narrower
        size = min(labels, count * each, _MOST_SAMPLES, _MOST_CELLS // classes)
        places = np.arange(size)
        order = work.runtime.call(_by_rank, version, given.slots)  # which no layout changes
        entries = np.random.default_rng(version.graph.seed).permutation(order)[:size]
        return cls(entries, places % count, 1.0 - 2 * (places // count % 2), min(count, size))

    def added_to(self, system: System, first: int) -> System:
        """Return `system` with the probes as columns from `first` on."""
        values = self.signs * system.values[self.entries]
        return system.plus(system.slots[self.entries], first + self.columns, values)

    def held_out(self, given: GivenLabels, neighbour_scores: Array) -> tuple[Array, Array]:
        """Return the samples' scores without their own labels, and what those labels contributed.

        `neighbour_scores` has a row for each sample, with the classes and then the probes.
        """
        rows, truth = np.arange(len(self.entries)), given.columns[self.entries]
        scores = neighbour_scores[:, : len(given.classes)].copy()
        measured = self.signs * neighbour_scores[:, -self.count :][rows, self.columns]
        # The other labels of a probe do not cancel exactly. Their net weight sends the node
        # about what that weight of any labels sends it.
        weights = given.weights[self.entries]
        net = self.signs * np.bincount(self.columns, self.signs * weights)[self.columns] - weights
        share = (net / np.maximum(given.weights.sum() - weights, 1e-300)).clip(-0.5, 0.5)
        self_contribution = ((measured - share * scores.sum(axis=1)) / (1 - share)).clip(0)
        scores[rows, truth] -= self_contribution
        return scores.clip(0), self_contribution

    def calibrate(
        self,
        given: GivenLabels,
        options: SolveOptions,
        neighbour_scores: Array,
        *,
        is_sample: bool = False,
    ) -> Calibration:
        """Fit the confidence curve, and measure the accuracy. `is_sample` is as for `probe`."""
        scores, self_contribution = self.held_out(given, neighbour_scores)
        truth = given.columns[self.entries]
        gains, shares = _read_outs_without(given, options.method, truth)
        sizes = (scores * gains).sum(axis=1, keepdims=True).clip(1e-300)
        values = (gains * scores - shares * scores.sum(axis=1, keepdims=True)) / sizes
        reached = scores.sum(axis=1) > 0.01 * self_contribution  # by another label
        correct = reached & (values.argmax(axis=1) == truth)
        # A class's only label cannot be found again. If most are such, they may be picked so.
        alone = given.counts()[truth] == 1
        counted = ~alone | (is_sample or alone.mean() <= 0.5)
        kept = np.sort(values[reached & counted], axis=1)
        if options.keep_top:
            kept = kept[:, -options.keep_top :]
        margins, purities = calibration.margins_and_purities(kept)
        curve = calibration.fit_curve(margins, correct[reached & counted], purities)
        if not counted.all() or reached.mean() <= 0.5:  # too few, or too far apart, to judge
            return Calibration(curve)
        baseline = np.bincount(truth).max() / len(truth)
        return Calibration(curve, len(truth), float(correct.mean()), float(baseline))


def _by_rank(version: Version, slots: Array) -> Array:
    return np.argsort(version.column(Field.RANK).rows(slots), kind="stable")


def probe(
    work: Work, version: Version, given: GivenLabels, *, is_sample: bool = False
) -> Calibration:
    """Measure a stored propagation in a rough solve of its own, which writes nothing.

    `is_sample` says that the labels are known to be a random sample of the nodes.
    """
    options, classes = version.solve, len(given.classes)
    probes = Probes.choose(work, version, given, classes)
    system = probes.added_to(given.system(options, version.array("reached")), classes)
    goal = Goal.relative(options.alpha, _TOLERANCE, classes + probes.count)
    sink = RowsAt(given.slots[probes.entries], averaged=True)
    solved = solve(work, Operator.of(work, version, system, _TOLERANCE), system, goal, sink)
    return probes.calibrate(given, options, solved.rows(), is_sample=is_sample)


def _read_outs_without(given: GivenLabels, method: str, columns: Array) -> tuple[Array, Array]:
    """Return a row of gains and of shares for each of `columns`, when that class has a label less.

    Counting the hidden label would hold it against its own class, which matters with few labels.
    """
    counts = given.counts() - (np.arange(len(given.classes)) == columns[:, None])
    return read_out(counts, method)
