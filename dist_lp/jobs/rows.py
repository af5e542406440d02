"""Comparing a job's rows of features with the stored ones, by their digests.

Tasks shuffle the stored digests and the read ones to ranges of ids, and each compares one range.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_lp.errors import InputError
from dist_lp.execution.scratch import Handle, Scratch
from dist_lp.execution.work import Work
from dist_lp.features.source import map_batches, matrix_of
from dist_lp.ids import (
    Ids,
    find,
    from_numbers,
    pack_ids,
    show,
    take_ids,
    to_numbers,
    unpack_ids,
)
from dist_lp.kernels.arrays import Array, Matrix
from dist_lp.kernels.digest import row_digests
from dist_lp.kernels.matrices import from_arrays, take, to_arrays
from dist_lp.model.dictionary import Entries, Listed, side_by_side
from dist_lp.model.fields import Field
from dist_lp.model.id_index import node_slots
from dist_lp.model.nodes import ids_of
from dist_lp.model.selection import Selection
from dist_lp.model.text_parts import read_field, text_parts
from dist_lp.model.version import Version
from dist_lp.operations.added_labels import added_ids
from dist_lp.operations.session import Session
from dist_lp.readers.reader import Features
from dist_lp.readers.row_values import Chunk, RowIds, RowValues
from dist_lp.text.embedding import digests_of
from dist_lp.text.weighing import Weighing

_BATCH_BYTES = 2**24
_TEXT_ROWS = 2**14  # that a task digests


def differences(
    work: Work, base: Version, features: Features, ids: RowIds, most: float
) -> tuple[Array, Array] | None:
    """Return the rows that are not stored as they are, and the slots that hold no row as it is.

    Return None if either are more than `most`.
    """
    found, counts = [], np.zeros(2, int)
    with _digest_ranges(work, base, features, ids) as ranges, work.phase("compare"):
        for own in work.runtime.stream(_differing, ranges):
            found.append(own)
            counts += list(map(len, own))
            if counts.max() > most:
                return None
    rows, slots = (np.sort(np.concatenate(own)) for own in zip(*found, strict=True))
    return rows, slots


class _Digests(NamedTuple):
    """Those of the features and the texts of some ids, which are in these slots or rows."""

    ids: Ids
    places: Array
    digests: Array

    @classmethod
    def of(cls, listed: Listed) -> "_Digests":
        ids, numbers = listed.read()
        return cls(ids, *numbers.astype(np.int64).reshape(-1, 2).T)


def _stored_and_read(listed: tuple[Listed, ...]) -> tuple[_Digests, _Digests]:
    stored, read, (text_ids, text_digests) = *map(_Digests.of, listed[:2]), listed[2].read()
    places = find(stored.ids, text_ids)
    stored.digests[places[places >= 0]] ^= text_digests[places >= 0]
    return stored, read


def _differing(listed: tuple[Listed, ...]) -> tuple[Array, Array]:
    stored, read = _stored_and_read(listed)
    places = find(read.ids, stored.ids)
    same = places >= 0
    same[same] = read.digests[places[same]] == stored.digests[same]
    return np.delete(read.places, places[same]), stored.places[~same]


@contextmanager
def _digest_ranges(
    work: Work, base: Version, features: Features, ids: RowIds
) -> Iterator[list[tuple[Listed, ...]]]:
    """Yield, by range of ids, the digests of stored features, of read rows, and of stored texts."""
    scratch, chunks = work.scratch(), []
    if features.columns:
        digest = partial(_put_digests, scratch, Weighing.load(base) if features.texts else None)
        chunks = map_batches(work, "compare", digest, features, _batch_rows(features))
    columns = ids, RowValues(chunks, True, text=False), features.texts or RowValues([])
    step = _TEXT_ROWS if features.texts else ids.source.parts[0][1].rows
    parts = [
        (at, *(own.between(at, at + step) for own in columns)) for at in range(0, ids.rows, step)
    ]
    read = work.map("compare", partial(_put_read, scratch), parts)
    stored = work.map("compare", partial(_put_stored, scratch, base, features.columns), base.blocks)
    nodes, entries = node_slots(work, base), partial(_entries, scratch)
    sources = (
        nodes._replace(read=entries, parts=stored),
        ids.source._replace(read=entries, parts=read),
        nodes._replace(read=partial(_text_digests, base), parts=text_parts(base)),
    )
    with side_by_side(work, "compare", *sources) as ranges:
        yield ranges
    scratch.drop()


def _batch_rows(features: Features) -> int:
    return max(1, _BATCH_BYTES * features.rows // max(1, 4 * features.nbytes))


def _put_digests(scratch: Scratch, weighing: Weighing | None, _: int, batch: Matrix) -> Chunk:
    digests = row_digests(weighing.others.apply(batch) if weighing else batch)
    return Chunk.put(scratch, from_numbers(digests.view(np.int64)))


def _put_read(scratch: Scratch, part: tuple[Any, ...]) -> Handle:
    first, ids, of_features, texts = part
    digests = np.zeros(ids.rows, np.int64)
    if of_features.rows:
        digests ^= to_numbers(of_features.read())
    if texts.rows:
        digests ^= digests_of(texts.read())
    rows = np.arange(first, first + ids.rows)
    return scratch.put(np.column_stack([rows, digests]), *pack_ids(ids.read()))


def _put_stored(scratch: Scratch, base: Version, columns: int, block: int) -> Handle:
    rows = Selection.of_block(base, block)
    digests, present = np.zeros(len(rows), np.int64), rows.read(Field.RANK) >= 0
    if columns:
        features = base.column(Field.FEATURES).block(block, keep=False)
        digests = row_digests(features[:, :columns]).view(np.int64)
    if base.column(Field.DESCRIBED):
        present &= rows.read(Field.DESCRIBED) > 0
    numbers = np.column_stack([rows.slots, digests])
    return scratch.put(numbers[present], *pack_ids(take_ids(ids_of(rows), present)))


def _entries(scratch: Scratch, handle: Handle) -> Entries:
    numbers, *ids = scratch.get(handle)
    return unpack_ids(ids), numbers


def _text_digests(base: Version, part: int) -> Entries:
    return read_field(base, part, "ids"), read_field(base, part, "digests")


def refuse_moved_rows(session: Session, base: Version, features: Features) -> None:
    """Rows without ids go by number. If they move, a label from `update` lands on another row."""
    ids, numbers, work = added_ids(base), features.ids_or_numbers, session.reading(base)
    ids = take_ids(ids, numbers.find(ids) >= 0)
    with _digest_ranges(work, base, features, numbers) as ranges:
        was, now = np.sum(work.map("compare", partial(_digests_at, ids), ranges), axis=0)
        elsewhere = np.any(work.map("compare", partial(_crossed, was, now), ranges), axis=0)
    if (moved := (was != now) & elsewhere).any():
        raise InputError(
            "The features have no ids, and their rows have moved. So labels from `dist-lp update` "
            f"would land on other rows: {show(take_ids(ids, moved))}. Restore the order, and add "
            "new rows at the end. Or put those labels in the inputs, and give their old numbers "
            "to `dist-lp update --remove-labels`."
        )


def _digests_at(ids: Ids, listed: tuple[Listed, ...]) -> list[Array]:
    """Return the ids' stored digests and their read ones, which are 0 for those of other ranges."""
    return [np.append(own.digests, 0)[find(own.ids, ids)] for own in _stored_and_read(listed)]


