"""The id index, against a dict and against storage/format.md."""

import numpy as np
import pytest

from dist_lp.ids import as_ids
from dist_lp.model import dictionary, id_index
from dist_lp.model.nodes import append_nodes, remove_nodes, slots_of
from dist_lp.model.version import Version
from dist_lp.storage import chunks


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    monkeypatch.setattr(id_index, "MOST_UNINDEXED", 8)
    monkeypatch.setattr(id_index, "PAGE", 4)
    monkeypatch.setattr(id_index, "_LEAST_SCAN", 1)
    monkeypatch.setattr(dictionary, "_RANGE_IDS", 64)
    monkeypatch.setattr(dictionary, "_FEW_TEXTS", 2)


def test_the_index_finds_what_a_dict_does(work):
    """Nodes come and go, some return, and integer ids turn into text midway."""
    rng, draft = np.random.default_rng(0), work.draft
    version, slots, levels = Version(work.store, 512), {}, set()
    for step, count in enumerate([2000, *[5, 30] * 12]):
        gone = rng.permutation(list(slots))[:3].tolist()
        version = remove_nodes(draft, version, np.array([slots.pop(node) for node in gone], int))
        new = [*gone[:1], *map(str, rng.integers(-(2**63), 2**63 - 1, count))]
        ids = as_ids([*new, "é"] if step == 15 else [n if n == "é" else int(n) for n in new])
        slots |= {str(node): version.slots + i for i, node in enumerate(ids.to_pylist())}
        version = id_index.indexed(work, append_nodes(draft, version, ids))
        levels.add(sum(name.endswith("firsts") for name in version.array_names("id_index")))
        asked = [*gone, *new[-2:], *rng.permutation(list(slots))[:9], "é", "007"]
        assert slots_of(version, as_ids(asked)).tolist() == [slots.get(n, -1) for n in asked]
        many = [*list(slots)[::40], *asked]
        assert slots_of(version, as_ids(many)).tolist() == [slots.get(n, -1) for n in many]
    assert levels == {1, 2}


@pytest.mark.parametrize(
    "ids",
    [
        [2**63 - 1, -(2**63), *range(-3, 800, 2)],
        list(range(2**63 - 400, 2**63)),
        ["007", *(f"https://né/{n % 3}/user/profile/{n}" for n in range(403))],
    ],
    ids=["gaps", "consecutive", "text"],
)
def test_the_index_is_as_the_format_says(ids, work):
    ids = [ids[row] for row in np.random.default_rng(0).permutation(len(ids))]
    version = append_nodes(work.draft, Version(work.store, 64), as_ids(ids))
    version = id_index.indexed(work, version)

    def listed(name):
        array = version.array(f"id_index_{len(ids)}_{name}")
        return None if array is None else as_ids(array).to_pylist()

    found = []
    for number, first in enumerate(listed("firsts")):
        slots, own = listed(f"slots_{number}"), listed(f"ids_{number}")
        assert listed(f"pages_{number}") == (own and own[::4])
        assert (own is None) == (min(ids) == 2**63 - 400)
        found += zip(own or range(first, first + len(slots)), slots, strict=True)
    assert number > 2
    assert found == sorted((node, slot) for slot, node in enumerate(ids))
    absent = [-(2**63) + 1, 0, 2**63 - 401]
    assert slots_of(version, as_ids([*ids, *absent])).tolist() == [*range(len(ids)), -1, -1, -1]


def test_a_level_may_have_no_node(work):
    version = append_nodes(work.draft, Version(work.store, 64), as_ids(range(200)))
    version = append_nodes(work.draft, id_index.indexed(work, version), as_ids(range(200, 210)))
    version = id_index.indexed(work, remove_nodes(work.draft, version, np.arange(200, 210)))
    assert slots_of(version, as_ids([205, 7])).tolist() == [-1, 7]
