"""PU learning as users run it: real stores, from Python and from the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

import dist_lp
from dist_lp import DistLPError
from dist_lp.config import pu
from tests.workloads import noted

METHODS = ["auto", "ot", "gl", "lap", "gl+lap", "knn", "gw"]


def blobs(n=200, m=60, prior=0.3, gap=2.5, seed=0):
    """Return positives, unlabelled rows that are sorted by class, and their truth."""
    random = np.random.default_rng(seed)
    truth = np.arange(n) < prior * n
    rows = np.where(truth[:, None], 0.5, 1) * random.normal(size=(n, 4)) + gap * truth[:, None]
    return 0.5 * random.normal(size=(m, 4)) + gap, rows, truth


@pytest.fixture
def find(tmp_path):
    def run(positives, unlabelled, **options):
        store = tmp_path / "store"
        return dist_lp.fit_pu(store, positives=positives, unlabelled=unlabelled, **options)

    return run


def table(model):
    return model.predictions().compute()


def accuracy(model, truth):
    return np.mean(table(model)["label"].to_numpy(int) == truth)


def command(*words):
    call = [sys.executable, "-m", "dist_lp", *map(str, words)]
    return subprocess.run(call, capture_output=True, text=True)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_the_positives_with_one_threshold(find, method):
    positives, rows, truth = blobs()
    model = find(positives, rows, prior=0.3, method=method)
    found, info = table(model), model.info()
    assert list(found.columns) == ["id", "label", "score"]
    assert_array_equal(found["id"], np.arange(200))
    assert found["label"].sum() == info.found == 60
    assert accuracy(model, truth) > 0.95
    by_label = found.groupby("label")["score"]
    assert 0 <= by_label.max()[0] <= info.threshold <= by_label.min()[1] <= 1
    assert info.converged
    assert method == "knn" or 0 <= info.gap <= 1e-3 * info.objective


def test_ot_reports_the_optimum_of_the_min_max_scaled_problem(find):
    positives, rows, _ = blobs(30, 10, gap=1)
    both = np.r_[rows, positives]
    both = (both - both.min(axis=0)) / np.ptp(both, axis=0)
    sends, takes = np.kron(np.eye(30), np.ones(10)), np.tile(np.eye(10), 30)
    cost = cdist(both[:30], both[30:]).ravel()
    best = linprog(cost, sends, np.full(30, 1 / 30), takes, np.full(10, 0.035))
    model = find(positives, rows, prior=0.35, method="ot")
    assert model.info().objective == pytest.approx(best.fun, rel=1e-6)
    assert_allclose(table(model)["score"], 30 * sends @ best.x, atol=1e-6)


def test_sorted_rows_in_shards_score_as_one_shard_does_on_every_executor(find, executor):
    positives, rows, truth = blobs(3000, 500, gap=1)
    options = {"prior": 0.3, "method": "ot", "block_rows": 512}
    whole = find(positives, rows, shard_rows=3000, **options)
    sharded = find(positives, rows, shard_rows=1000, **options)
    assert (whole.info().shards, sharded.info().shards) == (1, 3)
    assert accuracy(sharded, truth) > accuracy(whole, truth) - 0.01 > 0.8


def test_every_shard_holds_the_priors_share_of_well_separated_rows(find):
    positives, rows, truth = blobs(4000, gap=6)
    assert accuracy(find(positives, rows, prior=0.3, method="ot", shard_rows=200), truth) == 1


def test_a_seed_fixes_the_result_whatever_the_layout_and_executor(find, executor):
    positives, rows, _ = blobs(600, gap=1)
    first = table(find(positives, rows, shard_rows=200, workers=1 if executor is None else None))
    again = table(find(positives, rows, shard_rows=200, block_rows=128))
    other = table(find(positives, rows, shard_rows=200, seed=1))
    assert_allclose(again["score"], first["score"], atol=1e-3)
    assert np.abs(other["score"] - first["score"]).max() > 0.01


def test_rows_beyond_the_forests_sample_are_scored_too(find, monkeypatch):
    monkeypatch.setattr("dist_lp.methods.pu.forest._SAMPLE_ROWS", 150)
    positives, rows, truth = blobs(900, 200)
    assert accuracy(find(positives, rows, prior=0.3, search="approx", block_rows=256), truth) > 0.98


def test_the_prior_is_estimated_with_an_interval(find):
    positives, rows, _ = blobs(600, 200)
    model = find(positives, rows)
    low, high = model.prior_interval
    assert model.prior == pytest.approx(0.3, abs=0.03)
    assert low < 0.3 < high < low + 0.2
    assert find(positives, rows, prior=0.25, method="ot").prior_interval is None


def test_noise_lets_wrong_positives_go_unmatched(find):
    positives, rows, truth = blobs()
    positives[:15] = -6
    plain = accuracy(find(positives, rows, prior=0.3, method="ot"), truth)
    assert accuracy(find(positives, rows, prior=0.3, method="ot", noise=0.3), truth) > plain


@pytest.mark.filterwarnings("ignore::dist_lp.DistLPWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", ["one positive", "identical", "fraction", "below one", "one row"])
def test_edge_cases_give_a_valid_result(find, method, case):
    positives, rows, _ = blobs(40, 8)
    positives, rows, prior = {
        "one positive": (positives[:1], rows, 0.3),
        "identical": (np.ones((8, 4)), np.ones((40, 4)), 0.3),
        "fraction": (positives, rows, 0.3333),
        "below one": (positives, rows, 0.01),
        "one row": (positives, rows[:1], 0.9),
    }[case]
    found = table(find(positives, rows, prior=prior, method=method))
    assert len(found) == len(rows)
    assert found["score"].between(0, 1).all()
    assert found["label"].sum() == round(prior * len(rows))


@pytest.mark.parametrize("factor", [1e-12, 1e12])
@pytest.mark.parametrize(
    "options", [{}, {"scale": "none"}, {"method": "lap"}, {"method": "ot", "scale": "none"}]
)
def test_the_size_of_the_features_changes_nothing(find, options, factor):
    positives, rows, _ = blobs(100, 30, gap=1)
    plain = table(find(positives, rows, prior=0.3, **options))
    scaled = table(find(positives * factor, rows * factor, prior=0.3, **options))
    assert_array_equal(scaled["label"], plain["label"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": 0}, "--prior must be"),
        ({"prior": 1}, "--prior must be"),
        ({"prior": float("nan")}, "--prior must be"),
        ({"prior": 0.9, "noise": 0.11}, "--noise must be at most"),
        ({"noise": 0.95}, "estimated at"),
        ({"noise": -0.1}, "--noise must be"),
        ({"method": "gw"}, "needs --prior"),
        ({"method": "ot", "eta_lap": 2}, "mean nothing: --eta-lap"),
        ({"priors": 0.3}, "Did you mean 'prior'"),
        ({"positive_ids": [1]}, "Give either"),
    ],
)
def test_wrong_options_are_refused_and_leave_no_store(find, tmp_path, options, message):
    with pytest.raises(DistLPError, match=message):
        find(*blobs()[:2], **options)
    assert not (tmp_path / "store").exists()


def test_noise_may_be_all_that_the_prior_leaves(find):
    assert find(*blobs()[:2], prior=0.9, noise=0.1, method="ot").info().found == 180


def test_a_capped_solver_says_so(find):
    info = find(*blobs()[:2], prior=0.3, method="lap", max_steps=1, tol=1e-9).info()
    assert not info.converged
    assert info.gap > 0
    assert "did not converge" in info.notes[0]


def test_a_problem_that_does_not_converge_unasked_is_refused(find, tmp_path, monkeypatch):
    monkeypatch.setitem(pu._SETTINGS["lap"], "max_steps", 1)
    positives, rows, _ = blobs(gap=1)
    with pytest.raises(DistLPError, match=r"did not converge.*--max-steps"):
        find(positives, rows, prior=0.3, method="lap", eta_lap=1000)
    assert not (tmp_path / "store").exists()
    assert (
        not find(positives, rows, prior=0.3, method="lap", eta_lap=1000, max_steps=1)
        .info()
        .converged
    )


def test_rows_that_are_dealt_by_several_tasks_get_the_same_shards(find, monkeypatch):
    positives, rows, _ = blobs(900, gap=1)
    options = {"prior": 0.3, "method": "ot", "shard_rows": 200}
    expected = table(find(positives, rows, **options))
    monkeypatch.setattr("dist_lp.methods.pu.shards._SORTED_ROWS", 130)
    pd.testing.assert_frame_equal(table(find(positives, rows, **options, block_rows=128)), expected)


def test_of_many_rows_a_sample_is_transported_and_few_trees_decide_on_low_ones(find, monkeypatch):
    monkeypatch.setattr("dist_lp.methods.pu.shards._MOST_AUTO_ROWS", 400)
    monkeypatch.setattr("dist_lp.methods.pu.forest._MANY_ROWS", 400)
    monkeypatch.setattr("dist_lp.methods.pu.forest._SAMPLE_ROWS", 300)
    positives, rows, truth = blobs(1200, 200, gap=1.5)
    model = find(positives, rows[:1190], prior=0.3, block_rows=128, shard_rows=200)
    assert np.mean(model._version.column("shard").whole() >= 0) == pytest.approx(0.28, abs=0.05)
    model.update(add_nodes=rows[1190:])
    assert accuracy(model, truth) > 0.95
    assert model.evaluate().accuracy == pytest.approx(accuracy(model, truth), abs=0.03)


def test_shards_shrink_to_the_budget_but_a_given_size_that_cannot_fit_is_refused(find):
    positives, rows, _ = blobs(2000, 900)
    options = {"prior": 0.3, "method": "ot", "memory": "500MB", "workers": 1}
    assert find(positives, rows, **options).info().shard_rows < 2000
    with pytest.raises(DistLPError, match=r"--shard-rows.*Give --memory"):
        find(positives, rows, shard_rows=2000, **options)


def test_only_gw_takes_positives_with_other_columns(find):
    positives, rows, truth = blobs()
    positives = positives @ np.linalg.qr(np.random.default_rng(0).normal(size=(9, 4)))[0].T
    with pytest.raises(DistLPError, match="--method gw"):
        find(positives, rows, prior=0.3)
    model = find(positives, rows, prior=0.3, method="gw", shard_rows=100)
    assert accuracy(model, truth) > 0.9
    assert model.recompute(prior=0.2, scale="standard").found == 40
    with pytest.raises(DistLPError, match="columns of their own"):
        model.recompute(method="ot")


@pytest.mark.parametrize("method", ["auto", "lap"])
def test_sparse_rows_meet_dense_positives(find, method):
    positives, rows, truth = blobs()
    model = find(positives.clip(0), sparse.csr_array(rows.clip(0)), prior=0.3, method=method)
    assert accuracy(model, truth) > 0.95


def test_positive_ids_give_what_two_tables_give(find, tmp_path):
    positives, rows, _ = blobs()
    apart = table(find(positives, rows, prior=0.3, method="ot"))
    frame = pd.DataFrame(np.r_[positives, rows], columns=list("abcd"))
    frame.insert(0, "id", [f"{i:03}" for i in range(260)])
    known = [*frame["id"][:60], "absent"]
    with noted("1 of the ids .* left out"):
        model = dist_lp.fit_pu(
            tmp_path / "ids", features=frame, positive_ids=known, prior=0.3, method="ot"
        )
    assert list(table(model)["id"]) == list(frame["id"][60:])
    assert_allclose(table(model)["score"], apart["score"])
    for ids, message in ((["x"], "No id in"), (frame["id"], "none is left")):
        with pytest.raises(DistLPError, match=message):
            dist_lp.fit_pu(tmp_path / "ids", features=frame, positive_ids=ids)


def test_recompute_equals_a_fresh_fit_with_the_new_options(find):
    positives, rows, _ = blobs(gap=1)
    fresh = table(find(positives, rows, prior=0.2))
    model = find(positives, rows, prior=0.2, method="lap", eta_lap=2)
    with pytest.raises(DistLPError, match="--keep-graph"):
        model.recompute(keep_graph=True, method="auto")
    assert model.recompute(method="auto", prior=0.4).found == 80
    assert model.recompute(keep_graph=True, prior=0.2).version == 4
    pd.testing.assert_frame_equal(table(model), fresh)
    assert len(model.diff(3)) >= 40
    assert not model.verify().faults


def test_the_commands_work_on_a_pu_store(tmp_path):
    positives, rows, truth = blobs()
    store, p, u = tmp_path / "store", tmp_path / "p.csv", tmp_path / "u.csv"
    pd.DataFrame(positives, columns=list("abcd"))[list("dcba")].to_csv(p, index=False)
    frame = pd.DataFrame(rows, columns=list("abcd"))
    frame.assign(id=[f"row{i}" for i in range(200)]).to_csv(u, index=False)
    words = ("pu", store, "--positives", p, "--unlabelled", u, "--method", "knn", "--json")
    assert command(*words, "--prior", 2).returncode == 2
    assert json.loads(command(*words, "--dry-run").stdout)["nodes"] == 260
    assert not store.exists()
    facts = json.loads(command(*words, "--prior", 0.2).stdout)
    assert (facts["version"], facts["nodes"], facts["prior"]) == (1, 260, 0.2)
    assert "Version 2 (recompute)" in command("recompute", store, "--prior", 0.3).stdout
    assert command("export", store, tmp_path / "out.csv").returncode == 0
    found = pd.read_csv(tmp_path / "out.csv")
    assert list(found["id"][:2]) == ["row0", "row1"]
    assert np.mean(found["label"] == truth) > 0.95
    model = dist_lp.open(store, at=1)
    assert (model.prior, [entry.operation for entry in model.history()]) == (
        0.2,
        ["pu", "recompute"],
    )


def test_on_spambase_auto_is_far_above_the_papers_best(find, shared_data):
    with np.load(shared_data / "pu" / "spambase.npz") as file:
        order = np.random.default_rng(0).permutation(len(file["X"]))
        features, spam = file["X"][order], file["positive"][order]
    positives, truth = features[800:][spam[800:]][:400], spam[:800]
    assert accuracy(find(positives, features[:800], prior=truth.mean()), truth) > 0.9


def test_a_walk_settles_the_prior_that_the_forest_leaves_open(tmp_path, monkeypatch):
    """A quarter of 300 tight clumps are positive, in directions that no tree's split follows."""
    rng = np.random.default_rng(0)
    clump = rng.integers(300, size=18_000)
    rows = rng.normal(size=(300, 100))[clump] + rng.normal(0, 1.1, (len(clump), 100))
    known = np.flatnonzero(clump < 75)[:1000]
    truth = (np.sum(clump < 75) - 1000) / 17_000
    model = dist_lp.fit_pu(tmp_path / "walked", features=rows, positive_ids=known)
    assert model.prior == pytest.approx(truth, rel=0.2)
    monkeypatch.setattr("dist_lp.methods.pu.scoring._ENOUGH_TO_WALK", 1001)
    assert dist_lp.fit_pu(tmp_path / "forest", features=rows, positive_ids=known).prior is None
