"""Sheets, the review queue, joined columns and JSON lines, on stores of any kind."""

import json

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.errors import InputError, OptionError
from tests.workloads import noted

ROWS = 120


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    points = random.normal(size=(ROWS, 2)) + 2.5 * (np.arange(ROWS) % 3)[:, None]
    ids = [f"@user{row}" for row in range(ROWS)]
    return pd.DataFrame({"id": ids, "a": points[:, 0], "b": points[:, 1]})


@pytest.fixture
def model(tmp_path, table):
    labels = {f"@user{row}": ("=x", "y", "z")[row % 3] for row in range(9)}
    return dist_lp.fit(tmp_path / "store", features=table, labels=labels)


def test_a_sheet_is_inert_and_reads_back_round_after_round(model, tmp_path):
    for _ in range(2):
        before = model.predictions().compute().set_index("id")
        asked = model.suggest(6, tmp_path / "sheet.csv")["ids"]
        sheet = read(tmp_path / "sheet.csv")
        assert list(sheet) == ["id", "label", "guess1", "guess2", "guess3", "confidence"]
        assert sheet.id.tolist() == [f"'{node}" for node in asked]
        assert sheet.guess1.str.lstrip("'").tolist() == before.label[asked].tolist()
        assert (sheet.filter(like="guess").nunique(axis=1) == 3).all()
        assert (sheet.label == "").all()
        sheet.loc[:3, "label"] = "'=x"
        sheet.to_csv(tmp_path / "sheet.csv", index=False)
        assert model.update(add_labels=tmp_path / "sheet.csv")["changes"]["labels_added"] == 4
        after = model.predictions().compute().set_index("id").loc[asked]
        assert after.label[:4].tolist() == ["=x"] * 4
        assert (after.status == "given").tolist() == [True] * 4 + [False] * 2


def test_the_review_queue_has_the_least_confident_rows_first(model, tmp_path):
    assert model.export(tmp_path / "queue.parquet", review=15)["rows"] == 15
    queue, rows = pd.read_parquet(tmp_path / "queue.parquet"), model.predictions().compute()
    worst = rows[rows.status != "given"].sort_values("confidence", kind="stable")[:15]
    assert queue.id.tolist() == worst.id.tolist()
    assert queue.guess1.tolist() == worst.label.tolist()
    assert model.export(tmp_path / "all.csv", review=1000)["rows"] == ROWS - 9


def test_join_matches_by_id_and_keeps_cells_as_written(model, table, tmp_path):
    own = pd.DataFrame({"id": table.id, "zip": [f"{row:05}" for row in range(ROWS)]})
    own = own.assign(label="mine", note='two\nlines, "quoted"')
    own[:0:-1].to_csv(tmp_path / "own.csv", index=False)
    with noted("1 rows are not in"):
        model.export(tmp_path / "out.csv", join=tmp_path / "own.csv")
    out = read(tmp_path / "out.csv")
    assert list(out) == ["id", "label", "confidence", "status", "zip", "label_joined", "note"]
    assert out.zip.tolist() == ["", *own.zip[1:]]
    assert out.note[1:].tolist() == own.note[1:].tolist()


def test_join_refuses_what_would_lose_or_mislead(model, table, tmp_path):
    table.to_csv(tmp_path / "own.csv", index=False)
    with pytest.raises(OptionError, match="table to join"):
        model.export(tmp_path / "own.csv", join=tmp_path / "own.csv")
    with pytest.raises(InputError, match="No id of the store"):
        model.export(tmp_path / "out.csv", join=table.assign(id=range(ROWS)))
    with pytest.raises(InputError, match="no column of ids"):
        model.export(tmp_path / "out.csv", join=table[[]].assign(note="x"))
    with pytest.raises(InputError, match="@user0"):
        model.export(tmp_path / "out.csv", join=pd.concat([table, table[:1]]))
    assert not (tmp_path / "out.csv").exists()


def test_json_lines_hold_the_rows_of_an_export(model, table, tmp_path):
    own = table.assign(day=pd.Timestamp("2020-01-02").date(), tags=[["é", "b"]] * ROWS, a=np.nan)
    model.export(tmp_path / "out.jsonl", join=own, min_confidence=0.9)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
    wanted = model.predictions(min_confidence=0.9).compute()
    assert [row["label"] for row in rows] == [None if pd.isna(x) else x for x in wanted.label]
    np.testing.assert_allclose([row["confidence"] for row in rows], wanted.confidence, rtol=1e-6)
    assert (rows[5]["a"], rows[5]["b"], rows[5]["day"]) == (None, table.b[5], "2020-01-02")
    assert json.loads(rows[5]["tags"]) == ["é", "b"]


def test_a_baseline_is_measured_on_the_truth_that_neither_version_was_given(model):
    truth = pd.Series(np.array(["=x", "y", "z"])[np.arange(ROWS) % 3]).rename("@user{}".format)
    before = model.predictions().compute().label.to_numpy(str) == truth.to_numpy()
    model.update(add_labels={f"@user{row}": "other" for row in range(9, 30, 3)})
    after = model.predictions().compute()
    free = (after.status != "given").to_numpy()
    before, after = before[free], (after.label.to_numpy(str) == truth.to_numpy())[free]
    facts = model.evaluate(truth.to_dict(), baseline=1)
    assert (facts["evaluated"], facts["newly_wrong"]) == (ROWS - 16, np.sum(before & ~after))
    assert (facts["baseline_accuracy"], facts["accuracy"]) == (before.mean(), after.mean())
    assert facts["gain_interval"][0] < facts["gain"] < facts["gain_interval"][1] < 0


@pytest.mark.parametrize("method", ["poisson", "auto"])
def test_a_baseline_is_held_out_on_the_labels_that_both_versions_have(tmp_path, table, method):
    labels = {f"@user{row}": "xyz"[row % 3] for row in range(30)}
    model = dist_lp.fit(tmp_path, features=table, labels=labels, method=method)
    alone = model.evaluate()["accuracy"]
    misled = labels | {f"@user{row}": "yza"[row % 3] for row in range(30, ROWS)}
    model = dist_lp.fit(tmp_path, features=table[::-1], labels=misled, method=method)
    facts = model.evaluate(baseline=1)
    assert facts["evaluated"] == 30
    assert facts["baseline_accuracy"] == pytest.approx(alone, abs=0.1)
    assert facts["gain_interval"][1] < -0.2
    assert model.evaluate(baseline=2)["newly_right"] == 0
