"""A raw table through a fit, an update, a query and a job."""

import json

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import main
from dist_lp.config.resources import Resources
from dist_lp.errors import InputError
from dist_lp.jobs.checks import CheckError
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from tests.workloads import POISSON, fit_poisson

RNG = np.random.default_rng(0)
TRUTH = np.array(["cheap", "dear"] * 100)
DEAR = TRUTH == "dear"
TABLE = pd.DataFrame(
    {
        "id": [f"p{n}" for n in range(200)],
        "price": [f"${x:,.2f}" for x in RNG.normal(1000 + 500 * DEAR, 40)],
        "milligrams": np.where(RNG.random(200) < 0.1, np.nan, RNG.normal(0, 1e6, 200).round()),
        "shop": RNG.choice(["north", "south"], 200),
        "label": np.where(np.arange(200) < 60, TRUTH, ""),
    }
)


def test_a_fit_an_update_and_a_query_read_alike(tmp_path, executor):
    TABLE[:180].to_csv(path := tmp_path / "t.csv", index=False)
    model = fit_poisson(tmp_path / "store", features=path, label_column="label")
    columns = model.info()["columns"]
    assert [own["type"] for own in columns.values()] == ["id", "number", "number", "category"]
    assert columns["milligrams"]["missing"] == pytest.approx(
        TABLE.milligrams[:180].isna().mean(), rel=0.01
    )
    later = TABLE[180:].drop(columns="label").iloc[:, ::-1].assign(extra="x")
    assert np.mean(model.predict(later).label == TRUTH[180:]) >= 0.9
    model.update(add_nodes=later)
    assert np.mean(model.get(TABLE.id[60:]).label == TRUTH[60:]) >= 0.9
    with pytest.raises(InputError, match="'nobody'"):
        model.get(["p3", "nobody"])
    assert model.get(["p3", "nobody", "p1"], skip_unknown=True).id.tolist() == ["p3", "p1"]


def test_the_summary_shows_the_types(tmp_path, capsys):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    words = ["fit", str(tmp_path / "s"), "--features", str(path), "--label-column", "label"]
    with pytest.raises(SystemExit, match="0"):
        main([*words, *POISSON])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"number columns price, milligrams", "columns with gaps milligrams"} <= set(lines)


def test_a_job_follows_drift_and_rejects_a_lost_column(tmp_path):
    def run(table, options=""):
        table.to_csv(tmp_path / "t.csv", index=False)
        (tmp_path / "job.toml").write_text(
            'store = "store"\n[inputs]\nfeatures = "t.csv"\nlabels = "t.csv"\n'
            f'[options]\nmethod = "poisson"\n{options}'
        )
        record = run_job(read_job(tmp_path / "job.toml", Resources()))
        return record["action"], record.get("drift")

    assert run(TABLE[:190]) == ("fit", None)
    assert run(TABLE) == ("update", None)
    for table, message in [
        (TABLE.drop(columns="shop"), "'shop' is gone"),
        (TABLE.assign(price=TABLE.price[::10]), "'price' is mostly missing"),
        (TABLE.assign(price=TABLE.price[:20]), "'price' is gone"),  # it marks labelled rows
        (TABLE.assign(price=TRUTH[::-1][RNG.permutation(200)]), "'price' changed from number to c"),
    ]:
        with pytest.raises(CheckError, match=message):
            run(table)
    last = tmp_path / "store/runs/latest.json"
    assert list(json.loads(last.read_text())["drift"]) == ["price"]
    grams = TABLE.assign(milligrams=TABLE.milligrams / 1000, shop=TABLE.shop.str[0], size=1)
    with pytest.raises(CheckError, match=r"max_changed.*'milligrams' has values of another size"):
        run(grams.assign(price=RNG.permutation(TABLE.price)), "[checks]\nmax_changed = 0.01")
    assert dist_lp.open(tmp_path / "store").version == 2
    action, drift = run(grams)
    assert (action, list(drift)) == ("fit", ["milligrams", "shop", "size"])
    assert run(grams, 'drop_columns = "shop"')[0] == "fit"
