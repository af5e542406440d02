"""Embedding texts. A task embeds one part of them, and stores it.

A text whose vector the store holds, or a killed run has left, is not embedded again.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dist_lp.config.text import DEFAULT_EMBEDDER, TFIDF, Embedder
from dist_lp.errors import OptionError, note
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, is_blank, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.text_parts import (
    PREFIX,
    TextPart,
    read_field,
    text_parts,
    with_part,
    with_parts_of,
    with_texts_of,
)
from dist_lp.model.version import Version
from dist_lp.readers.roles.text_columns import Texts
from dist_lp.readers.row_values import RowIds
from dist_lp.storage.draft import Draft
from dist_lp.text.languages import count_non_english, suit_english_model
from dist_lp.text.models import files_for_workers, find_model, loaded_bytes
from dist_lp.text.sentences import BATCH_ROWS, encode_sentences
from dist_lp.text.tfidf import LOADED_BYTES, encode_tfidf, fit_idf

Encode: TypeAlias = Callable[[list[str]], tuple[Array, int]]  # vectors, and how many texts were cut

SMALL_PART_ROWS = 512  # so few are not worth a checkpoint, or a part of their own
_PART_ROWS = 2048
_PARTS = 64  # fewer would lose more work to a kill, and more would lengthen the manifest
_WAVE_PARTS = 2  # for each thread, between checkpoints
_ROW_BYTES = 16_000  # for a part's vectors, with their copies
_LANGUAGE_SAMPLE = 1000
_IDF = f"{PREFIX}idf"


def choose_embedder(runtime: Runtime, texts: Texts, *, required: bool) -> str:
    """Return the default model where it serves. Unless it is `required`, it may be out of reach."""
    rows = np.arange(0, texts.rows, 1 + texts.rows // _LANGUAGE_SAMPLE)
    if not suit_english_model(texts.fetch(rows, runtime)):
        note(
            f"Many texts are not in English, so the embedder is {TFIDF}, which takes any language."
        )
        return TFIDF
    try:
        find_model(DEFAULT_EMBEDDER)
    except OptionError:
        if required:
            raise
        note(
            f"The embedder is {TFIDF}, as {DEFAULT_EMBEDDER} is out of reach. That model does "
            "better, and needs the extra `text` and one download."
        )
        return TFIDF
    return DEFAULT_EMBEDDER


def with_embedder(work: Work, name: str, texts: Texts) -> Version:
    """Return a version that holds nothing but the embedder `name`, as it is now."""
    empty = Version(work.store, work.plan.block_rows)
    if name != TFIDF:
        return replace(empty, embedder=find_model(name))
    stored = work.runtime.call(_with_idf, work.draft, empty, fit_idf(work.runtime, texts))
    return with_texts_of(stored, empty)


def _with_idf(draft: Draft, version: Version, idf: Array) -> Version:
    embedder = Embedder(TFIDF, hashlib.sha256(idf.tobytes()).hexdigest()[:40], han_words=True)
    return replace(version, embedder=embedder).with_arrays(draft, **{_IDF: idf})


def embedder_bytes(embedder: str | Embedder) -> int:
    """Return the memory that an embedder, or the one of that name, takes once it is loaded."""
    if isinstance(embedder, str):
        return LOADED_BYTES if embedder == TFIDF else loaded_bytes(find_model(embedder))
    return LOADED_BYTES if embedder.name == TFIDF else loaded_bytes(embedder)


def digests_of(texts: Ids) -> Array:
    hashed = (hashlib.blake2b(text.encode(), digest_size=8) for text in texts.to_pylist())
    return np.frombuffer(b"".join(digest.digest() for digest in hashed), "<i8")


class StoredPart(NamedTuple):
    """What a task says of the part that it has stored."""

    version: Version  # which holds nothing else
    number: int
    rows: int
    total: Array  # of its vectors
    counts: Counter[str]

    def vectors(self) -> Array:
        return np.asarray(read_field(self.version, self.number, "vectors"))


def embed_texts(
    work: Work, kept: Version, texts: Texts, ids: RowIds, earlier: list[Version], resumable: bool
) -> tuple[Version, list[StoredPart]]:
    """Append the texts to the parts of `kept`, with the vectors that `earlier` versions hold."""
    key = hashlib.sha256(repr(kept.embedder).encode()).hexdigest()[:24]
    resumable = resumable and texts.rows > SMALL_PART_ROWS
    if resumable and (begun := work.draft.resume(key)) is not None:
        earlier = [*earlier, Version.parse(work.store, begun)]
    empty = Version(work.store, kept.block_rows)
    known = [with_texts_of(own, empty) for own in earlier if own.embedder == kept.embedder]
    embed = _PartEmbedding(work.draft, empty, _load_embedder(work, kept), known)
    starts, stored = range(0, texts.rows, rows := _part_rows(work, texts)), []
    wave = _WAVE_PARTS * work.runtime.slots
    with work.phase("embed", len(starts)) as advance:
        for first in range(0, len(starts), wave):
            tasks = []
            for number, start in enumerate(starts[first : first + wave], len(text_parts(kept))):
                span = start, start + rows
                tasks.append((number, ids.between(*span), texts.between(*span)))
            parts = work.runtime.map(embed, tasks, advance)
            kept = with_parts_of([part.version for part in parts], kept)
            if resumable and any(part.counts["embedded"] for part in parts):
                work.draft.checkpoint(key, with_texts_of(kept, empty).to_manifest())
            stored += parts
    return kept, stored


def embedding_facts(parts: Sequence[StoredPart]) -> dict[str, Any]:
    """Return what a summary says of a run that stored these parts."""
    counts = sum((part.counts for part in parts), Counter[str]())
    kinds = {name: counts[name] for name in ("empty", "cut", "non_english")}
    return {"embedded": counts["embedded"], "texts": kinds}


def query_vectors(work: Work, version: Version, texts: Texts) -> Iterator[Array]:
    """Yield the vectors of texts that the store will not keep, a batch at a time."""
    embed = partial(_query, _load_embedder(work, version))
    with work.phase("embed", -(-texts.rows // BATCH_ROWS)) as advance:
        yield from work.runtime.stream(embed, texts.split(BATCH_ROWS), advance)


def vectors_of(work: Work, version: Version, texts: list[str]) -> Array:
    """Return the vectors of a few texts that no input holds."""
    batches = [texts[start : start + BATCH_ROWS] for start in range(0, len(texts), BATCH_ROWS)]
    found = work.map("embed", _load_embedder(work, version), batches)
    return np.vstack([vectors for vectors, _ in found])


def _query(encode: Encode, texts: Texts) -> Array:
    return encode(texts.read().to_pylist())[0].astype(np.float16)


@dataclass(frozen=True)
class _PartEmbedding:
    draft: Draft
    empty: Version
    encode: Encode
    known: list[Version]

    def __call__(self, task: tuple[int, RowIds, Texts]) -> StoredPart:
        number, ids, source = task
        texts = source.read()
        digests = digests_of(texts)
        found, new = self._look_up(digests, number)
        counts = Counter(embedded=len(new), empty=int(is_blank(texts).sum()))
        counts["non_english"] = count_non_english(texts)
        if len(new):
            some, counts["cut"] = self.encode(take_ids(texts, new).to_pylist())
            found.append((new, some))
        vectors = np.empty((len(texts), found[0][1].shape[1]), np.float16)
        for rows, some in found:
            vectors[rows] = some
        counts["with_vector"] = int(vectors.any(axis=1).sum())
        part = TextPart(ids.read(), texts, digests, vectors)
        version = with_part(self.draft, self.empty, number, part)
        return StoredPart(version, number, len(texts), vectors.sum(axis=0, dtype=float), counts)

    def _look_up(self, digests: Array, number: int) -> tuple[list[tuple[Array, Array]], Array]:
        """Return rows that are known with their vectors, and the other rows."""
        found, missing = [], np.arange(len(digests))
        parts = [(version, part) for version in self.known for part in text_parts(version)]
        # A table that has changed little has most of these texts in the part of the same number.
        for version, part in sorted(parts, key=lambda own: abs(own[1] - number)):
            held, places = np.unique(read_field(version, part, "digests"), return_index=True)
            if (hit := np.isin(digests[missing], held)).any():
                rows, missing = missing[hit], missing[~hit]
                vectors = read_field(version, part, "vectors")
                found.append((rows, vectors[places[np.searchsorted(held, digests[rows])]]))
            if not len(missing):
                break
        return found, missing


def _load_embedder(work: Work, version: Version) -> Encode:
    """Take the embedder's memory out of the plan, as it stays loaded from now on."""
    embedder = version.embedder
    size, what = embedder_bytes(embedder), f"The embedder {embedder.name}"
    if embedder.name == TFIDF:
        work.reserve(size, what)
        empty = Version(version.store, version.block_rows, embedder=embedder)
        return partial(_encode_tfidf, empty.with_arrays_of(version, _IDF))
    files = files_for_workers(work.runtime, embedder)
    work.reserve(size + 2 * sum(map(len, files.values())), what)
    return partial(encode_sentences, embedder, files)


def _encode_tfidf(version: Version, texts: list[str]) -> tuple[Array, int]:
    return encode_tfidf(version.array(_IDF), texts, version.embedder.han_words)


def _part_rows(work: Work, texts: Texts) -> int:
    """Return a whole number of batches: few enough to keep all threads busy, and to fit."""
    busy = texts.rows / (2 * _WAVE_PARTS * work.runtime.slots)
    wanted = -(-min(busy, max(_PART_ROWS, texts.rows / _PARTS)) // BATCH_ROWS)
    fit = work.plan.task_room // 4 // (_ROW_BYTES + 8 * texts.nbytes // texts.rows) // BATCH_ROWS
    return BATCH_ROWS * max(1, int(min(wanted, fit)))
