"""`recompute` and `tune`: the pipeline again, with a version's own inputs as its source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dist_lp.config.fields import flag
from dist_lp.errors import OptionError
from dist_lp.execution.plan import Shape, edge_node_bytes
from dist_lp.methods.base import Facts, Method
from dist_lp.methods.choice import method_of
from dist_lp.model.fields import Field
from dist_lp.model.version import Version
from dist_lp.operations.graph import rebuild
from dist_lp.operations.session import Session, resumed
from dist_lp.operations.versions import heading
from dist_lp.readers.reader import Scores
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.table import account_facts

_TUNED_LIST_BYTES = 32 * 20  # for each node, at the largest k


def recompute(
    session: Session, base: Version, keep_graph: bool, prior_scores: Any, options: Mapping[str, Any]
) -> Version:
    """Commit the version after `base`. `options` override its own, and so do `prior_scores`."""
    version = _with_options(base, options)
    facts: Facts = {"operation": "recompute"}
    if prior_scores is None:
        return _learn_again(session, base, version, keep_graph, None, facts)
    with session.reader(base.reading, base) as reader:
        prior = reader.scores(prior_scores, row_ids=Nodes.of_store(base))
        facts["inputs"] = account_facts(reader.accounts)
        return _learn_again(session, base, version, keep_graph, prior, facts)


def tune(session: Session, base: Version, apply: bool, folds: int | None) -> tuple[Version, Facts]:
    """Return the version after `base` if the best options are applied, and the findings."""
    lists = _TUNED_LIST_BYTES if base.source == "features" else 0
    work = session.plan(Shape(base.slots, base.row_bytes() + lists), base.block_rows)
    if apply or base.column(Field.FEATURES) or not base.edge_schema.is_plain:
        with session.trying(work, base) as work:
            findings = method_of(base).tune(work, folds)
    else:  # nothing is written, so the store may be read-only
        findings = method_of(base).tune(work, folds)
    if apply:
        version = replace(_with_options(base, findings["options"]), tuned=list(findings["options"]))
        keep_graph = version.graph == base.graph
        base = _learn_again(session, base, version, keep_graph, None, {"operation": "tune"})
    return base, {**heading(base), "applied": apply, **findings}


def _with_options(base: Version, options: Mapping[str, Any]) -> Version:
    stored = method_of(base)
    return stored.on(stored.without_results()).with_options(options)


def _learn_again(
    session: Session,
    base: Version,
    version: Version,
    keep_graph: bool,
    prior: Scores | None,
    facts: Facts,
) -> Version:
    """`version` is `base` without results, and with the new options."""
    stored, method = method_of(base), method_of(version)
    _check_graph(stored, method, keep_graph)
    given, row_bytes = stored.given, base.row_bytes()
    if base.source == "features" and method.needs_graph and not keep_graph:
        row_bytes += 32 * version.graph.neighbours(base.slots)
    shape = Shape(base.slots, row_bytes)
    has_only_edges = not (prior or base.column(Field.FEATURES) or base.column(Field.PRIOR))
    if has_only_edges and not session.runtime.is_local:
        shape = replace(shape, node_bytes=edge_node_bytes(is_local=False))
    shape = method.with_needs(shape)
    work = session.plan(shape, base.block_rows if keep_graph else version.graph.block_rows)
    identity = [facts["operation"], base.number, base.created, keep_graph, version.options]
    with session.writing(work, base.number, None if prior else identity) as work:
        begun = resumed(work)
        if not keep_graph:
            version, given = rebuild(work, version, given, begun)
        if begun is not None:
            version = method_of(version).resumed_from(begun)
        if prior is not None:
            version, given = method_of(version).with_prior(work, given, prior)
        version, learned = method_of(version).fit(work, given)
        return session.commit(work, version, facts | learned, base.number)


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
