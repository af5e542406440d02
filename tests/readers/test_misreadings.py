"""Ordinary inputs that are easily taken for something else get the right answer, or a message."""

import os

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest

import dist_lp
from dist_lp.errors import InputError
from dist_lp.features.scaling import scaling_by_type
from tests.readers.reading import edges, features, labels
from tests.workloads import fit_poisson, noted

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
CHAINS = "1, 2\n2, 3\n4, 5\n5, 6\n"


def answers(model):
    return dict(model.predictions().compute()[["id", "label"]].values)


def test_labels_without_ids_count_as_the_edges_do(write, tmp_path):
    given = write("7\n7\n7\n9\n9\n9\n", "labels")
    model = fit_poisson(tmp_path / "one", edges=write(CHAINS), labels=given)
    assert answers(model) == {1: 7, 2: 7, 3: 7, 4: 9, 5: 9, 6: 9}
    model = fit_poisson(tmp_path / "zero", edges=[(1, 0), (1, 2), (3, 4), (4, 5)], labels=given)
    assert answers(model) == {0: 7, 1: 7, 2: 7, 3: 9, 4: 9, 5: 9}
    for pairs in ([(1, 2), (6, 7)], [(0, 1), (5, 6)], [*zip("abcd", "efgh", strict=True)]):
        with pytest.raises(InputError, match="from 0 to 5 or from 1 to 6"):
            fit_poisson(tmp_path / "neither", edges=pairs, labels=given)


def test_a_joined_table_may_not_have_a_row_for_each_spelling_of_an_id(write, tmp_path):
    model = fit_poisson(tmp_path / "store", edges=[(1, 2), (2, 3)], labels={1: "x", 3: "y"})
    with pytest.raises(InputError, match="more than one row"):
        model.export(tmp_path / "out.csv", join=write("id,name\n1,a\n2,b\n002,c\n"))


def test_an_empty_file_lists_no_positives(write, tmp_path):
    with pytest.raises(InputError, match="no positives in"):
        dist_lp.fit_pu(tmp_path / "store", edges=[(0, 1)], positive_ids=write(""))


def test_a_store_of_numbers_is_not_told_to_recompute_with_prior_scores(tmp_path):
    given = {"edges": [(0, 1), (1, 2)], "labels": {0: 0.5, 2: 1.5}}
    model = dist_lp.fit(tmp_path / "store", numeric=True, method="zhou", **given)
    with pytest.raises(dist_lp.DistLPError, match="does not apply to this store"):
        model.update(prior_scores=np.ones((3, 2)))


def test_prior_scores_of_a_node_without_an_edge(tmp_path):
    scores = pd.DataFrame({"id": ["a", "c"], "x": [0.9, 0.2], "y": [0.1, 0.8]})
    given = {"edges": [("a", "b"), ("d", "e")], "labels": {"a": "x", "d": "y"}}
    with noted("1 of the ids in --prior-scores have no edge"):
        assert answers(dist_lp.fit(tmp_path / "store", prior_scores=scores, **given))["c"] == "y"
    with pytest.raises(InputError, match="No id in --prior-scores"):
        dist_lp.fit(tmp_path / "store", prior_scores=scores.assign(id=["A", "C"]), **given)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("userId,movieId\n1,1\n1,2\n2,2\n", "--bipartite"),
        ("author,paper\n1,2\n2,3\n", "--bipartite"),
        ("user_id,item_id,note\n1,2,a\n2,3,b\n", "--bipartite"),
        (":START_ID(P),:END_ID(M),:TYPE\n1,2,a\n2,3,a\n", "--bipartite"),
        ("1,2,3,4,5\n2,3,4,5,6\n", "--source-column"),
        ("account,device,merchant\n1,2,3\n2,2,1\n", "--source-column"),
        ("account,device,merchant\na1,d2,m3\na2,d2,m1\n", "--source-column|--header"),
        ("0 1 5 3\n1 0 4 2\n5 4 0 2\n3 2 2 0\n", "--distances"),
    ],
)
def test_doubtful_edges_name_a_flag(write, content, message):
    with pytest.raises(InputError, match=message):
        edges(write(content))


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        ("a\tlikes\tb\nb\tlikes\tc\n", [("a", "b"), ("b", "c")]),
        ("0,1\n0,4294967295\n", [(0, 1)]),
        ("0,1\n0,-1\n1,-1\n", [(0, 1)]),
        ("0,-2\n0,-1\n", [(0, -2), (0, -1)]),
        ("a,b\na,-1\n", [("a", "b")]),
        ("a,b\na,NULL\n", [("a", "b")]),
        ("% bip\n0,1\n0,-1\n", [("source:0", "target:1")]),
        ("1 2 1217567877\n2 3 1217573801\n", [(1, 2), (2, 3)]),
        ("source,target,count\n1,2,5\n", [(1, 2, 5)]),
        ("source,target,value\n1,2,5\n", [(1, 2, 5)]),
        ("source,target,value,time\n1,2,-5,1\n", [(1, 2)]),
        ("payer,payee,amount,date\n1,2,5,2024-01-31\n2,3,5,\n", [(1, 2), (2, 3)]),
        ("source,target,distance\n1,2,5\n", [(1, 2, pytest.approx(np.exp(-1)))]),
        ("from,to,Distance (km)\n1,2,1\n", [(1, 2, np.exp(-1))]),
        ("from,to,rank,distance,age\n1,2,1,1,9\n", [(1, 2, np.exp(-1))]),
        ("from,to,miles\n1,2,1\n", [(1, 2, np.exp(-1))]),
        ("source,target,distance\n1,2,1\n1,-1,3.4e38\n2,-1,inf\n", [(1, 2, np.exp(-1))]),
    ],
)
def test_doubtful_edges_are_decided(write, content, wanted):
    assert edges(write(content)) == wanted


