"""`pu`, and `recompute` on its versions: storing the rows and their graph, to be labelled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.fields import flag
from dist_lp.config.propagation import AUTO, SolveOptions
from dist_lp.config.pu import PUOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import OptionError, warn
from dist_lp.execution.plan import RESERVE, Shape
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.kernels.matrices import stack
from dist_lp.methods.pu.shards import Sharding
from dist_lp.methods.pu.split import known_slots, with_own_ids
from dist_lp.model.nodes import input_order, slots_in_order
from dist_lp.model.version import Version
from dist_lp.neighbours.build import EXACT_ROWS
from dist_lp.neighbours.layout import lay_out
from dist_lp.neighbours.source import FeatureSource, stored_features
from dist_lp.operations import fit, model
from dist_lp.operations.pu.inputs import PUInputs, as_given, read_pu_inputs
from dist_lp.operations.pu.labelling import label
from dist_lp.operations.session import Session, require_kind, stored_shape
from dist_lp.operations.texts import embed_all, text_bytes
from dist_lp.readers.locations import fingerprint
from dist_lp.readers.reader import Features

_RESERVE = RESERVE + 70_000_000  # POT and scikit-learn are loaded too
_NODE_BYTES = 80  # a row's rank, place in the split, vote, shard, share and scores
_OF_THE_GRAPH = ("scale", "k", "search", "block_rows")


def fit_pu(session: Session, inputs: PUInputs, options: Mapping[str, Any]) -> Version:
    asked = asked_options(options)
    _check_method(asked, options, on_edges=inputs.edges is not None)
    settled = asked.settled()
    with session.reader(ReadOptions.pick(options)) as reader:
        with session.progress.phase("read"):
            read, apart = read_pu_inputs(reader, inputs, settled)
        work = _plan(session, read, settled, reader.options)
        if apart is not None:
            work.plan.require(8 * apart.nbytes, "Holding the positives for --method gw")
        with session.writing(work, resume=_identity(inputs, settled, reader.options)) as work:
            if isinstance(read.source, Features):
                source, texts = embed_all(work, read.source, reader.options)
                version = texts.into(fit.with_source(_lay_out(work, source, settled), source))
                del source
            else:
                version, texts = fit.store_graph(work, read, reader.options)
                version = version.without_columns("component")
            if apart is not None:
                version = version.with_arrays(work.draft, apart=stack(list(apart.batches(2**16))))
            own_table, reading = inputs.positives is not None, reader.options.inherited()
            version = replace(version, kind="pu", reading=reading, own_table=own_table)
            known = slots_in_order(work, version, read.positions)
            accounts = fit.input_facts(reader, read, version)
            del read
            reader.close()
            version, facts = label(work, version, known, asked)
            facts |= {**texts.facts, "inputs": accounts}
            return session.commit(work, version, {"operation": "pu", **facts})


def asked_options(options: Mapping[str, Any]) -> PUOptions:
    """Texts are weighed against the other columns as they are read, and scaling would undo that."""
    return PUOptions.pick({"scale": "none", **options} if options.get("text_column") else options)


def recompute_pu(
    session: Session, keep_graph: bool, overrides: Mapping[str, Any], base: Version
) -> Version:
    """`overrides` replace the options that were given; the rest follow the method."""
    require_kind(base, "pu", "This")
    asked = base.pu_asked.changed(overrides)
    _check_method(asked, overrides, on_edges=base.source == "edges")
    settled = asked.settled()
    if base.array_names("apart") and asked.method != "gw":
        raise OptionError(
            "The store's positives have columns of their own, which only --method gw can use. "
            "For another method, run `dist-lp pu` again."
        )
    if keep_graph:
        _check_same_graph(base.pu, settled)
        work = session.plan(for_pu(stored_shape(base)), base.block_rows)
    else:
        size = int(base.slots * stored_shape(base).row_bytes)
        work = session.plan(_shape(base.slots, size, settled), asked.block_rows)
    with session.writing(work, base.number) as work:
        version, known = with_own_ids(work.draft, base), known_slots(base)
        if keep_graph:
            results = dict.fromkeys([*base.array_names("forest_"), "shards"])
            version = version.without_columns("spread", "vote", "shard", "share")
            version = replace(version.with_arrays(work.draft, **results), forest_ratio=0.0)
        else:
            version, known = rebuild(work, version, known, settled)
        version, facts = label(work, version, known, asked)
        return session.commit(work, version, {"operation": "recompute", **facts}, base.number)


def rebuild(work: Work, old: Version, known: Array, options: PUOptions) -> tuple[Version, Array]:
    """Lay the nodes out anew, and return the slots to which the `known` ones have moved."""
    if old.source == "edges":
        given = as_given(known)
        version = model.rebuild(work, old, given, None)[0].without_columns("component")
    else:
        version = _lay_out(work, stored_features(work, old), options)
    version = version.with_arrays(work.draft, apart=old.array("apart"))
    moved = input_order(version)[np.isin(input_order(old), known)]
    return replace(model.with_settings_of(old, version), kind="pu"), moved


def for_pu(shape: Shape) -> Shape:
    """Add to a shape the memory that scoring holds."""
    return replace(shape, reserve=_RESERVE, node_bytes=_NODE_BYTES)


def _check_method(asked: PUOptions, given: Mapping[str, Any], *, on_edges: bool) -> None:
    """Refuse a method that cannot be used, and warn of `given` options that have no effect."""
    if on_edges and not asked.propagates:
        raise OptionError(
            f"--method {asked.method} compares rows of features, and takes no --edges. "
            "Leave out --method, or --edges."
        )
    unused = [flag(name) for name in asked.unused(on_edges) if name in given]
    if unused:
        cause = "--edges" if on_edges else f"--method {asked.method}"
        warn(f"With {cause}, these have no effect: {', '.join(unused)}.")


def _check_same_graph(old: PUOptions, new: PUOptions) -> None:
    names = _OF_THE_GRAPH if new.propagates else ("scale", "block_rows")
    changed = [flag(name) for name in names if getattr(old, name) != getattr(new, name)]
    if changed or (new.propagates and not old.propagates):
        what = changed[0] if changed else "graph"
        raise OptionError(
            f"--method {new.method} with these options needs another {what} than the store has. "
            "Leave out --keep-graph."
        )


def _plan(session: Session, read: fit.Read, options: PUOptions, reading: ReadOptions) -> Work:
    """Plan the memory, and refuse a shard that cannot fit before any work is done."""
    source, known = read.source, len(read.positions)
    later = text_bytes(read.features, reading.embedder)
    if not isinstance(source, Features):
        solve = SolveOptions(method=AUTO) if read.described else SolveOptions()
        shape = replace(fit.shape_of(read, read.graph, solve), loaded_later=later)
        return session.plan(for_pu(shape), options.block_rows)
    shape = replace(_shape(source.rows, source.nbytes, options), loaded_later=later)
    work = session.plan(shape, options.block_rows)
    if options.method != "knn":
        counts = max(source.rows - known, 1), max(known, 1)
        Sharding.plan(work.plan, options, counts, source.nbytes // source.rows)
    return work


def _shape(rows: int, size: int, options: PUOptions) -> Shape:
    lists = 32 * options.graph().neighbours(rows) * options.propagates
    return for_pu(Shape(rows, 72 + lists + size / rows))


def _identity(inputs: PUInputs, options: PUOptions, reading: ReadOptions) -> Any:
    """Return what tells this job's graph from any other, or None if an input is only in memory."""
    digests = ["" if source is None else fingerprint(source) for source in vars(inputs).values()]
    return None if None in digests else ["pu", digests, options.to_dict(), reading.to_dict()]


def _lay_out(work: Work, source: FeatureSource, options: PUOptions) -> Version:
    """Store the rows: with their graph if the method spreads scores, else just fit for queries."""
    graph = options.graph()
    if options.propagates:
        version = model.feature_graph(work, source, graph, model.resumed(work))
    else:
        cells = {"auto": source.rows > EXACT_ROWS, "exact": False, "approx": True}[graph.search]
        k = graph.neighbours(source.rows)
        version = lay_out(work, source, graph, k, cells)
        search = replace(version.search, k=k, method="approx" if cells else "exact")
        version = replace(version, search=search)
    return replace(version, built_slots=version.slots)
