"""The read-out: from stored scores to each node's class, and the proof of that class."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dist_lp.graph.blocks import edges_at, root_degrees
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.readout import judge, purities
from dist_lp.kernels.tables import places_in
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels, class_values
from dist_lp.propagation.state import Solution
from dist_lp.results import REMOVED, Status

# The stored arrays of the nodes whose scores are all within their error, and of their classes.
UNDECIDED_SLOTS, UNDECIDED_CLASSES = "faint_slots", "faint_classes"
_TIE = 1e-3  # the margin below which a lead that is not proved counts as a tie


class Judgement(NamedTuple):
    """The results of `kernels.readout.judge` for some nodes, with the given labels put in."""

    classes: Array  # -1 for no label
    margins: Array  # the lead over the runner-up, as a share of the node's scores
    proofs: Array  # the lead over its error: above 1 is proved, and below 0 says nothing
    statuses: Array

    @property
    def proved(self) -> Array:
        """Whether the exact solution predicts the same class."""
        return np.asarray((self.statuses == Status.PREDICTED) & (self.proofs > 1))

    @property
    def undecided(self) -> Array:
        """Whether a predicted node has no score above its error."""
        return np.asarray((self.statuses == Status.PREDICTED) & (self.proofs < 0))

    @property
    def tied(self) -> Array:
        """Whether a predicted node's best classes cannot be told apart."""
        is_close = (self.proofs <= 1) & (self.margins < _TIE)
        return np.asarray((self.statuses == Status.PREDICTED) & is_close)


@dataclass(frozen=True)
class ReadOut:
    """Reads a version that stores all of F. `gains` and `shares` are those of `class_values`."""

    version: Version
    given: GivenLabels
    gains: Array
    shares: Array

    @staticmethod
    def of(version: Version) -> "ReadOut":
        given = GivenLabels.read(version)
        kind = TopReadOut if version.solve.keep_top else ReadOut
        return kind(version, given, *given.read_out(version.solve.method))

    def scores(self, rows: Selection) -> Array:
        """Return the rows of F."""
        return rows.panel(Field.SCORES, range(len(self.gains)), Solution.of(self.version).precision)

    def scores_of(self, rows: Selection, best: Array) -> Array:
        """Return F for the classes that `best` has returned."""
        return np.take_along_axis(self.scores(rows), best, 1)

    def totals(self, rows: Selection) -> Array:
        """Return the row sums of F."""
        return np.asarray(self.scores(rows).sum(axis=1, dtype=float))

    def relative(self, scores: Array, totals: Array) -> Array:
        """Return the value of each class as a share of its row, from -1 to 1."""
        values = class_values(scores, self.gains, self.shares, totals)
        return _as_share(values, np.abs(scores) @ self.gains)

    def best(self, rows: Selection, count: int) -> tuple[Array, Array]:
        """Return each row's `count` best classes, and their values as a share of the row."""
        scores = self.scores(rows)
        return ranked(self.relative(scores, scores.sum(axis=1)), count)

    def purities(self, rows: Selection) -> Array:
        """Return the winner's share of each row's positive values."""
        return purities(self.scores(rows), self.gains, self.shares)

    def judge(self, rows: Selection) -> Judgement:
        bounds = np.array(Solution.of(self.version).bounds, float)
        classes, margins, proofs = self._prove(rows, bounds)
        statuses = self.statuses(rows)
        classes[statuses == Status.UNREACHED] = -1
        entries, labelled = rows.find(self.given.slots)
        classes[labelled] = self.given.columns[entries]
        return Judgement(classes, margins, proofs, statuses)

    def statuses(self, rows: Selection) -> Array:
        statuses = np.full(len(rows), Status.PREDICTED, np.int8)
        reached = self.version.array("reached")
        statuses[places_in(reached, rows.read(Field.COMPONENT)) == len(reached)] = Status.UNREACHED
        statuses[rows.find(self.given.slots)[1]] = Status.GIVEN
        if self.version.nodes < self.version.slots:
            statuses[rows.read(Field.RANK) < 0] = REMOVED
        return statuses

    def _prove(self, rows: Selection, bounds: Array) -> tuple[Array, Array, Array]:
        return judge(self.scores(rows), rows.read(Field.DEGREE), bounds, self.gains, self.shares)


