"""The default sentence model, fetched from the hub, against ONNX Runtime run by hand."""

import json
import os
import shutil
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from tokenizers import Tokenizer

import dist_lp
from dist_lp.config.text import DEFAULT_EMBEDDER
from dist_lp.errors import MemoryBudgetError, OptionError
from dist_lp.text.models import find_model, model_folder
from dist_lp.text.sentences import Encoder
from tests.text.tickets import accuracy, stored_rows, tickets

TABLE, TOPICS = tickets(60)
INPUTS = {"labels": TOPICS[:9].to_dict(), "text_column": "text"}


@pytest.fixture
def folder(default, tmp_path):
    """The default's tokenizer and weights, without any settings."""
    only = shutil.ignore_patterns("*config.json", "README.md")
    return shutil.copytree(model_folder(default), tmp_path / "model", ignore=only)


@pytest.fixture
def other(folder):
    """A model that is not known to be the default."""
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    return folder


@pytest.fixture
def offline(default, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))


def modules(*kinds):
    names = ("Transformer", *kinds)
    paths = ["", *(f"{kind.lower()}-step" for kind in kinds)]
    listed = zip(names, paths, strict=True)
    return [{"type": f"sentence_transformers.models.{n}", "path": path} for n, path in listed]


def test_the_default_follows_the_model_that_it_copies(default):
    assert (default.pooling, default.max_tokens, len(default.revision)) == ("mean", 256, 40)


def test_the_default_needs_no_other_repository(default, folder, offline, tmp_path, monkeypatch):
    repository = model_folder(default).parents[1]
    shutil.copytree(repository, tmp_path / "cache" / repository.name)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    assert find_model(DEFAULT_EMBEDDER) == default
    save(folder, {"tokenizer_config.json": {"model_max_length": 512}})
    assert find_model(str(folder)).max_tokens == 256


CLS = {"pooling-step/config.json": {"pooling_mode_cls_token": True}}
NO_LIMIT = {"tokenizer_config.json": {"model_max_length": None}}
ROBERTA = {"model_type": "roberta", "max_position_embeddings": 130}


