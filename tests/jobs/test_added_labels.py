"""No job and no `gc` loses a label that came from `update`."""

import pandas as pd
import pytest

import dist_lp
from dist_lp.errors import InputError
from tests.jobs.test_jobs import Site
from tests.workloads import blobs, noted, planted

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")
each_path = pytest.mark.parametrize("refit", [False, True])


def started(folder, kind):
    """Return a job that has run, its table of nodes, and a node that it gave no label."""
    site = Site(folder)
    site.options, site.more = {"method": "poisson"}, "[versions]\nkeep = 1"
    rows, site.labels = planted(200) if kind == "edges" else blobs(200)
    if kind == "numbers":
        site.labels = site.labels.assign(label=site.labels.id / 7)
        site.options = {"numeric": True}
    if kind == "pu":
        site.options = {"method": "knn", "prior": 0.3}
        site.save(positive_ids=site.labels[["id"]])
    else:
        site.save(labels=site.labels)
    site.save(**{"edges" if kind == "edges" else "features": rows})
    site.run()
    return site, rows, min(set(range(200)) - set(site.labels.id))


def given(site, node):
    row = dist_lp.open(site.store).get(node).iloc[0]
    if "status" not in row:
        return 1 if node not in set(pd.read_csv(site.out).id) else None
    return row.iloc[1] if row["status"] == "given" else None


@each_path
@pytest.mark.parametrize(
    ("kind", "label"), [("edges", "emu"), ("features", "emu"), ("numbers", 0.25), ("pu", 1)]
)
def test_a_job_keeps_them(tmp_path, kind, label, refit):
    site, rows, node = started(tmp_path, kind)
    change = {"add_positives": [node]} if kind == "pu" else {"add_labels": {node: label}}
    dist_lp.open(site.store).update(**change)
    assert site.run()["action"] == "none"
    for night in (1, 2):
        rows.loc[node, "weight" if kind == "edges" else "a"] = night + 0.5  # its own row changes
        site.save(**{"edges" if kind == "edges" else "features": rows})
        assert site.run(refit=refit)["action"] == ("fit" if refit else "update")
        assert given(site, node) == label


@each_path
def test_the_inputs_take_over_an_id_that_they_label(tmp_path, refit):
    site, _, node = started(tmp_path, "edges")
    dist_lp.open(site.store).update(add_labels={node: "emu"})
    site.save(labels=pd.concat([site.labels, pd.DataFrame({"id": [node], "label": "yak"})]))
    site.run(refit=refit)
    assert given(site, node) == "yak"
    site.save(labels=site.labels)
    site.run(refit=refit)
    assert given(site, node) is None


@each_path
def test_the_node_of_such_a_label_goes_only_by_force(tmp_path, refit):
    site, rows, node = started(tmp_path, "features")
    other = max(set(range(200)) - set(site.labels.id))
    dist_lp.open(site.store).update(add_labels={node: "emu", other: "yak"})
    site.save(features=rows[rows.id != node])
    with pytest.raises(InputError, match="1 nodes have labels from `dist-lp update`"):
        site.run(refit=refit)
    assert (given(site, node), site.records()[-1]["status"]) == ("emu", "rejected")
    assert site.run(refit=refit, force=True)["nodes"] == 199
    assert given(site, other) == "yak"


def test_gc_keeps_what_a_rollback_left_until_it_has_another_copy(tmp_path):
    site, _, node = started(tmp_path, "edges")
    model = dist_lp.open(site.store)
    model.update(add_labels={node: "emu"})
    model.rollback(1)
    site.save(labels=site.labels[1:])
    assert site.run()["dropped"] == [1, 3]
    with noted("Version 2 is kept"):
        assert model.gc(keep=1).kept == (2, 4)
    assert dist_lp.open(site.store, at=2).get(node)["label"][0] == "emu"
    model.update(add_labels={node: "emu"})
    model.update(remove_labels=[node])
    assert model.gc(keep=1).kept == (6,)
    model.update(add_labels={node: "yak"})
    model.rollback(6)
    assert model.gc(keep=1, force=True).kept == (8,)


@each_path
@pytest.mark.parametrize("texts", [False, True])
def test_they_do_not_slide_onto_other_rows_of_a_table_without_ids(tmp_path, refit, texts):
    site, rows = Site(tmp_path), blobs(60)[0].drop(columns="id")
    site.options = {"method": "poisson", "label_column": "label"}
    if texts:
        rows = pd.DataFrame({"text": [f"word{i % 3} number{i}" for i in range(60)]})
        site.options |= {"text_column": "text", "embedder": "tfidf"}
    rows["label"] = ["x", "y"] * 2 + [None] * 56
    site.save(features=rows[:-1])
    site.run()
    dist_lp.open(site.store).update(add_labels={30: "emu"})
    for moved in (rows.drop(10), rows.drop(30), pd.concat([rows[-1:], rows[:-1]])):
        site.save(features=moved)
        with pytest.raises(InputError, match="would land on other rows: 30"):
            site.run(refit=refit)
    rows.iloc[30, 0] = rows.iloc[30, 0] * 2  # corrected where it is, and one row is appended
    site.save(features=rows)
    assert site.run(refit=refit)["nodes"] == 60
    assert given(site, 30) == "emu"
