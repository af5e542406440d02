"""--class-names: answers without labels, and labels that take over."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.config.class_names import as_words, class_names
from dist_lp.config.resources import Resources
from dist_lp.errors import DistLPError, OptionError
from dist_lp.jobs.run import run_job
from dist_lp.jobs.spec import read_job

NAMES = ["card_arrival", "lostPassword", "refund"]
WORDS = [
    ["card", "arrival", "parcel", "courier", "delivery", "postman"],
    ["lost", "password", "login", "locked", "username", "reset"],
    ["refund", "money", "repay", "overcharged", "reimburse", "invoice"],
]
ROWS = 150
TRUTH = np.array(NAMES, object)[np.arange(ROWS) % 3]


@pytest.fixture(scope="module")
def texts():
    """Many texts have no word of their class's name."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {"text": [" ".join(random.choice(WORDS[row % 3], 3, False)) for row in range(ROWS)]}
    )


def fit(store, texts, **options):
    options = {"class_names": NAMES, "text_column": "text", "embedder": "tfidf"} | options
    return dist_lp.fit(store, features=texts, **options)


def answers(model):
    return model.predictions().compute()


def test_names_alone_label_stored_new_and_other_texts(tmp_path, texts, executor):
    model = fit(tmp_path / "store", texts)
    rows = answers(model)
    assert (rows.label == TRUTH).all() and set(rows.status) == {"predicted"}
    assert rows.confidence.max() <= 0.81 and model.info()["estimated_accuracy"] is None
    assert model.predict(pd.DataFrame({"text": ["the courier is late"]})).label[0] == NAMES[0]
    model.add_nodes(pd.DataFrame({"text": ["locked out of my login"]}))
    assert answers(model).label[ROWS] == NAMES[1]
    assert model.explain(2).probabilities[0]["label"] == NAMES[2]
    model.report(tmp_path / "report.html")


def test_labels_take_over_class_by_class(tmp_path, texts):
    model = fit(tmp_path / "a", texts)
    model.add_labels(dict.fromkeys(range(0, 30, 3), "Card Arrival"))
    rows = answers(model)
    assert (rows.label == np.where(NAMES[0] == TRUTH, "Card Arrival", TRUTH)).all()
    assert model.info()["estimated_accuracy"] is None
    with pytest.raises(DistLPError, match="--truth"):
        model.evaluate(baseline=1)

    labels = dict(enumerate(TRUTH[:30]))
    model.add_labels(labels)
    plain = fit(tmp_path / "b", texts, labels=labels, class_names=None)
    pd.testing.assert_frame_equal(answers(model), answers(plain), atol=1e-3)


def test_a_few_labels_overrule_names_that_mislead(tmp_path, texts):
    swapped = np.roll(NAMES, 1).astype(object)[np.arange(ROWS) % 3]
    model = fit(tmp_path / "store", texts, labels=dict(enumerate(swapped[:9])))
    assert (answers(model).label == swapped).all()


def test_a_job_reads_its_names_from_a_file_and_follows_it(tmp_path, texts):
    texts.to_csv(tmp_path / "texts.csv", index=False)
    (tmp_path / "job.toml").write_text(
        'store = "store"\n[inputs]\nfeatures = "texts.csv"\n'
        '[options]\ntext_column = "text"\nembedder = "tfidf"\nclass_names = "names.txt"\n'
    )
    for names in (NAMES[:2], NAMES):
        (tmp_path / "names.txt").write_text("\n".join(names))
        run_job(read_job(tmp_path / "job.toml", Resources()))
        assert set(answers(dist_lp.open(tmp_path / "store")).label) == set(names)


@pytest.mark.parametrize(
    "content",
    [
        "a_b\nc d\n",
        "\ufefflabel\r\na_b\r\n\r\n c d \r\n",
        "a_b, c d",
        'Classes,\n"a_b",\nc d,\na_b,',
    ],
)
def test_a_file_of_names_as_people_save_it(tmp_path, content):
    (path := tmp_path / "names.csv").write_text(content, encoding="utf-8", newline="")
    assert class_names(str(path)) == class_names("a_b, c d") == ("a_b", "c d")
    assert as_words("Card-Arrival") == as_words("cardArrival") == "card arrival"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"class_names": "missing.txt"}, "a file"),
        ({"class_names": [0, 1]}, "in words"),
        ({"class_names": "top_up,Top up"}, "read alike"),
        ({"method": "poisson"}, "--method"),
        ({"multi_label": True}, "--multi-label"),
    ],
)
def test_names_that_cannot_work_are_refused(tmp_path, texts, options, cause):
    with pytest.raises(OptionError, match=cause):
        fit(tmp_path / "store", texts, **options)


def test_no_export_replaces_the_file_of_names(tmp_path, texts):
    (path := tmp_path / "names.csv").write_text("\n".join(NAMES))
    with pytest.raises(OptionError, match="holds this store's class names"):
        fit(tmp_path / "store", texts, class_names=path).export(path)


def test_names_need_texts(tmp_path):
    with pytest.raises(DistLPError, match="--text-column"):
        dist_lp.fit(tmp_path / "store", features=np.eye(20), class_names=NAMES)