@pytest.mark.parametrize(
    ("files", "pooling", "limit"),
    [
        ({"modules.json": modules("Pooling", "Normalize"), **CLS}, "cls", 512),
        ({"1_Pooling/config.json": {"pooling_mode": ["max"]}}, "max", 512),
        ({"config.json": {"_name_or_path": "sentence-transformers/all-MiniLM-L6-v2"}}, "mean", 256),
        ({"sentence_roberta_config.json": {"max_seq_length": 75}}, "mean", 75),
        ({"sentence_bert_config.json": {"max_seq_length": None}, **NO_LIMIT}, "mean", 512),
        ({"config.json": ROBERTA, **NO_LIMIT}, "mean", 128),
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, "mean", 512),
    ],
)
def test_a_folder_is_run_by_its_own_settings(other, offline, files, pooling, limit):
    save(other, files)
    model = find_model(str(other))
    assert (model.pooling, model.max_tokens) == (pooling, limit)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"modules.json": modules("Pooling", "Dense"), **CLS}, "such as Dense"),
        ({"modules.json": modules("Pooling")}, "lacks .*pooling-step"),
        ({"modules.json": {"a": 1}}, "does not hold a model's settings"),
        ({"1_Pooling/config.json": {"pooling_mode": ["cls", "max"]}}, r"by cls\+max"),
        ({"config.json": {"_name_or_path": "some/original"}}, "leaves its settings to some/"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused(other, offline, tmp_path, files, cause):
    save(other, files)
    with pytest.raises(OptionError, match=cause):
        dist_lp.fit(tmp_path / "store", features=TABLE, embedder=other, **INPUTS)
    assert not list(tmp_path.glob("store/versions/*"))


def test_a_default_prompt_and_lower_case_are_applied(other):
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    tokenizer["normalizer"]["lowercase"] = False
    save(other, {"tokenizer.json": tokenizer})
    wanted, cased = Encoder(find_model(str(other))).encode(["query: my card", "Query: My"])[0]
    prompts = {"prompts": {"q": "Query: "}, "default_prompt_name": "q"}
    save(other, {"config_sentence_transformers.json": prompts})
    save(other, {"sentence_bert_config.json": {"do_lower_case": True}})
    found = Encoder(find_model(str(other))).encode(["My CARD", "My"])[0]
    np.testing.assert_allclose(found[0], wanted, atol=1e-5)
    assert found[1] @ cased < 0.9


def test_the_clients_model_reaches_workers_without_network_or_cache(default, tmp_path, cluster):
    def set_hub(values):
        from huggingface_hub import constants

        from dist_lp.text import sentences

        sentences._loaded.clear()
        before = constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE
        constants.HF_HUB_OFFLINE, constants.HF_HUB_CACHE = values
        return before

    dist_lp.fit(tmp_path / "alone", features=TABLE, **INPUTS)
    with cluster.get_client() as client:
        before = client.run(set_hub, (True, os.fspath(tmp_path / "empty")))
        try:
            model = dist_lp.fit(tmp_path / "store", features=TABLE, **INPUTS)
            assert model.predict(["I want my money back"]).label.tolist() == ["billing"]
        finally:
            client.run(set_hub, next(iter(before.values())))
    pd.testing.assert_frame_equal(stored_rows(tmp_path / "store"), stored_rows(tmp_path / "alone"))


@pytest.mark.parametrize("pooling", ["mean_tokens", "cls_token"])
def test_vectors_follow_the_pooling_and_limit_of_a_folder(folder, pooling):
    (folder / "1_Pooling").mkdir(exist_ok=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{pooling}": True}))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 8}')
    model, texts = find_model(str(folder)), ["my card", "one two three four five six seven", " "]
    vectors, cut = Encoder(model).encode(texts)
    session = onnxruntime.InferenceSession(folder / model.weights)
    tokenizer = Tokenizer.from_file(folder / "tokenizer.json")
    tokenizer.padding = None
    for text, vector in zip(["my card", "one two three four five six"], vectors, strict=False):
        ids = np.array([tokenizer.compile().encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        tokens = session.run(None, feed)[0][0]
        wanted = tokens[0] if pooling == "cls_token" else tokens.mean(axis=0)
        np.testing.assert_allclose(vector, wanted / np.linalg.norm(wanted), atol=1e-5)
    assert cut == 1
    assert not vectors[2].any()


def test_the_model_labels_by_meaning_and_embeds_each_text_once(default, tmp_path, executor):
    model = dist_lp.fit(tmp_path, features=TABLE, **INPUTS)
    assert accuracy(model, TOPICS) > 0.9
    unlike = pd.DataFrame({"text": ["I want my money back", "The postman never brought the box"]})
    assert model.predict(unlike).label.tolist() == ["billing", "shipping"]
    more = pd.concat([TABLE, tickets(3, 60)[0]])
    assert dist_lp.fit(tmp_path, features=more, **INPUTS).info()["embedded"] == 3


def test_empty_long_and_foreign_texts_are_counted(default, tmp_path):
    foreign = ["Wo ist das Paket? Ich habe es nicht.", "Где моя посылка?", "我的包裹在哪里"]
    table = TABLE.copy()
    table.loc[50:56, "text"] = [None, "  ", "my parcel is late " * 9000, *foreign, "パスワード"]
    model = dist_lp.fit(tmp_path, features=table, **INPUTS)
    assert model.info()["texts"] == {"empty": 2, "cut": 1, "non_english": 4}
    assert model.explain("t52")["label"] == "shipping"
    rows = stored_rows(tmp_path)
    assert (rows @ rows.loc["t50"]).to_numpy().nonzero()[0].tolist() == [50, 51]


def test_a_folder_with_another_model_is_not_mixed_in(folder, tmp_path):
    model = dist_lp.fit(tmp_path / "store", features=TABLE, embedder=folder, **INPUTS)
    with (folder / "tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(OptionError, match="cannot be mixed"):
        model.update(add_nodes=tickets(3, 60)[0])
    refitted = dist_lp.fit(tmp_path / "store", features=TABLE, embedder=folder, **INPUTS)
    assert refitted.info()["embedded"] == 60


def test_a_budget_without_room_for_the_model_is_refused(default, tmp_path):
    with pytest.raises(MemoryBudgetError, match="--memory"):
        dist_lp.fit(tmp_path, features=TABLE, memory="400MB", **INPUTS)


def test_without_the_extra_or_the_model_the_error_names_tfidf(tmp_path, monkeypatch):
    with pytest.raises(OptionError, match=r"has no onnx.*--embedder tfidf"):
        dist_lp.fit(tmp_path / "store", features=TABLE, embedder=tmp_path, **INPUTS)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    with pytest.raises(OptionError, match=r"the network.*--embedder tfidf"):
        dist_lp.fit(tmp_path / "store", features=TABLE, **INPUTS)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(OptionError, match=r"dist-lp\[text\].*--embedder tfidf"):
        dist_lp.fit(tmp_path / "store", features=TABLE, **INPUTS)
    assert not (tmp_path / "store").exists()
