import base64
import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_array_equal

from dist_lp.config.schema import FeatureSchema
from dist_lp.errors import InputError
from tests.readers.reading import features, labels, reader
from tests.workloads import noted

X = np.random.default_rng(0).integers(0, 4, (23, 9)).astype(np.float32)
FRAME = pd.DataFrame(X, columns=list("abcdefghi"))
SAVERS = {
    "npy": lambda path: np.save(path, X),
    "columns.npy": lambda path: np.save(path, np.asfortranarray(X.astype(">f4"))),
    "npz": lambda path: np.savez_compressed(path, y=X[0], X=X),
    "columns.npz": lambda path: np.savez_compressed(path, np.asfortranarray(X)),
    "csr.npz": lambda path: sp.save_npz(path, sp.csr_array(X)),
    "coo.npz": lambda path: sp.save_npz(path, sp.coo_array(X)),
    "zarr": lambda path: zarr.create_array(path, data=X, chunks=(5, 4)),
    "parquet": FRAME.to_parquet,
    "vectors.parquet": pd.DataFrame({"embedding": list(X)}).to_parquet,
    "parts": dd.from_pandas(FRAME, 12).to_parquet,
}


def stored(schema):
    return FeatureSchema(**json.loads(json.dumps(schema.to_json())))


@pytest.mark.parametrize("name", SAVERS)
def test_files_keep_their_values_and_type(tmp_path, name):
    SAVERS[name](path := tmp_path / f"x.{name}")
    ids, matrix, _ = features(path)
    assert_array_equal(matrix, X, strict=True)
    assert ids in (None, list(range(23)))


@pytest.mark.parametrize(
    "source",
    [
        X.astype(np.float16),
        X.tolist(),
        X.astype(object),
        sp.csc_matrix(X),
        da.from_array(X, (5, 4)),
        da.from_array(X, (5, 9)).map_blocks(sp.csr_array),
        FRAME,
        FRAME.astype("Int64"),
        pd.DataFrame({"embedding": list(X)}),
        dd.from_pandas(FRAME, 3),
        dd.from_pandas(FRAME, 3).to_dask_array(),
    ],
)
def test_python_sources(source):
    assert_array_equal(features(source)[1], X)


@pytest.mark.parametrize(
    ("form", "dtype", "fill", "attributes"),
    [
        (3, "i2", 0, {"_FillValue": -99}),
        (3, "f4", 0, {"_FillValue": base64.b64encode(np.array(-99, "<f8").tobytes()).decode()}),
        (2, "i2", -99, {"_ARRAY_DIMENSIONS": ["row", "column"]}),
    ],
)
def test_packed_zarr_is_decoded(tmp_path, form, dtype, fill, attributes):
    packed = np.array([[2, 0], [-99, 8], [6, 4]], dtype)
    attributes = attributes | {"scale_factor": 0.5, "add_offset": 10}
    path = tmp_path / "x.zarr"
    zarr.create_array(path, data=packed, zarr_format=form, fill_value=fill, attributes=attributes)
    assert features(path)[1].tolist() == [[11, 10], [12, 14], [13, 12]]


def test_text_keeps_every_digit(tmp_path):
    values = np.random.default_rng(0).normal(size=(20, 12)) * 1e-20
    pd.DataFrame(values).to_csv(tmp_path / "x.csv", sep=";", decimal=",")
    ids, matrix, _ = features(tmp_path / "x.csv")
    assert_array_equal(matrix, values)
    assert ids == list(range(20))


def test_small_types_stay_small():
    assert features(X > 1)[1].dtype == features(FRAME.astype(np.uint8))[1].dtype == np.uint8


def test_ids(write):
    assert features(write(",x\n5,1\n"))[0] == features(write(",id,x\n0,5,1\n"))[0] == [5]
    assert features(write("x,sku\n1,007\n"), id_column="SKU")[0] == ["007"]
    assert features(FRAME.iloc[[4, 2]])[0] == [4, 2]
    assert features(pd.concat([FRAME, FRAME]))[0] is None
    with pytest.raises(InputError, match="more than one row: 5"):
        features(write("id,x\n5,1\n5,2\n"))


@pytest.mark.parametrize("hole", ["", "?", "NaN"])
def test_a_missing_cell_is_refused_or_filled(write, hole):
    path = write(f"a,b\n1,2\n3,{hole}\n5,4\n")
    with pytest.raises(InputError, match=r"line 3, column 'b'.*--missing mean"):
        features(path, missing="refuse")
    assert features(path)[1].tolist() == [[1, 2, 0], [3, 3, 1], [5, 4, 0]]
    _, matrix, schema = features(path, missing="mean")
    assert matrix.tolist() == [[1, 2], [3, 3], [5, 4]]
    later = features(np.array([[np.nan, 9]]), schema=stored(schema), missing="mean")
    assert later[1].tolist() == [[3, 9]]


@pytest.mark.parametrize("kind", [np.array, sp.csr_array])
def test_holes_in_a_matrix(kind):
    holed = X.copy()
    holed[17, 2] = np.nan
    with pytest.raises(InputError, match=r"row 17, column 2.*--missing mean"):
        features(kind(holed), missing="refuse")
    by_default = np.nanmean(holed[:, 2]) if kind is np.array else 0
    assert features(kind(holed))[1][17, 2] == pytest.approx(by_default)
    assert features(kind(holed), missing="mean")[1][17, 2] == pytest.approx(np.nanmean(holed[:, 2]))
    assert np.isnan(holed[17, 2])
    holed[17, 2] = np.inf
    with pytest.raises(InputError, match="infinite"):
        features(kind(holed), missing="mean")


