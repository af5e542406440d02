"""JSON lines: an object on each line, whose keys are the columns. Arrow parses them."""

from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dist_lp.errors import InputError
from dist_lp.ids import quote
from dist_lp.readers.cells import Cells, tidy
from dist_lp.readers.files import File
from dist_lp.readers.formats.lines import Lines
from dist_lp.readers.formats.table import Table, TablePartition, Tally

_SAMPLE_CHARACTERS = 2**22


def json_table(file: File, encoding: str, chunk_bytes: int) -> Table:
    text = Lines(file, encoding)
    with text.open() as stream:
        sample = next(text.blocks(stream, _SAMPLE_CHARACTERS))
    keys = _parsed(sample, text, 1).column_names
    return Table(file.name, keys, len(keys), [JsonLines(text, keys, chunk_bytes)])


@dataclass(frozen=True)
class JsonLines(TablePartition):
    text: Lines
    keys: list[str]
    chunk_bytes: int

    @property
    def portable(self) -> bool:
        return self.text.file.portable

    def split(self, size: int) -> Sequence[TablePartition]:
        return [replace(self, text=text) for text in self.text.split(size)]

    def read(
        self, columns: Sequence[int], titles: list[str], tally: Tally
    ) -> Iterator[list[Cells]]:
        name, number = self.text.file.name, 1
        with self.text.open() as stream:
            for block in self.text.blocks(stream, self.chunk_bytes):
                lines = block.removesuffix("\n").split("\n")
                places = number + np.flatnonzero([bool(line.strip()) for line in lines])
                if len(places):
                    found = self._columns(_parsed(block, self.text, number), len(places), tally)
                    yield [
                        Cells(
                            found[column],
                            title,
                            name,
                            places,
                            "line",
                            offset=self.text.count_before,
                        )
                        for column, title in zip(columns, titles, strict=True)
                    ]
                tally.skipped += len(lines) - len(places)
                number += len(lines)

    def _columns(self, table: pa.Table, rows: int, tally: Tally) -> list[pa.Array]:
        name, held = self.text.file.name, table.column_names
        if len(table) != rows:
            raise InputError(f"{name} is JSON, but not JSON lines. Write one object on each line.")
        if late := set(held) - set(self.keys):
            tally.warn_once(
                "key",
                lambda: (
                    f"{name}: the key {quote(min(late))} is ignored, as the first lines lack "
                    "it. To use it, give it to the first object, if only as null."
                ),
            )
        return [tidy(table[k].combine_chunks() if k in held else pa.nulls(rows)) for k in self.keys]


def _parsed(block: str, text: Lines, number: int) -> pa.Table:
    """Parse the lines from line `number` on. Text that looks like a date stays text."""
    try:
        table = _read(block)
        dates = [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]
        return _read(block, pa.schema(dates)).select(table.column_names) if dates else table
    except pa.ArrowInvalid as error:
        lines = block.split("\n")
        good = bisect(range(1, len(lines)), False, key=lambda n: _fails("\n".join(lines[:n])))
        number, cause = number + good, str(error).partition(" in row ")[0]
        raise InputError(
            f"{text.file.name}, line {text.count_before() + number}: {quote(cause)}. "
            "Write one JSON object on each line, with values of one type for each key."
        ) from None


def _fails(block: str) -> bool:
    try:
        _read(f"{block}\n")
    except pa.ArrowInvalid:
        return True
    return False


def _read(block: str, schema: pa.Schema | None = None) -> pa.Table:
    from pyarrow import json

    data = block.encode()
    options = json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return json.read_json(pa.BufferReader(data), options, json.ParseOptions(schema))
