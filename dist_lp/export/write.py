"""`export`: writing a version's predictions."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from dist_lp.config.export import OutputOptions
from dist_lp.config.reading import ReadOptions
from dist_lp.errors import OptionError, StorageError, warn
from dist_lp.execution.plan import EDGE_NODE_BYTES, NODE_BYTES
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.export.folders import write_arrays, write_parts
from dist_lp.export.matrices import NAMES, beside_matrices, write_matrices
from dist_lp.export.predictions import Predictions, empty_table
from dist_lp.export.sheets import review_queue
from dist_lp.export.tables import check_destination, is_parted, suffix_of, write_table
from dist_lp.methods.base import RecordBatch
from dist_lp.methods.choice import method_of
from dist_lp.model.version import Version
from dist_lp.operations.given_ids import as_given
from dist_lp.storage import zarr_table
from dist_lp.storage.exports import staged_folder
from dist_lp.storage.files import is_url
from dist_lp.storage.store import Store
from dist_lp.storage.upkeep import describe

_RECENT_VERSIONS = 8


def node_bytes(options: OutputOptions) -> int:
    """Return the memory that an export holds for every node."""
    if options.review is not None or options.join is not None:
        return NODE_BYTES
    return EDGE_NODE_BYTES if options.matrices else 0


def export(
    work: Work,
    version: Version,
    out: str,
    options: OutputOptions,
    reading: ReadOptions | None = None,
) -> int:
    """Write the predictions to `out`, and return the number of rows.

    Tasks write a folder. A single file, a joined table and a sheet pass through this process.
    `reading` says how to read the table to join, if not as the store's inputs were read.
    """
    check_destination(out)
    target, sheet = method_of(version), options.review is not None
    options = beside_matrices(target, options, suffix_of(out)) if options.matrices else options
    predictions = Predictions(target, options)
    check_not_an_input(work.store, out, version.number, sheet=sheet)
    try:
        work.scratch()
    except StorageError as error:
        warn(f"The workers have no scratch space, so this process exports alone. {error}")
        with closing(Runtime(work.plan.threads, work.plan.budget)) as alone:
            return export(replace(work, runtime=alone), version, out, options, reading)
    if not sheet and options.join is None and (is_parted(out) or suffix_of(out) == ".zarr"):
        return _export_folder(work, predictions, out, options)
    if options.review is None:
        tables = predictions.tables(work)
    else:
        tables = iter([review_queue(work, target, options.review, options)])
    if options.join is not None:
        from dist_lp.export.join import join

        tables = join(work, version, tables, options.join, reading or version.reading, out)
    tables = map(as_given(version), tables)
    return write_table(tables, out, spreadsheet=sheet or options.spreadsheet)


def _export_folder(work: Work, predictions: Predictions, out: str, options: OutputOptions) -> int:
    version, suffix = predictions.target.version, suffix_of(out)
    finish = as_given(version)
    with staged_folder(out, zarr=suffix == ".zarr") as folder:
        with predictions.by_range(work) as (read, ranges):
            read = partial(_finished, finish, read)
            if suffix != ".zarr":
                spreadsheet = options.spreadsheet
                return write_parts(work, folder, suffix, read, ranges, spreadsheet=spreadsheet)
            rows = int(write_arrays(work, folder, partial(_columns, read), ranges)[-1])
        if options.matrices:
            write_matrices(work, version, folder)
        columns = finish(empty_table(predictions.target, options)).column_names
        zarr_table.mark(folder, columns, NAMES if options.matrices else ())
    return rows


def _finished(
    finish: Callable[[RecordBatch], RecordBatch], read: Callable[[int], RecordBatch], number: int
) -> RecordBatch:
    return finish(read(number))


def _columns(read: Callable[[int], RecordBatch], number: int) -> dict[str, Any]:
    return zarr_table.named_columns(read(number))


def check_not_an_input(store: Store, out: str, *used: int, sheet: bool = False) -> None:
    """Refuse a file that a `used` version, the first, or one of the latest was read from.

    A `sheet` may replace the labels that an update has added, as in the round before.
    """
    if out == "-" or not (is_url(out) or os.path.exists(out)):
        return
    versions = store.versions()
    for version in {*used, versions[0], *versions[-_RECENT_VERSIONS:]}:
        summary = describe(store, version)["summary"]
        for account in summary.get("inputs", ()):
            if sheet and summary["operation"] == "update" and account["kind"] == "labels":
                continue
            if os.path.realpath(account["source"]) == os.path.realpath(out):
                raise OptionError(f"{out} holds this store's {account['kind']}. Name another path.")
