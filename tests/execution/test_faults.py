"""Faults as an operator meets them, in real processes. Nothing committed may be lost."""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import main
from dist_lp.errors import DamagedStoreError
from dist_lp.storage.garbage import collect
from dist_lp.storage.store import Store
from dist_lp.storage.upkeep import history
from dist_lp.storage.verification import verify
from tests.conftest import NO_CLOUD
from tests.services import daemon, eventually, lacking, require, succeeds
from tests.victim import forked, killed
from tests.workloads import (
    assert_same_model,
    blobs,
    command,
    planted,
    scores_by_id,
)

HERE = Path(__file__).parents[1]
LOCAL_CLUSTER = HERE.parent / "cluster/local.toml"
NODES = 1200
OPTIONS = ("--block-rows", 512, "--method", "poisson")
JOB = """
store = "store"
inputs = { edges = "edges.csv", labels = "labels.csv" }
options = { block_rows = 512, method = "poisson" }
export = { path = "out.csv" }
checks = { max_changed = 0.9 }
versions = { keep = 1 }
"""


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (edges, labels), (features, _) = planted(NODES), blobs(NODES + 20)
    tables = {"edges": edges, "labels": labels, "features": features[:NODES]}
    tables["more-features"] = features[NODES:]
    tables["more-edges"] = pd.DataFrame({"source": range(NODES, NODES + 20), "target": range(20)})
    tables["more-labels"] = pd.DataFrame({"id": [1, 2], "label": ["dog", "ant"]})
    for name, table in tables.items():
        table.to_csv(f"{name}.csv", index=False)
    Path("job.toml").write_text(JOB)


def fitting(store, source="edges"):
    return ["fit", store, f"--{source}", f"{source}.csv", "--labels", "labels.csv", *OPTIONS]


def updating(store, source="edges"):
    flag = "--add-edges" if source == "edges" else "--add-nodes"
    return ["update", store, flag, f"more-{source}.csv", "--add-labels", "more-labels.csv"]


def undisturbed(*arguments):
    with pytest.raises(SystemExit) as caught:
        main(list(map(str, arguments)))
    assert caught.value.code == 0


def harmed(harm, moment, number, *arguments):
    words = map(str, [sys.executable, HERE / "victim.py", harm, moment, number, *arguments])
    return subprocess.run(list(words), capture_output=True, text=True, timeout=300, process_group=0)


def kills(moment, arguments, start=None, stride=1):
    """Kill the command at its 1st moment, its 2nd, and so on, each time on a fresh `store`."""
    for number in itertools.count(1, stride):
        shutil.rmtree("store", ignore_errors=True)
        if start:
            shutil.copytree(start, "store")
        if (status := killed(moment, number, *arguments)) != -signal.SIGKILL:
            assert (status, number > 3) == (0, True)
            return
        yield number


def assert_whole(store="store"):
    """Every version reads in full, and after `gc` no file is left that none of them names."""
    opened = Store(store)
    collect(opened, grace_seconds=0)
    assert not verify(opened).faults
    kept = [entry["version"] for entry in history(opened) if entry["kept"]]
    named = {ref.path for version in kept for ref in opened.manifest(version).refs()}
    folders = {file.path.rpartition("/")[0] for file in opened.files.walk("data")}
    assert {folder for folder in folders if folder.count("/") == 2} == named
    assert not opened.files.names("resume")


@pytest.mark.parametrize("source", ["edges", "features"])
def test_a_fit_killed_at_each_phase_resumes(source):
    undisturbed(*fitting("expected", source))
    skipped = []
    for _ in kills("phase", fitting("store", source)):
        assert Store("store").latest() == 0
        undisturbed(*fitting("store", source))
        skipped.append({"neighbours", "graph"} - set(Store("store").manifest().summary["seconds"]))
        assert_whole()
        assert_same_model("store", "expected")
    assert "graph" not in skipped[0]
    assert skipped[-1] == {"neighbours", "graph"}
    assert source == "edges" or {"neighbours"} in skipped


@pytest.mark.parametrize("source", ["edges", "features"])
def test_an_update_killed_at_each_phase_leaves_the_last_version(source):
    undisturbed(*fitting("start", source))
    shutil.copytree("start", "expected")
    undisturbed(*updating("expected", source))
    for _ in kills("phase", updating("store", source), "start"):
        assert scores_by_id("store").equals(scores_by_id("start"))
        undisturbed(*updating("store", source))
        assert_whole()
        assert Store("store").latest() == 2
        assert_same_model("store", "expected")


