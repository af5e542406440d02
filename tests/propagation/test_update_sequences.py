"""Any sequence of updates, reopenings, rollbacks and `gc` equals a fresh dense solve.

Sizes are scaled down, so that these small stores have shards, deltas, foldings and an id index.
"""

import copy
import shutil
import tempfile
import warnings

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import dist_lp
from dist_lp.graph import blocks
from dist_lp.model import column, id_index
from dist_lp.operations import update
from dist_lp.propagation import region
from dist_lp.storage import chunks
from tests.conftest import ROOT
from tests.oracle import METHODS, assert_solves, knn_graph
from tests.workloads import fit_poisson

CLASSES = st.sampled_from("abcde")
POINTS = st.tuples(st.integers(0, 6), st.integers(0, 6))  # a lattice: many ties and duplicates
WEIGHTS = st.sampled_from([1.0, 0.1, 7.0])
SIZES = [
    (update, "_LEAST_CHURN", 6),
    (chunks, "CHUNK_BYTES", 8),
    (column, "FOLD_SHARE", 0.7),
    (column, "SMALL_DELTA", 0),
    (blocks, "_FEW_ROWS", 0.7),
    (id_index, "MOST_UNINDEXED", 2),
    (id_index, "PAGE", 2),
]
RELEASED = ROOT / "storage/frozen/format-1/edges"


def some(data, items, most=3):
    items = sorted(items)
    return data.draw(st.lists(st.sampled_from(items), max_size=most, unique=True)) if items else []


