"""JSON records, one on each line or all in an array. Their keys are the columns."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.errors import InputError, note
from dist_lp.ids import quote, to_arrow
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, tidy
from dist_lp.readers.files import File, Lines, reading
from dist_lp.readers.formats.frames import column_table
from dist_lp.readers.names import Expected
from dist_lp.readers.sources import Workspace
from dist_lp.readers.table import Batch, Partition, Table, Tally

_SAMPLE_CHARACTERS = 2**22
_BYTES_PER_BYTE = 10  # of memory for an array of records, against the size of its file


def json_array_table(file: File, workspace: Workspace) -> Table:
    workspace.require(_BYTES_PER_BYTE * file.size, file.name, "Save it as JSON lines.")
    with reading(file.name, ValueError, OverflowError, RecursionError):
        with Lines(file, workspace.options.encoding).open() as stream:
            records = json.load(stream)
        if not all(isinstance(record, dict) for record in records):
            raise ValueError("not every item of its array is an object")
    keys = list(dict.fromkeys(key for record in records for key in record))
    columns = [_column([record.get(key) for record in records]) for key in keys]
    return column_table(file.name, keys, columns, workspace.chunk_bytes)


def json_table(file: File, expected: Expected, workspace: Workspace) -> Table:
    text = Lines(file, workspace.options.encoding)
    with text.open() as stream:
        sample = next(text.blocks(stream, _SAMPLE_CHARACTERS))
    table = _typed(sample, [])
    keys = _parsed(sample, text, 1, [])[0] if table is None else table.column_names
    rows = JsonRows(file.name, workspace.chunk_bytes, text, keys, expected, portable=file.portable)
    return Table(file.name, keys, len(keys), [rows])


@dataclass(frozen=True)
class JsonRows(Partition):
    text: Lines
    keys: list[str]
    expected: Expected

    def split(self, size: int) -> list[Self]:
        return [replace(self, text=text) for text in self.text.split(size)]

    def cells(self, values: pa.Array, title: str, places: range | Array) -> Cells:
        return Cells(values, title, self.name, places, "line", offset=self.text.count_before)

    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        wanted, line = [self.keys[column] for column in columns], 1
        with self.text.open() as stream:
            for block in self.text.blocks(stream, self.chunk_bytes):
                keys, (arrays, places), lines = _parsed(block, self.text, line, wanted)
                for key in sorted(set(keys) - set(self.keys)):
                    lack = f"The first lines of {self.name} lack the key {quote(key)}"
                    if self.expected.known_count([key]) or self.expected.is_named([key]):
                        raise InputError(f"{lack}. Give it to the first object, if only as null.")
                    note(f"{lack}, so it is not read.")
                yield arrays, places
                line, tally.skipped = line + lines, tally.skipped + lines - len(places)


def _parsed(block: str, text: Lines, first: int, wanted: list[str]) -> tuple[list[str], Batch, int]:
    """Return the keys of the lines from line `first` on, the wanted ones, and the line count.

    Arrow gives each key one type of 64 bits. Lines that do not fit that are read as objects.
    """
    table, count = _typed(block, wanted), block.count("\n")
    places: range | Array = range(first, first + count)
    if table is None or len(table) != count:
        lines = {n: line for n, line in enumerate(block.split("\n"), first) if line.strip()}
        places = np.array(list(lines), np.int64)
    if table is not None and len(table) == len(places):
        keys = table.column_names
        arrays = [table[k].combine_chunks() if k in keys else pa.nulls(len(table)) for k in wanted]
    else:
        objects = [_object(line, text, number) for number, line in lines.items()]
        keys = list(dict.fromkeys(key for found in objects for key in found))
        arrays = [_column([found.get(key) for found in objects]) for key in wanted]
    return keys, (list(map(tidy, arrays)), places), count


def _typed(block: str, wanted: list[str]) -> pa.Table | None:
    """Return None if a key has mixed types, or a wanted one may have been rounded."""
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    data = block.encode()
    options = ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = read_json(pa.BufferReader(data), options)
    except pa.ArrowInvalid:
        return None
    fields = [field for field in table.schema if field.name in wanted]
    floats = (table[field.name] for field in fields if pa.types.is_floating(field.type))
    if any(pc.max(pc.abs(column)).as_py() >= 2**53 for column in floats):
        return None
    if dates := [(f.name, pa.string()) for f in fields if pa.types.is_timestamp(f.type)]:
        return read_json(pa.BufferReader(data), options, ParseOptions(pa.schema(dates)))
    return table


def _object(line: str, text: Lines, number: int) -> dict[str, Any]:
    try:
        found = json.loads(line)
    except (ValueError, RecursionError):
        found = None
    if not isinstance(found, dict):
        raise InputError(
            f"{text.file.name}, line {text.count_before() + number} is not one JSON object, so "
            "the file is not JSON lines. Write a whole object on each line."
        )
    return found


def _column(values: list[Any]) -> pa.Array:
    """Nested values that share no type stay JSON, as text."""
    if not any(isinstance(value, list | dict) for value in values):
        return to_arrow(values)
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, UnicodeError):
        return to_arrow([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
