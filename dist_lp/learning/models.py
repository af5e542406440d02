"""The learned models. Each is trained in memory on labelled nodes, and is a few named arrays.

A model is one entry of `CLASSIFIERS` or `REGRESSORS`, at the end of this file.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from scipy.sparse import csr_array

from dist_lp.evaluation.sampling import keys_at
from dist_lp.execution.work import Work
from dist_lp.features.embedding import unsquashed
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.learning.inputs import (
    NEARBY_WIDTH,
    Inputs,
    StoredInputs,
    is_projected,
    means_over,
    sample_slots,
    widest_embedding,
    with_inputs,
    without_embedding,
)
from dist_lp.learning.links import LinkedLabels, link_width
from dist_lp.model.fields import Field
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.state import FEW_LABELS, Learned
from dist_lp.solvers import Parameters, boosting, forest, kernel_ridge, linear, network

T = TypeVar("T")
R = TypeVar("R")
View: TypeAlias = Callable[["Examples", Inputs], Array]

SHARES = "class_shares"
MOST_LABELS = 20_000
_LEAST_A_CLASS = 2  # labels that training must have room for
_MOST_UNLABELLED = 10_000
_TREE_LABELS = 200  # the least in all, and
_TREE_LABELS_A_CLASS = 40  # the least for the average class
_TREE_CLASSES = 30
_FOREST_CLASSES = 64  # one tree serves them all
_TREE_WIDTH = 64  # of the directions of a projected embedding
_TREE_DECIMALS = 6
_TABLE_LABELS = 30  # the least for a forest or a kernel
_KERNEL_LABELS = 1000  # the most that it trains on
NETWORK_LABELS = 1000  # the least
_PLAIN_STRENGTH = 0.5  # scikit-learn's C, for standardised columns
_LEAST_VOTE = 0.02  # added to a forest's shares, whose logarithms are its logits
_SKEWED = 0.3  # the skewness from which the logarithm of a number is worth trying


@dataclass(frozen=True)
class Model:
    view: View  # the columns that it sees of some nodes
    fit: Callable[["Examples", View], Parameters]
    apply: Callable[[Parameters, Array], Array]  # gives logits, or a column of estimates
    suits: Callable[[Version, GivenLabels], bool]  # whether it is worth trying
    uses_nearby: bool = False  # whether its view needs the column `nearby`
    is_costly: bool = False  # whether it must do well in a pilot first


def models_of(version: Version) -> Mapping[str, Model]:
    return REGRESSORS if version.solve.numeric else CLASSIFIERS


def map_training(work: Work, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Run tasks that train models. Their products are small, and BLAS's threads only slow them."""
    if not work.runtime.is_local:
        return work.map("learn", function, items)
    import scipy.optimize  # noqa: F401  # loads its BLAS, which the limit must cover
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return work.map("learn", function, items)


def model_names(version: Version, given: GivenLabels) -> list[str]:
    """Return the models that are worth trying on these labels, once the embedding is fitted."""
    return [name for name, model in models_of(version).items() if model.suits(version, given)]


def is_described(version: Version) -> bool:
    """Tell whether the nodes have features: their own, or from amounts on their edges."""
    return bool(version.column(Field.FEATURES) or version.edge_schema.amounts)


def sees_links(version: Version) -> bool:
    """Tell whether the version's blend has a model that sees the edge features."""
    models = models_of(version)
    return any(
        name in models and models[name].view is _links for name in Learned.of(version).weights
    )


def fit_in_memory(work: Work, version: Version, given: GivenLabels) -> bool:
    """Tell whether a task has room to train models on so many classes."""
    row_bytes = _row_bytes(widest_embedding(version) + link_width(version), given)
    return _LEAST_A_CLASS * len(given.classes) * row_bytes <= work.plan.task_room


def _row_bytes(width: int, given: GivenLabels) -> int:
    """Return the memory that training takes for each label, with an embedding of this width."""
    return 48 * (width + len(given.classes) + 2 * NEARBY_WIDTH)


