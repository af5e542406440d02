"""Telling texts that are not in English, roughly: by their script or their commonest words."""

import numpy as np
import pyarrow.compute as pc

from dist_lp.ids import Ids, to_numbers
from dist_lp.kernels.arrays import Array

_ENGLISH = "the and of to is in it for that with my you i on was not are have this what how can"
_OTHERS = (
    "el los las una que por para con del es mi está cómo "  # Spanish
    "le les des une est pas pour je vous avec dans du et "  # French
    "der das und ist nicht ich ein eine mit für wie meine "  # German
    "il che di non per sono della não uma com meu minha "  # Italian and Portuguese
    "het een niet ik mijn och att är nie się jest bir yang "  # Dutch and others
    "[a-z]*[ßà-èê-öø-ɏḀ-ỹ][a-zß-ɏḀ-ỹ]*"  # a word with an accent, but for that of café
)
_LEAST_WORDS = 2  # one may be a name, as in Los Angeles
_LOOKED_AT = 400  # characters


def count_non_english(texts: Ids) -> int:
    other_script, english, others = _evidence(texts)
    return int(np.count_nonzero(other_script | ((others > english) & (others >= _LEAST_WORDS))))


def suit_english_model(texts: Ids) -> bool:
    """Whether so few texts lean to another language that a model of English still does best."""
    other_script, english, others = _evidence(texts)
    foreign = other_script | (others > english)
    return bool(foreign.sum() <= max(np.sum(~foreign & (english > 0)) / 2, len(texts) / 10))


def _evidence(texts: Ids) -> tuple[Array, Array, Array]:
    """Mark the texts in another script, and count each one's English and foreign words."""
    start = pc.utf8_lower(pc.utf8_slice_codeunits(texts, 0, _LOOKED_AT))
    other_script = _count(start, r"[^\P{L}\p{Latin}]+") > _count(start, r"\p{Latin}+")
    spaced = pc.replace_substring_regex(start, r"^|\P{L}+|$", "  ")
    english, others = (_count(spaced, f" ({'|'.join(w.split())}) ") for w in (_ENGLISH, _OTHERS))
    return other_script, english, others


def _count(texts: Ids, pattern: str) -> Array:
    return to_numbers(pc.count_substring_regex(texts, pattern))
