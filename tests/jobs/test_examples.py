"""The files under jobs/: each job is run, and so is each schedule's command."""

import configparser
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pandas as pd
import pytest
import yaml

import dist_lp
from dist_lp.storage import user_files
from dist_lp.storage.files import open_files
from tests.services import require
from tests.workloads import assert_same_model, blobs, dist_lp_json, planted

ROOT = Path(__file__).parents[2]
JOBS, SCHEDULES = ROOT / "jobs", ROOT / "jobs/schedules"


@pytest.fixture
def served(tmp_path):
    """What /srv/dist-lp holds in the examples: a job, its inputs and an environment."""
    features, labels = blobs(600)
    for name in ("features", "labels"):
        (tmp_path / "data" / name).mkdir(parents=True)
    features[:300].to_parquet(tmp_path / "data/features/0.parquet", index=False)
    features[300:].to_parquet(tmp_path / "data/features/1.parquet", index=False)
    labels.to_csv(tmp_path / "data/labels/0.csv", index=False)
    shutil.copy(JOBS / "products.toml", tmp_path)
    (tmp_path / "venv").symlink_to(Path(sys.executable).parents[1])
    return tmp_path


def moved(name, folder):
    return (SCHEDULES / name).read_text().replace("/srv/dist-lp", str(folder))


def assert_published(folder):
    predictions = pd.read_parquet(folder / "out/predictions.parquet")
    truth = predictions.id.mod(3).map({0: "ant", 1: "bee", 2: "cat"})
    assert len(predictions) == 600
    assert (predictions.label == truth).mean() > 0.9


def test_cron(served):
    (line,) = [line for line in moved("crontab", served).splitlines() if not line.startswith("#")]
    *when, command = line.split(maxsplit=5)
    assert when == ["15", "2", "*", "*", "*"]
    assert "%" not in command  # a newline, to cron
    subprocess.run(["/bin/sh", "-c", command], env={"PATH": "/usr/bin:/bin"}, check=True)
    assert json.loads((served / "runs.jsonl").read_text())["status"] == "ok"
    assert_published(served)


def test_systemd(served):
    unit = configparser.ConfigParser(interpolation=None)
    unit.read_string(moved("dist-lp@.service", served).replace("%i", "products"))
    subprocess.run(shlex.split(unit["Service"]["ExecStart"]), check=True)
    assert_published(served)
    require("systemd-analyze")
    for kind in ("service", "timer"):
        (served / f"dist-lp@.{kind}").write_text(moved(f"dist-lp@.{kind}", served))
    units = [served / f"dist-lp@products.{kind}" for kind in ("service", "timer")]
    checked = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (checked.returncode, checked.stderr) == (0, "")


def test_a_nightly_job_goes_through_slurm_with_two_workers(served, slurm):
    shutil.copy(ROOT / "cluster/slurm.toml", served)
    job = served / "products.toml"
    job.write_text(job.read_text().replace("k = 10", "k = 10\nblock_rows = 128"))
    submit = ["sbatch", "--wait", SCHEDULES / "nightly.sbatch", job, "--cluster", "slurm.toml"]
    submitted = subprocess.run([*slurm, *submit], cwd=served, timeout=300)
    assert submitted.returncode == 0, [log.read_text() for log in served.glob("*.log")]
    assert_published(served)
    inputs = {name: served / "data" / name for name in ("features", "labels")}
    dist_lp.fit(served / "here", **inputs)
    assert_same_model(served / "stores/products", served / "here")
    logs = [log.read_text() for log in served.glob("logs/*.err")]
    assert [bool(re.search(r"Start worker at: +tcp://127\.0\.0\.1", log)) for log in logs] == [1, 1]
    queued = subprocess.check_output([*slurm, "squeue", "-h", "-t", "PD", "-o", "%j %r %S"])
    assert re.fullmatch(rb"dist-lp-nightly \w+ \S+T02:15:00\n", queued)


