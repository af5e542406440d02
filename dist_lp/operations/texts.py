"""The step of `fit`, `pu`, `update` and `predict` that turns a table with texts into features."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np

from dist_lp.config.reading import ReadOptions
from dist_lp.config.text import DEFAULT_EMBEDDER, Embedder
from dist_lp.errors import DamagedStoreError, InputError, OptionError, StoreError
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, concat_ids, find, row_ids, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_at
from dist_lp.model.texts import (
    merged_tail,
    read_field,
    text_parts,
    with_part,
    with_texts_of,
    without_texts,
)
from dist_lp.model.version import Version
from dist_lp.operations.changes import Resolved
from dist_lp.readers import sides
from dist_lp.readers.formats.matrices import Stored
from dist_lp.readers.reader import Features
from dist_lp.readers.roles.texts import Texts
from dist_lp.text.embedding import (
    LEAST_PART_ROWS,
    KnownVectors,
    TextEmbedding,
    digests_of,
    embedder_bytes,
    with_embedder,
)
from dist_lp.text.models import full_name
from dist_lp.text.weighing import Weighing

Source = TypeVar("Source")


@dataclass(frozen=True)
class Embedded:
    """`kept` holds the texts and their vectors, if there are any. `facts` are for the summary."""

    kept: Version | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)

    def into(self, version: Version) -> Version:
        return version if self.kept is None else with_texts_of(self.kept, version)


def text_bytes(features: Features | None, embedder: str | Embedder | None) -> int:
    """Return the memory of the embedder, if there are texts for it to embed."""
    if features is None or features.texts is None or not features.rows:
        return 0
    return embedder_bytes(embedder or DEFAULT_EMBEDDER)


def embed_all(
    work: Work, source: Source, reading: ReadOptions, *, resumable: bool = True
) -> tuple[Source, Embedded]:
    """Make features of a fit's texts. A source without texts is returned as it is.

    Vectors are taken from the store's newest version, or from a killed run, where they can be.
    """
    if not isinstance(source, Features) or source.texts is None:
        return source, Embedded()
    if source.texts.blank:
        raise InputError(
            f"Every text in {source.matrix.name} is empty. Name another --text-column."
        )
    kept, newest = with_embedder(work, reading.embedder or DEFAULT_EMBEDDER, source.texts), []
    with suppress(StoreError, DamagedStoreError):
        newest.append(Version.open(work.store))
    ids = sides.named(source.ids_or_numbers, reading)
    kept, facts = _with_texts(work, kept, source.texts, ids, newest, resumable)
    weighing = Weighing.fit(source, _vectors(kept))
    kept = weighing.save(work.draft, kept)
    features = _combined(source, weighing, partial(_vectors, kept))
    return cast(Source, features), Embedded(kept, {"embedder": kept.embedder.name, **facts})


def embed_changes(
    work: Work, base: Version, change: Resolved
) -> tuple[Version, Resolved, dict[str, Any]]:
    """Give `base` the texts that it has after a change, and the change its new rows' features."""
    if not base.embedder.name:
        return base, change, {}
    features, gone, ids = change.features, change.removed, change.new_ids
    if (slots := change.described) is not None:  # beside edges, a row may replace a node's text
        old = slots < base.slots
        places = np.where(old, len(ids) + np.cumsum(old) - 1, slots - base.slots)
        ids = take_ids(concat_ids([ids, ids_at(base, slots[old])]), places)
        gone = np.union1d(gone, slots[old])
    kept = without_texts(work.draft, base, ids_at(base, gone)) if len(gone) else base
    if features is None or features.texts is None or not features.rows:
        return kept, replace(change, features=None), {}
    # A row that is removed and added again, as by a job, may have kept its text.
    first, earlier = len(text_parts(kept)), [base] if len(gone) else []
    kept, facts = _with_texts(work, kept, features.texts, ids, earlier, True)
    features = _combined(features, Weighing.load(base), partial(_vectors, kept, first))
    return merged_tail(work.draft, kept, LEAST_PART_ROWS), replace(change, features=features), facts


def query_rows(work: Work, version: Version, features: Features, rows: int) -> Iterator[Array]:
    """Yield the features of rows that the store will not keep, in batches of `rows`."""
    if features.texts is None:
        return features.batches(rows)
    parts = TextEmbedding(work, version, KnownVectors([])).parts(features.texts, row_ids(0, 0))
    vectors = (part.vectors for part in parts)
    return _combined(features, Weighing.load(version), lambda: vectors).batches(rows)


def is_embedder_of(version: Version, name: str | None) -> bool:
    return full_name(name or DEFAULT_EMBEDDER) == version.embedder.name


def check_embedder(base: Version, options: Mapping[str, Any]) -> None:
    """Refuse an --embedder that is not the store's."""
    if (name := ReadOptions.pick(options).embedder) and not is_embedder_of(base, name):
        raise OptionError(
            f"The store's texts were embedded by {base.embedder.name or 'no model'}, and two "
            "models' vectors cannot be mixed. Leave out --embedder, or run `dist-lp fit` again."
        )


def changed_texts(base: Version, texts: Texts, ids: Ids) -> Array:
    """Mark the rows whose id `base` lacks, or holds with another text."""
    parts = text_parts(base)
    known = concat_ids([read_field(base, part, "ids") for part in parts])
    places = find(known, sides.named(ids, base.reading))
    stored = np.concatenate([read_field(base, part, "digests") for part in parts])
    digests = np.concatenate([digests_of(chunk) for chunk in texts.chunks()])
    return np.asarray((places < 0) | (stored[places] != digests))


def _with_texts(
    work: Work, kept: Version, texts: Texts, ids: Ids, earlier: list[Version], resumable: bool
) -> tuple[Version, dict[str, Any]]:
    """Append the texts to the parts of `kept`, with a checkpoint after each that took work."""
    key = hashlib.sha256(repr(kept.embedder).encode()).hexdigest()[:24]
    resumable, empty = (
        resumable and texts.rows > LEAST_PART_ROWS,
        Version(work.store, kept.block_rows),
    )
    if resumable and (begun := work.draft.resume(key)) is not None:
        earlier = [*earlier, Version.parse(work.store, begun)]
    known = KnownVectors([version for version in earlier if version.embedder == kept.embedder])
    embedding, saved = TextEmbedding(work, kept, known), 0
    for part in embedding.parts(texts, ids):
        kept = with_part(work.draft, kept, len(text_parts(kept)), part)
        if resumable and embedding.counts["embedded"] > saved:
            work.draft.checkpoint(key, with_texts_of(kept, empty).to_manifest())
            saved = embedding.counts["embedded"]
    return kept, embedding.facts


def _vectors(version: Version, first: int = 0) -> Iterator[Array]:
    return (read_field(version, part, "vectors") for part in text_parts(version)[first:])


def _combined(
    features: Features, weighing: Weighing, vectors: Callable[[], Iterator[Array]]
) -> Features:
    """Join the other columns to the vectors, whose parts are equally long but for the last."""

    def blocks(_: int) -> Iterator[Array]:
        others = None
        for part in vectors():
            others = others or features.batches(len(part))
            yield weighing.rows(next(others), part)

    shape = features.rows, features.columns + len(weighing.centre) + 1
    matrix = Stored(features.matrix.name, shape, np.dtype(np.float32), blocks)
    return Features(matrix, features.ids, features.schema)
