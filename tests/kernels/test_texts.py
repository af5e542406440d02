import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dist_lp.kernels.texts import distinct_texts

TEXTS = st.builds(
    bytes.__add__, st.sampled_from([b"", b"1234567", b"\0" * 16]), st.binary(max_size=3)
)


@given(st.lists(TEXTS, min_size=1, max_size=200))
def test_texts_are_numbered_as_a_dict_numbers_them(texts):
    texts = texts + texts[::2]
    offsets = np.cumsum([0, *map(len, texts)])
    codes, firsts = distinct_texts(offsets, np.frombuffer(b"".join(texts) + b"x" * 8, np.uint8))
    distinct = list(dict.fromkeys(texts))
    assert [texts[row] for row in firsts] == distinct
    assert list(codes) == list(map(distinct.index, texts))
