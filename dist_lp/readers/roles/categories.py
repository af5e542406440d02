"""Categories and a table's texts as columns of numbers, whose count does not grow with the rows."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dist_lp.config.schema import HASHED_COLUMNS, Reading
from dist_lp.ids import Ids, find, from_texts, is_blank, take_ids, text_buffers, to_numbers
from dist_lp.kernels.arrays import Array
from dist_lp.readers.names import is_missing

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"  # scripts without spaces between words


def category_key(text: str) -> str:
    """`Yes` and `YES` are one category, as are `1` and `1.0`, but the codes `a` and `A` are two."""
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    text = re.sub(r"^(-?\d+)\.0+$", r"\1", text)
    return text.casefold() if len(text) > 2 or text.casefold() == "no" else text


def category_places(texts: Ids, categories: list[str]) -> Array:
    """Return each text's place among `categories`, or -1.

    Libraries turn `NA` into an empty cell, so one mark for a missing value can stand for another.
    """
    places = find(from_texts(categories), texts)
    if len(others := np.flatnonzero(places < 0)) and categories:
        keys = {category_key(name): place for place, name in enumerate(categories)}
        missing = next((place for place, name in enumerate(categories) if is_missing(name)), -1)
        for row, text in zip(others, take_ids(texts, others).to_pylist(), strict=True):
            places[row] = keys.get(category_key(text), missing if is_missing(text) else -1)
    return places


def hashes_of(texts: Ids) -> Array:
    from dist_lp.kernels.texts import hash_texts

    return hash_texts(*text_buffers(texts))


def split_words(texts: Ids) -> tuple[Array, Array, Ids]:
    """Return the pairs of a text and a word that it holds, as two arrays, and the words."""
    spaced = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pN\pM]+", " ")
    lists = pc.ascii_split_whitespace(pc.replace_substring_regex(spaced, f"[{UNSPACED}]", r" \0 "))
    kept = ~is_blank(lists.flatten())
    coded = take_ids(lists.flatten(), kept).dictionary_encode()
    owners, count = to_numbers(pc.list_parent_indices(lists))[kept], len(coded.dictionary) + 1
    pairs = np.unique(owners * count + to_numbers(coded.indices))
    return pairs // count, pairs % count, coded.dictionary


def encode(texts: Ids, reading: Reading) -> Array:
    """Return a row for each text: a 1 for its category, and then its words."""
    coded: pa.DictionaryArray = texts.dictionary_encode()
    places = category_places(coded.dictionary, reading.categories)
    rows = places[:, None] == np.arange(len(reading.categories))
    if reading.hashed:
        rows = np.hstack([rows, _word_rows(coded.dictionary, reading.words)])
    return np.asarray(rows[to_numbers(coded.indices)])


def _word_rows(texts: Ids, common: list[str]) -> Array:
    """A common word has its own column. Any other adds the bits of its hash, as signs."""
    from scipy.sparse import csr_array

    owners, codes, words = split_words(texts)
    holds = csr_array((np.ones(len(codes), np.float32), (owners, codes)), (len(texts), len(words)))
    places = find(from_texts(common), words)
    bits = hashes_of(words)[:, None] >> np.arange(64 - HASHED_COLUMNS, 64, dtype=np.uint64) & 1
    signs = np.where(bits, 1, -1) * (places < 0)[:, None] / np.sqrt(HASHED_COLUMNS)
    rows = np.hstack([np.zeros((len(texts), len(common))), holds @ signs], dtype=np.float32)
    known = places[codes] >= 0
    rows[owners[known], places[codes[known]]] = 1
    rows /= np.sqrt(np.maximum(np.bincount(owners, minlength=len(texts)), 1))[:, None]
    return rows
