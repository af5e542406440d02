"""The six commands, as a user runs them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dist_lp
from tests.workloads import fit_poisson


@pytest.fixture(autouse=True)
def stores(blobs, run):
    """`store` has the ids 000 to 149 and two versions; `graph` and `pu` have one."""
    ids = [f"{row:03}" for row in range(150)]
    pd.DataFrame(blobs.x, pd.Index(ids, name="id"), list("uvw")).to_csv("rows.csv")
    truth = pd.DataFrame({"id": ids, "label": blobs.truth})
    truth.to_csv("truth.csv", index=False)
    truth[:24].to_csv("given.csv", index=False)
    fit_poisson("store", features="rows.csv", labels="given.csv").add_labels(truth[24:30])
    Path("edges.csv").write_text("source,target\n1,2\n2,3\n")
    fit_poisson("graph", edges="edges.csv", labels={1: "x"})
    dist_lp.fit_pu("pu", features="rows.csv", positive_ids=ids[:30:3], prior=0.3, method="knn")


def test_json_of_an_earlier_version_equals_the_python_answers(run):
    model = dist_lp.open("store", at=1)
    for line, answer in {
        "evaluate store": model.evaluate(),
        "evaluate store --truth truth.csv": model.evaluate("truth.csv"),
        "tune store --folds 2": model.tune(folds=2),
        "explain store 070": model.explain("070"),
        "suspects store --count 3": model.suspects(3),
        "suggest store --count 3": model.suggest(3),
    }.items():
        assert run(f"{line} --at 1 --json --memory 500MB") == dict(answer)
        assert answer.version == 1
    assert run("evaluate store --json")["evaluated"] == 30
    assert run("predict store rows.csv out.parquet --at 1 --json")["rows"] == 150
    found = pd.read_parquet("out.parquet")
    np.testing.assert_array_equal(found["label"], model.predict("rows.csv")["label"])


def test_text_for_people(run):
    assert "macro f1" in run("evaluate store")
    assert "recall" in run("evaluate pu")
    assert "  070 " in run("explain store 070")
    assert "  1   x" in run("explain graph 3")
    for line in ("suspects store", "suggest store", "suspects pu", "suggest pu"):
        assert f"  {run(f'{line} --json')['ids'][0]} " in run(line)
    assert run("predict store rows.csv -").startswith("id,label,confidence,status\n000,")
    assert run("predict pu rows.csv -").startswith("id,label,score\n000,")
    assert "Stored as version 3" in run("tune store --apply --folds 2")


def test_bad_input_names_the_cause_and_the_fix(run):
    Path("narrow.csv").write_text("id,u\na,1\n")
    Path("strangers.csv").write_text("id,label\nz,ant\n")
    for line, words in {
        "evaluate store --folds 1": "from 2 up",
        "evaluate store --at 9": "version",
        "evaluate store --truth given.csv": "leave out --truth",
        "evaluate store --truth strangers.csv": "Write the ids alike",
        "evaluate store --truth absent.csv": "absent.csv",
        "evaluate graph": "Add labels",
        "tune store --apply --at 1": "Leave out --at",
        "tune pu": "`dist-lp fit`",
        "explain store 70": "Write the id as the store does",
        "explain graph x": "Write the id as the store does",
        "explain pu 70": "Write the id as the store does",
        "suspects graph": "Add labels",
        "suggest store --count 0": "--count",
        "suggest store --memory 10MB": "Give --memory",
        "predict graph rows.csv out.csv": "--add-edges",
        "predict store narrow.csv out.csv": "column",
        "predict store rows.csv - --json": "Name a file",
        "predict store rows.csv rows.csv": "Name another",
        "predict store rows.csv given.csv": "labels",
        "predict pu rows.csv out.csv --top 2": "Leave out",
    }.items():
        assert words in run(line, status=2), line
    assert not Path("out.csv").exists()
