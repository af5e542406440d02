"""Where the data do not pin the prior down: a ranking, and no figure that needs the prior."""

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import dist_lp
from dist_lp import DistLPWarning
from dist_lp.errors import OptionError
from dist_lp.estimators import PUClassifier
from dist_lp.solvers.pu.prior import estimate_prior

NEED_THE_PRIOR = {"accuracy", "precision", "f1", "auc", "average_precision", "precision_at_k"}


def mixed(gap):
    """Of 700 rows, the first 100 are the known positives, and the next 120 the unknown ones."""
    truth = np.arange(700) < 220
    return np.random.default_rng(0).normal(size=(700, 4)) + gap * truth[:, None], truth


@pytest.mark.parametrize("prior", [0.02, 0.3])
@pytest.mark.parametrize(("gap", "known"), [(0, False), (1, False), (4.5, True)])
def test_the_prior_is_known_only_if_the_classes_barely_overlap(prior, gap, known):
    for random in map(np.random.default_rng, range(3)):
        others = random.normal(size=4000) + gap * (np.arange(4000) < prior * 4000)
        estimate = estimate_prior(random.normal(size=200) + gap, others)
        assert estimate.known == known
        assert not known or estimate.value == pytest.approx(prior, rel=0.2)


def test_scores_that_just_beat_chance_give_no_prior():
    for random in map(np.random.default_rng, range(15)):
        assert not estimate_prior(random.normal(0.12, size=400), random.normal(size=1500)).known


@pytest.mark.parametrize("method", ["auto", "knn", "ot"])
def test_overlapping_classes_are_ranked_and_not_labelled(tmp_path, method):
    rows, truth = mixed(0.7)
    model = dist_lp.fit_pu(tmp_path / "s", features=rows, positive_ids=range(100), method=method)
    info, found = model.info(), model.predictions().compute()
    assert model.prior is info.found is info.threshold is None
    assert all(flag in info.notes[0] for flag in ("--prior", "--top"))
    assert found["label"].isna().all()
    assert found["score"].mean() == pytest.approx(0.5, abs=0.02)

    best = model.predictions(top=10).compute()
    assert list(best["label"]) == [1] * 10
    assert set(best["id"]) == set(found.nlargest(10, "score")["id"]) == set(model.suggest(10).ids)
    new = model.predict(rows[100:])
    assert new["label"].isna().all()
    assert spearmanr(new["score"], found["score"]).statistic > 0.6

    estimate, true = model.evaluate(), model.evaluate(dict(enumerate(truth)))
    assert not NEED_THE_PRIOR & set(estimate)
    assert true.auc > 0.7
    assert "precision" not in true
    [at_100] = [row for row in estimate.recall_at_k if row["k"] == 100]
    recall = truth[found.nlargest(100, "score")["id"]].sum() / 120
    assert at_100["recall"] == pytest.approx(recall, abs=0.12)

    model.report(tmp_path / "report.html")
    assert "Found positive" not in (tmp_path / "report.html").read_text()
    assert model.recompute(prior=0.2).found == model.predictions().compute()["label"].sum() == 120


def test_the_estimator_ranks_noise_and_predicts_no_positive():
    rows, _ = mixed(0)
    with pytest.warns(DistLPWarning, match="Give `prior`"):
        estimator = PUClassifier().fit(rows, np.arange(700) < 100)
    assert estimator.prior_ is None
    assert estimator.transduction_.sum() == 100
    assert not estimator.predict(rows).any()
    assert len(np.unique(estimator.predict_proba(rows)[:, 1])) > 500


def test_the_estimator_ranks_classes_that_overlap_and_refuses_to_cut_them():
    rows, truth = mixed(0.7)
    estimator = PUClassifier().fit(rows, np.arange(700) < 100)
    assert estimator.prior_ is estimator.transduction_ is None
    assert roc_auc_score(truth[100:], estimator.predict_proba(rows[100:])[:, 1]) > 0.7
    with pytest.raises(OptionError, match="Give `prior`"):
        estimator.predict(rows)
