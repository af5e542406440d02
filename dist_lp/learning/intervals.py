"""The intervals of numbers: conformal, and as wide as the error to be expected (Lei et al. 2018).

    estimate ± half_width · scale

The scale is a model of the size of held-out errors, and 1 for the median label. Its square is a sum
of terms in the estimate's height and in the disagreement of the blend's members, which extrapolate.
A forest then corrects it from the features. It is in the labels' own units, as they may change.
"""

from collections.abc import Mapping

import numpy as np

from dist_lp.evaluation.holdout import HoldOut, Trial
from dist_lp.kernels.arrays import Array
from dist_lp.learning.inputs import StoredInputs
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.state import Learned
from dist_lp.solvers import forest

COVERAGE = 0.9
_PREFIX = "interval_"
_LEAST_FOR_SUM, _LEAST_FOR_FOREST = 30, 100  # held labels
_LEAST_SCALE = 0.3  # of the median error
_POWERS = (0.0, 0.5, 1.0)  # of the forest's factor, which may be mostly noise
_LEAF_ROWS = 15
_COLUMNS = 64  # of the embedding


def with_intervals(held: HoldOut, members: Mapping[str, Trial], result: Trial) -> Version:
    """Fit the scale to the errors of `result`, and the half width to what is left of them."""
    version, (mean, spread) = held.version, held.given.scale()
    outputs = {name: spread * members[name].answers for name in Learned.of(version).weights}
    estimates, errors = mean + spread * result.answers, spread * np.sqrt(result.losses)
    own = StoredInputs(Selection(version, held.given.slots[held.entries])).own
    kept = np.arange(len(own))
    if own.shape[1]:  # a repeated row would vouch for its twin's error
        kept = np.sort(np.unique(np.column_stack([own, held.truth]), axis=0, return_index=True)[1])
    evidence = own[kept], estimates[kept], disagreement(version, outputs)[kept]
    arrays, sizes = held.work.runtime.call(_fit, *evidence, errors[kept], version.graph.seed)
    version = without_intervals(version)
    version = version.with_arrays(held.work.draft, **{_PREFIX + n: a for n, a in arrays.items()})
    scores = np.sort(errors[kept] / sizes)
    place = min(int(np.ceil(COVERAGE * (len(scores) + 1))), len(scores))
    return Learned.put(version, half_width=float(scores[place - 1]))


def without_intervals(version: Version) -> Version:
    return version.without_arrays(_PREFIX)


def disagreement(version: Version, outputs: Mapping[str, Array]) -> Array:
    """Return the standard deviation of the members' estimates, under their weights."""
    weights = [Learned.of(version).weights[name] for name in outputs]
    estimates = np.array(list(outputs.values()), float)
    gaps = estimates - np.average(estimates, axis=0, weights=weights)
    return np.asarray(np.sqrt(np.average(gaps**2, axis=0, weights=weights)))


def scales(version: Version, own: Array, estimates: Array, disagreements: Array) -> Array:
    """Return the scale of some rows, whose embedding is `own`."""
    model = {n.removeprefix(_PREFIX): version.array(n) for n in version.array_names(_PREFIX)}
    if not model:
        return np.ones(len(estimates))
    sizes = np.sqrt(_terms(estimates, disagreements, model["knots"]) @ model["weights"])
    if "leaves" in model:
        sizes *= forest.apply(model, _rows(own, estimates, disagreements))[:, 0] ** model["power"]
    return np.asarray(sizes)


def widened(version: Version, scales: Array, gaps: Array) -> float:
    """Return one scale for estimates that are off by `gaps` from those that have these `scales`."""
    added = np.quantile(np.abs(gaps), COVERAGE) / (Learned.of(version).half_width or np.inf)
    return float(np.sqrt(np.mean(scales**2) + added**2))


def _fit(
    own: Array, estimates: Array, disagreements: Array, errors: Array, seed: int
) -> tuple[dict[str, Array], Array]:
    """Return the arrays of the scale, and its values at the held labels."""
    from scipy.optimize import nnls

    least = _LEAST_SCALE * np.median(errors)
    if len(errors) < _LEAST_FOR_SUM or least == 0:
        return {}, np.ones(len(errors))
    knots = np.quantile(estimates, [0.02, 0.25, 0.5, 0.98])
    terms, sizes = _terms(estimates, disagreements, knots), np.full(len(errors), errors.mean())
    for _ in range(3):  # a large error is as uncertain as it is large
        weights = nnls(terms / sizes[:, None] ** 2, (errors / sizes) ** 2)[0]
        weights[0] = max(weights[0], least**2)
        sizes = np.sqrt(terms @ weights)
    model = {"knots": knots}
    if len(errors) >= _LEAST_FOR_FOREST:
        rows = _rows(own, estimates, disagreements)
        ratios = (errors / sizes + _LEAST_SCALE / 3)[:, None]
        settings = {"min_samples_leaf": _LEAF_ROWS, "max_features": 0.5}
        grown = forest.grow(rows, ratios, np.ones(len(rows)), seed, **settings)
        factors = forest.out_of_bag(grown, rows)
        power = min(_POWERS, key=lambda power: _misfit(errors, sizes * factors**power))
        if power:
            model |= {**forest.as_arrays(grown), "power": np.array([power])}
            sizes *= factors**power
    return model | {"weights": weights / np.median(sizes) ** 2}, sizes / np.median(sizes)


def _misfit(errors: Array, sizes: Array) -> float:
    """Return the mean log loss of Laplace errors whose scale is the best multiple of `sizes`."""
    return float(np.log(np.mean(errors / sizes)) + np.mean(np.log(sizes)))


def _terms(estimates: Array, disagreements: Array, knots: Array) -> Array:
    lowest, low, middle, highest = knots
    hinges = np.clip([estimates - lowest, low - estimates, highest - estimates], 0, None)
    terms = np.ones(len(estimates)), *hinges, estimates - middle, disagreements
    return np.asarray(np.column_stack(terms).astype(float) ** 2)


def _rows(own: Array, estimates: Array, disagreements: Array) -> Array:
    return np.column_stack([estimates, disagreements, own[:, :_COLUMNS]])
