"""The types of a table's columns, and how later rows are read by them."""

import datetime
import decimal
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError
from dist_lp.features.scaling import scaling_by_type
from tests.readers.reading import features

RNG = np.random.default_rng(0)
EPOCH = pd.Timestamp(0)
DATES = pd.Series(pd.to_datetime(["2021-03-04", "1999-12-25", "2024-02-29", "2005-07-01"]))


@pytest.fixture
def read(tmp_path):
    def read(columns, sep=",", **options):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", sep=sep, index=False)
        _, matrix, schema = features(tmp_path / "t.csv", header="yes", **options)
        return matrix, FeatureSchema(**json.loads(json.dumps(schema.to_json())))

    return read


def types(schema):
    return {title: facts["type"] for title, facts in schema.described().items()}


@pytest.mark.parametrize("sep", ",;")
@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$2,025.15", "-$3", "($40.50)", "$ (7)"], [2025.15, -3, -40.5, -7]),
        (["50,502", "950", "1,200,000"], [50502, 950, 1_200_000]),
        (["50,502", "950"], [50502, 950]),
        (["1,013.75", "(2)", "12,34,567"], [1013.75, -2, 1_234_567]),
        (["1.013,75", "2.000", "0,5"], [1013.75, 2000, 0.5]),
        (["1 013,75 €", "7 €", "1\u202f000 €"], [1013.75, 7, 1000]),
        (["1.250 €", "950 €"], [1250, 950]),
        (["CHF 1'013.75", "CHF 2-"], [1013.75, -2]),
        (["12.5%", "\u22123 %", "0.5"], [0.125, -0.03, 0.5]),
        (["36 months", "60 months"], [36, 60]),
        (["R$ 1.013,75", "R$ 3,10"], [1013.75, 3.1]),
    ],
)
def test_numbers_as_people_write_them(read, cells, values, sep):
    matrix, schema = read({"a": cells, "b": 1}, sep)
    assert types(schema)["a"] == "number"
    assert_allclose(matrix[:, 0], values)


def test_an_ambiguous_number_follows_the_file_the_flag_and_the_store(read):
    assert read({"a": ["1.013", "2"], "b": ["1.000,5 €", "3 €"]})[0][0, 0] == 1013
    assert read({"a": ["1.013", "2"], "b": ["$1,000.5", "$3"]})[0][0, 0] == 1.013
    assert read({"a": ["1,013", "2"], "b": 1}, decimal="comma")[0][0, 0] == 1.013
    _, schema = read({"a": ["1.000,5 €", "3 €"], "b": 1})
    for cell, value in [("2.500 €", 2500), ("2.500", 2500), ("2.5", 2.5)]:
        assert read({"a": [cell], "b": 1}, schema=schema)[0][0, 0] == value


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y"),
        *("%a, %d %b %Y %H:%M:%S GMT", "%Y-%m-%dT%H:%M:%S.%f+02:00", "%m/%d/%Y %I:%M %p"),
        "%d%b%Y",
        "%Y年%m月%d日",
    ],
)
def test_dates_as_people_write_them(read, form):
    dates = DATES + pd.Timedelta(minutes=810 if "%M" in form else 0)
    matrix, schema = read({"a": dates.dt.strftime(form), "b": 1})
    assert types(schema)["a"] == "date"
    assert_allclose(matrix[:, 0], (dates - EPOCH) / pd.Timedelta(days=1))
    assert_array_equal(matrix[:, 3], dates.dt.weekday)


def test_the_order_of_day_and_month_is_shown_or_refused(read):
    unclear, march = ["02/03/1970", "04/05/1970"], 60
    with pytest.raises(InputError, match=r"'a'.*--date-order"):
        read({"a": unclear, "b": 1})
    assert read({"a": unclear, "b": 1}, date_order="month-first")[0][0, 0] == 33
    matrix, schema = read({"a": unclear, "b": ["25/12/2020", "01/01/2021"]})
    assert matrix[0, 0] == march
    assert read({"a": unclear, "b": "2020-01-01"}, schema=schema)[0][0, 0] == march
    assert read({"a": ["01/01/1970", "01/02/1970", "01/03/1970"], "b": 1})[0][1, 0] == 31


