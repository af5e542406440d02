"""Which row a label belongs to, and that the labels' own column is no feature."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import dist_lp
from dist_lp.cli import main
from dist_lp.config.propagation import GraphOptions
from dist_lp.config.reading import LabelType
from dist_lp.errors import InputError
from dist_lp.readers.inputs import Inputs, read_inputs
from tests.readers.reading import reader
from tests.workloads import fit_poisson, noted

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
CLASSES = LabelType.CLASS
ROWS, SOME = 60, [3, 4, 17, 18, 31, 44, 45, 58]
KINDS = np.array(["cat", "dog"])[np.arange(ROWS) % 2]
EXPECTED = {row: KINDS[row] for row in SOME}
TEXTS = [f"a {kind} was seen on day {row} of the year" for row, kind in enumerate(KINDS)]


@pytest.fixture
def table():
    noise = np.random.default_rng(0).random((ROWS, 2))
    return pd.DataFrame({"a": 9 * (np.arange(ROWS) % 2) + noise[:, 0], "b": noise[:, 1]})


@pytest.fixture
def saved(tmp_path):
    def save(frame, name):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


def by(opened, kind=CLASSES):
    return lambda source, nodes: opened.labels(source, kind=kind, row_ids=nodes)


def joined(features, labels, kind=CLASSES, edges=None, **options):
    """Return the label of each labelled row of the features, and the features."""
    with reader(**options) as opened:
        inputs = Inputs(labels, features, edges)
        read = read_inputs(opened, inputs, GraphOptions(), kind, by(opened, kind))
    rows = read.features.ids_or_numbers.find(read.labels.ids).tolist()
    return dict(zip(rows, read.labels.labels.to_pylist(), strict=True)), read.features


def some(ids, header="id"):
    return pd.DataFrame({header: np.asarray(ids)[SOME], "label": KINDS[SOME]})


@pytest.mark.parametrize("header", ["customer_id", "sku", "PassengerId", "ticket"])
@pytest.mark.parametrize("own", ["id", None])
@pytest.mark.parametrize("ids", [np.arange(1, 61), [f"T-{n}" for n in range(90, 30, -1)]])
def test_the_column_that_holds_the_labels_ids_is_the_id(table, saved, header, own, ids):
    table.insert(1, header, ids)
    found, features = joined(saved(table, "f.csv"), saved(some(ids, own or header), "l.csv"))
    assert found == EXPECTED and features.schema.names == ["a", "b"]


def test_the_labels_ids_are_found_among_other_columns(table, saved):
    tickets = np.arange(ROWS)[::-1]
    rows = pd.DataFrame({"annotator": np.arange(ROWS) % 3, "label": KINDS, "ticket": tickets})
    path = saved(rows.sample(frac=1, random_state=0), "l.csv")
    for name in ("id", "ticket", "number"):
        assert joined(table.assign(**{name: tickets}), path)[0] == dict(enumerate(KINDS))


def test_a_shared_header_beats_a_usual_one(table):
    table = table.assign(id=range(ROWS), user_id=np.arange(ROWS)[::-1])
    assert joined(table, some(table["user_id"], "user_id"))[0] == EXPECTED
    table["code"] = [f"c{row}" for row in range(ROWS)]
    assert joined(table, some(table["code"]))[0] == EXPECTED


def test_row_numbers_stay_row_numbers(table):
    assert joined(table.assign(order_id=np.arange(ROWS) + 500), some(range(ROWS)))[0] == EXPECTED


def test_two_columns_that_could_be_the_ids_are_refused(table):
    table = table.assign(user_id=range(ROWS), order_id=np.arange(ROWS)[::-1])
    with pytest.raises(InputError, match=r"'user_id' and 'order_id'.*--id-column"):
        joined(table, some(range(ROWS)))


def test_one_table_gets_its_ids_and_labels(table, saved):
    table = table.assign(customerID=[f"{n}-X" for n in range(ROWS)], Churn=pd.Series(EXPECTED))
    path = saved(table, "f.csv")
    found, features = joined(path, path, label_column="Churn")
    assert (found, features.ids.read()[1].as_py(), features.schema.names) == (
        EXPECTED,
        "1-X",
        ["a", "b"],
    )


@pytest.mark.parametrize("padded", ["features", "labels"])
def test_lost_zeros_are_matched(table, saved, padded):
    ids = {padded: [f"{n * 30:04}" for n in range(ROWS)]}
    numbers = np.arange(ROWS) * 30
    features = saved(table.assign(id=ids.get("features", numbers)), "f.csv")
    assert joined(features, saved(some(ids.get("labels", numbers)), "l.csv"))[0] == EXPECTED


def test_lost_zeros_in_a_graph_an_update_and_a_truth(write, tmp_path):
    edges = write("source,target\n0054,0055\n0055,0056\n1200,1201\n1201,0099\n")
    model = fit_poisson(tmp_path / "store", edges=edges, labels={54: "x", 1200: "y"})
    assert model.evaluate({55: "x", 99: "y", 1201: "y"})["accuracy"] == 1
    model.add_labels({56: "z"})
    assert model.predictions().compute()["label"].tolist()[2] == "z" and len(model.ids()) == 6


def test_unknown_ids_are_counted_if_few_and_refused_if_many(table, tmp_path):
    table = table.assign(id=[f"n{n}" for n in range(ROWS)])
    given = dict(zip(table["id"][:20], KINDS, strict=False))
    with noted("1 of the ids"):
        assert len(joined(table, given | {"x": "cat"})[0]) == 20
    with pytest.raises(InputError, match="20 of the 40 ids"):
        joined(table, given | {f"x{n}": "cat" for n in range(20)})
    with pytest.raises(InputError, match=r"2 of the 4 ids.*--nodes"):
        fit_poisson(tmp_path, edges=[("a", "b"), ("b", "c")], labels=dict.fromkeys("acxy", 1))


def test_labels_of_nodes_that_the_store_had_are_no_typos(table, tmp_path):
    table["id"] = np.arange(ROWS) + 100
    fit_poisson(tmp_path, features=table, labels=some(table["id"]))
    with noted("4 of the ids"):
        fit_poisson(tmp_path, features=table[:30], labels=some(table["id"]))


def test_ids_that_a_spreadsheet_rounded_are_refused(table, write):
    with pytest.raises(InputError, match=r"line 2.*1\.23457E\+11.*digits"):
        joined(table, write("id,label\n1.23457E+11,cat\n"))


def test_labels_that_count_from_1(table):
    every = dict(enumerate(KINDS, 1))
    assert joined(table.to_numpy(), every)[0] == dict(enumerate(KINDS))
    with pytest.raises(InputError, match="numbers of their rows"):
        joined(table.to_numpy(), {row: every[row] for row in range(30, 61)})


def test_features_without_ids_count_as_the_edges_do(table):
    for first in (0, 1):
        edges = [(n + first, n + first + 2) for n in range(ROWS - 2)]
        given = {row + first: kind for row, kind in EXPECTED.items()}
        assert joined(table.to_numpy(), given, edges=edges)[0] == EXPECTED


@pytest.mark.parametrize("ids", [None, np.array(SOME) + 1, SOME])
def test_labels_are_matched_by_text(saved, ids):
    rows = some(TEXTS, "text") if ids is None else some(TEXTS, "text").assign(id=ids)
    features = saved(pd.DataFrame({"text": TEXTS}), "f.csv")
    assert joined(features, saved(rows, "l.csv"), text_column="text")[0] == EXPECTED


def test_texts_join_an_update_and_an_export(saved, tmp_path):
    rows = pd.DataFrame({"text": TEXTS, "label": pd.Series(EXPECTED)}, range(ROWS))
    path, options = saved(rows, "f.csv"), {"text_column": "text", "embedder": "tfidf"}
    model = fit_poisson(tmp_path / "store", features=path, labels=path, **options)
    model.add_labels(saved(pd.DataFrame({"text": [TEXTS[9]], "label": ["fox"]}), "more.csv"))
    for source in (path, saved(rows[::-1], "turned.csv")):
        model.export(tmp_path / "out.csv", join=source)
        out = pd.read_csv(tmp_path / "out.csv")
        assert out["text"].tolist() == TEXTS and out["label"][9] == "fox"


@pytest.mark.parametrize("with_ids", [False, True])
def test_a_series_follows_the_index_of_its_frame(table, with_ids):
    table = table.assign(id=np.arange(ROWS)[::-1]) if with_ids else table
    shuffled = table.sample(frac=1, random_state=0)
    series = pd.Series(EXPECTED, name="label").reindex(range(ROWS))
    shuffled["label"] = series
    for labels in (series, series.dropna(), series.to_frame(), series[shuffled.index]):
        found = joined(shuffled, labels)[0]
        assert {shuffled.index[row]: kind for row, kind in found.items()} == EXPECTED


def test_an_index_that_could_be_rows_or_ids_is_refused(table):
    with pytest.raises(InputError, match=r"reindex.*to_dict"):
        joined(table.assign(id=np.arange(ROWS) + 1), pd.Series(EXPECTED, name="label"))


def test_ids_may_be_dates_or_come_second(table, saved):
    table["day"] = pd.date_range("2020", periods=ROWS).astype(str)
    assert joined(saved(table, "f.csv"), saved(some(table["day"], "day"), "l.csv"))[0] == EXPECTED
    table["sku"] = np.arange(ROWS) + 100
    assert (
        joined(table, pd.DataFrame({"pet": KINDS[SOME], "sku": table["sku"][SOME]}))[0] == EXPECTED
    )


def test_the_column_that_holds_the_edges_ids_is_the_id(table):
    table = table.assign(account=[f"k{row}" for row in range(ROWS)], label=pd.Series(EXPECTED))
    edges = [(f"k{row}", f"k{row + 2}") for row in range(ROWS - 2)]
    assert joined(table, table, edges=edges)[1].ids.read()[1].as_py() == "k1"


def test_a_shuffled_series_beside_a_matrix_is_refused(table):
    with pytest.raises(InputError, match="to_numpy"):
        joined(table.to_numpy(), pd.Series(KINDS).sample(frac=1, random_state=0))


def test_an_index_that_starts_again(table, saved, tmp_path):
    table["label"] = pd.Series(EXPECTED)
    frame = dd.read_csv([saved(table[:30], "1.csv"), saved(table[30:], "2.csv")])
    assert joined(frame[["a", "b"]], frame["label"])[0] == EXPECTED
    for labels in (frame["label"].dropna(), frame["label"].dropna().compute()):
        with pytest.raises(InputError, match="starts again"):
            joined(frame[["a", "b"]], labels)
    frame.to_parquet(folder := tmp_path / "parts")
    found, features = joined(folder, folder)
    assert (found, features.ids, features.columns) == (EXPECTED, None, 2)


def test_a_copy_of_the_table_must_keep_its_order(table, saved):
    table["Churn"] = pd.Series(EXPECTED)
    found, features = joined(saved(table, "f.csv"), saved(table, "copy.csv"), label_column="Churn")
    assert (found, features.schema.names) == (EXPECTED, ["a", "b"])
    with pytest.raises(InputError, match="in order"):
        joined(saved(table, "f.csv"), saved(table[::-1], "copy.csv"), label_column="Churn")


@pytest.mark.parametrize("filler", [np.nan, -1, 0])
def test_a_column_that_repeats_the_labels_is_no_feature(table, filler):
    table["outcome"] = pd.Series(np.array(SOME) % 2, SOME).reindex(range(ROWS), fill_value=filler)
    for source in (table, table.fillna(7).to_numpy()):
        found, features = joined(source, EXPECTED)
        assert (found, features.columns) == (EXPECTED, 2)


def test_the_flag_of_the_positives_is_no_feature(table):
    table["flag"] = table.index.isin(SOME).astype(int)
    assert joined(table, table, None, label_column="flag")[1].schema.names == ["a", "b"]
    assert joined(table, SOME, None)[1].schema.names == ["a", "b"]


def test_a_full_copy_of_many_labels_is_no_feature_but_a_fine_feature_is(table):
    table["grade"] = np.arange(ROWS) % 3
    assert joined(table, dict(table["grade"][:30]))[1].schema.names == ["a", "b"]
    table["grade"] = np.arange(ROWS) % 2
    assert joined(table, dict(table["grade"][:10]))[1].schema.names == ["a", "b", "grade"]


def test_prior_scores_are_joined_by_their_ids(table):
    table["sku"] = np.arange(ROWS) + 100
    scores = pd.DataFrame({"Cat": KINDS == "cat", "dog": KINDS == "dog"}).astype(float)
    scores["sku"] = table["sku"]
    inputs = Inputs(some(table["sku"]), table, prior_scores=scores[::-1])
    with reader() as opened:
        read = read_inputs(opened, inputs, GraphOptions(), LabelType.CLASS, by(opened))
        assert read.prior.ids.read().to_pylist() == table["sku"][::-1].tolist()
    assert read.prior.classes.to_pylist() == ["Cat", "dog"]


def test_a_job_reads_one_table(table, saved, tmp_path):
    table = table.assign(sku=np.arange(ROWS) + 100, Churn=pd.Series(EXPECTED))
    job = tmp_path / "job.toml"
    job.write_text(
        'store = "store"\n[inputs]\nfeatures = "f.csv"\n'
        '[options]\nlabel_column = "Churn"\nmethod = "poisson"\n'
    )
    for rows in (50, 60):
        saved(table[:rows], "f.csv")
        with pytest.raises(SystemExit, match="0"):
            main(["run", str(job)])
    model = dist_lp.open(tmp_path / "store")
    assert model.info()["operation"] == "update"
    assert model.predictions().compute()["label"].tolist() == list(KINDS)


def test_labels_that_a_stored_feature_repeats_are_refused(table, tmp_path):
    table["outcome"] = np.arange(ROWS) % 3
    model = fit_poisson(tmp_path / "store", features=table, labels=EXPECTED)
    with pytest.raises(InputError, match=r"'outcome'.*stored feature"):
        model.add_labels(table["outcome"][:9])


def test_later_rows_may_have_the_labels_column(table, saved, tmp_path):
    table = table.assign(sku=np.arange(ROWS) + 100, Churn=pd.Series(EXPECTED))
    model = fit_poisson(
        tmp_path / "store", features=saved(table[:50], "f.csv"), label_column="Churn"
    )
    later = saved(table[50:].assign(Churn="cat"), "later.csv")
    assert list(model.predict(later)["label"]) == list(KINDS[50:])
    model.add_nodes(later, label_column="Churn")
    assert model.predictions().compute()["label"].tolist()[50:] == ["cat"] * 10
    assert dist_lp.open(tmp_path / "store").ids().tolist() == table["sku"].tolist()


HALF = np.arange(ROWS) < 30


@pytest.mark.parametrize(
    "cells",
    [
        np.where(HALF, "train", "test"),
        np.where(HALF, "train", np.array(["test", "val"])[np.arange(ROWS) % 2]),
        np.where(HALF, np.array(["al", "bo", "cy"])[np.arange(ROWS) % 3], ""),
    ],
    ids=["split", "three splits", "annotator"],
)
@pytest.mark.parametrize("texts", [False, True])
def test_a_column_that_marks_the_labelled_rows_is_no_feature(table, cells, texts):
    frame = pd.DataFrame({"text": TEXTS}) if texts else table
    frame = frame.assign(extra=cells, kind=np.where(HALF, KINDS, None))
    with noted("marks their rows"):
        _, features = joined(frame, frame, label_column="kind")
    assert features.schema.names == ([] if texts else ["a", "b"])


def test_a_column_for_each_class_is_no_feature(table):
    kinds = np.where(HALF, np.array(["a", "b", "c"])[np.arange(ROWS) % 3], None)
    frame = pd.concat([table.assign(kind=kinds)] * 3, ignore_index=True)
    frame = frame.join(pd.get_dummies(frame.kind, prefix="is"))
    with noted("repeats the labels"):
        assert joined(frame, frame, label_column="kind")[1].schema.names == ["a", "b"]


def test_a_rare_value_on_labelled_rows_stays_a_feature(table):
    frame = table.assign(rare=np.arange(ROWS) < 3, kind=np.where(HALF, KINDS, None))
    assert joined(frame, frame, label_column="kind")[1].schema.names == ["a", "b", "rare"]


def test_labels_that_count_from_1_are_told_by_the_features(saved):
    classes = np.random.default_rng(0).integers(0, 3, 200)
    matrix, rows = np.eye(3)[classes] + np.arange(200)[:, None] / 1e3, np.arange(5, 190, 3)
    right, shifted = (pd.DataFrame({"id": rows + by, "label": classes[rows]}) for by in (0, 1))
    assert list(joined(matrix, saved(right, "right.csv"))[0]) == list(rows)
    with pytest.raises(InputError, match="counted from 1"):
        joined(matrix, saved(shifted, "shifted.csv"))


def test_the_label_column_may_be_the_tables_own_beside_a_file(table, saved):
    labels = saved(pd.DataFrame({"id": SOME, "label": KINDS[SOME]}), "labels.csv")
    found, features = joined(table.assign(kind="cat"), labels, label_column="kind")
    assert found == EXPECTED and features.schema.names == ["a", "b"]
    with pytest.raises(InputError, match="no column 'kind'"):
        joined(table, labels, label_column="kind")


def test_remarks_beside_labels_are_passed_over(table, saved):
    labels = pd.DataFrame({"row": SOME, "kind": KINDS[SOME], "Remarks": "", "annotator": "al"})
    assert joined(table, saved(labels, "labels.csv"))[0] == EXPECTED


@pytest.mark.parametrize("values", [TEXTS, np.arange(ROWS) / 7])
def test_a_series_is_read_as_its_frame(values):
    labels = {row + 2: kind for row, kind in EXPECTED.items()}
    assert joined(pd.Series(values, np.arange(ROWS) + 2), labels)[0] == EXPECTED


def test_a_filtered_series_beside_its_own_array_is_in_order(table):
    labels = pd.Series(KINDS, np.arange(ROWS) + 3)
    assert joined(table.to_numpy(), labels)[0] == dict(enumerate(KINDS))
    with pytest.raises(InputError, match="different orders"):
        joined(table.to_numpy(), labels[::-1])


def test_a_refusal_lists_the_problems_of_columns_ids_and_labels(table, saved):
    kinds = [EXPECTED.get(row, "todo") for row in range(ROWS)]
    path = saved(table.assign(id=[1, *range(1, ROWS)], b=np.inf, kind=kinds), "table.csv")
    with pytest.raises(InputError, match=r"(?s)infinite.*more than one row.*--missing-label"):
        joined(path, path, label_column="kind")


def test_prices_are_numbers_to_estimate(table, saved):
    prices = [f"${1000 + 7 * row:,}.50" if row in SOME else "" for row in range(ROWS)]
    path = saved(table.assign(price=prices), "table.csv")
    found, _ = joined(path, path, LabelType.NUMBER, label_column="price")
    assert found == {row: 1000.5 + 7 * row for row in SOME}


@pytest.mark.parametrize(
    ("cell", "kind"),
    [
        (lambda row: f"{10_000 + 37 * row}" + ("" if row % 15 else "-1234"), "id"),
        (lambda row: f"{1000 + row} {chr(65 + row % 26)}B", "id"),
        (lambda row: f"{row}" + ("" if row % 15 else "a"), "id"),
        (lambda row: f"2021-03-{1 + row % 28:02}" if row % 20 else "0000-00-00", "date"),
    ],
)
def test_postcodes_house_numbers_and_zero_dates_are_not_refused(table, saved, cell, kind):
    path = saved(table.assign(extra=[cell(row) for row in range(ROWS)]), "table.csv")
    assert joined(path, EXPECTED)[1].schema.readings[-1].type == kind


def test_ids_with_an_empty_cell_are_refused_and_not_replaced_by_row_numbers(table, saved):
    table.insert(0, "customer_id", ["", *range(1, ROWS)])
    path = saved(table.assign(kind=[EXPECTED.get(row) for row in range(ROWS)]), "table.csv")
    with pytest.raises(InputError, match="line 2, column 'customer_id' is empty"):
        joined(path, path, label_column="kind")


def test_full_width_digits_and_odd_spaces_change_nothing(table, saved):
    cities = ["New\xa0York", *["New York", "Köln"] * 29, "Ko\u0308ln"]
    path = saved(table.assign(b=["\uff14\uff12", *table.b[1:]], city=cities), "table.csv")
    schema = joined(path, EXPECTED)[1].schema
    assert schema.readings[-1].categories == ["Köln", "New York"]
    assert schema.means[1] == pytest.approx((42 + table.b[1:].sum()) / ROWS)


def test_a_sorted_copy_of_a_table_without_ids_is_refused(table, saved, tmp_path):
    path = saved(table.assign(kind=[EXPECTED.get(row) for row in range(ROWS)]), "table.csv")
    model = fit_poisson(tmp_path / "store", features=path, label_column="kind")
    filled = table.round(2).assign(kind=KINDS)
    moved = saved(filled.sort_values("b"), "sorted.csv")
    with pytest.raises(InputError, match="not those of the features in order"):
        model.add_labels(moved)
    with pytest.raises(InputError, match="not those of the features in order"):
        model.export(tmp_path / "out.csv", join=moved)
    model.add_labels(saved(filled, "filled.csv"))
    model.export(tmp_path / "out.csv", join=path)
    assert pd.read_csv(tmp_path / "out.csv").label.tolist() == list(KINDS)


@pytest.mark.parametrize("empty", [",,", '"","",""'])
def test_an_empty_row_among_rows_without_ids_is_refused(write, empty):
    rows = ["a,b,c", "1,2,3", empty, "4,5,6", "7,8,8"]
    with pytest.raises(InputError, match=r"line 3 is an empty row.*add an id column"):
        joined(write("\n".join(rows)), {1: "x"})
    with pytest.raises(InputError, match="line 3 is an empty row"):
        joined(write("a\n1\n\n4\n"), {1: "x"})
    for harmless in (["id,b,c", *rows[1:]], [*rows[:2], "", "# c", *rows[3:], empty, empty]):
        assert joined(write("\n".join(harmless)), {1: "x"})[1].rows == 3


def test_an_empty_row_at_the_end_of_a_partition_is_refused(write):
    for place in (2**18 // 8 - 2, 2**18 // 8 - 1, 2**18 // 8):  # where the first 2**18 bytes end
        rows = ["a,b,ccc", *["1,2,345"] * 70_000]
        rows[place] = ",,     "
        with pytest.raises(InputError, match=f"line {place + 1} is an empty row"):
            joined(write("\n".join(rows)), {1: "x"}, memory=2**22)


def test_an_empty_text_without_a_label_keeps_its_place(saved, tmp_path):
    texts = [*TEXTS[:9], "", *TEXTS[10:]]
    path = saved(pd.DataFrame({"text": texts, "label": pd.Series(EXPECTED)}, range(ROWS)), "f.csv")
    assert joined(path, path)[0] == EXPECTED
    model = fit_poisson(tmp_path / "store", features=path, labels=path, embedder="tfidf")
    model.export(tmp_path / "out.csv", join=path)
    out = pd.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert out["text"].tolist() == texts and out["status"][9] == "unreached"


def test_labels_that_kept_their_index_when_the_features_was_reset(table):
    table = table.assign(kind=pd.Series(KINDS[:24])).sample(frac=1, random_state=0)
    features, labels = table[["a", "b"]], table["kind"]
    reset = features.reset_index(drop=True)
    for given in (
        (reset, labels),
        (reset, labels.to_frame()),
        (features, labels.reset_index(drop=True)),
    ):
        with pytest.raises(InputError, match=r"reset.*to_numpy"):
            joined(*given)
    assert joined(features.sort_index(), labels)[0] == dict(enumerate(KINDS[:24]))


@pytest.mark.parametrize(
    ("header", "codes", "count", "is_left_out"),
    [
        ("outcome", [2, 0, 1], 30, True),
        ("label_name", ["x", "y", "z"], 6, True),
        ("outcome", [2, 0, 1], 6, False),  # which may be chance
        ("colour", ["red", "green", "blue"], 30, False),  # which may be a fine feature
    ],
)
def test_a_recoded_copy_on_every_row_is_no_feature(table, header, codes, count, is_left_out):
    table[header] = codes * 20
    features = joined(table, dict(enumerate((["cat", "dog", "fox"] * 20)[:count])))[1]
    assert (header not in features.schema.names) == is_left_out


@pytest.mark.parametrize(
    ("header", "is_left_out"),
    [("mortgage", False), ("is_age", True), ("isage", True), ("trueAge", True), ("Aged", True)],
)
def test_the_labels_header_inside_another_word_marks_no_copy(table, header, is_left_out):
    table = table.assign(**{header: np.arange(ROWS) % 2}, age=pd.Series(EXPECTED))
    features = joined(table, table, label_column="age")[1]
    assert (header not in features.schema.names) == is_left_out


@pytest.mark.parametrize(
    "given",
    [("edges", "features"), ("edges", "prior_scores"), ("features", "prior_scores")],
    ids=" and ".join,
)
def test_two_spellings_of_one_id_may_not_each_have_a_row(table, saved, tmp_path, given):
    table.insert(0, "id", range(ROWS))
    twins = table.assign(id=[*map(str, range(ROWS - 1)), "0054"])
    nodes = {"edges": [(row, row + 1) for row in range(ROWS - 1)], "features": table}
    path = saved(twins.rename(columns={"a": "cat", "b": "dog"}), "twins.csv")
    with pytest.raises(InputError, match=r"twins.csv, some ids have more than one row: '?54"):
        fit_poisson(tmp_path / "s", labels=EXPECTED, **{given[0]: nodes[given[0]], given[1]: path})


@pytest.mark.parametrize("rows", [300, 40_000])
def test_a_dozen_labels_show_that_they_count_from_1(saved, tmp_path, rows):
    random = np.random.default_rng(0)
    classes = random.integers(0, 3, rows)
    np.save(
        path := tmp_path / "x.npy",
        3 * random.normal(size=(3, 64))[classes] + random.normal(size=(rows, 64)),
    )
    chosen = np.concatenate([np.flatnonzero(classes == own)[-9:-1:2] for own in range(3)])
    right, shifted = (pd.DataFrame({"id": chosen + by, "label": classes[chosen]}) for by in (0, 1))
    assert list(joined(path, saved(right, "right.csv"))[0]) == list(chosen)
    with pytest.raises(InputError, match="counted from 1"):
        joined(path, shifted)
    if rows < 1000:
        with pytest.raises(InputError, match="counted from 1"):
            joined(sp.csr_array(np.load(path)), shifted)