def test_a_text_column_is_dropped_or_encoded(write):
    path = write("colour,x\nred,1\nblue,2\n,3\n")
    assert features(path, drop_columns="colour")[1].tolist() == [[1], [2], [3]]
    for choice in ("colour", [1], True, None):
        _, matrix, schema = features(path, categorical=choice)
        assert matrix.tolist() == [[1, 0, 0, 1], [2, 0, 1, 0], [3, 1, 0, 0]]
    with noted("1 rows have a new category in 'colour'"):
        later = features(write("x,colour\n4,blue\n5,green\n"), schema=stored(schema))
    assert later[1].tolist() == [[4, 0, 1, 0], [5, 0, 0, 0]]


def test_codes_in_an_array_can_be_categories():
    _, matrix, schema = features(np.array([[7], [3]], np.uint8), categorical="all")
    assert_array_equal(matrix, np.array([[0, 1], [1, 0]], np.uint8), strict=True)
    assert features(np.array([[7.0]]), schema=stored(schema))[1].tolist() == [[0, 1]]


def test_the_label_column_is_no_feature(write):
    path = write("x,y,class,weight\n1,2,a,70\n3,4,,80\n")
    with reader() as opened:
        assert opened.features(path, labels=str(path)).columns == 3
        found = opened.labels(path)
    assert (found.ids.to_pylist(), found.weights.tolist()) == ([0], [1])
    assert features(write("x,label\n1,2\n"))[1].tolist() == [[1]]
    with pytest.raises(InputError, match="--label-column"):
        features(path := write("x,y\n1,2\n"), labels=path)


def test_later_rows_are_matched_to_the_stored_columns(write):
    first = write("sku,a,note,b\nk,1,hi,2\n")
    schema = stored(features(first, id_column="sku", drop_columns="note")[2])
    for content in ("B,sku,a\n2,m,1\n", "sku,a,note,b\nm,1,ho,2\n", "id,a,b,label\nm,1,2,x\n"):
        ids, matrix, _ = features(write(content), schema=schema)
        assert (ids, matrix.tolist()) == (["m"], [[1, 2]])
    assert features([[1, 2]], schema=schema)[1].tolist() == [[1, 2]]
    with noted("does not use: 'c'"):
        assert features(write("c,a,b\n3,1,2\n"), schema=schema)[1].tolist() == [[1, 2]]
    for source, message in [
        (write("a,c\n1,2\n", "lacks.csv"), "lacks the column 'b'"),
        (write("a,b,b\n1,2,3\n", "twice.csv"), "which column of .* is 'b'"),
        (np.ones((1, 4)), "4 feature columns"),
        (np.ones((1, 1)), "1 feature columns"),
        (sp.csr_array(np.ones((1, 3))), "3 feature columns"),
    ]:
        with pytest.raises(InputError, match=message):
            features(source, schema=schema)


def test_later_rows_without_a_header(write):
    path = write("7,1,9,2\n")
    schema = stored(features(path, labels=path, id_column=1, label_column=3)[2])
    assert features(write("8,3,9,4\n"), schema=schema)[0] == [8]
    assert features(write("8,3,9,4\n"), schema=schema)[1].tolist() == [[3, 4]]
    assert features(write("3,4\n"), schema=schema)[1].tolist() == [[3, 4]]


def test_svmlight(write):
    path = write("# note\n2\n1 1:0.5 3:2 # one\n\n2 qid:4 2:1\n", "data")
    _, matrix, schema = features(path)
    assert matrix.tolist() == [[0, 0, 0], [0.5, 0, 2], [0, 1, 0]]
    assert labels(path) == [(0, 2), (1, 1), (2, 2)]
    assert features(write("1 2:7\n"), schema=stored(schema))[1].tolist() == [[0, 7, 0]]
    with pytest.raises(InputError, match="index 4"):
        features(write("1 4:7\n"), schema=schema)
    with pytest.raises(InputError, match="limit"):
        features(write("1 2000000000:7\n"))


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[{}]]))
    np.savez(tmp_path / "x.npz", X=np.array([[{}]]))
    for name in ("x.npy", "x.npz"):
        with pytest.raises(InputError, match="unpickled"):
            features(tmp_path / name)


def test_a_header_that_claims_a_huge_size_is_refused(tmp_path):
    with open(tmp_path / "x.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(InputError, match="cut short"):
        features(tmp_path / "x.npy")


@pytest.mark.parametrize("form", ["csr", "csc"])
def test_sparse_indices_out_of_range_are_refused(tmp_path, form):
    arrays = {"data": [1.0], "indices": [99], "indptr": [0, 1], "shape": [1, 1], "format": form}
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(InputError, match="indices"):
        features(tmp_path / "x.npz")


@pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")
@pytest.mark.parametrize("name", ["npy", "npz", "csr.npz", "coo.npz", "parquet"])
def test_a_damaged_file_never_gives_a_traceback(tmp_path, name):
    SAVERS[name](path := tmp_path / f"x.{name}")
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(len(whole), size=60):
        for content in (whole[:place], whole[:place] + b"\xff" + whole[place + 1 :]):
            path.write_bytes(content)
            try:
                features(path)
            except InputError:
                refused += 1
    assert refused >= 60


def test_a_refusal_lists_all_that_is_wrong_with_the_columns(write):
    path = write("id,a,b\n1,2,3\n")
    with pytest.raises(InputError, match=r"(?s)--label-column.*'c' for --drop.*'d' for --categ"):
        features(path, labels=path, drop_columns="c", categorical="d")
