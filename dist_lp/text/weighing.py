"""Texts, numbers and categories as one row of features, in which none swamps the others.

A text's vector is centred and given length 1. The numbers are standardised, the categories are
centred, and each of these two groups is scaled to a mean squared length of `SHARE`. All is fitted
once, with the store, so that a row's features never depend on the rows that come with it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dist_lp.execution.work import Work
from dist_lp.features.source import Chunk, matrix_of, rows_between, stage
from dist_lp.features.survey import survey
from dist_lp.features.transform import Transform
from dist_lp.kernels.arrays import Array
from dist_lp.model.text_parts import PREFIX
from dist_lp.model.version import Version
from dist_lp.readers.formats.matrices import MatrixPlan
from dist_lp.readers.reader import Features
from dist_lp.solvers.linear import unit_rows
from dist_lp.storage.draft import Draft
from dist_lp.text.embedding import StoredPart, query_vectors
from dist_lp.text.sentences import BATCH_ROWS

SHARE = 0.15
_MOST_DEVIATIONS = 4  # a number that lies further from the mean counts as this far
_TO_FLOAT32 = Transform(dtype="float32")


class Weighing(NamedTuple):
    centre: Array  # what the vectors lose
    others: Transform  # of the numbers and categories

    @classmethod
    def fit(
        cls, work: Work, features: Features, chunks: list[Chunk], parts: Sequence[StoredPart]
    ) -> "Weighing":
        # Counted from 1, so that texts that are all alike keep a direction.
        centre = sum(p.total for p in parts) / (1 + sum(p.counts["with_vector"] for p in parts))
        moments = survey(work, chunks, features.columns, False).moments
        is_number: Array = np.arange(features.columns) < features.schema.numbers
        variance = moments.variance
        varies = variance > 0
        each = np.sqrt(SHARE / max(1, int(np.sum(varies & is_number))))
        spread = np.sqrt(np.where(is_number, variance, variance[~is_number].sum()))
        size = np.where(is_number, each, SHARE**0.5)
        factor = np.divide(size, spread, out=np.zeros(len(size)), where=varies)
        steps = {"shift": moments.mean, "factor": factor, "limit": _MOST_DEVIATIONS * size}
        return cls(np.asarray(centre, np.float32), _TO_FLOAT32.with_arrays(**steps))

    @classmethod
    def load(cls, version: Version) -> "Weighing":
        return cls(version.array(f"{PREFIX}centre"), _TO_FLOAT32.load_steps(version, PREFIX))

    def save(self, draft: Draft, version: Version) -> Version:
        version = version.with_arrays(draft, **{f"{PREFIX}centre": self.centre})
        return self.others.save_steps(draft, version, PREFIX)

    def rows(self, others: Array, vectors: Array) -> Array:
        """Return whole rows of features: the other columns, and then those of the text."""
        return np.hstack([self.others.apply(others), self.text_rows(vectors)])

    def text_rows(self, vectors: Array) -> Array:
        """Return the texts' centred vectors, and a last column.

        That is 1 for an empty text, whose zeros alone would be close to every other text.
        """
        empty = ~vectors.any(axis=1, keepdims=True)
        centred = unit_rows((vectors - self.centre) * ~empty)
        return np.hstack([centred, empty])

    def source(
        self, features: Features, chunks: list[Chunk], parts: Sequence[StoredPart]
    ) -> Features:
        """Return the whole rows as a source, with a partition for each part of the texts."""
        partitions, start = [], 0
        for part in parts:
            others = rows_between(chunks, start, start + part.rows)
            partitions.append((part.rows, partial(self._read, others, part)))
            start += part.rows
        columns = features.columns + len(self.centre) + 1
        matrix = matrix_of(features.matrix.name, columns, np.float32, partitions)
        return Features(matrix, features.ids, features.schema, portable=True)

    def queries(self, work: Work, version: Version, features: Features) -> Features:
        """Return whole rows that the store will not keep. They are embedded as they are read."""

        def blocks(_: int) -> Iterator[Array]:
            assert features.texts is not None
            vectors = query_vectors(work, version, features.texts)
            for some, others in zip(vectors, features.batches(BATCH_ROWS), strict=True):
                yield self.rows(others, some)

        shape = features.rows, features.columns + len(self.centre) + 1
        matrix = MatrixPlan(features.matrix.name, shape, np.dtype(np.float32), blocks)
        return Features(matrix, features.ids, features.schema)

    def _read(self, others: Callable[[], Array], part: StoredPart) -> Array:
        return self.rows(others(), part.vectors())


def stage_others(work: Work, features: Features) -> list[Chunk]:
    """Return the columns beside the texts."""
    others = replace(features, texts=None)
    return stage(work, others, 8 * others.columns)[0]