class TopReadOut(ReadOut):
    """Reads a version that stores only each node's best classes. The other scores read as zero."""

    def scores(self, rows: Selection) -> Array:
        best = rows.read(Field.TOP_CLASSES)[:, : self.version.solve.keep_top]
        scores = np.zeros((len(rows), len(self.gains)), Solution.of(self.version).precision)
        np.put_along_axis(scores, best, self.scores_of(rows, best), axis=1)
        return scores

    def scores_of(self, rows: Selection, best: Array) -> Array:
        values = rows.read(Field.TOP_VALUES)[:, : best.shape[1]]
        return np.asarray(
            (values + self.shares[best] * self.totals(rows)[:, None]) / self.gains[best]
        )

    def totals(self, rows: Selection) -> Array:
        return np.asarray(rows.read(Field.TOP_TOTAL))

    def relative(self, scores: Array, totals: Array) -> Array:
        return _as_share(class_values(scores, self.gains, self.shares, totals), totals)

    def best(self, rows: Selection, count: int) -> tuple[Array, Array]:
        count = min(count, self.version.solve.keep_top or count)
        shares = _as_share(rows.read(Field.TOP_VALUES)[:, :count], self.totals(rows))
        return rows.read(Field.TOP_CLASSES)[:, :count], shares.astype(np.float32)

    def purities(self, rows: Selection) -> Array:
        values = rows.read(Field.TOP_VALUES).clip(0)
        return _as_share(values[:, :1], values.sum(axis=1))[:, 0].astype(np.float32)

    def _prove(self, rows: Selection, bounds: Array) -> tuple[Array, Array, Array]:
        """Any class may be the rival, so take the worst error. The last bound is the total's."""
        values, total = rows.read(Field.TOP_VALUES), self.totals(rows)
        root = root_degrees(rows)
        error = 2 * (self.gains * bounds[:-1]).max() + np.ptp(self.shares) * bounds[-1]
        rival = np.maximum(values[:, min(1, values.shape[1] - 1)], values[:, -1])  # see `top.py`
        lead = values[:, 0] - rival
        with np.errstate(all="ignore"):
            margins = np.where(total > 0, lead / total, 0).clip(0, 1)
            proofs = np.fmin(lead / (root * error), 1e30) if len(self.gains) > 1 else lead + 2
        proofs[(total <= root * bounds[-1]) & (proofs <= 1)] = -1
        classes = rows.read(Field.TOP_CLASSES)[:, 0].copy()
        return classes, margins.astype(np.float32), proofs.astype(np.float32)


def break_ties(readout: ReadOut, slots: Array, classes: Array) -> Array:
    """Return `classes`, with each tie at `slots` given to the class whose neighbours weigh most.

    Only neighbours in the node's own block and those with a given label vote, so that reading a
    block does not read all the others.
    """
    version = readout.version
    rows, others, weights = edges_at(version, slots)
    given, voted = readout.given, np.full(len(others), -1)
    near = others // version.block_rows == slots[rows] // version.block_rows
    voters, places = np.unique(others[near], return_inverse=True)
    theirs = readout.judge(Selection(version, voters))
    voted[near] = np.where(theirs.tied, -1, theirs.classes)[places]
    entries, labelled = Selection(version, others).find(given.slots)
    voted[labelled] = given.columns[entries]
    tied = Selection(version, slots)
    values = readout.relative(readout.scores(tied), readout.totals(tied))
    votes = np.zeros(values.shape)
    np.add.at(votes, (rows, voted), weights * (voted >= 0))
    votes[values < values.max(axis=1, keepdims=True) - _TIE] = 0
    return np.where(votes.any(axis=1), votes.argmax(axis=1), classes)


def ranked(values: Array, count: int) -> tuple[Array, Array]:
    """Return the columns of each row's `count` largest values, and those values."""
    classes = np.argsort(-values, axis=1, kind="stable")[:, :count]
    return classes.astype(np.int32), np.take_along_axis(values, classes, 1).astype(np.float32)


def _as_share(values: Array, sizes: Array) -> Array:
    shares = np.divide(values, sizes[:, None], out=np.zeros_like(values), where=sizes[:, None] > 0)
    return np.asarray(shares.clip(-1, 1))
