"""The learned models on a hold-out, and their blend with propagation."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.evaluation.holdout import HoldOut, Trial, parts_of
from dist_lp.evaluation.propagation import TRIAL_TOLERANCE, held_means, try_grid
from dist_lp.evaluation.sampling import keys_at
from dist_lp.kernels.arrays import Array
from dist_lp.learning.inputs import MANY_NODES, with_inputs
from dist_lp.learning.models import MOST_LABELS, NETWORK_LABELS, Examples, map_training, models_of
from dist_lp.model.fields import Field
from dist_lp.model.gather import Gathered, gather_rows
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import Learned
from dist_lp.solvers import blending, network

BLEND = "blend"
PROPAGATION = "propagation"
CORRECTED = "linear_corrected"  # for numbers: the linear model, plus the mean of its errors nearby
UNCORRECTED = "linear_diffused"
_PILOT_LABELS, _PILOT_LABELS_A_CLASS = 500, 20
_FEW_ERRORS = 1 / 8
_BEHIND = 3.0  # standard errors, and
_WORSE = 0.2  # more losses than the leader has


def models_in(members: Iterable[str]) -> list[str]:
    """Return the models that must be trained for these members of a blend."""
    return sorted({UNCORRECTED if name == CORRECTED else name for name in members} - {PROPAGATION})


def needs_no_models(held: HoldOut, propagation: Trial) -> bool:
    """Tell whether a large graph says so much that a blend would gain next to nothing.

    There the models would double the time of a fit. With features, propagation must make under
    half the errors of a network on the same rows, and texts always get models. On a plain graph
    these serve neighbours that differ, so it must make few of the errors of naming one class.
    """
    version = held.version
    if version.nodes <= MANY_NODES:
        return False
    if version.source == "edges":
        is_plain = version.edge_schema.is_plain and not version.column(Field.FEATURES)
        is_plain = is_plain and not version.solve.numeric
        return is_plain and 1 - propagation.score < _FEW_ERRORS * (1 - held.baseline)
    work, points, kept = held.work, version.column(Field.POINTS), held.kept(held.folds[0])
    most = min(MOST_LABELS, work.plan.task_room // (64 * (points.width + len(kept.classes))))
    if points.sparse or version.embedder.name or min(most, len(kept.slots)) < NETWORK_LABELS:
        return False
    kept = kept.take(np.argsort(work.runtime.call(keys_at, version, kept.slots))[:most])
    if kept.values is not None:  # in the units of the hold-out
        mean, spread = held.given.scale()
        kept = replace(kept, values=(kept.values - mean) / spread)
    fold = held.folds[0][:most]
    rows = gather_rows(work, "learn", points, np.append(kept.slots, held.given.slots[fold]))
    [found] = work.map("learn", partial(_network_outputs, kept, version.graph.seed), [rows])
    own, rival = propagation.take(np.arange(len(fold))), replace(held, folds=[fold]).trial(found)
    return _is_behind(rival, own) and rival.losses.sum() > 2 * own.losses.sum()


def _network_outputs(given: GivenLabels, seed: int, rows: Gathered) -> Array:
    """Train on the first rows, which are those of the labels, and predict the rest."""
    points = rows().astype(float)
    known, asked = np.split(points - points.mean(axis=0), [len(given.slots)])
    if given.values is None:
        model = network.fit_classes(known, given.columns, given.weights, len(given.classes), seed)
    else:
        model = network.fit_numbers(known, given.values, given.weights, seed)
    return network.apply(model, asked)


def try_promising_models(
    held: HoldOut, names: Sequence[str], options: SolveOptions, propagation: Trial
) -> dict[str, Trial]:
    """Try some models, but a costly one only if it is not clearly behind in a pilot.

    That is the first fold, with a few hundred labels to train on. Propagation has all the labels,
    so it sets the pace only where there are no features, and the models see just what it sees.
    """
    version, first = held.version, replace(held, folds=held.folds[:1])
    examples, models = Examples.of(held.work, version, held.given), models_of(version)
    most = max(_PILOT_LABELS, _PILOT_LABELS_A_CLASS * len(held.given.classes))
    if any(models[name].is_costly for name in names) and len(examples.slots) > most:
        pilots = _try_models(first, replace(examples, most=most), names, options)
        rivals = list(pilots.values())
        if not version.column(Field.FEATURES) and version.edge_schema.is_plain:
            rivals.append(propagation.take(np.arange(len(first.entries))))
        leader = max(rivals, key=lambda trial: trial.score)
        names = [n for n in names if not (models[n].is_costly and _is_behind(pilots[n], leader))]
    if options.numeric and UNCORRECTED in names:
        names = [*names, CORRECTED]
    return _try_models(held, examples, names, options)


def _is_behind(trial: Trial, leader: Trial) -> bool:
    gain, error = leader.gain(trial)
    return bool(gain > _BEHIND * error and gain > _WORSE * leader.losses.mean())


def _try_models(
    held: HoldOut, examples: Examples, names: Sequence[str], options: SolveOptions
) -> dict[str, Trial]:
    """Train some models without each fold. The corrected one spreads errors as `options` say."""
    trained = [name for name in names if name != CORRECTED]
    by_fold = [_on_graph(held, examples, graph) for graph in held.graphs]
    folds = [(own, held.given.slots[fold]) for own, fold in zip(by_fold, held.folds, strict=True)]
    tasks = [(name, *fold) for name in trained for fold in folds]
    found = iter(map_training(held.work, _held_outputs, tasks))
    outputs = {name: np.vstack([next(found) for _ in held.folds]) for name in trained}
    if CORRECTED in names:
        outputs[CORRECTED] = _corrected(held, by_fold, options)
    return {name: held.trial(rows) for name, rows in outputs.items()}


def _on_graph(held: HoldOut, examples: Examples, graph: Version) -> Examples:
    """A fold with a W of its own needs the features spread over that."""
    if graph is held.version:
        return examples
    stale = [name for name in (Field.DIFFUSED, Field.NEARBY) if graph.column(name)]
    if stale:
        graph = with_inputs(held.work, graph.without_columns(*stale), nearby=Field.NEARBY in stale)
    return replace(examples, version=graph)


def try_blend(held: HoldOut, members: Mapping[str, Trial]) -> Trial:
    """The blend's weights too are fitted without the labels that it is scored on."""
    outputs, tested = _outputs(members), parts_of(len(held.entries))
    fitted = _weights(held, outputs, [~labels for labels in tested])
    blended = np.zeros(outputs.shape[1:])
    for labels, weights in zip(tested, fitted, strict=True):
        blended[labels] = np.tensordot(weights, outputs[:, labels], 1)
    return held.trial(blended)


