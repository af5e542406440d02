"""What `auto` chooses, what it says of it, and that its hold-out sees no held label."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.evaluation.holdout import Trial, optimism
from tests.oracle import exact_scores
from tests.workloads import noted


def scores_of(model):
    return {candidate["name"]: candidate["score"] for candidate in model.info()["candidates"]}


def grid(side):
    nodes = np.arange(side * side).reshape(side, side)
    pairs = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:])]
    return np.vstack([np.column_stack([a.ravel(), b.ravel()]) for a, b in pairs])


def test_features_with_edges_beat_either_alone(network):
    model = network.fit()
    assert (model.info().chosen, model.info().options["method"]) == ("blend", "auto")
    both = network.score(model)
    assert both > network.score(network.fit(features=None)) + 0.03
    assert both > network.score(network.fit(edges=None)) + 0.03


def test_auto_is_the_default_and_a_named_method_is_obeyed(network):
    assert network.fit(features=None).info().options["method"] == "auto"
    facts = network.fit(features=None, method="poisson").info()
    assert (facts.options["method"], facts.options["alpha"]) == ("poisson", 0.99)
    assert "chosen" not in facts


def test_a_small_default_fit_does_not_import_scikit_learn(tmp_path):
    code = """
import sys, numpy, dist_lp
path = numpy.arange(200)
dist_lp.fit("a", edges=(path, path + 1), labels=dict(zip(path[::9], path[::9] // 100)))
dist_lp.fit("b", features=path[:, None], labels={0: "a", 199: "b"})
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120, cwd=tmp_path)


def test_threads_may_be_the_first_to_need_scikit_learn():
    code = """
from concurrent.futures import ThreadPoolExecutor
from dist_lp.solvers import scikit_learn
list(ThreadPoolExecutor(4).map(scikit_learn, ["ensemble", "neural_network", "linear_model"]))
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


@pytest.mark.parametrize(
    ("weights", "labels", "node"),
    [
        ([1] * 5, {0: "x", 3: "y"}, 2),
        ([1, 9, 90], {0: "x", 3: "y"}, 1),
        ([1] * 29, {0: "x", 9: "y"}, 6),
    ],
)
def test_a_few_labels_on_a_path_give_the_plain_answer(tmp_path, weights, labels, node):
    edges = [(start, start + 1, weight) for start, weight in enumerate(weights)]
    assert dist_lp.fit(tmp_path, edges=edges, labels=labels).get([node])["label"][0] == "y"


def test_a_graph_that_says_nothing_does_no_worse_than_the_commonest_class(tmp_path):
    rng = np.random.default_rng(0)
    truth = (rng.random(2000) < 0.15).astype(int)
    edges, labels = rng.integers(2000, size=(10_000, 2)), dict(enumerate(truth[:150]))
    with noted("commonest class"):
        model = dist_lp.fit(tmp_path, edges=edges, labels=labels)
    assert model.evaluate(dict(enumerate(truth))).accuracy > 0.83
    assert model.info().baseline_accuracy == pytest.approx(1 - truth[:150].mean())
    assert scores_of(model)[model.info().chosen] == model.info().estimated_accuracy


def test_the_best_of_many_guesses_is_not_credited_with_its_luck():
    losses = np.random.default_rng(0).integers(2, size=(200, 500)).astype(float)
    trials = dict(enumerate(Trial(own, own) for own in losses))

    def pick(some):
        return max(some, key=lambda key: some[key].score)

    assert trials[pick(trials)].score > 0.55
    assert trials[pick(trials)].score - optimism(trials, pick) < 0.53


def test_trees_learn_that_neighbours_differ(tmp_path):
    truth = np.indices((30, 30)).sum(axis=0).ravel() % 2
    known = np.random.default_rng(0).random(900) < 0.4
    labels = np.where(known, truth, -1)
    model = dist_lp.fit(tmp_path / "s", edges=grid(30), labels=labels, method="auto")
    assert "trees" in model.info().weights
    assert model.evaluate(dict(enumerate(truth))).accuracy > 0.9


@pytest.mark.parametrize("numeric", [False, True])
def test_no_candidate_predicts_labels_that_are_noise(tmp_path, numeric):
    rng = np.random.default_rng(0)
    labels = dict(enumerate(rng.normal(size=700) if numeric else rng.integers(2, size=700)))
    inputs = {"edges": grid(30), "features": rng.normal(size=(900, 8)), "labels": labels}
    scores = scores_of(dist_lp.fit(tmp_path / "s", **inputs, numeric=numeric))
    assert {"trees", "linear_diffused", "blend"} <= scores.keys()
    assert max(scores.values()) < (0.03 if numeric else 0.57)


def test_a_given_alpha_is_kept_and_recompute_can_drop_the_models(network):
    model = network.fit(alpha=0.7)
    assert {name.split("=")[1] for name in scores_of(model) if "=" in name} == {"0.7"}
    with noted("features count only"):
        assert "chosen" not in model.recompute(method="zhou")
    without_models = network.score(model)
    assert model.recompute(method="auto").chosen == "blend"
    assert without_models == network.score(network.fit(features=None, method="zhou", alpha=0.7))


def test_a_node_may_lack_features_or_edges(network):
    edges = network.edges[~network.edges.isin(["n300", "n302"]).any(axis=1)]
    features = network.features[~network.features["id"].isin(["n301", "n302"])].copy()
    features.loc[300, ["a", "b", "c"]] = 4, 0, 0
    with noted("no row in the features"):
        model = network.fit(features=features, edges=edges, nodes=["n302"])
    rows = model.get(["n300", "n301", "n302"])
    assert rows["label"][:2].tolist() == ["ant", "bee"]
    assert rows["status"].tolist() == ["predicted", "predicted", "unreached"]
    model.add_nodes(features.loc[[300]].assign(id="n302"))
    assert model.get(["n302"])["label"].tolist() == ["ant"]
    with pytest.raises(dist_lp.DistLPError, match="already in the store"):
        model.add_nodes(features.loc[[300]])


def test_features_that_match_no_edge_are_refused(network):
    with pytest.raises(dist_lp.DistLPError, match="numbered from 0"):
        network.fit(features=network.features.drop(columns="id").to_numpy())
    assert not list(network.store.rglob("versions/*"))


def test_texts_may_describe_the_nodes(network):
    texts = pd.DataFrame({"id": network.classes.index, "text": "about a " + network.classes.values})
    model = network.fit(features=texts, text_column="text", embedder="tfidf")
    assert network.score(model) > 0.99
    new = pd.DataFrame({"id": ["new"], "text": ["about a cow"]})
    model.update(add_nodes=new, add_edges=[("n2", "bare")])
    assert model.get(["new", "bare"])["label"].tolist() == ["cow", "cow"]
    assert model.explain("new").text == "about a cow"


def test_a_propagated_number_is_a_weighted_mean(tmp_path):
    edges, values = grid(6), {0: -1.0, 5: 2.5, 20: 7.0, 35: 0.0}
    model = dist_lp.fit(
        tmp_path / "s", edges=edges, nodes=range(37), labels=values, numeric=True, method="zhou"
    )
    shares = exact_scores(model.graph().toarray(), {n: n for n in values}, "zhou")[:36]
    expected = shares @ list(values.values()) / shares.sum(axis=1)
    expected[list(values)] = list(values.values())
    rows = model.predictions().compute()
    assert list(rows) == ["id", "value", "low", "high", "status"]
    np.testing.assert_allclose(rows["value"], [*expected, np.nan], atol=0.01)
    assert rows["status"][[0, 1, 36]].tolist() == ["given", "predicted", "unreached"]


def test_intervals_cover_nine_in_ten_and_follow_the_labels(tmp_path):
    rng = np.random.default_rng(0)
    smooth = np.sin(np.indices((50, 50)) / 6).sum(axis=0).ravel()
    known = rng.permutation(2500)[:600]

    def coverage(truth):
        return model.evaluate(dict(enumerate(truth))).coverage

    truth = smooth + 0.3 * rng.normal(size=2500)
    labels = dict(zip(known, truth[known], strict=True))
    model = dist_lp.fit(tmp_path / "s", edges=grid(50), labels=labels, numeric=True)
    assert 0.87 < coverage(truth) < 0.93
    truth = smooth + rng.normal(size=2500)
    model.add_labels(dict(zip(known, truth[known], strict=True)))
    assert 0.87 < coverage(truth) < 0.93


def test_measurements_need_numeric_and_numeric_needs_numbers(network):
    with pytest.raises(dist_lp.DistLPError, match="--numeric"):
        network.fit(labels=network.numbers.round(3))
    with pytest.raises(dist_lp.DistLPError, match="'ant'"):
        network.fit(True, labels=network.classes)


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@pytest.mark.parametrize("numeric", [False, True])
def test_a_store_that_began_with_one_label_chooses_once_it_can(network, numeric):
    truth = network.truth(numeric)
    model = network.fit(numeric, labels=truth[:1].to_dict())
    assert model.add_labels(truth[:2].to_dict()).labels == 2
    assert model.add_labels(truth[:90].to_dict()).chosen == "blend"
    assert network.score(model) > 0.8


def test_features_without_ids_follow_the_list_of_nodes(network):
    by_id = network.fit().predictions().compute()
    rows = network.features.drop(columns="id").to_numpy()
    by_order = network.fit(features=rows, nodes=list(network.features["id"]), method=None)
    pd.testing.assert_frame_equal(by_order.predictions().compute(), by_id)


def test_numbers_without_a_model_are_predicted_from_the_neighbours(tmp_path):
    x = np.linspace(0, 1, 200)[:, None]
    labels = {row: 10 * x[row, 0] for row in range(0, 200, 4)}
    options = {"numeric": True, "method": "zhou", "alpha": 0.8}
    model = dist_lp.fit(tmp_path / "s", features=x, labels=labels, **options)
    assert model.predict(np.array([[0.25], [0.5]]))["value"].tolist() == pytest.approx(
        [2.5, 5], 0.05
    )
    with pytest.raises(dist_lp.DistLPError, match="suggest"):
        model.export(tmp_path / "queue.csv", review=5)


def test_rows_without_ids_continue_the_numbering(tmp_path):
    x = np.random.default_rng(0).normal(size=(36, 2))
    model = dist_lp.fit(tmp_path / "s", features=x, edges=grid(6), labels={0: "a", 35: "b"})
    for ids in (None, [100], None):
        model.add_nodes(x[:1], ids=ids)
    assert model.ids()[36:].tolist() == [36, 100, 101]


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
def test_one_label_of_a_new_class_takes_few_texts(shared_data, tmp_path):
    news = pd.read_csv(shared_data / "text" / "agnews.csv.gz").head(1500)
    labels = news["label"].groupby(news["label"]).head(50).to_dict()
    options = {"text_column": "text", "embedder": "tfidf"}
    model = dist_lp.fit(tmp_path / "store", features=news[["text"]], labels=labels, **options)
    model.add_labels({1499: "other"})
    assert (model.predictions().compute()["label"] == "other").mean() < 0.05


def test_a_node_far_from_every_label_gets_the_nearest_number(tmp_path, executor):
    path = np.column_stack([np.arange(299), np.arange(1, 300)])
    labels = dict.fromkeys(range(10), 10.0) | dict.fromkeys(range(1000, 1010), 50.0)
    edges = np.vstack([path, path + 1000, [[2000, 2001]]])
    model = dist_lp.fit(tmp_path / "s", edges=edges, labels=labels, numeric=True, block_rows=256)
    expected = np.repeat([10, 50, np.nan], [300, 300, 2])
    np.testing.assert_allclose(model.predictions().compute()["value"], expected, rtol=1e-3)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::dist_lp.DistLPWarning")
def test_a_graph_may_lose_all_its_nodes_with_features(network):
    described = network.features[~network.features["id"].isin(network.classes.index[:300])]
    model = network.fit(features=described)
    model.remove_nodes(described["id"])
    assert model.recompute().nodes == 300
