"""`export`: writing a version's predictions."""

from contextlib import closing
from dataclasses import replace
from functools import partial

from dist_lp.config.export import OutputOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import StorageError, note
from dist_lp.execution.plan import EDGE_NODE_BYTES, NODE_BYTES
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.export.guard import guarded
from dist_lp.export.matrices import beside_matrices, write_matrices
from dist_lp.export.predictions import Predictions
from dist_lp.export.sheets import review_queue, write_sheet
from dist_lp.export.tables import Output, Partitions, write_table
from dist_lp.methods.choice import method_of
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given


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
        options = beside_matrices(method, options, out.suffix)
        add_arrays = partial(write_matrices, work, version)
    predictions = Predictions(method, options)
    if options.review is not None:
        queue = review_queue(work, method, options.review, options)
        return write_sheet(finished(Partitions.of([queue])), out)
    with predictions.partitions(work) as rows:
        return write_table(finished(rows), out, add_arrays)
