"""What the default method learns from the kinds, directions and amounts of edges."""

import numpy as np
import pandas as pd
import pytest

import dist_lp
from dist_lp.learning.inputs import StoredInputs
from dist_lp.learning.links import LinkedLabels
from dist_lp.model.nodes import input_order
from dist_lp.model.selection import Selection
from tests.graph.test_links import weights_of
from tests.workloads import fit_poisson

NODES = 600
TRUTH = pd.Series(np.arange(NODES) % 3)


def random_edges(count, seed=0):
    ends = np.random.default_rng(seed).integers(NODES, size=(count, 2))
    return pd.DataFrame(ends, columns=["source", "target"]).query("source != target")


def friends_and_spam():
    friends = random_edges(6000).query("source % 3 == target % 3").assign(kind="friend")
    return pd.concat([friends, random_edges(6000, 1).assign(kind="spam")], ignore_index=True)


def accuracy(model):
    labels = model.predictions().compute().set_index("id")["label"]
    return (labels == TRUTH[labels.index])[150:].mean()


def kind_weights(summary):
    return {entry["kind"]: entry["weight"] for entry in summary["edge_kinds"]}


def test_a_kind_that_says_nothing_weighs_nothing(tmp_path, executor):
    model = dist_lp.fit(tmp_path, edges=friends_and_spam(), labels=TRUTH[:60], block_rows=256)
    weights = kind_weights(model.info())
    assert weights["friend"] == 1 and weights["spam"] < 0.001
    assert accuracy(model) > 0.98 and model.evaluate().accuracy > 0.95
    model.recompute(method="poisson", keep_graph=True)
    assert set(weights_of(model).values()) == {1} and accuracy(model) < 0.8


def test_the_kinds_are_weighed_without_the_held_out_labels(tmp_path):
    """Among many kinds, some join equal labels by chance. Weighing those up would flatter."""
    edges, random = random_edges(3000), np.random.default_rng(5)
    edges["kind"] = random.integers(1000, size=len(edges))
    labels = pd.Series(random.integers(40, size=NODES))
    model = dist_lp.fit(tmp_path, edges=edges, labels=labels)
    assert model.info()["estimated_accuracy"] < 0.06 and model.evaluate().accuracy < 0.06


def test_the_weights_follow_the_labels_as_in_a_fresh_fit(tmp_path):
    edges = friends_and_spam()
    model = dist_lp.fit(tmp_path / "s", edges=edges[:-50], labels=TRUTH[:3])
    before = kind_weights(model.info())
    model.update(add_labels=TRUTH[3:90], add_edges=edges[-50:-5])
    model.update(add_edges=edges[-5:], remove_nodes=[gone := 599])
    rest = edges[(edges.source != gone) & (edges.target != gone)]
    fresh = dist_lp.fit(tmp_path / "f", edges=rest, labels=TRUTH[:90])
    assert before != kind_weights(model.info()) == kind_weights(fresh.info())
    assert weights_of(model) == weights_of(fresh) and accuracy(model) > 0.98


def test_the_quality_tools_work_with_kinds(tmp_path):
    labels = TRUTH[:90].copy()
    labels[7] = 0
    model = dist_lp.fit(tmp_path, edges=friends_and_spam(), labels=labels)
    assert model.suspects(1).suspects[0]["id"] == 7
    assert len(model.suggest(3).ids) == 3 and model.explain(200).label == TRUTH[200]
    model.update(add_labels={7: 1})
    assert model.evaluate(baseline=1).evaluated == 89
    model.tune(apply=True)
    assert kind_weights(model.info())["spam"] < 0.001 and model.info()["version"] == 3


def test_directions_tell_classes_apart(tmp_path):
    """Each class points to the next, which looks the same from both ends without directions."""
    edges = random_edges(12_000).query("(source + 1) % 3 == target % 3")
    features = np.eye(3)[TRUTH] + np.random.default_rng(0).normal(size=(NODES, 3))
    model = dist_lp.fit(tmp_path, edges=edges, features=features, labels=TRUTH[:150], directed=True)
    assert accuracy(model) > 0.97 and model.info()["edge_kinds"][0]["worth_out"] > 0.3
    assert len(model.predict(features[:2])) == 2


