"""No output loses a person's labels or an input, or shows more than its sources."""

import csv
import gzip
import json
import os
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dist_lp
from dist_lp.errors import OptionError
from dist_lp.ids import from_texts
from dist_lp.readers.escaping import escaped_ids, unescaped
from dist_lp.storage.files import open_files
from tests.workloads import exit_status, fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

EDGES, LABELS = "source,target\na,b\nb,c\nc,d\nd,e\n", "id,label\na,x\ne,y\n"
FILLED = "id,label,guess1,confidence\nb,x,x,0.9\nc,,x,0.5\n"


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("parts", "sub"):
        os.mkdir(folder)
    Path("e.csv").write_text(EDGES)
    for name in ("l.csv", "parts/a.csv"):
        Path(name).write_text(LABELS)


def fit(labels="l.csv", edges="e.csv"):
    return dist_lp.fit("store", edges=edges, labels=labels, method="zhou")


def saved_sheets():
    """Write one filled sheet in many forms, and return their names."""
    Path("plain.csv").write_text(FILLED)
    Path("german.csv").write_text(FILLED.replace(",", ";").replace(".", ","), "utf-8-sig")
    Path("bare.csv").write_text("id,label\nb,x\n")
    Path("packed.csv.gz").write_bytes(gzip.compress(FILLED.encode()))
    pd.read_csv("plain.csv").to_parquet("table.parquet")
    pd.read_csv("plain.csv").to_json("lines.jsonl", orient="records", lines=True)
    book = openpyxl.Workbook()
    for row in csv.reader(FILLED.splitlines()):
        book.active.append(row)
    book.save("book.csv")
    return sorted(set(os.listdir()) - {"e.csv", "l.csv", "parts", "sub", "store"})


def test_a_filled_sheet_stays_until_the_store_has_its_labels():
    model, names = fit(), saved_sheets()
    for name in names:
        before = Path(name).read_bytes()
        with pytest.raises(OptionError, match="lacks, on 1 of"):
            model.suggest(out=name)
        for options in ({}, {"review": 2}):
            with pytest.raises(OptionError, match="lacks, on 1 of"):
                model.export(name, **options)
        with pytest.raises(OptionError, match="lacks, on 1 of"):
            model._diff(1, 1, name)
        assert Path(name).read_bytes() == before
    model.update(add_labels="plain.csv")
    for name in names * 2:
        assert model.suggest(out=name).out == name


def test_another_label_an_unknown_id_and_an_unreadable_sheet_are_kept_unless_forced(capsys):
    fit()
    for row in ("a,y,x", "zz,x,x", "b,x,x\n,y,x"):
        Path("sheet.csv").write_text(content := f"id,label,guess1\n{row}\n")
        assert exit_status("suggest", "store", "--out", "sheet.csv") == 2
        assert exit_status("export", "store", "sheet.csv") == 2
        assert "--force" in capsys.readouterr().err
        assert Path("sheet.csv").read_text() == content
        assert exit_status("suggest", "store", "--out", "sheet.csv", "--force") == 0
    Path("wide.tsv").write_text(FILLED.replace(",", "\t"), "utf-16")
    assert exit_status("export", "store", "wide.tsv") == 2
    assert exit_status("export", "store", "l.csv", "--force") == 0


def test_a_sheet_in_a_bucket(bucket):
    model, out = fit(), f"{bucket}/sheet.csv"
    for _ in range(2):
        model.suggest(out=out)
    open_files(bucket).write("sheet.csv", [FILLED.encode()])
    with pytest.raises(OptionError, match="lacks"):
        model.suggest(out=out)


def test_a_job_keeps_off_its_inputs_and_a_sheet():
    Path("sheet.csv").write_text(FILLED)
    job = 'store = "store"\n[inputs]\nedges = "e.csv"\nlabels = "parts"\n[export]\n'
    for out in ("parts/out.csv", "e.csv", "sheet.csv"):
        Path("job.toml").write_text(f'{job}path = "{out}"')
        assert exit_status("run", "job.toml") == 2
    assert os.listdir("parts") == ["a.csv"]
    assert (Path("e.csv").read_text(), Path("sheet.csv").read_text()) == (EDGES, FILLED)


@pytest.mark.parametrize(
    ("labels", "refused", "allowed"),
    [
        ("l.csv", ["../l.csv", "link.csv"], ["l.csv", "../parts/b.csv"]),
        ("parts", ["../parts/a.csv", "../parts/b/", "../l.csv", "door/b.csv"], ["../parts.csv"]),
        ("parts/*.csv", ["../parts/a.csv", "door/b.csv", "../l.csv"], ["../parts/b.parquet"]),
    ],
)
def test_no_output_lands_on_an_input_wherever_it_is_run(labels, refused, allowed):
    os.symlink("../l.csv", "sub/link.csv")
    os.symlink("../parts", "sub/door")
    os.symlink("../l.csv", "parts/linked.csv")
    fit(labels)
    os.chdir("sub")
    for out in refused:
        assert exit_status("export", "../store", out) == 2
        assert exit_status("suggest", "../store", "--out", out) == 2
        assert exit_status("diff", "../store", 1, 1, "--out", out) == 2
    assert exit_status("report", "../store", "door/page.html") == (2 if labels == "parts" else 0)
    for out in allowed * 2:
        assert exit_status("export", "../store", out) == 0
    assert Path("../l.csv").read_text() == Path("../parts/a.csv").read_text() == LABELS
    assert exit_status("export", "../store", "door/c.csv", "--join", "../parts") == 2


