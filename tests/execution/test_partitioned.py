"""Whole runs on workers, over many partitions: they equal one machine's, whatever dies."""

import os
import signal
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_worker

from dist_lp.config.resources import Resources
from dist_lp.errors import InputError
from dist_lp.execution import node_table
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.graph import samples, votes
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.model import ordered
from dist_lp.readers.sources import Workspace
from tests.services import LOOPBACK, replaceable_workers
from tests.workloads import assert_same_model, fit_poisson, planted

NODES = 6000
FILES = {"edges": "edges.csv", "labels": "labels.csv", "block_rows": 1024}


@pytest.fixture(autouse=True)
def small_partitions(tmp_path, monkeypatch):
    start = Workspace.__init__

    def small(workspace, *arguments):
        start(workspace, *arguments)
        sizes = [path.stat().st_size for path in tmp_path.glob("edges.csv")]
        workspace.part_bytes = max(2**17, sum(sizes) // 4)

    monkeypatch.setattr(Workspace, "__init__", small)
    monkeypatch.setattr(samples, "_LEAST_PIECE", 2048)
    monkeypatch.setattr(votes, "_LEAST_VOTERS", 2048)
    monkeypatch.setattr(ordered, "_MOST_RANGE_NODES", 2048)
    monkeypatch.chdir(tmp_path)


def write_inputs(prefix="", nodes=NODES):
    edges, labels = planted(nodes)
    for table, columns in ((edges, ["source", "target"]), (labels, ["id"])):
        table[columns] = prefix + table[columns].astype(str)
    edges.to_csv("edges.csv", index=False)
    labels[::10].to_csv("labels.csv", index=False)
    return edges


@pytest.mark.parametrize(("prefix", "most_whole"), [("", 10**6), ("node-", 0)])
def test_workers_give_one_machines_results_and_the_client_reads_a_sample(
    cluster, monkeypatch, prefix, most_whole
):
    monkeypatch.setattr(node_table, "MOST_WHOLE", most_whole)
    write_inputs(prefix, nodes := 8 * NODES)
    alone = fit_poisson("expected", **FILES | {"block_rows": 8192})
    assert "tasks" not in alone.info()
    with cluster.get_client():
        model = fit_poisson("store", **FILES | {"block_rows": 8192})
        folder, file = model.export("out/"), model.export("out.csv")
        in_memory = fit_poisson("copy", edges=planted(NODES)[0], labels={0: "a", 1: "b"}, alpha=0.5)
    assert_same_model("store", "expected")
    assert list(model.ids()) == list(alone.ids())
    assert (model.graph() != alone.graph()).nnz == 0
    assert model.info().tasks > 50
    assert model.info().client_bytes + folder.client_bytes < 0.1 * os.path.getsize("edges.csv")
    assert file.client_bytes > 12 * nodes
    assert in_memory.info().client_bytes > 8 * 5 * NODES


@pytest.mark.parametrize("prefix", ["", "node-"])
def test_listed_nodes_and_prior_scores_stay_on_the_workers(cluster, prefix):
    write_inputs(prefix, nodes := 8 * NODES)
    rng = np.random.default_rng(0)
    ids = prefix + pd.Series(rng.permutation(nodes + 50), name="id").astype(str)
    ids.to_csv("nodes.csv", index=False)
    classes = pd.read_csv("labels.csv").label.unique()
    scores = pd.DataFrame(rng.random((nodes, len(classes))), ids[:nodes], classes)
    scores.to_csv("scores.csv")
    inputs = FILES | {"nodes": "nodes.csv", "prior_scores": "scores.csv", "block_rows": 8192}
    alone = fit_poisson("expected", **inputs)
    with cluster.get_client():
        model = fit_poisson("store", **inputs)
    assert_same_model("store", "expected")
    assert model.info().nodes == alone.info().nodes == nodes + 50
    assert model.info().client_bytes < 0.05 * os.path.getsize("scores.csv")
    assert model.info().client_bytes < 0.6 * os.path.getsize("nodes.csv")


def test_a_frame_of_edges_is_not_sent_with_the_tasks_that_read_ids(cluster):
    class Unsent(pd.DataFrame):
        def __reduce_ex__(self, protocol):
            raise AssertionError("The whole frame was sent.")

    scores = pd.DataFrame({"id": range(3), "x": 0.5, "y": 0.5})
    scores.to_csv("scores.csv", index=False)
    scores["id"].to_csv("nodes.csv", index=False)
    inputs = {"labels": {0: "x", 2: "y"}, "nodes": "nodes.csv", "prior_scores": "scores.csv"}
    with cluster.get_client():
        model = fit_poisson("store", edges=Unsent({"source": [0, 1], "target": [1, 2]}), **inputs)
    assert model.info().nodes == 3


def test_an_error_names_the_first_bad_line(cluster):
    lines = write_inputs().to_csv(index=False).splitlines()
    lines[19_999] = lines[28_000] = "1,2,heavy"
    with open("edges.csv", "w") as file:
        file.write("\n".join(lines))
    with cluster.get_client(), pytest.raises(InputError, match=r"edges\.csv, line 20,?000\b"):
        fit_poisson("store", **FILES)


def test_workers_read_an_array_of_features(cluster):
    rows = np.random.default_rng(0).normal(size=(3000, 200)).astype(np.float32)
    rows[::2, :20] += 3
    for part in range(3):
        np.save(f"x{part}.npy", rows[1000 * part : 1000 * (part + 1)])
    fit_poisson("expected", features=rows, labels={0: "a", 1: "b"})
    with cluster.get_client():
        model = fit_poisson("store", features="x*.npy", labels={0: "a", 1: "b"})
        rows[2500, 3] = np.nan
        np.save("x2.npy", rows[2000:])
        with pytest.raises(InputError) as by_part:
            fit_poisson("store", features="x*.npy", labels={0: "a", 1: "b"}, missing="refuse")
    assert_same_model("store", "expected")
    assert model.info().client_bytes < rows.nbytes / 4
    assert "x*.npy, row 2500, column 3" in str(by_part.value)


def write_table(rows=6000):
    """A table whose later partitions bring new categories, missing cells and a text id."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 12)), columns=list("abcdefghijkl"))
    table.loc[::2, "a"] += 3
    table.loc[rows - 500 :: 7, "b"] = np.nan
    table["kind"] = np.array(list("zyxw"))[np.arange(rows) * 4 // rows]
    table["label"] = np.where(
        np.arange(rows) % 45, "", np.where(np.arange(rows) % 2, "odd", "even")
    )
    table.insert(0, "id", [*map(str, range(rows - 1)), "last"])
    table.to_csv("table.csv", index=False)
    return table


TABLE = {"features": "table.csv", "labels": "table.csv", "categorical": "kind", "missing": "mean"}
TABLE |= {"scale": "none"}


def test_workers_read_a_table_of_features_and_labels(cluster):
    table = write_table()
    numbers = table[list("abcdefghijkl")]
    rows = np.hstack([numbers.fillna(numbers.mean()), pd.get_dummies(table["kind"])])
    labels = {row: label for row, label in enumerate(table["label"]) if label}
    expected = fit_poisson("expected", features=rows, labels=labels)
    with cluster.get_client():
        model = fit_poisson("store", **TABLE)
    for found in (model, fit_poisson("threads", **TABLE)):
        assert list(found.ids()) == list(table["id"])
        np.testing.assert_allclose(found.graph().toarray(), expected.graph().toarray(), atol=1e-6)
        np.testing.assert_allclose(found.scores().compute(), expected.scores().compute(), atol=1e-4)
    assert model.info().client_bytes < os.path.getsize("table.csv") / 2


def test_an_error_in_a_table_of_features_names_the_first_bad_line(cluster):
    table = write_table().astype({"c": object})
    table.loc[[3998, 5500], "c"] = "1o2"
    table.to_csv("table.csv", index=False)
    with cluster.get_client(), pytest.raises(InputError, match=r"table\.csv, line 4,?000\b"):
        fit_poisson("store", **TABLE)


def test_a_job_finds_its_changes_on_workers(cluster, tmp_path):
    edges, job = write_inputs("n"), tmp_path / "job.toml"
    job.write_text(
        'store = "store"\ninputs = { edges = "edges.csv", labels = "labels.csv" }\n'
        "options = { block_rows = 1024 }"
    )
    run_job(read_job(job, Resources()))
    edges.replace({"n7": "new", "n11": "also new"}).to_csv("edges.csv", index=False)
    with cluster.get_client():
        record = run_job(read_job(job, Resources()))
    fit_poisson("expected", **FILES)
    assert record["action"] == "update"
    assert_same_model("store", "expected")


def die_once(flag, function, item):
    """The worker dies with the task's files written, and before it has reported them."""
    result = function(item)
    with suppress(FileExistsError):
        flag.touch(exist_ok=False)
        signal.raise_signal(signal.SIGKILL)
    return result


def names_in(function):
    """The name of a task's function, and those of the functions that it wraps."""
    if isinstance(function, partial):
        return names_in(function.func).union(*map(names_in, function.args))
    return {getattr(function, "__name__", "")}


def test_a_worker_that_dies_in_any_step_costs_time_only(tmp_path, monkeypatch):
    """Every step's tasks run twice, and a worker dies in four of them."""
    write_inputs("n")
    fit_poisson("expected", **FILES).export("expected.csv")
    share, phases = ClusterRuntime.map, set()

    def deadly(runtime, function, items, advance=None):
        items = list(items)
        share(runtime, function, items)
        for name in ("_parse", "_sort", "_build", "_write_part"):
            if name in names_in(function):
                assert len(items) > 1
                phases.add(name)
                function = partial(die_once, tmp_path / name, function)
        return share(runtime, function, items, advance)

    monkeypatch.setattr(ClusterRuntime, "map", deadly)
    monkeypatch.setattr(ClusterRuntime, "stream", lambda *given: iter(deadly(*given)))
    with replaceable_workers(2) as own, Client(own):
        fit_poisson("store", **FILES).export("out/")
    assert len(phases) == 4
    assert all((tmp_path / name).exists() for name in phases)
    assert_same_model("store", "expected")
    found, expected = pd.read_parquet("out"), pd.read_csv("expected.csv")
    assert list(found["id"]) == list(expected["id"])
    assert (found["label"] == expected["label"]).mean() > 0.999


def test_a_worker_that_joins_is_used_from_the_next_step():
    with (
        LocalCluster(n_workers=1, processes=False, protocol="tcp", **LOOPBACK) as own,
        Client(own) as client,
    ):
        runtime = ClusterRuntime(client, Resources())
        assert len(set(runtime.map(lambda _: get_worker().address, range(4)))) == 1
        own.scale(2)
        client.wait_for_workers(2, timeout=60)
        assert len(set(runtime.map(lambda _: get_worker().address, range(4)))) == 2
