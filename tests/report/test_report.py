"""The HTML report, read back as a tree and compared with the exports."""

import re
from html.parser import HTMLParser
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs

import dist_lp
from tests.workloads import exit_status, fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")

X, TRUTH = make_blobs(300, centers=3, cluster_std=3, random_state=0)
LABELS = {row: "abc"[TRUTH[row]] for row in range(30)}
PATH = pd.DataFrame({"source": list("abce"), "target": list("bcdf")})


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.builder, self.source = TreeBuilder(), path.read_text(encoding="utf-8")
        self.feed(self.source.strip())
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag == "meta":
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def part(self, name):
        return self.root.find(f".//*[@id='{name}']")

    def text(self, name):
        return " ".join(self.part(name).itertext())

    def rows(self, name):
        rows = self.part(name).iterfind(".//tbody/tr")
        return [["".join(cell.itertext()) for cell in row] for row in rows]

    def counts(self, name, column):
        return {row[0]: int(row[column].replace(",", "")) for row in self.rows(name)}

    def tips(self, name):
        return [title.text for title in self.part(name).iterfind(".//rect/title")]


@pytest.fixture
def report(tmp_path):
    """Write a model's page, and check that it is whole and needs nothing else."""

    def report(model):
        model.report(tmp_path / "out.html")
        page = Page(tmp_path / "out.html")
        for element in page.root.iter():
            assert element.tag not in ("script", "link", "img", "iframe")
            assert not any(re.match("on|src|href", name) for name in element.attrib)
        assert not re.search(r"url\(|@import|\b(nan|inf|None)\b", page.source)
        return page

    return report


def assert_agrees(page, model):
    rows = model.predictions().compute()
    for name, column, field in (("statuses", 1, "status"), ("classes", 2, "label")):
        shown = {key: count for key, count in page.counts(name, column).items() if count}
        assert shown == rows[field].value_counts().to_dict()
    predicted = rows[rows["status"] == "predicted"]["confidence"]
    bins = np.histogram(predicted.astype(float), np.arange(21) / 20)[0]
    assert [int(tip.split()[-1]) for tip in page.tips("confidence")] == bins[bins > 0].tolist()


