"""`predict`: a new row gets one step of propagation from its nearest stored rows."""

import numpy as np
import pandas as pd
import pytest

from tests.oracle import METHODS, exact_scores, read_out
from tests.workloads import fit_poisson

NEW = np.random.default_rng(5).normal(1, 1, size=(40, 3)).astype(np.float32)


def one_step(blobs, scores, alpha=0.99):
    distances = np.linalg.norm(NEW[:, None] - blobs.x, axis=2)
    fifth = np.sort(distances)[:, 4:5]
    w = np.exp(-4 * (distances / fifth) ** 2) * (distances <= fifth)
    return alpha * (w / np.sqrt(w.sum(1, keepdims=True)) / np.sqrt(blobs.w.sum(1))) @ scores


@pytest.mark.parametrize("method", METHODS)
def test_scores_and_labels_equal_a_dense_step(blobs, executor, method):
    model = blobs.fit(method=method, tol=1e-6)
    before, rows = blobs.files(), model.predict(NEW, scores=True, top=2)
    exact = one_step(blobs, exact_scores(blobs.w, blobs.labels, method))
    np.testing.assert_allclose(rows.filter(like="score_"), exact, rtol=1e-3, atol=1e-7)
    best = blobs.truth[read_out(exact, blobs.labels, method).argmax(1)]
    assert rows["label"].tolist() == rows["top1_label"].tolist() == best.tolist()
    assert rows["id"].tolist() == list(range(40))
    assert list(rows) == list(model.predictions(scores=True, top=2))
    assert blobs.files() == before


@pytest.mark.parametrize("kind", ["keep_top", "prior_scores"])
def test_other_stores_step_from_the_scores_that_they_keep(blobs, kind):
    model = blobs.fit(alpha=0.8, **{kind: 2 if kind == "keep_top" else blobs.prior()})
    found = model.predict(NEW, scores=True).filter(like="score_")
    np.testing.assert_allclose(found, one_step(blobs, model.scores().compute(), 0.8), atol=1e-5)


def test_a_multi_label_store_lists_the_best_labels(blobs):
    model = blobs.fit(multi_label=True, method="zhou", tol=1e-6)
    rows = model.predict(NEW, top=2)
    exact = one_step(blobs, exact_scores(blobs.w, blobs.labels, "zhou"))
    assert list(rows) == ["id", "label", "score", "confidence"]
    assert rows["label"].tolist() == blobs.truth[np.argsort(-exact)[:, :2]].ravel().tolist()


def test_doubtful_labels_can_be_left_empty(blobs):
    model = blobs.fit()
    confidence = model.predict(NEW)["confidence"]
    rows = model.predict(NEW, min_confidence=float(confidence.median()))
    assert rows["label"].isna().tolist() == (confidence < confidence.median()).tolist()


def test_named_columns_and_text_ids_in_any_order(tmp_path):
    table = pd.DataFrame({"id": list("abcdefghi"), "u": [0, 1, 2, 50, 51, 52, 99, 98, 97], "v": 0})
    model = fit_poisson(tmp_path / "store", features=table, labels={"a": 1, "d": 2}, k=2)
    rows = model.predict(pd.DataFrame({"v": 0, "u": [51.5, 99.5, 0.5], "id": ["007", "z", "a"]}))
    assert rows["id"].tolist() == ["007", "z", "a"]
    assert rows["label"].fillna(0).tolist() == [2, 0, 1]
    assert rows["status"].tolist() == ["predicted", "unreached", "predicted"]
    assert model.predict(table[:0]).columns.tolist() == rows.columns.tolist()
