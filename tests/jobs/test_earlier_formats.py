"""A job leaves a store of an earlier release with the method that was the default then."""

import shutil

import pandas as pd

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from tests.conftest import ROOT


def test_a_job_keeps_the_former_default_until_it_names_another(tmp_path):
    store = shutil.copytree(ROOT / "storage/frozen/format-2/edges", tmp_path / "store")
    dist_lp.open(store).edges().compute().to_csv(tmp_path / "e.csv", index=False)
    job = (
        'store = "store"\n[inputs]\nedges = "e.csv"\nlabels = "l.csv"\n[options]\nblock_rows = 8\n'
    )
    for last, line, method, action in (
        (20, "", "poisson", "update"),
        (30, "", "poisson", "update"),
        (30, 'method = "auto"', "auto", "recompute"),
    ):
        labels = {"id": [10, 80, 100, last], "label": [0, 1, 1, 0]}
        pd.DataFrame(labels).to_csv(tmp_path / "l.csv", index=False)
        (tmp_path / "job.toml").write_text(job + line)
        run_job(read_job(tmp_path / "job.toml", Resources()))
        assert dist_lp.open(store).info().options["method"] == method
        assert dist_lp.open(store).history()[-1].operation == action
