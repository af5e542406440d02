"""A table of features, parsed once into numbers and category codes."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError, warn
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.ids import TEXT, Ids, find, from_texts, is_blank, normalise, show, take_ids, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import (
    Cells,
    IdColumn,
    NotANumberError,
    parse_numbers,
    without_zero_fraction,
)
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.formats.table import Table
from dist_lp.readers.limits import CATEGORIES, check_limit
from dist_lp.readers.partitions import Tally, read_partitions
from dist_lp.readers.roles.feature_columns import (
    FeatureColumns,
    first_columns,
    later_columns,
    other_width,
    schema_of,
)
from dist_lp.readers.roles.ids import require_distinct, warn_of_strays
from dist_lp.readers.roles.missing import ColumnMeans, filled, refuse_value
from dist_lp.readers.roles.text_columns import TextChunk, Texts, put_texts
from dist_lp.readers.roles.vectors import column_numbers
from dist_lp.readers.workspace import Workspace


class Categories:
    """Codes the values of one column in the order they come, an empty cell being one of them."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def encode(self, cells: Cells) -> Array:
        present = np.flatnonzero(~is_blank(cells.values))
        texts = normalise(take_ids(cells.values, present)).cast(TEXT).dictionary_encode()
        seen = without_zero_fraction(texts.dictionary).to_pylist()
        known = np.array([self.codes.setdefault(text, len(self.codes)) for text in seen], np.int32)
        blank = self.codes.setdefault("", len(self.codes)) if len(present) < len(cells) else 0
        _limit_categories(len(self.codes), cells.column, cells.source)
        codes = np.full(len(cells), blank, np.int32)
        codes[present] = known[to_numbers(texts.indices)]
        return codes

    def places(self, categories: list[str]) -> Array:
        """Return each code's place among `categories`, or -1."""
        return find(from_texts(categories), from_texts(self.codes))


def _limit_categories(count: int, column: str, name: str) -> None:
    fix = "Name it in --drop-columns, or in --text-column if it holds text."
    check_limit(f"Column {column} of {name}", count, CATEGORIES, "categories", fix)


def number_block(columns: list[Cells], rows: int, allow_missing: bool) -> Array:
    """Return the columns side by side. One that holds vectors gives a column for each entry."""
    parts = _parse_together(columns) or [column_numbers(cells) for cells in columns]
    block = np.concatenate(parts, axis=1) if parts else np.empty((rows, 0), np.uint8)
    if block.dtype.kind == "f":
        wrong = np.isinf(block) if allow_missing else ~np.isfinite(block)
        if wrong.any():
            row, column = divmod(int(wrong.argmax()), block.shape[1])
            ends = np.cumsum([part.shape[1] for part in parts])
            cells = columns[np.searchsorted(ends, column, "right")]
            raise refuse_value(cells.where(row), cells.shown(row), block[row, column])
    return block


def _parse_together(columns: list[Cells]) -> list[Array] | None:
    """Parse the columns of a wide text table in one call, not in one each."""
    if len(columns) < 8 or not all(cells.written for cells in columns):
        return None
    texts = pa.concat_arrays([cells.values for cells in columns])
    parsed = parse_numbers(texts, columns[0].decimal_comma)
    return None if parsed is None else list(parsed.reshape(len(columns), -1, 1))


class ParsedRows:
    """One pass over a partition, which leaves (numbers, codes) for each chunk in scratch space."""

    def __init__(
        self, scratch: Scratch, columns: FeatureColumns, fills: bool, table: Table, tally: Tally
    ) -> None:
        self.rows = self.numeric = 0
        self.chunks: list[Handle] = []
        self.dtypes: set[np.dtype[Any]] = set()
        self.means, self.ids = ColumnMeans(), IdColumn()
        self.encoders = [Categories() if chosen else None for chosen in columns.categorical]
        self._fills = fills
        self.texts: list[TextChunk] = []
        used = len(columns.used)
        wanted = columns.used + columns.texts + ([] if columns.id is None else [columns.id])
        for chunk in table.chunks(wanted, tally):
            if columns.id is not None:
                self.ids.add(chunk.pop())
            if columns.texts:
                self.texts.append(put_texts(scratch, chunk[used:]))
            self.chunks.append(scratch.put(*self._parse(chunk[:used], len(chunk[0]))))

    def _parse(self, chunk: list[Cells], rows: int) -> tuple[Array, Array]:
        pairs = list(zip(chunk, self.encoders, strict=True))
        try:
            block = number_block([cells for cells, coder in pairs if not coder], rows, self._fills)
        except NotANumberError as error:
            raise InputError(
                f"{error} Name the column in --text-column if it holds text, in --categorical, in "
                "--drop-columns, or as the --id-column. If the row is a header, pass --header yes."
            ) from None
        if self.rows and block.shape[1] != self.numeric:
            raise _unequal_vectors(chunk[0].source)
        codes = [coder.encode(cells) for cells, coder in pairs if coder]
        self.rows, self.numeric = self.rows + rows, block.shape[1]
        self.dtypes.add(block.dtype)
        if self._fills:
            self.means.add(block)
        return block, np.array(codes, np.int32).reshape(len(codes), rows)