def test_an_output_is_no_more_readable_than_its_sources():
    def mode(name):
        return os.stat(name).st_mode & 0o777

    model, umask = fit(), os.umask(0o022)
    try:
        os.chmod("store", 0o755)
        model.export("open.csv")
        os.chmod("parts/a.csv", 0o600)
        model.export("joined.csv", join="parts")
        assert (mode("open.csv"), mode("joined.csv")) == (0o644, 0o600)
        os.chmod("store", 0o700)
        for name in ("open.csv", "out/", "out.zarr"):
            model.export(name)
        model.report("page.html")
        model.suggest(out="sheet.csv")
    finally:
        os.umask(umask)
    assert {mode(n) for n in ("open.csv", "page.html", "sheet.csv", "out/_SUCCESS")} == {0o600}
    assert mode("out") == mode("out.zarr") == 0o700


@given(st.lists(st.text("'=@-+ \t\r\n01.e/x␍", min_size=1, max_size=6) | st.text(min_size=1)))
def test_escaping_is_undone(texts):
    assert unescaped(escaped_ids(from_texts(texts))).to_pylist() == texts


IDS = ["=x", "'=x", "''=x", "a\rb", "a\nb", "a\r\nb", "x", "@al", "-5", "'tis", 'a"b']
IDS += ["0054", "54", "123456789012345", "1e5", "1.10", "1.1", "3-4", "TRUE", "MARCH1", "NA", "#1"]


@pytest.mark.parametrize("name", ["sheet.csv", "sheet.tsv", "sheet.jsonl", "sheet.parquet"])
def test_every_id_survives_a_sheet(name):
    model = fit({"hub": "first"}, (["hub"] * len(IDS), IDS))
    listed = model.suggest(count=99, out=name).ids
    labels = [f"class{IDS.index(node)}" for node in listed]
    if name.endswith("sv"):
        separator = "," if name.endswith("csv") else "\t"
        with open(name, newline="") as file:
            header, *rows = csv.reader(file, delimiter=separator)
        assert {"'0054", "'123456789012345", "'1e5", "'3-4", "54"} < {row[0] for row in rows}
        with open(name, "w", newline="") as file:
            filled = ([row[0], label, *row[2:]] for row, label in zip(rows, labels, strict=True))
            csv.writer(file, delimiter=separator).writerows([header, *filled])
    elif name.endswith("jsonl"):
        rows = zip(map(json.loads, Path(name).read_text().splitlines()), labels, strict=True)
        Path(name).write_text("".join(json.dumps(r | {"label": own}) + "\n" for r, own in rows))
    else:
        pd.read_parquet(name).assign(label=labels).to_parquet(name)
    model.update(add_labels=name)
    assert list(model.get(IDS)["label"]) == [f"class{number}" for number in range(len(IDS))]


def test_a_table_without_ids_is_joined_as_it_was_fitted():
    texts = [f"{word} number {n}" for n in range(6) for word in ("red apple", "blue car")]
    pd.DataFrame({"text": texts, "label": ["a", "b"] + [None] * 10}).to_csv("t.csv", index=False)
    options = {"text_column": "text", "embedder": "tfidf", "method": "zhou"}
    fit_poisson("store", features="t.csv", labels="t.csv", **options).export("o.csv", join="t.csv")
    assert list(pd.read_csv("o.csv")["text"]) == texts


@pytest.mark.parametrize(
    ("options", "labels", "written"),
    [
        ({"numeric": True}, {"a": 1.0, "e": 9.0}, "2,1"),
        ({"multi_label": True}, {"a": "x", "e": "y"}, "x"),
        ({"bipartite": True}, {"a": "x", "d": "y"}, "y"),
    ],
)
def test_a_round_of_labelling_in_every_kind_of_store(options, labels, written):
    model = fit_poisson("store", edges="e.csv", labels=labels, **options)
    model.suggest(count=2, out="sheet.csv")
    pd.read_csv("sheet.csv").assign(label=written).to_csv("sheet.csv", sep=";", index=False)
    with pytest.raises(OptionError, match="lacks, on 2 of"):
        model.suggest(out="sheet.csv")
    model.update(add_labels="sheet.csv")
    model.suggest(out="sheet.csv")
    assert pd.read_csv("sheet.csv")["label"].isna().all()


@pytest.mark.parametrize("marks", [["1", "0"], ["0", "0"], ["yes", "no"], ["x", ""]])
def test_a_sheet_of_positives_may_go_once_the_store_has_its_marks(marks):
    model = dist_lp.fit_pu("store", edges="e.csv", positive_ids=["a"], prior=0.3)
    for _ in range(2):
        model.suggest(count=2, out="sheet.csv")
    pd.read_csv("sheet.csv").assign(label=marks).to_csv("sheet.csv", index=False)
    with pytest.raises(OptionError, match="lacks"):
        model.suggest(out="sheet.csv")
    model.update(add_labels="sheet.csv")
    model.suggest(out="sheet.csv")
    assert pd.read_csv("sheet.csv")["label"].isna().all()


def test_every_input_of_every_version_is_kept(monkeypatch):
    monkeypatch.setattr("dist_lp.export.guard._RECENT_VERSIONS", 1)
    Path("more.csv").write_text("source,target\ne,f\n")
    Path("prior.csv").write_text("id,x,y\nb,0.5,0.5\n")
    model = fit()
    model.update(add_edges="more.csv")
    model.recompute(prior_scores="prior.csv")
    model.update(add_labels={"b": "x"})
    for name in ("more.csv", "prior.csv"):
        with pytest.raises(OptionError, match="holds this store's"):
            model.export(name)


def test_labels_that_cannot_be_matched_to_nodes_are_kept():
    Path("by_text.csv").write_text("text,label\nmy card is lost,x\n")
    with pytest.raises(OptionError, match="--force"):
        fit().export("by_text.csv")
