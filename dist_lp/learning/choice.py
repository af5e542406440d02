"""`--method auto`: choose a propagation by hold-out, and blend it with models if that is better."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO, SolveOptions
from dist_lp.evaluation.accuracy import held_out_accuracy, known_share
from dist_lp.evaluation.confidence import fitted_to_probabilities
from dist_lp.evaluation.holdout import HoldOut, Trial, best_of, can_hold_out, optimism
from dist_lp.evaluation.propagation import SAME_SYSTEM, TRIAL_TOLERANCE, is_large, try_grid
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.learning.candidates import (
    BLEND,
    PROPAGATION,
    blend_weights,
    models_in,
    needs_no_models,
    stored_members,
    try_blend,
    try_promising_models,
)
from dist_lp.learning.inputs import embedding_at, is_projected, with_inputs
from dist_lp.learning.intervals import with_intervals, without_intervals
from dist_lp.learning.models import (
    SHARES,
    Examples,
    fit_in_memory,
    is_described,
    model_names,
    with_inputs_of,
)
from dist_lp.model.fields import Field
from dist_lp.model.gather import Gathered
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.prior import smoothing_alpha
from dist_lp.propagation.state import FEW_LABELS, Calibration, LabelState, Learned
from dist_lp.solvers.blending import probabilities
from dist_lp.solvers.linear import nearest_distances

ALPHAS = (0.99, 0.97, 0.9, 0.8)
_NUMBERS_ALPHAS = (0.9, 0.99, 0.97, 0.8, 0.5)  # the first of either is the default
_LEAST_TO_CALIBRATE = 20  # held labels
_CAUTION = 1.0  # standard errors, by which a propagation must beat the default one
_CLEARLY = 2.0  # standard errors
_STEEPLY = 4.0  # standard errors: if a larger α gains so much, a short grid goes on to the largest
_MANY_COLUMNS = 200  # classes times folds, beyond which only every other α is tried
_NEAR_LABELS = 200  # nodes for each label, up to which a large graph needs no long walks
_SMALL_GRAPH = 10  # nodes for each label, up to which `harmonic` suits


def chosen(work: Work, version: Version, given: GivenLabels) -> Version:
    """Return the version with its method, α and `learned` settled anew."""
    version = without_intervals(Learned().on(replace(version, solve=version.asked)))
    if LabelState.of(version).prior:
        alpha = version.solve.alpha
        if version.searches_alpha:
            alpha = work.runtime.call(smoothing_alpha, version, given)
        return _settled(version, replace(version.solve, method="zhou", alpha=alpha))
    has_choice = len(given.slots) >= FEW_LABELS or version.column(Field.DESCRIBED)
    if can_hold_out(given) and (has_choice or version.solve.numeric):
        held = HoldOut.of_fit(work, version, given)
        version, trial = choose(held)
        return held.on(version).stored_with(trial) if Learned.of(version).weights else version
    weights = {PROPAGATION: 1.0} if version.solve.numeric else {}
    return _settled(version, _grid(version, given, 1)[0], weights=weights)


def measured_again(work: Work, version: Version, given: GivenLabels) -> Version:
    """Hold out the labels as they are now from a stored blend, or from numbers."""
    version = with_inputs_of(work, version, models_in(Learned.of(version).weights))
    held = HoldOut.of_fit(work, version, given)
    members = stored_members(held)
    is_blend = Learned.of(version).chosen == BLEND
    trial = try_blend(held, members) if is_blend else members[PROPAGATION]
    return held.on(_measured(held, members, trial)).stored_with(trial)


def choose(held: HoldOut) -> tuple[Version, Trial]:
    """Choose on these folds. Also returns how the choice did."""
    work, version, given = held.work, held.version, held.given
    learns = version.solve.method == AUTO and version.solve.is_plain
    learns = learns and fit_in_memory(work, version, given)
    grid = [replace(each, tol=TRIAL_TOLERANCE) for each in _grid(version, given, len(held.folds))]
    solves = try_grid(held, grid, outputs=learns)
    options = best_of(solves, grid[0], _CAUTION)
    gain, error = solves[options].gain(solves[grid[0]])
    ends_early = version.searches_alpha and max(each.alpha for each in grid) < max(ALPHAS)
    if ends_early and options.alpha > grid[0].alpha and gain > _STEEPLY * error:
        solves |= try_grid(held, [replace(grid[0], alpha=max(ALPHAS))], outputs=learns)
        options = best_of(solves, grid[0], _CAUTION)
    trials = {key.title: trial for key, trial in solves.items()}

    members = {PROPAGATION: solves[options]}
    learns = learns and not needs_no_models(held, solves[options])
    held = held.on(with_inputs(work, version)) if learns else held
    if learns and (names := _models_to_try(held, solves[options])):
        held = held.on(with_inputs_of(work, held.version, names))
        members |= try_promising_models(held, names, options, solves[options])
    weights = blend_weights(held, members) if len(members) > 1 else {}
    if models_in(weights):
        trials[BLEND] = try_blend(held, members)

    pick = partial(_winner, grid[0].title, _needed_lead(held.version))
    winner = pick(trials)
    if winner != BLEND:
        weights = {PROPAGATION: 1.0} if options.numeric else {}
    listed = {name: t for name, t in (members | trials).items() if name != PROPAGATION}
    version = _settled(
        with_inputs_of(work, held.version, models_in(weights)),
        replace(options, tol=version.solve.tol),
        chosen=winner,
        weights=weights,
        candidates=[{"name": name, "score": trial.score} for name, trial in listed.items()],
        labels=len(held.entries),
        optimism=optimism(trials, pick),
    )
    if weights:
        version = _measured(held.on(version), members, trials[winner])
    return version, trials[winner]


def _grid(version: Version, given: GivenLabels, folds: int) -> list[SolveOptions]:
    """Return the propagations to try, of those with one system only one. The default is first."""
    asked, nodes_a_label = version.solve, version.nodes / max(1, len(given.slots))
    if asked.method != AUTO:
        return [asked]
    is_few = len(given.slots) < FEW_LABELS
    alphas: Sequence[float] = _NUMBERS_ALPHAS if asked.numeric else ALPHAS
    if not version.searches_alpha:
        alphas = [asked.alpha]
    elif is_few:  # a walk takes 1 / (1 - α) steps: about as many as a label has nodes to itself
        alphas = [min(ALPHAS, key=lambda alpha: abs(np.log((1 - alpha) * nodes_a_label)))]
    elif is_large(version) and nodes_a_label <= _NEAR_LABELS:
        alphas = 0.9, 0.97
    elif is_large(version) or len(given.classes) * folds > _MANY_COLUMNS:
        alphas = alphas[::2]
    method = "poisson" if asked.numeric else SAME_SYSTEM[0]
    grid = [replace(asked, method=method, alpha=alpha) for alpha in alphas]
    if is_large(version) or nodes_a_label > _SMALL_GRAPH or not asked.is_plain:
        return grid
    harmonic = replace(asked, method="harmonic")
    return [harmonic] if is_few else [*grid, harmonic]


def _models_to_try(held: HoldOut, propagation: Trial) -> list[str]:
    """If no model suits, the classes' shares alone keep an answer from being worse than a guess."""
    names = model_names(held.version, held.given)
    if names or held.given.values is not None:
        return names
    return [SHARES] if propagation.score < held.baseline else []


