"""`recompute`: solve a stored model again from zero, with the same or other options."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.config.propagation import GraphOptions, SolveOptions
from dist_lp.errors import OptionError
from dist_lp.execution.plan import Shape
from dist_lp.model.nodes import ordered_ids
from dist_lp.model.records import Learned, Solution
from dist_lp.model.version import Version
from dist_lp.operations import model
from dist_lp.operations.fit import warn_of_feature_options
from dist_lp.operations.prior import begin_prior, with_prior_defaults
from dist_lp.operations.session import Session, require_kind
from dist_lp.propagation.labels import GivenLabels
from dist_lp.propagation.top import TOP_FIELDS
from dist_lp.readers.reader import Scores


def recompute(
    session: Session, keep_graph: bool, prior_scores: Any, options: Mapping[str, Any]
) -> Version:
    """`options` override the stored ones, and so do any `prior_scores`."""
    return session.on_latest(partial(_recompute, session, keep_graph, prior_scores, options))


def _recompute(
    session: Session,
    keep_graph: bool,
    prior_scores: Any,
    overrides: Mapping[str, Any],
    base: Version,
) -> Version:
    require_kind(base, "propagation", "This")
    prior = _read_prior(session, base, prior_scores)
    if prior is not None and not base.prior_classes:
        overrides = with_prior_defaults(overrides)
    merged = {**base.options, **overrides}
    graph, solve = GraphOptions.pick(merged), SolveOptions.pick(merged)
    given = GivenLabels.read(base)
    _check(base, graph, solve, given, keep_graph)
    if base.source == "edges":
        warn_of_feature_options(overrides)
    options = graph.to_dict() | solve.to_dict()
    version = base.without_columns("scores", *TOP_FIELDS)
    version = replace(version, graph=graph, solve=solve, solution=Solution(), learned=Learned())
    lists = 32 * graph.neighbours(base.slots) * (base.source == "features" and not keep_graph)
    shape = Shape(base.slots, base.row_bytes() + lists, loaded_later=model.library_bytes(solve))
    work = session.plan(shape, base.block_rows if keep_graph else graph.block_rows)
    identity = ["recompute", base.number, base.created, keep_graph, options]
    with session.writing(work, base.number, None if prior else identity) as work:
        begun = model.resumed(work)
        if keep_graph:
            version = begun or version
        else:
            version, given = model.rebuild(work, version, given, begun)
        if prior is not None:
            version, given = begin_prior(work, version, given, prior)
        version, facts = model.solve(work, version, given)
        return session.commit(work, version, {"operation": "recompute", **facts}, base.number)


def _read_prior(session: Session, base: Version, source: Any) -> Scores | None:
    if source is None:
        return None
    with session.reader(base.reading, base) as reader:
        return reader.scores(source, row_ids=ordered_ids(base))


def _check(
    base: Version, graph: GraphOptions, solve: SolveOptions, given: GivenLabels, keep_graph: bool
) -> None:
    old = replace(base.graph, seed=graph.seed)
    changed = [flag(name) for name in graph.names() if getattr(graph, name) != getattr(old, name)]
    if keep_graph and changed:
        raise OptionError(
            f"{changed[0]} changes the graph. Leave it out, or leave out --keep-graph."
        )
    if graph.duplicates != old.duplicates and base.source == "edges":
        raise OptionError("The store holds each edge once. For another --duplicates, fit again.")
    if base.reading.distances and (graph.k, graph.weights, graph.gamma) != (
        old.k,
        old.weights,
        old.gamma,
    ):
        raise OptionError(
            "The store holds the weights that its --distances became, and not the distances. "
            "For another --k, --weights or --gamma, fit again."
        )
    if solve.numeric != base.solve.numeric:
        raise OptionError("--numeric says how the labels are read. To change it, fit again.")
    if not solve.multi_label and (np.diff(given.slots) == 0).any():
        raise OptionError("Some nodes have several labels, so the store must stay --multi-label.")
