"""The transport solvers against CVXPY, on problems small enough to state directly."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from dist_lp.config.pu import PUOptions
from dist_lp.errors import OptionError
from dist_lp.solvers.pu import transport
from dist_lp.solvers.pu.frank_wolfe import Smoothness, solve
from dist_lp.solvers.pu.gromov import solve_gromov
from dist_lp.solvers.pu.shard import laplacian, pose, solve_shard
from dist_lp.solvers.pu.transport import Marginals, cheapest_plan


def two_blobs(n=24, m=9, width=3, seed=0):
    random = np.random.default_rng(seed)
    truth = np.arange(n) < 0.4 * n
    rows = random.normal(size=(n, width)) + 2 * truth[:, None]
    return rows, random.normal(size=(m, width)) + 2, truth


def settled(method, **options):
    return PUOptions(method=method, **options).settled()


def adjacency(rows, k):
    directed = kneighbors_graph(rows, k).toarray()
    return (directed + directed.T) / 2


def stated(rows, positives, prior, options):
    """The paper's problem, written out for CVXPY: its variable, objective and constraints."""
    n, m, noise = len(rows), len(positives), options.noise
    plan = cp.Variable((n, m), nonneg=True)
    kept = (1 - noise) / n - cp.sum(plan, axis=1)
    objective = cp.sum(cp.multiply(cdist(rows, positives), plan))
    if options.eta_gl:
        objective += options.eta_gl * (cp.sum(cp.norm(plan, axis=1)) + cp.sum(kept))
    if options.eta_lap:
        weights = np.triu(adjacency(rows, options.k))
        i, j = np.nonzero(weights)
        differences = np.sqrt(weights[i, j])[:, None] * (np.eye(n)[i] - np.eye(n)[j])
        objective += options.eta_lap * n / 800 * cp.sum_squares(differences @ plan @ positives)
    limits = [kept >= 0, cp.sum(plan, axis=0) <= (prior + noise) / m, cp.sum(plan) == prior]
    return plan, cp.Problem(cp.Minimize(objective), limits)


def assert_feasible(plan, marginals):
    plan = plan.toarray()
    assert plan.min() >= 0
    assert plan.sum() == pytest.approx(marginals.prior, rel=1e-9)
    assert plan.sum(axis=1).max() <= marginals.row_mass * (1 + 1e-9)
    assert plan.sum(axis=0).max() <= marginals.positive_mass * (1 + 1e-9)


CONVEX = [
    ("ot", {}),
    ("gl", {}),
    ("gl", {"eta_gl": 2.0}),
    ("lap", {"k": 4}),
    ("lap", {"k": 4, "eta_lap": 100}),
    ("gl+lap", {}),
    ("gl+lap", {"eta_gl": 0.5, "eta_lap": 30}),
]


@pytest.mark.parametrize("noise", [0, 0.2, 0.63])
@pytest.mark.parametrize(("method", "weights"), CONVEX)
def test_convex_objectives_reach_the_optimum(method, weights, noise):
    rows, positives, _ = two_blobs(width=12 if noise else 3)
    options, marginals = settled(method, noise=noise, **weights), Marginals(24, 9, 0.37, noise)
    found = solve(pose(rows, positives, marginals, options), 1e-5, 1000)
    plan, problem = stated(rows, positives, 0.37, options)
    optimum = problem.solve(solver="CLARABEL")
    assert found.converged
    assert_feasible(found.plan, marginals)
    assert found.objective == pytest.approx(optimum, rel=1e-5)
    plan.value = found.plan.toarray()
    assert found.objective == pytest.approx(problem.objective.value, rel=1e-9)


@pytest.mark.parametrize("steps", [1, 2, 5])
def test_a_capped_solve_says_so_and_its_gap_still_bounds_the_optimum(steps):
    rows, positives, _ = two_blobs()
    options = settled("gl+lap", eta_gl=0.5, eta_lap=30)
    found = solve(pose(rows, positives, Marginals(24, 9, 0.37), options), 1e-6, steps)
    optimum = stated(rows, positives, 0.37, options)[1].solve(solver="CLARABEL")
    assert (found.converged, found.steps) == (False, steps)
    assert found.objective - found.gap <= optimum < found.objective


@pytest.mark.filterwarnings("ignore:numItermax")
@pytest.mark.parametrize("method", ["ot", "lap", "gw"])
def test_a_capped_network_simplex_is_never_passed_off_as_optimal(method, monkeypatch):
    monkeypatch.setattr(transport, "_MAX_PIVOTS", 3)
    rows, positives, _ = two_blobs()
    with pytest.raises(OptionError, match="No best plan"):
        solve_shard(rows, positives, 0.4, settled(method, prior=0.4))


