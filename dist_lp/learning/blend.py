"""A blend's trained models, and its estimates for any nodes.

A version stores the models and their inputs, from which `Blend.estimates` computes any rows. A fit
also keeps those of all nodes in the columns `estimates` and `confidence`, to make reading quick.
An update drops these, so that it need not write every node.
"""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dist_lp.evaluation.confidence import confidences
from dist_lp.evaluation.propagation import relative
from dist_lp.execution.work import Work
from dist_lp.graph.blocks import edges_at
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning import intervals
from dist_lp.learning.candidates import CORRECTED, PROPAGATION, UNCORRECTED, models_in
from dist_lp.learning.inputs import (
    Inputs,
    QueryInputs,
    StoredInputs,
    embedding_at,
    sample_slots,
    with_inputs_at,
    without_inputs,
)
from dist_lp.learning.links import with_changed_partners, with_partner_means
from dist_lp.learning.models import Examples, map_training, sees_links, with_inputs_of
from dist_lp.model.column import Written
from dist_lp.model.fields import Field, Owner, owned_by
from dist_lp.model.gather import Gathered
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation import numbers
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Calibration, Learned
from dist_lp.solvers import Parameters, blending, calibration
from dist_lp.solvers.intervals import wilson
from dist_lp.solvers.linear import nearest_distances
from dist_lp.storage.draft import Draft
from dist_lp.storage.items import Fields

_PREFIX = "model_"
_EDGELESS_SAMPLE = 1000
_MOST_NEW_LABELS = 0.01  # of those that the models were trained on
_MOST_CHANGED = 0.01  # of the rows, before the inputs are solved and the models trained again


@dataclass(frozen=True)
class Blend:
    """The trained blend of a version. It pickles, so tasks can use it."""

    version: Version
    given: GivenLabels

    @cached_property
    def examples(self) -> Examples:
        slots, targets = (self.version.array(_PREFIX + name) for name in ("slots", "targets"))
        return Examples(self.version, slots, targets, slots[:0])

    def estimates(self, rows: Selection) -> tuple[Array, Array]:
        """Return `answer` for stored nodes. It is 0 if no label and no feature speaks of one."""
        if self.version.column(Field.ESTIMATES):
            return rows.read(Field.ESTIMATES), rows.read(Field.CONFIDENCE)
        estimates, sure = self.answer(StoredInputs(rows))
        silent = _silent(rows)
        estimates[silent], sure[silent] = 0, 0
        return estimates, sure

    def parts(self, nodes: Inputs) -> dict[str, Array]:
        """Return each member's weighted output. They add up to the logits, or the estimate."""
        weights = Learned.of(self.version).weights
        parts = {name: weight * self._output(name, nodes) for name, weight in weights.items()}
        offsets = self.version.array(_PREFIX + "offsets")
        if offsets is not None and offsets.any():
            parts["class sizes"] = np.tile(offsets, (len(nodes.own), 1))
        return parts

    def answer(self, nodes: Inputs) -> tuple[Array, Array]:
        """Return each node's probabilities and confidence.

        For numbers, return each node's estimate with the scale of its interval, and 1.
        """
        parts = self.parts(nodes)
        total = np.sum(list(parts.values()), axis=0)
        known = np.ones(len(total), np.float32)
        if self.version.search.lone_texts and isinstance(nodes, QueryInputs):
            known[nodes.edges.sum(axis=1) == 0] = 0  # an empty text has no neighbours
        if self.version.solve.numeric:
            mean, spread = self.given.scale()
            weights = Learned.of(self.version).weights
            estimates = mean + spread * total[:, 0].astype(float)
            outputs = {name: spread * parts[name][:, 0] / weights[name] for name in weights}
            disagreements = intervals.disagreement(self.version, outputs)
            scales = intervals.scales(self.version, nodes.own, estimates, disagreements)
            return np.column_stack([estimates, scales]), known
        chances, means = blending.probabilities(total), self.version.array(_PREFIX + "means")
        distances = None if means is None else nearest_distances(nodes.own, means)
        sure = confidences(Calibration.of(self.version), chances.max(axis=1), None, distances)
        return chances.astype(np.float32), known * sure.clip(1e-6, 1).astype(np.float32)

    def predict(self, work: Work, features: Matrix) -> tuple[Array, Array]:
        """Return `answer` for rows that are not in the store.

        Where the graph was given, they lack the edges that the models learned from. What that
        costs shows on some stored nodes, whose answers without their edges are held against those
        with them.
        """
        version = self.version
        estimates, sure = self.answer(QueryInputs.of(work, version, features))
        if version.source != "edges":
            return estimates, sure
        slots = sample_slots(work, version, _EDGELESS_SAMPLE)
        unlabelled = slots[~np.isin(slots, self.given.slots)]
        rows = Selection(version, unlabelled if len(unlabelled) else slots)
        informed, _ = self.answer(StoredInputs(rows))
        bare, _ = self.answer(QueryInputs.of(work, version, rows.read(Field.FEATURES)))
        if version.solve.numeric:
            gaps = bare[:, 0] - informed[:, 0]
            estimates[:, 1] = intervals.widened(version, informed[:, 1], gaps)
            return estimates, sure
        right = informed[np.arange(len(rows)), bare.argmax(axis=1)]
        curve = calibration.fit_curve(bare.max(axis=1), right)
        return estimates, calibration.confidence(estimates.max(axis=1), curve).astype(np.float32)

    def _output(self, name: str, nodes: Inputs) -> Array:
        if name == CORRECTED:
            errors = self.version.array(_PREFIX + "errors")
            spread = numbers.means(nodes.solved(Field.SPREAD_ERRORS, 2), errors)
            return np.asarray(self._output(UNCORRECTED, nodes) + spread)
        if name != PROPAGATION:
            prefix = f"{_PREFIX}{name}-"
            names = self.version.array_names(prefix)
            model = {key.removeprefix(prefix): self.version.array(key) for key in names}
            return self.examples.outputs(name, model, nodes)
        if self.version.solve.numeric:
            return numbers.means(nodes.solved(Field.SPREAD_VALUES, 2), self.given.standardised())
        scores = nodes.solved(Field.SCORES, len(self.given.classes))
        return relative(scores, self.given, self.version.solve.method)


