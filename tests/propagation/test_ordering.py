"""The order of the slots keeps most edges short."""

import numpy as np
import pytest

from dist_lp.execution.runtime import Runtime
from dist_lp.graph import ordering
from dist_lp.graph.blocks import read_graph
from dist_lp.model.version import Version
from dist_lp.storage.store import Store
from tests.workloads import fit_poisson


@pytest.mark.parametrize("workers", [1, 7])
def test_large_communities_stay_together(tmp_path, monkeypatch, workers):
    monkeypatch.setattr(ordering, "_LEAST_VOTERS", 1)
    monkeypatch.setattr(Runtime, "slots", property(lambda runtime: workers * runtime.threads))
    nodes, size, rng = 400_000, 10_000, np.random.default_rng(0)
    sources, others = rng.integers(nodes, size=(2, 5 * nodes))
    targets = np.where(rng.random(5 * nodes) < 0.8, sources // size * size + others % size, others)
    edges = rng.permutation(nodes)[np.column_stack([sources, targets])]
    fit_poisson(tmp_path, edges=edges, labels={int(edges[0, 0]): "a"}, alpha=0.1)
    version = Version.open(Store(tmp_path))
    graphs = [(version.span(b).start, read_graph(version, b)) for b in version.blocks]
    lengths = np.concatenate([abs(first + g.entry_rows - g.indices) for first, g in graphs])
    assert np.mean(lengths < 2 * size) > 0.5  # at best 0.82, and 0.1 in a random order
