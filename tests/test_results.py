"""Summaries for people: on a terminal, in a notebook, and as frames."""

import json

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.results import Summary
from dist_lp.wording import summary_rows

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    rows = np.random.default_rng(0).normal(size=(80, 2)) + 4 * (np.arange(80) % 2)[:, None]
    labels = {node: [MARKUP, "odd"][node % 2] for node in range(40)}
    features = pd.DataFrame(rows, columns=[MARKUP, "y"])
    store = tmp_path_factory.mktemp("store")
    return dist_lp.fit(store, features=features, labels=labels, method="poisson")


def test_a_summary_leads_with_the_accuracy_and_leaves_the_solve_to_programs(model):
    facts = {
        **model.info(),
        "estimated_accuracy": 0.8,
        "estimated_accuracy_interval": [0.65, 0.9],
        "baseline_accuracy": 0.5,
    }
    first, *rest = summary_rows(facts)
    figure = "about 80% (65% to 90%) against 50% for the commonest class, on 40 held-out labels"
    assert first == ("accuracy", figure)
    assert not {"solve", "sweeps", "error"} & dict(rest).keys()
    assert "ABOVE" in dict(summary_rows(facts | {"converged": False}))["solve"]


def test_a_notebook_gets_users_text_as_text(model):
    shown = [model, model.evaluate(folds=2), model.explain(50), model.suspects(3).suspects]
    for page in (thing._repr_html_() for thing in shown):
        assert "&lt;img src=x" in page
        assert "<img" not in page


def test_lists_of_records_become_frames(model):
    found = model.suspects(3)
    assert found.suspects.to_frame()["id"].tolist() == found.ids
    pd.testing.assert_frame_equal(found.to_frame(), found.suspects.to_frame())
    assert model.history().to_frame()["operation"].tolist() == ["fit"]
    assert model.info().to_frame()["nodes"].tolist() == [80]
    assert Summary({"suspects": []}).to_frame().empty
    assert json.loads(json.dumps(dict(found))) == found
