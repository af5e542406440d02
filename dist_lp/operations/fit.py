"""`fit` and `pu`: source, graph, method, commit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dist_lp.config.reading import ReadOptions
from dist_lp.execution.plan import NODE_BYTES, Shape, edge_node_bytes
from dist_lp.execution.work import Work
from dist_lp.graph.links import edge_count, link_bytes
from dist_lp.methods.base import Method
from dist_lp.methods.choice import method_of
from dist_lp.methods.given import make_given
from dist_lp.model.nodes import slots_in_order
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import AddedLabels, OnRefit
from dist_lp.operations.features import text_bytes, with_default_embedder
from dist_lp.operations.graph import rescaled, store_graph
from dist_lp.operations.session import Session, resumed
from dist_lp.readers.inputs import Inputs, Read
from dist_lp.readers.reader import Edges
from dist_lp.readers.sources import fingerprint
from dist_lp.readers.table import account_facts
from dist_lp.storage.store import Store


def blank_version(store: Store, kind: str, inputs: Inputs, options: Mapping[str, Any]) -> Version:
    """Return a version without nodes, which has the options of a fit with their defaults."""
    options = {name: value for name, value in options.items() if value is not None}
    source = "features" if inputs.edges is None else "edges"
    version = method_of(Version(store, 0, kind=kind, source=source)).with_options(options)
    return replace(version, reading=ReadOptions.pick(options))


def fit(session: Session, blank: Version, inputs: Inputs, on_refit: OnRefit = "refuse") -> Version:
    """Store what `blank`'s method learns from `inputs`, as the next version.

    `on_refit` says what becomes of labels that `update` gave the store, and that `inputs` lack.
    """
    with session.reader(blank.reading) as reader:
        with session.progress.phase("read"):
            read = method_of(blank).read(reader, inputs)
        reading = with_default_embedder(session.runtime, read.features, reader.options)
        blank = replace(blank, graph=read.graph, reading=reading)
        added = AddedLabels.lacking(session.store, blank, read.labels, on_refit)
        work = _plan(session, method_of(blank), read)
        with session.writing(work, resume=_identity(blank, inputs, added)) as work:
            begun = resumed(work)
            version, facts = store_graph(work, blank, read, begun)
            version = replace(version, reading=blank.reading.inherited())
            if begun is not None:
                version = method_of(version).resumed_from(begun)
            version = method_of(version).with_own_inputs(work, read)
            slots = slots_in_order(work, version, read.positions)
            given = make_given(slots, read.labels.labels, read.labels.weights)
            added = added.of_nodes(version)
            given = added.beside(version, given)
            if read.prior is not None:
                version, given = method_of(version).with_prior(work, given, read.prior)
            repeats = 0
            if isinstance(read.source, Edges):
                repeats = read.source.count - edge_count(version)
            facts["inputs"] = account_facts(reader.accounts, {"edges": ("repeated", repeats)})
            del read
            reader.close()  # the method needs its memory
            version = added.recorded(work.draft, version)
            version, given = rescaled(work, version, given)
            version, learned = method_of(version).fit(work, given)
            operation = method_of(version).command
            return session.commit(work, version, {"operation": operation, **learned, **facts})


def _plan(session: Session, method: Method, read: Read) -> Work:
    source, version = read.source, method.version
    row_bytes = 32.0 + method.row_bytes(read)
    if isinstance(source, Edges):
        row_bytes += 2 * link_bytes(source.schema) * source.count / source.nodes
        row_bytes += (24 * source.count + source.id_bytes) / source.nodes
        row_bytes += read.described[0].nbytes / source.nodes if read.described else 0
        node_bytes = edge_node_bytes(session.runtime.is_local)
        if read.prior or read.described:
            node_bytes = NODE_BYTES
        shape = Shape(source.nodes, row_bytes, node_bytes=node_bytes)
    else:
        lists = 32 * version.graph.neighbours(source.rows) if method.needs_graph else 0
        shape = Shape(source.rows, row_bytes + lists + source.nbytes / source.rows)
    shape = replace(shape, loaded_later=text_bytes(read.features, version.reading.embedder))
    work = session.plan(method.with_needs(shape), version.graph.block_rows)
    method.check_plan(work.plan, read)
    return work


def _identity(blank: Version, inputs: Inputs, added: AddedLabels) -> Any:
    """Return what tells this fit from any other, or None if an input is only in memory."""
    digests = ["" if source is None else fingerprint(source) for source in vars(inputs).values()]
    if None in digests:
        return None
    return [blank.kind, digests, blank.options, blank.reading.to_dict(), added.origin]
