"""A new method needs only `fit` and `verdict`, as CONTRIBUTING.md says."""

from dataclasses import fields
from functools import partial

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.config.propagation import SolveOptions
from dist_lp.config.resources import Resources
from dist_lp.graph.blocks import read_graph
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.methods import choice
from dist_lp.methods.base import Verdict
from dist_lp.methods.labelled import Labelled
from dist_lp.model.selection import Selection

VOTES = "votes"


class Toy(Labelled):
    """Each node takes the commonest given label among its neighbours."""

    results = (VOTES,)

    def fit(self, work, given):
        version = given.write(work.draft, self.version)
        written = work.map("learn", partial(Toy(version).vote, work.draft), version.blocks)
        fitted = Toy(version.with_blocks(written))
        return fitted.version, fitted.facts(fitted.count_unreached(work))

    def vote(self, draft, block):
        graph = read_graph(self.version, block)
        labels, entries = Selection(self.version, graph.indices).find(self.given.slots)
        votes = np.zeros((self.version.rows(block), len(self.verdict_names)), np.float32)
        np.add.at(votes, (graph.entry_rows[entries], self.given.columns[labels]), 1)
        return {VOTES: draft.put(VOTES, votes)}

    def verdict(self, rows):
        votes = rows.read(VOTES)
        shares = votes.max(axis=1) / votes.sum(axis=1).clip(min=1)
        return self.with_given(rows, Verdict.of(votes.argmax(axis=1), shares))


@pytest.fixture(autouse=True)
def toy_is_a_choice(monkeypatch):
    """Stand in for the lines in config/propagation.py and methods/choice.py."""
    option, others = fields(SolveOptions)[0], choice._from_labels
    choices = (*option.metadata["choices"], "toy")
    monkeypatch.setattr(option, "metadata", {**option.metadata, "choices": choices})
    monkeypatch.setattr(
        choice, "_from_labels", lambda v: Toy(v) if v.solve.method == "toy" else others(v)
    )


EDGES = pd.DataFrame({"source": list("abcdef"), "target": list("dddefg")})
LABELS = pd.DataFrame({"id": list("abc"), "label": ["x", "x", "y"]})


def labels_of(model):
    return "".join(model.get(list("abcdefg")).label.fillna("-"))


def test_every_command_works(tmp_path):
    model = dist_lp.fit(tmp_path / "s", edges=EDGES, labels=LABELS, method="toy", block_rows=3)
    assert labels_of(model) == "xxyx---"
    assert model.info().statuses == {"given": 3, "predicted": 1, "unreached": 3}

    model.update(add_labels={"g": "z"}, remove_nodes=["a"], add_edges=[("a", "g")])
    model.update(remove_labels=["b"])
    assert labels_of(model) == "z-yy-zz"
    assert sorted(model.diff(2).id) == ["b", "d"]
    assert model.evaluate({"d": "y", "f": "y"}).accuracy == 0.5

    model.export(tmp_path / "out.csv")
    assert pd.read_csv(tmp_path / "out.csv", index_col="id").status["d"] == "predicted"
    model.report(tmp_path / "report.html")
    assert "Statuses" in (tmp_path / "report.html").read_text()

    model.recompute()
    assert labels_of(model) == "z-yy-zz"
    model.recompute(keep_graph=True, method="auto")
    assert "-" not in labels_of(model)
    assert not model._version.column(VOTES)
    model.recompute(keep_graph=True, method="toy")
    assert labels_of(model) == "z-yy-zz"
    assert not model.verify().faults


def test_a_job_works(tmp_path):
    EDGES.to_csv(tmp_path / "edges.csv", index=False)
    job = tmp_path / "job.toml"
    job.write_text(
        'store = "s"\n[inputs]\nedges = "edges.csv"\nlabels = "labels.csv"\n'
        '[options]\nmethod = "toy"\n'
    )
    for more, expected in (("", "xxyx---"), ("g,y\n", "xxyx-yy")):
        (tmp_path / "labels.csv").write_text(LABELS.to_csv(index=False) + more)
        run_job(read_job(job, Resources()))
        assert labels_of(dist_lp.open(tmp_path / "s")) == expected
    assert dist_lp.open(tmp_path / "s").info().operation == "update"