@settings(max_examples=60)
@given(
    st.integers(1, 40),
    st.integers(1, 25),
    st.floats(0.001, 0.999),
    st.sampled_from([0, 0.3, 1]),
    st.integers(0, 99),
)
def test_a_warm_start_finds_as_cheap_a_plan_as_a_cold_one(n, m, prior, room, seed):
    random, marginals = np.random.default_rng(seed), Marginals(n, m, prior, room * (1 - prior))
    before, cost = random.normal(size=(2, n, m)).round(seed % 3)
    warm = cheapest_plan(cost, marginals, cheapest_plan(before, marginals))
    assert_feasible(warm.plan((n, m)), marginals)
    assert warm.cost(cost) == pytest.approx(cheapest_plan(cost, marginals).cost(cost), abs=1e-9)


def test_margins_are_positive_for_rows_that_send_and_negative_for_rows_that_keep():
    rows, positives, _ = two_blobs(60, 20)
    found = solve_shard(rows, positives, 0.4, settled("ot", noise=0.1))
    assert found.margins[found.shares > 0].min() > -1e-9
    assert found.margins[found.shares < 1].max() < 1e-9


def test_square_root_groups_make_rows_all_or_nothing():
    rows, positives, _ = two_blobs(100, 30)

    def split_rows(**options):
        found = solve_shard(rows, positives, 0.4, settled("gl+lap", eta_lap=50, **options))
        assert found.converged
        return np.sum((found.shares > 0.01) & (found.shares < 0.99))

    assert split_rows(group_norm="sqrt", eta_gl=0.05) <= 2 < split_rows(group_norm="l2")


@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_the_size_of_the_costs_changes_nothing(factor):
    rows, positives, _ = two_blobs(60, 20)
    plain = solve_shard(rows, positives, 0.4, settled("ot"))
    scaled = solve_shard(rows * factor, positives * factor, 0.4, settled("ot"))
    assert_allclose(scaled.shares, plain.shares)
    assert scaled.objective == pytest.approx(plain.objective * factor)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("factor", [1e-12, 1e12])
def test_unscaled_features_of_any_size_give_finite_figures_and_a_true_status(factor):
    rows, positives, _ = two_blobs(40, 12)
    options = settled("gl+lap", max_steps=20)
    found = solve_shard(rows * factor, positives * factor, 0.4, options)
    assert np.isfinite([found.objective, found.gap]).all()
    assert found.converged == (found.gap <= options.tol * found.objective)


def test_sparse_rows_give_what_dense_rows_give():
    rows, positives, _ = two_blobs(width=15)
    options = settled("gl+lap", tol=1e-7)
    dense = solve_shard(rows, positives, 0.4, options)
    found = solve_shard(sparse.csr_array(rows), sparse.csr_array(positives), 0.4, options)
    assert_allclose(found.shares, dense.shares, atol=1e-4)


def test_the_laplacian_is_that_of_the_symmetrised_neighbour_graph_across_tiles():
    rows = two_blobs(600)[0]
    weights = adjacency(rows, 7)
    assert_allclose(laplacian(rows, 7).toarray(), np.diag(weights.sum(axis=1)) - weights)


def test_gromov_reports_its_true_objective():
    rows, positives, _ = two_blobs(20, 7)
    a, b, marginals = cdist(rows, rows), cdist(positives, positives), Marginals(20, 7, 0.4, 0.1)
    graph = laplacian(rows, 3)
    found = solve_gromov(
        a, b, marginals, Smoothness(graph, positives, 0.1), 1e-3, 2000, np.zeros(len(a))
    )
    plan = found.plan.toarray()
    misfits = (found.unit * a[:, None, :, None] - b[None, :, None, :]) ** 2
    roughness = np.trace(positives.T @ plan.T @ graph @ plan @ positives)
    assert found.converged
    assert_feasible(found.plan, marginals)
    distortion = np.einsum("ijkl,ij,kl", misfits, plan, plan)
    assert found.objective == pytest.approx(distortion + 0.1 * roughness)


@pytest.mark.parametrize("unit", [1, 1e-3, 50])
def test_gromov_finds_the_part_with_the_positives_shape_in_other_units_and_dimensions(unit):
    random = np.random.default_rng(0)

    def ring(count):
        angles = random.uniform(0, 2 * np.pi, count)
        return np.c_[np.cos(angles), np.sin(angles), np.zeros(count)]

    rows = np.r_[ring(45), random.normal(size=(105, 3)) + 7]
    positives = unit * ring(40) @ np.linalg.qr(random.normal(size=(6, 3)))[0].T
    found = solve_shard(rows, positives, 0.3, settled("gw", prior=0.3))
    assert found.shares[:45].mean() > 0.95