def has_models(version: Version) -> bool:
    return bool(version.array_names(_PREFIX))


def without_models(version: Version) -> Version:
    return version.without_columns(*owned_by(Owner.BLEND)).without_arrays(_PREFIX)


def with_models(work: Work, version: Version, given: GivenLabels) -> Version:
    """Train the chosen models on all the labels, unless the version has them, and their inputs."""
    version = version.without_columns(*owned_by(Owner.BLEND))
    version = with_inputs_of(work, version, models_in(Learned.of(version).weights))
    if sees_links(version):
        version = with_partner_means(work, version, len(given.classes) + (given.values is not None))
    if Learned.of(version).weights and not has_models(version):
        version = _trained(work, version, given)
    if version.solve.numeric:
        version = numbers.spread(work, version, given, Field.SPREAD_VALUES, given.standardised())
    if CORRECTED in Learned.of(version).weights:
        errors = version.array(_PREFIX + "errors")
        version = numbers.spread(work, version, given, Field.SPREAD_ERRORS, errors)
    return version


def with_estimates(work: Work, version: Version, given: GivenLabels) -> Version:
    write = partial(_write_block, work.draft, Blend(version, given))
    return version.with_blocks(work.map("learn", write, version.blocks))


def count_silent(work: Work, version: Version) -> int:
    """Count the nodes that get no estimate."""
    return sum(work.map("statuses", partial(_count_silent, version), version.blocks))


def after_change(work: Work, base: Version, version: Version, slots: Array | None) -> Version:
    """Keep the models and their inputs while few rows have changed since those were solved.

    `slots` has the rows of W that differ from `base`'s, or is None if they are many.
    """
    if slots is not None and version.nodes - base.nodes == version.slots - base.slots:
        described = version.column(Field.FEATURES).changed_slots(base.column(Field.FEATURES))
        count = Learned.of(version).changed_rows + len(np.union1d(slots, described))
        if count <= _MOST_CHANGED * version.nodes:
            slots = np.unique(np.concatenate([slots, described, edges_at(version, described)[1]]))
            if (mended := with_inputs_at(work, version, slots)) is not None:
                mended = with_changed_partners(work.draft, base, mended)
                return Learned.put(mended, changed_rows=count)
    version = Learned.put(version, changed_rows=0)
    return without_inputs(without_models(version))  # which also erases what was removed


