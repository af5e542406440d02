"""Input order by block, and carrying rows to a rebuilt version, against plain indexing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from dist_lp.ids import as_ids
from dist_lp.model import nodes
from dist_lp.model.nodes import carry, first_ids, moved_slots, slots_in_order
from dist_lp.model.version import Version

SLOTS = 1000


def with_column(version, draft, name, values):
    blocks = (values[version.span(block)] for block in version.blocks)
    return version.with_blocks([{name: draft.put(name, rows)} for rows in blocks])


def with_ranks(work, ranks, block_rows):
    version = Version(work.store, block_rows).with_slots(len(ranks))
    version = with_column(version, work.draft, "rank", ranks.astype(np.int32))
    return replace(version, nodes=int((ranks >= 0).sum()), next_rank=int(ranks.max()) + 1)


@pytest.fixture(params=["all nodes", "some removed"])
def versions(request, work):
    """An old and a new version, each with its slots in input order."""
    rng = np.random.default_rng(0)
    ranks = rng.permutation(SLOTS)
    if request.param == "some removed":
        ranks[(ranks % 7 == 0) | ((ranks > 200) & (ranks < 400))] = -1
    old_order = np.argsort(ranks)[(ranks < 0).sum() :]
    new_ranks = rng.permutation(len(old_order))
    old, new = with_ranks(work, ranks, 128), with_ranks(work, new_ranks, 256)
    return old, old_order, new, np.argsort(new_ranks)


@pytest.mark.parametrize("count", [0, 1, 30, 2000])
def test_places_in_input_order_are_found_and_moved(count, versions, work):
    old, old_order, new, new_order = versions
    places = np.random.default_rng(count).integers(0, old.nodes, count)
    assert slots_in_order(work, old, places).tolist() == old_order[places].tolist()
    assert moved_slots(work, old, new, old_order[places]).tolist() == new_order[places].tolist()


@pytest.mark.parametrize(("start", "stop"), [(0, 0), (0, 2000), (1, 64), (150, 400), (600, 2000)])
def test_a_stretch_of_input_order_is_found_alone(start, stop, versions, monkeypatch):
    monkeypatch.setattr(nodes, "_COUNTED_RANKS", 64)
    old, old_order, _, _ = versions
    assert nodes.input_order(old, start, stop).tolist() == old_order[start:stop].tolist()


def test_the_first_ids_are_those_of_the_lowest_ranks(versions, work):
    old, old_order, _, _ = versions
    old = with_column(old, work.draft, "ids", 10 * np.arange(SLOTS))
    assert first_ids(old, 5).to_pylist() == (10 * old_order[:5]).tolist()


def test_every_form_of_column_is_carried(versions, work):
    old, old_order, new, new_order = versions
    dense = np.random.default_rng(1).random((SLOTS, 3))
    thin, names = dense * (dense > 0.6), np.char.add("n", np.arange(SLOTS).astype(str))
    partly = np.where(np.arange(SLOTS)[:, None] < 5, dense, 0)
    old = with_column(old, work.draft, "features", sparse.csr_array(thin))
    old = with_column(old, work.draft, "points", dense)
    old = with_column(old, work.draft, "ids", as_ids(names))
    old = old.with_rows(work.draft, "prior", np.arange(5), dense[:5])
    new = carry(work, old, new, ["features", "points", "ids", "prior", "cell"])
    assert np.array_equal(new.column("features").rows(new_order).toarray(), thin[old_order])
    assert np.array_equal(new.column("points").rows(new_order), dense[old_order])
    assert np.array_equal(new.column("prior").rows(new_order), partly[old_order])
    assert new.column("ids").rows(new_order).to_pylist() == names[old_order].tolist()
    assert not new.column("cell")