@pytest.mark.parametrize(
    "options",
    [
        {"block_rows": 64},
        {"method": "harmonic"},
        {"keep_top": 2},
        {"prior_scores": np.eye(3)[TRUTH]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_counts_are_those_of_the_export(tmp_path, report, options):
    model = fit_poisson(tmp_path / "store", features=X, labels=LABELS, **options)
    assert_agrees(report(model), model)
    model.update(remove_nodes=list(range(25, 60)), add_labels={70: "d"})
    assert_agrees(report(model), model)


def test_borders_are_shares_of_the_edge_weight(tmp_path, report, executor):
    model = fit_poisson(tmp_path / "store", features=X, labels=LABELS, block_rows=64)
    members = pd.get_dummies(model.predictions().compute()["label"]).astype(float)
    between = members.T @ model.graph().toarray() @ members.to_numpy()
    shares = 100 * between.div(between.sum(axis=1), axis=0)
    tips = [re.fullmatch(r"(.) to (.): [<>]?(.*)%", tip) for tip in report(model).tips("borders")]
    assert len(tips) == 9
    for tip in tips:
        assert float(tip[3]) == pytest.approx(shares["abc".index(tip[2])][tip[1]], abs=0.11)


def test_each_class_has_its_precision_and_recall(tmp_path, report):
    model = fit_poisson(tmp_path / "store", features=X, labels=LABELS)
    shown = {row[0]: (row[2], row[4]) for row in report(model).rows("figures")}
    found = model.evaluate(folds=5).classes
    assert shown == {c["label"]: (f"{c['precision']:.0%}", f"{c['recall']:.0%}") for c in found}


def test_changes_since_the_version_before(tmp_path, report):
    model = dist_lp.fit(tmp_path / "store", edges=PATH, labels={"a": "x", "d": "y"}, method="zhou")
    assert "first version" in report(model).text("changes")
    model.add_labels({"e": "x"})
    assert report(model).rows("changes") == [["no label", "x", "2", "e"]]
    model.recompute(alpha=0.5)
    assert "0.99 → 0.5" in report(model).text("changes")
    model.rollback(1)
    page = report(model)
    assert "restores version 1" in page.text("changes")
    assert page.rows("changes") == [["x", "no label", "2", "e"]]
    assert_agrees(page, model)
    model.gc(keep=1, grace_hours=0, force=True)
    assert "removed by gc" in report(model).text("changes")


def test_a_missed_tolerance_shows(tmp_path, report):
    model = fit_poisson(tmp_path / "store", features=X, labels=LABELS, max_sweeps=3)
    assert "missed" in report(model).text("convergence")


def test_one_class_and_nothing_to_predict(tmp_path, report):
    model = fit_poisson(tmp_path / "store", edges=PATH, labels=dict.fromkeys("abcdef", 7))
    page = report(model)
    assert page.counts("classes", 2) == {"7": 6}
    assert "No label was predicted" in page.text("confidence")


@pytest.mark.parametrize("keep_top", [None, 1])
def test_several_labels_on_a_node(tmp_path, report, keep_top):
    labels, options = (
        [("a", "x"), ("a", "y"), ("d", "z")],
        {"multi_label": True, "keep_top": keep_top},
    )
    model = fit_poisson(tmp_path / "store", edges=PATH, labels=labels, **options)
    assert report(model).counts("statuses", 1) == {"given": 2, "predicted": 2, "unreached": 2}
    model.add_labels({"e": "z"})
    page = report(model)
    assert sum(page.counts("classes", 2).values()) == 6
    assert ["no label", "z", "2", "e"] in page.rows("changes")


def test_thousands_of_classes_make_a_small_page(tmp_path, report):
    ring = np.column_stack([np.arange(4000), np.roll(np.arange(4000), 1)])
    labels = {2 * number: number for number in range(2000)}
    page = report(fit_poisson(tmp_path / "store", edges=ring, labels=labels, keep_top=2, alpha=0.2))
    counts = page.counts("classes", 2)
    assert len(counts) == 21 and "1,980 more" in counts and sum(counts.values()) == 4000
    assert len(page.source) < 150_000


@pytest.mark.parametrize("method", ["auto", "ot", "knn", "gw"])
def test_pu_stores(tmp_path, report, method):
    fit_poisson(tmp_path / "store", edges=PATH, labels={"a": "x"})
    known = X[:90][TRUTH[:90] == 0]
    inputs = {"positives": known, "unlabelled": X[200:], "method": method}
    model = dist_lp.fit_pu(tmp_path / "store", **inputs, prior=0.3)
    page, found = report(model), model.predictions().compute()["label"].sum()
    assert list(page.counts("classes", 2).values()) == [len(known), found, 100 - found]
    assert "another kind of model" in page.text("changes")
    model.recompute(prior=0.4)
    assert sum(int(row[2]) for row in report(model).rows("changes")) == len(model.diff(2)) > 0


def test_users_text_stays_text(tmp_path, report):
    names = ["<script>alert(1)</script>", '"><img src=x onerror=y>', "</title>&amp;猫"]
    edges = pd.DataFrame({"source": names, "target": ["<b>", "<i>", "\u202e\x1b[31m"]})
    model = fit_poisson(tmp_path / "<img>", edges=edges, labels={names[0]: names[0]})
    model.add_labels({name: name for name in [*names, "\u202e\x1b[31m"]})
    page = report(model)
    assert set(page.counts("classes", 2)) == {*names, r"\u202e\x1b[31m"}
    assert page.root.find("head/title").text == "<img>, version 2"
    assert not {"\u202e", "\x1b"} & set(page.source)


def test_the_command(tmp_path, capfd):
    store, out = tmp_path / "store", tmp_path / "new" / "page.html"
    fit_poisson(store, edges=PATH, labels={"a": "x"}).add_labels({"e": "y"})
    assert exit_status("report", store, out, "--at", 1) == 0
    assert Page(out).counts("classes", 2) == {"x": 4}
    assert exit_status("report", store, tmp_path / "labels.csv") == 2
    assert "ends in .html" in capfd.readouterr().err


def test_a_job_keeps_its_report_current(tmp_path):
    job, out = tmp_path / "job.toml", tmp_path / "out" / "report.html"
    job.write_text(
        'store = "store"\n[inputs]\nedges = "edges.csv"\nlabels = "labels.csv"\n'
        '[export]\nreport = "out/report.html"\n'
    )
    PATH.to_csv(tmp_path / "edges.csv", index=False)
    for labels, counts in (("a,x", {"x": 4}), ("a,x\ne,y", {"x": 4, "y": 2})):
        (tmp_path / "labels.csv").write_text(f"id,label\n{labels}\n")
        assert exit_status("run", job) == 0
        assert Page(out).counts("classes", 2) == counts
    written = out.read_bytes()
    out.unlink()
    assert exit_status("run", job) == 0
    assert out.read_bytes() == written


def test_texts_are_quoted_only_on_request(tmp_path, report):
    table = pd.DataFrame({"text": [f"secret <b> {w}" for w in ["red apple", "blue car"] * 6]})
    options = {"text_column": "text", "embedder": "tfidf", "method": "zhou"}
    model = fit_poisson(tmp_path / "store", features=table, labels={0: "x"}, **options)
    model.add_labels({1: "y"})
    assert "secret" not in report(model).source
    assert exit_status("report", tmp_path / "store", tmp_path / "texts.html", "--texts") == 0
    page = Page(tmp_path / "texts.html")
    assert "secret <b>" in page.text("changes")
    assert "secret <b>" in page.text("review")
