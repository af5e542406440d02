"""Files and objects as other programs make them."""

import json
import re
import sys
import uuid
from contextlib import nullcontext

import anndata
import h5py
import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
import zarr

from dist_lp.errors import InputError
from dist_lp.readers.table import Tally
from tests.readers.reading import edge_list, edges, features, ids, labels, reader

pytestmark = pytest.mark.filterwarnings("error::dist_lp.errors.DistLPWarning")
EDGES = [("a", "b", 9), ("b", "c", 1)]
ROWS = [[0.5, 0.0], [1.0, 2.5]]


@pytest.mark.parametrize(
    "content",
    [
        "a b {'weight': 9}\nb c {}\n",
        "a,b,{'colour': 'red, dark', 'weight': np.float64(9.0)}\nb,c,{'weight': 1}\n",
        "protein1,protein2,weight\na,b,9\nb,c,1\n",
        "note,from_bus,to_bus,weight\nx,a,b,9\ny,b,c,1\n",
        ":START_ID(P),:END_ID(P),:TYPE,weight\na,b,KNOWS,9\nb,c,KNOWS,1\n",
        'a b {"weight": 9}\nb c {"weight": 1}\n',
        "~id,~from,~to,weight:Double\ne1,a,b,9\ne2,b,c,1\n",
        "#node1\tnode2\tweight\na\tb\t9\nb\tc\t1\n",
        "subject,predicate,object,weight\na,r,b,9\nb,r,c,1\n",
        "sep=;\nsource;target;weight\na;b;9\nb;c;1\n",
        ",a,b,c\na,0,9,0\nb,0,0,1\nc,0,0,0\n",
        "name,c,b,a\na,,9,\nb,1,,\nc,,,\n",
        '"a" "b" "c"\n"a" 0 9 0\n"b" 0 0 1\n"c" 0 0 0\n',
        '"from" "to" "weight"\n"1" "a" "b" 9\n"2" "b" "c" 1\n',
        '{"source": "a", "target": "b", "w": 9}\n\n{"target": "c", "source": "b", "w": 1.0}',
    ],
)
def test_edge_files(write, content):
    assert edges(write(content)) == EDGES


def test_ids_that_look_like_a_pair_of_headers_are_kept(write):
    assert edges(write("user1,user2\nuser2,user3\n")) == [("user1", "user2"), ("user2", "user3")]


@pytest.mark.parametrize(
    "content", ["a pp b c\nd\n", "a\tbinds to\tb\na\tbinds to\tc\nd\n"], ids=["spaces", "tabs"]
)
def test_sif(write, content):
    with reader() as opened:
        found = opened.edges(write(content, "net.sif"))
        assert (edge_list(found), len(found.ids)) == ([("a", "b"), ("a", "c")], 4)


@pytest.mark.parametrize("kind", ["graphml", "gml", "pajek", "gexf", None])
def test_networkx(tmp_path, kind):
    graph = source = nx.Graph([("a", "b", {"weight": 9}), ("b", "c")])
    graph.add_node("alone", club="x")
    if kind:
        getattr(nx, f"write_{kind}")(graph, source := str(tmp_path / "graph"))
    with reader() as opened:
        found = opened.edges(source)
        assert edge_list(found) == EDGES
        assert "alone" in found.ids.to_pylist()
    assert labels(source, label_column="club") == [("alone", "x")]


def test_graph_files_that_networkx_would_refuse(write):
    assert edges(write("*Vertices 3\n*Edges\n1 2\n2 3\n")) == [(1, 2), (2, 3)]
    for graph in (nx.MultiGraph([(0, 1), (0, 1)]), nx.Graph([(0, 1)])):
        text = "\n".join(nx.generate_gml(graph))
        for content in (text, re.sub(r"(multigraph|key) \d", "", text)):
            assert edges(write(content)) == list(graph.edges())


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16), pa.binary()], ids=str)
def test_ids_of_bytes_lose_nothing(tmp_path, kind):
    given = [uuid.UUID(int=2**127 + 32 * n) for n in range(3)]
    column = pa.array([one.bytes for one in given], kind)
    pq.write_table(pa.table({"id": column}), tmp_path / "x")
    assert ids(tmp_path / "x") == [str(one) if kind == pa.uuid() else one.hex for one in given]
    assert ids(pa.table({"id": ["Zoë".encode()]})) == ["Zoë"]


