"""The texts that a version keeps, with their ids and their vectors.

They lie in numbered parts, in input order, and not by slot. So a part is whole as soon as it is
embedded, and stays as it is when the nodes are put in a new order.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.ids import Ids, concat_ids, find, from_numbers, from_texts, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.version import Version
from dist_lp.storage.draft import Draft

PREFIX = "text_"


class TextPart(NamedTuple):
    ids: Ids
    texts: Ids
    digests: Array  # of the texts
    vectors: Array  # as the embedder gave them

    def take(self, rows: Array) -> "TextPart":
        ids, texts = take_ids(self.ids, rows), take_ids(self.texts, rows)
        return TextPart(ids, texts, self.digests[rows], self.vectors[rows])


def text_parts(version: Version) -> range:
    return range(len(version.array_names(f"{PREFIX}digests_")))


def read_field(version: Version, part: int, field: str) -> Any:
    """Return one field of a `TextPart`."""
    stored = version.array(f"{PREFIX}{field}_{part}")
    return from_numbers(stored) if field == "ids" and isinstance(stored, np.ndarray) else stored


def read_part(version: Version, part: int) -> TextPart:
    return TextPart(*(read_field(version, part, field) for field in TextPart._fields))


def with_part(draft: Draft, version: Version, part: int, rows: TextPart) -> Version:
    named = {f"{PREFIX}{field}_{part}": value for field, value in rows._asdict().items()}
    return version.with_arrays(draft, **named)


def with_texts_of(source: Version, version: Version) -> Version:
    """Give `version` the embedder and the parts of `source`, in the place of its own."""
    return replace(version.with_arrays_of(source, PREFIX), embedder=source.embedder)


def with_parts_of(sources: Iterable[Version], version: Version) -> Version:
    """Add the parts that tasks have written, each into a version that holds nothing else."""
    for source in sources:
        version = version.with_array_items(source.array_items())
    return version


def without_texts(work: Work, version: Version, ids: Ids) -> Version:
    task = partial(_part_without, work.draft, version, ids)
    return with_parts_of(work.map("embed", task, text_parts(version)), version)


def _part_without(draft: Draft, version: Version, ids: Ids, part: int) -> Version:
    stays = find(ids, read_field(version, part, "ids")) < 0
    empty = Version(version.store, version.block_rows)
    if stays.all():
        return empty
    return with_part(draft, empty, part, read_part(version, part).take(stays))


def merged_tail(draft: Draft, version: Version, rows: int) -> Version:
    """Make one part of the last two, unless it would be longer than `rows`."""
    tail = text_parts(version)[-2:]
    if len(tail) < 2 or sum(len(read_field(version, part, "digests")) for part in tail) > rows:
        return version
    ids, texts, digests, vectors = zip(*(read_part(version, part) for part in tail), strict=True)
    merged = TextPart(concat_ids(ids), concat_ids(texts), *map(np.concatenate, (digests, vectors)))
    dropped = {f"{PREFIX}{field}_{tail[1]}": None for field in TextPart._fields}
    return with_part(draft, version.with_arrays(draft, **dropped), tail[0], merged)


def texts_of(version: Version, ids: Ids, run: Callable[..., Iterable[Any]] = map) -> Ids:
    """Return the text of each id, which is empty if the version has none. `run` maps the parts."""
    found, places, count = [from_texts([""])], np.zeros(len(ids), np.int64), 1
    for own, texts in run(partial(_texts_in, version, ids), text_parts(version)):
        found.append(texts)
        places[own] = np.where(places[own], places[own], count + np.arange(len(own)))
        count += len(own)
    return take_ids(concat_ids(found), places)


def _texts_in(version: Version, ids: Ids, part: int) -> tuple[Array, Ids]:
    rows = find(read_field(version, part, "ids"), ids)
    if not len(own := np.flatnonzero(rows >= 0)):
        return own, from_texts([])
    return own, take_ids(read_field(version, part, "texts"), rows[own])
