"""Embedding texts, as tasks. A text whose vector the store holds is not embedded again."""

import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from dist_lp.config.text import DEFAULT_EMBEDDER, TFIDF, Embedder
from dist_lp.errors import warn
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, is_blank
from dist_lp.kernels.arrays import Array
from dist_lp.model.texts import PREFIX, TextPart, read_field, text_parts
from dist_lp.model.version import Version
from dist_lp.progress import Advance
from dist_lp.readers.roles.texts import Texts
from dist_lp.text.languages import count_non_english
from dist_lp.text.models import find_model, loaded_bytes
from dist_lp.text.sentences import Encoder
from dist_lp.text.tfidf import LOADED_BYTES, encode_tfidf, fit_idf

LEAST_PART_ROWS = 512
_PARTS = 64  # fewer would lose more work to a kill, and more would lengthen the manifest
_TASK_ROWS = 256  # fixed, so that neither the workers nor the budget change a text's batch
_ROW_BYTES = 16_000  # for a part's vectors, with their copies
_NON_ENGLISH_SHARE = 0.05
_loading = threading.Lock()


def with_embedder(work: Work, name: str, texts: Texts) -> Version:
    """Return a version that holds nothing but the embedder `name`, as it is now."""
    empty = Version(work.store, work.plan.block_rows)
    if name != TFIDF:
        return replace(empty, embedder=find_model(name))
    idf = fit_idf(texts)
    embedder = Embedder(TFIDF, hashlib.sha256(idf.tobytes()).hexdigest()[:40])
    return replace(empty, embedder=embedder).with_arrays(work.draft, **{f"{PREFIX}idf": idf})


def embedder_bytes(embedder: str | Embedder) -> int:
    """Return the memory that an embedder, or the one of that name, takes once it is loaded."""
    if isinstance(embedder, str):
        return LOADED_BYTES if embedder == TFIDF else loaded_bytes(find_model(embedder))
    return LOADED_BYTES if embedder.name == TFIDF else loaded_bytes(embedder)


def digests_of(texts: Ids) -> Array:
    hashed = (hashlib.blake2b(text.encode(), digest_size=8) for text in texts.to_pylist())
    return np.frombuffer(b"".join(digest.digest() for digest in hashed), "<i8")


class KnownVectors:
    """The vectors in the parts of some versions, found by the digest of their text."""

    def __init__(self, versions: Sequence[Version]) -> None:
        self._parts = [(version, part) for version in versions for part in text_parts(version)]
        digests = [read_field(*part, "digests") for part in self._parts]
        self._starts = np.cumsum([0, *map(len, digests)])
        listed = np.concatenate([np.empty(0, np.int64), *digests])
        self._digests, self._places = np.unique(listed, return_index=True)

    def find(self, digests: Array) -> Iterator[tuple[Array, Array]]:
        """Yield some rows of `digests` that are known, and their vectors."""
        if not self._parts:
            return
        nearest = np.searchsorted(self._digests, digests).clip(max=len(self._digests) - 1)
        rows = np.flatnonzero(self._digests[nearest] == digests)
        places = self._places[nearest[rows]]
        parts = np.searchsorted(self._starts, places, "right") - 1
        for part in np.unique(parts):
            vectors, own = read_field(*self._parts[part], "vectors"), parts == part
            yield rows[own], vectors[places[own] - self._starts[part]]


@dataclass
class TextEmbedding:
    """One run's embedding, by the embedder of `version`. It counts what it meets."""

    work: Work
    version: Version
    known: KnownVectors
    counts: Counter[str] = field(default_factory=Counter)

    def parts(self, texts: Texts, ids: Ids) -> Iterator[TextPart]:
        """Yield all the rows with their vectors, as a phase with a progress bar."""
        self._reserve_memory()
        plan, row_bytes = self.work.plan, _ROW_BYTES + 8 * texts.nbytes // max(texts.rows, 1)
        busy = 4 * _TASK_ROWS * self.work.runtime.slots
        wanted = max(LEAST_PART_ROWS, texts.rows // _PARTS, busy)
        rows = _TASK_ROWS * max(1, min(wanted, plan.room // 4 // row_bytes) // _TASK_ROWS)
        with self.work.phase("embed", -(-texts.rows // _TASK_ROWS)) as advance:
            for number, batch in enumerate(texts.batches(rows)):
                digests = digests_of(batch)
                vectors = self._vectors(batch, digests, advance)
                yield TextPart(ids[number * rows : (number + 1) * rows], batch, digests, vectors)
        self._warn_of_languages(texts.rows)

    @property
    def facts(self) -> dict[str, Any]:
        """What a summary says of this run."""
        kinds = {name: self.counts[name] for name in ("empty", "cut", "non_english")}
        return {"embedded": self.counts["embedded"], "texts": kinds}

    def _vectors(self, texts: Ids, digests: Array, advance: Advance) -> Array:
        found, missing = list(self.known.find(digests)), np.ones(len(texts), bool)
        for rows, _ in found:
            missing[rows] = False
        new = np.flatnonzero(missing)
        tasks = [new[start : start + _TASK_ROWS] for start in range(0, len(new), _TASK_ROWS)]
        for _ in range(-(-len(texts) // _TASK_ROWS) - len(tasks)):
            advance()
        if tasks:
            items = [texts.take(rows).to_pylist() for rows in tasks]
            encoded = self.work.runtime.map(self._encode(), items, advance)
            found += zip(tasks, (vectors for vectors, _ in encoded), strict=True)
            self.counts.update(embedded=len(new), cut=sum(cut for _, cut in encoded))
        self.counts.update(empty=int(is_blank(texts).sum()), non_english=count_non_english(texts))
        vectors = np.empty((len(texts), found[0][1].shape[1]), np.float16)
        for rows, some in found:
            vectors[rows] = some
        return vectors

    def _encode(self) -> Callable[[list[str]], tuple[Array, int]]:
        embedder = self.version.embedder
        if embedder.name == TFIDF:
            return partial(encode_tfidf, self.version.array(f"{PREFIX}idf"))
        return partial(_encode_sentences, embedder)

    def _reserve_memory(self) -> None:
        """Take the embedder's memory out of the plan, as it stays loaded from now on."""
        embedder = self.version.embedder
        self.work.reserve(embedder_bytes(embedder), f"The embedder {embedder.name}")

    def _warn_of_languages(self, rows: int) -> None:
        count = self.counts["non_english"]
        if self.version.embedder.name == DEFAULT_EMBEDDER and count > _NON_ENGLISH_SHARE * rows:
            warn(
                f"{count:,} of the {rows:,} texts do not look like English, which is all that "
                f"{DEFAULT_EMBEDDER} knows. Fit with a multilingual model as --embedder, or tfidf."
            )


def _encode_sentences(embedder: Embedder, texts: list[str]) -> tuple[Array, int]:
    with _loading:
        encoder = _encoder(embedder)
    return encoder.encode(texts)


@lru_cache(maxsize=1)
def _encoder(embedder: Embedder) -> Encoder:
    """Load a model once in each process, for all its tasks."""
    return Encoder(embedder)
