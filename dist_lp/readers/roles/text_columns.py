"""The text columns of a table of features, as one text for each row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.execution.runtime import Runtime
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.ids import TEXT, Ids, concat_ids, from_texts, take_ids, text_buffers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.cells import Cells, spelled

LONGEST = 32_000  # characters: more than an embedder reads, and what a spreadsheet's cell holds


class TextChunk(NamedTuple):
    rows: int
    nbytes: int  # of the characters
    read: Callable[[], Ids]


@dataclass(frozen=True)
class Texts:
    """A text for each row, in chunks that are read only when they are needed."""

    chunks: Sequence[TextChunk]
    portable: bool = False  # whether the workers can read them

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def nbytes(self) -> int:
        return sum(chunk.nbytes for chunk in self.chunks)

    def read(self) -> Ids:
        return concat_ids([from_texts([]), *(chunk.read() for chunk in self.chunks)])

    def for_tasks(self, runtime: Runtime) -> "Texts":
        """Return texts that a task can read: if need be, read here and sent along."""
        if self.portable or runtime.is_local:
            return self
        copy = pa.concat_arrays([self.read()])  # a slice would pickle with all that it was cut from
        return Texts([TextChunk(self.rows, self.nbytes, partial(concat_ids, [copy]))], True)

    def between(self, start: int, stop: int) -> "Texts":
        kept = []
        for chunk, first in self._placed():
            if own := range(chunk.rows)[max(start - first, 0) : max(stop - first, 0)]:
                read = partial(_slice_of, chunk, own)
                kept.append(TextChunk(len(own), chunk.nbytes * len(own) // chunk.rows, read))
        return Texts(kept, self.portable)

    def split(self, rows: int) -> Iterator["Texts"]:
        """Yield parts of exactly `rows` texts, but for the last."""
        return (self.between(start, start + rows) for start in range(0, self.rows, rows))

    def where(self, chosen: Array) -> "Texts":
        """Return the texts of the rows that a mask chooses."""
        kept = []
        for chunk, first in self._placed():
            if len(own := np.flatnonzero(chosen[first : first + chunk.rows])):
                read = partial(_rows_of, chunk, own)
                kept.append(TextChunk(len(own), chunk.nbytes * len(own) // chunk.rows, read))
        return Texts(kept, self.portable)

    def followed_by(self, other: "Texts") -> "Texts":
        return Texts([*self.chunks, *other.chunks], self.portable and other.portable)

    def _placed(self) -> Iterator[tuple[TextChunk, int]]:
        """Yield each chunk with its first row."""
        firsts = accumulate((chunk.rows for chunk in self.chunks), initial=0)
        return zip(self.chunks, firsts, strict=False)


def row_texts(columns: list[Cells]) -> Ids:
    """Return a chunk's texts, with each column on a line of its own."""
    lines = pc.binary_join_element_wise(*map(spelled, columns), from_texts(["\n"])[0])
    return pc.utf8_slice_codeunits(pc.utf8_trim_whitespace(lines), 0, LONGEST)


def put_texts(scratch: Scratch, columns: list[Cells]) -> TextChunk:
    texts = row_texts(columns)
    offsets, utf8 = text_buffers(texts)
    handle = scratch.put(offsets - offsets[0], utf8[offsets[0] : offsets[-1]].copy())
    return TextChunk(len(texts), int(offsets[-1] - offsets[0]), partial(_get, scratch, handle))


def _get(scratch: Scratch, handle: Handle) -> Ids:
    offsets, utf8 = scratch.get(handle)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(utf8)]
    return pa.Array.from_buffers(TEXT, len(offsets) - 1, buffers)


def _slice_of(chunk: TextChunk, rows: range) -> Ids:
    return chunk.read()[rows.start : rows.stop]


def _rows_of(chunk: TextChunk, rows: Array) -> Ids:
    return take_ids(chunk.read(), rows)
