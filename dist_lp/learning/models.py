"""The learned models. Each is trained in memory on labelled nodes, and is a few named arrays.

A model is one entry of `CLASSIFIERS` or `REGRESSORS`, at the end of this file.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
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
    widest_embedding,
    with_inputs,
    without_embedding,
)
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers import boosting, linear

T = TypeVar("T")
R = TypeVar("R")
Parameters: TypeAlias = Mapping[str, Array]
View: TypeAlias = Callable[["Examples", Inputs], Array]

_MOST_LABELS = 20_000
_LEAST_A_CLASS = 2  # labels that training must have room for
_MOST_UNLABELLED = 10_000
_TREE_LABELS = 200  # the least in all, and
_TREE_LABELS_A_CLASS = 40  # the least for the average class
_TREE_CLASSES = 30
_TREE_WIDTH = 64  # of the directions of a projected embedding
_TREE_DECIMALS = 6


@dataclass(frozen=True)
class Model:
    view: View  # the columns that it sees of some nodes
    fit: Callable[["Examples", View], Parameters]
    apply: Callable[[Parameters, Array], Array]  # gives logits, or a column of estimates
    suits: Callable[[Version, GivenLabels], bool]  # whether it is worth trying
    uses_nearby: bool = False  # whether its view needs the column `nearby`


def models_of(version: Version) -> Mapping[str, Model]:
    return REGRESSORS if version.solve.numeric else CLASSIFIERS


def map_training(work: Work, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run tasks that train models. Their products are small, and BLAS's threads only slow them."""
    import scipy.optimize  # noqa: F401  # loads its BLAS, which the limit must cover
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return work.map("learn", function, items)


def model_names(version: Version, given: GivenLabels) -> list[str]:
    """Return the models that are worth trying on these labels."""
    return [name for name, model in models_of(version).items() if model.suits(version, given)]


def fit_in_memory(work: Work, version: Version, given: GivenLabels) -> bool:
    """Tell whether a task has room to train models on so many classes."""
    row_bytes = _row_bytes(widest_embedding(version), given)
    return _LEAST_A_CLASS * len(given.classes) * row_bytes <= work.plan.task_room


def _row_bytes(width: int, given: GivenLabels) -> int:
    """Return the memory that training takes for each label, with an embedding of this width."""
    return 48 * (width + len(given.classes) + 2 * NEARBY_WIDTH)


