"""Lists of ids: the nodes of a graph, the known positives, or what is to be removed."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError, warn
from dist_lp.ids import (
    TEXT,
    Ids,
    as_ids,
    from_texts,
    is_blank,
    is_text,
    normalise,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.readers import names, sides
from dist_lp.readers.accounts import RowAccount, account
from dist_lp.readers.cells import Cells, is_in
from dist_lp.readers.formats.frames import counts_rows
from dist_lp.readers.formats.matrices import open_matrix
from dist_lp.readers.formats.sources import open_table
from dist_lp.readers.formats.table import Table, Tally
from dist_lp.readers.locations import location_of
from dist_lp.readers.names import Expected
from dist_lp.readers.roles.label_columns import first_of
from dist_lp.readers.roles.row_order import RowIds, ids_in_row_order
from dist_lp.readers.workspace import Workspace

POSITIVES = "positive ids"
_YES, _NO = ("1", "+1", "true", "yes"), ("0", "-1", "false", "no")
# Beside a column of ids, these are marks too. Alone, they could be ids.
_POSITIVE = (*_YES, "y", "pos", "positive")
_OTHER = (*_NO, "n", "neg", "negative", "unlabelled", "unlabeled")
_MARK_HEADERS = (*names.LABEL, "positive", "ispositive", "known", "labelled", "labeled")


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
    """Point out a few words among ids that are numbers, and a last row that looks like a total."""
    if not is_text(ids) or not len(ids):
        return
    if _digits_only(take_ids(ids, np.arange(0, len(ids), len(ids) // 1000 + 1))).mean() > 0.5:
        strays = take_ids(ids, ~_digits_only(ids))
        if len(strays):
            warn(
                f"Most ids in {name} are integers, but not {show(strays)}, so all are read as "
                "text. If those are no ids, mend or remove their rows."
            )
    elif ids[-1].as_py().casefold() in ("total", "totals", "grand total", "sum"):
        warn(
            f"The last id in {name}, {show(ids[-1:])}, is read as a node. Remove it if it is none."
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
    marks = _marks(listed)
    if marks is not None and (len(marks) > 2 or is_text(listed)) and kind == POSITIVES:
        listed = take_ids(ids_in_row_order(name, len(marks), row_ids), marks)
        tally.skipped += len(marks) - len(listed)
    elif marks is not None and is_text(listed) and len(marks) > 1:
        raise InputError(f"There are booleans in {name}. Give ids: numpy.flatnonzero(mask).")
    ids = distinct(sides.named(listed, options))
    repeated = len(listed) - len(ids)
    return ids, account(name, kind, len(ids), repeated=repeated, skipped=tally.skipped)


def _as_marks(values: Ids) -> Ids:
    """Spell `True`, `1.0` and `1.0e+00` as `_YES` and `_NO` do."""
    texts = pc.utf8_lower(values.cast(TEXT))
    return pc.replace_substring_regex(texts, r"^([-+]?[01])([.,]0*)?(e[-+]?0+)?$", r"\1")


def _marks(values: Ids) -> Array | None:
    """Return where the values mean yes, if all of them mean yes or no."""
    if not len(values) or len(pc.unique(values[:100])) > 3:
        return None
    texts = _as_marks(values)
    yes = is_in(texts, _YES)
    return yes if (yes | is_in(texts, _NO)).all() else None


def _from_table(table: Table, workspace: Workspace, positives: bool, tally: Tally) -> Ids:
    options = workspace.options
    if not table.width:
        return as_ids([])
    mark = _mark_column(table, options) if positives else None
    column = id_column(table, options, mark)
    ids, marks = sides.NodeColumn(table, column, options), [np.empty(0, bool)]
    for chunk in table.chunks(ids.columns + ([] if mark is None else [mark]), tally):
        filled = np.flatnonzero(~is_blank(chunk[0].values))
        tally.skipped += len(chunk[0]) - len(filled)
        marks += [_marked_rows(cells) for cells in ids.add([c.take(filled) for c in chunk])]
    if mark is None:
        return ids.finish(workspace.known)
    tally.skipped += int(np.count_nonzero(~np.concatenate(marks)))
    return take_ids(ids.finish(workspace.known), np.concatenate(marks))


def _mark_column(table: Table, options: ReadOptions) -> int | None:
    """Find the column that says which of the listed ids are positive."""
    if (named := table.named(options.label_column, "--label-column")) is not None:
        return named
    ids = first_of(table.usual(names.LOOSE_ID), table.index, table.unnamed_index, 0)
    free = table.others(ids, sides.side_column(table, options))
    headed = table.usual(_MARK_HEADERS, [ids])
    for column in free[:30] if headed is None else [headed]:
        cells = _as_marks(from_texts(c for c in table.head(column) if not names.is_missing(c)))
        share = is_in(cells, (*_POSITIVE, *_OTHER)).sum() / max(len(cells), 1)
        if (column == headed and share > 0.5) or (len(free) == 1 and share == 1):
            return column
        if len(cells.unique()) > 1 and (column == headed or share == 1):
            warn(
                f"{table.name}: every listed id is positive, whatever its column "
                f"{table.title(column)} holds. List only the positives, or mark them 1 and the "
                "others 0, and name that column with --label-column."
            )
            break
    return None


def _marked_rows(cells: Cells) -> Array:
    filled = np.flatnonzero(~is_blank(cells.values))
    texts, marked = _as_marks(normalise(take_ids(cells.values, filled))), np.zeros(len(cells), bool)
    marked[filled] = is_in(texts, _POSITIVE)
    if not (known := is_in(texts, [*_POSITIVE, *_OTHER, *names.MISSING])).all():
        row = filled[known.argmin()]
        raise InputError(
            f"{cells.where(row)} holds {cells.shown(row)}. Mark a positive 1, and others 0."
        )
    return marked


def id_column(table: Table, options: ReadOptions, mark: int | None) -> int:
    """The flags may be meant for another file of the same command, so `id` also serves."""
    column = options.id_column or options.label_id_column
    named = None if column is None else names.name_of(column)
    by_number = named is not None and named.isdecimal()
    usual, free = table.usual(names.LOOSE_ID), table.others(mark, sides.side_column(table, options))
    found = first_of(
        None if named is None or (by_number and usual is not None) else table.locate(named),
        usual,
        free[0] if len(free) == 1 or table.header is None else None,
        table.index,
        table.unnamed_index,
    )
    if found is None:
        raise InputError(
            f"It is not clear which column of {table.name} holds the ids. {table.listing()} "
            "Name it with --id-column."
        )
    if table.header is None and len(free) > 1 and named is None:
        warn(
            f"{table.name} has {table.width:,} cells in a row, and only the first is read as an "
            "id. Write one id a line, or name the column with --id-column."
        )
    return found
