"""A random forest of scikit-learn's trees, kept as plain arrays.

It is a forest of regression trees. On one-hot targets their splits are those of Gini's impurity.
"""

from typing import Any, TypeAlias

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers import Parameters, scikit_learn
from dist_lp.solvers.trees import Trees

Grown: TypeAlias = list[tuple[Any, Array]]  # each tree, and whether it did not draw each row

_TREES = 60
_MOST_DRAWS = 3000  # rows for one tree, which bounds its time and its size
_BATCH = 4096  # rows that stay in the cache while all the trees are walked


def grow(rows: Array, targets: Array, weights: Array, seed: int, **settings: Any) -> Grown:
    """Grow trees for a matrix of targets.

    scikit-learn's own forest resets the process's warning filters for each tree, which is not safe
    among threads.
    """
    kind, grown = scikit_learn("tree").DecisionTreeRegressor, []
    rows, draws = rows.astype(np.float32), min(len(rows), _MOST_DRAWS)
    chances = None if np.ptp(weights) == 0 else weights / weights.sum()
    for own in np.random.RandomState(seed).randint(2**31 - 1, size=_TREES):
        drawn = np.random.RandomState(own).choice(len(rows), draws, p=chances)
        counts = np.bincount(drawn, minlength=len(rows))
        tree = kind(random_state=own, **settings).fit(rows, targets, counts, check_input=False)
        grown.append((tree, counts == 0))
    return grown


def out_of_bag(forest: Grown, rows: Array) -> Array:
    """Estimate one target for the rows of `grow`, each by the trees that did not draw it."""
    sums = sum(tree.predict(rows) * unseen for tree, unseen in forest)
    return np.asarray(sums / np.maximum(1, sum(unseen for _, unseen in forest)))


def as_arrays(forest: Grown) -> Parameters:
    """Return the arrays of `Trees`, in which a leaf's value is its row of `leaves`."""
    trees, leaves, count = [], [], 0
    for tree in (estimator.tree_ for estimator, _ in forest):
        is_leaf = tree.children_left < 0
        numbers = count + np.cumsum(is_leaf) - 1
        trees.append(
            Trees.single(is_leaf, tree.feature, tree.threshold, tree.children_right, numbers)
        )
        leaves.append(tree.value[is_leaf, :, 0])
        count += len(leaves[-1])
    return Trees.joined(trees)._asdict() | {"leaves": np.vstack(leaves).astype(np.float32)}


def apply(model: Parameters, rows: Array) -> Array:
    """Return the mean of the leaves that each row reaches."""
    trees, leaves = Trees(*(model[name] for name in Trees._fields)), model["leaves"]
    sums = np.zeros((len(rows), leaves.shape[1]), np.float32)
    for start in range(0, len(rows), _BATCH):
        batch = np.ascontiguousarray(rows[start : start + _BATCH], np.float32)
        for tree in range(len(trees.roots)):
            reached = trees.sums(batch, slice(tree, tree + 1)).astype(np.intp)
            sums[start : start + _BATCH] += leaves.take(reached, axis=0)
    return sums / len(trees.roots)
