"""Lists of ids: the nodes of a graph, the known positives, or what is to be removed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError, warn
from dist_lp.ids import (
    Ids,
    as_ids,
    is_blank,
    is_text,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.accounts import RowAccount, account
from dist_lp.readers.formats.frames import counts_rows
from dist_lp.readers.formats.matrices import open_matrix
from dist_lp.readers.formats.sources import open_table
from dist_lp.readers.formats.table import Table
from dist_lp.readers.locations import location_of
from dist_lp.readers.names import Expected
from dist_lp.readers.partitions import Tally
from dist_lp.readers.roles.columns import id_columns
from dist_lp.readers.roles.marks import marked_rows, yes_or_no
from dist_lp.readers.roles.row_order import RowIds, ids_in_row_order
from dist_lp.readers.workspace import Workspace

POSITIVES = "positive ids"


def _repeated(ids: Ids) -> Ids:
    """Return the ids that occur again. Sorting takes far less memory than hashing would."""
    if is_text(ids):
        ordered = ids.take(pc.sort_indices(ids))
        return ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1])) if len(ids) else ids
    values = np.sort(to_numbers(ids))
    return as_ids(values[1:][values[1:] == values[:-1]])


def distinct(ids: Ids) -> Ids:
    return pc.unique(ids) if len(_repeated(ids)) else ids


def require_distinct(ids: Ids, name: str) -> Ids:
    if len(again := _repeated(ids)):
        raise InputError(
            f"In {name}, some ids have more than one row: {show(pc.unique(again))}. Give each row "
            "its own id, pick another --id-column, or name the column in --drop-columns."
        )
    return ids


def warn_of_strays(ids: Ids, name: str) -> None:
    """Point out a few words among ids that are numbers."""
    if not is_text(ids) or not len(ids):
        return
    if _digits_only(take_ids(ids, np.arange(0, len(ids), len(ids) // 1000 + 1))).mean() > 0.5:
        strays = take_ids(ids, ~_digits_only(ids))
        if len(strays):
            warn(
                f"Most ids in {name} are integers, but not {show(strays)}, so all are read as "
                "text. If those are no ids, mend or remove their rows."
            )


def _digits_only(texts: Ids) -> Array:
    return to_numbers(pc.match_substring_regex(texts, r"^-?\d+$"))


def read_ids(
    source: Any, workspace: Workspace, kind: str, row_ids: RowIds = None
) -> tuple[Ids, RowAccount]:
    """Of the kind `positive ids`, rows that are marked 0 or 1 give those that are marked 1."""
    name, options, tally = f"the {kind}", workspace.options, Tally()
    if hasattr(source, "to_frame") and hasattr(source, "index") and kind == POSITIVES:
        row_ids = row_ids if counts_rows(source.index) else as_ids(source.index)
    if matrix := open_matrix(source, name, workspace, "y"):
        values = matrix.load(workspace)
        name, listed = matrix.name, as_ids(values[:, 0] if values.shape[1:] == (1,) else values)
    elif location_of(source) is not None or hasattr(type(source), "columns"):
        named = (options.id_column, options.label_id_column)
        expected = Expected("ids", (*names.LOOSE_ID, "ids", "label"), named)
        table = open_table(source, expected, workspace)
        name, listed = table.name, _from_table(table, workspace, kind == POSITIVES, tally)
    else:
        several = hasattr(source, "__iter__") or isinstance(source, pa.Array)
        listed = as_ids(source if several else [source])
    marks = yes_or_no(listed)
    if marks is not None and (len(marks) > 2 or is_text(listed)) and kind == POSITIVES:
        listed = take_ids(ids_in_row_order(name, len(marks), row_ids), marks)
        tally.skipped += len(marks) - len(listed)
    elif marks is not None and is_text(listed) and len(marks) > 1:
        raise InputError(f"There are booleans in {name}. Give ids: numpy.flatnonzero(mask).")
    ids = distinct(sides.named(listed, options))
    repeated = len(listed) - len(ids)
    return ids, account(name, kind, len(ids), repeated=repeated, skipped=tally.skipped)


def _from_table(table: Table, workspace: Workspace, positives: bool, tally: Tally) -> Ids:
    options = workspace.options
    if not table.width:
        return as_ids([])
    columns = id_columns(table, options, marked=positives)
    mark = columns["mark"]
    ids, marks = sides.NodeColumn(table, columns["id"], options), [np.empty(0, bool)]
    for chunk in table.chunks(ids.columns + ([] if mark is None else [mark]), tally):
        filled = np.flatnonzero(~is_blank(chunk[0].values))
        tally.skipped += len(chunk[0]) - len(filled)
        marks += [marked_rows(cells) for cells in ids.add([c.take(filled) for c in chunk])]
    if mark is None:
        return ids.finish(workspace.known)
    tally.skipped += int(np.count_nonzero(~np.concatenate(marks)))
    return take_ids(ids.finish(workspace.known), np.concatenate(marks))