def with_inputs_of(work: Work, version: Version, names: Collection[str]) -> Version:
    """Return the version with the columns that these models see, and no other such."""
    if not names:
        return without_embedding(version)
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
    most: int = MOST_LABELS  # that a model is fitted to. Its view may show them all

    @classmethod
    def of(cls, work: Work, version: Version, given: GivenLabels) -> Self:
        """Take all the labels or, of very many, a sample that has every class."""
        width = version.column(Field.EMBEDDING).width if version.column(Field.EMBEDDING) else 0
        row_bytes = _row_bytes(width + link_width(version), given)
        fitting = max(_LEAST_A_CLASS * len(given.classes), work.plan.task_room // 2 // row_bytes)
        work.plan.require(fitting * row_bytes, f"--method auto with {len(given.classes):,} classes")
        keys = work.runtime.call(keys_at, version, given.slots).copy()
        order = np.argsort(keys)
        keys[order[np.unique(given.columns[order], return_index=True)[1]]] = -1
        chosen = np.sort(np.argsort(keys)[: min(fitting, MOST_LABELS)])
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

    def sample(self, most: int = MOST_LABELS) -> Array:
        """Return the places, rising, of the labels that a model is fitted to."""
        if len(self.slots) <= min(most, self.most):
            return np.arange(len(self.slots))
        keys = keys_at(self.version, self.slots)
        return np.sort(np.argsort(keys)[: min(most, self.most)])

    def training(self, view: View, most: int = MOST_LABELS) -> tuple[Array, Array, Array]:
        """Return the rows, the targets and the weights to fit. Classes are one-hot."""
        places = self.sample(most)
        rows, targets = view(self, self.at(self.slots[places])), self.targets[places]
        if view is _surroundings:
            rows[:, -targets.shape[1] :] -= self.self_contributions[places]
        if self.version.solve.numeric:
            return rows, targets[:, :1] / targets[:, 1:], targets[:, 1]
        return rows, (targets > 0).astype(float), targets.sum(axis=1)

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

    def class_means(self, own: Array) -> Array:
        """Return the mean of each class that has a label. `own` is the labels' embedding."""
        targets = self.targets[:, self.targets.any(axis=0)]
        return np.asarray(targets.T @ own / targets.sum(axis=0)[:, None])

    def targets_around(self, nodes: Inputs) -> tuple[Array, Array]:
        """Return the mean of the targets one edge away from some nodes, and two edges away."""
        near = means_over(nodes.edges, self.slots) @ self.targets
        return near, (means_over(nodes.edges, self._around[0]) @ self._neighbour_targets).toarray()

    def at(self, slots: Array) -> StoredInputs:
        return StoredInputs(Selection(self.version, slots))

    @cached_property
    def linked(self) -> LinkedLabels:
        return LinkedLabels.of(self.version, self.slots, self.targets)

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


def _unsquashed(examples: Examples, nodes: Inputs) -> Array:
    return unsquashed(nodes.own)


def _surroundings(examples: Examples, nodes: Inputs) -> Array:
    """The features, their means nearby, the degree, and last the labels within two edges."""
    own = nodes.own[:, : _TREE_WIDTH if is_projected(examples.version) else None]
    features = own, nodes.nearby, nodes.diffused[:, :NEARBY_WIDTH]
    degree = np.log1p(nodes.edges.sum(axis=1))
    return np.column_stack([*features, degree, *examples.targets_around(nodes)])


def _links(examples: Examples, nodes: Inputs) -> Array:
    own = nodes.own[:, : NEARBY_WIDTH if is_projected(examples.version) else None]
    return examples.linked.view(nodes, own)


def _table(examples: Examples, nodes: Inputs) -> Array:
    """Neighbours that were found from a table's columns add nothing to those. Given ones do."""
    return (
        nodes.own if examples.version.source == "features" else _own_and_diffused(examples, nodes)
    )


def _nothing(examples: Examples, nodes: Inputs) -> Array:
    return nodes.own[:, :0]


def _self_train(fit: Callable[..., Array], examples: Examples, view: View) -> Parameters:
    rows, targets, weights = examples.training(view)
    unlabelled = view(examples, examples.at(examples.unlabelled))
    return {"weights": fit(rows, targets * weights[:, None], unlabelled)}


def _fit_plain_logistic(examples: Examples, view: View) -> Parameters:
    rows, targets, weights = examples.training(view)
    penalty = 1 / (_PLAIN_STRENGTH * examples.version.column(Field.EMBEDDING).width)
    return {"weights": linear.fit_plain_logistic(rows, targets * weights[:, None], penalty)}


def _fit_shares(examples: Examples, view: View) -> Parameters:
    return {"weights": np.log(examples.targets.sum(axis=0, keepdims=True) + 0.5)}


def _fit_ridge(examples: Examples, view: View) -> Parameters:
    rows, values, weights = examples.training(view)
    return {"weights": linear.fit_ridge(rows, values[:, 0], weights)}


def _apply_linear(parameters: Parameters, rows: Array) -> Array:
    return linear.apply(parameters["weights"], rows)


def _fit_with(learner: ModuleType, examples: Examples, view: View) -> Parameters:
    """Fit boosted trees or a network. Rounding leaves no trace of a node's own label in its row."""
    (rows, targets, weights), seed = examples.training(view), examples.version.graph.seed
    rows, truth = rows.round(_TREE_DECIMALS), targets.argmax(axis=1)
    if examples.version.solve.numeric:
        return dict(learner.fit_numbers(rows, targets[:, 0], weights, seed))
    return dict(learner.fit_classes(rows, truth, weights, targets.shape[1], seed))


def _apply_trees(parameters: Parameters, rows: Array) -> Array:
    return boosting.apply(parameters, rows.round(_TREE_DECIMALS))


def _fit_forest(examples: Examples, view: View) -> Parameters:
    (rows, targets, weights), seed = examples.training(view), examples.version.graph.seed
    settings: dict[str, Any] = {"max_features": "sqrt", "min_samples_leaf": 2}
    if examples.version.solve.numeric:
        settings = {"max_features": 0.34}
    return forest.as_arrays(forest.grow(rows, targets, weights, seed, **settings))


def _forest_logits(parameters: Parameters, rows: Array) -> Array:
    return np.asarray(np.log(forest.apply(parameters, rows) + _LEAST_VOTE))


def _fit_kernel(examples: Examples, view: View) -> Parameters:
    return kernel_ridge.fit(*examples.training(view, _KERNEL_LABELS))


def _fit_kernel_of_logs(examples: Examples, view: View) -> Parameters:
    """The values are in standard units, in which the labels' own 0 is at `zero`."""
    rows, values, weights = examples.training(view, _KERNEL_LABELS)
    mean, spread = GivenLabels.read(examples.version).scale()
    zero = np.array([-mean / spread])
    return {"zero": zero, **kernel_ridge.fit(rows, np.log(values - zero), weights)}


def _apply_kernel_of_logs(parameters: Parameters, rows: Array) -> Array:
    return np.asarray(np.exp(kernel_ridge.apply(parameters, rows)) + parameters["zero"])


def _has_features(version: Version, given: GivenLabels) -> bool:
    return bool(version.column(Field.FEATURES))


def _has_columns(version: Version, given: GivenLabels) -> bool:
    """Tell whether the models see the features' own columns, and not directions among them."""
    return _has_features(version, given) and not is_projected(version)


def _has_directions(version: Version, given: GivenLabels) -> bool:
    return _has_features(version, given) and is_projected(version)


def _is_more_than_a_table(version: Version, given: GivenLabels) -> bool:
    return _has_directions(version, given) or bool(version.column(Field.DESCRIBED))


def _suits_table_models(version: Version, given: GivenLabels) -> bool:
    is_enough = len(given.slots) >= _TABLE_LABELS and len(given.classes) <= _TREE_CLASSES
    return is_enough and _has_columns(version, given)


def _suits_logs(version: Version, given: GivenLabels) -> bool:
    is_positive = np.min(np.asarray(given.values)) > 1e-6 * given.scale()[0] > 0
    is_skewed = np.mean(given.standardised() ** 3) > _SKEWED
    return bool(is_positive and is_skewed and _suits_table_models(version, given))


def _suits_boosting(version: Version, given: GivenLabels) -> bool:
    return len(given.slots) >= 2 * _TABLE_LABELS and _suits_table_models(version, given)


def _suits_surroundings(version: Version, given: GivenLabels) -> bool:
    classes = len(given.classes)
    least = max(_TREE_LABELS, _TREE_LABELS_A_CLASS * classes)
    return version.source == "edges" and classes <= _TREE_CLASSES and len(given.slots) >= least


def _suits_link_forest(version: Version, given: GivenLabels) -> bool:
    is_enough = len(given.slots) >= FEW_LABELS and len(given.classes) <= _FOREST_CLASSES
    return is_enough and not version.edge_schema.is_plain


def _suits_link_trees(version: Version, given: GivenLabels) -> bool:
    return _suits_surroundings(version, given) and not version.edge_schema.is_plain


def _suits_network(version: Version, given: GivenLabels) -> bool:
    return _has_features(version, given) and len(given.slots) >= NETWORK_LABELS


def _never(version: Version, given: GivenLabels) -> bool:
    return False


_fit_logistic = partial(_self_train, linear.fit_logistic)
_fit_centroids = partial(_self_train, linear.fit_centroids)
_boost, _fit_network = partial(_fit_with, boosting), partial(_fit_with, network)
_Costly = partial(Model, is_costly=True)

_OF_BOTH = {
    "kernel": _Costly(_table, _fit_kernel, kernel_ridge.apply, _suits_table_models),
    "boosted": _Costly(_own, _boost, _apply_trees, _suits_boosting),
    "trees": _Costly(_surroundings, _boost, _apply_trees, _suits_surroundings, uses_nearby=True),
    "edge_trees": _Costly(_links, _boost, _apply_trees, _suits_link_trees),
    "network": Model(_own_and_diffused, _fit_network, network.apply, _suits_network),
}
CLASSIFIERS = {
    "linear_diffused": Model(_diffused, _fit_logistic, _apply_linear, _has_features),
    "centroids_diffused": Model(_diffused, _fit_centroids, _apply_linear, _has_features),
    "linear": Model(_own, _fit_logistic, _apply_linear, _has_directions),
    "centroids": Model(_own, _fit_centroids, _apply_linear, _has_directions),
    "logistic": Model(_own, _fit_plain_logistic, _apply_linear, _has_columns),
    "forest": _Costly(_table, _fit_forest, _forest_logits, _suits_table_models),
    "edge_forest": _Costly(_links, _fit_forest, _forest_logits, _suits_link_forest),
    SHARES: Model(_nothing, _fit_shares, _apply_linear, _never),  # `choice` knows when
    **_OF_BOTH,
}
REGRESSORS = {
    "linear_diffused": Model(_own_and_diffused, _fit_ridge, _apply_linear, _is_more_than_a_table),
    "ridge": Model(_unsquashed, _fit_ridge, _apply_linear, _has_columns),
    "forest": _Costly(_table, _fit_forest, forest.apply, _suits_table_models),
    "edge_forest": _Costly(_links, _fit_forest, forest.apply, _suits_link_forest),
    "kernel_log": _Costly(_table, _fit_kernel_of_logs, _apply_kernel_of_logs, _suits_logs),
    **_OF_BOTH,
}
