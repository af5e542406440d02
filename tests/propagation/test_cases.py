"""Small graphs and features whose right answers are known without arithmetic."""

from itertools import pairwise

import numpy as np
import pytest

import dist_lp
from tests.oracle import METHODS
from tests.workloads import fit_poisson, noted


def fitted(tmp_path, labels, **options):
    return (
        fit_poisson(tmp_path / "store", labels=labels, **options)
        .predictions()
        .compute()
        .set_index("id")
    )


def path(nodes):
    return list(pairwise(nodes))


def test_a_component_without_labels_is_unreached(tmp_path):
    rows = fitted(tmp_path, {"a": "x"}, edges=[("a", "b"), ("c", "d")])
    assert rows["status"].to_dict() == {
        "a": "given",
        "b": "predicted",
        "c": "unreached",
        "d": "unreached",
    }
    assert rows["label"].fillna("").to_dict() == {"a": "x", "b": "x", "c": "", "d": ""}
    assert rows["confidence"].notna().all()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("length", "block_rows"), [(4, None), (100, None), (5000, None), (5000, 300)]
)
def test_each_half_of_a_path_takes_its_end(tmp_path, length, block_rows, method):
    nodes = np.random.default_rng(0).permutation(length).tolist()
    labels = {nodes[0]: "x", nodes[-1]: "y"}
    rows = fitted(tmp_path, labels, edges=path(nodes), method=method, block_rows=block_rows)
    assert rows["label"][nodes].tolist() == ["x"] * (length // 2) + ["y"] * (length // 2)


def test_the_heavier_edge_wins(tmp_path):
    rows = fitted(
        tmp_path, {"a": "x", "c": "y"}, edges=[("a", "b", 1), ("b", "c", 10)], method="zhou"
    )
    assert rows["label"]["b"] == "y"


def test_an_exact_tie_is_not_proved(tmp_path):
    edges = path([4, 0, 1, 2, 3])
    model = dist_lp.fit(tmp_path, edges=edges, labels={0: "x", 2: "y"}, method="poisson")
    assert model.get([0, 1, 3], proof=True)["proved"].tolist() == [False, False, True]
    assert "proved" not in model.get(3)


@pytest.mark.parametrize("classes", [(3, 7), ("3", "seven")])
def test_classes_come_back_as_given(tmp_path, classes):
    rows = fitted(tmp_path, {0: classes[0], 3: classes[1]}, edges=path(range(4)))
    assert rows["label"].tolist() == [classes[0]] * 2 + [classes[1]] * 2


def test_one_class_reaches_everyone(tmp_path):
    assert (fitted(tmp_path, {0: "x"}, edges=path(range(3000)))["label"] == "x").all()


@pytest.mark.parametrize(
    ("labels", "shown"), [({}, "No labels were given"), ({"z": "x"}, "'z'.*'a'")]
)
def test_labels_that_miss_the_graph_are_refused(tmp_path, labels, shown):
    with pytest.raises(dist_lp.DistLPError, match=shown):
        fitted(tmp_path, labels, edges=[("a", "b")])
    assert not (tmp_path / "store").exists()


def test_a_labelled_id_without_edges_is_an_isolated_node(tmp_path):
    with noted("1 of the ids in the labels have no edge"):
        rows = fitted(tmp_path, {"a": "x", "z": "y"}, edges=[("a", "b")])
    assert rows["label"].to_dict() == {"a": "x", "b": "x", "z": "y"}


@pytest.mark.parametrize(("duplicates", "weight"), [("max", 3), ("sum", 6)])
def test_repeated_edges_merge_and_are_counted(tmp_path, duplicates, weight):
    edges = [(0, 1, 1), (1, 0, 3), (0, 1, 2), (1, 1, 5), (1, 2, 1)]
    model = fit_poisson(tmp_path, edges=edges, labels={0: 0}, duplicates=duplicates)
    assert model.edges().compute().to_numpy().tolist() == [[0, 1, weight], [1, 2, 1]]
    [account] = [account for account in model.info().inputs if account["kind"] == "edges"]
    assert [account[name] for name in ("rows", "used", "repeated", "self_loops")] == [5, 2, 2, 1]


def test_a_far_outlier_gets_a_label(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 3))
    x[-1] *= 1e6
    assert fitted(tmp_path, {0: "x", 1: "y"}, features=x)["label"].notna().all()


def test_a_few_labels_without_features_are_left_out(tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 3))
    given = dict.fromkeys(range(5), "x") | {99: "y"}
    with noted("1 of the ids in the labels match no node"):
        assert set(fitted(tmp_path, given, features=x)["label"]) == {"x"}


def test_a_store_is_not_started_among_other_files(tmp_path):
    (tmp_path / "store" / "data").mkdir(parents=True)
    (tmp_path / "store" / "data" / "thesis.txt").write_text("mine")
    with pytest.raises(dist_lp.DistLPError, match="not a store"):
        fitted(tmp_path, {0: "x"}, edges=[(0, 1)])