def with_inputs_of(work: Work, version: Version, names: Collection[str]) -> Version:
    """Return the version with the columns that these models see, and no other such."""
    if not names:
        return without_embedding(work.draft, version)
    nearby = any(models_of(version)[name].uses_nearby for name in names)
    version = with_inputs(work, version, nearby=nearby)
    return version if nearby else version.without_columns(Field.NEARBY)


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
        width = version.column(Field.EMBEDDING).width if version.column(Field.EMBEDDING) else 0
        row_bytes = _row_bytes(width, given)
        fitting = max(_LEAST_A_CLASS * len(given.classes), work.plan.task_room // 2 // row_bytes)
        work.plan.require(fitting * row_bytes, f"--method auto with {len(given.classes):,} classes")
        keys = sample_keys(version.column(Field.RANK).rows(given.slots))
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
        model = models_of(self.version)[name]
        return model.fit(self, model.view)

    def outputs(self, name: str, parameters: Parameters, nodes: Inputs) -> Array:
        """Return a model's logits, or its estimates, for nodes that it was not trained on."""
        model = models_of(self.version)[name]
        return model.apply(parameters, model.view(self, nodes))

    def outputs_at(self, name: str, parameters: Parameters, slots: Array) -> Array:
        """Return `outputs` for stored nodes, which are read a block's worth at a time."""
        parts = np.array_split(slots, 1 + len(slots) // self.version.block_rows)
        return np.vstack([self.outputs(name, parameters, self.at(part)) for part in parts])

    def class_means(self) -> Array:
        """Return the mean embedding of each class that has a label."""
        targets = self.targets[:, self.targets.any(axis=0)]
        return np.asarray(targets.T @ self.at(self.slots).own / targets.sum(axis=0)[:, None])

    def targets_around(self, nodes: Inputs) -> tuple[Array, Array]:
        """Return the mean of the targets one edge away from some nodes, and two edges away."""
        near = means_over(nodes.edges, self.slots) @ self.targets
        return near, (means_over(nodes.edges, self._around[0]) @ self._neighbour_targets).toarray()

    def at(self, slots: Array) -> StoredInputs:
        return StoredInputs(Selection(self.version, slots))

    @cached_property
    def _around(self) -> tuple[Array, Matrix, Matrix]:
        """The labels' neighbours; the rows of D^-1 W from the labels to them, and back."""
        edges = self.at(self.slots).edges
        slots = np.unique(edges.indices)
        places = np.searchsorted(slots, edges.indices)
        shares = edges.data / self.version.column(Field.DEGREE).rows(slots)[places]
        back = csr_array((shares, places, edges.indptr), shape=(len(self.slots), len(slots)))
        return slots, means_over(edges, slots), back.T

    @cached_property
    def _neighbour_targets(self) -> Matrix:
        """Each of those neighbours' mean of the targets around it."""
        return csr_array(self._around[2] @ csr_array(self.targets))

    @property
    def self_contributions(self) -> Array:
        """What each label sends back to itself in two hops, which its own row must not show."""
        _, out, back = self._around
        return np.asarray(out.multiply(back.T).sum(axis=1)[:, None] * self.targets)


def _own(examples: Examples, nodes: Inputs) -> Array:
    return nodes.own


def _diffused(examples: Examples, nodes: Inputs) -> Array:
    return nodes.diffused


def _own_and_diffused(examples: Examples, nodes: Inputs) -> Array:
    return np.hstack([nodes.own, nodes.diffused])


def _surroundings(examples: Examples, nodes: Inputs) -> Array:
    """The features, their means nearby, the degree, and last the labels within two edges."""
    own = nodes.own[:, : _TREE_WIDTH if is_projected(examples.version) else None]
    features = own, nodes.nearby, nodes.diffused[:, :NEARBY_WIDTH]
    degree = np.log1p(nodes.edges.sum(axis=1))
    return np.column_stack([*features, degree, *examples.targets_around(nodes)])


def _self_train(fit: Callable[..., Array], examples: Examples, view: View) -> Parameters:
    labelled = view(examples, examples.at(examples.slots))
    unlabelled = view(examples, examples.at(examples.unlabelled))
    return {"weights": fit(labelled, examples.targets, unlabelled)}


def _fit_ridge(examples: Examples, view: View) -> Parameters:
    rows, (weighted, weights) = view(examples, examples.at(examples.slots)), examples.targets.T
    return {"weights": linear.fit_ridge(rows, weighted / weights, weights)}


def _apply_linear(parameters: Parameters, rows: Array) -> Array:
    return linear.apply(parameters["weights"], rows)


def _boost_classes(examples: Examples, view: View) -> Parameters:
    rows, targets = _without_own_labels(examples, view), examples.targets
    truth, weights = targets.argmax(axis=1), targets.sum(axis=1)
    return boosting.fit_classes(rows, truth, weights, targets.shape[1], examples.version.graph.seed)


def _boost_numbers(examples: Examples, view: View) -> Parameters:
    rows, (weighted, weights) = _without_own_labels(examples, view), examples.targets.T
    return boosting.fit_numbers(rows, weighted / weights, weights, examples.version.graph.seed)


def _without_own_labels(examples: Examples, view: View) -> Array:
    """Return the labelled nodes' rows, rounded so that no trace of a node's own label is left."""
    rows = view(examples, examples.at(examples.slots))
    rows[:, -examples.targets.shape[1] :] -= examples.self_contributions
    return rows.round(_TREE_DECIMALS)


def _apply_trees(parameters: Parameters, rows: Array) -> Array:
    return boosting.apply(parameters, rows.round(_TREE_DECIMALS))


def _has_features(version: Version, given: GivenLabels) -> bool:
    return bool(version.column(Field.FEATURES))


def _has_many_labels(version: Version, given: GivenLabels) -> bool:
    classes = len(given.classes)
    least = max(_TREE_LABELS, _TREE_LABELS_A_CLASS * classes)
    return classes <= _TREE_CLASSES and len(given.slots) >= least


_fit_logistic = partial(_self_train, linear.fit_logistic)
_fit_centroids = partial(_self_train, linear.fit_centroids)

CLASSIFIERS = {
    "linear_diffused": Model(_diffused, _fit_logistic, _apply_linear, _has_features),
    "centroids_diffused": Model(_diffused, _fit_centroids, _apply_linear, _has_features),
    "linear": Model(_own, _fit_logistic, _apply_linear, _has_features),
    "centroids": Model(_own, _fit_centroids, _apply_linear, _has_features),
    "trees": Model(_surroundings, _boost_classes, _apply_trees, _has_many_labels, uses_nearby=True),
}
REGRESSORS = {
    "linear_diffused": Model(_own_and_diffused, _fit_ridge, _apply_linear, _has_features),
    "trees": Model(_surroundings, _boost_numbers, _apply_trees, _has_many_labels, uses_nearby=True),
}
