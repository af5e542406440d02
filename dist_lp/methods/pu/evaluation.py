"""How good a PU version's scores are: from the known positives alone, or against the truth.

Known positives that are hidden among the unlabelled rows rank as the positives there do. That gives
the recall r of the top share q of the rows. With the prior π their precision is π r / q, and the
other figures follow. So an estimated prior's interval widens every figure but the recall.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from dist_lp.errors import OptionError, note
from dist_lp.evaluation.holdout import HoldOut
from dist_lp.execution.work import Work
from dist_lp.kernels.arrays import Array
from dist_lp.methods.pu.ranking import is_ahead
from dist_lp.methods.pu.scoring import Scorer, cut_at, with_prior
from dist_lp.methods.pu.split import EXTERNAL, UNLABELLED, PUState, Split, working_prior
from dist_lp.model.gather import values_at
from dist_lp.model.version import Version
from dist_lp.propagation.labels import GivenLabels
from dist_lp.solvers.intervals import wilson
from dist_lp.solvers.pu.ranking import depths

_FOLDS = 5
_ENOUGH_HIDDEN = 400  # positives: the recall is then known to ±0.05, and further folds are skipped
_TOP_SIZES = (10, 50, 100, 500, 1_000, 5_000, 10_000, 100_000)
_LEAST_EXPECTED = 10  # hidden positives in a top k that holds only positives


def held_out(work: Work, version: Version, given: GivenLabels) -> dict[str, Any]:
    """Estimate the figures by scoring the rows again, with folds of the positives hidden."""
    facts = version.summary
    if version.array_names(EXTERNAL) or facts["positives"] < _FOLDS:
        raise OptionError(
            f"An estimate needs at least {_FOLDS} known positives with the unlabelled rows' "
            "columns, to hide some among them. Give --truth: a table id,label of 1 and 0."
        )
    split = Split.of(work, version, given)
    picked = Scorer(work, version, split, PUState.of(version).options, base=version).picked
    found, depth = _hidden_results(work, version, split, split.known["slot"][~picked])
    prior, n = facts["prior"], facts["unlabelled"]
    if prior is None:
        return _without_prior(depth, n)
    if picked.any():  # the positives that are left lack those that were picked, the easiest
        easiest = int(len(depth) * picked.sum() / (picked.sum() + prior * n))
        left = np.argsort(depth, kind="stable")[min(easiest, len(depth) - 1) :]
        found, depth = found[left], depth[left]
    count = len(found)

    def estimate(name: str, figure: Callable[[float, float], float], *measured: float) -> Any:
        """`measured` is a value and its interval, and `figure` takes that and a prior."""
        ends = product(measured, facts["prior_interval"] or [prior])
        values = np.clip([figure(measured[0], prior), *(figure(*end) for end in ends)], 0, 1)
        return _figure(name, values[0], values.min(), values.max())

    report: dict[str, Any] = {"basis": "held-out positives", "evaluated": count, "prior": prior}
    report |= {"prior_interval": facts["prior_interval"]} if facts["prior_interval"] else {}
    share, recall = facts["found"] / n, _proportion(found)
    for name in ("accuracy", "precision", "recall", "f1"):
        report |= estimate(name, partial(_at_cut, name, share), *recall)
    # The unlabelled rows hold positives too, and a positive lies above half of those.
    report |= estimate("auc", lambda d, p: (1 - d - p / 2) / max(1 - p, 1e-9), *_mean(depth))
    rates = (np.arange(count) + 1) / count / np.maximum(np.sort(depth), 1 / n)  # r / q
    errors = np.subtract(wilson(count / 2, count), 0.5)  # at most those of a share of the hidden
    report |= estimate("average_precision", partial(_average_precision, rates), 0.0, *errors)
    report["precision_at_k"] = [
        {"k": k} | estimate("precision", partial(_precision, k / n), *_proportion(depth * n <= k))
        for k in _TOP_SIZES
        if _LEAST_EXPECTED * prior * n / count <= k <= n
    ]
    return report


def _without_prior(depth: Array, rows: int) -> dict[str, Any]:
    """Return the figures that hidden positives give by themselves."""
    note(
        "Precision, accuracy and AUC need the share of positives, which the data do not tell. "
        "Give --truth, or `dist-lp recompute --prior` if you know it."
    )
    report: dict[str, Any] = {"basis": "held-out positives", "evaluated": len(depth), "prior": None}
    report |= _figure("rows_outranked", *np.clip(_mean(1 - depth), 0, 1))
    report["recall_at_k"] = [
        {"k": k} | _figure("recall", *_proportion(depth * rows <= k))
        for k in _TOP_SIZES
        if k < rows
    ]
    return report


def against(positive: Array, labels: Array, scores: Array) -> dict[str, Any]:
    """Measure labels and scores against the truth. All three arrays follow the same rows."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    said, prior = labels == 1, float(positive.mean())
    report: dict[str, Any] = {"basis": "truth", "evaluated": len(said), "prior": prior}
    if (labels != UNLABELLED).all():
        report |= _figure("accuracy", *_proportion(said == positive))
        report |= _figure("precision", *_proportion(positive[said]))
        report |= _figure("recall", *_proportion(said[positive]))
        jaccard = _proportion((said & positive)[said | positive])
        report |= _figure("f1", *(2 * j / (1 + j) for j in jaccard))
    if positive.any() and not positive.all():
        ones, zeros = scores[positive], scores[~positive]
        above, below = depths(ones, zeros), depths(zeros, ones)
        error = 1.96 * np.sqrt(above.var() / len(above) + below.var() / len(below))  # DeLong
        auc = roc_auc_score(positive, scores)
        report |= _figure("auc", auc, max(auc - error, 0), min(auc + error, 1))
        precision = average_precision_score(positive, scores)
        interval = wilson(precision * len(above), len(above))  # Boyd et al. 2013
        report |= _figure("average_precision", precision, *interval)
    ranked = positive[np.lexsort((~said, -scores))]
    report["precision_at_k"] = [
        {"k": k} | _figure("precision", *_proportion(ranked[:k]))
        for k in _TOP_SIZES
        if k <= len(ranked)
    ]
    return report


