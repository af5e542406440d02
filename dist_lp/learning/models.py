"""The learned models. Each is trained in memory on labelled nodes, and is a few named arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias, TypeVar

import numpy as np
from scipy.sparse import csr_array

from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import (
    NEARBY_WIDTH,
    Inputs,
    StoredInputs,
    is_projected,
    means_over,
    sample_keys,
    sample_slots,
)
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers import boosting, linear

T = TypeVar("T")
R = TypeVar("R")
Parameters: TypeAlias = Mapping[str, Array]

TREES = "trees"
_CLASSIFIERS = ("linear_diffused", "centroids_diffused", "linear", "centroids")
_REGRESSORS = ("linear_diffused",)
_MOST_LABELS = 20_000
_MOST_UNLABELLED = 10_000
_TREE_LABELS = 200  # the least in all, and
_TREE_LABELS_A_CLASS = 40  # the least for the average class
_TREE_CLASSES = 30
_TREE_WIDTH = 64  # of the directions of a projected embedding


def map_training(work: Work, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run tasks that train models. Their products are small, and BLAS's threads only slow them."""
    import scipy.optimize  # noqa: F401  # loads its BLAS, which the limit must cover
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return work.map("learn", function, items)


def model_names(version: Version, given: GivenLabels) -> list[str]:
    """Return the models that are worth trying on these labels."""
    names = _REGRESSORS if version.solve.numeric else _CLASSIFIERS
    classes = len(given.classes)
    enough = len(given.slots) >= max(_TREE_LABELS, _TREE_LABELS_A_CLASS * classes)
    trees = [TREES] if enough and classes <= _TREE_CLASSES else []
    return [*(names if version.column("features") else ()), *trees]


@dataclass(frozen=True)
class Examples:
    """The labelled nodes that models learn from, and those models' view of any nodes.

    `targets` has a row for each label: its weight in its class, or its weighted number and weight.
    """

    version: Version
    slots: Array  # rising
    targets: Array
    unlabelled: Array  # the slots that self-training sees

    @classmethod
    def of(cls, work: Work, version: Version, given: GivenLabels) -> Self:
        """Take all the labels or, of very many, a sample that has every class."""
        width = version.column("embedding").width if version.column("embedding") else 0
        row_bytes = 48 * (width + len(given.classes) + 2 * NEARBY_WIDTH)
        fitting = max(2 * len(given.classes), work.plan.task_room // 2 // row_bytes)
        work.plan.require(fitting * row_bytes, f"--method auto with {len(given.classes):,} classes")
        keys = sample_keys(version.column("rank").rows(given.slots))
        order = np.argsort(keys)
        keys[order[np.unique(given.columns[order], return_index=True)[1]]] = -1
        chosen = np.sort(np.argsort(keys)[: min(fitting, _MOST_LABELS)])
        weights = given.weights[chosen] / given.weights[chosen].mean()
        if given.values is not None:
            targets = np.column_stack([weights * given.standardised()[chosen], weights])
            return cls(version, given.slots[chosen], targets, chosen[:0])
        targets = np.zeros((len(chosen), len(given.classes)))
        targets[np.arange(len(chosen)), given.columns[chosen]] = weights
        sample = (
            sample_slots(work, version, min(fitting, _MOST_UNLABELLED)) if width else chosen[:0]
        )
        return cls(version, given.slots[chosen], targets, sample)

    def without(self, slots: Array) -> Self:
        kept = ~np.isin(self.slots, slots)
        return replace(self, slots=self.slots[kept], targets=self.targets[kept])

    def train(self, name: str) -> Parameters:
        rows, seed = self.view(name, self.at(self.slots)), self.version.graph.seed
        if name == TREES:
            rows[:, -self.targets.shape[1] :] -= self._self_contributions
            rows = rows.round(6)  # so that no trace of a node's own label is left by rounding
        if self.version.solve.numeric:
            weights = self.targets[:, 1]
            values = self.targets[:, 0] / weights
            if name == TREES:
                return boosting.fit_numbers(rows, values, weights, seed)
            return {"weights": linear.fit_ridge(rows, values, weights)}
        if name == TREES:
            truth, weights = self.targets.argmax(axis=1), self.targets.sum(axis=1)
            return boosting.fit_classes(rows, truth, weights, self.targets.shape[1], seed)
        fit = linear.fit_logistic if name.startswith("linear") else linear.fit_centroids
        return {"weights": fit(rows, self.targets, self.view(name, self.at(self.unlabelled)))}

    def outputs(self, name: str, model: Parameters, nodes: Inputs) -> Array:
        """Return a model's logits, or its estimates, for nodes that it was not trained on."""
        rows = self.view(name, nodes)
        if name == TREES:
            return boosting.apply(model, rows.round(6))
        return linear.apply(model["weights"], rows)

    def outputs_at(self, name: str, model: Parameters, slots: Array) -> Array:
        """Return `outputs` for stored nodes, which are read a block's worth at a time."""
        parts = np.array_split(slots, 1 + len(slots) // self.version.block_rows)
        return np.vstack([self.outputs(name, model, self.at(part)) for part in parts])

    def view(self, name: str, nodes: Inputs) -> Array:
        """Return the columns that a model sees."""
        if name == TREES:
            near = means_over(nodes.edges, self.slots) @ self.targets
            far = (means_over(nodes.edges, self._around[0]) @ self._neighbour_targets).toarray()
            degree = np.log1p(nodes.edges.sum(axis=1))
            own = nodes.own[:, : _TREE_WIDTH if is_projected(self.version) else None]
            features = own, nodes.nearby, nodes.diffused[:, :NEARBY_WIDTH]
            return np.column_stack([*features, degree, near, far])
        if self.version.solve.numeric:
            return np.hstack([nodes.own, nodes.diffused])
        return nodes.diffused if name.endswith("diffused") else nodes.own

    def at(self, slots: Array) -> StoredInputs:
        return StoredInputs(Selection(self.version, slots))

    @cached_property
    def _around(self) -> tuple[Array, Matrix, Matrix]:
        """The labels' neighbours; the rows of D^-1 W from the labels to them, and back."""
        edges = self.at(self.slots).edges
        slots = np.unique(edges.indices)
        places = np.searchsorted(slots, edges.indices)
        shares = edges.data / self.version.column("degree").rows(slots)[places]
        back = csr_array((shares, places, edges.indptr), shape=(len(self.slots), len(slots)))
        return slots, means_over(edges, slots), back.T

    @cached_property
    def _neighbour_targets(self) -> Matrix:
        """Each of those neighbours' mean of the targets around it."""
        return csr_array(self._around[2] @ csr_array(self.targets))

    @property
    def _self_contributions(self) -> Array:
        """What each label sends back to itself in two hops, which its own row must not show."""
        _, out, back = self._around
        return np.asarray(out.multiply(back.T).sum(axis=1)[:, None] * self.targets)
