"""What all the kinds of answer that come from given labels have in common."""

from functools import cached_property

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Facts, Method
from dist_lp.model.selection import Selection
from dist_lp.propagation.readout import ReadOut


class Propagated(Method):
    @cached_property
    def readout(self) -> ReadOut:
        return ReadOut.of(self.version)

    def explain(self, work: Work, slot: int, count: int | None) -> Facts:
        from dist_lp.methods.explanation import explain_scores

        return explain_scores(work, self.readout, slot, count)

    def suggest(self, work: Work, count: int) -> Array:
        from dist_lp.propagation.coverage import cover

        doubt = np.concatenate(work.map("statuses", self._doubt, self.version.blocks))
        cut_off, labelled = np.flatnonzero(doubt == np.inf), self.readout.given.slots
        components = self.version.column("component").rows(cut_off)
        # A label in a small component is wasted: the average label serves more nodes.
        served = self.version.nodes / (len(labelled) + count)
        doubt[cut_off[np.bincount(components)[components] < served]] = -np.inf
        return cover(work, self.version, doubt, labelled, count, bool(self.version.learned.weights))

    def _doubt(self, block: int) -> Array:
        return self.doubt(Selection.of_block(self.version, block))
