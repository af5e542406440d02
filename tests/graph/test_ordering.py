"""The order of the slots keeps most edges short, and no task that finds it grows with the graph."""

import pickle
import re
import tracemalloc
from collections import Counter
from contextlib import closing

import cloudpickle
import numpy as np
import pytest
import zarr

from dist_lp.config.edges import EdgeSchema
from dist_lp.execution import node_table
from dist_lp.execution.node_table import NodeTable
from dist_lp.execution.plan import Shape, plan_memory
from dist_lp.execution.runtime import Runtime
from dist_lp.execution.work import Work
from dist_lp.export.write import write_graph_arrays
from dist_lp.graph import assemble, ordering, samples, votes
from dist_lp.graph.from_edges import StoredEdges, build_edge_graph, rebuild_edge_graph
from dist_lp.ids import from_numbers
from dist_lp.model import ordered
from dist_lp.model.nodes import remove_nodes
from dist_lp.storage.draft import Draft
from dist_lp.storage.store import Store
from tests.groups import run_group_of

PART = 20_000


class Workers(Runtime):
    """Runs tasks in turn, pickled as on a cluster, and notes the most that one holds or returns."""

    is_local, processes = False, 7

    def run_group(self, program, most, listen):
        return run_group_of(self.processes)(self, program, most, listen)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.held, self.moved = Counter(), Counter()  # by step

    def scratch(self, store, quota):
        return super().scratch(store, 0)

    def map(self, function, items, advance=None):
        sealed, results = cloudpickle.dumps(function), []
        names = re.findall(r"<(?:function|bound method) (\S+)", repr(function))
        step = tuple(names[:2] if names[0] in ("_send", "_receive") else names[:1])
        for item in map(pickle.dumps, items):
            tracemalloc.reset_peak()
            before = tracemalloc.get_traced_memory()[0]
            results.append(pickle.dumps(pickle.loads(sealed)(pickle.loads(item))))
            self.held |= {step: tracemalloc.get_traced_memory()[1] - before}
            self.moved |= {step: max(len(item), len(results[-1]))}
        return list(map(pickle.loads, results))


