"""`--method auto`: choose a propagation by hold-out, and blend it with models if that is better."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO, SolveOptions
from dist_lp.errors import warn
from dist_lp.evaluation.accuracy import held_out_accuracy
from dist_lp.evaluation.confidence import fitted_to_probabilities, half_width
from dist_lp.evaluation.holdout import HoldOut, Trial, best_of
from dist_lp.evaluation.propagation import SAME_SYSTEM, try_grid
from dist_lp.execution.work import Work
from dist_lp.learning.candidates import (
    BLEND,
    CORRECTED,
    PROPAGATION,
    UNCORRECTED,
    blend_weights,
    models_in,
    try_blend,
    try_models,
    try_stored_blend,
)
from dist_lp.learning.models import Examples, fit_in_memory, model_names, with_inputs_of
from dist_lp.model.fields import Field
from dist_lp.model.records import Calibration, Learned
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.blending import probabilities
from dist_lp.solvers.linear import nearest_distances

ALPHAS = (0.99, 0.97, 0.9, 0.8)
_NUMBERS_ALPHAS = (0.9, 0.99, 0.97, 0.8, 0.5)  # the first of either is the default
_FOLDS = 5
_HELD_LABELS = 2000  # enough to choose by
_LEAST_LABELS = 10  # a choice by fewer is no choice, and the next update makes it again
_LEAST_TO_CALIBRATE = 20  # held labels
_REWEIGH, _CHOOSE_ANEW = 1.25, 3  # the growth of the labels at which each is due
_TOLERANCE = 0.01  # of a trial's solve
_CAUTION = 1.0  # standard errors, by which a propagation must beat the default one
_MANY_COLUMNS = 200  # classes times folds, beyond which only every other α is tried


def choice_holds(version: Version, given: GivenLabels) -> bool:
    """Tell whether the version has a choice that can be kept for these labels."""
    learned = version.learned
    if learned.labels < _LEAST_LABELS or not _can_hold_out(given):
        return False
    if learned.chosen != BLEND:
        return True
    names = model_names(version, given)
    return bool(names) and set(models_in(learned.weights)) <= set(names)


def chosen(work: Work, version: Version, given: GivenLabels) -> Version:
    """Return the version with its method, α and `learned` settled anew."""
    version = replace(version, solve=version.asked, learned=Learned())
    if version.prior_classes:
        alpha = 0.8 if version.searches_alpha else version.solve.alpha
        return _settled(version, replace(version.solve, method="zhou", alpha=alpha))
    if _can_hold_out(given):
        return choose(HoldOut.of(work, version, given, _FOLDS, _HELD_LABELS))[0]
    options = _grid(version, every=1)[0]
    weights = {PROPAGATION: 1.0} if options.numeric else {}
    return _settled(version, options, weights=weights)


def revised(work: Work, version: Version, given: GivenLabels) -> Version:
    """Keep the choice. Weigh a blend again if the labels have grown, and measure an interval."""
    learned = version.learned
    growth = min(len(given.slots), _HELD_LABELS) / learned.labels
    if learned.chosen == BLEND and growth >= _REWEIGH:
        held = HoldOut.of(work, version, given, _FOLDS, _HELD_LABELS)
        options = replace(version.solve, tol=_TOLERANCE)
        result = try_grid(held, [options], outputs=True)[options]
        learned = replace(learned, candidates=[_listed(_name(options), result)])
        held = held.on(replace(version, learned=learned))
        return _with_models(held, model_names(version, given), options, result)[0]
    if learned.auto and growth >= _CHOOSE_ANEW:
        warn(
            f"--method auto made its choice on {learned.labels:,} labels, and there "
            f"are now {len(given.slots):,}. Run `dist-lp recompute` to let it choose anew."
        )
    if not version.solve.numeric:
        return version
    version = with_inputs_of(work, version, models_in(learned.weights))
    held = HoldOut.of(work, version, given, _FOLDS, _HELD_LABELS)
    width = half_width(held, try_stored_blend(held))
    return replace(version, learned=replace(learned, half_width=width))


def choose(held: HoldOut) -> tuple[Version, Trial]:
    """Choose on these folds. Also returns how the choice did."""
    version, given = held.version, held.given
    learns = version.solve.method == AUTO and version.solve.is_plain
    names = (
        model_names(version, given) if learns and fit_in_memory(held.work, version, given) else []
    )
    every = 2 if len(given.classes) * len(held.folds) > _MANY_COLUMNS else 1
    grid = [replace(options, tol=_TOLERANCE) for options in _grid(version, every)]
    trials = try_grid(held, grid, outputs=bool(names))
    options = best_of(trials, grid[0], _CAUTION)
    listed = [_listed(_name(key), trial) for key, trial in trials.items()]
    result = trials[options]
    del trials
    version = _settled(version, replace(options, tol=version.solve.tol), candidates=listed)
    return _with_models(held.on(version), names, options, result)


def _grid(version: Version, every: int) -> list[SolveOptions]:
    """Return the propagations to try, of those with one system only one. The default is first."""
    asked = version.solve
    if asked.method != AUTO:
        return [asked]
    method = "poisson" if asked.numeric or asked.multi_label else SAME_SYSTEM[0]
    alphas = _NUMBERS_ALPHAS if asked.numeric else ALPHAS[::every]
    if not version.searches_alpha:
        return [replace(asked, method=method)]
    return [replace(asked, method=method, alpha=alpha) for alpha in alphas]


def _settled(version: Version, options: SolveOptions, **found: Any) -> Version:
    asked = version.solve
    learned = Learned(asked.method == AUTO, asked.alpha, _name(options), **found)
    return replace(version, solve=options, learned=learned, calibration=Calibration())


def _with_models(
    held: HoldOut, names: Sequence[str], options: SolveOptions, result: Trial
) -> tuple[Version, Trial]:
    """Try some models beside the propagation `options`, whose trial is `result`."""
    version, learned = held.version, held.version.learned
    if names:
        version = with_inputs_of(held.work, version, names)
        held = held.on(version)
        if options.numeric and UNCORRECTED in names:
            names = [*names, CORRECTED]
        members = {PROPAGATION: result} | try_models(held, names, options)
        blend, weights = try_blend(held, members), blend_weights(held, members)
        listed = [*(_listed(name, members[name]) for name in names), _listed(BLEND, blend)]
        learned = replace(learned, candidates=[*learned.candidates, *listed])
        if learned.chosen == BLEND:
            learned, result = replace(learned, weights=weights or learned.weights), blend
        elif weights.keys() - {PROPAGATION} and _blend_wins(version, blend, result):
            learned, result = replace(learned, chosen=BLEND, weights=weights), blend
    if options.numeric:
        weights = dict(learned.weights) or {PROPAGATION: 1.0}
        learned = replace(learned, weights=weights, half_width=half_width(held, result))
    elif learned.weights:
        version = replace(version, calibration=_calibration(held, result))
    return replace(version, learned=replace(learned, labels=len(held.entries))), result


def _calibration(held: HoldOut, blend: Trial) -> Calibration:
    """A row's distance is that of its embedding from the nearest class's mean."""
    found = held_out_accuracy(held, blend)
    if held.version.source != "features" or len(held.entries) < _LEAST_TO_CALIBRATE:
        return found
    examples, distances = Examples.of(held.work, held.version, held.given), []
    for slots in (held.given.slots[fold] for fold in held.folds):
        means = examples.without(slots).class_means()
        distances.append(nearest_distances(examples.at(slots).own, means))
    chances = probabilities(np.asarray(blend.outputs)).max(axis=1)
    return fitted_to_probabilities(found, chances, np.concatenate(distances))


def _blend_wins(version: Version, blend: Trial, propagation: Trial) -> bool:
    """With features the blend is the safer guess. Without them it must win clearly."""
    gain, error = blend.gain(propagation)
    if not version.column(Field.FEATURES):
        return gain > 2 * error
    return gain > -error or (error == 0 and version.source == "edges")


def _can_hold_out(given: GivenLabels) -> bool:
    has_rivals = len(given.classes) > 1 or given.values is not None
    return has_rivals and given.slots.min() < given.slots.max()


def _name(options: SolveOptions) -> str:
    return f"{options.method} alpha={options.alpha:g}"


def _listed(name: str, trial: Trial) -> dict[str, Any]:
    return {"name": name, "score": trial.score}
