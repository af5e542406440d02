"""A large graph starts with a short grid of α, which must not cost accuracy."""

import numpy as np

import dist_lp
from dist_lp.learning import choice


def test_the_grid_goes_on_while_a_larger_alpha_gains_much(tmp_path, monkeypatch):
    """Communities of 1,000 nodes have ten labels each, and a fifth of the edges go anywhere."""
    monkeypatch.setattr(choice, "_LARGE_GRAPH", 0)
    rng, nodes = np.random.default_rng(0), 100_000
    sources = np.repeat(np.arange(nodes), 5)
    near = sources // 1000 * 1000 + rng.integers(1000, size=len(sources))
    targets = np.where(rng.random(len(near)) < 0.8, near, rng.integers(nodes, size=len(near)))
    truth = np.arange(nodes) // 1000 % 10
    labels = {int(node): int(truth[node]) for node in rng.choice(nodes, 1000, replace=False)}

    def accuracy(**options):
        model = dist_lp.fit(tmp_path, edges=(sources, targets), labels=labels, **options)
        return (model.predictions().compute()["label"] == truth).mean()

    assert accuracy() >= accuracy(method="poisson") - 0.002
