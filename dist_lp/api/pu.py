"""`fit_pu`, and the model that it returns."""

import os
from typing import Any, Unpack

from dist_lp.api import keywords
from dist_lp.api.signatures import with_options
from dist_lp.api.stored import StoredModel, fitted
from dist_lp.results import Summary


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


@with_options
def fit_pu(
    store: str | os.PathLike[str],
    *,
    positives: Any = None,
    unlabelled: Any = None,
    features: Any = None,
    edges: Any = None,
    nodes: Any = None,
    positive_ids: Any = None,
    negative_ids: Any = None,
    force: bool = False,
    **options: Unpack[keywords.FitPU],
) -> PUModel:
    """Find the positives among unlabelled rows, and store the result as a new version.

    Give `positives` and `unlabelled`, or else `positive_ids` with `features`, `edges` or both.
    `negative_ids` are rows that are known not to be positive. The options are the flags of
    `dist-lp pu`, such as `prior=0.4` or `method="lap"`. With `force`, the fit may drop known
    positives and negatives that came from `update`.
    """
    from dist_lp.readers.inputs import Inputs, labelled_table

    if positive_ids is None and positives is None:
        positive_ids = labelled_table(features, nodes, options)
    inputs = Inputs.of_positives(
        positives, unlabelled, features, edges, nodes, positive_ids, negative_ids
    )
    return PUModel(*fitted(store, "pu", inputs, force, options))
