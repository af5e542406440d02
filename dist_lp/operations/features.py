"""From the rows of an input to features: for a fit, for an update, and for a query."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from dist_lp.config.reading import ReadOptions
from dist_lp.config.text import DEFAULT_EMBEDDER, Embedder
from dist_lp.errors import DamagedStoreError, InputError, OptionError, StoreError
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.ids import concat_ids, take_ids
from dist_lp.kernels.arrays import Array
from dist_lp.model.nodes import ids_at
from dist_lp.model.text_parts import (
    merged_tail,
    with_texts_of,
    without_texts,
)
from dist_lp.model.version import Version
from dist_lp.operations.changes import Resolved
from dist_lp.readers import sides
from dist_lp.readers.reader import Features
from dist_lp.readers.roles.text_columns import Texts
from dist_lp.readers.row_values import RowIds
from dist_lp.text.embedding import (
    SMALL_PART_ROWS,
    StoredPart,
    choose_embedder,
    embed_texts,
    embedder_bytes,
    embedding_facts,
    with_embedder,
)
from dist_lp.text.models import full_name
from dist_lp.text.weighing import Weighing, stage_others


def with_default_embedder(
    runtime: Runtime, features: Features | None, reading: ReadOptions
) -> ReadOptions:
    """Settle the embedder of a fit that has texts, and names none."""
    if features is None or features.texts is None or reading.embedder:
        return reading
    name = choose_embedder(runtime, features.texts, required=bool(reading.text_column))
    return replace(reading, embedder=name)


def text_bytes(features: Features | None, embedder: str | Embedder | None) -> int:
    """Return the memory of the embedder, if there are texts for it to embed."""
    if features is None or features.texts is None or not features.rows:
        return 0
    return embedder_bytes(embedder or DEFAULT_EMBEDDER)


def store_features(
    work: Work,
    features: Features,
    reading: ReadOptions,
    place: Callable[[Features], Version],
    *,
    resumable: bool = True,
) -> tuple[Version, dict[str, Any]]:
    """Make numbers of an input's rows, and have `place` store them with their nodes.

    The version also gets all that is needed to treat later rows alike. The facts are for a summary.
    """
    facts: dict[str, Any] = {}
    if columns := features.schema.described():
        facts["columns"] = columns
    if features.texts is None:
        version = place(features)
    else:
        kept, parts = _embed_all(work, features, features.texts, reading, resumable)
        others = stage_others(work, features)
        weighing = Weighing.fit(work, features, others, parts)
        version = with_texts_of(kept, place(weighing.source(features, others, parts)))
        version = weighing.save(work.draft, version)
        facts |= {"embedder": kept.embedder.name, **embedding_facts(parts)}
    return replace(version, schema=features.schema, next_id=_next_id(version, features)), facts


def _embed_all(
    work: Work, features: Features, texts: Texts, reading: ReadOptions, resumable: bool
) -> tuple[Version, list[StoredPart]]:
    """Vectors are taken from the store's newest version, or a killed run, where they can be."""
    if not texts.nbytes:
        raise InputError(
            f"Every text in {features.matrix.name} is empty. Name another --text-column."
        )
    kept, newest = with_embedder(work, reading.embedder or DEFAULT_EMBEDDER, texts), []
    with suppress(StoreError, DamagedStoreError):
        newest.append(Version.open(work.store))
    ids = sides.named_rows(features.ids_or_numbers, reading)
    return embed_texts(work, kept, texts, ids, newest, resumable)


def _next_id(version: Version, features: Features) -> int | None:
    """Return the id of a later row that has none, if such rows can be numbered."""
    if features.ids is None:
        return features.rows
    if version.source == "edges" or features.ids.text:
        return None
    return features.ids.greatest() + 1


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
    kept = without_texts(work, base, ids_at(base, gone)) if len(gone) else base
    if features is None or features.texts is None or not features.rows:
        return kept, replace(change, features=None), {}
    # A row that is removed and added again, as by a job, may have kept its text.
    earlier = [base] if len(gone) else []
    kept, parts = embed_texts(work, kept, features.texts, RowIds.of(ids), earlier, True)
    features = Weighing.load(base).source(features, stage_others(work, features), parts)
    kept = merged_tail(work.draft, kept, SMALL_PART_ROWS)
    return kept, replace(change, features=features), embedding_facts(parts)


def query_rows(work: Work, version: Version, features: Features, rows: int) -> Iterator[Array]:
    """Yield the features of rows that the store will not keep, in batches of `rows`."""
    if features.texts is None:
        return features.batches(rows)
    return Weighing.load(version).queries(work, version, features).batches(rows)


def is_embedder_of(version: Version, name: str) -> bool:
    return full_name(name) == version.embedder.name


def check_embedder(base: Version, options: Mapping[str, Any]) -> None:
    """Refuse an --embedder that is not the store's."""
    if (name := ReadOptions.pick(options).embedder) and not is_embedder_of(base, name):
        raise OptionError(
            f"The store's texts were embedded by {base.embedder.name or 'no model'}, and two "
            "models' vectors cannot be mixed. Leave out --embedder, or run `dist-lp fit` again."
        )