def test_a_missing_extra_is_named(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "networkx", None)
    with pytest.raises(InputError, match=r"GML.*dist-lp\[networkx\]"):
        edges(write("graph [\n]\n"))


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("x\ty\na\t0.5\t0\nb\t1\t2.5\n", ["a", "b"]),
        ('"x","y"\n"7",0.5,0\n"9",1,2.5\n', [7, 9]),
        ('2 2\n" 0.5 0 \n# 1 2.5 \n', ['"', "#"]),
        ("2 2\nid 0.5 0\n, 1 2.5\n", ["id", ","]),
        ('the 0.5 0\n" 1 2.5\n', ["the", '"']),
        ('id,embedding\na,"[0.5, 0]"\nb,"[1,2.5]"\n', ["a", "b"]),
        ('id,v\na,"tensor([0.5, 0.])"\nb,"[np.float32(1.0), np.float32(2.5)]"\n', ["a", "b"]),
        ('n:ID(P),v\na,"(0.5, 0)"\nb,"[[1, 2.5]]"\n', ["a", "b"]),
        ('id,embedding\na,"[0.5 0. ]"\nb,"[1.\n 2.5]"\n', ["a", "b"]),
        (
            '{"id": "2020-01-01", "v": [0.5, 0]}\n{"id": "2020-01-02", "v": [1, 2.5]}\n',
            ["2020-01-01", "2020-01-02"],
        ),
    ],
)
def test_feature_files(write, content, names):
    found, matrix, _ = features(write(content))
    assert (found, matrix.tolist()) == (names, ROWS)


SPARK = [
    {"type": 0, "size": 2, "indices": [0], "values": [0.5]},
    {"type": 1, "size": None, "indices": None, "values": [1, 2.5]},
]


@pytest.mark.parametrize(
    "column",
    [
        pa.array(SPARK),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(ROWS)),
        pa.array(ROWS, pa.list_view(pa.float64())),
    ],
    ids=["spark", "tensor", "list_view"],
)
def test_vectors(tmp_path, column):
    table = pa.table({"id": [4, 5], "v": column})
    assert features(table)[1].tolist() == ROWS
    try:
        pq.write_table(table, tmp_path / "x")
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write the type to Parquet")
    assert features(tmp_path / "x")[1].tolist() == ROWS


def test_polars():
    frame = pl.DataFrame({"id": ["a", "b"], "v": ROWS})
    assert (
        features(frame)[0]
        == features(frame.lazy())[0]
        == ids(frame)
        == ids(frame["id"])
        == ["a", "b"]
    )
    assert features(frame)[1].tolist() == ROWS
    assert edges(pl.DataFrame(EDGES, ["source", "target", "weight"], orient="row")) == EDGES
    table = pl.DataFrame({"id": [3, 4], "label": ["x", None]}).cast({"label": pl.Categorical})
    assert (labels(table), labels(table["label"])) == ([(3, "x")], [(0, "x")])


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix, sp.csc_matrix])
def test_anndata(tmp_path, form):
    data = anndata.AnnData(form(ROWS), pd.DataFrame({"kind": ["T", None]}, index=["a", "b"]))
    data.write_h5ad(tmp_path / "cells.h5ad")
    for source in (data, tmp_path / "cells.h5ad"):
        names, matrix, _ = features(source)
        assert (names, matrix.tolist()) == (["a", "b"], ROWS)
        assert labels(source, label_column="kind") == [("a", "T")]


def test_a_format_that_is_not_read_is_named(write, tmp_path):
    scipy.io.savemat(tmp_path / "x.mat", {"X": np.eye(2)})
    pd.DataFrame(ROWS, columns=["a", "b"]).to_stata(tmp_path / "x.dta")
    arff = write("% iris\n\n@RELATION iris\n@ATTRIBUTE a NUMERIC\n@DATA\n1\n")
    for path, name in (
        (tmp_path / "x.mat", "MATLAB"),
        (tmp_path / "x.dta", "Stata"),
        (arff, "ARFF"),
        (write('```json\n{"id": 1, "a": 2}\n```\n', "fenced"), "Markdown fence"),
        (write('[["a", "b"]]', "json"), "JSON array"),
        (write("version https://git-lfs.github.com/spec/v1\n", "lfs"), "LFS"),
        (write(b"1 2\na \0\0\x80?\0\0\0@", "bin"), "binary word2vec"),
    ):
        with pytest.raises(InputError, match=name):
            features(path)


def test_an_error_in_json_lines_names_the_line(write):
    with pytest.raises(InputError, match="line 3"):
        edges(write('{"source": 1, "target": 2}\n\n{"source": 1, "target": }\n'))


def test_long_ids_in_parquet_come_in_small_chunks(tmp_path):
    names = pa.array([f"{n:01000}x" for n in range(50)]).take(np.arange(40_000) % 50)
    pq.write_table(pa.table({"source": names, "target": names}), tmp_path / "x")
    with reader() as opened:
        sizes = [ends[0].values.nbytes for ends in opened.edge_plan(tmp_path / "x").read(Tally())]
    assert sum(sizes) > 40e6 and max(sizes) < 3e6


