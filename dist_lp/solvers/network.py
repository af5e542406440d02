"""A neural network with one hidden layer, trained by Adam (Kingma and Ba 2015).

scikit-learn's takes over twice as long on batches this small, and longer still to import.
"""

from collections.abc import Callable

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import Parameters, linear
from dist_lp.solvers.blending import probabilities

_HIDDEN = 256
_BATCH_ROWS = 200
_STEPS = 500  # batches, whatever the number of rows, so the time is bounded
_MOST_EPOCHS = 50
_RATE = 0.004  # at first: it falls to zero over the second half of the steps
_PENALTY = 0.1  # on the squared coefficients, against the loss of a batch
_MEMORIES = 0.9, 0.999  # of the running means of a gradient, and of its square


def apply(model: Parameters, rows: Array) -> Array:
    """Return each row's logits, or its estimate, as a matrix."""
    outputs = []
    for batch in np.array_split(rows.astype(np.float32, copy=False), 1 + len(rows) // 2048):
        hidden = linear.apply(model["hidden"], batch)
        outputs.append(linear.apply(model["output"], np.maximum(hidden, 0, out=hidden)))
    return np.vstack(outputs)


def fit_classes(rows: Array, truth: Array, weights: Array, classes: int, seed: int) -> Parameters:
    targets = (truth[:, None] == np.arange(classes)).astype(np.float32)
    return _train(rows, targets, weights, seed, probabilities)


def fit_numbers(rows: Array, values: Array, weights: Array, seed: int) -> Parameters:
    return _train(rows, values[:, None].astype(np.float32), weights, seed, np.asarray)


def _train(
    rows: Array, targets: Array, weights: Array, seed: int, link: Callable[[Array], Array]
) -> Parameters:
    """Under either `link`, the loss's gradient at an output is its prediction less its target."""
    rng, size = np.random.default_rng(seed), min(_BATCH_ROWS, len(rows))
    scale = np.float32(1 / (np.sqrt(rows.var(axis=0).mean()) or 1))
    steps = min(_STEPS, _MOST_EPOCHS * len(rows) // size)
    # Each row is drawn as often as its weight says, to within one draw.
    evenly = (np.arange(steps * size) + 0.5) * weights.sum() / (steps * size)
    batches = rng.permutation(np.searchsorted(np.cumsum(weights), evenly)).reshape(steps, size)
    first, second = _Layer(rng, rows.shape[1], _HIDDEN), _Layer(rng, _HIDDEN, targets.shape[1])
    for step, batch in enumerate(batches, 1):
        inputs = scale * rows[batch].astype(np.float32)
        hidden = np.maximum(linear.apply(first.matrix, inputs), 0)
        errors = link(linear.apply(second.matrix, hidden)) - targets[batch]
        hidden_errors = errors @ second.matrix[:-1].T * (hidden > 0)
        rate = _RATE * min(1, 2 - 2 * step / steps)
        first.descend(inputs, hidden_errors, step, rate)
        second.descend(hidden, errors, step, rate)
    first.matrix[:-1] *= scale
    return {"hidden": first.matrix, "output": second.matrix}


class _Layer:
    """A matrix for `linear.apply`, which starts at random as Glorot and Bengio (2010) advise."""

    def __init__(self, rng: np.random.Generator, inputs: int, outputs: int) -> None:
        limit = np.sqrt(6 / (inputs + outputs))
        self.matrix = rng.uniform(-limit, limit, (inputs + 1, outputs)).astype(np.float32)
        self._mean, self._square = np.zeros((2, *self.matrix.shape), np.float32)

    def descend(self, inputs: Array, errors: Array, step: int, rate: float) -> None:
        gradient = np.vstack([inputs.T @ errors + _PENALTY * self.matrix[:-1], errors.sum(axis=0)])
        short, long = _MEMORIES
        self._mean += (1 - short) * (gradient - self._mean)
        self._square += (1 - long) * (gradient**2 - self._square)
        unbiased = rate * (1 - long**step) ** 0.5 / (1 - short**step)
        self.matrix -= unbiased * self._mean / (np.sqrt(self._square) + 1e-6)
