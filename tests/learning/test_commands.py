"""Every command, on a store of a blend and on a store of numbers."""

import numpy as np
import pandas as pd
import pytest

import dist_lp

FIT = "fit store --features features.csv --edges edges.csv --labels labels.csv"
JOB = """store = "store"
[inputs]
features = "features.csv"
edges = "edges.csv"
labels = "labels.csv"
[options]
numeric = {}
[export]
path = "out.csv"
"""
both = pytest.mark.parametrize("numeric", [False, True], ids=["classes", "numbers"])


def answers(model):
    return model.predictions().compute().set_index("id").sort_index()


@both
def test_every_question_is_answered(network, tmp_path, run, numeric):
    network.save(tmp_path, numeric)
    labels = pd.read_csv("labels.csv")
    labels.loc[0, "label"] = 300.0 if numeric else "bee"
    labels.to_csv("wrong.csv", index=False)
    answer, score = ("value", "r2") if numeric else ("label", "accuracy")

    assert "linear_diffused" in str(run(FIT + " --json" + " --numeric" * numeric)["candidates"])
    run("export store out.csv")
    out = pd.read_csv("out.csv").set_index("id")
    real = network.score(dist_lp.open("store"))
    assert run("evaluate store --truth truth.csv --json")[score] == pytest.approx(real, abs=0.01)
    assert run("evaluate store --json")[score] == pytest.approx(real, abs=0.1)
    [row] = run("get store n300 --json")["rows"]
    assert row[answer] == pytest.approx(out[answer]["n300"])
    explained = run("explain store n300 --json")
    if numeric:
        parts = sum(member["adds"] for member in explained["members"])
        assert explained["mean"] + parts == pytest.approx(row["value"])
    else:
        best, rival = (entry["probability"] for entry in explained["probabilities"][:2])
        leads = sum(member["lead"] for member in explained["members"])
        assert leads == pytest.approx(np.log(best / rival), rel=1e-3)
    run("suggest store --count 5 --out sheet.csv")
    assert out["status"][pd.read_csv("sheet.csv")["id"]].ne("given").sum() == 5
    run("predict store features.csv new.csv")
    new, truth = pd.read_csv("new.csv").set_index("id")[answer], network.truth(numeric)
    assert (new.corr(truth) if numeric else new.eq(truth).mean()) > 0.7

    run("update store --add-labels wrong.csv")
    assert "n0" in [entry["id"] for entry in run("suspects store --count 5 --json")["suspects"]]
    assert run("diff store 1 2 --json")["changed"] >= 1
    run("report store page.html")
    assert "linear_diffused" in (tmp_path / "page.html").read_text()
    for command in ("info", "evaluate", "suspects", "suggest", "history", "verify", "tune"):
        assert run(f"{command} store")
    assert run("explain store n300 --json")["members"][0]["name"] in run("explain store n300")


@both
def test_an_update_keeps_the_choice_and_trains_it_again(network, numeric):
    late = network.features["id"].isin([f"n{i}" for i in range(550, 600)])
    apart = network.edges.isin(set(network.features["id"][late])).any(axis=1)
    model = network.fit(numeric, features=network.features[~late], edges=network.edges[~apart])
    before = model.info()
    summary = model.update(add_nodes=network.features[late], add_edges=network.edges[apart])
    assert (summary["chosen"], summary["weights"]) == (before["chosen"], before["weights"])
    updated = answers(model)
    assert network.score(model) > 0.8

    model.recompute()
    column = "value" if numeric else "label"
    if numeric:
        assert answers(model)[column].corr(updated[column]) > 0.98
    else:
        assert answers(model)[column].eq(updated[column]).mean() > 0.93

    turned = -network.numbers if numeric else network.classes.shift(1, fill_value="cow")
    model.update(add_labels=turned[:90].to_dict(), remove_nodes=["n599"])
    found = answers(model)[column][turned.index[90:599]]
    assert (found.corr(turned) if numeric else found.eq(turned[90:599]).mean()) > 0.8


@both
def test_a_job_follows_its_inputs(network, tmp_path, run, numeric):
    network.save(tmp_path, numeric)
    (tmp_path / "job.toml").write_text(JOB.format(str(numeric).lower()))
    assert run("run job.toml --json")["action"] == "fit"
    first = pd.read_csv("out.csv").set_index("id")

    network.features = network.features[::-1].copy()
    network.save(tmp_path, numeric)
    assert run("run job.toml --json")["action"] == "none"

    network.features.loc[300, ["a", "b", "c", "f"]] = -6, 0, 6, 3
    network.truth(numeric).iloc[1] = 77.0 if numeric else "cow"
    network.save(tmp_path, numeric)
    summary = run("run job.toml --json")
    assert summary["action"] == "update"
    assert {name for name, count in summary["changes"].items() if count} == {"labels_replaced"}
    second = pd.read_csv("out.csv").set_index("id")
    if numeric:
        assert second["value"]["n1"] == 77
        assert second["value"]["n300"] > first["value"]["n300"] + 10
    else:
        assert (first["label"]["n300"], second["label"]["n300"]) == ("ant", "cow")


@both
def test_blocks_and_workers_do_not_change_the_answers(network, cluster, numeric):
    whole = answers(network.fit(numeric, block_rows=1024))
    with cluster.get_client():
        spread = answers(network.fit(numeric))
    if numeric:
        np.testing.assert_allclose(spread["value"], whole["value"], atol=1)
    else:
        assert spread["label"].eq(whole["label"]).mean() > 0.98


@both
def test_the_fits_hold_out_answers_until_an_update(network, monkeypatch, numeric):
    model, score = network.fit(numeric), "r2" if numeric else "accuracy"
    with monkeypatch.context() as patch:
        patch.delattr("dist_lp.learning.candidates.stored_members")
        stored, listed = model.evaluate(), model.suspects(5)
    assert stored[score] == pytest.approx(model.evaluate(folds=5)[score], abs=0.025)
    assert listed.ids[0] in model.suspects(3, folds=5).ids

    model.add_labels({"n300": 300.0 if numeric else "bee"})
    assert model.evaluate()["evaluated"] == stored["evaluated"] + 1
    assert "n300" in model.suspects(10).ids
