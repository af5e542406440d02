"""A text or an id for each row of an input, in chunks that are read only when they are needed."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Scratch
from dist_lp.ids import (
    TEXT,
    Ids,
    concat_ids,
    is_text,
    pack_ids,
    row_ids,
    show,
    take_ids,
    to_numbers,
)
from dist_lp.kernels.arrays import Array
from dist_lp.model.dictionary import (
    Dictionary,
    Entries,
    Listed,
    Sorter,
    Source,
    read_packed,
)

R = TypeVar("R")

_TASK_ROWS = 2**18


class Chunk(NamedTuple):
    rows: int
    nbytes: int  # of the characters or the integers
    read: Callable[[], Ids]

    @classmethod
    def put(cls, scratch: Scratch, values: Ids) -> Self:
        *lengths, content = pack_ids(values)
        handle = scratch.put(*lengths, content.copy())  # a view would keep all that was parsed
        return cls(len(values), content.nbytes, partial(read_packed, scratch, handle))

    @classmethod
    def held(cls, values: Ids) -> Self:
        return cls(len(values), values.nbytes, partial(concat_ids, [values]))

    def at(self, rows: range | Array) -> "Chunk":
        read = partial(_rows_of, self.read, rows)
        return Chunk(len(rows), self.nbytes * len(rows) // self.rows, read)


def _rows_of(read: Callable[[], Ids], rows: range | Array) -> Ids:
    return read()[rows.start : rows.stop] if isinstance(rows, range) else take_ids(read(), rows)


@dataclass(frozen=True)
class RowValues:
    """Any task can be given these. Unless they are `portable`, they are read and sent along."""

    chunks: Sequence[Chunk]
    portable: bool = False  # whether the workers can read the chunks
    text: bool = True  # whether chunks of integers are read as text

    def __reduce__(self) -> tuple[Any, ...]:
        # A slice would pickle with all that it was cut from.
        chunks = self.chunks if self.portable else [Chunk.held(pa.concat_arrays([self.read()]))]
        return type(self), (chunks, True, self.text)

    @cached_property
    def starts(self) -> list[int]:
        """The first row of each chunk, and then the count of rows."""
        return list(accumulate((chunk.rows for chunk in self.chunks), initial=0))

    @property
    def rows(self) -> int:
        return self.starts[-1]

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    def read(self) -> Ids:
        values = concat_ids([chunk.read() for chunk in self.chunks])
        return values.cast(TEXT) if self.text else values

    def between(self, start: int, stop: int) -> Self:
        kept, starts = [], self.starts
        for number in range(bisect_right(starts, start) - 1, bisect_left(starts[:-1], stop)):
            chunk, first = self.chunks[number], starts[number]
            if own := range(chunk.rows)[max(start - first, 0) : stop - first]:
                kept.append(chunk.at(own))
        return replace(self, chunks=kept)

    def split(self, rows: int) -> list[Self]:
        """Return parts of exactly `rows` values, but for the last."""
        return [self.between(start, start + rows) for start in range(0, self.rows, rows)]

    def at(self, rows: Array) -> Self:
        """Return the values of some rows, which rise."""
        shares = np.split(rows, np.searchsorted(rows, self.starts[1:-1]))
        pieces = zip(self.chunks, shares, self.starts, strict=False)
        return replace(self, chunks=[c.at(own - first) for c, own, first in pieces if len(own)])

    def fetch(self, rows: Array, runtime: Runtime) -> Ids:
        """Have tasks read the values of some rows, in any order."""
        order = np.argsort(rows, kind="stable")
        wanted = self.at(rows[order])
        shares = wanted.split(1 + wanted.rows // min(runtime.slots, len(wanted.chunks) or 1))
        found = concat_ids(runtime.map(RowValues.read, shares) or [wanted.read()])
        return take_ids(found, np.argsort(order, kind="stable"))

    def followed_by(self, other: "RowValues") -> Self:
        portable = self.portable and other.portable
        return replace(self, chunks=[*self.chunks, *other.chunks], portable=portable)


@dataclass(frozen=True)
class RowIds(RowValues):
    """Ids, with the dictionary from them to their rows, which is made when it is first needed.

    Without a `sorter`, this process does the work.
    """

    sorter: Sorter | None = None
    counting: bool = False  # whether they only count the rows, so that a chunk is a range

    @classmethod
    def of(cls, ids: Ids) -> Self:
        """Take ids that are in memory anyway."""
        return cls([Chunk.held(ids)], False, is_text(ids))

    @classmethod
    def numbers(cls, start: int, stop: int) -> Self:
        spans = ((at, min(at + _TASK_ROWS, stop)) for at in range(start, stop, _TASK_ROWS))
        chunks = [Chunk(end - at, 8 * (end - at), partial(row_ids, at, end)) for at, end in spans]
        return cls(chunks, True, False, counting=True)

    @property
    def runtime(self) -> Runtime:
        return self.sorter.runtime if self.sorter else Runtime(1, 0)

    @cached_property
    def source(self) -> Source:
        """The ids with the numbers of their rows, in parts for tasks."""
        most = self.sorter.range_bytes * self.rows // (1 + self.nbytes) if self.sorter else 2**31
        step = min(_TASK_ROWS, 1 + most)
        parts = list(zip(range(0, self.rows, step), self.split(step), strict=True))
        return Source(_numbered, parts, self.rows, self.nbytes)

    @cached_property
    def dictionary(self) -> Dictionary[Listed]:
        if self.counting:
            firsts = concat_ids([take_ids(own.read(), [0]) for _, own in self.source.parts])
            return Dictionary(firsts, [Listed.of(_numbered, [own]) for own in self.source.parts])
        if self.sorter is None:
            return Dictionary(row_ids(0, 1), [Listed.of(_numbered, [(0, self)])])
        firsts = self.sorter.firsts(self.source)
        return Dictionary(firsts, self.sorter.spread(self.source, firsts))

    def find(self, ids: Ids) -> Array:
        """Return the row of each id, or -1."""
        return self.dictionary.find(ids, self.runtime.map)

    def take(self, rows: Array) -> Ids:
        return self.fetch(rows, self.runtime)

    def head(self, count: int) -> Ids:
        return self.take(np.arange(min(count, self.rows)))

    def sample(self) -> Ids:
        """Return about a thousand, from all over."""
        return self.take(np.arange(0, self.rows, self.rows // 1000 + 1))

    def show(self) -> str:
        return show(self.head(5), among=self.rows)

    def scan(self, function: Callable[[Ids], R], runtime: Runtime | None = None) -> list[R]:
        """Call `function` on each part of the ids, in tasks."""
        reads = (own.read for _, own in self.source.parts)
        return (runtime or self.runtime).map(partial(_applied, function), reads)

    def greatest(self) -> int:
        return max(self.scan(_greatest))

    def equals(self, other: "RowIds") -> bool:
        if self is other or (self.rows, self.text) != (other.rows, other.text):
            return self is other
        pairs = zip(self.split(_TASK_ROWS), other.split(_TASK_ROWS), strict=True)
        return all(self.runtime.map(_are_equal, pairs))

    def changed(self, change: Callable[[Ids], Ids], *, text: bool) -> Self:
        """Return the ids as `change` makes them when they are read."""
        chunks = [own._replace(read=partial(_applied, change, own.read)) for own in self.chunks]
        return replace(self, chunks=chunks, text=text, counting=False)


def _numbered(part: tuple[int, RowIds]) -> Entries:
    first, ids = part
    return ids.read(), np.arange(first, first + ids.rows, dtype=np.int32)


def _applied(function: Callable[[Ids], R], read: Callable[[], Ids]) -> R:
    return function(read())


def _greatest(ids: Ids) -> int:
    return int(to_numbers(ids).max())


def _are_equal(pair: tuple[RowIds, RowIds]) -> bool:
    return bool(pair[0].read().equals(pair[1].read()))
