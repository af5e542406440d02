"""The forest as arrays, and the prior estimated from its votes."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from dist_lp.kernels.tables import interpolate
from dist_lp.solvers.pu.forest import grow, mean_votes, merge
from dist_lp.solvers.pu.prior import estimate_prior


def test_votes_are_those_of_walking_each_tree_by_hand():
    rows = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    forest, _ = merge([grow(rows, 100, [1, 2]), grow(rows, 100, [3])])

    def leaf(row, node):
        while forest.rights[node]:
            node += 1 if row[forest.columns[node]] <= forest.cuts[node] else forest.rights[node]
        return forest.cuts[node]

    expected = [np.mean([leaf(row, root) for root in forest.roots]) for row in rows]
    assert_allclose(mean_votes(forest, rows), expected, atol=1e-6)


def test_held_out_votes_know_nothing_of_their_own_row():
    rows = np.random.default_rng(0).normal(size=(900, 4)).astype(np.float32)
    forest, votes = merge([grow(rows, 300, range(40))])
    known = np.arange(900) < 300
    assert roc_auc_score(known, mean_votes(forest, rows)) > 0.65
    assert roc_auc_score(known, votes) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("separation", [2, 6])
@pytest.mark.parametrize("prior", [0.02, 0.3, 0.9])
def test_the_prior_is_close_and_its_interval_covers_the_truth(prior, separation):
    random, found = np.random.default_rng(0), []
    for _ in range(8):
        others = random.normal(size=4000) + separation * (np.arange(4000) < prior * 4000)
        found.append(estimate_prior(random.normal(size=1000) + separation, others))
    assert np.mean([abs(estimate.value - prior) for estimate in found]) < 0.04
    assert sum(estimate.low <= prior <= estimate.high for estimate in found) >= 7


def test_scores_that_say_nothing_give_a_wide_interval():
    estimate = estimate_prior(np.zeros(50), np.zeros(200))
    assert 0 < estimate.value < 1
    assert estimate.high - estimate.low > 0.9


def test_the_interval_allows_for_negatives_among_the_top_scores():
    """A row's chance of being positive levels off at 0.7, so no range of scores is pure."""
    random = np.random.default_rng(0)
    scores = random.normal(size=60_000)
    positive = random.random(60_000) < 0.7 / (1 + np.exp(-2.5 * (scores - 1.4)))
    known = np.flatnonzero(positive)[:1000]
    estimate = estimate_prior(scores[known], np.delete(scores, known))
    assert estimate.low <= np.delete(positive, known).mean() <= estimate.high
    assert estimate.high - estimate.low < 0.12


def test_only_rows_with_a_low_first_vote_skip_the_other_trees():
    rows = np.random.default_rng(0).normal(size=(600, 3)).astype(np.float32)
    rows[:100] += 2
    forest, quarter = (grow(rows, 100, range(count)).forest for count in (20, 5))
    low = mean_votes(quarter, rows) < 0.05
    assert 100 < low.sum() < 500
    expected = np.where(low, mean_votes(quarter, rows), mean_votes(forest, rows))
    np.testing.assert_allclose(mean_votes(forest, rows, 5, 0.05), expected)


def test_the_kernel_of_rank_scaling_interpolates_as_numpy_does():
    random, offsets = np.random.default_rng(0), np.cumsum([0, 1, 2, 7, 300])
    knots = np.concatenate([np.sort(random.normal(size=size)) for size in np.diff(offsets)])
    values, rows = random.random(len(knots)), 2 * random.normal(size=(700, 4))
    rows[:300, 3] = knots[10:]
    spans = [slice(*pair) for pair in itertools.pairwise(offsets)]
    expected = [np.interp(rows[:, c], knots[span], values[span]) for c, span in enumerate(spans)]
    interpolate(rows, offsets, knots, values)
    np.testing.assert_allclose(rows.T, expected, rtol=1e-12)
