"""A table of features as a matrix.

One pass counts the values of the columns that hold more than plain numbers, which gives their
types. A second parses the rows into scratch space, from where they are encoded as they are read.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.config.drift import keeps_reading
from dist_lp.config.schema import NUMERIC, FeatureSchema
from dist_lp.errors import InputError, listing_problems, refuse
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.ids import pack_ids, unpack_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.dictionary import Sorter
from dist_lp.readers.cells import Cells, NotANumberError, parse_numbers, spelled
from dist_lp.readers.formats.matrices import MatrixPlan, sliced, stacked
from dist_lp.readers.roles.column_types import (
    FeatureColumns,
    Values,
    encode,
    read_written,
    typed_columns,
)
from dist_lp.readers.roles.feature_columns import no_rows, other_width, schema_of
from dist_lp.readers.roles.features import Features
from dist_lp.readers.roles.ids import KeptIds, kept_ids, require_distinct
from dist_lp.readers.roles.measures import ColumnMeans, filled, measured, refuse_value
from dist_lp.readers.roles.notations import column_numbers, date_parts, may_have_thousands
from dist_lp.readers.roles.text_columns import Texts, row_texts
from dist_lp.readers.row_values import Chunk, RowIds
from dist_lp.readers.sources import Workspace, read_partitions
from dist_lp.readers.table import SAMPLE_ROWS, Table, Tally

_SAMPLE_ROWS = 20_000
_SAMPLE_VALUES = 1_000_000
_ENCODED_VALUES = 2**19  # at a time, at least


class ParsedRows:
    """One pass over a partition, which leaves each chunk's numbers and words in scratch space."""

    def __init__(
        self, scratch: Scratch, columns: FeatureColumns, fills: bool, table: Table, tally: Tally
    ) -> None:
        self.rows, self._fills = 0, fills
        self.chunks: list[tuple[Handle, list[Chunk]]] = []
        self.texts: list[Chunk] = []
        self.widths: dict[int, int] = {}  # how many numbers a column gives
        self.dtypes: set[np.dtype[Any]] = set()
        self.means, self.ids = ColumnMeans(), KeptIds(scratch)
        self.problems: dict[int, str] = {}  # the first of each column
        self.not_plain: set[int] = set()  # the columns that were taken for plain numbers
        numeric = {c: own for c, own in columns.readings.items() if own.type in NUMERIC}
        worded = [c for c, own in columns.readings.items() if own.encoded_width]
        wanted = [*numeric, *worded, *columns.texts, *([] if columns.id is None else [columns.id])]
        for chunk in table.chunks(wanted, tally):
            cells = dict(zip(wanted, chunk, strict=True))
            parts = self._numbers({c: cells[c] for c in numeric}, columns)
            block = np.hstack(list(parts.values()) or [np.empty((len(chunk[0]), 0), np.uint8)])
            if block.dtype.kind == "f" and not np.isfinite(block).all():
                for column, part in parts.items():
                    self._check_finite(column, cells[column], part)
            if columns.id is not None:
                self.ids.add(cells[columns.id])
            if self.problems or self.not_plain:
                continue
            if columns.texts:
                self.texts.append(Chunk.put(scratch, row_texts([cells[c] for c in columns.texts])))
            words = [Chunk.put(scratch, row_texts([cells[column]])) for column in worded]
            self.chunks.append((scratch.put(block), words))
            self.rows += len(block)
            self.dtypes.add(block.dtype)
            self.means.add(block)

    def _numbers(self, chunk: dict[int, Cells], columns: FeatureColumns) -> dict[int, Array]:
        parts = _parse_together({c: own for c, own in chunk.items() if c not in columns.counted})
        for column, cells in chunk.items():
            try:
                if column in columns.counted:
                    reading = columns.readings[column]
                    read = read_written(cells, reading, "--categorical or --drop-columns")
                    parts[column] = date_parts(read) if reading.type == "date" else read[:, None]
                elif column not in parts:
                    width = self.widths.get(column) or columns.readings[column].width or 1
                    parts[column] = column_numbers(cells, width)
                if self.widths.setdefault(column, parts[column].shape[1]) != parts[column].shape[1]:
                    raise _unequal_vectors(cells.source)
            except NotANumberError:
                self.not_plain.add(column)
            except InputError as error:
                self.problems.setdefault(column, str(error))
        return {column: parts[column] for column in chunk if column in parts}

    def _check_finite(self, column: int, cells: Cells, part: Array) -> None:
        wrong = np.isinf(part) if self._fills else ~np.isfinite(part)
        if wrong.any():
            row = wrong.any(axis=1).argmax()
            error = refuse_value(cells.where(row), cells.shown(row), part[wrong][0])
            self.problems.setdefault(column, str(error))