def outlasts(version: Version, old: GivenLabels, new: GivenLabels, changed: int) -> bool:
    """Tell whether models of classes can stay, as the labels have only grown, and by very little.

    Propagation takes in every label at once.
    """
    if not has_models(version) or new.values is not None or list(old.classes) != list(new.classes):
        return False
    trained_on = version.array(_PREFIX + "labels")
    if trained_on is None or changed != len(new.slots) - len(old.slots):
        return False
    return bool(len(new.slots) <= (1 + _MOST_NEW_LABELS) * trained_on[0])


def _trained(work: Work, version: Version, given: GivenLabels) -> Version:
    examples = Examples.of(work, version, given)
    names = models_in(Learned.of(version).weights)
    for items in map_training(work, partial(_train, work.draft, examples, given), names):
        version = version.with_array_items(items)
    own = None
    if Calibration.of(version).familiar_distance is not None:
        own = embedding_at(work, version, examples.slots)
    blend = Blend(version, given)
    return version.with_array_items(work.runtime.call(_finish, work.draft, blend, examples, own))


def _written(draft: Draft, version: Version, arrays: Parameters) -> Fields:
    named = {_PREFIX + name: array for name, array in arrays.items()}
    return Version(version.store, version.block_rows).with_arrays(draft, **named).array_items()


def _train(draft: Draft, examples: Examples, given: GivenLabels, name: str) -> Fields:
    model = examples.train(name)
    arrays = {f"{name}-{key}": array for key, array in model.items()}
    if name == UNCORRECTED and CORRECTED in Learned.of(examples.version).weights:
        arrays["errors"] = _errors(examples, model, given)
    return _written(draft, examples.version, arrays)


def _finish(draft: Draft, blend: Blend, examples: Examples, own: Gathered | None) -> Fields:
    """Write what the trained models share. `own` is the labels' embedding, if it is needed."""
    arrays = {"slots": examples.slots, "targets": examples.targets}
    arrays["labels"] = np.array([len(blend.given.slots)])
    if own is not None:
        arrays["means"] = examples.class_means(own())
    items = _written(draft, blend.version, arrays)
    if not len(examples.unlabelled):
        return items
    offsets = _size_offsets(Blend(blend.version.with_array_items(items), blend.given), examples)
    return {**items, **_written(draft, blend.version, {"offsets": offsets})}


def _size_offsets(blend: Blend, examples: Examples) -> Array:
    """Labels that were picked as hard, and not by their class, leave the odds right.

    They came from sheets, or else are clearly harder than the other nodes look.
    """
    nodes = StoredInputs(Selection(blend.version, examples.unlabelled))
    logits = np.sum(list(blend.parts(nodes).values()), axis=0)
    found = Calibration.of(blend.version)
    ease = blending.probabilities(logits).max(axis=1).mean()
    if found.random_labels or (
        found.accuracy and ease > wilson(found.accuracy * found.labels, found.labels)[1]
    ):
        return np.zeros(logits.shape[1])
    return blending.size_offsets(logits, examples.targets.sum(axis=0))


def _errors(examples: Examples, model: Parameters, given: GivenLabels) -> Array:
    fitted = examples.outputs_at(UNCORRECTED, model, given.slots)
    return np.asarray(given.standardised() - fitted[:, 0])


def _write_block(draft: Draft, blend: Blend, block: int) -> Written:
    estimates, sure = blend.estimates(Selection.of_block(blend.version, block))
    return {
        Field.ESTIMATES: draft.put(Field.ESTIMATES, estimates),
        Field.CONFIDENCE: draft.put(Field.CONFIDENCE, sure),
    }


def _silent(rows: Selection) -> Array:
    """Mark the nodes that no path links to a label or, if models see those, to any features."""
    silent = ~np.isin(rows.read(Field.COMPONENT), rows.version.array("reached"))
    if silent.any():
        cut_off = StoredInputs(Selection(rows.version, rows.slots[silent]))
        has_features = cut_off.diffused.any(axis=1)
        if sees_links(rows.version):
            has_features |= cut_off.rows.read(Field.DEGREE) > 0
        silent[silent] = ~has_features
    return silent


def _count_silent(version: Version, block: int) -> int:
    rows = Selection.of_block(version, block)
    return int(np.count_nonzero(_silent(rows) & (rows.read(Field.RANK) >= 0)))
