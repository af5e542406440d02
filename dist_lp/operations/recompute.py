"""`recompute`: the pipeline again from zero, with a version's own inputs as its source."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dist_lp.config.fields import flag
from dist_lp.errors import OptionError
from dist_lp.execution.plan import Shape
from dist_lp.methods.base import Facts, Method
from dist_lp.methods.choice import method_of
from dist_lp.model.version import Version
from dist_lp.operations.graph import rebuild
from dist_lp.operations.prior import begin_prior
from dist_lp.operations.session import Session, require_kind, resumed
from dist_lp.readers.reader import Scores
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.table import account_facts


def recompute(
    session: Session, kind: str, keep_graph: bool, prior_scores: Any, options: Mapping[str, Any]
) -> Version:
    """`options` override the stored ones, and so do any `prior_scores`."""
    return session.on_latest(partial(_recompute, session, kind, keep_graph, prior_scores, options))


def _recompute(
    session: Session,
    kind: str,
    keep_graph: bool,
    prior_scores: Any,
    options: Mapping[str, Any],
    base: Version,
) -> Version:
    require_kind(base, kind, "This model")
    stored = method_of(base)
    prior, inputs = _read_prior(session, base, prior_scores)
    cleared = replace(stored, version=stored.without_results())
    method = method_of(method_of(cleared.with_options(options)).without_results())
    _check_graph(stored, method, keep_graph)
    version, given = method.version, stored.given
    row_bytes = base.row_bytes()
    if base.source == "features" and method.needs_graph and not keep_graph:
        row_bytes += 32 * version.graph.neighbours(base.slots)
    shape = method.with_needs(Shape(base.slots, row_bytes))
    work = session.plan(shape, base.block_rows if keep_graph else version.graph.block_rows)
    identity = ["recompute", base.number, base.created, keep_graph, version.options]
    with session.writing(work, base.number, None if prior else identity) as work:
        begun = resumed(work)
        if not keep_graph:
            version, given = rebuild(work, version, given, begun)
        version = method_of(version).resumed_from(begun)
        if prior is not None:
            version, given = begin_prior(work, version, given, prior)
        version, facts = method_of(version).fit(work, given)
        return session.commit(
            work, version, {"operation": "recompute", **facts, **inputs}, base.number
        )


def _read_prior(session: Session, base: Version, source: Any) -> tuple[Scores | None, Facts]:
    if source is None:
        return None, {}
    with session.reader(base.reading, base) as reader:
        scores = reader.scores(source, row_ids=Nodes.of_store(base))
        return scores, {"inputs": account_facts(reader.accounts)}


def _check_graph(stored: Method, method: Method, keep_graph: bool) -> None:
    """Refuse options that need another graph than the store can give."""
    base, graph = stored.version, method.version.graph
    old = replace(base.graph, seed=graph.seed)
    changed = [name for name in graph.names() if getattr(graph, name) != getattr(old, name)]
    if keep_graph:
        if method.needs_graph and not stored.needs_graph:
            raise OptionError(
                "This method needs a graph, and the store has none. Leave out --keep-graph."
            )
        for name in changed:
            if method.needs_graph or name not in ("k", "search"):
                raise OptionError(
                    f"{flag(name)} changes the graph. Leave it out, or leave out --keep-graph."
                )
    if "duplicates" in changed and base.source == "edges":
        raise OptionError("The store holds each edge once. For another --duplicates, fit again.")
    if base.reading.distances and {"k", "weights", "gamma"} & set(changed):
        raise OptionError(
            "The store holds the weights that its --distances became, and not the distances. "
            "For another --k, --weights or --gamma, fit again."
        )
