"""No fit drops a label that came from `update`, unless it is forced."""

import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import main
from tests.workloads import fit_poisson

CHAIN = pd.DataFrame({"source": list("abcd"), "target": list("bcde")})
LABELS = {"a": "x", "e": "y"}


def given(store):
    rows = dist_lp.open(store).predictions().compute()
    return dict(rows.loc[rows["status"] == "given", ["id", "label"]].to_numpy())


@pytest.fixture
def store(tmp_path):
    fit_poisson(tmp_path / "s", edges=CHAIN, labels=LABELS).add_labels({"b": "y", "e": "x"})
    return tmp_path / "s"


@pytest.mark.parametrize("before", ["nothing", "recompute", "another update"])
def test_a_fit_that_lacks_or_contradicts_them_is_refused_with_their_count(store, before):
    model = dist_lp.open(store)
    if before == "recompute":
        model.recompute()
    if before == "another update":
        model.add_edges([("e", "f")])
    with pytest.raises(dist_lp.DistLPError, match=r"has 2 labels.*'b', 'e'.*--force"):
        fit_poisson(store, edges=CHAIN, labels=LABELS)
    with pytest.raises(dist_lp.DistLPError, match="has 2 labels"):
        dist_lp.fit_pu(store, edges=CHAIN, positive_ids=["a"])
    assert dist_lp.open(store).version == model.version


def test_once_the_inputs_hold_them_they_are_the_inputs(store):
    fit_poisson(store, edges=CHAIN, labels={"b": "y", "e": "x"})
    fit_poisson(store, edges=CHAIN, labels=LABELS)
    assert given(store) == LABELS


def test_labels_that_were_removed_on_purpose_are_not_missed(store):
    dist_lp.open(store).update(remove_labels=["b"], remove_nodes=["e"], add_labels={"a": "x"})
    fit_poisson(store, edges=CHAIN, labels=LABELS)
    assert given(store) == LABELS


def test_force_drops_them(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    CHAIN.to_csv("e.csv", index=False)
    pd.Series(LABELS, name="label").rename_axis("id").to_csv("l.csv")
    words = ["fit", "s", "--edges", "e.csv", "--labels", "l.csv"]
    for more, status in (([], 2), (["--force"], 0)):
        with pytest.raises(SystemExit) as ended:
            main([*words, *more])
        assert (ended.value.code or 0) == status
    assert given(store) == LABELS


def test_numbers_and_known_positives_are_kept_too(tmp_path):
    numbers = {"edges": CHAIN, "numeric": True}
    fit_poisson(tmp_path / "n", labels={"a": 1, "e": 2}, **numbers).add_labels({"c": 1.5})
    with pytest.raises(dist_lp.DistLPError, match="has 1 label"):
        fit_poisson(tmp_path / "n", labels={"a": 1, "c": 1.25}, **numbers)
    fit_poisson(tmp_path / "n", labels={"a": 1, "c": 1.5}, **numbers)
    pu = {"edges": CHAIN, "prior": 0.3}
    dist_lp.fit_pu(tmp_path / "p", positive_ids=["a"], **pu).update(add_positives=["c"])
    with pytest.raises(dist_lp.DistLPError, match="has 1 label"):
        dist_lp.fit_pu(tmp_path / "p", positive_ids=["a"], **pu)
    dist_lp.fit_pu(tmp_path / "p", positive_ids=["a", "c"], **pu)
