"""Whatever is done to a file, a reader returns rows or raises one of dist-lp's own errors."""

import gzip
import io
import tempfile
from contextlib import suppress
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from dist_lp import DistLPError
from tests.readers import reading

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


TABLE = pd.DataFrame({"id": ["a", "b", "c"], "x": [1.5, 2.0, 0.25], "y": [3, 4, 5]})
GRAPH = nx.Graph([("a", "b", {"weight": 2.0}), ("b", "c")])
SAMPLES = {
    "edges.csv": b"source,target,weight\na,b,1.5\nb,c,2\n",
    "edges.txt": b"# a comment\n1 2\n2 3\n",
    "labels.csv": b'id;label\r\n1;"x y"\r\n2;z\r\n',
    "rows.svm": b"+1 1:0.5 3:2\n-1 2:1\n",
    "graph.mtx": b"%%MatrixMarket matrix coordinate real symmetric\n3 3 2\n2 1 1.5\n3 2 1\n",
    "table.csv": saved(lambda out: TABLE.to_csv(out, index=False)),
    "table.jsonl": TABLE.to_json(orient="records", lines=True).encode(),
    "table.json": TABLE.to_json(orient="records").encode(),
    "texts.tsv": b'text\tlabel\n"a b\tx\nc "d"\n"e\nf"\ty\n',
    "texts.txt": b'Well, it is late\n\n"no" it is not\n',
    "total.csv": b'Sales,,\n\nid,x,note\n1,2,"a\nb"\n2,3,c\nTotal,5,\n',
    "table.parquet": saved(TABLE.to_parquet),
    "matrix.npy": saved(lambda out: np.save(out, np.eye(3))),
    "arrays.npz": saved(lambda out: np.savez(out, X=np.eye(3), y=[0, 1, -1])),
    "rows.npz": saved(lambda out: sp.save_npz(out, sp.eye_array(3).tocsr(), compressed=False)),
    "entries.npz": saved(lambda out: sp.save_npz(out, sp.eye_array(3).tocoo(), compressed=False)),
    "table.xlsx": saved(lambda out: TABLE.to_excel(out, index=False)),
    "edges.csv.gz": gzip.compress(b"1,2\n2,3\n", mtime=0),
    "dense.mtx": b"%%MatrixMarket matrix array real general\n2 2\n0\n1\n1\n0\n",
    "adjacency.csv": b",a,b,c\na,0,1,0\nb,1,0,1\nc,0,1,0\n",
    "attributes.txt": b"a b {'weight': 9}\nb c {}\n",
    "words.vec": b"2 2\na 0.1 0.2\nb 0.3 0.4\n",
    "vectors.csv": b'id,v\na,"[0.1, 0.2]"\nb,"[1, 2]"\n',
    "graph.sif": b"a pp b c\nd\n",
    "graph.gml": saved(lambda out: nx.write_gml(GRAPH, out)),
    "graph.graphml": saved(lambda out: nx.write_graphml(GRAPH, out)),
    "graph.net": saved(lambda out: nx.write_pajek(GRAPH, out)),
}
MARKS = [b"", b",", b";", b"\t", b" ", b'"', b"\n", b"\r", b"\0", b"-", b".", b":", b"#", b"\xff"]
WORDS = [b"nan", b"1e999", b"-1", b"99999999999999999999", b"[", b"{", "é".encode()]
EDITS = st.tuples(st.sampled_from(range(1001)), st.integers(0, 8), st.sampled_from(MARKS + WORDS))
ROLES = [
    getattr(reading, role) for role in ("edges", "labels", "features", "ids", "positives", "scores")
]


@given(st.sampled_from(sorted(SAMPLES)), st.lists(EDITS, max_size=4))
def test_an_edited_file_is_read_or_refused(name, edits):
    content = SAMPLES[name]
    for place, length, inserted in edits:
        start = place * len(content) // 1000
        content = content[:start] + inserted + content[start + length :]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        for read in ROLES:
            with suppress(DistLPError):
                read(path)


def test_damaged_metadata_is_refused(write):
    book = bytearray(SAMPLES["table.xlsx"])
    book[book.index(b"PK\x01\x02") + 10] = 99  # an unknown method of compression
    table = pa.table(TABLE).replace_schema_metadata({"pandas": "{"})
    for content in (saved(lambda out: pq.write_table(table, out)), bytes(book)):
        with pytest.raises(DistLPError, match="Cannot read"):
            reading.features(write(content))


def test_matrix_market_that_would_crash_its_parser(write):
    cut = SAMPLES["graph.mtx"].removesuffix(b"\n")
    assert reading.edges(write(cut + b" ")) == reading.edges(write(SAMPLES["graph.mtx"]))
    with pytest.raises(DistLPError, match="zero byte"):
        reading.edges(write(cut + b"\0\n"))
