"""Files as people save them, through the command line."""

import csv
import gzip
import io
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import dist_lp
from dist_lp.cli import main
from dist_lp.storage.user_files import upload
from tests.readers.reading import edges
from tests.workloads import fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


@pytest.fixture
def command(capsys):
    """Run a command, and return its exit status and what it printed: on stderr, if it failed."""

    def run(*words):
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        printed = capsys.readouterr()
        return ended.value.code, printed.err if ended.value.code else printed.out

    return run


def fitted(command, *words):
    status, printed = command("fit", *words, "--method", "poisson", "--json")
    assert status == 0, printed
    summary = json.loads(printed)
    for account in summary["inputs"]:
        parts = ("used", "repeated", "self_loops", "skipped")
        assert account["rows"] == sum(account[part] for part in parts)
    return summary


@pytest.mark.parametrize(
    ("name", "labels", "nodes", "used", "repeated"),
    [
        ("karate.mtx", "1,a\n34,b", 34, 78, 0),
        ("ca-GrQc.txt.gz", "3466,a\n937,b", 5242, 14484, 14484),
        ("cora.cites", "35,a\n1033,b", 2708, 5278, 151),
        ("lotr-networks-id-3books.csv", "frod,a\nsaur,b", 73, 1444, 0),
    ],
)
def test_published_graphs(
    command, shared_data, write, tmp_path, name, labels, nodes, used, repeated
):
    inputs = ["--edges", shared_data / "raw" / name, "--labels", write("id,label\n" + labels)]
    summary = fitted(command, tmp_path / "store", *inputs)
    (account,) = [account for account in summary["inputs"] if account["kind"] == "edges"]
    assert (summary["nodes"], account["used"], account["repeated"]) == (nodes, used, repeated)


def test_published_node_tables(command, shared_data, tmp_path):
    raw = shared_data / "raw"
    inputs = ["--edges", raw / "lotr-networks-id-3books.csv", "--labels", raw / "lotr-ontology.csv"]
    assert fitted(command, tmp_path / "lotr", *inputs, "--label-column", "gender")["nodes"] == 75
    assert "\narwe,female,1,given\n" in command("export", tmp_path / "lotr", "-")[1]
    relations = raw / "hongloumeng-relation.txt"
    inputs = ["--edges", relations, "--labels", relations]
    assert "--label-column" in command("fit", tmp_path / "dream", *inputs)[1]
    inputs += ["--label-id-column", 1, "--label-column", 4, "--multi-label"]
    assert fitted(command, tmp_path / "dream", *inputs)["nodes"] == 105


@pytest.mark.parametrize(
    ("name", "advice", "nodes", "classes"),
    [
        ("heart_scale", [], 270, 2),
        ("winequality-red.csv", ["--label-column quality"], 1599, 6),
        ("horse-colic.csv", ["--label-column 24"], 300, 2),
    ],
)
def test_messages_lead_to_a_working_command(
    command, shared_data, tmp_path, name, advice, nodes, classes
):
    path = shared_data / "raw" / name
    words = [tmp_path / "store", "--features", path, "--labels", path]
    for option in advice:
        status, message = command("fit", *words)
        assert status == 2 and option.split()[0] in message
        words += option.split()
    summary = fitted(command, *words)
    assert (summary["nodes"], summary["classes"]) == (nodes, classes)
    if name != "winequality-red.csv":
        assert command("update", tmp_path / "store", "--add-nodes", path)[0] == 0
        assert len(dist_lp.open(tmp_path / "store").ids()) == 2 * nodes


def test_negative_weights_are_refused(command, shared_data, write, tmp_path):
    inputs = ["--edges", shared_data / "raw" / "west0067.mtx", "--labels", write("1,a\n")]
    status, message = command("fit", tmp_path / "store", *inputs)
    assert status == 2 and "row 1, column 8 holds -0.83" in message