def test_shared_numbers_are_one_set_of_nodes_by_a_flag(write):
    assert edges(write("author,paper\n1,2\n2,3\n"), same_nodes=True) == [(1, 2), (2, 3)]


def test_a_labelled_node_is_no_padding(tmp_path):
    model = fit_poisson(tmp_path, edges=[(0, -1), (1, 2)], labels={-1: "x", 2: "y"})
    model.update(add_edges=[(5, -1)])
    assert answers(model) == {-1: "x", 0: "x", 5: "x", 1: "y", 2: "y"}


@pytest.mark.parametrize(
    "header",
    [
        "follower,followee",
        "user1,user2",
        "user_id,friend_id",
        "citing,cited",
        "i,j",
        "parent,child",
    ],
)
def test_two_ends_of_one_kind_get_no_warning(write, header):
    assert edges(write(f"{header}\n1,2\n2,3\n")) == [(1, 2), (2, 3)]


def test_sides_that_share_no_id_get_no_warning(write):
    assert edges(write("author,paper\n1,20\n2,20\n")) == [(1, 20), (2, 20)]


def test_padding_is_dropped_by_its_flag():
    assert edges(np.array([[0, 1], [0, -1], [1, -1], [2, 1]]), missing_node=-1) == [(0, 1), (2, 1)]


def test_similarities_are_not_taken_for_distances():
    points = np.random.default_rng(0).normal(size=(40, 2))
    squares = ((points[:, None] - points) ** 2).sum(axis=2)
    assert len(edges(np.exp(-squares) - np.eye(40))) == 40 * 39
    with pytest.raises(InputError, match="--distances"):
        edges(squares)


@pytest.mark.parametrize("count", [2, 3, 5])
@pytest.mark.parametrize("form", [np.array, list, pd.Series])
def test_a_pair_of_arrays_has_an_edge_for_each_entry(count, form):
    sources, targets = range(count), range(10, 10 + count)
    assert edges((form(sources), form(targets))) == list(zip(sources, targets, strict=True))


