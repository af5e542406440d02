"""A table in any format: its columns, the partitions that yield its rows, and their account."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from dist_lp.config.reading import ColumnChoice
from dist_lp.errors import InputError, note
from dist_lp.ids import from_texts, quote, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells
from dist_lp.readers.names import is_missing, is_number, is_unnamed, is_vector, key, name_of

SAMPLE_ROWS = 200
_SAMPLE_LISTS = 5


@dataclass(frozen=True)
class RowAccount:
    """What became of each row of an input. A header is not a row.

    Skipped are comments, titles, empty rows, rows without a label and rows of weight zero.
    """

    source: str
    kind: str
    used: int
    repeated: int = 0
    self_loops: int = 0
    skipped: int = 0
    location: str | None = None  # the absolute path, glob or URL, which no output may replace

    @property
    def rows(self) -> int:
        return self.used + self.repeated + self.self_loops + self.skipped


def account_facts(
    accounts: Sequence[RowAccount], corrections: Mapping[str, tuple[str, int]] | None = None
) -> list[dict[str, Any]]:
    """Describe the inputs. A correction, by kind of input, moves used rows to another heading."""
    facts: list[dict[str, Any]] = [asdict(own) | {"rows": own.rows} for own in accounts]
    for fact in facts:
        heading, count = (corrections or {}).get(fact["kind"], ("skipped", 0))
        fact["used"] -= count
        fact[heading] += count
    return facts


class CutCellError(InputError):
    """The end of a partition depends on what follows it, so the table is read without splitting."""


@dataclass
class Tally:
    """The lines that one pass over a table has skipped."""

    skipped: int = 0


Batch = tuple[list[pa.Array], range | Array]  # some rows' columns, and where each row stood


@dataclass(frozen=True)
class Partition(ABC):
    """Consecutive rows of one file or object, which can be read without the others.

    A format is a subclass. If the partition is `portable`, any process that sees the same files
    can read it. In a table of several files, `columns` has, for each of the table's columns, the
    file's own or a constant.
    """

    name: str
    chunk_bytes: int
    _: KW_ONLY
    portable: bool = False
    columns: Sequence[int | str] | None = None
    numbered: bool = False  # whether the rows have no ids, so that their places count

    @abstractmethod
    def batches(self, columns: Sequence[int], tally: Tally) -> Iterator[Batch]:
        """Yield some of the file's own columns, about `chunk_bytes` at a time."""

    def split(self, size: int) -> list[Self]:
        """Cut the rows into partitions of about `size` bytes, if the format allows it."""
        return [self]

    def cells(self, values: pa.Array, title: str, places: range | Array) -> Cells:
        return Cells(values, title, self.name, places)

    def read(
        self, columns: Sequence[int], titles: list[str], tally: Tally
    ) -> Iterator[list[Cells]]:
        wanted = [c if self.columns is None else self.columns[c] for c in columns]
        own = list(dict.fromkeys(c for c in wanted if isinstance(c, int))) or [0]
        for arrays, places in self.batches(own, tally):
            found, chunk = dict(zip(own, arrays, strict=True)), []
            for column, title in zip(wanted, titles, strict=True):
                if isinstance(column, int):
                    chunk.append(self.cells(found[column], title, places))
                else:
                    values = take_ids(from_texts([column]), np.zeros(len(places), np.int64))
                    chunk.append(replace(self.cells(values, title, places), written=True))
            if len(places):
                yield chunk