@pytest.mark.parametrize("numeric", [False, True])
def test_amounts_describe_their_ends(tmp_path, numeric):
    edges = random_edges(6000)
    edges["amount"] = 10 * (edges.source % 3) + np.random.default_rng(1).normal(size=len(edges))
    model = dist_lp.fit(tmp_path, edges=edges, labels=TRUTH[:150], numeric=numeric)
    model.update(add_edges=pd.DataFrame({"source": [900, 901], "target": [901, 900], "amount": 20}))
    answers = model.get([900, 200, 201, 202])["value" if numeric else "label"]
    assert answers.tolist() == pytest.approx([2, 2, 0, 1], abs=0.4)


def test_no_node_shows_its_own_label(tmp_path):
    edges = pd.concat([own := friends_and_spam(), own[:500]])
    version = fit_poisson(tmp_path, edges=edges, labels=TRUTH[:9], directed=True)._version
    slots, targets = np.sort(input_order(version)[:200]), np.eye(3)[TRUTH[:200]]
    first, own = StoredInputs(Selection(version, slots[:1])), np.empty((1, 0))
    labelled = LinkedLabels.of(version, slots, targets).view(first, own)
    unlabelled = LinkedLabels.of(version, slots[1:], targets[1:]).view(first, own)
    np.testing.assert_allclose(labelled, unlabelled, atol=1e-6)


def test_stored_means_of_partners_are_those_of_the_edges_through_an_update(tmp_path):
    edges = random_edges(12_000).query("(source + 1) % 3 == target % 3")
    features = np.eye(3)[TRUTH] + np.random.default_rng(0).normal(size=(NODES, 3))
    inputs = {"features": features, "labels": TRUTH[:150], "directed": True, "block_rows": 64}
    model = dist_lp.fit(tmp_path, edges=edges, **inputs)

    def check(edges):
        version, pairs = model._version, edges.drop_duplicates()
        own, stored = (
            version.column(n).rows(input_order(version)) for n in ("embedding", "partners")
        )
        for way, (node, partner) in enumerate([("source", "target"), ("target", "source")]):
            means = pd.DataFrame(own[pairs[partner]]).groupby(pairs[node].to_numpy()).mean()
            np.testing.assert_allclose(stored[means.index, 3 * way : 3 * way + 3], means, atol=1e-5)

    check(edges)
    back = edges[:1].rename(columns={"source": "target", "target": "source"})
    model.update(add_edges=back)  # which leaves W as it was
    check(pd.concat([edges, back]))
    new = pd.DataFrame({"source": [NODES], "target": [4]})
    model.update(add_nodes=np.array([[9.0, 0, 0]]), add_edges=new)
    check(pd.concat([edges, back, new]))


def test_gc_erases_the_amounts_of_a_removed_node(tmp_path):
    secret, edges = np.float64(123456.789), random_edges(3000).assign(amount=1.5)
    edges.loc[edges.target == 77, "amount"] = secret
    model = fit_poisson(tmp_path, edges=edges, labels=TRUTH[:9])

    def holds_secret():
        files = (path for path in tmp_path.rglob("*") if path.is_file())
        return any(secret.tobytes() in path.read_bytes() for path in files)

    assert holds_secret()
    model.update(remove_nodes=[77])
    model.gc(keep=1)
    assert not holds_secret()


def test_held_out_tags_do_not_shape_the_embedding_that_predicts_them(tmp_path, monkeypatch):
    from dist_lp.evaluation.kinds import kind_weights
    from dist_lp.execution.work import Work
    from dist_lp.learning import tagging

    random, seen, plain_map = np.random.default_rng(0), [], Work.map
    edges = pd.DataFrame(random.integers(200, size=(1500, 2)), columns=["source", "target"])
    edges["kind"] = random.choice(list("abc"), 1500)

    def spy(work, phase, task, items):
        for regression, kept, _ in items if task is tagging._estimates else ():
            version = regression.version
            assert tuple(version.kind_weights) == kind_weights(work, version, kept)
            seen.append(tuple(version.kind_weights))
        return plain_map(work, phase, task, items)

    monkeypatch.setattr(Work, "map", spy)
    dist_lp.fit(tmp_path, edges=edges, labels={i: "xy"[i % 2] for i in range(60)}, multi_label=True)
    assert len(set(seen)) > 1
