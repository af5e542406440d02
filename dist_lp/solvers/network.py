"""A neural network with one hidden layer, trained by scikit-learn and kept as plain arrays."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import linear, scikit_learn

Model: TypeAlias = Mapping[str, Array]

_HIDDEN = 256
_BATCH_ROWS = 200
_STEPS = 500  # batches, whatever the number of rows, so the time is bounded
_MOST_EPOCHS = 50


def apply(model: Model, rows: Array) -> Array:
    """Return each row's logits, or its estimate, as a matrix."""
    outputs = []
    for batch in np.array_split(rows.astype(np.float32, copy=False), 1 + len(rows) // 2048):
        hidden = linear.apply(model["hidden"], batch)
        outputs.append(linear.apply(model["output"], np.maximum(hidden, 0, out=hidden)))
    return np.vstack(outputs)


def fit_classes(rows: Array, truth: Array, weights: Array, classes: int, seed: int) -> Model:
    kind = scikit_learn("neural_network").MLPClassifier
    model = _train(kind, rows, truth, weights, seed, classes=np.arange(classes))
    if classes == 2:  # scikit-learn gives only the second class's logit
        model["output"] = np.hstack([0 * model["output"], model["output"]])
    return model


def fit_numbers(rows: Array, values: Array, weights: Array, seed: int) -> Model:
    kind = scikit_learn("neural_network").MLPRegressor
    return _train(kind, rows, values.astype(np.float32), weights, seed)


def _train(
    kind: Any, rows: Array, truth: Array, weights: Array, seed: int, **keywords: Any
) -> dict[str, Array]:
    """Rows are repeated as their weights say, which older versions of scikit-learn cannot take."""
    drawn = np.searchsorted(np.cumsum(weights) / weights.mean(), np.arange(len(rows)) + 0.5)
    scale = np.float32(1 / (np.sqrt(rows.var(axis=0).mean()) or 1))
    rows, truth = scale * rows[drawn].astype(np.float32), truth[drawn]
    network = kind(
        hidden_layer_sizes=(_HIDDEN,),
        alpha=0.1,
        batch_size=min(_BATCH_ROWS, len(rows)),
        learning_rate_init=0.003,
        random_state=np.random.RandomState(seed),
    )
    for _ in range(min(_MOST_EPOCHS, -(-_STEPS * _BATCH_ROWS // len(rows)))):
        network.partial_fit(rows, truth, **keywords)
    (first, second), (first_offsets, second_offsets) = network.coefs_, network.intercepts_
    return {
        "hidden": np.vstack([scale * first, first_offsets]),
        "output": np.vstack([second, second_offsets]),
    }