def _unequal_vectors(name: str) -> InputError:
    return InputError(f"The vectors in {name} differ in length. Make them equal.")


def read_feature_table(
    table: Table,
    workspace: Workspace,
    has_labels: bool,
    schema: FeatureSchema | None,
    *,
    in_tasks: bool,
) -> tuple[Stored, Ids | None, FeatureSchema, Texts | None, int]:
    """Return the matrix, the ids, the schema, the texts, and the number of skipped lines."""
    options, fills = workspace.options, workspace.options.missing == "mean"
    if not table.width:
        raise InputError(f"There are no rows in {table.name}. Give a table of features.")
    if schema is None:
        columns = first_columns(table, options, has_labels)
    else:
        columns = later_columns(table, options, has_labels, schema)
    shared = in_tasks and not workspace.runtime.is_local
    scratch = workspace.scratch() if shared else workspace.own_scratch
    parse = partial(ParsedRows, scratch, columns, fills)
    parts, skipped = read_partitions(parse, table, workspace, in_tasks=in_tasks)
    parts = [part for part in parts if part.rows]
    if not parts and schema is None:
        raise InputError(f"There are no rows in {table.name}. Give a table of features.")
    if len({part.numeric for part in parts}) > 1:
        raise _unequal_vectors(table.name)
    schema = _with_categories(table, columns, parts, schema)
    means, gathered = ColumnMeans(), IdColumn()
    for part in parts:
        means.extend(part.means)
        gathered.extend(part.ids)
    if fills and schema.means is None:
        own, given = means.result().tolist(), list(workspace.means or ())
        schema = dataclasses.replace(schema, means=given if len(given) == len(own) else own)
    ids = None if columns.id is None else gathered.finish(workspace.known)
    if ids is not None:
        warn_of_strays(require_distinct(ids, table.name), table.name)
    chunks = [chunk for part in parts for chunk in part.texts]
    texts = Texts(chunks, shared) if columns.texts else None
    matrix = _encoded(table.name, scratch, parts, schema, np.array(schema.means) if fills else None)
    return matrix, ids, schema, texts, skipped


def _with_categories(
    table: Table, columns: FeatureColumns, parts: list[ParsedRows], schema: FeatureSchema | None
) -> FeatureSchema:
    """Return the schema of a first table, or check a later table against its `schema`."""
    categories: list[list[str] | None] = [None] * len(columns.used)
    for index in np.flatnonzero(columns.categorical).tolist():
        coders = (part.encoders[index] for part in parts)
        seen = list({name: 0 for coder in coders if coder for name in coder.codes})
        _limit_categories(len(seen), title := table.title(columns.used[index]), table.name)
        stored = schema.categories[index] if schema and schema.categories else None
        categories[index] = known = sorted(seen) if schema is None else stored or []
        if len(new := take_ids(from_texts(seen), find(from_texts(known), from_texts(seen)) < 0)):
            warn(
                f"Column {title} has categories that the stored features lack, as all zeros: "
                f"{show(new)}."
            )
    width = sum(part.numeric for part in parts[:1]) + sum(len(own or ()) for own in categories)
    if schema is None:
        return dataclasses.replace(schema_of(table, columns, width), categories=categories)
    if parts and width != schema.columns:
        raise other_width(table.name, width, schema.columns)
    return schema


def _encoded(
    name: str, scratch: Scratch, parts: list[ParsedRows], schema: FeatureSchema, fill: Array | None
) -> Stored:
    """Return the matrix, with a column for each category. A task can read each of its parts."""
    dtype = np.result_type(*({dtype for part in parts for dtype in part.dtypes} or [np.float64]))
    pieces, rows = [], 0
    for part in parts:
        places, width = [], part.numeric
        for coder, categories in zip(part.encoders, schema.categories or (), strict=False):
            if coder:
                found = coder.places(categories or [])
                places.append(np.where(found < 0, -1, width + found))
                width += len(categories or ())
        blocks = partial(_blocks, scratch, part.chunks, places, width, fill)
        pieces.append(Stored(name, (part.rows, width), dtype, blocks, first_row=rows))
        rows += part.rows

    def all_blocks(rows: int) -> Iterator[Array]:
        return (block for piece in pieces for block in piece.blocks(rows))

    return Stored(name, (rows, schema.columns), dtype, all_blocks, parts=tuple(pieces))


def _blocks(
    scratch: Scratch,
    chunks: list[Handle],
    places: list[Array],
    width: int,
    fill: Array | None,
    rows: int,
) -> Iterator[Array]:
    for block, codes in map(scratch.get, chunks):
        if fill is not None and block.dtype.kind == "f":
            block = filled(block, fill)
        if not places:
            yield block
            continue
        for start in range(0, len(block), rows):
            part = slice(start, start + rows)
            yield _one_hot(block[part], codes[:, part], places, width)


def _one_hot(block: Array, codes: Array, places: list[Array], width: int) -> Array:
    wide = np.zeros((len(block), width), block.dtype)
    wide[:, : block.shape[1]] = block
    for column_codes, column_places in zip(codes, places, strict=True):
        targets = column_places[column_codes]
        rows = np.flatnonzero(targets >= 0)
        wide[rows, targets[rows]] = 1
    return wide