def _crossed(was: Array, now: Array, listed: tuple[Listed, ...]) -> Array:
    stored, read = _stored_and_read(listed)
    return np.isin(was, read.digests) | np.isin(now, stored.digests)


def some_rows(work: Work, features: Features, rows: Array) -> Features:
    """Return some rows, which rise, as a source. Tasks leave them in scratch space."""
    scratch = work.scratch()
    found = map_batches(
        work, "compare", partial(_put_rows, scratch, rows), features, _batch_rows(features)
    )
    kept = [own for own in found if own is not None]
    parts = [(count, partial(_read_rows, scratch, handle)) for handle, count, _ in kept]
    entries = sum(size for _, _, size in kept) if features.sparse else None
    matrix = matrix_of(features.matrix.name, features.columns, features.dtype, parts, entries)
    return Features(matrix, None, features.schema, features.texts and features.texts.at(rows))


def _put_rows(
    scratch: Scratch, rows: Array, first: int, batch: Matrix
) -> tuple[Handle, int, int] | None:
    own = rows[slice(*np.searchsorted(rows, [first, first + batch.shape[0]]))]
    if not len(own):
        return None
    taken = take(batch, own - first)
    return scratch.put(*to_arrays(taken)), len(own), taken.size


def _read_rows(scratch: Scratch, handle: Handle) -> Matrix:
    return from_arrays(scratch.get(handle))
