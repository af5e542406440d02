"""A store without labels, its first sheet, and its first labels."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.errors import DistLPError, InputError
from dist_lp.evaluation.sampling import fair_labels
from dist_lp.methods import suggestions
from dist_lp.methods.choice import method_of

ROWS, GROUPS = 240, 6
GROUP = np.arange(ROWS) // (ROWS // GROUPS)


@pytest.fixture(scope="module")
def sources():
    random = np.random.default_rng(0)
    features = random.normal(size=(ROWS, GROUPS)) + 8 * np.eye(GROUPS)[GROUP]
    starts = np.repeat(np.arange(ROWS), 4)
    ends = 40 * GROUP[starts] + (starts + random.integers(1, 40, len(starts))) % 40
    edges = pd.DataFrame({"source": starts, "target": ends})
    edges = pd.concat([edges, pd.DataFrame({"source": [0, 40, 80], "target": [41, 81, 121]})])
    return {"features": features, "edges": edges}


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (["features"], {}),
        (["edges"], {"multi_label": True}),
        (["features", "edges"], {"numeric": True}),
        (["edges"], {"method": "zhou", "keep_top": 2}),
    ],
)
def test_a_first_sheet_finds_every_group_and_makes_an_ordinary_store(
    tmp_path, sources, names, options
):
    inputs = {name: sources[name] for name in names} | options
    model = dist_lp.fit(tmp_path / "a", **inputs)
    assert model.info()["statuses"] == {"given": 0, "predicted": 0, "unreached": ROWS}
    asked = model.suggest(GROUPS, tmp_path / "sheet.csv").ids
    assert sorted(GROUP[asked]) == list(range(GROUPS))

    sheet = pd.read_csv(tmp_path / "sheet.csv").assign(label=GROUP[asked] + 10)
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    model.add_labels(tmp_path / "sheet.csv")
    fresh = dist_lp.fit(tmp_path / "b", labels=sheet[["id", "label"]], **inputs)
    pd.testing.assert_frame_equal(model.predictions().compute(), fresh.predictions().compute())


def test_every_command_works_or_says_that_labels_are_lacking(tmp_path, sources, executor):
    model = dist_lp.fit(tmp_path / "store", features=sources["features"])
    model.update(add_nodes=sources["features"][:2], remove_nodes=[5])
    model.recompute(k=5)
    model.report(tmp_path / "report.html")
    model.export(tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv")
    assert len(rows) == ROWS + 1 and rows.label.isna().all() and set(rows.status) == {"unreached"}
    assert sorted(model.suggest(999).ids) == rows.id.tolist()
    for ask in (model.evaluate, model.suspects, model.tune, lambda: model.explain(0)):
        with pytest.raises(DistLPError, match="no labels yet"):
            ask()


def test_only_an_empty_column_of_the_table_itself_means_no_labels(tmp_path, sources):
    table = pd.DataFrame(sources["features"]).add_prefix("x").assign(label=None)
    assert dist_lp.fit(tmp_path / "a", features=table, label_column="label").info()["labels"] == 0
    (tmp_path / "labels.csv").write_text("id,label\n")
    with pytest.raises(InputError, match="leave out --labels"):
        dist_lp.fit(tmp_path / "b", features=sources["features"], labels=tmp_path / "labels.csv")
    table.loc[:9, "label"] = ["cat", "dog"] * 5
    facts = dist_lp.fit(tmp_path / "b", features=table).info()
    assert "label" not in facts["columns"] and "--label-column" in facts["notes"][0]


@pytest.mark.parametrize("name", ["features", "edges"])
def test_a_pool_of_some_nodes_still_finds_every_group(tmp_path, sources, name, monkeypatch):
    monkeypatch.setattr(suggestions, "_WHOLE_NODES", 100)
    model = dist_lp.fit(tmp_path / "store", **{name: sources[name]}, block_rows=100)
    assert sorted(GROUP[model.suggest(GROUPS).ids]) == list(range(GROUPS))
    model.add_labels({node: GROUP[node] for node in (10, 60, 130, 230)})
    assert sorted(GROUP[model.suggest(2).ids]) == [2, 4]


def test_the_random_rows_of_sheets_are_known_again(tmp_path):
    random = np.random.default_rng(0)
    truth = random.integers(0, 80, 2000)
    features = random.normal(size=(2000, 8)) + 4 * random.normal(size=(80, 8))[truth]
    model, drawn = dist_lp.fit(tmp_path / "store", features=features, method="poisson"), []
    for _ in range(2):
        asked = model.suggest(50).ids
        drawn += asked[9::10]
        model.add_labels({node: truth[node] for node in asked})
    version, given = model._version, method_of(model._version).given
    fair = version.column("ids").rows(given.slots[fair_labels(version, given)])
    assert set(drawn) <= set(fair) and len(fair) < 1.5 * len(drawn)


def test_the_accuracy_after_sheets_is_not_that_of_their_hard_rows(tmp_path):
    random = np.random.default_rng(0)
    truth = random.integers(0, 3, 1500)
    features = random.normal(size=(1500, 3)) + 2.5 * np.eye(3)[truth]
    model = dist_lp.fit(tmp_path / "store", features=features)
    for _ in range(3):
        model.add_labels({node: truth[node] for node in model.suggest(60).ids})
    real = model.evaluate(dict(enumerate(truth))).accuracy
    assert model.evaluate(folds=3).accuracy < real - 0.1
    assert model.info()["estimated_accuracy"] == pytest.approx(real, abs=0.05)


def test_the_accuracy_after_sheets_holds_on_a_plain_graph(tmp_path, shared_data):
    folder = shared_data / "graphs" / "lastfm_asia"
    truth = pd.read_csv(folder / "nodes.csv.gz").set_index("id")["label"]
    model = dist_lp.fit(tmp_path / "store", edges=folder / "edges.csv.gz")
    for _ in range(3):
        model.add_labels(truth[list(model.suggest(100).ids)].to_dict())
    real = model.evaluate(truth.to_dict()).accuracy
    assert model.info()["estimated_accuracy"] == pytest.approx(real, abs=0.05)


@pytest.mark.parametrize("way", ["suggest", "review"])
def test_labelling_hard_rows_does_not_wipe_out_the_smaller_class(tmp_path, way):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1500, 3)), columns=["a", "b", "c"])
    truth = (table["a"] + random.normal(size=1500) > 1).astype(int)
    model = dist_lp.fit(tmp_path, features=table, labels=truth[:60].to_dict())
    for _ in range(2):
        doubted = model.predictions().compute()["confidence"].nsmallest(100).index
        model.add_labels(
            truth[list(model.suggest(100).ids if way == "suggest" else doubted)].to_dict()
        )
    rows = model.predictions().compute().query("status == 'predicted'")
    assert rows["label"].mean() > (table["a"][rows.index] > 1).mean() / 2
    right = (rows["label"] == truth[rows.index]).mean()
    assert rows["confidence"].mean() == pytest.approx(right, abs=0.06)
