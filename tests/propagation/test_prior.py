"""`prior_scores`, against correct and smooth by dense algebra."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.operations import update
from tests.oracle import knn_graph
from tests.workloads import noted

CLASSES = ["ant", "bee", "cow"]


def correct_and_smooth(w, z, labels, classes=CLASSES):
    d = np.where(w.sum(1) > 0, w.sum(1), 1)
    spread = 0.2 * np.linalg.inv(np.eye(len(w)) - 0.8 * w / np.sqrt(d)[:, None] / np.sqrt(d))
    rows = list(labels)
    y = np.eye(len(classes))[[classes.index(label) for label in labels.values()]]
    errors = np.zeros_like(z)
    errors[rows] = (y - z[rows]) * z[rows].any(1, keepdims=True)
    size = np.abs(errors).sum() / z[rows].any(1).sum()
    errors = spread @ errors
    scale = size / np.maximum(np.abs(errors).sum(1, keepdims=True), size / 100)
    start = (z + scale * errors).clip(0)
    start[rows] = y
    return spread @ start


def assert_matches(model, x, z, labels, classes=CLASSES):
    exact = correct_and_smooth(knn_graph(x, 5), z, labels, classes)
    assert model.classes == classes
    error = np.linalg.norm(model.scores().compute() - exact, axis=0)
    assert (error <= 1e-3 * np.linalg.norm(exact, axis=0)).all()


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    truth = np.arange(240) % 3
    x = rng.normal(size=(240, 3)) + 2 * np.eye(3)[truth]
    z = rng.dirichlet(np.ones(3), 240) * 0.7 + 0.3 * np.eye(3)[truth]
    return x, z, {row: CLASSES[truth[row]] for row in range(0, 200, 10)}


def test_fit_equals_the_dense_method(tmp_path, problem, executor):
    x, z, labels = problem
    model = dist_lp.fit(tmp_path, features=x, labels=labels, prior_scores=z, k=5, block_rows=64)
    assert_matches(model, x, z, labels)
    assert model.info().chosen == "zhou alpha=0.8"
    assert model.verify().faults == ()


def test_every_form_of_scores_gives_the_same(tmp_path, problem):
    x, z, labels = problem
    named = pd.DataFrame(100 * z, columns=CLASSES).assign(id=range(240))
    named[["cow", "id", "ant", "bee"]][::-1].to_csv(tmp_path / "z.csv", index=False)
    pd.DataFrame(z).to_csv(tmp_path / "numbered.csv")
    for scores in (tmp_path / "z.csv", tmp_path / "numbered.csv", pd.DataFrame(z)):
        model = dist_lp.fit(tmp_path / "s", features=x, labels=labels, prior_scores=scores, k=5)
        assert_matches(model, x, z, labels)


@pytest.mark.parametrize("least_churn", [2000, 0])
def test_updates_and_recomputes_equal_a_fresh_fit(tmp_path, problem, monkeypatch, least_churn):
    monkeypatch.setattr(update, "_LEAST_CHURN", least_churn)
    monkeypatch.setattr(update, "_CHURN_SHARE", 0.1)
    x, z, labels = problem
    model = dist_lp.fit(
        tmp_path, features=x[:200], labels=labels, prior_scores=z[:200], k=5, block_rows=64
    )
    model.add_labels({5: "ant"})
    labels[5] = "ant"
    assert_matches(model, x[:200], z[:200], labels)
    summary = model.update(add_nodes=x[200:230], prior_scores=z[200:230])
    assert summary.rebalanced == (least_churn == 0)
    assert_matches(model, x[:230], z[:230], labels)
    model.update(add_nodes=x[230:], remove_nodes=[229])
    z[230:] = 0
    x, z = np.delete(x, 229, 0), np.delete(z, 229, 0)
    assert_matches(model, x, z, labels)
    model.recompute()
    assert_matches(model, x, z, labels)


def test_recompute_takes_scores_and_a_class_needs_no_label(tmp_path, problem):
    x, z, labels = problem
    labels = {row: label for row, label in labels.items() if label != "bee"}
    model = dist_lp.fit(tmp_path, features=x, labels=labels, k=5)
    with pytest.raises(dist_lp.DistLPError, match="fitted without --prior-scores"):
        model.update(prior_scores=z)
    with noted("no given label"):
        model.recompute(keep_graph=True, prior_scores=pd.DataFrame(z, columns=CLASSES))
    model.remove_labels([0])
    del labels[0]
    assert_matches(model, x, z, labels)


def test_scores_reach_where_no_label_does(tmp_path):
    scores = pd.DataFrame({"id": ["b", "c"], "x": [0.9, 0.2], "y": [0.1, 0.8]})
    edges = pd.DataFrame({"source": ["a", "c", "e", "g"], "target": ["b", "d", "f", "h"]})
    model = dist_lp.fit(tmp_path, edges=edges, labels={"a": "x", "g": "y"}, prior_scores=scores)
    rows = model.predictions().compute().set_index("id")
    assert rows["label"].dropna().to_dict() == dict(zip("abcdgh", "xxyyyy", strict=True))
    assert list(rows["status"][["e", "f"]]) == ["unreached"] * 2


def test_keeping_the_top_scores_gives_the_same_labels(tmp_path, problem):
    x, z, labels = problem
    model = dist_lp.fit(tmp_path, features=x, labels=labels, prior_scores=z, k=5, keep_top=2)
    rows = model.predictions(proof=True).compute()
    best = np.array(CLASSES)[correct_and_smooth(knn_graph(x, 5), z, labels).argmax(1)]
    proved = rows["proved"].to_numpy(bool)
    assert proved.sum() > 180
    assert rows["label"][proved].tolist() == best[proved].tolist()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda z: z[:, :2], "2 columns without names, for 3 classes"),
        (lambda z: pd.DataFrame(z, columns=list("abc")), "No column of --prior-scores"),
        (lambda z: pd.DataFrame(z, columns=CLASSES).assign(id=range(500, 740)), "No id in"),
        (np.log, "negative"),
    ],
)
def test_wrong_scores_are_refused(tmp_path, problem, spoil, message):
    x, z, labels = problem
    with pytest.raises(dist_lp.DistLPError, match=message):
        dist_lp.fit(tmp_path, features=x, labels=labels, prior_scores=spoil(z))
    assert not list(tmp_path.glob("versions/*.json"))


@pytest.mark.parametrize("memorised", [False, True])
def test_neighbours_that_do_not_share_labels_leave_the_scores_as_good(tmp_path, memorised):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=1000)
    z = np.exp(np.eye(3)[truth] + rng.normal(size=(1000, 3)))
    z[:200] += 50 * memorised * np.eye(3)[truth[:200]]
    inputs = {"edges": rng.integers(1000, size=(8000, 2)), "labels": dict(enumerate(truth[:200]))}
    model = dist_lp.fit(tmp_path, **inputs, prior_scores=z / z.sum(axis=1, keepdims=True))
    given = np.mean(z.argmax(axis=1)[200:] == truth[200:])
    assert model.evaluate(dict(enumerate(truth))).accuracy >= given - 0.002
