import dask.array as da
import numpy as np
import openpyxl
import pandas as pd
import pytest

from dist_lp.config.reading import ReadOptions
from dist_lp.errors import InputError
from dist_lp.ids import as_ids
from dist_lp.readers.limits import CLASSES
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from tests.readers.reading import edges, ids, labels, reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
EXPECTED = [(0, 3), (2, 7)]


@pytest.mark.parametrize(
    "source",
    [
        {0: 3, 1: None, 2: 7},
        [3, -1, 7],
        [3, None, 7.0],
        EXPECTED,
        np.array([3, np.nan, 7]),
        np.array([[3], [-1], [7]], np.int8),
        np.array(EXPECTED),
        da.from_array(np.array([3, -1, 7]), 2),
        pd.Series([3, 7], index=[0, 2]),
        pd.Series([3, None, 7], dtype="Int64"),
        pd.Series([3, None, 7], dtype="category"),
        pd.DataFrame({"class": [3, None, 7], "node": [0, 1, 2], "note": "x"}),
        pd.DataFrame({"label": [3, 7]}, index=[0, 2]),
    ],
)
def test_python_sources(source):
    assert labels(source) == EXPECTED


def test_python_values_keep_their_kind():
    assert labels({"7": "3"}) == [("7", "3")]
    assert labels(np.array([True, False])) == [(0, "True"), (1, "False")]
    assert labels([0.5, 2.0]) == [(0, "0.5"), (1, "2")]
    assert labels(["cat", -1, "", "dog"]) == [(0, "cat"), (3, "dog")]
    assert ids(7) == ids({7}) == ids(np.array([7.0])) == ids(pd.Series([7])) == [7]


def test_rows_in_order_take_the_ids_of_the_features():
    for source in ([2, -1], pd.Series([2, None]), pd.DataFrame({"label": [2, None]})):
        assert labels(source, row_ids=as_ids(["a", "b"])) == [("a", 2)]
    with pytest.raises(InputError, match=r"3 rows.*2 nodes"):
        labels([1, 2, 3], row_ids=as_ids(["a", "b"]))


def test_several_labels_need_the_flag(write):
    path = write("id,label\n1,a\n2,b\n1,a\n2,c\n")
    with pytest.raises(InputError, match=r"id 2 .*'b', 'c'.*--multi-label"):
        labels(path)
    expected = [(1, "a"), (2, "b"), (2, "c")]
    assert labels(path, True) == labels({1: ["a"], 2: {"b", "c"}, 3: []}, True) == expected
    assert labels(np.array([[1, 1], [0, 0], [0, 1]]), True) == [(0, 0), (0, 1), (2, 1)]


def test_weights(write):
    with reader() as opened:
        found = opened.labels(write("id,label,weight\n1,a,1\n1,a,3\n2,,\n3,b,0\n"))
    assert (found.weights.tolist(), found.listed.read().to_pylist()) == ([3], [1, 2, 3])
    with pytest.raises(InputError, match="line 1, column 3"):
        labels(write("1,a,-2\n", "negative.csv"))


def test_too_many_classes_are_refused():
    with pytest.raises(InputError, match="limit"):
        labels(np.arange(CLASSES + 1))


def test_columns_are_found_or_asked_for(write):
    assert labels(write("paper,topic\n4,a\n5,b\n")) == [(4, "a"), (5, "b")]
    assert labels(write(",label\n4,a\n")) == labels(write(",id,topic\n0,4,a\n")) == [(4, "a")]
    with pytest.raises(InputError, match="--label-column"):
        labels(write("id,topic,split\n4,a,test\n"))
    with pytest.raises(InputError, match="no column 'topik'"):
        labels(write("id,label\n4,a\n"), label_column="topik")


def test_later_files_reuse_names_only_if_they_have_them(write):
    first = ReadOptions(label_column="topic", source_column=2, target_column=3, encoding="cp1252")
    later = first.inherited().to_dict()
    assert labels(write("id,label,topic\n4,a,é\n"), **later) == [(4, "é")]
    assert labels(write("id,label\n4,a\n"), **later) == [(4, "a")]
    assert edges(write("1,2\n"), **later) == [(1, 2)]
    assert edges(write("9,1,2\n"), **{**later, "weight_column": "none"}) == [(1, 2)]


def test_a_spreadsheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("typed")
    for row in ([], [None, "ID ", "Label"], [None, "007", 1], [], [None, "x", "big, dog"]):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert labels(tmp_path / "labels.xlsx") == [("007", "1"), ("x", "big, dog")]
    sheet["XFD1048576"] = 1
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="limit"):
        labels(tmp_path / "labels.xlsx")


def test_labels_in_the_names_of_folders(tmp_path):
    pd.DataFrame({"id": [0, 2], "label": [3, 7]}).to_parquet(tmp_path, partition_cols=["label"])
    assert labels(tmp_path) == EXPECTED
    rows = pd.DataFrame({"id": ["007", "a/b", "c"], "label": ["x y", "01", None], "n": 1})
    rows.to_parquet(tmp_path / "_more", partition_cols=["id", "label"])
    assert labels(tmp_path / "_more") == [("007", "x y"), ("a/b", "01")]


def test_scores(write):
    with reader() as opened:
        table = opened.scores(write("id,3,7\na,0.25,0.75\n"))
        array = opened.scores(np.array([[0.25, 0.75]]), row_ids=Nodes.of(RowIds.of(as_ids(["a"]))))
        with pytest.raises(InputError, match="line 2, column 'cat'"):
            opened.scores(write("id,cat\n1,-1\n", "negative.csv"))
        assert (table.classes.to_pylist(), array.classes) == ([3, 7], None)
        for scores in (table, array):
            assert scores.ids.read().to_pylist() == ["a"]
            assert next(scores.values.batches(1)).tolist() == [[0.25, 0.75]]