def _hidden_results(work: Work, version: Version, split: Split, known: Array) -> list[Array]:
    """Return, for each hidden positive, whether it was found and the share of rows above it."""
    n, m, results = split.unlabelled, len(known), []
    size = max(1, min(m, n) // _FOLDS)  # so that the hidden ones are few among the unlabelled rows
    given = GivenLabels(np.sort(known), np.zeros(m, int), np.ones(m), [1])
    held = HoldOut.of(work, version, given, m // size, min(_FOLDS * size, _ENOUGH_HIDDEN))
    for fold in (given.slots[entries] for entries in held.folds):
        prior = (working_prior(version) * n + len(fold)) / (n + len(fold))
        options = with_prior(PUState.of(version).options, prior)
        trial = Scorer(work, version, split.hiding(fold), options, trial_of=version.summary)
        ranking = trial.ranking()
        keys = values_at(work, "rank", ranking.version, ranking.keys_of, fold)
        above = replace(ranking, given=split.given).map(work, partial(_rows_above, keys[:, 0]))
        results.append((is_ahead(keys, cut_at(work, ranking, prior)), sum(above) / n))
    return list(map(np.concatenate, zip(*results, strict=True)))


def _rows_above(scores: Array, keys: Array) -> Array:
    return len(keys) * depths(scores, keys[:, 0]) if len(keys) else np.zeros(len(scores))


def _at_cut(name: str, share: float, recall: float, prior: float) -> float:
    hits = float(np.clip(prior * recall, prior + share - 1, share))
    return {
        "accuracy": 1 - prior - share + 2 * hits,
        "precision": hits / share if share else 0.0,
        "recall": hits / prior if prior else 0.0,
        "f1": 2 * hits / (prior + share) if hits else 0.0,
    }[name]


def _precision(share: float, recall: float, prior: float) -> float:
    return prior * recall / share


def _average_precision(rates: Array, error: float, prior: float) -> float:
    return float(np.minimum(1, prior * rates).mean()) + error


def _proportion(marks: Array) -> tuple[float, float, float]:
    count = int(np.count_nonzero(marks))
    return count / max(len(marks), 1), *wilson(count, len(marks))


def _mean(values: Array) -> tuple[float, float, float]:
    mean, error = float(values.mean()), 1.96 * float(values.std()) / len(values) ** 0.5
    return mean, mean - error, mean + error


def _figure(name: str, value: float, low: float, high: float) -> dict[str, Any]:
    return {name: float(value), f"{name}_interval": [float(low), float(high)]}