def test_words_among_numbers_are_gaps_and_all_else_is_refused_at_once(read):
    numbers = [f"{x:.2f}" for x in RNG.normal(size=300)]
    matrix, _ = read({"a": [*numbers, "unknown", "-", "#DIV/0!"], "b": 1})
    assert_allclose(matrix[300:, [0, 2]], [[matrix[:300, 0].mean(), 1]] * 3)
    dates = ["2020-01-01", *map(str, np.datetime64("2020-01-01") + np.arange(299))]
    bad = {"a": [*numbers, "1o2"], "b": [*numbers, "inf"], "c": [*dates, "2020-13-30"]}
    bad["d"] = ["€5", *(f"${x}" for x in range(300))]
    bad["e"] = ["1.2k", *range(300)]
    with pytest.raises(InputError, match=r"(?s)302.*'1o2'.*infinite.*not a date.*'€5'.*'1.2k'"):
        read(bad)


def test_what_is_no_number_and_no_feature(read):
    rows = range(60)
    matrix, schema = read(
        {
            "serial": RNG.permutation(60) + 500,
            "Name": [f"Doe, Mr. John {'x' * n}" for n in rows],
            "mail": [f"user{n}@example.org" for n in rows],
            "void": "",
            "rooms": ["1", "2", "3+"] * 20,
            "region": ["NA", "EU", ""] * 20,
            "version": ["1.2.10", "1.3.1"] * 30,
            "notes": [f"called {n} times about the bill" for n in rows],
            "year": 1960 + np.arange(60),
            "price": RNG.choice(10**6, 60, replace=False),
        }
    )
    assert list(types(schema).values()) == [
        *("id", "id", "id", "empty", "category", "category", "category", "text"),
        *("number", "number"),
    ]
    assert schema.readings[5].categories == ["", "EU", "NA"]
    assert len(schema.origins()) == matrix.shape[1]
    assert set(schema.origins()) == {"rooms", "region", "version", "notes", "year", "price"}


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd"],
        ["120/80", "110/69"],
        ["2010-11", "2012-13"],
        ["1;2", "3"],
        ["[1] a [2]", "b"],
    ],
)
def test_codes_with_digits_are_categories(read, cells):
    assert types(read({"a": cells * 5, "b": 1})[1])["a"] == "category"


def test_a_first_column_of_distinct_dates_is_a_feature(read):
    assert types(read({"sold": pd.date_range("2020", periods=90), "b": 1})[1])["sold"] == "date"


def test_many_categories_take_few_columns_and_share_their_words(read):
    codes = RNG.integers(2700, size=15_000)
    titles = [f"{['Senior', 'Junior'][n % 2]} clerk {n % 400}" for n in codes]
    matrix, schema = read({"shop": [f"s{n}" for n in codes], "title": titles, "x": codes % 7})
    origins = np.array(schema.origins())
    assert matrix.shape[1] < 300
    assert len(np.unique(matrix[:, origins == "shop"], axis=0)) == len(set(codes))
    senior = (matrix[:, origins == "title"] > 0) == (codes % 2 == 0)[:, None]
    assert senior.all(axis=0).any()


def test_the_reading_does_not_depend_on_the_partitions(tmp_path):
    rows = 30_000
    late = RNG.integers(5, size=rows).astype(str)
    late[-3:] = "5+"
    table = {"late": late, "code": [f"c{n}" for n in RNG.integers(9000, size=rows)]}
    pd.DataFrame(table | {"x": RNG.normal(size=rows)}).to_csv(tmp_path / "t.csv", index=False)
    (_, whole, schema), (_, parted, other) = (
        features(tmp_path / "t.csv", memory=memory) for memory in (2**30, 2**22)
    )
    assert types(schema) == {"late": "category", "code": "category", "x": "number"}
    assert schema.readings == other.readings
    assert_array_equal(whole, parted)


