"""A random forest, grown by scikit-learn and kept as plain arrays.

It is a forest of regression trees. On one-hot targets their splits are those of Gini's impurity.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import scikit_learn
from dist_lp.solvers.trees import Trees

Model: TypeAlias = Mapping[str, Array]

_TREES = 60
_MOST_DRAWS = 3000  # rows for one tree, which bounds its time and its size
_BATCH = 4096  # rows that stay in the cache while all the trees are walked


def grow(rows: Array, targets: Array, weights: Array, seed: int, **settings: Any) -> Any:
    """Return scikit-learn's forest for a matrix of targets."""
    draws = min(len(rows), _MOST_DRAWS)
    forest = scikit_learn("ensemble").RandomForestRegressor(
        _TREES, max_samples=draws, random_state=seed, **settings
    )
    targets = targets[:, 0] if targets.shape[1] == 1 else targets
    return forest.fit(rows.astype(np.float32), targets, None if np.ptp(weights) == 0 else weights)


def as_arrays(forest: Any) -> Model:
    """Return the arrays of `Trees`, in which a leaf's value is its row of `leaves`."""
    trees, leaves, count = [], [], 0
    for tree in (estimator.tree_ for estimator in forest.estimators_):
        is_leaf = tree.children_left < 0
        numbers = count + np.cumsum(is_leaf) - 1
        trees.append(
            Trees.single(is_leaf, tree.feature, tree.threshold, tree.children_right, numbers)
        )
        leaves.append(tree.value[is_leaf, :, 0])
        count += len(leaves[-1])
    return Trees.joined(trees)._asdict() | {"leaves": np.vstack(leaves).astype(np.float32)}


def apply(model: Model, rows: Array) -> Array:
    """Return the mean of the leaves that each row reaches."""
    trees, leaves = Trees(*(model[name] for name in Trees._fields)), model["leaves"]
    sums = np.zeros((len(rows), leaves.shape[1]), np.float32)
    for start in range(0, len(rows), _BATCH):
        batch = np.ascontiguousarray(rows[start : start + _BATCH], np.float32)
        for tree in range(len(trees.roots)):
            reached = trees.sums(batch, slice(tree, tree + 1)).astype(np.intp)
            sums[start : start + _BATCH] += leaves.take(reached, axis=0)
    return sums / len(trees.roots)
