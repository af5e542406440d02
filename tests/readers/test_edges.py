import bisect
import io
import os
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from dist_lp.errors import InputError, MemoryBudgetError
from dist_lp.ids import as_ids, from_texts, text_buffers
from dist_lp.kernels.texts import search_texts
from dist_lp.readers.row_values import RowIds
from dist_lp.readers.sources import fingerprint
from tests.readers.reading import edge_list, edges, reader

TEXTS = st.text("a\0é", max_size=12)
PAIRS = [(5, 2), (2, 9), (9, 7)]
FRAME = pd.DataFrame(PAIRS, columns=["source", "target"])
MARKET = "%%MatrixMarket matrix coordinate real symmetric\n% note\n4 4 3\n2 1 0.5\n3 2 2\n3 3 1\n"


@pytest.mark.parametrize(
    "source",
    [
        PAIRS,
        iter(PAIRS),
        np.array(PAIRS),
        np.array(PAIRS, float),
        FRAME,
        FRAME.set_axis([7, 3, 1]),
        FRAME.set_index(["source", "target"]),
        pd.DataFrame(PAIRS),
        FRAME.to_dict("list"),
        dd.from_pandas(FRAME, 2),
    ],
)
def test_python_sources(source):
    assert edges(source) == PAIRS


@pytest.mark.parametrize(
    "spell",
    [int, lambda n: 3 * n, lambda n: (n - 9) * 2**40, lambda n: f"node {n}é"],
    ids=["dense", "gaps", "large", "text"],
)
@pytest.mark.parametrize("memory", [2**21, 2**28], ids=["spilled", "held"])
def test_many_edges_come_back_exactly(tmp_path, spell, memory):
    rng = np.random.default_rng(0)
    rows = [(spell(a), spell(b), w) for a, b, w in rng.integers(0, 9000, (70_000, 3)).tolist()]
    pd.DataFrame(rows, columns=["src", "dst", "weight"]).to_parquet(tmp_path / "edges")
    with reader(memory) as opened:
        found = opened.edges(tmp_path / "edges")
        assert edge_list(found) == edge_list(found) == [r for r in rows if r[0] != r[1] and r[2]]
        assert found.ids.to_pylist() == sorted({end for row in rows for end in row[:2]})


@given(st.sets(TEXTS, min_size=1), st.lists(TEXTS, min_size=1), st.sampled_from(["", "user_"]))
def test_texts_are_searched_bytewise(cuts, texts, prefix):
    cuts = sorted((prefix + cut).encode() for cut in cuts)
    texts += [prefix + text for text in texts]
    buffers = (text_buffers(from_texts(own)) for own in ([cut.decode() for cut in cuts], texts))
    found = search_texts(*next(buffers), *next(buffers))
    assert found.tolist() == [bisect.bisect_right(cuts, text.encode()) for text in texts]


def test_a_hub_and_sorted_rows_are_numbered_like_any_others(tmp_path):
    rows = [("hub", f"https://example.org/{n:06}") for n in range(60_000)]
    pd.DataFrame(rows, columns=["source", "target"]).to_csv(tmp_path / "star.csv", index=False)
    with reader(2**21) as opened:
        found = opened.edges(tmp_path / "star.csv")
        assert edge_list(found) == rows and len(found.id_starts) > 3
        assert found.ids.to_pylist() == [target for _, target in rows] + ["hub"]


def test_the_first_fault_of_many_partitions_is_reported(write):
    lines = [f"{n},{n + 1},1" for n in range(100_000)]
    lines[50_000], lines[90_000] = "1,2,-1", "3,4,-2"
    with pytest.raises(InputError, match="line 50002"), reader(2**21) as opened:
        opened.edges(write("source,target,weight\n" + "\n".join(lines)))


def test_nodes_without_edges_are_nodes():
    with reader() as opened:
        found = opened.edges(
            [(1, 2, 1), (3, 3, 1), (4, 1, 0)], extra_ids=[RowIds.of(as_ids(["9", "2"]))]
        )
        assert found.ids.to_pylist() == [1, 2, 3, 4, 9]
        found = opened.edges([(1, 7)], extra_ids=[RowIds.of(as_ids(["007", "7", "007"]))])
        assert (found.ids.to_pylist(), edge_list(found)) == (["1", "7", "007"], [("1", "7")])


