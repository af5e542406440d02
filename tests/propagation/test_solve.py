import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.semi_supervised import LabelSpreading

import dist_lp
from dist_lp.execution.remote import ClusterRuntime
from dist_lp.propagation import engine, model_solve, partition, shares
from tests.oracle import METHODS, assert_solves, exact_scores, knn_graph, read_out
from tests.workloads import assert_same_model, fit_poisson

pytestmark = pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")


@st.composite
def problems(draw):
    n = draw(st.integers(2, 40))
    nodes = st.integers(0, n - 1)
    weight = draw(st.sampled_from([st.just(1.0), st.floats(0.01, 100), st.floats(1e-12, 1e12)]))
    w = np.zeros((n, n))
    for a, b, value in draw(st.lists(st.tuples(nodes, nodes, weight), max_size=3 * n)):
        w[a, b] = w[b, a] = value * (a != b)
    w[0, 1] = w[1, 0] = 1
    return w, {0: 0} | draw(st.dictionaries(nodes, st.integers(0, 19), max_size=n))


def random_problem(n, classes, seed=0):
    rng = np.random.default_rng(seed)
    w = knn_graph(rng.normal(size=(n, 3)), 5)
    return w, {int(row): i % classes for i, row in enumerate(rng.permutation(n)[: 2 * classes])}


def split_rows(monkeypatch):
    """Make workers share even a small graph by rows, so that they trade halos."""
    monkeypatch.setattr(shares, "SHARE_ENTRIES", 1)
    monkeypatch.setattr(engine, "most_teams", lambda columns: 1)


def test_scores_and_statuses_match_a_dense_solve(tmp_path_factory, monkeypatch, executor):
    split_rows(monkeypatch)

    @settings(max_examples=8 if executor else 150)
    @given(
        problems(),
        st.sampled_from(METHODS),
        st.sampled_from([3, 8, None]),
        st.sampled_from([0.5, 0.99]),
    )
    def check(problem, method, block_rows, alpha):
        w, labels = problem
        options = {"method": method, "block_rows": block_rows, "alpha": alpha}
        model = fit_poisson(
            tmp_path_factory.mktemp("s"), edges=sp.csr_array(w), labels=labels, **options
        )
        np.testing.assert_array_equal(model.graph().toarray(), w)
        assert_solves(model, w, labels, method, alpha)

    check()


@pytest.mark.parametrize("tol", [0.5, 0.1, 1e-6, 1e-10])
def test_proved_labels_are_right_at_any_tolerance(tmp_path, monkeypatch, tol):
    monkeypatch.setattr(model_solve, "UNDECIDED_SHARE", 1.0)  # stop at the tolerance
    w, labels = random_problem(400, 5)
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, tol=tol)
    assert model.info().converged
    assert_solves(model, w, labels, "poisson", tol=tol)


def test_a_low_alpha_spreads_the_scores_past_the_tolerance(tmp_path):
    w, labels = random_problem(400, 5)
    options = {"method": "poisson", "alpha": 0.3, "tol": 0.05}
    model = dist_lp.fit(tmp_path, edges=sp.csr_array(w), labels=labels, **options)
    best = read_out(exact_scores(w, labels, "poisson", 0.3), labels, "poisson").argmax(1)
    rows = model.predictions().compute().query("status == 'predicted'")
    assert (rows["label"] == best[rows.index]).mean() > 0.97


def test_a_well_connected_graph_takes_few_sweeps_at_any_alpha(tmp_path):
    rng, nodes = np.random.default_rng(0), np.arange(2000)
    others = np.append(nodes + 1, nodes + rng.integers(2, 2000, 2000)) % 2000
    labels = {int(node): turn % 3 for turn, node in enumerate(rng.choice(2000, 6, replace=False))}
    model = fit_poisson(tmp_path, edges=(np.tile(nodes, 2), others), labels=labels, alpha=0.9999)
    assert model.info().sweeps < 60


