"""What a label means: no label, a class in any spelling, tags, a number, or a PU mark."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import dist_lp
from dist_lp.config.reading import LabelType
from dist_lp.errors import InputError
from dist_lp.ids import as_ids, row_ids
from dist_lp.readers.roles.nodes import Nodes
from dist_lp.readers.row_values import RowIds
from tests.readers.reading import labels, reader
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
CHAIN = [*zip("abcde", "bcdef", strict=True)]


@pytest.fixture
def read(write):
    """Read a file with a row for each of the cells, among so many nodes."""

    def run(cells, nodes=None, stored=None, numeric=False, **options):
        path = write("id,label\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells)))
        with reader(**options) as opened:
            found = opened.labels(
                path,
                kind=LabelType.NUMBER if numeric else LabelType.CLASS,
                row_ids=Nodes.of(RowIds.numbers(0, nodes or len(cells))),
                stored=stored and as_ids(stored),
            )
        return found.labels.to_pylist()

    return run


@pytest.mark.parametrize("classes", [[0, 1], [0, 1, 2], [3, 4], ["cat", "dog"], ["US", "DE"]])
@pytest.mark.parametrize("mark", ["NA", "nan", "NaN", "?", "-1", "-1.0", "#N/A", "NULL", "None"])
def test_a_usual_mark_on_the_unlabelled_rows_is_no_label(read, classes, mark):
    assert read(classes + [mark] * 8) == classes


@pytest.mark.parametrize("mark", ["Unknown", "todo", "-100", "-", "-999", "999", "255", "open"])
@pytest.mark.parametrize("classes", [[0, 1], [3, 4, 5]])
def test_another_word_or_code_on_most_rows_is_refused(read, classes, mark):
    with pytest.raises(InputError, match="--missing-label"):
        read(classes + [mark] * 8)
    assert read(classes + [mark] * 8, missing_label=mark) == classes


def test_any_word_on_nearly_all_rows_is_refused(read):
    with pytest.raises(InputError, match="--missing-label 'offen'"):
        read(["cat", "dog"] + ["offen"] * 30)
    with pytest.raises(InputError, match="--missing-label 'unknown'"):
        read(["cat", "dog", "", "NA"] + ["unknown"] * 5)


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([1, -1, -1, -1, 1, -1], {}),
        (["+1", "-1", "-1"], {}),
        ([-2, -1, 0, 1, 2], {}),
        ([-1, 0, 1, 0, 1, -1], {"nodes": 50}),
        (["US", "NA", "DE", "NA", "FR"], {}),
        (["none", "mild", "severe"], {"nodes": 50}),
        (["cat", "NA", "NA", "dog"], {"missing_label": "todo"}),
        (["unknown"] * 9 + ["cat", "dog"], {"missing_label": ""}),
        (["no"] * 50 + ["yes"], {}),
        ([1] * 50 + [2, 3, 4], {}),
        (["a", "A", "b"], {}),
        (["1.1", "1.10", "2.5"], {}),
        (["C#", "C", "F#"], {}),
        ([-1, 0], {"stored": [-1, 0, 1]}),
        (list(range(0, 150, 2)), {}),
        ([10001, 94110, 60601, 73301, 33101] * 2, {}),
    ],
)
def test_classes_that_look_like_something_else_stay(read, cells, options):
    assert read(cells, **options) == cells


def test_an_array_of_plus_and_minus_one_has_two_classes():
    assert labels(np.array([1, -1, -1, 1])) == [(0, 1), (1, -1), (2, -1), (3, 1)]
    assert labels(np.array([1, -1, 0])) == [(0, 1), (2, 0)]


def test_a_class_is_spelled_as_most_rows_or_the_store_spell_it(read):
    assert read([" Cat ", "cat", "cat", "dog"]) == ["cat", "cat", "cat", "dog"]
    stored = ["ship", "true", "01", "1E5", "0.5"]
    assert read(["Ship", "1.00E+05", '"0,5"', "boat"], stored=stored[::-1][:2] + stored[:1]) == [
        *("ship", "1E5", "0.5", "boat")
    ]
    assert read(["TRUE", "FALSE"], stored=["false", "true"]) == ["true", "false"]
    assert read([1, 2], stored=["01", "02"]) == ["01", "02"]
    with pytest.raises(InputError, match="'01', '001'"):
        read([1], stored=["01", "001"])
    with pytest.raises(InputError, match=r"dates.*'02-Jan'.*'1-2'"):
        read(["02-Jan"], stored=["1-2", "3-5"])


def test_measurements_are_no_classes(read):
    random = np.random.default_rng(0)
    values = random.random(50)
    for cells in (
        values.round(4),
        (values * 1e6).astype(int),
        [f"{value:.2%}" for value in values],
        [f'"${value * 1e6:,.0f}"' for value in values],
        random.integers(0, 1000, 600),
        [*random.integers(10**5, 10**6, 40), *["NA"] * 500],
    ):
        with pytest.raises(InputError, match="--numeric"):
            read(list(cells))
    assert len(read(list(np.arange(50) % 5 / 2))) == 50


@pytest.mark.parametrize("code", [-9999, 9999, -999.9, -1, 99])
def test_a_code_among_numbers_is_refused(read, code):
    near_20 = list(np.linspace(17, 23, 44))
    with pytest.raises(InputError, match=f"--missing-label '{code}'"):
        read(near_20 + [code] * 6, numeric=True)
    assert read(near_20 + [code] * 6, numeric=True, missing_label=code) == near_20


def test_skewed_numbers_are_no_codes(read):
    random = np.random.default_rng(0)
    for cells in (random.lognormal(0, 2, 200), [0] * 30 + [*range(100, 900, 20)], range(-1, 100)):
        assert read(list(cells), numeric=True) == list(cells)


@pytest.mark.parametrize(
    "content",
    [
        '{"id": 0, "label": ["a", "b"]}\n{"id": 1, "label": []}\n{"id": 2, "label": ["b"]}\n',
        "id,label\n0,\"['a', 'b']\"\n1,[]\n2,['b']\n",
        "id,label\n0,['a' 'b']\n1,\n2,['b']\n",
        *(f'id,label\n0,"a{mark}b"\n1,\n2,b\n' for mark in ("#", "|", "; ", ",")),
    ],
)
def test_tags_in_one_cell(write, content):
    assert labels(write(content), True) == [(0, "a"), (0, "b"), (2, "b")]


def test_tags_as_zeros_and_ones(write, tmp_path):
    rows, expected = [[1, 1, 0], [0, 0, 0], [0, 0, 1]], [(0, 0), (0, 1), (2, 2)]
    frame = pd.DataFrame({"id": range(3), "label": rows})
    frame.to_parquet(tmp_path / "tags.parquet")
    for source in (rows, frame, tmp_path / "tags.parquet", write(frame.to_csv(index=False))):
        assert labels(source, True) == expected
    assert labels([[0, 1], [1, 0], [0, 1]]) == [(0, 1), (1, 0), (2, 1)]


@pytest.mark.parametrize("cell", ["a#b", "a|b", "\"['a', 'b']\""])
def test_tags_need_their_flag(read, cell):
    with pytest.raises(InputError, match="--multi-label"):
        read(["a", "b", cell])


@pytest.mark.parametrize(
    "source",
    [
        "id,label\na,0\nb,1\nc,\nd,1\n",
        "a,0\nb,1\nd,1.0\n",
        "sku,fraud\na,False\nb,True\nd,True\n",
        "id,status\na,unlabeled\nb,positive\nd,Positive\n",
        "id,label,guess1\na,,1\nb,x,1\nc,,0\nd,X,0\n",
        "id,finding\na,\nb,fraud\nc,\nd,fraud\n",
        "0\n1\n0\n1\n",
        "id,label\na,0.0e+00\nb,1.0e+00\nd,1.0e+00\n",
        "id\nb\nd\n",
        "id,amount\nb,4\nd,4\n",
        [0, 1, 0, 1],
        [None, 1, None, 1],
        {"a": 0, "b": 1, "d": True},
        {"b", "d"},
        np.array([False, True, False, True]),
        pd.Series([1, 0, 1], index=list("bad")),
        pd.Series(["b", "d"], index=[7, 9]),
        pd.DataFrame({"id": list("abd"), "label": [0, 1, 1]}),
    ],
)
def test_positives_are_the_marked_rows(write, source):
    with reader() as opened:
        source = write(source) if isinstance(source, str) else source
        found = opened.positives(source, row_ids=Nodes.of(RowIds.of(as_ids(list("abcd")))))
    assert sorted(found.to_pylist()) == ["b", "d"]


def test_marks_are_one_zero_or_none(write):
    with reader() as opened:
        marks = opened.marks(write("id,label\na,no\nb,YES\nc,\nd,NA\n"))
    assert (marks.ids.to_pylist(), marks.labels.to_pylist()) == (["a", "b"], [0, 1])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("id,label\n0,1\n1,0\n2,maybe\n", "'maybe'"),
        ("id,verdict\n0,fraud\n1,ok\n", "'fraud', 'ok'"),
        ("0,fraud\n1,ok\n", "'fraud', 'ok'"),
        ("id,is_fraud,amount\n0,0,3\n1,1,4\n", "is_fraud.*--label-column"),
        ([1, 2, 2, 1, 2], "marked 1, 2"),
        ([0, 1, 1], "3 rows.*5 nodes"),
    ],
)
def test_unclear_marks_are_refused(write, source, message):
    with reader() as opened, pytest.raises(InputError, match=message):
        source = write(source) if isinstance(source, str) else source
        opened.positives(source, row_ids=Nodes.of(RowIds.numbers(0, 5)))


def test_a_refusal_lists_all_problems(write):
    rows = "0,cat\n0,dog\n" + "".join(f"x{row},todo\n" for row in range(6))
    with pytest.raises(InputError, match=r"(?s)--missing-label.*match no node.*different labels"):
        labels(write("id,label\n" + rows), row_ids=row_ids(0, 9))


def test_an_update_keeps_stored_classes_and_lists_new_ones(tmp_path):
    model = fit_poisson(tmp_path / "store", edges=CHAIN, labels={"a": "ship", "f": "true"})
    model.add_labels({"b": "Ship", "e": "TRUE", "c": "boat", "d": "NA"})
    assert model.classes == ["boat", "ship", "true"]
    assert model.info()["new_classes"] == ["boat"]


@pytest.mark.parametrize("form", ["semicolons", "xlsx"])
def test_a_sheet_survives_a_spreadsheet(tmp_path, form):
    nodes = ["007", "123456789012345678", "1E5", "MAR1", "1-2", "TRUE", "é", "7"]
    edges = [(end, node) for node in nodes for end in ("p", "q")]
    model = fit_poisson(tmp_path / "store", edges=edges, labels={"p": "1-2", "q": "true"})
    model.export(tmp_path / "sheet.csv", review=8)
    sheet = pd.read_csv(tmp_path / "sheet.csv", dtype=str)
    assert {*sheet["guess1"], *sheet["guess2"]} == {"'1-2", "true"}
    assert [own for own in sheet["id"] if not own.startswith("'")] == ["7", "é"]
    sheet["label"] = ["'1-2", "TRUE"] * 4
    if form == "xlsx":
        book = openpyxl.Workbook()
        for row in [sheet.columns, *sheet.replace({"TRUE": True, "7": 7}).to_numpy()]:
            book.active.append([None if cell != cell else cell for cell in row])
        book.save(saved := tmp_path / "sheet.xlsx")
    else:
        sheet.to_csv(saved := tmp_path / "saved.csv", sep=";", index=False, encoding="utf-8-sig")
    model.add_labels(saved)
    rows = dist_lp.open(tmp_path / "store").predictions().compute()
    assert set(rows["status"]) == {"given"} and model.classes == ["1-2", "true"]