@pytest.mark.parametrize("form", [np.array, sp.csr_matrix])
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_anndata_gives_x_and_obs_names_alone(tmp_path, form, kind):
    obs = pd.DataFrame({"id": [8, 9], "label": ["T", "B"]}, index=["a", "b"])
    data = anndata.AnnData(form(ROWS), obs, layers={"counts": np.ones((2, 2))})
    getattr(data, f"write_{kind}")(path := tmp_path / "cells")
    with h5py.File(path, "r+") if kind == "h5ad" else nullcontext(zarr.open(path)) as group:
        group["layers/counts"].attrs["encoding-type"] = "which no reader knows"
    for source in (data, path):
        names, matrix, _ = features(source)
        assert (names, matrix.tolist()) == (["a", "b"], ROWS)
        assert labels(source) == [("a", "T"), ("b", "B")]
        assert labels(source, label_column="id") == [("a", 8), ("b", 9)]


def test_a_file_url_is_its_path(write):
    path = write("source,target\n1,2\n", "my data/e.csv")
    for url in (path.as_uri(), f"file://{path}", f"file://localhost{path.parent}/*.csv"):
        assert edges(url) == [(1, 2)]


@pytest.mark.parametrize(
    "index", [pd.RangeIndex(1, 5, name="id"), pd.RangeIndex(4, name="sku"), pd.RangeIndex(9, 1, -2)]
)
def test_an_index_that_parquet_keeps_only_in_its_metadata(tmp_path, index):
    frame = pd.DataFrame({"x": [0.5, 1.5, 2.5, 3.5]}, index)
    frame.to_parquet(tmp_path / "x", row_group_size=3)
    assert pq.read_schema(tmp_path / "x").names == ["x"]
    assert features(tmp_path / "x")[0] == ids(tmp_path / "x", id_column=2) == list(index)


def test_parts_of_a_frame_keep_their_row_numbers(tmp_path):
    frame = pd.DataFrame({"x": np.arange(9) / 2})
    frame[:2].to_parquet(tmp_path / "a")
    assert features(tmp_path)[0] is None
    frame[7:].to_parquet(tmp_path / "b")
    assert features(tmp_path)[0] == [0, 1, 7, 8]


def test_json_lines_keep_long_ids_and_pass_over_unused_keys(write):
    long = [2**63, 2**63 + 1, 10**30, 7]
    rows = [{"id": number, "label": "x"} for number in long]
    assert ids(write("\n".join(map(json.dumps, rows)))) == list(map(str, long))
    notes = [1, "a", [2], {"b": None}]
    rows = [{"id": n, "label": n % 2, "note": note} for n, note in enumerate(notes)]
    assert labels(write("\n".join(map(json.dumps, rows)))) == [(0, 0), (1, 1), (2, 0), (3, 1)]


GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="w" for="{}" attr.name="weight" attr.type="double"><default>9</default></key>
<key id="c" for="node" attr.name="label" attr.type="string"><default>x</default></key>
<graph edgedefault="undirected">
<node id="a"/><node id="b"><data key="c">y</data></node><node id="c"/>
<edge source="a" target="b"/><edge source="b" target="c"><data key="w">1</data></edge>
</graph>{}</graphml>"""


def test_graphml_defaults_and_a_second_graph(write):
    assert edges(write(GRAPHML.format("all", ""))) == EDGES
    path = write(GRAPHML.format("edge", ""))
    assert edges(path) == edges(nx.read_graphml(path)) == EDGES
    assert labels(path) == [("a", "x"), ("b", "y"), ("c", "x")]
    with pytest.raises(InputError, match="2 graphs"):
        edges(write(GRAPHML.format("edge", '<graph edgedefault="undirected"/>')))


def test_only_filled_cells_count_towards_a_sheet_s_limit(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "label"])
    book.active.append([1, "x"])
    book.active["XFD1048576"].number_format = "0.00"
    book.save(tmp_path / "labels.xlsx")
    assert labels(tmp_path / "labels.xlsx") == [(1, "x")]
    book.active["XFD1048576"] = 5
    book.save(tmp_path / "labels.xlsx")
    with pytest.raises(InputError, match="limit"):
        labels(tmp_path / "labels.xlsx")


def test_a_zarr_group_gives_x_as_features_and_y_as_labels(tmp_path):
    zarr.save_group(tmp_path / "both", X=np.array(ROWS), y=np.array([7, 8]))
    assert features(tmp_path / "both")[1].tolist() == ROWS
    assert labels(tmp_path / "both") == [(0, 7), (1, 8)]