def test_the_queues_refusal_is_reported(served, slurm):
    text = (ROOT / "cluster/slurm.toml").read_text().replace("# queue", "queue")
    (served / "slurm.toml").write_text(text)
    command = [*slurm, "dist-lp", "run", "products.toml", "--cluster", "slurm.toml"]
    done = subprocess.run(command, cwd=served, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "invalid partition" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_cronjob_fits_updates_and_exports_in_a_bucket(bucket, tmp_path):
    cronjob = yaml.safe_load((SCHEDULES / "cronjob.yaml").read_text())
    assert kubernetes_validate.validate(cronjob, "1.33", strict=True)
    (container,) = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    command = [word.replace("/jobs", str(tmp_path)) for word in container["command"]]
    job = (JOBS / "accounts.toml").read_text().replace("s3://my-bucket", bucket)
    (tmp_path / "accounts.toml").write_text(job)
    files, (edges, labels), told = open_files(bucket), planted(1200), []

    def night():
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        told.append((done.stdout + done.stderr).encode())
        record = json.loads(done.stdout)
        return record["action"], record["version"], len(record["exported"])

    files.write("links/0.parquet", [edges[:5900].to_parquet(index=False)])
    files.write("labels/0.csv", [labels.to_csv(index=False).encode()])
    assert night() == ("fit", 1, 1)
    files.write("links/1.parquet", [edges[5900:].to_parquet(index=False)])
    assert night() == ("update", 2, 1)
    assert night() == ("none", 2, 0)

    fresh = dist_lp.fit(tmp_path / "fresh", edges=edges, labels=labels, duplicates="sum")
    assert_same_model(f"{bucket}/stores/accounts", tmp_path / "fresh")
    user_files.download(f"{bucket}/out/accounts.parquet", tmp_path / "out.parquet")
    exported = pd.read_parquet(tmp_path / "out.parquet")
    rows = fresh.predictions(proof=True).compute()
    assert rows.proved.mean() > 0.8
    assert (exported.label.to_numpy() == rows.label)[rows.proved].all()
    stored = [files.read(file.path).tobytes() for file in files.walk("")]
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert not any(os.environ[name].encode() in text for text in told + stored)


def test_workers_fit_update_and_export_features_in_a_bucket(bucket):
    files, (features, labels), store = open_files(bucket), blobs(620), f"{bucket}/store"
    for name, table in (("old", features[:600]), ("new", features[600:]), ("y", labels[:60])):
        files.write(f"{name}.csv", [table.to_csv(index=False).encode()])
    inputs = ["--features", f"{bucket}/old.csv", "--labels", f"{bucket}/y.csv"]
    inputs += ["--method", "poisson", "--scale", "none"]  # for which an update equals a fresh fit
    cluster = ["--cluster", ROOT / "cluster/local.toml"]
    assert dist_lp_json("fit", store, *inputs, "--block-rows", 256, *cluster)["nodes"] == 600
    assert dist_lp_json("update", store, "--add-nodes", f"{bucket}/new.csv")["nodes"] == 620
    dist_lp_json("export", store, f"{bucket}/out.csv")
    assert files.read("out.csv").tobytes().count(b"\n") == 621
    dist_lp_json("gc", store, "--keep", 1)
    assert dist_lp_json("verify", store)["faults"] == []
    dist_lp.fit(
        f"{bucket}/fresh", features=features, labels=labels[:60], method="poisson", scale="none"
    )
    assert_same_model(store, f"{bucket}/fresh")


def test_the_pu_job(tmp_path):
    features, _ = blobs(900)
    (tmp_path / "data").mkdir()
    known = features[:450:3]
    job = shutil.copy(JOBS / "leads.toml", tmp_path)

    def night(leads):
        known.to_csv(tmp_path / "data/customers.csv", index=False)
        leads.to_csv(tmp_path / "data/leads.csv", index=False)
        record = dist_lp_json("run", job)
        found = pd.read_csv(tmp_path / "out/leads.csv")
        assert list(found.id) == list(leads.id)
        assert (found.label == (found.id % 3 == 0)).mean() > 0.9
        return record["action"], record["version"], list(record.get("checks", ()))

    assert night(features[450:850]) == ("fit", 1, [])
    assert night(features[450:850]) == ("none", 1, [])
    assert night(features[450:]) == (
        "update",
        2,
        ["max_removed", "max_rows_removed", "max_changed"],
    )
