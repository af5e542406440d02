"""Stacking (Wolpert 1992): the weights under which several candidates' outputs do best together.

`outputs` is candidates by held-out labels by classes. Numbers have a single class.

Few labels cannot tell good candidates apart, and their mean does better than the apparent best.
So the weights are drawn towards prior ones: equal, but for the candidates that are clearly behind.
"""

import numpy as np

from dist_lp.kernels.arrays import Array

_SHRINKAGE = 4.0  # the labels, for each candidate, that the prior weights count as
_TOLERATED = 2.0  # standard errors behind the best, at which a prior weight falls to e^-½
_TYPICAL_WEIGHT = 4.0  # of one output of spread 1, which few labels leave near this
_LEAST_GAIN = 0.003  # in R²: for less, the best candidate stands alone, and extrapolates as it does
_LEAST_SHARE = 0.03  # of the weights
_LEAST_SPREAD = 0.05  # or outputs that are nearly alike in the folds would get a huge weight
_LEAST_LOGIT = -50  # below a row's largest: a smaller probability would be subnormal, and slow
_SHIFT_STEPS = 3  # of expectation maximisation: more would let a weak model's errors grow


def probabilities(logits: Array) -> Array:
    raised = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(raised / raised.sum(axis=1, keepdims=True))


def spreads(outputs: Array) -> Array:
    """Return each candidate's scale: how far apart its outputs lie."""
    ranges = np.ptp(outputs, axis=2) if outputs.shape[2] > 1 else np.abs(outputs[:, :, 0])
    spread = ranges.mean(axis=1)
    return np.where(spread > 0, spread.clip(_LEAST_SPREAD), 1)


def weigh_classes(outputs: Array, truth: Array) -> Array:
    """Return the weights, 0 or more, for which softmax(Σ weight · output) has the least log loss.

    A label whose `truth` is -1 is passed over.
    """
    scales, known = spreads(outputs), truth[truth >= 0]
    scaled = (outputs[:, truth >= 0] / scales[:, None, None]).astype(np.float32)
    typical = np.array([_TYPICAL_WEIGHT])
    prior = _prior([_least_log_loss(own[None], known, typical, 0.02)[1] for own in scaled])
    mean = np.tensordot(prior.astype(np.float32), scaled, 1)
    [total], _ = _least_log_loss(mean[None], known, typical, 0.02)
    penalty = _SHRINKAGE * len(prior) / max(total, 0.1) ** 2
    weights, _ = _least_log_loss(scaled, known, total * prior, penalty)
    return np.asarray(_without_slight(weights) / scales)


def weigh_numbers(outputs: Array, truth: Array) -> Array:
    """Return the weights, 0 or more, with the least squared error. `truth` has variance 1."""
    from scipy.optimize import nnls

    estimates, count = outputs[:, :, 0].astype(float), len(outputs)
    losses = (estimates - truth) ** 2
    least = nnls(estimates.T, truth)[1] ** 2 / len(truth)
    if losses.mean(axis=1).min() - least < _LEAST_GAIN * (1 - least):
        return np.asarray(np.eye(count)[losses.mean(axis=1).argmin()])
    strength = np.sqrt(_SHRINKAGE * count * max(least, 1 / len(truth)))
    design = np.vstack([estimates.T, strength * np.eye(count)])
    return _without_slight(nnls(design, np.append(truth, strength * _prior(list(losses))))[0])


def _prior(losses: list[Array]) -> Array:
    """Return weights of sum 1, from each candidate's loss at each label."""
    gaps = np.array(losses) - min(losses, key=np.sum)
    behind = gaps.sum(axis=1) / np.linalg.norm(gaps, axis=1).clip(1e-12)  # in standard errors
    weights = np.exp(-((behind / _TOLERATED) ** 2) / 2)
    return np.asarray(weights / weights.sum())


def _least_log_loss(
    outputs: Array, truth: Array, prior: Array, penalty: float
) -> tuple[Array, Array]:
    """Return the best weights under a penalty on leaving `prior`, and each label's loss."""
    from scipy.optimize import minimize

    cells = np.arange(len(truth)), truth

    def under(weights: Array) -> tuple[Array, Array]:
        """Return the probabilities, and each label's loss."""
        logits = np.tensordot(weights.astype(outputs.dtype), outputs, 1)
        logits -= logits.max(axis=1, keepdims=True)
        raised = np.exp(logits.clip(_LEAST_LOGIT))
        totals = raised.sum(axis=1)
        return raised / totals[:, None], np.log(totals, dtype=float) - logits[cells]

    def loss(weights: Array) -> tuple[float, Array]:
        (errors, losses), away = under(weights), weights - prior
        errors[cells] -= 1
        value = penalty * (away @ away) / 2 + losses.sum()
        return value, np.tensordot(outputs, errors, 2) + penalty * away

    bounds = [(0, None)] * len(prior)
    weights = minimize(loss, prior, jac=True, bounds=bounds, options={"ftol": 1e-6}).x
    return weights, under(weights)[1]


def _without_slight(weights: Array) -> Array:
    """Share out the weights of candidates that are not worth running on every node."""
    kept = np.where(weights < _LEAST_SHARE * weights.sum(), 0, weights)
    return np.asarray(kept * weights.sum() / (kept.sum() or 1))


def size_offsets(logits: Array, counts: Array) -> Array:
    """Return what to add to each class's logit, if the labels are no random sample of the nodes.

    A model that saw 20 labels of each class takes the classes for equally large. Their real sizes
    are estimated from `logits`, those of random nodes (Saerens et al. 2002). The correction is
    shrunk by the part of the mismatch that chance explains in so many labels, `counts`.

    Some members of a blend expect the labels' shares, and others expect equal classes. So a size
    between those two needs no correction. A rare class would otherwise be raised without bound.
    """
    seen, offsets = counts > 0, np.zeros(len(counts))
    shares = counts[seen] / counts.sum()
    least, most = np.minimum(shares, shares.mean()), np.maximum(shares, shares.mean())
    for _ in range(_SHIFT_STEPS):
        sizes = probabilities(logits[:, seen] + offsets[seen]).mean(axis=0) + 1 / len(logits)
        expected = sizes.clip(least, most)
        offsets[seen] = np.log(sizes / expected)
    mismatch = counts.sum() * np.sum((expected - sizes) ** 2 / sizes)  # Pearson's χ²
    return np.asarray(offsets * max(0, 1 - (len(shares) - 1) / max(mismatch, 1e-9)))