@pytest.mark.parametrize("scale", [1e-60, 1e-100, 1e60])
@pytest.mark.parametrize("method", METHODS)
def test_weights_of_any_magnitude(tmp_path, scale, method):
    w, labels = random_problem(60, 3)
    model = dist_lp.fit(tmp_path, edges=sp.csr_array(w * scale), labels=labels, method=method)
    assert_solves(model, w * scale, labels, method)
    assert model.predictions(proof=True)["proved"].sum().compute() > 50


def test_a_hub_does_not_lose_precision(tmp_path):
    leaves = 200_000
    edges = np.column_stack([np.zeros(leaves, int), np.arange(1, leaves + 1)])
    labels = dict.fromkeys(range(1, 3001), "x") | dict.fromkeys(range(3001, 5001), "y")
    model = dist_lp.fit(tmp_path, edges=edges, labels=labels, method="zhou")
    hub = 0.99 * 0.01 * np.array([3000, 2000]) / np.sqrt(leaves) / (1 - 0.99**2)
    np.testing.assert_allclose(model.scores()[0].compute(), hub, rtol=1e-3)
    assert model.predictions(proof=True)["proved"].sum().compute() == leaves + 1 - len(labels)


def test_label_weights_multiply_their_entries(tmp_path):
    w, labels = random_problem(50, 3)
    weights = {row: 0.5 + i for i, row in enumerate(labels)}
    table = [(row, label, weights[row]) for row, label in labels.items()]
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=table)
    assert_solves(model, w, labels, "poisson", weights=weights)


def test_same_labels_as_scikit_learn(tmp_path):
    w, labels = random_problem(300, 4)
    y = np.array([labels.get(row, -1) for row in range(len(w))])
    peer = LabelSpreading(kernel=lambda *_: w.copy(), alpha=0.99, max_iter=20_000, tol=1e-12).fit(
        w, y
    )
    rows = dist_lp.fit(
        tmp_path, edges=sp.csr_array(w), labels=y, method="zhou", tol=1e-8
    ).predictions()
    assert (rows.compute()["label"] == peer.transduction_)[y < 0].all()


def test_a_missed_tolerance_is_reported(tmp_path):
    w, labels = random_problem(300, 4)
    with pytest.warns(dist_lp.DistLPWarning, match="--max-sweeps"):
        model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, max_sweeps=20)
    assert not model.info().converged
    assert_solves(model, w, labels, "poisson", tol=np.inf)


def test_a_tolerance_below_rounding_is_reported(tmp_path):
    w, labels = random_problem(100, 2)
    with pytest.warns(dist_lp.DistLPWarning, match="Raise --tol"):
        assert (
            not fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, tol=1e-17)
            .info()
            .converged
        )


@pytest.mark.parametrize("width", [1, 4])
def test_narrow_panels_and_streamed_blocks_give_the_same(tmp_path, monkeypatch, width):
    monkeypatch.setattr(
        partition.Partition, "_share_memory", lambda *_: (width, (width,), False, 0)
    )
    monkeypatch.setattr(engine, "CHECKPOINT_SECONDS", 0.02)
    w, labels = random_problem(200, 6)
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, block_rows=64)
    assert_solves(model, w, labels, "poisson")


def swapped_and_by_steps(monkeypatch, run):
    """Return the results of panels of eight with memory to spare, and then as on workers."""
    found = []
    for name, swapped in ("swapped", (8,)), ("by steps", ()):
        memory = 8, swapped, False, 2**20
        monkeypatch.setattr(partition.Partition, "_share_memory", lambda *_, own=memory: own)
        found.append(run(name))
    return found


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("tol", [1e-3, 1e-10])
def test_steps_of_8_bits_reach_the_tolerance(tmp_path, monkeypatch, method, tol):
    """Of ten classes, a panel of eight has its steps rounded, and one of two does not."""
    w, labels = random_problem(200, 10)
    inputs = {"edges": sp.csr_array(w), "labels": labels, "method": method, "tol": tol}
    plain, model = swapped_and_by_steps(monkeypatch, lambda n: fit_poisson(tmp_path / n, **inputs))
    exact = exact_scores(w, labels, method)
    errors = np.linalg.norm(model.scores().compute() - exact, axis=0)
    assert (errors <= tol * np.linalg.norm(exact, axis=0)).all()
    assert model.info().sweeps <= 1.15 * plain.info().sweeps


