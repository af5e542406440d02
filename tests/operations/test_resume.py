"""A run that goes on from any of its checkpoints gives the result of an unbroken one."""

import shutil

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.operations import session
from dist_lp.propagation import engine
from dist_lp.storage.draft import Draft

NODES = 240
FEATURES, EDGES = {"features": "x.csv"}, {"edges": "e.csv"}
CLASSES = {"labels": "classes.csv"}
KINDS = {
    "poisson": FEATURES | CLASSES | {"method": "poisson"},
    "auto on features": FEATURES | CLASSES | {"method": "auto"},
    "auto on edges": EDGES | CLASSES | {"method": "auto"},
    "auto on both": FEATURES | EDGES | CLASSES,
    "numbers": FEATURES | EDGES | {"labels": "numbers.csv", "numeric": True},
    "tags": EDGES | CLASSES | {"multi_label": True},
    "keep top": EDGES | CLASSES | {"keep_top": 2},
    "prior scores": EDGES | CLASSES | {"prior_scores": "z.csv"},
    "texts": CLASSES | {"features": "t.csv", "text_column": "text", "embedder": "tfidf"},
    "pu on features": FEATURES | {"positive_ids": "p.csv", "prior": 0.25},
    "pu by transport": FEATURES | {"positive_ids": "p.csv", "prior": 0.25, "method": "ot"},
    "pu on both": FEATURES | EDGES | {"positive_ids": "p.csv", "prior": 0.25},
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(session, "_RESUMABLE_NODES", 0)
    rng, ids = np.random.default_rng(0), np.arange(NODES)
    truth = ids % 3
    x = rng.normal(size=(NODES, 3)) + 1.5 * np.eye(3)[truth]
    sources = np.tile(ids, 3)
    steps = 3 * rng.integers(1, 20, len(sources)) + (rng.random(len(sources)) < 0.3)
    words = np.array(["card lost", "fee charged", "slow transfer"])
    tables = {
        "x": {"id": ids, "a": x[:, 0], "b": x[:, 1], "c": x[:, 2]},
        "e": {"source": sources, "target": (sources + steps) % NODES},
        "t": {"id": ids, "text": [f"{words[c]} {rng.choice(words)} {rng.random()}" for c in truth]},
        "z": {"id": ids, **{name: 1 + (x[:, c] > 1) for c, name in enumerate("rst")}},
        "classes": {"id": ids[:60], "label": np.array(list("rst"))[truth[:60]]},
        "numbers": {"id": ids[:60], "label": truth[:60] + x[:60, 0]},
        "p": {"id": ids[:90:3]},
    }
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)


def stores_at_checkpoints(monkeypatch, run):
    """Return the result of `run`, and a copy of its store at the first checkpoint of each step."""
    checkpoint, copies = Draft.checkpoint, {}

    def copying(draft, key, manifest):
        step = frozenset(name for block in manifest.blocks for name in block), len(manifest.meta)
        if step not in copies:
            checkpoint(draft, key, manifest)
            copies[step] = shutil.copytree("store", f"copy{len(copies)}")

    with monkeypatch.context() as patch:
        patch.setattr(engine, "CHECKPOINT_SECONDS", 0.0)
        patch.setattr(Draft, "checkpoint", copying)
        return run("store"), list(copies.values())


def assert_resumes(monkeypatch, run):
    unbroken, copies = stores_at_checkpoints(monkeypatch, run)
    wanted, resume, resumed = unbroken.predictions().compute(), Draft.resume, []

    def recording(draft, key):
        resumed.append(resume(draft, key))
        return resumed[-1]

    monkeypatch.setattr(Draft, "resume", recording)
    for copy in copies:
        resumed.clear()
        model = run(copy)
        assert any(resumed)
        got = model.predictions().compute()
        columns = wanted.columns.drop("status", errors="ignore")
        pd.testing.assert_frame_equal(got[columns], wanted[columns], atol=0.01)
        for fact in ("options", "chosen", "estimated_accuracy"):
            assert model.info().get(fact) == unbroken.info().get(fact)
    return len(copies)


@pytest.mark.parametrize("kind", KINDS)
def test_a_fit_goes_on_from_each_checkpoint(kind, monkeypatch):
    fit = dist_lp.fit_pu if kind.startswith("pu") else dist_lp.fit
    steps = assert_resumes(monkeypatch, lambda store: fit(store, **KINDS[kind]))
    assert steps >= (1 if kind in ("keep top", "pu by transport") else 2)


@pytest.mark.parametrize("keep_graph", [False, True])
def test_a_recompute_goes_on_from_each_checkpoint(keep_graph, monkeypatch):
    dist_lp.fit("store", **KINDS["poisson"])

    def recompute(store):
        model = dist_lp.open(store)
        model.recompute(keep_graph, method="auto")
        return model

    assert assert_resumes(monkeypatch, recompute) >= 2
