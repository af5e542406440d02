"""The learned models on a hold-out, and their blend with propagation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.evaluation.propagation import held_means, try_grid
from dist_lp.kernels.arrays import Array
from dist_lp.learning.models import Examples, map_training
from dist_lp.solvers import blending

BLEND = "blend"
PROPAGATION = "propagation"
CORRECTED = "linear_corrected"  # for numbers: the linear model, plus the mean of its errors nearby
UNCORRECTED = "linear_diffused"


def models_in(members: Iterable[str]) -> list[str]:
    """Return the models that must be trained for these members of a blend."""
    return sorted({UNCORRECTED if name == CORRECTED else name for name in members} - {PROPAGATION})


def try_models(held: HoldOut, names: Sequence[str], options: SolveOptions) -> dict[str, Trial]:
    """Train some models without each fold. The corrected one spreads errors as `options` say."""
    examples, slots = Examples.of(held.work, held.version, held.given), held.given.slots
    trained = [name for name in names if name != CORRECTED]
    tasks = [(name, slots[fold]) for name in trained for fold in held.folds]
    found = iter(map_training(held.work, partial(_held_outputs, examples), tasks))
    outputs = {name: np.vstack([next(found) for _ in held.folds]) for name in trained}
    if CORRECTED in names:
        outputs[CORRECTED] = _corrected(held, examples, options)
    return {name: held.trial(rows) for name, rows in outputs.items()}


def try_blend(held: HoldOut, members: Mapping[str, Trial]) -> Trial:
    """The blend's weights too are fitted without the labels that it is scored on."""
    weigh, outputs, truth = _blending(held, members)
    return held.trial(blending.cross_fitted(weigh, outputs, truth))


def blend_weights(held: HoldOut, members: Mapping[str, Trial]) -> dict[str, float]:
    """Return the weights of the blend, without those that are 0."""
    weigh, outputs, truth = _blending(held, members)
    weights = zip(members, weigh(outputs, truth).tolist(), strict=True)
    return {name: weight for name, weight in weights if weight > 0}


def try_stored_blend(held: HoldOut) -> Trial:
    """Try the members that the version's answers come from."""
    options, learned = held.version.solve, held.version.learned
    members = try_models(held, [name for name in learned.weights if name != PROPAGATION], options)
    if PROPAGATION in learned.weights:
        members[PROPAGATION] = try_grid(held, [options], outputs=True)[options]
    return try_blend(held, members) if learned.chosen == BLEND else members[PROPAGATION]


def _blending(
    held: HoldOut, members: Mapping[str, Trial]
) -> tuple[Callable[[Array, Array], Array], Array, Array]:
    """Return what fits the weights, and the outputs and the truth that it takes."""
    outputs = np.array([trial.outputs for trial in members.values()])
    if held.given.values is not None:
        return blending.weigh_numbers, outputs, held.truth
    is_findable = held.given.counts()[held.truth] > 1  # a class's only label is not
    return blending.weigh_classes, outputs, np.where(is_findable, held.truth, -1)


def _held_outputs(examples: Examples, task: tuple[str, Array]) -> Array:
    name, slots = task
    others = examples.without(slots)
    return others.outputs_at(name, others.train(name), slots).astype(np.float32)


def _corrected(held: HoldOut, examples: Examples, options: SolveOptions) -> Array:
    slots, values = held.given.slots, held.given.standardised()
    errors, estimates = [], []
    for fold in held.folds:
        parameters = examples.without(slots[fold]).train(UNCORRECTED)
        fitted = examples.outputs_at(UNCORRECTED, parameters, slots)
        errors.append(values - fitted[:, 0])
        estimates.append(fitted[fold])
    return np.asarray(np.vstack(estimates) + held_means(held, options, errors))