@pytest.mark.parametrize("kind", ["pandas", "arrow", "polars", "dask", "parquet"])
def test_typed_frames_read_as_their_csv(tmp_path, read, kind):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None, 3, 8], "Int64"),
            "flag": pd.array([True, False, None, True], "boolean"),
            "plan": pd.Categorical(["a", None, "b", "a"]),
            "city": pd.array(["Rome", "Oslo", None, "Rome"], "string"),
            "seen": DATES.where(DATES.index != 2).dt.tz_localize("Asia/Tokyo"),
            "born": [datetime.date(1990, 1, day) for day in (1, 5, 20, 3)],
            "due": [decimal.Decimal(text) for text in ("1.50", "2.25", "3.00", "0.10")],
        }
    )
    expected, schema = read(frame)
    frame.to_parquet(tmp_path / "t.parquet")
    source = {
        "pandas": lambda: frame,
        "arrow": lambda: pa.table(frame),
        "polars": lambda: pytest.importorskip("polars").from_pandas(frame),
        "dask": lambda: dd.read_parquet(tmp_path / "t.parquet").repartition(npartitions=2),
        "parquet": lambda: tmp_path / "t.parquet",
    }[kind]()
    assert_allclose(features(source)[1], expected)
    assert_allclose(features(source, schema=schema)[1], expected)


def test_numbers_that_a_frame_calls_categories_are():
    frame = pd.DataFrame(
        {"shop": pd.Categorical([7, 3, 7]), "wait": pd.to_timedelta([1, 2, 4], "m")}
    )
    assert features(frame)[1].tolist() == [[60, 0, 1], [120, 1, 0], [240, 0, 1]]


@pytest.mark.parametrize("cell", ["0.1, 0.2", "0.1;0.2", "0.1 0.2", "0.1,0.2", "[0.1 0.2]"])
def test_vectors_in_cells(read, cell):
    matrix, schema = read({"v": [cell, "", cell], "b": 1})
    assert types(schema)["v"] == "vector"
    assert matrix.tolist() == [[0.1, 0.2, 1, 0], [0.1, 0.2, 1, 1], [0.1, 0.2, 1, 0]]


def test_later_rows_keep_the_reading(read):
    _, schema = read({"x": [1, 3, None], "y": [5, 7, 9], "area": ["NA", "East", "West"]})
    later, _ = read({"area": ["", "EAST", "Moon"], "y": [None, 1, 1], "x": 4}, schema=schema)
    assert later.tolist() == [[4, 7, 0, 1, 0, 0], [4, 1, 1, 0, 0, 0], [4, 1, 0, 0, 0, 0]]
    with pytest.raises(InputError, match=r"(?s)'x'.*words.*'y'.*not a number"):
        read({"x": ["high", "low"], "y": "2020-01-01", "area": "East"}, schema=schema)


def test_columns_are_scaled_unless_they_have_one_unit(read):
    def spreads(values, headers=None):
        matrix, schema = read(pd.DataFrame(values, columns=headers).add_prefix("c"))
        return scaling_by_type(schema).apply(matrix).std(axis=0)

    normal = RNG.normal(size=(400, 20))
    assert_allclose(spreads(normal * np.tile([1, 1000], 10)), 1, rtol=1e-5)
    assert_allclose(
        spreads(normal * np.r_[15, np.ones(19)], list("abcdefghijklmnopqrst")), 1, rtol=1e-5
    )
    components = normal * np.geomspace(10, 1, 20)
    pixels = RNG.integers(256, size=(400, 20)) * (RNG.random((400, 20)) < np.linspace(0, 1, 20))
    for values in (components, pixels):
        assert_allclose(spreads(values), values.std(axis=0))


def test_a_gross_outlier_neither_sets_the_scale_nor_is_clipped(read):
    matrix, schema = read({"a": np.r_[RNG.normal(size=999), 1e6], "b": 1})
    scaled = scaling_by_type(schema).apply(matrix)[:, 0]
    assert scaled[:-1].std() == pytest.approx(1, abs=0.1)
    assert scaled[-1] == pytest.approx(1e6, rel=0.1)
