"""Vectors for texts without a model: tf-idf of character n-grams, hashed into a dense row.

N-grams need no word list, so they serve any language and survive misspellings. Each is hashed to
one of many buckets, and weighted by how rare that bucket is. The buckets are then summed, with
random signs, into `WIDTH` numbers, which keeps the angles between texts (a count sketch).
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_lp.execution.runtime import Runtime
from dist_lp.kernels.arrays import Array
from dist_lp.readers.roles.text_columns import LONGEST, Texts

WIDTH = 1024
LOADED_BYTES = 100_000_000  # dask-ml, with the libraries that it imports
_BUCKETS = 2**18
_SAMPLE_BYTES = 2_000_000
_BATCH_ROWS = 128
_HAN = re.compile("([\u3400-\u9fff])")  # runs of three of these hardly ever recur


def fit_idf(runtime: Runtime, texts: Texts) -> Array:
    """Return each bucket's inverse document frequency, in an even sample of the texts."""
    step = 1 + (texts.nbytes + 8 * texts.rows) // _SAMPLE_BYTES
    sample = texts.where(np.arange(texts.rows) % step == 0)
    shares = sample.split(max(_BATCH_ROWS, -(-sample.rows // runtime.slots)))
    holders = sum(runtime.stream(_count_holders, (own.for_tasks(runtime) for own in shares)))
    return np.asarray(1 + np.log((1 + sample.rows) / (1 + holders)), np.float32)


def _count_holders(share: Texts) -> Array:
    texts, holders = share.read().to_pylist(), np.zeros(_BUCKETS, np.int32)
    for start in range(0, len(texts), _BATCH_ROWS):
        np.add.at(holders, _counts(texts[start : start + _BATCH_ROWS], True).indices, 1)
    return holders


def encode_tfidf(idf: Array, texts: Sequence[str], han_words: bool) -> tuple[Array, int]:
    """Return a vector of length 1, or of zeros, for each text, and how many texts were cut."""
    counts = _counts(texts, han_words).tocoo()
    signs = 1 - 2 * (counts.col // WIDTH % 2)
    vectors = np.zeros((len(texts), WIDTH), np.float32)
    weights = signs * (1 + np.log(counts.data)) * idf[counts.col]
    np.add.at(vectors, (counts.row, counts.col % WIDTH), weights.astype(np.float32))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return vectors, sum(len(text) == LONGEST for text in texts)


def _counts(texts: Sequence[str], han_words: bool) -> Any:
    from dask_ml.feature_extraction.text import HashingVectorizer

    hashing = HashingVectorizer(
        analyzer="char_wb", ngram_range=(3, 4), n_features=_BUCKETS, alternate_sign=False, norm=None
    )
    if han_words:
        texts = [_HAN.sub(r" \1 ", text) for text in texts]
    return hashing.transform(texts)
