"""Lists and columns of ids: the nodes of a graph, or what is to be removed."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError
from dist_lp.execution.scratch import Scratch
from dist_lp.ids import (
    Ids,
    as_ids,
    as_integers,
    concat_ids,
    is_blank,
    is_text,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.model.dictionary import Listed, Sorter, sort_order
from dist_lp.readers import names, sides
from dist_lp.readers.cells import Cells, Known, given_ids, whole_numbers
from dist_lp.readers.formats.opening import open_matrix, open_table
from dist_lp.readers.names import Expected
from dist_lp.readers.roles.columns import Columns, id_columns
from dist_lp.readers.row_values import Chunk, RowIds
from dist_lp.readers.sources import Workspace, location_of, read_partitions
from dist_lp.readers.table import RowAccount, Table, Tally

_FRACTION = re.compile(r"[-+$€£]?[\d,]*[.,]\d*[1-9]\d*(e.*)?%?", re.I)
_BOOLEANS = {"true", "false"}
_SEARCHED = 30  # columns

ColumnIds: TypeAlias = Callable[[Table, Sequence[int]], dict[int, RowIds]]  # see `column_ids`


def _repeated(ids: Ids) -> Ids:
    """Return the ids that occur again. Sorting takes far less memory than hashing would."""
    ordered = take_ids(ids, sort_order(ids)) if is_text(ids) else as_ids(np.sort(to_numbers(ids)))
    return ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1])) if len(ids) else ids


def has_repeats(ids: Ids) -> bool:
    return bool(len(_repeated(ids)))


def distinct(ids: Ids) -> Ids:
    return pc.unique(ids) if has_repeats(ids) else ids


def repeats(ids: RowIds) -> tuple[Ids, int]:
    """Return the first few of the ids that several rows have, and count them all."""
    found = ids.runtime.map(_repeats_in, ids.dictionary.ranges)
    return concat_ids([some for some, _ in found]), sum(count for _, count in found)


def _repeats_in(listed: Listed) -> tuple[Ids, int]:
    again = pc.unique(_repeated(listed.read()[0]))
    return take_ids(again, np.arange(min(len(again), 5))), len(again)


def require_distinct(ids: RowIds, name: str) -> None:
    """Check the ids of a table that has a row for each node."""
    again, count = repeats(ids)
    if count:
        raise InputError(
            f"In {name}, some ids have more than one row: {show(again, among=count)}. Give each "
            "row its own id, pick another --id-column, or name the column in --drop-columns."
        )


class KeptIds:
    """As an `IdColumn`, for one partition of a table. It keeps its chunks in scratch space."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self.chunks: list[Chunk] = []
        self.sides: list[Chunk] = []  # beside each chunk, if the table has a column of sides
        self.text = False
        self.whole = True  # whether each chunk is of whole numbers, which may be written as `1.0`

    def add(self, cells: Cells, side: Cells | None = None) -> None:
        ids = given_ids(cells)
        if side is not None:
            self.sides.append(Chunk.put(self._scratch, sides.given_sides(side)))
        if cells.written and (exact := as_integers(ids)) is not None:
            ids = exact
        if is_text(ids):
            self.text = True
            self.whole = self.whole and cells.written and whole_numbers(ids) is not None
        self.chunks.append(Chunk.put(self._scratch, ids))


def kept_ids(parts: Sequence[KeptIds], sorter: Sorter, known: Known = ()) -> RowIds:
    """Return a whole column. It is of integers only if every chunk of it is."""
    chunks, text = [own for part in parts for own in part.chunks], any(own.text for own in parts)
    ids = RowIds(chunks, not sorter.runtime.is_local, text, sorter)
    if not text or not all(part.whole for part in parts) or whole_numbers(ids.sample()) is None:
        return ids
    if known and any(whole_numbers(own.read(), known) is None for _, own in ids.source.parts):
        return ids
    return ids.changed(_as_whole_numbers, text=False)


def _as_whole_numbers(ids: Ids) -> Ids:
    return whole_numbers(ids) if is_text(ids) else ids


def kept_nodes(parts: Sequence[KeptIds], sorter: Sorter, workspace: Workspace) -> RowIds:
    """As `kept_ids`, each with its side if the graph has two."""
    ids = kept_ids(parts, sorter, workspace.known)
    if not (given := [own for part in parts for own in part.sides]):
        return sides.named_rows(ids, workspace.options)
    pairs = zip(ids.chunks, given, strict=True)
    chunks = [own._replace(read=partial(_on_sides, own, side)) for own, side in pairs]
    return replace(ids, chunks=chunks, text=True)


def _on_sides(ids: Chunk, side: Chunk) -> Ids:
    return sides.on_sides(ids.read(), side.read())


