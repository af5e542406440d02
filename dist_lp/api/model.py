"""The models of `fit` and of `fit_pu`."""

from typing import Any, Unpack

import numpy as np

from dist_lp.api import keywords
from dist_lp.api.signatures import with_options
from dist_lp.api.stored import StoredModel
from dist_lp.config.calls import HoldOutOptions
from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.results import Summary

_GRAPH_ENTRY_BYTES = 48  # while an entry is put in input order


class Model(StoredModel):
    """A graph, its given labels and their scores. `dist_lp.fit` and `dist_lp.open` make one.

    A method that changes something applies the change to the store's newest version, stores
    the result as one new version, moves the model to it, and returns a summary.
    """

    @property
    def classes(self) -> list[Any]:
        """The labels that were given, sorted: the column order of `scores()`."""
        from dist_lp.methods.choice import method_of

        return list(method_of(self._version).classes)

    def ids(self) -> Array:
        """Return the ids in input order: the row order of `scores()` and `graph()`."""
        from dist_lp.ids import to_numpy
        from dist_lp.model.nodes import ordered_ids

        return np.array(to_numpy(ordered_ids(self._version)))

    def scores(self) -> Any:
        """Return F, nodes by classes, as a Dask array."""
        from dist_lp.api import lazy

        return lazy.scores(self._version, self._room())

    def edges(self) -> Any:
        """Return each edge once, as a Dask DataFrame: source, target, weight."""
        from dist_lp.api import lazy

        return lazy.edges(self._version)

    def graph(self) -> Sparse:
        """Return W as a SciPy CSR matrix. Refused if it exceeds the memory budget."""
        from scipy.sparse import csr_matrix

        from dist_lp.graph.from_edges import StoredEdges

        stored = StoredEdges.of(self._version)
        with self._session({}) as session:
            session.reading(self._version).plan.require_in_all(
                2 * stored.count * _GRAPH_ENTRY_BYTES, "The graph as one matrix"
            )
        parts = map(stored.of_block, self._version.blocks)
        sources, targets, weights = map(np.concatenate, zip(*parts, strict=True))
        upper = csr_matrix(
            (weights.astype(float), (sources, targets)), shape=(len(stored.ids),) * 2
        )
        return upper + upper.T

    @with_options
    def update(
        self,
        *,
        add_labels: Any = None,
        remove_labels: Any = None,
        add_nodes: Any = None,
        remove_nodes: Any = None,
        add_edges: Any = None,
        remove_edges: Any = None,
        ids: Any = None,
        prior_scores: Any = None,
        **options: Unpack[keywords.Update],
    ) -> Summary:
        """Apply any mix of changes, removals first. `ids` names the rows of `add_nodes`."""
        changes = {
            "add_labels": add_labels,
            "remove_labels": remove_labels,
            "add_nodes": add_nodes,
            "remove_nodes": remove_nodes,
            "add_edges": add_edges,
            "remove_edges": remove_edges,
            "ids": ids,
            "prior_scores": prior_scores,
        }
        return self._update(changes, options)

    @with_options
    def add_labels(self, labels: Any, **options: Unpack[keywords.Update]) -> Summary:
        """Label nodes. A node that has a label gets this one in its place."""
        return self.update(add_labels=labels, **options)

    @with_options
    def remove_labels(self, ids: Any, **options: Unpack[keywords.Update]) -> Summary:
        """Take the given labels off these nodes."""
        return self.update(remove_labels=ids, **options)

    @with_options
    def add_nodes(
        self, features: Any, ids: Any = None, **options: Unpack[keywords.Update]
    ) -> Summary:
        """Add rows of features. Without ids they continue the numbering."""
        return self.update(add_nodes=features, ids=ids, **options)

    @with_options
    def remove_nodes(self, ids: Any, **options: Unpack[keywords.Update]) -> Summary:
        """Remove nodes, with their labels and edges. Their neighbours find new ones."""
        return self.update(remove_nodes=ids, **options)

    @with_options
    def add_edges(self, edges: Any, **options: Unpack[keywords.Update]) -> Summary:
        """Add edges, and any new nodes that they name, to a store of edges."""
        return self.update(add_edges=edges, **options)

    @with_options
    def remove_edges(self, edges: Any, **options: Unpack[keywords.Update]) -> Summary:
        """Remove edges from a store of edges. Their nodes stay."""
        return self.update(remove_edges=edges, **options)

    @with_options
    def recompute(
        self,
        keep_graph: bool = False,
        *,
        prior_scores: Any = None,
        **options: Unpack[keywords.Recompute],
    ) -> Summary:
        """Start from zero, from the stored inputs. Options of `fit` replace the stored ones."""
        return self._recompute(keep_graph, prior_scores, options)

    @with_options
    def tune(self, apply: bool = False, **options: Unpack[keywords.HoldOut]) -> Summary:
        """Choose the method, α, k and the weights by hold-out: see the summary's `options`.

        With `apply`, tune the store's newest version, store the choice, and move to it.
        """
        from dist_lp.operations.recompute import tune

        folds = HoldOutOptions.pick(options).folds
        with self._session(options) as session:
            if not apply:
                return Summary(tune(session, self._version, False, folds)[1])
            self._version, findings = session.on_latest(
                lambda base: tune(session, self._alike(base), True, folds)
            )
        return Summary(findings)


class PUModel(StoredModel):
    """One version of a store made by PU learning."""

    @property
    def prior(self) -> float | None:
        """The share of positives among the unlabelled rows: as given, or as estimated.

        None if the data do not pin it down. The rows then have scores, and no labels.
        """
        prior = self._version.summary["prior"]
        return None if prior is None else float(prior)

    @property
    def prior_interval(self) -> tuple[float, float] | None:
        """Where an estimated prior may lie. None if the prior was given."""
        interval = self._version.summary["prior_interval"]
        return None if interval is None else (interval[0], interval[1])

    @with_options
    def update(
        self,
        *,
        add_positives: Any = None,
        remove_positives: Any = None,
        add_negatives: Any = None,
        remove_negatives: Any = None,
        add_labels: Any = None,
        remove_labels: Any = None,
        add_nodes: Any = None,
        remove_nodes: Any = None,
        add_edges: Any = None,
        remove_edges: Any = None,
        ids: Any = None,
        **options: Unpack[keywords.Update],
    ) -> Summary:
        """Apply any mix of changes as one new version, removals first.

        The positives and negatives are ids, of stored rows or of new ones. `add_labels` gives
        both, as 1 and 0, such as in a filled sheet. `ids` names the rows of `add_nodes`.
        """
        changes = {
            "add_positives": add_positives,
            "remove_positives": remove_positives,
            "add_negatives": add_negatives,
            "remove_negatives": remove_negatives,
            "add_labels": add_labels,
            "remove_labels": remove_labels,
            "add_nodes": add_nodes,
            "remove_nodes": remove_nodes,
            "add_edges": add_edges,
            "remove_edges": remove_edges,
            "ids": ids,
        }
        return self._update(changes, options)

    @with_options
    def recompute(
        self, keep_graph: bool = False, **options: Unpack[keywords.RecomputePU]
    ) -> Summary:
        """Start from zero, from the stored rows. Options of `fit_pu` replace those given before."""
        return self._recompute(keep_graph, None, options)