class Communities:
    """An `EdgeSource` whose tasks draw their own edges: 80% of them within a community."""

    schema, ids_rise = EdgeSchema(), False

    def __init__(self, nodes, size, degree=5, linked=1):
        self.nodes, self.size, self.count = nodes, size, int(degree * linked * nodes)
        self.linked, self.parts = int(linked * nodes), self.count // PART
        self.id_starts = [*range(0, nodes, PART), nodes]

    def pairs(self, part):
        rng, size = np.random.default_rng(part), self.size
        sources, others = rng.integers(self.linked, size=(2, PART))
        targets = np.where(rng.random(PART) < 0.8, sources // size * size + others % size, others)
        ends = np.array([sources, targets])[:, sources != targets] * 7919 % self.nodes
        return *ends.astype(np.int32), None

    def id_range(self, number):
        return from_numbers(np.arange(*self.id_starts[number : number + 2]))

    def all_pairs(self):
        return np.hstack([self.pairs(part)[:2] for part in range(self.parts)])


def work_for(folder, runtime, nodes, budget=2**31, block_rows=PART):
    plan = plan_memory(Shape(nodes, 100, node_bytes=0), budget, runtime.threads, block_rows)
    return Work(store := Store(folder), runtime, plan, writing=Draft.begin(store))


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(votes, "_LEAST_VOTERS", 1)
    monkeypatch.setattr(samples, "_LEAST_PIECE", 1)
    monkeypatch.setattr(ordering, "_WORTH_ORDERING", 1)
    monkeypatch.setattr(node_table, "RANGE_NODES", 2**15)


@pytest.mark.parametrize(
    ("runtime", "most_whole", "most_walked", "linked"),
    [
        (Runtime, 0, 10**6, 1),
        (Workers, 10**6, 10**6, 1),
        (Workers, 0, 10**6, 1),
        (Runtime, 0, 50, 1),
        (Runtime, 0, 50, 0.5),
    ],
    ids=["threads", "workers", "shuffled tables", "many clusters", "many lone nodes"],
)
def test_large_communities_stay_together(
    tmp_path, monkeypatch, small_ranges, runtime, most_whole, most_walked, linked
):
    monkeypatch.setattr(node_table, "MOST_WHOLE", most_whole)
    monkeypatch.setattr(ordering, "_MOST_WALKED", most_walked)
    nodes, size = 400_000, 10_000
    source = Communities(nodes, size, linked=linked)
    with closing(runtime(1, 2**31)) as running:
        work = work_for(tmp_path, running, nodes, block_rows=2**15)
        with ordering.locality_order(
            work, nodes, source.count, source.pairs, source.parts
        ) as table:
            slots = table.between(0, nodes)
        work.draft.abandon()
    assert np.array_equal(np.sort(slots), np.arange(nodes))
    lengths = np.abs(np.diff(slots[source.all_pairs()], axis=0))
    assert np.mean(lengths < 2 * size) > 0.5  # at best 0.82, and 0.1 in a random order


def test_the_order_does_not_depend_on_the_threads_that_vote(tmp_path, monkeypatch):
    monkeypatch.setattr(votes, "_WORTH_A_THREAD", 100)
    source, found = Communities(100_000, 500), []
    for threads in (1, 3):
        with closing(Runtime(threads, 2**31)) as runtime:
            work = work_for(tmp_path / str(threads), runtime, source.nodes)
            graph = samples.Graph(
                NodeTable(None, [0, source.nodes]), source.count, source.pairs, source.parts
            )
            sampled = samples.sample(work, work.scratch(), graph)
            found.append(votes.find_clusters(work, sampled).between(0, source.nodes))
            work.draft.abandon()
    assert np.array_equal(*found)
    assert np.mean(np.equal(*found[0][source.all_pairs()])) > 0.5


def test_nodes_that_form_no_clusters_still_get_a_slot_each(tmp_path, monkeypatch, small_ranges):
    monkeypatch.setattr(node_table, "RANGE_NODES", PART // 2)
    monkeypatch.setattr(votes, "_CLUSTER_SIZES", [1])
    source, work = Communities(60_000, 100), work_for(tmp_path, Runtime(1, 2**31), 60_000)
    with ordering.locality_order(work, 60_000, source.count, source.pairs, source.parts) as table:
        assert np.array_equal(np.sort(table.between(0, 60_000)), np.arange(60_000))
    work.draft.abandon()


def test_no_task_grows_with_the_graph(tmp_path, monkeypatch, small_ranges):
    """A graph is built, loses its lone nodes, is built again, and is exported."""
    monkeypatch.setattr(node_table, "MOST_WHOLE", 0)
    monkeypatch.setattr(node_table, "RANGE_NODES", PART)
    monkeypatch.setattr(ordered, "_MOST_RANGE_NODES", PART)
    monkeypatch.setattr(ordering, "_MOST_WALKED", 1000)
    monkeypatch.setattr(votes, "_CLUSTER_SIZES", [2**10])
    monkeypatch.setattr(assemble, "_MESSAGE_PAIRS", 1)
    monkeypatch.setattr(Workers, "processes", 1)

    def largest_task(nodes):
        source = Communities(nodes, 100, degree=1)
        with closing(Workers(1, 2**31)) as workers:
            work = work_for(tmp_path / str(nodes), workers, nodes)
            old = build_edge_graph(work, source, "max")
            old = remove_nodes(work.draft, old, np.flatnonzero(old.column("degree").whole() == 0))
            new = rebuild_edge_graph(work, old)
            zarr.create_group(out := str(tmp_path / f"{nodes}.zarr"))
            write_graph_arrays(work, new, out)
            stored, found = StoredEdges.of(new), []
            for sources, targets, _ in map(stored.of_block, new.blocks):
                found.append(stored.ids.to_numpy()[np.column_stack([sources, targets])])
            keys = np.sort(np.vstack(found) @ [nodes, 1])
            assert np.array_equal(keys, np.unique(np.sort(source.all_pairs().T) @ [nodes, 1]))
            work.draft.abandon()
        return workers.held, workers.moved

    largest_task(3 * PART)  # loads the kernels
    tracemalloc.start()
    try:
        small, large = largest_task(4 * PART), largest_task(12 * PART)
    finally:
        tracemalloc.stop()
    (more_held, more_moved) = (after - before for before, after in zip(small, large, strict=True))
    del more_held[("_write_chunk",)]  # Zarr's own threads make it vary
    assert len(small[0]) > 15
    assert max(more_held.values()) < 2 * 8 * PART, more_held  # a table takes 4 bytes a node
    assert max(more_moved.values(), default=0) < 100, more_moved
