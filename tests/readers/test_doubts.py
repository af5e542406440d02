"""Inputs that could pass for something else are read rightly, or get a warning or a refusal."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.cli import main
from dist_lp.errors import InputError, OptionError
from tests.readers.reading import edges, features, ids, labels, reader
from tests.workloads import fit_poisson, noted

pytestmark = pytest.mark.filterwarnings(
    "error::dist_lp.errors.DistLPWarning",
    "ignore:All labels name one class",  # some of these fits have one label
)


@pytest.mark.parametrize("mark", ["", "\ufeff"])
def test_joined_files_lose_their_later_headers(write, mark):
    path = write(f"{mark}source,target\n1,2\n{mark}source,target\n2,3\n")
    with reader() as opened:
        assert opened.edges(path).ids.to_pylist() == [1, 2, 3]
    assert (opened.accounts[0].used, opened.accounts[0].skipped) == (2, 1)
    assert edges(write(f"{mark}1,2\n{mark}2,3\n")) == [(1, 2), (2, 3)]


def test_a_row_that_is_only_like_the_header_stays(write):
    assert edges(write("from,to\nfrom,a\nb,to\n")) == [("from", "a"), ("b", "to")]
    assert features(write("0,1,2,3\n0,1,2,3\n"))[1].tolist() == [[0, 1, 2, 3]]


def test_counts_above_the_edges_are_refused(write):
    ring = "".join(f"{node} {(node + 1) % 20}\n" for node in range(20)) + "0 5\n"
    assert len(edges(write(ring))) == 21
    with pytest.raises(InputError, match="20 21, seems to count"):
        edges(write("20 21\n" + ring))


@pytest.mark.parametrize(
    "text", ["| source | target |\n|:---|---:|\n| 1 | 2 |\n", "source,target\n------,------\n1,2\n"]
)
def test_a_rule_under_the_header_is_no_edge(write, text):
    assert edges(write(text)) == [(1, 2)]


def test_a_coordinate_is_no_label(write):
    assert labels(write("id,x,y,category\na,1,2,shop\n")) == [("a", "shop")]
    with pytest.raises(InputError, match="--label-column"):
        labels(write("id,x,y\na,1,0\nb,0,1\n"))


def test_one_hot_labels_are_no_pairs():
    assert labels(np.array([[0, 1], [0, 0], [1, 0]])) == [(0, 1), (2, 0)]
    assert labels(np.array([[0, 1], [1, 1]])) == [(0, 1), (1, 1)]


def test_cells_that_are_left_out_get_a_warning(write):
    with pytest.raises(InputError, match="one id a line"):
        ids(write("a,b,c\n"))
    with pytest.raises(InputError, match="adjacency matrix"):
        edges(pd.DataFrame(np.tri(5)))
    assert edges(write("1 2 3 4 5\n"), weight_column=3) == [(1, 2, 3)]


def test_a_file_without_edges_is_named(write, tmp_path):
    with pytest.raises(InputError, match=r"no edges in .*table\.csv"):
        fit_poisson(tmp_path / "store", edges=write("source,target\n"), labels={"a": "x"})


def test_versions_and_outputs_are_checked(write, tmp_path):
    store, given = tmp_path / "store", write("id,label\na,x\n")
    fit_poisson(store, edges=[("a", "b")], labels=given).export(tmp_path / "o.csv", memory="1GB")
    assert dist_lp.open(store, at="1").rollback(1.0)["version"] == 2
    with pytest.raises(OptionError, match="whole number"):
        dist_lp.open(store, at="latest")
    for out in ([str(given)], ["-", "--json"]):
        with pytest.raises(SystemExit, match="2"):
            main(["diff", str(store), "1", "2", "--out", *out])
    assert given.read_text() == "id,label\na,x\n"


@pytest.mark.parametrize(
    ("first", "later", "classes"),
    [
        ("a,3.0\nd,3.5", "b,3.0", ["3.0", "3.5"]),
        ("a,3.0\nd,4.0", "b,3.0\nc,3.5", ["3", "3.5", "4"]),
        ("a,3\nd,4", "b,3.0", [3, 4]),
    ],
)
def test_a_number_is_one_class_across_files(write, tmp_path, first, later, classes):
    model = fit_poisson(
        tmp_path / "store", edges=[*zip("abc", "bcd", strict=True)], labels=write(first)
    )
    assert model.evaluate(write("b,3.0"))["accuracy"] == 1
    model.add_labels(write(later))
    assert model.classes == classes


def test_a_second_file_for_one_flag_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["update", "store", "--add-labels", "monday.csv", "--add-labels", "tuesday.csv"])
    assert "--add-labels is given more than once" in capsys.readouterr().err


def test_a_tilde_is_the_home_folder(write, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("1,2\n")
    assert edges("~/table.csv") == [(1, 2)]


def test_nodes_order_the_prior_scores_and_are_read_once(tmp_path):
    given = {"edges": [("a", "d")], "labels": {"a": "x", "d": "y"}, "nodes": iter("cbad")}
    with noted("2 of the ids in --prior-scores have no edge"):
        model = dist_lp.fit(tmp_path / "store", prior_scores=np.eye(2)[[0, 1, 0, 1]], **given)
    assert dict(model.predictions().compute()[["id", "label"]].values) == {
        "a": "x",
        "b": "y",
        "c": "x",
        "d": "y",
    }
