import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dist_lp.cli import COMMANDS, main

FIT = ("fit", "store", "--edges", "edges.csv", "--labels", "labels.csv", "--method", "poisson")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command in a folder that has a path a-b-c-d, a pair e-f, and labels for a and d."""
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("source,target\na,b\nb,c\nc,d\ne,f\n")
    Path("labels.csv").write_text("id,label\na,x\nd,y\n")

    def run(*words, status=0):
        with pytest.raises(SystemExit) as ended:
            main(words)
        out, err = capfd.readouterr()
        assert ended.value.code == status, err
        return err if status else json.loads(out) if "--json" in words else out

    return run


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_fit_then_export(run):
    summary = run(*FIT, "--json")
    assert (summary["version"], summary["nodes"], summary["edges"]) == (1, 6, 4)
    assert summary["statuses"] == {"given": 2, "predicted": 2, "unreached": 2}
    lines = [line.split(",") for line in run("export", "store", "-").splitlines()]
    assert lines[0] == ["id", "label", "confidence", "status"]
    assert {line[0]: line[1] for line in lines[1:]} == dict(
        zip("abcdef", [*"xxyy", "", ""], strict=True)
    )
    assert run(*FIT, "--json")["version"] == 2
    assert "given 2, predicted 2" in run("info", "store")


def test_export_options(run):
    run(*FIT)
    run("export", "store", "out.parquet", "--scores", "--top", "2", "--min-confidence", "1")
    rows = pd.read_parquet("out.parquet").set_index("id")
    assert rows["label"].dropna().to_dict() == {"a": "x", "d": "y"}
    assert rows.loc["b", ["top1_label", "top2_label"]].tolist() == ["x", "y"]
    assert rows.loc["b", "score_x"] == pytest.approx(rows.loc["c", "score_y"], rel=1e-3)
    assert "holds this store's labels" in run("export", "store", "labels.csv", status=2)


def test_an_export_spares_the_inputs_of_a_dropped_version(run):
    run(*FIT)
    run("recompute", "store")
    run("gc", "store", "--keep", "1")
    assert "holds this store's labels" in run("export", "store", "labels.csv", status=2)


def test_an_export_spares_the_inputs_of_its_own_old_version(run, tmp_path):
    run(*FIT)
    more = tmp_path / "more.csv"
    more.write_text("id,label\nb,y\n")
    run("update", "store", "--add-labels", str(more))
    for _ in range(9):
        run("rollback", "store", "1")
    assert "holds this store's labels" in run("export", "store", str(more), "--at", "2", status=2)


def test_update_history_diff_rollback_and_gc(run):
    run(*FIT)
    Path("new.csv").write_text("id,label\nb,y\ng,z\n")
    Path("more.csv").write_text("source,target\nf,g\n")
    summary = run("update", "store", "--add-labels", "new.csv", "--add-edges", "more.csv", "--json")
    assert {name: n for name, n in summary["changes"].items() if n} == {
        "labels_added": 2,
        "nodes_added": 1,
        "edges_added": 1,
    }
    changes = run("diff", "store", "1", "2", "--json")["changes"]
    assert {c["id"]: (c["old"], c["new"]) for c in changes} == {
        "b": ("x", "y"),
        "e": (None, "z"),
        "f": (None, "z"),
    }
    assert "changed 3" in run("diff", "store", "1", "2")
    first = run("export", "store", "-", "--at", "1")
    assert run("rollback", "store", "1", "--json")["version"] == 3
    assert run("gc", "store", "--keep", "1", "--json")["kept"] == [2, 3]  # 2 has labels of its own
    run("gc", "store", "--keep", "1", "--force")
    assert run("export", "store", "-") == first
    versions = run("history", "store", "--json")["versions"]
    assert [(v["operation"], v["kept"]) for v in versions] == [
        ("fit", False),
        ("update", False),
        ("rollback", True),
    ]
    assert "removed by gc" in run("history", "store")
    assert "removed by `gc`" in run("info", "store", "--at", "2", status=2)
    assert run("verify", "store", "--json")["ok"]


def test_recompute_keeps_stored_options(run):
    run(*FIT, "--method", "zhou")
    run("recompute", "store", "--keep-graph", "--alpha", "0.5")
    options = run("info", "store", "--json")["options"]
    assert (options["method"], options["alpha"]) == ("zhou", 0.5)


@pytest.mark.parametrize(
    ("words", "content", "message"),
    [
        (("update", "store", "--add-labels", "f.csv"), "id,label\nb,y\nq,x\n", "unknown ids.*'q'"),
        (("update", "store", "--remove-nodes", "f.csv"), "id\nq\n", "unknown ids.*'q'"),
        (("update", "store", "--remove-edges", "f.csv"), "source,target\na,c\n", "'a' and 'c'"),
        (("update", "store", "--remove-labels", "f.csv"), "id\na\nd\n", "no labels"),
        (("update", "store", "--add-nodes", "f.csv"), "id\na\n", "already in the store"),
        (("update", "store"), "", "Nothing to update"),
        (("recompute", "store", "--keep-graph", "--k", "3"), "", "--k changes the graph"),
        ((*FIT, "--alpha", "1"), "", "--alpha must be"),
        ((*FIT, "--method", "best"), "", "one of auto, poisson"),
        ((*FIT, "--memory", "100MB"), "", r"Give --memory \d+"),
        ((*FIT, "--features", "f.csv"), "", "no rows in f.csv"),
        (
            ("fit", "store", "--edges", "f.csv", "--labels", "labels.csv"),
            "source,target,weight\na,b,-1\n",
            "f.csv",
        ),
        (("export", "store", "out.txt"), "", "parquet"),
        (("export", "store", "-", "--at", "7"), "", "versions 1 to 1"),
        (("rollback", "store", "0"), "", "versions 1 to 1"),
        (("info", "elsewhere"), "", "no store"),
    ],
)
def test_bad_input_exits_2_and_leaves_the_store(run, words, content, message):
    run(*FIT)
    Path("f.csv").write_text(content)
    before = files("store")
    assert pd.Series([run(*words, status=2)]).str.contains(message).all()
    assert files("store") == before


def test_a_dry_run_prints_the_plan_and_writes_nothing(run):
    plan = run(*FIT, "--memory", "1GB", "--dry-run", "--json")
    assert plan["least_budget_bytes"] < plan["budget_bytes"] == 10**9
    assert not Path("store").exists()


def test_the_least_budget_named_is_enough(run):
    least = run(*FIT, "--memory", "1MB", status=2).split("--memory ")[1].split()[0]
    assert run(*FIT, "--memory", least, "--json")["version"] == 1


def test_terminal_escapes_in_labels_stay_text(run):
    run(*FIT)
    Path("new.csv").write_text("id,label\nb,\x1b[2J[red]\n")
    run("update", "store", "--add-labels", "new.csv")
    assert "\\x1b[2J[red]" in run("diff", "store", "1", "2")


def test_new_rows_continue_the_numbering_and_must_have_the_width(run):
    rng = np.random.default_rng(0)
    for name, shape in (("x", (40, 3)), ("new", (2, 3)), ("wide", (2, 4))):
        np.save(name, rng.normal(size=shape))
    Path("labels.csv").write_text("id,label\n0,x\n1,y\n")
    run("fit", "store", "--features", "x.npy", "--labels", "labels.csv")
    assert "4" in run("update", "store", "--add-nodes", "wide.npy", status=2)
    run("update", "store", "--add-nodes", "new.npy")
    run("export", "store", "out.csv")
    assert pd.read_csv("out.csv")["id"].tolist() == list(range(42))


def test_demo(run):
    accuracies = [
        float(line.split()[1].rstrip("%"))
        for line in run("demo").splitlines()
        if "accuracy" in line
    ]
    assert len(accuracies) == 3
    assert min(accuracies) > 85


@pytest.mark.parametrize("words", [["--help"], ["info", "store"]])
def test_quick_commands_import_no_heavy_library(run, words):
    run(*FIT)
    command = [sys.executable, "-X", "importtime", "-m", "dist_lp", *words]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"numba", "pandas", "pyarrow", "dask", "scipy", "zarr", "duckdb"}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)
def test_every_command_has_help(run, command):
    assert f"dist-lp {command.name}" in run(command.name, "--help")