def test_gc_killed_between_its_steps_harms_no_kept_version():
    for arguments in (fitting("start"), updating("start"), ["recompute", "start"]):
        undisturbed(*arguments)
    arguments = ["gc", "store", "--keep", 1, "--grace-hours", 0]
    for _ in itertools.chain(
        itertools.islice(kills("change", arguments, "start"), 6),
        kills("change", arguments, "start", stride=25),
    ):
        assert not verify(Store("store")).faults
        assert scores_by_id("store").equals(scores_by_id("start"))
        undisturbed(*arguments)
        assert [entry["kept"] for entry in history(Store("store"))] == [False, False, True]
        assert_whole()


def test_a_job_killed_before_each_file_it_publishes_is_finished_by_the_next_run():
    undisturbed("run", "job.toml")
    shutil.copytree("store", "start")
    old = Path("out.csv").read_bytes()
    with open("labels.csv", "a") as labels:
        labels.write("1,dog\n")
    undisturbed("run", "job.toml")
    new = Path("out.csv").read_bytes()
    Path("out.csv").write_bytes(old)
    for _ in kills("publish", ["run", "job.toml"], "start"):
        assert Path("out.csv").read_bytes() in (old, new)
        undisturbed("run", "job.toml")
        assert (Store("store").latest(), Path("out.csv").read_bytes()) == (2, new)
        assert_whole()
        Path("out.csv").write_bytes(old)


def test_a_worker_killed_in_mid_solve_costs_time_only():
    undisturbed(*fitting("expected"))
    done = harmed("halo", "components", 6, *fitting("store"), "--cluster", LOCAL_CLUSTER)
    assert (done.returncode, "struck" in done.stderr) == (0, True), done.stderr
    assert_whole()
    assert_same_model("store", "expected")


def test_workers_that_cannot_see_the_store_are_reported_before_work_starts(bucket, cluster, capsys):
    # `cluster` serves other tests too, so its workers got no credentials.
    with cluster.get_client() as client:
        client.run(lambda: [os.environ.pop(n) for n in list(os.environ) if "ACCESS_KEY" in n])
        client.run(lambda settings: os.environ.update(settings), NO_CLOUD)
        with pytest.raises(SystemExit, match="1"):
            main(list(map(str, fitting(bucket))))
    assert re.search(
        r"worker tcp://\S+: Cannot .* There are no credentials", capsys.readouterr().err
    )
    assert not list(Store(bucket).files.walk(""))


def race(*commands):
    racers = [forked(main, words) for words in commands]
    for racer in racers:
        racer.join(300)
    assert [racer.exitcode for racer in racers] == [0] * len(racers)


@pytest.mark.parametrize("place", ["folder", "bucket"])
def test_four_racing_writers_all_land_beside_a_gc(request, place):
    store = "store" if place == "folder" else request.getfixturevalue("bucket")
    undisturbed(*fitting(store))
    undisturbed(*fitting("expected"))
    changes = []
    for writer in range(4):
        Path(f"e{writer}.csv").write_text(f"source,target\n{5000 + writer},{writer}\n")
        Path(f"l{writer}.csv").write_text(f"id,label\n{5000 + writer},new{writer}\n")
        changes.append(["--add-edges", f"e{writer}.csv", "--add-labels", f"l{writer}.csv"])
        undisturbed("update", "expected", *changes[-1])
    with ThreadPoolExecutor(1) as pool:
        racing = pool.submit(race, *(["update", store, *change] for change in changes))
        while not wait([racing], 0.05).done:
            collect(Store(store), keep=1, grace_seconds=0)
        racing.result()
    assert Store(store).latest() == 5
    assert_whole(store)
    assert_same_model(store, "expected")


def test_overlapping_runs_of_a_job_add_one_version():
    for version in (1, 2):
        race(*[["run", "job.toml"]] * 3)
        assert Store("store").latest() == version
        assert len(pd.read_csv("out.csv")) == NODES
        with open("labels.csv", "a") as labels:
            labels.write(f"{version},dog\n")
    assert_whole()