def test_files_in_a_bucket(bucket, write):
    for name, content in (("part-0.csv", "1,2\n"), ("part-1.csv", "2,3\n"), ("_SUCCESS", "x")):
        upload(write(content), f"{bucket}/edges/{name}")
    assert edges(f"{bucket}/edges") == edges(f"{bucket}/edges/*.csv") == [(1, 2), (2, 3)]
    assert edges(f"{bucket}/edges/part-1.csv") == [(2, 3)]


def in_random_dialect(rng, headers, rows, path):
    """Write the rows. `headers` has the spellings that each column's header may take."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    delimiter, named = pick(",", ";", "\t", "|", " "), headers[0] == ["id"] or pick(True, False)
    decimal, whole = pick(".", ",") if delimiter in ";\t" else ".", pick("", ".0")
    whole = whole if decimal == "." else ""
    spell = {str: str, int: lambda n: f"{n}{whole}", float: lambda x: repr(x).replace(".", decimal)}
    table = [[spell[type(cell)](cell) for cell in row] for row in rows]
    if named:
        case = pick(str.lower, str.upper, str.title)
        table.insert(0, [case(pick(*spellings)) for spellings in headers])
        table = np.array(table)[:, rng.permutation(len(headers))].tolist()
    quoting, lines = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), []
    gap = delimiter + pick("", " ")
    for row in table:
        cells = io.StringIO()
        csv.writer(cells, delimiter=delimiter, quoting=quoting).writerow(row)
        lines += [cells.getvalue().rstrip().replace(delimiter, gap)]
        lines += pick([], [], [], [], [""], ["# a note, with; marks"])
    lines = pick([], ["# exported today"], ["Survey", ""] if named else []) + lines
    text = pick("", "\ufeff") + pick("\n", "\r\n", "\r").join(lines) + pick("", "\n")
    path.write_bytes(pick(bytes, gzip.compress)(text.encode()))
    return path


@pytest.mark.parametrize("seed", range(24))
def test_a_random_dialect_gives_the_same_model(tmp_path, seed):
    rng = np.random.default_rng(seed)
    names = [f"é{n}" if seed % 2 else 3 * n for n in range(20)]
    known = [(names[n], ["cat", "dog"][n % 2]) for n in range(4)]
    clean = {"labels": dict(known)}
    headers = [["id"], ["label", "class"]]
    saved = {"labels": in_random_dialect(rng, headers, known, tmp_path / "labels")}
    if seed % 4 < 2:
        kind, headers = "edges", [["source", "src", "from"], ["target", "dst", "to"], ["weight"]]
        ends = [(n, (n + step) % 20) for n in range(20) for step in (1, 5)]
        rows = clean[kind] = [(names[a], names[b], rng.random()) for a, b in ends]
    else:
        kind, headers = "features", [["id"], ["a"]]
        rows = [(name, rng.normal()) for name in names]
        clean[kind] = {"id": names, "a": [row[1] for row in rows]}
    saved[kind] = in_random_dialect(rng, headers, rows, tmp_path / kind)
    expected, found = fit_poisson(tmp_path / "a", **clean), fit_poisson(tmp_path / "b", **saved)
    assert found.ids().tolist() == expected.ids().tolist()
    assert_array_equal(found.scores().compute(), expected.scores().compute())


def test_a_text_id_that_looks_like_a_float_names_its_own_node(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "edges": "source,target\n250,250.0\n250.0,250.1\n250.1,V10\n7,8.0\n8.0,250",
        "labels": "id,label\nV10,x",
        "label": "id,label\n250.0,z",
        "float": "id,label\n7.0,y",
        "edge": "source,target\n7,250.0",
        "gone": "id\n8.0",
        "features": "id,a\n250,0\n250.0,1\nV10,2",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    fitted(command, "store", "--edges", "edges", "--labels", "labels")
    for change in (
        "--add-labels label --add-edges edge",
        "--add-labels float --remove-nodes gone",
    ):
        assert command("update", "store", *change.split())[0] == 0
    model = dist_lp.open("store")
    rows = model.predictions().compute().query("status == 'given'")
    assert dict(zip(rows.id, rows.label, strict=True)) == {"250.0": "z", "7": "y", "V10": "x"}
    pairs = {frozenset(pair) for pair in model.edges().compute()[["source", "target"]].to_numpy()}
    assert {pair - {"250.0"} for pair in pairs if "250.0" in pair} == {
        frozenset([node]) for node in ("250", "250.1", "7")
    }
    fitted(command, "rows", "--features", "features", "--labels", "label", "--k", 1)
    assert dist_lp.open("rows").get("250.0")["status"].tolist() == ["given"]


def test_a_byte_that_is_no_text_is_named_by_its_line(command, tmp_path):
    rows = [b"source,target", *(b"%d,%d" % (n, n + 1) for n in range(60_000)), b"caf\xe9,1"]
    (edges := tmp_path / "edges.csv").write_bytes(b"\n".join(rows))
    (labels := tmp_path / "labels.csv").write_text("id,label\n1,x")
    status, printed = command("fit", tmp_path / "store", "--edges", edges, "--labels", labels)
    assert status == 2
    assert "line 60002 cannot be decoded" in printed


def test_the_edges_of_a_two_sided_graph_can_be_given_back(tmp_path):
    given = {"edges": ([1, 1, 2], [1, 2, 2]), "labels": {1: "x"}}
    model = fit_poisson(tmp_path / "store", **given, bipartite=True)
    assert model.remove_edges(model.edges().compute().head(1)).edges == 2


def test_pu_counts_repeated_edges_as_fit_does(tmp_path):
    ring = np.column_stack([np.arange(100), (np.arange(100) + 1) % 100])
    model = dist_lp.fit_pu(tmp_path / "s", edges=ring[[*range(100), 0, 1]], positive_ids=range(20))
    [account] = [account for account in model.info()["inputs"] if account["kind"] == "edges"]
    assert (account["used"], account["repeated"]) == (100, 2)


def test_a_note_counts_all_the_nodes(tmp_path):
    path = ["007", *map(str, range(100))]
    features = pd.DataFrame({"id": [*path[:20], "x"], "a": np.arange(21.0)})
    given = {"edges": (path[:-1], path[1:]), "features": features, "labels": {"1": "x", "9": "y"}}
    notes = dist_lp.fit(tmp_path / "store", **given, method="poisson").info()["notes"]
    assert "81 nodes of the edges have no row in the features." in notes


@pytest.mark.parametrize(
    "inputs",
    [
        "--edges words",
        "--edges words --bipartite",
        "--edges floats --features features",
        "--edges floats --nodes nodes",
    ],
)
def test_ids_like_floats_are_names_if_another_input_has_them(
    command, tmp_path, monkeypatch, inputs
):
    monkeypatch.chdir(tmp_path)
    files = {
        "words": "source,target\n250.0,250.1\n250.1,401.0\n401.0,V1",
        "floats": "source,target\n250.0,401.0",
        "features": "id,a\n250.0,0\n401.0,1\n250.1,2",
        "nodes": "id\n250.0\n401.0\n250.1",
        "labels": "id,label\n250.0,a\n401.0,b",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    nodes = fitted(command, "store", *inputs.split(), "--labels", "labels")["nodes"]
    assert command("update", "store", "--add-labels", "labels", "--add-edges", "floats")[0] == 0
    rows = dist_lp.open("store").predictions().compute()
    assert len(rows) == nodes
    assert rows.query("status == 'given'")["id"].tolist() == ["250.0", "401.0"]


def test_an_end_of_a_two_sided_edge_stays_on_its_side(tmp_path):
    ends = ["u", "web", "target:kids"], ["source:web", "f", "f"]
    model = fit_poisson(tmp_path / "store", edges=ends, labels={"u": "x"}, bipartite=True)
    assert model.info().nodes == 5


def test_recompute_says_that_a_flag_is_for_the_other_kind_of_store(command, tmp_path):
    fit_poisson(tmp_path / "store", edges=([1], [2]), labels={1: "x"})
    status, printed = command("recompute", tmp_path / "store", "--prior", 0.3)
    assert status == 2
    assert "--prior is not for a store made by `dist-lp fit`" in printed
