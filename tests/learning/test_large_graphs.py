"""A large graph gets a short grid of α, and perhaps no models, which must not cost accuracy."""

import numpy as np
import pytest

import dist_lp
from dist_lp.evaluation import propagation
from dist_lp.learning import candidates


def test_the_grid_goes_on_while_a_larger_alpha_gains_much(tmp_path, monkeypatch):
    """Communities of 1,000 nodes have ten labels each, and a fifth of the edges go anywhere."""
    monkeypatch.setattr(propagation, "_LARGE_GRAPH", 0)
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


def rings(rng, truth):
    """Twelve thin rings of two classes in turn: easy to follow, and hard to learn."""
    angles, radii = rng.uniform(0, 7, len(truth)), 4 + 2 * rng.integers(6, size=len(truth)) + truth
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])


def clouds(rng, truth):
    """A line parts them best, and near rows say little more."""
    return rng.normal(size=(len(truth), 30)) + 0.6 * truth[:, None]


@pytest.mark.parametrize(("rows", "tries_models"), [(rings, False), (clouds, True)])
def test_models_are_spared_only_if_the_graph_says_far_more(
    tmp_path, monkeypatch, rows, tries_models
):
    monkeypatch.setattr(candidates, "MANY_NODES", 0)
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=15_000)
    labels = dict(enumerate(truth[:1500].tolist()))
    model = dist_lp.fit(tmp_path, features=rows(rng, truth), labels=labels)
    assert ("logistic" in [own["name"] for own in model.info().candidates]) == tries_models
    assert (model.predictions().compute()["label"] == truth).mean() > 0.94


@pytest.mark.parametrize(("rows", "tries_models"), [(rings, False), (clouds, True)])
def test_the_same_holds_for_numbers(tmp_path, monkeypatch, rows, tries_models):
    monkeypatch.setattr(candidates, "MANY_NODES", 0)
    rng = np.random.default_rng(0)
    truth = rng.integers(2, size=8000)
    labels = dict(enumerate((truth[:1500] + 0.5).tolist()))
    model = dist_lp.fit(tmp_path, features=rows(rng, truth), labels=labels, numeric=True)
    assert ("ridge" in [own["name"] for own in model.info().candidates]) == tries_models
    assert model.evaluate(truth=dict(enumerate((truth + 0.5).tolist()))).r2 > 0.7


def two_sides(rng, nodes, alike):
    """Return edges of which the share `alike` join nodes of one parity, and a third's parities."""
    sources = np.repeat(np.arange(nodes), 6)
    targets = 2 * rng.integers(nodes // 2, size=len(sources))
    targets += (sources + (rng.random(len(sources)) > alike)) % 2
    return {"edges": (sources, targets), "labels": {n: n % 2 for n in range(nodes // 3)}}


@pytest.mark.parametrize(("alike", "is_blend"), [(0.95, False), (0.05, True)])
def test_a_plain_graph_keeps_its_models_if_neighbours_differ(
    tmp_path, monkeypatch, alike, is_blend
):
    monkeypatch.setattr(candidates, "MANY_NODES", 0)
    model = dist_lp.fit(tmp_path, **two_sides(np.random.default_rng(0), 3000, alike))
    assert ("trees" in [own["name"] for own in model.info().candidates]) == is_blend
    rows = model.predictions().compute()
    assert (rows["label"] == rows["id"] % 2).mean() > 0.97


def test_tune_tries_the_other_methods_at_one_alpha(tmp_path, monkeypatch):
    monkeypatch.setattr(propagation, "_LARGE_GRAPH", 0)
    inputs = two_sides(np.random.default_rng(0), 600, 0.8)
    trials = dist_lp.fit(tmp_path, **inputs, method="poisson").tune().trials
    tried = [trial["method"] for trial in trials]
    assert [tried.count(name) for name in ("poisson", "zhou", "harmonic")] == [4, 1, 1]
