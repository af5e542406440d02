"""Steps on shares of the graph, with threads for workers, against SciPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, shortest_path

from dist_lp.execution.runtime import Runtime
from dist_lp.graph import ordering, votes
from dist_lp.model.version import Version
from dist_lp.propagation import engine, shares
from dist_lp.propagation.halo import Halo
from dist_lp.propagation.reach import UNDECIDED, nearest_decided
from dist_lp.storage.store import Store
from tests.groups import run_group_of
from tests.oracle import assert_solves
from tests.workloads import fit_poisson

NODES = 400


@pytest.fixture(params=[1, 2, 5])
def workers(request, monkeypatch):
    monkeypatch.setattr(Runtime, "run_group", run_group_of(request.param))
    monkeypatch.setattr(votes, "_CLUSTER_SIZES", [1])  # the nodes stay in their random order
    monkeypatch.setattr(
        ordering, "walk_clusters", lambda table, *_: np.arange(len(table), dtype="i4")
    )
    monkeypatch.setattr(shares, "SHARE_ENTRIES", 1)
    monkeypatch.setattr(shares, "_WORTH_A_THREAD", 1)
    return request.param


def scattered_graph():
    """Many small components, and one that winds through all the blocks."""
    ends = np.random.default_rng(0).integers(NODES, size=(2, 260))
    w = sp.csr_array((np.ones(ends.shape[1]), ends), shape=(NODES, NODES)).toarray()
    return ((w + w.T > 0) & ~np.eye(NODES, dtype=bool)).astype(float)


@pytest.fixture
def stored(tmp_path, workers):
    w = scattered_graph()
    fit_poisson(tmp_path, edges=sp.csr_array(w), labels={0: 0, 1: 1}, block_rows=32)
    return Version.open(Store(tmp_path)), w


def test_a_component_is_named_by_its_lowest_slot(stored):
    version, w = stored
    _, numbers = connected_components(w)
    lowest = np.unique(numbers, return_index=True)[1]
    np.testing.assert_array_equal(version.column("component").whole(), lowest[numbers])


def test_undecided_nodes_take_the_least_of_the_nearest_values(stored):
    version, w = stored
    decided, values = np.arange(0, NODES, 37), np.full(NODES, UNDECIDED)
    values[decided] = np.arange(len(decided))
    work = SimpleNamespace(runtime=Runtime(1, 0), plan=SimpleNamespace(threads=2))
    slots, found = nearest_decided(work, version, lambda block: values[version.span(block)])
    hops = shortest_path(w, unweighted=True, indices=decided)
    expected = np.flatnonzero(np.isfinite(hops.min(axis=0)) & (values == UNDECIDED))
    np.testing.assert_array_equal(slots, expected)
    np.testing.assert_array_equal(found, hops.argmin(axis=0)[expected])


def test_teams_solve_their_columns_and_trade_rounded_halos(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(engine, "most_teams", lambda columns: 2)
    send, panels = Halo.send, set()

    def watched(halo, steps, start, stop, columns):
        if steps.dtype == np.int8:
            panels.add(columns)
        send(halo, steps, start, stop, columns)

    monkeypatch.setattr(Halo, "send", watched)
    labels = {row: row % 20 for row in range(0, NODES, 7)}
    w = scattered_graph()
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, block_rows=32)
    assert_solves(model, w, labels, "poisson")
    assert bool(panels) == (workers == 5)  # a team of one needs no halo


def test_each_solve_renumbers_the_graph_that_it_is_given(tmp_path, workers):
    """A worker keeps its halo for the next solve, which must not outlast a change of the edges."""
    labels, w = {row: row % 4 for row in range(0, NODES, 7)}, scattered_graph()
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, block_rows=32)
    for added in np.random.default_rng(1).permutation(NODES)[:120].reshape(2, -1, 2):
        w[*added.T] = w[*added.T[::-1]] = 1
        model.add_edges(added)
        model.recompute(keep_graph=True)
        assert_solves(model, w, labels, "poisson")
