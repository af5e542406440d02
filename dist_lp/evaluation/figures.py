"""The figures of `evaluate`, with their 95% intervals, from true and predicted labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dist_lp.kernels.arrays import Array
from dist_lp.solvers.intervals import wilson

_RESAMPLES = 400


def class_figures(truth: Array, answers: Array, classes: Sequence[Any]) -> dict[str, Any]:
    """Both arrays index `classes`. An answer of -1 is no label, and is wrong."""
    count = len(classes)
    keys, sizes = np.unique(truth.astype(np.int64) * (count + 1) + answers + 1, return_counts=True)
    cells = keys // (count + 1), keys % (count + 1) - 1
    hits, claimed, real = _tally(*cells, sizes, count)
    random = np.random.default_rng(0)
    draws = (random.multinomial(len(truth), sizes / len(truth)) for _ in range(_RESAMPLES))
    resampled = [_macro_f1(*_tally(*cells, draw, count)) for draw in draws]
    macro_f1, (low, high) = _macro_f1(hits, claimed, real), np.quantile(resampled, [0.025, 0.975])
    # No resample of a flawless result has a flaw, so allow at least for the accuracy's margin.
    accuracy = _share("accuracy", int(hits.sum()), len(truth))
    below, above = (end - accuracy["accuracy"] for end in accuracy["accuracy_interval"])
    return {
        "evaluated": len(truth),
        "unreached": int(np.count_nonzero(answers < 0)),
        **accuracy,
        "macro_f1": macro_f1,
        "macro_f1_interval": [
            max(0.0, min(float(low), macro_f1 + below)),
            min(1.0, max(float(high), macro_f1 + above)),
        ],
        "classes": _by_class(hits, claimed, real, classes),
    }


def tag_figures(hits: Array, claimed: Array, real: Array, classes: Sequence[Any]) -> dict[str, Any]:
    """The arrays count, by tag, the nodes that rightly have it, that have it, and that should."""
    overall = _of_class(None, int(hits.sum()), int(claimed.sum()), int(real.sum()))
    return {
        "micro_f1": overall["f1"],
        "micro_f1_interval": overall["f1_interval"],
        "macro_f1": _macro_f1(hits, claimed, real),
        **_share("precision", int(hits.sum()), int(claimed.sum())),
        **_share("recall", int(hits.sum()), int(real.sum())),
        "accuracy": overall["f1"],  # which a job's checks read
        "accuracy_interval": overall["f1_interval"],
        "classes": _by_class(hits, claimed, real, classes),
    }


def number_figures(truth: Array, estimates: Array) -> dict[str, Any]:
    errors = truth - estimates
    return {
        "evaluated": len(truth),
        "r2": float(1 - np.mean(errors**2) / truth.var()) if truth.var() else None,
        "mae": float(np.abs(errors).mean()),
        "rmse": float(np.sqrt(np.mean(errors**2))),
    }


def _tally(truth: Array, answers: Array, sizes: Array, count: int) -> tuple[Array, Array, Array]:
    """Return, by class, how many are rightly predicted, predicted, and true."""
    hits = np.bincount(truth, sizes * (truth == answers), count)
    return hits, np.bincount(answers + 1, sizes, count + 1)[1:], np.bincount(truth, sizes, count)


def _macro_f1(hits: Array, claimed: Array, real: Array) -> float:
    seen = claimed + real > 0
    return float(np.mean(2 * hits[seen] / (claimed + real)[seen]))


def _share(name: str, right: int, total: int) -> dict[str, Any]:
    return {name: right / max(total, 1), f"{name}_interval": list(wilson(right, total))}


def _by_class(hits: Array, claimed: Array, real: Array, classes: Sequence[Any]) -> list[Any]:
    seen = np.flatnonzero(claimed + real).tolist()
    return [_of_class(classes[c], int(hits[c]), int(claimed[c]), int(real[c])) for c in seen]


def _of_class(label: Any, hits: int, claimed: int, real: int) -> dict[str, Any]:
    jaccard = wilson(hits, claimed + real - hits)  # F1 = 2 J / (1 + J)
    return {
        "label": label,
        "support": real,
        **_share("precision", hits, claimed),
        **_share("recall", hits, real),
        "f1": 2 * hits / (claimed + real),
        "f1_interval": [2 * j / (1 + j) for j in jaccard],
    }


def paired_figures(now: Array, before: Array) -> dict[str, Any]:
    """Compare two sets of marks, of the labels that two versions got right.

    The gain's interval is Agresti and Min's for paired shares: it adds ½ to each of 4 counts.
    """
    count, mended, broken = len(now), int(np.sum(now & ~before)), int(np.sum(before & ~now))
    middle = (mended - broken) / (count + 2)
    half = 1.96 * (mended + broken + 1 - (mended - broken) * middle) ** 0.5 / (count + 2)
    return {
        "evaluated": count,
        **_share("accuracy", int(now.sum()), count),
        **_share("baseline_accuracy", int(before.sum()), count),
        "gain": (mended - broken) / count,
        "gain_interval": [max(-1.0, middle - half), min(1.0, middle + half)],
        "newly_right": mended,
        "newly_wrong": broken,
    }