def _needed_lead(version: Version) -> float:
    """Return by how many standard errors the blend must lead. With features it may be behind.

    Propagation is at its best on a short matrix of many classes, such as small images.
    """
    if not is_described(version):
        return _CLEARLY
    if is_projected(version):
        return -_CAUTION
    is_matrix = version.source == "features" and not version.schema.is_table
    return 0 if is_matrix and len(LabelState.of(version).classes) > 2 else -_CLEARLY


def _winner(default: str, needed_lead: float, trials: Mapping[str, Trial]) -> str:
    best = best_of({name: trials[name] for name in trials if name != BLEND}, default, _CAUTION)
    if BLEND not in trials:
        return best
    gain, error = trials[BLEND].gain(trials[best])
    wins = gain > needed_lead * error if error else needed_lead < 0
    return BLEND if wins else best


def _settled(version: Version, options: SolveOptions, **found: Any) -> Version:
    learned = Learned(options.title, made_at=LabelState.of(version).changed)
    calibration = Calibration(measured_at=LabelState.of(version).changed)
    version = replace(learned, **found).on(replace(version, solve=options))
    return calibration.on(version)


def _measured(held: HoldOut, members: Mapping[str, Trial], result: Trial) -> Version:
    """Record how good a blend or numbers are, and how sure to be of each answer."""
    version, found = held.version, held_out_accuracy(held, result)
    if version.solve.numeric:
        return with_intervals(held.on(found.on(version)), members, result)
    if len(held.entries) < _LEAST_TO_CALIBRATE:
        return found.on(version)
    chances = probabilities(np.asarray(result.outputs)).max(axis=1)
    distances = others = None
    if version.source == "features":
        examples = Examples.of(held.work, held.version, held.given)
        asked = [held.given.slots[fold] for fold in held.folds]
        if found.random_labels and len(examples.unlabelled):
            asked.append(examples.unlabelled)
        rows = embedding_at(held.work, version, np.concatenate([examples.slots, *asked]))
        parts = held.work.runtime.call(_distances, examples, rows, asked, len(held.folds))
        distances = np.concatenate(parts[: len(held.folds)])
        others = parts[-1] if len(parts) > len(held.folds) else None
    known = known_share(held, found)
    of_texts = bool(version.embedder.name)
    found = fitted_to_probabilities(found, chances, known, distances, others, of_texts=of_texts)
    return found.on(version)


def _distances(examples: Examples, rows: Gathered, asked: list[Array], folds: int) -> list[Array]:
    """A row's distance is that of its embedding from the nearest class's mean.

    `rows` has the embedding of the examples, and then of each of the `asked` slots. The first
    `folds` of those are held out from the means.
    """
    own, *parts = np.split(rows(), np.cumsum([len(examples.slots), *map(len, asked[:-1])]))
    distances = []
    for number, (slots, part) in enumerate(zip(asked, parts, strict=True)):
        hidden = slots if number < folds else slots[:0]
        means = examples.without(hidden).class_means(own[~np.isin(examples.slots, hidden)])
        distances.append(nearest_distances(part, means))
    return distances