def test_other_python_forms_of_edges():
    pairs = [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert edges(tuple(zip(*pairs, strict=True))) == edges(nx.Graph(pairs).edges) == pairs
    assert edges({(1, 2): 0.5}) == [(1, 2, 0.5)]


@pytest.mark.parametrize("size", [3, 4])
def test_a_small_directed_matrix_is_no_edge_list(tmp_path, size):
    np.savetxt(tmp_path / "matrix", matrix := np.eye(size, k=1), "%d")
    assert edges(matrix) == edges(tmp_path / "matrix") == [(n, n + 1, 1) for n in range(size - 1)]


def test_zeros_and_ones_for_each_class_are_no_ids(write):
    with pytest.raises(InputError, match="for each class"):
        labels(write("0 1 0\n1 0 0\n0 0 1\n0 1 0\n"))


def test_an_array_of_two_rows_has_an_edge_for_each_column():
    assert edges(np.arange(8).reshape(2, 4)) == [(0, 4), (1, 5), (2, 6), (3, 7)]
    with pytest.raises(InputError, match="three edges"):
        edges(np.arange(6).reshape(2, 3))
    assert edges(np.arange(6).reshape(2, 3), weight_column="none") == [(0, 3), (1, 4), (2, 5)]
    assert edges(np.arange(6).reshape(2, 3), weight_column=3) == [(0, 1, 2), (3, 4, 5)]
    assert edges([["a", "b", 2], ["b", "c", 1]]) == [("a", "b", 2), ("b", "c", 1)]


def test_a_first_column_of_ids_without_a_header(write):
    path = write("842302,17.9,1001\n842517,20.5,1326\n84300903,19.6,1203\n843786,11.4,386\n")
    _, matrix, schema = features(path)
    assert scaling_by_type(schema).apply(matrix).std(axis=0) == pytest.approx(
        1
    )  # so it swamps none
    assert features(path, id_column=1)[0] == [842302, 842517, 84300903, 843786]


def test_a_community_on_each_line(write):
    for content in (
        "1 2 3\n4 5 6\n",
        "1 2 3 4\n5 6 7 8\n",
        "1\t2\n3\t4\t5\n6\t7\n",
        "ann bob cy\ndi ed flo gus\n",
        "c0 1 2 3\nc1 4 5\n",
    ):
        with pytest.raises(InputError, match=r"communities.*--label-column"):
            labels(write(content), header="no")
    assert labels(write("1 2 1\n4 2 1\n")) == [(1, 2), (4, 2)]


def test_a_delta_table_gives_its_current_rows(tmp_path):
    from deltalake import write_deltalake

    for target in (2, 3):
        frame = pd.DataFrame({"source": [1], "target": [target]})
        write_deltalake(tmp_path / "table", frame, mode="overwrite")
    (tmp_path / "table").rename(tmp_path / "my table")
    assert edges(tmp_path / "my table") == edges(f"{tmp_path}/my table/*.parquet") == [(1, 3)]


def test_linked_folders_are_followed_once(write, tmp_path):
    write("1,2\n", "data/a.csv")
    write("3,4\n", "elsewhere/b.csv")
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    assert edges(tmp_path / "data") == [(1, 2), (3, 4)]
    (tmp_path / "data/gone").symlink_to(tmp_path / "absent")
    with pytest.raises(InputError, match="gone"):
        edges(tmp_path / "data")


@pytest.mark.skipif(os.geteuid() == 0, reason="root reads every folder")
@pytest.mark.parametrize("pattern", ["", "/*/*.csv"])
def test_a_folder_that_cannot_be_read_is_refused(write, tmp_path, pattern):
    write("1,2\n", "open/a.csv")
    write("3,4\n", "shut/b.csv").parent.chmod(0)
    with pytest.raises(InputError, match="shut"):
        edges(f"{tmp_path}{pattern}")


def test_a_hidden_sheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for sheet, label in ((book.active, "old"), (book.create_sheet(), "new")):
        sheet.append(["id", "label"])
        sheet.append([1, label])
    book.worksheets[0].sheet_state = "hidden"
    book.save(tmp_path / "labels.xlsx")
    assert labels(tmp_path / "labels.xlsx") == [(1, "new")]


def test_a_count_that_tells_the_classes_apart_is_no_copy_of_the_labels(tmp_path):
    table = pd.DataFrame({"mass": np.random.default_rng(0).random(60), "legs": [2, 4, 8] * 20})
    given = dict(enumerate(["hen", "dog", "spider"] * 10))
    model = fit_poisson(tmp_path, features=table, labels=given, k=3)
    assert list(answers(model).values()) == ["hen", "dog", "spider"] * 20


@pytest.mark.parametrize("order", [1, -1])
def test_joined_files_may_quote_their_headers_differently(write, order):
    parts = ['"id","label"\n"a","x"\n', "id,label\nb,y\n"][::order]
    assert sorted(labels(write("".join(parts)))) == [("a", "x"), ("b", "y")]
