"""Stacking (Wolpert 1992): the weights under which several candidates' outputs do best together.

`outputs` is candidates by held-out labels by classes. Numbers have a single class.
"""

from collections.abc import Callable

import numpy as np

from dist_lp.kernels.arrays import Array

_DEFAULT_WEIGHT = 1.5  # of a candidate of spread 1: few labels leave the weights near this
_PENALTY = 0.05
_LEAST_SHARE = 0.03  # a candidate with less of the say is not worth running on every node
_LEAST_SPREAD = 0.05  # or outputs that are nearly alike in the folds would get a huge weight
_PARTS = 5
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
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    scales = spreads(outputs)
    scaled = (outputs[:, truth >= 0] / scales[:, None, None]).astype(float)
    cells = np.arange(scaled.shape[1]), truth[truth >= 0]

    def loss(weights: Array) -> tuple[float, Array]:
        logs, away = (
            log_softmax(np.tensordot(weights, scaled, 1), axis=1),
            weights - _DEFAULT_WEIGHT,
        )
        errors = np.exp(logs)
        errors[cells] -= 1
        value = _PENALTY * (away @ away) / 2 - logs[cells].sum()
        return value, np.tensordot(scaled, errors, 2) + _PENALTY * away

    start = np.full(len(outputs), _DEFAULT_WEIGHT)
    weights = minimize(loss, start, jac=True, bounds=[(0, None)] * len(start)).x
    return np.asarray(np.where(weights < _LEAST_SHARE * weights.sum(), 0, weights) / scales)


def weigh_numbers(outputs: Array, truth: Array) -> Array:
    """Return the weights, 0 or more, with the least squared error. `truth` has variance 1."""
    from scipy.optimize import nnls

    count = len(outputs)  # the rows that are added draw a few labels' weights towards the mean
    design = np.vstack([outputs[:, :, 0].T, np.eye(count)])
    weights = nnls(design, np.append(truth, np.full(count, 1 / count)))[0]
    return np.asarray(np.where(weights < _LEAST_SHARE * weights.sum(), 0, weights))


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


def cross_fitted(weigh: Callable[[Array, Array], Array], outputs: Array, truth: Array) -> Array:
    """Return the blend at each label, under weights that were fitted without that label."""
    blended, parts = np.zeros(outputs.shape[1:]), np.arange(len(truth)) % _PARTS
    for part in np.unique(parts):
        weights = weigh(outputs[:, parts != part], truth[parts != part])
        blended[parts == part] = np.tensordot(weights, outputs[:, parts == part], 1)
    return blended
