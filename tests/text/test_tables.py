"""Tables with texts, through every operation. Most use tfidf, which shares the path of a model."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

import dist_lp
from dist_lp.config.resources import Resources
from dist_lp.errors import InputError, OptionError
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job
from dist_lp.text import tfidf
from dist_lp.text.weighing import SHARE
from tests.text.tickets import accuracy, stored_rows, tickets

TFIDF = {"text_column": "text", "embedder": "tfidf"}
TABLE, TOPICS = tickets(150)
FEW = TOPICS[:15].to_dict()
pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.errors.DistLPWarning")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def model(store):
    return dist_lp.fit(store, features=TABLE, labels=FEW, **TFIDF)


def test_only_new_or_changed_texts_are_embedded(store):
    model = dist_lp.fit(store, features=TABLE, labels=FEW, **TFIDF)
    before, (more, topics) = stored_rows(store), tickets(12, 150)
    assert model.info()["embedded"] == 150
    assert accuracy(model, TOPICS) > 0.9
    assert model.update(add_labels={"t20": "shipping"})["embedded"] == 0
    assert model.predict(more).label.tolist() == topics.tolist()
    assert model.update(add_nodes=more)["embedded"] == 12
    assert accuracy(model, topics) == 1
    edited = pd.DataFrame({"id": ["t30", "t31"], "text": [TABLE.text[30], TABLE.text[32]]})
    assert model.update(remove_nodes=["t30", "t31", "t33"], add_nodes=edited)["embedded"] == 0
    assert model.recompute(k=8)["embedded"] == 0
    after = stored_rows(store)
    np.testing.assert_array_equal(after.loc[["t0", "t30", "t31"]], before.loc[["t0", "t30", "t32"]])
    assert model.explain("t31")["text"] == TABLE.text[32]
    assert model.explain("t160")["text"] == more.text[10]
    assert not model.verify()["faults"]


def test_a_job_embeds_what_changed_and_refits_for_another_embedder(tmp_path, store, request):
    def run(table, embedder='embedder = "tfidf"'):
        table.to_csv(tmp_path / "tickets.csv", index=False)
        (tmp_path / "job.toml").write_text(
            'store = "store"\n[inputs]\nfeatures = "tickets.csv"\nlabels = "few.csv"\n'
            f'[options]\ntext_column = "text"\n{embedder}'
        )
        record = run_job(read_job(tmp_path / "job.toml", Resources()))
        return record["action"], record.get("embedded"), record.get("changes", {})

    TOPICS[:15].rename("label").rename_axis("id").to_csv(tmp_path / "few.csv")
    table = TABLE.assign(price=np.arange(150) % 7 / 10)
    assert run(table)[:2] == ("fit", 150)
    assert run(table[::-1])[0] == "none"
    table.loc[40, "text"], table.loc[41, "price"] = "Where is my parcel?", 0.25
    table = pd.concat([table.drop(50), tickets(2, 150)[0].assign(price=0.5)])
    action, embedded, changes = run(table)
    assert (action, embedded) == ("update", 3)
    assert (changes["nodes_added"], changes["nodes_removed"]) == (4, 3)
    assert dist_lp.open(store).explain("t40")["text"] == "Where is my parcel?"
    request.getfixturevalue("default")  # the rest needs the hub
    assert run(table, "")[:2] == ("fit", 151)


def test_a_killed_fit_goes_on_from_its_last_part(tmp_path, store):
    table, topics = tickets(1300)
    table.to_csv(tmp_path / "tickets.csv", index=False)
    topics[:15].rename("label").rename_axis("id").to_csv(tmp_path / "few.csv")
    inputs = {"features": tmp_path / "tickets.csv", "labels": tmp_path / "few.csv", **TFIDF}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in inputs.items()]
    victim = [sys.executable, Path(__file__).parents[1] / "victim.py", "SIGKILL"]
    command = [*victim, "embed", "3", "fit", store, *flags, "--workers=1"]
    assert subprocess.run(command, start_new_session=True, capture_output=True).returncode == -9
    assert dist_lp.fit(store, **inputs).info()["embedded"] == 1300 - 1024
    assert not list(store.glob("resume/*.json"))
    dist_lp.fit(tmp_path / "fresh", **inputs)
    pd.testing.assert_frame_equal(stored_rows(store), stored_rows(tmp_path / "fresh"))


def test_numbers_and_categories_neither_swamp_a_text_nor_vanish(store):
    random = np.random.default_rng(0)
    table = TABLE.assign(cents=1e6 * random.normal(size=150), desk=random.choice(list("abcd"), 150))
    model = dist_lp.fit(store, features=table, labels=FEW, categorical="desk", **TFIDF)
    squares = (stored_rows(store) ** 2).mean().to_numpy()
    groups = [squares[0], squares[1:5].sum(), squares[5:].sum()]
    np.testing.assert_allclose(groups, [SHARE, SHARE, 1], rtol=1e-3)
    assert accuracy(model, TOPICS) > 0.85
    # Where every text is the same, the number must decide.
    table = table.assign(text="Hello", cents=np.arange(150) % 3 + random.normal(size=150) / 20)
    model = dist_lp.fit(store, features=table, labels=FEW, drop_columns="desk", **TFIDF)
    assert accuracy(model, TOPICS) == 1
    assert model.predict(table[:6][["cents", "text", "id"]]).label.tolist() == TOPICS[:6].tolist()


@pytest.mark.parametrize("own_table", [False, True])
def test_pu_finds_a_topic(store, own_table):
    known = TOPICS.index[TOPICS == "login"][:20]
    is_known = TABLE.id.isin(known)
    inputs = {"features": TABLE, "positive_ids": known.tolist()}
    if own_table:
        inputs = {"positives": TABLE[is_known], "unlabelled": TABLE[~is_known]}
    model = dist_lp.fit_pu(store, **inputs, prior=30 / 130, **TFIDF)
    assert model.info()["embedded"] == 150
    assert model.recompute()["embedded"] == 0
    found = model.predictions().compute().set_index("id").label
    assert (TOPICS[found.index[found == 1]] == "login").mean() > 0.8
    more, topics = tickets(30, 150)
    assert roc_auc_score(topics == "login", model.predict(more).score) > 0.9


def test_texts_as_users_save_them_give_the_same_vectors(tmp_path, store):
    odd = ['a, b; "c"\nand a second line', "007", "NA", "null", "1e3", "日本語のテキスト", "# note"]
    table = TABLE.copy()
    table.loc[[0, *range(20, 26)], "text"] = odd
    table.to_csv(tmp_path / "a.csv", index=False, sep=";", encoding="utf-8-sig")
    table.to_csv(tmp_path / "b.csv.gz", index=False, lineterminator="\r\n")
    table.to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    table.astype({"text": "category"}).to_parquet(tmp_path / "d.parquet")
    dist_lp.fit(store, features=table, labels=FEW, **TFIDF)
    wanted = stored_rows(store)
    assert (wanted**2).sum(axis=1).min() > 0.99
    for name in ("a.csv", "b.csv.gz", "c.jsonl", "d.parquet"):
        dist_lp.fit(store, features=tmp_path / name, labels=FEW, **TFIDF)
        pd.testing.assert_frame_equal(stored_rows(store), wanted)


def test_a_lone_column_of_texts_keeps_every_row(tmp_path, store):
    texts = TABLE.text.str.replace(",", "").tolist()
    texts[20:24] = ["# A heading", "", "% of my bill", "one, two\nthree; four " * 50_000]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "a.csv", index=False)
    pd.DataFrame({"text": texts, "n": 1}).to_csv(tmp_path / "b.csv", index=False, sep=";")
    labels = dict(enumerate(TOPICS[:15]))
    model = dist_lp.fit(store, features=texts, labels=labels, **TFIDF)
    assert model.predict(["The courier lost my parcel"]).label.tolist() == ["shipping"]
    wanted = stored_rows(store)
    for source, dropped in ((pd.Series(texts), ()), ("a.csv", ()), ("b.csv", "n")):
        source = tmp_path / source if isinstance(source, str) else source
        dist_lp.fit(store, features=source, labels=labels, drop_columns=dropped, **TFIDF)
        pd.testing.assert_frame_equal(stored_rows(store), wanted)


def test_texts_describe_one_side_of_a_graph(store):
    edges = pd.DataFrame({"source": TABLE.id, "target": np.arange(150) % 6})
    model = dist_lp.fit(store, edges=edges, features=TABLE, labels=FEW, bipartite=True, **TFIDF)
    assert model.explain("t20")["text"] == TABLE.text[20]
    model.update(remove_nodes=["t20"], add_nodes=pd.DataFrame({"id": ["t20"], "text": ["New"]}))
    assert model.explain("t20")["text"] == "New"


def test_several_columns_make_one_text(store):
    table = TABLE.assign(title=["Urgent", None] * 75)
    model = dist_lp.fit(
        store, features=table, labels=FEW, text_column="title,text", embedder="tfidf"
    )
    assert model.explain("t20")["text"] == f"Urgent\n{TABLE.text[20]}"
    assert model.explain("t21")["text"] == TABLE.text[21]


def test_a_report_of_numbers_lists_no_texts_to_review(tmp_path, store):
    lengths = TABLE.set_index("id")["text"].str.len()[:60].astype(float).to_dict()
    dist_lp.fit(store, features=TABLE, labels=lengths, numeric=True, **TFIDF).report(
        tmp_path / "r.html"
    )
    page = (tmp_path / "r.html").read_text()
    assert "90% interval" in page
    assert "Least confident" not in page


def test_refusals_name_the_fix(model, store):
    with pytest.raises(dist_lp.DistLPError, match="no column 'body' for --text-column"):
        dist_lp.fit(store, features=TABLE, labels=FEW, text_column="body")
    with pytest.raises(OptionError, match="--text-column"):
        dist_lp.fit(store, features=TABLE.assign(text=1.5), labels=FEW, embedder="tfidf")
    with pytest.raises(InputError, match="Every text"):
        dist_lp.fit(store, features=TABLE.assign(text=" "), labels=FEW, **TFIDF)
    with pytest.raises(OptionError, match="cannot be mixed"):
        model.update(add_nodes=tickets(2, 150)[0], embedder="Xenova/all-MiniLM-L6-v2")
    with pytest.raises(dist_lp.DistLPError, match="text"):
        model.predict(pd.DataFrame({"id": ["a"], "price": [1.0]}))
    assert dist_lp.open(store).version == 1


def test_texts_stand_beside_ids_and_stay_text(tmp_path, store):
    table = TABLE.assign(text="=1+1 <script>alert(1)</script> " + TABLE.text)
    texts = table.set_index("id").text
    model = dist_lp.fit(store, features=table, labels=FEW | {"t18": "login"}, **TFIDF)
    asked = model.suggest(9, tmp_path / "sheet.csv")["ids"]
    sheet = pd.read_csv(tmp_path / "sheet.csv")
    assert sheet.text.tolist() == [f"'{text}" for text in texts[asked]]
    suspect = model.suspects(1)["suspects"][0]
    assert (suspect["id"], suspect["text"]) == ("t18", texts["t18"])
    sheet.assign(label="other").to_csv(tmp_path / "sheet.csv", index=False)
    assert model.update(add_labels=tmp_path / "sheet.csv")["changes"]["labels_added"] == 9
    changed = model.diff(1)
    assert len(changed) >= 9
    assert changed.text.tolist() == texts[changed.id].tolist()
    model.report(tmp_path / "report.html", texts=True)
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert "<script>alert" not in page
    model.export(tmp_path / "out.jsonl", join=table)
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["text"] == texts["t0"]


def test_the_plan_counts_the_embedder_and_the_models(store):
    table, topics = tickets(60)
    given = {"features": table, "labels": topics[:12].to_dict(), "text_column": "text"}
    calls = [
        lambda memory: dist_lp.fit(store, **given, embedder="tfidf", memory=memory),
        lambda memory: dist_lp.open(store).add_nodes(tickets(3, 60)[0], memory=memory),
        lambda memory: dist_lp.open(store).recompute(memory=memory),
    ]
    for call in calls:
        with pytest.raises(dist_lp.DistLPError, match=r"Work on .* Give --memory") as refusal:
            call("370MB")
        call(str(refusal.value).split("--memory ")[1].split()[0])
    assert dist_lp.open(store).info().nodes == 63


def test_texts_are_found_and_need_no_model(store, monkeypatch):
    monkeypatch.setattr("dist_lp.text.models.find_spec", lambda _: None)
    model = dist_lp.fit(store, features=TABLE, labels=FEW, method="poisson")
    assert model.info()["columns"]["text"] == {"type": "text", "embedded": True}
    assert model.info()["embedder"] == "tfidf"
    assert accuracy(model, TOPICS) > 0.9
    beside = dist_lp.fit(store, features=TABLE.assign(a=1, b=2, c=3), labels=FEW, method="poisson")
    assert "embedder" not in beside.info()
    assert accuracy(beside, TOPICS) > 0.9


def test_tfidf_is_a_signed_sum_of_scikit_learns_counts(monkeypatch):
    monkeypatch.setattr(tfidf, "_BATCH_CHARACTERS", 250)
    texts = ["My card, my CARD\tand my card", "", " \n ", "a ΟΔΟΣ é", "card lost"]
    idf, buckets = np.random.default_rng(0).random(2**18, np.float32), np.arange(2**18)
    options = {"analyzer": "char_wb", "ngram_range": (3, 4), "alternate_sign": False, "norm": None}
    counts = HashingVectorizer(n_features=2**18, **options).transform(texts)
    counts.data = 1 + np.log(counts.data)
    sums = (counts.toarray() * idf * (-1) ** (buckets // 1024)).reshape(5, -1, 1024).sum(axis=1)
    np.testing.assert_allclose(tfidf.encode_tfidf(idf, texts, True)[0], normalize(sums), atol=1e-6)


def test_tfidf_takes_a_chinese_character_for_a_word(store):
    texts = ["足球比赛", "篮球联赛", "股票上涨", "涨停股"]
    model = dist_lp.fit(store, features=texts, labels={0: "sport", 2: "money"}, k=1)
    assert model.predict(["球赛", "股市大涨"]).label.tolist() == ["sport", "money"]


@pytest.mark.parametrize(
    "text", ["¿Dónde está mi paquete {}?", "Passwort für Konto {} ändern", "我的包裹{}在哪里"]
)
def test_texts_in_another_language_get_tfidf(store, text):
    table = [text.format(number) for number in range(30)]
    summary = dist_lp.fit(store, features=table, labels={0: "a", 1: "b"}, method="poisson").info()
    assert summary["embedder"] == "tfidf"
    assert any("not in English" in note for note in summary["notes"])


@pytest.mark.parametrize(
    "options", [{"k": 40}, {"method": "poisson", "metric": "cosine"}, {"numeric": True}]
)
def test_empty_texts_are_unreached(store, options):
    table = TABLE.assign(text=TABLE.text.mask(TABLE.index % 10 == 9, ""))
    labels = (TOPICS.str.len() + 0.5 if "numeric" in options else TOPICS)[:60].to_dict()
    model = dist_lp.fit(store, features=table, labels=labels, **TFIDF, **options)
    assert model.info()["statuses"]["unreached"] == 9
    more = pd.DataFrame({"id": ["x", "y"], "text": ["", TABLE.text[0]]})
    assert model.predict(more).status.tolist() == ["unreached", "predicted"]
    model.update(add_nodes=more)
    assert model.get(["x", "t69", "y"]).status.tolist() == ["unreached", "unreached", "predicted"]