@pytest.mark.parametrize("damage", ["missing", "cut", "altered"])
def test_a_damaged_chunk_is_found_and_never_read_as_data(damage, capsys):
    undisturbed(*fitting("store"))
    undisturbed("export", "store", "good.csv")
    refused = 0
    for ref in Store("store").manifest().refs():
        chunk = Path("store", ref.chunk_path)
        good = chunk.read_bytes()
        chunk.unlink()
        if damage != "missing":
            chunk.write_bytes(good[:-1] if damage == "cut" else bytes([good[0] ^ 1]) + good[1:])
        assert [fault.path for fault in verify(Store("store")).faults] == [ref.chunk_path]
        with pytest.raises(SystemExit) as caught:
            main(["export", "store", "out.csv"])
        if caught.value.code:
            refused += 1
            assert (caught.value.code, ref.chunk_path in capsys.readouterr().err) == (1, True)
            assert not Path("out.csv").exists()
        else:  # an export does not read this array
            assert Path("out.csv").read_bytes() == Path("good.csv").read_bytes()
            Path("out.csv").unlink()
        chunk.write_bytes(good)
    assert refused >= 9  # at least the ids, the ranks and the scores of three blocks


def test_a_rollback_by_hand_warns_that_the_job_will_undo_it():
    undisturbed("run", "job.toml")
    with pytest.warns(dist_lp.DistLPWarning, match="--rollback 1"):
        dist_lp.open("store").rollback(1)


def test_history_marks_a_damaged_manifest_and_repair_drops_it(capsys):
    undisturbed(*fitting("store"))
    undisturbed(*updating("store"))
    Path("store/versions/00000001.json").write_text("{")
    capsys.readouterr()
    undisturbed("history", "store")
    rows = capsys.readouterr().out.splitlines()[1:]
    assert ["(damaged)" in row for row in rows] == [True, False]
    undisturbed("repair", "store")
    assert_whole()


def test_a_refit_mends_a_damaged_store():
    undisturbed("run", "job.toml")
    next(Path("store/data").glob("*/scores-*/c.*")).unlink()
    with pytest.raises(DamagedStoreError):
        scores_by_id("store")
    undisturbed("run", "job.toml", "--refit", "--force")
    assert_whole()


@pytest.fixture
def small_disk(tmp_path):
    """The words that run a command where `disk` holds only 2 MB, and a way in from here."""
    require("unshare", "nsenter", "mount")
    if not succeeds("unshare", "--mount", "true"):
        lacking("a small disk needs root, with the right to make a mount namespace")
    (tmp_path / "disk").mkdir()
    script = "mount -t tmpfs -o size=2m tmpfs disk && touch mounted && exec sleep 600"
    with daemon(["unshare", "--mount", "sh", "-c", script], tmp_path / "mount.log") as holder:
        eventually((tmp_path / "mounted").exists, "the mount")
        inside = ["nsenter", f"--target={holder.pid}", "--mount", "--wd"]
        yield inside, Path(f"/proc/{holder.pid}/cwd/disk")


def test_a_full_disk_leaves_the_last_version_and_the_last_export(small_disk):
    inside, disk = small_disk
    Path("job.toml").write_text(JOB.replace('"store"', '"disk/store"').replace("out", "disk/out"))

    def run():
        return subprocess.run(
            [*inside, *command("run", "job.toml")], capture_output=True, text=True
        )

    assert run().returncode == 0
    old, versions = (disk / "out.csv").read_bytes(), set()
    with open("edges.csv", "a") as edges:
        edges.write("5000,1,1\n")
    for free in (10_000 * (3**step - 1) for step in itertools.count()):
        (disk / "filler").write_bytes(b"")
        (disk / "filler").write_bytes(bytes(max(0, shutil.disk_usage(disk).free - free)))
        if (done := run()).returncode == 0:
            break
        assert done.returncode == 1
        assert "No space left on device" in done.stderr
        assert "Traceback" not in done.stderr
        assert not verify(Store(disk / "store")).faults
        assert (disk / "out.csv").read_bytes() == old
        versions.add(Store(disk / "store").latest())
    assert 1 in versions
    assert len(pd.read_csv(disk / "out.csv")) == NODES + 1
    assert_whole(disk / "store")


@pytest.mark.parametrize(
    ("harm", "where"), [("SIGINT", ()), ("SIGTERM", ()), ("SIGINT", ("--cluster", LOCAL_CLUSTER))]
)
def test_ctrl_c_leaves_the_last_version_and_a_record(harm, where):
    undisturbed("run", "job.toml")
    before = scores_by_id("store")
    done = harmed(harm, "solve", 5, "run", "job.toml", "--refit", *where)
    assert done.returncode not in (0, 2)
    assert "Traceback" not in done.stderr
    assert json.loads(Path("store/runs/latest.json").read_text())["status"] == "interrupted"
    assert dist_lp.open("store").version == 1
    assert scores_by_id("store").equals(before)
    assert_whole()