def _parse_together(columns: dict[int, Cells]) -> dict[int, Array]:
    """Parse the columns of a wide text table in one call, not in one each."""
    chunk = list(columns.values())
    if len(chunk) < 8 or not all(cells.written for cells in chunk):
        return {}
    parsed = parse_numbers(pa.concat_arrays([own.values for own in chunk]), chunk[0].decimal_comma)
    if parsed is None:
        return {}
    return dict(zip(columns, parsed.reshape(len(chunk), -1, 1), strict=True))


def _unequal_vectors(name: str) -> InputError:
    return InputError(f"The vectors in {name} differ in length. Make them equal.")


def _first_look(columns: FeatureColumns, table: Table) -> tuple[set[int], bool]:
    """Return the columns whose first cells are no plain numbers, and whether commas are decimal."""
    used = list(columns.readings)
    found = {c for c, own in columns.readings.items() if own.type not in ("number", "vector")}
    chunk = next(table.chunks(used), []) if used else []
    head = {
        column: cells.take(np.arange(min(len(cells), SAMPLE_ROWS)))
        for column, cells in zip(used, chunk, strict=False)
        if column not in found
    }
    for column in head.keys() - _parse_together(head).keys():
        try:
            column_numbers(head[column])
        except NotANumberError:
            found.add(column)
        except InputError:
            continue  # the whole pass reports it, with those of other columns
    if found or any(own.notation for own in columns.readings.values()):
        # The other columns, or the store, may show that points part thousands.
        found |= {
            c for c, cells in head.items() if cells.written and may_have_thousands(cells.values)
        }
    return found, any(cells.decimal_comma for cells in chunk)


def _count_values(scratch: Scratch, columns: list[int], table: Table, tally: Tally) -> list[Handle]:
    totals: list[Values] = []
    for chunk in table.chunks(columns, tally):
        found = [Values.of(spelled(cells)) for cells in chunk]
        totals = list(map(Values.merged, zip(totals, found, strict=True))) if totals else found
    return [scratch.put(own.counts, *pack_ids(own.texts)) for own in totals]


def _merge_counts(scratch: Scratch, handles: Sequence[Handle]) -> Values:
    parts = (Values(unpack_ids(texts), counts) for counts, *texts in map(scratch.pop, handles))
    return reduce(lambda total, part: Values.merged([total, part]), parts)


def _parse(
    table: Table,
    workspace: Workspace,
    sorter: Sorter,
    given: FeatureColumns,
    schema: FeatureSchema | None,
    in_tasks: bool,
) -> tuple[FeatureColumns, list[ParsedRows], RowIds | None, int]:
    """Start again if a column that began with plain numbers holds something else further down."""
    run, scratch = sorter.runtime.map if in_tasks else map, sorter.scratch
    [(wanted, decimal_comma)] = run(partial(_first_look, given), [replace(table, sample=None)])
    counts: dict[int, Values] = {}
    while True:
        if wanted:
            count = partial(_count_values, scratch, sorted(wanted))
            found, _ = read_partitions(count, table, workspace, in_tasks=in_tasks)
            merged = run(
                partial(_merge_counts, scratch), list(zip(*filter(None, found), strict=True))
            )
            counts |= zip(sorted(wanted), merged, strict=False)
        columns, problems = typed_columns(table, given, counts, workspace, schema, decimal_comma)
        parse = partial(ParsedRows, scratch, columns, workspace.options.missing != "refuse")
        parts, skipped = read_partitions(parse, table, workspace, in_tasks=in_tasks)
        if not (wanted := {column for part in parts for column in part.not_plain}):
            break
    for part in parts:
        problems = part.problems | problems
    kept = [part.ids for part in parts]
    ids = None if columns.id is None else kept_ids(kept, sorter, workspace.known)
    messages = [problems[column] for column in sorted(problems)]
    with listing_problems(messages):
        if ids is not None:
            require_distinct(ids, table.name)
    refuse(messages)
    return columns, [part for part in parts if part.rows], ids, skipped


