"""`fit_pu`, and the model that it returns."""

import os
from functools import partial
from typing import Any, Unpack

from dist_lp.api import keywords
from dist_lp.api.signatures import with_options
from dist_lp.api.stored import StoredModel
from dist_lp.config.resources import Resources
from dist_lp.operations.session import open_session
from dist_lp.results import Summary
from dist_lp.storage.store import Store


class PUModel(StoredModel):
    """One version of a store made by PU learning."""

    @property
    def prior(self) -> float:
        """The share of positives among the unlabelled rows: as given, or as estimated."""
        return float(self._version.summary["prior"])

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
        add_nodes: Any = None,
        remove_nodes: Any = None,
        add_edges: Any = None,
        remove_edges: Any = None,
        ids: Any = None,
        **options: Unpack[keywords.Update],
    ) -> Summary:
        """Apply any mix of changes as one new version, removals first.

        The positives are ids, of stored rows or of new ones. `ids` names the rows of `add_nodes`.
        """
        from dist_lp.operations.pu.update import update_pu

        inputs = {
            "add_positives": add_positives,
            "remove_positives": remove_positives,
            "add_nodes": add_nodes,
            "remove_nodes": remove_nodes,
            "add_edges": add_edges,
            "remove_edges": remove_edges,
            "ids": ids,
        }
        given = {name: source for name, source in inputs.items() if source is not None}
        with self._session(options, given.values()) as session:
            return self._move_to(session.on_latest(partial(update_pu, session, given, options)))

    @with_options
    def recompute(
        self, keep_graph: bool = False, **options: Unpack[keywords.RecomputePU]
    ) -> Summary:
        """Start from zero, from the stored rows. Options of `fit_pu` replace those given before."""
        from dist_lp.operations.pu.fit import recompute_pu

        with self._session(options) as session:
            change = partial(recompute_pu, session, keep_graph, options)
            return self._move_to(session.on_latest(change))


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
    **options: Unpack[keywords.FitPU],
) -> PUModel:
    """Find the positives among unlabelled rows, and store the result as a new version.

    Give `positives` and `unlabelled`, or else `positive_ids` with `features`, `edges` or both.
    The options are the flags of `dist-lp pu`, such as `prior=0.4` or `method="lap"`.
    """
    from dist_lp.operations.pu import fit as pipeline
    from dist_lp.operations.pu.inputs import PUInputs

    resources = Resources.pick(options)
    inputs = PUInputs(positives, unlabelled, features, positive_ids, edges, nodes)
    opened = Store(store)
    with open_session(opened, resources, vars(inputs).values()) as session:
        return PUModel(pipeline.fit_pu(session, inputs, options), resources)