def blend_weights(held: HoldOut, members: Mapping[str, Trial]) -> dict[str, float]:
    """Return the weights of the blend, without those that are 0."""
    [weights] = _weights(held, _outputs(members), [np.ones(len(held.entries), bool)])
    named = zip(members, weights.tolist(), strict=True)
    return {name: weight for name, weight in named if weight > 0}


def stored_members(held: HoldOut) -> dict[str, Trial]:
    """Try the members that the version's answers come from."""
    options = replace(held.version.solve, tol=TRIAL_TOLERANCE)
    weights, members = Learned.of(held.version).weights, {}
    if names := [name for name in weights if name != PROPAGATION]:
        examples = Examples.of(held.work, held.version, held.given)
        members = _try_models(held, examples, names, options)
    if PROPAGATION in weights:
        members[PROPAGATION] = try_grid(held, [options], outputs=True)[options]
    return members


def try_stored_blend(held: HoldOut) -> Trial:
    if held.outputs is not None:
        return held.trial(held.outputs)
    members, is_blend = stored_members(held), Learned.of(held.version).chosen == BLEND
    return try_blend(held, members) if is_blend else members[PROPAGATION]


def _outputs(members: Mapping[str, Trial]) -> Array:
    return np.array([trial.outputs for trial in members.values()])


def _weights(held: HoldOut, outputs: Array, subsets: Sequence[Array]) -> list[Array]:
    """Fit the members' weights to each subset of the held labels."""
    weigh, truth = blending.weigh_numbers, held.truth
    if held.given.values is None:  # a class's only label cannot be found
        weigh, truth = blending.weigh_classes, np.where(held.given.counts()[truth] > 1, truth, -1)
    calls = [partial(weigh, outputs[:, labels], truth[labels]) for labels in subsets]
    return map_training(held.work, operator.call, calls)


def _held_outputs(task: tuple[str, Examples, Array]) -> Array:
    name, examples, slots = task
    others = examples.without(slots)
    return others.outputs_at(name, others.train(name), slots).astype(np.float32)


def _corrected(held: HoldOut, by_fold: Sequence[Examples], options: SolveOptions) -> Array:
    slots, values = held.given.slots, held.given.standardised()
    errors, estimates = [], []
    for fold, examples in zip(held.folds, by_fold, strict=True):
        parameters = examples.without(slots[fold]).train(UNCORRECTED)
        fitted = examples.outputs_at(UNCORRECTED, parameters, slots)
        errors.append(values - fitted[:, 0])
        estimates.append(fitted[fold])
    return np.asarray(np.vstack(estimates) + held_means(held, options, errors))
