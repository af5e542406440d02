"""Gradient-boosted trees, grown by scikit-learn and kept as plain arrays."""

from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import Parameters, scikit_learn
from dist_lp.solvers.trees import Trees

_ROUNDS = 100
_MOST_TREES = 300  # a round grows one for each class, so many classes get fewer, longer steps
_TOTAL_STEP = 10.0  # the learning rate times the rounds
_LEAVES = 8
_FEW_COLUMNS = 8  # of more, each split sees only some
_ZERO = Trees.single(np.ones(1, bool), *np.zeros((4, 1)))


def apply(model: Parameters, rows: Array) -> Array:
    """Return each row's logits, or its estimate, as a matrix.

    A model has the arrays of `Trees`, with a row of `roots` and one of `offsets` for each output.
    """
    trees, rows = Trees(*(model[name] for name in Trees._fields)), rows.astype(np.float32)
    sums = [trees.sums(rows, output) for output in range(len(trees.roots))]
    return np.asarray(np.column_stack(sums) + model["offsets"])


def fit_classes(rows: Array, truth: Array, weights: Array, classes: int, seed: int) -> Parameters:
    """A class that `truth` lacks gets a low, constant logit."""
    seen = np.unique(truth)
    offsets = np.where(np.isin(np.arange(classes), seen), 0, -np.log(len(truth)))
    if len(seen) == 1:
        return _ZERO._asdict() | {"roots": np.zeros((classes, 1), np.uint32), "offsets": offsets}
    outputs = seen[1:] if len(seen) == 2 else seen  # of two classes, the first has the logit 0
    kind = scikit_learn("ensemble").HistGradientBoostingClassifier
    booster = _boost(kind, rows, truth, weights, len(outputs), seed)
    return _as_arrays(booster, offsets, outputs)


def fit_numbers(rows: Array, values: Array, weights: Array, seed: int) -> Parameters:
    kind = scikit_learn("ensemble").HistGradientBoostingRegressor
    booster = _boost(kind, rows, values, weights, 1, seed)
    return _as_arrays(booster, np.zeros(1), np.zeros(1, int))


def _boost(kind: Any, rows: Array, truth: Array, weights: Array, outputs: int, seed: int) -> Any:
    from threadpoolctl import threadpool_limits

    rounds = min(_ROUNDS, _MOST_TREES // outputs)
    booster = kind(
        max_iter=rounds,
        learning_rate=min(_TOTAL_STEP / rounds, 0.2),
        max_leaf_nodes=_LEAVES,
        min_samples_leaf=int(np.clip(len(rows) // 60, 4, 20)),
        max_features=0.3 if rows.shape[1] > _FEW_COLUMNS else 1.0,
        l2_regularization=2.0,
        max_bins=63,
        early_stopping=False,
        random_state=seed,
    )
    with threadpool_limits(1, "openmp"):  # this is one task among others
        return booster.fit(
            rows.astype(np.float32), truth, None if np.ptp(weights) == 0 else weights
        )


def _as_arrays(booster: Any, offsets: Array, outputs: Array) -> Parameters:
    """scikit-learn has no public view of these trees, so a test compares their predictions.

    Outputs that it lacks point to a last tree, which is one leaf of value 0.
    """
    fields = "is_leaf", "feature_idx", "num_threshold", "right", "value"
    grown = [tree.nodes for in_round in booster._predictors for tree in in_round]
    trees = [Trees.single(*(nodes[name] for name in fields)) for nodes in grown]
    joined = Trees.joined([*trees, _ZERO])
    roots = np.full((len(offsets), len(booster._predictors)), joined.roots[-1])
    roots[outputs] = joined.roots[:-1].reshape(-1, len(outputs)).T
    offsets[outputs] = booster._baseline_prediction.ravel()
    return joined._asdict() | {"roots": roots, "offsets": offsets}
