"""Training the chosen models on all the labels, and storing their blend's answer for each node.

The column `estimates` has a probability for each class, or the number. The column `confidence`
is 0 for a node of which neither a label nor a feature says anything.
"""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dist_lp.evaluation.confidence import confidences
from dist_lp.evaluation.propagation import relative
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.learning.candidates import CORRECTED, PROPAGATION, UNCORRECTED, models_in
from dist_lp.learning.inputs import Inputs, StoredInputs
from dist_lp.learning.models import Examples, Parameters, map_training, with_inputs_of
from dist_lp.model.column import Written
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation import numbers
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers import blending
from dist_lp.solvers.linear import nearest_distances
from dist_lp.storage.draft import Draft

_PREFIX = "model_"
_COLUMNS = ("estimates", "confidence", "spread_values", "spread_errors")


@dataclass(frozen=True)
class Blend:
    """The trained blend of a version. It pickles, so tasks can use it."""

    version: Version
    given: GivenLabels
    examples: Examples

    @classmethod
    def of(cls, version: Version) -> Self:
        slots, targets = (version.array(_PREFIX + name) for name in ("slots", "targets"))
        return cls(version, GivenLabels.read(version), Examples(version, slots, targets, slots[:0]))

    def parts(self, nodes: Inputs) -> dict[str, Array]:
        """Return each member's weighted output. They add up to the logits, or the estimate."""
        weights = self.version.learned.weights
        parts = {name: weight * self._output(name, nodes) for name, weight in weights.items()}
        offsets = self.version.array(_PREFIX + "offsets")
        if offsets is not None and offsets.any():
            parts["class sizes"] = np.tile(offsets, (len(nodes.own), 1))
        return parts

    def answer(self, nodes: Inputs) -> tuple[Array, Array]:
        """Return the nodes' rows of `estimates`, and a confidence that is 1 for a number."""
        total = np.sum(list(self.parts(nodes).values()), axis=0)
        if self.version.solve.numeric:
            mean, spread = self.given.scale()
            return mean + spread * total, np.ones(len(total), np.float32)
        chances, means = blending.probabilities(total), self.version.array(_PREFIX + "means")
        distances = None if means is None else nearest_distances(nodes.own, means)
        sure = confidences(self.version.calibration, chances.max(axis=1), None, distances)
        return chances.astype(np.float32), sure.clip(1e-6, 1).astype(np.float32)

    def _output(self, name: str, nodes: Inputs) -> Array:
        if name == CORRECTED:
            errors = self.version.array(_PREFIX + "errors")
            spread = numbers.means(nodes.solved("spread_errors", 2), errors)
            return np.asarray(self._output(UNCORRECTED, nodes) + spread)
        if name != PROPAGATION:
            prefix = f"{_PREFIX}{name}-"
            names = self.version.array_names(prefix)
            model = {key.removeprefix(prefix): self.version.array(key) for key in names}
            return self.examples.outputs(name, model, nodes)
        if self.version.solve.numeric:
            return numbers.means(nodes.solved("spread_values", 2), self.given.standardised())
        scores = nodes.solved("scores", len(self.given.classes))
        return relative(scores, self.given, self.version.solve.method)


def store_blend(work: Work, version: Version, given: GivenLabels) -> tuple[Version, int]:
    """Replace the models and their answers. Also count the nodes that are left without one."""
    weights, draft = version.learned.weights, work.draft
    stale = dict.fromkeys(version.array_names(_PREFIX))
    version = version.without_columns(*_COLUMNS).with_arrays(draft, **stale)
    names = models_in(weights)
    version = with_inputs_of(work, version, names)
    if not weights:
        return version, 0
    examples = Examples.of(work, version, given)
    models = dict(zip(names, map_training(work, examples.train, names), strict=True))
    arrays = {f"{name}-{key}": a for name, model in models.items() for key, a in model.items()}
    arrays |= {"slots": examples.slots, "targets": examples.targets}
    if version.calibration.familiar_distance is not None:
        arrays["means"] = examples.class_means()
    if version.solve.numeric:
        version = numbers.spread(work, version, given, "spread_values", given.standardised())
    if CORRECTED in weights:
        arrays["errors"] = _errors(examples, models[UNCORRECTED], given)
        version = numbers.spread(work, version, given, "spread_errors", arrays["errors"])
    version = version.with_arrays(draft, **{_PREFIX + name: a for name, a in arrays.items()})
    if len(examples.unlabelled):
        offsets = work.runtime.call(_size_offsets, version, examples)
        version = version.with_arrays(draft, model_offsets=offsets)
    write = partial(_write_block, draft, Blend.of(version))
    written, unreached = zip(*work.map("learn", write, version.blocks), strict=True)
    return version.with_blocks(written), sum(unreached)


def _size_offsets(version: Version, examples: Examples) -> Array:
    nodes = StoredInputs(Selection(version, examples.unlabelled))
    logits = np.sum(list(Blend.of(version).parts(nodes).values()), axis=0)
    return blending.size_offsets(logits, examples.targets.sum(axis=0))


def _errors(examples: Examples, model: Parameters, given: GivenLabels) -> Array:
    fitted = examples.outputs_at(UNCORRECTED, model, given.slots)
    return np.asarray(given.standardised() - fitted[:, 0])


def _write_block(draft: Draft, blend: Blend, block: int) -> tuple[Written, int]:
    rows = Selection.of_block(blend.version, block)
    nodes = StoredInputs(rows)
    estimates, sure = blend.answer(nodes)
    linked = np.isin(rows.read("component"), blend.version.array("reached"))
    silent = ~linked & ~nodes.diffused.any(axis=1)
    estimates[silent], sure[silent] = 0, 0
    written: Written = {
        "estimates": draft.put("estimates", estimates),
        "confidence": draft.put("confidence", sure),
    }
    return written, int(np.count_nonzero(silent & (rows.read("rank") >= 0)))