def test_adjacency_matrices(tmp_path):
    square = np.array([[0, 2, 0], [2, 0, 0], [0, 0, 0]])
    sp.save_npz(tmp_path / "graph.npz", sp.csc_array(square))
    for source in (square, sp.lil_matrix(square), tmp_path / "graph.npz"):
        with reader() as opened:
            found = opened.edges(source)
            assert edge_list(found) == [(0, 1, 2), (1, 0, 2)]
            assert len(found.ids) == 3
    with pytest.raises(InputError, match="transpose"):
        edges(np.ones((4, 5)))
    with pytest.raises(InputError, match="row 0, column 1 holds -2"):
        edges(sp.csr_array(-square))


def test_matrix_market_counts_from_one_unless_the_labels_cannot(write):
    with reader() as opened:
        found = opened.edges(write(MARKET), extra_ids=[RowIds.of(as_ids([1, 4]))])
        assert edge_list(found) == [(2, 1, 0.5), (3, 2, 2)]
        assert (len(found.ids), opened.accounts[0].rows) == (4, 3)
        assert edge_list(opened.edges(write(MARKET), extra_ids=[RowIds.of(as_ids([0]))]))[0] == (
            1,
            0,
            0.5,
        )


@pytest.mark.parametrize("size", ["4 4 99999999999", "2000000000 2000000000 3", "4 4 5", "2 2 3"])
def test_a_false_matrix_market_header_is_refused(write, size):
    with pytest.raises((InputError, MemoryBudgetError)):
        edges(write(MARKET.replace("4 4 3", size)))


def test_folders_and_globs(write, tmp_path):
    write("source,target\n5,2\n", "my [1] data/part-1.csv")
    write("Target,Source\n9,2\n", "my [1] data/part-2.csv")
    write("9,7\n", "my [1] data/part-10.csv")
    for name in ("part-3.csv", "_SUCCESS", ".part-1.csv.crc", "_temporary/part-4.csv"):
        write("" if name == "part-3.csv" else "8,8,8", f"my [1] data/{name}")
    assert edges(tmp_path / "my [1] data") == edges(str(tmp_path / "my*/part-*.csv")) == PAIRS
    write("id,label\n1,2\n", "my [1] data/zlabels.csv")
    with pytest.raises(InputError, match=r"zlabels\.csv does not have the columns"):
        edges(tmp_path / "my [1] data")
    with pytest.raises(InputError, match="no file"):
        edges(tmp_path / "absent.csv")


def test_relative_paths_and_marked_names(write, tmp_path, monkeypatch):
    write("5,2\n", "_data/_edges.csv")
    write("5,2\n", "_data/edges.csv")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    assert edges("../_data/_edges.csv") == edges("../_data") == edges("../_data/e*") == [(5, 2)]


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"5 2\n")))
    assert edges("-") == [(5, 2)]


def test_the_fingerprint_follows_the_files(write):
    path = write("1,2\n")
    first = fingerprint(path.parent)
    write("", "_SUCCESS")
    assert fingerprint(path.parent) == first
    os.utime(path, ns=(1, 1))
    assert fingerprint(path.parent) != first
    assert fingerprint(PAIRS) is None


@pytest.mark.parametrize("header", ["user,target", "user,film"])
def test_a_target_that_alone_is_named_stays_the_target(write, header):
    options = {} if "target" in header else {"target_column": "film"}
    found = edges(write(f"{header}\n1,2\n"), bipartite=True, **options)
    assert found == [("source:1", "target:2")]


def test_a_refusal_lists_every_column_that_is_not_there(write):
    with pytest.raises(InputError, match=r"(?s)'a' for --source-column.*'w' for --weight-column"):
        edges(write("source,target\n1,2\n"), source_column="a", weight_column="w")


def test_an_amount_in_another_unit_is_refused(write):
    rows = "".join(f"{n},{n + 1},${n}.50\n" for n in range(40))
    with reader() as opened, pytest.raises(InputError, match=r"line 42.*not a number in \$"):
        opened.edges(write(f"source,target,amount\n{rows}1,3,1.2k\n"))
