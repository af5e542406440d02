"""`export`: writing a version's predictions, and with `--matrices` its F, Y and W."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dist_lp.config.export import OutputOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import OptionError, StorageError, note
from dist_lp.execution.node_table import Found, looking_up
from dist_lp.execution.plan import EDGE_NODE_BYTES, NODE_BYTES
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.predictions import Predictions
from dist_lp.export.sheets import review_queue, write_sheet
from dist_lp.export.tables import Output, Partitions, write_arrays, write_table
from dist_lp.graph.blocks import entry_count, read_graph
from dist_lp.kernels.arrays import Array
from dist_lp.methods.base import Method
from dist_lp.methods.choice import method_of
from dist_lp.model.ordered import Ordered, Values, in_input_order, positions_of_slots
from dist_lp.model.selection import Selection
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given
from dist_lp.storage import zarr_table
from dist_lp.storage.rows import Ragged

_NAMES = ("scores", "labels", "graph")


def node_bytes(options: OutputOptions) -> int:
    """Return the memory that an export holds for every node."""
    if options.review is not None or options.join is not None:
        return NODE_BYTES
    return EDGE_NODE_BYTES if options.matrices else 0


def export(
    work: Work,
    version: Version,
    location: str,
    options: OutputOptions,
    reading: ReadOptions | None = None,
) -> int:
    """Write the predictions, and return the number of rows.

    `reading` says how to read the table to join, if not as the store's inputs were read.
    """
    Output(location).check()
    out = guarded(
        work.store,
        work.runtime,
        location,
        inputs={"the table to join": options.join},
        sheet=options.review is not None,
        force=options.force,
    )
    out = replace(out, spreadsheet=options.spreadsheet)
    try:
        work.scratch()
    except StorageError as error:
        note(f"The workers have no scratch space, so this process exports alone. {error}")
        with closing(Runtime(work.plan.threads, work.plan.budget)) as alone:
            return _export(replace(work, runtime=alone), version, out, options, reading)
    return _export(work, version, out, options, reading)


def _export(
    work: Work, version: Version, out: Output, options: OutputOptions, reading: ReadOptions | None
) -> int:
    def finished(rows: Partitions) -> Partitions:
        if options.join is not None:
            from dist_lp.export.join import join

            rows = join(work, version, rows, options.join, reading or version.reading, out)
        return rows.then(as_given(version))

    method, add_arrays = method_of(version), None
    if options.matrices:
        options = _beside_matrices(method, options, out.suffix)
        add_arrays = partial(_write_matrices, work, version)
    predictions = Predictions(method, options)
    if options.review is not None:
        queue = review_queue(work, method, options.review, options)
        return write_sheet(finished(Partitions.of([queue])), out)
    with predictions.partitions(work) as rows:
        return write_table(finished(rows), out, add_arrays)


def _beside_matrices(method: Method, options: OutputOptions, suffix: str) -> OutputOptions:
    """Return the options of the table that goes with the matrices: it has one row for each node."""
    if suffix != ".zarr":
        raise OptionError("--matrices adds arrays to a Zarr export. End the name with .zarr.")
    if not method.has_scores:
        method.refuse("export --matrices")
    if method.has_one_class:
        return options
    if (options.top or 1) > 1:
        raise OptionError(
            "Beside --matrices, a multi-label export has one row for each node, with its best "
            "label. Leave out --top: the array `scores` has all the labels."
        )
    return replace(options, top=1)


def _write_matrices(work: Work, version: Version, folder: str) -> Sequence[str]:
    """Add the arrays to a Zarr group, and return their names."""
    method = method_of(version)
    read = partial(_scores_and_labels, method)
    with in_input_order(work, version, read, 16 * len(method.classes)) as ordered:
        write_arrays(Partitions(ordered.read, ordered.ranges, work.runtime), folder)
    for name in _NAMES[:2]:
        zarr_table.set_attributes(folder, name, {"classes": list(method.classes)})
    write_graph_arrays(work, version, folder)
    return _NAMES


def write_graph_arrays(work: Work, version: Version, folder: str) -> None:
    row_bytes = 8 + 24 * entry_count(version) / version.nodes  # twice the mean, for the hubs
    columns = partial(_columns, version)
    with (
        positions_of_slots(work, version, "export") as positions,
        looking_up(work, "export", positions, columns, len(version.blocks)) as found,
        in_input_order(work, version, partial(_graph_rows, found), row_bytes) as ordered,
    ):
        entries = Partitions(partial(_entries, ordered), ordered.ranges, work.runtime)
        starts = write_arrays(entries, folder)
        write_arrays(replace(entries, read=partial(_row_ends, ordered, starts)), folder)
    zarr_table.set_attributes(folder, "graph", {"shape": [version.nodes] * 2})


def _scores_and_labels(method: Method, rows: Selection) -> Values:
    return {"scores": method.scores(rows), "labels": method.seeds(rows)}


def _columns(version: Version, block: int) -> Array:
    return read_graph(version, block, keep=False).indices


def _graph_rows(positions: Found, rows: Selection) -> Values:
    from scipy.sparse import csr_array

    assert rows.block is not None
    graph = read_graph(rows.version, rows.block, keep=False)
    arrays = graph.values.astype(float), positions(rows.block, graph.indices), graph.indptr
    matrix = csr_array(arrays, (len(rows), rows.version.nodes))
    matrix.sort_indices()
    return {"graph": Ragged(matrix.indptr, matrix.indices.astype(np.int32), matrix.data)}


def _entries(ordered: Ordered, number: int) -> Mapping[str, Array]:
    graph: Any = ordered.read(number)["graph"]
    return {"graph/indices": graph.entries, "graph/data": graph.weights}


def _row_ends(ordered: Ordered, starts: Array, number: int) -> Mapping[str, Array]:
    graph: Any = ordered.read(number)["graph"]
    return {"graph/indptr": graph.offsets[1 if number else 0 :] + starts[number]}
