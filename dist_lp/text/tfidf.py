"""Vectors for texts without a model: tf-idf of character n-grams, hashed into a dense row.

N-grams need no word list, so they serve any language and survive misspellings. Each is hashed to
one of many buckets, and weighted by how rare that bucket is. The buckets are then summed, with
random signs, into `WIDTH` numbers, which keeps the angles between texts (a count sketch).
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from dist_lp.execution.runtime import Runtime
from dist_lp.execution.shuffle import batched
from dist_lp.kernels.arrays import Array, Sparse
from dist_lp.readers.roles.text_columns import LONGEST, Texts
from dist_lp.solvers.linear import unit_rows

WIDTH = 1024
LOADED_BYTES = 100_000_000  # dask-ml, with the libraries that it imports
_BUCKETS = 2**18
_SAMPLE_BYTES = 2_000_000
_TASK_ROWS = 128  # the least
_BATCH_CHARACTERS = 300_000
_HAN = re.compile("([\u3400-\u9fff])")  # runs of three of these hardly ever recur


def fit_idf(runtime: Runtime, texts: Texts) -> Array:
    """Return each bucket's inverse document frequency, in an even sample of the texts."""
    step = 1 + (texts.nbytes + 8 * texts.rows) // _SAMPLE_BYTES
    sample = texts.at(np.arange(0, texts.rows, step))
    shares = sample.split(max(_TASK_ROWS, -(-sample.rows // runtime.slots)))
    holders = sum(runtime.stream(_count_holders, shares))
    return np.asarray(1 + np.log((1 + sample.rows) / (1 + holders)), np.float32)


def _count_holders(share: Texts) -> Array:
    holders = np.zeros(_BUCKETS, np.int32)
    for counts in _counts(share.read().to_pylist(), True):
        np.add.at(holders, counts.indices, np.int32(1))
    return holders


def encode_tfidf(idf: Array, texts: Sequence[str], han_words: bool) -> tuple[Array, int]:
    """Return a vector of length 1, or of zeros, for each text, and how many texts were cut."""
    from scipy.sparse import csr_array

    parts = []
    for counts in _counts(texts, han_words):
        weights = (1 + np.log(counts.data)) * idf[counts.indices]
        weights = np.where(counts.indices & WIDTH, -weights, weights)
        cells = weights, counts.indices % WIDTH, counts.indptr
        vectors = csr_array(cells, (counts.shape[0], WIDTH)).toarray()  # which sums repeated cells
        parts.append(unit_rows(vectors))
    return np.vstack(parts), sum(len(text) == LONGEST for text in texts)


def _counts(texts: Sequence[str], han_words: bool) -> Iterator[Sparse]:
    """Yield batches of the texts' counts by bucket. No n-gram spans two words, so each distinct
    word is hashed once."""
    from dask_ml.feature_extraction.text import HashingVectorizer
    from scipy.sparse import csr_array

    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 4), n_features=_BUCKETS, alternate_sign=False, norm=None
    )
    for batch in batched(texts, lambda text: len(text) + 100, _BATCH_CHARACTERS):
        numbers, words, starts = {"": 0}, [], [0]
        for text in batch:
            own = (_HAN.sub(r" \1 ", text) if han_words else text).split()
            words += [numbers.setdefault(word, len(numbers)) for word in own]
            starts.append(len(words))
        cells = (
            np.ones(len(words), np.float32),
            np.array(words, np.int32),
            np.array(starts, np.int32),
        )
        by_word = hashing.transform(list(numbers)).astype(np.float32)
        yield csr_array(cells, (len(batch), len(numbers))) @ by_word
