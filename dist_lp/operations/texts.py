"""The step of `fit`, `pu`, `update` and `predict` that turns a table with texts into features."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np

from dist_lp.config.reading import ReadOptions
from dist_lp.config.text import DEFAULT_EMBEDDER, Embedder
from dist_lp.errors import DamagedStoreError, InputError, OptionError, StoreError
from dist_lp.execution.work import Work
from dist_lp.ids import Ids, concat_ids, find, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_at
from dist_lp.model.texts import (
    merged_tail,
    read_field,
    text_parts,
    with_texts_of,
    without_texts,
)
from dist_lp.model.version import Version
from dist_lp.operations.changes import Resolved
from dist_lp.readers import sides
from dist_lp.readers.reader import Features
from dist_lp.readers.roles.texts import Texts
from dist_lp.text.embedding import (
    SMALL_PART_ROWS,
    digests_of,
    embed_texts,
    embedder_bytes,
    embedding_facts,
    with_embedder,
)
from dist_lp.text.models import full_name
from dist_lp.text.weighing import Weighing, stage_others

Source = TypeVar("Source")
_DIGEST_ROWS = 2**14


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
    if not source.texts.nbytes:
        raise InputError(
            f"Every text in {source.matrix.name} is empty. Name another --text-column."
        )
    kept, newest = with_embedder(work, reading.embedder or DEFAULT_EMBEDDER, source.texts), []
    with suppress(StoreError, DamagedStoreError):
        newest.append(Version.open(work.store))
    ids = sides.named(source.ids_or_numbers, reading)
    kept, parts = embed_texts(work, kept, source.texts, ids, newest, resumable)
    others = stage_others(work, source)
    weighing = Weighing.fit(work, source, others, parts)
    facts = {"embedder": kept.embedder.name, **embedding_facts(parts)}
    features = weighing.source(source, others, parts)
    return cast(Source, features), Embedded(weighing.save(work.draft, kept), facts)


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
    kept, parts = embed_texts(work, kept, features.texts, ids, [base] if len(gone) else [], True)
    features = Weighing.load(base).source(features, stage_others(work, features), parts)
    kept = merged_tail(work.draft, kept, SMALL_PART_ROWS)
    return kept, replace(change, features=features), embedding_facts(parts)


def query_rows(work: Work, version: Version, features: Features, rows: int) -> Iterator[Array]:
    """Yield the features of rows that the store will not keep, in batches of `rows`."""
    if features.texts is None:
        return features.batches(rows)
    return Weighing.load(version).queries(work, version, features).batches(rows)


def is_embedder_of(version: Version, name: str | None) -> bool:
    return full_name(name or DEFAULT_EMBEDDER) == version.embedder.name


def check_embedder(base: Version, options: Mapping[str, Any]) -> None:
    """Refuse an --embedder that is not the store's."""
    if (name := ReadOptions.pick(options).embedder) and not is_embedder_of(base, name):
        raise OptionError(
            f"The store's texts were embedded by {base.embedder.name or 'no model'}, and two "
            "models' vectors cannot be mixed. Leave out --embedder, or run `dist-lp fit` again."
        )


def changed_texts(work: Work, base: Version, texts: Texts, ids: Ids) -> Array:
    """Mark the rows whose id `base` lacks, or holds with another text."""
    parts = text_parts(base)
    known = concat_ids([read_field(base, part, "ids") for part in parts])
    places = find(known, sides.named(ids, base.reading))
    stored = np.concatenate([read_field(base, part, "digests") for part in parts])
    tasks = (own.for_tasks(work.runtime) for own in texts.split(_DIGEST_ROWS))
    digests = np.concatenate(list(work.runtime.stream(_digests, tasks)))
    return np.asarray((places < 0) | (stored[places] != digests))


def _digests(texts: Texts) -> Array:
    return digests_of(texts.read())
