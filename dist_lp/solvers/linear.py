"""Linear models. Each is a matrix with a column for each output, and the offsets in its last row.

The classifiers also learn from unlabelled rows, in one round of self-training: each class gains
the mean of the rows that were given to it, as one example that weighs as much as its labels.
So a class cannot grow at the others' cost, and the round costs no more than the first fit.
"""

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import scikit_learn

_LOGISTIC_PENALTY = 0.1  # on the squared coefficients, for rows of about length 1
_RIDGE_PENALTY = 0.3
_RIDGE_PENALTIES = np.logspace(-5, 2, 15)
_NEARLY = 1.01
_ENOUGH_TO_CHOOSE = 10  # labels
_MOST_STEPS = 100


def apply(model: Array, rows: Array) -> Array:
    outputs: Array = rows @ model[:-1] + model[-1]
    return outputs


def or_one(sizes: Array) -> Array:
    """Return divisors that leave a value as it is where its size is 0."""
    return np.where(sizes > 0, sizes, 1)


def unit_rows(rows: Array) -> Array:
    """Scale each row to length 1. A row of zeros stays so."""
    return np.asarray(rows / or_one(np.linalg.norm(rows, axis=1, keepdims=True)))


def nearest_distances(rows: Array, means: Array) -> Array:
    """Return each row's squared distance from the nearest of `means`."""
    return np.asarray((rows**2).sum(axis=1) + ((means**2).sum(axis=1) - 2 * rows @ means.T).min(1))


def fit_logistic(rows: Array, targets: Array, unlabelled: Array) -> Array:
    """Fit a multinomial logistic regression. `targets` has each label's weight in its class."""
    model = _minimise_log_loss(rows, targets, np.zeros((rows.shape[1] + 1, targets.shape[1])))
    means = _class_means(unlabelled, apply(model, unlabelled))
    weights = np.diag(targets.sum(axis=0) * means.any(axis=1))
    return _minimise_log_loss(np.vstack([rows, means]), np.vstack([targets, weights]), model)


def fit_plain_logistic(rows: Array, targets: Array, penalty: float) -> Array:
    """Fit a logistic regression to the labels alone."""
    start = np.zeros((rows.shape[1] + 1, targets.shape[1]))
    scale = np.float32(np.sqrt(_LOGISTIC_PENALTY / penalty))  # as larger rows are penalised less
    model = _minimise_log_loss(scale * rows, targets, start)
    model[:-1] *= scale
    return model


def fit_centroids(rows: Array, targets: Array, unlabelled: Array) -> Array:
    """Return the model whose outputs are a row's products with the classes' mean directions."""
    totals = targets.sum(axis=0)[:, None]
    centres = targets.T @ rows / or_one(totals)
    centres += (totals > 0) * _class_means(unlabelled, unlabelled @ unit_rows(centres).T)
    return np.vstack([unit_rows(centres).T, np.zeros(len(centres))]).astype(np.float32)


def fit_ridge(rows: Array, values: Array, weights: Array) -> Array:
    """Fit weighted least squares, with a penalty on the coefficients but not on the offset.

    The penalty is the largest with nearly the least leave-one-out error, given labels enough.
    """
    penalty, rows = _RIDGE_PENALTY, rows.astype(float)
    if len(rows) >= _ENOUGH_TO_CHOOSE:
        trials = scikit_learn("linear_model").RidgeCV(_RIDGE_PENALTIES, store_cv_results=True)
        trials.fit(rows, values, weights)
        errors = trials.cv_results_.mean(axis=0)
        penalty = _RIDGE_PENALTIES[errors <= _NEARLY * errors.min()].max()
    model = scikit_learn("linear_model").Ridge(penalty).fit(rows, values, weights)
    return np.append(model.coef_, model.intercept_)[:, None]


def _class_means(rows: Array, outputs: Array) -> Array:
    """Return, for each class, the mean of the rows whose largest output it has."""
    members = (outputs.argmax(axis=1) == np.arange(outputs.shape[1])[:, None]).astype(rows.dtype)
    means: Array = members @ rows / members.sum(axis=1, keepdims=True).clip(1)
    return means


def _minimise_log_loss(rows: Array, targets: Array, start: Array) -> Array:
    """Unlike scikit-learn's, this takes classes that have no label, as a fold may leave them."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    design = np.column_stack([rows, np.ones(len(rows))]).astype(np.float32)
    targets = targets.astype(np.float32)
    weights = targets.sum(axis=1, keepdims=True)

    def loss(flat: Array) -> tuple[float, Array]:
        logs = log_softmax(design @ flat.reshape(start.shape).astype(np.float32), axis=1)
        gradient = design.T @ (weights * np.exp(logs) - targets)
        value = _LOGISTIC_PENALTY * (flat @ flat) / 2 - (targets * logs).sum(dtype=float)
        return value, gradient.ravel() + _LOGISTIC_PENALTY * flat

    options = {"maxiter": _MOST_STEPS, "ftol": 1e-6}
    found = minimize(
        loss, start.ravel().astype(float), jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(found.x, np.float32).reshape(start.shape)
