"""The arguments of scikit-learn's estimators, checked, and said as options of `fit`."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from dist_lp.config.fields import count, fraction, not_negative, whole
from dist_lp.errors import OptionError
from dist_lp.kernels.arrays import Array

_TOLERANCES = (1e-12, 1e-3)  # the least that float64 can prove, and the default of `fit`
_NEARLY_ONE = 0.999  # LabelPropagation has α = 1, whose error has no bound


def _kernel(value: Any) -> Any:
    if not callable(value) and not (
        isinstance(value, str) and value in ("rbf", "knn", "precomputed")
    ):
        raise ValueError("'rbf', 'knn', 'precomputed' or a function of two matrices")
    return value


_PARSERS: Mapping[str, Callable[[Any], Any]] = {
    "kernel": _kernel,
    "gamma": not_negative,
    "n_neighbors": count,
    "alpha": fraction,
    "max_iter": count,
    "tol": not_negative,
    "n_jobs": lambda value: None if value is None else whole(value),
}


@dataclass(frozen=True)
class Settings:
    kernel: Any
    gamma: float
    n_neighbors: int
    alpha: float
    max_iter: int
    tol: float
    n_jobs: int | None
    clamped: bool  # given labels are held fixed, as in LabelPropagation

    @classmethod
    def of(cls, estimator: Any) -> Self:
        values: dict[str, Any] = {"clamped": "alpha" not in vars(estimator), "alpha": _NEARLY_ONE}
        for name, parse in _PARSERS.items():
            if name == "alpha" and values["clamped"]:
                continue
            try:
                values[name] = parse(getattr(estimator, name))
            except ValueError as error:
                raise OptionError(
                    f"{name} must be {error}, not {getattr(estimator, name)!r}."
                ) from None
        if values["kernel"] == "knn" and values["n_neighbors"] == 1:
            raise OptionError("n_neighbors counts the row itself, so 1 links nothing. Raise it.")
        return cls(**values)

    @property
    def workers(self) -> int | None:
        return self.n_jobs if self.n_jobs and self.n_jobs > 0 else None

    def relative_tol(self, codes: Array) -> float:
        """`tol` is a sum of absolute errors, and the solver takes a relative error ε in the 2-norm.

        A column with m labels has ‖F‖₂ ≤ √m, so the sum is at most ε √(rows · labels · classes).
        """
        cells = len(codes) * int(np.count_nonzero(codes >= 0)) * (int(codes.max()) + 1)
        return min(max(self.tol / math.sqrt(cells), _TOLERANCES[0]), _TOLERANCES[1])

    def fit_options(self, codes: Array) -> dict[str, Any]:
        """Return the options of `fit` that stand for the kernel "knn"."""
        return {
            "k": self.n_neighbors - 1,
            "weights": "binary",
            "method": "harmonic" if self.clamped else "zhou",
            "alpha": self.alpha,
            "tol": self.relative_tol(codes),
            "max_sweeps": self.max_iter,
            "workers": self.workers,
        }


def seed_of(random_state: Any) -> int:
    if isinstance(random_state, int | np.integer):
        return int(random_state)
    return int(check_random_state(random_state).randint(2**31))


def is_label(y: Array) -> Array:
    """-1 and missing values are no labels. NumPy turns the -1 in a list of texts into "-1"."""
    return np.asarray(~(pd.isna(y) | pd.Series(y).isin([-1, "-1"])))
