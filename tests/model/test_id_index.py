"""The id index, against a dict and against storage/format.md."""

import numpy as np
import pytest

from dist_lp.ids import as_ids
from dist_lp.model import id_index, nodes
from dist_lp.model.nodes import append_nodes, remove_nodes, slots_of
from dist_lp.model.version import Version
from dist_lp.storage import chunks

GOLDEN = 0x9E3779B97F4A7C15


@pytest.fixture(autouse=True)
def small_sizes(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
    monkeypatch.setattr(id_index, "MOST_UNINDEXED", 8)
    monkeypatch.setattr(id_index, "_RANGE_ENTRIES", 150)
    monkeypatch.setattr(nodes, "_LEAST_SCAN", 1)


def test_the_index_finds_what_a_dict_does(work):
    """Nodes come and go, some return, and integer ids turn into text midway."""
    rng, draft = np.random.default_rng(0), work.draft
    version, slots, names = Version(work.store, 512), {}, set()
    for step, count in enumerate([2000, *[5, 30] * 12]):
        gone = rng.permutation(list(slots))[:3].tolist()
        version = remove_nodes(draft, version, np.array([slots.pop(node) for node in gone], int))
        new = [*gone[:1], *map(str, rng.integers(-(2**63), 2**63 - 1, count))]
        ids = as_ids([*new, "é"] if step == 15 else [n if n == "é" else int(n) for n in new])
        slots |= {str(node): version.slots + i for i, node in enumerate(ids.to_pylist())}
        version = id_index.indexed(work, append_nodes(draft, version, ids))
        names.update(version.array_names("id_index"))
        asked = [*gone, *new[-2:], *rng.permutation(list(slots))[:9], "é", "007"]
        assert len(id_index.candidates(version, as_ids(asked))) < len(asked) + 12
        assert slots_of(version, as_ids(asked)).tolist() == [slots.get(n, -1) for n in asked]
        many = [*list(slots)[::40], *asked]  # which are searched for, not looked up
        assert slots_of(version, as_ids(many)).tolist() == [slots.get(n, -1) for n in many]
    assert names >= {"id_index", "id_index_10", "id_index_recent", "id_index_recent_1"}


def hashed(node):
    x = 0 if isinstance(node, str) else node
    for byte in node.encode() if isinstance(node, str) else b"":
        x = (x ^ byte) * GOLDEN % 2**64
        x ^= x >> 29
    y = x * GOLDEN % 2**64
    return (y ^ y >> 32) * GOLDEN % 2**64 >> 33


@pytest.mark.parametrize(
    "ids", [[2**62, *range(-3, 400)], ["007", *(f"né{n}" for n in range(403))]]
)
def test_the_index_is_as_the_format_says(ids, work):
    version = append_nodes(work.draft, Version(work.store, 64), as_ids(ids))
    version = id_index.indexed(work, version)
    expected = [[] for _ in range(len(ids) // 32 + 1)]
    for key in sorted(hashed(node) << 32 | slot for slot, node in enumerate(ids)):
        expected[(key >> 32) * len(expected) // 2**31].append(key)
    for number, name in enumerate(["id_index", "id_index_1", "id_index_2"]):
        stored = version.array(name)
        lists = [own.tolist() for own in np.split(stored.entries, stored.offsets[1:-1])]
        assert lists == expected[5 * number : 5 * number + 5]