@dataclass(frozen=True)
class Table:
    """A table's columns and partitions. Columns count from 0 here, and from 1 in messages."""

    name: str
    header: list[str] | None
    width: int
    partitions: Sequence[Partition]
    index: int | None = None  # the column that names the rows, such as a pandas index
    folder_columns: tuple[int, ...] = ()  # the columns that come from key=value folders
    sample: list[list[str]] | None = None  # the first rows of a text file
    comments: tuple[str, ...] = ()  # the comment lines above them
    categorical: tuple[int, ...] = ()  # the columns of numbers that a frame calls categories
    key: int | None = None  # the column whose values show that it holds the ids
    spared: tuple[int, ...] = ()  # the columns that are no features, such as the labels' own

    @property
    def portable(self) -> bool:
        return all(partition.portable for partition in self.partitions)

    def split(self, size: int) -> list["Table"]:
        """Return a table for each partition of about `size` bytes, in the order of the rows."""
        parts = [part for whole in self.partitions for part in whole.split(size)]
        return [replace(self, partitions=[part], sample=None) for part in parts]

    def numbered(self) -> "Table":
        """Return the table for reading without ids, when each row is known by its place."""
        return replace(self, partitions=[replace(own, numbered=True) for own in self.partitions])

    def chunks(self, columns: Sequence[int], tally: Tally | None = None) -> Iterator[list[Cells]]:
        """Yield the given columns, some rows at a time. No chunk is empty."""
        titles, tally = [self.title(column) for column in columns], tally or Tally()
        for partition in self.partitions:
            yield from partition.read(columns, titles, tally)

    def heads(self, columns: Sequence[int]) -> dict[int, list[str]]:
        """Return the first cells of some columns as text, from one read."""
        if not columns or (
            self.sample is not None and set(columns).isdisjoint(self.folder_columns)
        ):
            return {c: [row[c] for row in self.sample or () if c < len(row)] for c in columns}
        found: dict[int, list[str]] = {column: [] for column in columns}
        for column, cells in zip(columns, next(self.chunks(columns), ()), strict=False):
            rows = _SAMPLE_LISTS if pa.types.is_nested(cells.values.type) else SAMPLE_ROWS
            found[column] = [str(value) for value in cells.values[:rows].to_pylist()]
        return found

    def head(self, column: int) -> list[str]:
        return self.heads([column])[column]

    def holds_numbers(self, column: int) -> bool:
        """Whether most of the column's first filled cells are numbers, or vectors of them."""
        cells = [] if column in self.folder_columns else self.head(column)
        filled = [cell for cell in cells if not is_missing(cell)]
        return 2 * sum(is_number(cell) or is_vector(cell) for cell in filled) > len(filled)

    @property
    def nameless(self) -> bool:
        """Whether there is no header, or only the 0, 1, 2, ... that pandas writes for none."""
        headers = [self.header[column] for column in self.others()] if self.header else []
        return headers == [str(number) for number in range(len(headers))]

    def heading(self, column: int) -> str:
        return self.header[column] if self.header else ""

    def title(self, column: int) -> str:
        """Name a column in a message."""
        return quote(self.heading(column)) if self.heading(column) else str(column + 1)

    def listing(self) -> str:
        if self.header is None:
            return f"It has no header, and its columns are numbered 1 to {self.width}."
        more = ", ..." if self.width > 30 else ""
        return f"Its columns are {', '.join(map(quote, self.header[:30]))}{more}."

    def locate(self, name: str) -> int | None:
        """Find a header as written, or else in any case, or else a number from 1."""
        for spelling in (str, key):
            wanted = spelling(name)
            found = [i for i, cell in enumerate(self.header or ()) if spelling(cell) == wanted]
            if len(found) > 1:
                raise InputError(
                    f"{self.name} has {len(found)} columns called {quote(name)}. "
                    "Rename all but one, or name the column by its number."
                )
            if found:
                return found[0]
        return int(name) - 1 if name.isdecimal() and 1 <= int(name) <= self.width else None

    def named(self, column: ColumnChoice | None, flag: str) -> int | None:
        """Find the column that an option names. One that a store remembers may be absent."""
        if column is None:
            return None
        name, is_remembered = name_of(column), isinstance(column, dict)
        if is_remembered and name.isdecimal() and self.header is not None:
            return None
        found = self.locate(name)
        if found is None and not is_remembered:
            raise InputError(
                f"{self.name} has no column {quote(name)} for {flag}. {self.listing()}"
            )
        if found is not None and is_remembered and name.isdecimal():
            note(f"{self.name} has no header, so it is read with the store's {flag} {name}.")
        return found

    def headed(self, headers: Sequence[str], taken: Sequence[int | None] = ()) -> int | None:
        """Find the column with the best of these headers, among those not taken."""
        free = {key(cell): cell for i, cell in enumerate(self.header or ()) if i not in taken}
        return next((self.locate(free[header]) for header in headers if header in free), None)

    @property
    def unnamed_index(self) -> int | None:
        """The column in which pandas wrote an index that had no name."""
        column = self.index or 0
        return column if self.header and is_unnamed(self.header[column]) else None

    @property
    def row_names(self) -> int | None:
        """The column of an index, with a name or without."""
        return self.unnamed_index if self.index is None else self.index

    def others(self, *taken: int | None) -> list[int]:
        """List the columns that are not taken, no index and no folder's name."""
        spared = {*taken, self.unnamed_index, *self.folder_columns, *self.spared}
        return [column for column in range(self.width) if column not in spared]