@pytest.mark.parametrize(("weight", "alpha"), [(1e19, 0.99), (1e100, 0.99), (1.0, 0.9999)])
def test_steps_cost_no_sweeps_at_extremes(tmp_path, monkeypatch, weight, alpha):
    path = sp.diags_array([np.full(1499, weight)] * 2, offsets=[-1, 1]).tocsr()
    inputs = {"edges": path, "labels": {row * row: row % 6 for row in range(12)}, "alpha": alpha}
    plain, model = swapped_and_by_steps(monkeypatch, lambda n: fit_poisson(tmp_path / n, **inputs))
    assert model.info().converged
    assert model.info().sweeps <= 1.15 * plain.info().sweeps


def test_steps_lose_no_fold_beside_those_that_have_its_labels(tmp_path, monkeypatch):
    points = np.random.default_rng(0).random((2000, 2))
    w, labels = sp.csr_array(knn_graph(points, 7)), dict(enumerate(points[:16, 0].tolist()))
    model = fit_poisson(tmp_path, edges=w, labels=labels, numeric=True, alpha=0.5)
    plain, found = swapped_and_by_steps(monkeypatch, lambda _: model.evaluate(folds=4).rmse)
    assert found == pytest.approx(plain, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_keep_top_keeps_the_best_scores(tmp_path, executor, method):
    w, labels = random_problem(200, 20)
    options = {"method": method, "keep_top": 3, "block_rows": 64, "tol": 1e-6}
    model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, **options)
    for _ in range(2):
        exact = exact_scores(w, labels, method)
        best = np.argsort(-read_out(exact, labels, method), axis=1)[:, :3]
        free = np.setdiff1d(range(200), list(labels))
        rows, scores = model.predictions(top=3, proof=True).compute(), model.scores().compute()
        assert (
            rows[["top1_label", "top2_label", "top3_label"]].to_numpy()[free] == best[free]
        ).all()
        assert rows["proved"][free].mean() > 0.95
        kept = np.take_along_axis(scores - exact, best, 1)[free]
        assert np.abs(kept).max() < 1e-5
        assert ((scores != 0).sum(1) <= 3).all()
        labels[int(free[0])] = 20
        model.add_labels({free[0]: 20})


@pytest.mark.parametrize("protocol", ["tcp://", "tls://"])
def test_three_partitions_trade_halos_in_one_task_each(tmp_path, monkeypatch, protocol):
    split_rows(monkeypatch)
    monkeypatch.setattr(engine, "CHECKPOINT_SECONDS", 0.05)
    ring = np.roll(np.eye(900), 1, axis=1)  # most of its rows are far from any halo
    w = ring + ring.T
    w[:200, :200], labels = random_problem(200, 3)
    labels |= {row: row % 3 for row in range(210, 900, 20)}
    loopback = {"host": "127.0.0.1", "protocol": protocol, "dashboard_address": "127.0.0.1:0"}
    secure = {"security": True} if protocol == "tls://" else {}
    with Client(n_workers=3, threads_per_worker=1, processes=False, **loopback, **secure):
        model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, block_rows=300)
        assert_solves(model, w, labels, "poisson")
        run_group, sizes = ClusterRuntime.run_group, []
        monkeypatch.setattr(
            ClusterRuntime, "run_group", lambda *given: sizes.append(run_group(*given)) or sizes[-1]
        )
        model.recompute(keep_graph=True)
    assert {len(results) for results in sizes} == {3}
    assert len(sizes) <= 3 < model.info().sweeps