def table_features(
    table: Table,
    columns: FeatureColumns,
    workspace: Workspace,
    schema: FeatureSchema | None,
    *,
    portable: bool,
) -> tuple[Features, int]:
    """Also return the number of skipped lines."""
    options = workspace.options
    # Later rows are few, and their store may be read-only, so the workers have no scratch.
    in_tasks = portable and (schema is None or workspace.runtime.is_local)
    sorter = workspace.sorter(in_tasks)
    run, scratch = sorter.runtime.map if in_tasks else map, sorter.scratch
    columns, parts, ids, skipped = _parse(table, workspace, sorter, columns, schema, in_tasks)
    if not parts and schema is None:
        raise no_rows(table)
    if any(part.widths != parts[0].widths for part in parts):
        raise _unequal_vectors(table.name)
    means = ColumnMeans()
    for part in parts:
        means.extend(part.means)
    widths = parts[0].widths if parts else {}
    kept = np.ones(sum(widths.values()), bool)
    if schema is None:
        samples = list(run(partial(_take_rows, scratch), _sampled_rows(parts)))
        first = schema_of(table, columns)
        measure = partial(measured, first, [*widths.values()], means, options.missing, scratch)
        [(schema, kept)] = run(measure, [samples])
        if not schema.columns and not schema.text_columns:
            raise InputError(f"{table.name} has no features, but only ids. {table.listing()}")
        if workspace.stored is not None and keeps_reading(workspace.stored, schema):
            schema = workspace.stored
    elif parts and len(kept) != schema.numbers:
        raise other_width(table.name, len(kept), schema.numbers)
    elif schema.means is None and options.missing != "refuse":
        schema = replace(schema, means=means.result().tolist())
    chunks = [chunk for part in parts for chunk in part.texts]
    texts = Texts(chunks, not sorter.runtime.is_local) if columns.texts else None
    matrix = _encoded(table.name, scratch, parts, schema, kept)
    return Features(matrix, ids, schema, texts, portable=in_tasks), skipped


def _sampled_rows(parts: list[ParsedRows]) -> list[tuple[list[Handle], Array]]:
    """Choose random rows of each part: the same, however the rows are partitioned."""
    starts = list(accumulate((part.rows for part in parts), initial=0))
    width = sum(parts[0].widths.values())
    count = min(starts[-1], _SAMPLE_ROWS, 200 + _SAMPLE_VALUES // (1 + width))
    chosen = np.sort(np.random.default_rng(0).choice(starts[-1], count, replace=False))
    shares = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))
    return [
        ([handle for handle, _ in part.chunks], rows - start)
        for part, rows, start in zip(parts, shares, starts, strict=False)
    ]


def _take_rows(scratch: Scratch, task: tuple[list[Handle], Array]) -> Handle:
    handles, rows = task
    taken = []
    for (block,) in map(scratch.get, handles):
        taken.append(block[rows[(rows >= 0) & (rows < len(block))]])
        rows = rows - len(block)
    return scratch.put(np.concatenate(taken))


def _encoded(
    name: str, scratch: Scratch, parts: list[ParsedRows], schema: FeatureSchema, kept: Array
) -> MatrixPlan:
    """Return the matrix, of which a task can read each part."""
    dtype = np.result_type(*({dtype for part in parts for dtype in part.dtypes} or [np.float64]))
    if any(own.hashed for own in schema.readings):
        dtype = np.dtype(np.float32)
    elif schema.flagged:  # so that later rows with gaps fit
        dtype = np.result_type(dtype, np.float32)
    pieces = []
    for part in parts:
        blocks = partial(_blocks, scratch, part.chunks, schema, kept, dtype)
        pieces.append(MatrixPlan(name, (part.rows, schema.columns), dtype, blocks))
    return stacked(name, pieces) if pieces else sliced(np.empty((0, schema.columns), dtype), name)


def _blocks(
    scratch: Scratch,
    chunks: Sequence[tuple[Handle, list[Chunk]]],
    schema: FeatureSchema,
    kept: Array,
    dtype: np.dtype[Any],
    rows: int,
) -> Iterator[Array]:
    readings = [own for own in schema.readings if own.encoded_width]
    rows = max(rows, _ENCODED_VALUES // max(schema.columns, 1))
    for handle, words in chunks:
        (block,) = scratch.get(handle)
        block = block if kept.all() else block[:, kept]
        flags = np.isnan(block[:, schema.flagged])
        if schema.means and block.dtype.kind == "f" and np.isnan(block).any():
            block = filled(block, np.array(schema.means))
        if block.shape[1] == schema.columns:
            yield block
            continue
        texts = [chunk.read() for chunk in words]
        for start in range(0, len(block), rows):
            span = slice(start, start + rows)
            encoded = map(encode, (own[span] for own in texts), readings)
            yield np.hstack([block[span], *encoded, flags[span]], dtype=dtype)