def likely_ids(table: Table, columns: Sequence[int]) -> dict[int, list[str]]:
    """Return the first cells of the columns that could be ids.

    Those are filled and hardly repeat, and are no prose, fractions or vectors.
    """
    likely = {}
    for column, cells in table.heads(columns[:_SEARCHED]).items():
        if cells and all(cells) and len(set(cells)) >= 0.9 * len(cells):
            words = sum(len(cell.split()) for cell in cells)
            quantities = [c for c in cells if _FRACTION.fullmatch(c[:40]) or names.is_vector(c)]
            if words <= 4 * len(cells) and 2 * len(quantities) < len(cells):
                likely[column] = cells
    return likely


def column_ids(
    workspace: Workspace, portable: bool, table: Table, columns: Sequence[int]
) -> dict[int, RowIds]:
    """Read columns as ids, in one pass. One with an empty cell or a list is left out."""
    if not columns:
        return {}
    sorter = workspace.sorter(portable)
    read = partial(_keep_columns, sorter.scratch, columns)
    parts, _ = read_partitions(read, table, workspace, in_tasks=portable)
    filled = [column for column in columns if all(column in part for part in parts)]
    return {column: kept_ids([part[column] for part in parts], sorter) for column in filled}


def _keep_columns(
    scratch: Scratch, columns: Sequence[int], table: Table, tally: Tally
) -> dict[int, KeptIds]:
    gathered = {column: KeptIds(scratch) for column in columns}
    for chunk in table.chunks(columns, tally):
        for column, cells in zip(columns, chunk, strict=True):
            if is_blank(cells.values).any() or pa.types.is_nested(cells.values.type):
                gathered.pop(column, None)
            elif column in gathered:
                gathered[column].add(cells)
    return gathered


def is_table(source: Any, workspace: Workspace) -> bool:
    """Whether a source of ids is a table, and not a matrix or a list."""
    if hasattr(type(source), "columns"):
        return True
    return location_of(source) is not None and not open_matrix(source, "the ids", workspace, "y")


def open_ids(source: Any, workspace: Workspace) -> Table:
    named = (workspace.options.id_column, workspace.options.label_id_column)
    return open_table(source, Expected("ids", (*names.LOOSE_ID, "ids", "label"), named), workspace)


def listed_ids(columns: Columns, workspace: Workspace, portable: bool) -> tuple[RowIds, int]:
    """Return the filled cells of a table's column of ids, and the number of skipped lines."""
    keys = sides.NodeColumn(columns.table, columns["id"], workspace.options).columns
    sorter = workspace.sorter(portable)
    read = partial(_keep_filled, sorter.scratch, keys)
    parts, skipped = read_partitions(read, columns.table, workspace, in_tasks=portable)
    return kept_nodes(parts, sorter, workspace), skipped


def _keep_filled(scratch: Scratch, keys: list[int], table: Table, tally: Tally) -> KeptIds:
    ids = KeptIds(scratch)
    for chunk in table.chunks(keys, tally):
        filled = np.flatnonzero(~is_blank(chunk[0].values))
        tally.skipped += len(chunk[0]) - len(filled)
        if len(filled):
            ids.add(*(cells.take(filled) for cells in chunk))
    return ids


def read_ids(source: Any, workspace: Workspace, *, in_tasks: bool) -> tuple[RowIds, RowAccount]:
    """Return each id once. Unless some repeat, those that tasks have read stay with them."""
    name, options, skipped = "the ids", workspace.options, 0
    if is_table(source, workspace):
        table = open_ids(source, workspace)
        name, listed = table.name, RowIds.of(as_ids([]))
        if table.width:
            portable = in_tasks and table.portable and workspace.workers_see(source)
            columns = id_columns(table, options, marked=False)
            listed, skipped = listed_ids(columns, workspace, portable)
    elif matrix := open_matrix(source, name, workspace, "y"):
        values = matrix.load(workspace)
        name = matrix.name
        listed = RowIds.of(as_ids(values[:, 0] if values.shape[1:] == (1,) else values))
    else:
        several = hasattr(source, "__iter__") or isinstance(source, pa.Array)
        listed = RowIds.of(as_ids(source if several else [source]))
    ids = RowIds.of(distinct(listed.read())) if repeats(listed)[1] else listed
    if listed.rows > 1 and {str(own).lower() for own in ids.head(3).to_pylist()} <= _BOOLEANS:
        raise InputError(f"There are booleans in {name}. Give ids: numpy.flatnonzero(mask).")
    counted = RowAccount(name, "ids", ids.rows, repeated=listed.rows - ids.rows, skipped=skipped)
    return sides.named_rows(ids, options), counted
