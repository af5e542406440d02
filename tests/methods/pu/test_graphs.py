"""`pu --edges`: ranking the nodes of a given graph, against a dense solve and networkx."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import dist_lp
from dist_lp import DistLPError
from dist_lp.methods.pu.walks import EDGE_ALPHA

NODES, POSITIVE, KNOWN = 600, 150, list(range(40))
TRUTH = np.arange(NODES) < POSITIVE


def communities(inside=0.06, across=0.004):
    chances = [[inside, across], [across, inside / 3]]
    graph = nx.Graph(nx.stochastic_block_model([POSITIVE, NODES - POSITIVE], chances, seed=0).edges)
    nx.add_path(graph, [*(set(range(NODES)) - set(graph)), NODES - 1])
    return graph


def edge_table(graph):
    return pd.DataFrame(graph.edges, columns=["source", "target"])


def fit(store, graph, known=KNOWN, **options):
    return dist_lp.fit_pu(store, edges=edge_table(graph), positive_ids=known, **options)


def scores(model):
    return model.predictions().compute().set_index("id")["score"].sort_index()


def walks_from_each(graph, known):
    """Return personalised PageRank over degree, with a column for each known positive."""
    weights = nx.to_numpy_array(graph, sorted(graph))
    degree = weights.sum(axis=1)
    ranks = np.linalg.inv(np.eye(len(degree)) - EDGE_ALPHA * weights / degree)
    return pd.DataFrame(ranks / degree[:, None], sorted(graph), sorted(graph))[known]


def assert_ranks_by_page_rank(model, graph, known):
    expected = walks_from_each(graph, known).sum(axis=1).drop(known)
    found = scores(model).astype(float)
    assert list(found.index) == list(expected.index)
    odds = found / (1 - found)
    assert_allclose(odds / odds.sum(), expected / expected.sum(), rtol=1e-3)


def test_nodes_rank_by_page_rank_over_degree(tmp_path, executor):
    model = fit(tmp_path, graph := communities(), block_rows=128)
    assert_ranks_by_page_rank(model, graph, KNOWN)
    low, high = model.prior_interval
    assert low < 110 / 560 < high
    assert model.evaluate(dict(enumerate(TRUTH))).auc > 0.95


def test_the_export_of_the_best_nodes_is_in_order_and_agrees_with_explain(tmp_path):
    model = fit(tmp_path / "store", communities(), prior=0.2, block_rows=128)
    assert model.export(tmp_path / "best.csv", top=25).rows == 25
    best = pd.read_csv(tmp_path / "best.csv")
    assert list(best["id"]) == list(scores(model).nlargest(25).index)
    assert list(model.predictions(top=25).compute()["id"]) == list(best["id"])
    assert [model.explain(best["id"][place]).rank for place in (0, 24)] == [1, 25]
    assert model.export(tmp_path / "all.csv", top=10_000).rows == NODES - len(KNOWN)


def test_explain_gives_each_positives_share_and_a_shortest_path(tmp_path):
    model = fit(tmp_path, graph := communities(), prior=0.2, block_rows=128)
    for node in (100, 500):
        reasons, parts = model.explain(node), walks_from_each(graph, KNOWN).loc[node]
        shares = pd.DataFrame(reasons.contributions).set_index("id")["share"]
        assert_allclose(shares, (parts / parts.sum())[shares.index], atol=2e-3)
        assert shares.sum() == pytest.approx(1)
        path = reasons.path
        assert (path[0], path[-1]) == (node, parts.idxmax())
        assert all(graph.has_edge(*pair) for pair in itertools.pairwise(path))
        assert len(path) - 1 == nx.shortest_path_length(graph, node, path[-1])
    assert model.explain(KNOWN[0]).rank is None


def test_a_node_that_no_walk_reaches_is_never_found(tmp_path):
    graph = nx.Graph([("a", "b"), ("b", "c"), ("x", "y"), ("y", "z")])
    model = fit(tmp_path, graph, ["a"], prior=0.9)
    found = model.predictions().compute().set_index("id")
    assert set(found.index[found["label"] == 1]) == {"b", "c"}
    assert not found["score"][["x", "y", "z"]].any()
    assert (model.explain("x").contributions, model.explain("x").path) == ([], [])


def test_an_update_of_edges_nodes_and_positives_ranks_the_changed_graph(tmp_path, executor):
    model = fit(tmp_path, graph := communities(), prior=0.2, block_rows=128)
    cut = next(pair for pair in graph.edges(100) if graph.degree[pair[1]] > 2 and pair[1] > 5)
    joined = [(NODES, 1), (NODES, 300), (NODES + 1, NODES)]
    changes = model.update(
        add_edges=joined,
        remove_edges=[cut],
        remove_nodes=[5],
        add_positives=[NODES + 1, 60],
        remove_positives=[0],
    ).changes
    graph.add_edges_from(joined)
    graph.remove_edge(*cut)
    graph.remove_node(5)
    known = [*sorted(set(KNOWN) - {0, 5}), 60, NODES + 1]
    assert (changes["positives_added"], changes["positives_removed"]) == (2, 2)
    assert_ranks_by_page_rank(model, graph, known)
    model.recompute()
    assert_ranks_by_page_rank(model, graph, known)
    assert not model.verify().faults


def test_hidden_positives_estimate_the_ranking(tmp_path):
    model = fit(tmp_path, communities(across=0.015), list(range(75)), prior=75 / 525)
    found = scores(model)
    low, high = model.evaluate().auc_interval
    assert low < roc_auc_score(TRUTH[found.index], found) < high < low + 0.15


def test_a_wrong_positive_is_the_first_suspect(tmp_path):
    assert fit(tmp_path, communities(), [*KNOWN, 400], prior=0.2).suspects(1).ids == [400]


def test_a_listed_positive_without_an_edge_is_refused_as_such(tmp_path):
    with pytest.raises(DistLPError, match=r"No id in .* has an edge: 9999"):
        fit(tmp_path, communities(), [9999], nodes=[9999])


def test_options_for_features_are_refused(tmp_path):
    with pytest.raises(DistLPError, match="takes no --edges"):
        fit(tmp_path, communities(), method="lap")
    with pytest.raises(DistLPError, match=r"No id in .* occurs"):
        fit(tmp_path, communities(), [9999])
    with pytest.raises(DistLPError, match="mean nothing: --shard-rows"):
        fit(tmp_path, communities(), shard_rows=100, prior=0.2)


def test_the_commands_work_on_a_graph(run, tmp_path):

    edge_table(communities()).to_csv("edges.csv", index=False)
    np.savetxt("known.txt", KNOWN, "%d")
    np.savetxt("more.txt", [50, 51], "%d")
    run("pu store --edges edges.csv --positive-ids known.txt")
    assert "positives added 2" in run("update store --add-positives more.txt")
    np.savetxt("cleared.txt", [300, 301, 302], "%d")
    assert "negatives added 3" in run("update store --add-negatives cleared.txt")
    assert "--scores" in run("export store out.csv --scores", 2)
    assert "--top" in run("get store 100 --top 2", 2)
    assert "path  100 - " in run("explain store 100")
    assert "average precision" in run("evaluate store")
    assert len(run("suggest store --count 3").splitlines()) >= 3
    run("report store report.html")
    assert "Known positives" in (tmp_path / "report.html").read_text()


def test_features_rank_the_nodes_where_the_edges_say_nothing(tmp_path):
    graph = nx.connected_watts_strogatz_graph(NODES, 6, 1, seed=0)
    features = np.random.default_rng(0).normal(size=(NODES + 1, 5))
    features[:POSITIVE, 0] += 4
    features[NODES, 0] += 4
    model = fit(tmp_path, graph, features=features[:NODES], block_rows=128)
    truth = dict(enumerate(TRUTH))
    assert model.evaluate(truth).auc > 0.95
    model.update(add_nodes=features[NODES:], add_edges=[(NODES, 300)], add_positives=[50])
    assert model.get([NODES])["label"].tolist() == [1]
    model.recompute()
    assert model.evaluate(truth).auc > 0.95
    assert model.evaluate().auc > 0.9
    with pytest.raises(DistLPError, match="--add-edges"):
        model.predict(features[:1])


def test_get_gives_rows_of_the_export_and_marks_a_known_positive(tmp_path):
    model = fit(tmp_path, communities(), prior=0.2)
    found = model.get([500, KNOWN[0], 100])
    assert found["id"].tolist() == [500, KNOWN[0], 100]
    assert_allclose(found["score"], [scores(model)[500], 1, scores(model)[100]])


def test_a_two_sided_graph_is_ranked_from_positives_among_its_sources(tmp_path):
    edges = pd.DataFrame({"source": [1, 2, 2, 3], "target": [1, 1, 2, 2]})
    model = dist_lp.fit_pu(tmp_path, edges=edges, positive_ids=[2], bipartite=True, prior=0.5)
    found = model.predictions().compute()
    assert set(zip(found["id"], found["side"], strict=True)) == {
        (1, "source"),
        (3, "source"),
        (1, "target"),
        (2, "target"),
    }
    assert found["score"].min() > 0


def test_edges_that_say_nothing_of_the_positives_leave_the_prior_unknown(tmp_path):
    model = fit(tmp_path, nx.connected_watts_strogatz_graph(NODES, 6, 1, seed=0))
    assert model.prior is None
    assert model.prior_interval == (0, 1)


def test_the_rows_to_review_are_those_nearest_to_the_cut(tmp_path):
    model = fit(tmp_path / "store", communities(), prior=0.2)
    model.export(tmp_path / "review.csv", review=10)
    nearest = (scores(model) - 0.5).abs().nsmallest(10).index
    assert set(pd.read_csv(tmp_path / "review.csv")["id"]) == set(nearest)