class Updates(RuleBasedStateMachine):
    """`state` holds what a user would give a fresh fit."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.quiet = warnings.catch_warnings(action="ignore", category=dist_lp.DistLPWarning)
        self.quiet.__enter__()
        self.patch = pytest.MonkeyPatch()
        for module, name, value in SIZES:
            self.patch.setattr(module, name, value)
        self.states, self.next_id, self.classes = {}, 100, CLASSES

    def teardown(self):
        self.patch.undo()
        self.quiet.__exit__(None, None, None)
        self.folder.cleanup()

    def start(self, state, options, **inputs):
        self.state, self.options = state, options
        self.model = fit_poisson(self.folder.name, labels=state["labels"], **inputs, **options)

    def apply(self, data, changes, gone):
        """Add changes of labels to those of the graph, and make them one update."""
        labels, nodes = self.state["labels"], self.state["nodes"]
        self.patch.setattr(region, "LOCAL_SHARE", data.draw(st.sampled_from([1e6, 1e6, 0])))
        changes["remove_labels"] = some(data, labels, 2)
        for node in changes["remove_labels"] + gone:
            labels.pop(node, None)
        added = some(data, nodes) or ([] if labels else [min(nodes)])
        changes["add_labels"] = {node: data.draw(self.classes) for node in added}
        labels.update(changes["add_labels"])
        if changes := {name: change for name, change in changes.items() if len(change)}:
            assert self.model.update(**changes).version == max(self.states) + 1

    @rule()
    def reopen(self):
        self.model = dist_lp.open(self.folder.name)

    @rule(keep_graph=st.booleans())
    def recompute(self, keep_graph):
        self.model.recompute(keep_graph=keep_graph)

    @rule(data=st.data())
    def roll_back(self, data):
        version = data.draw(st.sampled_from(sorted(self.states)))
        self.model.rollback(version)
        self.state = copy.deepcopy(self.states[version])

    @rule(keep=st.integers(1, 3))
    def collect_garbage(self, keep):
        kept = self.model.gc(keep=keep, grace_hours=0, force=True).kept
        assert list(kept) == sorted(self.states)[-keep:]
        assert self.model.verify().whole == kept
        self.states = {version: self.states[version] for version in kept}
        self.reopen()

    @rule(data=st.data())
    def relabel(self, data):
        self.apply(data, {}, [])

    @invariant()
    def equals_a_fresh_solve(self):
        self.states[self.model.version] = copy.deepcopy(self.state)
        ids = self.model.ids().tolist()
        assert sorted(ids) == sorted(self.state["nodes"])
        w = self.dense(ids)
        np.testing.assert_allclose(self.model.graph().toarray(), w, rtol=1e-5)
        labels = {ids.index(node): label for node, label in self.state["labels"].items()}
        assert_solves(self.model, self.model.graph().toarray(), labels, self.options["method"])
        assert self.model.info().edges == np.count_nonzero(w) // 2
        last = self.model.predictions().compute().tail(1).reset_index(drop=True)
        assert dist_lp.open(self.folder.name).get(ids[-1]).equals(last)


class EdgeUpdates(Updates):
    @initialize(method=st.sampled_from(METHODS), block_rows=st.sampled_from([3, 64, None]))
    def fit(self, method, block_rows):
        if block_rows is None:
            return self.start_from_format_1()
        edges = {(node, node + 1): 1.0 for node in range(7)}
        state = {"nodes": set(range(8)), "edges": edges, "labels": {0: "b", 7: "d"}}
        self.start(state, {"method": method, "block_rows": block_rows}, edges=list(edges))
        return None

    def start_from_format_1(self):
        """The state is what storage/freeze.py gave the release."""
        shutil.copytree(RELEASED, self.folder.name, dirs_exist_ok=True)
        edges = {(node, node + 10): 1 + node % 3 / 2 for node in range(10, 100, 10)} | {(7, 8): 1.0}
        self.state = {
            "nodes": set().union(*edges),
            "edges": edges,
            "labels": {10: 0, 100: 1, 80: 1},
        }
        self.model, self.options = dist_lp.open(self.folder.name), {"method": "poisson"}
        self.classes, self.next_id = st.integers(0, 4), 200

    @rule(data=st.data())
    def change(self, data):
        nodes, edges = self.state["nodes"], self.state["edges"]
        cut, gone = some(data, edges), some(data, sorted(nodes)[1:], 2)
        for pair in [pair for pair in edges if pair in cut or set(pair) & set(gone)]:
            del edges[pair]
        nodes -= set(gone)
        ends = st.sampled_from([*sorted(nodes), *gone, self.next_id, self.next_id + 1])
        self.next_id += 2
        added = data.draw(st.lists(st.tuples(ends, ends, WEIGHTS), max_size=5))
        for a, b, weight in added:
            nodes |= {a, b}
            if a != b:
                edges[min(a, b), max(a, b)] = max(weight, edges.get((min(a, b), max(a, b)), 0))
        self.apply(data, {"remove_edges": cut, "remove_nodes": gone, "add_edges": added}, gone)

    def dense(self, ids):
        w = np.zeros((len(ids), len(ids)))
        for (a, b), weight in self.state["edges"].items():
            w[ids.index(a), ids.index(b)] = weight
        return w + w.T


class FeatureUpdates(Updates):
    @initialize(
        points=st.lists(POINTS, min_size=2, max_size=20),
        method=st.sampled_from(METHODS),
        k=st.sampled_from([1, 3, "all"]),
        weights=st.sampled_from(["gaussian", "binary"]),
        block_rows=st.sampled_from([4, 64]),
    )
    def fit(self, points, **options):
        state = {"nodes": dict(enumerate(points)), "labels": {0: "b", 1: "d"}}
        self.start(state, options, features=np.array(points, float))

    @rule(data=st.data())
    def change(self, data):
        nodes = self.state["nodes"]
        gone = some(data, list(nodes)[1:])
        for node in gone:
            del nodes[node]
        points = data.draw(st.lists(POINTS, max_size=5))
        ids = [*gone[:1], *range(self.next_id, self.next_id + 5)][: len(points)]
        self.next_id += 5
        nodes.update(zip(ids, points, strict=True))
        self.apply(
            data, {"remove_nodes": gone, "add_nodes": np.array(points, float), "ids": ids}, gone
        )

    def dense(self, ids):
        assert ids == list(self.state["nodes"])
        points = np.array(list(self.state["nodes"].values()))
        return knn_graph(points, self.options["k"], self.options["weights"])


TestEdgeUpdates = EdgeUpdates.TestCase
TestFeatureUpdates = FeatureUpdates.TestCase
TestEdgeUpdates.settings = TestFeatureUpdates.settings = settings(
    max_examples=25, stateful_step_count=12
)
