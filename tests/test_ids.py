import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dist_lp.errors import InputError
from dist_lp.ids import as_ids, concat_ids, find, show, to_numpy

INTEGERS = st.integers(-3, 9) | st.sampled_from([2**63 - 1, -(2**63)])
TEXTS = INTEGERS.map(str) | st.sampled_from(["007", "-0", "+1", "0x1F", "é", str(2**63)])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([3, 1], [3, 1]),
        (["3", " 007 "], ["3", "007"]),
        ([1.0, 2], [1, 2]),
        ([1, "a"], ["1", "a"]),
        ([2**53 + 1], [2**53 + 1]),
        ([2**64, 1], [str(2**64), "1"]),
        (np.array([2**63], np.uint64), [str(2**63)]),
        (np.array([0.5, 1.0]), ["0.5", "1"]),
        (np.arange(6, dtype=">i2")[::2], [0, 2, 4]),
        ([True, False], ["True", "False"]),
        (pd.Series(["b", "a"], dtype="category"), ["b", "a"]),
        (pd.Series([4, 5], dtype="Int32"), [4, 5]),
    ],
)
def test_ids_come_back_as_given(values, expected):
    assert to_numpy(as_ids(values)).tolist() == expected


@pytest.mark.parametrize("values", [[1, None], ["a", " "], np.array([1, np.nan])])
def test_an_empty_id_is_refused(values):
    with pytest.raises(InputError, match="position 1"):
        as_ids(values)


@given(
    st.lists(INTEGERS, unique=True) | st.lists(TEXTS, unique=True),
    st.lists(INTEGERS) | st.lists(TEXTS),
)
def test_find_agrees_with_a_dictionary(haystack, needles):
    places = {str(value): place for place, value in enumerate(haystack)}
    found = find(as_ids(haystack), as_ids(needles))
    assert found.tolist() == [places.get(str(needle), -1) for needle in needles]


def test_mixed_parts_join_as_text_and_empty_ones_have_no_say():
    assert concat_ids([as_ids([1]), as_ids(["a"])]).to_pylist() == ["1", "a"]
    assert concat_ids([as_ids([1]), as_ids(["a"])[:0]]).to_pylist() == [1]


def test_show_makes_terminal_escapes_inert():
    assert show(as_ids(["\x1b[31m", "b", "c"]), 2) == r"'\x1b[31m', 'b' and 1 more"
