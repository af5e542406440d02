"""`--method auto`: choose a propagation by hold-out, and blend it with models if that is better."""

from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.propagation import AUTO, SolveOptions
from dist_lp.learning.candidates import (
    ALPHAS,
    CORRECTED,
    PROPAGATION,
    SAME_SYSTEM,
    UNCORRECTED,
    HoldOut,
    Trial,
    best_of,
)
from dist_lp.learning.confidence import fit_confidence
from dist_lp.learning.inputs import with_inputs
from dist_lp.learning.models import TREES, model_names
from dist_lp.model.records import Learned
from dist_lp.model.version import Version

BLEND = "blend"
COVERAGE = 0.9
_TOLERANCE = 0.01  # of a trial's solve
_CAUTION = 1.0  # standard errors, by which a propagation must beat the usual one
_MANY_COLUMNS = 200  # classes times folds, beyond which only every other α is tried


def choose(held: HoldOut) -> tuple[Version, Trial]:
    """Return the version with its method, α and `learned` settled, and how that choice did."""
    version, asked = held.version, held.version.solve
    trials = _propagations(held)
    options = best_of(trials, next(iter(trials)), _CAUTION)
    listed = [_listed(propagation_name(key), trial) for key, trial in trials.items()]
    learned = Learned(asked.method == AUTO, asked.alpha, propagation_name(options))
    result = trials[options]
    del trials
    version = replace(version, solve=replace(options, tol=asked.tol))
    version = replace(version, learned=replace(learned, candidates=listed))
    return _with_models(held.on(version), options, result)


def reweigh(held: HoldOut) -> Version:
    """Fit a chosen blend's weights again. Models that now have enough labels may enter it."""
    learned, options = held.version.learned, replace(held.version.solve, tol=_TOLERANCE)
    result = held.propagate(options)[options.method]
    listed = [_listed(propagation_name(options), result)]
    version = replace(held.version, learned=replace(learned, candidates=listed, curve=()))
    return _with_models(held.on(version), options, result)[0]


def _with_models(held: HoldOut, options: SolveOptions, result: Trial) -> tuple[Version, Trial]:
    """Try the models beside the propagation `options`, whose trial is `result`."""
    version, learned, numeric = held.version, held.version.learned, options.numeric
    if names := model_names(version, held.given) if learned.auto and options.is_plain else []:
        version = with_inputs(held.work, version, nearby=TREES in names)
        names += [CORRECTED] * (numeric and UNCORRECTED in names)
        members = {PROPAGATION: result} | held.on(version).learn(names, options)
        blend, weights = held.blend(members), held.weigh(members)
        listed = [*(_listed(name, members[name]) for name in names), _listed(BLEND, blend)]
        learned = replace(learned, candidates=[*learned.candidates, *listed])
        if learned.chosen == BLEND:
            learned, result = replace(learned, weights=weights or learned.weights), blend
        elif weights.keys() - {PROPAGATION} and _blend_wins(version, blend, result):
            learned, result = replace(learned, chosen=BLEND, weights=weights), blend
    if numeric:
        learned = replace(learned, weights=learned.weights or {PROPAGATION: 1.0})
        learned = with_interval(learned, held, result)
    elif learned.weights:
        learned = fit_confidence(held.on(version), learned, result)
    return replace(version, learned=replace(learned, labels=len(result.losses))), result


def unchosen(version: Version) -> Version:
    """Settle a version with too few labels to hold any out."""
    auto, options = version.solve.method == AUTO, _usual(version.solve)
    weights = {PROPAGATION: 1.0} if options.numeric else {}
    return replace(
        version,
        solve=options,
        learned=Learned(auto, version.solve.alpha, propagation_name(options), weights),
    )


def held_out_blend(held: HoldOut) -> Trial:
    """Run the stored choice on some folds."""
    options, names = held.version.solve, list(held.version.learned.weights)
    members = held.learn([name for name in names if name != PROPAGATION], options)
    if PROPAGATION in names:
        members[PROPAGATION] = held.propagate(options)[options.method]
    return held.blend(members) if held.version.learned.chosen == BLEND else members[PROPAGATION]


def with_interval(learned: Learned, held: HoldOut, trial: Trial) -> Learned:
    """Set the conformal bound on the error: a new one is within it at the wanted coverage."""
    errors = np.sort(np.sqrt(trial.losses)) * held.given.scale()[1]
    place = min(int(np.ceil(COVERAGE * (len(errors) + 1))), len(errors))
    return replace(learned, half_width=float(errors[place - 1]))


def propagation_name(options: SolveOptions) -> str:
    return f"{options.method} alpha={options.alpha:g}"


def _usual(asked: SolveOptions) -> SolveOptions:
    """Return the propagation that is kept unless the hold-out speaks for another."""
    if asked.method != AUTO:
        return asked
    if asked.numeric:
        return replace(asked, method="poisson", alpha=0.9 if _chooses_alpha(asked) else asked.alpha)
    return replace(asked, method="poisson" if asked.multi_label else SAME_SYSTEM[0])


def _chooses_alpha(asked: SolveOptions) -> bool:
    return asked.method == AUTO and asked.alpha == SolveOptions.alpha


def _propagations(held: HoldOut) -> dict[SolveOptions, Trial]:
    """The usual one comes first."""
    usual = replace(_usual(held.version.solve), tol=_TOLERANCE)
    step = 2 if len(held.given.classes) * len(held.folds) > _MANY_COLUMNS else 1
    alphas = [*ALPHAS[::step], *[0.5] * usual.numeric]
    trials: dict[SolveOptions, Trial] = {}
    for alpha in dict.fromkeys([usual.alpha, *alphas * _chooses_alpha(held.version.solve)]):
        found = held.propagate(options := replace(usual, alpha=alpha))
        trials |= {replace(options, method=m): found[m] for m in (usual.method, *found)}
    return trials


def _blend_wins(version: Version, blend: Trial, propagation: Trial) -> bool:
    """With features the blend is the safer guess. Without them it must win clearly."""
    gain, error = blend.gain(propagation)
    if not version.column("features"):
        return gain > 2 * error
    return gain > -error or (error == 0 and version.source == "edges")


def _listed(name: str, trial: Trial) -> dict[str, Any]:
    return {"name": name, "score": trial.score}
