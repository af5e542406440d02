"""Propagation on a hold-out: the scores of labelled nodes, solved without their own fold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from math import isqrt

import numpy as np

from dist_lp.config.propagation import SolveOptions
from dist_lp.evaluation.holdout import JOINT_COLUMNS, HoldOut, Trial, most_held
from dist_lp.graph.blocks import entry_count
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.propagation import numbers
from dist_lp.propagation.columns import solve_at
from dist_lp.propagation.labels import GivenLabels, class_values
from dist_lp.propagation.reach import reached_components
from dist_lp.propagation.system import System
from dist_lp.solvers.linear import or_one

SAME_SYSTEM = ("balanced", "poisson", "pagerank")  # they differ only in the read-out
TRIAL_TOLERANCE = 0.01  # of solves that are only compared, or blended
_LARGE_GRAPH = 2_000_000  # entries of W


def is_large(version: Version) -> bool:
    """Tell whether a solve takes so long that only a few can be tried."""
    return entry_count(version) > _LARGE_GRAPH


def try_grid(
    held: HoldOut, grid: Iterable[SolveOptions], *, outputs: bool = False
) -> dict[SolveOptions, Trial]:
    """Try some propagations, and the methods that need no other solve than theirs.

    With `outputs`, the trials can enter a blend.
    """
    trials: dict[SolveOptions, Trial] = {}
    for options in grid:
        if options not in trials:
            trials |= _try_system(held, options, outputs)
    return trials


def _try_system(held: HoldOut, options: SolveOptions, outputs: bool) -> dict[SolveOptions, Trial]:
    if held.given.values is not None:
        values = [held.given.standardised()] * len(held.folds)
        return {options: held.trial(held_means(held, options, values))}
    others = SAME_SYSTEM if options.method in SAME_SYSTEM else ()
    answers: dict[str, list[Array]] = {method: [] for method in (options.method, *others)}
    shares: dict[str, list[Array]] = {method: [] for method in answers}
    for fold, scores in zip(held.folds, held_scores(held, options), strict=True):
        kept = held.kept(fold)
        for method in answers:
            answers[method].append(_answers(scores, kept, method))
            if outputs:
                shares[method].append(relative(scores, kept, method).astype(np.float32))
    return {
        replace(options, method=method): held.trial_of_classes(
            np.concatenate(answers[method]), np.vstack(shares[method]) if outputs else None
        )
        for method in answers
    }


def relative(scores: Array, given: GivenLabels, method: str) -> Array:
    """Return propagation's output for a blend: the read-out, as a share of each row's scores."""
    scores, (gains, shares) = scores.clip(0), given.read_out(method)
    return class_values(scores, gains, shares) / or_one(scores @ gains)[:, None]


def held_scores(held: HoldOut, options: SolveOptions) -> Iterator[Array]:
    """Yield, for each fold, D^-1/2 F at its nodes, from the other labels and no prior scores."""
    systems = [held.kept(fold).system(options, None) for fold in held.folds]
    is_rough = is_large(held.version) and options.tol >= SolveOptions.tol  # unless more is asked
    tol = max(options.tol, TRIAL_TOLERANCE) if is_rough else options.tol
    return _solve_folds(held, systems, len(held.given.classes), tol)


def held_means(held: HoldOut, options: SolveOptions, values: Sequence[Array]) -> Array:
    """Return each fold's means of its own `values`, one for each label, from those outside it."""
    kept = [np.delete(own, fold) for own, fold in zip(values, held.folds, strict=True)]
    systems = [
        numbers.system_of(held.kept(fold), options, own)
        for fold, own in zip(held.folds, kept, strict=True)
    ]
    sums = _solve_folds(held, systems, 2, numbers.TOLERANCE)
    return np.vstack([numbers.means(rows, own) for rows, own in zip(sums, kept, strict=True)])


def _solve_folds(
    held: HoldOut, systems: Sequence[System], width: int, tol: float
) -> Iterator[Array]:
    """Yield each system's `width` columns at its fold's nodes. Several share one solve."""
    nodes = [np.unique(held.given.slots[fold]) for fold in held.folds]
    fitting = most_held(held.work, held.given) // max(map(len, nodes))
    step = max(1, min(fitting, JOINT_COLUMNS // width))
    # More columns give more workers a panel. The scores grow with the square of the folds.
    step = max(step, min(isqrt(fitting), held.work.runtime.processes))
    if len(systems[0].clamped) or any(own is not held.version for own in held.graphs):
        step = 1  # each fold has its own S
    for start in range(0, len(systems), step):
        joint, *others = systems[start : start + step]
        for place, system in enumerate(others, 1):
            joint = joint.plus(system.slots, place * width + system.columns, system.values)
        joint = replace(joint, mixes_folds=bool(others))
        if held.given.values is None:  # numbers start from zero, to tell where no weight arrives
            joint = replace(joint, reached=reached_components(held.version, joint.slots))
        slots = np.unique(np.concatenate(nodes[start : start + step]))
        count = width * (1 + len(others))
        scores = solve_at(held.work, held.graphs[start], joint, count, slots, tol)
        for place, own in enumerate(nodes[start : start + step]):
            yield scores[np.searchsorted(slots, own), place * width : (place + 1) * width]


def _answers(scores: Array, kept: GivenLabels, method: str) -> Array:
    """Return the class that is predicted in place of each hidden label, or -1."""
    values = class_values(scores, *kept.read_out(method))
    values[(kept.counts() == 0) & (scores == 0)] = -np.inf
    values[~scores.any(axis=1)] = -np.inf
    return np.where(values.max(axis=1) > -np.inf, values.argmax(axis=1), -1)
