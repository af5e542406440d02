"""Numbering and finding ids, against a sorted list."""

import numpy as np
import pytest

from dist_lp.ids import as_ids
from dist_lp.model import dictionary
from dist_lp.model.dictionary import IdPart, number_ids
from dist_lp.model.id_index import count_removed
from dist_lp.model.nodes import append_nodes, remove_nodes
from dist_lp.model.version import Version
from tests.readers.reading import edges

SPELLINGS = {
    "consecutive": lambda n: n - 2**63,
    "gaps": lambda n: 2**63 - 1 - 3 * n,
    "far": lambda n: (n - 9) * 2**40,
    "text": lambda n: f"é/{n % 2}/a long middle/{n}",
}


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(dictionary, "_RANGE_IDS", 128)
    monkeypatch.setattr(dictionary, "_FEW_TEXTS", 2)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_ids_get_their_places_in_a_sorted_list(spell, work):
    numbers = np.random.default_rng(0).permutation(1800) % 600
    listed = [list(map(spell, part.tolist())) for part in np.split(numbers, 3)]
    scratch, expected = work.scratch(2**40), sorted(map(spell, range(600)))
    parts = [IdPart.put(scratch, [as_ids(ids)]) for ids in listed]
    numbering = number_ids(parts, work.runtime, scratch, 2**20)
    ranges = numbering.dictionary.ranges
    assert len(ranges) > 3
    assert [node for own in ranges for node in own.read().to_pylist()] == expected
    for part, ids in enumerate(listed):
        assert [expected[place] for place in numbering.positions(part)] == ids
    asked = as_ids([str(expected[-1]), "word", str(expected[0]), str(spell(600))])
    assert numbering.dictionary.find(asked).tolist() == [599, -1, 0, -1]


@pytest.mark.parametrize("extra", [[], ["word"]], ids=["integers", "text"])
def test_removed_nodes_are_counted_over_several_ranges(extra, work):
    blank = Version(work.store, 64)
    old = append_nodes(work.draft, blank, as_ids(range(600)))
    old = remove_nodes(work.draft, old, np.array([1, 300]))
    new = append_nodes(work.draft, blank, as_ids([*range(900, 50, -1), *extra]))
    assert count_removed(work, old, new) == 50
    assert count_removed(work, new, old) == 302 + len(extra)


def test_parts_may_lie_on_either_side_of_the_least_int32(work):
    scratch, spans = work.scratch(), [range(-(2**31) - 2, -(2**31)), range(-(2**31), 2 - 2**31)]
    parts = [IdPart.put(scratch, [as_ids(span)]) for span in spans]
    numbering = number_ids(parts, work.runtime, scratch, 2**20)
    assert [numbering.positions(part).tolist() for part in (0, 1)] == [[0, 1], [2, 3]]


def test_a_mark_for_no_node_is_found_in_any_range():
    pairs = [(f"{n * 109 % 256:02x}x", f"{n * 37 % 256:02x}y") for n in range(600)]
    assert edges([*pairs, ("00x", "NULL")]) == pairs