def test_rounded_steps_lose_no_small_column_and_cost_no_sweep(tmp_path, monkeypatch, cluster):
    split_rows(monkeypatch)
    w, labels = random_problem(300, 5)
    table = pd.DataFrame({"id": list(labels), "label": list(labels.values())})
    table["weight"] = 100.0 ** (table["label"] - 2)
    inputs = {"edges": sp.csr_array(w), "labels": table, "block_rows": 64, "method": "zhou"}
    alone = fit_poisson(tmp_path / "expected", **inputs)
    with cluster.get_client():
        shared = fit_poisson(tmp_path / "store", **inputs)
    assert_same_model(tmp_path / "store", tmp_path / "expected")
    assert shared.info().sweeps <= 1.1 * alone.info().sweeps + 3


def test_teams_share_the_columns_and_their_checkpoints(tmp_path, monkeypatch, cluster):
    monkeypatch.setattr(engine, "CHECKPOINT_SECONDS", 0.01)
    run, shapes = engine.run_partitions, []

    def watched(*given, **keywords):
        version, teams = run(*given, **keywords)
        shapes.append(list(map(len, teams)))
        return version, teams

    monkeypatch.setattr(engine, "run_partitions", watched)
    w, labels = random_problem(200, 40)
    with cluster.get_client():
        model = fit_poisson(tmp_path, edges=sp.csr_array(w), labels=labels, block_rows=64)
        assert shapes[0] == [1, 1]
        assert_solves(model, w, labels, "poisson")
        added = {min(set(range(200)) - set(labels)): 39}
        model.add_labels(added)
    assert_solves(model, w, labels | added, "poisson")


def test_multi_label_adds_up_each_label(tmp_path):
    w, _ = random_problem(80, 1)
    table = [(0, "a"), (0, "b"), (40, "b"), (41, "c")]
    model = dist_lp.fit(
        tmp_path, edges=sp.csr_array(w), labels=table, multi_label=True, method="zhou"
    )
    exact = np.hstack(
        [exact_scores(w, dict.fromkeys(rows, 0), "zhou") for rows in ([0], [0, 40], [41])]
    )
    np.testing.assert_allclose(model.scores().compute(), exact, atol=1e-4)
    rows = model.predictions(top=2).compute()
    assert list(rows.columns) == ["id", "label", "score", "confidence"]
    assert len(rows) == 160
    assert set(rows["label"][rows["id"] == 0]) == {"a", "b"}


@pytest.mark.parametrize("method", ["poisson", "zhou"])
@pytest.mark.parametrize("keep_top", [None, 2])
def test_a_far_node_of_a_multi_label_store_takes_the_nearest_label(tmp_path, method, keep_top):
    path = np.column_stack([np.arange(600), np.arange(1, 601)])
    table = [(0, "a"), (0, "b"), (10, "y"), (10, "z")]
    options = {"method": method, "keep_top": keep_top, "block_rows": 256}
    model = fit_poisson(tmp_path, edges=path, labels=table, multi_label=True, **options)
    best = model.predictions(top=2).compute().groupby("id")["label"].first()
    assert set(best[10:]) <= {"y", "z"}
    assert model.get(600)["label"][0] == "y"


def test_the_best_class_of_a_far_node_is_its_label(tmp_path):
    path = np.column_stack([np.arange(600), np.arange(1, 601)])
    model = fit_poisson(tmp_path, edges=path, labels={0: "a", 10: "y"})
    assert set(model.predictions(top=2).compute()["top1_label"][10:]) == {"y"}
    sure = model.predictions(top=1, min_confidence=0.9).compute().iloc[-1:]
    assert (sure["label"].isna().item(), sure["top1_label"].item()) == (True, "y")


def test_a_solve_that_misses_the_default_tolerance_unasked_is_refused(tmp_path):
    path = [(node, node + 1) for node in range(20_000)]
    with pytest.raises(dist_lp.DistLPError, match="stopped at a proven error"):
        fit_poisson(tmp_path, edges=path, labels={0: "a", 20_000: "b"}, alpha=1 - 1e-9)
    assert not list(tmp_path.glob("versions/*.json"))
